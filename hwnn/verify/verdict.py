"""What a check found.

How much of a design toggled in a check.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from hwnn._util.notebook import Displayed
from hwnn.verify.native import Toggles
from hwnn.verify.scoreboard import Kind
from hwnn.verify.state_depth import StateCoverage

_NAMED = 4
# Yosys numbers the wires that had no name.
_NUMBERED = re.compile(r"(^|\.)_\d+_$")


@dataclass(frozen=True)
class Coverage:
    """Of the design's named `bits` that are not constant, how many `toggled`: were seen both 0 and 1.

    `still` has the places of the others, by signal. `unobserved` counts further bits that the simulator
    never works out, as they are unused or lie inside a tree of adders.
    """

    bits: int
    toggled: int
    unobserved: int
    still: dict[str, list[int]]

    @classmethod
    def of(cls, toggles: Toggles) -> "Coverage":
        return cls(toggles.bits, toggles.toggled, toggles.unobserved, toggles.still())

    def __or__(self, other: "Coverage") -> "Coverage":
        """What toggled in either of two checks of one design."""
        both = {name: sorted({*places} & {*other.still.get(name, ())}) for name, places in self.still.items()}
        still = {name: places for name, places in both.items() if places}
        return Coverage(self.bits, self.bits - sum(map(len, still.values())), self.unobserved, still)

    def __str__(self) -> str:
        # Rounding up could claim that all had toggled.
        share = 1000 * self.toggled // self.bits / 10 if self.bits else 100
        text = f"{share:g}% of {self.bits:,} signal bits"
        text += f" ({self.unobserved:,} more are unused or inside sums)" * bool(self.unobserved)
        named = sorted(
            (name for name in self.still if not _NUMBERED.search(name)),
            key=lambda name: (-len(self.still[name]), name),
        )
        if not (shown := [f"{name}[{_ranges(self.still[name])}]" for name in named[:_NAMED]]):
            return text + "; the rest have no names" * bool(self.still)
        more = len(self.still) - len(shown)
        return f"{text}; never {', '.join(shown)}" + f" and {more:,} more, which --json lists" * bool(more)


def _ranges(places: Sequence[int]) -> str:
    """As in Verilog, the highest first."""
    falling = enumerate(sorted(places, reverse=True))
    runs = [[place for _, place in run] for _, run in groupby(falling, sum)]
    texts = [f"{run[0]}:{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ",".join(texts[:_NAMED]) + ",..." * (len(texts) > _NAMED)


_ORIGINS = {
    "given": "given",
    "data": "from the data",
    "directed": "directed",
    "exhaustive": "covering every input",
    "random": "random",
}
_SHOWN_INPUTS = 64


@dataclass(frozen=True)
class Failure:
    """The first thing that went wrong. Values are real ones, not codes; indices count from 0.

    `cycle` counts from power-up in the run that failed. A field is None where it does not apply.
    """

    kind: Kind
    message: str
    cycle: int | None = None
    vector: int | None = None
    origin: str | None = None
    inputs: tuple[float, ...] | None = None
    output: int | None = None
    expected: float | None = None
    actual: float | None = None
    layer: int | None = None
    neuron: int | None = None
    cause: str | None = None

    def __str__(self) -> str:
        place = [self.origin] if self.origin else []
        place = place if self.vector is None else [f"vector {self.vector} ({self.origin})"]
        place += [] if self.cycle is None else [f"cycle {self.cycle}"]
        lines = [f"At {', '.join(place)}: {self.message}" if place else self.message]
        if self.inputs:
            more = ", ..." * (len(self.inputs) > _SHOWN_INPUTS)
            lines.append(f"Its inputs: {', '.join(map(number, self.inputs[:_SHOWN_INPUTS]))}{more}")
        return "\n".join([*lines, self.cause] if self.cause else lines)


@dataclass(frozen=True)
class Verdict(Displayed):
    """`vectors` were compared, and `mismatches` of them were wrong; any failure counts as at least one.

    A check stops soon after its first failure. `latency` and `interval` are as measured: if the
    `timing_varies` with the data, the longest latency that was timed and the mean interval.
    `weights_loaded` counts the other weights and biases that were written, read back and tried.
    A `brief` check left out the set scenes, as its simulator is too slow for them.
    A learning core's check counts its `updates`, and gives no times. It `answered` more vectors besides.
    `disturbances` are those that the handshake allowed. A pass in the native simulator has `toggles`.
    A network with state has its `state`. If that was not filled and nothing failed, the check is `undecided`.
    """

    name: str
    simulator: str
    seed: int
    vectors: int
    mismatches: int
    origins: dict[str, int]
    cycles: int = 0
    latency: int | None = None
    interval: int | None = None
    failure: Failure | None = None
    weights_loaded: int = 0
    timing_varies: bool = False
    brief: bool = False
    updates: int | None = None
    answered: int | None = None
    toggles: Coverage | None = None
    disturbances: str = "stalls and resets"
    state: StateCoverage | None = None

    @property
    def undecided(self) -> bool:
        return self.failure is None and self.state is not None and not self.state.filled

    @property
    def passed(self) -> bool:
        return self.failure is None and not self.undecided

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        how = f"{self.simulator} simulator, seed {self.seed}"
        if self.failure:
            counts = f"{counted(self.mismatches, 'mismatch', 'es')} in {counted(self.vectors, 'vector')}"
            found = f"has {counts}" if self.vectors else "gave no answer to compare"
            return f"FAIL: {self.name} {found} ({how})\n{self.failure}"
        if self.state and self.undecided:
            return (
                f"UNDECIDED: {self.name} equals the model on {counted(self.vectors, 'vector')}, "
                f"which are too few to test its state ({how})\nState: {self.state}\n"
                f"A pass needs a sequence of {self.state.needed:,}: {self.state.remedy}"
            )
        origins = ", ".join(f"{count:,} {_ORIGINS[kind]}" for kind, count in self.origins.items() if count)
        lines = [
            f"PASS: {self.name} equals the model on {counted(self.vectors, 'vector')}, 0 mismatches ({how})",
            f"Vectors: {origins}",
            f"Timing: latency {'up to ' * self.timing_varies}{counted(self.latency or 0, 'cycle')}, "
            f"{'mean ' * self.timing_varies}interval {self.interval}, "
            f"over {self.cycles:,} cycles with {self.disturbances}",
        ]
        if self.updates is not None:
            lines[-1] = (
                f"Learning: all weights and registers matched through {counted(self.updates, 'update')}, "
                f"over {self.cycles:,} cycles with stalls, resets, and other weights and rates"
            )
        if self.state:
            lines.append(f"State: {self.state}")
        if self.answered:
            lines.append(f"Answering: {self.answered:,} more vectors, with the weights left as they were")
        if self.weights_loaded:
            lines.append(f"Weights: {self.weights_loaded:,} others loaded, read back and tried")
        if self.toggles:
            lines.append(f"Toggled: {self.toggles}")
        if self.brief:
            lines.append("Left out, for time: the set scenes of long stalls. --vectors N includes them.")
        return "\n".join(lines)


def counted(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{plural * (count != 1)}"


def number(value: float) -> str:
    return repr(value).removesuffix(".0")
