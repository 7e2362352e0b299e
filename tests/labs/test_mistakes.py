"""Typical wrong answers, each a small edit of a right one, must fail with the right hint."""

import math
import re

import pytest

import hwnn
from hwnn.labs.checking import mark
from tests.labs.answers import answer, sigmoid_words, write_answer

STUDENT = "ada"


def other_tie(match):
    return {">=": ">", ">": ">="}[match[0]]


TIE = r"(?<=\s)>=?(?= -?\d+[;)])", other_tie
UNSIGNED = r"\$signed", ""
CLAMP = r"r > (-?\d+) \? \1 : r < (-?\d+) \? \2 : r", "r"
NO_HALF = r"\(sum \+ \d+\) >>>", "sum >>>"

# The lab, the task, the kinds of hint, and then pairs of a pattern and its replacement.
WRONG = [
    ("gate", "vote", "tie", *TIE),
    ("gate", "vote", "overflow", r"\[5:0\] sum", "[3:0] sum"),
    ("gate", "gate", "tie", *TIE),
    ("gate", "gate", "signedness", "reg signed", "reg"),
    ("gate", "gate", "overflow", r"\[7:0\] sum", "[3:0] sum"),
    ("gate", "gate", "order", r"\[(\d):0\] x", r"[0:\1] x"),
    ("gate", "gate", "bias", r"sum = (-?\d+);", r"sum = -(\1);"),
    ("gate", "gate", "latch", "else o_data = 0;", ""),
    ("gate", "gate", "loop", r"sum = -?\d+;", "sum = o_data;"),
    ("gate", "gate", "reset", r"sum = (-?\d+);", r"sum = \1 + 0 * (1 / i_data[0]);"),
    ("gate", "gate", "undriven", r" x = i_data", " x"),
    ("fixed", "rounder", "truncation", r"\(x \+ half\)", "x"),
    ("fixed", "rounder", "truncation", r"\(x \+ half\) >>> DROP", "x / 2 ** DROP"),
    (
        "fixed",
        "rounder",
        "tie",
        r"half = (.*?)( - \(x.*)?;",
        lambda m: f"half = {m[1]}{'' if m[2] else ' - (x < 0)'};",
    ),
    ("fixed", "rounder", "signedness", *UNSIGNED),
    ("fixed", "narrower", "overflow", r"= rounded >.*;", "= rounded;"),
    ("fixed", "narrower", "truncation overflow", r"= rounded >.*;", "= x >>> DROP;"),
    ("perceptron", "weighted_sum", "signedness", "wire signed", "wire"),
    ("perceptron", "weighted_sum", "bias", r" <<< \d", ""),
    ("perceptron", "perceptron", "tie", *TIE),
    ("perceptron", "perceptron", "signedness", "wire signed", "wire"),
    ("perceptron", "perceptron", "overflow", r"\[\d+:0\] sum", "[7:0] sum"),
    ("xor", "hidden", "tie", *TIE),
    ("xor", "hidden", "signedness", "wire signed", "wire"),
    ("xor", "hidden", "signedness", r"\{1'b0, (\w)\}", r"\1"),
    ("xor", "hidden", "order", r"\{x1, x0\}", "{x0, x1}"),
    ("xor", "hidden", "overflow", r"\[15:0\]", "[7:0]"),
    ("xor", "hidden", "bias", r"B \* \d+", "B"),
    ("pipeline", "layer", "signedness", *UNSIGNED),
    ("pipeline", "layer", "truncation", r" \+ \(1 << DROP - 1\)", ""),
    ("pipeline", "layer", "overflow", r"rounded >= 2 \*\* YW \? '1 : ", ""),
    ("pipeline", "pipeline", "latency", r"STAGES = (\d)", r"STAGES = \1 + 1"),
    ("pipeline", "pipeline", "latency", r"\.i_data\(x\)", ".i_data(i_data)"),
    ("pipeline", "pipeline", "reset", r"if \(rst\) valid <= 0;", ""),
    ("pipeline", "pipeline", "reset", r"0\] valid;", "0] valid = 0;", r"if \(rst\)", "if (rst && advance)"),
    ("pipeline", "pipeline", "back-pressure", r"advance = .*;", "advance = 1;"),
    ("pipeline", "pipeline", "back-pressure", r"advance = .*;", "advance = o_ready;"),
    ("pipeline", "pipeline", "back-pressure", "i_ready = advance", "i_ready = 1"),
    ("pipeline", "pipeline", "back-pressure", r"if \(advance\) begin", "begin"),
    ("sigmoid", "sigmoid_neuron", "signedness", r"wire signed (\S+) x0", r"wire \1 x0"),
    ("sigmoid", "sigmoid_neuron", "truncation", *NO_HALF),
    ("sigmoid", "sigmoid_neuron", "overflow", *CLAMP),
    ("folded", "mac", "reset", r"if \(rst\) count <= 0;", ""),
    ("folded", "mac", "overflow", r"\[15:0\] sum", "[9:0] sum"),
    ("folded", "mac", "signedness", *UNSIGNED),
    ("folded", "mac", "truncation", *NO_HALF),
    ("folded", "folded", "overflow", r"\[17:0\] sum", "[12:0] sum"),
    ("folded", "folded", "weights", " && w_write", ""),
    ("folded", "folded", "weights", "w_read = word", "w_read = 0"),
    ("learning", "update", "tie", *TIE),
    ("learning", "update", "overflow", r"= moved >.*;", "= moved;"),
    ("learning", "update", "signedness", *UNSIGNED),
    ("learning", "update", "rule", "d - y", "y - d"),
    ("learning", "update", "rate", r"RATE = \d+", "RATE = 1"),
    ("learning", "learner", "reset", r"if \(rst\) state <= 0;", ""),
    ("learning", "learner", "reset", r"if \(rst\) state <= 0;", "", "state = 0", "state"),
    ("learning", "learner", "back-pressure", r"i_ready && i_valid", "i_valid"),
    ("hopfield", "sweep", "tie", r"if \(s != 0\)", ""),
    ("hopfield", "sweep", "order", r"\(x\[", "(i_data["),
    ("hopfield", "sweep", "bias", r"s = -?\d+", "s = 0"),
    ("hopfield", "recall", "steps", "steps == 7", "steps == 0"),
    ("hopfield", "recall", "reset", r"if \(rst\) \{busy, o_valid\} <= 0;", "if (rst) o_valid <= 0;"),
    ("hopfield", "recall", "back-pressure", "<= !o_ready", "<= 0"),
    ("board", "debounce", "tie", *TIE),
    ("board", "debounce", "reset", r"if \(rst\) window <= 0;", ""),
    ("board", "debounce", "handshake", "o_valid <= i_valid", "o_valid <= o_valid | i_valid"),
    ("board", "panel", "tie", "> best", ">= best"),
    ("board", "panel", "signedness", "reg signed", "reg"),
]
WRONG_TABLES = [
    ("truncation", {"rounded": math.floor}),
    ("overflow", {"clamp": False}),
    ("signedness", {"swapped": True}),
    ("activation", {"slope": 1}),
]


def marked(folder, lab, name, *edits, student=STUDENT):
    variant = hwnn.find_lab(lab).variant(student)
    write_answer(variant, folder)
    task = next(each for each in variant.tasks if each.name == name)
    file, text = answer(task)
    for pattern, replacement in zip(edits[::2], edits[1::2], strict=True):
        text, count = re.subn(pattern, replacement, text)
        assert count
    (folder / file).write_text(text)
    return mark(task, folder)


@pytest.mark.slow
@pytest.mark.parametrize("case", WRONG, ids=lambda case: "-".join(case[1:3]))
def test_a_typical_mistake_gets_its_hint(tmp_path, case):
    lab, name, kinds, *edits = case
    result = marked(tmp_path, lab, name, *edits)
    assert (result.passed, result.marks, result.mistakes) == (False, 0, tuple(kinds.split())), str(result)


@pytest.mark.parametrize(("kind", "script"), WRONG_TABLES)
def test_a_wrong_table_gets_its_hint(tmp_path, kind, script):
    variant = hwnn.find_lab("sigmoid").variant(STUDENT)
    write_answer(variant, tmp_path)
    (tmp_path / "sigmoid.hex").write_text(sigmoid_words(variant.tasks[0], **script))
    assert mark(variant.tasks[0], tmp_path).mistakes == (kind,)


def test_each_lab_has_four_wrong_answers():
    labs = [case[0] for case in WRONG] + ["sigmoid"] * len(WRONG_TABLES)
    assert all(labs.count(lab.name) >= 4 for lab in hwnn.list_labs())


def test_an_unknown_mistake_gets_no_hint(tmp_path):
    result = marked(tmp_path, "perceptron", "weighted_sum", "= BIAS", "= BIAS + 3")
    assert not result.passed and not result.hint and result.worked


def test_the_wrong_vector_is_worked_through(tmp_path):
    result = marked(tmp_path, "perceptron", "perceptron", *TIE)
    *_, last_sum, _, verdict = result.worked.splitlines()
    assert re.search(r" 0 \(U?Q\d+\.\d+\)$", last_sum)
    assert verdict in ("So output 0 should be 1. Yours is 0.", "So output 0 should be 0. Yours is 1.")


def test_an_update_is_worked_through_in_the_terms_of_the_rule(tmp_path):
    marked(tmp_path, "learning", "update", r"= moved >.*;", "= moved;")
    variant = hwnn.find_lab("learning").variant(STUDENT)
    result = mark(variant.tasks[1], tmp_path)
    assert result.mistakes == ("overflow",)
    assert "since a reset" in result.worked and "which saturates to" in result.worked


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (("else o_data = 0;", ""), r"gate.v:\d+: .*o_data is a latch"),
        ((r"sum = -?\d+;", "sum = o_data;"), r"gate.v:\d+: .*combinational loop"),
        (("endmodule", "always @* if (i_data == 1) $finish; endmodule"), r"gate.v:\d+: \$finish ends"),
        (("sum;", "sum"), r"gate.v:6: syntax error"),
        ((r"input \[\d", "input [9"), r"gate.v:1: gate has i_data as a 10-bit input"),
    ],
)
def test_a_refused_design_is_pointed_at(tmp_path, edit, words):
    assert re.search(words, marked(tmp_path, "gate", "gate", *edit).message)
