"""Learning rules and quantisation: data in, a network out."""

from hwnn.train.board_target import BoardFit
from hwnn.train.fitting import fit
from hwnn.train.result import TrainingResult
from hwnn.train.rules.perceptron import Epoch, perceptron_epochs
from hwnn.train.rules.reward import Trial, action_chances, reward_step, reward_trial
from hwnn.train.rules.updates import (
    BackpropStep,
    backprop_step,
    competitive_step,
    delta_step,
    fuzzy_step,
    grossberg_step,
    hebb_step,
    history,
    memberships,
    nearest,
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
