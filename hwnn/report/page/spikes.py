"""The sections on a spiking network at work: its spikes and potentials, and what an answer costs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from hwnn._util.text import counted
from hwnn.errors import HwnnError
from hwnn.model import Activity, SpikeRecord, count_activity
from hwnn.model.recordings import takes_recordings
from hwnn.model.rounding import Array
from hwnn.report.page.accuracy import ScoredRows
from hwnn.report.page.parts import Grid, Picture, Section, card
from hwnn.report.plots import COLOURS, DASHES, GREY, MARKERS, legend_below, raster
from hwnn.spec import DeltaEncoder, Layer, Lif, Network, Spiking, code_limits
from hwnn.spec.network import spliced
from hwnn.spec.spiking import Encoder

_MAX_PICTURES = 16
_TRACED_NEURONS = 3
# The steps that are drawn, and the values of all layers in the answers whose work is counted.
_MAX_STEPS = 1000
_MAX_COUNTED_VALUES = 2**27
# With no data: the steps that are made up, and the share of inputs that spike in each.
_RANDOM_STEPS = 100
_RANDOM_DENSITY = 0.1


def random_spikes(network: Network, count: int, seed: int) -> Array:
    """So many frames in which a few inputs are not zero, as in a spiking network's usual data."""
    rng = np.random.default_rng(seed)
    low, high = code_limits(network.input_formats)
    frames = np.zeros((count * network.hop, network.inputs), np.int64)
    # An encoder makes its own input sparse.
    density = min(_RANDOM_DENSITY, max(16 / network.inputs, 0.01)) if takes_recordings(network) else 0.5
    steps, inputs = np.nonzero(rng.random(frames.shape, np.float32) < density)
    frames[steps, inputs] = rng.integers(np.where(low[inputs], low[inputs], 1), high[inputs] + 1)
    return frames.reshape(count, -1)


@dataclass(frozen=True)
class SpikingRun:
    """Some answers of a spiking network.

    Attributes
    ----------
    network : Network
        It has the composition of each `Spiking` layer in place of that.
    numbers : sequence of int
        For each of its layers, the number by which the user knows it.
    frames, starts : ndarray
        The input codes, and the rows at which the network starts from rest.
    source : str
        Where those are from, in words.
    """

    network: Network
    numbers: Sequence[int]
    frames: Array
    starts: NDArray[np.intp]
    source: str

    @classmethod
    def of(cls, network: Network, scored: ScoredRows | None, seed: int) -> "SpikingRun | None":
        """The run on the first `scored` rows, or on random ones; or None if nothing in `network` spikes."""
        numbers = list(range(len(network.layers)))
        # A composition may be too large, or lie within a loop or a skip connection.
        with suppress(HwnnError):
            chains: dict[int, Any] = {
                index: each.composition
                for index, each in enumerate(network.layers)
                if isinstance(each, Spiking)
            }
            if chains:
                network = replace(network, layers=spliced(network.layers, chains), learning=None)
                numbers = [number for number in numbers for _ in chains.get(number, [number])]
        if not network.is_spiking:
            return None
        if scored is None:
            frames = random_spikes(network, max(_RANDOM_STEPS // max(network.vector_counts), 3), seed)
            return cls(network, numbers, frames, np.zeros(1, np.intp), "random inputs, as there is no data")
        count = max(_MAX_COUNTED_VALUES // network.values_per_answer, 1)
        return cls(network, numbers, scored.inputs[:count], scored.starts[scored.starts < count], "the data")

    @cached_property
    def activity(self) -> Activity:
        return count_activity(self.network, self.frames, self.starts)

    @property
    def spiking_tensors(self) -> list[int]:
        """The indices of the tensors that are spikes."""
        return _spiking_tensors(self.network)

    @property
    def spikes(self) -> NDArray[np.int64]:
        """The spikes of each answer, those of the inputs included."""
        return np.asarray(self.activity.events[:, self.spiking_tensors].sum(axis=1))

    @property
    def operations(self) -> NDArray[np.int64]:
        """The synaptic operations of each answer."""
        return np.asarray(self.activity.synaptic_operations.sum(axis=1))


def _gives_spikes(layer: Layer) -> bool:
    return layer.fires if isinstance(layer, Lif) else isinstance(layer, Encoder | DeltaEncoder)


def _spiking_tensors(network: Network) -> list[int]:
    layers = [index + 1 for index, layer in enumerate(network.layers) if _gives_spikes(layer)]
    has_encoder = any(isinstance(layer, Encoder | DeltaEncoder) for layer in network.layers)
    return layers if has_encoder else [0, *layers]


def spikes_section(run: SpikingRun) -> Section:
    """Rasters and membrane traces of the first sample."""
    network = run.network
    answers = 1
    if network.memory_depth:
        answers = min(*run.starts[1:2], len(run.frames), max(_MAX_STEPS // max(network.vector_counts), 1))
    record = SpikeRecord.of(network, run.frames[:answers])
    pictures = list(islice(spike_pictures(record, run.numbers), _MAX_PICTURES))
    text = f"The exact model from rest, on the first sample of {run.source}."
    if any(len(tensor.shape) > 1 for tensor in network.tensors):
        text += " Feature maps are numbered in row-major order."
    if len(pictures) == _MAX_PICTURES:
        text += " Later layers may not be drawn; hwnn.record_spikes gives them all."
    return Section("Spikes", text, pictures)


def spike_pictures(record: SpikeRecord, numbers: Sequence[int]) -> Iterator[Picture]:
    """A raster of each tensor of spikes, and the potentials of each `Lif` layer, under these `numbers`."""
    network = record.network
    tensors = _spiking_tensors(network)
    if 0 in tensors:
        yield _raster_picture(record.inputs, "Inputs", "Input")
    for index, layer in enumerate(network.layers):
        title = f"Layer {numbers[index]}"
        if index + 1 in tensors:
            noun = "Neuron" if isinstance(layer, Lif) else "Input"
            yield _raster_picture(record.outputs[index], f"{title}: {layer.kind}, spikes", noun)
        if isinstance(layer, Lif):
            yield _potentials_picture(record, index, layer, f"{title}: lif, membrane potentials")


def _raster_picture(values: Array, title: str, noun: str) -> Picture:
    spikes = values.reshape(len(values), -1)
    figure, axes = card(2.6)
    raster(axes, spikes)
    axes.set(ylabel=noun)
    caption = f"{counted(int(np.count_nonzero(spikes)), 'spike')} in {counted(len(spikes), 'step')}."
    if spikes.shape[1] > 1:
        caption += f" {spikes.any(axis=0).sum():,} of {spikes.shape[1]:,} {noun.lower()}s spike."
    if (spikes < 0).any():
        caption += " Negative ones are orange."
    if not np.isin(spikes, (-1, 0, 1)).all():
        caption += " Any value but zero counts as one."
    return Picture.of(figure, title, caption)


def _potentials_picture(record: SpikeRecord, index: int, layer: Lif, title: str) -> Picture:
    potentials = record.potentials[index].reshape(len(record.potentials[index]), -1)
    outputs = record.outputs[index].reshape(potentials.shape)
    neurons = _traced_neurons(potentials, outputs if layer.fires else np.zeros_like(outputs))
    thresholds = layer.codes(record.network.tensors[index]).threshold[neurons] * layer.potential_q.step
    figure, axes = card(2.6)
    for neuron, threshold, colour, marker in zip(neurons, thresholds, COLOURS, MARKERS, strict=False):
        axes.plot(potentials[:, neuron], color=colour, linewidth=1, label=f"neuron {neuron}")
        if layer.fires:
            fired = np.flatnonzero(outputs[:, neuron])
            axes.plot(fired, potentials[fired, neuron], marker, color=colour, markersize=3)
            axes.axhline(threshold, color=colour if np.ptp(thresholds) else GREY, ls=DASHES[1], linewidth=0.8)
        if len(potentials) == 1:
            axes.plot(0, potentials[0, neuron], "_", color=colour)
    _whole_steps(axes)
    axes.set(xlabel="Step", ylabel="Potential")
    legend_below(figure, _TRACED_NEURONS)
    caption = "The neurons that end highest. They never fire."
    if layer.fires:
        caption = "Before each reset, for the most active neuron and some less so. Marks are spikes."
        caption += f" The threshold is dashed{', before adaptation' if layer.adaptation else ''}."
    return Picture.of(figure, title, caption)


def _traced_neurons(potentials: Array, spikes: Array) -> list[int]:
    """A spread of the neurons that fire, from the most active; or else those that end highest."""
    counts = spikes.sum(axis=0)
    ranked = np.lexsort((-potentials[-1], -counts))
    spread = max(np.count_nonzero(counts) // _TRACED_NEURONS, 1)
    return list(ranked[::spread][:_TRACED_NEURONS].tolist())


def _whole_steps(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))


def mean_text(counts: ArrayLike) -> str:
    """A mean of counts, with a fraction only if it is small."""
    mean = float(np.mean(np.asarray(counts)))
    return f"{mean:,.0f}" if mean >= 100 else f"{mean:.3g}"


def activity_section(run: SpikingRun, cycles: NDArray[np.int64]) -> Section:
    """Spikes and synaptic operations per answer, by layer, and the `cycles` of the first answers."""
    network = run.network
    events, operations = run.activity
    rows: list[list[str | float]] = []
    for tensor, count in enumerate(network.vector_counts):
        name = f"{run.numbers[tensor - 1]}: {network.layers[tensor - 1].kind}" if tensor else "inputs"
        if tensor in run.spiking_tensors:
            share = float(events[:, tensor].mean() / (count * network.tensors[tensor].size))
            rows.append([name, mean_text(events[:, tensor]), "", f"{share:.2%}"])
        elif tensor and network.layers[tensor - 1].weight_count:
            products = network.layers[tensor - 1].multiplications(*network.operands(tensor - 1))
            share = float(operations[:, tensor - 1].mean() / max(count * products, 1))
            rows.append([name, "", mean_text(operations[:, tensor - 1]), f"{share:.2%}" if products else ""])
    rows.append(["Total", mean_text(run.spikes), mean_text(run.operations), ""])
    grid = Grid(["Layer", "Spikes", "Synaptic operations", "Share of the most possible"], rows)
    text = (
        f"Means per answer, over {counted(len(run.frames), 'answer')} to {run.source}. "
        "A synaptic operation is an input that is not zero, times a weight that is not."
    )
    if max(network.vector_counts) == 1:
        text += " This network answers at every time step."
    if not len(cycles):
        return Section("Activity", text, grids=[grid])
    text += f" In simulation with no stall, an answer takes {mean_text(cycles)} cycles"
    if not np.ptp(cycles):
        return Section("Activity", f"{text}.", grids=[grid])
    text += f" on average, and from {cycles.min():,} to {cycles.max():,}, over the first {len(cycles):,}."
    figure, axes = card()
    axes.scatter(run.operations[: len(cycles)], cycles, 12, COLOURS[0], linewidths=0, rasterized=True)
    axes.update_datalim([(0, 0)])
    axes.set(xlabel="Synaptic operations", ylabel="Cycles", xlim=(0, None), ylim=(0, None))
    for axis in axes.xaxis, axes.yaxis:
        axis.set(major_locator=MaxNLocator(4, integer=True), major_formatter="{x:,.0f}")
    axes.grid(alpha=0.3)
    caption = "A dot is an answer, timed from its first beat in to its last beat out."
    return Section("Activity", text, [Picture.of(figure, "Cycles against work", caption)], [grid])
