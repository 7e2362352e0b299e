"""Importing: post-training quantisation of models from ONNX, scikit-learn and plain matrices.

Start at `importing`, which calls the rest in this order:

1. A reader (`onnx`, `scikit` or `matrices`) builds the float model of `source`, by way of `simplification`.
2. `task` matches it to the user's table, and `calibration` chooses rows and the inputs' ranges.
3. `products` balances the factors of products, and `bounds` finds the range of every neuron's sum.
   `branches` then splits any stage that has several activations.
4. `narrowing` searches for the narrowest formats.
   For each candidate, `assembly` builds each layer by `rounding`, or by `thresholds` if
   the model is already quantised, and `agreement` compares each candidate with the original.
5. `fine_tuning` can train further, and `result` reports.

`frameworks` first exports PyTorch and Keras models to ONNX, and `columns` applies a model's own imputers and
one-hot encoders. A model with an RNN, a GRU or an LSTM goes from its reader to `recurrent`.

A spiking graph takes its own path, in `nir`, which also writes such graphs.
"""

from hwnn.convert.importing import import_model
from hwnn.convert.nir.exporting import NirExport, export_nir
from hwnn.convert.result import ImportResult

__all__ = ["ImportResult", "NirExport", "export_nir", "import_model"]
