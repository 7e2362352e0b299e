"""A network's function in exact fractions, from its description alone."""

import math
import operator
from decimal import Decimal, localcontext
from fractions import Fraction
from functools import cache
from itertools import pairwise, product

from hwnn import (
    Abs,
    Add,
    AveragePool,
    Conv,
    Dense,
    Distance,
    Gaussian,
    Linear,
    Log,
    MaxPool,
    Products,
    Radial,
    Ramp,
    Recurrent,
    Relu,
    Scale,
    Sigmoid,
    Spiking,
    Spline,
    Step,
    SymmetricSigmoid,
    Table,
    Tanh,
    Winner,
)

HALF = Fraction(1, 2)
ROUND = {
    "nearest": lambda steps: math.floor(steps + HALF),
    "convergent": round,
    "out": lambda steps: math.floor(steps + HALF) if steps > 0 else math.ceil(steps - HALF),
    "down": math.floor,
    "up": math.ceil,
    "in": math.trunc,
}


def store(value, stored, rounding, overflow):
    code = ROUND[rounding](Fraction(value) / Fraction(stored.step))
    if overflow == "clamp":
        return min(max(code, stored.min_code), stored.max_code)
    return (code - stored.min_code) % 2**stored.width + stored.min_code


def activate(activation, total):
    if isinstance(activation, Step):
        return activation.high if total > 0 or (total == 0 and not activation.strict) else activation.low
    match activation:
        case Linear():
            return meant(activation.slope) * total + meant(activation.intercept)
        case Relu():
            return total if total > 0 else meant(activation.leak) * total
        case Ramp():
            return min(
                max(meant(activation.slope) * total, -meant(activation.limit)), meant(activation.limit)
            )
        case Spline():
            return cox_de_boor([meant(each) for each in activation.knots], total)
        case Abs():
            return abs(total)
        case Log():
            return logarithm(activation, max(Fraction(total), 0))
        case Table():
            return look_up(activation, total)
    return curve(activation, total)


@cache
def meant(number):
    """Tests type binary fractions, decimals, and thirds or sevenths."""
    if (Fraction(number) * 2**30).denominator == 1:
        return Fraction(number)
    for parts in 21 * 8, 1000:
        if math.isclose(number * parts, round(number * parts), rel_tol=1e-14, abs_tol=1e-12):
            return Fraction(round(number * parts), parts)
    return Fraction(str(number))


def cox_de_boor(knots, total):
    if len(knots) == 2:
        return int(knots[0] <= total < knots[1])
    first, middle, last = knots
    rising = cox_de_boor(knots[:2], total) and (total - first) / (middle - first)
    return rising + (cox_de_boor(knots[1:], total) and (last - total) / (last - middle))


def look_up(table, total):
    points = [(meant(at), meant(value)) for at, value in zip(table.sums, table.values, strict=True)]
    for (start, first), (end, last) in pairwise(points):
        if total < end:
            share = max(total - start, 0) / (end - start) * table.interpolate
            return (1 - share) * first + share * last
    return points[-1][1]


def logarithm(activation, total):
    if activation.precision and total:
        cell = Fraction(2) ** 200
        while total < cell * 2 ** (activation.precision - 1):
            cell /= 2
        total = (total // cell + HALF) * cell
    total = Fraction(total + meant(activation.offset))
    with localcontext(prec=150):
        return (Decimal(total.numerator) / total.denominator).ln()


def curve(activation, total):
    if activation.grid:
        total = (total // Fraction(activation.grid) + HALF) * Fraction(activation.grid)
    if isinstance(activation, Gaussian | Radial):
        power = (total**2 if isinstance(activation, Gaussian) else max(total, 0)) / meant(
            activation.width
        ) ** 2
    else:
        power = meant(activation.slope) * total
    power = Fraction(min(max(power, -100), 100))  # Further out, 150 digits would round to the limit itself.
    with localcontext(prec=150):
        growth = (Decimal(power.numerator) / power.denominator).exp()
        return {
            Sigmoid: growth / (growth + 1),
            SymmetricSigmoid: (growth - 1) / (growth + 1),
            Tanh: (growth**2 - 1) / (growth**2 + 1),
        }.get(type(activation), 1 / growth)


def kept_in(quantiser, value):
    return store(value, *quantiser) * Fraction(quantiser.format.step) if quantiser else value


def accumulated(layer, row, bias, values):
    terms = [
        kept_in(layer.product, Fraction(weight) * value) for weight, value in zip(row, values, strict=True)
    ]
    total = 0
    for term in {"first": [bias, *terms], "last": [*terms, bias], "after": terms}[layer.bias_position]:
        total = kept_in(layer.accumulator, total + term)
    return total + bias if layer.bias_position == "after" else total


def sums(layer, values):
    if isinstance(layer, Dense) and not layer.has_exact_sum:
        rows = zip(layer.weights, layer.bias, strict=True)
        return [accumulated(layer, row, Fraction(bias), values) for row, bias in rows]
    term = (lambda weight, value: (value - weight) ** 2) if isinstance(layer, Distance) else operator.mul
    return [
        Fraction(bias) + sum(term(Fraction(weight), value) for weight, value in zip(row, values, strict=True))
        for row, bias in zip(layer.weights, layer.bias, strict=True)
    ]


def to_values(codes, formats):
    return [int(code) * Fraction(each.step) for code, each in zip(codes, formats, strict=True)]


def noises(seed, highs):
    """In temperatures, from the noise register's stream of bits."""
    bits = [((seed + 1) * 0x9E3779B1 >> place) % 2 for place in range(30)] + [1]
    for neuron, high in enumerate(highs):
        bits[neuron % 30] ^= high
    while True:
        draw = sum(bit << place for place, bit in enumerate(bits[:6]))
        for _ in range(6):
            bits = [*bits[1:], bits[0] ^ bits[13]]
        chance = (draw + 0.5) / 64
        yield Fraction(round(4 * math.log(chance / (1 - chance))), 4)


def settle(layer, values):
    """A recurrent layer's outputs."""
    activation, stored = layer.activation, layer.output_formats[0]

    def kept(value):
        return store(value, stored, layer.rounding, layer.overflow) * Fraction(stored.step)

    if isinstance(activation, Step):
        highs = [value - Fraction(activation.low) > Fraction(activation.high) - value for value in values]
        state, noise = (
            [kept(activation.high if each else activation.low) for each in highs],
            noises(layer.seed, highs),
        )
    else:
        state = [kept(value) for value in values]

    def step(old, temperature=None):
        new = list(old)
        for neuron in range(len(old)):
            total = sums(layer, old if layer.update == "synchronous" else new)[neuron]
            total += 0 if temperature is None else Fraction(temperature) * next(noise)
            new[neuron] = old[neuron] if layer.hold and total == 0 else kept(activate(activation, total))
        return new

    def energy(state):
        terms = zip(state, sums(layer, state), layer.bias, strict=True)
        return -sum(value * (total + Fraction(bias)) for value, total, bias in terms) / 2

    states = [state]
    for temperature in [*layer.temperatures, *[None] * layer.steps]:
        states.append(step(states[-1], temperature))
    state = min(states, key=energy) if layer.best else states[-1]
    return state + [int(step(state) == state)] * layer.settled + [energy(state)] * layer.energy


def spike_counts(layer, values):
    rates = [min(max(value / Fraction(layer.full_scale), 0), 1) for value in values]
    unit, counts = Fraction(2) ** -layer.fraction_bits, []

    def spikes(rate, step):
        return step >= 0 and math.floor(rate * (step + 1) + HALF) > math.floor(rate * step + HALF)

    for neuron, row in enumerate(layer.weights):
        delays = layer.delays[neuron] if layer.delays else [0] * len(row)
        potential = rise = rest = count = 0
        for step in range(layer.steps):
            potential = potential * (1 - Fraction(layer.leak)) // unit * unit
            threshold = Fraction(layer.threshold) + rise
            rise = rise * (1 - Fraction(layer.recovery)) // unit * unit
            if rest:
                rest -= 1
                continue
            potential += Fraction(layer.bias[neuron])
            for weight, rate, delay in zip(row, rates, delays, strict=True):
                potential += Fraction(weight) * spikes(rate, step - delay)
            if potential >= threshold:
                potential = potential - threshold if layer.reset == "subtract" else 0
                count, rest, rise = count + 1, layer.refractory, rise + Fraction(layer.adaptation)
        counts.append(count)
    return counts


def patches(values, shape, kernel, stride, dilation, padding):
    """For each position of a kernel, a list for each tap of its channels' values, which outside are None."""
    *extents, channels = shape
    pixels = {
        place: values[k * channels :][:channels] for k, place in enumerate(product(*map(range, extents)))
    }

    def each_axis(setting):
        return setting if isinstance(setting, tuple) else [setting] * len(extents)

    paths = []
    for extent, size, step, gap, ends in zip(
        extents, *map(each_axis, (kernel, stride, dilation, padding)), strict=True
    ):
        reach = (size - 1) * gap
        if ends == "same":
            missing = max((extent - 1) // step * step + reach - (extent - 1), 0)
            ends = missing // 2, (missing + 1) // 2
        before, after = ends if isinstance(ends, tuple) else (ends, ends)
        paths.append(
            [range(start, start + reach + 1, gap) for start in range(-before, extent + after - reach, step)]
        )
    return [[pixels.get(place, [None] * channels) for place in product(*taps)] for taps in product(*paths)]


def pooled(layer, values, shape):
    """The window of each output."""
    shape = shape if len(shape) > 1 else (*shape, 1)
    size = shape[:-1] if layer.size == "global" else layer.size
    found = patches(values, shape, size, layer.stride or size, 1, layer.padding)
    return [window for patch in found for window in zip(*patch, strict=True)]


def filtered(layer, values, shape):
    """The sum of each output of a convolution or a scale."""
    rows = [[*map(Fraction, row)] for row in layer.weights]
    biases = [*map(Fraction, layer.bias)]
    if isinstance(layer, Scale):
        return [rows[k % len(rows)][0] * value + biases[k % len(rows)] for k, value in enumerate(values)]
    shape = shape if len(shape) > len(layer.kernel) else (*shape, 1)
    width = shape[-1] // layer.groups
    totals = []
    for patch in patches(values, shape, layer.kernel, layer.stride, layer.dilation, layer.padding):
        for number, (row, bias) in enumerate(zip(rows, biases, strict=True)):
            start = number // (len(rows) // layer.groups) * width
            under = [value for tap in patch for value in tap[start : start + width]]
            padded = [Fraction(layer.pad_value) if value is None else value for value in under]
            totals.append(bias + sum(map(operator.mul, row, padded)))
    return totals


def trace(network, codes):
    """Each layer's output codes for one vector of input codes."""
    layers = []
    made = {"input": (to_values(codes, network.input_formats), network.tensors[0].shape)}
    made[-1] = made["input"]
    for number, (layer, after) in enumerate(zip(network.layers, network.formats[1:], strict=True)):
        (values, shape), *others = (made[name] for name in layer.inputs or [number - 1])
        if isinstance(layer, MaxPool | Add):
            if others:
                first, second = map(Fraction, layer.gains)
                exact = [first * a + second * b for a, b in zip(values, others[0][0], strict=True)]
            else:
                exact = [max(set(window) - {None}) for window in pooled(layer, values, shape)]
            codes = [store(*each, "down", "clamp") for each in zip(exact, after, strict=True)]
            assert to_values(codes, after) == exact
        elif isinstance(layer, AveragePool):
            means = [
                Fraction(sum(filter(None, window)), len(window)) for window in pooled(layer, values, shape)
            ]
            codes = [store(*each, "nearest", "clamp") for each in zip(means, after, strict=True)]
        elif isinstance(layer, Conv | Scale):
            codes = [
                store(activate(layer.activation, total), stored, layer.rounding, layer.overflow)
                for total, stored in zip(filtered(layer, values, shape), after, strict=True)
            ]
        elif isinstance(layer, Winner):
            best = values.index((min if layer.lowest else max)(values))
            codes = [int(index == best) for index in range(len(values))] if layer.one_hot else [best]
        elif isinstance(layer, Recurrent):
            codes = [store(*each, "down", "clamp") for each in zip(settle(layer, values), after, strict=True)]
        elif isinstance(layer, Spiking):
            codes = spike_counts(layer, values)
        elif isinstance(layer, Products):
            products = [math.prod(values[each] for each in term) for term in layer.terms]
            codes = [store(*each, "down", "clamp") for each in zip(products, after, strict=True)]
            assert to_values(codes, after) == products
        else:
            codes = [
                store(activate(layer.activation, total), stored, layer.rounding, layer.overflow)
                for total, stored in zip(sums(layer, values), layer.output_formats, strict=True)
            ]
        layers.append(codes)
        made[number] = to_values(codes, after), network.tensors[number + 1].shape
    return layers
