"""Whether a fault can ever show at a core's ports, by ABC's check of sequential equivalence.

Both circuits start with a reset and the same arbitrary contents, and get any inputs that keep the ports'
rules, with further resets at any time. They differ if a valid does, or a ready or data beside a high valid,
or `dropped`, in any cycle but a reset. This uses neither the check's bench nor the native simulator.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from itertools import islice
from pathlib import Path

from hwnn._util.tools import run_yosys
from hwnn.hdl.axi import AxisCore
from hwnn.hdl.parallel import ParallelCore
from hwnn.verify.ports.protocols import protocol_of
from hwnn.verify.register_model import WeightWords

from .aiger import Graph
from .exhaustive import is_always_low
from .netlist import SELECTOR, Mutants
from .retiming import DataPath
from .taint import TaintModel

ABC = "berkeley-abc"
_SIMULATE = "sim -F {cycles} -W 2"
_PROVE_WHOLE = "dprove"
# By whether a miter treats diverged latches as tainted. Those that do need invariants of the control alone,
# which `pdr -t` looks for.
_PROVE_PART = {False: "dprove -bjrm -V 0", True: "pdr -t"}
_MAX_PARTS = 8
# A taint miter's reachable states are listed one by one, which is quick if they are few, or found with BDDs.
_LIST_STATES = "lcorr; dc2; &get; &era -m"
_REACH = "lcorr; dc2; scorr; dc2; &get; &reachy"
# The BDDs, and CaDiCaL, each have the time of so many attempts.
_SLOW_ATTEMPTS = 8
_PROVED = (
    "Networks are equivalent",
    "UNSATISFIABLE",
    "Property proved",
    "Completed after finding",
    "The miter is proved unreachable",
)
_SOLVE = (
    "from pysat.formula import CNF; from pysat.solvers import Solver; "
    "print(Solver('cadical195', bootstrap_with=CNF('miter.cnf').clauses).solve())"
)

_SCRIPT = (
    "read_json core.json; read_verilog rules.v; hierarchy -top rules; proc; flatten -noscopeinfo; "
    "memory_collect; memory_map; opt_clean; techmap; setundef -undriven -anyseq; dffunmap; aigmap; "
    "opt_clean; write_aiger -zinit -vmap rules.map rules.aig"
)
# Each channel's prefix, and its payload.
_SOURCES = {
    "i_": ["data"],
    "w_": ["address", "data", "write"],
    "s_axis_t": ["data", "last"],
    "s_axil_aw": ["addr"],
    "s_axil_w": ["data", "strb"],
    "s_axil_ar": ["addr"],
}
_SINKS = {"o_": ["data"], "m_axis_t": ["data", "last"], "s_axil_b": ["resp"], "s_axil_r": ["data", "resp"]}


def _addressable(core):
    """A bit for each word's address that may be used: no padding, and no gap unless it must be refused."""
    weights = core.weight_map
    words = WeightWords(core.network, weights)
    real = {int(each) for indices in words.indices for each in words.addresses[indices].flat}
    real |= {address for _, address in weights.registers}
    if protocol_of(core).bus.responds:
        real |= set(range(1 << weights.address_bits)) - set(words.addresses.tolist())
    usable = f"wire [{(1 << weights.address_bits) - 1}:0] usable = 'h{sum(1 << each for each in real):x};"
    return f"{usable} localparam FIRST = {min(real)};"


def _rules(core, ports):
    """Verilog that turns any inputs into legal ones, and shows only the outputs that mean something.

    Resets and requests are free, but need several bits of `rarely`, so that random inputs get work done.
    So does a ready, unless the run is `eager`: only a slow sink fills the buffers of a slow core.
    """
    widths = {name: len(port["bits"]) for name, port in ports.items()}
    free = [name for name, port in ports.items() if port["direction"] == "input" and name != "clk"]
    lines = [f"wire [{width - 1}:0] {name};" for name, width in widths.items() if name != "clk"]
    lines += ["reg started = 0; always @(posedge clk) started <= 1;"]
    lines += ["reg eager; always @(posedge clk) eager <= eager;"]
    lines += [
        f"(* keep *) reg [{widths[SELECTOR] - 1}:0] mask = 0; always @(posedge clk) mask <= any_{SELECTOR};"
    ]
    if core.weight_map:
        lines.append(_addressable(core))
    driven = {name: f"any_{name}" for name in free} | {SELECTOR: "mask"}
    shown = ["dropped"] if "dropped" in ports else []
    for prefix, fields in _SOURCES.items():
        valid = f"{prefix}valid"
        if valid not in ports:
            continue
        waits = f"{valid} & ~{prefix}ready & ~rst"
        lines += [f"reg {valid}_held = 0; always @(posedge clk) {valid}_held <= {waits};"]
        driven[valid] = f"{valid}_held | any_{valid}"
        offered = {prefix + each: f"any_{prefix}{each}" for each in fields}
        if fields[0].startswith("addr"):
            driven[valid] += " & (&rarely[10:8])"
            # A request for an address that may not be used becomes one for the first that may.
            address = prefix + fields[0]
            shift = 2 if fields[0] == "addr" else 0
            legal = f"~{valid} | usable[any_{address} >> {shift}]"
            offered[address] = f"({legal} ? any_{address} : FIRST << {shift})"
        for name, value in offered.items():
            lines += [
                f"reg [{widths[name] - 1}:0] {name}_was = 0;",
                f"always @(posedge clk) {name}_was <= {waits} ? {name} : 0;",
            ]
            driven[name] = f"{valid}_held ? {name}_was : {value}"
        shown.append(f"{valid} & {prefix}ready")
    if "w_read" in ports:
        shown.append("w_valid & w_ready ? w_read : 1'b0")
    for prefix, fields in _SINKS.items():
        valid = f"{prefix}valid"
        if valid not in ports:
            continue
        if "resp" not in fields:
            driven[f"{prefix}ready"] += " & (eager | &rarely[5:0])"
        shown += [valid, *(f"{valid} ? {prefix}{each} : 1'b0" for each in fields)]
    seen = "o_data"
    flow = [name for name in ports if name.endswith(("valid", "ready"))] or ["1'b0"]
    if "rst" in ports:
        driven["rst"] = "any_rst & (&rarely[6:0]) | ~started"
        seen = f"rst ? 1'b0 : {{{', '.join(shown)}}}"
    return "\n".join(
        [
            f"module rules (input clk, input [10:0] rarely, output [{sum(widths.values())}:0] seen,",
            f"output [{len(flow) - 1}:0] flow,",
            ", ".join(f"input [{widths[name] - 1}:0] any_{name}" for name in free) + ");",
            *lines,
            *(f"assign {name} = {value};" for name, value in driven.items()),
            f"core core ({', '.join(f'.{name}({name})' for name in ports)});",
            f"assign seen = {seen};",
            f"assign flow = {{{', '.join(flow)}}};",
            "endmodule",
        ]
    )


def _graph_of(core, module, faults):
    """An and-inverter graph with all the `faults`, the latch that switches on each, and Yosys's names."""
    mutants = Mutants(module, faults, as_input=True).module
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "core.json").write_text(json.dumps({"modules": {"core": mutants}}))
        (folder / "rules.v").write_text(_rules(core, mutants["ports"]))
        run_yosys(_SCRIPT, folder)
        text = (folder / "rules.aig").read_bytes()
        names = (folder / "rules.map").read_text()
    found = re.findall(r"^latch (\d+) (\d+) mask$", names, re.MULTILINE)
    latches = {int(bit): int(latch) for latch, bit in found}
    flow = [int(each) for each in re.findall(r"^output (\d+) \d+ flow$", names, re.MULTILINE)]
    return Graph(text, latches.values(), flow), latches, names


def _data_path_miters(core, module, faults):
    """By number, a combinational miter for each of the `faults` that lies between a pipeline's registers."""
    scope = ""
    if isinstance(core, AxisCore):
        core = core.core
        scope = "core."
    if not isinstance(core, ParallelCore) or not core.clocked:
        return {}
    path = DataPath(module, core.latency, scope)
    inside = {number: fault for number, fault in enumerate(faults) if path.holds(fault)}
    if not inside:
        return {}
    graph, latches, _ = _graph_of(core, path.module, list(inside.values()))
    return {number: graph.whole_miter(latches[at]) for at, number in enumerate(inside)}


class Prover:
    """Decides each of the `faults` of a core's `module`, by its index."""

    def __init__(self, core, module, faults):
        self._graph, self._latches, names = _graph_of(core, module, faults)
        self._data_path_miters = _data_path_miters(core, module, faults)
        named = {
            1 + int(at): name for at, name in re.findall(r"^input (\d+) \d+ (\w+)$", names, re.MULTILINE)
        }
        data = [each for each, name in named.items() if name.endswith("data")]
        # The inputs that have no name are the contents at power-up.
        unnamed = [each for each in range(1, 1 + self._graph.inputs) if each not in named]
        # While `rarely` is high, the other inputs can still do all that is legal.
        high = [each for each, name in named.items() if name == "rarely"]
        self._taint = TaintModel(self._graph, data, unnamed, high)
        self._memories = _memories(self._graph, names)
        self._is_clocked = core.clocked
        self._simulate = _SIMULATE.format(cycles=3 * (core.latency + core.interval) + 20)

    def is_harmless(self, number, seconds):
        """None if that is not decided. Each attempt may take so many `seconds` of processor time."""
        latch = self._latches[number]
        if self._proves_in_part(latch, False, seconds):
            return True
        if not self._is_clocked:
            return _is_unsatisfiable(self._graph.whole_miter(latch), _SLOW_ATTEMPTS * seconds)
        harmless = self.is_harmless_in_data_path(number, _SLOW_ATTEMPTS * seconds)
        if harmless is not None:
            return harmless
        if self.is_untainted(number, seconds) or self._proves_in_part(latch, True, seconds):
            return True
        harmless = self._attempt(self._graph.whole_miter(latch), _PROVE_WHOLE, seconds)
        if harmless is not None:
            return harmless
        return self.is_untainted_by_refinement(number, _SLOW_ATTEMPTS * seconds) or None

    def is_harmless_in_data_path(self, number, seconds):
        """None if the fault is not between a pipeline's registers, or is not decided."""
        miter = self._data_path_miters.get(number)
        return miter and _is_unsatisfiable(miter, seconds)

    def is_untainted(self, number, seconds):
        """Whether taint tracking alone proves the fault harmless."""
        miter = self._taint.miter(self._latches[number], untainted=[])
        return bool(_stays_low(_run_abc(miter, _LIST_STATES, seconds)))

    def is_untainted_by_refinement(self, number, seconds):
        """The same for a control with too many states to list.

        The control and each memory are assumed to stay right until a counterexample shows otherwise.
        """
        untainted = [self._taint.control, *self._memories]
        while True:
            output = _run_abc(self._taint.miter(self._latches[number], untainted), _REACH, seconds)
            if _stays_low(output):
                return True
            asserted = re.search(r"^Output (\d+) of miter .* was asserted", output, re.MULTILINE)
            if not asserted or asserted[1] == "0":
                return False
            del untainted[int(asserted[1]) - 1]

    def _proves_in_part(self, latch, tainted, seconds):
        for miter in islice(self._graph.miters(latch, tainted=tainted), _MAX_PARTS):
            proved = self._attempt(miter, _PROVE_PART[tainted], seconds)
            if proved is not False:
                return bool(proved)
        return False

    def _attempt(self, miter, command, seconds):
        if _stays_low(_run_abc(miter, self._simulate, seconds)) is False:
            return False
        return _stays_low(_run_abc(miter, command, seconds))


def _memories(graph, names):
    """The latches of each memory, whose rows Yosys names with an index."""
    latches = defaultdict(set)
    for latch, memory in re.findall(r"^(?:inv)?latch (\d+) \d+ (\S+)\[\d+\]$", names, re.MULTILINE):
        latches[memory].add(graph.latches[int(latch)])
    return list(latches.values())


def _run(command, folder, seconds):
    limited = ["prlimit", f"--cpu={seconds}", "--core=0", *command]
    return subprocess.run(limited, cwd=folder, capture_output=True, text=True).stdout


def _is_unsatisfiable(miter, seconds):
    """For a combinational miter. Every input is tried if there is time, and otherwise CaDiCaL has it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "miter.aig").write_bytes(miter)
        script = "read miter.aig; scleanup; dc2; write_aiger small.aig; &get; &write_cnf miter.cnf"
        _run([ABC, "-c", script], folder, seconds)
        if not Path(folder, "miter.cnf").exists():
            return None
        decided = is_always_low(Path(folder, "small.aig").read_bytes(), seconds)
        if decided is not None:
            return decided
        output = _run([sys.executable, "-c", _SOLVE], folder, seconds)
    return {"False": True, "True": False}.get(output.strip())


def _run_abc(miter, command, seconds):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "miter.aig").write_bytes(miter)
        return _run([ABC, "-c", f"read miter.aig; scleanup; {command}"], folder, seconds)


def _stays_low(output):
    """What ABC's `output` says of a miter's output, or None if it did not decide."""
    if any(line.startswith(_PROVED) for line in output.splitlines()):
        return True
    if re.search(r"asserted (output|in frame)|(?i:are not equivalent)|\bSATISFIABLE", output):
        return False
    return None
