"""An export's README: all that someone who wires the core up has to know."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from amaranth import Signal

from hwnn._util.text import aligned
from hwnn.data import number_name
from hwnn.exporting.memory_images import address_scale, image_path, writes_path
from hwnn.exporting.testbench import ExportedBench
from hwnn.hdl import Core
from hwnn.hdl.families import NAMES
from hwnn.hdl.onchip import LearningCore
from hwnn.hdl.primitives.library import ports_of
from hwnn.spec import Beats, Network
from hwnn.spec.network import learning_of
from hwnn.verify.verdict import counted

_HANDSHAKE = """\
A beat moves on a rising edge of `clk` when valid and ready are both high. {beats}
Unless it is stalled, the core gives an answer every {interval}. When it is empty and takes {last},
the answer is valid {latency} later. Answers keep their order, and wait while `{ready}` is low.
`rst` discards any that are on their way{partial}."""

_PACKETS = """\
TLAST marks the last beat of each vector, in both directions. A packet that is too short or too long gets no
answer: it is taken up to its TLAST, `dropped` is high for a cycle, and the next packet is read as usual."""

_STATE = """\
The core has state: an answer also depends on the earlier vectors since the last reset, so send them in order.
Stalls and gaps change nothing. `rst` clears the state to zero, and so begins a new sequence."""

_LEARNING = """\
The core learns by the {rule} rule, and holds one vector at a time.
Each is a sample: a flag (1 learns, 0 only answers), {targets}and then the inputs.
The answer is the network's from before the update, and comes when the update is complete.
With no stall, a sample that is learned takes exactly the cycles above, and any other {saved} fewer.
`rst` keeps the weights and the registers, but during an update it leaves that part done."""
_REGISTERS = {
    "rate": "the learning rate, as a code of {rate_format}; {rate!r} at power-up",
    "noise": "the 32 bits that round the next update; never write 0",
    "updates": "how many samples were learned",
    "errors": "how many of their answers were not exactly the target",
}

_TIGHT = "Elements are packed tightly, with element 0 in the lowest bits."
_SLOTS = """\
Elements come in order, the first of a beat in its lowest bits. Each sits at the bottom of its slot.
The core ignores input bits that hold no element."""
_EXTENDED = "On output, a signed element's sign fills its slot, and other spare bits are 0."
_FORMATS = """\
`Qm.n` is two's complement and `UQm.n` is unsigned.
Each has m + n bits, and its value is the integer that they hold, divided by 2 to the power n."""

_PORT = """\
Hold `w_valid`, `w_address`, `w_data` and `w_write` until `w_ready` is high for a cycle. In that cycle,
`w_read` is the word that was there. A request waits until the core holds no part of a vector, and no vector
starts while `w_valid` is high. Keep it high between writes, and they all take effect together."""
_LITE = """\
`s_axil_*` is an AXI4-Lite slave with 32-bit words. An address in no table, or a write without all four
strobes, gets SLVERR and changes nothing. A transfer waits until the core holds no part of a vector, so keep
taking answers. Vectors may pass between two transfers, so pause them while you load a whole network."""
_ADDRESSES = """\
A word is one code of its table's format, extended to {bits} bits. A write ignores higher bits.
A reset leaves the words as they are. With division rounding down, the weight from input i to neuron n
(or its bias, with i = 0) has the address

    {address}

Write only zeros for an n or an i past the layer's size. `{writes}` lists this network's writes."""
_VOLATILE = "**A bitstream cannot fill this core's RAM. Make all of those writes before the first vector.**"
_IMAGES = """\
Each image is there for `$readmemh` (`.memh`), `$readmemb` (`.memb`), Quartus (`.mif`) and Vivado (`.coe`).
Codes are in two's complement if any is negative, and the first of a row is in its lowest bits.
The Verilog needs none of these files."""


def readme(core: Core, bench: ExportedBench) -> str:
    network, axis = core.network, core.architecture.interface == "axis"
    sizes = "-".join(str(len(formats)) for formats in network.formats)
    layout = _TIGHT if core.input_beats.slot is None else _SLOTS
    words = ", and then every weight and register" * core.architecture.learn
    parts = [
        f"# `{network.name}`",
        f"A {sizes} fixed-point neural network, made by hwnn. `{network.name}.v` holds it in Verilog-2005.",
        "## Ports and timing",
        _table(["port", "direction", "bits", "meaning"], list(_ports(core))),
        _timing(core),
        *[_STATE] * network.has_state,
        *[_PACKETS] * axis,
        *_learning(core),
        "## Size",
        size_sentences(core),
        "## Checking it",
        f"The bench compares {bench.vectors:,} vectors with the model{words}.\n"
        "It prints PASS, or else exits with an error. In this folder, run either of:",
        f"    {bench.icarus_command}\n    {bench.verilator_command}",
        "## Formats and scaling",
        "\n".join([layout, *[_EXTENDED] * axis, _FORMATS]),
        "Round each input to the nearest value of its format, with ties going up, and clamp it to the range.",
        _elements(core.i.payload.name, core.input_beats, "value, from the data's x", _input_meanings(core)),
        _elements(
            core.o.payload.name, core.output_beats, "meaning of its value y", _output_meanings(network)
        ),
    ]
    if network.classes:
        classes = [[str(i), repr(each)] for i, each in enumerate(network.classes)]
        parts.append(_table([core.o.payload.name, "class"], classes))
    return "\n\n".join([*parts, *_weights(core)]) + "\n"


def size_sentences(core: Core) -> str:
    used = [
        f"{count:,} {NAMES[name].removesuffix('s' * (count == 1))}"
        for name, count in vars(core.resources).items()
        if count
    ]
    family, used = core.architecture.target.name, used or ["no logic cells"]
    text = f"It should take about {', '.join(used)} on {family}; `hwnn synth` measures it."
    if core.busy is None:
        return text
    return f"It has {counted(core.multipliers, 'multiplier')}, busy in {core.busy:.0%} of cycles.\n{text}"


def _timing(core: Core) -> str:
    if not core.clocked:
        return "The core is combinational: it has no clock, and `o_data` follows `i_data`."
    inputs, outputs = core.input_beats, core.output_beats
    beats = "It carries one whole vector."
    if inputs.count > 1 or outputs.count > 1:
        vector, answer = (
            f"{counted(each.count, 'beat')} of {counted(each.elements, 'element')}"
            for each in (inputs, outputs)
        )
        beats = f"\nA vector is {vector}, and an answer is {answer}."
    or_less = " or less" * (not core.exact_timing)
    return _HANDSHAKE.format(
        beats=beats,
        interval="cycle" if core.interval == 1 else counted(core.interval, "cycle") + or_less,
        last="a vector's last beat" if inputs.count > 1 else "a vector",
        latency=counted(core.latency, "cycle") + or_less,
        ready=core.o.ready.name,
        partial=", and a vector that has only begun" * (inputs.count > 1),
    ).replace(" \n", "\n")


def _ports(core: Core) -> Iterator[list[str]]:
    source, sink = core.i.payload.name, core.o.payload.name
    meanings = {"clk": "the clock", "rst": "reset: synchronous, active high", "dropped": "a bad packet ended"}
    for data, beats, what, receiver in (
        (source, core.input_beats, "inputs", "core"),
        (sink, core.output_beats, "outputs", "receiver"),
    ):
        prefix = data.removesuffix("data")
        meanings |= {
            data: f"the network's {what}",
            f"{prefix}valid": f"{data} holds a {'vector' if beats.count == 1 else 'beat'}",
            f"{prefix}ready": f"the {receiver} can take it",
            f"{prefix}last": "it is a vector's last beat",
        }
    outputs = {
        signal.name for way, signal in ports_of(core).values() if way == "o" and isinstance(signal, Signal)
    }
    for name in ["clk", "rst"] * core.clocked:
        yield [name, "in", "1", meanings[name]]
    for port in core.ports:
        yield [
            port.name,
            "out" if port.name in outputs else "in",
            str(len(port)),
            meanings.get(port.name, "see Weights"),
        ]


def _weights(core: Core) -> Iterator[str]:
    if not (images := core.images()):
        return
    yield "## Weights"
    if weights := core.weight_map:
        scale = address_scale(core)
        address = "base + (n / neurons * across + i / inputs) * stride + n % neurons * inputs + i % inputs"
        yield _PORT if scale == 1 else _LITE
        yield _ADDRESSES.format(
            bits=weights.data_bits,
            address=address if scale == 1 else f"{scale} * ({address})",
            writes=writes_path(core),
        )
        columns = ["layer", "kind", "format", "base", "stride", "neurons", "inputs", "across"]
        yield _table(columns, [[str(getattr(table, name)) for name in columns] for table in weights.tables])
        yield from [_VOLATILE] * weights.volatile
    yield _IMAGES
    for image in images:
        codes = f"{counted(image.lanes, 'code')} of {counted(image.lane_bits, 'bit')}"
        shape = f"{counted(len(image.rows), 'row')} of {codes}"
        yield f"- `{image_path(core, image)}.*`: {shape}. {image.meaning}"


def _learning(core: Core) -> Iterator[str]:
    if not isinstance(core, LearningCore) or not core.weight_map:
        return
    learning, saved = learning_of(core.network), f"{core.saved_by_inferring:,}"
    yield "## Learning"
    yield _LEARNING.format(rule=learning.rule, targets="the targets, " * learning.is_supervised, saved=saved)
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
    for column in network.data_columns:
        name = repr(column.name) if column.name else "x"
        if column.categories:
            yield from (f"1 if {name} is {category!r}, else 0" for category in column.categories)
        elif not column.ignore:
            shifted = f"({name} {_plus(-column.offset)})" if column.offset else name
            missing = "" if column.missing is None else f"; if missing, take {column.missing!r} for it"
            whole = "; for whole numbers only" if column.whole else ""
            ties = "" if column.ties == "up" else f"; here a tie goes to the {column.ties} code"
            yield (shifted if column.scale == 1 else f"{shifted} * {column.scale!r}") + whole + ties + missing


def _output_meanings(network: Network) -> Iterator[str]:
    for label in network.data_labels:
        value = (
            "y" + f" / {label.scale!r}" * (label.scale != 1) + f" {_plus(label.offset)}" * bool(label.offset)
        )
        meaning = "the class, as listed below" if network.classes else value
        yield f"{label.name!r} = {meaning}" if label.name else meaning


def _elements(port: str, beats: Beats, heading: str, meanings: Iterable[str]) -> str:
    """A row for each run of elements that are alike."""
    rows, element = [], 0
    for (stored, meaning), run in groupby(zip(beats.formats, meanings, strict=True)):
        count, bit = len(list(run)), beats.offsets[element]
        elements = f"{element} to {element + count - 1}" if count > 1 else str(element)
        limits = " to ".join(number_name(code * stored.step) for code in (stored.min_code, stored.max_code))
        place = (
            f"{stored.width} of {beats.slot} bits"
            if beats.slot
            else f"[{bit + count * stored.width - 1}:{bit}]"
        )
        rows.append([elements, place, str(stored), limits, meaning])
        element += count
    return _table(["element", port, "format", "range", heading], rows)


def _table(heading: list[str], rows: list[list[str]]) -> str:
    """An indented block, in which nothing is markup. Users' text must come through `repr`, so on one line."""
    return "\n".join(f"    {line}" for line in aligned([heading, *rows], left=len(heading)))


def _plus(value: float) -> str:
    return f"{'-' if value < 0 else '+'} {number_name(abs(value))}"
