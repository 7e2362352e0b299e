"""The search for the highest price of a cell at which the retrained network keeps the source's answers."""

import logging
import math
from collections.abc import Callable, Sequence

import numpy as np

from hwnn.convert.agreement import Agreement, AgreementCheck, LargestError
from hwnn.convert.calibration import FEW_ROWS, Samples
from hwnn.convert.compression.allocation import estimated_cells
from hwnn.convert.compression.student import CompressedNetwork
from hwnn.convert.compression.targets import HeldOutRows, class_targets, last_sums, split_rows, value_targets
from hwnn.convert.result import PARALLEL_WEIGHTS
from hwnn.convert.source import SourceQuantiser, SourceStage, is_convolutional
from hwnn.data import note
from hwnn.spec import Dense, Network
from hwnn.train.arrays import Reals
from hwnn.train.evaluation import nonzero_weights

log = logging.getLogger(__name__)

TRIALS = 7
ROWS_PER_WEIGHT = 8
MIN_ROWS = 4000
HELD_OUT_BLENDS = 20_000
# The shares of the allowed loss that the search aims at, which leave a margin for unseen rows.
_CLASS_AIM = 0.7
_VALUE_AIM = 0.9
# The share of the allowed loss that a classifier may show on the rows that chose nothing.
_CLASS_MARGIN = 0.85
# At a price of 1, rounding adds a loss of about this much per weight.
_LOSS_PER_WEIGHT = 8
_MAX_PRICE_FACTOR = 8
# The search ends when the price would change by less than this factor.
_MIN_PRICE_FACTOR = 1.15
# The share of the estimated cells that retraining must save. The estimate overrates the plain import.
_MIN_SAVING = 0.12


def compressed(
    plain: Network,
    stages: Sequence[SourceStage],
    samples: Samples,
    check: AgreementCheck,
    extremes: Reals,
    rng: np.random.Generator,
) -> tuple[Network, Agreement] | None:
    """Return a version of the `plain` import with a smaller parallel core, and its agreement.

    `extremes` are rows that drive each of the source's neurons to its limits. Returns None if the network
    does not suit, or no smaller one passes the `check`.
    """
    if not (check.limit and _suits(plain, stages, samples)):
        return None
    weights = nonzero_weights(plain)
    count = max(ROWS_PER_WEIGHT * weights, MIN_ROWS)
    extremes = samples.nearest_valid(extremes)
    held_out: list[HeldOutRows] = []
    if isinstance(check, LargestError):
        targets = value_targets(plain, stages, samples, check, extremes, count, rng)
        aim = _VALUE_AIM * check.limit
    else:
        training, others = split_rows(samples)
        if not len(others):
            return None
        targets = class_targets(plain, stages, samples, training, extremes, count, rng)
        held_out = [HeldOutRows(stages, samples, others, HELD_OUT_BLENDS, rng) for _ in range(2)]
        aim = check.limit

    def excess(network: Network) -> float:
        """Return the largest ratio of a loss to what it may be."""
        ratios = [loss / aim for loss in check.estimates(network)]
        return max(ratios + [rows.loss(network) / (_CLASS_AIM * check.limit) for rows in held_out[:1]])

    student = CompressedNetwork(plain, stages, samples, targets)
    price = targets.loss(last_sums(plain, samples, targets.rows)) / (_LOSS_PER_WEIGHT * weights)
    for network in sorted(_accepted(student, price, excess), key=estimated_cells):
        if estimated_cells(network) > (1 - _MIN_SAVING) * estimated_cells(plain):
            break
        if all(rows.loss(network) <= _CLASS_MARGIN * check.limit for rows in held_out[1:]):
            agreement = check.agreement(network)
            if agreement.loss <= check.limit:
                note(
                    "Retrained for a smaller parallel core. "
                    "A folded or loadable one is usually smaller with --no-fine-tune."
                )
                return network, agreement
    return None


def _suits(plain: Network, stages: Sequence[SourceStage], samples: Samples) -> bool:
    """Whether `plain` is a small chain of dense layers with no quantiser, and rows can judge a new one."""
    layers = [layer for layer in plain.layers if isinstance(layer, Dense)]
    is_chain = not is_convolutional(stages) and len(layers) == len(plain.layers) - bool(plain.classes)
    if not is_chain or any(isinstance(stage.activation, SourceQuantiser) for stage in stages):
        return False
    # A classifier is trained near its rows, so they must show where new ones will lie.
    if plain.classes and (samples.synthetic or len(samples.rows) < FEW_ROWS):
        return False
    # A larger network's core will be folded, and that costs the same whatever the weights are.
    return 0 < nonzero_weights(plain) <= PARALLEL_WEIGHTS


def _accepted(student: CompressedNetwork, price: float, excess: Callable[[Network], float]) -> list[Network]:
    """Try prices from this one on, and return the networks whose `excess` is at most 1."""
    accepted = []
    low = 0.0
    high = math.inf
    for _ in range(TRIALS if price else 0):
        network = student.network(price)
        ratio = excess(network)
        log.info("  retrained with %d weights: %.2f of the loss aimed at", nonzero_weights(network), ratio)
        if ratio <= 1:
            accepted.append(network)
            low = price
        else:
            high = price
        if high < low * _MIN_PRICE_FACTOR**2:
            break
        # Errors grow as the square root of the price.
        factor = float(np.clip(max(ratio, 0.1) ** -2, 1 / _MAX_PRICE_FACTOR, _MAX_PRICE_FACTOR))
        if ratio <= 1 and factor < _MIN_PRICE_FACTOR:
            break
        price = float(np.clip(price * factor, low * _MIN_PRICE_FACTOR, high / _MIN_PRICE_FACTOR))
    return accepted
