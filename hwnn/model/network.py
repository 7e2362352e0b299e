"""The model of a whole network, on codes and on real values."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn.data import DataTable
from hwnn.data.arrays import numbered_recordings
from hwnn.errors import HwnnError
from hwnn.model.feedback import Sequences, StateMachine
from hwnn.model.layers import layer_model
from hwnn.model.multirate import MultirateMachine
from hwnn.model.recordings import RecordingBlock, answers_once, is_stack, recording_blocks, recordings_for
from hwnn.model.rounding import Array, nearest_codes, to_codes, to_values
from hwnn.spec import Network, check_network

# Values in the widest layer's block: few enough to stay in the processor's cache.
_BLOCK_VALUES = 2**16
# A block has enough rows to pay for reading the weights. Those that positions share need fewer.
_MIN_BLOCK_ROWS = 256
_MIN_BLOCK_ROWS_SHARED = 32


class Model:
    """A network's exact function from input codes to output codes, with one row per answer.

    A row of inputs is a *frame*: `network.hop` vectors, end to end. Codes must lie within their formats.
    Arrays in Fortran order are fastest. If the network has state, the rows are a sequence from reset. No call
    depends on an earlier one, so threads can share a model.

    Attributes
    ----------
    network : Network
    layers : list of callable
        The model of each layer. Unlike this one, they take one column per vector, as `operands` gives them.
    state_size : int
        The number of codes in the network's state, which is 0 if it has none.
    """

    def __init__(self, network: Network) -> None:
        self.network = network
        self.layers = [layer_model(layer, network, index) for index, layer in enumerate(network.layers)]
        self._machine: StateMachine | MultirateMachine
        if network.is_multirate:
            self._machine = MultirateMachine(network, self.layers, Model)
        else:
            self._machine = StateMachine(network, self.layers)
        self.state_size = self._machine.size
        has_maps = any(len(tensor.shape) > 1 for tensor in network.tensors[1:])
        min_rows = _MIN_BLOCK_ROWS_SHARED if has_maps else _MIN_BLOCK_ROWS
        self._block_rows = max(min_rows, _BLOCK_VALUES // max(map(len, network.formats)))
        self._last_readers = {source: index for index, each in enumerate(network.sources) for source in each}

    def __call__(self, codes: Array) -> NDArray[np.int64]:
        if self.network.has_state:
            return self.sequences(codes).outputs
        outputs = np.empty((self.network.outputs, len(codes)), np.int64).T
        for block in self.blocks(len(codes)):
            outputs[block] = self.run_block(codes[block])
        return outputs

    def sequences(
        self, codes: Array, starts: ArrayLike = (0,), states: ArrayLike = 0, layers: int = 1
    ) -> Sequences:
        """Independent sequences, laid end to end. Each begins at a row of `starts`, in a column of `states`.

        The state after a reset is all zeros. A row of outputs has those of the last so many `layers`.
        """
        firsts = np.asarray(starts, np.intp)
        if self.network.has_state:
            return self._machine.run(codes, firsts, states, layers)
        outputs = np.hstack(self.trace(codes)[-layers:]) if layers > 1 else self(codes)
        return Sequences(outputs, np.empty((0, len(firsts)), np.int64))

    def blocks(self, rows: int) -> Iterator[slice]:
        """Slices that divide `rows` rows into blocks small enough to stay in the processor's cache."""
        return (slice(start, start + self._block_rows) for start in range(0, rows, self._block_rows))

    def run_block(self, codes: Array) -> Array:
        """The output codes of each row from reset, in whichever number type the last layer works in."""
        tensors = [codes.T]
        for index, layer in enumerate(self.layers):
            tensors.append(layer(self.operands(index, tensors)))
            for source in self.network.sources[index]:
                if self._last_readers[source] == index:  # Freeing each block once it is used is faster.
                    tensors[source] = codes[:0]
        return tensors[-1].T

    def tensors(self, known: Sequence[Array], stop: int) -> list[Array]:
        """Given the first of `Network.tensors`, run the layers before `stop` from reset, and return all.

        Each tensor is a block of codes, with a row per element and a column per vector.
        """
        blocks = list(known)
        for index in range(len(known) - 1, stop):
            blocks.append(self.layers[index](self.operands(index, blocks)))
        return blocks

    def operands(self, index: int, tensors: Sequence[Array]) -> Array:
        """The block that the model of layer `index` takes: its operands among `tensors`, stacked."""
        blocks = [tensors[source] for source in self.network.sources[index]]
        return np.vstack(blocks) if len(blocks) > 1 else blocks[0]

    def trace_vectors(self, codes: Array) -> list[NDArray[np.int64]]:
        """As `trace` from reset, but with a row for each vector that a layer gives, at its own rate."""
        if isinstance(self._machine, MultirateMachine):
            return self._machine.trace_vectors(codes)
        return self.trace(codes)

    def trace(self, codes: Array, state: ArrayLike = 0) -> list[NDArray[np.int64]]:
        """The output codes of every layer. A sequence begins in `state`. Of a frame's, it gives the last."""
        if self.network.has_state:
            outputs = self.sequences(codes, (0,), state, len(self.layers)).outputs
            sizes = [len(formats) for formats in self.network.formats[1:-1]]
            return np.hsplit(outputs, np.cumsum(sizes, dtype=int))
        blocks = self.tensors([codes.T], len(self.layers))
        return [block.T.astype(np.int64) for block in blocks[1:]]


def evaluate(network: Network, inputs: ArrayLike) -> NDArray[np.float64]:
    """Run the exact model on real input values. For raw data in a table's own units, use `predict`.

    Parameters
    ----------
    network : Network
    inputs : array_like, shape (inputs,) or (vectors, inputs)
        Finite values. Each goes to the nearest value of its format, and no column's scaling is applied. If
        the network has state, the rows are a sequence from reset. A vector may also have the network's
        `input_shape`. A signal for a window of one input may be flat. A spiking network also takes
        (recordings, steps, inputs...). Each starts from rest, and is cut or padded to a read-out's steps.

    Returns
    -------
    ndarray of float64, shape (outputs,) or (vectors, outputs)
        The outputs' real values, exactly as the hardware gives them, in row-major order. If a window has a
        hop, there is a row per answer, and the vectors after the last answer have no effect.
        Recordings give (recordings, outputs) with a read-out, and (recordings, steps, outputs) without.
    """
    check_network(network)
    stack = _as_stack(network, inputs)
    if stack is not None:
        return _evaluate_recordings(network, stack)
    values = _real_inputs(network, inputs)
    model = Model(network)
    rows = np.atleast_2d(values)
    if network.has_state:
        outputs = to_values(model(as_frames(network, input_codes(network, rows))), network.output_formats)
        return outputs[0] if values.ndim == network.hop == 1 else outputs
    outputs = np.empty((network.outputs, len(rows))).T
    for block in model.blocks(len(rows)):
        _check_finite(rows[block], block.start)
        codes = model.run_block(nearest_codes(rows[block], network.input_formats))
        outputs[block] = to_values(codes, network.output_formats)
    return outputs[0] if values.ndim == 1 else outputs


def _as_stack(network: Network, inputs: ArrayLike) -> Array | None:
    """`inputs` as an array in their own number type, if they are recordings."""
    try:
        array = np.asarray(inputs) if network.is_spiking else np.empty(0)
    except ValueError:
        return None
    return array if array.size and array.dtype.kind in "biuf" and is_stack(network, array.shape) else None


def _stack_codes(network: Network, stack: Array) -> Iterator[RecordingBlock]:
    """Blocks of the input codes nearest to a `stack` of recordings."""
    table = numbered_recordings(DataTable("inputs", ()), tuple(stack))
    formats = network.input_formats
    for vectors, starts in recording_blocks(network, recordings_for(network, table)):
        low, high = (vectors.min(), vectors.max()) if vectors.dtype.kind != "f" else (-np.inf, np.inf)
        are_codes = all(
            fmt.step == 1 and fmt.min_code <= low and high <= fmt.max_code for fmt in set(formats)
        )
        yield RecordingBlock(vectors if are_codes else nearest_codes(vectors.astype(float), formats), starts)


def _evaluate_recordings(network: Network, stack: Array) -> NDArray[np.float64]:
    model = Model(network)
    blocks = _stack_codes(network, stack)
    outputs = [model.sequences(as_frames(network, codes), starts).outputs for codes, starts in blocks]
    values = to_values(np.concatenate(outputs), network.output_formats)
    return values if answers_once(network) else values.reshape(len(stack), -1, network.outputs)


def input_codes(network: Network, inputs: ArrayLike) -> NDArray[np.int64]:
    """The codes nearest to one vector of real inputs, or to one per row. A stack of one recording will do."""
    check_network(network)
    stack = _as_stack(network, inputs)
    if stack is not None:
        if len(stack) > 1:
            raise HwnnError(f"{len(stack):,} recordings were given; give one at a time")
        return next(_stack_codes(network, stack)).vectors.astype(np.int64)
    values = _real_inputs(network, inputs)
    _check_finite(np.atleast_2d(values))
    return to_codes(values, network.input_formats)


def as_frames(network: Network, vectors: Array) -> Array:
    """Rows of `vectors` as a row per frame. Those after the last whole frame are left out."""
    frames = len(vectors) // network.hop
    return vectors[: frames * network.hop].reshape(frames, network.hop * vectors.shape[1])


def _real_inputs(network: Network, inputs: ArrayLike) -> NDArray[np.float64]:
    try:
        values = np.asarray(inputs, float)
    except (TypeError, ValueError, OverflowError):
        raise HwnnError(f"inputs must be numbers, {network.inputs} a row") from None
    values = flattened(network, values)
    if values.ndim not in (1, 2) or values.shape[-1] != network.inputs:
        shaped = f", or the shape {network.input_shape}" if network.input_shape else ""
        raise HwnnError(
            f"inputs have the shape {values.shape}, but {network.name} takes {network.inputs} a row{shaped}"
        )
    return values


def flattened(network: Network, values: Array) -> Array:
    """A tensor of the network's `input_shape` as a vector, a stack of them as rows, and others unchanged."""
    if values.ndim == network.inputs == 1 and network.is_multirate and len(values) != 1:
        return values[:, None]
    is_rows = values.shape[1:] == (network.inputs,)
    if values.shape == network.input_shape and not is_rows:
        return values.ravel()
    if values.shape[1:] == network.input_shape:
        return values.reshape(len(values), network.inputs)
    return values


def _check_finite(rows: Array, first_row: int = 0) -> None:
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise HwnnError(f"input {column} of row {first_row + row} is not a finite number; replace it")
