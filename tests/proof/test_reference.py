"""The two halves of a proof, each against an outside source: the model, and Python's own arithmetic."""

import signal
import sys
import time
from random import Random
from subprocess import PIPE, Popen

import numpy as np
import pytest

from hwnn.model import Model
from hwnn.proof.algebraic import Relations
from hwnn.proof.bit_blasting import BitBlaster, Unrolling
from hwnn.proof.design import WordLevelDesign
from hwnn.proof.gates import Deadline, GateGraph, OutOfTime, build_lut, exhaustive_patterns, value_of
from hwnn.proof.reference import reference
from hwnn.proof.sat import solve
from hwnn.verify.native import from_limbs, read_design
from hwnn.verify.packing import pack
from hwnn.verify.sources import Sources
from tests.networks import random_codes, random_network, random_stack, with_random_activations


def evaluate(logic, inputs, outputs, words):
    """What `outputs` spell when `inputs` spell each of `words`."""
    values = {
        bit >> 1: sum((word >> place & 1) << trial for trial, word in enumerate(words))
        for place, bit in enumerate(inputs)
    }
    logic.simulate(logic.cone(outputs), values)
    return [
        sum((value_of(bit, values) >> trial & 1) << place for place, bit in enumerate(outputs))
        for trial in range(len(words))
    ]


@pytest.mark.parametrize("seed", range(60))
def test_the_reference_is_the_model(seed):
    rng = np.random.default_rng(seed)
    network = random_stack(seed, 6) if seed % 2 else random_network(seed, 32 if seed % 12 == 4 else 6)
    network = with_random_activations(network, rng) if seed % 3 == 0 else network
    logic, codes = GateGraph(), random_codes(rng, network.input_formats, 100)
    inputs = logic.variables(sum(each.width for each in network.input_formats))

    def as_written(obligations):
        return [obligation.finish(logic, obligation.total.built(logic)) for obligation in obligations]

    outputs = reference(logic, network, inputs, as_written, scan=seed % 4 == 1)
    expected = from_limbs(pack(Model(network)(codes), network.output_formats))
    assert evaluate(logic, inputs, outputs, from_limbs(pack(codes, network.input_formats))) == list(expected)


OPERATORS = {
    "a + b + c": lambda a, b, c: a + b + c,
    "a - b": lambda a, b, c: a - b,
    "a * b": lambda a, b, c: a * b,
    "a * 70'd201": lambda a, b, c: a * 201,
    "a[39:0] / (b[9:0] | 1'b1)": lambda a, b, c: a % 2**40 // (b % 1024 | 1),
    "a[39:0] % (b[9:0] | 1'b1)": lambda a, b, c: a % 2**40 % (b % 1024 | 1),
    "a[19:0] << b[4:0]": lambda a, b, c: a % 2**20 << b % 32,
    "a[39:0] >> b[5:0]": lambda a, b, c: a % 2**40 >> b % 64,
    "{a[3:0] == b[3:0], a[9:0] < b[9:0], ^a}": lambda a, b, c: (
        4 * (a % 16 == b % 16) + 2 * (a % 1024 < b % 1024) + a.bit_count() % 2
    ),
    "c ? a & b : a ^ b | 70'd5": lambda a, b, c: a & b if c else a ^ b | 5,
    "squares[a[2:0]]": lambda a, b, c: (a % 8) ** 2 << 30,
}


@pytest.mark.slow
@pytest.mark.parametrize("expression", OPERATORS)
def test_gates_compute_what_the_verilog_says(expression):
    text = f"""module top (input [69:0] a, b, input c, output [69:0] y); reg [39:0] squares [0:7]; integer k;
        initial for (k = 0; k < 8; k = k + 1) squares[k] = 40'd1 * k * k << 30;
        assign y = {expression}; endmodule"""
    logic, random = GateGraph(), Random(0)
    hardware = WordLevelDesign(read_design(Sources.of_text(text)), "top")
    run = Unrolling(hardware, BitBlaster(logic), lambda cycle: {})
    words = [random.getrandbits(141) for _ in range(100)]
    found = evaluate(logic, sum((run.port(name, 0) for name in "abc"), ()), run.port("y", 0), words)
    assert found == [OPERATORS[expression](w % 2**70, w >> 70 & 2**70 - 1, w >> 140) % 2**70 for w in words]


@pytest.mark.parametrize("inputs", [2, 3, 4, 6])
def test_a_lut_keeps_its_table_and_obeys_its_relations(inputs):
    random, rows = Random(inputs), 1 << inputs
    for table in range(1 << rows) if inputs < 4 else (random.getrandbits(rows) for _ in range(40)):
        blaster = BitBlaster(logic := GateGraph())
        output = blaster.lut(table, bits := logic.variables(inputs))
        assert evaluate(logic, bits, [output], range(rows)) == [table >> row & 1 for row in range(rows)]
        relations = Relations(logic, blaster.luts, len(logic.gates))
        for relation in [each for node in logic.cone([output]) for each in relations.of(node)]:
            values = dict(zip((bit >> 1 for bit in bits), exhaustive_patterns(inputs), strict=True))
            logic.simulate(range(1, len(logic.gates)), values)
            values[0] = -1
            for row in range(rows):
                assert sum(weight * (values[node] >> row & 1) for node, weight in relation.items()) == 0


@pytest.mark.parametrize("seed", range(20))
def test_the_solver_agrees_with_trying_every_input(seed, monkeypatch):
    random, logic = Random(seed), GateGraph()
    inputs = logic.variables(5)
    tables = (random.getrandbits(8) for _ in range(7))
    parts = [build_lut(logic, table, tuple(random.sample(inputs, 3))) for table in tables]
    goal = logic.any([logic.majority(*parts[:3]), logic.mux(*parts[3:6]), parts[6]]) ^ 1
    hits = evaluate(logic, inputs, [goal], range(32))
    monkeypatch.setattr("hwnn.proof.sat._MAX_CHEAP_CONFLICTS", -(seed % 2) or 300)
    answer = solve(logic, goal, (), 1000)
    assert answer.unsatisfiable == (not any(hits))
    if not answer.unsatisfiable:
        assert hits[sum(answer.witness.get(bit >> 1, 0) << place for place, bit in enumerate(inputs))]


FACTORING = """
import signal
from hwnn.proof import bit_blasting as blasting, gates as logic, sat as solver
from hwnn.verify.native.graph import constant
signal.signal(signal.SIGINT, signal.default_int_handler)
gates = logic.GateGraph()
a, b = (gates.variables(32) + (0,) * 32 for _ in "ab")
product = blasting.BitBlaster(gates).operate("mul", a, b)
print(flush=True)
solver.solve(gates, gates.miter(product, constant(2**61 - 1, 64)) ^ 1, (), float("inf"))
"""


@pytest.mark.slow
def test_ctrl_c_reaches_python_while_the_solver_runs():
    with Popen([sys.executable, "-c", FACTORING], stdout=PIPE, stderr=PIPE) as child:
        try:
            child.stdout.readline()
            time.sleep(0.4)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=30)[1].endswith(b"\nKeyboardInterrupt\n")
        finally:
            child.kill()


def test_making_gates_stops_at_the_deadline():
    logic = GateGraph(Deadline(0))
    with pytest.raises(OutOfTime):
        BitBlaster(logic).operate("mul", logic.variables(64), logic.variables(64))
