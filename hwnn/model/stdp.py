"""The model of spike-timing-dependent plasticity (STDP): the pair-based rule, with traces and hard bounds.

docs/learning.md states the arithmetic.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn.errors import HwnnError
from hwnn.model.onchip import WEIGHT_FIELD, Learner
from hwnn.model.rounding import Array
from hwnn.model.spiking import LifModel
from hwnn.spec import Lif, Network


class StdpLearner(Learner):
    """The `Learner` of the "stdp" rule. Each sample is one time step, whether or not it is learned.

    Attributes
    ----------
    pre_traces, post_traces : ndarray
        The trace of each input and of each neuron, as codes of `learning.delta_format`.
    """

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        neurons = network.layers[-1]
        assert isinstance(neurons, Lif)
        self._neurons = LifModel(neurons, network.tensors[-2])
        (self._synapses,) = self.layers
        self._bounds = self._synapses.layer.weight_q.codes(self.learning.bounds).tolist()
        self.reset()

    def reset(self) -> None:
        network = self._initial_network
        dtype = self._synapses.weights.dtype
        self.pre_traces = np.zeros(network.inputs, dtype)
        self.post_traces = np.zeros(network.outputs, dtype)
        self._state = np.zeros((self._neurons.state_size, 1), self._neurons.dtype)
        self._fired = np.zeros(network.outputs, np.int64)

    def answer(self, inputs: ArrayLike) -> NDArray[np.int64]:
        """The spikes of one time step, or of one per row. The state goes on, but no weight changes."""
        spikes = self._checked_inputs(inputs)
        if spikes.ndim == 1:
            return self._step(spikes, learns=False)
        fired = [self._step(row, learns=False) for row in spikes]
        return np.array(fired, np.int64).reshape(len(spikes), len(self._fired))

    def learn(self, inputs: ArrayLike, targets: ArrayLike = ()) -> NDArray[np.int64]:
        """Learn one time step, and return the neurons' spikes in it. The rule takes no `targets`."""
        if np.size(targets):
            raise HwnnError("the stdp rule is unsupervised; leave out the targets")
        spikes = self._checked_inputs(inputs)
        if spikes.ndim > 1:
            raise HwnnError(f"{len(spikes)} vectors were given; learn one at a time")
        fired = self._step(spikes, learns=True)
        self._count_update()
        return fired

    def responses(self, recordings: Array) -> NDArray[np.int64]:
        """The spikes for `recordings` of (recordings, steps, inputs), each from rest. Nothing changes."""
        count, steps, _ = recordings.shape
        state = np.zeros((self._neurons.state_size, count), self._neurons.dtype)
        fired = np.zeros((count, steps + 1, len(self._fired)), np.int64)
        for step in range(steps):
            fired[:, step + 1] = self._fire(recordings[:, step], fired[:, step], state)
        return fired[:, 1:]

    def _fire(self, spikes: Array, last_fired: Array, state: Array) -> NDArray[np.int64]:
        """One step of the neurons, with a row per sequence. `state` advances in place."""
        synapses = self._synapses
        if synapses.weights.shape[1] > spikes.shape[1]:
            spikes = np.hstack([spikes, last_fired])
        currents = synapses(spikes.astype(synapses.weights.dtype)) / synapses.step
        return self._neurons.step(self._codes(currents).T, state).T.astype(np.int64)

    def _step(self, spikes: Array, learns: bool) -> NDArray[np.int64]:
        learning = self.learning
        (self._fired,) = self._fire(spikes[None], self._fired[None], self._state)
        active = spikes.nonzero()[0]
        firing = self._fired.nonzero()[0]
        self.pre_traces = self._round_down(self.pre_traces * self._number(1 - learning.pre_leak))
        self.post_traces = self._round_down(self.post_traces * self._number(1 - learning.post_leak))
        # An input that spikes in the same step as a neuron is a cause of its firing, and so counts as before.
        self._raise_traces(self.pre_traces, active, 1)
        if learns:
            self._update_weights(active, firing)
        self._raise_traces(self.post_traces, firing, learning.depression)
        return np.array(self._fired)

    def _raise_traces(self, traces: Array, spiking: NDArray[np.intp], share: float) -> None:
        amplitude = self._number(self.rate) * self._number(share) / self._delta_step
        raised = traces[spiking] + self._round_down(np.array([amplitude]))
        traces[spiking] = self._saturate(raised, self.learning.delta_q)

    def _update_weights(self, active: NDArray[np.intp], firing: NDArray[np.intp]) -> None:
        """Change each synapse whose input is `active`, or whose neuron is `firing`."""
        weights = self._synapses.weights[:, : len(self.pre_traces)]
        scale = self._delta_step / self._synapses.weight_step
        changes = np.zeros_like(weights)
        changes[firing] = self.pre_traces
        changes[:, active] -= self.post_traces[:, None]
        changing = np.zeros(weights.shape, bool)
        changing[firing] = True
        changing[:, active] = True
        changed = weights[changing] + self._dither(changes[changing] * scale, WEIGHT_FIELD)
        weights[changing] = changed.clip(*self._bounds)

    def _round_down(self, steps: Array) -> Array:
        return np.asarray(np.floor(steps))
