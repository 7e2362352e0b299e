"""Answers in Amaranth and VHDL, and Verilog in several files."""

import json
import re

import pytest

import hwnn
from hwnn.cli import main
from hwnn.labs.answers import stamped
from hwnn.labs.checking import mark
from hwnn.labs.description import skeletons
from hwnn.verify.native import Program, Simulation, from_limbs, to_limbs
from hwnn.verify.reader import read_user_design
from hwnn.verify.sources import Sources
from tests.labs.answers import answer, write_answer


def started(folder, lab, suffix, *names, edit=("", "")):
    """A folder without its handout, in which these tasks are answered."""
    variant = hwnn.find_lab(lab).variant("ada")
    (folder / "lab.json").write_text(json.dumps({"lab": lab, "student": "ada"}))
    for file, text in skeletons(variant).items():
        (folder / file).write_text(text)
    for task in variant.tasks:
        if task.name in names:
            file, text = answer(task, suffix)
            assert edit[0] in text
            (folder / file).write_text(text.replace(*edit))
    return variant


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["py", pytest.param("vhd", marks=pytest.mark.needs("ghdl"))])
def test_the_verilog_that_a_check_writes_can_be_handed_in(tmp_path, suffix):
    variant = started(tmp_path, "pipeline", suffix, "layer", "pipeline")
    result = hwnn.check_lab(tmp_path)
    assert result.passed, str(result)
    for source in tmp_path.glob(f"*.{suffix}"):
        source.unlink()
    assert mark(variant.tasks[1], tmp_path, seed=7).passed


def test_an_amaranth_memory_is_a_table(tmp_path):
    started(tmp_path, "sigmoid", "py", "sigmoid_table")
    assert hwnn.check_lab(tmp_path).tasks[0].passed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "comment"),
    [("folded.py", "#"), pytest.param("folded.vhd", "--", marks=pytest.mark.needs("ghdl"))],
)
def test_a_begun_skeleton_has_the_right_ports(tmp_path, name, comment):
    started(tmp_path, "folded", "py")
    with (tmp_path / name).open("a") as file:
        file.write(f"{comment} Begun.\n")
    first, second = hwnn.check_lab(tmp_path).tasks
    assert "not started" in first.message and second.mistakes == ("weights",)


@pytest.mark.slow
def test_amaranth_is_written_again_but_never_over_an_edit(tmp_path, capfd):
    started(tmp_path, "gate", "py", "gate", edit=("Mux(bit, weight, 0)", "Mux(bit, 0, weight)"))
    assert not hwnn.check_lab(tmp_path).tasks[1].passed
    source, written = tmp_path / "gate.py", tmp_path / "gate.v"
    source.write_text(source.read_text().replace("0, weight", "weight, 0"))
    capfd.readouterr()
    assert main(["lab", "check", str(tmp_path), "--json"]) == 1
    assert [each["passed"] for each in json.loads(capfd.readouterr().out)["tasks"]] == [False, True]

    written.write_text(edited := written.read_text() + "// Mine.\n")
    assert "hold your work" in hwnn.check_lab(tmp_path).tasks[1].message
    assert written.read_text() == edited


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (("m = Module()", "m = Module(]"), "gate.py:14: syntax error"),
        (("m.d.comb +=", "m.d.comb ="), "gate.py:16: AttributeError"),
        (
            ("total = sum(", "total = self.o_data + sum("),
            r"gate.py: there is a combinational loop .*gate.py:\d+",
        ),
        (('print("building the gate")', "raise SystemExit"), "gate.py:6: SystemExit"),
        (("class Gate", "class Mine"), "there is no class Gate"),
    ],
)
def test_an_amaranth_error_points_at_the_students_line(tmp_path, edit, words):
    started(tmp_path, "gate", "py", "gate", edit=edit)
    assert re.search(words, hwnn.check_lab(tmp_path).tasks[1].message)


@pytest.mark.slow
@pytest.mark.needs("ghdl")
@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (("end loop;", "end loop"), r"layer.vhd:2\d:"),
        (
            ("            o_data(j", "if i_data(0) then o_data(0) <= '0'; end if; --"),
            r"layer.vhd:\d+:.*(latch|loop)",
        ),
    ],
)
def test_a_vhdl_error_points_at_the_students_line(tmp_path, edit, words):
    started(tmp_path, "pipeline", "vhd", "layer", edit=edit)
    assert re.search(words, hwnn.check_lab(tmp_path).tasks[0].message)


OPERATORS = """
library ieee; use ieee.std_logic_1164.all; use ieee.numeric_std.all;
entity mixed is port (a, b : in signed(3 downto 0); {outputs} : out signed(3 downto 0)); end;
architecture rtl of mixed is
    signal reg : signed(39 downto 0) := (others => '0');
begin
    reg <= resize(a, 40) + x"F000000001";
    y0 <= shift_right(a, 2); y1 <= a / 4; y2 <= a mod b; y3 <= a rem b; y4 <= abs a; y5 <= maximum(a, b);
    with a select y6 <= b when "0000", "0101" when "0001", "0011" when others;
    with a select y7 <= a when "0010", b when others;
    y8 <= reg(39 downto 36);
end;
"""


@pytest.mark.slow
@pytest.mark.needs("ghdl")
def test_vhdls_operators_keep_their_meaning(tmp_path):
    names = [f"y{each}" for each in range(9)]
    (tmp_path / "mixed.vhd").write_text(OPERATORS.format(outputs=", ".join(names)))
    pairs = [(a, b) for a in range(-8, 8) for b in range(-8, 8) if b]
    inputs = {name: to_limbs([[pair[place] % 16] for pair in pairs], 4) for place, name in enumerate("ab")}
    program = Program(read_user_design(Sources.of_files([tmp_path / "mixed.vhd"])), "mixed", lanes=1)
    outputs = Simulation(program, seed=0).run(len(pairs), inputs)
    for place, (a, b) in enumerate(pairs):
        right = [a >> 2, int(a / 4), a % b, a - b * int(a / b), abs(a), max(a, b), {0: b, 1: 5}.get(a, 3)]
        right += [a if a == 2 else b, a + 0xF000000001 >> 36]
        assert [from_limbs(outputs[name])[place, 0] for name in names] == [each % 16 for each in right]


def test_vhdl_without_ghdl_says_so(tmp_path, monkeypatch):
    started(tmp_path, "pipeline", "vhd", "layer")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(hwnn.HwnnError, match="VHDL needs GHDL"):
        hwnn.check_lab(tmp_path)


def test_other_files_and_comments_do_no_harm(tmp_path):
    variant = started(tmp_path, "pipeline", "v")
    write_answer(variant, tmp_path)  # Its layer.sv stands beside the skeleton layer.v.
    text = (tmp_path / "pipeline.v").read_text()
    (tmp_path / "pipeline copy.v").write_text(text)
    (tmp_path / "bench.v").write_text("module bench; pipeline dut (); initial forever #5 $finish( endmodule")
    (tmp_path / "sizes.vh").write_text("`define ALWAYS always\n")
    head = '\ufeff`timescale 1ns / 1ps\n`include "sizes.vh"\n// Latency: 99 cycles\n'
    (tmp_path / "pipeline.v").write_text(head + text.replace("always", "`ALWAYS"), "utf-8", newline="\r\n")
    result = hwnn.check_lab(tmp_path)
    assert result.passed, str(result)


def test_a_skeleton_from_another_version_is_not_taken_for_work(tmp_path):
    started(tmp_path, "gate", "v", "gate")
    (tmp_path / "gate.py").write_text(stamped("# Other words.\n", "new", ".py"), newline="\r\n")
    assert hwnn.check_lab(tmp_path).tasks[1].passed


def test_a_clocked_task_refuses_combinational_ports(tmp_path):
    variant = hwnn.find_lab("pipeline").variant("ada")
    _, text = answer(variant.tasks[0])
    (tmp_path / "pipeline.sv").write_text(text.replace("module layer", "module pipeline"))
    assert "wrong ports" in mark(variant.tasks[1], tmp_path).message
