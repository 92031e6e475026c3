"""What can be known about a circuit without running it: ranges, hot bits, area and delay."""
