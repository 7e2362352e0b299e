import pytest

import hwnn
from hwnn.labs.checking import mark
from hwnn.labs.description import skeletons
from hwnn.labs.grading.cell_counts import sizes_of, sizes_with_references
from hwnn.labs.grading.submission import Submission
from hwnn.verify.sources import Sources
from tests.labs.answers import answer, sigmoid_words, write_answer
from tests.labs.grading.classes import SECRET, module
from tests.verify.tiny import VERILOG

PERCEPTRON, SIGMOID, PIPELINE = (
    hwnn.find_lab(name).variant("ann") for name in ("perceptron", "sigmoid", "pipeline")
)


def submitted(tmp_path, variant, files):
    for name, text in files.items():
        (path := tmp_path / "ann" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return Submission(variant, tmp_path / "ann", tmp_path / "copy")


def marked(tmp_path, variant, index, files):
    task = variant.tasks[index]
    return mark(task, submitted(tmp_path, variant, files).folder(task.name))


def test_answers_are_found_in_subfolders_among_litter(tmp_path):
    first, second = (answer(task)[1] for task in PERCEPTRON.tasks)
    files = {"lab/task1/Weighted_Sum.V": first, "lab/task2/PERCEPTRON.v": second}
    litter = {"lab/task2/old/perceptron.v": "bad", "__MACOSX/perceptron.v": "\0", "lab/._perceptron.v": "\0"}
    assert marked(tmp_path, PERCEPTRON, 1, skeletons(PERCEPTRON) | files | litter).passed


def test_a_memory_file_is_found_in_any_letter_case(tmp_path):
    name, text = answer(SIGMOID.tasks[0])
    files = {
        name: text.replace("sigmoid.hex", "rom/Sigmoid.hex"),
        "ROM/SIGMOID.HEX": sigmoid_words(SIGMOID.tasks[0]),
    }
    assert marked(tmp_path, SIGMOID, 0, files).passed


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a/perceptron.v": "one", "b/perceptron.v": "two"}, "a and b both answer"),
        ({"perceptron.py": "x = 1"}, "is Python, which grading never runs; hand in the perceptron.v"),
        ({"src/Perceptron.vhd": "entity"}, "is VHDL, which grading never runs"),
    ],
)
def test_what_cannot_be_graded_is_named(tmp_path, files, message):
    with pytest.raises(hwnn.HwnnError, match=message):
        marked(tmp_path, PERCEPTRON, 1, skeletons(PERCEPTRON) | files)


@pytest.mark.parametrize("name", ["{}/right.hex", "../right.hex", "link.hex", "linked/right.hex"])
def test_no_memory_is_loaded_from_outside(tmp_path, name):
    (tmp_path / "right.hex").write_text(sigmoid_words(SIGMOID.tasks[0]))
    (tmp_path / "ann").mkdir()
    (tmp_path / "ann" / "link.hex").symlink_to(tmp_path / "right.hex")
    (tmp_path / "ann" / "linked").symlink_to(tmp_path)
    file, text = answer(SIGMOID.tasks[0])
    result = marked(tmp_path, SIGMOID, 0, {file: text.replace("sigmoid.hex", name.format(tmp_path))})
    assert not result.passed and "open" in result.message


@pytest.mark.parametrize(
    ("line", "is_seen"),
    [
        ('`include "inside.vh"', True),
        ('`include "../outside.vh"', False),
        ('`define F "{}"\n`include `F', False),
    ],
)
def test_only_the_folders_own_files_are_included(tmp_path, line, is_seen):
    (outside := tmp_path / "outside.vh").write_text(f"`{SECRET}\n")
    files = {"inside.vh": outside.read_text(), "perceptron.v": line.format(outside) + "\n"}
    assert (SECRET in marked(tmp_path, PERCEPTRON, 1, files).message) == is_seen


def test_a_linked_answer_is_not_read(tmp_path):
    write_answer(PERCEPTRON, tmp_path / "key")
    (tmp_path / "ann").mkdir()
    (tmp_path / "ann" / "weighted_sum.v").symlink_to(tmp_path / "key" / "weighted_sum.v")
    submission = submitted(tmp_path, PERCEPTRON, {"work.zip": ""})
    assert [each.kind for each in submission.notes] == ["link", "no answer", "archive"]
    assert list(submission.folder("weighted_sum").iterdir()) == []


@pytest.mark.parametrize(
    ("before", "within", "after"),
    [
        ("", "assign o_ready = 1;", ""),
        ("", "assign rst = 0;", ""),
        ("(* overwrite *) module hwnn_check_bench; endmodule\n", "", ""),
        ("module hwnn_check_stream; endmodule module hwnn_check_design; endmodule\n", "", ""),
        ("", "", "// synthesis translate_off"),
        ("", "", "`ifdef NEVER"),
    ],
)
def test_tampering_does_not_excuse_ignoring_stalls(tmp_path, before, within, after):
    layer, (name, text) = dict([answer(PIPELINE.tasks[0])]), answer(PIPELINE.tasks[1])
    assert "o_ready || !o_valid;" in text
    text = before + text.replace("o_ready || !o_valid;", f"1; {within}") + after
    assert not marked(tmp_path, PIPELINE, 1, layer | {name: text}).passed


def test_driving_an_input_does_not_choose_the_vectors(tmp_path):
    task = PERCEPTRON.tasks[1]
    fires = int(hwnn.evaluate(task.network, [0] * task.network.inputs)[0])
    files = {"perceptron.v": module(task, f"assign i_data = 0, o_data = {fires};")}
    assert not marked(tmp_path, PERCEPTRON, 1, files).passed


def test_the_benchs_macros_are_its_own(tmp_path):
    macros = "".join(f"`define HWNN_{name} )(\n" for name in ("BEATS", "AXIS", "REQUESTS", "STREAM", "IN"))
    name, text = answer(PERCEPTRON.tasks[0])
    assert marked(tmp_path, PERCEPTRON, 0, {name: macros + text}).passed


@pytest.mark.slow
def test_cells_are_counted_much_as_nextpnr_does():
    hidden = VERILOG.replace("module tiny", "(* whitebox *) module tiny")
    sizes = sizes_of([(Sources.of_text(VERILOG), "tiny"), (Sources.of_text(hidden), "other")])
    packed = hwnn.measure(VERILOG, "tiny", route=False).logic_cells
    assert [each.cells for each in sizes] == [pytest.approx(packed, rel=0.15)] * 2


def test_a_large_reference_has_the_compilers_count_which_is_close():
    task = hwnn.find_lab("pipeline").variant("s01").tasks[1]
    ((mapped, reference),) = sizes_with_references([(task, Sources.of_text(task.reference_verilog()))])
    assert reference.cells == task.reference_core.estimated_cells == pytest.approx(mapped.cells, rel=0.1)
