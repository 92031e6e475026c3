"""The partitioner: from a program on whole tensors to the program that each device runs."""
