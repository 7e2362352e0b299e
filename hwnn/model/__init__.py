"""The bit-exact reference model: what a network computes, in fixed point on NumPy arrays.

It knows nothing of clock cycles, and shares no arithmetic with `hwnn.hdl`, so a fault in either shows as a
mismatch. For speed, integers are held in the narrowest type that is proved exact, which is often a float.
"""

from hwnn.model.activity import Activity, SpikeRecord, count_activity, record_spikes
from hwnn.model.encoding import encode_data, encode_fields
from hwnn.model.explain import Explanation, explain
from hwnn.model.network import Model, evaluate
from hwnn.model.onchip import Learner
from hwnn.model.prediction import Prediction, predict
from hwnn.model.recurrent import energy
from hwnn.model.rounding import to_codes, to_values

__all__ = [
    "Activity",
    "Explanation",
    "Learner",
    "Model",
    "Prediction",
    "SpikeRecord",
    "count_activity",
    "encode_data",
    "encode_fields",
    "energy",
    "evaluate",
    "explain",
    "predict",
    "record_spikes",
    "to_codes",
    "to_values",
]
