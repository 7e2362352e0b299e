import gc
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from amaranth import Module, Signal, signed, unsigned
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.sim import Simulator

import hwnn
from hwnn import Dense, MacNeuron, Network, Neuron, NeuronArray
from hwnn.hdl import reference
from hwnn.testing import assert_matches
from tests.networks import XOR

ROOT = Path(__file__).parents[2]
WEIGHTS = [[3, -4, 0], [-1, -1, -8], [0, 0, 0], [1, 2, 7]]
BIASES = [-2, 5, 0, 0]
CASES = pytest.mark.parametrize(
    ("shape", "threshold"),
    [(signed(3), 0), (signed(3), None), (unsigned(2), 3), (unsigned(1), None)],
    ids=str,
)


def format_of(shape):
    return f"{'Q' if shape.signed else 'UQ'}{shape.width}.0"


def model_of(shape, weights, biases, threshold, output):
    if threshold is None:
        layer = Dense(weights, "linear", biases, format_of(output))
    else:
        layer = hwnn.threshold_layer(weights, [threshold - bias for bias in biases])
    return Network("net", len(weights[0]), format_of(shape), [layer])


def every_vector(shape):
    low, high = reference.range_of(shape)
    return [list(vector) for vector in itertools.product(range(low, high + 1), repeat=3)]


def simulate(component, bench, *, clocked=False):
    simulator = Simulator(component)
    if clocked:
        simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()


@CASES
def test_neurons_and_arrays_equal_the_model_on_every_input(shape, threshold):
    m = Module()
    m.submodules.array = array = NeuronArray(shape, WEIGHTS, BIASES, threshold)
    m.submodules.neuron = neuron = Neuron(shape, WEIGHTS[0], BIASES[0], threshold)
    vectors = every_vector(shape)
    expected = hwnn.evaluate(model_of(shape, WEIGHTS, BIASES, threshold, signed(10)), vectors)

    async def bench(context):
        for vector, row in zip(vectors, expected.tolist(), strict=True):
            context.set(array.x, vector)
            context.set(neuron.x, vector)
            assert [context.get(y) for y in array.y] == row
            assert context.get(neuron.y) == row[0]

    simulate(m, bench)


@pytest.mark.slow
@CASES
def test_their_verilog_equals_the_model_on_every_input(shape, threshold):
    array = NeuronArray(shape, WEIGHTS, BIASES, threshold)
    neuron = Neuron(shape, WEIGHTS[0], BIASES[0], threshold)
    for design, count, output in (array, 4, array.y[0].shape()), (neuron, 1, neuron.y.shape()):
        network = model_of(shape, WEIGHTS[:count], BIASES[:count], threshold, output)
        verdict = assert_matches(network, design, map={"i_data": "x", "o_data": "y"})
        assert verdict.origins["exhaustive"] == 2 ** (3 * shape.width)


@pytest.mark.slow
@CASES
@pytest.mark.parametrize("stalls", [0, 0.5])
def test_the_mac_neuron_equals_the_model_on_every_input(shape, threshold, stalls):
    neuron, vectors = MacNeuron(shape, WEIGHTS[0], BIASES[0], threshold), every_vector(shape)
    expected = hwnn.evaluate(model_of(shape, WEIGHTS[:1], BIASES[:1], threshold, signed(10)), vectors)
    rng, waiting, answers = np.random.default_rng(0), [x for vector in vectors for x in vector][::-1], []

    async def bench(context):
        for cycle in range(1, 40 * len(vectors)):
            valid, ready = bool(waiting) and rng.random() >= stalls, rng.random() >= stalls
            context.set(neuron.i.valid, valid)
            context.set(neuron.i.payload, waiting[-1] if valid else 1)
            context.set(neuron.o.ready, ready)
            *_, taken, offered, answer = await context.tick().sample(
                neuron.i.ready, neuron.o.valid, neuron.o.payload
            )
            if valid and taken:
                waiting.pop()
            if offered and ready:
                answers.append([answer])
            if len(answers) == len(vectors):
                assert stalls or cycle == 4 * len(vectors)
                break

    simulate(neuron, bench, clocked=True)
    assert answers == expected.tolist()


class WholeVectors(wiring.Component):
    """Feeds a MAC neuron from a stream of whole vectors, which is what the checker sends."""

    def __init__(self, neuron):
        self.neuron = neuron
        layout = data.ArrayLayout(neuron.i.payload.shape(), len(neuron.weights))
        super().__init__({"i": In(stream.Signature(layout)), "o": Out(neuron.o.signature)})

    def elaborate(self, platform):
        m = Module()
        m.submodules.neuron = neuron = self.neuron
        wiring.connect(m, neuron.o, wiring.flipped(self.o))
        vector, left = Signal.like(self.i.payload), Signal(range(len(neuron.weights) + 1))
        m.d.comb += [self.i.ready.eq(left == 0), neuron.i.valid.eq(left != 0), neuron.i.payload.eq(vector[0])]
        with m.If(self.i.valid & self.i.ready):
            m.d.sync += [vector.eq(self.i.payload), left.eq(len(neuron.weights))]
        with m.If(neuron.i.valid & neuron.i.ready):
            m.d.sync += [vector.eq(vector.as_value() >> len(vector[0])), left.eq(left - 1)]
        return m


@pytest.mark.slow
@pytest.mark.parametrize(("weights", "threshold"), [([3, -4, 0], 1), ([-1, -1, -8], None), ([5], None)])
def test_its_verilog_equals_the_model_under_stalls_and_resets(weights, threshold):
    neuron = MacNeuron(signed(3), weights, -2, threshold)
    network = model_of(signed(3), [weights], [-2], threshold, neuron.o.payload.shape())
    assert assert_matches(network, WholeVectors(neuron), vectors=2000).disturbances


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::amaranth.hdl.UnusedElaboratable")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Neuron(4, [0.5]), "0.5 is not an integer"),
        (lambda: Neuron(4, [1], threshold=0.5), "0.5 is not an integer"),
        (lambda: MacNeuron(4, []), "no weights"),
        (lambda: NeuronArray(4, [[1], [1, 2]], [0, 0]), "all of one length"),
        (lambda: NeuronArray(4, [[1]], [0, 0]), "a bias for each row"),
        (lambda: NeuronArray(4, [1, 2], [0, 0]), "rows of weights"),
        (lambda: NeuronArray(4, [[1, 2]], 0), "a bias for each row"),
    ],
)
def test_bad_numbers_are_refused(make, message):
    with pytest.raises(hwnn.HwnnError, match=message):
        make()
    gc.collect()  # Amaranth warns of the unfinished component as it goes.


def test_a_sum_may_be_wider_than_64_bits():
    assert reference.sum_shape(signed(40), [2**40, -1], 0) == signed(81)


def test_plain_verilog_shows_each_weight_as_a_parameter():
    verilog = hwnn.build_core(XOR, plain=True).verilog()
    neuron = re.search(r"module xor_net_layer0_neuron1 .*?endmodule", verilog, re.DOTALL)[0]
    parameters = re.findall(r"localparam .* (\w+) = (.*);", neuron)
    assert parameters == [("bias", "-1"), ("weight0", "-2"), ("weight1", "2")]
    assert all(re.search(rf"\* \S*{name}", neuron) for name in ("weight0", "weight1"))
    assert "\\" not in verilog and "named_constant" not in verilog


def test_a_plain_neuron_with_no_weights_gives_its_bias():
    network = Network("constant", 1, "Q2.0", [Dense([[0], [1]], "linear", [3, 0], "Q3.0")])
    assert hwnn.check(network, plain=True).passed


def test_parameters_may_be_wider_than_32_bits():
    layer = Dense([[-(2**20), 2**20 - 1, 3]], "linear", [-7], "Q24.8")
    assert hwnn.prove(Network("wide", 3, ["Q2.0", "Q2.0", "Q1.20"], [layer]), plain=True).proved


@pytest.mark.slow
def test_a_plain_core_still_meets_a_clock_that_needs_registers_inside_its_sums():
    rings = hwnn.load(ROOT / "examples/rings.json")
    assert "localparam" in hwnn.build_core(rings, plain=True, mhz=30).verilog()
    assert hwnn.check(rings, plain=True, mhz=120, vectors=1000).passed


def test_the_tutorial_quotes_the_source_and_its_verilog():
    tutorial = (ROOT / "docs/tutorial.md").read_text("utf-8")
    originals = {
        "py": Path(reference.__file__).read_text("utf-8"),
        "verilog": hwnn.build_core(hwnn.load(ROOT / "examples/xor_net.json"), plain=True).verilog(),
    }
    quotes = re.findall(r"^```(py|verilog)\n(.*?)^```$", tutorial, re.MULTILINE | re.DOTALL)
    assert {language for language, _ in quotes} == set(originals)
    for language, quote in quotes:
        assert re.sub(r"(?m)^ +", "", quote) in re.sub(r"(?m)^ +", "", originals[language])
