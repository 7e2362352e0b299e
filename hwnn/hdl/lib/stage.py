"""The stage: a component between two streams that states its layout, timing, size, probes and weights.

A probe is a wire named `layerL_neuronN` that shows one neuron's latest output, for the checker and for
waveforms. A monitor is wires named `layerL_monitor_*` that show each time step of a layer of spiking neurons.
No logic reads either, so synthesis removes them together with any register that holds them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any, NamedTuple

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hwnn._util.text import counted
from hwnn.hdl.families import Resources
from hwnn.hdl.lib.control import Block, counter
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.verilog import UNINITIALISED, buffered
from hwnn.hdl.weights import MemoryImage, WeightMap
from hwnn.spec import Beats, Events, Format

# Amaranth's simulator fails on signals that are not much wider.
MAX_PROBED_BITS = 12_000

# By layer and neuron.
Probes = dict[tuple[int, int], Signal]


@dataclass(frozen=True)
class AlignedBeats:
    """A vector of `formats` in beats of `elements`, lowest first, each aligned to `value_range`."""

    formats: tuple[Format, ...]
    elements: int
    value_range: ValueRange

    @property
    def count(self) -> int:
        """The beats per vector."""
        return ceil(len(self.formats) / self.elements)

    @property
    def width(self) -> int:
        """The bits per beat."""
        return self.elements * self.value_range.width


# How a stream carries a vector: as codes of the elements' own formats, aligned to one range, or as events.
StreamLayout = Beats | AlignedBeats | Events


def unpack(beats: StreamLayout, bits: Value) -> list[Value]:
    """Return each element's code, from all the beats of a vector laid end to end in `bits`."""
    assert not isinstance(beats, Events)
    if isinstance(beats, AlignedBeats):
        return beats.value_range.to_codes(bits, beats.formats)
    return [bits[at : at + fmt.width] for at, fmt in zip(beats.offsets, beats.formats, strict=True)]


def probe_name(layer: int, neuron: int) -> str:
    """Return the name of a neuron's probe in the Verilog."""
    return f"layer{layer}_neuron{neuron}"


def named_monitor(layer: int, monitor: Any) -> Any:
    """Give the wires of a `layer`'s `monitor` their names in the Verilog, and return it."""
    for name in monitor.signature.members:
        getattr(monitor, name).name = f"layer{layer}_monitor_{name}"
    return monitor


def drive_monitor(m: Module, monitor: Any, source: Any) -> None:
    """Copy the wires of `source` to those of `monitor`, which keep their own names."""
    m.d.comb += [
        getattr(monitor, name).eq(buffered(getattr(source, name))) for name in monitor.signature.members
    ]


def new_probes(layer: int, beats: StreamLayout) -> Probes:
    """Return undriven probes for a layer whose outputs come as `beats`, or none if it has too many bits."""
    if isinstance(beats, AlignedBeats) and len(beats.formats) * beats.value_range.width > MAX_PROBED_BITS:
        return {}
    return {
        (layer, neuron): Signal(fmt.width, name=probe_name(layer, neuron))
        for neuron, fmt in enumerate(beats.formats)
    }


class LayerOutput(NamedTuple):
    """Where a `layer`'s outputs pass by: `payload` is the next of its `beats` in each cycle with `valid`."""

    layer: int
    beats: StreamLayout
    payload: Value
    valid: Value

    def drive_probes(self, m: Module, probes: Mapping[tuple[int, int], Signal]) -> None:
        """Drive this layer's `probes`, if it has any, with the latest complete vector."""
        if (self.layer, 0) not in probes:
            return
        bits = self.beats.count * self.beats.width
        latest = Signal(bits, name=f"layer{self.layer}_outputs", reset_less=True, attrs=UNINITIALISED)
        vector = self.payload
        complete = self.valid
        if self.beats.count > 1:
            arriving = Signal(bits, name=f"layer{self.layer}_arriving", reset_less=True, attrs=UNINITIALISED)
            vector = Cat(arriving[self.beats.width :], self.payload)
            with m.If(self.valid):
                m.d.sync += arriving.eq(vector)
            complete &= counter(m, f"layer{self.layer}_output_beat", self.beats.count, self.valid).last
        with m.If(complete):
            m.d.sync += latest.eq(vector)
        for neuron, code in enumerate(unpack(self.beats, latest)):
            m.d.comb += probes[self.layer, neuron].eq(buffered(code))


class Stage(Block):
    """A component that turns each vector on one stream into a vector on another.

    The timing assumes that nothing stalls. A subclass sets whichever attributes differ from their defaults.

    Parameters
    ----------
    name : str
        Its name as a submodule, which is unique in its core.
    layers : range
        The layers that it computes, as its core numbers them. It is empty if the stage only moves data.
    input_beats, output_beats : Beats or AlignedBeats
        How vectors lie in the payloads.
    **members
        Any further ports.

    Attributes
    ----------
    latency : int
        The cycles from a vector's last beat in to its result's last beat out; by default 1.
    interval : int
        The fewest cycles between vectors; by default the beats per vector.
    exact_timing : bool
        If false, the timing depends on the data, and `latency` and `interval` are upper bounds.
    multipliers, multiplications : int
        How many multipliers it has, and the useful products that they compute per vector.
    additions : int
        The additions and comparisons per vector that it spreads over its beats, so that narrower beats
        need fewer adders. The planner gives it no more of those than the core has multipliers.
    weight_map : WeightMap or None
        The addresses of the port `w`.
    children : sequence of Stage
        The stages inside it, in the order of the data. They number their layers from this stage's first.
    monitors : dict of int to interface
        By layer, the wires that show each step of its `Lif` layers.
    source : int or None
        The layer whose outputs are its second input, `side`; -1 for the core's inputs.
    side_beats : Beats or AlignedBeats
        How vectors lie in the payload of `side`.

    Members
    -------
    i : In(stream.Signature(input_beats.width))
    o : Out(stream.Signature(output_beats.width))
    w : In(weight_map.signature)
        Only with a `weight_map`.
    side : In(stream.Signature(side_beats.width))
        Only with a `source`. `valid` is high only as a beat moves, so `ready` must not depend on it.
    """

    latency = 1
    exact_timing = True
    multipliers = 0
    multiplications = 0
    additions = 0
    weight_map: WeightMap | None = None
    children: Sequence["Stage"] = ()
    monitors: Mapping[int, Any] = {}
    source: int | None = None
    side_beats: StreamLayout

    def __init__(
        self,
        name: str,
        layers: range,
        input_beats: StreamLayout,
        output_beats: StreamLayout,
        **members: wiring.Member,
    ) -> None:
        """`weight_map`, `source` and `side_beats` add ports, so they must be set before this is called."""
        self.name = name
        self.layers = layers
        self.input_beats = input_beats
        self.output_beats = output_beats
        self.interval = max(input_beats.count, output_beats.count)
        super().__init__(self._members() | members)

    def _members(self) -> dict[str, wiring.Member]:
        members = {"i": In(self._stream(self.input_beats)), "o": Out(self._stream(self.output_beats))}
        if self.weight_map:
            members["w"] = In(self.weight_map.signature)
        if self.source is not None:
            members["side"] = In(self._stream(self.side_beats))
        return members

    def _stream(self, beats: StreamLayout) -> stream.Signature:
        return stream.Signature(beats.width)

    @property
    def resources(self) -> Resources:
        """The estimated size on its FPGA family, found without running any tool."""
        return sum((child.resources for child in self.children), Resources())

    @property
    def backlog(self) -> int:
        """The most vectors that a stall can leave waiting in its FIFOs. Counts of vectors allow for these."""
        return sum(child.backlog for child in self.children)

    @property
    def summary(self) -> str:
        """How it works, in a few words for a block diagram."""
        cycles = counted(self.latency, "cycle")
        return cycles if self.exact_timing else f"up to {cycles}"

    def images(self) -> list[MemoryImage]:
        """Return the contents of its memories of weights and biases."""
        return [image for child in self.children for image in child.images()]

    def layer_outputs(self) -> Iterator[LayerOutput]:
        """Yield where its ports show each layer's outputs. By default, `o` shows the last layer's."""
        if self.layers:
            yield LayerOutput(self.layers[-1], self.output_beats, self.o.payload, self.o.valid & self.o.ready)

    @cached_property
    def probes(self) -> Probes:
        """The output code of each neuron that can be observed, by layer and neuron."""
        probes: Probes = {}
        for output in self.layer_outputs():
            probes |= new_probes(output.layer, output.beats)
        return probes

    def drive_probes(self, m: Module) -> None:
        """Drive `probes` from this stage's ports, in the module `m` that contains it."""
        for output in self.layer_outputs():
            output.drive_probes(m, self.probes)
