"""What a check needs of a simulator."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import ClassVar

import numpy as np

from hwnn.verify.bench import Stimulus, Trace
from hwnn.verify.native import Limbs, Toggles
from hwnn.verify.testbench import Testbench


class Simulator(ExitStack, ABC):
    """Built once from a subject, then played many times, from several threads if `threads` allows."""

    # The numbers of lanes that it can have, the most first.
    lanes: ClassVar[tuple[int, ...]] = (1,)
    threads: ClassVar[int] = 6
    default_vectors: ClassVar[int]
    # What a default count may cost a design that takes many cycles a vector, in all lanes together.
    default_cycles: ClassVar[int]
    # However few the vectors, each lane gets this many beats, to try the stalls and resets.
    least_beats: ClassVar[int]

    def __init__(self, testbench: Testbench) -> None:
        super().__init__()
        self.testbench = testbench
        self.toggles: Toggles | None = None

    @abstractmethod
    def build(self) -> None: ...

    @abstractmethod
    def play(self, stimulus: Stimulus, rng: np.random.Generator) -> Trace:
        """Power up, follow the script, and send each lane's vectors and requests as bench/source.v does.

        The bench goes round its plan's depth of vectors, so a longer row must repeat them. A stimulus may
        have one lane, or all of them.
        """

    def observe(self, stimulus: Stimulus, rng: np.random.Generator) -> Trace:
        """Play, and add to `toggles` if this simulator can."""
        return self.play(stimulus, rng)

    def _beats(self, stimulus: Stimulus) -> Limbs:
        """The rows of the bench's memory, by lane."""
        vectors = stimulus.vectors[:, : self.testbench.plan.depth]
        return vectors.reshape(len(vectors), -1, self.testbench.interface.input_limbs)
