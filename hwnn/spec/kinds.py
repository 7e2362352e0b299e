"""Every kind of layer that a network can have."""

from hwnn.spec.feedback import Feedback
from hwnn.spec.iterative import Recurrent, Spiking
from hwnn.spec.layers import Dense, Distance, Products, Winner

Layer = Dense | Distance | Products | Winner | Recurrent | Spiking | Feedback
# Those that take many steps over one vector.
Looping = Recurrent | Spiking
