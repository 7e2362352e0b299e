"""Spiking layers in hardware: `neurons` has the arithmetic of one time step, and `layer` a parallel stage.

`hwnn.hdl.event` runs the same arithmetic on neurons in RAM.
"""
