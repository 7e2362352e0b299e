"""Learning rules and quantisation: data in, a network out."""

from hwnn.train.fitting import fit
from hwnn.train.perceptron import Epoch, perceptron_epochs
from hwnn.train.result import TrainingResult

__all__ = ["Epoch", "TrainingResult", "fit", "perceptron_epochs"]
