"""The parts of a spiking network: encoders, neurons with state, and read-outs.

One vector is one time step. The synapses are ordinary `Dense` or `Conv` layers with a linear activation, and
a `Feedback` layer before them makes them recurrent or delays them.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_DECAY_BITS, MAX_FORMAT_BITS, MAX_POTENTIAL_BITS, MAX_SPIKING_STEPS
from hwnn.spec.base import binary_fraction, check_choice, finite, flag, whole
from hwnn.spec.formats import Format, WideFormat, exact_format
from hwnn.spec.layers import finite_array
from hwnn.spec.structure import BaseLayer, Rate, TensorType, Timing

Reset = Literal["subtract", "zero"]
ReadoutMode = Literal["count", "potential", "first_spike"]
# One number for all neurons, one per channel, or one per neuron.
PerNeuron = float | tuple[float, ...]

SPIKE = Format(False, 1, 0)
SIGNED_SPIKE = Format(True, 2, 0)
_LEVELS = ("threshold", "bias", "reset_potential", "adaptation")
_DECAYS = ("leak", "current_leak", "recovery")
# An encoder's full scale is at most this many steps of an input.
_MAX_SCALE_STEPS = 2**32


class LifCodes(NamedTuple):
    """The parameters of a `Lif` layer, each with an element per neuron.

    The levels are codes of the potential's format. The decays are in steps of 2**-`Lif.decay_bits`.
    """

    threshold: NDArray[np.int64]
    bias: NDArray[np.int64]
    reset_potential: NDArray[np.int64]
    adaptation: NDArray[np.int64]
    leak: NDArray[np.int64]
    current_leak: NDArray[np.int64]
    recovery: NDArray[np.int64]
    refractory: NDArray[np.int64]


class Lif(BaseLayer, frozen=True):
    """Leaky integrate-and-fire neurons, one for each input. Each vector is one time step.

    With no `leak` they are integrate-and-fire neurons, with a `current_leak` below 1 they are current-based,
    and with no `threshold` they never fire and give their potentials. In each step:

    1. The synaptic current loses the share `current_leak`, and gains the input.
    2. The potential loses the share `leak`. Unless the neuron is refractory, it gains the current and `bias`.
    3. Unless it is refractory, the neuron fires if the potential is above `threshold` plus its rise.
    4. The rise loses the share `recovery`. Firing resets the potential, and adds `adaptation` to the rise.

    The current, potential and rise start at 0. They are rounded down to `potential_format`, and saturate.
    Each numeric parameter is one number, one per channel, or one per neuron.

    Parameters
    ----------
    threshold : float, sequence of float or None
        The potential above which a neuron fires.
    leak : float or sequence of float, default 0
        From 0 to 1, as a binary fraction of up to 24 bits. So are `current_leak` and `recovery`.
    current_leak : float or sequence of float, default 1
        At 1, the current is just the input.
    bias : float or sequence of float, default 0
        What the potential gains per step. With a leak, it settles at `bias / leak`.
    reset : {"zero", "subtract"}, default "zero"
        Whether firing sets the potential to `reset_potential`, or subtracts the threshold and its rise.
    reset_potential : float or sequence of float, default 0
    refractory : int or sequence of int, default 0
        The steps after firing in which a neuron neither gains nor fires.
    adaptation, recovery : float or sequence of float, default 0
    strict : bool, default True
        If false, a potential that equals the threshold also fires.
    potential_format : str or Format, default "Q8.8"
        Up to 48 bits, or 32 with no threshold. It must hold each of the levels above exactly.
    reset_delay : bool, default False
        With reset "subtract": subtract in the next step, after its leak, as snnTorch does by default.
    """

    timing: ClassVar[Timing] = "stateful"
    is_recursive: ClassVar[bool] = True

    threshold: PerNeuron | None
    leak: PerNeuron = 0
    current_leak: PerNeuron = 1
    bias: PerNeuron = 0
    reset: Reset = "zero"
    reset_potential: PerNeuron = 0
    refractory: int | tuple[int, ...] = 0
    adaptation: PerNeuron = 0
    recovery: PerNeuron = 0
    strict: bool = True
    potential_format: str = "Q8.8"
    reset_delay: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in (*_LEVELS, *_DECAYS, "refractory"):
            if key != "threshold" or self.fires:
                self._set_fields(**{key: _per_neuron(key, getattr(self, key))})
        check_choice("reset", self.reset, get_args(Reset))
        self._set_fields(strict=flag("strict", self.strict), potential_format=str(self.potential_q))
        self._set_fields(reset_delay=flag("reset_delay", self.reset_delay))
        self._check_levels()
        self._check_modes()
        if self.potential_q.width + self.decay_bits > MAX_POTENTIAL_BITS + 12:
            raise HwnnError(
                f"a potential times a decay needs more than {MAX_POTENTIAL_BITS + 12} bits; "
                "use a narrower potential_format, or shorter binary fractions"
            )

    def _check_levels(self) -> None:
        max_bits = MAX_POTENTIAL_BITS if self.fires else MAX_FORMAT_BITS
        if self.potential_q.width > max_bits:
            raise HwnnError(f"potential_format: {self.potential_q} is too wide; use at most {max_bits} bits")
        stored = self.potential_q
        low = stored.min_code * stored.step
        high = stored.max_code * stored.step
        for key in _LEVELS:
            levels = np.ravel(getattr(self, key) or 0)
            with at(key):
                for level in levels[(levels < low) | (levels > high)][:1]:
                    raise HwnnError(
                        f"{level:g} is outside {stored}, which holds {low:g} to {high:g}; "
                        "give a wider potential_format"
                    )
                try:
                    stored.codes(getattr(self, key) or 0)
                except HwnnError as error:
                    raise HwnnError(f"{error}, or give another potential_format") from None

    def _check_modes(self) -> None:
        if not self.fires:
            has_firing_keys = self.reset_potential or self.refractory or self.adaptation or not self.strict
            if has_firing_keys or self.reset != "zero":
                raise HwnnError(
                    "with no threshold, neurons never fire; give one, or leave out what follows firing"
                )
        elif self.reset == "subtract":
            if self.reset_potential:
                raise HwnnError('reset_potential has no effect with reset "subtract"; leave one out')
            if np.min(self.threshold or 0) < 0:
                raise HwnnError('reset "subtract" needs thresholds of 0 or more; use reset "zero"')
        if self.reset_delay and self.reset != "subtract":
            raise HwnnError(
                'reset_delay is for reset "subtract"; to hold a reset potential for a step, give refractory 1'
            )
        if np.min(self.adaptation) < 0:
            raise HwnnError("adaptation raises the threshold; give 0 or more")

    @property
    def fires(self) -> bool:
        """Whether the outputs are spikes, and not potentials."""
        return self.threshold is not None

    @property
    def has_current(self) -> bool:
        """Whether any synaptic current lasts beyond its step."""
        return self.current_leak != 1

    @cached_property
    def potential_q(self) -> Format:
        """`potential_format`, parsed."""
        with at("potential_format"):
            return WideFormat.parse(self.potential_format)

    @cached_property
    def decay_bits(self) -> int:
        """The fraction bits that hold every `leak`, `current_leak` and `recovery`."""
        decays = np.hstack([1, *(getattr(self, key) for key in _DECAYS)])
        return Format.narrowest(decays).fraction_bits

    def codes(self, operand: TensorType) -> LifCodes:
        """The parameters of the neurons that take `operand`. Raises `HwnnError` if they do not fit it."""
        codes = {key: self.potential_q.codes(getattr(self, key) or 0) for key in _LEVELS}
        codes |= {key: np.ldexp(getattr(self, key), self.decay_bits).astype(np.int64) for key in _DECAYS}
        codes["refractory"] = np.asarray(self.refractory, np.int64)
        return LifCodes(**{key: _for_each_neuron(key, each, operand) for key, each in codes.items()})

    def output_type(self, *operands: TensorType) -> TensorType:
        (operand,) = operands
        self.codes(operand)
        return TensorType.of(operand.shape, SPIKE if self.fires else self.potential_format)

    def fan_in(self, outputs: Sequence[int], *operands: TensorType) -> NDArray[np.bool_]:
        return np.isin(np.arange(operands[0].size), outputs)

    def additions(self, *operands: TensorType) -> int:
        return operands[0].size

    @property
    def memory_depth(self) -> int:
        return 1 + int(np.max(self.refractory))


class DeltaEncoder(BaseLayer, frozen=True):
    """A delta modulator for sensor samples: each input gives a spike of 1 or -1 when it has changed enough.

    Each input has a reference, which starts at 0. If the input is `threshold` or more above it, the output is
    1, and if it is that far below, -1. The reference then moves by the output times `threshold`. So the sum
    of the outputs follows the input.

    Parameters
    ----------
    threshold : float or sequence of float
        One for all inputs, one per channel, or one each. It is a positive multiple of its input's step.
    """

    timing: ClassVar[Timing] = "stateful"
    is_recursive: ClassVar[bool] = True

    threshold: PerNeuron

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(threshold=_per_neuron("threshold", self.threshold))

    def codes(self, operand: TensorType) -> NDArray[np.int64]:
        """Each threshold in steps of its input. Raises `HwnnError` if they do not fit `operand`."""
        thresholds = _for_each_neuron("threshold", np.asarray(self.threshold), operand)
        steps = np.array([fmt.step for fmt in operand.formats])
        spans = steps * [fmt.max_code - fmt.min_code for fmt in operand.formats]
        is_wrong = (thresholds % steps != 0) | (thresholds < steps) | (thresholds > spans)
        for index in np.flatnonzero(is_wrong)[:1]:
            fmt = operand.formats[index]
            raise HwnnError(
                f"threshold is {thresholds[index]:g}, but the input is in {fmt}; "
                f"give a positive multiple of {fmt.step:g} within its range"
            )
        return np.asarray(thresholds / steps, np.int64)

    def output_type(self, *operands: TensorType) -> TensorType:
        self.codes(operands[0])
        return TensorType.of(operands[0].shape, SIGNED_SPIKE)

    @property
    def memory_depth(self) -> int:
        return 1


class Encoder(BaseLayer, frozen=True):
    """The base of the layers that turn each vector into `steps` vectors of spikes."""

    timing: ClassVar[Timing] = "resampling"

    steps: int
    full_scale: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(
            steps=whole("steps", self.steps, 1, MAX_SPIKING_STEPS),
            full_scale=finite("full_scale", self.full_scale),
        )
        if math.frexp(self.full_scale)[0] != 0.5:
            raise HwnnError(f"full_scale is {self.full_scale}; give a power of two, such as 1 or 16")

    def output_type(self, *operands: TensorType) -> TensorType:
        for fmt in set(operands[0].formats):
            if not 1 <= self.full_scale / fmt.step <= _MAX_SCALE_STEPS:
                raise HwnnError(f"full_scale is {self.full_scale}; give one within the range of {fmt}")
        return TensorType.of(operands[0].shape, SPIKE)

    @property
    def rate(self) -> Rate:
        return Rate(1, self.steps)


class RateEncoder(Encoder, frozen=True):
    """Rate coding: each input spikes evenly, in the share `input / full_scale` of `steps` time steps.

    That rate is limited to 0 to 1. After t steps, an input has sent rate * t spikes, rounded to the nearest.

    Parameters
    ----------
    steps : int
        From 1 to 4,096.
    full_scale : float, default 1
        The value that spikes in every step. It is a power of two.
    """


class LatencyEncoder(Encoder, frozen=True):
    """Latency coding: each input above 0 spikes once in `steps` time steps, and a larger one sooner.

    It spikes in step `floor((1 - input / full_scale) * steps)`, counted from 0, or in step 0 if that is less.

    Parameters
    ----------
    steps, full_scale
        As for `RateEncoder`.
    """


class Readout(BaseLayer, frozen=True):
    """Gives one vector for every `steps` time steps, with an output for each input.

    Parameters
    ----------
    steps : int
        From 1 to 4,096.
    mode : {"count", "potential", "first_spike"}, default "count"
        The sum of the input, which counts spikes; its last value, for neurons that give their potentials; or
        the first step, from 0, in which it is not zero. That is `steps` if there is none.
    restart : bool, default True
        Whether the layers before it, back to any encoder, window or repeat, return to rest after each answer.
        Each `steps` vectors are then a recording of their own.
    output_format : str or Format, optional
        A format in which the outputs are rounded down and saturate. By default, they are exact.
    """

    timing: ClassVar[Timing] = "resampling"

    steps: int
    mode: ReadoutMode = "count"
    restart: bool = True
    output_format: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("mode", self.mode, get_args(ReadoutMode))
        self._set_fields(
            steps=whole("steps", self.steps, 1, MAX_SPIKING_STEPS), restart=flag("restart", self.restart)
        )
        if self.output_format is not None:
            with at("output_format"):
                self._set_fields(output_format=str(Format.parse(self.output_format)))

    def output_type(self, *operands: TensorType) -> TensorType:
        (operand,) = operands
        formats = {fmt: self._format_for(fmt) for fmt in set(operand.formats)}
        return TensorType(operand.shape, tuple(formats[fmt] for fmt in operand.formats))

    def _format_for(self, fmt: Format) -> Format:
        if self.output_format:
            return Format.parse(self.output_format)
        if self.mode == "first_spike":
            return Format(False, self.steps.bit_length(), 0)
        terms = self.steps if self.mode == "count" else 1
        try:
            return exact_format("count", [terms * fmt.min_code, terms * fmt.max_code], fmt.fraction_bits)
        except HwnnError as error:
            raise HwnnError(f"{error}, or give an output_format, in which it saturates") from None

    @property
    def rate(self) -> Rate:
        return Rate(self.steps, 1)


def restart_periods(layers: Sequence[BaseLayer]) -> tuple[int | None, ...]:
    """For each layer, the steps after which a read-out returns it to rest, or None if only a reset does."""
    periods: list[int | None] = []
    period = None
    for layer in reversed(layers):
        if layer.timing == "resampling":
            periods.append(None)
            period = layer.steps if isinstance(layer, Readout) and layer.restart else None
        else:
            periods.append(period)
    return tuple(reversed(periods))


def _per_neuron(key: str, given: Any) -> Any:
    """A parameter in canonical form: one number if all are equal, and otherwise a tuple."""
    values = [given]
    if isinstance(given, list | tuple | np.ndarray):
        with at(key):
            flat = given.ravel() if isinstance(given, np.ndarray) else given
            finite_array(flat, 1, "one number, or a list of one per channel or neuron")
        values = list(dict.fromkeys(flat))
    canonical = {value: _checked(key, value) for value in values}
    return canonical[values[0]] if len(values) == 1 else tuple(canonical[value] for value in flat)


def _checked(key: str, value: Any) -> float:
    if key == "refractory":
        return whole(key, value, 0, MAX_SPIKING_STEPS)
    return binary_fraction(key, value, MAX_DECAY_BITS) if key in _DECAYS else finite(key, value)


def _for_each_neuron(key: str, values: NDArray[Any], operand: TensorType) -> NDArray[Any]:
    if values.size not in (1, operand.shape[-1], operand.size):
        channels = f"one per channel ({operand.shape[-1]:,}), " if len(operand.shape) > 1 else ""
        raise HwnnError(
            f"{key} lists {values.size:,} values; give one, {channels}or one per neuron ({operand.size:,})"
        )
    return np.tile(values.ravel(), operand.size // values.size)
