"""Sequences of vectors through a network that has state.

A state is a column of codes: each feedback layer's pasts, in the order of its outputs.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn.model.rounding import Array, exact_type
from hwnn.spec import Feedback, Network

# A long sequence is cut into pieces of so many vectors, and so many values of a layer are worked on at once.
_PIECE = 128
_BLOCK_VALUES = 2**17
# A pass is in vain if it leaves more than this share of its pieces to do again. One long sequence, which
# gains most from guessing, gets so many such passes.
_WORTH_GUESSING, _VAIN_PASSES = 0.8, 16


class Sequences(NamedTuple):
    """A row of `outputs` for each vector, and a column of `states` for where each sequence ended."""

    outputs: NDArray[np.int64]
    states: NDArray[np.int64]


class FeedbackModel:
    """By itself, it takes each vector as the first after a reset."""

    def __init__(self, outputs: int) -> None:
        self._outputs = outputs

    def __call__(self, codes: Array) -> Array:
        return np.pad(codes, ((0, self._outputs - len(codes)), (0, 0)))


class StateMachine:
    """A network's step from one state to the next. It holds no state itself."""

    def __init__(self, network: Network, layers: Sequence[Callable[[Array], Array]]) -> None:
        self._network, self._layers = network, layers
        self._rows: dict[int, slice] = {}
        # The state's rows for each past, and which of a trace's blocks joins it.
        self._pasts: list[tuple[int, int, int]] = []
        self.size, widest = 0, 1
        for index, layer in enumerate(network.layers):
            if isinstance(layer, Feedback):
                inputs, formats = len(network.formats[index]), network.formats[index + 1]
                start, self.size = self.size, self.size + len(formats) - inputs
                self._rows[index], middle = slice(start, self.size), start + inputs * layer.past_inputs
                self._pasts += [(start, middle, index)] * bool(layer.past_inputs)
                if (source := layer.source_among(network.layers)) is not None:
                    self._pasts.append((middle, self.size, source + 1))
                widest = max(widest, *(each.width for each in formats))
        self._dtype = exact_type(1 << widest)
        self._columns = max(256, _BLOCK_VALUES // max(map(len, network.formats)))

    def step(self, codes: Array, states: Array) -> list[Array]:
        """The inputs and each layer's outputs, for one vector a column. `states` move on in place."""
        blocks = [codes]
        for index, layer in enumerate(self._layers):
            if index in self._rows:
                parts = blocks[-1], states[self._rows[index]]
                blocks.append(np.concatenate(parts, dtype=self._dtype, casting="unsafe"))
            else:
                blocks.append(layer(blocks[-1]))
        for start, stop, block in self._pasts:
            older = start + len(blocks[block])
            states[older:stop] = states[start : start + stop - older]
            states[start:older] = blocks[block]
        return blocks

    def run(self, codes: Array, starts: NDArray[np.intp], states: ArrayLike, layers: int = 1) -> Sequences:
        """Sequences that begin at the rows `starts` in these `states`, with the outputs of the last `layers`.

        One vector at a time is slow, so the pieces of a sequence run side by side from guessed states.
        A piece runs again until it began just as the one before it ended, which makes the result exact.
        Most machines forget a wrong start, and take two passes.
        """
        lengths = np.diff(starts, append=len(codes))
        counts = np.maximum(-(-lengths // _PIECE), 1)
        lasts, owners = np.cumsum(counts) - 1, np.repeat(np.arange(len(starts)), counts)
        firsts = lasts + 1 - counts
        offsets = (np.arange(len(owners)) - firsts[owners]) * _PIECE
        rows, lengths = starts[owners] + offsets, np.minimum(lengths[owners] - offsets, _PIECE)
        began, ended = np.zeros((2, self.size, len(rows)), self._dtype)
        began[:, firsts] = states
        columns = np.ascontiguousarray(codes.T)
        outputs = np.empty((sum(map(len, self._network.formats[-layers:])), len(codes)), np.int64)
        due, before = np.ones(len(rows), bool), np.inf
        patience = _VAIN_PASSES // max(int((counts > _VAIN_PASSES).sum()), 1)
        while len(chosen := np.flatnonzero(due)):
            patience -= len(chosen) > _WORTH_GUESSING * before
            before = np.inf if len(chosen) == len(rows) else len(chosen)
            if patience < 0:
                chosen = chosen[np.diff(owners[chosen], prepend=-1) > 0]
            chosen = chosen[np.argsort(-lengths[chosen], kind="stable")]
            for start in range(0, len(chosen), self._columns):
                some = chosen[start : start + self._columns]
                firsts, now = rows[some], began.take(some, axis=1)
                # The longest are first, so those that are still going are too.
                going = np.searchsorted(-lengths[some], -np.arange(lengths[some[0]]))
                for time, count in enumerate(going.tolist()):
                    places = firsts[:count] + time
                    blocks = self.step(columns.take(places, axis=1), now[:, :count])
                    outputs[:, places] = np.vstack(blocks[-layers:]) if layers > 1 else blocks[-1]
                ended[:, some] = now
            due[chosen] = False
            chosen = chosen[chosen != lasts[owners[chosen]]]
            chosen = chosen[(ended[:, chosen] != began[:, chosen + 1]).any(axis=0)]
            began[:, chosen + 1], due[chosen + 1] = ended[:, chosen], True
        return Sequences(outputs.T, ended[:, lasts].astype(np.int64))
