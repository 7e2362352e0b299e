"""An export's README: all that someone who wires the core up has to know."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
from amaranth import Signal

from hwnn._util.text import aligned, counted
from hwnn.data import number_name
from hwnn.exporting.memory_images import address_scale, image_path, writes_path
from hwnn.exporting.testbench import ExportedBench
from hwnn.hdl import Core
from hwnn.hdl.families import RESOURCE_NAMES
from hwnn.hdl.onchip import LearningCore
from hwnn.hdl.primitives.library import ports_of
from hwnn.model import Model
from hwnn.model.rounding import Array
from hwnn.spec import Beats, Column, Events, Network
from hwnn.spec.network import learning_of
from hwnn.verify.packing import from_limbs, pack, pack_events, unpack_event
from hwnn.verify.ports.protocols import protocol_of
from hwnn.verify.stimulus.sequences import restarts

_HANDSHAKE = """\
A beat moves on a rising edge of `clk` when valid and ready are both high.{beats}
Unless it is stalled, the core gives an answer every {interval}. When it is empty and takes {last},
the answer is valid {latency} later. Answers keep their order, and wait while `{ready}` is low.
`rst` discards any that are on their way{partial}."""


_STATE = """\
The core has state: an answer also depends on the earlier vectors since the last reset, so send them in order.
Stalls and gaps change nothing. `rst` clears the state to zero, and so begins a new sequence."""

_RESTARTS = """\
The neurons return to rest after each answer, so no answer depends on the vectors of an earlier one.
Stalls and gaps change nothing. `rst` also returns them to rest."""

_WORST_CASE = """\
Those times are the worst case, with every input and neuron spiking in every step. The usual time follows the
number of spikes, and `hwnn verify --data` measures it. No event is lost: a burst lowers `{ready}`, which is
also low for a while after a reset."""

_EVENTS = """\
A vector is one time step. It is a beat for each element that is not zero, and then a marker.
Send a step's events in any order, each element at most once. A step with no events is just its marker.
The core does not check this. Its sums are sized for one event per element, so with more they can wrap,
and the answer is then wrong with no warning."""
_MERGING = """\
To merge a sensor's stream, keep a counter for each address, which stops at {highest}, and a list of the
addresses whose counters have left 0. When the step's time is over, send one event for each listed address,
clear its counter, and then send the marker. Meanwhile, queue the next step's events."""
_OUTPUT_EVENTS = "The core gives its events by rising address."
# A worked example shows at most so many events of an answer.
_SHOWN_EVENTS = 6

_HOP = """\
It gives one answer for every {hop:,} vectors, and the latency counts from the last of them.
If answers are taken at once, it keeps up with a vector every {pace}: each is taken before the next comes."""

_LEARNING = """\
The core learns by the {rule} rule, and holds one vector at a time.
Each is a sample: a flag (1 learns, 0 only answers), {targets}and then the inputs.
The answer is the network's from before the update, and comes when the update is complete.
{timing}
`rst` keeps the weights and the registers, but during an update it leaves that part done."""
_REGISTERS = {
    "rate": "the learning rate, as a code of {rate_format}; {rate!r} at power-up",
    "noise": "the 32 bits that round the next update; never write 0",
    "updates": "how many samples were learned",
    "errors": "how many of their answers were not exactly the target",
}

_TIGHT_PACKING = "Elements are packed tightly, with element 0 in the lowest bits."
_SLOTS = """\
Elements come in order, the first of a beat in its lowest bits. Each sits at the bottom of its slot.
The core ignores input bits that hold no element."""
_FORMATS = """\
`Qm.n` is two's complement and `UQm.n` is unsigned.
Each has m + n bits, and its value is the integer that they hold, divided by 2 to the power n."""
_RAW_INPUTS = (
    "**The inputs are the data's own numbers.** Do not scale them: the core does whatever is needed."
)
_COUNTED_INPUTS = """\
**The inputs are counts of events, and your logic must make them.** A time step lasts {bin} in the unit of the
data's t (the network's `bin`), so an event at time t after its recording's start is in step floor(t / {bin}).
Each input is the number of events at its {address} in that step{scaled}, clamped to its range.
Send every step, even one with no events."""
_SCALED_INPUTS = """\
**The inputs are not the data's own numbers.** Your logic must scale them as the table of inputs says.
To have the core do that, train or import the network with `--input-format`."""
_ROUNDING = """\
Round each input to the nearest value of its format, with ties going up, and clamp it to the range."""

_ADDRESSES = """\
A word is one code of its table's format, extended to {bits} bits. A write ignores higher bits.
A reset leaves the words as they are. With division rounding down, the weight from input i to neuron n
(or its bias, with i = 0) has the address

    {address}

Write only zeros for an n or an i past the layer's size. `{writes}` lists this network's writes."""
_VOLATILE = (
    "**A bitstream cannot fill this core's RAM. Make all of those writes before the first vector.** "
    "`hwnn.FlashLoader` makes them from an SPI flash."
)
_IMAGES = """\
Each image is there for `$readmemh` (`.memh`), `$readmemb` (`.memb`), Quartus (`.mif`) and Vivado (`.coe`).
Codes are in two's complement if any is negative, and the first of a row is in its lowest bits.
The Verilog needs none of these files."""


def readme(core: Core, bench: ExportedBench) -> str:
    """Return the text of the README for `core` and its `bench`."""
    name = core.network.name
    shape = core.network.shape
    paragraphs = [
        f"# `{name}`",
        f"A {shape} fixed-point neural network, made by hwnn. `{name}.v` holds it in Verilog-2005.",
        *_ports_section(core),
        *_events_section(core),
        *_learning_section(core),
        "## Size",
        size_sentences(core),
        *_checking_section(core, bench),
        *_formats_section(core),
        *_weights_section(core),
    ]
    return "\n\n".join(paragraphs) + "\n"


def size_sentences(core: Core) -> str:
    """Describe a core's estimated resources, and how busy any multipliers are."""
    used = []
    for resource, count in vars(core.resources).items():
        if count:
            noun = RESOURCE_NAMES[resource].removesuffix("s") if count == 1 else RESOURCE_NAMES[resource]
            used.append(f"{count:,} {noun}")
    amounts = ", ".join(used) or "no logic cells"
    text = f"It should take about {amounts} on {core.architecture.target.name}; `hwnn synth` measures it."
    if core.busy is None:
        return text
    return f"It has {counted(core.multipliers, 'multiplier')}, busy in {core.busy:.0%} of cycles.\n{text}"


def _ports_section(core: Core) -> Iterator[str]:
    yield "## Ports and timing"
    yield _table(["port", "direction", "bits", "meaning"], list(_port_rows(core)))
    yield _timing(core)
    if core.architecture.is_event_driven:
        yield _WORST_CASE.format(ready=core.i.ready.name)
    if core.network.has_state:
        yield _RESTARTS if restarts(core.network) else _STATE
    if core.network.hop > 1 and core.architecture.is_event_driven:
        yield f"It gives one answer for every {core.network.hop:,} vectors, or time steps."
    elif core.network.hop > 1:
        yield _HOP.format(hop=core.network.hop, pace=counted(core.sample_interval, "cycle"))
    yield from protocol_of(core).stream_notes


def _events_section(core: Core) -> Iterator[str]:
    if not isinstance(core.input_beats, Events):
        return
    yield "## Address-events"
    yield f"{_EVENTS}\n{_OUTPUT_EVENTS}" if isinstance(core.output_beats, Events) else _EVENTS
    network = core.network
    names = core.input_beats.axis_names
    value = "its value"
    if network.bin:
        names = _sensor_axes(network) or names
        if not any(column.is_scaled for column in network.data_columns):
            value = "the count of events at that address in this step"
            highest = max(int(fmt.max_code * fmt.step) for fmt in set(network.input_formats))
            yield _MERGING.format(highest=f"{highest:,}")
    fields = list(_event_fields(core.i.payload.name, core.input_beats, names, value))
    if isinstance(core.output_beats, Events):
        fields += _event_fields(
            core.o.payload.name, core.output_beats, core.output_beats.axis_names, "its value"
        )
    yield _table(["bits", "meaning"], fields)
    yield from _event_example(core, core.input_beats)


def _sensor_axes(network: Network) -> tuple[str, ...]:
    """Return the field of an event that indexes each axis of the input, or none if events cannot fill it."""
    shape = network.tensors[0].shape
    two_axes = ("y", "x") if shape[-1] > 2 else ("x", "polarity")
    return {1: ("x",), 2: two_axes, 3: ("y", "x", "polarity")}.get(len(shape), ())


def _event_fields(port: str, events: Events, names: Sequence[str], value: str) -> Iterator[list[str]]:
    shape = events.tensor.shape
    for axis in reversed(range(len(shape))):
        low = events.axis_offsets[axis]
        if events.axis_bits[axis]:
            yield [
                f"{port}[{low + events.axis_bits[axis] - 1}:{low}]",
                f"{names[axis]}, from 0 to {shape[axis] - 1:,}",
            ]
    if events.value_bits:
        yield [f"{port}[{events.width - 2}:{events.address_bits}]", f"{value}, in {events.value_format}"]
    yield [f"{port}[{events.width - 1}]", "0 for an event; 1 for a marker, whose other bits mean nothing"]


def _event_example(core: Core, inputs: Events) -> Iterator[str]:
    """Work through the first answer after a reset, when two inputs are at their highest in the first step."""
    network = core.network
    frame = np.zeros((1, network.hop * network.inputs), np.int64)
    for element in network.inputs // 3, network.inputs - 1:
        frame[0, element] = inputs.formats[element].max_code or inputs.formats[element].min_code
    rows = list(_event_rows(core.i.payload.name, frame[:, : network.inputs], inputs))
    if network.hop > 1:
        rows.append([*rows[-1][:2], f"{network.hop - 1:,} more times: the other steps are empty"])
    answer = Model(network)(frame)
    if isinstance(core.output_beats, Events):
        rows += _event_rows(core.o.payload.name, answer, core.output_beats)
    else:
        (word,) = from_limbs(pack(answer, core.output_beats, extend=True))
        rows.append([core.o.payload.name, f"{word:#x}", "the whole answer, as the tables below lay it out"])
    yield "For example, just after a reset:"
    yield _table(["port", "beat", "meaning"], rows)


def _event_rows(port: str, codes: Array, events: Events) -> Iterator[list[str]]:
    """Describe the beats of one vector, whose `codes` are a row."""
    *words, marker = from_limbs(pack_events(codes, events, int(np.count_nonzero(codes)) + 1))[0]
    for word in words[:_SHOWN_EVENTS]:
        element, value = unpack_event(word, events)
        indices = [int(each) for each in np.unravel_index(element or 0, events.tensor.shape)]
        place = f", at {indices}," if len(indices) > 1 else ""
        yield [port, f"{word:#x}", f"element {element}{place} is {number_name(value)}"]
    if len(words) > _SHOWN_EVENTS:
        yield [port, "...", f"{len(words) - _SHOWN_EVENTS:,} more"]
    yield [port, f"{marker:#x}", "the marker: every other element is 0"]


def _port_rows(core: Core) -> Iterator[list[str]]:
    if core.clocked:
        yield ["clk", "in", "1", "the clock"]
        yield ["rst", "in", "1", "reset: synchronous, active high"]
    meanings = dict(protocol_of(core).extra_outputs)
    meanings |= _stream_meanings(core.i.payload.name, core.input_beats, "inputs", receiver="core")
    meanings |= _stream_meanings(core.o.payload.name, core.output_beats, "outputs", receiver="receiver")
    outputs = {
        signal.name
        for direction, signal in ports_of(core).values()
        if direction == "o" and isinstance(signal, Signal)
    }
    for port in core.ports:
        direction = "out" if port.name in outputs else "in"
        yield [port.name, direction, str(len(port)), meanings.get(port.name, "see Weights")]


def _stream_meanings(data: str, beats: Beats | Events, contents: str, receiver: str) -> dict[str, str]:
    """Describe each port of the stream whose data port is named `data`."""
    prefix = data.removesuffix("data")
    unit = "vector" if beats.count == 1 else "beat"
    return {
        data: f"the network's {contents}",
        f"{prefix}valid": f"{data} holds a {unit}",
        f"{prefix}ready": f"the {receiver} can take it",
        f"{prefix}last": "it is a vector's last beat",
    }


def _timing(core: Core) -> str:
    if not core.clocked:
        return "The core is combinational: it has no clock, and `o_data` follows `i_data`."

    def cycles(count: int) -> str:
        return counted(count, "cycle") + ("" if core.exact_timing else " or less")

    def shape(beats: Beats | Events) -> str:
        if isinstance(beats, Events):
            return "a run of address-events"
        return f"{counted(beats.count, 'beat')} of {counted(beats.elements, 'element')}"

    is_serial = core.input_beats.count > 1
    if is_serial or core.output_beats.count > 1:
        beats = f"\nA vector is {shape(core.input_beats)}, and an answer is {shape(core.output_beats)}."
    else:
        beats = " It carries one whole vector."
    return _HANDSHAKE.format(
        beats=beats,
        interval="cycle" if core.interval == 1 else cycles(core.interval),
        last="a vector's last beat" if is_serial else "a vector",
        latency=cycles(core.latency),
        ready=core.o.ready.name,
        partial=", and a vector that has only begun" if is_serial else "",
    )


def _checking_section(core: Core, bench: ExportedBench) -> Iterator[str]:
    also = ", and then every weight and register" if core.architecture.learn else ""
    yield "## Checking it"
    yield (
        f"The bench compares {bench.vectors:,} vectors with the model{also}.\n"
        "It prints PASS, or else exits with an error. In this folder, run either of:"
    )
    yield f"    {bench.icarus_command}\n    {bench.verilator_command}"


def _formats_section(core: Core) -> Iterator[str]:
    network = core.network
    output_port = core.o.payload.name
    layout = _TIGHT_PACKING if core.input_beats.slot is None else _SLOTS
    yield "## Formats and scaling"
    layouts = [] if isinstance(core.output_beats, Events) else [layout]
    yield "\n".join([*layouts, *protocol_of(core).layout_notes, _FORMATS])
    yield "\n".join(_wire_sentences(network))
    yield _ROUNDING
    for side, tensor in ("inputs", network.tensors[0]), ("outputs", network.tensors[-1]):
        if len(tensor.shape) > 1:
            yield f"The {side} have the shape {list(tensor.shape)}, and are numbered in row-major order."
    heading = "value" if network.bin else "value, from the data's x"
    yield _elements(core.i.payload.name, core.input_beats, heading, _input_meanings(core))
    yield _elements(output_port, core.output_beats, "meaning of its value y", _output_meanings(network))
    if network.classes:
        rows = [[str(index), repr(name)] for index, name in enumerate(network.classes)]
        yield _table([output_port if network.outputs == 1 else "element 0", "class"], rows)


def _wire_sentences(network: Network) -> Iterator[str]:
    """Say whether the ports carry the data's own numbers, or what is left for the user's logic to do."""
    is_scaled = any(column.is_scaled for column in network.data_columns)
    if network.bin:
        axes = _sensor_axes(network)
        yield _COUNTED_INPUTS.format(
            bin=number_name(network.bin),
            address=f"address ({', '.join(axes)})" if axes else "address",
            scaled=", scaled as the table of inputs says" if is_scaled else "",
        )
    elif is_scaled:
        yield _SCALED_INPUTS
    else:
        yield _RAW_INPUTS
    audio = network.audio
    if audio:
        yield f"They are signed {audio.bits}-bit samples of sound, taken at {audio.rate:,} Hz."
    if any(label.is_scaled for label in network.data_labels):
        yield "The output is **not** in the label's units. Convert it as the table of outputs says."
    elif network.labels and not network.classes:
        yield "The output is in the label's own units."
    if network.answer_formats != network.output_formats:
        yield "The scores that the winner was chosen from follow it. They are not probabilities."


def _weights_section(core: Core) -> Iterator[str]:
    images = core.images()
    if not images:
        return
    yield "## Weights"
    weights = core.weight_map
    if weights:
        scale = address_scale(core)
        address = "base + (n / neurons * across + i / inputs) * stride + n % neurons * inputs + i % inputs"
        yield protocol_of(core).bus.description
        yield _ADDRESSES.format(
            bits=weights.data_bits,
            address=address if scale == 1 else f"{scale} * ({address})",
            writes=writes_path(core),
        )
        columns = ["layer", "kind", "format", "base", "stride", "neurons", "inputs", "across"]
        yield _table(columns, [[str(getattr(table, name)) for name in columns] for table in weights.tables])
        if weights.volatile:
            yield _VOLATILE
    yield _IMAGES
    for image in images:
        codes = f"{counted(image.lanes, 'code')} of {counted(image.lane_bits, 'bit')}"
        shape = f"{counted(len(image.rows), 'row')} of {codes}"
        yield f"- `{image_path(core, image)}.*`: {shape}. {image.meaning}"


def _learning_section(core: Core) -> Iterator[str]:
    if not core.architecture.learn or not core.weight_map:
        return
    learning = learning_of(core.network)
    targets = "the targets, " if learning.is_supervised else ""
    yield "## Learning"
    timing = (
        "A sample is one time step, whose cycles follow its spikes. `rst` clears the potentials and traces."
    )
    if isinstance(core, LearningCore):
        saved = f"{core.saved_by_inferring:,}"
        timing = (
            "With no stall, a sample that is learned takes exactly the cycles above, "
            f"and any other {saved} fewer."
        )
    yield _LEARNING.format(rule=learning.rule, targets=targets, timing=timing)
    yield "The weight port also reads and writes these registers:"
    rows = [
        [name, str(address), _REGISTERS[name].format(rate=learning.rate, rate_format=learning.rate_format)]
        for name, address in core.weight_map.registers
    ]
    yield _table(["register", "address", "meaning"], rows)


def _input_meanings(core: Core) -> Iterator[str]:
    network = core.network
    if core.architecture.learn:
        yield "the flag: 1 to learn"
        for output in range(len(core.input_beats.formats) - network.inputs - 1):
            yield f"the target: what output {output} should be"
    unnamed = "the count of events" if network.bin else "x"
    for column in network.data_columns:
        name = repr(column.name) if column.name else unnamed
        if column.categories:
            yield from (f"1 if {name} is {category!r}, else 0" for category in column.categories)
        elif not column.ignore:
            yield _scaling(column, name)


def _scaling(column: Column, name: str) -> str:
    """Say how a column's raw value, which is called `name`, becomes an input."""
    formula = f"({name} {_plus(-column.offset)})" if column.offset else name
    if column.scale != 1:
        formula += f" * {column.scale!r}"
    clauses = [formula]
    if column.whole:
        clauses.append("for whole numbers only")
    if column.ties != "up":
        clauses.append(f"here a tie goes to the {column.ties} code")
    if column.missing is not None:
        clauses.append(f"if missing, take {column.missing!r} for it")
    return "; ".join(clauses)


def _output_meanings(network: Network) -> Iterator[str]:
    for label in network.data_labels:
        formula = "y"
        if label.scale != 1:
            formula += f" / {label.scale!r}"
        if label.offset:
            formula += f" {_plus(label.offset)}"
        meaning = "the class, as listed below" if network.classes else formula
        yield f"{label.name!r} = {meaning}" if label.name else meaning
    for index in range(network.outputs - len(network.data_labels)):
        yield f"the score of class {repr(network.classes[index]) if network.classes else index}"


def _elements(port: str, beats: Beats | Events, heading: str, meanings: Iterable[str]) -> str:
    """Tabulate a port's elements, with one row for each run that has the same format and meaning."""
    rows = []
    first = 0
    for (stored, meaning), run in groupby(zip(beats.formats, meanings, strict=True)):
        count = len(list(run))
        elements = f"{first} to {first + count - 1}" if count > 1 else str(first)
        if isinstance(beats, Events):
            bits = "an event each"
        elif beats.slot:
            bits = f"{stored.width} of {beats.slot} bits"
        else:
            lowest = beats.offsets[first]
            bits = f"[{lowest + count * stored.width - 1}:{lowest}]"
        limits = " to ".join(number_name(code * stored.step) for code in (stored.min_code, stored.max_code))
        rows.append([elements, bits, str(stored), limits, meaning])
        first += count
    return _table(["element", port, "format", "range", heading], rows)


def _table(heading: list[str], rows: list[list[str]]) -> str:
    """Lay out an indented block, in which nothing is markup. Users' text must come through `repr`."""
    return "\n".join(f"    {line}" for line in aligned([heading, *rows], left=len(heading)))


def _plus(value: float) -> str:
    return f"{'-' if value < 0 else '+'} {number_name(abs(value))}"
