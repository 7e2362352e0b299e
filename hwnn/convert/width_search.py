"""The bit-width search of an import: the narrowest network that still answers as the source model does.

`hwnn.train.width_search` does the greedy descent, guided by the check's quick estimates. This module supplies
its moves, and repeats it with a tighter tolerance if the full check then finds more loss.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial

import numpy as np

from hwnn.convert.agreement import Agreement, AgreementCheck
from hwnn.convert.assembly import Assembler, TensorName
from hwnn.convert.source import Reals, SourceLayer
from hwnn.spec import Network
from hwnn.train.width_search import bisect_first, narrow

log = logging.getLogger(__name__)

BitWidths = dict[TensorName, int]

# Wider sums are far slower to compute, so the search passes the usual width only if that loses too much.
USUAL_BITS = 16
MAX_BITS = 24
# With more tensors than this, all those of one kind share a width.
_MAX_SEPARATE_TENSORS = 12
_MAX_ROUNDS = 5


def narrowest(
    assembler: Assembler, stages: Sequence[SourceLayer], check: AgreementCheck, *, lossless: bool
) -> tuple[Network, Agreement]:
    """Return the narrowest network that passes the `check`, or the widest if none does, and its agreement.

    With `lossless`, the network loses nothing that the widest would keep.
    """
    usual = _ImportSearch(assembler, stages, check, USUAL_BITS)
    if not usual.groups or usual.floor.max() <= check.aim * check.limit:
        network, agreement = usual.run(lossless=lossless)
        if not usual.groups or agreement.loss <= check.limit:
            return network, agreement
    return _ImportSearch(assembler, stages, check, MAX_BITS).run(lossless=lossless)


class _ImportSearch:
    """A search of widths up to `max_bits`.

    `groups` lists the tensors that are narrowed together. `floor` holds the estimated losses at `max_bits`,
    which no narrower network is expected to beat.
    """

    def __init__(
        self, assembler: Assembler, stages: Sequence[SourceLayer], check: AgreementCheck, max_bits: int
    ) -> None:
        self._assembler = assembler
        self._check = check
        self._max_bits = max_bits
        # The assembler looks up only the widths that matter, so one run finds the tensors to search.
        looked_up: BitWidths = defaultdict(lambda: max_bits)
        self._widest = assembler.network(looked_up)
        self._tensors = list(looked_up)
        self.groups = _groups_by_cost(self._tensors, stages)
        self.floor = np.fromiter(check.estimates(self._widest), float)

    def run(self, *, lossless: bool) -> tuple[Network, Agreement]:
        check = self._check
        aim = 0 if lossless else check.aim * check.limit
        widths = None
        for _ in range(_MAX_ROUNDS if self.groups else 0):
            if self.floor.max() > check.limit and self._widest_agreement.loss > check.limit:
                break
            widths = self._search(np.maximum(aim, self.floor), widths)
            network = self._assembler.network(widths)
            agreement = check.agreement(network)
            if agreement.loss <= check.limit:
                return network, agreement
            aim *= 0.95 * max(check.limit / agreement.loss, 0.75)
            # The check may have gained the rows that failed, and so a further estimate.
            self.floor = np.fromiter(check.estimates(self._widest), float)
        return self._widest, self._widest_agreement

    @cached_property
    def _widest_agreement(self) -> Agreement:
        return self._check.agreement(self._widest)

    def _search(self, tolerances: Reals, failed: BitWidths | None) -> BitWidths:
        """Find widths whose estimates are within `tolerances`, starting just above any that have `failed`."""

        @cache
        def accept_bits(bits: tuple[int, ...]) -> bool:
            network = self._assembler.network(dict(zip(self._tensors, bits, strict=True)))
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
        bits = 2 + bisect_first([uniform(bits) for bits in range(2, self._max_bits)], accept)
        log.info("  %d bits everywhere keep the model's answers; narrowing each part", bits)
        # A spare bit in the cheap tensors lets the costly ones, which go first, be narrower.
        start = uniform(bits + 1 if accept(uniform(bits + 1)) else bits)
        # Strides of two bits save trials where a tensor needs far fewer than the others.
        moves = [partial(_lowered, group, stride) for group in self.groups for stride in (2, 1)]
        return narrow(start, accept, moves)


def _lowered(group: Sequence[TensorName], stride: int, widths: BitWidths) -> Iterator[BitWidths]:
    """Yield `widths` with the tensors of one `group` ever narrower, by `stride` bits at a time."""
    min_bits = 1 if group[0].kind == "inputs" else 2
    for bits in range(widths[group[0]] - stride, min_bits - 1, -stride):
        yield widths | dict.fromkeys(group, bits)


def _groups_by_cost(tensors: list[TensorName], stages: Sequence[SourceLayer]) -> list[list[TensorName]]:
    """Order the tensors by how many products each takes part in, the costliest first."""
    if len(tensors) > _MAX_SEPARATE_TENSORS:
        kinds = "weights", "inputs", "values"
        groups = [[tensor for tensor in tensors if tensor.kind == kind] for kind in kinds]
        return [group for group in groups if group]
    products = [*(int(np.count_nonzero(stage.weights)) for stage in stages), 0]

    def priority(tensor: TensorName) -> tuple[int, bool]:
        consumer = tensor.stage + 1 if tensor.kind == "values" else tensor.stage
        return -products[consumer], tensor.kind != "weights"

    return [[tensor] for tensor in sorted(tensors, key=priority)]
