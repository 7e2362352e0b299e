"""What a spiking network does inside: its spikes and potentials, and the work that they cause."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn._util.notebook import Illustrated
from hwnn.data import Data, DataTable
from hwnn.errors import HwnnError, at
from hwnn.model.encoding import encode_block, encode_frames, match_fields, read_for
from hwnn.model.network import Model
from hwnn.model.recordings import RecordingBlock, answer_counts, recordings_for
from hwnn.model.rounding import Array, to_values
from hwnn.model.sliding import FilterModel
from hwnn.model.spiking import LifModel
from hwnn.spec import Network, check_network
from hwnn.spec.base import whole

# The values of all tensors that are traced at once.
_BLOCK_VALUES = 2**23


class Activity(NamedTuple):
    """The work of each answer, in a row for each.

    Attributes
    ----------
    events : ndarray of int64, shape (answers, tensors)
        The values that are not zero, such as spikes, in each of `Network.tensors` over all of its steps.
    synaptic_operations : ndarray of int64, shape (answers, layers)
        For each layer, how often such a value meets a weight that is not zero.
    """

    events: NDArray[np.int64]
    synaptic_operations: NDArray[np.int64]


def count_activity(network: Network, frames: Array, starts: ArrayLike = (0,)) -> Activity:
    """Count the events and synaptic operations for `frames` of input codes, as `encode_data` gives them.

    The network starts from rest at each of the rows `starts`.
    """
    model = Model(network)
    fan_outs = [_fan_out(model, index) for index in range(len(network.layers))]
    events = np.zeros((len(frames), len(network.tensors)), np.int64)
    operations = np.zeros((len(frames), len(network.layers)), np.int64)
    block_frames = max(_BLOCK_VALUES // network.values_per_answer, 1)
    cuts = np.asarray(starts) if model.state_size else range(0, len(frames), block_frames)
    for start, stop in pairwise([*cuts, len(frames)]):
        block = frames[start:stop]
        traced = [block, *model.trace_vectors(block)]
        counts = [
            (codes != 0).reshape(len(block), -1, tensor.size).sum(axis=1, dtype=np.int32)
            for codes, tensor in zip(traced, network.tensors, strict=True)
        ]
        events[start:stop] = np.column_stack([each.sum(axis=1) for each in counts])
        for index, fan_out in enumerate(fan_outs):
            if fan_out is not None:
                operations[start:stop, index] = counts[network.sources[index][0]] @ fan_out
    return Activity(events, operations)


def _fan_out(model: Model, index: int) -> NDArray[np.int64] | None:
    """For each input of a layer that has weights, how many it meets that are not zero."""
    network = model.network
    weights = network.layers[index].parameters.get("weights")
    if weights is None:
        return None
    is_synapse = weights.codes != 0
    filters = model.layers[index]
    if not isinstance(filters, FilterModel):
        return np.asarray(is_synapse.sum(axis=0))
    outputs = np.arange(network.tensors[index + 1].size)
    inputs = filters.inputs_of(outputs)[is_synapse[outputs % len(is_synapse)]]
    size = network.operands(index)[0].size
    return np.bincount(inputs, minlength=size)[:size]


@dataclass(frozen=True, eq=False)
class SpikeRecord(Illustrated):
    """What each layer of a spiking network did for one sample, as real values with a row per time step.

    Jupyter shows its rasters and membrane traces.

    Attributes
    ----------
    network : Network
    inputs : ndarray, shape (steps, *shape)
    outputs : tuple of ndarray, each of shape (steps, *shape)
        For each layer: the spikes of neurons and encoders, the sums of synapses, and so on. A layer after a
        read-out has a row per answer.
    potentials : dict of int to ndarray
        For the index of each `Lif` layer, its membrane potentials in each step, before any reset.
    """

    network: Network
    inputs: NDArray[np.float64] = field(repr=False)
    outputs: tuple[NDArray[np.float64], ...] = field(repr=False)
    potentials: dict[int, NDArray[np.float64]] = field(repr=False)

    def __str__(self) -> str:
        steps = max(map(len, (self.inputs, *self.outputs)))
        return f"The spikes and potentials of {self.network.name}, over {steps:,} step(s)"

    @classmethod
    def of(cls, network: Network, frames: Array) -> "SpikeRecord":
        """Run the exact model on a sequence of `frames` of input codes, from rest."""
        model = Model(network)
        codes = [frames.reshape(-1, network.inputs), *model.trace_vectors(frames)]
        inputs, *outputs = (
            to_values(each, tensor.formats).astype(float, copy=False).reshape(-1, *tensor.shape)
            for each, tensor in zip(codes, network.tensors, strict=True)
        )
        potentials = {}
        for index, neurons in enumerate(model.layers):
            if isinstance(neurons, LifModel):
                values = neurons.potentials(codes[index], network.periods[index])
                potentials[index] = values.reshape(outputs[index].shape)
        return cls(network, inputs, tuple(outputs), potentials)


def record_spikes(network: Network, data: Data, sample: int = 0, *, bin: float | None = None) -> SpikeRecord:
    """Run the exact model on one sample from rest, and keep every layer's spikes and potentials.

    Parameters
    ----------
    network : Network
        It has `Lif` layers, an encoder or a read-out.
    data : path, array, data frame, mapping or (x, y)
        Raw data, as for `predict`.
    sample : int, default 0
        The index of the recording, or of the answer. A table of steps with no read-out is one sample.
    bin : float, optional
        The length of a time step, if `data` is events. By default it is the network's.

    Returns
    -------
    SpikeRecord
    """
    check_network(network)
    if not network.is_spiking:
        raise HwnnError(f"{network.name} has no lif layer, encoder or read-out; use predict for its answers")
    table = read_for(network, data, bin=bin)
    with at(table.source):
        frames = _frames_of_sample(network, table, sample)
    return SpikeRecord.of(network, frames)


def _frames_of_sample(network: Network, table: DataTable, sample: int) -> Array:
    if table.recordings:
        recordings = recordings_for(network, table)
        row = whole("sample", sample, 0, len(recordings) - 1)
        steps = recordings.take([row], int(answer_counts(network, recordings)[row]) * network.hop)
        block = RecordingBlock(steps.reshape(-1, network.inputs), np.zeros(1, np.intp))
        return encode_block(network, block)[0]
    frames = encode_frames(network, match_fields(network, table, None)[0])[0]
    samples = frames[None] if network.memory_depth else frames[:, None]
    return np.asarray(samples[whole("sample", sample, 0, len(samples) - 1)])
