"""The iterative layers, which take many steps over one vector and keep nothing for the next.

`Recurrent` covers Hopfield networks, Boltzmann machines and lateral inhibition. `Spiking` is a whole
rate-coded spiking network as one layer.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Literal, get_args

import numpy as np

from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_FORMAT_BITS, MAX_RECURRENT_STEPS, MAX_SPIKE_DELAY, MAX_SPIKING_STEPS
from hwnn.spec.activations import Linear, Step
from hwnn.spec.base import binary_fraction, check_choice, finite, flag, whole
from hwnn.spec.feedback import Feedback
from hwnn.spec.formats import Format, WideFormat
from hwnn.spec.layers import Dense, Neurons
from hwnn.spec.spiking import SPIKE, Lif, RateEncoder, Readout, Reset
from hwnn.spec.structure import BaseLayer, Parameter, TensorType, Timing

Update = Literal["synchronous", "asynchronous"]

# The annealing noise comes from a linear-feedback shift register whose bit n + 31 is bit n xor bit n + 13.
NOISE_REGISTER = 31
NOISE_TAP = 13
# An update consumes its lowest six bits, which choose a quantile of the logistic distribution, in quarters.
NOISE_BITS = 6
NOISE_FRACTION_BITS = 2
NOISE_LEVELS = tuple(round(4 * math.log((draw + 0.5) / (63.5 - draw))) for draw in range(64))

_MAX_TEMPERATURE_BITS = 16
_MAX_POTENTIAL_BITS = 40
# The fraction bits of `leak` and `recovery`.
_DECAY_BITS = 8


class Recurrent(Neurons, frozen=True):
    """Neurons that feed each other, and update until they settle, as in a Hopfield net.

    The layer's inputs are the starting state. A step neuron starts high if its input is above the middle of
    its two levels, and any other starts as its input, rounded. A step updates every neuron once. The layer
    stops when a step changes nothing, or after `steps`. Its outputs are the state, then `settled`, then
    `energy`.

    Parameters
    ----------
    weights : array_like, shape (neurons, neurons)
        `weights[i][j]` multiplies the state of neuron j in the sum of neuron i. There are two or more
        neurons.
    activation, bias, output_format, weight_format, bias_format, rounding, overflow
        As for `Dense`, except that all neurons share one output format.
    update : {"synchronous", "asynchronous"}, default "synchronous"
        Whether a step updates all neurons at once, or one at a time from the first to the last.
    steps : int, default 16
        The most steps to take, from 1 to 4,000, not counting those of `temperatures`.
    hold : bool, default False
        If true, a step neuron whose sum is zero keeps its state.
    temperatures : sequence of float, default ()
        A schedule for simulated annealing, in the units of the sums. Each temperature makes one noisy step
        before the others, in which a neuron goes high with a probability of about sigmoid(sum / temperature).
        They must fit one unsigned format of up to 16 bits, and need asynchronous step neurons.
    seed : int, default 0
        Below 2**30. The noise depends only on this and the starting state.
    best : bool, default False
        If true, the answer is not the last state but the first of lowest energy, among the start and the end
        of each step. It needs `temperatures` and symmetric weights with a zero diagonal, and excludes
        `settled`.
    settled : bool, default False
        Adds an output that is 1 if a further step would change nothing.
    energy : bool, default False
        Adds an output that is exactly `-(state @ weights @ state) / 2 - bias @ state`.
    """

    timing: ClassVar[Timing] = "iterative"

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
            raise HwnnError("output_format: recurrent neurons share one format; give just one")
        check_choice("update", self.update, get_args(Update))
        if np.ndim(np.array(self.temperatures, object)) != 1 or len(self.temperatures) > MAX_RECURRENT_STEPS:
            raise HwnnError(
                f"temperatures: give a list of up to {MAX_RECURRENT_STEPS:,}, one for each noisy step"
            )
        self._set_fields(
            steps=whole("steps", self.steps, 1, MAX_RECURRENT_STEPS),
            seed=whole("seed", self.seed, 0, 2**30 - 1),
            temperatures=tuple(float(finite("a temperature", value)) for value in self.temperatures),
            **{key: flag(key, getattr(self, key)) for key in ("hold", "best", "settled", "energy")},
        )
        self._check_modes()

    def _check_modes(self) -> None:
        if not isinstance(self.activation, Step):
            if self.hold or self.temperatures:
                raise HwnnError("hold and temperatures are for step neurons; leave them out")
        elif self.activation.high <= self.activation.low:
            raise HwnnError("activation: high must be above low")
        if self.temperatures and self.update != "asynchronous":
            raise HwnnError('annealing updates one neuron at a time; give update "asynchronous"')
        codes = self.weight_codes
        is_hopfield = (codes == codes.T).all() and not codes.diagonal().any()
        if self.best and not (self.temperatures and is_hopfield):
            raise HwnnError("best needs temperatures, and symmetric weights with zeros on the diagonal")
        if self.best and self.settled:
            raise HwnnError("settled describes the last state, which best replaces; leave one out")
        with at("temperatures"):
            if self.temperature_q.signed or self.temperature_q.width > _MAX_TEMPERATURE_BITS:
                raise HwnnError("give short binary fractions from 0 up, such as 1.25 or 0.1875")

    @property
    def state_q(self) -> Format:
        """The format of each neuron's state."""
        return self.output_formats[0]

    @cached_property
    def temperature_q(self) -> Format:
        """The narrowest format that holds every temperature."""
        return Format.narrowest(self.temperatures)

    @property
    def noise_start(self) -> int:
        """The initial noise register, before each neuron n that starts high flips its bit n mod 30."""
        return (self.seed + 1) * 0x9E3779B1 % 2**30 + 2**30

    @cached_property
    def energy_q(self) -> Format:
        """A format that holds the energy of any state."""
        state = self.state_q
        max_state = max(-state.min_code, state.max_code) * state.step
        if isinstance(self.activation, Step):
            max_state = max(abs(self.activation.high), abs(self.activation.low))
        fraction_bits = state.fraction_bits + max(
            self.weight_q.fraction_bits + state.fraction_bits + 1, self.bias_q.fraction_bits
        )
        max_energy = np.abs(self.weights).sum() * max_state**2 / 2 + np.abs(self.bias or ()).sum() * max_state
        width = int(max_energy * 2.0**fraction_bits).bit_length() + 1
        if width > MAX_FORMAT_BITS:
            raise HwnnError(f"the energy needs more than {MAX_FORMAT_BITS} bits; use narrower formats")
        return Format(True, width - fraction_bits, fraction_bits)

    def output_type(self, *operands: TensorType) -> TensorType:
        # The best state is found by its energy, so that must have a format even if it is not an output.
        energy_format = self.energy_q if self.energy or self.best else None
        formats = super().output_type(*operands).formats
        if self.settled:
            formats += (Format(False, 1, 0),)
        if self.energy and energy_format:
            formats += (energy_format,)
        return TensorType.vector(formats)


class Spiking(BaseLayer, frozen=True):
    """Leaky integrate-and-fire neurons, which run from rest. Each output is its neuron's count of spikes.

    Inputs are rate coded: each spikes evenly, in `input / full_scale` of the steps. In each step, a neuron's
    membrane potential first leaks, and then gains its bias and the weight of each spike that arrives. The
    neuron fires if the potential has reached its threshold. Potentials never saturate.

    Weights, biases, `threshold` and `adaptation` are in the units of the potential, and must be binary
    fractions. The layer is short for a `RateEncoder`, dense synapses, `Lif` neurons and a `Readout`.

    Parameters
    ----------
    weights : array_like, shape (neurons, inputs)
        What a spike on each input adds to each neuron's potential.
    threshold : float
        The potential at which a neuron fires, before any adaptation. It is above 0.
    steps : int
        The number of time steps per vector, from 1 to 4,096.
    bias : array_like, shape (neurons,), optional
        What each potential gains per step. The default is zeros.
    full_scale : float, default 1
        The input value that spikes in every step. It is a power of two.
    leak : float, default 0
        The fraction of the potential that is lost per step: a multiple of 1/256, from 0 to 1.
    reset : {"subtract", "zero"}, default "subtract"
        Whether firing subtracts the current threshold from the potential, or sets the potential to zero.
    delays : array_like of int, shape (neurons, inputs), optional
        For each weight, the number of steps that a spike takes to arrive, up to 64. The default is zeros.
    refractory : int, default 0
        The number of steps after firing in which a neuron neither gains nor fires.
    adaptation : float, default 0
        How much each firing raises the neuron's threshold.
    recovery : float, default 0
        The fraction of that rise that is lost per step: a multiple of 1/256, from 0 to 1.
    """

    timing: ClassVar[Timing] = "iterative"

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
        super().__post_init__()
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
        RateEncoder(self.steps, self.full_scale)  # It checks the full scale.
        for key in "leak", "recovery":
            binary_fraction(key, getattr(self, key), _DECAY_BITS)
        check_choice("reset", self.reset, get_args(Reset))
        if self.delays is not None:
            delays: Any = np.array(self.delays, object)
            if delays.shape != np.shape(self.weights):
                raise HwnnError("delays: give one for each weight, in the same rows")
            rows = (tuple(whole("a delay", delay, 0, MAX_SPIKE_DELAY) for delay in row) for row in delays)
            self._set_fields(delays=tuple(rows))
        if self._max_potential * 2.0**self.fraction_bits >= 2**_MAX_POTENTIAL_BITS:
            raise HwnnError(
                f"a potential needs more than {_MAX_POTENTIAL_BITS} bits; "
                "use fewer steps, or shorter binary fractions such as 0.25"
            )

    @cached_property
    def _max_potential(self) -> float:
        drive = float((np.abs(self.weights).sum(axis=1) + np.abs(self.bias or ())).max())
        return self.steps * (drive + self.adaptation) + self.threshold

    @cached_property
    def composition(self) -> tuple[BaseLayer, ...]:
        """The chain of layers that it is short for. Its synapses are the only one with weights."""
        delays = np.array(self.delays or 0)
        longest = int(delays.max())
        delay_line = [Feedback(past_outputs=0, past_inputs=longest)] if longest else []
        weights: Any = np.hstack([np.where(delays == delay, self.weights, 0) for delay in range(longest + 1)])
        synapses = _ExactSynapses(weights, Linear(), self.bias, str(SPIKE))
        counts = Readout(self.steps, output_format=str(self._count_format))
        return self._encoder, *delay_line, synapses, self.neurons(), counts

    @property
    def max_potential_code(self) -> int:
        """A bound on the magnitude of any potential or threshold, in steps of 2**-`fraction_bits`."""
        return int(self._max_potential * 2.0**self.fraction_bits)

    def neurons(self, shift: int = 0) -> Lif:
        """The neurons of its `composition`, for sums that are multiplied by 2**`shift`."""
        # Beside the sign, spare bits let a core see from the formats alone that nothing saturates.
        width = self.max_potential_code.bit_length() + 3
        fraction_bits = self.fraction_bits - shift
        return Lif(
            self.threshold * 2.0**shift,
            self.leak,
            reset=self.reset,
            refractory=self.refractory,
            adaptation=self.adaptation * 2.0**shift,
            recovery=self.recovery,
            strict=False,
            potential_format=f"Q{width - fraction_bits}.{fraction_bits}",
        )

    @property
    def _encoder(self) -> RateEncoder:
        return RateEncoder(self.steps, self.full_scale)

    @property
    def _count_format(self) -> Format:
        max_spikes = -(-self.steps // (self.refractory + 1))
        return Format(False, max_spikes.bit_length(), 0)

    @cached_property
    def synapses(self) -> Dense:
        """The weights and biases, with their formats."""
        return Dense(self.weights, Step(), self.bias)

    @cached_property
    def fraction_bits(self) -> int:
        """The fraction bits of potentials and thresholds, to which they are rounded down as they decay."""
        with at("threshold and adaptation"):
            levels = Format.narrowest([self.threshold, self.adaptation])
        finest = max(fmt.fraction_bits for fmt in (levels, self.synapses.weight_q, self.synapses.bias_q))
        return finest + Format.narrowest([1, self.leak, self.recovery]).fraction_bits

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        return self.synapses.parameters

    def output_type(self, *operands: TensorType) -> TensorType:
        spikes = self._encoder.output_type(*operands)
        return TensorType.of(self.synapses.output_type(spikes).shape, self._count_format)


class _ExactSynapses(Dense, frozen=True):
    """Linear neurons on spikes, whose outputs hold every sum even if that takes more than 32 bits."""

    @cached_property
    def output_formats(self) -> tuple[Format, ...]:
        fraction_bits = max(self.weight_q.fraction_bits, self.bias_q.fraction_bits)
        weights = np.ldexp(self.weights, fraction_bits).astype(np.int64)
        bias = np.ldexp(self.bias or (), fraction_bits).astype(np.int64)
        lows = np.minimum(weights, 0).sum(axis=1) + bias
        highs = np.maximum(weights, 0).sum(axis=1) + bias
        widths = (
            max(high, ~low).bit_length() + 1 for low, high in zip(lows.tolist(), highs.tolist(), strict=True)
        )
        return tuple(WideFormat(True, width - fraction_bits, fraction_bits) for width in widths)
