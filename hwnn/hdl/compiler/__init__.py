"""From a network to a circuit of adders and tables, then to pipeline stages, then to Amaranth."""

from hwnn.hdl.compiler.emit import Emitter
from hwnn.hdl.compiler.network import compile_network
from hwnn.hdl.compiler.pipeline import schedule

__all__ = ["Emitter", "compile_network", "schedule"]
