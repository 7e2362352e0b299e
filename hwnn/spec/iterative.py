"""Leaky integrate-and-fire neurons.

Neurons that are linked to each other, and that update until they settle.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from math import log
from typing import Any, Literal, get_args

import numpy as np

from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_FORMAT_BITS, MAX_RECURRENT_STEPS, MAX_SPIKE_DELAY, MAX_SPIKING_STEPS
from hwnn.spec.activations import Step
from hwnn.spec.base import finite, flag, whole
from hwnn.spec.formats import Format
from hwnn.spec.layers import BaseLayer, Dense, Neurons

Update = Literal["synchronous", "asynchronous"]
_MAX_TEMPERATURE_BITS = 16

# The noise source is a shift register whose bit n + 31 is bit n xor bit n + 13. An update uses up its
# lowest six bits, which choose one of the logistic distribution's quantiles, in quarters.
NOISE_REGISTER, NOISE_TAP, NOISE_BITS, NOISE_FRACTION_BITS = 31, 13, 6, 2
NOISE_LEVELS = tuple(round(4 * log((draw + 0.5) / (63.5 - draw))) for draw in range(64))


class Recurrent(Neurons, frozen=True):
    """`Neurons` that hear each other's outputs. The layer's inputs are their starting state.

    A step neuron starts high if its input is past the middle of its levels. Any other starts as its input,
    rounded. A step updates all neurons: at once, or if `update` is "asynchronous", from first to last.
    The layer stops when a step changes nothing, or after `steps`. With `hold`, a step neuron whose sum is
    zero keeps its state.

    A noisy step for each of `temperatures` comes first, in which a neuron goes high with a chance of about
    sigmoid(sum / temperature). The noise depends only on `seed` and the starting state. With `best`,
    the answer is not the last state, but the first of lowest energy among the start and each step's end.

    After the state come two more outputs, if they are asked for: `settled` is 1 if a further step would
    change nothing, and `energy` is exactly -(state . weights . state) / 2 - bias . state.
    """

    update: Update = "synchronous"
    steps: int = 16
    hold: bool = False
    temperatures: tuple[float, ...] = ()
    seed: int = 0
    best: bool = False
    settled: bool = False
    energy: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 2 <= len(self.weights) == len(self.weights[0]):
            raise HwnnError("weights: give two or more rows, each with a weight for every neuron")
        if len(set(self.output_formats)) > 1:
            raise HwnnError("output_format: linked neurons share one format; give just one")
        if self.update not in get_args(Update):
            raise HwnnError(f"update is {self.update!r:.40}; choose from {', '.join(get_args(Update))}")
        if np.ndim(np.array(self.temperatures, object)) != 1 or len(self.temperatures) > MAX_RECURRENT_STEPS:
            raise HwnnError(
                f"temperatures: give a list of up to {MAX_RECURRENT_STEPS:,}, one for each noisy step"
            )
        self._set_fields(
            steps=whole("steps", self.steps, 1, MAX_RECURRENT_STEPS),
            seed=whole("seed", self.seed, 0, 2**30 - 1),
            temperatures=tuple(float(finite("a temperature", each)) for each in self.temperatures),
            **{key: flag(key, getattr(self, key)) for key in ("hold", "best", "settled", "energy")},
        )
        if not isinstance(self.activation, Step):
            if self.hold or self.temperatures:
                raise HwnnError("hold and temperatures are for step neurons; leave them out")
        elif self.activation.high <= self.activation.low:
            raise HwnnError("activation: high must be above low")
        if self.temperatures and self.update != "asynchronous":
            raise HwnnError('annealing updates one neuron at a time; give update "asynchronous"')
        links = self.weight_codes
        if self.best and (not self.temperatures or (links != links.T).any() or links.diagonal().any()):
            raise HwnnError("best needs temperatures, and symmetric weights with zeros on the diagonal")
        if self.best and self.settled:
            raise HwnnError("settled describes the last state, which best replaces; leave one out")
        with at("temperatures"):
            if self.temperature_q.signed or self.temperature_q.width > _MAX_TEMPERATURE_BITS:
                raise HwnnError("give short binary fractions from 0 up, such as 1.25 or 0.1875")

    @property
    def state_q(self) -> Format:
        return self.output_formats[0]

    @cached_property
    def temperature_q(self) -> Format:
        return Format.narrowest(self.temperatures)

    @property
    def noise_start(self) -> int:
        """The noise register, before each neuron n that starts high flips its bit n mod 30."""
        return (self.seed + 1) * 0x9E3779B1 % 2**30 + 2**30

    @cached_property
    def energy_q(self) -> Format:
        """A format that holds the energy of any state."""
        state = self.state_q
        reach = max(-state.min_code, state.max_code) * state.step
        if isinstance(self.activation, Step):
            reach = max(abs(self.activation.high), abs(self.activation.low))
        fraction_bits = state.fraction_bits + max(
            self.weight_q.fraction_bits + state.fraction_bits + 1, self.bias_q.fraction_bits
        )
        most = np.abs(self.weights).sum() * reach**2 / 2 + np.abs(self.bias or ()).sum() * reach
        width = int(most * 2.0**fraction_bits).bit_length() + 1
        if width > MAX_FORMAT_BITS:
            raise HwnnError(f"the energy needs more than {MAX_FORMAT_BITS} bits; use narrower formats")
        return Format(True, width - fraction_bits, fraction_bits)

    def outputs_for(self, input_formats: Sequence[Format]) -> tuple[Format, ...]:
        # The best state is found by its energy, so that must have a format too.
        energy = (self.energy_q,) if self.energy or self.best else ()
        return (
            super().outputs_for(input_formats) + (Format(False, 1, 0),) * self.settled + energy * self.energy
        )


Reset = Literal["subtract", "zero"]
_SHARE_BITS = 8
_MAX_POTENTIAL_BITS = 40


class Spiking(BaseLayer, frozen=True):
    """Neurons that run from rest for `steps` steps. Each output is how many times its neuron fired.

    An input spikes evenly, in input / `full_scale` of the steps. In a step, a neuron's potential loses the
    share `leak`, and gains its bias and the weight of each spike that arrives, `delays` steps after it was
    sent. At its threshold the neuron fires, and `reset` subtracts that threshold or goes to zero. Then for
    `refractory` steps it neither gains nor fires. Each firing raises the threshold by `adaptation`, and
    the rise loses the share `recovery` a step.
    """

    weights: tuple[tuple[float, ...], ...]
    threshold: float
    steps: int
    bias: tuple[float, ...] | None = None
    full_scale: float = 1
    leak: float = 0
    reset: Reset = "subtract"
    delays: tuple[tuple[int, ...], ...] | None = None
    refractory: int = 0
    adaptation: float = 0
    recovery: float = 0

    def __post_init__(self) -> None:
        numbers = ("threshold", "full_scale", "leak", "adaptation", "recovery")
        self._set_fields(
            weights=self.synapses.weights,
            bias=self.synapses.bias,
            steps=whole("steps", self.steps, 1, MAX_SPIKING_STEPS),
            refractory=whole("refractory", self.refractory, 0, MAX_SPIKING_STEPS),
            **{key: finite(key, getattr(self, key)) for key in numbers},
        )
        if self.threshold <= 0 or self.adaptation < 0:
            raise HwnnError("give a threshold above 0, and an adaptation of 0 or more")
        if math.frexp(self.full_scale)[0] != 0.5:
            raise HwnnError(f"full_scale is {self.full_scale}; give a power of two, such as 1 or 16")
        for key in "leak", "recovery":
            if not 0 <= (share := getattr(self, key)) <= 1 or share * 2**_SHARE_BITS % 1:
                raise HwnnError(f"{key} is {share}; give a multiple of 1/256 from 0 to 1, such as 0.125")
        if self.reset not in get_args(Reset):
            raise HwnnError(f"reset is {self.reset!r:.40}; choose from {', '.join(get_args(Reset))}")
        if self.delays is not None:
            delays: Any = np.array(self.delays, object)
            if delays.shape != np.shape(self.weights):
                raise HwnnError("delays: give one for each weight, in the same rows")
            rows = (tuple(whole("a delay", each, 0, MAX_SPIKE_DELAY) for each in row) for row in delays)
            self._set_fields(delays=tuple(rows))
        drive = float((np.abs(self.weights).sum(axis=1) + np.abs(self.bias or ())).max())
        most = self.steps * (drive + self.adaptation) + self.threshold
        if most * 2.0**self.fraction_bits >= 2**_MAX_POTENTIAL_BITS:
            raise HwnnError(
                f"a potential needs more than {_MAX_POTENTIAL_BITS} bits; "
                "use fewer steps, or shorter binary fractions such as 0.25"
            )

    @cached_property
    def synapses(self) -> Dense:
        """The weights and biases, with their formats."""
        return Dense(self.weights, Step(), self.bias)

    @cached_property
    def fraction_bits(self) -> int:
        """Of potentials and thresholds. What `leak` and `recovery` leave of them is rounded down to these."""
        with at("threshold and adaptation"):
            levels = Format.narrowest([self.threshold, self.adaptation])
        finest = max(each.fraction_bits for each in (levels, self.synapses.weight_q, self.synapses.bias_q))
        return finest + Format.narrowest([1, self.leak, self.recovery]).fraction_bits

    def outputs_for(self, input_formats: Sequence[Format]) -> tuple[Format, ...]:
        for each in set(input_formats):
            if not 1 <= self.full_scale / each.step <= 2**32:
                raise HwnnError(f"full_scale is {self.full_scale}; give one within the range of {each}")
        most = -(-self.steps // (self.refractory + 1))
        return (Format(False, most.bit_length(), 0),) * len(self.synapses.outputs_for(input_formats))
