"""The manual's tables, pictures and quoted messages are those of the product."""

import ast
import re
import runpy
from pathlib import Path
from typing import get_args

import pytest

import hwnn
from hwnn.spec.kinds import Layer

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
WEIGHTS = [[1, -1], [1, 1]]
DENSE = hwnn.Dense(WEIGHTS, "relu", None, "UQ3.0")
SYNAPSES = hwnn.Dense(WEIGHTS, "linear", None, "Q8.4")

# For each row of docs/layers.md, the layers of a network of two inputs. To add a kind, add it here and there.
LAYERS = {
    "`dense`": [DENSE],
    "`dense`, quantised sums": [hwnn.Dense(WEIGHTS, "relu", None, "UQ3.0", accumulator_format="Q3.0")],
    "`distance`": [hwnn.Distance(WEIGHTS, "linear", None, "UQ6.0"), hwnn.Winner(lowest=True)],
    "`products`": [DENSE, hwnn.Products([[0, 1], [0]])],
    "`winner`": [DENSE, hwnn.Winner()],
    "`maxpool`": [DENSE, hwnn.MaxPool()],
    "`averagepool`": [DENSE, hwnn.AveragePool()],
    "`conv`": [hwnn.Conv([[[1], [-1]]], "relu", None, "UQ3.0", padding=1)],
    "`scale`": [hwnn.Scale([3, -1], "relu", [0, 2], "UQ3.0")],
    "`add`": [DENSE, hwnn.Add(inputs=["input", 0])],
    "`recurrent`": [hwnn.Recurrent([[0, 1], [1, 0]], "step")],
    "`spiking`": [hwnn.Spiking(WEIGHTS, threshold=1, steps=4)],
    "`feedback`": [hwnn.Feedback(), hwnn.Dense([[1, -1, 0.5]], "relu", None, "UQ3.0")],
    "`window`": [hwnn.Window(2, 2), hwnn.Dense([[1, -1, 0.5, 1]], "relu", None, "UQ3.0")],
    "`repeat`": [hwnn.Repeat(2), DENSE, hwnn.Window(1, 2)],
    "`lif`": [SYNAPSES, hwnn.Lif(1)],
    "`rateencoder`": [hwnn.RateEncoder(2, 4), DENSE, hwnn.Readout(2)],
    "`latencyencoder`": [hwnn.LatencyEncoder(2, 4), DENSE, hwnn.Readout(2)],
    "`deltaencoder`": [hwnn.DeltaEncoder(1), DENSE],
    "`readout`": [DENSE, hwnn.Readout(2)],
}
COLUMNS = {
    "Default": hwnn.build_core,
    "`--stages 0`": lambda network: hwnn.build_core(network, stages=0),
    "`--stages 2`": lambda network: hwnn.build_core(network, stages=2),
    "`--plain`": lambda network: hwnn.build_core(network, plain=True),
    "`--arch folded`": lambda network: hwnn.build_core(network, arch="folded"),
    "`--arch event`": lambda network: hwnn.build_core(network, arch="event"),
    "`--loadable`": lambda network: hwnn.build_core(network, loadable=True),
    "`--interface axis`": lambda network: hwnn.build_core(network, interface="axis"),
    "`--learn`": lambda network: hwnn.build_core(hwnn.learnable(network), learn=True),
    "`predict`": lambda network: hwnn.predict(network, [[1, 2], [3, 0]]),
    "`export`": lambda network: hwnn.export(network, "out"),
    "`verify`": lambda network: hwnn.check(network, vectors=64),
    "`prove`": hwnn.prove,
    "`prove --streams`": lambda network: hwnn.prove(network, streams=True),
}


def tables(page):
    """Each table as a list of rows of cells, with its heading first."""
    for table in re.findall(r"(?:^\|.*\n)+", (DOCS / page).read_text("utf-8"), re.MULTILINE):
        heading, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        yield [heading, *rows]


def stated_support():
    support = {}
    for heading, *rows in list(tables("layers.md"))[:2]:
        for name, *cells in rows:
            stated = (cell.startswith("yes") for cell in cells)
            support.setdefault(name, {}).update(zip(heading[1:], stated, strict=True))
    return support


def works(action, network):
    try:
        result = action(network)
    except hwnn.HwnnError:
        return False
    if getattr(result, "status", None) == "undecided":
        return False
    assert result, str(result)
    return True


def test_the_table_of_layers_has_every_kind():
    assert stated_support().keys() == LAYERS.keys()
    assert {f"`{kind.__name__.lower()}`" for kind in get_args(Layer)} <= LAYERS.keys()


@pytest.mark.parametrize("row", LAYERS)
def test_the_table_of_layers_is_true(row, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = hwnn.Network("sample", 2, "UQ1.0" if row == "`lif`" else "UQ2.0", LAYERS[row])
    assert {column: works(action, network) for column, action in COLUMNS.items()} == stated_support()[row]


def test_troubleshooting_quotes_real_messages():
    trees = (ast.parse(path.read_text("utf-8")) for path in (ROOT / "hwnn").rglob("*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    strings = "\n".join(node.value for node in nodes if isinstance(node.value, str))
    cells = [row[0] for _, *rows in tables("troubleshooting.md") for row in rows if row[0].startswith("`")]
    quoted = re.findall(r"`([^`]+)`", " ".join(cells))
    assert quoted
    assert [message for message in quoted if message not in strings] == []


def test_the_waveforms_are_current():
    drawn = runpy.run_path(str(DOCS / "make_images.py"))["waveforms"]()
    kept = {path.stem: path.read_text("utf-8") for path in (DOCS / "images").glob("*.svg")}
    stale = [name for name in drawn.keys() | kept.keys() if drawn.get(name) != kept.get(name)]
    assert not stale, "run `make docs`, and compare the pictures with their captions in docs/cores.md"
