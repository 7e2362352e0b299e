"""Training on signals, audio and images: convolutional networks, and autoencoders where there are no labels.

1. `preparation` decides what a row of the data is, and makes a data set of `samples`. Audio passes through
   the `filter_bank`.
2. `selection` chooses and trains a `convnet`, with `augmentation`, within a `budget`.
3. `lowering` turns it into layers that take the data's own numbers.

The losses, the optimiser, the splits, the class weights and the scores are those of tables.
"""

from hwnn.train.convolutional.budget import CellBudget
from hwnn.train.convolutional.preparation import SampleOptions, choose_kind, prepare_samples
from hwnn.train.convolutional.selection import fit_samples

__all__ = ["CellBudget", "SampleOptions", "choose_kind", "fit_samples", "prepare_samples"]
