"""The search for the narrowest formats in which a NIR graph keeps its answers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hwnn.convert.nir.comparison import Differences, GraphComparison, Probe
from hwnn.convert.nir.graph import NirGraph
from hwnn.convert.nir.linearisation import linearise
from hwnn.convert.nir.quantisation import SpikingPrecision, quantise
from hwnn.convert.nir.recordings import network_shape
from hwnn.spec import Format, Network
from hwnn.spec.spiking import SPIKE

_WIDTHS = 4, 5, 6, 7, 8, 10, 12, 14, 16, 18, 20, 24, 28, 32
# The ranges to try for the potentials of firing neurons, in thresholds.
_RANGES = 16, 64
# Inputs that are not short binary fractions get at least this many bits.
_MIN_INPUT_BITS = 8


class Candidate(NamedTuple):
    """A `network` that answers in every step, and how it differed from the graph."""

    network: Network
    differences: Differences
    loss: float


@dataclass(frozen=True)
class GraphInputs:
    """The inputs' `format`. Unless it `is_fixed`, a narrow network keeps only its leading bits."""

    format: Format
    is_fixed: bool
    holds_counts: bool = False

    def format_for(self, bits: int) -> Format:
        fmt = self.format
        dropped = 0 if self.is_fixed else max(fmt.width - max(bits, _MIN_INPUT_BITS), 0)
        return Format(fmt.signed, fmt.integer_bits, fmt.fraction_bits - dropped)


class FormatSearch:
    """Builds networks for a graph, and compares them. `margin` is as for `SpikingPrecision`."""

    def __init__(self, graph: NirGraph, inputs: GraphInputs, name: str, margin: float) -> None:
        self._graph = graph
        self._inputs = inputs
        self._name = name
        self._margin = margin
        self._stages = linearise(graph, inputs.format == SPIKE)

    def with_bits(self, comparison: GraphComparison, bits: int) -> Candidate:
        """The network whose weights have so many `bits`."""
        return self._candidate(
            comparison, SpikingPrecision(bits, self._margin), self._inputs.format_for(bits)
        )

    def narrowest(self, comparison: GraphComparison, limit: float, *, may_saturate: bool) -> Candidate:
        """The first network within the `limit` on the loss, or else the widest.

        If it `may_saturate`, its potentials and counts of events are then narrowed within that limit.
        """
        for bits in _WIDTHS:
            precision = SpikingPrecision(bits, self._margin)
            fmt = self._inputs.format_for(bits)
            best = self._candidate(comparison, precision, fmt, math.inf if bits == _WIDTHS[-1] else limit)
            if best.loss <= limit:
                break
        if not may_saturate or best.loss > limit:
            return best
        for trial in self._narrower(precision, fmt):
            candidate = self._candidate(comparison, *trial, limit)
            if candidate.loss <= limit:
                return candidate
        return best

    def _narrower(
        self, precision: SpikingPrecision, fmt: Format
    ) -> Iterator[tuple[SpikingPrecision, Format]]:
        """Yield the ways to saturate, the narrowest first. An input of one bit needs no multiplier."""
        formats = dict.fromkeys([SPIKE if self._inputs.holds_counts else fmt, fmt])
        for input_format in formats:
            for thresholds in _RANGES:
                yield precision._replace(thresholds=thresholds), input_format

    def _candidate(
        self, comparison: GraphComparison, precision: SpikingPrecision, fmt: Format, limit: float = math.inf
    ) -> Candidate:
        graph = self._graph
        largest_input = max(fmt.max_code, -fmt.min_code) * fmt.step
        peaks = comparison.peaks | dict.fromkeys(graph.inputs, largest_input)
        layers, ends = quantise(self._stages, fmt, peaks, graph, precision)
        shape = network_shape(graph)
        network = Network(self._name, math.prod(shape), str(fmt), layers, input_shape=shape, dt=graph.dt)
        probes = {
            name: Probe(end + 1, stage.layout.positions[name])
            for stage, end in zip(self._stages, ends, strict=True)
            for name in stage.populations
            if stage.fires
        }
        probes |= {
            name: Probe(len(layers), self._stages[-1].layout.positions[name]) for name in graph.outputs
        }
        differences = comparison.differences(network, probes, limit)
        return Candidate(network, differences, comparison.loss(differences))
