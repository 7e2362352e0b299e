import pytest

from hwnn.convert.nir import exporting, importing, recordings


@pytest.fixture(autouse=True)
def short_checks(monkeypatch):
    monkeypatch.setattr(recordings, "_MAX_SYNTHETIC", 4)
    monkeypatch.setattr(importing, "_SYNTHETIC_STEPS", 30)
    monkeypatch.setattr(exporting, "_CHECKED_STEPS", 30)
