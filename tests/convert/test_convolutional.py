"""Convolutional ONNX models, with onnxruntime as the oracle."""

import numpy as np
import pytest

import hwnn
from hwnn import HwnnError
from hwnn.convert import agreement, calibration
from hwnn.convert.bounds import find_bounds
from hwnn.convert.onnx import read_onnx
from hwnn.convert.source import Box, run, trace
from tests.convert.graphs import Graph, assert_close, oracle, values

IMAGE = "N", 2, 6, 5
SIGNAL = "N", 2, 12


@pytest.fixture(autouse=True)
def fewer_rows(few_rows, monkeypatch):
    monkeypatch.setattr(calibration, "CALIBRATION_ROWS", 200)
    monkeypatch.setattr(calibration, "PROBE_ROWS", 200)
    monkeypatch.setattr(agreement, "_PARENTS", 4)
    monkeypatch.setattr(agreement, "_GENERATIONS", 2)


def conv(g, x, inputs, filters, *kernel, **attributes):
    weights = g.random(filters, inputs // attributes.get("group", 1), *kernel)
    return g.Conv(x, weights / weights[0].size ** 0.5, g.random(filters) / 4, **attributes)


def stem(g):
    return g.Relu(conv(g, "x", 2, 4, 3, 3, pads=[1] * 4))


def head(g, x, size):
    return g.dense(g.Flatten(x), size, 3)


def pooled_head(g, x, channels=4):
    return head(g, g.GlobalAveragePool(x), channels)


def residual(g):
    x = stem(g)
    branch = g.norm(conv(g, g.Relu(conv(g, x, 4, 4, 3, 3, pads=[1] * 4)), 4, 4, 1, 1), 4)
    return pooled_head(g, g.Relu(g.Add(x, branch)))


def pre_activation(g):
    x = conv(g, "x", 2, 4, 3, 3)
    return pooled_head(g, g.Sub(conv(g, g.Relu(g.norm(x, 4)), 4, 4, 3, 3, pads=[1] * 4), x))


def as_keras_does_1d(g):
    x = g.Transpose(g.Unsqueeze("x", [-3]), perm=[0, 3, 1, 2])
    x = g.Squeeze(g.Transpose(conv(g, x, 2, 4, 1, 3), perm=[0, 2, 3, 1]), [-3])
    x = g.Relu(g.Add(x, g.random(1, 1, 4)))
    x = g.MaxPool(g.Transpose(g.Unsqueeze(x, [2]), perm=[0, 3, 1, 2]), kernel_shape=[2, 1], strides=[2, 1])
    x = g.Relu(g.MatMul(g.Squeeze(g.Transpose(x, perm=[0, 2, 3, 1]), [2]), g.random(4, 3)))
    return g.dense(g.Reshape(x, [-1, 15]), 15, 3)


def pool(operator, size, **attributes):
    return lambda g: head(g, getattr(g, operator)(stem(g), kernel_shape=[3, 2], **attributes), 4 * size)


def padded(x, g, *ends, value=0.0):
    return g.Pad(x, [0, 0, *ends[:2], 0, 0, *ends[2:]], value)


# Each model's input, its graph, and the kinds of its layers.
MODELS = {
    "stride, dilation and uneven padding": (
        IMAGE,
        lambda g: head(
            g, g.Relu(conv(g, "x", 2, 3, 3, 2, strides=[2, 1], dilations=[1, 2], pads=[2, 0, 0, 1])), 36
        ),
        "conv dense",
    ),
    "same padding, lower": (
        IMAGE,
        lambda g: head(g, g.Tanh(conv(g, "x", 2, 2, 2, 2, auto_pad="SAME_LOWER")), 60),
        "conv dense",
    ),
    "groups": (
        IMAGE,
        lambda g: pooled_head(
            g, g.Clip(conv(g, conv(g, stem(g), 4, 8, 2, 2, group=4), 8, 4, 2, 2, group=2), 0.0, 1.0)
        ),
        "conv conv conv averagepool dense",
    ),
    "a residual block": (IMAGE, residual, "conv conv conv add scale averagepool dense"),
    "pre-activation": (IMAGE, pre_activation, "conv scale conv add scale averagepool dense"),
    "a skip from the input": (
        IMAGE,
        lambda g: head(g, g.Relu(g.Add("x", conv(g, "x", 2, 2, 1, 1))), 60),
        "conv scale add scale dense",
    ),
    "a batch norm before padding": (
        IMAGE,
        lambda g: pooled_head(g, g.Relu(conv(g, g.norm(stem(g), 4), 4, 4, 3, 3, pads=[1] * 4))),
        "conv scale conv averagepool dense",
    ),
    "a max pool with padding": (
        IMAGE,
        pool("MaxPool", 9, strides=[2, 2], pads=[1, 1, 0, 0]),
        "conv maxpool dense",
    ),
    "a max pool rounded up": (IMAGE, pool("MaxPool", 9, strides=[2, 2], ceil_mode=1), "conv maxpool dense"),
    "an average pool": (IMAGE, pool("AveragePool", 8, strides=[3, 1]), "conv averagepool dense"),
    "an average that counts padding": (
        IMAGE,
        pool("AveragePool", 9, strides=[2, 2], pads=[1] * 4, count_include_pad=1),
        "conv conv dense",
    ),
    "ReLU after a pool": (
        SIGNAL,
        lambda g: head(g, g.Relu(g.MaxPool(conv(g, "x", 2, 3, 3), kernel_shape=[2], strides=[2])), 15),
        "conv maxpool dense",
    ),
    "negative gains before a pool": (
        IMAGE,
        lambda g: head(g, g.GlobalMaxPool(g.Mul(stem(g), np.reshape([1.0, -2, 3, -1], (4, 1, 1)))), 4),
        "conv scale maxpool dense",
    ),
    "Pad": (
        IMAGE,
        lambda g: head(
            g,
            g.MaxPool(
                padded(g.Relu(conv(g, padded("x", g, 0, 2, 1, 0, value=1.0), 2, 2, 3, 3)), g, 1, 1, 0, 0),
                kernel_shape=[2, 2],
                strides=[2, 2],
            ),
            18,
        ),
        "conv maxpool dense",
    ),
    "SiLU, and a mean": (
        SIGNAL,
        lambda g: g.dense(
            g.ReduceMean(g.Mul((y := conv(g, "x", 2, 4, 3)), g.Sigmoid(y)), axes=[2], keepdims=0), 4, 3
        ),
        "conv averagepool dense",
    ),
    "a batch norm after Flatten": (
        IMAGE,
        lambda g: g.dense(g.norm(g.Flatten(stem(g)), 120), 120, 3),
        "conv dense",
    ),
    "scores by a convolution": (
        IMAGE,
        lambda g: g.Flatten(g.GlobalAveragePool(conv(g, stem(g), 4, 3, 1, 1))),
        "conv conv averagepool",
    ),
    "Keras": (("N", 12, 2), as_keras_does_1d, "conv maxpool conv dense"),
    "a fixed batch": ((4, 2, 6, 5), lambda g: g.dense(g.Reshape(stem(g), [4, -1]), 120, 3), "conv dense"),
}


def built(name):
    """Return a model, and some inputs for it in its own layout and as rows with the channels last."""
    shape, build, _ = MODELS[name]
    build(g := Graph(shape))
    own = g.rng.uniform(-1, 1, (4 if shape[0] == 4 else 200, *shape[1:]))
    rows = own if name == "Keras" else np.moveaxis(own, 1, -1)
    return g.model(), own, rows.reshape(len(own), -1)


def kinds(network):
    return " ".join(type(layer).__name__.lower() for layer in network.layers)


@pytest.mark.parametrize("name", MODELS)
def test_the_stages_and_the_reference_run_give_the_models_outputs(name):
    model, own, rows = built(name)
    source = read_onnx(model)
    expected = oracle(model, own)
    assert source.input_shape is not None
    assert np.allclose(run(source.stages, rows), expected, atol=1e-4)
    assert np.allclose(source.run(rows), expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in MODELS if name != "a fixed batch"])
def test_each_model_keeps_its_values_in_the_expected_layers(name):
    model, own, rows = built(name)
    result = hwnn.import_model(model, rows, task="values", max_loss="2%")
    assert_close(result, rows, oracle(model, own), 0.02)
    assert kinds(result.network) == MODELS[name][2]


@pytest.mark.parametrize("name", ["a residual block", "Keras", "pre-activation"])
def test_the_ranges_hold_what_inputs_at_the_corners_give(name):
    model, _, rows = built(name)
    stages = read_onnx(model).stages
    rng = np.random.default_rng(0)
    ends = np.ones(rows.shape[1])
    bounds = find_bounds(stages, Box(-ends, ends), rows / 10, rng)
    outputs = trace(stages, rng.choice([-1.0, 1.0], (2000, len(ends))))
    assert bounds.unproven
    for index, (stage, sums) in enumerate(zip(stages[1:-1], bounds.ranges[1:], strict=False), 1):
        by_channel = outputs[index].reshape(-1, len(stage.bias))
        assert (stage.activation(sums.low) <= by_channel + 1e-9).all()
        assert (by_channel <= stage.activation(sums.high) + 1e-9).all()


@pytest.mark.slow
def test_a_residual_sum_of_float_terms_needs_no_multiplier():
    model, _, rows = built("a residual block")
    layers = hwnn.import_model(model, rows, task="classes").network.layers
    assert layers[3].gains == (1, 1)
    assert set(layers[4].weights) == {(1,)}


@pytest.mark.slow
def test_pixels_with_their_channels_first_and_a_scale_for_each():
    model, own, _ = built("a residual block")
    pixels = np.rint(own * 127 + 128).astype(np.uint8)
    offsets = np.array([120.5, 131.2])
    scales = np.array([1 / 60, 1 / 70])
    options = {"input_offset": offsets, "input_scale": scales, "task": "values", "max_loss": "2%"}
    result = hwnn.import_model(model, pixels, input_format="scaled", **options)
    expected = oracle(model, (pixels - offsets[:, None, None]) * scales[:, None, None])
    assert result.network.input_shape == (6, 5, 2)
    assert any("transpose the data" in note for note in result.notes)
    assert_close(result, np.moveaxis(pixels, 1, -1), expected, 0.02)


def test_padding_that_only_wide_inputs_hold_exactly():
    g = Graph(SIGNAL)
    head(g, g.Relu(conv(g, "x", 2, 2, 3, pads=[1, 1])), 24)
    own = g.rng.integers(-700, 1900, (100, 2, 12))
    rows = own.transpose(0, 2, 1)
    result = hwnn.import_model(g.model(), rows, task="values", max_loss="2%", input_format="scaled")
    assert_close(result, rows, oracle(g.model(), own), 0.02)


@pytest.mark.slow
def test_a_feature_map_is_given_with_its_channels_last():
    g = Graph(SIGNAL)
    conv(g, g.Relu(conv(g, "x", 2, 3, 3)), 3, 2, 3)
    own = g.rng.uniform(-1, 1, (100, 2, 12))
    rows = own.transpose(0, 2, 1)
    result = hwnn.import_model(g.model(), rows, max_loss="2%")
    assert_close(result, rows, oracle(g.model(), own).transpose(0, 2, 1), 0.02)


def quantised_model(quantise, constant):
    """A residual network whose tensors pass `quantise(g, x, scale, is_signed)`."""
    g = Graph(IMAGE, opset=19)

    def layer(x, inputs, size, **attributes):
        weights = constant(g, g.rng.integers(-7, 8, (4, inputs, size, size)), g.rng.uniform(0.03, 0.06, 4))
        return g.Conv(x, weights, g.random(4) / 4, **attributes)

    x = quantise(g, g.Relu(layer(quantise(g, "x", 0.0171, True), 2, 3, pads=[1] * 4)), 0.0213, False)
    branch = quantise(g, layer(x, 4, 3, pads=[1] * 4), 0.0377, True)
    x = quantise(g, g.Relu(g.Add(x, branch)), 0.0291, False)
    x = quantise(g, g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 0.0291, False)
    weights = constant(g, g.rng.integers(-7, 8, (3, 24)), np.full(3, 0.05))
    quantise(g, g.Gemm(g.Flatten(x), weights, transB=1), 0.0533, True)
    return g


def qdq(g, x, scale, is_signed):
    zero = np.int8(5 if is_signed else -128)
    return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero), scale, zero)


def float_weights(g, codes, scales):
    return (codes.T * scales).T


@pytest.mark.slow
def test_a_qdq_model_keeps_signed_8_bit_feature_maps():
    g = quantised_model(
        qdq, lambda g, codes, scales: g.DequantizeLinear(codes.astype(np.int8), scales, axis=0)
    )
    own = g.rng.uniform(-2, 2, (300, *IMAGE[1:]))
    result = hwnn.import_model(g.model(), np.moveaxis(own, 1, -1))
    errors = np.abs(values(result, np.moveaxis(own, 1, -1)) - oracle(g.model(), own))
    assert result.passed
    assert (errors.max(axis=1) < 1e-4).mean() > 0.98
    assert kinds(result.network) == "conv scale conv scale add scale maxpool dense scale"
    scales = [layer for layer in result.network.layers if isinstance(layer, hwnn.Scale)]
    assert {layer.output_format for layer in scales} == {"Q8.0"}


@pytest.mark.slow
def test_a_qonnx_model_keeps_its_few_levels():
    def quant(g, x, scale, is_signed):
        attributes = {"signed": int(is_signed), "narrow": 0, "domain": "qonnx.custom_op.general"}
        return g.Quant(x, scale * 16, 0.0, 4.0, **attributes)

    def spelled_out(g, x, scale, is_signed):
        ends = (-8.0, 7.0) if is_signed else (0.0, 15.0)
        return g.Mul(g.Round(g.Clip(g.Div(x, scale * 16), *ends)), scale * 16)

    own = np.random.default_rng(0).uniform(-2, 2, (300, *IMAGE[1:]))
    result = hwnn.import_model(quantised_model(quant, float_weights).model(), np.moveaxis(own, 1, -1))
    expected = oracle(quantised_model(spelled_out, float_weights).model(), own)
    assert np.allclose(values(result, np.moveaxis(own, 1, -1)), expected, atol=1e-4)
    assert {layer.weight_q.width for layer in result.network.layers if isinstance(layer, hwnn.Conv)} == {4}


def test_qonnx_operators_with_their_channels_last():
    domain = {"domain": "qonnx.custom_op.channels_last"}
    weights = np.random.default_rng(0).normal(size=(3, 2, 2, 3))
    g = Graph(("N", 6, 5, 2))
    x = g.Conv("x", np.moveaxis(weights, 1, -1), kernel_shape=[2, 3], **domain)
    g.MaxPool(x, kernel_shape=[2, 2], **domain)
    plain = Graph(IMAGE)
    plain.MaxPool(plain.Conv("x", weights), kernel_shape=[2, 2])
    own = g.rng.normal(size=(5, *IMAGE[1:]))
    found = run(read_onnx(g.model()).stages, np.moveaxis(own, 1, -1).reshape(5, -1))
    assert np.allclose(found, np.moveaxis(oracle(plain.model(), own), 1, -1).reshape(5, -1), atol=1e-4)


def test_a_small_model_that_no_layers_fit_becomes_dense():
    g = Graph(SIGNAL)
    head(g, g.Concat(g.Relu(conv(g, "x", 2, 1, 3)), g.Relu(conv(g, "x", 2, 1, 3)), axis=1), 20)
    own = g.rng.normal(size=(5, 2, 12))
    source = read_onnx(g.model())
    assert source.input_shape is None
    assert np.allclose(run(source.stages, own.reshape(5, -1)), oracle(g.model(), own), atol=1e-4)


def max_pool(g, x):
    return g.MaxPool(x, kernel_shape=[2, 2])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: conv(g, x, 3, 2, 2, 2), r"\(Conv\): its 2 filters take .* 3 channel\(s\), but 4"),
        (lambda g, x: conv(g, x, 4, 2, 7, 2), r"\(Conv\): a window of \[7, 2\] does not fit"),
        (lambda g, x: conv(g, x, 4, 2, 2), r"\(Conv\): its kernel of \[2\] does not suit 2 axes"),
        (
            lambda g, x: conv(g, x, 4, 2, 2, 2, strides=[0, 1]),
            r"\(Conv\): a size, stride or dilation is below 1",
        ),
        (
            lambda g, x: conv(g, x, 4, 2, 2, 2, dilations=[1, 10**6], auto_pad="SAME_UPPER"),
            r"\(Conv\): it pads",
        ),
        (lambda g, x: conv(g, x, 4, 4000, 1, 1), r"\(Conv\): its feature map .* over 65,536 values"),
        (lambda g, x: g.Add(x, max_pool(g, x)), r"\(Add\): it adds feature maps of"),
        (lambda g, x: g.Concat(x, g.Relu(conv(g, x, 4, 2, 1, 1)), axis=1), r"\(Concat\): it joins different"),
        (lambda g, x: g.Mul(x, g.GlobalAveragePool(x)), r"\(Mul\): it joins different"),
        (
            lambda g, x: max_pool(g, g.Transpose(x, perm=[0, 1, 3, 2])),
            r"\(MaxPool\): .*reshaped or transposed",
        ),
        (lambda g, x: max_pool(g, g.Add(x, g.random(5, 4))), r"\(MaxPool\): its input is no feature map"),
        (lambda g, x: max_pool(g, padded(g.Neg(x), g, 1, 1, 1, 1)), r"\(MaxPool\): the Pad before it"),
        (lambda g, x: g.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 1]), r"\(MaxPool\): .*dilated"),
        (
            lambda g, x: g.AveragePool(x, kernel_shape=[2, 2], pads=[1] * 4),
            r"\(AveragePool\): .*fewer values",
        ),
        (lambda g, x: g.Pad(x, [0, 0, 1, 1] * 2, mode="reflect"), r"\(Pad\): .*pad with a constant"),
        (lambda g, x: g.Sigmoid(padded(x, g, 1, 1, 1, 1)), r"\(Sigmoid\): it follows a Pad"),
        (lambda g, x: g.ConvTranspose(x, g.random(4, 2, 2, 2)), r"\(ConvTranspose\): this operator is not"),
    ],
)
def test_refusals_name_the_node(build, message):
    g = Graph(IMAGE)
    build(g, max_pool(g, stem(g)))
    with pytest.raises(HwnnError, match=message):
        hwnn.import_model(g.model(), input_range="0:1")


def test_a_join_of_large_feature_maps_is_not_blamed_on_their_size():
    g = Graph(("N", 2, 28, 28))
    g.Concat(stem(g), stem(g), axis=1)
    with pytest.raises(HwnnError, match=r"\(Concat\): it joins different feature maps"):
        read_onnx(g.model())


def test_synthetic_rows_of_one_class_ask_for_data():
    g = Graph(SIGNAL)
    g.Softmax(g.Add(head(g, g.Relu(conv(g, "x", 2, 2, 3)), 20), np.float32([100, 0, 0])))
    with pytest.raises(HwnnError, match="give real rows with --data"):
        hwnn.import_model(g.model(), input_range="0:1")


def test_fine_tuning_is_refused():
    model, _, rows = built("ReLU after a pool")
    with pytest.raises(HwnnError, match="--fine-tune cannot train convolutions"):
        hwnn.import_model(model, rows, fine_tune=True)


def recording(channels):
    rng = np.random.default_rng(0)
    return rng.normal(size=(400, channels)) * [1, 5][:channels] + [0, 3][:channels]


@pytest.mark.slow
@pytest.mark.parametrize("is_dense", [False, True])
def test_a_window_takes_one_sample_at_a_time(is_dense):
    g = Graph(("N", 12, 2))
    if is_dense:
        g.dense(g.Relu(g.dense(g.Flatten("x"), 24, 4)), 4, 3)
    else:
        x = g.Transpose("x", perm=[0, 2, 1])
        head(g, g.Add(x, g.Relu(conv(g, x, 2, 2, 3, pads=[2, 0]))), 24)
    signal = recording(2)
    result = hwnn.import_model(g.model(), signal, window=12, hop=5, max_loss="2%")
    windows = np.array([signal[end - 12 : end] for end in range(15, 401, 5)])
    expected = oracle(g.model(), windows)
    assert (result.network.inputs, result.network.hop, result.rows) == (2, 5, len(windows))
    assert (np.abs(values(result, signal)[2:] - expected) <= 0.02 * np.ptp(expected, axis=0)).all()


@pytest.mark.slow
def test_a_window_has_the_label_of_its_last_sample(tmp_path):
    g = Graph(("N", 1, 4))
    g.Softmax(g.Flatten(g.Conv("x", np.array([[[0, 0, 0, -1.0]], [[0, 0, 0, 1.0]]]))))
    lines = [
        f"{value:.2f},{'up' if value > 0 else 'down'}" for value in recording(1)[:, 0] if abs(value) > 0.2
    ]
    (path := tmp_path / "log.csv").write_text("\n".join(["level,state", *lines]))
    result = hwnn.import_model(g.model(), path, window=4, hop=3)
    assert result.accuracy == result.source_accuracy == 1
    assert [column.name for column in result.network.columns] == ["level"]


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({"hop": 2}, 400, "give --window too"),
        ({"window": 0}, 400, "--window is 0"),
        ({"window": 6}, 400, "give --window 12"),
        ({"window": 12}, 11, "do not fill a window of 12"),
        ({"window": 12, "max_cells": 500}, 400, "leave out --fine-tune and --max-cells"),
        ({"window": 12, "input_scale": [1] * 24}, 400, "each of the 2 channels"),
    ],
)
def test_windows_that_do_not_suit(options, rows, message):
    with pytest.raises(HwnnError, match=message):
        hwnn.import_model(built("ReLU after a pool")[0], recording(2)[:rows], **options)
