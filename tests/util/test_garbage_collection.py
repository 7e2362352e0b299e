import gc

import pytest

from hwnn._util.garbage_collection import collecting_seldom


@pytest.fixture(autouse=True)
def eager():
    usual = gc.get_threshold()
    gc.set_threshold(700, 10, 10)
    yield gc.get_threshold()
    gc.set_threshold(*usual)


@pytest.mark.slow
def test_the_usual_pace_returns_only_after_the_outermost_block_even_on_an_error(eager):
    with pytest.raises(KeyError), collecting_seldom():
        with collecting_seldom():
            pass
        assert gc.get_threshold()[0] > 100 * eager[0]
        raise KeyError
    assert gc.get_threshold() == eager


def test_garbage_does_not_pile_up_until_the_block_ends():
    with collecting_seldom():
        for _ in range(500_000):
            cycle = []
            cycle.append(cycle)
        assert gc.get_count()[0] < 250_000
