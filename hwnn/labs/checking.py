"""Marking one task's Verilog, with the checker that `hwnn verify` uses."""

from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from hwnn._util.text import counted
from hwnn.errors import HwnnError, check_seed
from hwnn.labs.answers import answer_files
from hwnn.labs.hints import Evidence, hints_for_error, worked_example
from hwnn.labs.task import Task, TaskResult
from hwnn.verify.batches import BatchRunner, with_replanning
from hwnn.verify.diagnosis import diagnose
from hwnn.verify.interface import CoreInterface
from hwnn.verify.simulators import Native
from hwnn.verify.sizing import default_count, plan_bench
from hwnn.verify.sources import Sources
from hwnn.verify.stimulus.sequences import least_count
from hwnn.verify.stimulus.vectors import Vectors
from hwnn.verify.testbench import Testbench
from hwnn.verify.verdict import StateCoverage
from hwnn.verify.waveform import waveform

# A task is checked for about this many cycles, but on no fewer than this many vectors.
_CYCLES = 2**15
_MIN_VECTORS = 2**12


@dataclass(frozen=True)
class _AnswerTestbench(Testbench):
    @cached_property
    def latency(self) -> int | None:
        """The task's latency. One that a comment in the answer declares is ignored."""
        return self.stages


def mark(task: Task, folder: Path, seed: int = 0, *, wave: bool = False) -> TaskResult:
    """Check the Verilog for `task`, reading only from `folder`. This runs no Python, and writes nothing."""
    check_seed(seed)
    try:
        files = answer_files(task.name, folder)
        if not files:
            return failed(task, f"not started; write the module {task.name} in {task.name}.v")
        sources = Sources.of_files(files, within=folder)
        return with_replanning(partial(_run, task, sources, seed, wave), task.interface)
    except HwnnError as error:
        return failed(task, str(error))


def failed(task: Task, message: str) -> TaskResult:
    """Return the result of an answer that could not be simulated."""
    return _with_hints(TaskResult(task.name, False, 0, task.marks, message), hints_for_error(message))


def _with_hints(result: TaskResult, hints: list[tuple[str, str]]) -> TaskResult:
    kinds = tuple(dict.fromkeys(kind for kind, _ in hints))
    return replace(result, mistakes=kinds, hint=" Also: ".join(text for _, text in hints))


def _run(
    task: Task, sources: Sources, seed: int, wave: bool, interface: CoreInterface, replan: bool
) -> TaskResult:
    network = task.network
    plan = plan_bench(network, interface, Native, False)
    wanted = max(_CYCLES // task.pace, _MIN_VECTORS, least_count(network))
    count = min(wanted, default_count(network, interface, Native, plan, 0))
    testbench = _AnswerTestbench(network, interface, plan, files=sources, stages=task.latency)
    choose = partial(Vectors, network, interface, np.empty((0, network.inputs), np.int64), count, False, seed)
    with (
        threadpool_limits(1),
        Native(testbench) as engine,
        closing(BatchRunner(interface, plan, Native, choose, count)) as pipeline,
    ):
        if testbench.clocked != task.clocked:
            raise HwnnError(f"{testbench.top} has the wrong ports; give it just {', '.join(task.ports)}")
        engine.build()
        _, outcomes = pipeline.send(engine, seed, replan)
    compared = sum(outcome.compared for outcome in outcomes)
    played = outcomes[-1].round
    if not (played and played.fault):
        state = StateCoverage.of(network, max(outcome.sequence for outcome in outcomes), plan.depth)
        if state and not state.filled:
            raise HwnnError(f"the task's state is too deep to check: {state.remedy}")
        every = "all " if "exhaustive" in pipeline.vectors.counts else ""
        message = f"right on {every}{counted(compared, 'vector')}"
        if task.clocked:
            message += f", with stalls and resets; latency {max(outcome.latency for outcome in outcomes)}"
        shown = waveform(testbench, outcomes[0].round, seed) if wave and outcomes[0].round else ""
        return TaskResult(task.name, True, task.marks, task.marks, message, vectors=compared, waveform=shown)
    failure = diagnose(testbench, pipeline.vectors, played, played.fault, seed)
    evidence = Evidence(task, engine, played, played.fault, seed)
    worked = ""
    if failure.kind == "value":
        worked = worked_example(task, evidence.network, evidence.sequence, failure)
    result = TaskResult(
        task.name,
        False,
        0,
        task.marks,
        f"{failure.message} (cycle {failure.cycle}, at {10 * (failure.cycle or 0)} ns)",
        worked=worked,
        vectors=compared,
        waveform=waveform(testbench, played, seed) if wave else "",
    )
    return _with_hints(result, evidence.hints())
