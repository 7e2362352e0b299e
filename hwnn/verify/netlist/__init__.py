"""Netlists of Yosys's cells, which the simulator, the provers and the FPGA flows share.

`model` has the typed form of Yosys's JSON. `design` reads Verilog into that form with Yosys, and hands a
user's design to Yosys for synthesis. `flatten` removes the hierarchy.
"""
