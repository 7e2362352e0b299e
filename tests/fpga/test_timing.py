import numpy as np
import pytest

import hwnn
from hwnn.fpga.boards import core_for
from hwnn.fpga.devices import TOOLCHAINS
from hwnn.fpga.netlist import map_design
from hwnn.fpga.timing import TimingReport, with_untimed_paths
from tests.fpga.extras import needs_extra

pytestmark = pytest.mark.slow

SLOW = """
module top (input clk, input write, input [3:0] address, input [15:0] a, b, output [3:0] y);
    (* ram_style = "distributed" *) reg [3:0] rows [0:15];
    wire [31:0] product = a * b;
    always @(posedge clk) if (write) rows[address] <= product[31:28];
    assign y = rows[address];
endmodule
"""
TANG_NANO = hwnn.find_board("tang-nano-9k")


def mapped(verilog, top, folder):
    return map_design(verilog, top, TOOLCHAINS["gowin"].script(top, ram=True, dsp=False), folder)


def limit_mhz(netlist):
    return with_untimed_paths(TimingReport("router1", 500), netlist).fmax_mhz


@needs_extra("ice40")
def test_the_measured_clock_allows_for_the_inside_of_an_ice40_dsp():
    verilog = "module top (input clk, input [7:0] a, b, output [15:0] y); assign y = a * b; endmodule"
    measured = hwnn.measure(verilog, "top", device="up5k", blocks=True)
    assert measured.dsp == 1 and measured.fmax_mhz < 1000 / 12


def test_a_multiplier_in_front_of_a_ram_limits_the_clock(tmp_path):
    assert limit_mhz(mapped(SLOW, "top", tmp_path)) < TANG_NANO.mhz


def test_a_folded_cores_untimed_paths_are_short(tmp_path):
    rng = np.random.default_rng(0)
    hidden = hwnn.Dense(rng.integers(-4, 4, (8, 600)), "relu", None, "UQ4.0")
    last = hwnn.Dense(rng.integers(-4, 4, (2, 8)), "linear", None, "Q8.0")
    core = core_for(hwnn.Network("net", 600, "UQ0.4", [hidden, last]), TANG_NANO, multipliers=2)
    netlist = mapped(core.verilog(), "net", tmp_path)
    assert netlist.cells("DP(X9)?B") and netlist.cells("RAM16SDP4")
    assert limit_mhz(netlist) > 1.5 * TANG_NANO.mhz
