"""The unions of layer kinds. They stand apart because they need every module that defines a layer."""

from hwnn.spec.feedback import Feedback
from hwnn.spec.iterative import Recurrent, Spiking
from hwnn.spec.layers import Dense, Distance, Products, Winner

Layer = Dense | Distance | Products | Winner | Recurrent | Spiking | Feedback
# The iterative kinds, which take many steps over one vector.
Looping = Recurrent | Spiking
