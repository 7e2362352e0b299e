"""Co-simulation: the synthesised design against GHDL's simulation of the VHDL itself, on random inputs.

GHDL's synthesis has faults that give wrong logic with no warning, and its simulator does not share them. A
generated VHDL testbench prints every port in each cycle, and the native simulator replays the inputs.
"""

import re
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from hwnn.errors import HwnnError
from hwnn.verify.native import Design, Program, Simulation, from_limbs, to_limbs
from hwnn.verify.netlist.flatten import Netlist
from hwnn.verify.vhdl.ghdl import Ghdl, without_comments

CYCLES = 512
# Until registers have values, a simulator's 'U' can give an output that no hardware would.
_WARM_UP_CYCLES = 192
_LANES = 32

_BENCH = "hwnn_bench"
_DIGITS = str.maketrans("LH", "01")
_CLAUSE = re.compile(r"\b(?:library|use|context)\s+[\w.,\s]+;", re.IGNORECASE)
_DECLARATION = re.compile(
    r"\s*(?:signal\s|constant\s)?([^:]+):\s*(?:(?:in|out|inout|buffer)\b)?(.*?)(?::=.*)?", re.I | re.S
)
# Each port keeps one probability of a 1 for a stretch of cycles, so resets and enables are held both ways.
_TEMPLATE = """{context}
entity {bench} is {generics} end;
architecture random of {bench} is
{signals}
begin
hwnn_dut : entity work.{top} {generic_map} port map ({port_map});
process
  variable hwnn_line : std.textio.line;
  variable hwnn_seed, hwnn_other_seed : positive := 1;
  type hwnn_reals is array (natural range <>) of real;
  constant hwnn_biases : hwnn_reals := (0.01, 0.5, 0.5, 0.99);
  variable hwnn_bias : hwnn_reals(0 to {count}) := (others => 0.5);
  impure function hwnn_uniform return real is
    variable hwnn_value : real;
  begin
    ieee.math_real.uniform(hwnn_seed, hwnn_other_seed, hwnn_value);
    return hwnn_value;
  end;
  impure function hwnn_integer(hwnn_low, hwnn_high : integer) return integer is
    constant hwnn_first : integer := minimum(hwnn_high, maximum(hwnn_low, -128));
    constant hwnn_last : integer := maximum(hwnn_first, minimum(hwnn_high, 127));
  begin
    return hwnn_first + integer(ieee.math_real.floor(hwnn_uniform * real(hwnn_last - hwnn_first + 1)));
  end;
  procedure hwnn_put(hwnn_text : string) is begin std.textio.write(hwnn_line, hwnn_text); end;
begin
  hwnn_put("hwnn_ranges");
  {ranges}
  std.textio.writeline(std.textio.output, hwnn_line);
  for hwnn_cycle in 0 to {cycles} - 1 loop
    for hwnn_port in hwnn_bias'range loop
      if hwnn_cycle < 64 then
        hwnn_bias(hwnn_port) := real(hwnn_cycle / 4 mod 2);
      elsif hwnn_cycle mod 16 = 0 then
        hwnn_bias(hwnn_port) := hwnn_biases(hwnn_integer(0, 3));
      end if;
    end loop;
    {drive}
    wait for 1 us;
    hwnn_put("hwnn_cycle");
    {show}
    std.textio.writeline(std.textio.output, hwnn_line);
    {tick}
  end loop;
  std.env.finish;
end process;
end;
"""


class _VhdlPort(NamedTuple):
    """A port of the top entity, and the pieces of the testbench that declare, drive and print it.

    `levels` has the number of dimensions of each array around its `scalar` type, outermost first.
    """

    name: str
    subtype: str
    is_input: bool
    width: int
    levels: list[int]
    scalar: str

    @property
    def signal(self) -> str:
        return f"hwnn_port_{self.name}"

    def declaration(self) -> str:
        """Declare the port's signal. An integer input starts near 0, as its default would overflow."""
        if self.scalar != "integer" or not self.is_input:
            return f"signal {self.signal} : {self.subtype};"
        kind = f"hwnn_type_{self.name}"
        start = f"hwnn_start_{self.name}"
        fill = self.each_scalar("@ := minimum(@'subtype'high, maximum(@'subtype'low, 1));", "hwnn_value")
        return f"""subtype {kind} is {self.subtype};
            function {start} return {kind} is variable hwnn_value : {kind};
            begin {fill} return hwnn_value; end;
            signal {self.signal} : {kind} := {start};"""

    def each_scalar(self, statement: str, name: str = "") -> str:
        """Loops that run `statement`, with `@` for each scalar of the signal or of `name`, from the left."""
        name = name or self.signal
        loops = []
        for level, count in enumerate(self.levels):
            indices = [f"hwnn_index_{level}_{each}" for each in range(count)]
            loops += [f"for {index} in {name}'range({each + 1}) loop" for each, index in enumerate(indices)]
            name += f"({', '.join(indices)})"
        return " ".join([*loops, statement.replace("@", name), *["end loop;"] * len(loops)])

    def drive_statements(self, number: int) -> str:
        is_one = f"hwnn_uniform < hwnn_bias({number})"
        if self.scalar == "integer":
            return self.each_scalar("@ <= hwnn_integer(@'subtype'low, @'subtype'high);")
        if self.scalar == "boolean":
            return self.each_scalar(f"@ <= {is_one};")
        return self.each_scalar(f"if {is_one} then @ <= '1'; else @ <= '0'; end if;")

    def print_statements(self) -> str:
        texts = {
            "integer": "integer'image(@) & ','",
            "boolean": "integer'image(boolean'pos(@))",
            "bit": "bit'image(@)(2 to 2)",
            "std_ulogic": "ieee.std_logic_1164.std_ulogic'image(@)(2 to 2)",
        }
        return 'hwnn_put(" "); ' + self.each_scalar(f"hwnn_put({texts[self.scalar]});")

    def print_range_statements(self) -> str:
        """Statements that print the bounds of each dimension, other than that of a vector's bits."""
        name = self.signal
        bounds = []
        for count in self.levels:
            lefts = [f"{name}'left({each + 1})" for each in range(count)]
            bounds += [(left, f"{name}'right({each + 1})") for each, left in enumerate(lefts)]
            name += f"({', '.join(lefts)})"
        bounds = bounds if self.scalar == "integer" else bounds[:-1]
        puts = [f"hwnn_put(to_string({left}) & ':' & to_string({right}) & ',');" for left, right in bounds]
        return " ".join(['hwnn_put(" ,");', *puts])

    def digits(self, printed_text: str) -> str:
        """The port's bits as GHDL's synthesis packs them, most significant first."""
        if self.scalar != "integer":
            return printed_text.translate(_DIGITS)
        values = printed_text.split(",")[:-1]
        size = self.width // len(values)
        return "".join(f"{int(value) % 2**size:0{size}b}" for value in values)


class Cosimulation:
    """Runs the VHDL in GHDL's simulator, so that `check` can compare the synthesised `design` with it.

    `tree` is GHDL's syntax tree, and `text` is that of the file at `path`, which declares the top entity.
    The run also gives `arrays`, the ranges of the ports that are arrays, as `Design` has them.
    """

    def __init__(self, ghdl: Ghdl, tree: Element, path: Path, text: str, design: Design) -> None:
        self._path = path
        self._design = design
        self._by_id = {node.get("id"): node for node in tree.iter()}
        entities = [node for node in tree.iter() if node.get("kind") == "entity_declaration"]
        entity = [node for node in entities if node.get("identifier") == ghdl.top.lower()][-1:]
        parts = re.split(rf"(?i)\bentity\s+{re.escape(ghdl.top)}\s+is\b", without_comments(text))
        if not entity or len(parts) < 2:
            raise self._error(f"{ghdl.top} is not an entity; give --top the name of one")
        generics, ports = _header(parts[-1])
        subtypes = _subtypes(ports)
        self._ports = [self._port(node, subtypes) for node in entity[0].findall("port_chain/el")]
        self._clock = self._find_clock()
        context = " ".join(_CLAUSE.findall(parts[-2].rpartition("begin")[2]))
        printed = ghdl.simulate(self._bench(ghdl.top, context, generics), _BENCH)
        self._rows = [line.split() for line in re.findall(r"(?m)^hwnn_cycle(.*)\n", printed)]
        ranges = re.search(r"(?m)^hwnn_ranges(.*)\n", printed)
        if not ranges:
            cause = printed.partition("error:")[2].partition("\n")[0].strip()
            raise self._error(
                f"GHDL's simulation of {ghdl.top} stops as it starts, with {cause!r:.100}; "
                "give each integer signal an initial value"
            )
        self.arrays = {}
        for port, printed_text in zip(self._ports, ranges[1].split(), strict=True):
            bounds = re.findall(r"(-?\d+):(-?\d+)", printed_text)
            if bounds:
                self.arrays[port.name] = [(int(left), int(right)) for left, right in bounds]

    def _error(self, message: str) -> HwnnError:
        return HwnnError(f"{self._path}: {message}")

    def _port(self, node: Element, subtypes: dict[str, str]) -> _VhdlPort:
        name = node.get("identifier", "")
        kind = self._child(node, "type")
        levels = []
        while kind is not None and "array" in kind.get("kind", ""):
            base = self._base(kind)
            levels.append(len(base.findall("index_subtype_definition_list/el")))
            kind = self._child(base, "element_subtype")
        declarator = None if kind is None else self._child(self._base(kind), "type_declarator")
        scalar = "" if declarator is None else declarator.get("identifier", "")
        ports = self._design.modules[self._design.top].ports
        declared_name = next((each for each in ports if each.lower() == name), None)
        if declared_name is None or scalar not in ("integer", "boolean", "bit", "std_ulogic"):
            raise self._error(
                f"the port {name} is not of logic, integers or arrays of them; give a top with such ports"
            )
        return _VhdlPort(
            declared_name,
            subtypes[name],
            node.get("mode") == "in",
            len(ports[declared_name].bits),
            levels,
            scalar,
        )

    def _child(self, node: Element, tag: str) -> Element | None:
        child = node.find(tag)
        return child if child is None or child.get("ref") is None else self._by_id.get(child.get("ref"))

    def _base(self, kind: Element) -> Element:
        parent = self._child(kind, "parent_type")
        return kind if parent is None else self._base(parent)

    def _find_clock(self) -> _VhdlPort | None:
        netlist = Netlist(self._design, self._design.top)
        writers = (cell for cells in netlist.memory_writers.values() for cell in cells)
        clocks = {net for cell in (*netlist.cells, *writers) for net in cell.inputs.get("CLK", ())}
        for port in self._ports:
            nets = netlist.top.port(port.name)
            if port.is_input and not port.levels and nets[0] in clocks:
                return port
        return None

    def _bench(self, top: str, context: str, generics: str) -> str:
        driven = [port for port in self._ports if port.is_input and port is not self._clock]
        drive = [port.drive_statements(number) for number, port in enumerate(driven)]
        tick = ""
        if self._clock:
            drive.insert(0, f"{self._clock.signal} <= '0'; wait for 1 us;")
            tick = f"{self._clock.signal} <= '1'; wait for 1 us;"
        generic_map = ", ".join(f"{name} => {name}" for name in _subtypes(generics))
        return _TEMPLATE.format(
            bench=_BENCH,
            top=top,
            context=f"library ieee; {context}",
            generics=generics and f"generic ({generics});",
            generic_map=generics and f"generic map ({generic_map})",
            signals="\n".join(port.declaration() for port in self._ports),
            port_map=", ".join(port.signal for port in self._ports),
            count=len(driven),
            cycles=CYCLES,
            ranges="\n".join(port.print_range_statements() for port in self._ports),
            drive="\n".join(drive),
            show="\n".join(port.print_statements() for port in self._ports),
            tick=tick,
        )

    def check(self) -> None:
        """Raise if an output bit has one value in GHDL's simulation, and the other in the design.

        The design's bit counts only if it is the same for all of the undefined values that are tried.
        """
        try:
            clock = self._clock.name if self._clock else ""
            program = Program(self._design, self._design.top, lanes=_LANES, clock=clock)
        except HwnnError:  # The check itself reports this, if the outputs that it needs depend on it.
            return
        if not self._rows:
            return
        columns = {
            port.name: [port.digits(row[index]) for row in self._rows]
            for index, port in enumerate(self._ports)
        }
        inputs = {
            port.name: to_limbs([[int(digits, 2)] for digits in columns[port.name]], port.width)
            for port in self._ports
            if port.is_input and port is not self._clock
        }
        for name, limbs in Simulation(program).run(len(self._rows), inputs).items():
            ones = from_limbs(np.bitwise_and.reduce(limbs, axis=1))
            zeros = from_limbs(np.bitwise_and.reduce(~limbs, axis=1))
            for cycle in range(_WARM_UP_CYCLES if self._clock else 0, len(self._rows)):
                digits = columns[name][cycle]
                if ones[cycle] & _positions(digits, "0") or zeros[cycle] & _positions(digits, "1"):
                    built = f"{ones[cycle]:0{len(digits)}b}"
                    raise self._error(
                        f"on random inputs, {name} is {digits:.64} in GHDL's simulation and "
                        f"{built:.64} in its synthesis; "
                        "look for a register with no reset, an integer too large for the vector beside it, "
                        "a computed slice or rotation, or an array in a variable"
                    )


def _positions(digits: str, wanted: str) -> int:
    """A mask of the positions that hold the `wanted` digit."""
    return int("".join("1" if digit == wanted else "0" for digit in digits), 2)


def _header(text: str) -> tuple[str, str]:
    """What the generic clause and the port clause at the start of `text` hold."""
    clauses = []
    for keyword in "generic", "port":
        opening = re.match(rf"(?i)[\s;]*{keyword}\s*\(", text)
        if not opening:
            clauses.append("")
            continue
        depth = 1
        for token in re.compile(r"\"[^\"]*\"|[()]").finditer(text, opening.end()):
            depth += {"(": 1, ")": -1}.get(token[0], 0)
            if not depth:
                clauses.append(text[opening.end() : token.start()])
                text = text[token.end() :]
                break
    return clauses[0], clauses[1]


def _subtypes(clause: str) -> dict[str, str]:
    """The subtype indication of each name in a generic or port clause."""
    declarations = filter(None, map(_DECLARATION.fullmatch, clause.split(";")))
    return {name.strip().lower(): each[2] for each in declarations for name in each[1].split(",")}
