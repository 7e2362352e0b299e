"""Students' common mistakes, as mutants of the task's network (a fault dictionary).

A design whose answers all equal a mutant's has probably made that mistake.
"""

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
from hwnn.spec import Dense, Format, Layer, Linear, Network, Neurons, Recurrent, Relu, Sigmoid, Step, Winner
from hwnn.spec.network import spliced

Codes = NDArray[np.int64]
# Given a layer and its input formats, a mutation gives each sequence of layers that might replace it.
Mutation = Callable[[Any, Sequence[Format]], Iterable[Sequence[Layer]]]
Mutator = Callable[[Network], Iterator[Network]]
Fields = dict[str, Any]

SIGNED_ADVICE = (
    "In Verilog one unsigned operand, or a part-select, makes a whole expression unsigned: use $signed()."
)
UNSIGNED_INPUTS = f"Negative inputs are read as large positive numbers. {SIGNED_ADVICE}"

_TIE_RULES = "nearest", "convergent", "out"
# An accumulator is tried at this many widths that are too narrow.
_NARROW_WIDTHS = 6
# Mutants are tried up to this many weights in all, and each counts as this many more than it has.
_WEIGHT_BUDGET = 400_000
_COST_PER_MUTANT = 1000
# Mistakes with more mutants than this would fit almost anything in pairs.
_MAX_PAIRED_MUTANTS = 6


def matching_mistakes(
    mistakes: Sequence[Mistake], network: Network, codes: Codes, actual: Codes
) -> tuple[Mistake, ...]:
    """Return the first mistake, or else pair of them, that gives the `actual` answers to all of `codes`."""
    output_moduli = np.array([1 << q.width for q in network.output_formats])
    cost = sum(layer.weight_count for layer in network.layers) + _COST_PER_MUTANT
    for made, mutant in islice(_mutants(mistakes, network), _WEIGHT_BUDGET // cost + len(mistakes)):
        # A mutant may read the same bits in other formats, so codes count modulo their width.
        lows, moduli = np.array([(q.min_code, 1 << q.width) for q in mutant.input_formats]).T
        answers = Model(mutant)((codes - lows) % moduli + lows)
        if not ((answers - actual) % output_moduli).any():
            return made
    return ()


def _mutants(mistakes: Sequence[Mistake], network: Network) -> Iterator[tuple[tuple[Mistake, ...], Network]]:
    singles = [(mistake, list(mistake.variants(network))) for mistake in mistakes]
    for mistake, mutants in singles:
        for mutant in mutants:
            yield (mistake,), mutant
    pairable = [(mistake, mutants) for mistake, mutants in singles if 0 < len(mutants) <= _MAX_PAIRED_MUTANTS]
    for (first, mutants), (second, _) in combinations(pairable, 2):
        for mutant in mutants:
            for double in second.variants(mutant):
                yield (first, second), double


def _changed(layer: Any, **fields: Any) -> Any:
    """Copy a layer with new `fields`. Its weights and biases get whichever format holds them."""
    formats = {"weight_format": None, "bias_format": None} if isinstance(layer, Neurons) else {}
    return type(layer)(**asdict(layer) | formats | fields)


def _rebuilt(network: Network, layers: Iterable[Layer], formats: Sequence[Format] = ()) -> Network:
    input_formats = tuple(map(str, formats or network.input_formats))
    return Network(
        network.name, network.inputs, input_formats, tuple(layers), input_shape=network.input_shape
    )


def _in_layers(kind: type, mutation: Mutation) -> Mutator:
    """Apply a mutation to each layer of this `kind` alone, and then to all of them at once."""

    def mutants(network: Network) -> Iterator[Network]:
        choices = {}
        for index, layer in enumerate(network.layers):
            with suppress(HwnnError):  # No format may hold the mutant's numbers.
                replacements = (
                    list(mutation(layer, network.operand_formats(index))) if isinstance(layer, kind) else []
                )
                if replacements:
                    choices[index] = replacements
        edits = [{index: layers} for index, replacements in choices.items() for layers in replacements]
        if len(choices) > 1:
            edits += [dict(zip(choices, nth, strict=True)) for nth in zip(*choices.values(), strict=False)]
        for edit in edits:
            with suppress(HwnnError):
                yield _rebuilt(network, spliced(network.layers, edit))

    return mutants


def _with_fields(choices: Callable[[Any], Iterable[Fields]], kind: type = Neurons) -> Mutator:
    """Mutate layers by setting fields. `choices` gives the new fields of each of a layer's mutants."""
    return _in_layers(kind, lambda layer, _: [[_changed(layer, **fields)] for fields in choices(layer)])


def _other_comparison(layer: Neurons) -> Iterator[Fields]:
    step = layer.activation
    if isinstance(step, Step):
        flipped = replace(step, strict=not step.strict)
        if isinstance(layer, Recurrent):
            yield {"hold": not layer.hold}
            yield {"activation": flipped, "hold": False}
        else:
            yield {"activation": flipped}


def _other_rounding(modes: Sequence[str], layer: Neurons) -> Iterator[Fields]:
    if not isinstance(layer.activation, Step):
        yield from ({"rounding": mode} for mode in modes if mode != layer.rounding)


def _no_saturation(layer: Neurons) -> Iterator[Fields]:
    if not isinstance(layer.activation, Step):
        yield {"overflow": "wrap"}


def _unsigned_weights(layer: Neurons) -> Iterator[Fields]:
    q = layer.weight_q
    if q.signed:
        yield {"weights": layer.weight_codes % (1 << q.width) * q.step}


def _scaled_bias(factor: int, layer: Neurons) -> Iterator[Fields]:
    if any(layer.bias or ()):
        yield {"bias": np.array(layer.bias) * factor}


def _no_relu(layer: Neurons) -> Iterator[Fields]:
    if layer.activation == Relu():
        yield {"activation": Linear()}


def _unit_slope(layer: Neurons) -> Iterator[Fields]:
    if isinstance(layer.activation, Sigmoid):
        yield {"activation": Sigmoid()}


def _other_update_order(layer: Recurrent) -> list[Fields]:
    return [{"update": order} for order in ("synchronous", "asynchronous") if order != layer.update]


def _fewer_steps(layer: Recurrent) -> list[Fields]:
    return [{"steps": steps} for steps in range(1, min(layer.steps, 4))]


def _misread_inputs(signed: bool, network: Network) -> Iterator[Network]:
    """All inputs are read as `signed`, or not. The answer may then outgrow an output that needed no clamp."""
    formats = [Format(signed, q.integer_bits, q.fraction_bits) for q in network.input_formats]
    if any(q.signed != signed and q.width > 1 for q in network.input_formats):
        *rest, last = network.layers
        for layer in [last, _changed(last, overflow="wrap")] if isinstance(last, Dense) else [last]:
            with suppress(HwnnError):
                yield _rebuilt(network, [*rest, layer], formats)


def _reversed_inputs(network: Network) -> Iterator[Network]:
    first, *rest = network.layers
    if isinstance(first, Dense) and network.inputs > 1 and network.readers(0) == [0]:
        yield _rebuilt(network, [_changed(first, weights=np.fliplr(first.weights)), *rest])


def _product_fraction_bits(layer: Neurons, inputs: Sequence[Format]) -> int:
    return layer.weight_q.fraction_bits + max(q.fraction_bits for q in inputs)


def _wrapping_accumulator(signed: bool, layer: Dense, inputs: Sequence[Format]) -> Iterator[list[Layer]]:
    """The sum wraps in a register that is too narrow or is unsigned, before or after the bias is added."""
    fraction_bits = max(_product_fraction_bits(layer, inputs), layer.bias_q.fraction_bits)
    ends = np.array([(q.min_code * q.step, q.max_code * q.step) for q in inputs])
    largest_products = np.abs(np.array(layer.weights)[..., None] * ends).max(axis=2)
    largest_sums = largest_products.sum(axis=1) + np.abs(layer.bias or 0)
    enough = int(largest_sums.max() * 2.0**fraction_bits).bit_length() + 1
    widths = range(enough - 1, max(enough - _NARROW_WIDTHS - 1, 1), -1) if signed else [enough + 1]
    biases = [(layer.bias, None), (None, layer.bias)] if any(layer.bias or ()) else [(layer.bias, None)]
    for width in widths:
        if width > MAX_FORMAT_BITS:
            continue
        register = str(Format(signed, width - fraction_bits, fraction_bits))
        for early, late in biases:
            sums = _changed(layer, activation=Linear(), bias=early, output_format=register, overflow="wrap")
            yield [sums, _changed(layer, weights=np.eye(len(layer.weights)), bias=late)]


def _truncated_products(layer: Dense, inputs: Sequence[Format]) -> Iterator[list[Layer]]:
    """Each product loses its low bits before the sum."""
    neurons, count = np.shape(layer.weights)
    fraction_bits = max(q.fraction_bits for q in layer.output_formats)
    if 1 < count <= 16 and neurons <= 16 and fraction_bits < _product_fraction_bits(layer, inputs):
        products = _changed(
            layer,
            weights=np.vstack([np.diag(row) for row in layer.weights]),
            bias=None,
            activation=Linear(),
            output_format=f"Q{MAX_FORMAT_BITS - fraction_bits}.{fraction_bits}",
            rounding="down",
        )
        yield [products, _changed(layer, weights=np.kron(np.eye(neurons), np.ones(count)))]


def _unaligned_bias(layer: Dense, inputs: Sequence[Format]) -> Iterator[list[Layer]]:
    shift = _product_fraction_bits(layer, inputs) - layer.bias_q.fraction_bits
    if shift > 0 and any(layer.bias or ()):
        yield [_changed(layer, bias=np.array(layer.bias) / 2**shift)]


def _shifted_table(layer: Dense, inputs: Sequence[Format]) -> Iterator[list[Layer]]:
    """A table starts at the lowest value, but is addressed by the two's-complement code."""
    if isinstance(layer.activation, Sigmoid) and len(inputs) == 1:
        fields = {"activation": Linear(), "output_format": str(inputs[0]), "overflow": "wrap"}
        yield [_changed(layer, weights=[[1]], bias=[inputs[0].min_code * inputs[0].step], **fields), layer]


def _last_of_equals(layer: Winner, inputs: Sequence[Format]) -> Iterator[list[Layer]]:
    """A bias of less than a step, which grows with the index, gives each tie to the highest index."""
    fraction_bits = max(q.fraction_bits for q in inputs) + len(inputs).bit_length()
    bias: Any = np.arange(len(inputs)) * (-1 if layer.lowest else 1) / 2**fraction_bits
    identity: Any = np.eye(len(inputs))
    yield [Dense(identity, Linear(), bias, f"Q{MAX_FORMAT_BITS - fraction_bits}.{fraction_bits}"), layer]


def _unsigned_scores(layer: Winner, inputs: Sequence[Format]) -> Iterator[list[Layer]]:
    identity: Any = np.eye(len(inputs))
    formats = tuple(str(Format(False, q.integer_bits, q.fraction_bits)) for q in inputs)
    yield [Dense(identity, Linear(), None, formats, overflow="wrap"), layer]


# The simplest come first, as an output of few bits may fit several.
COMMON = (
    Mistake("tie", "Only sums that equal the threshold exactly are wrong. Check the task's rule for them, "
            "and your > or >=.", _with_fields(_other_comparison)),
    Mistake("tie", "Only values exactly half way between two steps are wrong. Check how the task rounds "
            "them, for both signs.", _with_fields(partial(_other_rounding, _TIE_RULES))),
    Mistake("tie", "Among equal scores the lowest index must win, but yours takes the highest.",
            _in_layers(Winner, _last_of_equals)),
    Mistake("truncation", "The low bits are dropped, not rounded. Add half an output step first, and shift "
            "with >>>: division rounds towards zero.",
            _with_fields(partial(_other_rounding, ("down", "in")))),
    Mistake("overflow", "A result beyond the output's range wraps round. Compare it with the limits while it "
            "still has all its bits, and saturate.",
            _with_fields(_no_saturation)),
    Mistake("signedness", UNSIGNED_INPUTS, partial(_misread_inputs, False)),
    Mistake("signedness", "Large inputs are read as negative. They are unsigned, so put a 0 above each "
            "before you make it signed.", partial(_misread_inputs, True)),
    Mistake("signedness", f"A negative sum is taken as a large positive one. {SIGNED_ADVICE}",
            _in_layers(Dense, partial(_wrapping_accumulator, False))),
    Mistake("signedness", f"Negative weights are read as positive. {SIGNED_ADVICE}",
            _with_fields(_unsigned_weights)),
    Mistake("signedness", f"Scores are compared as unsigned, so negative ones win. {SIGNED_ADVICE}",
            _in_layers(Winner, _unsigned_scores)),
    Mistake("signedness", "The table's halves are swapped. Address 0 is the input 0, and negative inputs "
            "fill the upper half.", _in_layers(Dense, _shifted_table)),
    Mistake("order", "The inputs are reversed: element 0 is in the lowest bits.", _reversed_inputs),
    Mistake("bias", "The bias has the wrong sign: a threshold t is a bias -t.",
            _with_fields(partial(_scaled_bias, -1))),
    Mistake("bias", "The bias is left out.", _with_fields(partial(_scaled_bias, 0))),
    Mistake("bias", "The products have more fraction bits than the bias. Shift it left to line them up.",
            _in_layers(Dense, _unaligned_bias)),
    Mistake("activation", "ReLU is missing: a negative sum must give 0.",
            _with_fields(_no_relu)),
    Mistake("activation", "The table is for a slope of 1; use your own.",
            _with_fields(_unit_slope)),
    Mistake("order", "The neurons update in the wrong way. In turn, each sees the new states of those before "
            "it; at once, all see the old states.",
            _with_fields(_other_update_order, Recurrent)),
    Mistake("steps", "It stops too soon. Go on until a whole step changes nothing, or the limit is reached.",
            _with_fields(_fewer_steps, Recurrent)),
    Mistake("truncation", "Each product loses its low bits before the sum. Add them exactly, and round once.",
            _in_layers(Dense, _truncated_products)),
    Mistake("overflow", "The sum wraps round, as its wire or register is too narrow. Work out the most and "
            "the least that it can be, and allow a sign bit.",
            _in_layers(Dense, partial(_wrapping_accumulator, True))),
)  # fmt: skip
