"""Helpers for an engineer's own tests.

`assert_matches` checks a design against the model, as an assertion. `vectors` gives the stimulus of a check
and the model's answers as plain numbers, for another testbench such as cocotb.
"""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from amaranth import Elaboratable, Module, Signal, Value
from amaranth.hdl import Fragment
from amaranth.lib import wiring
from numpy.typing import NDArray

from hwnn._util.files import StrPath
from hwnn.data import Data
from hwnn.errors import HwnnError, check_seed
from hwnn.hdl import Core
from hwnn.hdl.verilog import to_verilog
from hwnn.model import Model, encode_data, evaluate, explain, to_values
from hwnn.spec import Format, Network, check_network, load
from hwnn.spec.base import whole
from hwnn.verify import Failure, Verdict, check
from hwnn.verify.interface import CoreInterface
from hwnn.verify.packing import from_limbs, pack, unpack
from hwnn.verify.simulators import Native
from hwnn.verify.sizing import plan_bench
from hwnn.verify.stimulus.sequences import least_count
from hwnn.verify.stimulus.vectors import Vectors
from hwnn.verify.verdict import number

__all__ = ["Vector", "assert_matches", "vectors"]

MAX_COUNT = 2**20
_DEFAULT_COUNT = 1000
# A failure's message lists at most this many outputs, and this many terms of a sum.
_MAX_TERMS = 32


def assert_matches(
    network: Network | StrPath, design: StrPath | Sequence[StrPath] | wiring.Component, **options: Any
) -> Verdict:
    """Assert that a design gives the same answers as a network's model, in simulation.

    Parameters
    ----------
    network : Network, str or path-like
        The network, or its file.
    design : path, sequence of paths, or wiring.Component
        HDL files, or an Amaranth component.
    **options
        Those of `hwnn.check`.

    Returns
    -------
    Verdict
        The result of a check that passed.

    Raises
    ------
    AssertionError
        If the check fails or is undecided. For a wrong value, the message works through the neuron's sum.
    HwnnError
        If an argument is invalid, or the design cannot be read.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line.
    network = _as_network(network)
    with tempfile.TemporaryDirectory(prefix="hwnn-") as folder:
        # To `check`, an empty list of files would mean hwnn's own core, which would pass.
        if not (isinstance(design, str | os.PathLike | Sequence) and design):
            text = _verilog_of(design, network.name)
            design = Path(folder, f"{network.name}.v")
            design.write_text(text, "utf-8")
        verdict = check(network, hdl=design, **options)
    if verdict.failure:
        raise AssertionError("\n".join([str(verdict), *_explain_failure(network, verdict.failure)]))
    if verdict.undecided:
        raise AssertionError(str(verdict))
    return verdict


def _as_network(network: Network | StrPath) -> Network:
    return load(network) if isinstance(network, str | os.PathLike) else network


def _explain_failure(network: Network, failure: Failure) -> list[str]:
    """Lines that work through the first wrong neuron's sum, if the failing vector alone decides it."""
    if failure.kind != "value" or failure.vector is None or failure.inputs is None or network.has_state:
        return []
    answer = evaluate(network, failure.inputs).tolist()
    lines = []
    if len(answer) <= _MAX_TERMS:
        lines.append(f"The model's outputs: {', '.join(map(number, answer))}")
    layer = failure.layer
    neuron = failure.neuron
    if layer is None:
        layer = len(network.layers) - 1
        neuron = failure.output
    has_sums = network.layers[layer].has_weighted_sums or network.layers[layer].shares_weights
    if neuron is not None and has_sums:
        sums = explain(network, failure.inputs, layer, neuron)
        table = str(sums).splitlines()
        if len(sums.terms) > _MAX_TERMS:
            table[_MAX_TERMS // 2 : -_MAX_TERMS // 2] = ["..."]
        lines += [f"The model's layer {layer}, neuron {neuron}:", *table]
    return lines


@dataclass(frozen=True)
class Vector:
    """One test vector, with the model's answer.

    Attributes
    ----------
    number : int
        Its index in the stimulus, from 0.
    origin : str
        The kind of stimulus that it belongs to.
    inputs, outputs : tuple of float
        The real values.
    i_data, o_data : int
        The same, packed as the bits of a parallel core's ports, with element 0 lowest.
    """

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
    data: Data | None = None,
    label: str | int | None = None,
    bin: float | None = None,
    seed: int = 0,
) -> list[Vector]:
    """The vectors that `hwnn.check` sends a parallel core, with the model's answers.

    Parameters
    ----------
    network : Network, str or path-like
        The network, or its file. If it has state, the vectors are one sequence from reset.
    count : int, optional
        The number of vectors, up to 2**20. The default is 1,000, or more if the state is deep.
    data : optional
        Raw data, in any form that `hwnn.predict` takes, whose rows join the stimulus.
    label : str or int, optional
        The name, or the position from 1, of a column of `data` that is not an input.
    bin : float, optional
        The length of a time step, if `data` is events. By default it is the network's.
    seed : int, default 0
        Chooses the random vectors.

    Returns
    -------
    list of Vector
    """
    network = _as_network(network)
    check_network(network)
    if count is None:
        count = min(max(_DEFAULT_COUNT, least_count(network)), MAX_COUNT)
    count = whole("count", count, 1, MAX_COUNT)
    check_seed(seed)
    interface = CoreInterface.plain(network)
    if network.hop > 1:
        raise HwnnError(
            f"{network.name} answers once per {network.hop:,} vectors, so a vector has no answer of its own; "
            "use hwnn.evaluate on a sequence, or assert_matches"
        )
    formats = network.input_formats
    rows = (
        np.empty((0, network.inputs), np.int64)
        if data is None
        else encode_data(network, data, label, bin=bin)
    )
    stimulus = Vectors(network, interface, rows, count, exact=True, seed=seed)
    plan = plan_bench(network, interface, Native, by_default=False)
    size = plan.depth * plan.lanes  # Each batch has its own random numbers.
    batches = (stimulus.batch(start, size) for start in range(0, count, size))
    codes = np.array([unpack(row, formats) for batch in batches for row in batch.inputs])
    inputs, i_data = _values_and_bits(codes, formats)
    outputs, o_data = _values_and_bits(Model(network)(codes), network.output_formats)
    return [
        Vector(index, stimulus.origin(index), inputs[index], outputs[index], i_data[index], o_data[index])
        for index in range(count)
    ]


def _values_and_bits(
    codes: NDArray[Any], formats: tuple[Format, ...]
) -> tuple[list[tuple[float, ...]], list[int]]:
    return list(map(tuple, to_values(codes, formats).tolist())), from_limbs(pack(codes, formats)).tolist()


def _verilog_of(design: object, name: str) -> str:
    """An Amaranth component as Verilog, with the port names of an export."""
    if isinstance(design, Core):
        return design.verilog() + design.simulation_models()
    if not isinstance(design, wiring.Component):
        raise HwnnError(f"{design!r:.60} is no design; give a list of Verilog files or an Amaranth component")
    top = _ExportPorts(design)
    return to_verilog(top, name, top.ports)


class _ExportPorts(Elaboratable):
    """Adds an export's ports to a component. That stays the top module, so its neurons' wires are found."""

    def __init__(self, component: wiring.Component) -> None:
        self._component = component
        self._glue = Module()
        self.ports: list[Signal] = []
        for path, member, value in component.signature.flatten(component):
            signal = Value.cast(value)
            if not isinstance(signal, Signal):  # As in a stream that is always valid.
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
