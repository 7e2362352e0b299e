"""Dense layers that quantise products and accumulators, against exact fractions and hand-written Verilog."""

from fractions import Fraction

import numpy as np
import pytest
from msgspec.structs import replace

import hwnn
from hwnn.hdl import quick_estimate
from hwnn.model import Model
from hwnn.proof.gates import GateGraph
from hwnn.proof.reference import reference
from hwnn.spec import OVERFLOWS, ROUNDINGS, dumps, loads
from hwnn.verify.native import from_limbs
from hwnn.verify.packing import pack
from hwnn.verify.stimulus.directed import directed_vectors
from tests.model import oracle
from tests.networks import pick, random_codes, random_network
from tests.proof.test_reference import evaluate


def random_accumulating(seed, max_width=8):
    """Formats lie near the products' own, so that rounding and overflow may each happen or not."""
    rng, network = np.random.default_rng(seed), random_network(seed, max_width)
    layers = list(network.layers)
    for index, layer in enumerate(layers):
        if not isinstance(layer, hwnn.Dense):
            continue
        operand, keys = network.formats[index][0], {}
        for name in pick(rng, [["product"], ["accumulator"], ["product", "accumulator"]]):
            m = operand.integer_bits + layer.weight_q.integer_bits + pick(rng, [-3, -2, -1, 0, 1, 8])
            n = operand.fraction_bits + layer.weight_q.fraction_bits + pick(rng, [-5, -2, -1, 0, 0, 2])
            keys[f"{name}_format"] = f"{pick(rng, ['Q', 'Q', 'Q', 'UQ'])}{m}.{min(max(n, 1 - m), 64)}"
            keys[f"{name}_rounding"] = pick(rng, ROUNDINGS)
            keys[f"{name}_overflow"] = pick(rng, OVERFLOWS)
        if "accumulator_format" in keys:
            keys["bias_position"] = pick(rng, ["first", "last", "after"])
        layers[index] = replace(layer, **keys)
    return replace(network, layers=layers)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(150))
def test_the_model_and_the_explanation_equal_exact_fractions(seed):
    network = random_accumulating(seed, [4, 8, 8, 16, 32][seed % 5])
    assert loads(dumps(network)) == network
    codes = random_codes(np.random.default_rng(seed), network.input_formats, 20)
    traces = Model(network).trace(codes)
    for index, row in enumerate(codes):
        assert [each[index].tolist() for each in traces] == oracle.trace(network, row)
    values = oracle.to_values(codes[-1], network.input_formats)
    total = hwnn.explain(network, list(map(float, values))).sum
    code = int(total.bits) - (1 << len(total) if total < 0 else 0)
    assert Fraction(code, 1 << total.n) == oracle.sums(network.layers[0], values)[0]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_the_provers_reference_is_the_model(seed):
    network = random_accumulating(seed, 6)
    logic, codes = GateGraph(), random_codes(np.random.default_rng(seed), network.input_formats, 100)
    inputs = logic.variables(sum(each.width for each in network.input_formats))
    outputs = reference(
        logic, network, inputs, lambda jobs: [job.finish(logic, job.total.built(logic)) for job in jobs]
    )
    expected = from_limbs(pack(Model(network)(codes), network.output_formats))
    assert evaluate(logic, inputs, outputs, from_limbs(pack(codes, network.input_formats))) == list(expected)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_directed_vectors_are_valid_codes(seed):
    network = random_accumulating(seed, [8, 32][seed % 2])
    vectors = directed_vectors(network, wanted=16)
    assert (vectors >= [each.min_code for each in network.input_formats]).all()
    assert (vectors <= [each.max_code for each in network.input_formats]).all()


def layer_of(inputs=6, neurons=2, **keys):
    """Q4.8 weights and inputs, as `verilog` has them."""
    rng = np.random.default_rng(0)
    weights, bias = rng.integers(-700, 700, (neurons, inputs)) / 256, rng.integers(-999, 999, neurons) / 256
    layer = hwnn.Dense(weights, "relu", bias, "UQ3.8", rounding="down", **keys)
    return hwnn.Network("by_hand", inputs, "Q4.8", [layer])


# For each style: the keys, the accumulator's width and fraction bits, and its step from `acc` and `p`.
SATURATE = "wide = acc + {}; acc = wide > {most} ? {most} : wide < -{most} - 1 ? -{most} - 1 : wide;"
STYLES = {
    "sliced products": (
        {"product_format": "Q4.8", "accumulator_format": "Q4.8"},
        (12, 8, "acc = acc + $signed(p[19:8]);"),
    ),
    "rounded products": (
        {"product_format": "Q8.8", "product_rounding": "nearest"},
        (24, 8, "acc = acc + ((p + 128) >>> 8);"),
    ),
    "a wide accumulator": (
        {"product_format": "Q8.8", "accumulator_format": "Q18.8", "bias_position": "last"},
        (26, 8, "acc = acc + (p >>> 8);"),
    ),
    "wrapping": ({"accumulator_format": "Q5.16"}, (21, 16, "acc = acc + p;")),
    "saturating": (
        {"accumulator_format": "Q5.16", "accumulator_overflow": "clamp"},
        (21, 16, SATURATE.format("p", most=2**20 - 1)),
    ),
    "saturating, bias last": (
        {"accumulator_format": "Q5.8", "accumulator_overflow": "clamp", "bias_position": "last"},
        (13, 8, SATURATE.format("(p >>> 8)", most=2**12 - 1)),
    ),
}


def verilog(network, width, fraction, step):
    (layer,), lines = network.layers, []
    for neuron, (row, bias) in enumerate(zip(layer.weights, layer.bias, strict=True)):
        steps = [f"p = $signed(i_data[{12 * k} +: 12]) * {256 * w:.0f}; {step}" for k, w in enumerate(row)]
        if layer.bias_position == "first":
            steps.insert(0, f"acc = {bias * 2**fraction:.0f};")
        else:
            steps = ["acc = 0;", *steps, f"p = {bias * 2**16:.0f}; {step}"]
        lines += [*steps, f"wide = acc >>> {fraction - 8};"]
        lines.append(f"o_data[{11 * neuron} +: 11] = wide < 0 ? 0 : wide > 2047 ? 2047 : wide;")
    ports = f"input [{12 * network.inputs - 1}:0] i_data, output reg [{11 * network.outputs - 1}:0] o_data"
    variables = f"reg signed [23:0] p; reg signed [{width - 1}:0] acc; reg signed [27:0] wide;"
    return "\n".join([f"module by_hand ({ports});", variables, "always @* begin", *lines, "end endmodule\n"])


@pytest.mark.slow
@pytest.mark.parametrize("style", STYLES)
def test_hand_written_verilog_is_proved_with_its_keys_and_fails_without(style, tmp_path):
    keys, form = STYLES[style]
    network, path = layer_of(**keys), tmp_path / "by_hand.v"
    path.write_text(verilog(network, *form))
    assert hwnn.check(network, hdl=path, vectors=2000)
    assert hwnn.prove(network, hdl=path, timeout=20).proved
    assert not hwnn.check(layer_of(), hdl=path, vectors=2000)


def test_a_proof_finds_a_saturation_that_is_one_step_short(tmp_path):
    keys, (width, fraction, step) = STYLES["saturating"]
    network, path = layer_of(**keys), tmp_path / "by_hand.v"
    path.write_text(verilog(network, width, fraction, step.replace("? 1048575", "? 1048574")))
    assert hwnn.prove(network, hdl=path, timeout=20).status == "wrong"


@pytest.mark.slow
@pytest.mark.parametrize("overflow", OVERFLOWS)
@pytest.mark.parametrize("depth", [1, 2])
def test_directed_vectors_show_an_overflow_that_random_ones_seldom_reach(overflow, depth):
    rng = np.random.default_rng(1)
    weights = rng.integers(-127, 128, (3, 64))
    exact = hwnn.Dense(weights, "linear", None, "Q16.0")
    before = [hwnn.Dense(np.eye(64)[::-1], "linear", None, "Q8.0")] * (depth - 1)
    layer = replace(exact, accumulator_format="Q19.0", accumulator_overflow=overflow)
    network = hwnn.Network("deep", 64, "Q8.0", [*before, layer])
    vectors = directed_vectors(network)
    operands = vectors[:, ::-1] if before else vectors
    running = (operands[:, None] * weights).cumsum(axis=2)
    assert {2**18 - 1, 2**18, -(2**18), -(2**18) - 1} <= set(running.ravel().tolist())
    if overflow == "clamp":
        wider = replace(network, layers=[*before, exact])
        assert (Model(network)(vectors) != Model(wider)(vectors)).any()


def test_a_filter_with_rounded_products_keeps_its_state():
    taps = hwnn.Dense([[0.75, 0.75]], "linear", None, "Q4.2", product_format="Q4.0")
    network = hwnn.Network("fir", 1, "Q3.0", [hwnn.Feedback(0, 1), taps])
    assert hwnn.evaluate(network, [[1], [3], [-1]]).tolist() == [[0], [2], [1]]
    assert len(directed_vectors(network, wanted=16))


def test_the_explanation_shows_a_saturation_and_a_late_bias():
    keys = {"accumulator_format": "Q4.0", "accumulator_overflow": "clamp", "bias_position": "last"}
    network = hwnn.Network("one", 2, "Q4.0", [hwnn.Dense([[2, -1]], "linear", [1], "Q8.0", **keys)])
    steps = hwnn.explain(network, [7, 5])
    assert [term.total for term in steps.terms] == [7, 2]
    assert steps.sum == steps.output == 3
    *_, bias, note, _ = str(steps).splitlines()
    assert bias.split() == ["bias", "1", "(UQ1.0)", "3", "(Q4.0)"]
    assert note == "accumulator (down, clamp): Q4.0"


@pytest.mark.parametrize(
    "use",
    [
        hwnn.build_core,
        hwnn.check,
        hwnn.prove,
        hwnn.make_report,
        hwnn.learnable,
        quick_estimate,
        lambda network: hwnn.build_core(network, multipliers=1),
        lambda network: hwnn.build_core(network, learn=True),
        lambda network: replace(network, learning=hwnn.Learning("backprop", 0.25)),
    ],
)
def test_what_needs_exact_sums_declines_by_name(use):
    with pytest.raises(hwnn.HwnnError, match=r"layers\[0\] has product_format, but .* needs exact sums"):
        use(layer_of(product_format="Q8.8"))


def test_damaged_copies_keep_the_keys():
    network = layer_of(product_format="Q8.8")
    for damaged in hwnn.flip_bits(network, 0.1), hwnn.stick_neurons(network, 0, [1]):
        assert damaged.layers[0].product_format == "Q8.8"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('"product_rounding": "nearest"', "product_rounding has no effect without product_format"),
        ('"bias_position": "last"', "bias_position has no effect without accumulator_format"),
        ('"bias_position": "middle"', "choose from first, last, after"),
        ('"accumulator_format": "Q8.8", "accumulator_overflow": "saturate"', "choose from clamp, wrap"),
        ('"accumulator_format": "48"', "accumulator_format: '48' is not a format"),
    ],
)
def test_a_mistake_in_the_keys_is_named(keys, message):
    with pytest.raises(hwnn.HwnnError, match=message):
        loads(dumps(layer_of()).replace('"rounding"', f'{keys}, "rounding"'))


def test_the_keys_take_either_case_and_are_saved_only_if_given():
    text = dumps(layer_of())
    assert not any(word in text for word in ("product", "accumulator", "position"))
    keys = '"Accumulator_Format": "q24.24", "accumulator_overflow": "CLAMP", "rounding"'
    expected = layer_of(accumulator_format="Q24.24", accumulator_overflow="clamp")
    assert loads(text.replace('"rounding"', keys)) == expected
