"""Timing a core on given rows, by simulation."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import threadpool_limits

from hwnn._util.progress import step
from hwnn.errors import HwnnError, check_seed
from hwnn.spec import Network, code_limits
from hwnn.verify.diagnosis import diagnose
from hwnn.verify.driver import Driver
from hwnn.verify.interface import CoreInterface
from hwnn.verify.simulators import Native
from hwnn.verify.sizing import plan_bench, sized_for
from hwnn.verify.sources import Sources
from hwnn.verify.spiking_driver import draining_rules
from hwnn.verify.stimulus.vectors import Vectors
from hwnn.verify.testbench import Testbench
from hwnn.verify.weight_port import WeightPortDriver

if TYPE_CHECKING:
    from hwnn.hdl import Core


def answer_cycles(core: "Core", rows: ArrayLike, seed: int = 0) -> NDArray[np.int64]:
    """Simulate a core on rows of input codes with no stall, and return the cycles of each answer.

    A row is a frame, as `encode_data` gives it. Each is sent once the answer before it has left, and its time
    runs from its first beat in to its last beat out. If the network remembers earlier rows, they are one
    sequence, with a reset after as many as a testbench holds. An answer that is not the model's is a fault in
    hwnn, and raises `RuntimeError`.
    """
    check_seed(seed)
    return _cycles(core.network, CoreInterface.of_core(core), _frames(core.network, rows), seed, core=core)


def verilog_cycles(network: Network, sources: Sources, rows: NDArray[Any]) -> NDArray[np.int64]:
    """As `answer_cycles`, for a core's Verilog. If it has a weight port, it is given `network`'s weights."""
    interface = CoreInterface.of_header(network, sources) or CoreInterface.plain(network)
    if interface.weights:
        interface = replace(interface, weights=replace(interface.weights, volatile=True))
    return _cycles(network, interface, rows, 0, files=sources)


def _frames(network: Network, rows: ArrayLike) -> NDArray[Any]:
    """Return `rows` as an array, or raise `HwnnError` if they are not frames of codes."""
    low, high = code_limits(network.frame_formats)
    try:
        codes = np.asarray(rows)
    except ValueError:  # Its rows differ in length.
        codes = np.empty(0)
    are_frames = codes.shape[1:] == low.shape and codes.dtype.kind in "biuf"
    if not (are_frames and ((low <= codes) & (codes <= high) & (codes % 1 == 0)).all()):
        raise HwnnError(
            f"rows: {network.name} takes {len(low):,} integer codes a row, each within its input's format; "
            "hwnn.model.encode_data makes them from data"
        )
    return codes if codes.dtype.kind in "iu" else codes.astype(np.int64)


@step("Timing the core")
def _cycles(
    network: Network, interface: CoreInterface, rows: NDArray[Any], seed: int, **dut: Any
) -> NDArray[np.int64]:
    if not len(rows):
        return np.empty(0, np.int64)
    interface = sized_for(network, interface, rows)
    size = replace(plan_bench(network, interface, Native, by_default=False), drains=True)
    if network.memory_depth or len(rows) < size.lanes:
        size = replace(size, lanes=1)
    testbench = Testbench(network, interface, size, **dut)
    vectors = Vectors(network, interface, rows, len(rows), exact=True, seed=seed)
    cycles: list[int] = []
    with threadpool_limits(1), Native(testbench) as simulator:
        simulator.build()
        load = None
        if interface.weights and interface.weights.volatile:
            port_driver = WeightPortDriver(simulator, seed)
            port_driver.measure()
            load = port_driver.first_load()
        driver = Driver(simulator, seed, load)
        for start in range(0, len(rows), size.lanes * size.depth):
            batch = replace(vectors.batch(start, size.lanes * size.depth), counts_toggles=False)
            played, _, times = driver.time_rows(batch, batch.data, draining_rules(testbench))
            if played.fault:
                failure = diagnose(testbench, vectors, played, played.fault, seed)
                raise RuntimeError(f"the core of {network.name} does not equal the model. {failure}")
            cycles += times
    return np.array(cycles, np.int64)
