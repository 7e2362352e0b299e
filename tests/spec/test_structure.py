import json
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from msgspec.structs import replace

import hwnn
from hwnn import Dense, Distance, Feedback, Format, HwnnError, Network, Products, Spiking, Winner
from hwnn.hdl.compiler.layers import layer_circuit
from hwnn.hdl.folded.stages import layer_stages
from hwnn.model.layers import layer_model
from hwnn.proof.reference import layer_reference
from hwnn.spec import Layer, TensorType, dumps, loads
from hwnn.verify.stimulus.directed import layer_stimulus

BEHAVIOURS = layer_model, layer_circuit, layer_stages, layer_reference, layer_stimulus
SUM = Dense(np.ones((1, 12)), "linear", output_format="Q8.4")


@pytest.mark.parametrize("behaviour", BEHAVIOURS)
def test_every_kind_implements_or_declines_each_behaviour_under_its_own_name(behaviour):
    assert set(behaviour.registry) - {object} == set(get_args(Layer))


@pytest.mark.parametrize("kind", get_args(Layer))
def test_every_kind_states_its_timing_and_is_public(kind):
    assert kind.timing in ("combinational", "iterative", "stateful", "resampling")
    assert getattr(hwnn, kind.__name__) is kind


def test_parameters():
    for layer in Distance([[0.5, -1]], "step", [2]), Spiking([[0.5, -1]], 1, 4, [2]):
        assert layer.parameters["weights"].codes.tolist() == [[1, -2]]
        assert layer.parameters["weights"].format == Format.parse("Q1.1")
        assert layer.parameters["bias"].values.tolist() == [2]
        assert layer.has_weighted_sums == isinstance(layer, Distance)
    assert not Winner().parameters


def test_fan_in():
    three = TensorType.of((3,), "Q4.4")
    assert Dense([[0, 1, 0], [1, 0, 0]], "step").fan_in([0], three).tolist() == [False, True, False]
    assert Products([[0], [2, 1]]).fan_in([1], three).tolist() == [False, True, True]
    assert Winner().fan_in([0], three).all()
    assert not Winner().fan_in([], three).any()


def test_state():
    assert Feedback(2, 3).state(1, 5) == ((1, 3), (5, 2))
    assert Feedback(1, source=2).state(1, 5) == ((3, 1),)
    assert Feedback(2, 3).memory_depth == 5


def test_a_format_per_channel_repeats_in_row_major_order_and_is_saved_so():
    network = Network("n", 12, ["Q4.4", "UQ2.0"] * 6, [SUM], input_shape=(2, 3, 2))
    assert network.input_format == ("Q4.4", "UQ2.0")
    assert list(map(str, network.input_formats)) == ["Q4.4", "UQ2.0"] * 6
    assert list(json.loads(dumps(network)))[:4] == ["version", "name", "inputs", "input_shape"]
    assert loads(dumps(network)) == network


def test_evaluate_takes_inputs_flat_or_in_their_shape():
    layer = Dense([np.arange(12)], "linear", output_format="Q12.0")
    network = Network("n", 12, "Q4.0", [layer], input_shape=(4, 3))
    image = np.arange(12).reshape(4, 3) % 5
    total = image.ravel() @ np.arange(12)
    assert hwnn.evaluate(network, image).tolist() == hwnn.evaluate(network, image.ravel()).tolist() == [total]
    assert hwnn.evaluate(network, [image, image]).tolist() == [[total]] * 2
    with pytest.raises(HwnnError, match="shape"):
        hwnn.evaluate(network, image.T)


def test_a_vector_needs_no_shape_and_old_files_gain_no_key():
    assert Network("n", 12, "Q4.4", [SUM], input_shape=[12]) == Network("n", 12, "Q4.4", [SUM])
    saved = dumps(hwnn.load(Path(__file__).with_name("version1.json")))
    assert "input_shape" not in saved
    assert saved.count('"inputs"') == 1


@pytest.mark.parametrize(
    ("shape", "formats", "message"),
    [
        ((5, 2), "Q4.4", "has 10 elements"),
        ((), "Q4.4", "list of sizes"),
        (12, "Q4.4", "list of sizes"),
        ((-4, -3), "Q4.4", "a size in input_shape"),
        ((4, 3), ["Q4.4"] * 4, r"one per channel \(3\)"),
    ],
)
def test_bad_shapes(shape, formats, message):
    with pytest.raises(HwnnError, match=message):
        Network("n", 12, formats, [SUM], input_shape=shape)


def test_naming_the_default_input_changes_nothing():
    named = [replace(SUM, inputs=["input"]), Dense([[1]], "step", inputs=[0])]
    plain = [SUM, Dense([[1]], "step")]
    assert Network("n", 12, "Q4.4", named) == Network("n", 12, "Q4.4", plain)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([1], r"layers\[1\].*layer 1 does not come before"),
        (["input"], r"layers\[0\]: no later layer takes its output"),
        ([0, 0], "dense layer takes 1"),
        ([-1], "neither"),
        (["first"], "list earlier layers"),
        (0, "list earlier layers"),
    ],
)
def test_bad_inputs_in_a_file(inputs, message):
    document = json.loads(dumps(Network("n", 12, "Q4.4", [SUM, Dense([[1]], "step")])))
    document["layers"][1]["inputs"] = inputs
    with pytest.raises(HwnnError, match=message):
        loads(json.dumps(document))
