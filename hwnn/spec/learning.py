"""On-chip learning: the rule and its formats, and the layers that each rule can train.

docs/learning.md gives the arithmetic.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, get_args

import msgspec

from hwnn.errors import HwnnError, at
from hwnn.spec.activations import Activation, Linear, Relu, Sigmoid, Step, Tanh
from hwnn.spec.base import Description, binary_fraction, check_choice, finite, flag, whole
from hwnn.spec.feedback import Feedback
from hwnn.spec.formats import Format
from hwnn.spec.iterative import Recurrent
from hwnn.spec.kinds import Layer, Winner
from hwnn.spec.layers import Dense, Distance, Neurons, check_exact_sums
from hwnn.spec.spiking import SPIKE, Lif

Rule = Literal["perceptron", "delta", "backprop", "hebb", "competitive", "stdp"]
RULES: tuple[Rule, ...] = get_args(Rule)
# An activation's slope has this many more fraction bits than the output that it is computed from.
SLOPE_EXTRA_BITS = 2
# Each stochastic rounding uses a field of this many bits of the noise register.
NOISE_FIELD_BITS = 10
# The most steps that a Hopfield net can take if it learns.
MAX_RECALL_STEPS = 64
# The format of a sample's first element, which says whether to learn from it.
LEARN_FLAG = Format(False, 1, 0)
# The constants of the STDP rule: the most that each can be, and the fraction bits that all have.
_STDP_FACTORS = {"depression": 16, "pre_leak": 1, "post_leak": 1}
STDP_FACTOR_BITS = 16


class Learning(Description, frozen=True):
    """How a network goes on learning in hardware, one sample at a time. Only a learning core uses this.

    All layers must then have the same `weight_format` and `bias_format`, and each layer one `output_format`.
    `hwnn.learnable` chooses these formats and the fields below.

    Parameters
    ----------
    rule : {"perceptron", "delta", "backprop", "hebb", "competitive", "stdp"}
        The first three are supervised, and train dense layers. "hebb" trains a Hopfield net,
        "competitive" a distance layer before a lowest winner, and "stdp" the dense synapses of `Lif` neurons.
    rate : float
        The learning rate at power-up, which `rate_format` must hold exactly. Under "stdp", it is what a spike
        adds to its input's trace.
    rate_format : str, default "UQ1.11"
        The format of the learning rate's register.
    delta_format : str, default "Q2.14"
        The signed format of a delta: a neuron's error times the learning rate, or under "stdp" a trace.
    targets : (float, float), default (0, 1)
        For a network that ends in a winner, the scores that the wrong classes and the right one should have.
    learn_bias : bool, default True
        Whether a supervised rule changes the biases. The other rules never do.
    seed : int, default 0
        Seeds the noise for the stochastic rounding of each update.
    depression : float, default 0.875
        Under "stdp", what a neuron's spike adds to its trace, as a multiple of `rate`.
    pre_leak, post_leak : float, default 0.125 and 0.0625
        Under "stdp", the share of an input's trace, and of a neuron's, that is lost in each step.
    bounds : (float, float), default (0, 1)
        Under "stdp", the least and the greatest weight that an update can leave.
    """

    rule: Rule
    rate: float
    rate_format: str = "UQ1.11"
    delta_format: str = "Q2.14"
    targets: tuple[float, float] = (0, 1)
    learn_bias: bool = True
    seed: int = 0
    depression: float = 0.875
    pre_leak: float = 0.125
    post_leak: float = 0.0625
    bounds: tuple[float, float] = (0, 1)

    def __post_init__(self) -> None:
        check_choice("rule", self.rule, RULES)
        with at("rate"):
            self.rate_q.codes(finite("rate", self.rate))
        with at("delta_format"):
            if not self.delta_q.signed:
                raise HwnnError(f"{self.delta_q} is unsigned, but deltas have either sign; use Qm.n")
        if not isinstance(self.targets, Sequence) or len(self.targets) != 2:
            raise HwnnError("targets: give two scores, such as [0, 1]")
        self._set_fields(
            rate=float(self.rate),
            rate_format=str(self.rate_q),
            delta_format=str(self.delta_q),
            targets=tuple(finite("a target", target) for target in self.targets),
            learn_bias=flag("learn_bias", self.learn_bias),
            seed=whole("seed", self.seed, 0),
        )
        self._check_stdp_fields()

    def _check_stdp_fields(self) -> None:
        for key, most in _STDP_FACTORS.items():
            self._set_fields(**{key: binary_fraction(key, getattr(self, key), STDP_FACTOR_BITS, most)})
        is_pair = isinstance(self.bounds, Sequence) and len(self.bounds) == 2
        bounds = tuple(finite("a bound", bound) for bound in self.bounds) if is_pair else None
        if not bounds or bounds[0] >= bounds[1]:
            raise HwnnError("bounds: give the least weight and then a greater one, such as [0, 1]")
        self._set_fields(bounds=bounds)
        if self.rule == "stdp" and self.rate_q.signed:
            raise HwnnError(f"rate_format: {self.rate_q} is signed, but a trace is never negative; use UQm.n")

    @cached_property
    def rate_q(self) -> Format:
        """`rate_format`, parsed."""
        return Format.parse(self.rate_format)

    @cached_property
    def delta_q(self) -> Format:
        """`delta_format`, parsed."""
        return Format.parse(self.delta_format)

    @property
    def first_noise(self) -> int:
        """The 32-bit noise register at power-up, which is never zero."""
        return (self.seed + 1) * 0x9E3779B1 % (2**32 - 1) + 1

    @property
    def changes_biases(self) -> bool:
        """Whether an update changes the biases as well as the weights."""
        return self.learn_bias and self.is_supervised

    @property
    def is_supervised(self) -> bool:
        """Whether each sample comes with targets."""
        return self.rule not in ("hebb", "competitive", "stdp")

    def sample_formats(self, formats: Sequence[tuple[Format, ...]]) -> tuple[Format, ...]:
        """The formats of a learning core's input: the flag that says to learn, any targets, then the inputs.

        `formats` is `Network.formats`. A target is an answer that the network should give, so for a winner it
        is the class.
        """
        targets = formats[-1] if self.is_supervised else ()
        return (LEARN_FLAG, *targets, *formats[0])

    def check_layers(self, layers: Sequence[Layer], inputs: Sequence[Format]) -> None:
        """Raise `HwnnError` unless the rule can train `layers` on `inputs`, in the formats that they have."""
        check_kinds(self.rule, layers)
        check_exact_sums(layers, "learning")
        neurons = [layer for layer in layers if isinstance(layer, Neurons)]
        has_winner = isinstance(layers[-1], Winner)
        for key in "weight_format", "bias_format":
            if len({getattr(layer, key) for layer in neurons}) > 1:
                raise HwnnError(f"all layers of a network that learns need the same {key}; state one")
        for index, layer in enumerate(layers):
            if isinstance(layer, Neurons):
                with at(f"layers[{index}]"):
                    self._check_neurons(layer, is_last=layer is neurons[-1], has_winner=has_winner)
        if self.rule == "stdp":
            self._check_synapses(neurons[0], inputs)

    def _check_synapses(self, synapses: Neurons, inputs: Sequence[Format]) -> None:
        if set(inputs) != {SPIKE}:
            raise HwnnError(f"the stdp rule needs spikes as inputs; give the input_format {SPIKE}")
        with at("bounds"):
            synapses.weight_q.codes(self.bounds)

    def _check_neurons(self, layer: Neurons, *, is_last: bool, has_winner: bool) -> None:
        activation = layer.activation
        output_format = layer.output_formats[0]
        if len(set(layer.output_formats)) > 1:
            raise HwnnError("a network that learns needs one output_format for a whole layer")
        needs_slope = self.rule == "backprop" and isinstance(activation, Sigmoid | Tanh)
        if needs_slope and (layer.overflow == "wrap" or output_format.fraction_bits < 2):
            raise HwnnError(f"the slope of a {activation.kind} needs clamp, and 2 or more fraction bits")
        if is_last and has_winner and self.rule in ("delta", "backprop"):
            with at("targets"):
                output_format.codes(self.targets)


def check_kinds(rule: Rule, layers: Sequence[Layer]) -> None:
    """Raise unless the `rule` trains layers and activations of these kinds, in this order."""
    winner = layers[-1] if isinstance(layers[-1], Winner) else None
    body = layers[:-1] if winner else layers
    if rule == "competitive":
        if list(map(type, body)) != [Distance] or not winner or not winner.lowest or winner.scores:
            raise HwnnError(
                "the competitive rule needs a distance layer and then a lowest winner, without scores"
            )
    elif rule == "hebb":
        _check_hopfield(layers)
    elif rule == "stdp":
        _check_spiking(layers)
    elif not body or any(type(layer) is not Dense for layer in body) or (winner and winner != Winner()):
        raise HwnnError(f"the {rule} rule needs dense layers, and at most a plain winner after them")
    else:
        activations = [layer.activation for layer in body if isinstance(layer, Dense)]
        _check_activations(rule, activations, has_winner=winner is not None)


def _check_activations(rule: Rule, activations: Sequence[Activation], has_winner: bool) -> None:
    if rule == "delta" and activations[-1] != Linear():
        raise HwnnError("the delta rule needs a plain linear activation in the last layer")
    if rule == "perceptron" and not has_winner and not isinstance(activations[-1], Step):
        raise HwnnError("the perceptron rule needs a step activation, or else a winner after it")
    if rule != "backprop":
        return
    for index, activation in enumerate(activations):
        if isinstance(activation, Sigmoid | Tanh):
            activation = msgspec.structs.replace(activation, grid=None)
        if activation not in (Linear(), Relu(), Sigmoid(), Tanh()):
            raise HwnnError(
                f"layers[{index}]: back-propagation needs a plain linear, relu, sigmoid or tanh activation"
            )


def _check_spiking(layers: Sequence[Layer]) -> None:
    is_lateral = layers[0] in (Feedback(), Feedback(source=2))
    match layers[1:] if is_lateral else layers:
        case [Dense() as synapses, Lif(fires=True)] if synapses.activation == Linear():
            return
    raise HwnnError(
        "the stdp rule needs one linear dense layer and then lif neurons that fire; "
        "a feedback layer of one past output may come first, for lateral inhibition"
    )


def _check_hopfield(layers: Sequence[Layer]) -> None:
    layer = layers[0]
    if len(layers) > 1 or not isinstance(layer, Recurrent) or not isinstance(layer.activation, Step):
        raise HwnnError("Hebb's rule needs one recurrent layer of step neurons, and no other")
    if layer.update != "synchronous" or layer.hold or layer.settled or layer.energy:
        raise HwnnError("a Hopfield net that learns is synchronous, without hold, settled or energy")
    if layer.steps > MAX_RECALL_STEPS:
        raise HwnnError(f"a Hopfield net that learns takes at most {MAX_RECALL_STEPS} steps; lower steps")
