"""Cutting a network into the stages of an event-driven core."""

import math
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from hwnn.errors import HwnnError
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.spec import (
    AveragePool,
    Conv,
    DeltaEncoder,
    Dense,
    Feedback,
    Layer,
    Lif,
    Network,
    Readout,
    Repeat,
    Scale,
    Spiking,
    TensorType,
    Winner,
)
from hwnn.spec.network import check_chain, composed
from hwnn.spec.spiking import Encoder


class Site(NamedTuple):
    """A `layer` that is, or is part of, layer `index` of a network, and its place there.

    Attributes
    ----------
    operand, output : TensorType
    steps : int
        The vectors that it takes per answer.
    period : int or None
        The steps after which it returns to rest.
    tensor : int or None
        The index of its operand among the network's tensors, unless that is inside a `Spiking` layer.
    is_last : bool
        Whether it gives the outputs of layer `index`.
    """

    layer: Layer
    index: int  # type: ignore[assignment]
    operand: TensorType
    output: TensorType
    steps: int
    period: int | None
    tensor: int | None
    is_last: bool


@dataclass(frozen=True)
class Group:
    """The layers of one population. Any may be missing. Without `synapses`, each input feeds one neuron.

    Attributes
    ----------
    first : Site
        The layer whose operand the population takes.
    pools : tuple of Site
        Average pools, which only change an event's address.
    synapses, neurons, readout : Site or None
    """

    first: Site
    pools: tuple[Site, ...] = ()
    synapses: Site | None = None
    neurons: Site | None = None
    readout: Site | None = None

    @property
    def sites(self) -> list[Site]:
        return [site for site in (*self.pools, self.synapses, self.neurons, self.readout) if site]

    @property
    def pooled(self) -> TensorType:
        """What the synapses take."""
        return self.pools[-1].output if self.pools else self.first.operand

    @property
    def output(self) -> TensorType:
        return self.sites[-1].output if self.sites else self.first.operand

    @property
    def period(self) -> int | None:
        """The time steps after which it reads out or returns to rest, if it does."""
        if self.readout:
            return self.readout.layer.rate.consumed
        return self.neurons.period if self.neurons else None

    @property
    def layers(self) -> range:
        """The layers of the network whose outputs it completes."""
        indices = [site.index for site in self.sites if site.is_last]
        return range(indices[0], indices[-1] + 1) if indices else range(0)


def group_layers(network: Network) -> list[Group | Site]:
    """Return the populations, and the encoders, repeats and delay lines between them, but no final winner.

    Raises `HwnnError` if an event-driven core cannot run some layer.
    """
    check_chain(network, "an event-driven core")
    sites = deque(_sites(network))
    fed_back = {layer.source_among(network.layers) for layer in network.layers if isinstance(layer, Feedback)}
    last = len(network.layers) - 1
    if last in fed_back and isinstance(network.layers[last], Winner):
        raise _refusal(last, "cannot feed back a winner; give the feedback layer an earlier source")
    groups: list[Group | Site] = []
    while sites:
        if isinstance(sites[0].layer, Encoder | Repeat | Feedback):
            groups.append(sites.popleft())
        else:
            groups.append(_take_group(sites, fed_back))
    if not groups or isinstance(groups[-1], Site):
        # Only a population gives its events by rising address.
        tensor = len(network.layers) - isinstance(network.layers[-1], Winner)
        types = network.tensors[tensor]
        steps = network.vector_counts[tensor]
        groups.append(Group(Site(network.layers[-1], tensor, types, types, steps, None, tensor, False)))
    return groups


def runs_on_events(network: Network) -> bool:
    """Whether the network has spiking layers, and an event-driven core can run all of its layers."""
    if network.is_spiking or any(isinstance(layer, Spiking) for layer in network.layers):
        with suppress(HwnnError):
            return bool(group_layers(network))
    return False


def _sites(network: Network) -> list[Site]:
    sites = []
    for index, layer in enumerate(network.layers):
        if isinstance(layer, Winner) and index == len(network.layers) - 1:
            break
        steps = network.vector_counts[index]
        if not isinstance(layer, Spiking):
            operand, output = network.tensors[index : index + 2]
            sites.append(Site(layer, index, operand, output, steps, network.periods[index], index, True))
            continue
        inner = composed(network, index)
        for site in _sites(inner):
            tensor = None if site.index else index
            is_last = site.index == len(inner.layers) - 1
            sites.append(site._replace(index=index, steps=steps * site.steps, tensor=tensor, is_last=is_last))
    return sites


def _take_group(sites: deque[Site], fed_back: set[int | None]) -> Group:
    """Remove the layers of one population from the front of `sites`. One that is `fed_back` ends it."""
    first = sites[0]
    taken: list[Site] = []

    def take(*kinds: type) -> Site | None:
        is_closed = bool(taken) and taken[-1].is_last and taken[-1].index in fed_back
        if is_closed or not sites or not isinstance(sites[0].layer, kinds):
            return None
        taken.append(sites.popleft())
        return taken[-1]

    pools = tuple(iter(lambda: take(AveragePool), None))
    group = Group(first, pools, take(Dense, Conv, Scale), take(Lif, DeltaEncoder), take(Readout))
    if not taken:
        raise _refusal(first.index, f"cannot run a {first.layer.kind} layer here; remove it")
    for pool in pools:
        _check_pool(pool)
    synapses = group.synapses
    if synapses and isinstance(synapses.layer, Conv) and synapses.layer.pad_value:
        raise _refusal(synapses.index, "pads with zeros only; leave out pad_value")
    return group


def _check_pool(site: Site) -> None:
    """An event passes through a pool by itself, so no mean may be rounded or saturated."""
    layer = site.layer
    assert isinstance(layer, AveragePool)
    size = layer.window_size(site.operand.shape)
    axes = layer.geometry(site.operand.shape).axes
    if size.bit_count() > 1 or any(axis.stride != axis.kernel or axis.is_padded for axis in axes):
        raise _refusal(
            site.index, "pools only windows that lie side by side and hold 2, 4, 8 ... values; use a conv"
        )
    inputs = ValueRange.of(site.operand.formats)
    bits = inputs.fraction_bits + int(math.log2(size))
    means = ValueRange(inputs.low * size, inputs.high * size, bits)
    if not all(means.is_held_by(fmt) for fmt in set(site.output.formats)):
        exact = f"{'Q' if means.low < 0 else 'UQ'}{means.width - bits}.{bits}"
        raise _refusal(site.index, f"rounds no mean; give the pool the output_format {exact}")


def _refusal(index: int, reason: str) -> HwnnError:
    return HwnnError(f"layers[{index}]: an event-driven core {reason}, or choose another arch")
