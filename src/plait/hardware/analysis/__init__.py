"""What can be known about a circuit without running it. The three analyses are independent.

`facts` finds known bits and ranges, `hotness` how many bits of a selector can be set at once (by
means of `diagrams`), and `costs` estimates area and delay.
"""
