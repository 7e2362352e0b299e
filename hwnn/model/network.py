"""A whole network's arithmetic."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn.errors import HwnnError
from hwnn.model.layers import layer_model
from hwnn.model.rounding import Array, nearest_codes, to_codes, to_values
from hwnn.spec import Network, check_network

# Values in the widest layer's block: few enough to stay in the processor's cache.
_BLOCK_VALUES = 2**16


class Model:
    """A network's function from input codes to output codes, with one row a vector.

    Codes must lie within their formats. Arrays in Fortran order are quickest. A model holds no
    state, so threads can share one.
    """

    def __init__(self, network: Network) -> None:
        self.network = network
        self.layers = [layer_model(*each) for each in zip(network.layers, network.formats, strict=False)]
        self._block_rows = max(256, _BLOCK_VALUES // max(map(len, network.formats)))

    def __call__(self, codes: Array) -> NDArray[np.int64]:
        outputs = np.empty((self.network.outputs, len(codes)), np.int64).T
        for block in self.blocks(len(codes)):
            outputs[block] = self.run_block(codes[block])
        return outputs

    def blocks(self, rows: int) -> Iterator[slice]:
        """Runs of rows that are quickest to work on at once."""
        return (slice(start, start + self._block_rows) for start in range(0, rows, self._block_rows))

    def run_block(self, codes: Array) -> Array:
        """The output codes, in whichever number type the last layer works in."""
        codes = codes.T
        for layer in self.layers:
            codes = layer(codes)
        return codes.T

    def trace(self, codes: Array) -> list[NDArray[np.int64]]:
        """The output codes of every layer."""
        blocks = [codes.T]
        for layer in self.layers:
            blocks.append(layer(blocks[-1]))
        return [block.T.astype(np.int64) for block in blocks[1:]]


def evaluate(network: Network, inputs: ArrayLike) -> NDArray[np.float64]:
    """The network's outputs for one vector of real `inputs`, or for one a row.

    Inputs go to the nearest value of their format. No scaling from a table's units is applied.
    """
    values, model = _real_inputs(network, inputs), Model(network)
    rows = np.atleast_2d(values)
    outputs = np.empty((network.outputs, len(rows))).T
    for block in model.blocks(len(rows)):
        _check_finite(rows[block], block.start)
        codes = model.run_block(nearest_codes(rows[block], network.input_formats))
        outputs[block] = to_values(codes, network.output_formats)
    return outputs[0] if values.ndim == 1 else outputs


def input_codes(network: Network, inputs: ArrayLike) -> NDArray[np.int64]:
    """The codes nearest to one vector of real inputs, or to one a row."""
    values = _real_inputs(network, inputs)
    _check_finite(np.atleast_2d(values))
    return to_codes(values, network.input_formats)


def _real_inputs(network: Network, inputs: ArrayLike) -> NDArray[np.float64]:
    check_network(network)
    try:
        values = np.asarray(inputs, float)
    except (TypeError, ValueError, OverflowError):
        raise HwnnError(f"inputs must be numbers, {network.inputs} a row") from None
    if values.ndim not in (1, 2) or values.shape[-1] != network.inputs:
        raise HwnnError(
            f"inputs have the shape {values.shape}, but {network.name} takes {network.inputs} a row"
        )
    return values


def _check_finite(rows: Array, first_row: int = 0) -> None:
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise HwnnError(f"input {column} of row {first_row + row} is not a finite number; replace it")
