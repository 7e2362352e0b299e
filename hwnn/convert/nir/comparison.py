"""Comparing a fixed-point network with the floating-point run of a NIR graph, on the same recordings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.convert.nir.graph import NirGraph
from hwnn.convert.nir.linearisation import input_layout
from hwnn.convert.nir.recordings import Batch
from hwnn.convert.nir.reference import Reference
from hwnn.convert.result import SpikeAgreement
from hwnn.errors import HwnnError
from hwnn.model import Model, to_codes
from hwnn.model.feedback import StateMachine
from hwnn.spec import Network
from hwnn.train.arrays import Reals


class Probe(NamedTuple):
    """Where a network holds a node's value: the index into its `tensors`, and each element's position."""

    tensor: int
    positions: NDArray[np.intp]


class _Trace(NamedTuple):
    """What the graph gave for a batch: each step's `outputs`, and its `spikes`, packed into bytes."""

    batch: Batch
    outputs: Reals
    spikes: list[NDArray[np.uint8]]


@dataclass
class Differences:
    """How a network differed from the graph.

    Attributes
    ----------
    changed_classes, near_ties : int
        The recordings in which another output has the largest sum, and those of them that were near ties.
    spikes, output_spikes : int
        The spike bits that differ, of all neurons and of the outputs.
    max_error, squared_error : float
        The largest error of an output, and the sum of their squares.
    """

    changed_classes: int = 0
    near_ties: int = 0
    spikes: int = 0
    output_spikes: int = 0
    max_error: float = 0
    squared_error: float = 0


class GraphComparison:
    """The graph's run on `batches`, which networks are then compared with.

    With `by_class` a network is judged by its classes alone. Otherwise it is by every spike and output.
    Any rounding moves spikes, and so decides a near tie between counts of them. Up to the share `tie_share`
    of the recordings may change class in that way, and count as agreeing.

    Attributes
    ----------
    peaks : dict
        As for `Reference`.
    recordings : int
    classes : ndarray
        For each recording, the output with the largest sum.
    is_silent : bool
        Whether every output was 0 throughout.
    """

    def __init__(
        self, graph: NirGraph, batches: Sequence[Batch], *, by_class: bool = False, tie_share: float = 0
    ) -> None:
        self._graph = graph
        self._by_class = by_class
        self._tie_share = tie_share
        self._firing = [node.name for node in graph.populations if node.fires]
        reference = Reference(graph)
        with np.errstate(over="ignore", invalid="ignore"):
            self._traces = [self._trace(reference, batch) for batch in batches]
        self.peaks = reference.peaks
        for name, peak in self.peaks.items():
            if not peak < 2.0**48:
                raise HwnnError(
                    f"node {name!r:.60}: its potentials grow without bound; check --dt and its weights"
                )
        outputs = [trace.outputs for trace in self._traces]
        self.recordings = sum(map(len, batches))
        self.classes = np.concatenate([each.sum(axis=0).argmax(axis=0) for each in outputs])
        self.is_silent = not any(each.any() for each in outputs)
        self._span = max(max(each.max(), 0) for each in outputs) - min(min(each.min(), 0) for each in outputs)
        self._output_values = sum(each.size for each in outputs)
        self._gives_spikes = all(self._is_spikes(name) for name in graph.outputs)
        self._output_spikes = sum(int(np.count_nonzero(each)) for each in outputs)
        self._spikes = sum(_count_bits(step) for trace in self._traces for step in trace.spikes)
        neurons = sum(graph.nodes[name].size for name in self._firing)
        self._spike_bits = neurons * sum(batch.shape[0] * batch.shape[1] for batch in batches)

    def _is_spikes(self, name: str) -> bool:
        node = self._graph.nodes[name]
        while not node.parameters and len(node.inputs) == 1:
            node = self._graph.nodes[node.inputs[0]]
        return node.fires

    def _trace(self, reference: Reference, batch: Batch) -> _Trace:
        order = np.concatenate(list(input_layout(self._graph).positions.values()))
        outputs = []
        spikes = []
        for values in reference.run(batch[:, :, order]):
            outputs.append(np.vstack([values[name] for name in self._graph.outputs]))
            spikes.append(self._packed(values))
        return _Trace(batch, np.stack(outputs), spikes)

    def _packed(self, values: Mapping[str, Any]) -> NDArray[np.uint8]:
        bits = [values[name].ravel() != 0 for name in self._firing]
        return np.packbits(np.concatenate([np.zeros(0, bool), *bits]))

    def differences(
        self, network: Network, probes: Mapping[str, Probe], limit: float = np.inf
    ) -> Differences:
        """Run a network that answers in every step. It stops early once its `loss` is above `limit`."""
        found = Differences()
        for trace in self._traces:
            sums: Any = 0
            steps = zip(self._run(network, probes, trace.batch), trace.outputs, trace.spikes, strict=True)
            for values, expected, spikes in steps:
                outputs = np.vstack([values[name] for name in self._graph.outputs])
                sums = sums + outputs
                errors = abs(outputs - expected)
                found.spikes += _count_bits(self._packed(values) ^ spikes)
                found.output_spikes += int(np.count_nonzero(errors))
                found.max_error = max(found.max_error, float(errors.max()))
                found.squared_error += float(np.square(errors).sum())
                if self.loss(found) > limit:
                    return found
            _compare_classes(sums, trace.outputs.sum(axis=0), found)
        return found

    def _run(self, network: Network, probes: Mapping[str, Probe], batch: Batch) -> Iterator[dict[str, Any]]:
        machine = StateMachine(network, Model(network).layers)
        steps = np.array([[fmt.step] for fmt in network.output_formats])
        for blocks in machine.from_rest(np.moveaxis(input_codes(network, batch), 0, -1)):
            values = {name: blocks[tensor][positions] for name, (tensor, positions) in probes.items()}
            for name in self._graph.outputs:
                values[name] = values[name] * steps[probes[name].positions]
            yield values

    def loss(self, found: Differences) -> float:
        """The share of classes that changed; or the larger of the spikes' error and the outputs'."""
        if self._by_class:
            return (found.changed_classes - self.forgiven_ties(found)) / self.recordings
        if self._gives_spikes:
            output_loss = found.output_spikes / max(self._output_spikes, 1)
        elif self._firing:  # One spike too early is a large error for one step, so the mean must serve.
            output_loss = (found.squared_error / self._output_values) ** 0.5 / (self._span or 1)
        else:
            output_loss = found.max_error / (self._span or 1)
        return min(float(max(found.spikes / max(self._spikes, 1), output_loss)), 1.0)

    def forgiven_ties(self, found: Differences) -> int:
        """The recordings whose class changed, but which count as agreeing."""
        if not (self._by_class and self._gives_spikes):
            return 0
        return min(found.near_ties, int(self._tie_share * self.recordings))

    def spike_agreement(self, found: Differences) -> SpikeAgreement | None:
        """The counts of spike bits, if any neuron can fire."""
        return SpikeAgreement(self._spike_bits, self._spikes, found.spikes) if self._firing else None

    def max_error(self, found: Differences) -> float | None:
        """The largest error of an output, unless the outputs are spikes or classes."""
        return None if self._gives_spikes or self._by_class else found.max_error


def input_codes(network: Network, batch: Batch) -> NDArray[Any]:
    """The codes nearest to a batch's values."""
    formats = network.input_formats
    fmt = formats[0]
    if len(set(formats)) == 1 and batch.dtype == np.uint8 and fmt.step == 1:  # Counts of events, quickly.
        return np.minimum(batch, min(fmt.max_code, 255))
    return to_codes(batch, formats)


def _compare_classes(actual: Reals, expected: Reals, found: Differences) -> None:
    """In a near tie, the lead is within the highest count's Poisson noise, and a quarter of that count."""
    winners = actual.argmax(axis=0)
    highest = expected.max(axis=0)
    leads = highest - expected[winners, np.arange(len(winners))]
    is_changed = winners != expected.argmax(axis=0)
    found.changed_classes += int(is_changed.sum())
    found.near_ties += int((is_changed & (leads**2 <= highest) & (leads <= highest / 4)).sum())


def _count_bits(packed: NDArray[np.uint8]) -> int:
    return int(np.bitwise_count(packed).sum())
