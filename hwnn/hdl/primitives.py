"""Simulation models of the vendor primitives that cores use."""

from importlib import resources


def primitive_models(verilog: str) -> str:
    """Models of those that `verilog` instantiates."""
    return resources.files(__package__).joinpath("CCU2C.v").read_text() if "\n  CCU2C #(" in verilog else ""
