"""One task's Verilog through the checker that `hwnn verify` uses."""

from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from hwnn.errors import HwnnError, check_seed
from hwnn.labs.answers import answer_files
from hwnn.labs.hints import Evidence, hints_for_error
from hwnn.labs.task import Task, TaskResult, Variant
from hwnn.labs.worked_examples import worked
from hwnn.verify.batches import BatchRunner, with_replanning
from hwnn.verify.diagnosis import diagnose
from hwnn.verify.interface import CoreInterface
from hwnn.verify.simulators import Native
from hwnn.verify.sizing import default_count, plan_bench
from hwnn.verify.sources import Sources
from hwnn.verify.state_depth import StateCoverage, least_count
from hwnn.verify.stimulus.vectors import Vectors
from hwnn.verify.testbench import Testbench
from hwnn.verify.verdict import counted
from hwnn.verify.waveform import waveform

_VECTORS, _LEAST_VECTORS = 2**15, 2**12


@dataclass(frozen=True)
class _Answer(Testbench):
    @cached_property
    def latency(self) -> int | None:
        """The task's. A comment in the answer binds nothing."""
        return self.stages


def mark(variant: Variant, task: Task, folder: Path, seed: int = 0, *, wave: bool = False) -> TaskResult:
    """Judge the Verilog for `task`, confined to `folder`. This runs no Python, and writes nothing."""
    check_seed(seed)
    try:
        if not (files := answer_files(task.name, folder)):
            return failed(task, f"not started; write the module {task.name} in {task.name}.v")
        return _judge(task, Sources.of_files(files, within=folder), seed, wave)
    except HwnnError as error:
        return failed(task, str(error))


def failed(task: Task, message: str) -> TaskResult:
    """The result of an answer that could not be simulated."""
    return _with_hints(TaskResult(task.name, False, 0, task.marks, message), hints_for_error(message))


def _with_hints(result: TaskResult, hints: list[tuple[str, str]]) -> TaskResult:
    kinds = tuple(dict.fromkeys(kind for kind, _ in hints))
    return replace(result, mistakes=kinds, hint=" Also: ".join(text for _, text in hints))


def _judge(task: Task, sources: Sources, seed: int, wave: bool) -> TaskResult:
    return with_replanning(partial(_run, task, sources, seed, wave), task.interface)


def _run(
    task: Task, sources: Sources, seed: int, wave: bool, interface: CoreInterface, replan: bool
) -> TaskResult:
    network = task.network
    plan = plan_bench(network, interface, Native, False)
    wanted = max(_VECTORS // task.pace, _LEAST_VECTORS, least_count(network))
    count = min(wanted, default_count(network, interface, Native, plan, 0))
    testbench = _Answer(network, interface, plan, files=sources, stages=task.latency)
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
    compared, played = sum(each.compared for each in outcomes), outcomes[-1].round
    if not (played and played.fault):
        state = StateCoverage.of(network, max(each.sequence for each in outcomes), plan.depth)
        if state and not state.filled:
            raise HwnnError(f"the task's state is too deep to check: {state.remedy}")
        every = "all " * ("exhaustive" in pipeline.vectors.counts)
        timing = f", with stalls and resets; latency {max(each.latency for each in outcomes)}" * task.clocked
        shown = waveform(testbench, outcomes[0].round, seed) if wave and outcomes[0].round else ""
        message = f"right on {every}{counted(compared, 'vector')}{timing}"
        return TaskResult(task.name, True, task.marks, task.marks, message, vectors=compared, waveform=shown)
    failure = diagnose(testbench, pipeline.vectors, played, played.fault, seed)
    evidence = Evidence(task, engine, played, played.fault, seed)
    result = TaskResult(
        task.name,
        False,
        0,
        task.marks,
        f"{failure.message} (cycle {failure.cycle}, at {10 * (failure.cycle or 0)} ns)",
        worked=worked(task, evidence.network, evidence.sequence, failure) if failure.kind == "value" else "",
        vectors=compared,
        waveform=waveform(testbench, played, seed) if wave else "",
    )
    return _with_hints(result, evidence.hints())
