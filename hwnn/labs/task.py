"""What a lab is: a few tasks, each a small network and the ports and timing that its hardware must have.

What a check of a lab found, as plain data.
"""

import hashlib
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hwnn.errors import HwnnError
from hwnn.limits import MAX_STUDENT_ID_LENGTH
from hwnn.spec import Beats, Network
from hwnn.verify.interface import CoreInterface


@dataclass(frozen=True)
class TaskResult:
    """A task earns all of its marks or none.

    `mistakes` are the kinds of slip that `hint` describes. `worked` goes through the first wrong vector,
    and `waveform` is the text of a VCD file. Each is empty where it does not apply.
    """

    task: str
    passed: bool
    marks: int
    out_of: int
    message: str
    mistakes: tuple[str, ...] = ()
    hint: str = ""
    worked: str = ""
    vectors: int = 0
    waveform: str = field(default="", repr=False)

    def __str__(self) -> str:
        head = f"{'PASS' if self.passed else 'FAIL'} {self.task} ({self.marks}/{self.out_of}): {self.message}"
        parts = [self.worked, self.hint and textwrap.fill(f"Hint: {self.hint}", 100)]
        return "\n\n".join([head, *(textwrap.indent(part, "    ") for part in parts if part)])


@dataclass(frozen=True)
class LabResult:
    """True if every task passed. `written` lists the files that the check wrote."""

    lab: str
    student: str
    tasks: tuple[TaskResult, ...]
    written: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return all(task.passed for task in self.tasks)

    @property
    def marks(self) -> int:
        return sum(task.marks for task in self.tasks)

    @property
    def out_of(self) -> int:
        return sum(task.out_of for task in self.tasks)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        tasks = [str(task) + "\n" * bool(task.hint or task.worked) for task in self.tasks]
        wrote = [f"Wrote {', '.join(self.written)}"] * bool(self.written)
        return "\n".join(
            [*tasks, *wrote, f"Lab {self.lab} for {self.student}: {self.marks}/{self.out_of} marks"]
        )


if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hwnn.hdl import Core
    from hwnn.hdl.weights import WeightMap

Dice = np.random.RandomState


@dataclass(frozen=True)
class Mistake:
    """A known slip. `variants` gives the networks that a design with it might compute in place of one."""

    kind: str
    hint: str
    variants: Callable[[Network], Iterable[Network]]


@dataclass(frozen=True)
class Task:
    """One module to write, which has its `network`'s name.

    A `clocked` one has stream ports, and takes `beat` elements at a time or else all. A `latency` or an
    `interval` must be met exactly, and is free if left out. `pace` is the usual cycles a vector, which sizes
    the check. `reference` has the options that build the answer key.

    Where the network is only a way to compute the answers, `elements` names its inputs and outputs,
    `rules` replace the account of its layers, and `work` goes through the last of a sequence of inputs.
    """

    network: Network
    goal: str
    marks: int
    clocked: bool = False
    latency: int | None = None
    interval: int | None = None
    beat: int | None = None
    weights: "WeightMap | None" = None
    pace: int = 1
    reference: Mapping[str, Any] = field(default_factory=lambda: {"stages": 0})
    mistakes: tuple[Mistake, ...] | None = None
    elements: tuple[tuple[str, ...], tuple[str, ...]] | None = None
    rules: tuple[str, ...] = ()
    work: Callable[[NDArray[np.float64]], str] | None = None

    @property
    def name(self) -> str:
        return self.network.name

    @property
    def class_name(self) -> str:
        """Of an answer in Amaranth."""
        return "".join(part.capitalize() for part in self.name.split("_"))

    @cached_property
    def interface(self) -> CoreInterface:
        inputs = Beats.of(self.network.input_formats, self.beat)
        plain = CoreInterface.plain(self.network)
        return replace(plain, inputs=inputs, weights=self.weights, interval=self.interval, pace=self.pace)

    @property
    def ports(self) -> dict[str, tuple[str, int]]:
        """The direction and width of each."""
        ports = self.interface.ports
        return ports if self.clocked else {name: ports[name] for name in ("i_data", "o_data")}

    @cached_property
    def reference_core(self) -> "Core":
        """hwnn's own design for this task."""
        from hwnn.hdl import build_core  # A check has no need to wait for Amaranth.

        return build_core(self.network, **self.reference)

    def reference_verilog(self) -> str:
        return self.reference_core.verilog()


@dataclass(frozen=True)
class Lab:
    """`draw` makes a student's tasks. `figure` and `files` give their picture, and any further files.

    A lab that an instructor made keeps its `source`.
    """

    name: str
    title: str
    draw: Callable[[Dice], tuple[Task, ...]]
    figure: Callable[[tuple[Task, ...]], "Figure"]
    files: Callable[[tuple[Task, ...]], Mapping[str, str]] = lambda _: {}
    source: Network | None = None

    def variant(self, student: str) -> "Variant":
        """The lab as one student has it. Letter case, and spaces around the id, do not matter."""
        student = unicodedata.normalize("NFC", str(student).strip())
        if not 0 < len(student) <= MAX_STUDENT_ID_LENGTH or not student.isprintable():
            raise HwnnError(
                f"the student's id is {student!r:.40}; give 1 to {MAX_STUDENT_ID_LENGTH} visible characters"
            )
        digest = hashlib.sha256(f"{self.name}/{student.casefold()}".encode()).digest()
        # NumPy promises that this generator, unlike its newer ones, draws the same in every version.
        return Variant(self, student, self.draw(Dice(np.frombuffer(digest, "<u4"))))


@dataclass(frozen=True)
class Variant:
    lab: Lab
    student: str
    tasks: tuple[Task, ...]
