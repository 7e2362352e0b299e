"""The numbered sequence of vectors that a check sends, and their expected answers, a batch at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.model import Model
from hwnn.spec import Events, Network
from hwnn.verify.interface import CoreInterface
from hwnn.verify.packing import LIMB, Limbs, limb_count, pack_beats, pack_events, padding_mask
from hwnn.verify.stimulus.boundaries import boundary_pairs, masks_faults, pair_count
from hwnn.verify.stimulus.constrained_random import all_vectors, blend, random_vectors
from hwnn.verify.stimulus.directed import directed_vectors, layer_work
from hwnn.verify.stimulus.sequences import directed_sequence, first_frames
from hwnn.verify.stimulus.spike_trains import SpikeTrains

_MAX_EXHAUSTIVE = 2**20
# Of the first this many random vectors, every second is moved close to a corner.
_BLENDED_VECTORS = 2**18
_PAIRS_PER_8_VECTORS = 3
# Of the directed vectors of a network with state, one in so many may be for the first answer after a reset.
_VECTORS_PER_FIRST = 8
_MAX_FIRSTS = 64
# The key of a random stream that no batch has.
_BOUNDARY_STREAM = 2**32 - 1


@dataclass(frozen=True)
class Batch:
    """Consecutive vectors, each a row.

    Attributes
    ----------
    start : int
        The number of the first.
    inputs : Limbs
        The bits of each vector's beats.
    expected : array
        The bits of the beats of the model's answers. If the network has state, its answers must wait for the
        run, and this has the inputs' codes.
    counts_toggles : bool
        Toggle coverage slows a run, so only the first batch and those with directed vectors collect it.
    codes : array or None
        The inputs' codes, if the network has loops, whose time depends on them.
    firsts : range
        The rows that should each be sent as the first after a reset, and followed by those up to the next.
    data : range
        The rows that come from the data.
    """

    start: int
    inputs: Limbs
    expected: NDArray[Any]
    counts_toggles: bool
    codes: NDArray[Any] | None = None
    firsts: range = range(0)
    data: range = range(0)


class Vectors:
    """Rows of data, then either every possible input or the directed vectors, and then random vectors.

    Parameters
    ----------
    data : array
        Rows of input codes. If there are too many, an evenly spaced sample is sent.
    count : int
        The number of vectors.
    exact : bool
        If not, data takes at most half of the count, and no random vectors follow an exhaustive list.
    given : int
        This many of the first rows of `data` are the user's own vectors, and are never left out for others.
    others : int, optional
        In place of half of a count that is not `exact`, data leaves room for this many others.

    Attributes
    ----------
    counts : dict of str to int
        How many vectors have each origin.
    total : int
        Their sum.
    corners : array
        The directed vectors that reach a corner on their own, as those of a sequence do not.
    trains : SpikeTrains or None
        The source of a spiking network's vectors, and of any event-driven DUT's random ones.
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
        others: int | None = None,
    ) -> None:
        self._network = network
        self._interface = interface
        self._model = Model(network)
        self._seed = seed
        self._data = data
        given = min(given, count)
        self._given = given
        self._in_sequence = is_sequenced(network, interface)
        self.trains = None
        if network.is_spiking or interface.event_driven:
            self.trains = SpikeTrains(network, interface.max_events)
        for_data = (count - given) // 2 if others is None else max(count - given - others, 0)
        sampled = spread(len(data) - given, count - given if exact else for_data)
        if network.memory_depth:  # A sequence keeps its meaning only if no row is skipped.
            sampled = np.arange(len(sampled))
        self._data_rows = np.append(np.arange(given), given + sampled)

        room = count - len(self._data_rows)
        half_room = -(-room // 2)
        exhaustive = None
        if not self._in_sequence:
            exhaustive = all_vectors(network.input_formats, min(room, _MAX_EXHAUSTIVE))
        self.corners = data[:0]
        self._first_count = 0
        self._first_length = 1
        if exhaustive is not None:
            self._directed = exhaustive[np.random.default_rng(seed).permutation(len(exhaustive))]
            if not exact:
                room = len(exhaustive)
        elif not room:
            self._directed = data[:0]
        elif self.trains and network.is_spiking:
            openings, sequence = self.trains.directed(half_room, np.random.default_rng(seed))
            self._directed = np.vstack([*openings, sequence])
            self._first_length = openings.shape[1]
            self._first_count = len(self._directed) - len(sequence)
        elif network.has_state:
            firsts = first_frames(network, seed, min(half_room // _VECTORS_PER_FIRST, _MAX_FIRSTS))
            sequence = directed_sequence(network, seed, half_room - len(firsts), data)
            self._directed = np.vstack([firsts, sequence])
            self._first_count = len(firsts)
        else:
            self.corners = chosen_vectors(network, seed, half_room, data)
            self._directed = self.corners

        self.counts = {"given": given} if given else {}
        self.counts["data"] = len(sampled)
        self.counts["directed" if exhaustive is None else "exhaustive"] = len(self._directed)
        self.counts["random"] = room - len(self._directed)
        self.total = sum(self.counts.values())

    def batch(self, start: int, size: int) -> Batch:
        """Return up to `size` vectors from number `start`. Each batch has its own random numbers."""
        stop = min(start + size, self.total)
        first_directed = len(self._data_rows)
        first_random = first_directed + len(self._directed)
        rng = np.random.default_rng([self._seed, start])
        data = self._data[self._data_rows[start:stop]]
        directed = self._directed[max(start - first_directed, 0) : max(stop - first_directed, 0)]
        random = self.random(stop - start - len(data) - len(directed), rng)
        if len(self.corners):
            earlier_random = stop - len(random) - first_random
            blend(random[: max(_BLENDED_VECTORS - earlier_random, 0) : 2], self.corners, rng)

        parts = [part for part in (data, directed, random) if len(part)]
        inputs = [input_rows(part, self._interface, rng) for part in parts]
        codes = np.concatenate(parts) if self._network.has_loops else None
        expected = parts
        if not self._in_sequence:
            expected = [output_rows(self._model(part), self._interface) for part in parts]
        counts_toggles = start == 0 or (start < first_random and stop > first_directed)
        length = self._first_length
        begun = max(first_directed - start, (first_directed - start) % length)
        firsts = range(begun, min(first_directed + self._first_count, stop) - start - length + 1, length)
        from_data = range(max(self._given - start, 0), len(data))
        return Batch(
            start, np.concatenate(inputs), np.concatenate(expected), counts_toggles, codes, firsts, from_data
        )

    def random(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        """Return the codes of so many random vectors."""
        if self.trains:
            return self.trains.random(count, rng)
        return random_vectors(self._network.frame_formats, count, rng)

    def origin(self, vector: int) -> str:
        """Say where the vector of this number came from."""
        if vector < self._given:
            return "given"
        if vector < len(self._data_rows):
            return f"sample {self._data_rows[vector] - self._given + 1} of the data"
        if vector >= self.total - self.counts["random"]:
            return "random"
        return "a directed corner" if "directed" in self.counts else "one of all the possible inputs"


def is_sequenced(network: Network, interface: CoreInterface) -> bool:
    """Whether a check sends its vectors as sequences, and finds their answers only after each run."""
    return network.has_state or interface.event_driven


def chosen_vectors(network: Network, seed: int, most: int, data: NDArray[Any], **search: int) -> NDArray[Any]:
    """Return at `most` so many of `directed_vectors`, which takes the `search` options.

    If the answer masks faults in feature maps, pairs at its boundaries come first. Rows of `data` help to
    find those.
    """
    corners = directed_vectors(network, seed, **search)
    pairs = corners[:0]
    if masks_faults(network):
        model = Model(network)
        work = sum(layer_work(network, index) for index in range(len(network.layers)))
        count = pair_count(-(-most * _PAIRS_PER_8_VECTORS // 8), work)
        known = np.vstack([corners, data[spread(len(data), len(corners))]]).T
        rng = np.random.default_rng([seed, _BOUNDARY_STREAM])
        found = boundary_pairs(
            lambda block: model(block.T).T, network.tensors[0].shape, network.input_formats, known, count, rng
        )
        pairs = found.T[:most].astype(np.int64)
    return np.vstack([pairs, corners[spread(len(corners), most - len(pairs))]])


def input_rows(codes: NDArray[Any], interface: CoreInterface, rng: np.random.Generator) -> Limbs:
    """Pack each frame of `codes` as a row of beats, with random bits wherever there is no element.

    For a learning core, rows of inputs alone get random targets and the flag that says not to learn.
    """
    frames = len(codes)
    if isinstance(interface.inputs, Events):
        return pack_events(codes, interface.inputs, interface.frame_beats, rng).reshape(frames, -1)
    codes = codes.reshape(frames * interface.hop, codes.shape[1] // interface.hop)
    missing = interface.inputs.formats[: -codes.shape[1]]
    if missing:
        codes = np.hstack([random_vectors(missing, len(codes), rng).astype(np.int64), codes.astype(np.int64)])
        codes[:, 0] = 0
    rows = pack_beats(codes, interface.inputs, interface.input_limbs)
    padding = padding_mask(interface.inputs, interface.input_limbs)
    for limb in np.flatnonzero(padding):
        rows[:, limb] |= rng.integers(0, 2**LIMB, len(rows), np.uint32) & padding[limb]
    return rows.reshape(frames, interface.hop * rows.shape[1])


def output_rows(codes: NDArray[Any], interface: CoreInterface) -> Limbs:
    """Pack each answer as a row of beats, as the testbench records them."""
    limbs = limb_count(interface.output_width)
    if isinstance(interface.outputs, Events):
        beats = pack_events(codes, interface.outputs, interface.outputs.count)
        is_marker = beats[..., -1] >> (interface.outputs.width - 1) % LIMB
        beats = np.pad(beats, ((0, 0), (0, 0), (0, limbs - beats.shape[2])))
        if interface.marks_last:
            beats[..., -1] |= is_marker << (interface.output_width - 1) % LIMB
        return beats.reshape(len(codes), -1)
    rows = pack_beats(codes, interface.outputs, limbs, extend=True)
    if interface.marks_last:
        rows[:, -1] |= 1 << ((interface.output_width - 1) % LIMB)
    return rows


def spread(length: int, count: int) -> NDArray[np.intp]:
    """Return at most `count` evenly spaced indices below `length`."""
    count = min(length, count)
    return np.arange(count) * length // max(count, 1)
