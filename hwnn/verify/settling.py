"""The check that hwnn's own core stops a recurrent layer just when the model does.

A fault in the test for a settled state seldom changes an answer. The core takes a step too few or too many,
which is still within the most that it states.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.model import Model
from hwnn.model.recurrent import RecurrentModel
from hwnn.spec import Recurrent
from hwnn.verify.bench import OFFER, READY, RESET
from hwnn.verify.judge import Fault, entries
from hwnn.verify.rounds import Outcome, Pace, Sender
from hwnn.verify.scripts import scenes
from hwnn.verify.subject import Subject
from hwnn.verify.vectors import Batch
from hwnn.verify.verdict import counted

# The most values of states to hold at a time.
_BLOCK_VALUES = 2**22
# One vector in so many of the first batch is timed.
_TIMED_EVERY = 16
# A stream of random numbers, apart from those of rounds.py.
_SETTLING = 7


class SettlingSender(Sender):
    def time_steps(self, batch: Batch, pace: Pace, index: int) -> Outcome:
        """Send the first vectors one at a time, and compare their times with the steps of layer `index`."""
        subject, size = self._subject, len(batch.inputs)
        count = min(size // _TIMED_EVERY // self._lanes + 1, subject.plan.depth)
        rows = np.arange(self._lanes * count) % size
        alone = [(OFFER | READY, 1), (READY, pace.tempo.patience)]
        script = np.array(scenes(self._lanes, (RESET, 1), *alone * count))
        rng = np.random.default_rng([self._seed, 0, _SETTLING])
        played, judgement = self._play(batch, rows, script, pace.rules, rng)
        if not played.fault:
            assert batch.codes is not None
            lanes, cycles = np.divmod(judgement.left, script.shape[1])
            latencies = judgement.left - np.flatnonzero(entries(played.trace))
            steps = steps_taken(Model(subject.network), index, batch.codes[rows])
            if found := mistimed(steps, latencies):
                vector, detail = found
                fault = Fault("steps", int(lanes[vector]), int(cycles[vector]), vector, detail=detail)
                played = replace(played, fault=fault)
        return Outcome(0, 0, script.size, 0, played)


def settling_layer(subject: Subject) -> int | None:
    """The index of the layer whose steps decide the time of a lone vector, if just one does."""
    core, network = subject.core, subject.network
    if not core or core.exact_timing or core.architecture.has_multipliers or network.has_state:
        return None
    recurrent = {index: layer for index, layer in enumerate(network.layers) if isinstance(layer, Recurrent)}
    if len(recurrent) != 1 or not subject.contract.is_plain:
        return None
    ((index, layer),) = recurrent.items()
    return None if layer.temperatures else index


def steps_taken(model: Model, index: int, codes: NDArray[Any]) -> NDArray[np.intp]:
    """For each row of inputs, the steps of layer `index`, up to the first that changes nothing."""
    layer, neurons = model.network.layers[index], model.layers[index]
    assert isinstance(layer, Recurrent)
    assert isinstance(neurons, RecurrentModel)
    most = layer.steps + (layer.settled or layer.energy)
    inputs = codes.T
    for earlier in model.layers[:index]:
        inputs = earlier(inputs)
    steps = []
    for block in np.array_split(inputs, min(inputs.size * most // _BLOCK_VALUES + 1, len(codes)), axis=1):
        changes = np.diff(neurons.states(block, most - 1), axis=0).any(axis=1)
        steps.append(1 + changes.sum(axis=0))
    return np.concatenate(steps)


def mistimed(steps: NDArray[np.intp], latencies: NDArray[np.intp]) -> tuple[int, str] | None:
    """The first vector whose latency does not follow from its steps, and how, if there is one.

    Equal steps must take equal times, and more steps longer.
    """
    counts, groups = np.unique(steps, return_inverse=True)
    usual = np.array([np.bincount(latencies[steps == each]).argmax() for each in counts])
    others = groups
    wrong = np.flatnonzero(latencies != usual[groups])
    if not len(wrong):
        others = groups - 1
        wrong = np.flatnonzero((groups > 0) & (latencies <= usual[others]))
    if not len(wrong):
        return None
    vector = int(wrong[0])
    other = others[vector]
    return vector, (
        f"it stops after {counted(int(steps[vector]), 'step')} in the model, and took "
        f"{counted(int(latencies[vector]), 'cycle')}; others of {counted(int(counts[other]), 'step')} "
        f"take {usual[other]:,}"
    )
