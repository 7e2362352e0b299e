"""Labs, their tasks, and the results of checking them.

A `Lab` draws a `Variant` for each student from their id. A variant is a few tasks, and a `Task` is a small
network together with the ports and timing that its hardware must have.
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

if TYPE_CHECKING:
    from hwnn.hdl import Core
    from hwnn.hdl.weights import WeightMap

# NumPy promises that this generator, unlike its newer ones, draws the same in every version.
Rng = np.random.RandomState


@dataclass(frozen=True)
class Mistake:
    """A known mistake, and its `hint`. `variants` gives what a design with it might compute for a network."""

    kind: str
    hint: str
    variants: Callable[[Network], Iterable[Network]]


@dataclass(frozen=True)
class Task:
    """One module for a student to write, which has its network's name.

    Attributes
    ----------
    network : Network
        What the module must compute.
    goal : str
        The task in a sentence or two.
    marks : int
    clocked : bool
        Whether the module has a clock and stream ports. Otherwise it has only `i_data` and `o_data`.
    latency, interval : int or None
        Cycle counts that must be met exactly. None leaves one free.
    beat : int or None
        The number of inputs per beat. None means all of them.
    weights : WeightMap or None
        The addresses of the weights, if the module has a port that loads them.
    pace : int
        The usual number of cycles per vector, which sets how many vectors are checked.
    reference : mapping
        The options of `build_core` that give the answer key.
    mistakes : tuple of Mistake or None
        Replaces the common mistakes.
    elements, rules, work
        For a network that is only a means to compute the answers: the names of its inputs and outputs,
        paragraphs that replace the description of its layers, and a function that works through the last
        of a sequence of inputs.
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
        """The name of the class in an Amaranth answer."""
        return "".join(part.capitalize() for part in self.name.split("_"))

    @cached_property
    def interface(self) -> CoreInterface:
        inputs = Beats.of(self.network.input_formats, self.beat)
        plain = CoreInterface.plain(self.network)
        return replace(plain, inputs=inputs, weights=self.weights, interval=self.interval, pace=self.pace)

    @property
    def ports(self) -> dict[str, tuple[str, int]]:
        """The direction and width of each port, by name."""
        ports = self.interface.ports
        return ports if self.clocked else {name: ports[name] for name in ("i_data", "o_data")}

    @cached_property
    def reference_core(self) -> "Core":
        """hwnn's own design for this task."""
        from hwnn.hdl import build_core  # A check has no need to wait for Amaranth.

        return build_core(self.network, **self.reference)

    def reference_verilog(self) -> str:
        """Return the answer key."""
        return self.reference_core.verilog()


@dataclass(frozen=True)
class Lab:
    """A lab, from which each student gets a `variant` with their own numbers.

    Attributes
    ----------
    name, title : str
    draw : callable
        Draws a student's tasks from a random generator.
    files : callable
        Gives the text of any further files for the student's folder, by name.
    source : Network or None
        The instructor's network, if the lab was made from one.
    """

    name: str
    title: str
    draw: Callable[[Rng], tuple[Task, ...]]
    files: Callable[[tuple[Task, ...]], Mapping[str, str]] = lambda _: {}
    source: Network | None = None

    def variant(self, student: str) -> "Variant":
        """Return the lab as one student has it. Letter case, and spaces around the id, do not matter."""
        student = unicodedata.normalize("NFC", str(student).strip())
        if not 0 < len(student) <= MAX_STUDENT_ID_LENGTH or not student.isprintable():
            raise HwnnError(
                f"the student's id is {student!r:.40}; give 1 to {MAX_STUDENT_ID_LENGTH} visible characters"
            )
        digest = hashlib.sha256(f"{self.name}/{student.casefold()}".encode()).digest()
        return Variant(self, student, self.draw(Rng(np.frombuffer(digest, "<u4"))))


@dataclass(frozen=True)
class Variant:
    """The `tasks` of a `lab`, with the numbers of one `student`."""

    lab: Lab
    student: str
    tasks: tuple[Task, ...]


@dataclass(frozen=True)
class TaskResult:
    """The result of checking one task, which earns all of its marks or none.

    Attributes
    ----------
    task : str
        The task's name.
    passed : bool
    marks, out_of : int
    message : str
        What was checked, or what went wrong.
    mistakes : tuple of str
        The kinds of mistake that `hint` describes.
    hint, worked : str
        Advice, and the first wrong vector worked through. Each is empty where it does not apply.
    vectors : int
        The number of vectors that were compared.
    waveform : str
        The text of a VCD file, if one was asked for.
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
        verdict = "PASS" if self.passed else "FAIL"
        parts = [f"{verdict} {self.task} ({self.marks}/{self.out_of}): {self.message}"]
        if self.worked:
            parts.append(textwrap.indent(self.worked, "    "))
        if self.hint:
            parts.append(textwrap.indent(textwrap.fill(f"Hint: {self.hint}", 100), "    "))
        return "\n\n".join(parts)


@dataclass(frozen=True)
class LabResult:
    """The result of `check_lab`. It is true if every task passed, and `str()` gives a report.

    Attributes
    ----------
    lab, student : str
        The lab's name and the student's id.
    tasks : tuple of TaskResult
    written : tuple of str
        The files that the check wrote.
    """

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
        lines = [f"{task}\n" if task.hint or task.worked else str(task) for task in self.tasks]
        if self.written:
            lines.append(f"Wrote {', '.join(self.written)}")
        lines.append(f"Lab {self.lab} for {self.student}: {self.marks}/{self.out_of} marks")
        return "\n".join(lines)
