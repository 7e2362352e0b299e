"""The result of a check: its verdict, its first failure, and its coverage of toggles and state."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from hwnn._util.notebook import Displayed
from hwnn._util.text import counted
from hwnn.spec import Network
from hwnn.spec.feedback import is_recursive
from hwnn.verify.native import Toggles
from hwnn.verify.scoreboard import Kind
from hwnn.verify.stimulus.sequences import restarts, sequence_length

_ORIGINS = {
    "given": "given",
    "data": "from the data",
    "directed": "directed",
    "exhaustive": "covering every input",
    "random": "random",
}
_SHOWN_INPUTS = 64
_MAX_LISTED = 4
# Yosys numbers the wires that had no name.
_NUMBERED = re.compile(r"(^|\.)_\d+_$")


@dataclass(frozen=True)
class Coverage:
    """Toggle coverage: which bits of the DUT's named signals were seen both 0 and 1.

    Attributes
    ----------
    bits, toggled : int
        The bits that are not constant, and those of them that toggled.
    unobserved : int
        Further bits that the simulator never computes, as they are unused or lie inside a tree of adders.
    still : dict of str to list of int
        By signal, the positions of the bits that never toggled.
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
        both = {
            name: sorted({*positions} & {*other.still.get(name, ())})
            for name, positions in self.still.items()
        }
        still = {name: positions for name, positions in both.items() if positions}
        return Coverage(self.bits, self.bits - sum(map(len, still.values())), self.unobserved, still)

    def __str__(self) -> str:
        # Rounding up could claim that all had toggled.
        share = 1000 * self.toggled // self.bits / 10 if self.bits else 100
        text = f"{share:g}% of {self.bits:,} signal bits"
        if self.unobserved:
            text += f" ({self.unobserved:,} more are unused or inside sums)"
        named = [name for name in self.still if not _NUMBERED.search(name)]
        named.sort(key=lambda name: (-len(self.still[name]), name))
        shown = [f"{name}[{_ranges(self.still[name])}]" for name in named[:_MAX_LISTED]]
        if not shown:
            return f"{text}; the rest have no names" if self.still else text
        text += f"; never {', '.join(shown)}"
        more = len(self.still) - len(shown)
        return f"{text} and {more:,} more, which --json lists" if more else text


def _ranges(positions: Sequence[int]) -> str:
    """Write bit positions as Verilog ranges, the highest first, such as "7:4,1"."""
    falling = enumerate(sorted(positions, reverse=True))
    runs = [[position for _, position in run] for _, run in groupby(falling, sum)]
    texts = [f"{run[0]}:{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ",".join(texts[:_MAX_LISTED]) + (",..." if len(texts) > _MAX_LISTED else "")


@dataclass(frozen=True)
class StateCoverage:
    """How far a check tested a network's state.

    Attributes
    ----------
    depth : int
        The vectors that the delay lines hold.
    recursive : bool
        Whether the state is fed back, as a learner's is, so that it may never forget a vector.
    needed, longest, limit : int
        Lengths of a sequence with no reset: that which a pass needs, the longest that was compared, and the
        longest that the testbench could hold.
    hop : int
        The samples per answer, which together count as one vector.
    steps : int
        In a spiking network, the time steps per answer.
    restarts : bool
        Whether its neurons return to rest after each answer.
    """

    depth: int
    recursive: bool
    needed: int
    longest: int
    limit: int
    hop: int = 1
    steps: int = 0
    restarts: bool = False

    @classmethod
    def of(cls, network: Network, longest: int, limit: int) -> "StateCoverage | None":
        if not network.has_state:
            return None
        recursive = is_recursive(network.layers)
        needed = sequence_length(network)
        steps = max(network.vector_counts) if network.is_spiking else 0
        return cls(
            network.memory_depth, recursive, needed, longest, limit, network.hop, steps, restarts(network)
        )

    @property
    def filled(self) -> bool:
        return self.longest >= self.needed

    @property
    def remedy(self) -> str:
        if self.limit < self.needed:
            return f"a run of this design holds only {self.limit:,}; use more multipliers or a shorter past"
        return f"give --vectors {self.needed} or more"

    def __str__(self) -> str:
        facts = [f"depth {self.depth:,}"] if self.depth and not self.steps else []
        if self.steps:
            then = ", after which the neurons restart" if self.restarts else ""
            facts.append(f"each vector here is {counted(self.steps, 'time step')}{then}")
        elif self.hop > 1:
            facts.insert(0, f"each vector here is a hop of {self.hop:,}")
        if self.recursive:
            facts.append("recursive, so it may never forget")
        longest = f"the longest sequence with no reset had {self.longest:,} vectors"
        return f"{', '.join(facts)}; {longest}" if facts else longest


@dataclass(frozen=True)
class Failure:
    """A check's first failure. Indices count from 0, and a field is None if it does not apply.

    Attributes
    ----------
    kind : str
        One of the kinds in docs/checking.md, such as "value" or "latency".
    message : str
    cycle : int
        The cycle, from power-up in the run that failed.
    vector : int
        The number of the vector, whose `origin` is given in words.
    inputs : tuple of float
        Its real values, which `check` takes back as `inputs`.
    output, expected, actual
        The first wrong output, with its real values in the model and in the hardware.
    layer, neuron : int
        The first neuron that was wrong, if the DUT has a wire for it.
    step : int
        In a spiking network, that neuron's time step, counted from the last reset or restart.
    cause : str
        Further explanation or advice.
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
    step: int | None = None

    def __str__(self) -> str:
        where = []
        if self.vector is not None:
            where.append(f"vector {self.vector} ({self.origin})")
        elif self.origin:
            where.append(self.origin)
        if self.cycle is not None:
            where.append(f"cycle {self.cycle}")
        lines = [f"At {', '.join(where)}: {self.message}" if where else self.message]
        if self.inputs:
            more = ", ..." if len(self.inputs) > _SHOWN_INPUTS else ""
            lines.append(f"Its inputs: {', '.join(map(number, self.inputs[:_SHOWN_INPUTS]))}{more}")
        return "\n".join([*lines, self.cause] if self.cause else lines)


@dataclass(frozen=True)
class Verdict(Displayed):
    """The result of `check`, which is true if it passed. A check stops soon after its first failure.

    Attributes
    ----------
    name, simulator, seed
        The top module, and how it was run.
    vectors, mismatches : int
        The vectors compared, and those that were wrong. Any failure counts as at least one mismatch.
    origins : dict of str to int
        How many vectors were chosen in each way.
    cycles : int
        The cycles simulated, in all lanes together.
    latency, interval : int or None
        As measured, in cycles. If `timing_varies` with the data, they are the longest latency that was timed
        and the mean interval. A learning core has neither.
    failure : Failure or None
    weights_loaded : int
        The other weights and biases that were written, read back and tried.
    brief : bool
        Whether the directed handshake scenarios were left out, as the simulator is too slow for them.
    updates, answered : int or None
        For a learning core: the samples that it learned, and the further vectors that it only answered.
    toggles : Coverage or None
        The toggle coverage of a pass in the native simulator.
    disturbances : str
        The stalls and resets that the handshake allowed, in words.
    state : StateCoverage or None
        How far any state was tested. If it was not filled and nothing failed, the check is `undecided`.
    mean_cycles : float or None
        If the timing depends on the data: the mean cycles of the data's rows in an idle core with no stall,
        from the first beat in to the last beat out.
    monitored : tuple of int
        The layers of spiking neurons whose potentials and spikes were compared in every step.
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
    mean_cycles: float | None = None
    monitored: tuple[int, ...] = ()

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
        up_to = "up to " if self.timing_varies else ""
        mean = "mean " if self.timing_varies else ""
        lines = [
            f"PASS: {self.name} equals the model on {counted(self.vectors, 'vector')}, 0 mismatches ({how})",
            f"Vectors: {origins}",
            f"Timing: latency {up_to}{counted(self.latency or 0, 'cycle')}, "
            f"{mean}interval {self.interval or 0:,}, "
            f"over {self.cycles:,} cycles with {self.disturbances}",
        ]
        if self.updates is not None:
            lines[-1] = (
                f"Learning: all weights and registers matched through {counted(self.updates, 'update')}, "
                f"over {self.cycles:,} cycles with stalls, resets, and other weights and rates"
            )
        if self.mean_cycles is not None:
            lines.append(
                f"On the data: a mean of {self.mean_cycles:,.0f} cycles per answer, from an idle core"
            )
        if self.state:
            lines.append(f"State: {self.state}")
        if self.monitored:
            layers = f"layer{'s' if len(self.monitored) > 1 else ''} {', '.join(map(str, self.monitored))}"
            lines.append(f"Neurons: the potentials and spikes of {layers} matched in every step")
        if self.answered:
            lines.append(f"Answering: {self.answered:,} more vectors, with the weights left as they were")
        if self.weights_loaded:
            lines.append(f"Weights: {self.weights_loaded:,} others loaded, read back and tried")
        if self.toggles:
            lines.append(f"Toggled: {self.toggles}")
        if self.brief:
            lines.append(
                "Left out, for time: the directed scenarios with long stalls. --vectors N includes them."
            )
        return "\n".join(lines)


def number(value: float) -> str:
    """Return a number in full, with no fraction if it is whole."""
    return repr(value).removesuffix(".0")
