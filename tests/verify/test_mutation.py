"""A slice of benchmarks/mutation.py."""

import numpy as np
import pytest

import hwnn
from benchmarks.faults.aiger import write
from benchmarks.faults.equivalence import Prover
from benchmarks.faults.exhaustive import is_always_low
from benchmarks.faults.netlist import Fault, Mutants, draw, flatten
from benchmarks.faults.retiming import DataPath
from benchmarks.faults.trial import Trial
from tests.verify.tiny import TINY


@pytest.mark.slow
@pytest.mark.needs("berkeley-abc")
@pytest.mark.parametrize("stages", [0, 1])
def test_the_check_fails_just_those_faults_that_a_prover_can_show(stages):
    core = hwnn.build_core(TINY, stages=stages)
    module = flatten(core.verilog(), TINY.name)
    adders = [name for name, cell in module["cells"].items() if cell["type"] == "$add"]
    adder = next(name for name in adders if "adder" in name)
    faults = [Fault("swapped wires", adder, "A", 0, ("B", 0)), *draw(module, 12, np.random.default_rng(0))]
    with Trial(core, Mutants(module, faults).module) as trial:
        assert trial.check([])
        passed = [trial.check([number]).passed for number in range(len(faults))]
    prover = Prover(core, module, faults)
    assert [prover.is_harmless(number, 20) for number in range(len(faults))] == passed
    assert set(passed) == {True, False}


@pytest.mark.slow
@pytest.mark.needs("berkeley-abc")
def test_taint_tracking_clears_no_fault_that_the_check_shows():
    core = hwnn.build_core(TINY, multipliers=2)
    module = flatten(core.verilog(), TINY.name)
    faults = draw(module, 30, np.random.default_rng(1))
    with Trial(core, Mutants(module, faults).module) as trial:
        passed = [trial.check([number], vectors=2000).passed for number in range(len(faults))]
    prover = Prover(core, module, faults)
    cleared = [prover.is_untainted(number, 20) for number in range(len(faults))]
    assert any(cleared)
    assert not any(clear and not passes for clear, passes in zip(cleared, passed, strict=True))
    assert prover.is_untainted_by_refinement(cleared.index(True), 20)
    wrong = [number for number, passes in enumerate(passed) if not passes]
    assert not any(prover.is_untainted_by_refinement(number, 1) for number in wrong[:3])


@pytest.mark.slow
@pytest.mark.needs("berkeley-abc")
@pytest.mark.parametrize("interface", ["stream", "axis"])
def test_a_data_path_without_its_registers_shows_just_the_faults_that_the_check_does(interface):
    core = hwnn.build_core(TINY, stages=2, interface=interface)
    module = flatten(core.verilog(), TINY.name)
    adders = [name for name, cell in module["cells"].items() if cell["type"] == "$add"]
    adder = next(name for name in adders if "adder" in name)
    faults = [Fault("swapped wires", adder, "A", 0, ("B", 0)), *draw(module, 12, np.random.default_rng(2))]
    prover = Prover(core, module, faults)
    decided = {number: prover.is_harmless_in_data_path(number, 20) for number in range(len(faults))}
    decided = {number: harmless for number, harmless in decided.items() if harmless is not None}
    with Trial(core, Mutants(module, faults).module) as trial:
        assert decided == {number: trial.check([number]).passed for number in decided}
    assert set(decided.values()) == {True, False}


@pytest.mark.parametrize("pattern", [0, 0b1011_0000_0000_0000_0110, 2**20 - 1])
def test_exhaustive_simulation_finds_the_one_input_that_raises_an_output(pattern):
    literals = [2 * (1 + bit) + 1 - (pattern >> bit & 1) for bit in range(20)]
    gates = []
    output = literals[0]
    for literal in [*literals[1:], literals[0] ^ 1]:
        gates.append([max(output, literal), min(output, literal)])
        output = 2 * (20 + len(gates))
    assert is_always_low(write(20, [], [output - 2], gates), 1) is False
    assert is_always_low(write(20, [], [output], gates), 1) is True
    assert is_always_low(write(20, [], [output], gates), 0) is None


def test_a_data_path_does_not_hold_a_memory_of_the_wrapper():
    core = hwnn.build_core(TINY, stages=2, interface="axis")
    path = DataPath(flatten(core.verilog(), TINY.name), core.core.latency, "core.")
    assert not path.holds(Fault("memory bit", "buffer"))
