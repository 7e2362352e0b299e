"""A spiking network in floating point, and back-propagation through time with surrogate gradients.

Arrays have the shape (steps, samples, elements). Every threshold is 1, and firing subtracts it. A spike has
no derivative, so the backward pass takes that of a fast sigmoid (Zenke and Ganguli's SuperSpike).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hwnn.spec import Format
from hwnn.train.arrays import Array, Floats
from hwnn.train.mlp import LayerArrays, LayerFormats, Mlp, output_errors
from hwnn.train.quantise import best_format


class NeuronModel(NamedTuple):
    """The shares of its potential and of its synaptic current that a neuron loses per step."""

    leak: float
    current_leak: float


NEURONS = {"lif": NeuronModel(1 / 8, 1), "cuba": NeuronModel(1 / 8, 1 / 2), "if": NeuronModel(0, 1)}

# Potentials and currents saturate at 8 thresholds, and a threshold is at least 32 of their steps.
_POTENTIAL_INTEGER_BITS = 4
_MIN_POTENTIAL_FRACTION_BITS = 5
_MAX_POTENTIAL_FRACTION_BITS = 8
_SURROGATE_STEEPNESS = 2
# Recurrence can make a gradient grow with every step, so its elements and its norm are clipped to this.
_MAX_GRADIENT = 1


class SpikeCounts(NamedTuple):
    """What a hidden layer did: its `potentials` before any reset, and its `spikes`."""

    potentials: Floats
    spikes: Floats


class SpikingNet(Mlp):
    """Dense layers of spiking neurons, and last one of neurons that only integrate.

    The outputs are their final potentials times `output_gain`. With `formats`, the spikes are exactly those
    of `Lif` layers, and each hidden layer's `output` format is that of its potentials.

    Parameters
    ----------
    sizes, centre
        As for `Mlp`.
    neuron : NeuronModel
    steps : int
    recurrent : bool
        Whether each hidden layer also takes its own last spikes, through its last rows of weights.
    spike_penalty : float
        The loss gains this times each hidden layer's spikes per neuron and step.
    gain : int
        A power of two. The outputs are about this times their neurons' mean sums.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        centre: Floats,
        neuron: NeuronModel,
        steps: int,
        *,
        recurrent: bool = False,
        spike_penalty: float = 0,
        gain: int = 1,
    ) -> None:
        fan_ins = list(sizes[:-1])
        if recurrent:
            for index, neurons in enumerate(sizes[1:-1]):
                fan_ins[index] += neurons
        super().__init__(sizes, "relu", np.pad(centre, (0, fan_ins[0] - sizes[0])), fan_ins)
        self.neuron = neuron
        self.steps = steps
        self.recurrent = recurrent
        self.spike_penalty = spike_penalty
        # A power of two folds into the weights exactly.
        self.output_gain = gain * 2.0 ** -(steps.bit_length() - 1)

    def quantise(self, bits: int) -> None:
        """Round as the hardware will from now on, with so many `bits` in each weight."""
        formats = []
        for index, weights in enumerate(self.weights):
            stored = best_format(weights, bits, signed=True)
            if index == self.depth - 1:
                formats.append(LayerFormats(stored, stored.step, None))
                continue
            fraction_bits = np.clip(
                stored.fraction_bits, _MIN_POTENTIAL_FRACTION_BITS, _MAX_POTENTIAL_FRACTION_BITS
            )
            potential = Format(True, _POTENTIAL_INTEGER_BITS, int(fraction_bits))
            formats.append(LayerFormats(stored, potential.step, potential))
        self.formats = formats

    def shift_outputs(self, shifts: Array) -> None:
        super().shift_outputs(shifts / (self.steps * self.output_gain))

    def __call__(self, inputs: Floats) -> Floats:
        return self.run(inputs)[0]

    def gradient(
        self, inputs: Floats, targets: Floats, into: Sequence[LayerArrays], *, classes: bool
    ) -> None:
        """Write the surrogate gradient of the mean loss, with the spike penalty, into `into`."""
        layers = [self.layer(index) for index in range(self.depth)]
        outputs, activities = self.run(inputs, layers)
        layer_inputs = [inputs, *(activity.spikes for activity in activities)]
        errors = output_errors(outputs, targets, classes=classes) * self.output_gain
        np.matmul(layer_inputs[-1].sum(axis=0).T, errors, out=into[-1][0])
        into[-1][1][:] = self.steps * errors.sum(axis=0)

        # The output layer's deltas are the same in every step.
        deltas = errors[None]
        for index in reversed(range(self.depth - 1)):
            potentials, spikes = activities[index]
            fan_in = self.sizes[index]
            spike_errors = _synapses(deltas, layers[index + 1][0][: self.sizes[index + 1]].T)
            spike_errors += self.spike_penalty / spikes.size
            deltas = self._through_time(spike_errors, potentials, layers[index][0][fan_in:])
            weights, bias = into[index]
            np.matmul(_rows(layer_inputs[index]).T, _rows(deltas), out=weights[:fan_in])
            if self.recurrent:
                np.matmul(_rows(spikes[:-1]).T, _rows(deltas[1:]), out=weights[fan_in:])
            np.add.reduce(_rows(deltas), axis=0, out=bias)
        weights, bias = into[0]
        weights -= self.centre[:, None] * bias
        if self.recurrent:
            _clip_norm([array for layer in into for array in layer])

    def fire(self, potentials: Floats, spikes: Floats) -> None:
        """Write the `spikes` that these `potentials` cause."""
        np.greater(potentials, 1, out=spikes)

    def run(self, inputs: Floats, layers: Sequence[LayerArrays] = ()) -> tuple[Floats, list[SpikeCounts]]:
        """Return the outputs, and what each hidden layer did. `layers` saves rounding the weights again."""
        layers = layers or [self.layer(index) for index in range(self.depth)]
        activities = []
        for index, (weights, bias) in enumerate(layers[:-1]):
            fan_in = self.sizes[index]
            sums = _synapses(inputs, weights[:fan_in])
            sums += bias
            stored = self.formats[index].output if self.formats else None
            activities.append(self._integrate(sums, weights[fan_in:], stored))
            inputs = activities[-1].spikes
        weights, bias = layers[-1]
        return (inputs.sum(axis=0).dot(weights) + self.steps * bias) * self.output_gain, activities

    def _integrate(self, sums: Floats, recurrent: Floats, stored: Format | None) -> SpikeCounts:
        """Run a layer of neurons on the `sums` of their forward synapses, which become the potentials."""
        leak, current_leak = self.neuron
        low = -(2.0 ** (_POTENTIAL_INTEGER_BITS - 1))
        high = -low - (stored.step if stored else 0)
        spikes = np.empty_like(sums)
        kept = np.zeros_like(sums[0])
        current = np.zeros_like(kept)
        for step, potential in enumerate(sums):
            if self.recurrent and step:
                potential += spikes[step - 1].dot(recurrent)
            if stored:
                _decay(potential, 0, stored)
            if current_leak < 1:
                _decay(current, current_leak, stored)
                current += potential
                potential[:] = current.clip(low, high, out=current)
            potential += kept
            potential.clip(low, high, out=potential)
            self.fire(potential, spikes[step])
            np.subtract(potential, spikes[step], out=kept)
            if leak:
                _decay(kept, leak, stored)
        return SpikeCounts(sums, spikes)

    def _through_time(self, spike_errors: Floats, potentials: Floats, recurrent: Floats) -> Floats:
        """Return the loss's gradient with respect to a layer's sums, given that for its output spikes."""
        leak, current_leak = self.neuron
        slopes = surrogate_slopes(potentials)
        spike_errors = np.broadcast_to(spike_errors, slopes.shape)
        deltas = np.empty_like(slopes)
        # The gradient with respect to the potential after the step's reset, and then before it.
        carried = np.zeros_like(slopes[0])
        for step in reversed(range(self.steps)):
            has_next = step + 1 < self.steps
            errors = spike_errors[step] - carried
            if self.recurrent and has_next:
                errors += deltas[step + 1].dot(recurrent.T).clip(-_MAX_GRADIENT, _MAX_GRADIENT)
            errors *= slopes[step]
            carried += errors
            deltas[step] = carried
            if current_leak < 1 and has_next:
                deltas[step] += (1 - current_leak) * deltas[step + 1]
            carried *= 1 - leak
        return deltas


def surrogate_slopes(potentials: Floats) -> Floats:
    """Return what stands for a spike's derivative: 1 at the threshold, and less on either side."""
    slopes: Floats = potentials - 1
    np.abs(slopes, out=slopes)
    slopes *= _SURROGATE_STEEPNESS
    slopes += 1
    slopes *= slopes
    return np.reciprocal(slopes, out=slopes)


def _decay(values: Floats, share: float, stored: Format | None) -> None:
    """Take a `share` off `values` in place, and round them down to the format `stored`, if there is one."""
    if stored is None:
        values *= 1 - share
        return
    values *= (1 - share) / stored.step
    np.floor(values, out=values)
    values *= stored.step


def _rows(values: Floats) -> Floats:
    return values.reshape(-1, values.shape[-1])


def _synapses(values: Floats, weights: Floats) -> Floats:
    """Multiply all steps at once, as one large product is much quicker than many small ones."""
    return np.asarray(_rows(values) @ weights).reshape(*values.shape[:-1], -1)


def _clip_norm(gradients: Sequence[Floats]) -> None:
    norm = np.sqrt(sum(float(np.vdot(each, each)) for each in gradients))
    if norm > _MAX_GRADIENT:
        for each in gradients:
            each *= _MAX_GRADIENT / norm
