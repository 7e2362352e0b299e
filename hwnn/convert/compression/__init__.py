"""Retraining an imported multilayer perceptron for the fewest logic cells that the allowed loss permits.

Every choice minimises squared error + `price` * cells (Lagrangian relaxation), and `search` finds the price.

targets
    The rows to train on, and the source model's answers to them.
least_squares
    The network in floating point, and its training by the Levenberg-Marquardt method.
allocation
    The cost model, and the width of each input and neuron.
pruning
    Removing weights and neurons.
signed_digits
    Rounding the weights that are left to few signed digits.
student
    Those steps in order, from the plain import to exact layers.
search
    The search for the price, and the check of its result.
"""

from hwnn.convert.compression.search import compressed

__all__ = ["compressed"]
