import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn import linear_model, neural_network, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import hwnn
from tests.convert.graphs import assert_close, oracle

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, NUMBERS = load_wine(return_X_y=True)
NAMES = np.array(["red", "amber", "white"])[NUMBERS]


def classifier(activation="relu"):
    return neural_network.MLPClassifier((6, 5), activation, solver="lbfgs", max_iter=20, random_state=0)


CLASSIFIERS = {
    "relu": (preprocessing.StandardScaler(), classifier(), NAMES),
    "two classes": (preprocessing.MinMaxScaler(), classifier("tanh"), NUMBERS % 2 * 3 + 4),
    "logistic": (preprocessing.RobustScaler(), classifier("logistic"), NUMBERS + 1),
    "perceptron": (preprocessing.StandardScaler(), linear_model.Perceptron(), NAMES),
    "one perceptron": (preprocessing.StandardScaler(), linear_model.Perceptron(), NUMBERS % 2),
    "logistic regression": (preprocessing.MaxAbsScaler(), linear_model.LogisticRegression(), NAMES),
}


@pytest.mark.slow
@pytest.mark.parametrize("through_onnx", [False, True])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifiers(name, through_onnx):
    *steps, labels = CLASSIFIERS[name]
    pipeline = make_pipeline(*steps).fit(X, labels)
    model = to_onnx(pipeline, X[:1].astype(np.float32)) if through_onnx else pipeline
    result = hwnn.import_model(model, (X, labels))
    expected = oracle(model, X) if through_onnx else pipeline.predict(X)
    same = np.array(hwnn.predict(result.network, X).classes) == expected.astype(str)
    assert result.agreement == pytest.approx(same.mean())
    assert same.mean() > 0.98
    assert result.source_accuracy == pipeline.score(X, labels)
    assert result.accuracy == hwnn.predict(result.network, (X, labels)).accuracy
    assert not result.warnings


@pytest.mark.parametrize("through_onnx", [False, True])
@pytest.mark.parametrize(
    "last",
    [
        neural_network.MLPRegressor(hidden_layer_sizes=4, solver="lbfgs", max_iter=20, random_state=0),
        linear_model.Ridge(),
    ],
)
def test_regressors(last, through_onnx):
    x, y = X[:, 1:], X[:, 0]
    pipeline = make_pipeline(preprocessing.StandardScaler(), last).fit(x, y)
    result = hwnn.import_model(
        to_onnx(pipeline, x[:1].astype(np.float32)) if through_onnx else pipeline, (x, y)
    )
    assert_close(result, x, pipeline.predict(x))
    assert result.source_rmse == pytest.approx(np.sqrt(np.mean((pipeline.predict(x) - y) ** 2)), rel=1e-4)


def test_boolean_labels_and_a_grid_search_within_a_pipeline():
    search = GridSearchCV(linear_model.RidgeClassifier(), {"alpha": [1]}, cv=2)
    pipeline, data = make_pipeline(preprocessing.StandardScaler(), search), (X, NUMBERS == 1)
    result = hwnn.import_model(pipeline.fit(*data), data)
    assert result.source_accuracy == pipeline.score(*data)
    assert hwnn.predict(result.network, data).accuracy == result.accuracy > 0.95


def test_columns_are_found_by_the_names_it_was_fitted_with(tmp_path):
    model = linear_model.LinearRegression().fit(X[:, :2], X[:, 2])
    expected, model.feature_names_in_ = model.predict(X[:, :2]), np.array(["a", "b"], object)
    np.savetxt(path := tmp_path / "data.csv", X[:, [2, 1, 0]], delimiter=",", header="y,b,a", comments="")
    result = hwnn.import_model(model, path)
    assert np.abs(hwnn.predict(result.network, path).values[:, 0] - expected).max() < 0.01 * np.ptp(expected)
    assert result.rmse == hwnn.predict(result.network, path).rmse


def table_with_gaps():
    """Numbers with gaps, a word with gaps, a numbered category, and a column that no model uses."""
    rows = np.empty((len(X), 6), object)
    rows[:, :3] = X[:, [0, 6, 9]]
    rows[::7, 1] = np.nan
    rows[:, 3] = np.array(["low", "middle", "high"])[np.digitize(X[:, 12], [500, 900])]
    rows[::5, 3] = np.nan
    rows[:, 4] = np.digitize(X[:, 1], [2, 3]) * 10
    rows[:, 5] = X[:, 2]
    return rows


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        preprocessing.OneHotEncoder(),
        make_pipeline(SimpleImputer(strategy="most_frequent"), preprocessing.OneHotEncoder(drop="first")),
    ],
)
def test_imputers_encoders_and_pca_take_the_raw_table(words, tmp_path):
    rows = table_with_gaps()
    numbers = make_pipeline(SimpleImputer(), preprocessing.StandardScaler(), PCA(2))
    columns = make_column_transformer(
        (numbers, [0, 1, 2]), (words, [3]), (preprocessing.OneHotEncoder(), [4])
    )
    pipeline = make_pipeline(columns, linear_model.Ridge()).fit(rows, X[:, 12])
    # The import sees no gap and no "high", but the network must still take both.
    is_seen = (rows == rows).all(axis=1) & (rows[:, 3] != "high")
    table = np.column_stack([rows, X[:, 12]])
    for name, part in ("seen.csv", table[is_seen]), ("all.csv", table):
        np.savetxt(tmp_path / name, np.where(part == part, part, ""), "%s", ",")
    result = hwnn.import_model(pipeline, tmp_path / "seen.csv")
    expected = pipeline.predict(rows)
    assert result.passed
    actual = hwnn.predict(result.network, tmp_path / "all.csv").values[:, 0]
    assert np.abs(actual - expected).max() < 0.01 * np.ptp(expected)


def test_an_exported_imputer_and_a_clipping_scaler():
    x = X[:, :3].copy()
    x[::4, 1] = np.nan
    imputing = make_pipeline(SimpleImputer(), linear_model.Ridge()).fit(x, X[:, 3])
    result = hwnn.import_model(to_onnx(imputing, x[:1].astype(np.float32)), x)
    assert_close(result, x, imputing.predict(x))
    scaler = preprocessing.MaxAbsScaler(clip=True)
    clipping = make_pipeline(scaler, linear_model.Ridge()).fit(X[:20, 1:3], X[:20, 3])
    assert_close(hwnn.import_model(clipping, X[:, 1:3]), X[:, 1:3], clipping.predict(X[:, 1:3]))


class OwnRidge(linear_model.Ridge):
    pass


@pytest.mark.parametrize("last", [linear_model.Ridge(fit_intercept=False), OwnRidge()])
def test_linear_regressors_that_skl2onnx_lacks(last):
    x = X[:, 1:3]
    last.fit(x, X[:, 0])
    assert_close(hwnn.import_model(last, x, fine_tune=False), x, last.predict(x))


def test_a_linear_classifier_that_skl2onnx_gives_probabilities():
    last = linear_model.SGDClassifier("log_loss", random_state=0)
    pipeline = make_pipeline(preprocessing.StandardScaler(), last).fit(X, NAMES)
    result = hwnn.import_model(pipeline, X, fine_tune=False)
    assert list(hwnn.predict(result.network, X).classes) == pipeline.predict(X).tolist()


def test_a_category_called_none_is_not_a_missing_value(tmp_path):
    rows = np.array([["None"], ["brick"], [np.nan]], object)
    pipeline = make_pipeline(preprocessing.OneHotEncoder(), linear_model.LinearRegression())
    pipeline.fit(rows, [1, 2, 4])
    path = tmp_path / "walls.csv"
    path.write_text("wall,price\n" + "None,1\nbrick,2\n,4\n" * 2)
    result = hwnn.import_model(pipeline, path, fine_tune=False)
    assert hwnn.predict(result.network, path).values[:3, 0] == pytest.approx([1, 2, 4], abs=0.02)


@pytest.mark.parametrize("dtype", [bool, object])
def test_boolean_categories(dtype):
    rows = np.array([[False, True], [True, True], [True, False]] * 2, dtype)
    pipeline = make_pipeline(preprocessing.OneHotEncoder(), linear_model.LinearRegression())
    result = hwnn.import_model(pipeline.fit(rows, [1, 2, 4] * 2), rows, fine_tune=False)
    assert hwnn.predict(result.network, rows).values[:3, 0] == pytest.approx([1, 2, 4], abs=0.02)


def after(*steps):
    return make_pipeline(*steps, linear_model.Ridge()).fit(X, NUMBERS)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (after(SimpleImputer(add_indicator=True)), "add_indicator"),
        (after(SimpleImputer(), SimpleImputer(strategy="constant")), "one imputer"),
        (linear_model.RidgeClassifier().fit(X, np.eye(3)[NUMBERS]), "multilabel"),
        (classifier(), "not fitted"),
        (SVC(kernel="linear").fit(X[::9, :2], NUMBERS[::9]), "SVC: this estimator is not supported"),
        (
            make_pipeline(preprocessing.FunctionTransformer(np.log), linear_model.Ridge()).fit(X, NUMBERS),
            "skl2onnx cannot export it",
        ),
        (object(), "cannot be imported"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(hwnn.HwnnError, match=message):
        hwnn.import_model(model, X)
