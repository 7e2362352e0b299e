"""What a network computes: exact fixed-point arithmetic on NumPy arrays. It knows no cycles."""

from hwnn.model.encoding import encode_data, encode_fields
from hwnn.model.explain import Explanation, explain
from hwnn.model.network import Model, evaluate
from hwnn.model.onchip import Learner
from hwnn.model.prediction import Prediction, predict
from hwnn.model.recurrent import energy
from hwnn.model.rounding import to_codes, to_values

__all__ = [
    "Explanation",
    "Learner",
    "Model",
    "Prediction",
    "encode_data",
    "encode_fields",
    "energy",
    "evaluate",
    "explain",
    "predict",
    "to_codes",
    "to_values",
]
