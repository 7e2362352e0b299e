"""Fitted scikit-learn estimators and pipelines."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.convert.simplification import StageChain
from hwnn.convert.source import RELU, SIGMOID, TANH, Reals, SourceModel
from hwnn.data import number_name
from hwnn.errors import HwnnError, at

_CURVES = {"relu": RELU, "logistic": SIGMOID, "tanh": TANH}
_SUPPORTED = (
    "use StandardScaler, MinMaxScaler, MaxAbsScaler or RobustScaler, "
    "then MLPClassifier, MLPRegressor, Perceptron or another linear model"
)


def read_estimator(model: Any) -> SourceModel:
    *scalers, last = steps = _steps(model)
    for step in steps:
        if not hasattr(step, "n_features_in_"):
            raise HwnnError(f"its {type(step).__name__} is not fitted; call fit first")
    chain = StageChain.start(steps[0].n_features_in_)
    for step in steps:
        with at(type(step).__name__):
            chain = _scaled(chain, step) if step in scalers else _predicted(chain, step)
    labels = last.classes_.tolist() if hasattr(last, "classes_") else None
    classes = labels and tuple(number_name(each) if isinstance(each, float) else str(each) for each in labels)
    names = tuple(getattr(steps[0], "feature_names_in_", ())) or None
    return SourceModel(chain.stages, partial(_predict, model, labels), bool(classes), classes, names)


def _steps(model: Any) -> list[Any]:
    model = getattr(model, "best_estimator_", model)
    if not hasattr(model, "steps"):
        return [model]
    return [inner for _, step in model.steps if step not in (None, "passthrough") for inner in _steps(step)]


def _scaled(chain: StageChain, scaler: Any) -> StageChain:
    match type(scaler).__name__:
        case "StandardScaler":
            centre, spread, ends = scaler.mean_ if scaler.with_mean else None, scaler.scale_, None
        case "RobustScaler":
            centre, spread, ends = scaler.center_, scaler.scale_, None
        case "MaxAbsScaler":
            centre, spread, ends = None, scaler.scale_, (-1, 1)
        case "MinMaxScaler":
            centre, spread, ends = -scaler.min_ / scaler.scale_, 1 / scaler.scale_, scaler.feature_range
        case _:
            raise HwnnError(f"this step is not supported; {_SUPPORTED}")
    chain = chain.scaled(1, 0 if centre is None else -centre).scaled(1 if spread is None else 1 / spread)
    return chain.clipped(*ends) if ends and getattr(scaler, "clip", False) else chain


def _predicted(chain: StageChain, estimator: Any) -> StageChain:
    if hasattr(estimator, "coefs_"):
        if estimator.out_activation_ == "exp" or (
            estimator.out_activation_ == "logistic" and estimator.n_outputs_ > 1
        ):
            raise HwnnError(
                "multilabel and Poisson outputs are not supported; fit one class a row, or values"
            )
        for index, layer in enumerate(zip(estimator.coefs_, estimator.intercepts_, strict=True)):
            if index and estimator.activation != "identity":
                chain = chain.through(_CURVES[estimator.activation])
            chain = chain.weighted(*layer)
        return chain
    # Support-vector classifiers vote in pairs, and generalised linear models have a link function.
    if (
        not hasattr(estimator, "coef_")
        or hasattr(estimator, "support_")
        or "_glm" in type(estimator).__module__
    ):
        raise HwnnError(f"this estimator is not supported; {_SUPPORTED}")
    weights = estimator.coef_.toarray() if hasattr(estimator.coef_, "toarray") else estimator.coef_
    return chain.weighted(np.atleast_2d(weights).T, estimator.intercept_)


def _predict(model: Any, labels: list[Any] | None, rows: Reals) -> NDArray[Any]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        answers = np.asarray(model.predict(rows))
    if labels is None:
        return answers.reshape(len(rows), -1)
    places = {label: place for place, label in enumerate(labels)}
    return np.array([places[each] for each in answers.tolist()])
