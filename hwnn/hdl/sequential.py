"""A core as a dataflow pipeline: stages joined by streams, which fork and rejoin as the layers do."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce, singledispatch
from itertools import groupby, pairwise
from operator import and_
from typing import Any, NamedTuple

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from hwnn.hdl.architecture import Architecture, numbered_from
from hwnn.hdl.core import Core
from hwnn.hdl.iterative import IterativeCore
from hwnn.hdl.lib.control import count_vectors, counter, named
from hwnn.hdl.lib.converters import Deserialiser, converters, rewire
from hwnn.hdl.lib.stage import Probes, Stage, StreamLayout, drive_monitor, named_monitor, probe_name
from hwnn.hdl.marks import Role
from hwnn.hdl.parallel import ParallelCore
from hwnn.hdl.primitives import PrimitiveLibrary, place_component
from hwnn.hdl.verilog import UNINITIALISED, buffered
from hwnn.hdl.weights import MemoryImage, WeightMap, WeightTable
from hwnn.spec import Beats, Events, Format, Layer, Network

# As a stage's `source`, the core's own inputs.
_INPUTS = -1


class _Endpoint(NamedTuple):
    stream: Any
    beats: StreamLayout


class Sequential(Core):
    """A core whose stages each work on a different vector.

    Converters are inserted wherever two layouts differ, and `children` includes them. The stream out of a
    stage's `source` layer is forked to that stage's `side`; some stage must end at that layer. The latency
    is that of the longest path, and the interval is the longest of the stages' if all are exact.

    A layer that names its inputs takes the first of them on `i`. A fork is lazy: a beat moves to all of its
    readers at once. Where paths of unequal speed rejoin, the first answers could come early, so such a core
    admits a vector only once per interval.

    Parameters
    ----------
    network : Network
    architecture : Architecture
    stages : sequence of Stage
        The stages that compute the network's layers, in order.
    input_beats, output_beats : Beats or Events, optional
        By default, a whole vector per beat.
    weight_map : WeightMap, optional
        For a subclass that serves the weight port itself. By default, the stages' own maps are joined.

    Members
    -------
    i, o, w
        As for any `Core`. A request on `w` waits until the core is empty, and keeps new vectors out.
    """

    def __init__(
        self,
        network: Network,
        architecture: Architecture,
        stages: Sequence[Stage],
        input_beats: Beats | Events | None = None,
        weight_map: WeightMap | None = None,
        output_beats: Beats | Events | None = None,
    ) -> None:
        family = architecture.target
        input_beats = input_beats or Beats.of(network.input_formats)
        # In order, each stage and converter, with the stage that feeds its `i`. None is the core's input.
        self._producers: dict[Stage, Stage | None] = {}
        # By layer, the stage that gives its outputs.
        ends: dict[int, Stage | None] = {_INPUTS: None}

        def beats_of(producer: Stage | None) -> StreamLayout:
            return producer.output_beats if producer else input_beats

        def append(producer: Stage | None, chain: Sequence[Stage]) -> None:
            self._producers.update(zip(chain, [producer, *chain], strict=False))

        producer = None
        for stage in stages:
            prefix = f"{stage.name}_" if self._producers else ""
            append(producer, [*converters(prefix, beats_of(producer), stage.input_beats, family), stage])
            producer = stage
            if stage.layers:
                ends[stage.layers[-1]] = stage
                if stage.layers.stop < len(network.layers):
                    next_operand = network.sources[stage.layers.stop][0]
                    producer = ends[next_operand - 1]  # Layer k makes tensor k + 1.
        output_beats = output_beats or Beats.of(network.output_formats)
        append(producer, converters("output_", beats_of(producer), output_beats, family))
        self._stages = list(self._producers)
        # A stage of several layers may hold a whole skip connection.
        has_sides = any(stage.source is not None for stage in stages)
        self._has_forks = has_sides and not network.has_state

        # For each stage that has a second input, the converters on the way to it.
        self._side_converters = {
            stage: converters(f"{stage.name}_side_", beats_of(ends[stage.source]), stage.side_beats, family)
            for stage in stages
            if stage.source is not None
        }
        self.children = [
            *self._stages,
            *(stage for chain in self._side_converters.values() for stage in chain),
        ]

        self._weight_decoder = _WeightDecoder(stages)
        latency = self._longest_path(ends)
        weight_map = weight_map or self._weight_decoder.weight_map()
        interval = _interval(self._stages)
        super().__init__(network, architecture, latency, interval, input_beats, weight_map, output_beats)
        self.exact_timing = all(stage.exact_timing for stage in stages)
        self.multipliers = sum(stage.multipliers for stage in stages)
        self.multiplications = sum(stage.multiplications for stage in stages)
        self.probes = {key: probe for stage in stages for key, probe in stage.probes.items()}
        self._inner_monitors = {layer: each for stage in stages for layer, each in stage.monitors.items()}
        self.monitors = {
            layer: named_monitor(layer, each.signature.create())
            for layer, each in self._inner_monitors.items()
        }

    def _longest_path(self, ends: Mapping[int, Stage | None]) -> int:
        """The latency. A side input from a later stage is feedback, which only a later vector waits for."""
        times: dict[Stage | None, int] = {None: 0}
        for stage, producer in self._producers.items():
            start = times[producer]
            if stage.source is not None and ends[stage.source] in times:
                converting = sum(converter.latency for converter in self._side_converters[stage])
                start = max(start, times[ends[stage.source]] + converting)
            times[stage] = start + stage.latency
        return times[self._stages[-1]]

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        for stage in self.children:
            place_component(m, platform, stage.name, stage)
            stage.drive_probes(m)
        for layer, monitor in self.monitors.items():
            drive_monitor(m, monitor, self._inner_monitors[layer])
        port = _Endpoint(self.i, self.input_beats)
        enables = self._feed_sides(m, _INPUTS, port)
        if self.weight_map:
            enables.append(self._serve_weights(m, platform))
        if self._has_forks and self.interval > self.input_beats.count:
            enables.append(self._pace(m))
        _connect(m, port, self._consumers(None), enables)
        for stage in self._stages:
            producer = _Endpoint(stage.o, stage.output_beats)
            enables = self._feed_sides(m, stage.layers[-1], producer) if stage.layers else []
            _connect(m, producer, self._consumers(stage), enables)
        return m

    def _consumers(self, producer: Stage | None) -> list[_Endpoint]:
        """The streams that `producer` feeds, but for any `side`."""
        if producer is self._stages[-1]:
            return [_Endpoint(self.o, self.output_beats)]
        readers = [stage for stage in self._stages if self._producers[stage] is producer]
        return [_Endpoint(stage.i, stage.input_beats) for stage in readers]

    def _pace(self, m: Module) -> Value:
        """Return whether a beat may enter: a vector's first must wait an interval from the previous first."""
        entering = self.i.valid & self.i.ready
        is_first = counter(m, "paced_beat", self.input_beats.count, entering, Role.BEAT).value == 0
        due = Signal(init=1, name="due")
        running = ~due | (entering & is_first)
        time = counter(m, "time_since_vector", self.interval, running, Role.ROUND)
        m.d.sync += due.eq(time.last | ~running)
        return named(m, "paced", due | ~is_first)

    def _feed_sides(self, m: Module, layer: int, producer: _Endpoint) -> list[Value]:
        """Copy each beat that leaves `layer` to every `side` that reads it. Return whether each is ready."""
        ready = []
        for stage, chain in self._side_converters.items():
            if stage.source != layer:
                continue
            consumer = _Endpoint(stage.side, stage.side_beats)
            for converter in reversed(chain):
                _connect(m, _Endpoint(converter.o, converter.output_beats), [consumer])
                consumer = _Endpoint(converter.i, converter.input_beats)
            m.d.comb += [
                consumer.stream.payload.eq(rewire(producer.stream.payload, producer.beats, consumer.beats)),
                consumer.stream.valid.eq(producer.stream.valid & producer.stream.ready),
            ]
            ready.append(consumer.stream.ready)
        return ready

    def _serve_weights(self, m: Module, platform: Any) -> Value:
        """Connect `w`, and return whether a beat may enter."""
        entering = named(m, "entering", self.i.valid & self.i.ready)
        leaving = named(m, "leaving", self.o.valid & self.o.ready)
        # A loose bound on the vectors in flight: one per register stage, and a few buffers per layer.
        capacity = self.latency + 4 * len(self.layers) + self.backlog + 3
        begun, in_flight = count_vectors(m, entering, leaving, self.frame_beats, capacity)
        self._weight_decoder.connect(m, self.w, in_flight == 0)
        return named(m, "admits", begun | ~self.w.valid)


def _connect(
    m: Module, producer: _Endpoint, consumers: Sequence[_Endpoint], enables: Sequence[Value] = ()
) -> None:
    """Connect a stream to others. A beat moves only while all are ready and all `enables` are high."""
    for consumer in consumers:
        others = [other.stream.ready for other in consumers if other is not consumer]
        m.d.comb += [
            consumer.stream.payload.eq(rewire(producer.stream.payload, producer.beats, consumer.beats)),
            consumer.stream.valid.eq(reduce(and_, [*others, *enables], producer.stream.valid)),
        ]
    readies = [consumer.stream.ready for consumer in consumers]
    m.d.comb += producer.stream.ready.eq(reduce(and_, [*readies, *enables]))


def _interval(stages: Sequence[Stage]) -> int:
    """The slowest stage of fixed timing, plus every stage whose timing varies.

    A fast vector may be followed by one that is slow in all of the latter, and it then hides none of the time
    that they take to gather their inputs.
    """
    fixed = 0
    varying = 0
    for previous, stage in zip([None, *stages], stages, strict=False):
        if not stage.exact_timing:
            varying += stage.interval
            if isinstance(previous, Deserialiser):
                varying += previous.interval
        elif stage.interval > 1 or isinstance(stage, Deserialiser):  # A full-rate pipeline adds nothing.
            fixed = max(fixed, stage.interval)
    return max(fixed + varying, 1)


class _WeightDecoder:
    """One weight port for all the stages that have one. The highest bits of an address select the stage."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._stages = [stage for stage in stages if stage.weight_map]
        self._maps = [stage.weight_map for stage in stages if stage.weight_map]
        self._low_bits = max((weight_map.address_bits for weight_map in self._maps), default=0)

    def weight_map(self) -> WeightMap | None:
        if not self._maps:
            return None
        tables: list[WeightTable] = []
        for index, weight_map in enumerate(self._maps):
            tables += [
                replace(table, base=table.base + (index << self._low_bits)) for table in weight_map.tables
            ]
        address_bits = self._low_bits + (len(self._maps) - 1).bit_length()
        data_bits = max(weight_map.data_bits for weight_map in self._maps)
        volatile = any(weight_map.volatile for weight_map in self._maps)
        return WeightMap(address_bits, data_bits, tuple(tables), volatile)

    def connect(self, m: Module, port: Any, empty: Value) -> None:
        """Pass on each request once the whole core is `empty`. The last stage answers any higher address."""
        selected = port.address[self._low_bits :]
        for index, (stage, weight_map) in enumerate(zip(self._stages, self._maps, strict=True)):
            # A host fills unused addresses with zeros, which must not alias a smaller stage's weights.
            bits = weight_map.address_bits
            is_own = port.address[bits:] == index << self._low_bits - bits
            m.d.comb += [
                stage.w.address.eq(port.address),
                stage.w.data.eq(port.data),
                stage.w.write.eq(port.write & is_own),
            ]
            with m.If(selected >= index if stage is self._stages[-1] else selected == index):
                m.d.comb += [
                    stage.w.valid.eq(port.valid & empty),
                    port.ready.eq(stage.w.ready),
                    port.read.eq(_extend_read(stage.w, weight_map, len(port.read))),
                ]


def _extend_read(port: Any, weight_map: WeightMap, bits: int) -> Value:
    """Extend the word that is read to `bits`. Its top bit is a sign, unless an unsigned format fills it."""
    sign = port.read[-1]
    for table in weight_map.tables:
        fmt = Format.parse(table.format)
        if not fmt.signed and fmt.width == weight_map.data_bits:
            sign &= (port.address < table.base) | (port.address >= table.end)
    return Cat(port.read, sign.replicate(bits - weight_map.data_bits))


class Subnetwork(Stage):
    """The clocked `core` of some of a network's `layers`, as a stage that numbers them as the network does.

    The ports, timing and logic are the core's own. Clear `probes` if its outputs are not the layers' own.

    Members
    -------
    i, o, w
        As for the core.
    latest<layer>_<neuron> : Out(width)
        The latest output of each neuron that the core has a probe for.
    monitor<layer> : Out(signature)
        Each of the core's monitors.
    """

    def __init__(self, name: str, core: Core, layers: range) -> None:
        self.core = core
        self.children = [core]
        if core.weight_map:
            tables = tuple(replace(table, layer=layers[table.layer]) for table in core.weight_map.tables)
            self.weight_map = replace(core.weight_map, tables=tables)
        self._inner_probes = {
            (layers[layer], neuron): probe for (layer, neuron), probe in core.probes.items()
        }
        members = {_latest(*key): Out(len(probe)) for key, probe in self._inner_probes.items()}
        members |= {f"monitor{layers[layer]}": Out(each.signature) for layer, each in core.monitors.items()}
        super().__init__(name, layers, core.input_beats, core.output_beats, **members)
        self.monitors = {layers[layer]: getattr(self, f"monitor{layers[layer]}") for layer in core.monitors}
        self.latency = core.latency
        self.interval = core.interval
        self.exact_timing = core.exact_timing
        self.multipliers = core.multipliers
        self.multiplications = core.multiplications
        self.probes: Probes = {}
        for key, probe in self._inner_probes.items():
            probe.name = probe_name(*key)
            self.probes[key] = Signal(len(probe), name=probe.name)

    def images(self) -> list[MemoryImage]:
        def renumber(index: re.Match[str]) -> str:
            return str(self.layers[int(index[0])])

        return [replace(image, name=re.sub(r"\d+", renumber, image.name)) for image in self.core.images()]

    def drive_probes(self, m: Module) -> None:
        m.d.comb += [probe.eq(buffered(getattr(self, _latest(*key)))) for key, probe in self.probes.items()]

    def elaborate(self, platform: Any) -> Module:
        # The core's logic is inlined, as a Verilog module of its own would have no ports for its probes.
        core = self.core
        m = core.elaborate(platform.within(self.name) if isinstance(platform, PrimitiveLibrary) else platform)
        for port in core.signature.members:
            wiring.connect(m, wiring.flipped(getattr(self, port)), getattr(core, port))
        for layer, monitor in core.monitors.items():
            drive_monitor(m, self.monitors[self.layers[layer]], named_monitor(self.layers[layer], monitor))
        probes = self._hold_probes(m, core) if isinstance(core, ParallelCore) else self._inner_probes
        m.d.comb += [getattr(self, _latest(*key)).eq(buffered(probe)) for key, probe in probes.items()]
        return m

    def _hold_probes(self, m: Module, core: ParallelCore) -> dict[tuple[int, int], Value]:
        """Register each bit of a pipeline's probes, which shows a vector only as that passes its stage."""
        delayed_valid = Signal(core.latency - 1, name="stages_in_use")
        in_use = Cat(core.i.valid, delayed_valid)
        with m.If(core.i.ready):
            m.d.sync += delayed_valid.eq(in_use[:-1])
        held = {}
        for (layer, neuron), probe in core.probes.items():
            # A bit is a literal: twice its net's number, plus 1 if it is inverted.
            cells = (core.circuit.drivers[bit >> 1] for bit in core.circuit.probes[layer, neuron])
            registers: list[Signal] = []
            start = 0
            for stage, run in groupby(cell.stage if cell else 0 for cell in cells):
                width = len(list(run))
                name = f"held{self.layers[layer]}_{neuron}_{len(registers)}"
                registers.append(Signal(width, name=name, reset_less=True, attrs=UNINITIALISED))
                with m.If(core.i.ready & in_use[stage]):
                    m.d.sync += registers[-1].eq(probe[start : start + width])
                start += width
            held[self.layers[layer], neuron] = Cat(registers)
        return held


def _latest(layer: int, neuron: int) -> str:
    return f"latest{layer}_{neuron}"


@singledispatch
def looping_core(layer: Layer, network: Network, index: int, architecture: Architecture) -> Core:
    """Return the core of iterative layer `index`. `hwnn.hdl.selection` registers a `Spiking` layer's."""
    return IterativeCore(network.part(range(index, index + 1)), architecture, index)


def unfolded_stage(network: Network, layers: range, architecture: Architecture) -> Subnetwork:
    """Return a stage that takes whole vectors: the core of one looping layer, or a parallel one."""
    first = network.layers[layers.start]
    if first.timing == "iterative":
        core = looping_core(first, network, layers.start, architecture)
    else:
        with numbered_from(layers.start):
            core = ParallelCore(network.part(layers), architecture)
    return Subnetwork(f"layer{layers.start}_core", core, layers)


def chain_core(network: Network, architecture: Architecture) -> Sequential:
    """Return the unfolded core of a network with looping layers. Their neighbours share parallel cores."""
    cuts = {0, len(network.layers)}
    for index, layer in enumerate(network.layers):
        if layer.timing == "iterative":
            cuts |= {index, index + 1}
    stages = [unfolded_stage(network, range(*ends), architecture) for ends in pairwise(sorted(cuts))]
    return Sequential(network, architecture, stages)
