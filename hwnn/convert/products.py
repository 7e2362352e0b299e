"""Balancing the factors of products, which stages hold as differences of squares.

`(a + b)**2 - (a - b)**2` loses a bit for each doubling of one factor over the other, as with millivolts times
amperes. Their sizes are known only once there are rows. `a * k` and `b / k` then take their places.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from hwnn.convert.source import SQUARE, SourceStage, is_convolutional, run, unmixed
from hwnn.train.arrays import Reals

# Factors whose sizes are closer than this ratio are left as they are.
_MIN_RATIO = 2


def with_balanced_products(stages: Sequence[SourceStage], rows: Reals) -> list[SourceStage]:
    """Return stages that compute the same, and in which two factors are of similar size on the `rows`."""
    stages = list(stages)
    for index, stage in enumerate(stages[:-1]):
        following = stages[index + 1]
        if (
            stage.activation is None
            or stage.elementwise
            or following.elementwise
            or is_convolutional([stage])
        ):
            continue
        activations = unmixed(stage.activation, len(stage.bias))
        squares = [neuron for neuron, activation in enumerate(activations) if activation is SQUARE]
        if not squares:
            continue
        sums = stage.sums(run(stages[:index], rows))
        terms = np.vstack([stage.weights, stage.bias])
        for first, second, gain in _unbalanced_pairs(squares, sums, following.weights):
            a = (terms[:, first] + terms[:, second]) / 2 * gain
            b = (terms[:, first] - terms[:, second]) / 2 / gain
            terms[:, first] = a + b
            terms[:, second] = a - b
        stages[index] = replace(stage, weights=terms[:-1], bias=terms[-1])
    return stages


def _unbalanced_pairs(squares: Sequence[int], sums: Reals, uses: Reals) -> Iterator[tuple[int, int, float]]:
    """Yield neurons of which only the difference of the squares is used, and the gain that balances them.

    `uses` has a row of the next stage's weights for each neuron.
    """
    unpaired: dict[tuple[float, ...], list[int]] = defaultdict(list)
    for neuron in squares:
        weights = uses[neuron].astype(np.float32)
        candidates = unpaired[tuple(-weights)]
        a = np.linalg.norm(sums[:, [neuron]] + sums[:, candidates], axis=0)
        b = np.linalg.norm(sums[:, [neuron]] - sums[:, candidates], axis=0)
        # A factor that is 0 on all the rows shows no size.
        ratios = np.divide(b, a, out=np.ones_like(a), where=(a > 0) & (b > 0))
        imbalances = np.maximum(ratios, 1 / ratios)
        if imbalances.max(initial=1) < _MIN_RATIO:
            unpaired[tuple(weights)].append(neuron)
        else:
            worst = int(imbalances.argmax())
            yield neuron, candidates.pop(worst), float(np.sqrt(ratios[worst]))
