"""From a network to a circuit of adders and tables, then to pipeline stages, then to Amaranth."""

from hwnn.hdl.compiler.cost import logic_cells
from hwnn.hdl.compiler.emit import Emitter
from hwnn.hdl.compiler.network import compile_network, count_weights, finish_circuit, new_arithmetic

__all__ = ["Emitter", "compile_network", "count_weights", "finish_circuit", "logic_cells", "new_arithmetic"]
