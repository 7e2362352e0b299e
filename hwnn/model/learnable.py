"""Making an ordinary network one that can learn: shared formats with room to move, a rule and a rate."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from math import frexp
from typing import Any

import numpy as np
from msgspec.structs import replace

from hwnn.errors import HwnnError, at
from hwnn.model.network import Model
from hwnn.model.rounding import Array, to_codes, to_values
from hwnn.spec import (
    Dense,
    Format,
    Layer,
    Learning,
    Linear,
    Network,
    Neurons,
    Recurrent,
    Relu,
    Sigmoid,
    Tanh,
    Winner,
    check_network,
    code_limits,
)
from hwnn.spec.base import finite
from hwnn.spec.layers import check_exact_sums
from hwnn.spec.learning import MAX_RECALL_STEPS, RULES, Rule, check_kinds

# Operands of at most 16 bits take one DSP block on every family. A centre's offset is wider than it.
WEIGHT_BITS, CENTRE_BITS, DELTA_BITS, RATE_BITS = 16, 14, 14, 8
_LEAST_INTEGER_BITS, _LEAST_HEBB_BITS = 4, 8
_FIXED_RATES = {"hebb": 1.0, "competitive": 0.25}
# The square of each activation's usual slope.
_GAINS: dict[type, float] = {Linear: 1, Relu: 0.5, Sigmoid: 1 / 16, Tanh: 0.6}
# About this share of a sample's error is corrected at once. Learning diverges above 2.
_SHARES = {"perceptron": 0.5, "delta": 0.25, "backprop": 0.5}
_RANDOM_ROWS = 256


def learnable(
    network: Network,
    rule: str | None = None,
    *,
    rate: float | None = None,
    targets: tuple[float, float] | None = None,
    inputs: Array | None = None,
    seed: int = 0,
) -> Network:
    """`network` with a `learning`, and with formats widened to suit it. Its weights keep their values.

    One that already learns by the `rule` is returned as it is, unless a `rate` is given. What is left out is
    judged from the layers, and from their outputs for rows of typical `inputs` codes or else random ones.
    """
    check_network(network)
    check_exact_sums(network.layers, "learning")
    chosen = rule_for(network) if rule is None else checked_rule(rule)
    if (old := network.learning) and old.rule == chosen:
        if rate is None:
            return network
        return replace(network, learning=replace(old, **_rate_fields(chosen, rate, network.layers)))
    with at(f"{network.name} cannot learn as it is"):
        network = _core_of(replace(network, learning=None), chosen)
        if inputs is None:
            low, high = code_limits(network.input_formats)
            inputs = np.random.default_rng(0).integers(low, high + 1, (_RANDOM_ROWS, len(low)))
        codes = [inputs, *Model(network).trace(inputs)]
        vectors = [to_values(*each) for each in zip(codes, network.formats, strict=True)]
        neurons = [layer for layer in network.layers if isinstance(layer, Neurons)]
        check_kinds(chosen, network.layers)
        fields = _rate_fields(
            chosen, _usual_rate(chosen, neurons, vectors) if rate is None else rate, neurons
        )
        layers = _widened(network.layers, chosen, network.input_formats, Format.parse(fields["delta_format"]))
        if isinstance(layers[-1], Winner) and chosen in ("delta", "backprop") and len(layers) > 1:
            fields["targets"] = _targets(layers[-2], vectors[-2], targets)
        return replace(network, layers=layers, learning=Learning(chosen, seed=seed, **fields))


def checked_rule(rule: object) -> Rule:
    for each in RULES:
        if each == str(rule).strip().lower():
            return each
    raise HwnnError(f"the rule is {rule!r:.40}; hardware learns by {', '.join(RULES)}")


def rule_for(network: Network) -> Rule:
    if network.learning:
        return network.learning.rule
    for rule in "hebb", "competitive", "backprop", "delta", "perceptron":
        with suppress(HwnnError):
            check_kinds(rule, _core_of(network, rule).layers)
            return rule
    kinds = (each.activation.kind if type(each) is Dense else type(each).__name__ for each in network.layers)
    raise HwnnError(
        f"{network.name} cannot learn: no rule trains its layers ({', '.join(kinds).lower():.80}); "
        "give dense ones that are all plain linear, relu, sigmoid or tanh, or that end in linear, step "
        "or a winner; or distance units and a lowest winner; or one Hopfield layer"
    )


def _core_of(network: Network, rule: Rule) -> Network:
    """Without what a learning core lacks: layers that name the winner, and a Hopfield net's other modes."""
    first, *rest = network.layers
    if rule == "competitive" and len(rest) > 1 and isinstance(rest[0], Winner):
        return replace(network, layers=(first, Winner(rest[0].lowest)), classes=None, labels=None)
    if rule == "hebb" and isinstance(first, Recurrent):
        plain = replace(first, update="synchronous", hold=False, steps=min(first.steps, MAX_RECALL_STEPS))
        return replace(network, layers=(plain, *rest))
    return network


def _usual_rate(rule: Rule, layers: Sequence[Neurons], vectors: Sequence[Array]) -> float:
    """From how far a unit rate would move the outputs: the inputs' energy, and each later layer's gain."""
    if rule in _FIXED_RATES:
        return _FIXED_RATES[rule]
    effect, gain = 0.0, 1.0
    for layer, inputs in reversed(list(zip(layers, vectors, strict=False))):
        gain *= _GAINS.get(type(layer.activation), 1)
        effect += gain * (float(np.square(inputs).sum(axis=1).mean()) + 1)
        gain *= float(np.linalg.norm(layer.weights, 2)) ** 2 * (rule == "backprop")
    return _SHARES[rule] / effect


def _rate_fields(rule: Rule, rate: float, layers: Sequence[Layer]) -> dict[str, Any]:
    """The nearest rate of a few bits, in a format that holds twice as much, and the deltas' format."""
    if not 2.0**-40 <= finite("the rate", rate) <= 2.0**20:
        raise HwnnError(f"the rate is {rate!r:.40}; give a number above 0, such as 0.1")
    top = frexp(rate)[1] + 1
    stored = Format(False, top, RATE_BITS - top)
    rate = round(rate / stored.step) * stored.step
    # Where errors are only 0 and 1 either way, a delta is just the rate.
    delta = Format(True, top + 1, (DELTA_BITS - 1 if rule in ("delta", "backprop") else RATE_BITS) - top)
    if rule == "hebb" and isinstance(layers[0], Neurons):
        stored, state = Format.narrowest([rate]), layers[0].output_formats[0]
        whole_bits = stored.integer_bits + state.integer_bits + (not state.signed)
        delta = Format(True, whole_bits, stored.fraction_bits + state.fraction_bits)
    return {"rate": rate, "rate_format": str(stored), "delta_format": str(delta)}


def _union(formats: Iterable[Format], *, signed: bool = False) -> Format:
    distinct = set(formats)
    signed = signed or any(each.signed for each in distinct)
    integer_bits = max(each.integer_bits + (signed and not each.signed) for each in distinct)
    return Format(signed, integer_bits, max(each.fraction_bits for each in distinct))


def _widened(layers: Sequence[Layer], rule: Rule, inputs: Sequence[Format], delta: Format) -> tuple[Any, ...]:
    neurons = [layer for layer in layers if isinstance(layer, Neurons)]

    least = _LEAST_HEBB_BITS if rule == "hebb" else _LEAST_INTEGER_BITS

    def roomy(formats: Iterable[Format], values: Iterable[Any]) -> Format:
        stated, largest = _union(formats, signed=True), max(np.abs(each).max() for each in values)
        whole_bits = max(stated.integer_bits, frexp(largest)[1] + 2, least)
        wanted = WEIGHT_BITS - whole_bits
        if rule == "hebb":
            wanted = delta.fraction_bits + neurons[0].output_formats[0].fraction_bits
        return Format(True, whole_bits, max(stated.fraction_bits, wanted))

    bias = _union(each.bias_q for each in neurons)
    if rule == "competitive":  # A centre stays among the inputs.
        held = _union([*inputs, neurons[0].weight_q])
        weight = _union([held, Format(held.signed, held.integer_bits, CENTRE_BITS - held.integer_bits)])
    else:
        weight = roomy((each.weight_q for each in neurons), (each.weights for each in neurons))
    if rule not in _FIXED_RATES:
        bias = roomy([bias], (each.bias for each in neurons))

    def wider(layer: Neurons) -> Neurons:
        stored = _union(layer.output_formats)
        if rule == "backprop" and isinstance(layer.activation, Sigmoid | Tanh):
            stored = Format(stored.signed, stored.integer_bits, max(stored.fraction_bits, 2))
        return replace(layer, weight_format=str(weight), bias_format=str(bias), output_format=str(stored))

    return tuple(wider(layer) if isinstance(layer, Neurons) else layer for layer in layers)


def _targets(layer: Neurons, scores: Array, given: tuple[float, float] | None) -> tuple[float, ...]:
    """Scores at which the network already is, so that learning does not begin by undoing it."""
    stored, ordered = layer.output_formats[0], np.sort(scores, axis=1)
    if given is None and isinstance(layer.activation, Sigmoid | Tanh):
        given = layer.activation.floor, 1
    low, high = to_codes(given or (ordered[:, :-1].mean(), ordered[:, -1].mean()), [stored])
    if low == high:
        low, high = to_codes((0, max(stored.step, 1)), [stored])
    return float(low * stored.step), float(high * stored.step)
