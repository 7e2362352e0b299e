"""Stimulus for spiking networks: episodes of random spikes, and directed ones that take neurons to corners.

A *step* is one input vector, and a row of codes is a frame of them. An *episode* is a run of steps that are
drawn alike.
"""

from collections.abc import Iterator
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn._util.progress import step
from hwnn.model import Model
from hwnn.model.neurons import DenseModel
from hwnn.model.rounding import Array
from hwnn.model.sliding import AveragePoolModel, FilterModel
from hwnn.model.spiking import LifModel
from hwnn.spec import Lif, Network, code_limits
from hwnn.verify.neuron_states import NeuronStates, neuron_states
from hwnn.verify.stimulus.constrained_random import random_vectors
from hwnn.verify.stimulus.search import FilterGradient, NeuronGradient
from hwnn.verify.stimulus.sequences import FILLS, sequence_length

# The longest episode has this many steps at the least, and follows no decay for more than the most.
_MIN_LONGEST_EPISODE = 64
_MAX_DECAY_STEPS = 1024
# The shares of episodes that are empty, sparse, dense and full.
_DENSITY_SHARES = 0.15, 0.35, 0.2, 0.3
_HELD_SHARE = 0.3
_DRIVEN_SHARE = 0.5
# So many neurons of each layer get inputs of their own, that drive them up and down.
_DRIVEN_NEURONS = 32
# The search for corners runs about so many neuron updates, in openings of about so many steps.
_SEARCH_UPDATES = 2**21
_OPENING_STEPS = 48
_MAX_CANDIDATES = 1024
_MAX_OPENINGS = 64
# A potential is aimed at the threshold with the best of so many inputs, or of so many values in all.
_AIMED_INPUTS = 2**14
_AIMED_VALUES = 2**20
# A long check draws up to so many more rounds of openings, enough for so many hits of a fine threshold.
_MAX_ROUNDS = 64
_EXPECTED_HITS = 16
# The rate of hits is estimated from this many potentials.
_NEAREST = 32


def decay_steps(layer: Lif) -> int:
    """Return the time constant of the layer's slowest decay, within a limit."""
    decays = np.hstack([layer.leak, layer.current_leak, layer.recovery])
    return min(ceil(1 / decays[decays > 0].min(initial=1)), _MAX_DECAY_STEPS)


def wanted_length(network: Network) -> int:
    """Return the frames of a sequence that outlasts every decay, which a check sends if it has the time."""
    layers = zip(network.layers, network.vector_counts, network.periods, strict=False)
    lasting = [
        decay_steps(each) / count for each, count, period in layers if isinstance(each, Lif) and not period
    ]
    return max(ceil(FILLS * sum(lasting)), sequence_length(network))


class SpikeTrains:
    """Makes frames for `network`, each with at most `max_events` inputs that are not zero."""

    def __init__(self, network: Network, max_events: int | None = None) -> None:
        self._network = network
        self._max_events = max_events
        self._model = Model(network)
        self._neurons = {index: each for index, each in enumerate(network.layers) if isinstance(each, Lif)}
        self._low, self._high = code_limits(network.input_formats)
        self._dtype = random_vectors(network.input_formats, 0, np.random.default_rng(0)).dtype
        spans = [FILLS * (decay_steps(each) + each.memory_depth) for each in self._neurons.values()]
        self._longest = max([_MIN_LONGEST_EPISODE, *spans])

    def random(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        """Return frames of episodes, which take equal time at each scale of length.

        An episode is empty, sparse, dense or full. Its values are random, or drive one neuron up or down. It
        may hold one input for all of its steps.
        """
        network = self._network
        steps = count * network.hop
        scales = 2 ** np.arange(min(self._longest, max(steps // 2, 1)).bit_length())
        chances = 1 / scales / (1 / scales).sum()
        lengths = rng.choice(scales, steps, p=chances)
        lengths += rng.integers(lengths)
        episodes = int(np.searchsorted(lengths.cumsum(), steps)) + 1
        episode = np.repeat(np.arange(min(episodes, steps)), lengths[:episodes])[:steps]

        sparse = (4.0 * network.inputs) ** -rng.random(episodes)
        kinds = rng.choice(len(_DENSITY_SHARES), episodes, p=_DENSITY_SHARES)
        density = np.choose(kinds, [0, sparse, rng.random(episodes), 1]).astype(np.float32)
        values = np.ascontiguousarray(random_vectors(network.input_formats, steps, rng))[
            rng.permutation(steps)
        ]
        is_driven = (rng.random(episodes) < _DRIVEN_SHARE)[episode]
        values[is_driven] = self._drives[rng.integers(len(self._drives), size=episodes)[episode[is_driven]]]
        values[rng.random(values.shape, np.float32) >= density[episode, None]] = 0
        is_held = (rng.random(episodes) < _HELD_SHARE)[episode]
        values[is_held] = values[np.searchsorted(episode, episode[is_held])]
        return self._frames(values, rng)

    @step("Searching for corners")
    def directed(self, most: int, rng: np.random.Generator) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return openings, by opening and frame, and a further sequence: at `most` so many frames in all.

        Each opening follows a reset, and takes some neurons onto and beside their thresholds, to both ends of
        their range, or to the end of a refractory period. A network that restarts needs no reset, and has
        them in the sequence.
        """
        network = self._network
        length = ceil(_OPENING_STEPS / max(network.vector_counts)) if network.memory_depth else 1
        length = max(min(length, most // 2), 1)
        scenes = self._scenes(rng)[: max(most // 2, 1)]
        openings = self._openings(length, min((most - len(scenes)) // length, _MAX_OPENINGS), rng)
        if network.memory_depth:
            return openings, scenes
        return openings[:0], np.vstack([scenes, *openings])

    def _scenes(self, rng: np.random.Generator) -> NDArray[Any]:
        """Bursts among empty steps, and one input step after step. A frame also ends with them."""
        hop = self._network.hop
        rest = np.zeros_like(self._high)
        first, last = np.zeros((2, len(rest)), rest.dtype)
        first[0] = self._high[0] or self._low[0]
        last[-1] = self._high[-1] or self._low[-1]
        levels = [self._high, rest, self._high, rest, self._low, rest, first, last, rest, self._high]
        steps = np.repeat(levels, [1, 1, 2, 3, 2, 1, 4, 4, 1, 1], axis=0).astype(self._dtype)
        steps = np.pad(steps, ((0, -len(steps) % hop), (0, 0)))
        return self._frames(np.vstack([steps[::-1], steps, np.zeros_like(steps[:hop])]), rng)

    def _frames(self, steps: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
        """Steps as frames. One with too many events keeps its sparse steps, and a run of the others."""
        network = self._network
        frames = steps.reshape(-1, network.hop, network.inputs)
        limit = self._max_events
        if limit is not None and limit < network.hop * network.inputs:
            events = np.count_nonzero(frames, axis=2)
            for frame in np.flatnonzero(events.sum(axis=1) > limit):
                is_sparse = events[frame] <= limit // 2 // network.hop
                dense = np.roll(np.flatnonzero(~is_sparse), rng.integers(network.hop))
                spare = limit - events[frame, is_sparse].sum()
                frames[frame, dense[events[frame, dense].cumsum() > spare]] = 0
        return frames.reshape(len(frames), network.hop * network.inputs)

    @cached_property
    def _drives(self) -> NDArray[Any]:
        """Steps that take some neurons of each layer up or down, were the layers before them linear."""
        network = self._network
        rng = np.random.default_rng(0)
        gradient = np.empty((network.outputs, 0))
        for index in reversed(range(len(network.layers))):
            size = network.tensors[index + 1].size
            if index in self._neurons:
                chosen = rng.permutation(size)[:_DRIVEN_NEURONS]
                gradient = np.hstack([gradient, np.arange(size)[:, None] == chosen])
            gradient = self._backward(index, gradient)
        signs = np.sign(np.hstack([gradient, -gradient]).T)
        drives = np.select([signs > 0, signs < 0], [self._high, self._low], 0)
        # Every input at once, either way, is as likely as a quarter of the others.
        bursts = np.repeat([self._high, self._low], len(drives) // 8 + 1, axis=0)
        steps = np.vstack([drives, bursts]).astype(self._dtype)
        return np.asarray(steps[steps.any(axis=1)])

    def _backward(self, index: int, gradient: Array) -> Array:
        """The gradient at a layer's inputs. One without weights passes it to the inputs of the same place."""
        formats = self._network.operand_formats(index)
        model = self._model.layers[index]
        if isinstance(model, AveragePoolModel):
            model = model.as_filters
        if not gradient.shape[1] or not isinstance(model, DenseModel):
            return gradient[np.arange(self._network.tensors[index].size) % len(gradient)]
        inputs = np.zeros((len(formats), gradient.shape[1]))
        backward = FilterGradient(model) if isinstance(model, FilterModel) else NeuronGradient(model, formats)
        return backward.backward(gradient, inputs, model(inputs))

    def _openings(self, length: int, most: int, rng: np.random.Generator) -> NDArray[Any]:
        """Choose, from random openings, a few that between them reach the corners that any of them does."""
        network = self._network
        updates = length * sum(network.tensors[i].size * network.vector_counts[i] for i in self._neurons)
        count = min(_SEARCH_UPDATES // updates, _MAX_CANDIDATES) if updates and most > 0 else 0
        candidates = self.random(count * length, rng).reshape(count, length, network.hop * network.inputs)
        if count < 2:
            return candidates[:0]
        states = neuron_states(self._model, candidates)
        corners = self._corners(states)
        aimed = self._aimed(candidates, states, rng)
        if most == _MAX_OPENINGS:
            aimed = np.vstack([aimed, *self._sifted(candidates.shape, states, len(aimed) > 0, rng)])
        if len(aimed):
            candidates = np.vstack([candidates, aimed])
            corners = np.vstack([corners, self._corners(neuron_states(self._model, aimed))])
        # A rare corner counts for more.
        worth = 1 / np.maximum(corners.sum(axis=0), 1)
        chosen: list[int] = []
        while len(chosen) < most:
            scores = corners @ worth
            if not scores.any():
                break
            chosen.append(int(scores.argmax()))
            worth[corners[chosen[-1]]] = 0
        return candidates[chosen]

    def _corners(self, states: dict[int, NeuronStates]) -> NDArray[np.bool_]:
        """By opening, whether it reaches each corner of each neuron."""
        reached = []
        for index, layer in self._neurons.items():
            potentials, spikes = states[index]
            codes = layer.codes(self._network.tensors[index])
            levels: list[Any] = [layer.potential_q.min_code, layer.potential_q.max_code]
            if layer.fires:
                levels += [codes.threshold + offset for offset in (-1, 0, 1)]
                for pause in np.unique(codes.refractory).tolist():
                    again = spikes[:, pause + 1 :] & spikes[:, : -pause - 1]
                    reached.append(again.any(axis=1) & (codes.refractory == pause))
            reached += [(potentials == level).any(axis=1) for level in levels]
        return np.hstack(reached)

    def _sifted(
        self,
        shape: tuple[int, ...],
        states: dict[int, NeuronStates],
        skips_first: bool,
        rng: np.random.Generator,
    ) -> Iterator[NDArray[Any]]:
        """Draw more openings of this `shape`, and yield those that land on a threshold that `states` miss.

        The potentials nearest to a layer's threshold tell how many rounds that should take.
        """
        rounds = {}
        for index in list(self._neurons)[int(skips_first) :]:
            misses = np.unique(abs(self._excess(index, states)))[:_NEAREST]
            is_in_reach = len(misses) == _NEAREST and misses[-1] < _NEAREST * _MAX_ROUNDS
            if is_in_reach and misses[0] and states[index].spikes.any():
                rounds[index] = min(_EXPECTED_HITS * int(misses[-1]) // _NEAREST, _MAX_ROUNDS)
        while rounds:
            openings = self.random(shape[0] * shape[1], rng).reshape(shape)
            states = neuron_states(self._model, openings)
            for index in list(rounds):
                lands = (self._excess(index, states) == 0).any(axis=(1, 2))
                yield openings[lands]
                rounds[index] -= 1
                if lands.any() or not rounds[index]:
                    del rounds[index]

    def _excess(self, index: int, states: dict[int, NeuronStates]) -> NDArray[np.int64]:
        """The potentials of layer `index`, less their thresholds."""
        thresholds = self._neurons[index].codes(self._network.tensors[index]).threshold
        return np.asarray(states[index].potentials - thresholds)

    def _aimed(
        self, openings: NDArray[Any], states: dict[int, NeuronStates], rng: np.random.Generator
    ) -> NDArray[Any]:
        """Openings in which a neuron of the first layer lands on its threshold, however fine its format is.

        An input adds to a potential what it would at rest. So the potentials of all empty steps are matched
        with the gains of many inputs, which meets in the middle.
        """
        network = self._network
        index = min(self._neurons)
        layer = self._neurons[index]
        is_limited = self._max_events is not None and self._max_events < network.hop * network.inputs
        is_direct = all(
            each.timing != "resampling" and not each.is_recursive for each in network.layers[:index]
        )
        if is_limited or not (layer.fires and is_direct):
            return openings[:0]
        model = self._model.layers[index]
        assert isinstance(model, LifModel)
        count = min(
            _AIMED_VALUES // max(tensor.size for tensor in network.tensors[: index + 1]), _AIMED_INPUTS
        )
        inputs = random_vectors(network.input_formats, count + 1, rng)
        inputs[0] = 0
        shown: list[Array] = []
        drive = self._model.tensors([inputs.T], index)[index]
        model.step(drive, np.zeros((model.state_size, len(inputs)), model.dtype), shown)
        gains = shown[0] - shown[0][:, :1]

        steps = openings.reshape(len(openings), -1, network.inputs)
        opening, time = np.nonzero(~steps.any(axis=2))
        lacking = -self._excess(index, states)[opening, time]
        aimed = []
        for neuron in rng.permutation(len(gains))[:_MAX_OPENINGS]:
            _, empty, found = np.intersect1d(lacking[:, neuron], gains[neuron], return_indices=True)
            for pair in rng.permutation(len(found))[:2]:
                aimed.append(steps[opening[empty[pair]]].copy())
                aimed[-1][time[empty[pair]]] = inputs[found[pair]]
        return np.array(aimed, self._dtype).reshape(-1, *openings.shape[1:])
