"""Mutation testing of the check, with single faults in a core's netlist. mutation.py prints the table."""
