"""Neurons in plain Amaranth, to read, to teach from, and to use in your own designs.

All numbers are integers: the codes of fixed-point values. If inputs have *m* fraction bits and weights
have *n*, then the sum, the bias and the threshold have *m + n*. A sum is exact, and never overflows.
"""

from collections.abc import Sequence, Sized
from numbers import Integral

from amaranth import Array, Const, Module, Shape, Signal, Value, signed, unsigned
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from hwnn.errors import HwnnError
from hwnn.hdl.verilog import named_constant


class Comparator(wiring.Component):
    """A threshold comparator. It is combinational.

    Parameters
    ----------
    shape : Shape
        The shape of `value`.
    threshold : int
        The least value at which it fires.

    Members
    -------
    value : In(shape)
    fired : Out(1)
        High when `value` is at least `threshold`.
    """

    def __init__(self, shape: Shape, threshold: int) -> None:
        self.threshold = threshold
        super().__init__({"value": In(shape), "fired": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        threshold = named_constant(m, "threshold", self.threshold)
        m.d.comb += self.fired.eq(self.value >= threshold)
        return m


class Neuron(wiring.Component):
    """A threshold logic unit: a weighted sum, then a comparator. It is combinational.

    Parameters
    ----------
    shape : Shape
        The shape of each input, such as ``signed(8)``.
    weights : sequence of int
        One per input. A weight of 0 takes no logic.
    bias : int
        Added to the sum.
    threshold : int or None
        The least sum at which the neuron fires. With None there is no comparator, so that any other
        activation can follow.

    Members
    -------
    x : In(data.ArrayLayout(shape, len(weights)))
        The inputs.
    y : Out(1), or without a threshold, Out(sum_shape)
        High when the sum is at least `threshold`; or without one, the sum itself.

    Attributes
    ----------
    sum_shape : Shape
        The narrowest shape that holds every sum.

    Raises
    ------
    HwnnError
        If there is no weight, or a number is not an integer.
    """

    def __init__(
        self, shape: Shape, weights: Sequence[int], bias: int = 0, threshold: int | None = 0
    ) -> None:
        self.weights = [integer(weight) for weight in weights]
        self.bias = integer(bias)
        self.threshold = None if threshold is None else integer(threshold)
        self.sum_shape = sum_shape(shape, self.weights, self.bias)
        y_shape = self.sum_shape if threshold is None else unsigned(1)
        super().__init__({"x": In(data.ArrayLayout(shape, len(weights))), "y": Out(y_shape)})

    def elaborate(self, platform: object) -> Module:
        m = Module()

        terms = [named_constant(m, "bias", self.bias)]
        for index, weight in enumerate(self.weights):
            if weight != 0:
                product = self.x[index] * named_constant(m, f"weight{index}", weight)
                terms.append(wire(m, f"product{index}", product))
        total = wire(m, "sum", narrow(adder_tree(terms), self.sum_shape))

        if self.threshold is None:
            m.d.comb += self.y.eq(total)
        else:
            m.submodules.comparator = comparator = Comparator(self.sum_shape, self.threshold)
            m.d.comb += comparator.value.eq(total)
            m.d.comb += self.y.eq(comparator.fired)
        return m


class NeuronArray(wiring.Component):
    """A layer of neurons that all read the same inputs, in parallel. It is combinational.

    Parameters
    ----------
    shape : Shape
        The shape of each input.
    weights : sequence of sequence of int
        One row per neuron, with one weight per input.
    biases : sequence of int
        One per neuron.
    threshold : int or None
        That of every `Neuron`.

    Members
    -------
    x : In(data.ArrayLayout(shape, inputs))
        The inputs.
    y : Out(data.ArrayLayout(..., neurons))
        Each neuron's output: one bit, or without a threshold, its sum, in a shape that holds them all.

    Raises
    ------
    HwnnError
        If the rows differ in length, or the biases do not match them; and as `Neuron` does.
    """

    def __init__(
        self, shape: Shape, weights: Sequence[Sequence[int]], biases: Sequence[int], threshold: int | None = 0
    ) -> None:
        all_lists = all(isinstance(numbers, Sized) for numbers in (*weights, biases))
        if not all_lists or len({len(row) for row in weights}) != 1 or len(biases) != len(weights):
            raise HwnnError("give one or more rows of weights, all of one length, and a bias for each row")
        self.neurons = [
            Neuron(shape, row, bias, threshold) for row, bias in zip(weights, biases, strict=True)
        ]
        ranges = [range_of(neuron.y.shape()) for neuron in self.neurons]
        y_shape = shape_of(min(low for low, _ in ranges), max(high for _, high in ranges))
        x_layout = data.ArrayLayout(shape, len(weights[0]))
        super().__init__({"x": In(x_layout), "y": Out(data.ArrayLayout(y_shape, len(weights)))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        for index, neuron in enumerate(self.neurons):
            m.submodules[f"neuron{index}"] = neuron
            neuron.y.name = f"y{index}"
            m.d.comb += neuron.x.eq(self.x)
            m.d.comb += self.y[index].eq(neuron.y)
        return m


class MacNeuron(wiring.Component):
    """A neuron with one multiplier, which multiplies and accumulates (MAC) one input per clock cycle.

    The answer is valid in the cycle after the last input is taken, and is held until it is taken in turn.
    With no stalls, a vector therefore takes ``len(weights) + 1`` cycles. Reset drops a partial sum.

    Parameters
    ----------
    shape, weights, bias, threshold
        As for `Neuron`.

    Members
    -------
    i : In(stream.Signature(shape))
        The inputs, one per transfer, in the order of the weights.
    o : Out(stream.Signature(1)), or without a threshold, Out(stream.Signature(sum_shape))
        One answer per vector, as `Neuron.y`.

    Raises
    ------
    HwnnError
        As `Neuron` does.
    """

    def __init__(
        self, shape: Shape, weights: Sequence[int], bias: int = 0, threshold: int | None = 0
    ) -> None:
        self.weights = [integer(weight) for weight in weights]
        self.bias = integer(bias)
        self.threshold = None if threshold is None else integer(threshold)
        self.sum_shape = sum_shape(shape, self.weights, self.bias)
        o_shape = self.sum_shape if threshold is None else unsigned(1)
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(o_shape))})

    def elaborate(self, platform: object) -> Module:
        m = Module()

        index = Signal(range(len(self.weights)))
        accumulator = Signal(self.sum_shape, init=self.bias)
        weight = wire(m, "weight", Array(map(Const, self.weights))[index])
        product = wire(m, "product", self.i.payload * weight)

        with m.FSM():
            with m.State("ACCUMULATE"):
                m.d.comb += self.i.ready.eq(1)
                with m.If(self.i.valid):
                    m.d.sync += accumulator.eq(narrow(accumulator + product, self.sum_shape))
                    with m.If(index == len(self.weights) - 1):
                        m.next = "ANSWER"
                    with m.Else():
                        m.d.sync += index.eq(narrow(index + 1, index.shape()))
            with m.State("ANSWER"):
                m.d.comb += self.o.valid.eq(1)
                with m.If(self.o.ready):
                    m.d.sync += accumulator.eq(self.bias)
                    m.d.sync += index.eq(0)
                    m.next = "ACCUMULATE"

        if self.threshold is None:
            m.d.comb += self.o.payload.eq(accumulator)
        else:
            m.submodules.comparator = comparator = Comparator(self.sum_shape, self.threshold)
            m.d.comb += comparator.value.eq(accumulator)
            m.d.comb += self.o.payload.eq(comparator.fired)
        return m


def narrow(value: Value, shape: Shape) -> Value:
    """`value` without the top bits that `shape` lacks. The caller must know that it fits.

    Amaranth would drop them on assignment without a word. This is the only place where any are dropped.
    """
    if len(value) <= shape.width:
        return value
    bits = value[: shape.width]
    return bits.as_signed() if shape.signed else bits


def adder_tree(terms: Sequence[Value]) -> Value:
    """The sum of one or more `terms`, as a balanced tree, whose delay grows only with their logarithm."""
    if len(terms) == 1:
        return terms[0]
    middle = len(terms) // 2
    return adder_tree(terms[:middle]) + adder_tree(terms[middle:])


def sum_shape(shape: Shape, weights: Sequence[int], bias: int) -> Shape:
    """The narrowest shape for `bias` plus a weighted sum of inputs of `shape`. Partial sums fit it too."""
    if not weights:
        raise HwnnError("a neuron has no weights; give one for each input")
    low, high = range_of(shape)
    least = bias + sum(min(weight * low, weight * high) for weight in weights)
    greatest = bias + sum(max(weight * low, weight * high) for weight in weights)
    return shape_of(least, greatest)


def range_of(shape: Shape) -> tuple[int, int]:
    """The least and greatest values of `shape`."""
    shape = Shape.cast(shape)
    low = -(2 ** (shape.width - 1)) if shape.signed else 0
    return low, low + 2**shape.width - 1


def shape_of(low: int, high: int) -> Shape:
    """The narrowest shape, of at least one bit, that holds every value from `low` to `high`."""
    if low < 0:
        return signed(1 + max(-low - 1, high).bit_length())
    return unsigned(max(high.bit_length(), 1))


def wire(m: Module, name: str, value: Value) -> Signal:
    """`value` on a signal that is called `name` in the Verilog and in waveforms."""
    signal = Signal(value.shape(), name=name)
    m.d.comb += signal.eq(value)
    return signal


def integer(number: object) -> int:
    """`number`, which may be one of NumPy's integers, as Python's."""
    if not isinstance(number, Integral):
        raise HwnnError(f"{number!r:.40} is not an integer; give a fixed-point number as its integer code")
    return int(number)
