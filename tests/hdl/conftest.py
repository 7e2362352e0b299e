import pytest

from hwnn.hdl.compiler import network as compiler


@pytest.fixture
def brief_search(monkeypatch):
    """For tests that do not depend on how small a circuit is."""
    monkeypatch.setattr(compiler, "MAX_STEPS_PER_WEIGHT", 500)
