import pytest

from tests.verify.mismatches.designs import cases
from tests.verify.mismatches.trials import outcomes, simulates_wrongly, synthesises_rightly

# The first plant of each kind, and then every seventh. benchmarks/mismatches.py tries them all.
_CASES = [case for case in cases(seed=0, copies=1) if not case.plant.is_limit]
SOME = list(dict.fromkeys([*{case.plant.kind: case for case in reversed(_CASES)}.values(), *_CASES[::7]]))


@pytest.mark.slow
@pytest.mark.parametrize("case", SOME, ids=str)
def test_a_planted_mismatch_fails_and_its_harmless_twin_passes(case, tmp_path):
    for outcome, message in outcomes(case.write(tmp_path, harmless=False)):
        assert outcome != "passed", message
    (checked, message), (proved, reason) = outcomes(case.write(tmp_path, harmless=True))
    assert checked == "passed", message
    assert proved in ("passed", "undecided"), reason


@pytest.mark.needs("iverilog")
def test_other_tools_confirm_a_planted_mismatch(tmp_path):
    case = _CASES[0]
    planted = case.write(tmp_path, harmless=False)
    assert simulates_wrongly(case, planted, "icarus")
    assert synthesises_rightly(case, planted)
    assert not simulates_wrongly(case, case.write(tmp_path, harmless=True), "icarus")
