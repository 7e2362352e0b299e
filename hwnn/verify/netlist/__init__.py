"""Netlists of Yosys's cells, which the simulator, the provers and the FPGA flows share.

`model` has the typed form of Yosys's JSON, and its decoder and encoder. `design` reads Verilog into that
form, `flatten` removes the hierarchy, and `export` hands a user's design to Yosys for synthesis.
"""
