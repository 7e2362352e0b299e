"""A core's mapped netlist against the model."""

import numpy as np

from hwnn.data import Data
from hwnn.fpga.devices import TOOLCHAINS
from hwnn.fpga.gates.verilog import with_models
from hwnn.fpga.netlist import Netlist
from hwnn.hdl import Core
from hwnn.hdl.header import header
from hwnn.model import encode_data
from hwnn.progress import step
from hwnn.verify import Verdict, check
from hwnn.verify.depth import least_count
from hwnn.verify.learning.checking import learning_verdict
from hwnn.verify.sources import listed

# Each of 64 lanes, or a learner's one, runs so many cycles, or fewer for more cells than this.
_CYCLES, _CELLS, _LANES = 200_000, 5000, 64
_VECTORS, _SAMPLES = (256, 100_000), (32, 1000)


@step("Simulating the netlist")
def check_netlist(core: Core, netlist: Netlist, data: Data | None = None, seed: int = 0) -> Verdict:
    """As `check` does for Verilog, with as many vectors as the size of the `netlist` leaves time for."""
    network, learns = core.network, core.architecture.learn
    sources = with_models({network.name: netlist}, TOOLCHAINS[core.architecture.target.name], header(core))
    cycles = _CYCLES * _CELLS // max(len(netlist.module["cells"]), _CELLS) * (1 if learns else _LANES)
    least, most = _SAMPLES if learns else _VECTORS
    count = max(min(max(cycles // core.interval, least), most), least_count(network))
    if learns:
        rows = np.empty((0, network.inputs), int) if data is None else encode_data(network, data)
        return learning_verdict(core, listed(sources), rows, count, seed, memories=False)
    return check(network, hdl=listed(sources), data=data, vectors=count, seed=seed)
