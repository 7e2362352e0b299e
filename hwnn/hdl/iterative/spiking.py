"""Integrate-and-fire neurons, each with its own logic. A pipeline adds up the weights of the spikes."""

from collections.abc import Sequence
from operator import and_, or_

import numpy as np
from numpy.typing import NDArray

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination
from hwnn.hdl.compiler.words import ONE, Word
from hwnn.hdl.iterative.loop import Bus, Loop, sharing_effort
from hwnn.hdl.lib.ranges import BIT, ValueRange
from hwnn.spec import Format, Spiking

_ZERO = Word.constant(0)


def spiking_loop(layer: Spiking, formats: Sequence[Format], architecture: Architecture) -> Loop:
    weights = _whole(layer, layer.weights)
    loop = Loop(formats, architecture, sharing_effort(weights, "prune them"))
    ahead, delays = loop.ahead, np.broadcast_to(layer.delays or 0, weights.shape)
    lines = _spike_lines(loop, layer, formats, np.where(weights != 0, delays, -1).max(axis=0).tolist())
    totals = [
        LinearCombination.of(
            row[row != 0].tolist(), [lines[each][waits[each]] for each in np.flatnonzero(row)]
        )
        for row, waits in zip(weights, delays, strict=True)
    ]
    pairs = zip(ahead.arithmetic.share(totals), _whole(layer, layer.bias).tolist(), strict=True)
    drives = [ahead.arithmetic.value(*each, name="drive") for each in pairs]
    ahead.write(bus := Bus.holding("drives", drives), drives)
    wait = 1 + ahead.finish(architecture)
    loop.most_steps = wait + layer.steps
    stop = loop.count(loop.counter("steps", loop.most_steps))
    stored = layer.outputs_for(formats)
    counts = [
        _Neuron(loop, layer, f"neuron{number}", wait).build(drive, stored[number])
        for number, drive in enumerate(loop.step.read(bus))
    ]
    return loop.finish(stop, counts, stored)


def _whole(layer: Spiking, values: object) -> NDArray[np.int64]:
    """In a potential's steps."""
    return np.asarray(np.ldexp(np.array(values), layer.fraction_bits), np.int64)


def _spike_lines(
    loop: Loop, layer: Spiking, formats: Sequence[Format], longest: Sequence[int]
) -> list[list[Word]]:
    """For each input, the spike that it sent 1, 2 and more steps ago, as `ahead` reads them.

    An input's phase grows by its value, and it spikes when that carries.
    """
    start, step = loop.start, loop.step
    lines: list[list[Word]] = []
    for number, (word, stored, delay) in enumerate(zip(loop.inputs, formats, longest, strict=True)):
        if delay < 0:
            lines.append([])
            continue
        period = int(layer.full_scale / stored.step)
        places = period.bit_length() - 1
        word = start.circuit.either("rate", word.negative, _ZERO, word).within(0, word.high)
        full = start.arithmetic.at_least(word, period, "full")
        # At full scale, the phase does not matter, so the lower bits may be anything.
        width = min(places, len(word.bits))
        rate = loop.load(
            Bus(f"input{number}_rate", (ValueRange(0, (1 << width) - 1), BIT)), [word, Word.of_bit(full)]
        )
        share, always = step.read(rate)
        spike = always.bits[0] if word.high >= period else 0
        if width:
            phase = loop.register(f"input{number}_phase", [ValueRange(0, period - 1)], period // 2)
            grown = step.arithmetic.value(
                LinearCombination.of((1, 1), (*step.read(phase), share)), name="phase"
            )
            step.write(phase, [grown])
            spike = step.circuit.logic("spike", or_, spike, grown.bits[places])
        line = loop.register(f"input{number}_spikes", [BIT] * (delay + 1))
        step.write(line, [Word.of_bit(spike), *step.read(line)[:-1]])
        lines.append(loop.ahead.read(line))
    return lines


class _Neuron:
    """Its register holds the potential less the threshold at rest, so a sign bit says when it fires."""

    def __init__(self, loop: Loop, layer: Spiking, name: str, wait: int) -> None:
        self._loop, self._layer, self._name, self._wait = loop, layer, name, wait
        self._threshold, self._adaptation = _whole(layer, [layer.threshold, layer.adaptation]).tolist()

    def _register(self, name: str, low: int, high: int, first: int = 0) -> tuple[Bus, Word]:
        bus = self._loop.register(
            f"{self._name}_{name}", [ValueRange.holding((low, high))], first, self._wait
        )
        return bus, self._loop.step.read(bus)[0]

    def _reach(self, drive: Word) -> tuple[int, int, int]:
        """The least and the greatest potential between steps, and the threshold's greatest rise."""
        layer, low, high, rise = self._layer, 0, 0, 0
        for _ in range(layer.steps):
            low = _left(low, layer.leak) + drive.low
            gained = _left(high, layer.leak) + drive.high
            fired = (gained - self._threshold) * (layer.reset == "subtract")
            high = max(high, min(gained, self._threshold + rise - 1), fired)
            rise = _left(rise, layer.recovery) + self._adaptation
        return low, high, rise

    def build(self, drive: Word, stored: Format) -> Word:
        """Its count, as `answer` reads it."""
        layer, step, threshold = self._layer, self._loop.step, self._threshold
        arithmetic, circuit = step.arithmetic, step.circuit
        low, high, most_rise = self._reach(drive)
        with circuit.scope(self._name):
            awake = ONE
            if layer.refractory:
                resting, rest = self._register("rest", 0, layer.refractory)
                awake = circuit.equals("awake", rest.bits, 0)
                drive = circuit.either("heard", awake, drive, _ZERO)
            margins, margin = self._register("margin", low - threshold, high - threshold, -threshold)
            kept = _decayed(arithmetic, margin, layer.leak, threshold)
            gained = over = arithmetic.value(LinearCombination.of((1, 1), (kept, drive)), name="gained")
            if layer.adaptation:
                rises, rise = self._register("rise", 0, most_rise)
                over = arithmetic.value(LinearCombination.of((1, -1), (gained, rise)), name="over")
            fires = circuit.logic("fires", and_, awake, arithmetic.at_least(over, 0, "reached"))
            fired = Word.of_bit(fires)
            if layer.reset == "zero":
                after = circuit.either("reset", fires, Word.constant(-threshold), gained)
            else:
                base = circuit.either("base", fires, over, gained)
                after = arithmetic.value(LinearCombination.of((1, -threshold), (base, fired)), name="reset")
            step.write(margins, [after])
            if layer.adaptation:
                eased = _decayed(arithmetic, rise, layer.recovery, 0)
                step.write(
                    rises,
                    [
                        arithmetic.value(
                            LinearCombination.of((1, self._adaptation), (eased, fired)), name="rise"
                        )
                    ],
                )
            if layer.refractory:
                less = arithmetic.value(
                    LinearCombination.of((1, -1), (rest, Word.of_bit(awake ^ 1))), name="rest"
                )
                step.write(resting, [circuit.either("rest", fires, Word.constant(layer.refractory), less)])
            counts, count = self._register("count", 0, stored.max_code)
            step.write(counts, [arithmetic.value(LinearCombination.of((1, 1), (count, fired)), name="count")])
        return self._loop.answer.read(counts)[0]


def _left(number: int, share: float) -> int:
    lost, whole = share.as_integer_ratio()
    return number * (whole - lost) // whole


def _decayed(arithmetic: Arithmetic, word: Word, share: float, offset: int) -> Word:
    """What `word` + `offset` keeps when it loses `share`, rounded down, less `offset` again."""
    if not share:
        return word
    lost, whole = share.as_integer_ratio()
    return arithmetic.value(
        LinearCombination.of([whole - lost], [word]), -lost * offset, whole.bit_length() - 1, name="kept"
    )
