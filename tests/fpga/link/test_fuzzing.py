import pytest

from tests.fpga.link.fuzzing import SHELLS, TRIALS


@pytest.mark.slow
@pytest.mark.parametrize("design", SHELLS)
@pytest.mark.parametrize(
    ("target", "trials"), [("gateware", 6), ("host", 4), ("stranger", 6), ("folder", 40)]
)
def test_a_slice_of_the_fuzzing(target, trials, design):
    for seed in range(trials):
        TRIALS[target](design, seed)
