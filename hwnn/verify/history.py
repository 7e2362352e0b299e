"""The answers that a run must give, where they depend on what came before."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.model import Model
from hwnn.verify.bench import RESET, Trace
from hwnn.verify.contract import Contract
from hwnn.verify.judge import Judgement, Rules, entries
from hwnn.verify.native import Limbs
from hwnn.verify.vectors import output_rows


class History:
    """The model's `answers` to `codes`, which have each lane's vectors in turn.

    The trace tells only which vectors entered between which resets. Each vector meets the model of its
    key, and within a lane keys never fall.
    """

    def __init__(
        self,
        trace: Trace,
        codes: NDArray[Any],
        model_of: Callable[[int], Model],
        keys: NDArray[np.intp] | None = None,
    ) -> None:
        self._trace = trace
        self._codes = codes
        self._model_of = model_of
        self._vector_keys = keys
        self._fresh = _first_after_resets(trace, len(codes))
        # A spell is the vectors between two resets that meet one model.
        if keys is None:
            self._starts, self._keys = self._fresh, np.zeros_like(self._fresh)
        else:
            self._starts = np.union1d(self._fresh, np.flatnonzero(np.diff(keys)) + 1)
            self._keys = keys[self._starts]
        lengths, continues = np.diff(self._starts, append=len(codes)), ~np.isin(self._starts, self._fresh)
        model = model_of(int(self._keys[0]))
        self._states = np.zeros((model.state_size, len(self._starts)), np.int64)
        self._ended = np.zeros_like(self._states)
        self.answers = np.empty((model.network.outputs, len(codes)), np.int64).T
        for key in np.unique(self._keys).tolist():
            spells = np.flatnonzero(self._keys == key)
            rows: Any = slice(None) if keys is None else keys == key
            starts = np.cumsum(lengths[spells]) - lengths[spells]
            self.answers[rows], ended = model_of(key).sequences(codes[rows], starts, self._states[:, spells])
            self._ended[:, spells] = ended
            followed = np.append(continues[1:], False)[spells]
            self._states[:, spells[followed] + 1] = ended[:, followed]

    def judge(self, contract: Contract, rules: Rules) -> tuple["History", Limbs, Judgement]:
        """The history and the expected beats as they stood at any fault, and the judgement of the trace."""
        trace = self._trace
        expected = _beats(self.answers, contract)
        judgement = Judgement(trace, expected, rules, lambda: _beats(self._before_resets(), contract))
        fault = judgement.fault
        if not fault or fault.vector is None or fault.vector not in self._fresh:
            return self, expected, judgement
        # The wrong answer may have been on show before the reset that its vector came to follow.
        script = trace.script.copy()
        script[fault.lane, fault.cycle :] &= ~np.uint8(RESET)
        history = History(replace(trace, script=script), self._codes, self._model_of, self._vector_keys)
        return history, _beats(history.answers, contract), judgement

    def _before_resets(self) -> NDArray[np.int64]:
        """The answers, but with the first after each reset as it would have been without that reset."""
        answers = self.answers.copy()
        for key in np.unique(self._keys[1:]).tolist():
            spells = 1 + np.flatnonzero(self._keys[1:] == key)
            rows = self._starts[spells]
            states = self._ended[:, spells - 1]
            answers[rows] = (
                self._model_of(key).sequences(self._codes[rows], np.arange(len(rows)), states).outputs
            )
        return answers

    def longest(self, vectors: NDArray[np.intp]) -> int:
        """The length of the longest sequence from a reset that ends at one of `vectors`."""
        firsts = self._fresh[np.searchsorted(self._fresh, vectors, "right") - 1]
        return int((vectors - firsts + 1).max(initial=0))

    def since_reset(self, vector: int) -> int:
        """How many vectors entered between the last reset and this one."""
        return vector - int(self._fresh[np.searchsorted(self._fresh, vector, "right") - 1])

    def layers(self, vector: int) -> list[NDArray[np.int64]]:
        """Each layer's output codes for one vector, as one row."""
        spell = int(np.searchsorted(self._starts, vector, "right")) - 1
        model, codes = self._model_of(int(self._keys[spell])), self._codes[self._starts[spell] : vector + 1]
        return [each[-1:] for each in model.trace(codes, self._states[:, [spell]])]


def _beats(answers: NDArray[np.int64], contract: Contract) -> Limbs:
    return output_rows(answers, contract).reshape(len(answers) * contract.outputs.count, -1)


def _first_after_resets(trace: Trace, vectors: int) -> NDArray[np.intp]:
    """Every lane starts with a reset."""
    lanes, cycles = trace.script.shape
    entered, resets = np.flatnonzero(entries(trace)), np.flatnonzero(trace.script & RESET)
    lane, each = resets // cycles, vectors // lanes
    before = np.searchsorted(entered, resets) - np.searchsorted(entered, lane * cycles)
    return np.unique((lane * each + before)[before < each])
