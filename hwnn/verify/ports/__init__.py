"""Port protocols, and the connection of a DUT's own ports to the testbench.

The testbench has one set of *signals*, named as the ports of an export are: `i_data`, `o_valid` and so on.
`protocols` defines the handshakes that use them, and `buses` the ways to reach weights. `matching` finds the
DUT's port bits (`signals`) for each, from the user's `options` and from `conventions`. The result is a
`wiring`, from which `adapter` writes Verilog. If nothing matches, `proposal` guesses options for the error.
"""
