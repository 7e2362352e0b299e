"""How large a check is: its lanes, its batches, and its count of vectors if none is given.

How much a user's design can remember, which may be more than its network does.
"""

from functools import cache
from itertools import pairwise

from hwnn.spec import Network, port_width
from hwnn.verify.interface import CoreInterface
from hwnn.verify.onchip.driver import LONG_EPISODE_EVERY, max_requests
from hwnn.verify.register_model import word_count
from hwnn.verify.simulators import Simulator
from hwnn.verify.state_depth import least_count, sequence_length
from hwnn.verify.testbench import BENCH, BenchSize, Testbench
from hwnn.verify.weight_port import request_count


def stored_vectors(testbench: Testbench) -> int:
    """How many input vectors fit in the registers and written memories of a user's design.

    It is 0 for hwnn's own cores, and where a weight port accounts for the memories.
    """
    if testbench.core or testbench.interface.weights or not testbench.clocked:
        return 0
    modules = testbench.design().modules

    @cache
    def bits(name: str) -> int:
        module = modules[name]
        total = 0
        written = set()
        for cell in module.cells.values():
            if cell.type in modules:
                total += bits(cell.type)
            elif cell.type.startswith("$memwr"):
                written.add(cell.parameters["MEMID"].removeprefix("\\"))
            else:
                total += len(cell.connections.get("Q", ()))
        return total + sum(each.width * each.size for key, each in module.memories.items() if key in written)

    return bits(BENCH) // port_width(testbench.network.input_formats)


# The default count is for networks of up to this many weights, and shrinks for larger ones.
_USUAL_WEIGHTS = 20_000
_LEAST_VECTORS = 8
# Data may make a check of a slow design this many times as long.
_DATA_ALLOWANCE = 8
# For one batch at work: its memory, and its cycles in all lanes together.
_BATCH_BYTES, _BATCH_CYCLES = 2**26, 2**22
_MIN_DEPTH, _MAX_DEPTH = 16, 8192
# The scenes take about so many intervals, and a volatile core so many cycles a word, in every lane.
_SCENE_INTERVALS, _LOAD_CYCLES = 64, 6
# The scenes may cost this many default counts.
_SCENE_ALLOWANCE = 8
_MAX_RUN_CYCLES = 2**25
# A sequence is one run in one lane, and takes up to so many times its vectors' intervals.
MAX_SEQUENCE = 2**16
MAX_SEQUENCE_CYCLES = 2**28
_SEQUENCE_SLACK = 2
# Deep state may make a check this many times as long.
_STATE_ALLOWANCE = 8
# A learning core's samples have a share of the default cycles. Only a slow simulator goes below the minimum.
_DEFAULT_CYCLES_PER_LEARNING_CYCLE = 16
_VECTORS_PER_SAMPLE = 40
_MIN_SAMPLES = 100
_MAX_SAMPLES = 2000


def vector_bytes(interface: CoreInterface) -> int:
    """The size of a vector and its answer, as beats."""
    return 4 * interface.inputs.count * interface.input_limbs + interface.outputs.count * (
        interface.output_width // 8 + 4
    )


def plan_bench(
    network: Network, interface: CoreInterface, kind: type[Simulator], by_default: bool
) -> BenchSize:
    """With the count left to it `by_default`, it leaves out scenes that would take this simulator minutes."""
    weights = interface.weights
    run = _SCENE_INTERVALS * interface.pace + (
        _LOAD_CYCLES * word_count(weights) if weights and weights.volatile else 0
    )
    if network.has_state:
        run = max(run, _SEQUENCE_SLACK * sequence_length(network) * interface.pace)
    lanes = next((each for each in kind.lanes if each * run <= _MAX_RUN_CYCLES), 1)
    each = 2 * network.inputs + 8 * network.outputs + 4 * vector_bytes(interface) + 64
    depth = min(max(_BATCH_BYTES // lanes // each, _MIN_DEPTH), _MAX_DEPTH)
    if interface.pace > 1:
        # A run must outlast the scenes, whose stalls fill a buffer or two for each layer.
        depth = max(min(depth, _BATCH_CYCLES // lanes // interface.pace), 4 * len(network.layers) + 32)
    if network.has_state:
        longest = min(MAX_SEQUENCE_CYCLES // interface.pace, MAX_SEQUENCE)
        depth = max(depth, min(2 * sequence_length(network), longest))
    brief = by_default and _SCENE_INTERVALS * interface.pace > _SCENE_ALLOWANCE * kind.default_cycles
    requests = request_count(interface, kind, lanes)
    if weights and interface.learns:
        requests = max(requests, max_requests(weights))
        depth = max(depth, default_samples(interface, kind) // LONG_EPISODE_EVERY + 1)
    return BenchSize(lanes, depth, requests, brief)


def default_samples(interface: CoreInterface, kind: type[Simulator]) -> int:
    """Return the number of samples for a learning core, if none is given."""
    affordable = kind.default_cycles // _DEFAULT_CYCLES_PER_LEARNING_CYCLE // interface.pace
    fewest = min(max(kind.default_vectors // _VECTORS_PER_SAMPLE, _LEAST_VECTORS), _MIN_SAMPLES)
    return min(max(affordable, fewest), _MAX_SAMPLES)


def outruns_plan(network: Network, plan: BenchSize, kind: type[Simulator], count: int, interval: int) -> bool:
    """Whether `count` vectors, at a measured `interval`, take more than this simulator's default cycles."""
    return max(count, plan.lanes * sequence_length(network)) * interval > kind.default_cycles


def default_count(
    network: Network, interface: CoreInterface, kind: type[Simulator], plan: BenchSize, rows: int
) -> int:
    """It is enough to fill any state, unless that takes this simulator too long."""
    count = _usual_count(network, interface, kind, plan, rows)
    length = sequence_length(network)
    affordable = _STATE_ALLOWANCE * kind.default_cycles // interface.pace
    if not network.has_state or length > min(affordable, plan.depth):
        return count
    return max(count, length, min(least_count(network), affordable // 2))


def _usual_count(
    network: Network, interface: CoreInterface, kind: type[Simulator], plan: BenchSize, rows: int
) -> int:
    """`rows` of data take at most half of it. Only the native simulator has time for all of them."""
    weights = sum(len(before) * len(after) for before, after in pairwise(network.formats))
    count = max(
        kind.default_vectors * _USUAL_WEIGHTS // max(weights, _USUAL_WEIGHTS), kind.default_vectors // 20
    )
    wanted = 2 * rows * (kind.lanes[0] > 1)
    if interface.pace == 1:
        return max(count, wanted)
    affordable = max(kind.default_cycles // interface.pace, _LEAST_VECTORS)
    allowance = _DATA_ALLOWANCE if plan.lanes == kind.lanes[0] else 1
    return max(min(count, affordable), min(wanted, allowance * affordable))
