"""Unpacked array ports, and the options that say how to read a design."""

import pytest

import hwnn
from hwnn import HwnnError
from tests.verify.ports.designs import PAIR, command, write

SIMULATORS = [
    "native",
    pytest.param("icarus", marks=pytest.mark.needs("iverilog")),
    pytest.param("verilator", marks=pytest.mark.needs("verilator")),
]

ARRAYS = """module mlp (
    input logic signed [7:0] x [{x}], input logic signed [3:0] w [2][1:0], output logic signed [8:0] y [{y}]
);
    assign y[{low}] = w[0][0] * x[{low}] + w[0][1] * x[{low} + 1] + 1;
    assign y[{low} + 1] = w[1][0] * x[{low}] + w[1][1] * x[{low} + 1];
endmodule"""
OPTIONS = {"map": {"i_data": "x", "o_data": "y"}, "tie": {"w": [[3, -2], [1, 1]]}}


def arrays(folder, x="2", y="1:0", low=0):
    return write(folder, ARRAYS.format(x=x, y=y, low=low), "mlp.sv")


@pytest.mark.slow
@pytest.mark.parametrize(("x", "y", "low"), [("2", "1:0", 0), ("1:0", "0:1", 0), ("-1:0", "0:-1", -1)])
def test_an_array_starts_at_its_lowest_index(x, y, low, tmp_path):
    file = arrays(tmp_path, x, y, low)
    assert hwnn.check(PAIR, hdl=file, **OPTIONS, vcd=tmp_path / "run.vcd")
    assert hwnn.prove(PAIR, hdl=file, **OPTIONS).proved
    assert not hwnn.check(PAIR, hdl=file, **OPTIONS | {"map": {"i_data": "x[::-1]", "o_data": "y"}})


@pytest.mark.slow
@pytest.mark.needs("verilator")
def test_verilator_takes_arrays_the_same_way(tmp_path):
    assert hwnn.check(PAIR, hdl=arrays(tmp_path), **OPTIONS, simulator="verilator")


def test_elements_of_an_array_can_be_selected(tmp_path):
    ties = {"w[0]": [3, -2], "w[1][0]": 1, "w[1][1][3:1]": 0, "w[1][1][0]": 1}
    assert hwnn.check(PAIR, hdl=arrays(tmp_path), map=["i_data=x[0],x[1]", "o_data=y[0][7:0],y[1]"], tie=ties)
    with pytest.raises(HwnnError, match=r"select within x\[0:1\]\[7:0\]"):
        hwnn.check(PAIR, hdl=arrays(tmp_path), map="i_data=x[2]")
    with pytest.raises(HwnnError, match=r"your own values for the ties: --map i_data=x o_data=y --tie w=0$"):
        hwnn.check(PAIR, hdl=arrays(tmp_path))


CONFIGURED = """`include "bias.vh"
module mlp #(parameter GAIN = 0, parameter WIDTH = 2) (input [2 * WIDTH - 1:0] i_data, output [15:0] o_data);
    wire signed [WIDTH - 1:0] a = i_data[WIDTH - 1:0], b = i_data[WIDTH +: WIDTH];
    assign o_data[7:0] = `THREE * a + GAIN * b + `BIAS;
`ifdef SUM
    assign o_data[15:8] = a + b;
`else
    assign o_data[15:8] = 0;
`endif
endmodule
module other (input a, output b);
    assign b = a;
endmodule"""


@pytest.fixture
def configuration(tmp_path):
    (tmp_path / "headers").mkdir()
    (tmp_path / "headers" / "bias.vh").write_text("`define BIAS 1\n")
    return f"--top mlp -D SUM -DTHREE=3 -I '{tmp_path / 'headers'}' -GGAIN=-2 -G WIDTH=4"


@pytest.mark.slow
@pytest.mark.parametrize("simulator", SIMULATORS)
def test_each_simulator_reads_the_design_as_the_options_say(simulator, configuration, tmp_path):
    assert command(tmp_path, "verify", CONFIGURED, f"{configuration} --simulator {simulator}") == 0


@pytest.mark.parametrize("verb", ["verify", "prove"])
def test_each_option_counts(verb, configuration, tmp_path):
    assert command(tmp_path, verb, CONFIGURED, configuration) == 0
    for option, status in ("--top mlp", 2), ("-D SUM", 1), ("-GGAIN=-2", 1), ("-G WIDTH=4", 2):
        assert command(tmp_path, verb, CONFIGURED, configuration.replace(option, "")) == status, option


def test_python_takes_them_as_dictionaries(configuration, tmp_path):
    options = {"top": "mlp", "includes": tmp_path / "headers", "defines": {"SUM": 1, "THREE": "3"}}
    assert hwnn.check(PAIR, hdl=write(tmp_path, CONFIGURED), parameters={"GAIN": -2, "WIDTH": 4}, **options)


def test_a_construct_that_synthesis_leaves_undefined_is_named_as_a_possible_cause(tmp_path):
    text = """module mlp (input [7:0] i_data, output logic [15:0] o_data);
        always_comb unique casez (i_data[1:0])
            2'b?1: o_data = 1;
            2'b1?: o_data = 2;
            default: o_data = 0;
        endcase
    endmodule"""
    assert "A possible cause" in hwnn.check(PAIR, hdl=write(tmp_path, text, "mlp.sv")).failure.cause
