import html
import subprocess
import sys

import pytest

import hwnn
from tests.networks import XOR
from tests.report.page.pages import QUADRANTS, pictures, quadrant_data


def test_a_network_shows_its_layers_and_weights():
    shown = QUADRANTS._repr_html_()
    assert "quadrants, 2-4-1" in shown and "8 in Q1.2" in shown
    assert pictures(shown)["Layer 0: dense, linear"].count("-0.75") == 4
    assert QUADRANTS._repr_mimebundle_(include=None) == {"text/plain": "Network quadrants, 2-4-1"}


def test_a_prediction_shows_its_first_rows_as_text():
    shown = hwnn.predict(QUADRANTS, quadrant_data())._repr_html_()
    assert "Accuracy: 95.00%" in shown and shown.count("&lt;b&gt;&amp;") == 4 and "<b>" not in shown


def test_training_shows_its_figures_and_weights():
    trained = hwnn.fit(([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1]), rule="perceptron")
    assert html.escape(str(trained)) in (shown := trained._repr_html_()) and pictures(shown)


def test_a_verdict_is_escaped():
    verdict = hwnn.Verdict("net", "native", 0, 1, 1, {}, failure=hwnn.Failure("value", "<b>&"))
    assert "FAIL" in verdict._repr_html_() and "&lt;b&gt;&amp;" in verdict._repr_html_()


@pytest.mark.slow
def test_a_report_is_framed_and_a_demo_shows_its_picture():
    report = hwnn.make_report(XOR)
    assert f'srcdoc="{html.escape(report.html)}"' in report._repr_html_()
    assert len(pictures(hwnn.run_demo("xor")._repr_html_())) == 1


@pytest.mark.parametrize(
    "name", ["Build", "Export", "ImportResult", "LearningResult", "Run", "Synthesis", "TrainingResult"]
)
def test_results_have_words_to_show(name):
    kind = getattr(hwnn, name)
    assert hasattr(kind, "_repr_html_") and kind.__str__ is not object.__str__


def test_words_alone_load_no_plotting():
    code = "import hwnn, sys; hwnn.Verdict('n', 'native', 0, 1, 0, {})._repr_html_(); print(*sys.modules)"
    assert "matplotlib" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
