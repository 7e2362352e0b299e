"""Streams of address-events: their fields, their queues, and converters to and from dense vectors."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from amaranth import Cat, Const, Module, Signal, Value
from amaranth.lib import fifo, wiring

from hwnn.hdl.families import Family, Resources
from hwnn.hdl.lib.control import Count, counter, named
from hwnn.hdl.lib.memory import MemoryShape, Storage, storage_options
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.lib.stage import AlignedBeats, LayerOutput, Stage
from hwnn.hdl.values import resized
from hwnn.spec import Events

# The least that lets a beat move in every cycle.
SHALLOW_QUEUE = 2
_DEEP_QUEUE = 256
# A step of fewer elements than this gains too little from a deep queue.
_MIN_QUEUED_ELEMENTS = 32


class Event(NamedTuple):
    """The fields of a beat. A spike's `value` is the constant 1."""

    address: Value
    value: Value
    end: Value


def value_range(events: Events) -> ValueRange:
    """Return the range of an event's value."""
    return ValueRange.of([events.value_format])


def fields_of(events: Events, payload: Value) -> Event:
    """Split a beat into its fields."""
    value = value_range(events).read(payload[events.address_bits :]) if events.value_bits else Const(1)
    return Event(payload[: events.address_bits], value, payload[-1])


def payload_of(events: Events, event: Event) -> Value:
    """Join fields into a beat."""
    return Cat(
        resized(event.address, events.address_bits), resized(event.value, events.value_bits), event.end
    )


def index_counter(m: Module, name: str, shape: Sequence[int], enable: Value) -> Count:
    """Add a counter through the indices of `shape`, in row-major order. Its value is their address."""
    fields = []
    last: Value = Const(1)
    for axis, extent in reversed(list(enumerate(shape))):
        if extent > 1:
            index = counter(m, f"{name}{axis}", extent, enable & last)
            fields.append(index.value)
            last = last & index.last
    return Count(Cat(fields), last)


class EventStage(Stage):
    """A stage of an event-driven core. `latency` bounds the cycles that it spends on one time step."""

    exact_timing = False

    def layer_outputs(self) -> Iterator[LayerOutput]:
        return iter(())

    def cycles_for(self, events: float) -> float:
        """Estimate the cycles that it is busy with an input step of so many `events`."""
        return 0


def queue_options(events: Events, family: Family) -> list[Storage]:
    """Return the ways to hold a queue of `events`, each of a depth of `rows`."""
    options = [Storage("registers", SHALLOW_QUEUE, 1, Resources(3 * events.width + 8))]
    if events.tensor.size >= _MIN_QUEUED_ELEMENTS:
        deep = storage_options(family, MemoryShape(_DEEP_QUEUE, events.width, parts=1))
        control = Resources(6 * _DEEP_QUEUE.bit_length())
        options += [each._replace(cost=each.cost + control) for each in deep if each.style == "block"]
    return options


class EventQueue(EventStage):
    """A FIFO of beats. When it is full, `i.ready` is low, which depends on no input.

    Members
    -------
    i, o : stream
    """

    latency = 3

    def __init__(self, name: str, events: Events, storage: Storage) -> None:
        self._storage = storage
        super().__init__(name, range(0), events, events)

    @property
    def resources(self) -> Resources:
        return self._storage.cost

    @property
    def backlog(self) -> int:
        return self._storage.rows

    @property
    def summary(self) -> str:
        return f"a queue of {self._storage.rows}"

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        kind = fifo.SyncFIFO if self._storage.rows == SHALLOW_QUEUE else fifo.SyncFIFOBuffered
        m.submodules.fifo = queue = kind(width=len(self.i.payload), depth=self._storage.rows)
        wiring.connect(m, wiring.flipped(self.i), queue.w_stream)
        wiring.connect(m, queue.r_stream, wiring.flipped(self.o))
        return m


def serial_beats(events: Events) -> AlignedBeats:
    """Return the dense layout of the same vectors, with an element per beat."""
    return AlignedBeats(events.formats, 1, ValueRange.of(events.formats))


class _Converter(EventStage):
    """A converter between `events` and dense vectors, which takes a cycle per element and for the marker."""

    def __init__(self, name: str, events: Events, *, is_input: bool) -> None:
        self._events = events
        layouts = [serial_beats(events), events]
        super().__init__(name, range(0), *(layouts if is_input else reversed(layouts)))
        self.latency = events.count

    @property
    def resources(self) -> Resources:
        return Resources(2 * self._events.width + 6)

    def cycles_for(self, events: float) -> float:
        return self._events.count

    def _count_elements(self, m: Module, passing: Value, marker_passing: Value) -> tuple[Value, Signal]:
        """The next element's address, and whether all have passed, so that the marker is due."""
        index = index_counter(m, "index", self._events.tensor.shape, passing)
        ending = Signal(name="ending")
        m.d.sync += ending.eq(passing & index.last | ending & ~marker_passing)
        return index.value, ending


class ZeroSkipper(_Converter):
    """Turns dense vectors into events.

    Members
    -------
    i : In(stream)
        An element per beat.
    o : Out(stream)
        An event for each that is not zero, and a marker after each vector.
    """

    def __init__(self, name: str, events: Events) -> None:
        super().__init__(name, events, is_input=True)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        address, ending = self._count_elements(
            m, named(m, "taken", self.i.valid & self.i.ready), self.o.ready
        )
        value = ValueRange.of(self._events.formats).read(self.i.payload)
        m.d.comb += [
            self.i.ready.eq(self.o.ready & ~ending),
            self.o.valid.eq(ending | self.i.valid & value.any()),
            self.o.payload.eq(payload_of(self._events, Event(address, value, ending))),
        ]
        return m


class ZeroFiller(_Converter):
    """Turns events, which must come by rising address, into dense vectors.

    Members
    -------
    i : In(stream)
        Events and markers.
    o : Out(stream)
        An element per beat.
    """

    def __init__(self, name: str, events: Events) -> None:
        super().__init__(name, events, is_input=False)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        address, ending = self._count_elements(
            m, named(m, "given", self.o.valid & self.o.ready), self.i.valid
        )
        event = fields_of(self._events, self.i.payload)
        is_due = named(m, "is_due", ~event.end & (event.address == address))
        m.d.comb += [self.o.valid.eq(self.i.valid & ~ending), self.i.ready.eq(ending | self.o.ready & is_due)]
        with m.If(is_due):
            m.d.comb += self.o.payload.eq(event.value)
        return m
