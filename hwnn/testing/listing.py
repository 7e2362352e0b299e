"""The vectors of a check and the model's answers, as plain numbers for another bench."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import check_seed
from hwnn.model import Model, encode_data, to_values
from hwnn.outputs import StrPath
from hwnn.spec import Format, Network, check_network
from hwnn.spec.base import whole
from hwnn.testing.assertion import as_network
from hwnn.verify.contract import Contract
from hwnn.verify.depth import LEAST_SEQUENCES, sequence_length
from hwnn.verify.native import from_limbs
from hwnn.verify.packing import pack, unpack
from hwnn.verify.simulators import Native
from hwnn.verify.sizing import plan_bench
from hwnn.verify.vectors import Vectors

if TYPE_CHECKING:
    from hwnn.data import Data

MAX_COUNT = 2**20
_DEFAULT_COUNT = 1000


@dataclass(frozen=True)
class Vector:
    """`inputs` and `outputs` are real values. `i_data` and `o_data` are the same, as the ports' bits."""

    number: int
    origin: str
    inputs: tuple[float, ...]
    outputs: tuple[float, ...]
    i_data: int
    o_data: int


def vectors(
    network: Network | StrPath,
    count: int | None = None,
    *,
    data: "Data | None" = None,
    label: str | int | None = None,
    seed: int = 0,
) -> list[Vector]:
    """What `hwnn.check` sends a parallel core when asked for `count` vectors, with the model's answers.

    If the network has state, they are one sequence from reset. By default there are 1,000, or more if the
    state is deep.
    """
    network = as_network(network)
    check_network(network)
    if count is None:
        count = min(max(_DEFAULT_COUNT, LEAST_SEQUENCES * sequence_length(network)), MAX_COUNT)
    count = whole("count", count, 1, MAX_COUNT)
    check_seed(seed)
    contract, formats = Contract.plain(network), network.input_formats
    rows = np.empty((0, network.inputs), np.int64) if data is None else encode_data(network, data, label)
    chosen, plan = (
        Vectors(network, contract, rows, count, True, seed),
        plan_bench(network, contract, Native, False),
    )
    size = plan.depth * plan.lanes  # Each batch has its own random numbers.
    batches = (chosen.batch(start, size) for start in range(0, count, size))
    codes = np.array([unpack(row, formats) for batch in batches for row in batch.inputs])
    (inputs, i_data), (outputs, o_data) = (
        _both_ways(codes, formats),
        _both_ways(Model(network)(codes), network.output_formats),
    )
    return list(map(Vector, range(count), map(chosen.origin, range(count)), inputs, outputs, i_data, o_data))


def _both_ways(codes: NDArray[Any], formats: tuple[Format, ...]) -> tuple[list[tuple[float, ...]], list[int]]:
    return list(map(tuple, to_values(codes, formats).tolist())), from_limbs(pack(codes, formats)).tolist()
