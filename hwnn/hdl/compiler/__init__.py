"""The logic compiler: from a network to a netlist of adders and LUTs, to pipeline stages, to Amaranth.

`network` drives it. `layers` describes each layer with the operations of `arithmetic`, which `compact`
or `readable` maps to the `cells` of a `circuit`, with `tables` as trees of LUTs. `pipeline` adds registers,
and `emit` writes the result.
"""

from hwnn.hdl.compiler.circuit import logic_cells
from hwnn.hdl.compiler.emit import Emitter
from hwnn.hdl.compiler.network import compile_network, count_weights, finish_circuit, new_arithmetic

__all__ = ["Emitter", "compile_network", "count_weights", "finish_circuit", "logic_cells", "new_arithmetic"]
