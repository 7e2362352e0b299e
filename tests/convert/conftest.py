import pytest

from hwnn.convert import calibration
from tests.train.schedules import brief_descent, brief_pruning  # noqa: F401


@pytest.fixture(autouse=True)
def few_rows(monkeypatch):
    monkeypatch.setattr(calibration, "CALIBRATION_ROWS", 500)
    monkeypatch.setattr(calibration, "PROBE_ROWS", 500)
