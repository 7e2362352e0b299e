import pytest

from hwnn.convert.nir import exporting, file, importing, recordings


@pytest.fixture(autouse=True)
def short_checks(monkeypatch, request):
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(file, "_finishes", lambda script, path: True)
    monkeypatch.setattr(recordings, "_MAX_SYNTHETIC", 4)
    monkeypatch.setattr(importing, "_SYNTHETIC_STEPS", 30)
    monkeypatch.setattr(exporting, "_CHECKED_STEPS", 30)
