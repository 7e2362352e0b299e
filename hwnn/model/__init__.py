"""What a network computes: exact fixed-point arithmetic on NumPy arrays. It knows no cycles."""

from hwnn.model.explain import Explanation, explain
from hwnn.model.network import Model, evaluate
from hwnn.model.rounding import to_codes, to_values

__all__ = ["Explanation", "Model", "evaluate", "explain", "to_codes", "to_values"]
