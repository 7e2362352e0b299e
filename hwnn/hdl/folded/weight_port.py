"""The weight port: its address map, and the arbiter that serves it between vectors."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwnn.hdl.core import Core
from hwnn.hdl.folded.memories import BankShape, access_signature, share_access
from hwnn.hdl.lib.control import Block, count_vectors
from hwnn.hdl.marks import Role, marked
from hwnn.hdl.primitives import place_component
from hwnn.hdl.weights import WeightMap, WeightTable

REGISTER_BITS = 32
# Logic cells for the arbiter.
PORT_CELLS = 60
# One cycle to take over the banks' address, two for their longest read delay, and one to register the word.
_ACCESS_CYCLES = 4


class Banked(Protocol):
    """The tiling of an array or an engine."""

    @property
    def banks(self) -> Mapping[str, BankShape]: ...

    def tables(self, bank: str, base: int) -> Iterator[WeightTable]: ...


def map_weights(
    tilings: Mapping[str, Banked], *, volatile: bool = False, registers: Sequence[str] = ()
) -> tuple[WeightMap | None, dict[str, dict[str, int]]]:
    """Assign addresses to the writable banks of the named `tilings`, and then to `registers`.

    Returns
    -------
    WeightMap or None
        The map, unless no bank is writable.
    dict
        Each bank's base address, by the name of its array and then its own.
    """
    banks = [
        (array, name, bank)
        for array, tiling in tilings.items()
        for name, bank in tiling.banks.items()
        if bank.writable
    ]
    bases: dict[str, dict[str, int]] = {array: {} for array in tilings}
    if not banks:
        return None, bases
    # With the largest first, each bank starts at a multiple of its size, so the high bits select it.
    banks.sort(key=lambda entry: -entry[2].address_bits)
    tables: list[WeightTable] = []
    end = 0
    for array, name, bank in banks:
        bases[array][name] = end
        tables += tilings[array].tables(name, end)
        end += 1 << bank.address_bits
    tables.sort(key=lambda table: (table.layer, table.kind == "bias"))
    data_bits = max(bank.codes.width for *_, bank in banks)
    if registers:
        data_bits = max(data_bits, REGISTER_BITS)
    addresses = tuple((name, end + offset) for offset, name in enumerate(registers))
    address_bits = (end + len(registers) - 1).bit_length()
    return WeightMap(address_bits, data_bits, tuple(tables), volatile, addresses), bases


class WeightPort(Block):
    """Arbitrates between vectors and weight requests, so that no vector sees a change of weights.

    A request keeps new vectors out and waits until the core is empty. It then completes in five cycles.

    Parameters
    ----------
    weight_map : WeightMap
    beats : int
        The beats per input vector.
    capacity : int
        The most vectors that the core can hold.

    Members
    -------
    w : In(weight_map.signature)
        The core's weight port.
    access : Out(access_signature(weight_map))
        The bus to the banks.
    entering, leaving : In(1)
        High as a beat enters the core, and as an answer leaves it.
    admits : Out(1)
        Whether a beat may enter.
    """

    def __init__(self, weight_map: WeightMap, beats: int, capacity: int) -> None:
        self._beats = beats
        self._capacity = capacity
        super().__init__(
            {
                "w": In(weight_map.signature),
                "access": Out(access_signature(weight_map)),
                "entering": In(1),
                "leaving": In(1),
                "admits": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        w = self.w
        begun, in_flight = count_vectors(
            m, self.entering, self.leaving, self._beats, self._capacity, Role.WEIGHT_PORT
        )
        progress = Signal(_ACCESS_CYCLES, attrs=marked(Role.WEIGHT_REQUEST, Role.WEIGHT_PORT))
        read = Signal(len(w.read), reset_less=True)
        with m.If(w.ready):
            m.d.sync += progress.eq(0)
        with m.Else():
            m.d.sync += progress.eq(Cat(w.valid & (in_flight == 0), progress))
        with m.If(progress[-2]):
            m.d.sync += read.eq(self.access.read)
        m.d.comb += [
            self.admits.eq(begun | ~w.valid),
            w.ready.eq(progress[-1]),
            w.read.eq(read),
            self.access.active.eq(progress[0]),
            self.access.address.eq(w.address),
            self.access.data.eq(w.data),
            self.access.write.eq(w.ready & w.write),
        ]
        return m


def place_weight_port(m: Module, platform: Any, core: Core, accesses: Sequence[Any], capacity: int) -> Value:
    """Put a `WeightPort` between `core.w` and the banks' `accesses`. Return whether a beat may enter."""
    assert core.weight_map
    port = WeightPort(core.weight_map, core.input_beats.count, capacity)
    place_component(m, platform, "weight_port", port)
    wiring.connect(m, wiring.flipped(core.w), port.w)
    share_access(m, port.access, accesses)
    m.d.comb += [port.entering.eq(core.i.valid & core.i.ready), port.leaving.eq(core.o.valid & core.o.ready)]
    return port.admits
