"""The port through which a core's weights are read and written, between vectors.

Giving each weight and bias of some arrays its address.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwnn.hdl.core import Core
from hwnn.hdl.folded.memories import access_signature, share_access
from hwnn.hdl.folded.tiling import Tiling
from hwnn.hdl.lib.control import Block, count
from hwnn.hdl.primitives import place_component
from hwnn.hdl.weights import WeightMap, WeightTable

REGISTER_BITS = 32
_KINDS = {"weights": "weights", "biases": "bias"}


def map_weights(
    tilings: Mapping[str, Tiling], *, volatile: bool = False, registers: Sequence[str] = ()
) -> tuple[WeightMap | None, dict[str, dict[str, int]]]:
    """The map, if anything can be loaded, and each bank's first address by the names of its array and it."""
    banks = [(array, name, bank) for array, tiling in tilings.items() for name, bank in tiling.banks.items()]
    # With the largest first, each bank starts at a multiple of its size, so high bits choose it.
    banks = sorted((each for each in banks if each[2].writable), key=lambda each: -each[2].address_bits)
    bases: dict[str, dict[str, int]] = {array: {} for array in tilings}
    tables, end = [], 0
    for array, name, bank in banks:
        tiling, stride = tilings[array], 1 << bank.lane_bits
        bases[array][name] = base = end
        end += 1 << bank.address_bits
        for layer, steps, passes in zip(tiling.group.layers, tiling.steps, tiling.passes, strict=True):
            stored, tile = layer.layer.weight_q, (tiling.neurons, tiling.lanes, steps, passes)
            if name == "biases":
                stored, tile = layer.bias_format, (tiling.units, 1, 1, passes * tiling.drain_beats)
            tables.append(WeightTable(layer.index, _KINDS[name], str(stored), base, stride, *tile))
            base = tables[-1].end
    if not banks:
        return None, bases
    tables.sort(key=lambda table: (table.layer, table.kind == "bias"))
    data_bits = max(REGISTER_BITS * bool(registers), *(bank.span.width for *_, bank in banks))
    named = tuple((name, end + offset) for offset, name in enumerate(registers))
    return WeightMap((end + len(named) - 1).bit_length(), data_bits, tuple(tables), volatile, named), bases


# An access waits for the banks' address, for their two registers, and for its own.
_ACCESS_CYCLES = 4


def count_vectors(m: Module, entering: Value, leaving: Value, beats: int, most: int) -> tuple[Signal, Signal]:
    """Whether a vector is partly in, and how many have begun and not yet been answered."""
    begun = Signal()
    in_flight = Signal(range(most + 1))
    beat = count(m, "beat", beats, entering)
    with m.If(entering):
        m.d.sync += begun.eq(~beat.last)
    with m.If((entering & ~begun) != leaving):
        m.d.sync += in_flight.eq(in_flight + Cat(1, leaving.replicate(len(in_flight))))
    return begun, in_flight


class WeightPort(Block):
    """Serves each request on `w` while the core holds no part of a vector, and keeps new ones out.

    `entering` is high as each beat comes in, and `leaving` as each answer goes out.
    """

    def __init__(self, weight_map: WeightMap, beats: int, capacity: int) -> None:
        self._beats, self._capacity = beats, capacity
        flags: dict[str, wiring.Member] = {"entering": In(1), "leaving": In(1), "admits": Out(1)}
        super().__init__(
            {"w": In(weight_map.signature), "access": Out(access_signature(weight_map)), **flags}
        )

    def elaborate(self, platform: Any) -> Module:
        m, w, access = Module(), self.w, self.access
        begun, in_flight = count_vectors(m, self.entering, self.leaving, self._beats, self._capacity)
        progress = Signal(_ACCESS_CYCLES)
        read = Signal(len(w.read), reset_less=True)
        with m.If(w.ready):
            m.d.sync += progress.eq(0)
        with m.Else():
            m.d.sync += progress.eq(Cat(w.valid & (in_flight == 0), progress))
        with m.If(progress[-2]):
            m.d.sync += read.eq(access.read)
        m.d.comb += [
            self.admits.eq(begun | ~w.valid),
            w.ready.eq(progress[-1]),
            w.read.eq(read),
            access.active.eq(progress[0]),
            access.address.eq(w.address),
            access.data.eq(w.data),
            access.write.eq(w.ready & w.write),
        ]
        return m


def place_weight_port(m: Module, platform: Any, core: Core, accesses: Sequence[Any], capacity: int) -> Value:
    """For a core that holds at most `capacity` vectors. Returns whether a beat may enter."""
    assert core.weight_map
    port = WeightPort(core.weight_map, core.input_beats.count, capacity)
    place_component(m, platform, "weight_port", port)
    wiring.connect(m, wiring.flipped(core.w), port.w)
    share_access(m, port.access, accesses)
    m.d.comb += [port.entering.eq(core.i.valid & core.i.ready), port.leaving.eq(core.o.valid & core.o.ready)]
    return port.admits
