"""Plain weight matrices and bias vectors, from arrays, CSV files and NumPy files."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from hwnn.convert.simplification import StageChain
from hwnn.convert.source import RELU, SIGMOID, TANH, Reals, SourceModel, check_bytes, check_weights
from hwnn.data import read
from hwnn.data.arrays import load_arrays
from hwnn.data.notes import note
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_IMPORTED_LAYERS
from hwnn.train.mlp import softmax
from hwnn.train.options import choice, listed

Named = list[tuple[str, Reals]]
Layers = list[tuple[Reals, Reals]]

_CURVES = {"relu": RELU, "sigmoid": SIGMOID, "tanh": TANH}
_FUNCTIONS: dict[str, Any] = {
    "relu": lambda sums: sums.clip(0),
    "sigmoid": lambda sums: np.exp(-np.logaddexp(0, -sums)),
    "tanh": np.tanh,
    "step": lambda sums: (sums >= 0) * 1.0,
    "linear": lambda sums: sums,
    "softmax": softmax,
}
_BATCH_NORM = re.compile(r"(running|moving)_(mean|var)")
_BIAS = re.compile(r"(?i)bias|intercept|(^|[\W_\d])b([\W_\d]|$)")


def read_matrices(given: Any, activation: Any, rows: str | None, columns: int | None) -> SourceModel:
    """`rows` says what a matrix has one row for, if its shape leaves that open. The data has `columns`."""
    named = _named(given)
    if not 0 < len(named) <= 2 * MAX_IMPORTED_LAYERS:
        raise HwnnError(
            f"it has {len(named):,} arrays; give the weights and biases of 1 to {MAX_IMPORTED_LAYERS} layers"
        )
    if norm := next((name for name, _ in named if _BATCH_NORM.search(name)), None):
        raise HwnnError(f"{norm:.40} is part of a batch norm, which matrices cannot describe; export to ONNX")
    layouts = ("neurons", "inputs") if rows is None else (choice("rows", rows, ("neurons", "inputs")),)
    found = [
        layers
        for pairs in _pairings(named)
        for layout in layouts
        for layers in islice(_readings(pairs, layout, None), 2)
    ]
    if len(found) > 1 and columns:
        found = [each for each in found if columns - len(each[0][0]) in (0, 1, len(each[-1][1]))] or found
    shapes = ", ".join(f"{name:.30} {'x'.join(map(str, each.shape))}" for name, each in named[:12])
    if not found:
        raise HwnnError(
            f"the shapes do not chain ({shapes}); give each layer's weights, then its bias, in order"
        )
    if not all(_alike(found[0], other) for other in found[1:]):
        raise HwnnError(
            f"the shapes ({shapes}) can be read in two ways; say what each matrix has a row for, "
            "with --rows neurons or --rows inputs, and name the biases b1, b2 and so on"
        )
    names = _activations(activation, len(layers := found[0]))
    chain = StageChain.start(len(layers[0][0]))
    for layer, name in zip(layers, names, strict=True):
        chain = chain.weighted(*layer)
        if name == "step":
            chain = chain.signs().scaled(0.5, 0.5)
        elif name in _CURVES:
            chain = chain.through(_CURVES[name])
    return SourceModel(chain.stages, partial(_forward, layers, names), names[-1] == "softmax")


def _forward(layers: Layers, activations: Sequence[str], values: Reals) -> Reals:
    for (weights, bias), name in zip(layers, activations, strict=True):
        values = _FUNCTIONS[name](values @ weights + bias)
    return values


def _activations(given: Any, layers: int) -> list[str]:
    if given is None and layers > 1:
        raise HwnnError("matrices do not say what lies between them; give --activation, such as relu")
    words = listed(given) if given is not None else []
    names = [choice("activation", each, _FUNCTIONS) for each in words]
    if len(names) == 1 and layers > 1:
        names *= layers - 1
    if len(names) not in (layers - 1, layers) or "softmax" in names[: layers - 1]:
        raise HwnnError(
            f"give one activation for all hidden layers, or one for each of the {layers} layer(s), "
            "with softmax only last"
        )
    return [*names, "linear"][:layers]


def _named(given: Any) -> Named:
    if isinstance(given, Mapping):
        arrays = [(str(name), _array(str(name), each)) for name, each in given.items()]
        # Names such as w2, w10 and b1 give the order. Others, such as hidden and output, stay as stored.
        numbers = [tuple(map(int, re.findall("[0-9]{1,9}", name))) for name, _ in arrays]
        kinds = {re.sub("[0-9]+", "", name) for name, _ in arrays}
        order = sorted(range(len(arrays)), key=numbers.__getitem__)
        return [arrays[place] for place in order] if len(kinds) <= 2 else arrays
    if isinstance(given, str | os.PathLike):
        return _file(Path(given))
    if not isinstance(given, list | tuple):
        return [("array", _array("array", given))]
    # A nested list is one array, but a tuple is a layer's weights and bias.
    return [each for part in given for each in _named({"array": part} if isinstance(part, list) else part)]


def _file(path: Path) -> Named:
    with at(path):
        check_bytes(path.stat().st_size)
        if path.suffix.lower() in (".npy", ".npz"):
            return _named(load_arrays(path.read_bytes(), path.stem))
    fields = read(path).fields
    with at(path):
        if len(fields) > 1 and (fields[0].is_named_id or fields[0].parse()[1].all()):
            fields = fields[1:]  # The rows' names.
        matrix = np.column_stack([field.numbers() for field in fields])
        if np.isnan(matrix).any():
            row, column = np.argwhere(np.isnan(matrix))[0].tolist()
            raise HwnnError(f"{fields[column].place(row)}: a weight is missing; fill it in")
        # pandas heads unnamed columns 0, 1, 2 and so on.
        if len(fields) > 1 and np.array_equal(matrix[0], np.arange(len(fields))) and (matrix[1:] % 1).any():
            note(f"{path}: the first row, which counts from 0, is taken to be a header.")
            matrix = matrix[1:]
        return [(path.stem, _array(path.stem, matrix))]


def _array(name: str, given: Any) -> Reals:
    try:
        array = np.asarray(given)
        check_weights(array.size)
        if array.size and array.ndim <= 2 and array.dtype.kind in "biufO":
            return np.atleast_2d(array.astype(float))
    except HwnnError:
        raise
    except (TypeError, ValueError):
        pass
    raise HwnnError(f"{name:.40} is not a matrix or a vector of numbers; give only weights and biases")


def _pairings(named: Named) -> Iterator[list[tuple[Reals, Reals | None]]]:
    """Each layer's weights and bias: by their names, or else taking turns, or with no biases."""
    biases = [each for name, each in named if _BIAS.search(name) and 1 in each.shape]
    weights = [each for _, each in named if not any(each is bias for bias in biases)]
    if len(biases) == len(weights):
        yield list(zip(weights, biases, strict=True))
    elif biases and named[0][1] is not biases[0]:
        following = [each if any(each is bias for bias in biases) else None for _, each in named[1:]]
        pairs = zip((each for _, each in named), [*following, None], strict=True)
        layers = [(each, bias) for each, bias in pairs if any(each is other for other in weights)]
        if sum(bias is not None for _, bias in layers) == len(biases):
            yield layers
    elif not biases:
        if len(weights) % 2 == 0 and all(1 in each.shape for each in weights[1::2]):
            yield list(zip(weights[::2], weights[1::2], strict=True))
        yield [(each, None) for each in weights]


def _readings(
    pairs: Sequence[tuple[Reals, Reals | None]], layout: str, inputs: int | None
) -> Iterator[Layers]:
    """The ways in which the layers chain. A vector is saved as a row or as a column, whatever it means."""
    if not pairs:
        yield []
        return
    weights, bias = pairs[0]
    turns = [weights.T if layout == "neurons" else weights]
    if 1 in weights.shape and weights.size > 1 and (inputs or bias is not None or len(pairs) > 1):
        turns.append(turns[0].T)
    for matrix in turns:
        if inputs in (None, len(matrix)) and (bias is None or bias.size == matrix.shape[1]):
            layer = matrix, np.zeros(matrix.shape[1]) if bias is None else bias.ravel()
            yield from ([layer, *rest] for rest in _readings(pairs[1:], layout, matrix.shape[1]))


def _alike(first: Layers, second: Layers) -> bool:
    return len(first) == len(second) and all(
        np.array_equal(a[0], b[0], True) for a, b in zip(first, second, strict=True)
    )
