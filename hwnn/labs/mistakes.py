"""Known mistakes, as variants of the model. A design that equals one has probably made it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations, islice
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace
from numpy.typing import NDArray

from hwnn.errors import HwnnError
from hwnn.labs.task import Mistake
from hwnn.limits import MAX_FORMAT_BITS
from hwnn.model import Model
from hwnn.spec import Dense, Format, Layer, Network, Neurons, Recurrent, Relu, Sigmoid, Step, Winner

Codes = NDArray[np.int64]
# From a layer and the formats of its inputs, each run of layers that might stand in its place.
Slip = Callable[[Any, Sequence[Format]], Iterable[Sequence[Layer]]]

_TIES = "nearest", "convergent", "out"
# A sum is tried at so many widths that are too narrow. Variants are tried up to so many weights in all.
_NARROWER, _BUDGET, _LEAST_COST = 6, 400_000, 1000


def explaining(
    mistakes: Sequence[Mistake], network: Network, codes: Codes, seen: Codes
) -> tuple[Mistake, ...]:
    """The first mistake, or else pair of them, that turns `codes` into just the answers `seen`."""
    sizes = np.array([1 << each.width for each in network.output_formats])
    cost = sum(np.size(getattr(layer, "weights", ())) for layer in network.layers) + _LEAST_COST
    for made, variant in islice(_candidates(mistakes, network), _BUDGET // cost + len(mistakes)):
        lows, spans = np.array([(each.min_code, 1 << each.width) for each in variant.input_formats]).T
        if not ((Model(variant)((codes - lows) % spans + lows) - seen) % sizes).any():
            return made
    return ()


def _candidates(
    mistakes: Sequence[Mistake], network: Network
) -> Iterator[tuple[tuple[Mistake, ...], Network]]:
    singles = [(each, list(each.variants(network))) for each in mistakes]
    yield from (((each,), variant) for each, variants in singles for variant in variants)
    # Mistakes with many variants would fit almost anything in pairs.
    for (first, variants), (second, _) in combinations([each for each in singles if 0 < len(each[1]) < 7], 2):
        yield from (((first, second), both) for variant in variants for both in second.variants(variant))


def changed(layer: Any, **fields: Any) -> Any:
    """New weights or biases get whichever format holds them."""
    formats = {"weight_format": None, "bias_format": None} if isinstance(layer, Neurons) else {}
    return type(layer)(**asdict(layer) | formats | fields)


def _bare(network: Network, layers: Iterable[Layer], formats: Sequence[Format] = ()) -> Network:
    return Network(
        network.name, network.inputs, tuple(map(str, formats or network.input_formats)), tuple(layers)
    )


def in_layers(kind: type, slip: Slip) -> Callable[[Network], Iterator[Network]]:
    """The slip in each layer of this `kind`, and then in all of them."""

    def variants(network: Network) -> Iterator[Network]:
        choices = {}
        for index, layer in enumerate(network.layers):
            with suppress(HwnnError):  # No format may hold the variant's numbers.
                if isinstance(layer, kind) and (runs := list(slip(layer, network.formats[index]))):
                    choices[index] = runs
        edits = [{index: run} for index, runs in choices.items() for run in runs]
        if len(choices) > 1:
            edits += [dict(zip(choices, runs, strict=True)) for runs in zip(*choices.values(), strict=False)]
        for edit in edits:
            with suppress(HwnnError):
                runs = [edit.get(index, [layer]) for index, layer in enumerate(network.layers)]
                yield _bare(network, (each for run in runs for each in run))

    return variants


def _with(choices: Callable[[Any], Iterable[dict[str, Any]]], kind: type = Neurons) -> Any:
    return in_layers(kind, lambda layer, _: [[changed(layer, **fields)] for fields in choices(layer)])


def _other_step(layer: Neurons) -> Iterator[dict[str, Any]]:
    if isinstance(step := layer.activation, Step):
        if isinstance(layer, Recurrent):
            yield {"hold": not layer.hold}
        flipped = {"activation": replace(step, strict=not step.strict)}
        yield flipped | {"hold": False} if isinstance(layer, Recurrent) else flipped


def _rounded(modes: Sequence[str], layer: Neurons) -> list[dict[str, Any]]:
    rounds = not isinstance(layer.activation, Step)
    return [{"rounding": mode} for mode in modes if rounds and mode != layer.rounding]


def _unsigned(stored: Format) -> Format:
    return Format(False, stored.integer_bits, stored.fraction_bits)


def _unsigned_weights(layer: Neurons) -> list[dict[str, Any]]:
    stored = layer.weight_q
    return [{"weights": layer.weight_codes % (1 << stored.width) * stored.step}] * stored.signed


def _misread_inputs(signed: bool, network: Network) -> Iterator[Network]:
    """Inputs that are all `signed` or not. The answer may then outgrow an output that needed no clamp."""
    formats = [Format(signed, each.integer_bits, each.fraction_bits) for each in network.input_formats]
    if any(each.signed != signed and each.width > 1 for each in network.input_formats):
        *rest, last = network.layers
        for layer in [last, changed(last, overflow="wrap")] if isinstance(last, Dense) else [last]:
            with suppress(HwnnError):
                yield _bare(network, [*rest, layer], formats)


def _reversed_inputs(network: Network) -> Iterator[Network]:
    if isinstance(first := network.layers[0], Dense) and network.inputs > 1:
        yield _bare(network, [changed(first, weights=np.fliplr(first.weights)), *network.layers[1:]])


def _sum_bits(layer: Neurons, inputs: Sequence[Format]) -> int:
    return layer.weight_q.fraction_bits + max(each.fraction_bits for each in inputs)


def _held_in(signed: bool, layer: Dense, inputs: Sequence[Format]) -> Iterator[list[Layer]]:
    """The sum wraps in a register of some width, before or after the bias is added."""
    fraction = max(_sum_bits(layer, inputs), layer.bias_q.fraction_bits)
    ends = np.array([(each.min_code * each.step, each.max_code * each.step) for each in inputs])
    reach = np.abs(np.array(layer.weights)[..., None] * ends).max(axis=2).sum(axis=1) + np.abs(
        layer.bias or 0
    )
    enough = int(reach.max() * 2.0**fraction).bit_length() + 1
    widths = range(enough - 1, max(enough - _NARROWER - 1, 1), -1) if signed else [enough + 1]
    for width in (each for each in widths if each <= MAX_FORMAT_BITS):
        register = str(Format(signed, width - fraction, fraction))
        for early, late in [(layer.bias, None), (None, layer.bias)][: 1 + any(layer.bias or ())]:
            held = changed(layer, activation="linear", bias=early, output_format=register, overflow="wrap")
            yield [held, changed(layer, weights=np.eye(len(layer.weights)), bias=late)]


def _cut_products(layer: Dense, inputs: Sequence[Format]) -> Iterator[list[Layer]]:
    """Each product loses its low bits before the sum."""
    neurons, count = np.shape(layer.weights)
    fraction = max(each.fraction_bits for each in layer.output_formats)
    if 1 < count <= 16 and neurons <= 16 and fraction < _sum_bits(layer, inputs):
        terms, wide = (
            np.vstack([np.diag(row) for row in layer.weights]),
            f"Q{MAX_FORMAT_BITS - fraction}.{fraction}",
        )
        products = changed(
            layer, weights=terms, bias=None, activation="linear", output_format=wide, rounding="down"
        )
        yield [products, changed(layer, weights=np.kron(np.eye(neurons), np.ones(count)))]


def _unaligned_bias(layer: Dense, inputs: Sequence[Format]) -> list[list[Layer]]:
    shift = _sum_bits(layer, inputs) - layer.bias_q.fraction_bits
    return (
        [[changed(layer, bias=np.array(layer.bias) / 2**shift)]]
        if shift > 0 and any(layer.bias or ())
        else []
    )


def _shifted_table(layer: Dense, inputs: Sequence[Format]) -> Iterator[list[Layer]]:
    """A table that starts at the lowest value, but is looked up by the code."""
    if isinstance(layer.activation, Sigmoid) and len(inputs) == 1:
        fields = {"activation": "linear", "output_format": str(inputs[0]), "overflow": "wrap"}
        yield [changed(layer, weights=[[1]], bias=[inputs[0].min_code * inputs[0].step], **fields), layer]


def _last_of_equals(layer: Winner, inputs: Sequence[Format]) -> Iterator[list[Layer]]:
    bits, count = max(each.fraction_bits for each in inputs) + len(inputs).bit_length(), len(inputs)
    lift: Any = np.arange(count) * (-1 if layer.lowest else 1) / 2**bits
    same: Any = np.eye(count)
    yield [Dense(same, _LINEAR, lift, f"Q{MAX_FORMAT_BITS - bits}.{bits}"), layer]


def _unsigned_scores(layer: Winner, inputs: Sequence[Format]) -> Iterator[list[Layer]]:
    same: Any = np.eye(len(inputs))
    yield [Dense(same, _LINEAR, None, tuple(str(_unsigned(each)) for each in inputs), overflow="wrap"), layer]


def _biases(factor: int, layer: Neurons) -> list[dict[str, Any]]:
    return [{"bias": np.array(layer.bias) * factor}] * any(layer.bias or ())


_LINEAR: Any = "linear"
SIGNED = (
    "In Verilog one unsigned operand, or a part-select, makes a whole expression unsigned: use $signed()."
)

UNSIGNED_INPUTS = f"Negative inputs are read as large positive numbers. {SIGNED}"
# The plainest come first, as an output of few bits may fit several.
COMMON = (
    Mistake("tie", "Only sums that equal the threshold exactly are wrong. Check the task's rule for them, "
            "and your > or >=.", _with(_other_step)),
    Mistake("tie", "Only values exactly half way between two steps are wrong. Check how the task rounds "
            "them, for both signs.", _with(partial(_rounded, _TIES))),
    Mistake("tie", "Among equal scores the lowest index must win, but yours takes the highest.",
            in_layers(Winner, _last_of_equals)),
    Mistake("truncation", "The low bits are dropped, not rounded. Add half an output step first, and shift "
            "with >>>: division rounds towards zero.", _with(partial(_rounded, ("down", "in")))),
    Mistake("overflow", "A result beyond the output's range wraps round. Compare it with the limits while it "
            "still has all its bits, and saturate.",
            _with(lambda layer: [{"overflow": "wrap"}] * (not isinstance(layer.activation, Step)))),
    Mistake("signedness", UNSIGNED_INPUTS, partial(_misread_inputs, False)),
    Mistake("signedness", "Large inputs are read as negative. They are unsigned, so put a 0 above each "
            "before you make it signed.", partial(_misread_inputs, True)),
    Mistake("signedness", f"A negative sum is taken as a large positive one. {SIGNED}",
            in_layers(Dense, partial(_held_in, False))),
    Mistake("signedness", f"Negative weights are read as positive. {SIGNED}", _with(_unsigned_weights)),
    Mistake("signedness", f"Scores are compared as unsigned, so negative ones win. {SIGNED}",
            in_layers(Winner, _unsigned_scores)),
    Mistake("signedness", "The table's halves are swapped. Address 0 is the input 0, and negative inputs "
            "fill the upper half.", in_layers(Dense, _shifted_table)),
    Mistake("order", "The inputs are reversed: element 0 is in the lowest bits.", _reversed_inputs),
    Mistake("bias", "The bias has the wrong sign: a threshold t is a bias -t.", _with(partial(_biases, -1))),
    Mistake("bias", "The bias is left out.", _with(partial(_biases, 0))),
    Mistake("bias", "The products have more fraction bits than the bias. Shift it left to line them up.",
            in_layers(Dense, _unaligned_bias)),
    Mistake("activation", "ReLU is missing: a negative sum must give 0.",
            _with(lambda layer: [{"activation": "linear"}] * (layer.activation == Relu()))),
    Mistake("activation", "The table is for a slope of 1; use your own.",
            _with(lambda layer: [{"activation": Sigmoid()}] * isinstance(layer.activation, Sigmoid))),
    Mistake("order", "The neurons update in the wrong way. In turn, each sees the new states of those before "
            "it; at once, all see the old states.",
            _with(lambda layer: [{"update": each} for each in ("synchronous", "asynchronous")
                                 if each != layer.update], Recurrent)),
    Mistake("steps", "It stops too soon. Go on until a whole step changes nothing, or the limit is reached.",
            _with(lambda layer: [{"steps": each} for each in range(1, min(layer.steps, 4))], Recurrent)),
    Mistake("truncation", "Each product loses its low bits before the sum. Add them exactly, and round once.",
            in_layers(Dense, _cut_products)),
    Mistake("overflow", "The sum wraps round, as its wire or register is too narrow. Work out the most and "
            "the least that it can be, and allow a sign bit.", in_layers(Dense, partial(_held_in, True))),
)  # fmt: skip
