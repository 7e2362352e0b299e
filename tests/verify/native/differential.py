"""Random designs in the native simulator and in its peers, compared bit by bit."""

import random
import re
from contextlib import contextmanager, nullcontext
from functools import cached_property
from unittest import mock

import llvmlite.binding as llvm
import numpy as np

from hwnn import HwnnError
from hwnn.verify.native import Program, Simulation, arithmetic, cells, lowering, read_design, sums, to_limbs
from hwnn.verify.native.simulation import LANE_COUNTS
from hwnn.verify.netlist.design import with_models
from hwnn.verify.reader import read_user_design
from hwnn.verify.reader.expressions import Evaluator
from hwnn.verify.reader.four_states import shadow_name, with_four_states
from hwnn.verify.sources import Sources
from tests.verify.native.cells import Cells
from tests.verify.native.designs import RESETS, AdderHeaps, Logic
from tests.verify.native.peers import CYCLES, PeerError, lint, verilator, write_bench
from tests.verify.native.storage import Memories, Registers
from tests.verify.native.systemverilog import SystemVerilog

_expand, _add = sums._TreeEquation.expand, arithmetic.add
# Slips to plant in the simulator, to show that the comparison finds them.
FAULTS = {
    "`<` ignores signs": mock.patch.dict(
        cells._PREDICATES, {"$lt": lambda *given: arithmetic.less(*given[:3])}
    ),
    "no carry between limbs": mock.patch.object(
        arithmetic,
        "add",
        lambda graph, a, b, *how: a if len(b) == 33 and not any(b[1:]) else _add(graph, a, b, *how),
    ),
    "a folded adder never wraps": mock.patch.object(
        sums._TreeEquation, "expand", lambda self, bits, node, wraps: _expand(self, bits, node, False)
    ),
    "the first write port wins": mock.patch.object(
        lowering, "_priority", lambda cell: -int(cell.source.parameters.get("PORTID", "0"), 2)
    ),
    "asynchronous inputs are ignored": mock.patch.object(
        lowering.Lowering, "_with_async_controls", lambda self, cell, bits: bits
    ),
}
COMPARED = "Equal", "Equal when built alone", "Equal but where Yosys differs", "Unlike the peers"
OUTCOMES = *COMPARED, "Rightly refused", "Refused at a known limit", "Falsely refused"
# Words of the refusals that docs/hdl.md lists, and that a random design can meet.
_REFUSALS = {
    "waits for no signal that changes": "Rightly refused",
    "Yosys does not widen": "Rightly refused",
    "slang misreads": "Refused at a known limit",
}
# The bench's timing hides what a simulator and hardware do differently with these.
_MISMATCHES = {"register: asynchronous load", "register: set and reset"}


def make_design(seed):
    turn, kind = divmod(seed, 7)
    kinds = [Logic, Logic, AdderHeaps, Registers, Memories]
    return kinds[kind](seed) if kind < len(kinds) else Cells(seed, 2 * turn + kind - len(kinds))


def refusals(types):
    """The error for an instance of each type of cell."""
    modules = (f"module top{index}; \\{kind} gate (); endmodule\n" for index, kind in enumerate(types))
    design, messages = read_design(Sources.of_text("".join(modules))), dict.fromkeys(types, "")
    for index, kind in enumerate(types):
        try:
            Program(design, f"top{index}")
        except HwnnError as error:
            messages[kind] = str(error)
    return messages


def _kind_of_refusal(design, message):
    if design.features & _MISMATCHES and "asynchronous" in message:
        return "Rightly refused"
    return next((kind for words, kind in _REFUSALS.items() if words in message), "Falsely refused")


class Batch:
    """The designs of some seeds. `expected` has each peer's digits. `compiled` has the cell types lowered."""

    suffix = ".v"

    def __init__(self, seeds, peers, folder):
        self._prepare([make_design(seed) for seed in seeds], folder)
        verilog = b"\n".join(with_models(self._sources).contents.values()).decode()
        write_bench(self.designs, verilog, self.stimuli, self.resets, folder)
        self.expected = {peer.__name__: peer(folder) for peer in peers}

    def _prepare(self, designs, folder):
        self.designs, self.folder, self.compiled = designs, folder, set()
        rng = random.Random(designs[0].seed)
        self.resets = [sum((rng.random() < 0.12) << each for each in range(RESETS)) for _ in range(CYCLES)]
        self.stimuli = [
            {name: [design.value(width) for _ in range(CYCLES)] for name, width in design.inputs.items()}
            for design in designs
        ]

    @property
    def _sources(self):
        return Sources.of_text("".join(design.verilog for design in self.designs))

    @cached_property
    def _read_as_cores(self):
        return read_design(self._sources)

    def _read_as_users(self, design):
        path = self.folder / (design.name + self.suffix)
        path.write_text(design.verilog)
        return read_user_design(Sources.of_files([path]), design.name)

    def known(self, index):
        """Where Icarus has a value. Verilator makes one up elsewhere, as the native simulator does."""
        return np.isin(self.expected["icarus"][index], (b"0", b"1"))

    def disputed(self, index):
        """Where the peers have different values, so that one of them is wrong."""
        digits = np.array([each[index] for each in self.expected.values()])
        return self.known(index) & (digits != digits[0]).any(axis=0)

    def differences(self, index, lane_counts=(), as_users=False):
        """Where a design first differs from each peer, and from "both" of them, in one lane or in many.

        It is read as hwnn's own cores are, or `as_users`' files are, and then it may be refused.
        """
        design, found = self.designs[index], {}
        parsed = self._read_as_users(design) if as_users else self._read_as_cores
        names = np.repeat(list(design.outputs), list(design.outputs.values()))
        for lanes in lane_counts or (1, design.rng.choice(LANE_COUNTS[1:])):
            with self._noting_types(), _without_avx512() if design.seed % 2 else nullcontext():
                digits = self._native(parsed, index, lanes)
            wrong = {
                peer: (digits != each[index]) & self.known(index) for peer, each in self.expected.items()
            }
            for peer, bits in (wrong | {"both": np.all([*wrong.values()], axis=0)}).items():
                for cycle, column in np.argwhere(bits)[:1]:
                    found[peer] = f"{design.name}: {names[column]} in cycle {cycle}, with {lanes} lanes"
        return found

    def outcome_as_users(self, index):
        """One of `OUTCOMES` for a design that is read as users' files are, and the details."""
        try:
            place = self.differences(index, as_users=True).get("both")
        except HwnnError as error:
            return _kind_of_refusal(self.designs[index], str(error)), str(error)
        if not place:
            return "Equal", ""
        # hwnn leaves undefined the bits that Yosys works out more narrowly than the standard does.
        with mock.patch.object(Evaluator, "evaluate_for_yosys", lambda self, expression, bits: bits):
            remaining = self.differences(index, as_users=True).get("both")
        return ("Unlike the peers", remaining) if remaining else ("Equal but where Yosys differs", place)

    def four_state_differences(self, index):
        """By cycle and bit, where the four-state simulation differs from Icarus. z counts as x."""
        design = self.designs[index]
        parsed, _ = with_four_states(self._read_as_users(design).simulated, design.name)
        unknown = self._native(parsed, index, 1, shadow_name) == b"1"
        wrong = self._native(parsed, index, 1) != self.expected["icarus"][index]
        return np.where(self.known(index), unknown | wrong, ~unknown)

    def _native(self, parsed, index, lanes, renamed=str):
        design = self.designs[index]
        rng, inputs = np.random.default_rng(design.seed), {}
        lane = rng.integers(lanes)
        for name, values in (self.stimuli[index] | {"rst": self.resets}).items():
            limbs = to_limbs(values, design.inputs.get(name, RESETS))
            # The other lanes run something else, which must not leak across.
            inputs[name] = limbs[rng.integers(CYCLES, size=(CYCLES, lanes))]
            inputs[name][:, lane] = limbs
        outputs = Simulation(Program(parsed, design.name, lanes=lanes), rng).run(CYCLES, inputs)
        bits = [
            np.unpackbits(outputs[renamed(name)][:, lane].copy().view(np.uint8), 1, width, "little")[:, ::-1]
            for name, width in design.outputs.items()
        ]
        return (np.hstack(bits) + ord("0")).view("S1")

    def _noting_types(self):
        lower = lowering.Lowering._lower

        def noted(own, cell):
            self.compiled.add(cell.source.type)
            if cell.source.type.startswith("$memrd"):
                self.compiled.update(each.source.type for each in own._netlist.memory_writers[cell.memory])
            return lower(own, cell)

        return mock.patch.object(lowering.Lowering, "_lower", noted)

    def catches(self, fault):
        with FAULTS[fault]:
            found = (
                self.differences(index, as_users=self.suffix == ".sv") for index in range(len(self.designs))
            )
            return any("both" in each for each in found)


class SystemVerilogBatch(Batch):
    """Verilator is the one peer. Designs that it cannot build are `dropped`, each with its message."""

    suffix = ".sv"
    # Verilator's dataflow optimiser fails on tasks with outputs.
    _settings = "--default-language 1800-2017 -fno-dfg"

    def __init__(self, seeds, folder):
        self._prepare([SystemVerilog(seed) for seed in seeds], folder)
        self.dropped = {}
        digits = self._simulate([index for index, design in enumerate(self.designs) if self._lints(design)])
        self.designs = [self.designs[index] for index in digits]
        self.stimuli = [self.stimuli[index] for index in digits]
        self.expected = {"verilator": list(digits.values())}

    def _lints(self, design):
        try:
            lint(design, self.folder, self._settings)
        except PeerError as error:
            self._drop(design, error)
        return design.name not in self.dropped

    def _simulate(self, indices):
        """Verilator's digits by the index of the design. A build that fails is split in two."""
        if not indices:
            return {}
        designs = [self.designs[index] for index in indices]
        stimuli = [self.stimuli[index] for index in indices]
        write_bench(designs, "".join(each.verilog for each in designs), stimuli, self.resets, self.folder)
        try:
            return dict(zip(indices, verilator(self.folder, self._settings), strict=True))
        except PeerError as error:
            if len(designs) == 1:
                self._drop(designs[0], error)
                return {}
        middle = len(indices) // 2
        return self._simulate(indices[:middle]) | self._simulate(indices[middle:])

    def _drop(self, design, error):
        first_error = re.search(r"%Error.*|error: .*", str(error))
        self.dropped[design.name] = first_error[0] if first_error else str(error)

    def outcome_as_users(self, index):
        """In Verilator 5.052, one design of a build can change the signs of another's types."""
        outcome, details = super().outcome_as_users(index)
        if outcome == "Unlike the peers":
            self.expected["verilator"][index] = self._simulate([index])[index]
            if super().outcome_as_users(index)[0] == "Equal":
                return "Equal when built alone", details
        return outcome, details

    def known(self, index):
        return np.ones(self.expected["verilator"][index].shape, bool)


@contextmanager
def _without_avx512():
    features, name = llvm.get_host_cpu_features(), llvm.get_host_cpu_name()
    if features.get("avx512f"):
        features.update({each: False for each in features if each.startswith(("avx512", "avx10"))})
        name = "x86-64-v3"
    with mock.patch.multiple(llvm, get_host_cpu_features=lambda: features, get_host_cpu_name=lambda: name):
        yield
