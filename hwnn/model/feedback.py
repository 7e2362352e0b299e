"""The model of a network that has state, as a state machine that runs sequences of vectors.

A state is a column of codes: that of each layer in turn. A feedback layer's is the contents of its delay
lines, in the order of its outputs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn.model.rounding import Array, exact_type
from hwnn.spec import Network

# A long sequence is cut into chunks of this many vectors.
_CHUNK_VECTORS = 128
# So many sequences fill a batch as they are, so only the longer ones are cut.
_MANY_SEQUENCES = 128
# The number of a layer's values that are computed at once.
_BLOCK_VALUES = 2**17
# A speculative pass is wasted if it leaves more than this fraction of its chunks to be run again.
_MAX_RERUN_FRACTION = 0.8
# One long sequence, which gains most from speculation, is allowed this many wasted passes.
_MAX_WASTED_PASSES = 16


class Sequences(NamedTuple):
    """A row of `outputs` per vector, and a column of final `states` per sequence."""

    outputs: Array
    states: NDArray[np.int64]


class FeedbackModel:
    """A feedback layer outside a `StateMachine`: each vector is the first after a reset."""

    def __init__(self, outputs: int) -> None:
        self._outputs = outputs

    def __call__(self, codes: Array) -> Array:
        return np.pad(codes, ((0, self._outputs - len(codes)), (0, 0)))


class SteppedModel(ABC):
    """The model of a layer whose neurons have `state_size` codes of state, which `dtype` holds exactly."""

    state_size: int
    dtype: Any

    @abstractmethod
    def step(self, codes: Array, state: Array) -> Array:
        """The outputs of one time step, with a column per sequence. `state` advances in place."""

    def __call__(self, codes: Array) -> Array:
        """The outputs of each column, as the first step after a reset."""
        return self.step(codes, np.zeros((self.state_size, codes.shape[1]), self.dtype))


class _DelayRows(NamedTuple):
    """The rows `start` to `stop` of a state, which are fed from the block `source` of a step's result."""

    start: int
    stop: int
    source: int


class StateMachine:
    """A network's transition from one state to the next, given the models of its `layers`.

    It holds no state itself. `size` is the number of rows in a state.
    """

    def __init__(self, network: Network, layers: Sequence[Callable[[Array], Array]]) -> None:
        self._network = network
        self._layers = layers
        self._state_rows: dict[int, slice] = {}
        self._delay_lines: list[_DelayRows] = []
        self._tap_types: dict[int, Any] = {}
        self.size = 0
        max_width = 1
        for index, layer in enumerate(network.layers):
            start = self.size
            for tensor, depth in layer.state(index, len(network.layers)):
                stop = self.size + depth * network.tensors[tensor].size
                self._delay_lines.append(_DelayRows(self.size, stop, tensor))
                self.size = stop
            if self.size > start:
                width = max(fmt.width for fmt in network.formats[index + 1])
                self._tap_types[index] = exact_type(1 << width)
                max_width = max(max_width, width)
            model = layers[index]
            if isinstance(model, SteppedModel):
                self.size += model.state_size
            if self.size > start:
                self._state_rows[index] = slice(start, self.size)
        # A float of 64 bits holds any one code of a state, though not every product of one.
        neuron_types = (model.dtype for model in layers if isinstance(model, SteppedModel))
        self._dtype = np.result_type(exact_type(1 << max_width), *neuron_types)
        self._batch_chunks = max(256, _BLOCK_VALUES // max(map(len, network.formats)))

    def step(self, codes: Array, states: Array) -> list[Array]:
        """The inputs and each layer's outputs, with one column per vector. `states` advance in place."""
        blocks = [codes]
        for index, layer in enumerate(self._layers):
            if isinstance(layer, SteppedModel):
                blocks.append(layer.step(blocks[-1], states[self._state_rows[index]]))
            elif index in self._state_rows:
                parts = blocks[-1], states[self._state_rows[index]]
                blocks.append(np.concatenate(parts, dtype=self._tap_types[index], casting="unsafe"))
            else:
                blocks.append(layer(blocks[-1]))
        for start, stop, source in self._delay_lines:
            older = start + len(blocks[source])
            states[older:stop] = states[start : start + stop - older]
            states[start:older] = blocks[source]
        return blocks

    def from_rest(self, steps: Iterable[Array], order: Literal["C", "F"] = "C") -> Iterator[list[Array]]:
        """What `step` gives for each block of `steps` in turn, with the state in this `order` in memory."""
        state = None
        for codes in steps:
            if state is None:
                state = np.zeros((self.size, codes.shape[1]), self._dtype, order)
            yield self.step(codes, state)

    def run(self, codes: Array, starts: NDArray[np.intp], states: ArrayLike, layers: int = 1) -> Sequences:
        """Run sequences from the rows `starts` and these `states`, keeping the last `layers` outputs.

        One vector at a time is slow, so the chunks of a sequence run in parallel, speculatively, from guessed
        states. A chunk runs again until it began in just the state in which the one before it ended, which
        makes the result exact. Most networks forget a wrong start, and take two passes.
        """
        sequence_lengths = np.diff(starts, append=len(codes))
        chunk = _CHUNK_VECTORS
        if len(starts) >= _MANY_SEQUENCES:
            chunk = max(chunk, int(np.median(sequence_lengths)))
        chunk_counts = np.maximum(-(-sequence_lengths // chunk), 1)
        last_chunks = np.cumsum(chunk_counts) - 1
        first_chunks = last_chunks + 1 - chunk_counts

        # These have an element, or a column, per chunk.
        sequence = np.repeat(np.arange(len(starts)), chunk_counts)
        offsets = (np.arange(len(sequence)) - first_chunks[sequence]) * chunk
        rows = starts[sequence] + offsets
        lengths = np.minimum(sequence_lengths[sequence] - offsets, chunk)
        initial, final = np.zeros((2, self.size, len(rows)), self._dtype)
        initial[:, first_chunks] = states
        is_stale = np.ones(len(rows), bool)

        inputs = np.ascontiguousarray(codes.T)
        outputs = np.empty((sum(map(len, self._network.formats[-layers:])), len(codes)), np.int64)

        def run_batch(chunks: NDArray[np.intp]) -> None:
            """The longest `chunks` come first, so at any time those that are still running do too."""
            first_rows = rows[chunks]
            state = initial.take(chunks, axis=1)
            running = np.searchsorted(-lengths[chunks], -np.arange(lengths[chunks[0]]))
            for time, count in enumerate(running.tolist()):
                vectors = first_rows[:count] + time
                blocks = self.step(inputs.take(vectors, axis=1), state[:, :count])
                outputs[:, vectors] = np.vstack(blocks[-layers:]) if layers > 1 else blocks[-1]
            final[:, chunks] = state

        long_sequences = int((chunk_counts > _MAX_WASTED_PASSES).sum())
        patience = _MAX_WASTED_PASSES // max(long_sequences, 1)
        previous_count = np.inf
        while is_stale.any():
            chunks = np.flatnonzero(is_stale)
            if len(chunks) > _MAX_RERUN_FRACTION * previous_count:
                patience -= 1
            previous_count = np.inf if len(chunks) == len(rows) else len(chunks)
            if patience < 0:  # Stop speculating: run only the first stale chunk of each sequence.
                chunks = chunks[np.diff(sequence[chunks], prepend=-1) > 0]
            chunks = chunks[np.argsort(-lengths[chunks], kind="stable")]
            for start in range(0, len(chunks), self._batch_chunks):
                run_batch(chunks[start : start + self._batch_chunks])
            is_stale[chunks] = False

            followed = chunks[chunks != last_chunks[sequence[chunks]]]
            mispredicted = followed[(final[:, followed] != initial[:, followed + 1]).any(axis=0)]
            initial[:, mispredicted + 1] = final[:, mispredicted]
            is_stale[mispredicted + 1] = True
        return Sequences(outputs.T, final[:, last_chunks].astype(np.int64))
