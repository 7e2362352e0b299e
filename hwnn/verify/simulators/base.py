"""The interface that a check needs of a simulator."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import ClassVar

import numpy as np

from hwnn.verify.bench import Stimulus, Trace
from hwnn.verify.native import Toggles
from hwnn.verify.packing import Limbs
from hwnn.verify.testbench import Testbench


class Simulator(ExitStack, ABC):
    """A simulator for one `testbench`. It is built once, plays many runs, and is then closed.

    Attributes
    ----------
    lanes : tuple of int
        The numbers of lanes that it can have, the largest first.
    threads : int
        How many threads may call `play` at once.
    default_vectors : int
        The vectors in a default check.
    default_cycles : int
        What a default check may cost a DUT that takes many cycles per vector, in all lanes together.
    min_beats : int
        However few the vectors, each lane gets this many beats, to try the stalls and resets.
    toggles : Toggles or None
        The toggle coverage of the runs of `observe` so far, if this simulator can collect it.
    monitored : tuple of int
        The layers of spiking neurons whose every step is in its traces.
    """

    lanes: ClassVar[tuple[int, ...]] = (1,)
    threads: ClassVar[int] = 6
    default_vectors: ClassVar[int]
    default_cycles: ClassVar[int]
    min_beats: ClassVar[int]

    def __init__(self, testbench: Testbench) -> None:
        super().__init__()
        self.testbench = testbench
        self.toggles: Toggles | None = None
        self.monitored: tuple[int, ...] = ()

    @abstractmethod
    def build(self) -> None:
        """Compile the testbench. Raise `HwnnError` if this simulator cannot run it."""

    @abstractmethod
    def play(self, stimulus: Stimulus, rng: np.random.Generator) -> Trace:
        """Power up, follow the script, and send each lane's vectors and requests as bench/source.v does.

        The stimulus may have fewer lanes than the testbench. The memory of vectors is circular, so a lane
        with more than the testbench's depth must repeat them. `rng` gives the contents at power-up.
        """

    def observe(self, stimulus: Stimulus, rng: np.random.Generator) -> Trace:
        """Play, and add to `toggles` if this simulator can."""
        return self.play(stimulus, rng)

    def _beats(self, stimulus: Stimulus) -> Limbs:
        """The rows of the testbench's memory of vectors, by lane."""
        vectors = stimulus.vectors[:, : self.testbench.size.depth]
        return vectors.reshape(len(vectors), -1, self.testbench.interface.input_limbs)
