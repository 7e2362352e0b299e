"""Classifying each fault that is drawn for a core as caught, harmless, missed or undecided."""

import numpy as np

from .equivalence import Prover
from .netlist import Mutants, describe, draw, flatten
from .trial import Trial

CAUGHT = "caught"
HARMLESS = "harmless"
MISSED = "missed"
UNDECIDED = "undecided"
# By the answer of `Prover.is_harmless`.
_CLASSES = {True: HARMLESS, False: MISSED, None: UNDECIDED}
# So many faults that were caught go to the prover too, which must not call them harmless.
_CONTROLS = 2


def classify(core, count, seed, seconds, longer, only=None):
    """By number, a class and a description for each of `count` faults, or `only` for some of those."""
    module = flatten(core.verilog() + core.simulation_models(), core.network.name)
    drawn = draw(module, count, np.random.default_rng(seed))
    numbers = only or range(count)
    faults = [drawn[number] for number in numbers]
    with Trial(core, Mutants(module, faults).module) as trial:
        right = trial.check([])
        assert right, right
        found = dict.fromkeys(range(len(faults)), CAUGHT)
        survivors = [number for number in found if not trial.check([number]).failure]
        found |= dict.fromkeys(survivors, UNDECIDED)
        # The prover's inputs may repeat an event, or have no such address, which proves nothing of the check.
        if seconds and not core.architecture.is_event_driven:
            controls = [number for number in found if number not in survivors][:_CONTROLS]
            prover = Prover(core, module, [faults[number] for number in survivors + controls])
            for index, number in enumerate(controls, len(survivors)):
                assert not prover.is_harmless(index, 1), describe(module, faults[number])
            for index, number in enumerate(survivors):
                found[number] = _CLASSES[prover.is_harmless(index, seconds)]
        undecided = [number for number in survivors if found[number] == UNDECIDED]
        for number in _failing(trial, undecided, vectors=longer * right.vectors, seed=1):
            found[number] = MISSED
    return {numbers[index]: (found[index], describe(module, fault)) for index, fault in enumerate(faults)}


def _failing(trial, numbers, **options):
    """Those that fail a check alone. Most do not, so they are first tried all at once."""
    if not numbers or not trial.check(numbers, **options).failure:
        return []
    if len(numbers) == 1:
        return numbers
    return _failing(trial, numbers[::2], **options) + _failing(trial, numbers[1::2], **options)
