import pytest

from hwnn import limits
from hwnn.cli import main
from tests.limits.page import stated_limits
from tests.limits.trials import TRIALS

LIMITS = stated_limits()


def test_the_page_gives_each_constants_value_and_each_has_a_trial():
    for limit in LIMITS:
        assert getattr(limits, limit.constant) == limit.value, limit
    assert [limit.constant for limit in LIMITS] == list(TRIALS)


# Larger inputs take too long to make here. benchmarks/limits.py tries those too.
@pytest.mark.slow
@pytest.mark.parametrize("limit", [each for each in LIMITS if each.value < 2**16], ids=lambda each: each[2])
def test_just_past_a_limit_is_refused_with_its_number(limit, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(TRIALS[limit.constant](limit.value + 1).split()) == 2
    assert str(limit.value) in capsys.readouterr().err.splitlines()[-1].replace(",", "")
