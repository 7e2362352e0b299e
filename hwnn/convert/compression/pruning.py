"""Pruning by a logarithmic penalty on each weight and on each neuron's outgoing weights, with retraining.

Each step replaces the logarithms by parabolas that touch them (iteratively reweighted least squares). That
drives to zero whatever the other weights can compensate for at less than the price of its cells.
"""

import numpy as np

from hwnn.convert.compression.allocation import TYPICAL_ADDERS, WidthAllocator, activation_cells, adder_cells
from hwnn.convert.compression.least_squares import FloatChain, Linearisation
from hwnn.train.arrays import Reals

# With these factors, a weight or a neuron goes about when removing it costs less loss than its cells' price.
_WEIGHT_PENALTY = 0.3
_NEURON_PENALTY = 0.6
# A weight has reached zero once removing it, with no compensation, costs this share of its price.
_NEGLIGIBLE = 0.05


def prune(chain: FloatChain, allocator: WidthAllocator, price: float, steps: int) -> None:
    """Train `chain` for so many `steps`, and zero the weights that are not worth their cells' `price`."""
    for remaining in reversed(range(steps + 1)):
        state = chain.linearise()
        _, formats = allocator.inputs(chain, state, price)
        bits = [np.array([each.width for each in formats]), *allocator.neurons(chain, state, price).bits]
        cells = adder_cells(np.concatenate([np.append(each, 0) for each in bits[:-1]]))[chain.sources]
        curvatures = chain.curvatures(state)
        is_negligible = curvatures * chain.parameters**2 < _NEGLIGIBLE * price * cells
        chain.parameters[chain.is_weight & is_negligible] = 0
        if not remaining:
            break
        is_live = chain.is_weight & ~is_negligible
        penalties = _neuron_penalties(chain, state, np.where(is_live, cells, 0), bits)
        penalties[is_live] += _WEIGHT_PENALTY * cells[is_live] / chain.parameters[is_live] ** 2
        # A smaller weight passes on less of its input's rounding noise.
        value_steps = [np.append(span / 2**width, 0) for span, width in zip(state.spans, bits, strict=True)]
        variances = np.concatenate(value_steps)[chain.sources] ** 2 / 12
        noise = variances * np.square(state.deltas).sum(axis=1)[chain.neurons]
        is_free = np.where(chain.is_weight, is_live, curvatures > 0) & ~chain.anchors(curvatures)
        for block in chain.blocks(is_free):
            chain.step(block, chain.linearise(), (price * penalties + noise)[block])


def _neuron_penalties(chain: FloatChain, state: Linearisation, cells: Reals, bits: list[Reals]) -> Reals:
    """Return the factor on each weight's square that stands for the `cells` of the neuron that it reads."""
    penalties = np.zeros(len(cells))
    importances = chain.by_layer(np.square(state.deltas).sum(axis=1, dtype=float)[chain.neurons])
    for index, incoming in enumerate(chain.by_layer(cells)[:-1]):
        neuron_cells = TYPICAL_ADDERS * incoming.sum(axis=1)
        neuron_cells += activation_cells(chain.activations[index], bits[index + 1])
        importance = importances[index + 1][:, :-1]
        norms = (importance * chain.matrices[index + 1][:, :-1] ** 2).sum(axis=0)
        norms[norms == 0] = np.inf
        chain.by_layer(penalties)[index + 1][:, :-1] = _NEURON_PENALTY * neuron_cells * importance / norms
    return penalties
