"""A slice of benchmarks/mutation.py."""

import numpy as np
import pytest

import hwnn
from benchmarks.faults.equivalence import Prover
from benchmarks.faults.netlist import Fault, Mutants, draw, flatten
from benchmarks.faults.trial import Trial
from tests.verify.tiny import TINY


@pytest.mark.needs("berkeley-abc")
@pytest.mark.parametrize("stages", [0, 1])
def test_the_check_fails_just_those_faults_that_a_prover_can_show(stages):
    core = hwnn.build_core(TINY, stages=stages)
    module = flatten(core.verilog(), TINY.name)
    adder = next(name for name, cell in module["cells"].items() if cell["type"] == "$add")
    faults = [Fault("swapped wires", adder, "A", 0, ("B", 0)), *draw(module, 12, np.random.default_rng(0))]
    with Trial(core, Mutants(module, faults).module) as trial:
        assert trial.check([])
        passed = [trial.check([number]).passed for number in range(len(faults))]
    prover = Prover(core, module, faults)
    assert [prover.is_harmless(number, 20) for number in range(len(faults))] == passed
    assert set(passed) == {True, False}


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
