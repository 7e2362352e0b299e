"""The Verilog that joins a DUT to the testbench."""

from collections.abc import Container, Mapping

from hwnn.spec import Events
from hwnn.verify import bench
from hwnn.verify.interface import CoreInterface
from hwnn.verify.ports.protocols import DIRECTIONS
from hwnn.verify.ports.signals import DATA, Bit, DutPort, PortField, runs
from hwnn.verify.ports.wiring import Wiring, expression, wire

# The module that `stream_module` writes.
STREAM = "hwnn_check_stream"

# These pass through the protocol's adapter, and have the prefix `dut_` on the DUT's side of it.
_ADAPTED = ("i_data", "i_valid", "i_ready", "o_data", "o_valid", "o_last")
_LEVELS = ("low", "high")


def adapter(
    interface: CoreInterface,
    wiring: Wiring,
    latency: int | None,
    module: str,
    parameters: Mapping[str, str] | None,
) -> str:
    """Return statements that instantiate `module`, drive it from the testbench's signals, and assign `shown`.

    `shown` is the word that is recorded for an output beat. `latency` is the one that the DUT must have, if
    any. If `parameters` is not None, the instance is of the DUT's source text. Otherwise it is of a netlist,
    whose arrays are flat.
    """
    bus = interface.bus_ports
    wires = {f"dut_{signal}": interface.width_of(signal) for signal in _ADAPTED}
    wires |= {signal: width for signal, (_, width) in bus.items()}
    wires |= {wire(name): port.width for name, port in wiring.ports.items()}
    lines = [f"wire [{width - 1}:0] {name};" for name, width in wires.items()]
    lines.append("wire low = 1'b0, high = 1'b1;")

    directions = DIRECTIONS | {signal: direction for signal, (direction, _) in bus.items()}
    drivers = {bit: Bit(_LEVELS[level], 0) for bit, level in wiring.ties.items()}
    for signal, fields in wiring.fields.items():
        name = f"dut_{signal}" if signal in _ADAPTED else signal
        if directions[signal] == "input":
            drivers |= _drivers(name, fields, in_series=signal in DATA)
        elif signal != "o_keep":
            bits = [bit for field in fields for bit in field.bits[: field.width]]
            lines.append(f"assign {name} = {_received(signal, bits, wiring)};")
    for name, port in wiring.ports.items():
        if port.direction == "input":
            sources = [drivers[Bit(name, position)] for position in range(port.width)]
            lines.append(f"assign {wire(name)} = {_concatenation(sources, wires)};")

    answer = "dut_o_data"
    if isinstance(interface.outputs, Events):
        # A marker's other bits mean nothing, so they are recorded as zeros.
        width = interface.outputs.width
        lines.append(f"wire answer_ends = dut_o_data[{width - 1}];")
        answer = f"(answer_ends ? {width}'d{1 << width - 1} : dut_o_data)"
    elif interface.outputs.count > 1:
        lines += [
            "reg [31:0] beats_out = 0;",
            f"wire answer_ends = beats_out == {interface.outputs.count - 1};",
            "always @(posedge clk) if (rst | o_valid & o_ready)",
            "    beats_out <= rst | answer_ends ? 0 : beats_out + 1;",
        ]
    shown = ["dut_o_last"] if "o_last" in wiring.fields else []
    shown += [f"({assertion.violated})" for assertion in reversed(wiring.assertions)]
    lines.append(f"assign shown = {{{', '.join([*shown, answer])}}};")
    lines += _instance(wiring, module, parameters)
    statements = "".join(f"    {line}\n" for line in lines)
    statements += wiring.protocol.adapter(interface, wiring, latency)
    if bus:
        statements += wiring.protocol.bus.verilog()
    return statements


def stream_module(interface: CoreInterface, wiring: Wiring, latency: int | None, module: str) -> str:
    """Wrap a netlist whose vectors are one beat in a module with the ports of a parallel core, for a proof.

    `o_data` has all the bits that a testbench would record. `idle_last` is TLAST in a cycle with no beat.
    """
    return f"""module {STREAM} (
    input  wire clk, rst, i_valid, o_ready, idle_last,
    output wire i_ready, o_valid,
    input  wire [{interface.inputs.width - 1}:0] i_data,
    output wire [{interface.output_width - 1}:0] o_data
);
    wire whole = 1'b1;
    wire i_last = i_valid | idle_last;
    wire [{interface.output_width - 1}:0] shown;
    assign o_data = shown;
{adapter(interface, wiring, latency, module, None)}
endmodule
"""


def _received(signal: str, bits: list[Bit], wiring: Wiring) -> str:
    """Verilog for a signal that the DUT drives. Several valids or readies count as one."""
    if signal == "i_ready":
        return f"&{expression(bits)}"
    if signal == "o_valid":  # The testbench records assertions only while this is high.
        violations = (f"({assertion.violated})" for assertion in wiring.assertions if assertion.is_handshake)
        return " | ".join([f"(|{expression(bits)})", *violations])
    return expression(bits)


def _drivers(signal: str, fields: tuple[PortField, ...], in_series: bool) -> dict[Bit, Bit]:
    """For each of the fields' bits, the bit of the testbench that drives it."""
    drivers = {}
    start = 0
    for field in fields:
        sources = [Bit(signal, start + position) for position in range(field.width)]
        extension = sources[-1] if field.signed else Bit(_LEVELS[0], 0)
        sources += [extension] * (len(field.bits) - field.width)
        for bit, source in zip(field.bits, sources, strict=True):
            drivers[Bit(bit.port, bit.position)] = source._replace(inverted=bit.inverted)
        if in_series:
            start += field.width
    return drivers


def _concatenation(bits: list[Bit], vectors: Container[str]) -> str:
    """Verilog for bits of the testbench's own wires, of which only `vectors` may be indexed."""
    parts = []
    for run in reversed(runs(bits)):
        name, low, inverted = run[0]
        subscript = f"[{run[-1].position}:{low}]" if name in vectors else ""
        parts.append(f"{'~' if inverted else ''}{name}{subscript}")
    return "{" + ",\n        ".join(parts) + "}"


def _instance(wiring: Wiring, module: str, parameters: Mapping[str, str] | None) -> list[str]:
    lines = []
    connections = []
    for name, port in wiring.ports.items():
        connected = wire(name)
        if port.ranges and parameters is not None:
            connected = f"\\array_{name} "
            lines += _array(connected, wire(name), port)
        connections.append(f".\\{name} ({connected})")
    overrides = ", ".join(f".\\{name} ({value})" for name, value in (parameters or {}).items())
    overrides = f"#({overrides})" if overrides else ""
    return [*lines, f"\\{module} {overrides} {bench.DUT} (", ",\n        ".join(connections), ");"]


def _array(array: str, flat: str, port: DutPort) -> list[str]:
    """An unpacked array, joined element by element to a flat wire."""
    size = port.element_width
    lines = [f"wire [{size - 1}:0] {array}{port.dimensions};"]
    for number, indices in enumerate(port.elements):
        element = array + "".join(f"[{index}]" for index in indices)
        part = f"{flat}[{number * size} +: {size}]"
        lines.append(
            f"assign {element} = {part};" if port.direction == "input" else f"assign {part} = {element};"
        )
    return lines
