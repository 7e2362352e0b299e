import sys

import numpy as np
import pytest

import hwnn
from hwnn import HwnnError
from hwnn.convert import calibration, source
from hwnn.convert.tflite import read_tflite
from tests.convert.flatbuffer import TfliteFile
from tests.convert.graphs import assert_close

CODES = np.random.default_rng(1).integers(-128, 128, (200, 8, 4, 2))


@pytest.fixture(autouse=True)
def fewer_rows(few_rows, monkeypatch):
    monkeypatch.setattr(calibration, "CALIBRATION_ROWS", 200)
    monkeypatch.setattr(calibration, "PROBE_ROWS", 200)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "model.tflite"
        path.write_bytes(content.tobytes() if isinstance(content, TfliteFile) else content)
        return path

    return save


def residual(f):
    x = f.conv(f.input, 4, stride=2)
    return f.dense(f.pool(f.add(x, f.conv(f.conv(x), 4, relu=False)), "AVERAGE_POOL_2D"), 3)


def pooled(f):
    return f.dense(f.mean(f.conv(f.pool(f.conv(f.input, 3), "MAX_POOL_2D"), 4)), 3)


def curved(f):
    x = f.conv(f.input, 3, relu=False)
    return f.dense(
        f.operator("TANH", [x.index], np.tanh(x.values), like=x._replace(scale=1 / 128, zero=0)), 3
    )


def dense(f):
    return f.dense(f.dense(f.input, 5), 3)


@pytest.mark.slow
@pytest.mark.parametrize("build", [residual, pooled, curved, dense])
def test_an_int8_file_needs_no_data_and_keeps_its_codes(build, saved):
    expected = build(f := TfliteFile(CODES, 0.031, 23)).codes
    result = hwnn.import_model(saved(f))
    network = result.network
    assert result.passed
    assert network.input_format == "Q8.0"
    assert (hwnn.evaluate(network, CODES.reshape(200, -1)) == expected).all(axis=1).mean() >= 0.98
    assert {layer.output_format for layer in network.layers if isinstance(layer, hwnn.Scale)} == {"Q8.0"}


@pytest.mark.slow
def test_a_classifier_has_one_fused_operation_for_each_operator(saved):
    scores = residual(f := TfliteFile(CODES, 0.031, 23))
    f.operator("SOFTMAX", [scores.index], scores.values, options="SoftmaxOptions", Beta=1.0)
    network = hwnn.import_model(saved(f)).network
    assert (hwnn.predict(network, CODES).values[:, 0] == scores.codes.argmax(axis=1)).mean() >= 0.98
    assert [layer.pad_value for layer in network.layers if isinstance(layer, hwnn.Conv)] == [23, -128, -128]
    pairs = zip(network.layers, network.layers[1:], strict=False)
    scales = [after for layer, after in pairs if isinstance(layer, hwnn.Conv | hwnn.Dense | hwnn.Add)]
    assert len({(layer.kind, layer.weight_format, layer.bias_format) for layer in scales}) == 1


@pytest.mark.slow
def test_a_float_file_needs_data(saved):
    rows = CODES / 100
    expected = residual(f := TfliteFile(rows)).values
    with pytest.raises(HwnnError, match="give --data"):
        hwnn.import_model(saved(f))
    assert_close(hwnn.import_model(saved(f), rows, max_loss="2%"), rows, expected, 0.02)


def test_an_unsupported_operator_is_named(saved):
    f = TfliteFile(CODES, 0.031)
    x = f.conv(f.input, 2)
    f.operator("SVDF", [x.index], x.values)
    with pytest.raises(
        HwnnError, match=r"model\.tflite: operator 1 \(SVDF\): this operator is not supported"
    ):
        hwnn.import_model(saved(f))


def test_damaged_files_get_one_line(saved):
    pooled(f := TfliteFile(CODES, 0.031))
    whole = f.tobytes()
    for content in b"", b"not a model", whole[:100], whole[: len(whole) // 2]:
        with pytest.raises(HwnnError, match=r"^.*model\.tflite: .*again$"):
            hwnn.import_model(saved(content))


@pytest.mark.slow
def test_a_changed_byte_is_read_or_refused(saved):
    pooled(f := TfliteFile(CODES, 0.031))
    rng = np.random.default_rng(0)
    refusals = []
    for _ in range(60):
        content = bytearray(f.tobytes())
        content[rng.integers(len(content))] ^= rng.integers(1, 256)
        try:
            read_tflite(saved(content))
        except HwnnError as error:
            refusals.append(str(error))
    assert len(refusals) > 10
    assert all(len(message) < 400 and "\n" not in message for message in refusals)


def test_a_huge_file_is_not_read(saved, monkeypatch):
    monkeypatch.setattr(source, "MAX_MODEL_BYTES", 100)
    with pytest.raises(HwnnError, match="import a smaller one"):
        hwnn.import_model(saved(bytes(101)))


def test_a_missing_package_names_the_extra(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "hwnn.convert.tflite", None)
    with pytest.raises(HwnnError, match=r'pip install "\.\[tflite\]"'):
        hwnn.import_model(saved(b""))
