"""An export's README: all that someone who wires the core up has to know."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from hwnn.data import number_name
from hwnn.fpga.bench import Bench
from hwnn.hdl import Core
from hwnn.spec import Format, Network, port_width

_HANDSHAKE = """\
A beat moves on a rising edge of `clk` when valid and ready are both high, and carries one whole vector.
The core takes a beat every {interval}. Unless it is stalled, the answer is valid {latency} later.
Answers keep their order, and wait while `o_ready` is low. `rst` discards any that are on their way."""

_FORMATS = """\
Elements are packed tightly, with element 0 in the lowest bits. `Qm.n` is two's complement and `UQm.n` is
unsigned. Each has m + n bits, and its value is the integer that they hold, divided by 2 to the power n."""


def readme(core: Core, bench: Bench) -> str:
    network = core.network
    timing = "The core is combinational: it has no clock, and `o_data` follows `i_data`."
    if core.clocked:
        interval = "cycle" if core.interval == 1 else _cycles(core.interval)
        timing = _HANDSHAKE.format(interval=interval, latency=_cycles(core.latency))
    sizes = "-".join(str(len(formats)) for formats in network.formats)
    parts = [
        f"# `{network.name}`",
        f"A {sizes} fixed-point neural network, made by hwnn. `{network.name}.v` holds it in Verilog-2005.",
        "## Ports and timing",
        _table(["port", "direction", "bits", "meaning"], list(_ports(core))),
        timing,
        "## Checking it",
        f"The bench compares {bench.vectors:,} vectors with the model.\n"
        "It prints PASS, or else exits with an error. In this folder, run either of:",
        f"    {bench.icarus_command}\n    {bench.verilator_command}",
        "## Formats and scaling",
        _FORMATS,
        "Round each input to the nearest value of its format, with ties going up, and clamp it to the range.",
        _elements("i_data", network.input_formats, list(_input_meanings(network))),
        _elements("o_data", network.output_formats, list(_output_meanings(network))),
    ]
    if network.classes:
        parts.append(
            _table(["o_data", "class"], [[str(i), repr(each)] for i, each in enumerate(network.classes)])
        )
    return "\n\n".join(parts) + "\n"


def _ports(core: Core) -> Iterator[list[str]]:
    if core.clocked:
        yield ["clk", "in", "1", "the clock"]
        yield ["rst", "in", "1", "reset: synchronous, active high"]
    for prefix, formats, way, back, what in (
        ("i", core.network.input_formats, "in", "out", "inputs"),
        ("o", core.network.output_formats, "out", "in", "outputs"),
    ):
        yield [f"{prefix}_data", way, str(port_width(formats)), f"the network's {what}"]
        if core.clocked:
            yield [f"{prefix}_valid", way, "1", f"{prefix}_data holds a vector"]
            yield [f"{prefix}_ready", back, "1", f"the {'core' if way == 'in' else 'receiver'} can take it"]


def _input_meanings(network: Network) -> Iterator[str]:
    for column in network.data_columns:
        name = repr(column.name) if column.name else "x"
        if column.categories:
            yield from (f"1 if {name} is {category!r}, else 0" for category in column.categories)
        elif not column.ignore:
            shifted = f"({name} {_plus(-column.offset)})" if column.offset else name
            missing = "" if column.missing is None else f"; if missing, take {column.missing!r} for it"
            yield (shifted if column.scale == 1 else f"{shifted} * {column.scale!r}") + missing


def _output_meanings(network: Network) -> Iterator[str]:
    for label in network.data_labels:
        value = (
            "y" + f" / {label.scale!r}" * (label.scale != 1) + f" {_plus(label.offset)}" * bool(label.offset)
        )
        meaning = "the class, as listed below" if network.classes else value
        yield f"{label.name!r} = {meaning}" if label.name else meaning


def _elements(port: str, formats: Sequence[Format], meanings: Sequence[str]) -> str:
    """A row for each run of elements that are alike."""
    rows, element, bit = [], 0, 0
    for (stored, meaning), run in groupby(zip(formats, meanings, strict=True)):
        count = len(list(run))
        elements = f"{element} to {element + count - 1}" if count > 1 else str(element)
        limits = " to ".join(number_name(code * stored.step) for code in (stored.min_code, stored.max_code))
        rows.append([elements, f"[{bit + count * stored.width - 1}:{bit}]", str(stored), limits, meaning])
        element, bit = element + count, bit + count * stored.width
    last = "value, from the data's x" if port == "i_data" else "meaning of its value y"
    return _table(["element", port, "format", "range", last], rows)


def _table(heading: list[str], rows: list[list[str]]) -> str:
    """An indented block, in which nothing is markup. Users' text must come through `repr`, so on one line."""
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    return "\n".join("    " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in [heading, *rows])


def _plus(value: float) -> str:
    return f"{'-' if value < 0 else '+'} {number_name(abs(value))}"


def _cycles(count: int) -> str:
    return f"{count} cycle{'s' * (count != 1)}"
