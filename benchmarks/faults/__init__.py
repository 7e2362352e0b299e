"""Mutation testing of the check, with single faults in a core's netlist. mutation.py prints the table.

Start at `classification`. For each of the `cores`, `netlist` plants faults and `trial` checks them. Those
that pass go to `equivalence`, whose miters come from `aiger`, `retiming` and `taint`.
"""
