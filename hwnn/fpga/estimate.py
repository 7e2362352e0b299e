"""A network's size, where that can be had without a wait."""

import numpy as np

from hwnn.hdl import build_core
from hwnn.hdl.core import MAX_PORT_BITS
from hwnn.spec import Dense, Network
from hwnn.verify.packing import port_width

# The estimate comes from compiling the circuit, which takes a few seconds at this size.
MAX_WEIGHTS = 12_000


def quick_estimate(network: Network) -> int | None:
    """The default core's iCE40 logic cells, or None for a network too large to compile at once."""
    weights = sum(np.count_nonzero(each.weight_codes) for each in network.layers if isinstance(each, Dense))
    port_bits = max(port_width(network.input_formats), port_width(network.output_formats))
    if weights > MAX_WEIGHTS or port_bits > MAX_PORT_BITS:
        return None
    return build_core(network).estimated_cells
