"""Small modules that synthesis must map as they stand, and the vendor primitives that some of them use."""

from hwnn.hdl.primitives.library import (
    Primitive,
    PrimitiveLibrary,
    place_component,
    place_copy,
    place_primitive,
    primitive_models,
)
from hwnn.hdl.primitives.logic import ADDERS, Adder, TruthTable
from hwnn.hdl.primitives.ram import place_ram, with_rams

__all__ = [
    "ADDERS",
    "Adder",
    "Primitive",
    "PrimitiveLibrary",
    "TruthTable",
    "place_component",
    "place_copy",
    "place_primitive",
    "place_ram",
    "primitive_models",
    "with_rams",
]
