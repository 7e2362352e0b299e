"""Sending a batch to a design with state: in long sequences, and with resets that meet a full state."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hwnn.verify.bench import MORE, OFFER, READY, RESET
from hwnn.verify.depth import FILLS, fill_length, sequence_length
from hwnn.verify.judge import Fault, Judgement
from hwnn.verify.rounds import Outcome, Pace, Round, Sender
from hwnn.verify.scripts import scenes, sequence_script
from hwnn.verify.vectors import Batch

# A stream of random numbers, apart from those of rounds.py.
_SEQUENCING = 6
# One vector in so many is sent again, among random resets.
_SHUFFLED_EVERY = 4
# The vectors that follow the last reset of a full state.
_AFTER_RESET = 8
_MIN_RESETS, _MAX_RESETS = 2, 16


class StatefulSender(Sender):
    def send(self, batch: Batch, pace: Pace) -> Outcome:
        """A vector counts once it is compared in a sequence, after those that precede it in the batch."""
        rng = np.random.default_rng([self._seed, batch.start, _SEQUENCING])
        compared = np.zeros(len(batch.inputs), bool)
        wrong = np.zeros_like(compared)
        cycles = latency = longest = 0
        kept = None
        for played, judgement, in_order in self._runs(batch, pace, rng):
            assert played.numbers is not None
            rows = played.numbers - batch.start
            if in_order or played.fault:
                compared[rows.take(judgement.compared, mode="clip")] = True
                longest = max(longest, played.longest_sequence(judgement))
            wrong[rows.take(judgement.wrong, mode="clip")] = True
            cycles += played.trace.script.size
            latency = max(latency, judgement.latency)
            if played.fault or (kept is None and batch.start == 0):
                kept = played
            if played.fault:
                break
        return Outcome(int(compared.sum()), int(wrong.sum()), cycles, latency, kept, sequence=longest)

    def _runs(
        self, batch: Batch, pace: Pace, rng: np.random.Generator
    ) -> Iterator[tuple[Round, Judgement, bool]]:
        """Each run, and whether it kept the batch's order. The short ones come first."""
        size = len(batch.inputs)
        opening = batch.start == 0 and not self._subject.plan.brief
        count = self._lane_count(size // _SHUFFLED_EVERY + 1, pace.tempo, opening)
        script, rules = self._rough(count, pace, opening, rng)
        yield *self._play(batch, rng.integers(size, size=self._lanes * count), script, rules, rng), False
        if batch.start == 0:
            yield *self._reset_when_full(batch, pace, rng), False
        for rows in self._sequences(batch):
            yield *self._play_whole(batch, rows, pace, rng), True

    def _sequences(self, batch: Batch) -> Iterator[NDArray[np.intp]]:
        """The rows of each run, by lane. A lane first repeats enough earlier vectors to fill the state."""
        network = self._subject.network
        size = len(batch.inputs)
        most = min(self._subject.plan.depth, size)
        overlap = min(fill_length(network) - 1, most // 2)
        least = sequence_length(network) if batch.start == 0 else 1
        covered = 0
        while covered < size:
            first = max(covered - overlap, 0)
            stride = min(-(-(size - first - overlap) // self._lanes), most - overlap)
            starts = first + stride * np.arange(self._lanes)
            count = min(max(stride + overlap, least), most)
            yield (starts[:, None] + np.arange(count)) % size
            covered = int(starts[-1]) + count
            least = 1

    def _play_whole(
        self, batch: Batch, rows: NDArray[np.intp], pace: Pace, rng: np.random.Generator
    ) -> tuple[Round, Judgement]:
        """Run until every lane has answered all of its `rows`, which takes longer if the pace varies."""
        tempo = pace.tempo
        cycles = rows.shape[1] * tempo.interval
        answered = 0
        while True:
            script = sequence_script(self._lanes, cycles, tempo, rng)
            played, judgement = self._play(batch, rows.ravel(), script, pace.rules, rng)
            if played.fault or len(judgement.compared) == rows.size:
                return played, judgement
            if len(judgement.compared) <= answered:
                return replace(played, fault=Fault("hang", 0, played.trace.script.shape[1] - 1, 0)), judgement
            answered = len(judgement.compared)
            cycles *= 2

    def _reset_when_full(self, batch: Batch, pace: Pace, rng: np.random.Generator) -> tuple[Round, Judgement]:
        """Fill the state and reset it, a few times.

        The first lane fills it with the highest vector and then the lowest, which between them set every bit.
        """
        tempo = pace.tempo
        size = len(batch.inputs)
        depth = self._subject.plan.depth
        fill = max(min(fill_length(self._subject.network), min(size, depth) // FILLS), 1)
        resets = min(max(size // self._lanes // fill // FILLS, _MIN_RESETS), _MAX_RESETS)
        rows = rng.integers(size, size=(self._lanes, min(resets * fill + _AFTER_RESET, depth)))
        sums = batch.expected.sum(axis=1, dtype=np.int64)
        rows[0, :fill] = sums.argmax()
        rows[0, fill : 2 * fill] = sums.argmin()
        filling = [(RESET, 1), (OFFER | READY, fill * tempo.interval)]
        ending = [(RESET, 1), (OFFER | READY, _AFTER_RESET * tempo.interval), (MORE | READY, tempo.patience)]
        script = np.array(scenes(self._lanes, *filling * resets, *ending))
        return self._play(batch, rows.ravel(), script, pace.rules, rng)
