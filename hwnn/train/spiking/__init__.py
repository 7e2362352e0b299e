"""Training spiking networks by surrogate gradients.

1. `preparation` makes one of the `sources` of input codes: a table, images, signals or recordings.
2. `encoding` gives the layers that turn those into time steps.
3. `selection` chooses and trains an `snn` by `hwnn.train.trials`, as convolutional networks are.
4. `lowering` turns it into layers.

`conversion` instead makes a spiking copy of a trained ReLU network.
"""

from hwnn.train.spiking.options import SpikingOptions
from hwnn.train.spiking.preparation import prepare_source
from hwnn.train.spiking.selection import fit_spiking

__all__ = ["SpikingOptions", "fit_spiking", "prepare_source"]
