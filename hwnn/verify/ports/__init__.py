"""Port protocols, and the connection of a DUT's own ports to the testbench.

The testbench has one set of *signals*, named as the ports of an export are: `i_data`, `o_valid` and so on.
`matching` finds the DUT's port for each, and `adapter` writes the Verilog that joins them.
"""
