"""Training for a budget of logic cells, by distillation, pruning and mixed-precision quantisation."""

from hwnn.train.pruning.search import train_for_size

__all__ = ["train_for_size"]
