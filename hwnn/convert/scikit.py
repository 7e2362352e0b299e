"""Reading a fitted scikit-learn estimator or pipeline through skl2onnx, which needs the extra `sklearn`.

The check compares with the estimator's own `predict`, so it also covers the export.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import UnionType
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType, StringTensorType
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Perceptron
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, OneHotEncoder

from hwnn.convert.frameworks import exporter_errors
from hwnn.convert.onnx import read_dense_onnx
from hwnn.convert.source import FLOAT64_NOISE, SourceModel
from hwnn.data import number_name
from hwnn.errors import HwnnError
from hwnn.spec import Column
from hwnn.train.arrays import Reals


def read_estimator(model: Any) -> SourceModel:
    """Read a multilayer perceptron or a linear model, alone or after a pipeline's transformers."""
    exported = _exportable(copy.deepcopy(model))
    steps = [step for _, step in exported.steps] if isinstance(exported, Pipeline) else [exported]
    for step in steps:
        if not hasattr(step, "n_features_in_"):
            raise HwnnError(f"its {type(step).__name__} is not fitted; call fit first")
    first = steps[0]
    last = steps[-1]
    while isinstance(last, Pipeline):
        last = last[-1]
    if hasattr(last, "support_") or not (hasattr(last, "coefs_") or hasattr(last, "coef_")):
        raise HwnnError(
            f"{type(last).__name__}: this estimator is not supported; "
            "use MLPClassifier, MLPRegressor, Perceptron or another linear model"
        )
    names = tuple(map(str, getattr(first, "feature_names_in_", ())))
    texts = _typed_columns(first, str)
    count = first.n_features_in_
    is_split = bool(texts) or isinstance(_first_step(first), ColumnTransformer)
    inputs = [f"x{index}" for index in range(count)] if is_split else []

    def export(number_type: Any) -> Any:
        types = [
            (name, (StringTensorType if i in texts else number_type)([None, 1]))
            for i, name in enumerate(inputs)
        ]
        return convert_sklearn(exported, initial_types=types or [("x", number_type([None, count]))])

    with exporter_errors("skl2onnx cannot export it"):
        try:
            graph = export(DoubleTensorType)
            is_double = True
        except (NotImplementedError, RuntimeError):  # A few estimators have only a float32 form.
            graph = export(FloatTensorType)
            is_double = False
    # The label comes first, and then its probabilities.
    source = read_dense_onnx(graph, [graph.graph.output[0].name])

    own = source.columns or (Column(),) * source.inputs
    if is_split and count > 1:  # The reader leaves out the inputs that the model does not use.
        kept = {name for node in graph.graph.node for name in node.input}
        found = iter(own)
        own = tuple(next(found) if name in kept else Column(ignore=True) for name in inputs)
    columns = tuple(
        msgspec.structs.replace(each, name=name)
        for each, name in zip(own, names or [None] * count, strict=True)
    )
    encodes = source.columns is not None or source.inputs < count
    labels = last.classes_.tolist() if hasattr(last, "classes_") else None
    flags = _typed_columns(first, bool | np.bool_)
    spelled = tuple(_with_booleans(each) if index in flags else each for index, each in enumerate(columns))
    return replace(
        source,
        run=partial(_predict, model, labels, columns, texts, source),
        classes=labels and tuple(number_name(c) if isinstance(c, float) else str(c) for c in labels),
        input_names=None if encodes else names or None,
        columns=spelled if encodes else None,
        epsilon=FLOAT64_NOISE if is_double else source.epsilon,
    )


def _with_booleans(column: Column) -> Column:
    """Return `column` with the categories False and True, which skl2onnx writes as 0 and 1."""
    words = column.categories and tuple(str(word == "1") for word in column.categories)
    return msgspec.structs.replace(column, categories=words)


def _exportable(step: Any) -> Any:
    """Return a copied `step`, changed into an equivalent that skl2onnx exports faithfully."""
    step = getattr(step, "best_estimator_", step)
    _check_options(step)
    if isinstance(step, Pipeline):
        parts = [(name, _exportable(part)) for name, part in step.steps if part not in (None, "passthrough")]
        return Pipeline(parts) if parts else "passthrough"
    if isinstance(step, ColumnTransformer) and hasattr(step, "transformers_"):
        inputs = step._transformer_to_input_indices
        step.transformers_ = [(name, _exportable(part), inputs[name]) for name, part, _ in step.transformers_]
    elif isinstance(step, SimpleImputer) and _typed_columns(step, str):
        step.missing_values = ""  # A tensor of text cannot hold NaN.
    elif isinstance(step, MaxAbsScaler) and getattr(step, "clip", False) and hasattr(step, "scale_"):
        names = getattr(step, "feature_names_in_", None)
        step = MinMaxScaler((-1, 1), clip=True).fit([-step.scale_, step.scale_])  # This one keeps its clip.
        if names is not None:
            step.feature_names_in_ = names
    elif isinstance(step, MLPClassifier | MLPRegressor):  # skl2onnx does not know a subclass.
        step.__class__ = MLPClassifier if isinstance(step, MLPClassifier) else MLPRegressor
    elif _is_linear(step):
        step = _plain_linear(step)
    return step


def _check_options(step: Any) -> None:
    """Raise `HwnnError` for an option that a network cannot follow."""
    if getattr(step, "add_indicator", False):
        raise HwnnError(f"{type(step).__name__}: add_indicator is not supported; fit it without")
    label_type = getattr(getattr(step, "_label_binarizer", None), "y_type_", "")
    if label_type.startswith("multilabel") or getattr(step, "out_activation_", None) == "exp":
        raise HwnnError("multilabel and Poisson outputs are not supported; fit one class per row, or values")


def _is_linear(step: Any) -> bool:
    """Whether a fitted `step` answers by just its `coef_` and `intercept_`."""
    # Support-vector classifiers vote in pairs, PLS centres its inputs, and a GLM has a link function.
    does_more = any(hasattr(step, name) for name in ("support_", "x_weights_", "_base_loss"))
    return hasattr(step, "coef_") and hasattr(step, "intercept_") and not does_more


def _plain_linear(step: Any) -> Any:
    """Return a linear model as one of two classes, as skl2onnx fails on some others and on their options."""
    plain = Perceptron() if hasattr(step, "classes_") else LinearRegression()
    plain.coef_ = np.atleast_2d(step.coef_.toarray() if hasattr(step.coef_, "toarray") else step.coef_)
    plain.intercept_ = np.zeros(len(plain.coef_)) + step.intercept_
    for name in ("classes_", "n_features_in_", "feature_names_in_"):
        if hasattr(step, name):
            setattr(plain, name, getattr(step, name))
    return plain


def _first_step(step: Any) -> Any:
    return _first_step(step[0]) if isinstance(step, Pipeline) else step


def _typed_columns(step: Any, kind: type | UnionType) -> set[int]:
    """Return the indices of the columns that a fitted `step` encodes or fills with values of this `kind`."""
    step = _first_step(step)
    if isinstance(step, ColumnTransformer):
        return {
            inputs[index] for _, part, inputs in step.transformers_ for index in _typed_columns(part, kind)
        }
    values = getattr(step, "categories_" if isinstance(step, OneHotEncoder) else "statistics_", ())
    return {index for index, each in enumerate(values) if isinstance(np.ravel(each)[0], kind)}


def _predict(
    model: Any,
    labels: list[Any] | None,
    columns: Sequence[Column],
    texts: set[int],
    exported: SourceModel,
    rows: Reals,
) -> NDArray[Any]:
    """Run the estimator itself. Returns rows of values, or indices among the class `labels`.

    A row that has not just one category in each such column is left to the `exported` model.
    """
    is_valid = np.ones(len(rows), bool)
    cells = []
    parts = np.hsplit(rows, np.cumsum([column.inputs for column in columns])[:-1])
    for index, (column, part) in enumerate(zip(columns, parts, strict=True)):
        if column.categories:
            is_valid &= np.isin(part, (0, 1)).all(axis=1) & (part.sum(axis=1) == 1)
            words = np.array(column.categories, object if index in texts else float).astype(object)
            cells.append(words[part.argmax(axis=1)])
        else:
            cells.append(part.sum(axis=1))  # An unused column is 0.
    answers = np.empty((len(rows), 1 if labels else exported.outputs))
    if not is_valid.all():
        answers[~is_valid] = exported.run(rows[~is_valid]).reshape(-1, answers.shape[1])
    if is_valid.any():
        table = np.column_stack(cells)[is_valid]
        if columns[0].name and find_spec("pandas"):
            named = {column.name: each[is_valid] for column, each in zip(columns, cells, strict=True)}
            table = import_module("pandas").DataFrame(named)
        with exporter_errors("scikit-learn cannot run it"):
            own = np.asarray(model.predict(table))
        if labels:
            indices = {label: index for index, label in enumerate(labels)}
            own = np.array([indices[answer] for answer in own.tolist()])
        answers[is_valid] = own.reshape(len(table), -1)
    return answers[:, 0].astype(int) if labels else answers
