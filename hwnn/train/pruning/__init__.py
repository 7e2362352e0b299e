"""Training for a budget of logic cells, by distillation, pruning and mixed-precision quantisation.

`teacher` trains a float network, and a sparse `student` learns its outputs. `allocation` decides which of the
student's weights and bits stay, and `rewiring` improves its threshold neurons. `schedule` alternates those
with training, and `search`, the entry point, compares students of several shapes.
"""

from hwnn.train.pruning.search import train_for_size

__all__ = ["train_for_size"]
