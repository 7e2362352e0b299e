"""Stimulus for a network with state: the length of sequence that tests it, and a directed sequence.

A *window* is the present vector and all those that the delay lines of inputs hold. An array of windows has a
column for each, in which the oldest vector comes first. If an answer takes several vectors, each frame of
them counts as one.
"""

from functools import partial
from math import ceil
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from hwnn._util.progress import step
from hwnn.model import Model
from hwnn.model.feedback import StateMachine
from hwnn.model.rounding import Array
from hwnn.spec import Feedback, Layer, Network, Window, code_limits
from hwnn.spec.feedback import is_recursive
from hwnn.verify.stimulus.boundaries import boundary_pairs, masks_faults, pair_count
from hwnn.verify.stimulus.constrained_random import random_vectors
from hwnn.verify.stimulus.directed import directed_vectors, layer_work
from hwnn.verify.stimulus.hill_climbing import sequence_corners

# A sequence fills the state this many times over.
FILLS = 4
# A second answer shows whether the first has left anything behind.
_RESTARTING_FILLS = 2
# A default check has the vectors for so many sequences, if it can, to leave room for the directed ones.
_LEAST_SEQUENCES = 4

# The effort of each search is counted in multiplications.
_WORK = 2**32
_WORK_PER_VALUE = 16
_WORK_PER_BLOCK = 2**24
# The most values of all layers that are held at once.
_BLOCK_VALUES = 2**23
_DATA_WINDOWS = 32
_RANDOM_WINDOWS = 12
_MAX_CANDIDATES = 256
_MOVES_PER_CLIMB = 1024
_MIN_CLIMBERS = 8
_MAX_CLIMBERS = 128
# Feedback must be followed a vector at a time, so its corners are sought in sequences no longer than this.
_MAX_FEEDBACK_STEPS = 16


def fill_length(network: Network) -> int:
    """The vectors in a sequence whose last one meets a full state."""
    return network.memory_depth + 1


def restarts(network: Network) -> bool:
    """Whether it is a spiking network that must keep nothing from one answer to the next."""
    return network.is_spiking and not network.memory_depth


def sequence_length(network: Network) -> int:
    """The fewest vectors, with no reset among them, on which a check can pass."""
    if restarts(network):
        return _RESTARTING_FILLS
    return FILLS * fill_length(network) if network.has_state else 1


def least_count(network: Network) -> int:
    """The fewest vectors that a check should choose for itself."""
    return _LEAST_SEQUENCES * sequence_length(network) if network.has_state else 1


class Unrolled:
    """A network unrolled in time, as a function of one window. Fed-back outputs are taken as zero.

    Attributes
    ----------
    length : int
        The vectors in a window.
    formats : tuple of Format
        The format of each element of a window.
    work : int
        The cost of evaluating one window, in multiplications.
    """

    def __init__(self, network: Network) -> None:
        self.model = Model(network)
        self._network = network
        # For each tensor, how many of its latest vectors the answer depends on.
        self._needed = [1]
        for layer in reversed(network.layers):
            self._needed.insert(0, _vectors_taken(layer, self._needed[0]))
        self.length = ceil(self._needed[0] / network.hop)
        self.formats = network.frame_formats * self.length
        self.work = 0
        for index, layer in enumerate(network.layers):
            inputs = len(network.formats[index]) if layer.timing in ("combinational", "iterative") else 0
            work = len(network.formats[index + 1]) * (inputs + _WORK_PER_VALUE)
            self.work += self._needed[index + 1] * (layer_work(network, index) if layer.slides else work)

        values = sum(
            needed * tensor.size for needed, tensor in zip(self._needed, network.tensors, strict=True)
        )
        self._block_size = max(_BLOCK_VALUES // values, 1)

    def inputs_of(self, layer: int, windows: Array) -> Array:
        """Return what `layer` receives last in each window."""
        return self.model.operands(layer, [block[:, -1] for block in self._tensors(layer, windows)])

    def answers(self, windows: Array) -> Array:
        """Return the network's last outputs in each window."""
        starts = range(0, max(windows.shape[1], 1), self._block_size)
        blocks = (windows[:, start : start + self._block_size] for start in starts)
        return np.hstack([self._tensors(len(self._network.layers), block)[-1][:, -1] for block in blocks])

    def _tensors(self, stop: int, windows: Array) -> list[Array]:
        """The inputs and the outputs of the layers before `stop`, by element, time and window."""
        count = windows.shape[1]
        vectors = windows.reshape(-1, self._network.inputs, count)
        blocks = [vectors[-self._needed[0] :].swapaxes(0, 1)]
        for index, layer in enumerate(self._network.layers[:stop]):
            block = _in_time(layer, self.model.operands(index, blocks))[:, -self._needed[index + 1] :]
            if layer.timing != "resampling":
                outputs = self.model.layers[index](block.reshape(len(block), -1))
                block = outputs.reshape(-1, block.shape[1], count)
            blocks.append(block)
        return blocks


def _vectors_taken(layer: Layer, given: int) -> int:
    """How many input vectors the last so many `given` by `layer` depend on."""
    if isinstance(layer, Window):
        return (given - 1) * layer.hop + layer.size
    if isinstance(layer, Feedback):
        return given + layer.past_inputs
    return ceil(given / layer.rate.produced)


def _in_time(layer: Layer, block: Array) -> Array:
    """`block`, which is by element, time and window, with `layer`'s taps and at its rate."""
    if isinstance(layer, Window):
        taps = sliding_window_view(block, layer.size, axis=1)[:, :: layer.hop]
    elif isinstance(layer, Feedback):
        taps = sliding_window_view(block, layer.past_inputs + 1, axis=1)[..., ::-1]
    else:
        return block.repeat(layer.rate.produced, axis=1) if layer.rate.produced > 1 else block
    return taps.transpose(3, 0, 1, 2).reshape(-1, *taps.shape[1:3])


@step("Searching for corners")
def directed_sequence(network: Network, seed: int, most: int, data: Array | None = None) -> NDArray[np.int64]:
    """Return at most `most` rows of codes, to be sent in order. Those that find the most faults come first.

    They are windows in which a fault at each tap changes the answer, impulses that pass every tap,
    and then sequences that end at the corners of `directed_vectors`. If the answer masks faults in feature
    maps, pairs of windows at its boundaries come before those. Rows of `data` help to find them.
    """
    rng = np.random.default_rng(seed)
    unrolled = Unrolled(network)
    with threadpool_limits(1):
        corner_windows, other_corners = _corners(unrolled, seed, rng)
        uniform = random_vectors(unrolled.formats, _RANDOM_WINDOWS, rng).T
        candidates = np.hstack([uniform[:, :1], corner_windows, uniform[:, 1:]])
        pairs = candidates[:, :0]
        if masks_faults(network):
            pairs = _boundary_windows(unrolled, corner_windows, data, most, rng)
        tap_windows = _tap_windows(unrolled, np.hstack([pairs, candidates]), rng)
    tap_tests = np.vstack([_as_sequence(np.hstack([pairs, tap_windows]), network), _impulses(network)])
    room = max(most - len(tap_tests), 0)
    corners = _as_sequence(corner_windows, network)
    # Each kind of corner gets at least half of the room.
    other_corners = other_corners[: max(room // 2, room - len(corners))]
    return np.vstack([tap_tests, other_corners, corners[:room]])[:most].astype(np.int64)


def _boundary_windows(
    unrolled: Unrolled, known: Array, data: Array | None, most: int, rng: np.random.Generator
) -> Array:
    """`boundary_pairs` of windows, for about three quarters of `most` frames."""
    network = unrolled.model.network
    if data is not None and len(data) >= unrolled.length:
        firsts = rng.integers(len(data) - unrolled.length + 1, size=_DATA_WINDOWS)
        known = np.hstack(
            [known, data[firsts[:, None] + np.arange(unrolled.length)].reshape(len(firsts), -1).T]
        )
    count = pair_count(ceil(3 * most / 8 / unrolled.length), unrolled.work)
    shape = unrolled.length * network.hop, *network.tensors[0].shape
    return boundary_pairs(unrolled.answers, shape, unrolled.formats, known, count, rng)


def first_frames(network: Network, seed: int, most: int) -> NDArray[np.int64]:
    """Return at most `most` rows: `boundary_pairs` of frames, each to be the first after a reset.

    There are none unless the answer masks faults in feature maps, and so a wrong start of their buffers.
    """
    formats = network.frame_formats
    none = np.empty((0, len(formats)), np.int64)
    if most < 2 or not masks_faults(network):
        return none
    unrolled = Unrolled(network)

    def answers(frames: Array) -> Array:
        return np.asarray(unrolled.model.sequences(frames.T, np.arange(frames.shape[1])).outputs.T)

    count = pair_count(most // 2, unrolled.work)
    shape = network.hop, *network.tensors[0].shape
    with threadpool_limits(1):
        pairs = boundary_pairs(answers, shape, formats, none.T, count, np.random.default_rng(seed))
    return np.asarray(pairs.T, np.int64)


def _as_sequence(windows: Array, network: Network) -> Array:
    return windows.T.reshape(-1, len(network.frame_formats))


def _impulses(network: Network) -> Array:
    """Each end of the range alone among zeros, and then alone among the other end."""
    low, high = code_limits(network.frame_formats)
    zero = np.zeros_like(low)
    depth = network.memory_depth
    levels = [zero, high, zero, low, zero, high, low, high, low, high, low]
    lengths = [depth, 1, depth, 1, depth, depth + 1, 1, depth, depth + 1, 1, depth]
    return np.repeat(levels, lengths, axis=0)


def _corners(unrolled: Unrolled, seed: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Windows that end at corners, and a sequence of vectors that passes through other corners."""
    model = unrolled.model
    network = model.network
    first, *rest = network.layers
    affordable = _WORK // unrolled.work // _MOVES_PER_CLIMB // len(network.layers)
    climbers = min(max(affordable, _MIN_CLIMBERS), _MAX_CLIMBERS)
    others: list[Array] = [np.empty((0, len(network.frame_formats)))]
    if is_recursive(network.layers):
        steps = min(network.memory_depth + 2, _MAX_FEEDBACK_STEPS)
        sequences = sequence_corners(model, partial(_inputs_from_reset, model), steps, climbers, rng)
        others.append(_as_sequence(sequences, network))
    # If the other layers take the first one's taps as they are, the search for a stateless network serves.
    is_rest_stateless = rest and all(layer.timing in ("combinational", "iterative") for layer in rest)
    if is_rest_stateless and isinstance(first, Window):
        found = directed_vectors(network.part(range(1, len(network.layers))), seed)
        windows = np.pad(found, ((0, 0), (len(unrolled.formats) - found.shape[1], 0))).T
    elif is_rest_stateless:
        found = directed_vectors(network.part(range(1, len(network.layers))), seed)
        latest_first = found[:, : len(unrolled.formats)].reshape(len(found), unrolled.length, -1)
        windows = latest_first[:, ::-1].reshape(len(found), -1).T
    else:
        windows = np.empty((len(unrolled.formats), 0), np.int64)
        # Changing one element at a time gets nowhere in a long signal, which meets most edges by chance.
        if affordable or not network.slides:
            windows = sequence_corners(model, unrolled.inputs_of, unrolled.length, climbers, rng)
        others.append(np.tile(directed_vectors(network, seed), network.hop))
    # A slow core has time for few windows, so the extremes come first.
    windows = windows[:, rng.permutation(windows.shape[1])]
    low, high = code_limits(unrolled.formats)[..., None]
    is_extreme = ((windows == low) | (windows == high)).mean(axis=0) > 0.5
    return windows[:, np.argsort(~is_extreme, kind="stable")], np.vstack(others)


def _inputs_from_reset(model: Model, layer: int, sequences: Array) -> Array:
    """What `layer` receives for the last vector of each sequence, with feedback followed from reset."""
    if model.network.is_multirate:
        return _traced_inputs(model, layer, sequences)
    machine = StateMachine(model.network, model.layers)
    states = np.zeros((machine.size, sequences.shape[1]))
    for vectors in np.split(sequences, len(sequences) // model.network.inputs):
        blocks = machine.step(vectors, states)
    return blocks[layer]


def _traced_inputs(model: Model, layer: int, sequences: Array) -> Array:
    """As `_inputs_from_reset`, for any network but more slowly."""
    network = model.network
    frames = _as_sequence(sequences, network)
    length = len(frames) // sequences.shape[1]
    outputs = model.sequences(frames, np.arange(0, len(frames), length), 0, len(network.layers)).outputs
    start = sum(map(len, network.formats[1:layer]))
    return outputs[length - 1 :: length, start : start + len(network.formats[layer])].T


def _tap_windows(unrolled: Unrolled, candidates: Array, rng: np.random.Generator) -> Array:
    """A few windows that detect each element's stuck-at faults, chosen greedily by fault simulation.

    A fault that no candidate detects gets a window of its own, which is made by changing that element in a
    candidate whose answer depends on it.
    """
    low, high = code_limits(unrolled.formats)
    undetected = np.ones(_stuck_codes(low, low, high).shape, bool)  # By fault and element.
    chosen: list[Array] = []
    spares: dict[tuple[int, int], Array] = {}
    budget = max(_WORK // unrolled.work // len(undetected), _MAX_CANDIDATES)
    windows = candidates.astype(np.int64).T
    if len(windows) > _MAX_CANDIDATES:
        windows = windows[np.linspace(0, len(windows) - 1, _MAX_CANDIDATES).astype(int)]
    for window in windows:
        elements = rng.permutation(np.flatnonzero(undetected.any(axis=0)))[: -(-budget // 2)]
        if not len(elements):
            break
        budget -= len(elements)
        codes = _stuck_codes(window, low, high)[:, elements]
        answers = np.array([_answers_with(unrolled, window, elements, stuck) for stuck in codes])
        detected = (answers != unrolled.answers(window[:, None].astype(float))).any(axis=1)
        if (detected & undetected[:, elements]).any():
            chosen.append(window)
        undetected[:, elements] &= ~detected
        # These faults are masked by this window, at elements where it detects another.
        for fault, column in np.argwhere(undetected[:, elements] & detected.any(axis=0)).tolist():
            element = int(elements[column])
            if (fault, element) in spares:
                continue
            for other in np.flatnonzero(detected[:, column]):
                spare = window.copy()
                spare[element] = codes[other, column]
                if _stuck_codes(spare, low, high)[fault, element] == codes[fault, column]:
                    spares[fault, element] = spare
                    break
    needed = {spare.tobytes(): spare for site, spare in spares.items() if undetected[site]}
    return np.array([*chosen, *needed.values()]).reshape(-1, len(low)).T


def _stuck_codes(window: NDArray[Any], low: NDArray[Any], high: NDArray[Any]) -> NDArray[Any]:
    """What each element reads if it is stuck at zero or at an end, or if its lowest bit is stuck."""
    return np.array([np.zeros_like(window), low, high, window & ~1, window | 1])


def _answers_with(unrolled: Unrolled, window: Array, elements: Array, codes: Array) -> Array:
    """A column for each of `elements`: the answer to `window` when that element has its code."""
    answers = []
    block_size = max(_WORK_PER_BLOCK // unrolled.work, 1)
    for start in range(0, len(elements), block_size):
        block = slice(start, start + block_size)
        count = len(elements[block])
        windows = np.repeat(window[:, None].astype(float), count, axis=1)
        windows[elements[block], np.arange(count)] = codes[block]
        answers.append(unrolled.answers(windows))
    return np.hstack(answers)
