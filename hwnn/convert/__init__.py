"""Post-training quantisation of models from other tools: ONNX, scikit-learn and plain matrices.

A reader (`onnx`, `scikit` or `matrices`) turns a model into a `SourceModel`. `importing` then calibrates it
on the user's data, bounds every neuron's range, and searches for the narrowest formats that keep its answers.
"""

from hwnn.convert.importing import import_model
from hwnn.convert.result import ImportResult

__all__ = ["ImportResult", "import_model"]
