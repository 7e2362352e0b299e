"""The iterative core: it loads a loop's registers, repeats its step until it stops, and offers the answer."""

from collections.abc import Mapping
from typing import Any

from amaranth import Cat, Module, Signal

from hwnn.errors import HwnnError, at
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.core import Core, check_ports
from hwnn.hdl.families import Resources
from hwnn.hdl.iterative.asynchronous import asynchronous_loop
from hwnn.hdl.iterative.loop import STOP, Loop, LoopRom
from hwnn.hdl.iterative.recurrent import synchronous_loop
from hwnn.hdl.lib.circuit import CircuitComponent
from hwnn.hdl.lib.control import MAX_SIGNAL_BITS, counter, named
from hwnn.hdl.lib.stage import LayerOutput, new_probes
from hwnn.hdl.marks import Role, marked
from hwnn.hdl.primitives import place_component, place_ram
from hwnn.hdl.verilog import buffered
from hwnn.spec import Beats, Network, Recurrent


class IterativeCore(Core):
    """The core of a network that is one recurrent layer. It holds one vector at a time.

    The latency is `loop.max_steps * loop.cycles_per_step + 1` cycles, and the interval one more. Both are
    upper bounds if the loop can stop early.

    Parameters
    ----------
    network : Network
    architecture : Architecture
    index : int
        The layer's index in the whole design, for names and messages.

    Members
    -------
    i, o : stream
        A whole vector per beat.
    """

    def __init__(self, network: Network, architecture: Architecture, index: int = 0) -> None:
        check_ports(Beats.of(network.input_formats), Beats.of(network.output_formats))
        self._index = index
        with at(f"layers[{index}]"):
            self.loop = _build_loop(network, architecture)
        latency = self.loop.max_steps * self.loop.cycles_per_step + 1
        super().__init__(network, architecture, latency, latency + 1)
        self.exact_timing = not self.loop.stops_early
        self._named_probes = new_probes(index, self.output_beats)
        self.probes = {(0, neuron): probe for (_, neuron), probe in self._named_probes.items()}

    @property
    def resources(self) -> Resources:
        return self.loop.resources

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        loop = self.loop
        blocks = {name: CircuitComponent(logic, "new_") for name, logic in loop.circuits.items()}
        for name, block in blocks.items():
            place_component(m, platform, f"layer{self._index}_{name}", block)

        idle = Signal(init=1)
        running = Signal(attrs=marked(Role.CONTROL))
        load = named(m, "load", idle & self.i.valid)
        # High in the last cycle of each step.
        tick = named(m, "tick", running & counter(m, "cycle", loop.cycles_per_step, running).last)
        stops = named(m, "stops", tick & blocks["step"].output(STOP.name))
        m.d.sync += [
            idle.eq(idle & ~load | self.o.valid & self.o.ready),
            running.eq(load | running & ~stops),
            self.o.valid.eq(stops | self.o.valid & ~self.o.ready),
        ]

        buses = {"inputs": self.i.payload, **self._add_registers(m, blocks, load, tick)}
        buses |= {name: blocks["ahead"].output(name) for name in loop.ahead.outputs}
        if loop.rom:
            address = buses[loop.rom.address.name]
            buses[loop.rom.bus.name] = _read_rom(m, platform, loop.rom, address, tick, idle)
        for name, logic in loop.circuits.items():
            m.d.comb += blocks[name].advance.eq(running if logic is loop.step else tick)
            m.d.comb += [getattr(blocks[name], bus).eq(buses[bus]) for bus in logic.inputs]
        m.d.comb += [self.i.ready.eq(buffered(idle)), self.o.payload.eq(blocks["answer"].output("outputs"))]
        output = LayerOutput(self._index, self.output_beats, self.o.payload, self.o.valid)
        output.drive_probes(m, self._named_probes)
        return m

    def _add_registers(
        self, m: Module, blocks: Mapping[str, CircuitComponent], load: Signal, tick: Signal
    ) -> dict[str, Signal]:
        """The loop's registers by name. Each takes its initial value on `load`, and its next on `tick`."""
        waits = self.loop.waits
        # Bit k is set once more than k steps are done.
        begun = Signal(max(waits.values()), reset_less=True)
        with m.If(load):
            m.d.sync += begun.eq(0)
        with m.Elif(tick):
            m.d.sync += begun.eq(Cat(1, begun))
        enables = {
            wait: named(m, f"tick{wait}", tick & begun[wait - 1]) if wait else tick
            for wait in sorted(set(waits.values()))
        }
        registers = {}
        for name, wait in waits.items():
            initial = blocks["start"].output(name)
            marks = marked(Role.DATAPATH) if name in self.loop.data_registers else {}
            registers[name] = Signal(len(initial), name=name, reset_less=True, attrs=marks)
            with m.If(load):
                m.d.sync += registers[name].eq(initial)
            if name in self.loop.step.outputs:
                with m.Elif(enables[wait]):
                    m.d.sync += registers[name].eq(blocks["step"].output(name))
        return registers


def _read_rom(m: Module, platform: Any, rom: LoopRom, address: Signal, tick: Signal, idle: Signal) -> Signal:
    """The ROM also reads while the core is idle, so that it never gives a step an undefined value."""
    stored_row = Signal(rom.bus.width)
    place_ram(
        m,
        platform,
        "weights",
        rom.storage.style,
        rom.rows,
        stored_row,
        address=address,
        read=tick | idle,
        filled=rom.storage.filled,
    )
    if rom.storage.delay == 1:
        return stored_row
    row = Signal(rom.bus.width, reset_less=True)
    with m.If(tick):
        m.d.sync += row.eq(stored_row)
    return row


def _build_loop(network: Network, architecture: Architecture) -> Loop:
    (layer,) = network.layers
    assert isinstance(layer, Recurrent)
    build = synchronous_loop if layer.update == "synchronous" else asynchronous_loop
    loop = build(layer, network.input_formats, architecture)
    for logic in loop.circuits.values():
        if sum(map(len, logic.inputs.values())) > MAX_SIGNAL_BITS:
            raise HwnnError(
                f"a step would read more than {MAX_SIGNAL_BITS:,} bits; use fewer or narrower neurons"
            )
    return loop
