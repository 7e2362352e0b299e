"""Reading a model from plain weight matrices and bias vectors: arrays, CSV files and NumPy files.

Such files do not say which arrays are biases, nor whether a matrix has a row per neuron or per input. Every
interpretation is tried, and the model is accepted if the shapes chain in just one way.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from hwnn.convert.simplification import StageChain
from hwnn.convert.source import RELU, SIGMOID, TANH, SourceModel, check_bytes, check_weights
from hwnn.data import note, read
from hwnn.data.arrays import load_arrays
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_IMPORTED_LAYERS
from hwnn.spec import Linear, Step
from hwnn.train.arrays import Reals
from hwnn.train.mlp import softmax
from hwnn.train.options import choice, listed

NamedArrays = list[tuple[str, Reals]]
# Each layer's weights, of shape (inputs, neurons), and its bias.
Layers = list[tuple[Reals, Reals]]
# Each layer's weights as they were stored, and its bias if it has one.
Pairing = Sequence[tuple[Reals, Reals | None]]

_LAYOUTS = "neurons", "inputs"
_ACTIVATIONS = {"relu": RELU, "sigmoid": SIGMOID, "tanh": TANH}
_FUNCTIONS: dict[str, Any] = {
    **_ACTIVATIONS,
    "step": Step().value,
    "linear": Linear().value,
    "softmax": softmax,
}
_BATCH_NORM = re.compile(r"(running|moving)_(mean|var)")
_BIAS = re.compile(r"(?i)bias|intercept|(^|[\W_\d])b([\W_\d]|$)")


def read_matrices(given: Any, activation: Any, rows: str | None, columns: int | None) -> SourceModel:
    """Read the model in `given`: a file, an array, or a list or mapping of those.

    `activation` and `rows` are the options of `import_model`. `columns` is the number of the data's columns,
    if known, which can settle what the shapes leave open.
    """
    layers = _find_layers(_named_arrays(given), rows, columns)
    names = _activation_names(activation, len(layers))
    chain = StageChain.start(len(layers[0][0]))
    for layer, name in zip(layers, names, strict=True):
        chain = chain.weighted(*layer)
        if name == "step":
            chain = chain.signs().scaled(0.5, 0.5)
        elif name in _ACTIVATIONS:
            chain = chain.through(_ACTIVATIONS[name])
    return SourceModel(chain.stages, partial(_forward, layers, names), is_classifier=names[-1] == "softmax")


def _forward(layers: Layers, activations: Sequence[str], values: Reals) -> Reals:
    for (weights, bias), name in zip(layers, activations, strict=True):
        values = _FUNCTIONS[name](values @ weights + bias)
    return values


def _activation_names(given: Any, layers: int) -> list[str]:
    """Return one name per layer. The last layer is linear unless it is given its own."""
    if given is None and layers > 1:
        raise HwnnError("matrices do not say what lies between them; give --activation, such as relu")
    words = listed(given) if given is not None else []
    names = [choice("activation", word, _FUNCTIONS) for word in words]
    if len(names) == 1 and layers > 1:
        names *= layers - 1
    if len(names) not in (layers - 1, layers) or "softmax" in names[: layers - 1]:
        raise HwnnError(
            f"give one activation for all hidden layers, or one for each of the {layers} layer(s), "
            "with softmax only last"
        )
    return [*names, "linear"][:layers]


def _named_arrays(given: Any) -> NamedArrays:
    """Flatten `given` into its arrays, in the order of the layers. Each has two dimensions."""
    if isinstance(given, Mapping):
        arrays = [(str(name), _array(str(name), array)) for name, array in given.items()]
        # Names such as w2, w10 and b1 give the order. Others, such as hidden and output, stay as stored.
        stems = {re.sub("[0-9]+", "", name) for name, _ in arrays}
        if len(stems) <= 2:
            arrays.sort(key=lambda named: [int(digits) for digits in re.findall("[0-9]{1,9}", named[0])])
        return arrays
    if isinstance(given, str | os.PathLike):
        return _read_file(Path(given))
    if not isinstance(given, list | tuple):
        return [("array", _array("array", given))]
    arrays = []
    for part in given:
        # A nested list is one array, but a tuple is a layer's weights and bias.
        arrays += _named_arrays({"array": part} if isinstance(part, list) else part)
    return arrays


def _read_file(path: Path) -> NamedArrays:
    with at(path):
        check_bytes(path.stat().st_size)
        if path.suffix.lower() in (".npy", ".npz"):
            return _named_arrays(load_arrays(path.read_bytes(), path.stem))
    fields = read(path).fields
    with at(path):
        if len(fields) > 1 and fields[0].holds_row_names:
            fields = fields[1:]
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


def _find_layers(named: NamedArrays, rows: str | None, columns: int | None) -> Layers:
    """Return the one interpretation of the arrays whose shapes chain, or raise `HwnnError`."""
    if not 0 < len(named) <= 2 * MAX_IMPORTED_LAYERS:
        raise HwnnError(
            f"it has {len(named):,} arrays; give the weights and biases of 1 to {MAX_IMPORTED_LAYERS} layers"
        )
    for name, _ in named:
        if _BATCH_NORM.search(name):
            raise HwnnError(
                f"{name:.40} is part of a batch norm, which matrices cannot describe; export to ONNX"
            )
    layouts = _LAYOUTS if rows is None else (choice("rows", rows, _LAYOUTS),)
    found: list[Layers] = []
    for pairing in _pairings(named):
        for layout in layouts:
            found += islice(_orientations(pairing, layout, None), 2)  # Two are enough to be ambiguous.
    if len(found) > 1 and columns:
        found = [layers for layers in found if _fits_columns(layers, columns)] or found
    shapes = ", ".join(f"{name:.30} {'x'.join(map(str, array.shape))}" for name, array in named[:12])
    if not found:
        raise HwnnError(
            f"the shapes do not chain ({shapes}); give each layer's weights, then its bias, in order"
        )
    if not all(_same_weights(found[0], other) for other in found[1:]):
        raise HwnnError(
            f"the shapes ({shapes}) can be read in two ways; say what each matrix has a row for, "
            "with --rows neurons or --rows inputs, and name the biases b1, b2 and so on"
        )
    return found[0]


def _pairings(named: NamedArrays) -> Iterator[Pairing]:
    """Yield the ways to pair weights with biases: by their names, or else alternating, or with no biases."""
    arrays = [array for _, array in named]
    biases = [array for name, array in named if _BIAS.search(name) and 1 in array.shape]

    def is_bias(array: Reals | None) -> bool:
        return any(array is bias for bias in biases)

    weights = [array for array in arrays if not is_bias(array)]
    if len(biases) == len(weights):
        yield list(zip(weights, biases, strict=True))
    elif not biases:
        if len(weights) % 2 == 0 and all(1 in array.shape for array in weights[1::2]):
            yield list(zip(weights[::2], weights[1::2], strict=True))
        yield [(array, None) for array in weights]
    elif arrays[0] is not biases[0]:
        # Only some layers have a bias, which must then follow its weights.
        pairing = [
            (array, following if is_bias(following) else None)
            for array, following in zip(arrays, [*arrays[1:], None], strict=True)
            if not is_bias(array)
        ]
        if sum(bias is not None for _, bias in pairing) == len(biases):
            yield pairing


def _orientations(pairing: Pairing, layout: str, inputs: int | None) -> Iterator[Layers]:
    """Yield the ways in which the layers chain from so many `inputs`, by backtracking."""
    if not pairing:
        yield []
        return
    weights, bias = pairing[0]
    candidates = [weights.T if layout == "neurons" else weights]
    # A vector is saved as a row or as a column, whatever it means, so the shapes around it decide.
    is_vector = 1 in weights.shape and weights.size > 1
    if is_vector and (inputs or bias is not None or len(pairing) > 1):
        candidates.append(candidates[0].T)
    for matrix in candidates:
        neurons = matrix.shape[1]
        if inputs in (None, len(matrix)) and (bias is None or bias.size == neurons):
            layer = matrix, np.zeros(neurons) if bias is None else bias.ravel()
            for rest in _orientations(pairing[1:], layout, neurons):
                yield [layer, *rest]


def _fits_columns(layers: Layers, columns: int) -> bool:
    """Whether so many columns are the inputs and then no label, one label, or one per output."""
    inputs = len(layers[0][0])
    outputs = len(layers[-1][1])
    return columns - inputs in (0, 1, outputs)


def _same_weights(first: Layers, second: Layers) -> bool:
    if len(first) != len(second):
        return False
    return all(np.array_equal(a[0], b[0], equal_nan=True) for a, b in zip(first, second, strict=True))
