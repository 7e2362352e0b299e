"""The comment at the top of a core's Verilog."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.parts import ADDERS
from hwnn.spec import Format, Network


def header(network: Network, architecture: Architecture, latency: int, interval: int) -> str:
    """Formats and timing. It holds none of the user's text but the network's name."""
    lines = [
        f"Network {network.name}, {'-'.join(str(len(each)) for each in network.formats)}, written by hwnn.",
        "",
    ]
    lines += [*_elements("i_data", network.input_formats), *_elements("o_data", network.output_formats)]
    lines += ["Qm.n is two's complement and UQm.n unsigned, with m + n bits in steps of 2^-n.", ""]
    lines.append(f"Latency: {latency} cycles")
    if latency:
        lines += [
            f"Interval: {interval} {'cycle' if interval == 1 else 'cycles'}",
            "A beat moves on a rising edge of clk with valid and ready both high.",
            "rst is synchronous and active high, and drops the vectors in flight.",
        ]
    else:
        lines.append("The core is combinational.")
    lines += ["", "The wire layerL_neuronN is the output of that neuron, unless it cannot affect the answer."]
    if not architecture.plain:
        family = architecture.target.name
        style = "with its primitives" if family in ADDERS else "and is portable"
        lines += [
            f"The logic is optimised for {family}, {style}.",
            "Export with --plain for a module a neuron, which is larger and easier to read.",
        ]
    return "".join(f"// {line}".rstrip() + "\n" for line in lines) + "\n"


def _elements(port: str, formats: Sequence[Format]) -> Iterator[str]:
    element = bit = 0
    for stored, run in groupby(formats):
        count = len(list(run))
        which = (
            f"element {element}"
            if count == 1
            else f"elements {element} to {element + count - 1}, lowest first"
        )
        yield f"{port}[{bit + count * stored.width - 1}:{bit}]: {which}, in {stored}"
        element, bit = element + count, bit + count * stored.width
