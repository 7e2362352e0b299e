"""A core's own Verilog inside a module that can misbehave, so that planted faults need no inside names."""

import re

from amaranth import Signal

from hwnn.hdl.primitives.library import ports_of


def shimmed(core, logic="", **changes):
    """Each keyword is a port, and what is passed on in its place. The core's outputs are `right_NAME`."""
    name = core.network.name
    outputs = {each.name for way, each in ports_of(core).values() if way == "o" and isinstance(each, Signal)}
    widths = {"clk": 1, "rst": 1} | {port.name: len(port) for port in core.ports}
    assert changes.keys() <= widths.keys()
    ports = [
        f"{'output' if port in outputs else 'input'} [{bits - 1}:0] {port}" for port, bits in widths.items()
    ]
    wires = "".join(f"wire [{widths[port] - 1}:0] right_{port};" for port in outputs)
    passed = "".join(f"assign {port} = {changes.get(port, f'right_{port}')};" for port in outputs)
    links = [f".{port}({f'right_{port}' if port in outputs else changes.get(port, port)})" for port in widths]
    return re.sub(rf"(?m)^module {name} \(", f"module {name}_right (", core.verilog()) + (
        f"module {name} ({', '.join(ports)});\n{wires}\n{logic}\n{passed}\n"
        f"{name}_right right({', '.join(links)});\nendmodule\n"
    )
