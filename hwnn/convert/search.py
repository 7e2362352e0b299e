"""The narrowest widths at which a network still answers as the source model does."""

import logging
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from hwnn.convert.agreement import Agreement, Check
from hwnn.convert.assembly import Assembler, Part
from hwnn.convert.stages import Reals, Stage
from hwnn.spec import Network

log = logging.getLogger(__name__)

# Wider sums are far slower to compute, so the search passes the usual width only if that loses too much.
USUAL_WIDTH = 16
WIDEST = 24
_MOST_PARTS = 12
_ROUNDS = 5

Widths = dict[Part, int]


def narrowest(
    assembler: Assembler, stages: Sequence[Stage], check: Check, *, lossless: bool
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

    def __init__(self, assembler: Assembler, stages: Sequence[Stage], check: Check, top: int) -> None:
        self._assembler = assembler
        self._check = check
        self._top = top
        asked: Widths = defaultdict(lambda: top)
        self._widest = assembler.network(asked)
        self._asked = list(asked)
        self.parts = _by_cost(self._asked, stages)
        self.least = check.estimates(self._widest)
        self._estimated = {tuple(asked.values()): self.least}

    def run(self, *, lossless: bool) -> tuple[Network, Agreement]:
        """Narrow by the estimates. If the full check then finds more, try again with a lower aim."""
        check = self._check
        aim = 0 if lossless else check.aim * check.limit
        fallback = None
        if not self.parts or self.least[0] > check.limit:
            return self._widest, check.agreement(self._widest)
        for _ in range(_ROUNDS):
            network = self._assembler.network(self._narrowed(np.maximum(aim, self.least)))
            agreement = check.agreement(network)
            if agreement.loss <= check.limit:
                return network, agreement
            fallback = fallback or check.agreement(self._widest)
            if fallback.loss > check.limit:
                break
            aim *= 0.95 * max(check.limit / agreement.loss, 0.75)
            self._estimated.clear()
            self.least = check.estimates(self._widest)
        return self._widest, fallback or agreement

    def _estimates(self, widths: Widths) -> Reals:
        key = tuple(widths.values())
        if key not in self._estimated:
            self._estimated[key] = self._check.estimates(self._assembler.network(widths))
        return self._estimated[key]

    def _narrowed(self, allowed: Reals) -> Widths:
        def keeps(widths: Widths) -> bool:
            return bool((self._estimates(widths) <= allowed).all())

        def everywhere(bits: int) -> Widths:
            return dict.fromkeys(self._asked, min(bits, self._top))

        bits = bisect_left(range(self._top), True, 2, key=lambda each: keeps(everywhere(each)))
        log.info("  %d bits everywhere keep the model's answers; narrowing each part", bits)
        # A spare bit in the cheap parts lets the costly ones, which go first, be narrower.
        widths = everywhere(bits + 1 if keeps(everywhere(bits + 1)) else bits)
        for group in self.parts:
            fewest = 1 if group[0][0] == "inputs" else 2
            # Steps of two bits save attempts where a part needs far less than the others.
            for stride in 2, 1:
                while widths[group[0]] - stride >= fewest:
                    narrower = widths | dict.fromkeys(group, widths[group[0]] - stride)
                    if not keeps(narrower):
                        break
                    widths = narrower
        return widths


def _by_cost(parts: list[Part], stages: Sequence[Stage]) -> list[list[Part]]:
    """Groups of parts to narrow, by how many products each touches. Deep models go kind by kind."""
    if len(parts) > _MOST_PARTS:
        kinds = ([part for part in parts if part[0] == kind] for kind in ("weights", "inputs", "values"))
        return list(filter(None, kinds))
    sizes = [*(int(np.count_nonzero(stage.weights)) for stage in stages), 0]
    order = sorted(parts, key=lambda part: (-sizes[part[1] + (part[0] == "values")], part[0] != "weights"))
    return [[part] for part in order]
