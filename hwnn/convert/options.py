"""The options of an import, as people write them."""

import os
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from hwnn.convert.intervals import Interval
from hwnn.convert.matrices import read_matrices
from hwnn.convert.scikit import read_estimator
from hwnn.convert.stages import Reals, Source
from hwnn.errors import HwnnError, at
from hwnn.train.options import listed

DEFAULT_LOSS = 0.003
_PICKLES = ".pkl", ".pickle", ".joblib", ".sav", ".pt", ".pth", ".ckpt"
_FOREIGN = ".h5", ".hdf5", ".keras", ".tflite", ".pb", ".mat", ".safetensors", ".json"
_MATRICES = ".csv", ".tsv", ".txt", ".dat", ".npy", ".npz"


def model_paths(model: Any) -> list[Path]:
    parts = model if isinstance(model, list | tuple) else [model]
    return [Path(each) for each in parts if isinstance(each, str | os.PathLike)]


def check_paths(model: Any) -> None:
    paths = model_paths(model)
    for path in paths:
        if path.suffix.lower() in _PICKLES:
            raise HwnnError(
                f"{path}: this is a pickle, which can run any code, so hwnn never loads one; export the "
                "model to ONNX, or load a scikit-learn model yourself and pass it to hwnn.import_model"
            )
        if path.suffix.lower() in _FOREIGN:
            raise HwnnError(f"{path}: hwnn does not read this kind of file; export the model to ONNX")
        if path.suffix.lower() == ".onnx" and len(paths) > 1:
            raise HwnnError(f"{path} is a whole model, so give it alone; the data goes after --data")


def read_source(model: Any, activation: Any, rows: str | None, head: Any, columns: int | None) -> Source:
    paths = model_paths(model)
    is_onnx = len(paths) == 1 and paths[0].suffix.lower() not in _MATRICES
    if head is not None and not is_onnx and type(model).__name__ != "ModelProto":
        raise HwnnError("--head is only for ONNX models; leave it out")
    if not is_onnx and (paths or isinstance(model, Mapping | list | tuple | np.ndarray)):
        return read_matrices(model, activation, rows, columns)
    if activation is not None or rows is not None:
        raise HwnnError("--activation and --rows are only for plain matrices; leave them out")
    with at(paths[0] if is_onnx else "the model"):
        if hasattr(model, "predict") and hasattr(model, "get_params"):
            return read_estimator(model)
        if not is_onnx and type(model).__name__ != "ModelProto":
            raise HwnnError(
                f"a {type(model).__name__} cannot be imported; give ONNX, scikit-learn or plain matrices"
            )
        try:
            from hwnn.convert.onnx import read_onnx
        except ModuleNotFoundError:
            raise HwnnError(
                'reading ONNX needs the onnx package; in a clone of hwnn, run: pip install ".[onnx]"'
            ) from None
        return read_onnx(paths[0] if is_onnx else model, None if head is None else listed(head))


def numbers(
    option: str, given: Any, wanted: str = "numbers such as 0.5 or 1/255, with commas between"
) -> Reals:
    """Numbers, or text such as "1/255" or "0.5,2"."""
    try:
        if isinstance(given, str):
            parts = (each.partition("/") for each in given.replace(":", ",").split(","))
            given = [float(top) / float(bottom if bar else 1) for top, bar, bottom in parts]
        values = np.array(given, float).ravel()
    except (TypeError, ValueError, ZeroDivisionError):
        values = np.empty(0)
    if not values.size or not (np.abs(values) < 1e30).all():
        raise HwnnError(f"{option} is {given!r:.40}; give {wanted}")
    return values


def per_input(option: str, given: Any, inputs: int) -> Reals:
    if len(values := numbers(option, given)) not in (1, inputs):
        raise HwnnError(
            f"{option} has {len(values)} numbers; give one, or one for each of the {inputs} inputs"
        )
    return values


def input_ranges(given: Any, inputs: int) -> Interval:
    values = numbers("--input-range", given, "LOW:HIGH, such as 0:255")
    if len(values) not in (2, 2 * inputs) or (values[::2] >= values[1::2]).any():
        raise HwnnError(f"give --input-range as LOW:HIGH, rising, once or for each of the {inputs} inputs")
    return Interval(np.broadcast_to(values[::2], inputs), np.broadcast_to(values[1::2], inputs))


def loss_limit(given: float | str | Fraction | None) -> float:
    if given is None:
        return DEFAULT_LOSS
    text, wanted = str(given).strip(), "a percentage such as 0.3%, or a fraction up to 0.1"
    share, *more = numbers("--max-loss", text.removesuffix("%"), wanted) / (100 if text.endswith("%") else 1)
    # A bare 0.3 is far more likely to mean points than 30%.
    if more or not 0 <= share <= (1 if text.endswith("%") else 0.1):
        raise HwnnError(f"--max-loss is {text:.40}; give {wanted}")
    return float(share)
