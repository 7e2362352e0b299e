"""The whole check: stimuli, model and simulator working side by side, and one verdict."""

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
from hwnn.errors import HwnnError, at, check_seed
from hwnn.limits import MAX_VECTORS
from hwnn.model import encode_data
from hwnn.spec import Network
from hwnn.spec.base import whole
from hwnn.verify.batches import BatchRunner, with_replanning
from hwnn.verify.diagnosis import diagnose
from hwnn.verify.dut import SHAPING, read_dut, stated_latency, user_contract, user_sources
from hwnn.verify.interface import CoreInterface
from hwnn.verify.onchip.checking import learning_core, learning_verdict, with_answers
from hwnn.verify.ports.options import Pairs, PortOptions
from hwnn.verify.simulators import SIMULATORS, Simulator
from hwnn.verify.sizing import default_count, plan_bench
from hwnn.verify.sources import Sources, listed
from hwnn.verify.state_depth import StateCoverage
from hwnn.verify.stimulus.vectors import Vectors
from hwnn.verify.testbench import BenchSize, Testbench
from hwnn.verify.verdict import Coverage, Failure, Verdict, counted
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
    """Simulate a network's hardware, or the Verilog files `hdl`, and compare every bit with the model.

    It sends `inputs`, `data`, corners and random vectors, `vectors` in all, under random stalls and resets.
    `inputs` are one or more vectors of the inputs' own values, which are neither scaled nor rounded.
    A design with a weight port is also tried with other weights. A learner is compared after each update.
    `top`, `defines`, `includes` and `parameters` say how to read `hdl`. `map`, `tie`, `handshake`,
    `burst` and the reset's keywords say how to drive it, if its ports are not those of an export.
    `vcd` is a file for the waveform of the first failure. A verdict is true if the check passed.
    `afterwards` may run more on the simulator, which saves building it again.
    """
    if simulator not in SIMULATORS:
        raise HwnnError(f"there is no simulator {simulator!r:.40}; choose from {', '.join(SIMULATORS)}")
    vectors = None if vectors is None else whole("vectors", vectors, 0, MAX_VECTORS)
    check_seed(seed)
    files = listed(hdl)
    if files and simulator == "amaranth":
        raise HwnnError("Amaranth's simulator does not run Verilog; choose another simulator")
    options = PortOptions.parse(map, tie, handshake, reset_cycles, reset_wait, reset_quiet, burst)
    if vcd is not None:
        check_not_input(vcd, data, *files)
        check_replaceable([vcd], "waveform", force=force)
    core, network = (None, network) if isinstance(network, Network) else (network, _network_of(network))
    if core is not None and (files or architecture):
        raise HwnnError("a core is hardware already; give its network to use `hdl` or an architecture")
    rows = given = _given_codes(network, inputs)
    if data is not None:
        rows = encode_data(network, data, label)
        rows = np.vstack([given, rows]) if len(given) else rows
    if vectors == 0:
        empty = Failure("empty", "No vector was compared, so nothing is shown; ask for at least one")
        return Verdict(network.name, simulator, int(seed), vectors=0, mismatches=1, origins={}, failure=empty)
    sources = user_sources(files, options, top, defines, includes, parameters)
    job = _Job(simulator, rows, len(given), vectors, seed, sources, options, architecture)
    asked = core.architecture.learn if core else architecture.get("learn")
    if not (asked or (sources and CoreInterface.header_learns(sources))):
        return job.run(network, core, vcd, force, afterwards)
    if simulator != "native" or vcd is not None:
        raise HwnnError(
            "a learning core is checked only in the native simulator, and with no waveform; "
            "for Icarus or Verilator, run the bench of `hwnn export --learn`"
        )
    if options != PortOptions() or top or defines or includes or parameters:
        raise HwnnError(
            "a learning core is checked as it was exported; leave out the options for your own HDL"
        )
    core = core or learning_core(network, sources, architecture)
    learned = learning_verdict(core, files, rows, vectors, seed)
    return with_answers(learned, job.run(core.network, core)) if learned else learned


@dataclass(frozen=True)
class _Job:
    """The first `rows`, so many as are `given`, are not data. `files` stand in for any core's Verilog."""

    simulator: str
    rows: NDArray[Any]
    given: int
    vectors: int | None
    seed: int
    files: Sources | None
    options: PortOptions
    architecture: dict[str, Any]

    def run(
        self,
        network: Network,
        core: "Core | None",
        vcd: StrPath | None = None,
        force: bool = False,
        afterwards: Callable[[Simulator], None] | None = None,
    ) -> Verdict:
        testbench: Callable[[CoreInterface, BenchSize], Testbench]
        if self.files:
            dut = read_dut(self.files, network.name)
            interface = user_contract(network, dut, self.options, self.architecture, core)
            testbench = partial(
                Testbench, network, files=dut, stages=stated_latency(self.architecture, interface)
            )
        else:
            if core is None and (
                self.architecture.keys() & SHAPING or network.has_state or network.has_loops
            ):
                core = _build_core(network, self.architecture)
            interface = (
                CoreInterface.of_core(core) if core else replace(CoreInterface.plain(network), interval=1)
            )
            testbench = partial(self._own_testbench, network, core)
        run = partial(self._run, network, testbench, vcd, force, afterwards)
        return with_replanning(run, interface)

    def _own_testbench(
        self, network: Network, core: "Core | None", interface: CoreInterface, plan: BenchSize
    ) -> Testbench:
        """A core whose contract was known without it is built only now, while the vectors are made."""
        return Testbench(network, interface, plan, core or _build_core(network, self.architecture))

    def _run(
        self,
        network: Network,
        make_testbench: Callable[[CoreInterface, BenchSize], Testbench],
        vcd: StrPath | None,
        force: bool,
        afterwards: Callable[[Simulator], None] | None,
        interface: CoreInterface,
        replan: bool,
    ) -> Verdict:
        kind, seed, exact = SIMULATORS[self.simulator], self.seed, self.vectors is not None
        plan = plan_bench(network, interface, kind, not exact)
        count = int(self.vectors or default_count(network, interface, kind, plan, len(self.rows)))
        choose = partial(Vectors, network, interface, self.rows, count, exact, seed, self.given)

        # The pipeline closes first, as its threads use the simulator.
        with (
            threadpool_limits(1),
            ExitStack() as stack,
            closing(BatchRunner(interface, plan, kind, choose, count)) as pipeline,
        ):
            testbench = make_testbench(interface, plan)
            engine = stack.enter_context(kind(testbench))
            engine.build()
            interval, outcomes = pipeline.send(engine, seed, replan)
            if afterwards:
                afterwards(engine)

        played, failure, toggles = outcomes[-1].round, None, None
        if played and played.fault:
            failure = diagnose(testbench, pipeline.vectors, played, played.fault, seed)
        elif engine.toggles:
            toggles = Coverage.of(engine.toggles)
        if vcd is not None and (shown := played if failure else outcomes[0].round):
            write_files({Path(vcd): waveform(testbench, shown, seed)}, "waveform", force=force)
        return Verdict(
            testbench.top,
            self.simulator,
            int(seed),
            vectors=sum(each.compared for each in outcomes),
            mismatches=max(sum(each.wrong for each in outcomes), int(failure is not None)),
            origins=pipeline.vectors.counts,
            cycles=sum(each.cycles for each in outcomes),
            latency=max(each.latency for each in outcomes),
            interval=interval,
            weights_loaded=sum(each.words for each in outcomes),
            failure=failure,
            timing_varies=interface.bounded,
            brief=plan.brief,
            toggles=toggles,
            disturbances=testbench.wiring.disturbances,
            state=StateCoverage.of(network, max(each.sequence for each in outcomes), plan.depth),
        )


def _given_codes(network: Network, inputs: ArrayLike | None) -> NDArray[np.int64]:
    if inputs is None:
        return np.empty((0, network.inputs), np.int64)
    try:
        values = np.atleast_2d(np.asarray(inputs, float))
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.shape[1:] != (network.inputs,) or not np.isfinite(values).all():
        raise HwnnError(f"inputs: {network.name} takes {counted(network.inputs, 'number')} a vector")
    columns = []
    for index, (column, stored) in enumerate(zip(values.T, network.input_formats, strict=True)):
        with at(f"inputs, element {index}"):
            columns.append(stored.codes(column if len(column) > 1 else column[0]))
    return np.column_stack(columns)


def _network_of(core: "Core") -> Network:
    from hwnn.hdl import network_of  # Checking Verilog has no need to wait for Amaranth.

    return network_of(core, {})


def _build_core(network: Network, architecture: dict[str, Any]) -> "Core":
    from hwnn.hdl import build_core

    return build_core(network, **architecture)
