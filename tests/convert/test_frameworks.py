"""What needs no framework. docs/pytorch.md and benchmarks/import_frameworks.py try the real ones."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

import hwnn


@pytest.mark.parametrize(
    ("name", "loader"), [("m.pth", "torch.load('m.pth')"), ("m.pkl", "joblib.load('m.pkl')")]
)
def test_a_pickle_gets_two_lines_of_python(name, loader):
    with pytest.raises(hwnn.HwnnError, match="never loads") as error:
        hwnn.import_model(name, input_range="0:1")
    load, call = str(error.value).partition("in Python: ")[2].split("; ")
    assert loader in load
    assert "hwnn.import_model(model" in call


def test_a_keras_file_without_keras_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "keras", None)
    (tmp_path / "m.keras").touch()
    with pytest.raises(hwnn.HwnnError, match=r'm.keras: .*pip install ".\[keras\]"'):
        hwnn.import_model(tmp_path / "m.keras", input_range="0:1")


def test_a_keras_without_a_sound_safe_mode_loads_no_file(tmp_path, monkeypatch):
    keras = SimpleNamespace(__version__="3.8.0", backend=SimpleNamespace(backend=lambda: "jax"))
    monkeypatch.setitem(sys.modules, "keras", keras)
    (tmp_path / "m.keras").touch()
    with pytest.raises(hwnn.HwnnError, match=r"Keras 3\.8\.0 cannot load a file safely"):
        hwnn.import_model(tmp_path / "m.keras", input_range="0:1")


@pytest.mark.slow
def test_no_framework_is_imported_for_another_kind_of_model():
    code = (
        "import sys, numpy, hwnn\n"
        "hwnn.import_model([numpy.ones((2, 1))], input_range='0:1', rows='inputs')\n"
        "assert not {'torch', 'keras', 'tensorflow', 'sklearn', 'skl2onnx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
