"""Preparing an ordinary network for on-chip learning.

It needs a rule, a learning rate, and formats that all its layers share, with headroom for the weights to
move.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from math import ceil, frexp, log2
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
    Readout,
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
from hwnn.spec.network import check_chain, learning_of

log = logging.getLogger(__name__)

# Operands of at most 16 bits take one DSP block on every family. A centre's offset is wider than it.
WEIGHT_BITS = 16
CENTRE_BITS = 14
DELTA_BITS = 14
RATE_BITS = 8
# A trace can hold the spikes of 2**this steps or more, and with its input's spike it fills a word of 16 bits.
_TRACE_HEADROOM_BITS = 3
_TRACE_BITS = 15
# Under STDP, the default rate is this share of the span of the bounds.
_STDP_RATE = 1 / 16
# The fewest integer bits of a weight, in general and under Hebb's rule.
_MIN_INTEGER_BITS = 4
_MIN_HEBB_INTEGER_BITS = 8
_FIXED_RATES = {"hebb": 1.0, "competitive": 0.25}
# The square of each activation's usual slope.
_GAINS: dict[type, float] = {Linear: 1, Relu: 0.5, Sigmoid: 1 / 16, Tanh: 0.6}
# About this share of a sample's error is corrected at once. Learning diverges above 2.
_CORRECTED_FRACTIONS = {"perceptron": 0.5, "delta": 0.25, "backprop": 0.5}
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
    """A copy of a network that can learn on the chip, with wider formats but the same weights.

    Parameters
    ----------
    network : Network
        If it already learns by `rule`, it is returned as it is, unless `rate` is given.
    rule : {"backprop", "delta", "perceptron", "hebb", "competitive", "stdp"}, optional
        By default, the network's own rule, or else the first that can train its layers.
    rate : float, optional
        The learning rate, which is rounded to a few bits. By default it is estimated from the layers' gains.
        Under "stdp" it is a sixteenth of the span of the bounds, which are 0 or powers of two.
    targets : (float, float), optional
        Before a winner, the scores that the wrong classes and the right one should have. By default they are
        the limits of a sigmoid or tanh, or else the scores that the network gives already.
    inputs : ndarray of int, shape (vectors, inputs), optional
        Typical input codes, from which the defaults are estimated. By default they are random.
    seed : int, default 0
        Seeds the noise that rounds each update.

    Returns
    -------
    Network

    Raises
    ------
    HwnnError
        If the rule cannot train the network's layers.
    """
    check_network(network)
    check_chain(network, "learning")
    check_exact_sums(network.layers, "learning")
    chosen = rule_for(network) if rule is None else checked_rule(rule)
    old = network.learning
    if old and old.rule == chosen:
        if rate is None:
            return network
        return replace(network, learning=replace(old, **_rate_fields(chosen, rate, network.layers)))
    with at(f"{network.name} cannot learn as it is"):
        network = _trainable_part(replace(network, learning=None), chosen)
        if chosen == "stdp":
            return _with_stdp(network, rate, seed)
        if inputs is None:
            low, high = code_limits(network.input_formats)
            inputs = np.random.default_rng(0).integers(low, high + 1, (_RANDOM_ROWS, len(low)))
        codes = [inputs, *Model(network).trace(inputs)]
        vectors = list(map(to_values, codes, network.formats))
        neurons = [layer for layer in network.layers if isinstance(layer, Neurons)]
        check_kinds(chosen, network.layers)
        if rate is None:
            rate = _default_rate(chosen, neurons, vectors)
        fields = _rate_fields(chosen, rate, neurons)
        layers = _widened(network.layers, chosen, network.input_formats, Format.parse(fields["delta_format"]))
        if isinstance(layers[-1], Winner) and chosen in ("delta", "backprop") and len(layers) > 1:
            fields["targets"] = _targets(layers[-2], vectors[-2], targets)
        return replace(network, layers=layers, learning=Learning(chosen, seed=seed, **fields))


def _with_stdp(network: Network, rate: float | None, seed: int) -> Network:
    check_kinds("stdp", network.layers)
    synapses = network.layers[-2]
    assert isinstance(synapses, Dense)
    plastic = np.array(synapses.weights)[:, : network.inputs]
    low = -(2.0 ** ceil(log2(-plastic.min()))) if plastic.min() < 0 else 0
    high = 2.0 ** ceil(log2(plastic.max())) if plastic.max() > 0 else 1
    fields = _rate_fields("stdp", (high - low) * _STDP_RATE if rate is None else rate, network.layers)
    held = _union([synapses.weight_q, Format.narrowest([low, high])])
    weight = _union([held, Format(held.signed, held.integer_bits, WEIGHT_BITS - held.integer_bits)])
    wider = replace(synapses, weight_format=str(weight), output_format=str(_union(synapses.output_formats)))
    learning = Learning("stdp", seed=seed, bounds=(low, high), **fields)
    return replace(network, layers=(*network.layers[:-2], wider, network.layers[-1]), learning=learning)


def widened_for(network: Network, architecture: Mapping[str, Any]) -> Network:
    """`network`, made `learnable` without any data if the `architecture` asks for a learning core."""
    if not architecture.get("learn") or not isinstance(network, Network) or network.learning:
        return network
    wider = learnable(network)
    learning = learning_of(wider)
    first = next(layer for layer in wider.layers if isinstance(layer, Neurons))
    log.info(
        "%s is widened to learn by the %s rule, with weights in %s and a rate of %.3g.",
        *(network.name, learning.rule, first.weight_format, learning.rate),
    )
    if len(wider.layers) < len(network.layers):
        log.info("The core lacks layers[%d] and any after it.", len(wider.layers))
    return wider


def checked_rule(rule: object) -> Rule:
    """The on-chip learning rule of this name, in any letter case. Otherwise raises `HwnnError`."""
    for known in RULES:
        if known == str(rule).strip().lower():
            return known
    raise HwnnError(f"the rule is {rule!r:.40}; hardware learns by {', '.join(RULES)}")


def rule_for(network: Network) -> Rule:
    """The network's own rule, or else the first that can train its layers. Otherwise raises `HwnnError`."""
    if network.learning:
        return network.learning.rule
    check_chain(network, "learning")
    for rule in "hebb", "competitive", "stdp", "backprop", "delta", "perceptron":
        with suppress(HwnnError):
            check_kinds(rule, _trainable_part(network, rule).layers)
            return rule
    kinds = (layer.activation.kind if type(layer) is Dense else layer.kind for layer in network.layers)
    raise HwnnError(
        f"{network.name} cannot learn: no rule trains its layers ({', '.join(kinds):.80}); "
        "give dense ones that are all plain linear, relu, sigmoid or tanh, or that end in linear, step "
        "or a winner; or distance units and a lowest winner; or one Hopfield layer; "
        "or one linear dense layer and lif neurons"
    )


def _trainable_part(network: Network, rule: Rule) -> Network:
    """Without what a learning core lacks: a read-out, a winner's class, and a Hopfield net's other modes."""
    first, *rest = network.layers
    readouts = [index for index, layer in enumerate(rest, 1) if isinstance(layer, Readout)]
    if rule == "stdp" and readouts:
        return replace(network, layers=network.layers[: readouts[0]], classes=None, labels=None)
    if rule == "competitive" and len(rest) > 1 and isinstance(rest[0], Winner):
        return replace(network, layers=(first, Winner(rest[0].lowest)), classes=None, labels=None)
    if rule == "hebb" and isinstance(first, Recurrent):
        plain = replace(first, update="synchronous", hold=False, steps=min(first.steps, MAX_RECALL_STEPS))
        return replace(network, layers=(plain, *rest))
    return network


def _default_rate(rule: Rule, layers: Sequence[Neurons], vectors: Sequence[Array]) -> float:
    """A rate from how far a rate of 1 would move the outputs: the inputs' energy times later gains."""
    if rule in _FIXED_RATES:
        return _FIXED_RATES[rule]
    effect = 0.0
    gain = 1.0
    for layer, inputs in reversed(list(zip(layers, vectors, strict=False))):
        gain *= _GAINS.get(type(layer.activation), 1)
        effect += gain * (float(np.square(inputs).sum(axis=1).mean()) + 1)
        if rule != "backprop":  # Only the last layer learns.
            break
        gain *= float(np.linalg.norm(layer.weights, 2)) ** 2
    return _CORRECTED_FRACTIONS[rule] / effect


def _rate_fields(rule: Rule, rate: float, layers: Sequence[Layer]) -> dict[str, Any]:
    """The nearest rate of a few bits, in a format that holds twice as much, and the deltas' format."""
    if not 2.0**-40 <= finite("the rate", rate) <= 2.0**20:
        raise HwnnError(f"the rate is {rate!r:.40}; give a number above 0, such as 0.1")
    top = frexp(rate)[1] + 1
    fmt = Format(False, top, RATE_BITS - top)
    rate = round(rate / fmt.step) * fmt.step
    # Where errors are only 0 and 1 either way, a delta is just the rate.
    magnitude_bits = DELTA_BITS - 1 if rule in ("delta", "backprop") else RATE_BITS
    delta = Format(True, top + 1, magnitude_bits - top)
    if rule == "stdp":
        integer_bits = top + _TRACE_HEADROOM_BITS
        delta = Format(True, integer_bits + 1, _TRACE_BITS - integer_bits)
    if rule == "hebb" and isinstance(layers[0], Neurons):
        fmt = Format.narrowest([rate])
        state = layers[0].output_formats[0]
        integer_bits = fmt.integer_bits + state.integer_bits + (not state.signed)
        delta = Format(True, integer_bits, fmt.fraction_bits + state.fraction_bits)
    return {"rate": rate, "rate_format": str(fmt), "delta_format": str(delta)}


def _union(formats: Iterable[Format], *, signed: bool = False) -> Format:
    """The narrowest format that holds every value of all `formats`."""
    distinct = set(formats)
    signed = signed or any(fmt.signed for fmt in distinct)
    integer_bits = max(fmt.integer_bits + (signed and not fmt.signed) for fmt in distinct)
    return Format(signed, integer_bits, max(fmt.fraction_bits for fmt in distinct))


def _widened(layers: Sequence[Layer], rule: Rule, inputs: Sequence[Format], delta: Format) -> tuple[Any, ...]:
    """`layers` with one weight format, one bias format, and one output format per layer."""
    neurons = [layer for layer in layers if isinstance(layer, Neurons)]
    min_integer_bits = _MIN_HEBB_INTEGER_BITS if rule == "hebb" else _MIN_INTEGER_BITS

    def with_headroom(formats: Iterable[Format], values: Iterable[Any]) -> Format:
        stated = _union(formats, signed=True)
        largest = max(np.abs(array).max() for array in values)
        integer_bits = max(stated.integer_bits, frexp(largest)[1] + 2, min_integer_bits)
        wanted = WEIGHT_BITS - integer_bits
        if rule == "hebb":
            wanted = delta.fraction_bits + neurons[0].output_formats[0].fraction_bits
        return Format(True, integer_bits, max(stated.fraction_bits, wanted))

    bias = _union(layer.bias_q for layer in neurons)
    if rule == "competitive":  # A centre stays among the inputs.
        held = _union([*inputs, neurons[0].weight_q])
        weight = _union([held, Format(held.signed, held.integer_bits, CENTRE_BITS - held.integer_bits)])
    else:
        weight = with_headroom((layer.weight_q for layer in neurons), (layer.weights for layer in neurons))
    if rule not in _FIXED_RATES:
        bias = with_headroom([bias], (layer.bias for layer in neurons))

    def wider(layer: Neurons) -> Neurons:
        fmt = _union(layer.output_formats)
        if rule == "backprop" and isinstance(layer.activation, Sigmoid | Tanh):
            fmt = Format(fmt.signed, fmt.integer_bits, max(fmt.fraction_bits, 2))
        return replace(layer, weight_format=str(weight), bias_format=str(bias), output_format=str(fmt))

    return tuple(wider(layer) if isinstance(layer, Neurons) else layer for layer in layers)


def _targets(layer: Neurons, scores: Array, given: tuple[float, float] | None) -> tuple[float, ...]:
    """Scores at which the network already is, so that learning does not begin by undoing it."""
    fmt = layer.output_formats[0]
    ordered = np.sort(scores, axis=1)
    if given is None and isinstance(layer.activation, Sigmoid | Tanh):
        given = layer.activation.floor, 1
    low, high = to_codes(given or (ordered[:, :-1].mean(), ordered[:, -1].mean()), [fmt])
    if low == high:
        low, high = to_codes((0, max(fmt.step, 1)), [fmt])
    return float(low * fmt.step), float(high * fmt.step)
