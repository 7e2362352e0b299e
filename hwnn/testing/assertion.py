"""A check as an assertion, whose message works through the first wrong vector."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hwnn.model import evaluate, explain
from hwnn.outputs import StrPath
from hwnn.spec import Dense, Distance, Network, load
from hwnn.verify import Failure, Verdict, check
from hwnn.verify.verdict import number

if TYPE_CHECKING:
    from amaranth.lib.wiring import Component

_MAX_TERMS = 32


def assert_matches(
    network: Network | StrPath, design: "StrPath | Sequence[StrPath] | Component", **options: Any
) -> Verdict:
    """Raise an AssertionError unless `design` gives the answers of `network`, which may be a file.

    The design is Verilog files or an Amaranth component. The `options` are those of `hwnn.check`.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line.
    network = as_network(network)
    with tempfile.TemporaryDirectory(prefix="hwnn-") as folder:
        # No files must not mean hwnn's own core, which would pass.
        if not (isinstance(design, str | os.PathLike | Sequence) and design):
            from hwnn.testing.components import verilog_of  # Verilog has no need to wait for Amaranth.

            text, design = verilog_of(design, network.name), Path(folder, f"{network.name}.v")
            design.write_text(text, "utf-8")
        verdict = check(network, hdl=design, **options)
    if verdict.failure:
        raise AssertionError("\n".join([str(verdict), *_working(network, verdict.failure)]))
    if verdict.undecided:
        raise AssertionError(str(verdict))
    return verdict


def as_network(network: Network | StrPath) -> Network:
    return load(network) if isinstance(network, str | os.PathLike) else network


def _working(network: Network, failure: Failure) -> list[str]:
    """The first wrong neuron's sum, or else the wrong output's, if the vector alone decides it."""
    if failure.kind != "value" or failure.vector is None or failure.inputs is None or network.has_state:
        return []
    answer = evaluate(network, failure.inputs).tolist()
    lines = []
    if len(answer) <= _MAX_TERMS:
        lines.append(f"The model's outputs: {', '.join(map(number, answer))}")
    layer, neuron = failure.layer, failure.neuron
    if layer is None:
        layer, neuron = len(network.layers) - 1, failure.output
    if neuron is not None and isinstance(network.layers[layer], Dense | Distance):
        sums = explain(network, failure.inputs, layer, neuron)
        table = str(sums).splitlines()
        if len(sums.terms) > _MAX_TERMS:
            table[_MAX_TERMS // 2 : -_MAX_TERMS // 2] = ["..."]
        lines += [f"The model's layer {layer}, neuron {neuron}:", *table]
    return lines
