"""The model of a network whose layers run at different rates.

The layers that resample cut it into segments of one rate each. Each of these parts takes whole sequences, in
turn. A state is a column of codes: that of each part, in the order of the layers.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from hwnn.model.feedback import Sequences
from hwnn.model.restarting import RestartingSegment, SpikingChain
from hwnn.model.rounding import Array
from hwnn.model.spiking import EncoderModel
from hwnn.spec import Network, Repeat, Window

# The number of a layer's values that are computed at once.
_BLOCK_VALUES = 2**19


class Part(Protocol):
    """Layers that run sequences of vectors, as `Model` does."""

    state_size: int

    def sequences(self, codes: Array, starts: ArrayLike, states: ArrayLike, layers: int = 1) -> Sequences: ...


class WindowModel:
    """A window of vectors of `width` elements. Its state is those that the next shares, the oldest first."""

    def __init__(self, layer: Window, width: int) -> None:
        self._layer = layer
        self._width = width
        self.state_size = layer.memory_depth * width

    def __call__(self, codes: Array) -> Array:
        """The window of each column, if that has been the input for ever."""
        return np.tile(codes, (self._layer.size, 1))

    def sequences(self, codes: Array, starts: ArrayLike, states: ArrayLike, layers: int = 1) -> Sequences:
        depth = self._layer.memory_depth
        firsts = np.asarray(starts)
        earlier = np.asarray(states).T.reshape(len(firsts) * depth, self._width)
        padded = np.insert(codes.astype(np.int64, order="C"), firsts.repeat(depth), earlier, axis=0)

        ends = np.arange(self._layer.hop, len(codes) + 1, self._layer.hop)
        ends += depth * np.searchsorted(firsts, ends)
        windows = sliding_window_view(padded.ravel(), self._layer.size * self._width)
        outputs = windows[(ends - self._layer.size) * self._width]

        stops = np.append(firsts[1:], len(codes)) + depth * np.arange(1, len(firsts) + 1)
        latest = padded[stops[:, None] + np.arange(-depth, 0)]
        return Sequences(outputs, latest.reshape(len(firsts), -1).T)


class RepeatModel:
    """A repeat, which has no state once it has given all of a vector's copies."""

    state_size = 0

    def __init__(self, layer: Repeat) -> None:
        self._times = layer.times

    def __call__(self, codes: Array) -> Array:
        return codes

    def sequences(self, codes: Array, starts: ArrayLike, states: ArrayLike, layers: int = 1) -> Sequences:
        return Sequences(codes.repeat(self._times, axis=0), np.asarray(states))


class MultirateMachine:
    """Runs sequences of frames, given the models of a network's `layers`. `model_of` makes a segment's.

    It holds no state itself. `size` is the number of rows in a state.
    """

    def __init__(self, network: Network, layers: Sequence[Any], model_of: Callable[[Network], Part]) -> None:
        self._network = network
        self._parts: dict[range, Part] = {}
        for run in network.segments:
            part = network.part(run)
            period = network.periods[run.start]
            if period and part.has_state:
                self._parts[run] = RestartingSegment(part, layers[run.start : run.stop], period)
            else:
                self._parts[run] = model_of(part)
        for index, layer in enumerate(network.layers):
            if layer.timing == "resampling":
                self._parts[range(index, index + 1)] = layers[index]
        self.size = sum(part.state_size for part in self._parts.values())
        self._fused_parts = self._fused(layers)

    def _fused(self, layers: Sequence[Any]) -> dict[range, Part]:
        """The parts, with each restarting segment joined to its read-out and any encoder of as many steps."""
        parts = dict(self._parts)
        for run, segment in self._parts.items():
            if isinstance(segment, RestartingSegment):
                before = layers[run.start - 1] if run.start else None
                is_encoded = isinstance(before, EncoderModel) and before.steps == segment.steps
                whole = range(run.start - 1 if is_encoded else run.start, run.stop + 1)
                parts = {other: part for other, part in parts.items() if other.start not in whole}
                parts[whole] = SpikingChain(before if is_encoded else None, segment, layers[run.stop])
        return parts

    def _block_frames(self, keeps_all: bool) -> int:
        """How many frames run at once. A `SpikingChain` stores none of its steps, and has its own batches."""
        network = self._network
        values = np.multiply([tensor.size for tensor in network.tensors], network.vector_counts)
        for run, part in self._fused_parts.items():
            if isinstance(part, SpikingChain) and not keeps_all:
                values[run.start + 1 if run.start else 0 : run.stop] = 0
        return max(_BLOCK_VALUES // int(values.max()), 1)

    def run(self, codes: Array, starts: NDArray[np.intp], states: ArrayLike, layers: int = 1) -> Sequences:
        """Run sequences from the rows `starts` and these `states`, keeping the last `layers` outputs.

        A row of `codes` is a frame. Of a layer's several vectors per frame, the last is kept.
        """
        current = np.array(np.broadcast_to(states, (self.size, len(starts))), np.int64)
        outputs = np.empty((len(codes), sum(map(len, self._network.formats[-layers:]))), np.int64)
        block_frames = self._block_frames(layers > 1)
        for start in range(0, len(codes), block_frames):
            block = slice(start, start + block_frames)
            # The sequence that is under way, and those that begin in this block.
            active = slice(np.searchsorted(starts, start, "right") - 1, np.searchsorted(starts, block.stop))
            firsts = np.maximum(starts[active] - start, 0)
            traced = self._run_block(codes[block], firsts, current[:, active], layers > 1)
            outputs[block] = traced[:, -outputs.shape[1] :]
        return Sequences(outputs, current)

    def trace_vectors(self, frames: Array) -> list[Array]:
        """Every layer's outputs for a sequence from reset, with a row for each vector that it gives."""
        states = np.zeros((self.size, 1), np.int64)
        traced = []
        for run, outputs in self._run_parts(frames, np.zeros(1, np.intp), states, keeps_all=True):
            sizes = [self._network.tensors[index + 1].size for index in run]
            traced += np.hsplit(outputs, np.cumsum(sizes)[:-1])
        return traced

    def _run_block(self, frames: Array, starts: NDArray[np.intp], states: Array, keeps_all: bool) -> Array:
        """The last layer's outputs per frame, or those of all. `states` advance in place."""
        kept = []
        for run, outputs in self._run_parts(frames, starts, states, keeps_all):
            count = self._network.vector_counts[run.stop]
            kept.append(outputs[count - 1 :: count])
        return np.hstack(kept) if keeps_all else kept[-1]

    def _run_parts(
        self, frames: Array, starts: NDArray[np.intp], states: Array, keeps_all: bool
    ) -> Iterator[tuple[range, Array]]:
        """Yield each part's layers, and the last one's outputs or those of all, with a row per vector."""
        network = self._network
        vectors = frames.reshape(-1, network.inputs)
        row = 0
        parts = self._parts if keeps_all else self._fused_parts
        for run in sorted(parts, key=min):
            part = parts[run]
            own = slice(row, row + part.state_size)
            row = own.stop
            firsts = starts * network.vector_counts[run.start]
            outputs, states[own] = part.sequences(vectors, firsts, states[own], len(run) if keeps_all else 1)
            vectors = outputs[:, -network.tensors[run.stop].size :]
            yield run, outputs
