"""Max pooling and residual connections, from the file to the checked cores."""

import json
import re

import numpy as np
import pytest

import hwnn
from hwnn import Add, Dense, Feedback, HwnnError, MaxPool, Network, Spiking, Winner
from hwnn.labs.checking import mark
from hwnn.labs.description import paragraphs
from hwnn.model import Model
from hwnn.report.page.hardware import hardware_section
from hwnn.spec import dumps, loads
from hwnn.verify.stimulus.directed import directed_vectors
from tests import convolutional
from tests.hdl.circuits import assert_neurons_match
from tests.hdl.folded.driver import check_core, random_architecture
from tests.model import oracle
from tests.networks import random_codes, random_dag, random_graph


def dense(inputs, neurons, activation="linear", output_format="Q3.2"):
    weights = np.random.default_rng(inputs).integers(-4, 4, (neurons, inputs)) / 4
    return Dense(weights, activation, output_format=output_format)


IMAGE = Network("image", 35, "Q3.1", [MaxPool(2), dense(6, 3), Winner()], input_shape=(5, 7, 1))
RESIDUAL = Network("residual", 4, "Q3.1", [dense(4, 3, "relu"), dense(3, 4), Add(inputs=["input", 1])])


def test_a_pool_keeps_channels_apart_and_drops_what_fills_no_window():
    first = [[1, 5, 2, 0, 9], [3, 4, -8, -1, 9], [9, 9, 9, 9, 9]]
    image = np.stack([first, np.negative(first)], axis=-1)
    network = Network("pool", 30, "Q5.0", [MaxPool(2)], input_shape=(3, 5, 2))
    assert network.tensors[-1].shape == (1, 2, 2)
    assert hwnn.evaluate(network, image).tolist() == [5, -1, 2, 8]


def test_sums_and_maxima_are_exact_across_formats():
    doubled = Dense(2 * np.eye(2), "linear", output_format=["Q5.0", "UQ2.3"])
    network = Network("exact", 2, ["Q3.0", "UQ1.4"], [doubled, Add(inputs=["input", 0]), MaxPool()])
    assert [list(map(str, formats)) for formats in network.formats[2:]] == [["Q6.0", "UQ3.4"], ["Q6.4"]]
    assert hwnn.evaluate(network, [[3, 1.9375], [-4, 0.0625]]).tolist() == [[9], [0.1875]]


@pytest.mark.parametrize("seed", range(10))
def test_a_pool_and_a_sum_agree_with_onnxruntime(seed):
    onnxruntime = pytest.importorskip("onnxruntime")
    helper = pytest.importorskip("onnx.helper")
    rng = np.random.default_rng(seed)
    extents = rng.integers(1, 8, 1 + seed % 3).tolist()
    window = [int(rng.integers(1, extent + 1)) for extent in extents]
    x = rng.integers(-8, 8, (5, *extents, 2)).astype(np.float32)
    nodes = [
        helper.make_node("MaxPool", ["x"], ["pooled"], kernel_shape=window, strides=window),
        helper.make_node("Neg", ["x"], ["negated"]),
        helper.make_node("MaxPool", ["negated"], ["lowest"], kernel_shape=window, strides=window),
        helper.make_node("Add", ["pooled", "lowest"], ["y"]),
    ]
    ports = [[helper.make_tensor_value_info(name, 1, None)] for name in "xy"]
    model = helper.make_model(
        helper.make_graph(nodes, "span", *ports), opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    )
    (spans,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": np.moveaxis(x, -1, 1)})

    # The sum with the input gives the dense layer's flat output a shape again.
    minus_two = Dense(-2 * np.eye(x[0].size), "linear", output_format="Q6.0", inputs=["input"])
    layers = [MaxPool(window), minus_two, Add(inputs=[1, "input"]), MaxPool(window), Add(inputs=[0, 3])]
    network = Network("span", x[0].size, ["Q4.0", "Q4.2"], layers, input_shape=x.shape[1:])
    assert hwnn.evaluate(network, x).tolist() == np.moveaxis(spans, 1, -1).reshape(5, -1).tolist()


@pytest.mark.parametrize("make", [random_graph, random_dag])
@pytest.mark.parametrize("seed", range(40))
def test_the_file_and_the_model(make, seed):
    network = make(seed, max_width=6 if seed % 4 else 12)
    assert loads(dumps(network)) == network
    codes = random_codes(np.random.default_rng(seed), network.input_formats, 4)
    for row, *layers in zip(codes, *Model(network).trace(codes), strict=True):
        assert [each.tolist() for each in layers] == oracle.trace(network, row)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_the_parallel_core(seed):
    assert_neurons_match(hwnn.build_core(random_graph(seed, 3, 3), plain=seed % 4 == 0))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_the_folded_core(seed):
    rng = np.random.default_rng(seed)
    network = random_graph(seed, 4, 4) if seed < 16 else random_dag(seed)
    architecture = random_architecture(rng)
    architecture["multipliers"] += len(network.layers)
    architecture["loadable"] &= any(layer.parameters for layer in network.layers)
    check_core(hwnn.build_core(network, **architecture), rng)


@pytest.mark.parametrize("beat", [1, 2, 3, 4, 10, 30])
def test_a_pool_takes_beats_of_any_width(beat):
    network = Network("pool", 30, "Q3.0", [MaxPool([2, 2])], input_shape=(3, 5, 2))
    check_core(hwnn.build_core(network, multipliers=30, beat=beat), np.random.default_rng(beat))


def test_a_beat_may_cover_an_axis_that_leaves_elements_over():
    network = Network("pool", 18, "Q3.0", [MaxPool(2)], input_shape=(3, 3, 2))
    check_core(hwnn.build_core(network, multipliers=18, beat=18), np.random.default_rng(0))


@pytest.mark.slow
@pytest.mark.parametrize("network", [IMAGE, RESIDUAL], ids=["image", "residual"])
def test_checks_proofs_and_reports(network, tmp_path):
    assert hwnn.check(network, vectors=500, multipliers=2)
    assert hwnn.prove(network)
    hwnn.make_report(network, tmp_path / "page.html", multipliers=2)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert all(layer.kind in page for layer in network.layers)


def test_the_block_diagram_keeps_a_branch_in_line():
    network = Network("n", 4, "Q3.1", [dense(4, 2), MaxPool(inputs=["input"]), Add(inputs=[0, 1])])
    svg = hardware_section(hwnn.build_core(network)).pictures[0].svg.decode()
    centres = re.findall(r'<tspan x="([^"]*)"[^>]*>Layer', svg)
    assert len(centres) == 3
    assert np.ptp(np.array(centres, float)) < 1


@pytest.mark.parametrize("shape", [lambda side: (side * side,), lambda side: (side, side, 1)])
def test_a_folded_pool_does_not_grow_with_its_input(shape):
    def cells(side):
        size = shape(side)[0] // 4
        network = Network("pool", side * side, "Q4.4", [MaxPool(size)], input_shape=shape(side))
        return hwnn.build_core(network, multipliers=1).resources.cells

    # A counter gains a bit, of two cells, each time that the input doubles.
    assert cells(256) <= cells(16) + 2 * 8


def test_directed_vectors_make_each_input_of_a_window_lead_by_one_step():
    codes = directed_vectors(Network("pool", 3, "Q12.0", [MaxPool(3)]))
    ordered = np.sort(codes, axis=1)
    assert set(codes[ordered[:, 2] - ordered[:, 1] == 1].argmax(axis=1)) == {0, 1, 2}


def test_directed_vectors_reach_a_threshold_behind_a_pool_and_a_sum():
    threshold = Dense([[1, 1]], "step", [-1234])
    network = Network("deep", 4, "Q14.0", [MaxPool(), Add(inputs=[0, 0]), threshold])
    assert 1234 in Model(network).trace(directed_vectors(network))[1].sum(axis=1)


@pytest.mark.parametrize(
    ("layer", "shape", "cause"),
    [
        ({"kind": "maxpool", "size": 0}, [12], "size is 0"),
        ({"kind": "maxpool", "size": 5}, [4, 3, 1], r"\[5, 5\] does not fit the shape \[4, 3, 1\]"),
        ({"kind": "maxpool", "size": [2, 2]}, [4, 3], "channels last"),
        ({"kind": "maxpool"}, [1, 4, 3], "put the channels last"),
        ({"kind": "maxpool", "size": "2x2"}, [12], r'layers\[0\].size: .*"size": 2'),
        ({"kind": "add"}, [12], "takes 2"),
        ({"kind": "add", "inputs": ["input", 0]}, [12], r"shapes \[12\] and \[6\]"),
    ],
)
def test_bad_layers(layer, shape, cause):
    document = {"version": 1, "name": "n", "inputs": 12, "input_shape": shape, "input_format": "Q4.4"}
    layers = [{"kind": "maxpool"}, layer] if layer["kind"] == "add" else [layer]
    with pytest.raises(HwnnError, match=cause):
        loads(json.dumps({**document, "layers": layers}))


def test_the_word_input_can_be_in_either_case():
    assert loads(dumps(RESIDUAL).replace('"input"', '"Input"')) == RESIDUAL


def test_an_error_inside_a_feedback_loop_names_its_own_layer():
    with pytest.raises(HwnnError, match=r"^layers\[2\]: a window of \[5\]"):
        Network("n", 2, "Q3.0", [Feedback(), dense(3, 4), MaxPool(5)])


def test_shaped_inputs_are_taken_wherever_flat_ones_are():
    images = np.random.default_rng(0).integers(-4, 4, (6, 5, 7, 1))
    expected = hwnn.evaluate(IMAGE, images.reshape(6, -1)).tolist()
    for data in images, images[..., 0], images.reshape(6, 1, 5, 7), images.reshape(6, -1):
        assert hwnn.predict(IMAGE, data).values.tolist() == expected
    assert hwnn.check(IMAGE, inputs=images, vectors=100).origins["given"] == 6


def test_samples_whose_axes_are_in_another_order_are_refused(tmp_path):
    turned = np.zeros((2, 7, 5, 1))
    labels = np.zeros(2)
    np.savez(tmp_path / "split.npz", x_train=turned, y_train=labels, x_test=turned, y_test=labels)
    for data in turned, (turned.tolist(), labels), tmp_path / "split.npz":
        with pytest.raises(HwnnError, match=r"\[7, 5, 1\], but the input_shape of image is \[5, 7, 1\]"):
            hwnn.predict(IMAGE, data)
    with pytest.raises(HwnnError, match=r"or the shape \(5, 7, 1\)"):
        hwnn.evaluate(IMAGE, turned)


@pytest.mark.parametrize("seed", range(10))
def test_sticking_no_neuron_keeps_every_connection(seed):
    network = random_dag(seed)
    codes = random_codes(np.random.default_rng(seed), network.input_formats, 20)
    for index, layer in enumerate(network.layers):
        if layer.has_weighted_sums:
            assert (Model(hwnn.stick_neurons(network, index, []))(codes) == Model(network)(codes)).all()


def test_a_skip_connection_carries_the_stuck_value():
    stuck = hwnn.stick_neurons(Network("n", 1, "Q3.0", [dense(1, 1), Add(inputs=[0, 0])]), 0, [0], 1.5)
    assert hwnn.evaluate(stuck, [2]).tolist() == [3]


def test_a_lab_describes_filters_pools_and_gains():
    (task,) = hwnn.find_lab(convolutional.IMAGE).variant("ada").tasks
    first, depthwise, scale, add, mean, *_ = (paragraph.text for paragraph in paragraphs(task))
    assert "kernel of 3 x 3" in first and "padded by 1 before and 1 after" in first
    assert "4 groups" in depthwise and "each element alone" in scale
    assert "the second by -0.5" in add
    assert "mean of a window of 3 x 3 x 1" in mean and "steps of 2 x 2, to 3 x 2 positions" in mean


def test_a_lab_describes_a_graph_and_recognises_a_mistake_in_a_branch(tmp_path):
    first = Dense([[1, 0, 0, 0], [0, 0, 1, -1]], "linear", output_format="Q5.0")
    branch = Dense([[3, 3]] * 2, "linear", output_format="Q7.0")
    layers = [first, branch, MaxPool(inputs=["input"]), Add(inputs=[1, 2])]
    (task,) = hwnn.find_lab(Network("mine", 4, "Q4.0", layers, input_shape=(2, 2))).variant("ada").tasks
    assert task.network.layers[0] == first, "the pool reads the inputs too, so they cannot be shuffled"
    *_, pool, add = (paragraph.text for paragraph in paragraphs(task))
    assert "takes the network's inputs" in pool and "window of 2 x 1" in pool
    assert "takes the outputs of layer 1 and the outputs of layer 2" in add

    def marked(sum_bits):
        (tmp_path / "mine.v").write_text(f"""
            module mine (input clk, rst, input [15:0] i_data, input i_valid, output i_ready,
                         output [15:0] o_data, output o_valid, input o_ready);
              wire signed [3:0] a, b, c, d;
              assign {{d, c, b, a}} = i_data;
              wire signed [{sum_bits - 1}:0] sum = 3 * (a + c - d);
              wire signed [7:0] clamped = sum > 63 ? 63 : sum < -64 ? -64 : sum;
              wire signed [7:0] y0 = clamped + (a > c ? a : c), y1 = clamped + (b > d ? b : d);
              assign {{i_ready, o_valid, o_data}} = {{o_ready, i_valid, y1, y0}};
            endmodule""")
        return mark(task, tmp_path)

    assert marked(8).passed
    assert "too narrow" in marked(6).hint


def test_a_sum_past_32_bits_is_refused():
    with pytest.raises(HwnnError, match="the sum needs more than 32 bits"):
        Network("wide", 1, "Q32.0", [Add(inputs=["input", "input"])])


def test_state_and_iteration_need_a_chain():
    doubled = Add(inputs=["input", "input"])
    with pytest.raises(HwnnError, match="needs a chain"):
        Network("n", 2, "Q3.0", [doubled, Feedback(0, 1)])
    with pytest.raises(HwnnError, match="needs a chain"):
        hwnn.build_core(Network("n", 2, "UQ1.0", [doubled, Spiking([[1, 1]], 1, 4)]))
