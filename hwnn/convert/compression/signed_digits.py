"""Rounding weights to short sums of signed powers of two, by Optimal Brain Surgeon (Hassibi and Stork, 1993).

The least salient weight is rounded next, to as many digits as are worth their price, and all that are still
free compensate for its error. The network is trained again between rounds, as that holds only to first order.
"""

import math
from collections.abc import Sequence

import numpy as np

from hwnn.convert.compression.allocation import LATER_DIGIT_SHARE, adder_cells
from hwnn.convert.compression.least_squares import FloatChain
from hwnn.spec import Format
from hwnn.train.arrays import Indices, Mask, Reals

# The share of the free weights that each round fixes.
_ROUND_SHARES = 0.15, 0.2, 0.25, 0.33, 0.4, 0.5, 0.6, 1
# A round is repeated with more damping if it adds over `_TRUST` times the loss that the Hessian predicts.
_DAMPINGS = 1e-4, 1e-3, 1e-2, 1e-1
_TRUST = 2


def nearest_power_of_two(value: float) -> float:
    """Return the power of two, with the sign of `value`, that is nearest to it."""
    return math.copysign(math.ldexp(0.5, math.frexp(value * (4 / 3))[1]), value)


def cheapest_digits(value: float, stored: Format, digit_price: float) -> float:
    """Return the value of the format `stored` with the least squared error + `digit_price` * adders."""
    remainder = min(max(round(value / stored.step), stored.min_code), stored.max_code)
    code = 0
    adders = 1.0
    best = 0.0
    least = value**2
    while remainder:
        digit = int(nearest_power_of_two(remainder))
        code += digit
        remainder -= digit
        total = (value - code * stored.step) ** 2 + digit_price * adders
        if total < least and stored.min_code <= code <= stored.max_code:
            best = code * stored.step
            least = total
        adders += LATER_DIGIT_SHARE
    return best


def round_weights(
    chain: FloatChain, anchors: Mask, formats: Sequence[Format], bits: Sequence[Reals], price: float
) -> None:
    """Round the weights of each layer into its one of `formats`. Its inputs have the widths in `bits`.

    The `anchors` keep all the digits that their format has room for.
    """
    stored = [each for each, layer in zip(formats, chain.matrices, strict=True) for _ in range(layer.size)]
    prices = price * adder_cells(np.concatenate([np.append(each, 0) for each in bits]))[chain.sources]
    for index in np.flatnonzero(anchors):
        chain.parameters[index] = cheapest_digits(chain.parameters[index], stored[index], 0)
    is_bias = ~chain.is_weight & (chain.curvatures(chain.linearise()) > 0)
    is_free = chain.is_weight & (chain.parameters != 0) & ~anchors
    for share in *_ROUND_SHARES, 0:
        for block in chain.blocks(is_free | is_bias):
            hessian, scales = chain.step(block, chain.linearise())
            count = math.ceil(share * is_free[block].sum())
            start = chain.parameters[block]
            before = chain.loss()
            for damping in _DAMPINGS:
                chain.parameters[block] = start
                damped = hessian + np.diag(damping * scales)
                rounded = _round_block(chain, block, damped, count, stored, prices)
                change = chain.parameters[block] - start
                if chain.loss() - before <= _TRUST * (change @ damped @ change):
                    break
            is_free[rounded] = False


def _round_block(
    chain: FloatChain, block: Indices, hessian: Reals, count: int, stored: Sequence[Format], prices: Reals
) -> Indices:
    """Round `count` weights of a `block`, and return their indices.

    Fixing a weight takes its column out of the inverse Hessian, which is a step of a pivoted Cholesky
    factorisation. Only the diagonal is kept up to date, and a column is computed when it is needed.
    """
    inverse = np.linalg.inv(hessian)
    variances = inverse.diagonal().copy()
    floors = 1 / hessian.diagonal()
    factor = np.empty((count, len(block)))
    values = chain.parameters[block]
    is_fixed = np.zeros(len(block), bool)
    barred = np.where(chain.is_weight[block], 0, np.inf)
    for done in range(count):
        pivot = int(np.argmin(values**2 / variances + barred))
        index = block[pivot]
        variance = variances[pivot]
        rounded = cheapest_digits(float(values[pivot]), stored[index], float(prices[index] * variance))
        column = inverse[pivot] - factor[:done, pivot] @ factor[:done]
        column[is_fixed] = 0
        values += column * ((rounded - values[pivot]) / variance)
        values[pivot] = rounded
        is_fixed[pivot] = True
        barred[pivot] = np.inf
        factor[done] = column / math.sqrt(variance)
        variances = np.maximum(variances - factor[done] ** 2, floors)
    chain.parameters[block] = values
    return block[is_fixed]
