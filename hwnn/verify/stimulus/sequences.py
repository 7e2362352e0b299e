"""Directed vectors for a network with state: one sequence that tests each tap and reaches the corners.

A window is as many vectors as the delay lines of inputs hold, with the present one. Arrays of windows have a
column for each, in which the oldest vector comes first.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from hwnn._util.progress import step
from hwnn.model import Model
from hwnn.model.feedback import StateMachine
from hwnn.model.rounding import Array
from hwnn.spec import Feedback, Network, code_limits
from hwnn.spec.feedback import is_recursive, memory_depth
from hwnn.spec.formats import name_formats
from hwnn.verify.stimulus.directed import directed_vectors, random_vectors
from hwnn.verify.stimulus.hill_climbing import sequence_corners

# The effort of each search is counted in multiplications, and moving a value costs so many.
_WORK, _VALUE_COST = 2**32, 16
_BLOCK_WORK = 2**24
_RANDOM_WINDOWS, _MAX_CANDIDATES = 12, 256
_CLIMB_TURNS, _MIN_CLIMBERS, _MAX_CLIMBERS = 1024, 8, 128
# Feedback has to be followed a vector at a time, so its corners are sought in sequences no longer than this.
_MAX_STEPS = 16


class Unrolled:
    """A network as a function of one window, with all fed-back outputs taken as zero."""

    def __init__(self, network: Network) -> None:
        self.model = Model(network)
        self._pasts = [layer.past_inputs if isinstance(layer, Feedback) else 0 for layer in network.layers]
        self.length = 1 + sum(self._pasts)
        self.formats = network.input_formats * self.length
        # The cost of one window.
        self.work = 0
        for index, layer in enumerate(network.layers):
            inputs = 0 if isinstance(layer, Feedback) else len(network.formats[index])
            vectors = 1 + sum(self._pasts[index + 1 :])
            self.work += vectors * len(network.formats[index + 1]) * (inputs + _VALUE_COST)

    def inputs_of(self, layer: int, windows: Array) -> Array:
        """What `layer` receives for each window's last vector. Past the last layer, that is the answer."""
        count = windows.shape[1]
        block = windows.reshape(self.length, -1, count).swapaxes(0, 1)
        for model, past in zip(self.model.layers[:layer], self._pasts, strict=False):
            if past:
                taps = np.lib.stride_tricks.sliding_window_view(block, block.shape[1] - past, axis=1)
                block = taps[:, ::-1].transpose(1, 0, 3, 2).reshape(len(block) * (past + 1), -1, count)
            block = model(block.reshape(len(block), -1)).reshape(-1, block.shape[1], count)
        return block[:, -1]

    def answers(self, windows: Array) -> Array:
        return self.inputs_of(len(self._pasts), windows)


@step("Searching for corners")
def directed_sequence(network: Network, seed: int, most: int) -> NDArray[np.int64]:
    """At most `most` vectors, to be sent in order. The most telling come first.

    They are windows in which a fault at each tap changes the answer, impulses that pass every tap,
    and then sequences that end at the corners of `directed_vectors`.
    """
    rng = np.random.default_rng(seed)
    unrolled = Unrolled(network)
    with threadpool_limits(1):
        corners, others = _corners(unrolled, seed, rng)
        uniform = random_vectors(unrolled.formats, _RANDOM_WINDOWS, rng).T
        taps = _tap_windows(unrolled, np.hstack([uniform[:, :1], corners, uniform[:, 1:]]), rng)
    first = np.vstack([_in_turn(taps, network), _impulses(network)])
    room = max(most - len(first), 0)
    later = _in_turn(corners, network)
    # Each of these two gets at least half of the room.
    others = others[: max(room // 2, room - len(later))]
    return np.vstack([first, others, later[:room]])[:most].astype(np.int64)


def _in_turn(windows: Array, network: Network) -> Array:
    return windows.T.reshape(-1, network.inputs)


def _impulses(network: Network) -> Array:
    """Each end of the range alone among zeros, and then alone among the other end."""
    low, high = code_limits(network.input_formats)
    zero = np.zeros_like(low)
    depth = memory_depth(network.layers)
    levels = [zero, high, zero, low, zero, high, low, high, low, high, low]
    lengths = [depth, 1, depth, 1, depth, depth + 1, 1, depth, depth + 1, 1, depth]
    return np.repeat(levels, lengths, axis=0)


def _corners(unrolled: Unrolled, seed: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Windows that end at corners, and then other vectors that do so in their order."""
    model = unrolled.model
    network = model.network
    first, *rest = network.layers
    climbers = min(
        max(_WORK // unrolled.work // _CLIMB_TURNS // len(network.layers), _MIN_CLIMBERS), _MAX_CLIMBERS
    )
    others: list[Array] = [np.empty((0, network.inputs))]
    if is_recursive(network.layers):
        steps = min(memory_depth(network.layers) + 2, _MAX_STEPS)
        stepped = sequence_corners(model, partial(_stepped_inputs, model), steps, climbers, rng)
        others.append(_in_turn(stepped, network))
    if isinstance(first, Feedback) and rest and not memory_depth(rest):
        # The other layers take the window as it is, so the search for a network with no state serves.
        taps = network.formats[1]
        found = directed_vectors(Network(network.name, len(taps), name_formats(taps), tuple(rest)), seed)
        latest_first = found[:, : len(unrolled.formats)].reshape(len(found), unrolled.length, -1)
        windows = latest_first[:, ::-1].reshape(len(found), -1).T
    else:
        windows = sequence_corners(model, unrolled.inputs_of, unrolled.length, climbers, rng)
        others.append(directed_vectors(network, seed))
    # A slow core has time for few windows, so the extremes come first.
    windows = windows[:, rng.permutation(windows.shape[1])]
    low, high = np.tile(code_limits(network.input_formats), unrolled.length)[..., None]
    is_extreme = ((windows == low) | (windows == high)).mean(axis=0) > 0.5
    return windows[:, np.argsort(~is_extreme, kind="stable")], np.vstack(others)


def _stepped_inputs(model: Model, layer: int, sequences: Array) -> Array:
    """What `layer` receives for the last vector of each sequence from reset."""
    machine = StateMachine(model.network, model.layers)
    states = np.zeros((machine.size, sequences.shape[1]))
    for vectors in np.split(sequences, len(sequences) // model.network.inputs):
        blocks = machine.step(vectors, states)
    return blocks[layer]


def _tap_windows(unrolled: Unrolled, candidates: Array, rng: np.random.Generator) -> Array:
    """A few windows that detect each element's faults, chosen greedily by fault simulation.

    The faults are those of `_faulty_codes`. One that no candidate detects gets a window of its own, made
    by changing that element in a candidate whose answer depends on it.
    """
    low, high = np.tile(code_limits(unrolled.model.network.input_formats), unrolled.length)
    undetected = np.ones(_faulty_codes(low, low, high).shape, bool)
    chosen: list[Array] = []
    spares: dict[tuple[int, int], Array] = {}
    affordable = max(_WORK // unrolled.work // len(undetected), _MAX_CANDIDATES)
    tried = candidates.astype(np.int64).T
    if len(tried) > _MAX_CANDIDATES:
        tried = tried[np.linspace(0, len(tried) - 1, _MAX_CANDIDATES).astype(int)]
    for window in tried:
        elements = rng.permutation(np.flatnonzero(undetected.any(axis=0)))[: -(-affordable // 2)]
        if not len(elements):
            break
        affordable -= len(elements)
        codes = _faulty_codes(window, low, high)[:, elements]
        answers = np.array([_answers_with(unrolled, window, elements, each) for each in codes])
        detected = (answers != unrolled.answers(window[:, None].astype(float))).any(axis=1)
        if (detected & undetected[:, elements]).any():
            chosen.append(window)
        undetected[:, elements] &= ~detected
        # The faults that this window hides, at elements where it shows another.
        for fault, column in np.argwhere(undetected[:, elements] & detected.any(axis=0)).tolist():
            element = int(elements[column])
            if (fault, element) in spares:
                continue
            for other in np.flatnonzero(detected[:, column]):
                spare = window.copy()
                spare[element] = codes[other, column]
                if _faulty_codes(spare, low, high)[fault, element] == codes[fault, column]:
                    spares[fault, element] = spare
                    break
    needed = {spare.tobytes(): spare for place, spare in spares.items() if undetected[place]}
    return np.array([*chosen, *needed.values()]).reshape(-1, len(low)).T


def _faulty_codes(window: NDArray[Any], low: NDArray[Any], high: NDArray[Any]) -> NDArray[Any]:
    """What each element reads if it is stuck at zero or at an end, or if its lowest bit is stuck."""
    return np.array([np.zeros_like(window), low, high, window & ~1, window | 1])


def _answers_with(unrolled: Unrolled, window: Array, elements: Array, codes: Array) -> Array:
    """A column for each of `elements`: the answer to `window` when that one has its code."""
    answers = []
    size = max(_BLOCK_WORK // unrolled.work, 1)
    for start in range(0, len(elements), size):
        part = slice(start, start + size)
        count = len(elements[part])
        windows = np.repeat(window[:, None].astype(float), count, axis=1)
        windows[elements[part], np.arange(count)] = codes[part]
        answers.append(unrolled.answers(windows))
    return np.hstack(answers)
