"""The core of a network with state: delay lines and spiking neurons between stateless cores."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.core import check_ports
from hwnn.hdl.families import Resources
from hwnn.hdl.lib.control import counter, named
from hwnn.hdl.lib.converters import Deserialiser
from hwnn.hdl.lib.stage import Stage
from hwnn.hdl.marks import Role
from hwnn.hdl.parts import CoreBuilder, CorePart, build_parts
from hwnn.hdl.sequential import Sequential
from hwnn.hdl.spiking.layer import SteppedStage
from hwnn.spec import Beats, DeltaEncoder, Feedback, Lif, Network

# Logic cells for the handshake of each feedback layer, and for the control around folded parts.
_DELAY_LINE_CELLS = 6
_CONTROL_CELLS = 24


class DelayLines(Stage):
    """Feedback layer `index`: it appends past inputs and past outputs to each vector, with no latency.

    A vector waits for the source layer's answer to the one before, and may pass in the very cycle in which
    that arrives. Reset clears the lines, and so does the end of any `period`.

    Members
    -------
    i, o : stream
        A whole vector per beat.
    side : In(stream)
        The source layer's outputs, for which it is always ready. Only if the layer has past outputs.
    """

    latency = 0

    def __init__(self, network: Network, index: int, layer: Feedback, period: int | None) -> None:
        self._layer = layer
        self._period = period
        self.source = layer.source_among(network.layers)
        if self.source is not None:
            self.side_beats = Beats.of(network.formats[self.source + 1])
        inputs, outputs = map(Beats.of, network.formats[index : index + 2])
        super().__init__(f"layer{index}_taps", range(index, index + 1), inputs, outputs)

    @property
    def summary(self) -> str:
        return "delay line"

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        passing = Signal()
        is_open = Signal(init=1)
        step = counter(m, "step", self._period or 1, passing, Role.BEAT)

        def delay_line(name: str, value: Value, delays: range) -> list[Value]:
            line = [value, *(Signal(len(value), name=f"{name}_minus{delay}") for delay in delays)]
            with m.If(passing):
                m.d.sync += [older.eq(newer) for newer, older in pairwise(line)]
                if self._period:
                    with m.If(step.last):
                        m.d.sync += [older.eq(0) for older in line[1:]]
            return line

        taps = delay_line("input", self.i.payload, range(1, self._layer.past_inputs + 1))
        if self.source is not None:
            awaiting = Signal()
            last_answer = Signal(len(self.side.payload))
            m.d.comb += [self.side.ready.eq(1), is_open.eq(~awaiting | self.side.valid)]
            m.d.sync += awaiting.eq(passing | ~is_open)
            latest = named(m, "output_minus1", Mux(awaiting, self.side.payload, last_answer))
            m.d.sync += last_answer.eq(latest)
            if self._period:
                latest = named(m, "output_in_period", Mux(step.value == 0, 0, latest))
            taps += delay_line("output", latest, range(2, self._layer.past_outputs + 1))
        m.d.comb += [
            self.o.payload.eq(Cat(taps)),
            self.o.valid.eq(self.i.valid & is_open),
            self.i.ready.eq(self.o.ready & is_open),
            passing.eq(self.i.valid & self.i.ready),
        ]
        return m


class RateLimiter(Stage):
    """Passes on at most one vector per `interval` cycles, with no latency.

    Members
    -------
    i, o : stream
        A whole vector per beat.
    """

    latency = 0

    def __init__(self, beats: Beats, interval: int) -> None:
        super().__init__("rate_limiter", range(0), beats, beats)
        self.interval = interval

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        is_due = Signal(init=1)
        m.d.comb += [
            self.o.payload.eq(self.i.payload),
            self.o.valid.eq(self.i.valid & is_due),
            self.i.ready.eq(self.o.ready & is_due),
        ]
        running = ~is_due | self.o.valid & self.o.ready
        time = counter(m, "time_since_vector", self.interval, running)
        m.d.sync += is_due.eq(time.last | ~running)
        return m


class FeedbackCore(Sequential):
    """The core of a network with feedback or spiking neurons. `build` makes the stateless parts between.

    A feedback loop holds one vector at a time, so the interval is at least the latency around it.
    With a `period`, the state returns to rest after so many vectors.

    Members
    -------
    i, o, w
        As for any `Core`.
    """

    def __init__(
        self, network: Network, architecture: Architecture, build: CoreBuilder, period: int | None
    ) -> None:
        check_ports(*map(Beats.of, network.formats))
        beats = Beats.of(network.input_formats, architecture.beat)
        lines = [
            DelayLines(network, index, layer, period)
            for index, layer in enumerate(network.layers)
            if isinstance(layer, Feedback)
        ]
        # Delay lines have no latency, so a core that ends in them needs an output register.
        registers = []
        if isinstance(network.layers[-1], Feedback):
            registers.append(Deserialiser("answer", lines[-1].output_beats, architecture.target))
        neurons = [
            SteppedStage(network, index, architecture, period)
            for index, layer in enumerate(network.layers)
            if isinstance(layer, Lif | DeltaEncoder)
        ]
        self._overhead = _overhead(architecture, beats, lines, registers)
        self._overhead = sum((stage.resources for stage in neurons), self._overhead)

        parts = [CorePart.of(network, run) for run in _stateless_runs(network)]
        self._parts = build_parts(network.name, parts, architecture, self._overhead, len(registers), build)

        stages: list[Stage] = [*lines, *neurons, *self._parts]
        stages.sort(key=lambda stage: stage.layers.start)
        interval, needs_limiter = _loop_interval(beats.count, lines, [*neurons, *self._parts])
        if needs_limiter:
            stages.insert(0, RateLimiter(Beats.of(network.input_formats), interval))
        super().__init__(network, architecture, stages + registers, beats)
        self.interval = interval
        self.input_stall = max((stage.latency - 1 for stage in neurons), default=0)

    @property
    def resources(self) -> Resources:
        return sum((part.resources for part in self._parts), self._overhead)


def _overhead(
    architecture: Architecture, beats: Beats, lines: Sequence[DelayLines], registers: Sequence[Stage]
) -> Resources:
    """The size of everything but the parts."""
    cells = sum(line.side_beats.width for line in lines if line.source is not None)
    cells += _DELAY_LINE_CELLS * len(lines)
    if architecture.has_multipliers:
        cells += _CONTROL_CELLS
    if architecture.target.registers_take_cells:
        cells += sum(line.output_beats.width - line.input_beats.width for line in lines)
        cells += sum(register.output_beats.width for register in registers)
        if beats.count > 1:
            cells += beats.count * beats.width
    return Resources(cells)


def _stateless_runs(network: Network) -> list[range]:
    """The layers of each part. An iterative layer is a part by itself, and a fed-back layer ends a part."""
    cuts = {0, len(network.layers)}
    for index, layer in enumerate(network.layers):
        if layer.timing != "combinational":
            cuts |= {index, index + 1}
        cuts.update(line.tensor for line in layer.state(index, len(network.layers)))
    runs = (range(*ends) for ends in pairwise(sorted(cuts)))
    return [run for run in runs if network.layers[run.start].timing != "stateful"]


def _loop_interval(beats: int, lines: Sequence[DelayLines], parts: Sequence[Stage]) -> tuple[int, bool]:
    """The interval, and whether it takes a `RateLimiter` to keep vectors exactly so far apart."""
    loop_latencies = [
        sum(part.latency for part in parts if line.layers.start < part.layers.start <= line.source)
        for line in lines
        if line.source is not None
    ]
    # The interval that the stages keep with no limiter.
    limits = loop_latencies or [part.interval for part in parts]
    natural = max([beats, *limits])
    if not loop_latencies and len(parts) <= 1:
        return natural, False
    if not all(part.exact_timing for part in parts):
        # At worst, a vector starts only as the one before it leaves.
        return max(beats, sum(max(part.interval, part.latency) for part in parts)), False
    # An array that layers share keeps its latency only for a vector that finds it empty.
    interval = max([natural, *(max(part.interval, part.latency) for part in parts if part.interval > 1)])
    return interval, interval > 1 and (len(parts) > 1 or interval > natural)
