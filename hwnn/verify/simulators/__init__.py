"""The simulators that can run a testbench, by the names that `--simulator` takes.

`base` defines what a check needs of one. `native`, `external` (Icarus, Verilator) and `amaranth` provide it.
"""

from hwnn.verify.simulators.amaranth import Amaranth
from hwnn.verify.simulators.base import Simulator
from hwnn.verify.simulators.external import Icarus, Verilator
from hwnn.verify.simulators.native import Native

SIMULATORS: dict[str, type[Simulator]] = {
    "native": Native,
    "amaranth": Amaranth,
    "icarus": Icarus,
    "verilator": Verilator,
}

__all__ = ["SIMULATORS", "Native", "Simulator"]
