import pytest

from hwnn.convert import calibration as samples
from tests.train.schedules import brief_descent, brief_pruning  # noqa: F401


@pytest.fixture(autouse=True)
def few_rows(monkeypatch):
    monkeypatch.setattr(samples, "CALIBRATION_ROWS", 500)
    monkeypatch.setattr(samples, "PROBE_ROWS", 500)
