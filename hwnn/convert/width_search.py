"""The narrowest widths at which a network still answers as the source model does."""

import logging
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property

import numpy as np

from hwnn.convert.agreement import Agreement, AgreementCheck
from hwnn.convert.assembly import Assembler, Part
from hwnn.convert.source import Reals, SourceLayer
from hwnn.spec import Network

log = logging.getLogger(__name__)

# Wider sums are far slower to compute, so the search passes the usual width only if that loses too much.
USUAL_WIDTH = 16
WIDEST = 24
_MOST_PARTS = 12
_ROUNDS = 5

Widths = dict[Part, int]


def narrowest(
    assembler: Assembler, stages: Sequence[SourceLayer], check: AgreementCheck, *, lossless: bool
) -> tuple[Network, Agreement]:
    """A network and its agreement. It is the widest if even that loses too much.

    With `lossless`, it loses nothing that the widest would keep.
    """
    usual = _Search(assembler, stages, check, USUAL_WIDTH)
    if not usual.parts or usual.least.max() <= check.aim * check.limit:
        network, agreement = usual.run(lossless=lossless)
        if not usual.parts or agreement.loss <= check.limit:
            return network, agreement
    return _Search(assembler, stages, check, WIDEST).run(lossless=lossless)


class _Search:
    """A greedy search below the width `top`. `least` holds the estimated losses at that width."""

    def __init__(
        self, assembler: Assembler, stages: Sequence[SourceLayer], check: AgreementCheck, top: int
    ) -> None:
        self._assembler = assembler
        self._check = check
        self._top = top
        asked: Widths = defaultdict(lambda: top)
        self._widest = assembler.network(asked)
        self._asked = list(asked)
        self.parts = _by_cost(self._asked, stages)
        self.least = np.fromiter(check.estimates(self._widest), float)

    def run(self, *, lossless: bool) -> tuple[Network, Agreement]:
        """Narrow by the estimates. If the full check then finds more, try again with a lower aim."""
        check = self._check
        aim = 0 if lossless else check.aim * check.limit
        widths = None
        for _ in range(_ROUNDS if self.parts else 0):
            if self.least.max() > check.limit and self._widest_agreement.loss > check.limit:
                break
            widths = self._narrowed(np.maximum(aim, self.least), widths)
            network = self._assembler.network(widths)
            agreement = check.agreement(network)
            if agreement.loss <= check.limit:
                return network, agreement
            aim *= 0.95 * max(check.limit / agreement.loss, 0.75)
            self.least = np.fromiter(check.estimates(self._widest), float)
        return self._widest, self._widest_agreement

    @cached_property
    def _widest_agreement(self) -> Agreement:
        return self._check.agreement(self._widest)

    def _narrowed(self, allowed: Reals, failed: Widths | None) -> Widths:
        """Widths whose estimates are within `allowed`. If some have `failed`, it starts just above those."""

        @cache
        def keeps_at(bits: tuple[int, ...]) -> bool:
            network = self._assembler.network(dict(zip(self._asked, bits, strict=True)))
            losses = zip(self._check.estimates(network), allowed, strict=True)
            return all(loss <= most for loss, most in losses)

        def keeps(widths: Widths) -> bool:
            return keeps_at(tuple(widths.values()))

        def everywhere(bits: int) -> Widths:
            return dict.fromkeys(self._asked, min(bits, self._top))

        if failed:
            wider = {part: min(bits + 1, self._top) for part, bits in failed.items()}
            if keeps(wider):
                return self._each_narrowed(wider, keeps, strides=[1])
        bits = bisect_left(range(self._top), True, 2, key=lambda each: keeps(everywhere(each)))
        log.info("  %d bits everywhere keep the model's answers; narrowing each part", bits)
        # A spare bit in the cheap parts lets the costly ones, which go first, be narrower.
        widths = everywhere(bits + 1 if keeps(everywhere(bits + 1)) else bits)
        # Steps of two bits save attempts where a part needs far less than the others.
        return self._each_narrowed(widths, keeps, strides=[2, 1])

    def _each_narrowed(self, widths: Widths, keeps: Callable[[Widths], bool], strides: list[int]) -> Widths:
        for group in self.parts:
            fewest = 1 if group[0][0] == "inputs" else 2
            for stride in strides:
                while widths[group[0]] - stride >= fewest:
                    narrower = widths | dict.fromkeys(group, widths[group[0]] - stride)
                    if not keeps(narrower):
                        break
                    widths = narrower
        return widths


def _by_cost(parts: list[Part], stages: Sequence[SourceLayer]) -> list[list[Part]]:
    """Groups of parts to narrow, by how many products each touches. Deep models go kind by kind."""
    if len(parts) > _MOST_PARTS:
        kinds = ([part for part in parts if part[0] == kind] for kind in ("weights", "inputs", "values"))
        return list(filter(None, kinds))
    sizes = [*(int(np.count_nonzero(stage.weights)) for stage in stages), 0]
    order = sorted(parts, key=lambda part: (-sizes[part[1] + (part[0] == "values")], part[0] != "weights"))
    return [[part] for part in order]
