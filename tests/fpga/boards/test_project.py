"""Each board's whole top level in Icarus, reached through the pins that its constraints name."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import hwnn
from hwnn import HwnnError
from hwnn.fpga.boards import core_for
from hwnn.fpga.boards.design import switched_design
from hwnn.fpga.boards.timing_closure import TimingClosure
from tests.networks import XOR

PRIMITIVES = Path(__file__).with_name("primitives.v")
# Clock, the FPGA's RX and TX, the LEDs for pass and fail, and the level that lights an LED.
ARTY, ULX3S = ("E3", "A9", "D10", "H5", "J5", 1), ("G2", "M1", "L4", "B2", "C2", 1)
PINS = {
    "icebreaker": ("35", "6", "9", "37", "11", 0),
    "icestick": ("21", "9", "8", "95", "99", 1),
    "ulx3s-12f": ULX3S,
    "tang-nano-9k": ("52", "18", "17", "10", "11", 0),
    "arty-a7-35t": ARTY,
    "arty-a7-100t": ARTY,
    "nexys4-ddr": ("E3", "C4", "D4", "H17", "K15", 1),
    "nexys4": ("E3", "C4", "D4", "T8", "V9", 1),
    "basys3": ("W5", "B18", "A18", "U16", "E19", 1),
    "de10-lite": ("P11", "V10", "W10", "A8", "A9", 1),
}
# Reset buttons, which are active low.
RESETS = {"arty-a7-35t": "C2", "arty-a7-100t": "C2", "nexys4-ddr": "C12", "nexys4": "C12"}
LOCATIONS = (
    r"set_io (?P<port>\w+) (?P<pin>\w+)",
    r'LOCATE COMP "(?P<port>\w+)" SITE "(?P<pin>\w+)"',
    r'IO_LOC "(?P<port>\w+)" (?P<pin>\w+)',
    r'set_property LOC (?P<pin>\w+) \[get_ports "(?P<port>\w+)"',
    r'-to "(?P<port>\w+)" PIN_(?P<pin>\w+)',
)


def simulate(design, folder, drivers, body):
    """The lines that `body` prints. Each pin is the wire `pin_NAME`; `drivers` gives some their values."""
    files = design.files()
    for name, text in files.items():
        (folder / name).write_text(text)
    found = [each for pattern in LOCATIONS for each in re.finditer(pattern, "\n".join(files.values()))]
    (folder / "bench.v").write_text(
        "module bench; reg clock = 0; always #1 clock = ~clock; reg [1:0] levels = 3;\n"
        + "".join(f"wire pin_{each['pin']};\n" for each in found)
        + "".join(f"assign pin_{pin} = {value};\n" for pin, value in drivers.items())
        + f"{design.top} top({', '.join('.{port}(pin_{pin})'.format_map(each) for each in found)});\n"
        + f"initial begin {body} $finish; end endmodule\n"
        + design.core.simulation_models()
    )
    sources = [*(name for name in files if name.endswith(".v")), "bench.v", PRIMITIVES]
    subprocess.run(["iverilog", "-g2012", "-s", "bench", *sources], cwd=folder, check=True, timeout=60)
    done = subprocess.run(["vvp", "-n", "a.out"], cwd=folder, capture_output=True, text=True, timeout=60)
    return re.findall("^=(.*)", done.stdout, re.MULTILINE)


@pytest.mark.slow
@pytest.mark.needs("iverilog")
@pytest.mark.parametrize("name", PINS)
def test_the_board_powers_up_and_lights_the_led_for_a_pass(name, tmp_path):
    clock, rx, tx, passed, failed, lit = PINS[name]
    design = TimingClosure(XOR, hwnn.find_board(name), {}, None, None, 0).first_design()
    show = f'$display("=%b%b%b", pin_{passed}, pin_{failed}, pin_{tx});'
    drivers, body = {clock: "clock", rx: "1"}, f"#20000 {show}"
    expected = [f"{lit}{1 - lit}1"]
    if name in RESETS:  # A press puts the LED out, and the self-test runs again.
        drivers[RESETS[name]] = "levels[0]"
        body += f"levels = 0; #100 {show} levels = 1; #20000 {show}"
        expected += ["001", "101"]
    assert simulate(design, tmp_path, drivers, body) == expected


@pytest.mark.needs("iverilog")
@pytest.mark.parametrize(
    ("name", "switches", "on", "led", "lit"),
    [
        ("basys3", ("V17", "V16"), 1, "U16", 1),
        ("nexys4", ("U9", "U8"), 1, "T8", 1),
        ("tang-nano-9k", ("3", "4"), 0, "10", 0),
    ],
)
def test_switches_reach_the_leds_whatever_their_polarity(name, switches, on, led, lit, tmp_path):
    a_not_b = hwnn.Network("gate", 2, "UQ1.0", [hwnn.threshold_layer([[1, -1]], [0.5])])
    design = switched_design(a_not_b, hwnn.find_board(name), {})
    drivers = {pin: f"levels[{bit}] == {on}" for bit, pin in enumerate(switches)}
    body = "".join(f'levels = {levels}; #1 $display("=%b", pin_{led} == {lit});' for levels in range(4))
    assert simulate(design, tmp_path, drivers, body) == ["0", "1", "0", "0"]


def test_too_few_switches_are_counted(tmp_path):
    with pytest.raises(HwnnError, match="2 input bits, and the iCEstick has 0 switches"):
        hwnn.build(XOR, "icestick", tmp_path, switches=True)


@pytest.mark.parametrize("layer", [hwnn.lateral_inhibition(2, "UQ0.2"), hwnn.Feedback(0, 1)])
def test_a_network_with_state_cannot_go_on_switches(tmp_path, layer):
    with pytest.raises(HwnnError, match=r"has state.*leave out --switches"):
        hwnn.build(hwnn.Network("timed", 2, "UQ0.2", [layer]), "basys3", tmp_path, switches=True)


def test_a_vivado_project_names_its_files_and_stops_at_missed_timing(tmp_path):
    done = hwnn.build(XOR, "basys3", tmp_path)
    assert (done.bitstream, done.fmax_mhz, done.clock_mhz) == (None, None, 75)
    script = (tmp_path / "xor_net_top.tcl").read_text()
    assert "-part xc7a35tcpg236-1" in script
    assert set(re.findall(r'add_files "?([\w.]+)', script)) == {path.name for path in tmp_path.glob("*.v")}
    assert script.index("route_design") < script.index("Timing is not met") < script.index("write_bitstream")
    top = (tmp_path / "xor_net_top.v").read_text()
    times, over = (int(re.search(rf"{key}\(32'd(\d+)", top)[1]) for key in ("FBOUT_MULT", "OUT0_DIVIDE"))
    assert 100 * times / over == 75 and 800 <= 100 * times <= 1600


def test_a_ulx3s_of_any_version_keeps_its_esp32s_gpio0_high():
    files = TimingClosure(XOR, hwnn.find_board("ulx3s"), {}, None, None, 0).first_design().files()
    constraints = files["xor_net_top.lpf"]
    ports = {each["pin"]: each["port"] for each in re.finditer(LOCATIONS[1], constraints)}
    assert "L2" in ports and re.search(rf'"{ports["F1"]}".*PULLMODE=UP', constraints)
    assert f"input {ports['F1']};" in files["xor_net_top.v"]


def block_rams_written_in_parts(core):
    return [
        name
        for module in core.verilog().split("endmodule")
        for name in re.findall(r'ram_style = "block" \*\)\s*reg \[\d+:0\] (\w+)', module)
        if re.search(rf" {name}\[.*\]\[\d+:[1-9]\d*\] <=", module)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("learn", [False, True])
def test_quartus_gets_no_block_ram_that_is_written_in_parts(learn):
    rng = np.random.default_rng(0)
    layers = [
        hwnn.Dense(rng.integers(-4, 4, shape) / 4, activation, None, "Q4.4", weight_format="Q2.6")
        for shape, activation in (((8, 200), "relu"), ((2, 8), "linear"))
    ]
    network = hwnn.Network("wide", 200, "UQ0.4", layers, learning=hwnn.Learning("backprop", 2**-4))
    options = {"multipliers": 8, "learn": learn}
    assert block_rams_written_in_parts(hwnn.build_core(network, family="ice40", **options))
    core = core_for(network, "de10-lite", **options)
    assert not block_rams_written_in_parts(core)
    assert hwnn.check(core, vectors=20).passed


def test_a_max_10_keeps_its_rams_contents_and_the_readme_gives_the_uarts_pins(tmp_path):
    hwnn.build(XOR, "DE10 Lite", tmp_path)
    assert '"SINGLE COMP IMAGE WITH ERAM"' in (tmp_path / "xor_net_top.qsf").read_text()
    assert "GPIO[0]" in (tmp_path / "README.md").read_text()
