"""A named wire for each neuron, where its output only passes by. No logic reads them, so they cost none."""

from collections.abc import Iterable, Mapping, Sequence
from math import ceil

from amaranth import Cat, Module, Signal, Value

from hwnn.hdl.core import probe_name
from hwnn.hdl.lib.control import counter
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.verilog import UNINITIALISED, buffered
from hwnn.spec import Format

# Amaranth's simulator fails on signals not much wider.
MAX_PROBED_BITS = 12_000

Probes = Mapping[tuple[int, int], Signal]


def new_probes(
    layers: Sequence[Sequence[Format]], spans: Sequence[ValueRange]
) -> dict[tuple[int, int], Signal]:
    """For each layer's output formats, and the span that its outputs are in."""
    return {
        (layer, neuron): Signal(each.width, name=probe_name(layer, neuron))
        for layer, (formats, span) in enumerate(zip(layers, spans, strict=True))
        if len(formats) * span.width <= MAX_PROBED_BITS
        for neuron, each in enumerate(formats)
    }


def hold_probes(m: Module, name: str, probes: Iterable[Signal], vector: Value, shown: Value) -> None:
    """Drive `probes` with the elements of the latest `vector` that was `shown`."""
    latest = Signal(len(vector), name=name, reset_less=True, attrs=UNINITIALISED)
    with m.If(shown):
        m.d.sync += latest.eq(vector)
    split_probes(m, probes, latest)


def split_probes(m: Module, probes: Iterable[Signal], vector: Value) -> None:
    """Drive `probes` with the elements of `vector`, the first lowest."""
    start = 0
    for probe in probes:
        m.d.comb += probe.eq(buffered(vector[start : start + len(probe)]))
        start += len(probe)


def drive_probes(
    m: Module,
    probes: Probes,
    layer: int,
    formats: Sequence[Format],
    span: ValueRange,
    beat: Value,
    made: Value,
) -> None:
    """Gather a layer's outputs from each `beat` that is `made`."""
    if (layer, 0) not in probes:
        return
    beats = ceil(len(formats) * span.width / len(beat))
    arriving, latest = (
        Signal(beats * len(beat), name=f"layer{layer}_{name}", reset_less=True, attrs=UNINITIALISED)
        for name in ("arriving", "outputs")
    )
    with m.If(made):
        m.d.sync += arriving.eq(gathered := Cat(arriving[len(beat) :], beat))
    position = counter(m, f"layer{layer}_output_beat", beats, made)
    with m.If(made & position.last):
        m.d.sync += latest.eq(gathered)
    for neuron, code in enumerate(span.to_codes(latest, formats)):
        m.d.comb += probes[layer, neuron].eq(buffered(code))
