"""Verilog that only looks right, and right Verilog in the ways that people write it."""

import re
from itertools import product
from unittest.mock import Mock

import numpy as np
import pytest

import hwnn
from hwnn.model import Model
from hwnn.proof.circuit import GateCircuit
from hwnn.proof.design import WordLevelDesign
from hwnn.proof.equivalence import EquivalenceChecker
from hwnn.proof.gates import Deadline
from hwnn.verify.native import from_limbs, read_design
from hwnn.verify.packing import pack
from hwnn.verify.sources import Sources
from tests.proof import by_hand
from tests.proof.test_reference import evaluate

ADDER = hwnn.Network("adder", 2, "UQ4.0", [hwnn.Dense([[1, 1]], "linear", None, "UQ5.0")])
WIDE = by_hand.classifier(0, hidden=3, classes=2)


def adder(fault):
    """It is right if `fault` keeps `bad` low."""
    return f"""module adder (input [7:0] i_data, output [4:0] o_data);
        wire [3:0] a = i_data[3:0], b = i_data[7:4]; {fault} assign o_data = a + b ^ bad; endmodule"""


def pipeline(fault):
    return f"""module adder (input clk, rst, i_valid, o_ready, input [7:0] i_data,
          output i_ready, o_valid, output [4:0] o_data, output reg [39:0] cycles);
        reg [1:0] full; reg [4:0] sum, shown; {fault}
        always @(posedge clk) begin
          if (i_ready) begin full <= {{full[0], i_valid}}; shown <= sum ^ bad; end
          if (i_ready & i_valid) sum <= i_data[3:0] + i_data[7:4];
          cycles <= cycles + 1;
          if (rst) {{full, cycles}} <= 0;
        end
        assign o_valid = full[1], i_ready = o_ready | !o_valid, o_data = shown; endmodule"""


def overlapping(attribute):
    cases = "2'b1?: k = 1; 2'b?1: k = 2; default: k = 0;"
    return f"reg [1:0] k; always @* {attribute} casez (a[1:0]) {cases} endcase wire bad = &k;"


@pytest.mark.parametrize(
    "design",
    [
        adder("wire bad = a === 5'd16;"),
        adder("wire bad = a[0] & ~a[0] & 1'bx;"),
        adder(overlapping("")),
        adder("wire bad = 0;") + " module unused (output y); assign y = 0, y = 1; endmodule",
        pipeline("wire bad = 0;"),
    ],
    ids=["identity", "masked x", "priority", "unused module", "counter on a port of its own"],
)
def test_what_cannot_reach_the_answer_does_no_harm(design, prove):
    assert prove(design, ADDER)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("reg [1:0] kept; always @* if (a[0]) kept = b; wire bad = kept[0] ^ kept[1];", "latch"),
        ("wire [1:0] w = a[0] ? b : {w[0], w[1]}; wire bad = w[0] ^ w[1];", "loop"),
        ("wire bad; assign bad = 0; assign bad = 1;", "more than one driver"),
        ("reg bad; always @* bad = a[0]; always @* bad = b[0];", "more than one driver"),
        ("wire bad = i_data[a] === 1'bx;", "comparison with x"),
        ("wire loose, bad = loose !== 1'bx;", "comparison with x"),
    ],
)
def test_latches_loops_and_short_circuits_are_refused(fault, message, prove):
    with pytest.raises(hwnn.HwnnError, match=message):
        prove(adder(fault), ADDER)


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [
        "wire bad = 1'bx ^ 1'bx;",
        "wire bad;",
        "reg blank [0:1]; wire bad = blank[a[0]];",
        "wire bad = b[{1'b1, a}];",
        overlapping("(* parallel_case *)"),
    ],
)
def test_an_undefined_value_is_never_taken_for_the_right_one(fault, prove):
    assert not prove(adder(fault), ADDER)


def test_items_that_overlap_in_a_parallel_case_fail_in_simulation_too(prove):
    assert prove(adder(overlapping("(* parallel_case *)")), ADDER).status == "wrong"


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("wire bad = &cycles;", "stop together"),
        ("reg [39:0] n = 0; always @(posedge clk) if (i_ready) n <= n + 1; wire bad = &n;", "never reach"),
        (
            "reg seen [0:1]; initial {seen[0], seen[1]} = 0; wire bad = seen[i_data[0]];"
            "always @(posedge clk) seen[i_data[1]] <= !rst & &cycles & cycles == i_data;",
            "memory seen can be written",
        ),
    ],
)
def test_state_that_no_simulation_reaches_leaves_a_design_undecided(fault, reason, prove):
    proof = prove(pipeline(fault), ADDER)
    assert proof.status == "undecided"
    assert reason in proof.message


def with_loops(activation):
    first, second = WIDE.layers
    arrays = {"w": first.weights, "b": first.bias, "v": second.weights}
    tables = "".join(
        f"reg signed [7:0] {name} [0:{np.size(array) - 1}]; initial begin "
        + "".join(f"{name}[{at}] = {value:.0f}; " for at, value in enumerate(np.ravel(array)))
        + "end\n"
        for name, array in arrays.items()
    )
    return f"""module by_hand (input [71:0] i_data, output reg [29:0] o_data); {tables}
        integer i, j; reg signed [19:0] acc; reg [5:0] h [0:2];
        always @* begin
          for (j = 0; j < 3; j = j + 1) begin
            acc = b[j];
            for (i = 0; i < 9; i = i + 1) acc = acc + $signed(i_data[8 * i +: 8]) * w[9 * j + i];
            {activation}
          end
          for (j = 0; j < 2; j = j + 1) begin
            acc = 0;
            for (i = 0; i < 3; i = i + 1) acc = acc + $signed({{1'b0, h[i]}}) * v[3 * j + i];
            o_data[15 * j +: 15] = acc;
          end
        end endmodule"""


def as_shifts(product):
    name, weight = product[1], int(product[2])
    terms = [f"{'-' * (weight < 0)}({name} <<< {place})" for place in range(5) if abs(weight) >> place & 1]
    return f"({' + '.join(terms) or 0})"


STYLES = {
    "arrays": with_loops("if (acc < 0) h[j] = 0; else if (acc > 2047) h[j] = 63; else h[j] = acc >>> 5;"),
    "case": with_loops(
        "case ({acc[19], |acc[18:11]}) 0: h[j] = acc[10:5]; 1: h[j] = 63; 2, 3: h[j] = 0; "
        "default: h[j] = 6'bx; endcase"
    ),
    "shifts": re.sub(r"(x\d) \* \((-?\d+)\)", as_shifts, by_hand.verilog(WIDE)),
    "hwnn's names for other things": by_hand.verilog(WIDE).replace("acc", "layer0_neuron"),
}


@pytest.mark.slow
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.usefixtures("no_search")
def test_common_styles_need_no_search(style, prove):
    assert prove(STYLES[style], WIDE)


def holds_unaided(network, text):
    """What the algebra and the solver say, with no trials to find a fault first, and what is true."""
    hardware = WordLevelDesign(read_design(Sources.of_text(text)), network.name)
    circuit = GateCircuit(hardware, 0, [], Deadline())
    codes = np.array(list(product(range(-8, 8), repeat=3)))
    words = from_limbs(pack(codes, network.input_formats))
    expected = from_limbs(pack(Model(network)(codes), network.output_formats))
    is_right = evaluate(circuit.logic, circuit.inputs, circuit.outputs, words) == list(expected)
    return EquivalenceChecker(circuit, network, Mock(), lambda: None, 0).attempt(10**6), is_right


@pytest.mark.slow
def test_the_algebra_alone_proves_just_the_adders_that_do_not_overflow():
    assert {holds_unaided(*by_hand.narrow_adders(seed)) for seed in range(8)} == {
        (True, True),
        (False, False),
    }
