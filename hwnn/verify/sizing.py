"""The size of a check: its lanes, the depth of its testbench, and its default number of vectors."""

from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.model import Model
from hwnn.spec import Events, Lif, Network, port_width
from hwnn.verify.interface import CoreInterface
from hwnn.verify.onchip.driver import LONG_EPISODE_EVERY, max_requests
from hwnn.verify.register_model import word_count
from hwnn.verify.simulators import Simulator
from hwnn.verify.spiking_driver import frames_held, serial_cycles, worst_interval
from hwnn.verify.stimulus.sequences import least_count, sequence_length
from hwnn.verify.stimulus.spike_trains import SpikeTrains, wanted_length
from hwnn.verify.stimulus.vectors import spread
from hwnn.verify.testbench import BENCH, BenchSize, Testbench
from hwnn.verify.weight_port import request_count

# The default count is for networks of up to this many weights, and shrinks for larger ones.
_USUAL_WEIGHTS = 20_000
_MIN_VECTORS = 8
# Data may make a check of a slow design this many times as long.
_DATA_ALLOWANCE = 8
# For one batch at work: its memory, and its cycles in all lanes together.
_BATCH_BYTES = 2**26
_BATCH_CYCLES = 2**22
# A monitored neuron's step is kept as the DUT showed it, and as the model has it.
_BYTES_PER_UPDATE = 6
_MIN_DEPTH = 16
_MAX_DEPTH = 8192
# The directed scenarios take about this many intervals, and a volatile load this many cycles per word.
_SCENARIO_INTERVALS = 64
_LOAD_CYCLES = 6
# The directed scenarios may cost this many default counts.
_SCENARIO_ALLOWANCE = 8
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
# An event-driven DUT's frames are made sparse enough for about so many cycles, but may hold so many bursts.
_MAX_FRAME_CYCLES = 2**20
_MIN_BURSTS = 8
# Its pace is estimated from frames with about so many steps in all, and from a step's cycles with no event.
_SAMPLED_STEPS = 512
_STEP_CYCLES = 8
# The cycles of all lanes together in which it may be found to hang.
_MAX_HANG_CYCLES = 2**26
# To reach so many rows of data, its check may be this many times as long.
_FEW_ROWS = 128
_FEW_ROWS_ALLOWANCE = 32
# Its lanes each address their own RAMs, so more than these are no faster, and only shorten the sequences.
_MAX_EVENT_LANES = 16
# The testbench counts beats in 24 bits.
_MAX_ROWS = 2**24 - 1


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

    return bits(BENCH) // port_width(testbench.network.frame_formats)


def vector_bytes(interface: CoreInterface) -> int:
    """Return the size of a vector and its answer, as beats."""
    input_bytes = 4 * interface.input_limbs
    output_bytes = interface.output_width // 8 + 4
    return interface.frame_beats * input_bytes + interface.outputs.count * output_bytes


def sized_for(network: Network, interface: CoreInterface, rows: NDArray[Any]) -> CoreInterface:
    """Give an event-driven interface its limit on events, and a pace from the model's activity.

    Both allow for `rows` of data. The pace only sizes a check, as every run waits until the DUT is done.
    """
    if not interface.event_driven:
        return interface
    synapses, sweeps = serial_cycles(network)
    worst = interface.interval or int(synapses.sum() + sweeps.sum())
    values = network.hop * network.inputs
    affordable = max(values * _MAX_FRAME_CYCLES // worst, _MIN_BURSTS * network.inputs)
    if not network.is_spiking:  # Its directed vectors are not thinned.
        affordable = values
    max_events = min(max([affordable, *(int(np.count_nonzero(row)) for row in rows)]), values)

    count = max(_SAMPLED_STEPS // max(network.vector_counts), 2)
    made_up = SpikeTrains(network, max_events).random(count, np.random.default_rng(0))
    sample = np.vstack([made_up, rows[spread(len(rows), count)]])
    tensors = [sample, *Model(network).trace_vectors(sample)]
    activity = np.array(
        [np.count_nonzero(tensors[source]) / tensors[source].size for source, *_ in network.sources]
    )
    share = (activity * synapses).sum() / max(synapses.sum(), 1)
    idle = int(sweeps.max()) + _STEP_CYCLES * max(network.vector_counts)
    beats = 0 if isinstance(interface.inputs, Events) else interface.frame_beats
    return replace(interface, pace=min(max(idle + int(share * worst), beats), worst), max_events=max_events)


def plan_bench(
    network: Network, interface: CoreInterface, kind: type[Simulator], by_default: bool
) -> BenchSize:
    """Size a testbench. A check with its count `by_default` skips scenarios that would take minutes."""
    weights = interface.weights
    run = _SCENARIO_INTERVALS * interface.pace
    if weights and weights.volatile:
        run += _LOAD_CYCLES * word_count(weights)
    if network.has_state:
        run = max(run, _SEQUENCE_SLACK * sequence_length(network) * interface.pace)
    if interface.event_driven:
        run = max(run, worst_interval(network, interface) * _MAX_RUN_CYCLES // _MAX_HANG_CYCLES)
        run = max(run, _MAX_RUN_CYCLES // _MAX_EVENT_LANES)
    lanes = next((each for each in kind.lanes if each * run <= _MAX_RUN_CYCLES), 1)
    bytes_per_vector = (
        2 * network.hop * network.inputs + 8 * network.outputs + 4 * vector_bytes(interface) + 64
    )
    neurons = zip(network.layers, network.tensors, network.vector_counts, strict=False)
    updates = sum(tensor.size * steps for layer, tensor, steps in neurons if isinstance(layer, Lif))
    bytes_per_vector += _BYTES_PER_UPDATE * updates
    depth = min(max(_BATCH_BYTES // lanes // bytes_per_vector, _MIN_DEPTH), _MAX_DEPTH)
    if interface.pace > 1:
        # A run must outlast the scenarios, whose stalls fill a buffer or two for each layer.
        fewest = 4 * frames_held(network) if interface.event_driven else 4 * len(network.layers) + 32
        depth = max(min(depth, _BATCH_CYCLES // lanes // interface.pace), fewest)
    if network.has_state:
        longest = min(MAX_SEQUENCE_CYCLES // interface.pace, MAX_SEQUENCE)
        depth = max(depth, min(2 * sequence_length(network), longest))
        depth = max(depth, min(wanted_length(network), _MAX_RUN_CYCLES // lanes // interface.pace))
        depth = max(min(depth, _MAX_ROWS // interface.frame_beats), 1)
    brief = by_default and _SCENARIO_INTERVALS * interface.pace > _SCENARIO_ALLOWANCE * kind.default_cycles
    requests = request_count(interface, kind, lanes)
    if weights and interface.learns:
        requests = max(requests, max_requests(weights))
        depth = max(depth, default_samples(interface, kind) // LONG_EPISODE_EVERY + 1)
    return BenchSize(lanes, depth, requests, brief, drains=interface.event_driven)


def default_samples(interface: CoreInterface, kind: type[Simulator]) -> int:
    """Return the number of samples for a learning core, if none is given."""
    affordable = kind.default_cycles // _DEFAULT_CYCLES_PER_LEARNING_CYCLE // interface.pace
    fewest = min(max(kind.default_vectors // _VECTORS_PER_SAMPLE, _MIN_VECTORS), _MIN_SAMPLES)
    return min(max(affordable, fewest), _MAX_SAMPLES)


def outruns_plan(network: Network, plan: BenchSize, kind: type[Simulator], count: int, interval: int) -> bool:
    """Whether `count` vectors, at a measured `interval`, take more than this simulator's default cycles."""
    return max(count, plan.lanes * sequence_length(network)) * interval > kind.default_cycles


def default_count(
    network: Network, interface: CoreInterface, kind: type[Simulator], plan: BenchSize, rows: int
) -> int:
    """Return the default number of vectors. It fills any state, unless that takes this simulator too long."""
    count = _usual_count(network, interface, kind, plan, rows)
    length = sequence_length(network)
    affordable = _STATE_ALLOWANCE * kind.default_cycles // interface.pace
    if not network.has_state or length > min(affordable, plan.depth):
        return count
    return max(count, length, min(least_count(network), affordable // 2))


def event_counts(
    network: Network, interface: CoreInterface, kind: type[Simulator], plan: BenchSize, rows: int
) -> tuple[int, int]:
    """Return how many of the data's `rows` an event-driven DUT gets by default, and how many others."""
    others = default_count(network, interface, kind, plan, 0)
    most = others // 2
    if kind.lanes[0] > 1:
        affordable = kind.default_cycles / interface.pace
        most = max(
            most, int(_DATA_ALLOWANCE * affordable), min(int(_FEW_ROWS_ALLOWANCE * affordable), _FEW_ROWS)
        )
    return min(rows, most), others


def _usual_count(
    network: Network, interface: CoreInterface, kind: type[Simulator], plan: BenchSize, rows: int
) -> int:
    """The default count, apart from state. Only the native simulator raises it to twice the data's `rows`."""
    weights = 0
    for index, (before, after) in enumerate(pairwise(network.formats)):
        layer = network.layers[index]
        weights += layer.additions(*network.operands(index)) if layer.slides else len(before) * len(after)
    scaled = kind.default_vectors * _USUAL_WEIGHTS // max(weights, _USUAL_WEIGHTS)
    count = max(scaled, kind.default_vectors // 20)
    wanted = 2 * rows if kind.lanes[0] > 1 else 0
    if interface.pace == 1:
        return max(count, wanted)
    affordable = max(kind.default_cycles // interface.pace, _MIN_VECTORS)
    allowance = _DATA_ALLOWANCE if plan.lanes == kind.lanes[0] else 1
    return max(min(count, affordable), min(wanted, allowance * affordable))
