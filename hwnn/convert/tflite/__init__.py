"""Reading TFLite files. Only this package needs the extra `tflite`.

`file` parses the flatbuffer, and `translation` writes the same graph as a QONNX model in float64, whose
integer sums are exact. The ONNX reader then traces that, and runs it for the final check.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hwnn.convert.onnx import read_dense_onnx
from hwnn.convert.source import SourceModel
from hwnn.convert.tflite.file import load
from hwnn.convert.tflite.translation import translate


def read_tflite(path: Path, heads: Sequence[str] | None = None, *, dense: bool = False) -> SourceModel:
    """Read the model in a file. The options are those of `read_dense_onnx`."""
    with np.errstate(all="ignore"):  # A scale that is not finite is refused later.
        model = translate(load(path))
    source = read_dense_onnx(model, heads, dense=dense)
    return replace(source, requantises=source.requantises or source.quantised)
