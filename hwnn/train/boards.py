"""Hardware-aware training: finding the best network that an FPGA board can hold.

`BoardTarget` says whether a network fits. If the one from plain training does not, `BoardSearch`
trades neurons against bit widths, and trains the best choice by quantisation-aware training.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hwnn.data import note
from hwnn.errors import HwnnError
from hwnn.hdl.event import EventCore
from hwnn.hdl.families import RESOURCE_NAMES, Resources
from hwnn.spec import Network
from hwnn.train.arrays import Rows
from hwnn.train.dataset import Dataset
from hwnn.train.evaluation import shape
from hwnn.train.margins import margin_biases, scarce_classes
from hwnn.train.mlp import Mlp, count_weights, losses
from hwnn.train.model_selection import FloatFit, ModelSelection
from hwnn.train.optimiser import descend
from hwnn.train.quantise import Widths, as_network, quantised
from hwnn.train.width_search import bisect_first

log = logging.getLogger(__name__)

Hidden = tuple[int, ...]

_WIDTHS = tuple(
    Widths(*bits) for bits in [(2, 2, 2), (4, 2, 4), (4, 3, 4), (4, 4, 5), (6, 6, 6), (8, 8, 8), (12, 12, 12)]
)
_SMALL_LAYER_BITS = 4
# Round numbers, which divide evenly among multipliers.
_NEURONS = (2, 3, 4, 6, 8, 12, 16, 20, 24, 32, 40, 48, 56, 64, 96, 128, 192, 256)
_DROPOUT = 0.15
_MIN_INPUTS_FOR_DROPOUT = 32
_CALIBRATION_ROWS = 4000


@dataclass(frozen=True)
class BoardFit:
    """The core that `build` will try first for a network on a board.

    Attributes
    ----------
    board : str
        The board's name.
    arch : {"parallel", "folded", "event"}
        The core's architecture.
    multipliers : int
        The number of shared multipliers.
    busy : float or None
        The share of cycles in which they work, if there are any.
    interval : int
        The number of cycles between input vectors. For an event core, that is the worst case.
    mhz : float
        The expected clock frequency.
    resources : Resources
        Estimates for the core alone, without the host link.
    mean_cycles : int or None
        For a spiking network, an estimate of the mean cycles per answer.
    """

    board: str
    arch: str
    multipliers: int
    busy: float | None
    interval: int
    mhz: float
    resources: Resources
    mean_cycles: int | None = None

    @property
    def vectors_a_second(self) -> int:
        """The core's throughput at the expected clock."""
        return round(self.mhz * 1e6 / self.interval)

    def __str__(self) -> str:
        core = "an event core" if self.arch == "event" else f"a {self.arch} core"
        if self.busy:
            core += f" with {self.multipliers:,} multipliers, busy {self.busy:.0%} of cycles"
        counts = {noun: getattr(self.resources, key) for key, noun in RESOURCE_NAMES.items()}
        used = ", ".join(f"{count:,} {noun}" for noun, count in counts.items() if count)
        speed = f"it takes {self.vectors_a_second:,} vectors a second"
        if self.mean_cycles:
            microseconds = self.mean_cycles / self.mhz
            speed = f"an answer takes a mean of about {microseconds:,.1f} us ({self.mean_cycles:,} cycles)"
        return (
            f"On {self.board}: {core}, in about {used or 'no logic'}.\n"
            f"At the expected {self.mhz:g} MHz {speed}; `hwnn build` measures it."
        )


class BoardTarget:
    """A board that must hold a network with no host to load it: at first, with all weights in the bitstream.

    `name` is the board's, and `reason` says why the last network that did not fit was rejected.
    """

    def __init__(self, board: Any) -> None:
        from hwnn.fpga import boards  # Slow to import, and most training needs none of it.

        self._board = boards.find_board(board)
        self._core_for = boards.core_for
        self._arch_name = boards.fitting.arch_name
        self._capacity = replace(self._board.capacity, big_rams=0)  # A bitstream cannot fill an SPRAM.
        self.name = self._board.name
        self.reason = ""

    def allow_spram(self) -> None:
        """Let networks use SPRAM from now on, if the board can load that from its flash."""
        if self._board.has_flash:
            self._capacity = self._board.capacity

    def fit(self, network: Network, events: Sequence[float] = (), **architecture: Any) -> BoardFit | None:
        """Return how `network` fits, or None if it does not. `architecture` narrows the choice of core.

        For a spiking network, `events` are the mean non-zero values in each tensor per answer.
        """
        try:
            core = self._core_for(network, self._board, room=self._capacity, **architecture)
        except HwnnError as error:
            # The remedy after the semicolon is for a finished network, and does not apply to training.
            self.reason = str(error).partition(";")[0]
            return None
        mean_cycles = None
        if events:
            mean_cycles = core.cycles_for(events) if isinstance(core, EventCore) else core.interval
        arch = self._arch_name(core)
        mhz = self._board.mhz
        return BoardFit(
            self.name, arch, core.multipliers, core.busy, core.interval, mhz, core.resources, mean_cycles
        )

    def holds(self, network: Network) -> bool:
        """Whether any core fits. If none does, `reason` is that of the folded one."""
        # Planning a folded core is much quicker than compiling a parallel one.
        if self.fit(network, arch="folded"):
            return True
        reason = self.reason
        parallel = self.fit(network, arch="parallel")
        self.reason = reason
        return parallel is not None

    def first_fit(self, networks: Iterable[Network]) -> tuple[Network, BoardFit]:
        """Return the first of `networks` that fits, and how. Raises `HwnnError` if none does."""
        for network in networks:
            fit = self.fit(network)
            if fit:
                return network, fit
        raise HwnnError(
            f"even in the narrowest formats, {self.reason}; use fewer inputs or units, or a larger board"
        )


class _MlpDesign(NamedTuple):
    hidden: Hidden
    widths: Widths
    dropout: float = 0


class BoardSearch:
    """Chooses and trains an `Mlp` that fits `target`. If `hidden` sizes are given, only widths are chosen."""

    def __init__(
        self,
        dataset: Dataset,
        target: BoardTarget,
        name: str,
        hidden: Hidden | None,
        activation: str,
        rng: np.random.Generator,
    ) -> None:
        self._dataset = replace(dataset, scaling=dataset.scaling.in_one_format())
        self._target = target
        self._name = name
        self._hidden = hidden
        self._activation = activation
        self._classes = bool(dataset.classes)
        self._seed = int(rng.integers(2**32))
        self._selection = ModelSelection(self._dataset, activation, rng)
        self._calibration = rng.permutation(dataset.oversampled(dataset.training))[:_CALIBRATION_ROWS]

    def check(self, hidden: Hidden) -> None:
        """Raise `HwnnError`, before any training, if these sizes cannot fit even in the narrowest formats.

        The target gets SPRAM only if they need it, as few weights a cycle come out of that.
        """
        if not self._fits(hidden, _WIDTHS[0]):
            self._target.allow_spram()
            if not self._fits(hidden, _WIDTHS[0]):
                raise self._too_large_error(hidden)

    def train(self, reference: FloatFit, sufficient: Widths) -> tuple[Network, BoardFit]:
        """Compare designs on validation rows, then train the best for longer, on all the training rows.

        `reference` is the float network from plain training, and `sufficient` widths keep its result.
        """
        note(f"The usual network does not fit {self._target.name}, so it is made smaller.")
        designs = self._designs(reference.net.sizes[1:-1], sufficient)
        loss = cache(lambda design: self._loss(design, reference))
        if self._selection.validates and self._dataset.inputs.shape[1] >= _MIN_INPUTS_FOR_DROPOUT:
            best = min(designs[0], designs[0]._replace(dropout=_DROPOUT), key=loss)
            designs = [design._replace(dropout=best.dropout) for design in designs]
        if len(designs) > 1:
            designs.sort(key=loss)

        # Trained biases can need more room than random ones did, and then the next best is taken.
        best = designs[0]
        designs += [best._replace(widths=widths) for widths in reversed(_WIDTHS) if widths < best.widths]
        return self._target.first_fit(self._final_network(design, reference) for design in designs)

    def _designs(self, reference_sizes: Hidden, sufficient: Widths) -> list[_MlpDesign]:
        """For each choice of widths, return the largest size that fits, unless wider formats fit it too."""
        doubled = [2 * size for size in reference_sizes]  # Narrow weights need more neurons to do the same.
        sizes = self._sizes(doubled) if self._hidden is None else [self._hidden]
        too_narrow = sum(widths.weights < max(sufficient) for widths in _WIDTHS)
        designs = []
        for widths in reversed(_WIDTHS[: too_narrow + 1]):
            hidden = self._largest(sizes, widths)
            if hidden is not None:
                designs.append(_MlpDesign(hidden, widths))
                sizes = sizes[sizes.index(hidden) + 1 :]
        if not designs:
            raise self._too_large_error(sizes[0])
        return designs

    def _sizes(self, largest: Sequence[int]) -> list[Hidden]:
        """Return `largest` scaled down in steps, and no hidden layer at all, in order of their weights."""
        widest = max(largest)
        sizes: list[Hidden] = [()]
        for neurons in _NEURONS:
            if neurons <= widest:
                sizes.append(tuple(-(-size * neurons // widest) for size in largest))
        return sorted(sizes, key=lambda hidden: count_weights(self._dataset.sizes(hidden)))

    def _largest(self, sizes: Sequence[Hidden], widths: Widths) -> Hidden | None:
        fitting = bisect_first(sizes, lambda hidden: not self._fits(hidden, widths))
        return sizes[fitting - 1] if fitting else None

    def _fits(self, hidden: Hidden, widths: Widths) -> bool:
        """Whether a network of this size would fit at worst: with random weights, none of them near zero."""
        rng = np.random.default_rng(0)
        samples = self._dataset.inputs[self._calibration[:100]]
        net = Mlp(self._dataset.sizes(hidden), self._activation, samples.mean(axis=0))
        for weights, bias in zip(net.weights, net.biases, strict=True):
            magnitudes = rng.uniform(0.5, 1, weights.shape) / np.sqrt(len(weights))
            weights[:] = magnitudes * rng.choice((-1, 1), weights.shape)
            bias[:] = rng.normal(size=len(bias))
        net = quantised(net, self._dataset.scaling, widths, samples, _SMALL_LAYER_BITS)
        return self._target.holds(as_network(net, self._dataset, self._name, widths.inputs))

    def _too_large_error(self, hidden: Hidden) -> HwnnError:
        reason = self._target.reason
        fitting = self._largest(self._sizes(hidden), _WIDTHS[0]) if hidden else None
        remedy = "use fewer inputs or a larger board"
        if fitting is not None:
            option = ",".join(map(str, fitting)) or 0
            remedy = f"--hidden {option} would fit, or leave it out to have it chosen"
        return HwnnError(
            f"as {shape(self._dataset.sizes(hidden))}, even with 2-bit weights, {reason}; {remedy}"
        )

    def _loss(self, design: _MlpDesign, reference: FloatFit) -> float:
        """Return the mean validation loss of a design."""
        dataset = self._dataset
        split_losses = []
        for training, validation in self._selection.splits:
            net = self._train(design, reference, training, length=1)
            rows = dataset.oversampled(validation)
            outputs = net(dataset.scaling.rounded(dataset.inputs[rows], design.widths.inputs))
            split_losses.append(losses(outputs, dataset.targets(rows), classes=self._classes).mean())
        loss = float(np.mean(split_losses))
        log.info("  %s: loss %.4g", self._title(design), loss)
        return loss

    def _final_network(self, design: _MlpDesign, reference: FloatFit) -> Network:
        log.info("  %s: training on all rows", self._title(design))
        net = self._train(design, reference, self._dataset.training, length=3)
        return as_network(net, self._dataset, self._name, design.widths.inputs)

    def _train(self, design: _MlpDesign, reference: FloatFit, rows: Rows, length: int) -> Mlp:
        """Train briefly in floats, to calibrate the formats, and then through their roundings."""
        dataset = self._dataset
        schedule = self._selection.schedule(reference.penalty, len(rows), length)
        schedule = replace(schedule, l1=0, dropout=design.dropout)
        start = self._selection.train(design.hidden, replace(schedule, steps=schedule.steps // 3), rows)
        samples = dataset.inputs[self._calibration]
        net = quantised(start, dataset.scaling, design.widths, samples, _SMALL_LAYER_BITS)

        rows = dataset.oversampled(rows)
        inputs = dataset.scaling.rounded(dataset.inputs[rows], design.widths.inputs)
        schedule = replace(schedule, rate=schedule.rate / 2)
        rng = np.random.default_rng(self._seed)
        descend(net, inputs, dataset.targets(rows), schedule, rng, classes=self._classes)
        if len(scarce_classes(dataset)):
            net.biases[-1] += margin_biases(dataset, net(inputs), dataset.class_numbers[rows])
        return net

    def _title(self, design: _MlpDesign) -> str:
        bits = "bits: inputs {}, weights {}, hidden {}".format(*design.widths)
        dropout = ", dropout" if design.dropout else ""
        return f"{shape(self._dataset.sizes(design.hidden))}, {bits}{dropout}"
