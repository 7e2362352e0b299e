"""Training: from a table of data to a fixed-point network, with `fit`.

Start at `fitting`, which calls the rest in this order:

1. `dataset` prepares the table: `columns` infers types, `splitting` and `dependence` hold out test rows, and
   `scaling` normalises the inputs. `class_weights` and `margins` look after rare classes.
2. `model_selection` chooses a float network, which is an `mlp` trained by the `optimiser`.
3. `distillation` narrows it by quantisation-aware training, using `quantise` and `width_search`.
4. `result` and `evaluation` score it, and compare it with a constant answer.

Other methods replace steps 2 and 3: `rules` (textbook learning rules), `pruning` (a budget of logic cells),
`boards` (a given FPGA), `narx` (time series) and `hopfield` (stored patterns). `convolutional` takes
signals, audio and images, and data with no labels. `spiking` trains spiking networks, or converts
trained ones. Both choose their designs by `trials`.
`hwnn.convert` and `hwnn.onchip` share the data set, the evaluation and `options`.
"""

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
