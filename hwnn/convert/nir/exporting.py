"""`export_nir`: a spiking network as a NIR file, checked by running that file."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hwnn._util.files import StrPath, check_not_input, check_replaceable, write_files
from hwnn._util.notebook import Displayed
from hwnn.convert.extras import extra
from hwnn.convert.nir.comparison import GraphComparison
from hwnn.convert.nir.graph import NirGraph, flat_graph
from hwnn.convert.nir.nodes import SNNTORCH_DT, check_time_step
from hwnn.convert.nir.recordings import Batch, synthetic_batches
from hwnn.convert.nir.translation import Translation
from hwnn.convert.result import SpikeAgreement
from hwnn.data import Data
from hwnn.errors import HwnnError, check_seed
from hwnn.model import Model, encode_data, to_values
from hwnn.model.encoding import with_bin
from hwnn.spec import DeltaEncoder, Lif, Network, Readout, Repeat, Spiking, Winner, check_network
from hwnn.spec.base import check_choice
from hwnn.spec.network import check_chain, spliced
from hwnn.spec.spiking import Encoder

_KIND = "NIR graph"
_CHECKED_STEPS = 256
_CHECKED_RECORDINGS = 16
_SNNTORCH_KINDS = {
    *("Input", "Output", "Linear", "Affine", "Conv1d", "Conv2d", "AvgPool2d", "Flatten", "LIF", "CubaLIF")
}


@dataclass(frozen=True)
class NirExport(Displayed):
    """The result of `export_nir`. `str()` gives a report.

    Attributes
    ----------
    path : Path
    dt : float
        The seconds in a time step, with which the graph must be run.
    before, after : tuple of str
        What the network does before the graph's input and after its output, in words.
    spikes : SpikeAgreement or None
        How the network's spikes compare with a floating-point run of the graph.
    max_error : float or None
        The largest difference from that run in an output, unless the outputs are spikes.
    warnings : tuple of str
        What a tool that reads the graph must be told, or will get wrong.
    """

    path: Path
    dt: float
    before: tuple[str, ...]
    after: tuple[str, ...]
    spikes: SpikeAgreement | None
    max_error: float | None
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        lines = [f"Wrote {self.path}, for time steps of {self.dt:g} s."]
        for place, parts in ("before its input", self.before), ("after its output", self.after):
            if parts:
                lines.append(f"Left outside the graph, {place}: {'; '.join(parts)}.")
        if self.spikes:
            reason = " The network rounds and saturates, and floats do not." if self.spikes.differ else ""
            lines.append(f"Against a floating-point run of it, {self.spikes}.{reason}")
        if self.max_error is not None:
            lines.append(f"Its outputs differ from the network's by up to {self.max_error:.3g}.")
        return "\n".join([*lines, *(f"Warning: {warning}" for warning in self.warnings)])


def export_nir(
    network: Network,
    path: StrPath,
    *,
    dt: float | None = None,
    reset: str | None = None,
    data: Data | None = None,
    label: str | int | None = None,
    bin: float | None = None,
    seed: int = 0,
    force: bool = False,
) -> NirExport:
    """Write a spiking network's synapses and neurons as a NIR graph. Encoders and read-outs stay outside it.

    Parameters
    ----------
    network : Network
    path : path
        The file, which is written whole or not at all.
    dt : float, optional
        The seconds in a time step. The default is the network's own, or else snnTorch's 1e-4.
    reset : {"zero", "subtract"}, optional
        NIR cannot say "reset by subtraction", so by default such neurons inhibit themselves to the same
        effect. With "subtract" they are plain neurons, and the tool that reads them must be told.
    data, label, bin : optional
        Raw data, as for `export`, on which to compare the graph. The default is random spikes.
    seed : int
        For those spikes.
    force : bool
        Replace a file that is not an unedited NIR graph from hwnn.

    Returns
    -------
    NirExport

    Raises
    ------
    HwnnError
        If NIR cannot say what the network computes, or the file may not be replaced.
    """
    check_network(network)
    check_seed(seed)
    if reset is not None:
        check_choice("--reset", reset, ("zero", "subtract"))
    dt = check_time_step((network.dt or SNNTORCH_DT) if dt is None else dt)
    check_not_input(path, data)
    check_replaceable([path], _KIND, force=force)
    with extra("NIR", "nir", "writing"):
        import nir

    whole = _composed(network)
    kept = _kept_layers(whole)
    core = whole.part(kept)
    resets = {layer.reset for layer in core.layers if isinstance(layer, Lif) and layer.fires}
    if reset is not None and resets - {reset}:
        raise HwnnError(f"--reset is {reset}, but some of the network's neurons have the other; leave it out")
    subtracts = reset == "subtract"
    delays_reset = subtracts and _delays_reset(core)
    translation = Translation(nir, core, dt, subtracts, kept.start)
    translation.graph.metadata = {"dt": dt, "reset": reset or "zero", "reset_delay": int(delays_reset)}
    content = io.BytesIO()
    nir.write(content, translation.graph)

    graph = replace(flat_graph(translation.graph.to_dict(), dt, subtracts), delays_reset=delays_reset)
    data = with_bin(network, data, bin)
    if data is None:
        batches = _synthetic(graph, core, whole.periods[kept.start] or _CHECKED_STEPS, seed)
    else:
        batches = [_recorded(whole, kept.start, encode_data(network, data, label))]
    comparison = GraphComparison(graph, batches)
    differences = comparison.differences(core, translation.probes)
    warnings = (*_reading_warnings(nir, content), *_snntorch_warnings(graph))
    write_files({Path(path): content.getvalue()}, _KIND, force=force)
    scaling = ["the scaling of the data's columns"] if _scales_data(network) else []
    before = *scaling, *map(_described, whole.layers[: kept.start])
    after = tuple(map(_described, whole.layers[kept.stop :]))
    spikes = comparison.spike_agreement(differences)
    return NirExport(Path(path), dt, before, after, spikes, comparison.max_error(differences), warnings)


def _composed(network: Network) -> Network:
    """The network's layers, with each `Spiking` layer as its composition."""
    parts: Any = {
        index: layer.composition for index, layer in enumerate(network.layers) if isinstance(layer, Spiking)
    }
    if not parts and not any(isinstance(layer, Lif) for layer in network.layers):
        raise HwnnError(
            f"{network.name} has no spiking neurons, so it has no NIR graph; export it to a folder, "
            "or train one with `hwnn train --neuron lif`"
        )
    check_chain(network, "a NIR graph")
    layers = spliced(network.layers, parts)
    return Network(
        network.name, network.inputs, network.input_format, layers, input_shape=network.input_shape
    )


def _kept_layers(network: Network) -> range:
    """The layers between the last encoder before any neurons, and the first read-out or winner after them."""
    layers = network.layers
    neurons = [index for index, layer in enumerate(layers) if isinstance(layer, Lif)]
    encoders = [
        index for index in range(neurons[0]) if isinstance(layers[index], Encoder | DeltaEncoder | Repeat)
    ]
    ends = [index for index in range(neurons[0], len(layers)) if isinstance(layers[index], Readout | Winner)]
    stop = min(ends, default=len(layers))
    if stop < neurons[-1]:
        raise HwnnError(
            f"{network.name} reads spikes out between its layers of neurons, and NIR cannot; "
            "join lif layers directly, as `hwnn train --neuron lif` does"
        )
    last = layers[stop - 1]
    is_sum = isinstance(last, Lif) and not (last.fires or last.leak or last.has_current or last.bias)
    # Such neurons only sum for the read-out, and few tools have them.
    if ends and is_sum and len(neurons) > 1:
        stop -= 1
    return range(max(encoders, default=-1) + 1, stop)


def _delays_reset(network: Network) -> bool:
    """Whether all neurons subtract a step late. With no leak, that changes nothing."""
    layers = [layer for layer in network.layers if isinstance(layer, Lif) and layer.fires and layer.leak]
    delays = {layer.reset_delay for layer in layers}
    if len(delays) > 1:
        raise HwnnError("only some of the network's neurons have a reset_delay; leave out --reset")
    return True in delays


def _scales_data(network: Network) -> bool:
    return any(column.is_scaled or column.categories for column in network.columns or ())


def _described(layer: Any) -> str:
    if isinstance(layer, Encoder):
        coding = type(layer).__name__.removesuffix("Encoder").lower()
        return f"{coding} coding over {layer.steps:,} steps, with a full scale of {layer.full_scale:g}"
    if isinstance(layer, Repeat):
        return f"each input held for {layer.rate.produced:,} steps"
    if isinstance(layer, Readout):
        return f"a read-out of the {layer.mode.replace('_', ' ')} after {layer.steps:,} steps"
    return "a sum over the steps" if isinstance(layer, Lif) else f"a {layer.kind.replace('_', ' ')} layer"


def _synthetic(graph: NirGraph, core: Network, steps: int, seed: int) -> list[Batch]:
    """Spike trains whose values every input's format holds."""
    formats = set(core.input_formats)
    low = max(fmt.min_code * fmt.step for fmt in formats)
    high = min(fmt.max_code * fmt.step for fmt in formats)
    step = max(fmt.step for fmt in formats)
    return synthetic_batches(graph, steps, low, high, step, np.random.default_rng(seed))


def _recorded(network: Network, tensor: int, frames: Any) -> Batch:
    """The values of one of the network's `tensors` for its first `frames`, with a recording per restart."""
    period = network.periods[tensor]
    frames = frames[: _CHECKED_RECORDINGS if period else _CHECKED_RECORDINGS * _CHECKED_STEPS]
    codes = Model(network).trace_vectors(frames)[tensor - 1] if tensor else frames.reshape(-1, network.inputs)
    values = to_values(codes, network.formats[tensor])
    return values.reshape(-1, period or len(values), values.shape[1])


def _reading_warnings(nir: Any, content: io.BytesIO) -> Sequence[str]:
    try:
        nir.read(content)
    except ValueError:
        return ["nir.read takes this graph only with type_check=False, as it expects kernels to be square."]
    return []


def _snntorch_warnings(graph: NirGraph) -> Iterator[str]:
    if graph.subtracts:
        reset = "reset by subtraction" + (" a step late" if graph.delays_reset else "")
        yield f"The graph's neurons must be run with {reset}, which only its metadata says."
    if graph.dt != SNNTORCH_DT:
        yield "snnTorch runs every graph with steps of 1e-4; for it, export with --dt 1e-4."
    lacking = [
        f"{kind} nodes" for kind in sorted({node.kind for node in graph.nodes.values()} - _SNNTORCH_KINDS)
    ]
    firing = [node.parameters for node in graph.populations if node.fires]
    lacking += [f"a {key}" for key in ("v_leak", "v_reset") if any(each[key].any() for each in firing)]
    if any(np.ptp(each["v_threshold"]) for each in firing):
        lacking.append("thresholds that differ within a node")
    if lacking:
        yield f"snnTorch 1.0 does not support {' or '.join(lacking)}, so use another tool to run this graph."
