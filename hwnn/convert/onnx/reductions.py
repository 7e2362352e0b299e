"""The tracing rules of operators that combine a tensor's elements along axes, other than linearly.

Each is built from rectifiers, squares, steps or tables between weighted sums.
"""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np

from hwnn.convert.onnx.operators import OnnxNode, Rule, TracedTensor, shared
from hwnn.convert.simplification import StageChain, added, joined, maximum, multiplied, summed
from hwnn.convert.source import SIGMOID, SQUARE, SourceActivation, check_weights
from hwnn.train.arrays import Indices

_ROOT = SourceActivation("table", lambda sums: np.sqrt(np.maximum(sums, 0)))
_LOG_COSH = SourceActivation("table", lambda sums: np.logaddexp(sums / 2, -sums / 2))
# A log probability is never above 0, though its bounds may be.
_PROBABILITY = SourceActivation("table", lambda sums: np.exp(np.minimum(sums, 0)))


def _terms(node: OnnxNode) -> tuple[Indices, tuple[int, ...]]:
    """Return the indices of the elements that a node combines, a column per group, and its output's shape."""
    shape = node.operand.shape
    axes = np.ravel(node.constant(1, [])).tolist()
    if not node.proto.op_type.startswith("Reduce"):
        axes = [node.get("axis")]
    elif not axes and not node.get("noop_with_empty_axes"):
        axes = list(range(len(shape)))
    result = node.evaluate([np.ones(shape), *node.inputs[1:]])
    indices = np.moveaxis(np.arange(node.operand.size).reshape(shape), axes, range(len(axes)))
    return indices.reshape(math.prod(shape[axis] for axis in axes), -1), result.shape


def _norm(node: OnnxNode) -> TracedTensor:
    """ReduceL1, ReduceL2 or ReduceSumSquare."""
    operator = node.proto.op_type
    terms, shape = _terms(node)
    chain = node.operand.chain
    total = summed(chain.rectified(-1) if operator == "ReduceL1" else chain.through(SQUARE), terms)
    return TracedTensor(total.through(_ROOT) if operator == "ReduceL2" else total, shape)


def _minimum(first: StageChain, second: StageChain) -> StageChain:
    return maximum(first.scaled(-1), second.scaled(-1)).scaled(-1)


def _log_sum_exp(first: StageChain, second: StageChain) -> StageChain:
    """Return `log(exp(first) + exp(second))`, with no value as large as those exponentials."""
    return added(added(first, second).scaled(0.5), added(first, second, -1).through(_LOG_COSH))


def _tree(chain: StageChain, terms: Indices, combine: Callable[..., StageChain]) -> StageChain:
    """Reduce the elements in each column of `terms` by a tree that combines pairs."""
    while len(terms) > 1:
        half = len(terms) // 2
        first, second, odd = (chain.gathered(part.ravel()) for part in np.split(terms, [half, 2 * half]))
        chain = joined([combine(first, second), odd]) if odd.size else combine(first, second)
        terms = np.arange(chain.size).reshape(-1, terms.shape[1])
    return chain.gathered(terms.ravel())


def _pairwise(combine: Callable[..., StageChain]) -> Rule:
    def rule(node: OnnxNode) -> TracedTensor:
        terms, shape = _terms(node)
        return TracedTensor(_tree(node.operand.chain, terms, combine), shape)

    return rule


def _softmax(node: OnnxNode) -> TracedTensor:
    """Softmax or LogSoftmax."""
    terms, shape = _terms(node)
    scores = node.operand.chain
    places = np.argsort(terms.ravel())
    is_log = node.proto.op_type == "LogSoftmax"
    if len(terms) == 2 and not is_log:
        rivals = scores.gathered(terms[::-1].ravel()[places])
        return TracedTensor(added(scores, rivals, -1).through(SIGMOID), shape)
    totals = _tree(scores, terms, _log_sum_exp).gathered(places % terms.shape[1])
    logarithms = added(scores, totals, -1)
    return TracedTensor(logarithms if is_log else logarithms.through(_PROBABILITY), shape)


def _winning_index(node: OnnxNode) -> TracedTensor:
    """ArgMax. A step compares each pair of scores, and another finds the one that wins all its pairs."""
    terms, shape = _terms(node)
    count, groups = terms.shape
    scores = node.operand.chain
    if count == 1:
        return TracedTensor(scores.scaled(0), shape)
    check_weights((count * groups) ** 2 * count // 2)
    pairs = np.array(list(combinations(range(count), 2))).T
    wins_ties, loses_ties = pairs[::-1] if node.get("select_last_index") else pairs
    margins = added(scores.gathered(terms[wins_ties].ravel()), scores.gathered(terms[loses_ties].ravel()), -1)
    sides = np.eye(count)[wins_ties] - np.eye(count)[loses_ties]
    is_winner = margins.signs().weighted(np.kron(sides, np.eye(groups)), 2 - count).signs().scaled(0.5, 0.5)
    return TracedTensor(is_winner.weighted(np.kron(np.arange(count)[:, None], np.eye(groups))), shape)


REDUCTIONS: dict[str, Rule] = {
    **shared("ReduceL1 ReduceL2 ReduceSumSquare", _norm),
    "ReduceMax": _pairwise(maximum),
    "ReduceMin": _pairwise(_minimum),
    "ReduceProd": _pairwise(multiplied),
    "ReduceLogSumExp": _pairwise(_log_sum_exp),
}
# These serve where the model's answer is not just the class that they choose.
CHOICES_AS_VALUES: dict[str, Rule] = {**shared("Softmax LogSoftmax", _softmax), "ArgMax": _winning_index}
