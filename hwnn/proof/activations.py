"""The reference for an activation: its function, rounding and overflow, in gates."""

from bisect import bisect_right
from collections.abc import Callable
from fractions import Fraction
from math import ceil, lcm
from typing import NamedTuple

import numpy as np

from hwnn.model.activations import rounded_activation
from hwnn.model.rounding import Array
from hwnn.proof.gates import Bits, GateGraph, Unprovable
from hwnn.proof.numbers import BoundedSum, Number, at_least
from hwnn.spec import Format, Neurons, Piecewise, Step
from hwnn.verify.native.graph import constant

MAX_STEPS = 2**18
# More lines than these are quicker to prove as a table.
_MAX_LINES = 4


class _DyadicLine(NamedTuple):
    """The line `(slope * sum + intercept) / 2**shift`, from the sum's codes to the output's."""

    slope: int
    intercept: int
    shift: int


class ActivationGates:
    """Builds a neuron's output from its sum, when it is called with a gate graph and that sum.

    Steps, and lines whose slopes are binary fractions, are built as arithmetic. Other activations are
    tabulated from the model.

    Parameters
    ----------
    layer : Neurons
        Gives the activation, and the rounding and overflow modes.
    output_format : Format
    sum_bits : int
        The sum's fraction bits.
    low, high : int
        The range of the sum's codes.

    Attributes
    ----------
    codes : tuple of int
        The lowest and highest code of the output.
    """

    def __init__(self, layer: Neurons, output_format: Format, sum_bits: int, low: int, high: int) -> None:
        self._layer = layer
        self._format = output_format
        self._sum_step = Fraction(2) ** -sum_bits
        activation = layer.activation
        scales = sum_bits, output_format.fraction_bits, layer.rounding
        self._model: Callable[[Array], Array]
        knees: tuple[Fraction, ...] = (Fraction(0),)
        if isinstance(activation, Step):
            below = int(activation.low / output_format.step)
            above = int(activation.high / output_format.step)
            self._model = lambda sums: np.where(sums >= activation.strict, above, below)
        else:
            self._model = rounded_activation(activation, *scales, max(-low, high))
        if isinstance(activation, Piecewise):
            knees = activation.pieces.knees
        self._knees = [ceil(knee / self._sum_step) for knee in knees]

        # From one breakpoint to the next, the output is monotonic.
        near_knees = {min(max(knee + offset, low), high) for knee in self._knees for offset in (-1, 0, 1)}
        self._breakpoints = np.array(sorted({low, high, *near_knees}), object)
        self._at_breakpoints = self._unwrapped(self._breakpoints)
        lowest = int(self._at_breakpoints.min())
        highest = int(self._at_breakpoints.max())
        # Wrapping leaves the range whole if it moves both ends by the same amount.
        wrap = (lowest - output_format.min_code) >> output_format.width << output_format.width
        if highest - wrap <= output_format.max_code:
            self.codes = lowest - wrap, highest - wrap
        else:
            self.codes = output_format.min_code, output_format.max_code

    def __call__(self, logic: GateGraph, total: Number) -> Bits:
        activation = self._layer.activation
        width = self._format.width
        if self.codes[0] == self.codes[1]:
            return constant(self.codes[0], width)
        if isinstance(activation, Step):
            above, below = (constant(int(code), width) for code in self._model(np.array([1, -1])))
            return logic.mux_word(at_least(logic, total, activation.strict), above, below)
        lines = self._dyadic_lines(activation) if isinstance(activation, Piecewise) else []
        if not lines:
            return self._build_table(logic, total)
        bits = self._build_line(logic, total, lines[0])
        for knee, line in zip(self._knees, lines[1:], strict=True):
            past_knee = at_least(logic, total, knee)
            bits = logic.mux_word(past_knee, self._build_line(logic, total, line), bits)
        return bits

    def _unwrapped(self, sums: Array) -> Array:
        """Return the model's output codes, after any clamping but before any wrapping."""
        codes = self._model(sums).astype(object)
        if self._layer.overflow == "clamp":
            return codes.clip(self._format.min_code, self._format.max_code)
        return codes

    def _dyadic_lines(self, activation: Piecewise) -> list[_DyadicLine]:
        """Return the activation's lines, or none if they are too many or one needs a true division."""
        output_step = Fraction(self._format.step)
        lines: list[_DyadicLine] = []
        for line in activation.pieces.lines:
            slope = line.slope * self._sum_step / output_step
            intercept = line.intercept / output_step
            scale = lcm(slope.denominator, intercept.denominator)
            if scale.bit_count() > 1 or len(lines) == _MAX_LINES:
                return []
            lines.append(_DyadicLine(int(slope * scale), int(intercept * scale), scale.bit_length() - 1))
        return lines

    def _build_line(self, logic: GateGraph, total: Number, line: _DyadicLine) -> Bits:
        exact = BoundedSum.of([(line.slope, total)], line.intercept).built(logic)
        rounded = self._build_rounding(logic, exact, line.shift)
        width = self._format.width
        bits = rounded.resized(width)
        if self._layer.overflow == "clamp":
            too_high = at_least(logic, rounded, self._format.max_code + 1)
            too_low = at_least(logic, rounded, self._format.min_code) ^ 1
            bits = logic.mux_word(too_high, constant(self._format.max_code, width), bits)
            bits = logic.mux_word(too_low, constant(self._format.min_code, width), bits)
        return bits

    def _build_rounding(self, logic: GateGraph, exact: Number, shift: int) -> Number:
        """Build `exact / 2**shift`, rounded in the layer's mode, from a guard bit and a sticky bit."""
        bits = exact.resized(len(exact.bits) + shift + 1)
        floor = Number(bits[shift:], exact.signed, exact.low >> shift, exact.high >> shift)
        guard = bits[shift - 1] if shift else 0
        sticky = logic.any(bits[:shift][:-1])
        odd = floor.bits[0]
        negative = bits[-1]
        rounds_up = {
            "nearest": guard,
            "convergent": logic.and_(guard, logic.or_(sticky, odd)),
            "out": logic.and_(guard, logic.or_(sticky, negative ^ 1)),
            "down": 0,
            "up": logic.or_(guard, sticky),
            "in": logic.and_(logic.or_(guard, sticky), negative),
        }[self._layer.rounding]
        return BoundedSum.of([(1, floor), (1, Number.flag(rounds_up))]).built(logic)

    def _build_table(self, logic: GateGraph, total: Number) -> Bits:
        """Build a multiplexer tree over the sum's bits, which stops wherever the output is constant."""
        starts, codes = self._staircase()
        width = len(total.bits)

        def subtree(levels: int, lowest: int) -> Bits:
            """Choose among the `2**levels` sums from `lowest` up."""
            first = max(bisect_right(starts, lowest), 1)
            last = max(bisect_right(starts, lowest + (1 << levels) - 1), 1)
            if first == last:
                return constant(codes[first - 1], self._format.width)
            in_upper_half = total.bits[levels - 1]
            if total.signed and levels == width:
                in_upper_half ^= 1
            upper = subtree(levels - 1, lowest + (1 << (levels - 1)))
            return logic.mux_word(in_upper_half, upper, subtree(levels - 1, lowest))

        return subtree(width, -1 << (width - 1) if total.signed else 0)

    def _staircase(self) -> tuple[list[int], list[int]]:
        """Return the sums at which the output changes, and its codes from there on, by bisection."""
        sums = self._breakpoints
        codes = self._at_breakpoints
        steps = {sums[0]: codes[0]}
        # A column for each interval: its lowest and highest sum, and the outputs for those.
        intervals = np.array([sums[:-1], sums[1:], codes[:-1], codes[1:]])
        while True:
            intervals = intervals[:, intervals[2] != intervals[3]]
            if not intervals.size:
                return sorted(steps), [steps[start] for start in sorted(steps)]
            if len(steps) + intervals.shape[1] > MAX_STEPS:
                raise Unprovable(
                    f"an activation has more than {MAX_STEPS:,} steps, which is the limit for a proof"
                )
            is_step = intervals[1] - intervals[0] == 1
            steps.update(zip(intervals[1, is_step], intervals[3, is_step], strict=True))
            low, high, at_low, at_high = intervals[:, ~is_step]
            middle = (low + high) // 2
            at_middle = self._unwrapped(middle) if middle.size else middle
            intervals = np.hstack([[low, middle, at_low, at_middle], [middle, high, at_middle, at_high]])
