"""Fixtures that shorten training, for tests of something other than how well the defaults learn."""

import pytest

from hwnn.train import model_selection as sizing
from hwnn.train.pruning import distillation as teaching
from hwnn.train.pruning import search
from hwnn.train.pruning.schedule import Effort


@pytest.fixture
def brief_descent(monkeypatch):
    monkeypatch.setattr(sizing, "_LEAST_STEPS", 250)
    monkeypatch.setattr(sizing, "_LEAST_STEPS_FOR_VALUES", 600)
    monkeypatch.setattr(teaching, "_TEACHER_STEPS", (200, 200))


@pytest.fixture
def brief_pruning(monkeypatch, brief_descent):
    monkeypatch.setattr(search, "_SHORT", Effort(12, 20, 64, 6, 2000))
