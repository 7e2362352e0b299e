"""Reading a fitted scikit-learn estimator or pipeline.

Estimators are recognised by their attributes and class names, so scikit-learn itself is never imported.
"""

import warnings
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.convert.simplification import StageChain
from hwnn.convert.source import RELU, SIGMOID, TANH, SourceModel
from hwnn.data import number_name
from hwnn.errors import HwnnError, at
from hwnn.train.arrays import Reals

_ACTIVATIONS = {"relu": RELU, "logistic": SIGMOID, "tanh": TANH}
_SUPPORTED = (
    "use StandardScaler, MinMaxScaler, MaxAbsScaler or RobustScaler, "
    "then MLPClassifier, MLPRegressor, Perceptron or another linear model"
)


def read_estimator(model: Any) -> SourceModel:
    """Read any number of scalers followed by a multilayer perceptron or a linear model."""
    steps = _steps(model)
    *scalers, last = steps
    for step in steps:
        if not hasattr(step, "n_features_in_"):
            raise HwnnError(f"its {type(step).__name__} is not fitted; call fit first")
    chain = StageChain.start(steps[0].n_features_in_)
    for step in steps:
        with at(type(step).__name__):
            chain = _apply_scaler(chain, step) if step in scalers else _apply_estimator(chain, step)
    labels = last.classes_.tolist() if hasattr(last, "classes_") else None
    classes = labels and tuple(number_name(c) if isinstance(c, float) else str(c) for c in labels)
    names = tuple(getattr(steps[0], "feature_names_in_", ())) or None
    return SourceModel(chain.stages, partial(_predict, model, labels), bool(classes), classes, names)


def _steps(model: Any) -> list[Any]:
    """Flatten nested pipelines and parameter searches into their steps."""
    model = getattr(model, "best_estimator_", model)
    if not hasattr(model, "steps"):
        return [model]
    return [inner for _, step in model.steps if step not in (None, "passthrough") for inner in _steps(step)]


def _apply_scaler(chain: StageChain, scaler: Any) -> StageChain:
    bounds = None
    match type(scaler).__name__:
        case "StandardScaler":
            centre = scaler.mean_ if scaler.with_mean else None
            spread = scaler.scale_
        case "RobustScaler":
            centre = scaler.center_
            spread = scaler.scale_
        case "MaxAbsScaler":
            centre = None
            spread = scaler.scale_
            bounds = -1, 1
        case "MinMaxScaler":
            centre = -scaler.min_ / scaler.scale_
            spread = 1 / scaler.scale_
            bounds = scaler.feature_range
        case _:
            raise HwnnError(f"this step is not supported; {_SUPPORTED}")
    chain = chain.scaled(1, 0 if centre is None else -centre).scaled(1 if spread is None else 1 / spread)
    return chain.clipped(*bounds) if bounds and getattr(scaler, "clip", False) else chain


def _apply_estimator(chain: StageChain, estimator: Any) -> StageChain:
    if hasattr(estimator, "coefs_"):
        is_multilabel = estimator.out_activation_ == "logistic" and estimator.n_outputs_ > 1
        if is_multilabel or estimator.out_activation_ == "exp":
            raise HwnnError(
                "multilabel and Poisson outputs are not supported; fit one class per row, or values"
            )
        for index, layer in enumerate(zip(estimator.coefs_, estimator.intercepts_, strict=True)):
            if index and estimator.activation != "identity":
                chain = chain.through(_ACTIVATIONS[estimator.activation])
            chain = chain.weighted(*layer)
        return chain
    # Support-vector classifiers vote in pairs, and generalised linear models have a link function.
    is_nonlinear = hasattr(estimator, "support_") or "_glm" in type(estimator).__module__
    if is_nonlinear or not hasattr(estimator, "coef_"):
        raise HwnnError(f"this estimator is not supported; {_SUPPORTED}")
    weights = estimator.coef_.toarray() if hasattr(estimator.coef_, "toarray") else estimator.coef_
    return chain.weighted(np.atleast_2d(weights).T, estimator.intercept_)


def _predict(model: Any, labels: list[Any] | None, rows: Reals) -> NDArray[Any]:
    """Run the estimator itself. Returns rows of values, or indices among the class `labels`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        answers = np.asarray(model.predict(rows))
    if labels is None:
        return answers.reshape(len(rows), -1)
    indices = {label: index for index, label in enumerate(labels)}
    return np.array([indices[answer] for answer in answers.tolist()])
