"""The entry point of a check: it reads the options, runs a simulator, and gives the verdict."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import threadpool_limits

from hwnn._util.files import StrPath, check_not_input, check_replaceable, write_files
from hwnn._util.progress import step
from hwnn._util.text import counted
from hwnn.errors import HwnnError, at, check_seed
from hwnn.limits import MAX_LEARNING_SAMPLES, MAX_VECTORS
from hwnn.model import encode_data
from hwnn.model.encoding import with_bin
from hwnn.model.learnable import widened_for
from hwnn.model.network import flattened
from hwnn.spec import Network
from hwnn.spec.base import whole
from hwnn.verify.batches import BatchRunner, with_replanning
from hwnn.verify.diagnosis import diagnose
from hwnn.verify.driver import BatchResult
from hwnn.verify.dut import (
    dut_interface,
    interface_options,
    read_dut,
    stated_latency,
    unstated_option,
    user_sources,
)
from hwnn.verify.interface import CoreInterface, InterfaceRecord
from hwnn.verify.ports.options import Pairs, PortOptions
from hwnn.verify.simulators import SIMULATORS, Simulator
from hwnn.verify.sizing import default_count, default_samples, event_counts, plan_bench, sized_for
from hwnn.verify.sources import listed
from hwnn.verify.stimulus.sequences import restarts
from hwnn.verify.stimulus.vectors import Vectors, spread
from hwnn.verify.testbench import BenchSize, Testbench
from hwnn.verify.verdict import Coverage, Failure, StateCoverage, Verdict
from hwnn.verify.waveform import waveform

if TYPE_CHECKING:
    from hwnn.data import Data
    from hwnn.hdl import Core


@step("Checking")
def check(
    network: "Network | Core",
    *,
    data: "Data | None" = None,
    label: str | int | None = None,
    bin: float | None = None,
    inputs: ArrayLike | None = None,
    vectors: int | None = None,
    simulator: str = "native",
    hdl: StrPath | Sequence[StrPath] = (),
    top: str | None = None,
    defines: Pairs = None,
    includes: StrPath | Sequence[StrPath] = (),
    parameters: Pairs = None,
    map: Pairs = None,
    tie: Pairs = None,
    handshake: str | None = None,
    reset_cycles: int = 1,
    reset_wait: int = 0,
    reset_quiet: bool = False,
    burst: bool = False,
    vcd: StrPath | None = None,
    seed: int = 0,
    force: bool = False,
    afterwards: Callable[[Simulator], None] | None = None,
    **architecture: Any,
) -> Verdict:
    """Simulate a network's hardware, and compare every output bit with the model.

    It sends directed and constrained-random vectors, under random back-pressure and resets. A design with a
    weight port is also tried with other weights, and a learning core's weights are compared as it learns.

    Parameters
    ----------
    network : Network or Core
        What the hardware must compute. A core is checked as it is.
    data, label : optional
        Raw data whose rows are sent, and its label's column.
    bin : float, optional
        The length of a time step, if `data` is events. By default it is the network's.
    inputs : array_like, optional
        One or more vectors to send first, as the inputs' own values. They are neither scaled nor rounded.
    vectors : int, optional
        How many to compare in all. The default depends on the simulator and on the design's speed.
    simulator : {"native", "icarus", "verilator", "amaranth"}
    hdl : path or list of paths, optional
        The design's files. With none, hwnn builds a core.
    top, defines, includes, parameters : optional
        How to read `hdl`, as Verilator's ``--top``, ``-D``, ``-I`` and ``-G`` do.
    map, tie, handshake, reset_cycles, reset_wait, reset_quiet, burst : optional
        How to drive `hdl`, if its ports are not those of an export. See docs/ports.md.
    vcd : path, optional
        A file for the waveform of the first failure, or else of the start.
    seed : int
        Sets the vectors, stalls, resets and power-up contents.
    force : bool
        Whether `vcd` may replace a file that hwnn did not write.
    afterwards : callable, optional
        It is called with the `Simulator` after the check, to reuse it. It is not called for a learning core.
    **architecture
        The options of `build_core`: those of the core to build, or those that `hdl` was exported with.

    Returns
    -------
    Verdict
        It is true if the check passed.

    Raises
    ------
    HwnnError
        If an option is wrong, the design cannot be read or connected, or the simulator is missing.
    """
    if simulator not in SIMULATORS:
        raise HwnnError(f"there is no simulator {simulator!r:.40}; choose from {', '.join(SIMULATORS)}")
    if vectors is not None:
        vectors = whole("vectors", vectors, 0, MAX_VECTORS)
    check_seed(seed)
    files = listed(hdl)
    if files and simulator == "amaranth":
        raise HwnnError("Amaranth's simulator does not run Verilog; choose another simulator")
    options = PortOptions.parse(map, tie, handshake, reset_cycles, reset_wait, reset_quiet, burst)
    if vcd is not None:
        check_not_input(vcd, data, *files)
        check_replaceable([vcd], "waveform", force=force)
    core = None
    if not isinstance(network, Network):
        core = network
        network = _network_of(core)
        if files or architecture:
            raise HwnnError("a core is hardware already; give its network to use `hdl` or an architecture")
    given = _given_codes(network, inputs)
    rows = given
    data = with_bin(network, data, bin)
    if data is not None:
        rows = encode_data(network, data, label)
        if len(given):
            rows = np.vstack([given, rows])
    if vectors == 0:
        empty = Failure("empty", "No vector was compared, so nothing is shown; ask for at least one")
        return Verdict(network.name, simulator, int(seed), vectors=0, mismatches=1, origins={}, failure=empty)

    sources = user_sources(files, options, top, defines, includes, parameters)
    record = InterfaceRecord.find(sources) if sources else None
    if record and architecture.get("learn") and not record.learns:
        raise HwnnError("this Verilog was not exported with --learn; leave that out")
    network = widened_for(network, {"learn": record.learns} if record else architecture)
    # A learning core lacks any read-out, and so takes the steps of a frame one by one.
    given, rows = (codes.reshape(-1, len(network.frame_formats)) for codes in (given, rows))

    make_testbench: Callable[[CoreInterface, BenchSize], Testbench]
    unstated = None
    if sources:
        dut = read_dut(sources, network.name)
        interface = dut_interface(network, dut, options, architecture)
        if not record:
            unstated = unstated_option(dut, interface, architecture)
        make_testbench = partial(
            Testbench, network, files=dut, stages=stated_latency(architecture, interface)
        )
    else:
        if core is None and (interface_options(architecture) or not _is_pipeline(network)):
            core = _build_core(network, architecture)
        interface = CoreInterface.of_core(core) if core else replace(CoreInterface.plain(network), interval=1)
        make_testbench = partial(_own_testbench, network, core, architecture)
    job = _CheckJob(
        network, make_testbench, simulator, rows, len(given), vectors, seed, vcd, force, afterwards
    )
    verdict = with_replanning(job.run, sized_for(network, interface, rows))
    if verdict.failure and unstated:
        raise HwnnError(
            f"{verdict.name} has no interface record, and fails with the default options "
            f"({verdict.failure.message}); give the options of its export, such as {unstated}"
        )
    return verdict


@dataclass(frozen=True)
class _CheckJob:
    """The checked arguments of `check`. Of the `rows` of codes, the first `given` are not from the data."""

    network: Network
    make_testbench: Callable[[CoreInterface, BenchSize], Testbench]
    simulator: str
    rows: NDArray[Any]
    given: int
    vectors: int | None
    seed: int
    vcd: StrPath | None
    force: bool
    afterwards: Callable[[Simulator], None] | None

    def run(self, interface: CoreInterface, replan: bool) -> Verdict:
        network = self.network
        kind = SIMULATORS[self.simulator]
        exact = self.vectors is not None
        size = plan_bench(network, interface, kind, by_default=not exact)
        if interface.bounded and network.has_loops and len(self.rows) > self.given:  # They will be timed.
            size = replace(size, drains=True)
        others = None
        if interface.event_driven and not exact:
            from_data, others = event_counts(network, interface, kind, size, len(self.rows))
            count = from_data + others
        else:
            count = int(self.vectors or default_count(network, interface, kind, size, len(self.rows)))
        make_vectors = partial(
            Vectors, network, interface, self.rows, count, exact, self.seed, self.given, others
        )
        in_sequence = network.has_state and not (interface.event_driven and restarts(network))
        learning = self._learning_test(interface) if interface.learns else None

        # The runner closes first, as its threads use the simulator.
        with (
            threadpool_limits(1),
            ExitStack() as stack,
            closing(BatchRunner(interface, size, kind, make_vectors, count, learning, in_sequence)) as runner,
        ):
            testbench = self.make_testbench(interface, size)
            simulator = stack.enter_context(kind(testbench))
            simulator.build()
            interval, results = runner.send(simulator, self.seed, replan)
            if self.afterwards and not learning:
                self.afterwards(simulator)

        last = results[-1].round
        failure = None
        if last and last.fault:
            failure = diagnose(testbench, runner.vectors, last, last.fault, self.seed)
        shown = last if failure else results[0].round
        if self.vcd is not None and shown:
            write_files({Path(self.vcd): waveform(testbench, shown, self.seed)}, "waveform", force=self.force)
        wrong = sum(result.wrong for result in results)
        times = [cycles for result in results for cycles in result.times]
        verdict = Verdict(
            testbench.top,
            self.simulator,
            int(self.seed),
            vectors=sum(result.compared for result in results),
            mismatches=max(wrong, 1) if failure else wrong,
            origins=runner.vectors.counts,
            cycles=sum(result.cycles for result in results),
            latency=max(result.latency for result in results),
            interval=interval,
            weights_loaded=sum(result.words for result in results),
            failure=failure,
            timing_varies=interface.bounded,
            brief=size.brief,
            toggles=Coverage.of(simulator.toggles) if simulator.toggles and not failure else None,
            disturbances=testbench.wiring.disturbances,
            state=StateCoverage.of(network, max(result.sequence for result in results), size.depth),
            mean_cycles=float(np.mean(times)) if times and not failure else None,
            monitored=simulator.monitored,
        )
        return _with_learning(verdict, results[0], *learning, size) if learning else verdict

    def _learning_test(self, interface: CoreInterface) -> tuple[NDArray[Any], int]:
        """The rows of data that become inputs of a learning core's samples, and the number of samples."""
        count = self.vectors or default_samples(interface, SIMULATORS[self.simulator])
        if count > MAX_LEARNING_SAMPLES:
            raise HwnnError(
                f"a learning core's check takes at most {MAX_LEARNING_SAMPLES:,} vectors; ask for fewer"
            )
        return self.rows[spread(len(self.rows), count // 2)], count


def _with_learning(
    verdict: Verdict, learned: BatchResult, rows: NDArray[Any], samples: int, size: BenchSize
) -> Verdict:
    """A learning core's verdict counts its samples as the vectors, and any others as `answered`."""
    verdict = replace(verdict, updates=learned.updates, latency=None, interval=None, timing_varies=False)
    if verdict.failure and not learned.failed:
        return verdict
    return replace(
        verdict,
        vectors=learned.compared,
        answered=verdict.vectors - learned.compared,
        origins={"data": len(rows), "random": samples - len(rows)},
        state=StateCoverage(depth=0, recursive=True, needed=1, longest=learned.sequence, limit=size.depth),
    )


def _is_pipeline(network: Network) -> bool:
    """Whether the default core is sure to be a parallel one, which takes a whole vector per cycle."""
    return not (network.slides or network.has_state or network.has_loops)


def _own_testbench(
    network: Network,
    core: "Core | None",
    architecture: dict[str, Any],
    interface: CoreInterface,
    size: BenchSize,
) -> Testbench:
    """A core whose interface was known without it is built only now, while the vectors are being made."""
    return Testbench(network, interface, size, core or _build_core(network, architecture))


def _given_codes(network: Network, inputs: ArrayLike | None) -> NDArray[np.int64]:
    if inputs is None:
        return np.empty((0, len(network.frame_formats)), np.int64)
    try:
        values = np.atleast_2d(flattened(network, np.asarray(inputs, float)))
        if network.hop > 1:
            values = values.reshape(-1, len(network.frame_formats))
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.shape[1:] != (len(network.frame_formats),) or not np.isfinite(values).all():
        whole_hops = f", in whole hops of {network.hop:,}" if network.hop > 1 else ""
        raise HwnnError(
            f"inputs: {network.name} takes {counted(network.inputs, 'number')} a vector{whole_hops}"
        )
    columns = []
    for index, (column, stored) in enumerate(zip(values.T, network.frame_formats, strict=True)):
        with at(f"inputs, element {index}"):
            columns.append(stored.codes(column if len(column) > 1 else column[0]))
    return np.column_stack(columns)


def _network_of(core: "Core") -> Network:
    from hwnn.hdl import network_of  # Checking Verilog has no need to wait for Amaranth.

    return network_of(core, {})


def _build_core(network: Network, architecture: dict[str, Any]) -> "Core":
    from hwnn.hdl import build_core

    return build_core(network, **architecture)
