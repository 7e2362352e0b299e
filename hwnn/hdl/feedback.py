"""The core of a network that has state.

The runs of layers between a network's feedback layers and their sources. Each is a core with no state.

A feedback layer's delay lines.

One weight port for several parts. An address's highest bits choose the part.

Delay lines and cores with no state, end to end.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, replace
from itertools import groupby, pairwise
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.core import Core, check_ports, probe_name
from hwnn.hdl.families import Resources
from hwnn.hdl.lib.control import Stage, connect_in_turn, count_vectors, counter, named
from hwnn.hdl.lib.converters import Deserialiser
from hwnn.hdl.lib.probes import hold_probes
from hwnn.hdl.parallel import ParallelCore
from hwnn.hdl.primitives import PrimitiveLibrary, place_component
from hwnn.hdl.single import part_of
from hwnn.hdl.values import joined
from hwnn.hdl.verilog import UNINITIALISED, buffered
from hwnn.hdl.weights import MemoryImage, WeightMap
from hwnn.spec import Beats, Dense, Distance, Feedback, Format, Looping, Network, port_width

Builder = Callable[[Network, Architecture], Core]


class Subnetwork(Stage):
    """The `core` of some `layers`. Its `probes` are ports, and hold each neuron's latest output."""

    def __init__(self, core: Core, layers: range) -> None:
        self.core, self.layers, self.name = core, layers, f"part{layers.start}"
        names = {(layer, neuron): f"latest{layers[layer]}_{neuron}" for layer, neuron in core.probes}
        members = {name: Out(len(core.probes[key])) for key, name in names.items()}
        members |= {"w": In(core.weight_map.signature)} if core.weight_map else {}
        super().__init__(core.input_beats.width, core.output_beats.width, **members)
        self.probes = {
            (layers[layer], neuron): getattr(self, name) for (layer, neuron), name in names.items()
        }

    def images(self) -> list[MemoryImage]:
        """Named by the whole network's numbers for its layers."""

        def renumbered(number: re.Match[str]) -> str:
            return str(self.layers[int(number[0])])

        return [replace(each, name=re.sub(r"\d+", renumbered, each.name)) for each in self.core.images()]

    def elaborate(self, platform: Any) -> Module:
        core = self.core
        for (layer, neuron), probe in core.probes.items():
            probe.name = probe_name(self.layers[layer], neuron)
        m = core.elaborate(platform.within(self.name) if isinstance(platform, PrimitiveLibrary) else platform)
        for port in ("i", "o", "w") if core.weight_map else ("i", "o"):
            wiring.connect(m, wiring.flipped(getattr(self, port)), getattr(core, port))
        if isinstance(core, ParallelCore):
            self._hold_probes(m, core)
        else:
            for (layer, neuron), probe in core.probes.items():
                m.d.comb += self.probes[self.layers[layer], neuron].eq(buffered(probe))
        return m

    def _hold_probes(self, m: Module, core: ParallelCore) -> None:
        """In a pipeline, a bit shows a vector only as it passes that bit's stage. Synthesis drops these."""
        circuit, later = core.circuit, Signal(core.latency - 1, name="stages_in_use")
        in_use = Cat(core.i.valid, later)
        with m.If(core.i.ready):
            m.d.sync += later.eq(in_use[:-1])
        for (layer, neuron), probe in core.probes.items():
            cells = (circuit.drivers[bit >> 1] for bit in circuit.probes[layer, neuron])
            held: list[Signal] = []
            start = 0
            for stage, run in groupby(cell.stage if cell else 0 for cell in cells):
                bits = probe[start : (start := start + len(list(run)))]
                name = f"held{self.layers[layer]}_{neuron}_{len(held)}"
                held.append(Signal(len(bits), name=name, reset_less=True, attrs=UNINITIALISED))
                with m.If(core.i.ready & in_use[stage]):
                    m.d.sync += held[-1].eq(bits)
            m.d.comb += self.probes[self.layers[layer], neuron].eq(buffered(Cat(held)))


def runs_of(network: Network) -> list[range]:
    """Each feedback or looping layer by itself, and the runs of other layers, which end at every source."""
    cuts = {0, len(network.layers)}
    for index, layer in enumerate(network.layers):
        if isinstance(layer, Feedback):
            source = layer.source_among(network.layers)
            cuts |= {index, index + 1, (source or index) + 1}
        elif isinstance(layer, Looping):
            cuts |= {index, index + 1}
    return [range(start, stop) for start, stop in pairwise(sorted(cuts))]


def build_parts(
    network: Network, runs: list[range], chosen: Architecture, build: Builder
) -> Iterator[Subnetwork]:
    """They share the multipliers and the room in proportion to their weights. Each takes whole vectors."""
    networks = [part_of(network, run.start, run.stop) for run in runs]
    weights = [
        sum(layer.weight_codes.size for layer in each.layers if isinstance(layer, Dense | Distance))
        for each in networks
    ]
    multipliers, room, waiting = chosen.multipliers, chosen.room, sum(map(bool, weights))
    if multipliers is not None and multipliers < waiting:
        raise HwnnError(
            f"feedback cuts {network.name} into {waiting} parts; give at least as many multipliers"
        )
    if room and len(runs) > 1:
        room = replace(room, big_rams=0)
    for place, (run, part) in enumerate(zip(runs, networks, strict=True)):
        own = chosen.style
        if chosen.stages is not None:
            own = replace(own, stages=(chosen.stages + place) // len(runs))
        elif chosen.has_multipliers and weights[place]:
            share, waiting = weights[place] / sum(weights[place:]), waiting - 1
            own = replace(
                chosen,
                beat=part.inputs,
                multipliers=multipliers and min(max(round(multipliers * share), 1), multipliers - waiting),
                room=room and Resources(*(int(each * share) for each in astuple(room))),
            )
        core = build(part, own)
        multipliers, room = multipliers and multipliers - core.multipliers, room and room - core.resources
        yield Subnetwork(core, run)


class DelayLines(Stage):
    """Adds the pasts to each vector, in no time. `fed` is high as the source's answer, `fed_data`, moves on.

    A vector waits for the answer to the one before, and may pass in the very cycle that it comes.
    """

    def __init__(self, layer: Feedback, input_bits: int, fed_bits: int) -> None:
        self._layer = layer
        self.state_bits = layer.past_inputs * input_bits + layer.past_outputs * fed_bits
        members = {"fed": In(1), "fed_data": In(fed_bits)} if fed_bits else {}
        super().__init__(input_bits, input_bits + self.state_bits, **members)

    def elaborate(self, platform: Any) -> Module:
        m, layer = Module(), self._layer
        passing, is_open = Signal(name="passing"), Signal(init=1, name="is_open")

        def delay_line(name: str, value: Value, delays: range) -> list[Value]:
            line = [value, *(Signal(len(value), name=f"{name}_minus{delay}") for delay in delays)]
            with m.If(passing):
                m.d.sync += [older.eq(newer) for newer, older in pairwise(line)]
            return line

        taps = delay_line("input", self.i.payload, range(1, layer.past_inputs + 1))
        if layer.past_outputs:
            awaiting, answer = Signal(name="awaiting"), Signal(len(self.fed_data), name="last_answer")
            m.d.comb += is_open.eq(~awaiting | self.fed)
            m.d.sync += awaiting.eq(passing | ~is_open)
            latest = named(m, "output_minus1", Mux(awaiting, self.fed_data, answer))
            m.d.sync += answer.eq(latest)
            taps += delay_line("output", latest, range(2, layer.past_outputs + 1))
        m.d.comb += [
            self.o.payload.eq(Cat(taps)),
            self.o.valid.eq(self.i.valid & is_open),
            self.i.ready.eq(self.o.ready & is_open),
            passing.eq(self.i.valid & self.i.ready),
        ]
        return m


class SharedWeights:
    def __init__(self, parts: Sequence[Subnetwork]) -> None:
        self._owners = [(part, part.core.weight_map) for part in parts if part.core.weight_map]
        maps = [own for _, own in self._owners]
        self._low_bits = max((own.address_bits for own in maps), default=0)
        self.map: WeightMap | None = None
        if maps:
            tables = tuple(
                replace(table, layer=part.layers[table.layer], base=table.base + (place << self._low_bits))
                for place, (part, own) in enumerate(self._owners)
                for table in own.tables
            )
            address_bits = self._low_bits + (len(maps) - 1).bit_length()
            data_bits, volatile = max(own.data_bits for own in maps), any(own.volatile for own in maps)
            self.map = WeightMap(address_bits, data_bits, tables, volatile)

    def connect(self, m: Module, port: Any, empty: Value) -> None:
        """Pass on each request once the whole core is `empty`."""
        number, last = port.address[self._low_bits :], len(self._owners) - 1
        for place, (part, own) in enumerate(self._owners):
            m.d.comb += [
                part.w.address.eq(port.address),
                part.w.data.eq(port.data),
                part.w.write.eq(port.write),
            ]
            with m.If(number >= place if place == last else number == place):
                read = _extended(part.w, own, len(port.read))
                m.d.comb += [
                    part.w.valid.eq(port.valid & empty),
                    port.ready.eq(part.w.ready),
                    port.read.eq(read),
                ]


def _extended(port: Any, own: WeightMap, bits: int) -> Value:
    """The top bit of a word is a sign, unless an unsigned format fills it."""
    sign = port.read[-1]
    for table in own.tables:
        if not (stored := Format.parse(table.format)).signed and stored.width == own.data_bits:
            sign &= (port.address < table.base) | (port.address >= table.end)
    return Cat(port.read, sign.replicate(bits - own.data_bits))


_TAPS_CELLS, _CONTROL_CELLS = 6, 24


class FeedbackCore(Core):
    """`build` makes the core of each part. A loop holds one vector, so its latency is the least interval."""

    def __init__(self, network: Network, architecture: Architecture, build: Builder) -> None:
        check_ports(*map(Beats.of, network.formats))
        self.architecture, beats = architecture, Beats.of(network.input_formats, architecture.beat)
        # By their first layers. `_sources` has the layer that each of the taps hears, if any.
        self._taps: dict[int, DelayLines] = {}
        self._sources: dict[int, int] = {}
        for index, layer in enumerate(network.layers):
            if isinstance(layer, Feedback):
                if (source := layer.source_among(network.layers)) is not None:
                    self._sources[index] = source
                fed_bits = 0 if source is None else port_width(network.formats[source + 1])
                self._taps[index] = DelayLines(layer, port_width(network.formats[index]), fed_bits)
        self._ends_in_taps = len(network.layers) - 1 in self._taps
        self._gathered_bits = beats.count * beats.width * (beats.count > 1)
        self._gathered_bits += self._ends_in_taps * port_width(network.output_formats)
        self.parts = self._build_parts(network, build)
        self._weights, cores = SharedWeights(self.parts), [part.core for part in self.parts]
        self.exact_timing = all(core.exact_timing for core in cores)
        latency = (beats.count > 1) + sum(core.latency for core in cores) + self._ends_in_taps
        interval, self._is_paced = self._interval(beats.count)
        super().__init__(network, architecture, latency, interval, beats, self._weights.map)
        self.multipliers = sum(core.multipliers for core in cores)
        if self.multipliers:
            work = sum((core.busy or 0) * core.multipliers * core.interval for core in cores)
            self.busy = work / self.multipliers / interval
        keys = [key for part in self.parts for key in part.probes]
        keys += [(index, neuron) for index in self._taps for neuron in range(len(network.formats[index + 1]))]
        self.probes = {
            (layer, neuron): Signal(network.formats[layer + 1][neuron].width, name=probe_name(layer, neuron))
            for layer, neuron in sorted(keys)
        }

    def _build_parts(self, network: Network, build: Builder) -> list[Subnetwork]:
        chosen = self.architecture
        runs = [run for run in runs_of(network) if run.start not in self._taps]
        if chosen.stages is not None:
            least = len(runs) + self._ends_in_taps
            if chosen.stages < least or (not runs and chosen.stages > least):
                more = " or more" * bool(runs)
                raise HwnnError(f"{network.name} has state, so it needs a clock; give stages {least}{more}")
            chosen = replace(chosen, stages=chosen.stages - self._ends_in_taps)
        room = chosen.room and chosen.room - self._own_resources()
        return list(build_parts(network, runs, replace(chosen, room=room), build))

    def _interval(self, beats: int) -> tuple[int, bool]:
        """The interval, and whether it takes a timer to keep vectors just so far apart."""
        cores = [part.core for part in self.parts]
        loops = [
            sum(part.core.latency for part in self.parts if index < part.layers.start <= source)
            for index, source in self._sources.items()
        ]
        natural = max([beats, *(loops or (core.interval for core in cores))])
        if not loops and len(cores) <= 1:
            return natural, False
        if not self.exact_timing:  # At worst, a vector starts only as the one before it leaves.
            return max(beats, sum(max(core.interval, core.latency) for core in cores)), False
        # An array that layers share keeps its latency only for a vector that finds it empty.
        interval = max(natural, *(max(core.interval, core.latency) for core in cores if core.interval > 1), 1)
        return interval, interval > 1 and (len(cores) > 1 or interval > natural)

    def _own_resources(self) -> Resources:
        registers = self._gathered_bits + sum(taps.state_bits for taps in self._taps.values())
        choices = sum(len(self._taps[index].fed_data) for index in self._sources)
        cells = registers * self.architecture.target.registers_take_cells + choices
        return Resources(
            cells + _TAPS_CELLS * len(self._taps) + _CONTROL_CELLS * self.architecture.has_multipliers
        )

    @property
    def resources(self) -> Resources:
        return sum((part.core.resources for part in self.parts), self._own_resources())

    def images(self) -> list[MemoryImage]:
        return [image for part in self.parts for image in part.images()]

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        # By their last layers.
        stages: dict[int, Stage] = {}
        for part in self.parts:
            stages[part.layers[-1]] = place_component(m, platform, part.name, part)
            m.d.comb += [self.probes[key].eq(buffered(probe)) for key, probe in part.probes.items()]
        for index, taps in self._taps.items():
            stages[index] = place_component(m, platform, f"layer{index}_taps", taps)
            probes = (probe for (layer, _), probe in self.probes.items() if layer == index)
            hold_probes(m, f"layer{index}_outputs", probes, taps.o.payload, taps.o.valid & taps.o.ready)
        for index, source in self._sources.items():
            taps, answer = self._taps[index], stages[source].o
            m.d.comb += [taps.fed.eq(answer.valid & answer.ready), taps.fed_data.eq(answer.payload)]
        chain = [stages[index] for index in sorted(stages)]
        if self._ends_in_taps:
            chain.append(place_component(m, platform, "answer", Deserialiser(len(self.o.payload), 1)))
        connect_in_turn(m, chain)
        wiring.connect(m, chain[-1].o, wiring.flipped(self.o))
        self._admit(m, platform, chain[0].i)
        return m

    def _admit(self, m: Module, platform: Any, first: Any) -> None:
        """Give the `first` stage whole vectors, unless a weight request or the timer holds them back."""
        beats, vector, valid, ready = self.input_beats, self.i.payload, self.i.valid, self.i.ready
        if self.weight_map:
            valid, ready = _gated(m, "admitted", valid, ready, self._serve_weights(m))
        if beats.count > 1:
            whole = place_component(m, platform, "vector", Deserialiser(beats.width, beats.count))
            m.d.comb += [whole.i.payload.eq(vector), whole.i.valid.eq(valid), ready.eq(whole.i.ready)]
            places = zip(beats.offsets, beats.formats, strict=True)
            vector = joined(whole.o.payload[at : at + each.width] for at, each in places)
            valid, ready = whole.o.valid, whole.o.ready
        if self._is_paced:
            due = Signal(init=1, name="due")
            valid, ready = _gated(m, "paced", valid, ready, due)
            running = ~due | first.valid & first.ready
            time = counter(m, "time_since_vector", self.interval, running)
            m.d.sync += due.eq(time.last | ~running)
        m.d.comb += [first.payload.eq(vector), first.valid.eq(valid), ready.eq(first.ready)]

    def _serve_weights(self, m: Module) -> Value:
        """Requests wait until no part of a vector is inside. Returns whether a beat may enter."""
        entering = named(m, "entering", self.i.valid & self.i.ready)
        leaving = named(m, "leaving", self.o.valid & self.o.ready)
        most = self.latency + 4 * len(self.network.layers) + 3
        begun, in_flight = count_vectors(m, entering, leaving, self.input_beats.count, most)
        self._weights.connect(m, self.w, in_flight == 0)
        return begun | ~self.w.valid


def _gated(m: Module, name: str, valid: Signal, ready: Signal, is_open: Value) -> tuple[Signal, Signal]:
    """A stream's valid and ready behind a gate."""
    inner = Signal(name=f"{name}_valid"), Signal(name=f"{name}_ready")
    m.d.comb += [inner[0].eq(valid & is_open), ready.eq(inner[1] & is_open)]
    return inner


__all__ = ["FeedbackCore"]
