"""The description of a network: formats, activations, layers, and the file that holds them.

It is frozen data that says what is computed, and never how. The model and the hardware each compute it with
arithmetic of their own.
"""

from hwnn.spec.activations import (
    UNSCALED,
    Abs,
    Activation,
    Bell,
    Curve,
    Gaussian,
    Linear,
    Log,
    Logistic,
    Piecewise,
    Radial,
    Ramp,
    Relu,
    Sigmoid,
    Spline,
    Step,
    SymmetricSigmoid,
    Table,
    Tanh,
)
from hwnn.spec.convolution import Conv, Scale
from hwnn.spec.encoding import Audio, Column, Label
from hwnn.spec.events import Events
from hwnn.spec.feedback import Feedback
from hwnn.spec.file import dumps, load, loads, save
from hwnn.spec.formats import OVERFLOWS, ROUNDINGS, Beats, Format, Overflow, Rounding, code_limits, port_width
from hwnn.spec.iterative import Recurrent, Spiking
from hwnn.spec.kinds import Add, Layer, Products, TemporalLayer, Winner
from hwnn.spec.layers import Dense, Distance, Neurons
from hwnn.spec.learning import Learning
from hwnn.spec.network import Network, check_network
from hwnn.spec.pooling import AveragePool, MaxPool
from hwnn.spec.resampling import Repeat, Window
from hwnn.spec.spiking import DeltaEncoder, LatencyEncoder, Lif, RateEncoder, Readout
from hwnn.spec.structure import TensorType
from hwnn.spec.textbook import competitive_layers, radial_layer, threshold_layer

__all__ = [
    "OVERFLOWS",
    "ROUNDINGS",
    "UNSCALED",
    "Abs",
    "Activation",
    "Add",
    "Audio",
    "AveragePool",
    "Beats",
    "Bell",
    "Column",
    "Conv",
    "Curve",
    "DeltaEncoder",
    "Dense",
    "Distance",
    "Events",
    "Feedback",
    "Format",
    "Gaussian",
    "Label",
    "LatencyEncoder",
    "Layer",
    "Learning",
    "Lif",
    "Linear",
    "Log",
    "Logistic",
    "MaxPool",
    "Network",
    "Neurons",
    "Overflow",
    "Piecewise",
    "Products",
    "Radial",
    "Ramp",
    "RateEncoder",
    "Readout",
    "Recurrent",
    "Relu",
    "Repeat",
    "Rounding",
    "Scale",
    "Sigmoid",
    "Spiking",
    "Spline",
    "Step",
    "SymmetricSigmoid",
    "Table",
    "Tanh",
    "TemporalLayer",
    "TensorType",
    "Window",
    "Winner",
    "check_network",
    "code_limits",
    "competitive_layers",
    "dumps",
    "load",
    "loads",
    "port_width",
    "radial_layer",
    "save",
    "threshold_layer",
]
