import pytest

from hwnn.convert import calibration
from hwnn.convert.compression import search, student
from tests.train.schedules import brief_descent, brief_pruning  # noqa: F401


@pytest.fixture(autouse=True)
def few_rows(monkeypatch):
    monkeypatch.setattr(calibration, "CALIBRATION_ROWS", 500)
    monkeypatch.setattr(calibration, "PROBE_ROWS", 500)
    monkeypatch.setattr(search, "MIN_ROWS", 600)
    monkeypatch.setattr(search, "HELD_OUT_BLENDS", 3000)
    monkeypatch.setattr(search, "TRIALS", 2)
    monkeypatch.setattr(student, "PRUNING_STEPS", 6)
