"""What a check needs of a simulator."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import ClassVar

import numpy as np

from hwnn.verify.bench import Cycles, Trace
from hwnn.verify.native import Limbs
from hwnn.verify.subject import Subject


class Simulator(ExitStack, ABC):
    """Built once from a subject, then played many times, from several threads if `threads` allows."""

    lanes: ClassVar[int] = 1
    threads: ClassVar[int] = 6
    default_vectors: ClassVar[int]
    # However few the vectors, each lane gets this many beats, to try the stalls and resets.
    least_beats: ClassVar[int]

    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.subject = subject

    @abstractmethod
    def build(self) -> None: ...

    @abstractmethod
    def play(self, script: Cycles, vectors: Limbs, rng: np.random.Generator) -> Trace:
        """Power up, follow `script`, and send each lane's row of `vectors` as bench/source.v does.

        The bench goes round `subject.depth` vectors, so a longer row must repeat them. A script may
        have one lane, or all of them.
        """
