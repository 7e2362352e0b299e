"""Running `hwnn.check` on one fault after another, with the compiled netlist and the vectors cached."""

from contextlib import ExitStack
from dataclasses import replace
from functools import cache, lru_cache
from unittest.mock import patch

import msgspec

import hwnn
from hwnn.verify import Failure, checker, testbench
from hwnn.verify.native import Program, read_design, to_limbs
from hwnn.verify.netlist.model import decode_modules
from hwnn.verify.simulators import native
from hwnn.verify.stimulus.vectors import Vectors

from .netlist import SELECTOR

_KEPT_BATCHES = 32


class Trial(ExitStack):
    """While it is open, a check of `core` runs the netlist `mutants` in place of the core's own.

    The netlist is compiled once, and the vectors and answers of the latest options are kept.
    A failure is not put into words. Nothing else differs from a user's check.
    """

    def __init__(self, core, mutants):
        super().__init__()
        self._core = core
        self._module = decode_modules(msgspec.json.encode({"modules": {"top": mutants}}))["top"]
        benched = testbench.Testbench(
            core.network, testbench.CoreInterface.of_core(core), testbench.BenchSize(1, 1), core
        )
        self._selector = benched.scope + SELECTOR
        self._designs = {}
        self._programs = {}
        self._vectors = {}
        for owner, name, stand_in in (
            (core, "verilog", cache(core.verilog)),
            (testbench, "read_design", self._read_design),
            (native, "Program", self._program),
            (checker, "Vectors", self._choose),
            (checker, "diagnose", lambda _, __, ___, fault, ____: Failure(fault.kind, "")),
            (native.Native, "threads", 1),
        ):
            self.enter_context(patch.object(owner, name, stand_in))

    def check(self, numbers, **options):
        """Return the verdict of a check with the faults of these `numbers` present."""
        self._mask = sum(1 << each for each in numbers)
        return hwnn.check(self._core, **options)

    def _read_design(self, sources, tops):
        key = tuple(sources.contents.values())
        if key not in self._designs:
            design = read_design(sources, tops)
            modules = design.modules | {self._core.network.name: self._module}
            self._designs[key] = replace(design, modules=modules, contents={})
        return self._designs[key]

    def _program(self, design, top, *, watch, **options):
        key = id(design.sources), repr((watch, options))
        if key not in self._programs:
            self._programs[key] = Program(design, top, watch=[*watch, self._selector], **options)
        memory = self._programs[key].memories[self._selector]
        memory.initial[:] = to_limbs(self._mask, memory.width)
        memory.defined[:] = to_limbs(-1, memory.width)
        return self._programs[key]

    def _choose(self, network, interface, data, *options):
        if options not in self._vectors:
            vectors = Vectors(network, interface, data, *options)
            vectors.batch = lru_cache(_KEPT_BATCHES)(vectors.batch)
            self._vectors = {options: vectors}
        return self._vectors[options]
