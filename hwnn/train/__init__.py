"""Training: from data to a fixed-point network with `fit`, and each learning rule's update on its own."""

from hwnn.train.boards import BoardFit
from hwnn.train.fitting import fit
from hwnn.train.result import TrainingResult
from hwnn.train.rules.perceptron import Epoch, perceptron_epochs
from hwnn.train.rules.updates import (
    BackpropStep,
    Trial,
    action_chances,
    backprop_step,
    competitive_step,
    delta_step,
    fuzzy_step,
    grossberg_step,
    hebb_step,
    history,
    memberships,
    nearest,
    reward_step,
    reward_trial,
)

__all__ = [
    "BackpropStep",
    "BoardFit",
    "Epoch",
    "TrainingResult",
    "Trial",
    "action_chances",
    "backprop_step",
    "competitive_step",
    "delta_step",
    "fit",
    "fuzzy_step",
    "grossberg_step",
    "hebb_step",
    "history",
    "memberships",
    "nearest",
    "perceptron_epochs",
    "reward_step",
    "reward_trial",
]
