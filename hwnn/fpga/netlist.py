"""Technology-mapped netlists: making one with Yosys, and putting it in a harness for nextpnr.

A harness has registers in place of a design's ports, so that only the clock needs a pin. It is added to the
finished netlist. nextpnr optimises no logic, so the cells that are routed are the cells that were counted,
although nothing feeds these registers and nothing reads them.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from hwnn._util.tools import run_yosys
from hwnn.fpga.devices import Nextpnr
from hwnn.hdl.lib.dsp import DSP_PAIR
from hwnn.verify.netlist.model import Instance, Module, Port, decode_modules, encode_modules

_UNKEEP = "setattr -mod -unset keep_hierarchy; setattr -unset keep_hierarchy"
FLATTEN = f"{_UNKEEP}; flatten; opt_clean -purge"
# Simulators are many times slower on wide wires that are driven a bit at a time.
_WRITE_VERILOG = "splitnets; opt_clean -purge; write_verilog -noattr netlist.v"
_XILINX_LUTS = r"LUT\d|INV|SRL.*"

# A harness's only port.
CLOCK_PORT = "clock"


@dataclass(frozen=True)
class MappedNetlist:
    """A design in the cells of one FPGA family.

    Attributes
    ----------
    module : Module
        The flattened design.
    verilog : str or None
        The same as Verilog, if that was asked for.
    parts : mapping
        Some of the modules that were flattened into it, by name.
    """

    module: Module
    verilog: str | None = None
    parts: Mapping[str, "MappedNetlist"] = field(default_factory=dict)

    def cells(self, pattern: str) -> list[Instance]:
        """Return the cells whose type matches `pattern`."""
        matches = re.compile(pattern).fullmatch
        return [cell for cell in self.module.cells.values() if matches(cell.type)]

    def nets(self, direction: str, pattern: str = ".*") -> set[int]:
        """Return the nets on the inputs, or the outputs, of the cells whose type matches `pattern`."""
        return {net for cell in self.cells(pattern) for _, net in pins(cell, direction)}

    def xilinx_cells(self) -> int:
        """Count the LUTs, and the bits of carry chains that take a LUT's site only to pass a signal in."""
        from_luts = self.nets("output", _XILINX_LUTS)
        selects = [net for chain in self.cells("CARRY4") for net in chain.connections["S"]]
        route_throughs = sum(isinstance(net, int) and net not in from_luts for net in selects)
        return len(self.cells(_XILINX_LUTS)) + route_throughs

    def write(self, path: Path) -> None:
        """Write it for nextpnr, as the module `top`."""
        path.write_bytes(encode_modules({"top": self.module}))


def pins(cell: Instance, direction: str) -> Iterator[tuple[str, int]]:
    """Yield the port and the net of each of a cell's pins in one direction, except constant ones."""
    for port, nets in cell.connections.items():
        if cell.port_directions[port] == direction:
            yield from ((port, net) for net in nets if isinstance(net, int))


def map_design(
    verilog: str,
    top: str,
    script: str,
    folder: Path,
    *,
    keep_verilog: bool = False,
    parts: Sequence[str] = (),
) -> MappedNetlist:
    """Run the synthesis `script`, and then flatten the modules that it kept apart, which changes no cell.

    The modules named in `parts` are among those, so that each can be simulated through its own ports.
    """
    steps = ["read_verilog -sv design.v", *_with_dsp_pairs(script, verilog, folder)]
    if parts:
        # In the text, as Yosys forgets an attribute that was set later when it elaborates a module again.
        verilog = re.sub(rf"^(?=module ({'|'.join(parts)}) \()", "(* keep_hierarchy *) ", verilog, flags=re.M)
        names = " ".join(parts)
        steps += [_UNKEEP, f"setattr -mod -set keep_hierarchy 1 {names}", "flatten", "delete t:$scopeinfo"]
        steps.append(f"json -o parts.json {names}")
    steps += [FLATTEN, f"json -o design.json {top}"]
    if keep_verilog:
        steps.append(_WRITE_VERILOG)
    (folder / "design.v").write_text(verilog, "utf-8")
    run_yosys("; ".join(steps), folder)
    part_modules = decode_modules((folder / "parts.json").read_bytes()) if parts else {}
    return MappedNetlist(
        decode_modules((folder / "design.json").read_bytes())[top],
        (folder / "netlist.v").read_text("utf-8") if keep_verilog else None,
        {name: MappedNetlist(module) for name, module in part_modules.items()},
    )


def _with_dsp_pairs(script: str, verilog: str, folder: Path) -> list[str]:
    """`script`, during which any pairs of multipliers are black boxes, and then their mapping."""
    pairs = re.findall(rf"^module (\w+_({DSP_PAIR}[su][su])) \(", verilog, flags=re.M)
    if not pairs or "synth_ice40 -dsp" not in script:
        return [script]
    (folder / "pairs.v").write_bytes(resources.files(__package__).joinpath("dsp_pairs.v").read_bytes())
    retyping = [f"chtype -map {module} hwnn_{kind}" for module, kind in pairs]
    return ["read_verilog -lib pairs.v", *retyping, script, "techmap -map pairs.v"]


def in_harness(
    netlist: MappedNetlist, nextpnr: Nextpnr, flip_flops: str, clock_port: str, room: int
) -> MappedNetlist:
    """Put a register before each input bit that `netlist` reads, and after each output that logic drives.

    If those would be more than `room`, neighbouring bits of an input share a register. `flip_flops` is the
    pattern for the types of the design's own registers.
    """
    module = netlist.module
    ports = dict(module.ports)
    used_nets = (net for wire in module.netnames.values() for net in wire.bits if isinstance(net, int))
    new_nets = count(1 + max(used_nets, default=1))
    clock = ports.pop(clock_port).bits[0] if clock_port in ports else next(new_nets)

    unregistered = netlist.nets("output") - netlist.nets("output", flip_flops)
    outputs = sorted({net for nets in _port_nets(ports, "output", unregistered) for net in nets})
    inputs = _port_nets(ports, "input", netlist.nets("input"))
    bits_per_register = -(-sum(map(len, inputs)) // max(1, room - len(outputs)))
    sources = {net: nets[bit - bit % bits_per_register] for nets in inputs for bit, net in enumerate(nets)}

    cells = {name: _rewired(cell, sources) for name, cell in module.cells.items()}
    # An input's register holds its own value, so no path of the harness can be the longest.
    registers = {f"harness_in{index}": (net, net) for index, net in enumerate(sorted(set(sources.values())))}
    registers |= {f"harness_out{index}": (net, next(new_nets)) for index, net in enumerate(outputs)}
    register = nextpnr.register
    for name, (d, q) in registers.items():
        cells[name] = _cell(
            register.kind, {register.clock: clock, register.data: d}, "Q", q, register.parameters
        )
    pin = clock
    if nextpnr.needs_pads:
        pin = next(new_nets)
        cells["harness_clock"] = _cell("IBUF", {"I": pin}, "O", clock, {})
    wires = {name: wire for name, wire in module.netnames.items() if name != CLOCK_PORT}
    return MappedNetlist(
        replace(module, ports={CLOCK_PORT: Port("input", [pin])}, cells=cells, netnames=wires)
    )


def without_ports(netlist: MappedNetlist, nextpnr: Nextpnr) -> tuple[MappedNetlist, int]:
    """Return `netlist` with no ports and a register for each input bit, and how many registers that adds."""
    module = netlist.module
    register = nextpnr.register
    drivers = {
        f"harness_in{net}": _cell(register.kind, {register.data: net}, "Q", net, register.parameters)
        for nets in _port_nets(module.ports, "input", netlist.nets("input"))
        for net in nets
    }
    return MappedNetlist(replace(module, ports={}, cells=module.cells | drivers)), len(drivers)


def _port_nets(ports: Mapping[str, Port], direction: str, among: set[int]) -> list[list[int]]:
    chosen = [port for port in ports.values() if port.direction == direction]
    return [[int(net) for net in port.bits if net in among] for port in chosen]


def _rewired(cell: Instance, sources: Mapping[int, int]) -> Instance:
    connections = {
        port: [sources.get(net, net) if isinstance(net, int) else net for net in nets]
        for port, nets in cell.connections.items()
    }
    return replace(cell, connections=connections)


def _cell(
    kind: str,
    inputs: Mapping[str, int | str],
    output: str,
    output_net: int | str,
    parameters: Mapping[str, str],
) -> Instance:
    connections = {port: [net] for port, net in inputs.items()} | {output: [output_net]}
    directions = dict.fromkeys(inputs, "input") | {output: "output"}
    return Instance(kind, connections, dict(parameters), port_directions=directions)
