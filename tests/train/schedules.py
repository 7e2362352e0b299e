"""Fixtures that shorten training, for tests of something other than how well the defaults learn."""

import pytest

from hwnn.train import model_selection
from hwnn.train.pruning import search, teacher
from hwnn.train.pruning.schedule import PruningEffort


@pytest.fixture
def brief_descent(monkeypatch):
    monkeypatch.setattr(model_selection, "_MIN_STEPS", 250)
    monkeypatch.setattr(model_selection, "_MIN_STEPS_FOR_VALUES", 600)
    monkeypatch.setattr(teacher, "_TEACHER_STEPS", (200, 200))


@pytest.fixture
def brief_pruning(monkeypatch, brief_descent):
    monkeypatch.setattr(search, "_SHORT", PruningEffort(12, 20, 64, 6, 2000))
