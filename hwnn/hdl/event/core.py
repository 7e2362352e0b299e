"""The event-driven core: populations, encoders and delay lines, joined by queues of address-events."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from amaranth import Module, Signal, Value
from amaranth.lib import wiring

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.core import check_ports
from hwnn.hdl.event.grouping import Group, Site, group_layers
from hwnn.hdl.event.planning import Planner
from hwnn.hdl.event.population import Population
from hwnn.hdl.event.replay import EventDelay, EventEncoder, Replayer
from hwnn.hdl.event.streams import (
    EventQueue,
    EventStage,
    ZeroFiller,
    ZeroSkipper,
    queue_options,
    serial_beats,
)
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.memories import share_access
from hwnn.hdl.folded.stages import LayerSite, layer_stages
from hwnn.hdl.folded.weight_port import PORT_CELLS, WeightPort, map_weights
from hwnn.hdl.lib.control import named
from hwnn.hdl.lib.converters import Deserialiser, Serialiser
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.lib.stage import AlignedBeats, Stage
from hwnn.hdl.primitives import place_component
from hwnn.hdl.sequential import Sequential
from hwnn.hdl.weights import WeightMap
from hwnn.spec import Beats, Events, Feedback, Network, Spiking, Winner

# Of the inputs inside a `Spiking` layer, about this share are taken to be events.
_HIDDEN_ACTIVITY = 0.2


class _Load(NamedTuple):
    """A `stage` that takes so many `steps` per answer, of the network's `tensor` if it has that one."""

    stage: Stage
    steps: int
    tensor: int | None


class EventCore(Sequential):
    """The core of a spiking network, whose work follows the number of spikes.

    No event is ever lost: a full queue holds up the stage before it, and in the end `i.ready`. That is also
    low for a while after a reset, as the memories are cleared. `latency` and `interval` are the worst case,
    in which every input and every neuron gives an event in every step.

    Attributes
    ----------
    clearing_cycles : int
        A bound on the cycles that clearing the memories takes.
    monitors : dict of int to interface
        By layer, the wires of `monitor_signature`, which show each update of a `Lif` layer's neurons. In the
        Verilog, they are named as `layer3_monitor_valid` is.

    Members
    -------
    i : In(stream)
        `Events`, or dense vectors if the architecture has a `beat`.
    o : Out(stream)
        `Events`, or whole answers if the architecture has a `beat` or the network ends in a winner.
    w : In(weight_map.signature)
        Only if the weights are loadable, or in SPRAM.
    """

    def __init__(self, network: Network, architecture: Architecture) -> None:
        if architecture.loadable and any(isinstance(layer, Spiking) for layer in network.layers):
            raise HwnnError(
                "a spiking layer's weights are built in; leave out loadable, or use dense and lif layers"
            )
        groups = group_layers(network)
        inputs, before = _input_stages(network, architecture)
        outputs, after = _output_stages(network, architecture, Events(groups[-1].output))
        around = sum((stage.resources for stage in before + after), Resources(PORT_CELLS))
        planned, weight_map = _planned_stages(network, architecture, groups, around)
        self._loads = [
            *(_Load(stage, network.hop, 0) for stage in before),
            *planned,
            *(_Load(stage, 1, None) for stage in after),
        ]
        stages = [load.stage for load in self._loads]
        super().__init__(network, architecture, stages, inputs, weight_map, outputs)
        self._populations = [stage for stage in stages if isinstance(stage, Population)]
        self._set_timing()

    def _set_timing(self) -> None:
        """At worst, only one stage works at a time, after the slowest has been cleared."""
        self.exact_timing = False
        self.clearing_cycles = max(stage.datapath.clearing_cycles for stage in self._populations)
        self.latency = self.clearing_cycles + self.output_beats.count
        for stage, steps, _ in self._loads:
            beats = 0 if isinstance(stage, EventStage) else stage.interval
            self.latency += steps * (stage.latency + beats + 1)
        self.interval = self.latency + self.frame_beats
        self.input_stall = self.latency // self.network.hop + self.clearing_cycles

    def cycles_for(self, events: Sequence[float]) -> int:
        """Estimate the cycles of one answer, given the non-zero values of each of `network.tensors` in it."""
        busy = []
        filling = 0.0
        for stage, steps, tensor in self._loads:
            if isinstance(stage, EventStage):
                per_step = (
                    stage.input_beats.count * _HIDDEN_ACTIVITY if tensor is None else events[tensor] / steps
                )
                cycles = stage.cycles_for(per_step)
                busy.append((steps - 1) * cycles)
                # An encoder's later steps overlap with the stages after it, once it has all of its input.
                filling += per_step if isinstance(stage, EventEncoder) else cycles
                if isinstance(stage, EventEncoder):
                    busy.append(steps * cycles - per_step)
        is_loop = any(load.stage.source is not None for load in self._loads)
        return round(filling + (sum(busy) if is_loop else max(busy)))

    @property
    def resources(self) -> Resources:
        port = Resources(PORT_CELLS if self.weight_map else 0)
        return sum((stage.resources for stage in self.children), port)

    @property
    def busy(self) -> None:
        """None, as the lanes' utilisation depends on the data."""
        return None

    def _serve_weights(self, m: Module, platform: Any) -> Value:
        """With events, the port counts each step as it begins, and then may not keep out the rest of it."""
        assert self.weight_map
        entering = named(m, "entering", self.i.valid & self.i.ready)
        leaving = self.o.valid & self.o.ready
        within_step = Signal()
        beats = self.frame_beats
        if isinstance(self.input_beats, Events):
            beats = self.network.hop
            with m.If(entering):
                m.d.sync += within_step.eq(~self.i.payload[-1])
        if isinstance(self.output_beats, Events):
            leaving &= self.o.payload[-1]
        port = WeightPort(self.weight_map, beats, self.backlog + 2 * len(self.children))
        place_component(m, platform, "weight_port", port)
        wiring.connect(m, wiring.flipped(self.w), port.w)
        share_access(
            m,
            port.access,
            [stage.access for stage in self._populations if "access" in stage.signature.members],
        )
        m.d.comb += [port.entering.eq(entering & ~within_step), port.leaving.eq(leaving)]
        return named(m, "admits", port.admits | within_step)


def _planned_stages(
    network: Network, architecture: Architecture, groups: Sequence[Group | Site], around: Resources
) -> tuple[list[_Load], WeightMap | None]:
    """A stage for each of `groups`, with queues between them, in the room that `around` leaves."""
    planner = Planner(network.name, architecture)
    planner.add_fixed(around)
    sites = {
        f"stage{number}": each.first if isinstance(each, Group) else each
        for number, each in enumerate(groups)
    }
    replayers: dict[str, Replayer] = {}
    for (key, site), group in zip(sites.items(), groups, strict=True):
        if group is not groups[0]:
            planner.add_queue((key, "queue"), Events(site.operand), site.steps)
        if isinstance(group, Group):
            planner.add_population(key, group)
        else:
            is_delay = isinstance(site.layer, Feedback)
            replayers[key] = EventDelay(site, network) if is_delay else EventEncoder(site, architecture)
            planner.add_replayer(key, replayers[key])
    choices = planner.plan()

    datapaths = {key: choices[key] for key in sites if key not in replayers}
    weight_map, bases = map_weights(datapaths, volatile=any(each.volatile for each in datapaths.values()))
    loads = []
    for key, site in sites.items():
        stage: Stage
        if key in replayers:
            stage = replayers[key]
            stage.storage = {name: choices[key, name] for name in stage.memories}
        else:
            storage = {name: choices[key, name] for name in datapaths[key].memories}
            stage = Population(datapaths[key], storage, weight_map, bases[key])
        if (key, "queue") in choices:
            queue = EventQueue(f"{stage.name}_queue", Events(site.operand), choices[key, "queue"])
            loads.append(_Load(queue, site.steps, site.tensor))
        loads.append(_Load(stage, site.steps, site.tensor))
    return loads, weight_map


def _shallow_queue(name: str, events: Events, architecture: Architecture) -> EventQueue:
    return EventQueue(name, events, queue_options(events, architecture.target)[0])


def _input_stages(network: Network, architecture: Architecture) -> tuple[Beats | Events, list[Stage]]:
    """The layout of the core's input, and the stages that make a registered stream of events of it."""
    events = Events(network.tensors[0])
    stages: list[Stage] = [_shallow_queue("input_queue", events, architecture)]
    if architecture.beat is None:
        return events, stages
    beats = Beats.of(network.input_formats, architecture.beat)
    check_ports(beats)
    stages.insert(0, ZeroSkipper("zero_skipper", events))
    if beats.elements > 1:
        aligned = AlignedBeats(beats.formats, beats.elements, ValueRange.of(beats.formats))
        stages.insert(0, Serialiser("serialiser", aligned))
    return beats, stages


def _output_stages(
    network: Network, architecture: Architecture, events: Events
) -> tuple[Beats | Events, list[Stage]]:
    """The layout of the core's output, and the stages that make it of the last population's `events`."""
    stages: list[Stage] = [_shallow_queue("output_queue", events, architecture)]
    last = network.layers[-1]
    if architecture.beat is None and not isinstance(last, Winner):
        return events, stages
    beats = Beats.of(network.output_formats)
    check_ports(beats)
    stages.append(ZeroFiller("zero_filler", events))
    if isinstance(last, Winner):
        stages += layer_stages(
            last, LayerSite(network, len(network.layers) - 1, architecture), serial_beats(events)
        )
    stages.append(Deserialiser("collector", stages[-1].output_beats, architecture.target))
    return beats, stages
