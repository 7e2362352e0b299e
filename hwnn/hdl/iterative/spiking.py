"""Spiking layers: rate encoders, a pipeline that sums synaptic weights, and leaky integrate-and-fire neurons.

Each neuron has its own logic, and one step of the loop is one time step.
"""

from collections.abc import Sequence
from operator import and_, or_

import numpy as np
from numpy.typing import NDArray

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination
from hwnn.hdl.compiler.words import ONE, ZERO, Bit, Word
from hwnn.hdl.iterative.loop import Loop, add_terms, cse_effort
from hwnn.hdl.lib.circuit import Bus
from hwnn.hdl.lib.ranges import BIT, ValueRange
from hwnn.spec import Format, Spiking, TensorType

_ZERO = Word.constant(0)


def spiking_loop(layer: Spiking, formats: Sequence[Format], architecture: Architecture) -> Loop:
    """Return the loop of a spiking layer whose inputs have `formats`."""
    weights = _potential_codes(layer, layer.weights)
    biases = _potential_codes(layer, layer.bias).tolist()
    delays = np.broadcast_to(layer.delays or 0, weights.shape)
    loop = Loop(formats, architecture, cse_effort(weights, "prune them"))

    # An input with no synapse has no longest delay, and needs no encoder.
    longest_delays = np.where(weights != 0, delays, -1).max(axis=0).tolist()
    spikes = {}
    for index, longest in enumerate(longest_delays):
        if longest >= 0:
            spike = _rate_encoder(loop, index, formats[index], layer.full_scale)
            spikes[index] = _delay_line(loop, index, spike, longest)

    totals = []
    for row, row_delays in zip(weights, delays, strict=True):
        sources = np.flatnonzero(row).tolist()
        arriving = [spikes[source][row_delays[source]] for source in sources]
        totals.append(LinearCombination.of(row[sources].tolist(), arriving))
    arithmetic = loop.ahead.arithmetic
    shared = zip(arithmetic.share(totals), biases, strict=True)
    currents = [arithmetic.value(total, bias, name="drive") for total, bias in shared]
    bus = Bus.holding("drives", currents)
    loop.ahead.write(bus, currents)

    # The neurons wait for the first spikes to pass through the delay lines and the pipeline.
    wait = 1 + loop.ahead.finish().latency
    loop.max_steps = wait + layer.steps
    stop = loop.count(loop.counter("steps", loop.max_steps))
    output_formats = layer.output_type(TensorType.vector(formats)).formats
    counts = [
        _SpikingNeuron(loop, layer, f"neuron{index}", wait).build(current, output_formats[index])
        for index, current in enumerate(loop.step.read(bus))
    ]
    return loop.finish(stop, counts, output_formats)


def _potential_codes(layer: Spiking, values: object) -> NDArray[np.int64]:
    """`values` as integers, with the fraction bits of a membrane potential."""
    return np.asarray(np.ldexp(np.array(values), layer.fraction_bits), np.int64)


def _rate_encoder(loop: Loop, index: int, fmt: Format, full_scale: float) -> Bit:
    """Build a phase accumulator that adds input `index` in each step. Its carry is the input's spike."""
    start = loop.start
    step = loop.step
    period = int(full_scale / fmt.step)
    phase_bits = period.bit_length() - 1
    value = loop.inputs[index]
    value = start.circuit.mux("rate", value.negative, _ZERO, value).within(0, value.high)
    is_full = start.arithmetic.at_least(value, period, "full")
    # At full scale, the phase does not matter, so the lower bits may be anything.
    rate_bits = min(phase_bits, len(value.bits))
    rate = Bus(f"input{index}_rate", (ValueRange(0, (1 << rate_bits) - 1), BIT))
    loop.load(rate, [value, Word.of_bit(is_full)])
    increment, always = step.read(rate)
    spike = always.bits[0] if value.high >= period else ZERO
    if not rate_bits:
        return spike
    phase = loop.register(f"input{index}_phase", [ValueRange(0, period - 1)], period // 2)
    advanced = add_terms(step.arithmetic, [(1, step.read(phase)[0]), (1, increment)], "phase")
    step.write(phase, [advanced])
    return step.circuit.logic("spike", or_, spike, advanced.bits[phase_bits])


def _delay_line(loop: Loop, index: int, spike: Bit, longest_delay: int) -> list[Word]:
    """The spikes of input `index` from 1, 2 and more steps ago, as `loop.ahead` reads them."""
    line = loop.register(f"input{index}_spikes", [BIT] * (longest_delay + 1))
    loop.step.write(line, [Word.of_bit(spike), *loop.step.read(line)[:-1]])
    return loop.ahead.read(line)


class _SpikingNeuron:
    """Builds a neuron. It stores its potential less the resting threshold, so a sign bit says if it fires."""

    def __init__(self, loop: Loop, layer: Spiking, name: str, wait: int) -> None:
        self._loop = loop
        self._layer = layer
        self._name = name
        self._wait = wait
        codes = _potential_codes(layer, [layer.threshold, layer.adaptation])
        self._threshold, self._adaptation = codes.tolist()

    def _register(self, name: str, low: int, high: int, initial: int = 0) -> tuple[Bus, Word]:
        ranges = [ValueRange.holding((low, high))]
        bus = self._loop.register(f"{self._name}_{name}", ranges, initial, self._wait)
        return bus, self._loop.step.read(bus)[0]

    def _bounds(self, current: Word) -> tuple[int, int, int]:
        """The minimum and maximum of the potential between steps, and the threshold's greatest rise."""
        layer = self._layer
        low = 0
        high = 0
        rise = 0
        for _ in range(layer.steps):
            low = _decay_constant(low, layer.leak) + current.low
            integrated = _decay_constant(high, layer.leak) + current.high
            without_firing = min(integrated, self._threshold + rise - 1)
            after_reset = integrated - self._threshold if layer.reset == "subtract" else 0
            high = max(high, without_firing, after_reset)
            rise = _decay_constant(rise, layer.recovery) + self._adaptation
        return low, high, rise

    def build(self, current: Word, count_format: Format) -> Word:
        """Build the neuron on its input `current`, and return its spike count as `loop.answer` reads it."""
        layer = self._layer
        threshold = self._threshold
        step = self._loop.step
        arithmetic = step.arithmetic
        circuit = step.circuit
        low, high, max_rise = self._bounds(current)
        with circuit.scope(self._name):
            active = ONE
            if layer.refractory:
                timer_bus, timer = self._register("rest", 0, layer.refractory)
                active = circuit.equals("awake", timer.bits, 0)
                current = circuit.mux("gated_drive", active, current, _ZERO)

            margin_bus, margin = self._register("margin", low - threshold, high - threshold, -threshold)
            leaked = _decay(arithmetic, margin, layer.leak, threshold)
            integrated = add_terms(arithmetic, [(1, leaked), (1, current)], "gained")
            excess = integrated
            if layer.adaptation:
                rise_bus, rise = self._register("rise", 0, max_rise)
                excess = add_terms(arithmetic, [(1, integrated), (-1, rise)], "over")
            fires = circuit.logic("fires", and_, active, arithmetic.at_least(excess, 0, "reached"))
            spike = Word.of_bit(fires)

            if layer.reset == "zero":
                next_margin = circuit.mux("reset", fires, Word.constant(-threshold), integrated)
            else:
                base = circuit.mux("base", fires, excess, integrated)
                next_margin = add_terms(arithmetic, [(1, base), (-threshold, spike)], "reset")
            step.write(margin_bus, [next_margin])
            if layer.adaptation:
                recovered = _decay(arithmetic, rise, layer.recovery, 0)
                next_rise = add_terms(arithmetic, [(1, recovered), (self._adaptation, spike)], "rise")
                step.write(rise_bus, [next_rise])
            if layer.refractory:
                counted = add_terms(arithmetic, [(1, timer), (-1, Word.of_bit(active ^ 1))], "rest")
                next_timer = circuit.mux("rest", fires, Word.constant(layer.refractory), counted)
                step.write(timer_bus, [next_timer])
            count_bus, count = self._register("count", 0, count_format.max_code)
            step.write(count_bus, [add_terms(arithmetic, [(1, count), (1, spike)], "count")])
        return self._loop.answer.read(count_bus)[0]


def _decay_constant(number: int, fraction: float) -> int:
    """`number` less a `fraction` of itself, rounded down."""
    numerator, denominator = fraction.as_integer_ratio()
    return number * (denominator - numerator) // denominator


def _decay(arithmetic: Arithmetic, word: Word, fraction: float, offset: int) -> Word:
    """Build the same decay for a number that is stored as `word`, which is the number less `offset`."""
    if not fraction:
        return word
    numerator, denominator = fraction.as_integer_ratio()
    scaled = LinearCombination.of([denominator - numerator], [word])
    return arithmetic.value(scaled, -numerator * offset, denominator.bit_length() - 1, name="kept")
