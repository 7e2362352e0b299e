"""The search for an imported network's narrowest bit widths.

`narrowest` gives its moves to the greedy descent in `hwnn.train.width_search`, which the check's quick
estimates guide. If the full check then finds more loss, the search is repeated with a tighter tolerance.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial

import numpy as np

from hwnn.convert.agreement import Agreement, AgreementCheck
from hwnn.convert.assembly import MIN_BITS, USUAL_BITS, Assembler, BitWidths, TensorName
from hwnn.convert.map_stages import MapStage
from hwnn.convert.source import (
    SourceStage,
)
from hwnn.spec import Network
from hwnn.train.arrays import Reals
from hwnn.train.width_search import bisect_first, narrow

log = logging.getLogger(__name__)

_MAX_BITS = 24
# With more tensors than this, all those of one kind share a width.
_MAX_SEPARATE_TENSORS = 12
_MAX_ROUNDS = 5


def narrowest(
    assembler: Assembler, stages: Sequence[SourceStage], check: AgreementCheck, *, lossless: bool
) -> tuple[Network, Agreement]:
    """Return the narrowest network that passes the `check`, or the widest if none does, and its agreement.

    With `lossless`, the network loses nothing that the widest would keep.
    """
    usual = _ImportSearch(assembler, stages, check, USUAL_BITS)
    if not usual.groups or usual.min_losses.max() <= check.aim * check.limit:
        network, agreement = usual.run(lossless=lossless)
        if not usual.groups or agreement.loss <= check.limit:
            return network, agreement
    return _ImportSearch(assembler, stages, check, _MAX_BITS).run(lossless=lossless)


class _ImportSearch:
    """A search of widths up to `max_bits`.

    `groups` lists the tensors that are narrowed together. `min_losses` holds the estimates at `max_bits`,
    which no narrower network is expected to beat.
    """

    def __init__(
        self, assembler: Assembler, stages: Sequence[SourceStage], check: AgreementCheck, max_bits: int
    ) -> None:
        self._assembler = assembler
        self._check = check
        self._max_bits = max_bits
        # The assembler looks up only the widths that matter, so one run finds the tensors to search.
        looked_up: BitWidths = defaultdict(lambda: max_bits)
        self._widest = assembler.network(looked_up)
        self._tensors = list(looked_up)
        self.groups = _groups_by_cost(self._tensors, stages)
        self.min_losses = np.fromiter(check.estimates(self._widest), float)

    def run(self, *, lossless: bool) -> tuple[Network, Agreement]:
        check = self._check
        aim = 0 if lossless else check.aim * check.limit
        widths = None
        for _ in range(_MAX_ROUNDS if self.groups else 0):
            if self.min_losses.max() > check.limit and self._widest_agreement.loss > check.limit:
                break
            widths = self._search(np.maximum(aim, self.min_losses), widths)
            network = self._network(widths)
            agreement = check.agreement(network)
            if agreement.loss <= check.limit:
                return network, agreement
            aim *= 0.95 * max(check.limit / agreement.loss, 0.75)
            # The check may have gained the rows that failed, and so a further estimate.
            self.min_losses = np.fromiter(check.estimates(self._widest), float)
        return self._widest, self._widest_agreement

    def _network(self, widths: BitWidths) -> Network:
        # Padding that is exact in the widest network may not be in a narrower one. It is then rounded.
        return self._assembler.network(defaultdict(lambda: MIN_BITS, widths))

    @cached_property
    def _widest_agreement(self) -> Agreement:
        return self._check.agreement(self._widest)

    def _search(self, tolerances: Reals, failed: BitWidths | None) -> BitWidths:
        """Find widths whose estimates are within `tolerances`, starting just above any that have `failed`."""

        @cache
        def accept_bits(bits: tuple[int, ...]) -> bool:
            network = self._network(dict(zip(self._tensors, bits, strict=True)))
            losses = zip(self._check.estimates(network), tolerances, strict=True)
            return all(loss <= tolerance for loss, tolerance in losses)

        def accept(widths: BitWidths) -> bool:
            return accept_bits(tuple(widths.values()))

        def uniform(bits: int) -> BitWidths:
            return dict.fromkeys(self._tensors, min(bits, self._max_bits))

        if failed:
            wider = {tensor: min(bits + 1, self._max_bits) for tensor, bits in failed.items()}
            if accept(wider):
                return narrow(wider, accept, [partial(_lowered, group, 1) for group in self.groups])
        candidates = [uniform(bits) for bits in range(2, self._max_bits)]
        bits = 2 + bisect_first(candidates, accept)
        log.info("  %d bits everywhere keep the model's answers; narrowing each part", bits)
        # A spare bit in the cheap tensors lets the costly ones, which go first, be narrower.
        start = uniform(bits + 1 if accept(uniform(bits + 1)) else bits)
        # Strides of two bits save trials where a tensor needs far fewer than the others.
        moves = [partial(_lowered, group, stride) for group in self.groups for stride in (2, 1)]
        return narrow(start, accept, moves)


def _lowered(group: Sequence[TensorName], stride: int, widths: BitWidths) -> Iterator[BitWidths]:
    """Yield `widths` with the tensors of one `group` ever narrower, by `stride` bits at a time."""
    min_bits = 1 if group[0].kind == "inputs" else MIN_BITS
    for bits in range(widths[group[0]] - stride, min_bits - 1, -stride):
        yield widths | dict.fromkeys(group, bits)


def _groups_by_cost(tensors: list[TensorName], stages: Sequence[SourceStage]) -> list[list[TensorName]]:
    """Order the tensors by how many products each takes part in, the costliest first."""
    # The layers of a convolutional network share their multipliers, so the widest sets the cost.
    if len(tensors) > _MAX_SEPARATE_TENSORS or any(isinstance(stage, MapStage) for stage in stages):
        kinds = "weights", "inputs", "values", "padding", "scales"
        groups = [[tensor for tensor in tensors if tensor.kind == kind] for kind in kinds]
        return [group for group in groups if group]
    products = [*(int(np.count_nonzero(stage.weights)) for stage in stages), 0]

    def priority(tensor: TensorName) -> tuple[int, bool]:
        consumer = tensor.stage + 1 if tensor.kind == "values" else tensor.stage
        return -products[consumer], tensor.kind != "weights"

    return [[tensor] for tensor in sorted(tensors, key=priority)]
