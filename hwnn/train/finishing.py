"""Giving a trained network the ports that the user asked for, and scoring it again in that form."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler import compile_network, logic_cells
from hwnn.model import Model, Prediction, encode_fields, to_values
from hwnn.spec import Network, Neurons, code_limits
from hwnn.train.arrays import Reals, Rows
from hwnn.train.boards import BoardTarget
from hwnn.train.dataset import Dataset
from hwnn.train.evaluation import METRICS
from hwnn.train.raw_numbers import Accepts, Wires
from hwnn.train.result import TrainingResult, measure

_COMPARED_ROWS = 10_000
# On the training rows, accuracy may fall by this much, and an error may grow by this share.
_ACCURACY_TOLERANCE = 0.002
_ERROR_TOLERANCE = 0.003
# A score on few rows can hold by luck, so the classes themselves must mostly stay too.
_MAX_CHANGED_SHARE = 0.03
# An error below this share of the constant answer's is too small to compare.
_NEGLIGIBLE_SHARE = 1e-3
_MAX_ATTEMPTS = 3


def with_wires(
    result: TrainingResult,
    dataset: Dataset,
    wires: Wires,
    target: BoardTarget | None = None,
    remeasure: Callable[[Network], TrainingResult] | None = None,
) -> TrainingResult:
    """Return `result` for its network with these `wires`, fitted to the `target` again.

    Only the training rows decide on a precision. `remeasure` scores a network, if `measure` cannot.
    """
    if not (result.passed and wires.are_changed):
        return result

    def area_time_on_board(network: Network) -> float:
        fit = target.fit(network) if target else None
        return fit.resources.cells * fit.interval if fit else math.inf

    accepts = _accuracy_test(result, dataset)
    network = wires.apply(result.network, dataset.fields, accepts, area_time_on_board if target else None)
    board = target.fit(network) if target else None
    if target and not board:
        raise HwnnError(
            f"with these ports, the network no longer fits {target.name}: {target.reason}; "
            "give a narrower --input-format, or a smaller --hidden"
        )
    if remeasure:
        final = remeasure(network)
    else:  # Its own answers stand in for the float network's, whose score is known already.
        final = measure(network, dataset, _answers(network, dataset, dataset.scored))
    saturation = list(final.saturation)
    # The layer that scales the inputs clamps their outliers, as the sender would have.
    if network.layers[1:2] == result.network.layers[:1]:
        saturation[1] = saturation[1]._replace(clamped=_clamped_by_gains(network, dataset))
    float_score = f"float_{result.figure}"
    kept = {name: getattr(result, name) for name in (float_score, "converged")}
    return replace(final, board=board, saturation=tuple(saturation), **kept)


def within_budget(
    train: Callable[[int], TrainingResult], dataset: Dataset, wires: Wires, max_cells: int
) -> TrainingResult:
    """Return `train(cells)` with these `wires`, for a number of cells that leaves room for them."""
    if not wires.are_changed:
        return train(max_cells)
    budget = max_cells
    for _ in range(_MAX_ATTEMPTS):
        trained = train(budget)
        result = with_wires(trained, dataset, wires)
        cells = combinational_cells(result.network)
        if cells <= max_cells or not result.passed:
            return replace(result, cells=cells)
        # A smaller network also takes fewer of the inputs, so their scaling shrinks with it.
        budget = int(0.9 * (trained.cells or budget) * max_cells / cells)
    raise over_budget_error(cells, max_cells)


def combinational_cells(network: Network) -> int:
    """Return the logic cells that `max_cells` counts."""
    return logic_cells(compile_network(network, Architecture(stages=0)))


def over_budget_error(cells: int, max_cells: int) -> HwnnError:
    """Return the error for a network that its ports take past `max_cells`."""
    return HwnnError(
        f"with its scaling and scores, the network takes {cells:,} cells, and --max-cells is {max_cells:,}; "
        "raise that, or give a narrower --input-format"
    )


def _accuracy_test(result: TrainingResult, dataset: Dataset) -> Accepts:
    """A test of whether a network does about as well as `result`'s on the training rows."""
    rows = dataset.training[:: len(dataset.training) // _COMPARED_ROWS + 1]
    original = _answers(result.network, dataset, rows)
    score = dataset.score(original, rows)
    is_error = result.figure in ("rmse", "distance")

    def accepts(network: Network) -> bool:
        answers = _answers(network, dataset, rows)
        if METRICS[result.figure].task == "values":
            # Each label has units of its own.
            truth = dataset.truth[rows]
            errors = [np.sqrt(np.square(each - truth).mean(axis=0)) for each in (answers, original)]
            allowed = (1 + _ERROR_TOLERANCE) * errors[1] + _NEGLIGIBLE_SHARE * truth.std(axis=0)
            return bool((errors[0] <= allowed).all())
        if (answers != original).any(axis=1).mean() > _MAX_CHANGED_SHARE:
            return False
        if is_error:
            return dataset.score(answers, rows) <= (1 + _ERROR_TOLERANCE) * score
        return dataset.score(answers, rows) >= score - _ACCURACY_TOLERANCE

    return accepts


def _answers(network: Network, dataset: Dataset, rows: Rows) -> Reals:
    codes, _ = encode_fields(network, dataset.fields)
    model = Model(network)
    outputs = model(codes[: rows.max() + 1])[rows] if network.has_state else model(codes[rows])
    return Prediction(network, outputs).values


def _clamped_by_gains(network: Network, dataset: Dataset) -> int:
    """How many of the scored values the first layer, which has a gain per input, clamps."""
    layer = network.layers[0]
    assert isinstance(layer, Neurons)
    codes, _ = encode_fields(network, dataset.fields)
    gains = np.resize(np.sum(layer.weights, axis=1), network.inputs)
    values = to_values(codes[dataset.scored], network.input_formats) * gains
    values += np.resize(np.array(layer.bias), network.inputs)
    steps = np.array([fmt.step for fmt in network.formats[1]])
    low, high = code_limits(network.formats[1])
    return int(((values / steps < low - 0.5) | (values / steps >= high + 0.5)).sum())
