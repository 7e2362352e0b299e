from contextlib import nullcontext

import msgspec
import pytest

import hwnn
from hwnn import HwnnError
from hwnn.fpga import nextpnr
from hwnn.fpga.devices import DEVICES, TOOLCHAINS
from hwnn.fpga.netlist import MappedNetlist, in_harness
from hwnn.fpga.nextpnr import RouterStalled, watch_router
from hwnn.verify.netlist.model import Module
from tests.fpga.extras import needs_extra

# Far more port bits than any iCE40 has pins, and one LUT for each output bit.
WIDE = """
module wide(input [{bits}-1:0] a, b, c, d, output [{bits}-1:0] y);
  assign y = a & b ^ (c | d);
endmodule
"""
TWO_STAGES = """
module two_stages(input tick, input [23:0] a, b, output reg [23:0] y);
  reg [23:0] sum;
  always @(posedge tick) begin
    sum <= a + b;
    y <= sum;
  end
endmodule
"""
BLOCKS = """
module blocks(input clk, write, input [7:0] at, input [15:0] a, b, output reg [15:0] kept, output [31:0] y);
  reg [15:0] memory[0:255];
  always @(posedge clk) if (write) memory[at] <= a; else kept <= memory[at];
  assign y = a * b;
endmodule
"""


@pytest.mark.slow
@needs_extra("ice40")
def test_wide_ports_are_counted_alone_and_routed_though_their_registers_would_not_fit():
    done = hwnn.measure(WIDE.format(bits=320), "wide", device="hx1k")
    assert 320 <= done.logic_cells <= 322  # nextpnr may add a cell for each constant.
    assert (done.flip_flops, done.device_cells, done.fits) == (0, 1280, True)
    assert done.fmax_mhz > 150
    assert done.critical_path[0].source.startswith("harness_in")


@pytest.mark.slow
@needs_extra("ice40")
def test_a_design_that_is_too_large_is_counted_and_not_routed():
    done = hwnn.measure(WIDE.format(bits=1300), "wide", device="HX1K")
    assert done.logic_cells >= 1300
    assert (done.fits, done.router, done.fmax_mhz) == (False, None, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", [pytest.param(each, marks=needs_extra(each)) for each in ("ice40", "ecp5", "gowin")]
)
def test_logic_before_the_first_register_sets_the_clock(family):
    done = hwnn.measure(TWO_STAGES, "two_stages", family, clock="tick")
    assert done.router == "router1"
    assert done.flip_flops == 48 and 24 <= done.logic_cells <= 52
    assert done.device == next(
        name for name, each in DEVICES.items() if each.family == family and each.by_default
    )
    assert done.critical_path[0].source.startswith("harness_in")
    assert sum(step.kind == "logic" for step in done.critical_path) > 8
    assert sum(step.delay_ns for step in done.critical_path) == pytest.approx(1000 / done.fmax_mhz, rel=0.02)


@pytest.mark.slow
@needs_extra("ice40")
def test_blocks_are_counted_when_allowed():
    done = hwnn.measure(BLOCKS, "blocks", device="up5k", blocks=True, route=False)
    assert (done.ram, done.dsp, done.fmax_mhz) == (1, 1, None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top": "wide; shell"}, "not a plain module name"),
        ({"family": "max10"}, "choose from ice40, ecp5"),
        ({"device": "hx9k"}, "choose from hx1k"),
        ({"device": "45k"}, "in the family ecp5, not ice40"),
        ({"router": "best"}, "choose from router1, router2"),
        ({"seed": -1}, "whole number from 0"),
        ({}, "give the Verilog's text, not its path"),
    ],
)
def test_bad_choices_are_refused(options, message):
    with pytest.raises(HwnnError, match=message):
        hwnn.measure("wide.v", **{"top": "wide", **options})


@pytest.mark.parametrize(("room", "sources"), [(100, [2, 3, 4, 5]), (3, [2, 2, 4, 4])])
def test_the_harness_keeps_the_logic_and_registers_the_bits_in_use(room, sources):
    lut = {
        "type": "SB_LUT4",
        "port_directions": {"I": "input", "O": "output"},
        "connections": {"I": [2, 3, 4, 5], "O": [7]},
    }
    ports = {
        "a": {"direction": "input", "bits": [2, 3, 4, 5, 6]},
        "y": {"direction": "output", "bits": [7, 7, "0"]},
    }
    toolchain, netlist = (
        TOOLCHAINS["ice40"],
        MappedNetlist(msgspec.convert({"ports": ports, "netnames": ports, "cells": {"lut": lut}}, Module)),
    )
    harnessed = in_harness(netlist, toolchain.nextpnr, toolchain.flip_flops, "clk", room)
    assert list(harnessed.module.ports) == ["clock"]
    assert harnessed.module.cells["lut"].connections == {"I": sources, "O": [7]}
    assert [cell.connections["D"][0] for cell in harnessed.cells("SB_DFF")] == [*sorted(set(sources)), 7]


def router1(left):
    return [
        f"Info: {1000 * n:10} | {900 * n:8} {100 * n:10} |  900   100 | {arcs:9}|   0.08  18.94|\n"
        for n, arcs in enumerate(left)
    ]


def router2(left):
    return [
        f"Info:     iter={n} wires=28992 overused={wires} overuse={wires} archfail=NA\n"
        for n, wires in enumerate(left)
    ]


@pytest.mark.parametrize(
    ("lines", "stuck"),
    [
        (router1(range(7000, -1, -10)), False),
        (router1([7000] + [6780] * 20), True),
        (router1([900] + [40, 41, 45] * 200), True),
        (router2([900] + [1] * 40 + [0]) + router1(range(400, -1, -1)), False),
        (router2([900] + [3] * 200), True),
    ],
)
def test_a_router_is_stopped_only_when_it_makes_no_progress(lines, stuck):
    with pytest.raises(RouterStalled) if stuck else nullcontext():
        assert list(watch_router(["Info: Routing..\n", *lines])) == ["Info: Routing..\n"]


@pytest.mark.slow
@needs_extra("ice40")
def test_a_stuck_router_gives_way_to_the_other(monkeypatch):
    run = nextpnr.run_yowasp

    def stick_in_router1(tool, arguments, folder, **options):
        if "router1" in arguments:
            options["watch"] = lambda lines: watch_router(router1([7000] + [6780] * 20))
        return run(tool, arguments, folder, **options)

    monkeypatch.setattr(nextpnr, "run_yowasp", stick_in_router1)
    done = hwnn.measure(WIDE.format(bits=2), "wide", device="hx1k")
    assert done.router == "router2" and done.fmax_mhz > 150


@needs_extra("ice40")
def test_a_clock_by_another_name_is_not_taken_for_data():
    with pytest.raises(HwnnError, match="has registers but no port 'clk'"):
        hwnn.measure(TWO_STAGES, "two_stages")


@pytest.mark.slow
@pytest.mark.parametrize(
    "device", [pytest.param(each, marks=needs_extra(each.family), id=each.name) for each in DEVICES.values()]
)
def test_each_device_has_as_many_cells_as_nextpnr_says(device, tmp_path):
    tool = TOOLCHAINS[device.family].nextpnr
    packing = nextpnr.pack_alone(MappedNetlist(Module()), tool, device, tmp_path)
    assert packing.available[tool.logic_sites[0]] == device.cells
