"""Included files, memory files and the options of the reader."""

import re
from pathlib import Path

import pytest

import hwnn
from hwnn import HwnnError
from tests.verify.reader.designs import answers, expected, write

ROM = """module rom #(parameter FILE = "") (input [3:0] address, output [7:0] word);
    reg [7:0] words [15:0]; initial $readmemh(FILE, words); assign word = words[address]; endmodule"""
SQUARES = "\r\n".join(f"{k * k:02X} // {k}" for k in range(16))


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ip").mkdir()
    Path("ip/rom.v").write_text(ROM)


@pytest.mark.parametrize("folder", [".", "ip", "rtl", "data"])
@pytest.mark.parametrize("name", ['"squares.hex"', '{"squares", ".hex"}', '$sformatf("squares.%s", "hex")'])
def test_a_memory_file_is_found_through_a_parameter(folder, name):
    top = write("rtl", f"rom #({name}) table_ (a, y);")
    Path("data").mkdir()
    Path(folder, "squares.hex").write_text(SQUARES)
    assert answers(top, "ip/rom.v", includes=["data"]) == expected(lambda a, b: a * a)


def test_a_name_that_two_tools_take_for_different_files_is_refused():
    Path("ip/squares.hex").write_text(SQUARES)
    Path("squares.hex").write_text("00\n" * 16)
    with pytest.raises(HwnnError, match=r"rom\.v:2: squares\.hex could be"):
        answers(write(".", 'rom #("squares.hex") table_ (a, y);'), "ip/rom.v")


@pytest.mark.parametrize(
    ("call", "text", "words"),
    [
        ('$readmemh("m", m)', "@3 1_F /* two\nlines */ 2 @1 a 0B", [10, 11, 31, 2]),
        ('$readmemb("m", m, 4, 1)', "1 10 11 100 101", [4, 3, 2, 1]),
        ('$readmemh("m", m, 3)', "1ff 7 8", [0, 0, 255, 7]),
    ],
)
def test_addresses_and_bounds_of_a_memory_file(call, text, words):
    Path("m").write_text(text)
    body = f"reg [7:0] m [1:4]; initial begin m = '{{default: 0}}; {call}; end assign y = m[a % 4 + 1];"
    assert answers(write(".", body)) == expected(lambda a, b: words[a % 4])


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "cannot open the file 'm'"), ("00\n0x12", "line 2 of m"), ("@99 0", "line 1 of m")],
)
def test_a_bad_memory_file_is_named(text, message):
    if text:
        Path("m").write_text(text.replace("0x", "0h"))
    with pytest.raises(HwnnError, match=message):
        answers(write(".", 'reg [7:0] m [0:15]; initial $readmemh("m", m); assign y = m[a];'))


def test_a_string_that_names_a_file_stays_as_it_is():
    Path("add").touch()
    body = 'localparam [23:0] KIND = "add"; assign y = KIND == {8\'h61, "dd"} ? a + b : 0;'
    assert answers(write(".", body)) == expected(lambda a, b: a + b)


def test_comments_may_be_in_any_encoding():
    path = write(".", "always @* case (a) // caf\n0: y = b; default: y = a + b; endcase")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"caf", b"caf\xe9"))
    assert answers(path) == expected(lambda a, b: a + b)


@pytest.mark.parametrize("name", ["../secret.vh", "{}/secret.vh", "../absent.vh"])
def test_a_design_confined_to_a_folder_cannot_read_other_files(name, tmp_path):
    Path("secret.vh").write_text("password")
    name = name.format(tmp_path.as_posix())
    top = write("work", f'`define NAME "{name}"\n`include `NAME')
    with pytest.raises(HwnnError, match=rf"cannot open the file '{re.escape(name)}'; hand it in too$"):
        answers(top, within=Path("work"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "any of top, rom could be the top; choose one with --top"),
        ({"top": "tpo"}, "there is no module 'tpo'"),
        ({"top": "rom", "parameters": {"FIEL": 1}}, "rom has no parameter FIEL; give one of FILE"),
        ({"top": "top", "includes": ["absent"]}, "-I absent: there is no such folder"),
        ({"top": "top", "defines": {"A B": 1}}, "give NAME=VALUE"),
    ],
)
def test_a_bad_option_is_named(options, message):
    network = hwnn.Network("other", 1, "UQ4.0", [hwnn.Dense([[1]], hwnn.Linear(), [0], "UQ8.0")])
    with pytest.raises(HwnnError, match=message.replace("top, rom", "(top, rom|rom, top)")):
        hwnn.check(network, hdl=[write(".", "assign y = a;"), "ip/rom.v"], **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "simulator",
    [
        "native",
        pytest.param("icarus", marks=pytest.mark.needs("iverilog")),
        pytest.param("verilator", marks=pytest.mark.needs("verilator")),
    ],
)
def test_every_simulator_gets_the_same_files_and_options(simulator, monkeypatch):
    Path("ip/sum.vh").write_text("assign o_data = word + `OFFSET + EXTRA;")
    Path("triples.hex").write_text("".join(f"{3 * k:x}\n" for k in range(16)))
    Path(
        "scaler.v"
    ).write_text("""module scaler #(parameter EXTRA = 0) (input [3:0] i_data, output [7:0] o_data);
        wire [7:0] word; rom #("../triples.hex") table_ (i_data, word);
        `include "sum.vh"
        endmodule module spare; endmodule""")
    Path("run").mkdir()
    monkeypatch.chdir("run")
    network = hwnn.Network("other", 1, "UQ4.0", [hwnn.Dense([[3]], hwnn.Linear(), [7], "UQ8.0")])
    options = {"top": "scaler", "includes": ["../ip"], "defines": {"OFFSET": 5}, "parameters": {"EXTRA": 2}}
    assert hwnn.check(network, hdl=["../scaler.v", "../ip/rom.v"], simulator=simulator, **options)
