"""Quantised models come out exact. For onnxruntime, QONNX's operators are spelled out."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnxruntime import quantization

import hwnn
from hwnn.convert.source import SourceQuantiser, SourceStage
from hwnn.convert.thresholds import integer_weights, ordering_bias, threshold_layer
from tests.convert.graphs import Graph, assert_close, oracle, values

ROWS = np.random.default_rng(2).integers(0, 256, (400, 12))
QONNX = "qonnx.custom_op.general"


def quant(g, x, scale, bits, *, standard, signed=1, narrow=0, mode="ROUND"):
    if bits == 1:
        if standard:
            return g.Mul(g.Where(g.GreaterOrEqual(x, 0.0), 1.0, -1.0), scale)
        return g.BipolarQuant(x, scale, domain=QONNX)
    if not standard:
        return g.Quant(
            x, scale, 0.0, float(bits), signed=signed, narrow=narrow, rounding_mode=mode, domain=QONNX
        )
    ends = (narrow - 2.0 ** (bits - 1), 2.0 ** (bits - 1) - 1) if signed else (0.0, 2.0**bits - 1 - narrow)
    return g.Mul(getattr(g, mode.title())(g.Clip(g.Div(x, scale), *ends)), scale)


def brevitas(bits, *, standard, relu=False, **options):
    g = Graph(("N", 12))
    x = quant(g, g.Sub(g.Div("x", 127.5), 1.0), 2.0 ** (1 - bits) * 1.37, bits, standard=standard)
    for inputs, outputs in (12, 9), (9, 7):
        weights = quant(
            g, g.random(inputs, outputs), g.rng.uniform(0.3, 0.9, outputs), bits, standard=standard
        )
        x = g.norm(g.MatMul(x, weights), outputs)
        x = quant(g, g.Relu(x) if relu else x, 0.37, bits, standard=standard, **options)
    g.Add(g.MatMul(x, quant(g, g.random(7, 4), 0.7, bits, standard=standard)), g.random(4))
    return g.model()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bits", "options"),
    [
        (1, {}),
        (2, {"narrow": 1}),
        (3, {"relu": True, "signed": 0}),
        (4, {"relu": True}),
        (3, {"mode": "FLOOR"}),
        (5, {"signed": 0, "narrow": 1, "mode": "CEIL"}),
    ],
)
def test_qonnx_is_exact(bits, options):
    model = brevitas(bits, standard=False, **options)
    expected = oracle(brevitas(bits, standard=True, **options), ROWS)
    assert_close(hwnn.import_model(model, ROWS), ROWS, expected, share=1e-5)
    result = hwnn.import_model(model, ROWS, task="classes")
    assert (values(result, ROWS)[:, 0] == expected.argmax(axis=1)).all()
    assert result.agreement == 1
    assert result.network.input_formats[0].width == bits
    assert result.network.layers[0].weight_q.width <= max(bits, 2)
    if bits == 1:
        assert [layer.activation.kind for layer in result.network.layers[:-1]] == ["step", "step", "linear"]
    if bits <= 2:
        assert hwnn.check(result.network, vectors=200).mismatches == 0


def pair(g, x, scale, zero):
    return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero), scale, zero)


def test_ties_go_to_even_as_in_the_source():
    g = Graph(("N", 12))
    weights = g.DequantizeLinear(g.rng.integers(-3, 4, (12, 5)).astype(np.int8), 0.25, np.int8(0))
    pair(g, g.MatMul(pair(g, "x", 2.0, np.uint8(0)), weights), 4.0, np.uint8(37))
    assert (values(hwnn.import_model(g.model(), ROWS), ROWS) == oracle(g.model(), ROWS)).all()


def test_a_tie_in_float32_is_a_tie():
    pair(g := Graph(("N", 12)), "x", 0.4, np.int8(0))
    assert_close(hwnn.import_model(g.model(), ROWS % 9), ROWS % 9, oracle(g.model(), ROWS % 9), share=1e-5)


def test_a_row_that_float32_rounding_decides_does_not_fail_the_import():
    g = Graph(("N", 2))
    weights = g.DequantizeLinear(np.array([[3], [-1]], np.int8), 0.1, np.int8(0))
    pair(g, g.MatMul(pair(g, "x", 1.0, np.uint8(0)), weights), 0.2, np.uint8(0))
    # Even rows give whole levels. Odd sums lie half way between two, and float32 products tip some over.
    clear = 2 * g.rng.integers(0, 30, (200, 2))
    result = hwnn.import_model(g.model(), np.vstack([clear, [[5, 10], [5, 12], [6, 5], [7, 0]]]))
    assert result.agreement == 1
    assert 0 < result.tied_rows <= 4
    assert "float32 rounding decides" in str(result)
    assert np.allclose(values(result, clear), oracle(g.model(), clear))


def test_a_clip_between_the_pair_leaves_fewer_levels():
    g = Graph(("N", 12))
    codes = g.Clip(g.QuantizeLinear("x", 17.0, np.uint8(0)), np.uint8(0), np.uint8(15))
    weights = g.DequantizeLinear(g.rng.integers(-7, 8, (12, 3)).astype(np.int8), g.random(3), axis=1)
    g.MatMul(g.DequantizeLinear(codes, 17.0), weights)
    result = hwnn.import_model(g.model(), ROWS)
    assert (result.network.input_format, len(result.network.layers)) == ("UQ4.0", 1)
    assert_close(result, ROWS, oracle(g.model(), ROWS), share=1e-5)


def test_sign_keeps_its_zero():
    g = Graph(("N", 12))
    hidden = g.Sign(g.MatMul(g.Sign(g.Sub("x", 127.5)), np.sign(g.random(12, 6))))
    g.MatMul(hidden, np.sign(g.random(6, 2)))
    assert (values(hwnn.import_model(g.model(), ROWS), ROWS) == oracle(g.model(), ROWS)).all()


def statically_quantised(model, path, rows, **options):
    class Rows(quantization.CalibrationDataReader):
        batches = iter([{"x": rows.astype(np.float32)}])

        def get_next(self):
            return next(self.batches, None)

    onnx.save(model, path)
    quantization.quantize_static(path, path, Rows(), **options)
    return onnx.load(path)


@pytest.mark.slow
@pytest.mark.parametrize("curve", ["Relu", "Tanh", "Sigmoid", "LeakyRelu"])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_regressor_gives_onnxruntime_s_levels_on_new_rows(curve, form, tmp_path):
    g = Graph(("N", 12))
    hidden = g.Gemm("x", g.random(8, 12) / 3, g.random(8), transB=1)
    g.Add(g.MatMul(getattr(g, curve)(hidden), g.random(8, 3)), g.random(3))
    rows = g.random(300, 12) + 0.7
    options = {"quant_format": quantization.QuantFormat[form], "per_channel": curve == "Tanh"}
    model = statically_quantised(g.model(), tmp_path / "model.onnx", rows[:50], **options)
    result = hwnn.import_model(model, rows)
    assert (result.agreement, result.network.input_formats[0].width) == (1, 8)
    unseen = 1.5 * g.random(3000, 12)
    assert np.isclose(values(result, unseen), oracle(model, unseen), atol=1e-5).all(axis=1).mean() > 0.998


def test_wide_input_levels_are_kept_without_data():
    g = Graph(("N", 2))
    weights = np.array([[3.0, -1], [-5, 2]])
    quant(g, g.MatMul(quant(g, "x", 1.0, 16, standard=False), weights), 1.0, 1, standard=False)
    result = hwnn.import_model(g.model(), input_range=(-32768, 32767))
    assert (result.network.input_format, result.agreement) == ("Q16.0", 1)
    near_a_threshold = np.array([[5000, 3000], [5000, 3001], [-20001, -10000], [-19999, -10000]])
    assert (values(result, near_a_threshold) == np.where(near_a_threshold @ weights >= 0, 1, -1)).all()


@pytest.mark.parametrize("mode", ["ROUND", "FLOOR", "CEIL"])
def test_inputs_beyond_a_narrow_quantiser_saturate_as_in_the_source(mode):
    def model(standard):
        g = Graph(("N", 12))
        levels = quant(g, g.Sub("x", 128.0), 16.0, 3, standard=standard, narrow=1, mode=mode)
        g.MatMul(levels, g.rng.integers(-3, 4, (12, 2)).astype(float))
        return g.model()

    assert (values(hwnn.import_model(model(False), ROWS), ROWS) == oracle(model(True), ROWS)).all()


@pytest.mark.parametrize("weights", [np.eye(3), np.array([[1, 0.37, 0], [-0.61, 1, 0.2], [0.013, 0, 0.9]])])
def test_rounding_away_from_zero(weights):
    g = Graph(("N", 3))
    g.Quant(g.MatMul("x", weights), 1.0, 0.0, 4.0, signed=1, narrow=0, rounding_mode="UP", domain=QONNX)
    rows = 4 * g.random(300, 3)
    sums = rows @ weights
    assert (
        values(hwnn.import_model(g.model(), rows), rows) == (np.sign(sums) * np.ceil(abs(sums))).clip(-8, 7)
    ).all()


def test_an_int8_input_takes_its_own_codes():
    g = Graph(("N", 1))
    g.dense(g.Relu(g.dense(g.DequantizeLinear("x", 0.01, np.int8(3)), 1, 6)), 6, 1)
    result = hwnn.import_model(g.model(input_type=TensorProto.INT8), input_range="-128:127")
    codes = np.arange(-128, 128)[:, None]
    g.nodes[0].input[0] = "codes"
    g.nodes.insert(0, onnx.helper.make_node("Cast", ["x"], ["codes"], to=TensorProto.INT8))
    assert_close(result, codes, oracle(g.model(), codes), share=0.003)
    assert (result.network.input_format, result.network.columns[0].is_scaled) == ("Q8.0", False)
    # Its values do not jump, so the largest error decides, and not a share of the rows.
    assert result.loss == pytest.approx(result.max_error / np.ptp(oracle(g.model(), codes)), rel=0.01)
    assert result.extra_rows


def test_a_zero_point_and_width_may_be_integers():
    g = Graph(("N", 12))
    weights = g.rng.integers(-8, 8, (12, 2)) / 4
    g.MatMul("x", g.Quant(weights, 0.25, 0, 4, signed=1, narrow=0, domain=QONNX))
    assert_close(hwnn.import_model(g.model(), ROWS), ROWS, ROWS @ weights)


def test_a_quantiser_must_say_whether_it_is_narrow():
    g = Graph(("N", 12))
    g.Quant("x", 1.0, 0.0, 4.0, signed=1, domain=QONNX)
    with pytest.raises(hwnn.HwnnError, match="lacks the attribute 'narrow'"):
        hwnn.import_model(g.model(), ROWS)


def test_dynamic_quantisation_is_refused_with_the_remedy(tmp_path):
    g = Graph(("N", 12))
    g.MatMul("x", g.random(12, 2))
    onnx.save(g.model(), path := tmp_path / "model.onnx")
    quantization.quantize_dynamic(path, path)
    with pytest.raises(hwnn.HwnnError, match=r"quantise it statically$"):
        hwnn.import_model(path, ROWS)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("curve", ["Relu", "Tanh"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_what_onnxruntime_quantises(curve, per_channel, form, tmp_path):
    g, path, rows = Graph(("N", 12)), tmp_path / "quantised.onnx", ROWS / 100 - 1
    g.Softmax(g.Add(g.MatMul(getattr(g, curve)(g.dense("x", 12, 8)), g.random(8, 3)), g.random(3)))
    statically_quantised(
        g.model(), path, rows, per_channel=per_channel, quant_format=quantization.QuantFormat[form]
    )
    result = hwnn.import_model(path, rows)
    assert result.passed
    assert (values(result, rows)[:, 0] == oracle(onnx.load(path), rows).argmax(axis=1)).mean() >= 0.995
    assert result.network.layers[0].weight_q.width == 8


@pytest.mark.parametrize(
    "levels",
    [SourceQuantiser(0, 1, "down"), SourceQuantiser(-1, 1, "convergent"), SourceQuantiser(-3, 200, "out")],
)
def test_thresholds_hold_for_every_sum(levels):
    rng, formats = np.random.default_rng(3), (hwnn.Format.parse("Q10.0"),) * 30
    slopes = rng.normal(size=30) * 10 ** rng.uniform(-3, 1, 30)
    stage = SourceStage(np.append(slopes[1:], 0), rng.normal(size=30) * 5, levels)
    network = hwnn.Network("net", 30, "Q10.0", [threshold_layer(stage, levels, formats)])
    sums = np.repeat(np.arange(-512, 512)[:, None], 30, axis=1)
    assert (hwnn.evaluate(network, sums) == stage(sums)).all()


def test_grids_are_found_through_float32_noise():
    codes = np.array([[6, -127], [-9, 126], [4, 0]])
    found, units = integer_weights((codes * np.float32([0.0123, 0.731])).astype(np.float32).astype(float))
    assert (found == codes).all()
    assert units == pytest.approx([0.0123, 0.731])
    assert integer_weights(np.random.default_rng(0).normal(size=(20, 2))) is None


def test_a_neuron_with_no_weights_takes_the_scale_of_another():
    assert integer_weights(np.array([[1e-4, 0, 9.8], [2e-4, 0, -9.8]]))[1][1] == 1e-4


def test_a_short_bias_keeps_the_order_of_scores():
    rng = np.random.default_rng(4)
    scores, bias = rng.integers(-2, 3, (2000, 5)), np.array([0.31, 1.3100001, -0.69, 0.5, 0.31])
    assert ((scores + ordering_bias(bias)).argmax(axis=1) == (scores + bias).round(9).argmax(axis=1)).all()


@pytest.mark.parametrize("zero_point", [0, 6, 7, 128])
def test_an_input_quantiser_rounds_ties_that_no_row_showed(zero_point):
    g = Graph(("N", 1))
    zero = np.uint8(zero_point)
    g.Gemm(g.DequantizeLinear(g.QuantizeLinear("x", 2.0, zero), 2.0, zero), [[2.0]], [1.0])
    result = hwnn.import_model(g.model(), input_range="0:200")
    rows = np.arange(201.0)[:, None]
    assert_close(result, rows, oracle(g.model(), rows), share=1e-5)
    assert result.network.input_formats[0].width == 8


@pytest.mark.parametrize("mode", ["ROUND", "CEIL"])
def test_after_whole_rows_a_quantiser_rounds_a_fraction_as_the_source_does_or_refuses_it(mode):
    def model(standard):
        g = Graph(("N", 1))
        g.Gemm(quant(g, "x", 1.0, 4, standard=standard, signed=0, mode=mode), [[2.0]], [1.0])
        return g.model()

    result = hwnn.import_model(model(standard=False), np.arange(100)[:, None] % 10)
    assert result.network.input_formats[0].width == 4
    fractions = np.arange(0, 9, 0.25)[:, None]
    if mode == "ROUND":
        assert_close(result, fractions, oracle(model(standard=True), fractions), share=1e-5)
    else:
        with pytest.raises(hwnn.HwnnError, match="only whole numbers"):
            values(result, fractions)
