"""Each lab passes a student's answer, and neither its skeleton nor another student's answer."""

import hashlib
from itertools import combinations

import numpy as np
import pytest

import hwnn
from hwnn.cli import main
from hwnn.labs.checking import mark
from hwnn.labs.description import paragraphs
from hwnn.model import Model
from hwnn.spec import code_limits
from hwnn.verify.stimulus.constrained_random import random_vectors
from tests.labs.answers import write_answer

NAMES = [lab.name for lab in hwnn.list_labs()]
CLASS = [f"s{number}" for number in range(1000, 1060)]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_skeleton_fails_and_an_answer_passes(tmp_path, capsys, name):
    assert main(["lab", "new", name, "--student", "grace", "-o", str(tmp_path)]) == 0
    page = (tmp_path / "handout.html").read_text("utf-8")
    assert all(
        f"<h2>{each}</h2>" in page for each in ("Goal", "Theory", "Ports and timing", "Tasks", "Marking")
    )
    assert main(["lab", "check", str(tmp_path)]) == 1
    assert capsys.readouterr().out.count("not started") == 2

    variant = hwnn.find_lab(name).variant("grace")
    for task in variant.tasks:  # An edited skeleton is simulated, so its ports must be right.
        with (tmp_path / f"{task.name}.v").open("a") as file:
            file.write("// Begun.\n")
    begun = mark(variant.tasks[-1], tmp_path)
    assert not begun.passed and begun.mistakes in (("constant",), ("handshake",), ("weights",)), str(begun)

    for task in variant.tasks:
        (tmp_path / f"{task.name}.v").unlink()
    write_answer(variant, tmp_path)
    assert main(["lab", "check", str(tmp_path)]) == 0, capsys.readouterr().out
    assert "10/10 marks" in capsys.readouterr().out
    assert all("$var wire" in (tmp_path / f"{task.name}.hwnn.vcd").read_text() for task in variant.tasks)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_copied_answer_fails(tmp_path, name):
    """Copied from a classmate with the same ports, so that only the answers can tell."""
    variants = [hwnn.find_lab(name).variant(each) for each in CLASS]
    ports = {each.student: [task.ports for task in each.tasks] for each in variants}
    owner, copier = next(
        pair for pair in combinations(variants, 2) if ports[pair[0].student] == ports[pair[1].student]
    )
    write_answer(owner, tmp_path)
    assert not mark(copier.tasks[-1], tmp_path).passed


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_class_of_sixty_shares_few_answers(name):
    behaviours = set()
    for student in CLASS:
        parts = []
        for task in hwnn.find_lab(name).variant(student).tasks:
            codes = random_vectors(task.network.input_formats, 400, np.random.default_rng(0))
            parts.append((str(task.ports), (Model(task.network)(codes) % 256).tobytes()))
        behaviours.add(tuple(parts))
    assert len(behaviours) >= 59


def test_a_task_asks_for_rounding_only_if_bits_are_dropped():
    for name, rounds in ("perceptron", False), ("fixed", True):
        assert ("Round it" in paragraphs(hwnn.find_lab(name).variant("ada").tasks[0])[0].text) == rounds


def test_a_variant_never_changes():
    """A term's folders must outlast an upgrade."""
    (layer,) = hwnn.find_lab("gate").variant(" Ada ").tasks[1].network.layers
    assert (layer.weights, layer.bias) == (((12, -8, -13, 2, -3, 4),), (-3,))


def variant_digest(lab):
    """A hash of the formats and answers of a few students' tasks."""
    digest = hashlib.sha256()
    for student in "ada", "grace", "s1001":
        for task in lab.variant(student).tasks:
            network = task.network
            low, high = code_limits(network.input_formats)
            codes = np.random.RandomState(0).randint(low, high + 1, (256, network.inputs))
            formats = [str(stored) for stored in (*network.input_formats, *network.output_formats)]
            digest.update(repr((formats, task.latency, Model(network)(codes).tolist())).encode())
    return digest.hexdigest()[:8]


def test_every_lab_sets_the_tasks_of_version_0_3():
    assert {lab.name: variant_digest(lab) for lab in hwnn.list_labs()} == {
        "gate": "09802fe1",
        "fixed": "352b2a1c",
        "perceptron": "8cfcb480",
        "xor": "19ae7fab",
        "pipeline": "b8ee05bb",
        "sigmoid": "5b701e7c",
        "folded": "e4a0af07",
        "learning": "11222e6d",
        "hopfield": "b4b4799c",
        "board": "dcc0e4a7",
    }


def test_every_xor_is_xor_and_every_debounce_steadies():
    for student in CLASS:
        xor = hwnn.find_lab("xor").variant(student).tasks[1].network
        assert hwnn.evaluate(xor, [[0, 0], [0, 1], [1, 0], [1, 1]]).ravel().tolist() == [0, 1, 1, 0]
        samples = np.array(list("0000010110111111111101111111010010000000000100000"), float)
        steady = hwnn.evaluate(hwnn.find_lab("board").variant(student).tasks[0].network, samples[:, None])
        assert np.count_nonzero(np.diff(steady[:, 0])) == 2


@pytest.mark.parametrize("student", CLASS[:4])
def test_the_learner_follows_the_perceptron_rule(student):
    task = hwnn.find_lab("learning").variant(student).tasks[1]
    stored, strict = task.network.output_formats[-1], ">=" not in task.rules[0]
    rate = task.network.layers[-1].weights[1][task.network.inputs]
    codes = random_vectors(task.network.input_formats, 300, np.random.default_rng(1))
    samples = codes * [each.step for each in task.network.input_formats]
    weights = np.zeros(task.network.inputs)
    for (*x, d), answer in zip(samples, hwnn.evaluate(task.network, samples), strict=True):
        total = weights @ [*x, 1]
        y = total > 0 if strict else total >= 0
        weights = np.clip(weights + rate * (d - y) * np.array([*x, 1]), -1, 1 - stored.step)
        assert answer.tolist() == [y, *weights]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gate", "pipeline", "learning"])
def test_the_generated_design_is_an_answer_key(tmp_path, name):
    variant = hwnn.find_lab(name).variant("grace")
    task = variant.tasks[1]
    (tmp_path / f"{task.name}.v").write_text(task.reference_verilog())
    assert mark(task, tmp_path).passed


def test_the_answer_key_of_a_long_convolution_takes_a_whole_vector():
    layer = hwnn.Conv(np.full((4, 4), 100), "linear", None, "Q18.0", kernel=4)
    network = hwnn.Network("long", 64, "UQ8.0", [layer], input_shape=(64, 1))
    assert hwnn.build_core(network).architecture.folded
    (task,) = hwnn.find_lab(network).variant("grace").tasks
    assert task.reference_core.input_beats == task.interface.inputs
