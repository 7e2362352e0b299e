"""The scanner, which lists the neurons of a population that a time step must update."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out

from hwnn.hdl.event.fan_out import FanOut
from hwnn.hdl.event.streams import index_counter
from hwnn.hdl.lib.control import Block, Pipe, counter, index_bits, named
from hwnn.hdl.lib.memory import Storage
from hwnn.hdl.primitives import place_ram


class Scanner(Block):
    """Gives each neuron of `fan_out` by rising address, one per cycle, and then an end marker.

    It scans once after a reset, and again for each `start`. With `flags` to store them in, each block has a
    flag of activity, and a block whose flag is clear is passed over in one cycle.

    Members
    -------
    start : In(1)
    valid : Out(1)
    ready : In(1)
    is_marker : Out(1)
        Makes the beat the marker.
    slot, channel, address : Out
        The neuron's place in its memories, its channel, and its address as an event.
    scans_all : In(1)
        Ignores the flags. This and the members below exist only with `flags`.
    flag_write, flag_block, flag : In
        Write a block's flag.
    """

    def __init__(self, fan_out: FanOut, flags: Storage | None) -> None:
        self._fan_out = fan_out
        self._flags = flags
        wiring = fan_out.wiring
        address_bits = sum((extent - 1).bit_length() for extent in (*wiring.positions, wiring.channels))
        members = {"start": In(1), "valid": Out(1), "ready": In(1), "is_marker": Out(1)}
        members["slot"] = Out(index_bits(fan_out.slots))
        members["channel"] = Out(index_bits(wiring.channels))
        members["address"] = Out(max(address_bits, 1))
        if flags:
            members |= dict.fromkeys(("scans_all", "flag_write", "flag"), In(1))
            members["flag_block"] = In(index_bits(fan_out.blocks))
        super().__init__(members)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        fan_out = self._fan_out
        wiring = fan_out.wiring
        scanning = Signal(init=1)
        take = Signal()
        step = named(m, "step", take & scanning)
        block = counter(m, "block", fan_out.blocks, step)
        channel_block = counter(m, "channel_block", fan_out.blocks_per_position, step)
        position = index_counter(m, "position", wiring.positions, step & channel_block.last)
        m.d.sync += scanning.eq(self.start | scanning & ~(step & block.last))

        # A block is held here, beside its flag, while its neurons are given.
        pipe = Pipe(m, take)
        held = pipe.delay_flag("held", scanning, 1)
        is_active = named(m, "is_active", held & self._read_flag(m, platform, block.value, step))
        member = Signal(range(fan_out.block_size)) if fan_out.block_size > 1 else Const(0, 0)
        spare = -wiring.channels % fan_out.block_size
        last_member = fan_out.block_size - 1
        if spare:
            last_member = Mux(
                pipe.delay("ends_position", channel_block.last), last_member - spare, last_member
            )
        ends_block = named(m, "ends_block", member == last_member)
        if len(member):
            with m.If(is_active & self.ready):
                m.d.sync += member.eq(Mux(ends_block, 0, member + 1))
        ends_scan = held & take & pipe.delay("is_last_block", block.last)
        m.d.sync += self.is_marker.eq(ends_scan | self.is_marker & ~self.ready)
        m.d.comb += [
            take.eq(~is_active | self.ready & ends_block),
            self.valid.eq(is_active | self.is_marker),
            self.slot.eq(Cat(member, pipe.delay("held_block", block.value))),
            self.channel.eq(Cat(member, pipe.delay("held_channel_block", channel_block.value))),
        ]
        indices = [self.channel[: (wiring.channels - 1).bit_length()]]
        if len(position.value):
            indices.append(pipe.delay("held_position", position.value))
        m.d.comb += self.address.eq(Cat(indices))
        return m

    def _read_flag(self, m: Module, platform: Any, block: Value, read: Value) -> Value:
        if not self._flags:
            return Const(1)
        flag = Signal(name="stored_flag")
        rows = [0] * self._flags.rows
        write = self.flag_write, self.flag_block, self.flag
        place_ram(m, platform, "flags", self._flags.style, rows, flag, address=block, read=read, write=write)
        return self.scans_all | flag
