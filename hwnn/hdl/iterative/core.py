"""The looping core: it loads a state, applies a step until that says stop, and offers the answer."""

from typing import Any

from amaranth import Cat, Module, Signal

from hwnn.errors import HwnnError, at
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.core import Core, check_ports, probe_name
from hwnn.hdl.families import Resources
from hwnn.hdl.iterative.asynchronous import asynchronous_loop
from hwnn.hdl.iterative.loop import STOP, LogicBlock, Loop, LoopRom
from hwnn.hdl.iterative.recurrent import synchronous_loop
from hwnn.hdl.iterative.spiking import spiking_loop
from hwnn.hdl.lib.control import MAX_SIGNAL_BITS, count, named
from hwnn.hdl.lib.probes import hold_probes
from hwnn.hdl.primitives import place_component, place_ram
from hwnn.hdl.verilog import buffered
from hwnn.spec import Beats, Network, Recurrent, Spiking


class IterativeCore(Core):
    """For a network of one looping layer, the design's layer `index`. It holds one vector at a time."""

    def __init__(self, network: Network, architecture: Architecture, index: int = 0) -> None:
        check_ports(Beats.of(network.input_formats), Beats.of(network.output_formats))
        self._label = f"layer{index}"
        with at(f"layers[{index}]"):
            self.loop = loop = _loop_for(network, architecture)
        latency = loop.most_steps * loop.cycles_a_step + 1
        super().__init__(network, architecture, latency, latency + 1)
        self.exact_timing = not loop.stops_early
        self.probes = {
            (0, neuron): Signal(each.width, name=probe_name(index, neuron))
            for neuron, each in enumerate(network.output_formats)
        }

    @property
    def resources(self) -> Resources:
        return self.loop.resources

    def elaborate(self, platform: Any) -> Module:
        m, loop = Module(), self.loop
        blocks = {
            name: place_component(m, platform, f"{self._label}_{name}", LogicBlock(logic))
            for name, logic in loop.circuits.items()
        }
        idle, running = Signal(name="idle", init=1), Signal(name="running")
        load = named(m, "load", idle & self.i.valid)
        tick = named(m, "tick", running & count(m, "cycle", loop.cycles_a_step, running).last)
        stops = named(m, "stops", tick & getattr(blocks["step"], f"new_{STOP.name}"))
        m.d.sync += [
            idle.eq(idle & ~load | self.o.valid & self.o.ready),
            running.eq(load | running & ~stops),
            self.o.valid.eq(stops | self.o.valid & ~self.o.ready),
        ]
        buses = {"inputs": self.i.payload, **self._registers(m, blocks, load, tick)}
        buses |= {name: getattr(blocks["ahead"], f"new_{name}") for name in loop.ahead.writes}
        if loop.rom:
            buses[loop.rom.bus.name] = self._row(
                m, platform, loop.rom, buses[loop.rom.address.name], tick, idle
            )
        for name, logic in loop.circuits.items():
            m.d.comb += blocks[name].advance.eq(running if logic is loop.step else tick)
            m.d.comb += [getattr(blocks[name], bus).eq(buses[bus]) for bus in logic.reads]
        m.d.comb += [self.i.ready.eq(buffered(idle)), self.o.payload.eq(blocks["answer"].new_outputs)]
        hold_probes(m, "last_answer", self.probes.values(), self.o.payload, self.o.valid)
        return m

    def _registers(
        self, m: Module, blocks: dict[str, LogicBlock], load: Signal, tick: Signal
    ) -> dict[str, Signal]:
        loop, registers = self.loop, {}
        # Bit k is set once more than k steps are done.
        begun = Signal(max(loop.waits.values()), name="begun", reset_less=True)
        with m.If(load):
            m.d.sync += begun.eq(0)
        with m.Elif(tick):
            m.d.sync += begun.eq(Cat(1, begun))
        enables = {
            wait: named(m, f"tick{wait}", tick & begun[wait - 1])
            for wait in sorted({*loop.waits.values()} - {0})
        }
        for name, wait in loop.waits.items():
            first = getattr(blocks["start"], f"new_{name}")
            registers[name] = register = Signal(len(first), name=name, reset_less=True)
            with m.If(load):
                m.d.sync += register.eq(first)
            if name in loop.step.writes:
                with m.Elif(enables.get(wait, tick)):
                    m.d.sync += register.eq(getattr(blocks["step"], f"new_{name}"))
        return registers

    def _row(
        self, m: Module, platform: Any, rom: LoopRom, address: Signal, tick: Signal, idle: Signal
    ) -> Signal:
        """The ROM also reads while idle, so that it never shows an unknown value to a step."""
        row = Signal(rom.bus.width, name="stored_row")
        place_ram(
            m,
            platform,
            "weights",
            rom.storage.style,
            rom.rows,
            row,
            address=address,
            read=tick | idle,
            filled=rom.storage.filled,
        )
        if rom.storage.delay == 1:
            return row
        with m.If(tick):
            m.d.sync += (held := Signal(len(row), name="row", reset_less=True)).eq(row)
        return held


def _loop_for(network: Network, architecture: Architecture) -> Loop:
    match network.layers:
        case [Spiking() as layer]:
            loop = spiking_loop(layer, network.input_formats, architecture)
        case [Recurrent() as linked]:
            build = synchronous_loop if linked.update == "synchronous" else asynchronous_loop
            loop = build(linked, network.input_formats, architecture)
    if max(sum(map(len, logic.reads.values())) for logic in loop.circuits.values()) > MAX_SIGNAL_BITS:
        raise HwnnError(
            f"a step would read more than {MAX_SIGNAL_BITS:,} bits; use fewer or narrower neurons"
        )
    return loop
