"""The numbered sequence of vectors that a check sends, and their answers, a batch at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.model import Model
from hwnn.spec import Network
from hwnn.verify.interface import CoreInterface
from hwnn.verify.limbs import LIMB, limb_count
from hwnn.verify.native import Limbs
from hwnn.verify.packing import pack_beats, spare_bits
from hwnn.verify.stimulus.directed import all_vectors, blend, directed_vectors, random_vectors
from hwnn.verify.stimulus.sequences import directed_sequence

_MAX_LISTED = 2**20
# Of the first so many random vectors, every second is close to a corner.
_BLENDED, _BLEND_EVERY = 2**18, 2


@dataclass(frozen=True)
class Batch:
    """Vectors from number `start`, and the model's answers, as the bits of their beats.

    Where the network has state, answers must wait for the run, and `expected` has the inputs' codes.
    Counting toggles slows a run, so only the first batch and those with chosen vectors are `observed`.
    The inputs' `codes` are kept only if the network has loops, whose time depends on them.
    """

    start: int
    inputs: Limbs
    expected: NDArray[Any]
    observed: bool
    codes: NDArray[Any] | None = None


class Vectors:
    """Rows of `data`, then every possible input or else corners, then random ones: `count` in all.

    Unless `exact`, none are random once every possible input is there, and data leaves room for others.
    The first rows of `data`, so many as are `given`, are never left out for that.
    """

    def __init__(
        self,
        network: Network,
        interface: CoreInterface,
        data: NDArray[Any],
        count: int,
        exact: bool,
        seed: int,
        given: int = 0,
    ) -> None:
        self._network, self._interface, self._model, self._seed = network, interface, Model(network), seed
        self._given = given = min(given, count)
        others = spread(len(data) - given, (count - given) // (1 if exact else 2))
        self._data_rows = np.append(np.arange(given), given + others)
        if network.has_state:  # A sequence keeps its meaning only if no row is skipped.
            self._data_rows = np.arange(len(self._data_rows))
        room = count - len(self._data_rows)
        every = None if network.has_state else all_vectors(network.input_formats, min(room, _MAX_LISTED))
        if network.has_state:
            chosen = directed_sequence(network, seed, -(-room // 2)) if room else data[:0]
        elif every is None:
            chosen = directed_vectors(network, seed) if room else data[:0]
            chosen = chosen[spread(len(chosen), -(-room // 2))]
        else:
            chosen = every[np.random.default_rng(seed).permutation(len(every))]
            room = room if exact else len(every)
        self._data, self._chosen = data, chosen
        # The directed vectors that mean something alone, as those of a sequence do not.
        self.corners = chosen if every is None and not network.has_state else chosen[:0]
        self.counts = ({"given": given} if given else {}) | {
            "data": len(others),
            "directed" if every is None else "exhaustive": len(chosen),
            "random": room - len(chosen),
        }
        self.total = sum(self.counts.values())

    def batch(self, start: int, size: int) -> Batch:
        stop, after_data = min(start + size, self.total), len(self._data_rows)
        parts = [
            self._data[self._data_rows[start:stop]],
            self._chosen[max(start - after_data, 0) : max(stop - after_data, 0)],
        ]
        rng = np.random.default_rng([self._seed, start])
        parts.append(random_vectors(self._network.input_formats, stop - start - sum(map(len, parts)), rng))
        if len(self.corners):
            earlier = stop - len(parts[-1]) - (self.total - self.counts["random"])
            blend(parts[-1][: max(_BLENDED - earlier, 0) : _BLEND_EVERY], self.corners, rng)
        parts = [part for part in parts if len(part)]
        inputs = [input_rows(part, self._interface, rng) for part in parts]
        codes = np.concatenate(parts) if self._network.has_loops else None
        if not self._network.has_state:
            parts = [output_rows(self._model(part), self._interface) for part in parts]
        observed = start == 0 or (start < after_data + len(self._chosen) and stop > after_data)
        return Batch(start, np.concatenate(inputs), np.concatenate(parts), observed, codes)

    def origin(self, vector: int) -> str:
        if vector < self._given:
            return "given"
        if vector < len(self._data_rows):
            return f"sample {self._data_rows[vector] - self._given + 1} of the data"
        if vector >= self.total - self.counts["random"]:
            return "random"
        return "a directed corner" if "directed" in self.counts else "one of all the possible inputs"


def input_rows(codes: NDArray[Any], interface: CoreInterface, rng: np.random.Generator) -> Limbs:
    """A row of beats for each vector, with noise wherever there is no element.

    A learning core's samples get the flag that says only to answer, and random targets.
    """
    if extra := interface.inputs.formats[: -codes.shape[1]]:
        codes = np.hstack([random_vectors(extra, len(codes), rng).astype(np.int64), codes.astype(np.int64)])
        codes[:, 0] = 0
    rows = pack_beats(codes, interface.inputs, interface.input_limbs)
    spare = spare_bits(interface.inputs, interface.input_limbs)[0]
    for limb in np.flatnonzero(spare):
        rows[:, limb] |= rng.integers(0, 2**LIMB, len(rows), np.uint32) & spare[limb]
    return rows


def output_rows(codes: NDArray[Any], interface: CoreInterface) -> Limbs:
    """A row of beats for each answer, as the bench records them."""
    rows = pack_beats(codes, interface.outputs, limb_count(interface.output_width), extend=True)
    if interface.marks_last:
        rows[:, -1] |= 1 << (interface.output_width - 1) % LIMB
    return rows


def spread(length: int, count: int) -> NDArray[np.intp]:
    """At most `count` evenly spaced indices."""
    count = min(length, count)
    return np.arange(count) * length // max(count, 1)
