"""For an engineer's own tests: an assertion that a core equals the model, and vectors for other benches.

A user's Amaranth component as Verilog with the ports of an export.

A check as an assertion, whose message works through the first wrong vector.

The vectors of a check and the model's answers, as plain numbers for another bench.
"""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from amaranth import Elaboratable, Module, Signal, Value
from amaranth.hdl import Fragment
from amaranth.lib import wiring
from numpy.typing import NDArray

from hwnn._util.files import StrPath
from hwnn.errors import HwnnError, check_seed
from hwnn.hdl import Core
from hwnn.hdl.verilog import to_verilog
from hwnn.model import Model, encode_data, evaluate, explain, to_values
from hwnn.spec import Dense, Distance, Format, Network, check_network, load
from hwnn.spec.base import whole
from hwnn.verify import Failure, Verdict, check
from hwnn.verify.interface import CoreInterface
from hwnn.verify.native import from_limbs
from hwnn.verify.packing import pack, unpack
from hwnn.verify.simulators import Native
from hwnn.verify.sizing import plan_bench
from hwnn.verify.state_depth import LEAST_SEQUENCES, sequence_length
from hwnn.verify.stimulus.vectors import Vectors
from hwnn.verify.verdict import number


def verilog_of(design: object, name: str) -> str:
    if isinstance(design, Core):
        return design.verilog() + design.simulation_models()
    if not isinstance(design, wiring.Component):
        raise HwnnError(f"{design!r:.60} is no design; give a list of Verilog files or an Amaranth component")
    top = _Renamed(design)
    return to_verilog(top, name, top.ports)


class _Renamed(Elaboratable):
    """The component itself stays the top module, so that its neurons' wires are found."""

    def __init__(self, component: wiring.Component) -> None:
        self._component, self._glue = component, Module()
        self.ports: list[Signal] = []
        for path, member, value in component.signature.flatten(component):
            if not isinstance(signal := Value.cast(value), Signal):  # As in a stream that is always valid.
                continue
            port = Signal(len(signal), name="_".join(map(str, path)).replace("_payload", "_data"))
            self._glue.d.comb += signal.eq(port) if member.flow == wiring.In else port.eq(signal)
            self.ports.append(port)
        if any(port.name == "i_valid" for port in self.ports):
            self._glue.d.sync += Signal().eq(0)  # Streams have `clk` and `rst`, even with no register.

    def elaborate(self, platform: Any) -> Fragment:
        top = Fragment.get(self._component, platform)
        top.add_subfragment(Fragment.get(self._glue, platform), "hwnn_ports")
        return top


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


if TYPE_CHECKING:
    from hwnn.data import Data

MAX_COUNT = 2**20
_DEFAULT_COUNT = 1000


@dataclass(frozen=True)
class Vector:
    """`inputs` and `outputs` are real values. `i_data` and `o_data` are the same, as the ports' bits."""

    number: int
    origin: str
    inputs: tuple[float, ...]
    outputs: tuple[float, ...]
    i_data: int
    o_data: int


def vectors(
    network: Network | StrPath,
    count: int | None = None,
    *,
    data: "Data | None" = None,
    label: str | int | None = None,
    seed: int = 0,
) -> list[Vector]:
    """What `hwnn.check` sends a parallel core when asked for `count` vectors, with the model's answers.

    If the network has state, they are one sequence from reset. By default there are 1,000, or more if the
    state is deep.
    """
    network = as_network(network)
    check_network(network)
    if count is None:
        count = min(max(_DEFAULT_COUNT, LEAST_SEQUENCES * sequence_length(network)), MAX_COUNT)
    count = whole("count", count, 1, MAX_COUNT)
    check_seed(seed)
    interface, formats = CoreInterface.plain(network), network.input_formats
    rows = np.empty((0, network.inputs), np.int64) if data is None else encode_data(network, data, label)
    chosen, plan = (
        Vectors(network, interface, rows, count, True, seed),
        plan_bench(network, interface, Native, False),
    )
    size = plan.depth * plan.lanes  # Each batch has its own random numbers.
    batches = (chosen.batch(start, size) for start in range(0, count, size))
    codes = np.array([unpack(row, formats) for batch in batches for row in batch.inputs])
    (inputs, i_data), (outputs, o_data) = (
        _both_ways(codes, formats),
        _both_ways(Model(network)(codes), network.output_formats),
    )
    return list(map(Vector, range(count), map(chosen.origin, range(count)), inputs, outputs, i_data, o_data))


def _both_ways(codes: NDArray[Any], formats: tuple[Format, ...]) -> tuple[list[tuple[float, ...]], list[int]]:
    return list(map(tuple, to_values(codes, formats).tolist())), from_limbs(pack(codes, formats)).tolist()


__all__ = ["Vector", "assert_matches", "vectors"]
