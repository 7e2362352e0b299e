"""Port protocols, and the connection of a design's own ports to the bench.

The bench knows one set of *signals*, named as the ports of an export are: `i_data`, `o_valid` and so on.
`matching` finds the design's port for each, and `adapter` writes the Verilog that joins them.
"""
