import numpy as np
import pytest
from msgspec.structs import replace

import hwnn
from hwnn import Add, Column, Dense, Format, HwnnError, Label, Network, Window
from hwnn.data import read
from hwnn.model import encode_data
from hwnn.train.raw_numbers import Wires, with_label_units, with_raw_inputs
from tests.convolutional import conv, image_network

ADC = [Format.parse("UQ10.0")]
RNG = np.random.default_rng(0)
# Two channels of different ranges. The inputs' format holds them exactly, so every scaling can be exact.
ROWS = RNG.integers((100, 100), (132, 164), (60, 6, 2))
COLUMNS = Column(offset=100, scale=0.125), Column(offset=100, scale=0.046875)
SUMS = {"activation": "linear", "output_format": "Q8.12"}
WEIGHTS = RNG.integers(-8, 8, (2, 12)) / 4


def signal(*layers):
    return replace(image_network("net", (6, 2), "UQ2.6", *layers), columns=COLUMNS)


def same_answers(original, rows):
    expected = hwnn.predict(original, rows).values
    return lambda network: np.array_equal(hwnn.predict(network, rows).values, expected)


@pytest.mark.parametrize("folds", [True, False])
@pytest.mark.parametrize(
    "network",
    [
        signal(Dense(WEIGHTS, **SUMS)),
        signal(conv(3, 3, 2, padding="same", **SUMS)),
        signal(conv(4, 2, 1, groups=2, **SUMS)),
        Network("net", 2, "UQ2.6", [Window(6, 6), Dense(WEIGHTS, **SUMS)], columns=COLUMNS),
    ],
)
def test_either_way_of_scaling_keeps_the_answers(network, folds):
    rows = ROWS.reshape(-1, network.inputs)
    accepts = same_answers(network, rows)
    raw = with_raw_inputs(
        network, read(rows).fields, ADC, accepts, lambda net: len(net.layers) ** (2 * folds - 1)
    )
    assert len(raw.layers) == len(network.layers) + (not folds)
    assert raw.columns is None and accepts(raw)
    assert encode_data(raw, rows).ravel().tolist() == rows.ravel().tolist()


def test_a_skip_connection_takes_the_scaled_input():
    network = signal(conv(2, 1, 2, **SUMS), Add(inputs=["input", 0]))
    raw = with_raw_inputs(network, read(ROWS).fields, ADC, same_answers(network, ROWS))
    assert (raw.layers[0].kind, raw.layers[2].inputs) == ("scale", (0, 1))


@pytest.mark.parametrize("activation", ["linear", "relu"])
def test_values_come_in_their_labels_units(activation):
    labels = Label("a", offset=900, scale=0.003), Label("b", offset=-0.25, scale=-70)
    network = replace(signal(Dense(WEIGHTS, activation, output_format="Q6.4")), labels=labels)
    expected = hwnn.predict(network, ROWS).values

    def accepts(candidate):
        return (np.abs(hwnn.predict(candidate, ROWS).values - expected) <= [12, 0.0006]).all()

    converted = with_label_units(network, accepts)
    assert converted.labels == (Label("a"), Label("b")) and accepts(converted)


@pytest.mark.parametrize(
    ("input_format", "message"),
    [
        (
            "UQ8.0",
            r"line 4, column 'rpm': 900 is outside UQ8.0, which holds 0 to 255; give --input-format Q11\.",
        ),
        ("UQ10.0,UQ1.8", r"line 2, column 'volts': -0.25 is outside UQ1.8"),
        ("Q11.0", "column 'volts' runs from -0.25 to 0.375.*too coarse"),
        ("Q11.2", "column 'volts': the steps of 0.25 in Q11.2 are too coarse to keep"),
        ("Q8.0,Q8.0,Q8.0", "one for each of the 2 columns"),
        ("12", "--input-format: '12' is not a format"),
    ],
)
def test_a_format_that_cannot_hold_the_data_names_the_column(input_format, message, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("rpm,volts\n100,-0.25\n200,0.125\n900,0.375\n")
    columns = Column("rpm", scale=2**-8), Column("volts", scale=8)
    network = Network("net", 2, "Q3.8", [Dense([[1, 1]], **SUMS)], columns=columns)
    with pytest.raises(HwnnError, match=message):
        Wires.of(input_format, False).apply(network, read(path).fields, same_answers(network, path))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{"hidden": 0}, {"rule": "delta"}, {"hidden": 0, "feedback": 1}, {"max_cells": 300, "hidden": 0}],
)
def test_training_scores_the_network_that_it_saves(options, tmp_path):
    rng = np.random.default_rng(1)
    x = rng.integers((900, 20), (1400, 90), (120, 2))
    y = 0.3 * x[:, 0] - 2 * x[:, 1] + rng.normal(50, 3, len(x))
    data = {"x_train": x[:90], "y_train": y[:90], "x_test": x[90:], "y_test": y[90:]}
    result = hwnn.fit(data, input_format="UQ11.0", output=tmp_path / "net.json", **options)
    # `evaluate` applies no scaling at either end.
    errors = hwnn.evaluate(hwnn.load(tmp_path / "net.json"), x[90:])[:, 0] - y[90:]
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(result.rmse)
    assert result.rmse < result.baseline / 5
    assert (result.cells or 0) <= 300


@pytest.mark.slow
def test_an_imported_image_model_takes_its_pixels_by_default(tmp_path):
    rng = np.random.default_rng(2)
    images = rng.integers(0, 256, (300, 3, 3), np.uint8)
    model = {"w1": rng.normal(size=(3, 9)), "b1": np.zeros(3)}
    options = {"input_scale": "1/255", "input_offset": 128, "activation": "softmax", "rows": "neurons"}
    result = hwnn.import_model(model, {"x": images}, scores=True, **options)
    assert result.passed and (result.network.input_shape, result.network.input_format) == ((3, 3), "UQ8.0")
    expected = ((images.reshape(-1, 9) - 128.0) @ model["w1"].T).argmax(axis=1)
    outputs = hwnn.evaluate(result.network, images)
    assert (outputs[:, 0] == expected).mean() == pytest.approx(result.agreement)
    assert (outputs[:, 0] == outputs[:, 1:].argmax(axis=1)).all()
    scaled = hwnn.import_model(model, {"x": images}, input_format="scaled", **options).network
    for network, words in (
        (result.network, "inputs are the data's own"),
        (scaled, "inputs are not the data's"),
    ):
        folder = tmp_path / str(network.outputs)
        hwnn.export(network, folder)
        assert words in (folder / "README.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("input_format", ["auto", "UQ1.13"])
def test_an_import_is_checked_only_on_what_the_wires_can_carry(input_format):
    x = np.random.default_rng(3).uniform(0, 1.99, (60, 2))  # With its margin, the range passes 2.
    model = {"w1": np.array([[0.3, -0.7]]), "b1": np.array([500.0])}
    options = {"activation": "linear", "rows": "neurons", "input_scale": 3, "task": "values"}
    result = hwnn.import_model(model, {"x": x}, input_format=input_format, **options)
    assert result.passed
    assert hwnn.evaluate(result.network, x)[:, 0] == pytest.approx(3 * x @ [0.3, -0.7] + 500, abs=0.03)


@pytest.mark.slow
def test_an_import_with_only_a_range_takes_an_adc_as_it_is():
    model = {"w1": np.array([[0.3, -0.7]]), "b1": np.array([5.0])}
    options = {"activation": "linear", "rows": "neurons", "input_scale": "1/63", "task": "values"}
    result = hwnn.import_model(model, input_range="0:63", input_format="UQ6.0", **options)
    assert result.passed
    assert hwnn.evaluate(result.network, [63, 9])[0] == pytest.approx(5.2, abs=0.004)


def test_clusters_need_no_labels():
    x = np.random.default_rng(4).integers(0, 20, (40, 2)) + np.repeat([[100], [700]], 20, axis=0)
    result = hwnn.fit(x, rule="competitive", label=False, hidden=2, input_format="UQ10.0")
    clusters = hwnn.evaluate(result.network, x)[:, 0]
    assert set(clusters[:20]) == {1 - cluster for cluster in clusters[20:]} == {clusters[0]}
