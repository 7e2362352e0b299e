"""The recordings on which an import is checked: the user's, or synthetic ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.convert.nir.graph import NirGraph
from hwnn.convert.nir.sensor import with_event_axes
from hwnn.data import DataTable, Recordings, note, recordings_of
from hwnn.data.arrays import numbered_recordings
from hwnn.data.recordings import note_flat_rows
from hwnn.errors import HwnnError

# A check covers at least about this many updates of a neuron, if that takes no more than `_MAX_SYNTHETIC`.
_MIN_UPDATES = 2**19
_MIN_SYNTHETIC = 4
_MAX_SYNTHETIC = 64
# The lowest and the highest share of steps in which a synthetic input spikes.
_RATES = 0.01, 0.5
# The values of one node in a batch: few enough to stay in the processor's cache.
_BATCH_VALUES = 2**16

# Recordings of equal length, as (recordings, steps, inputs), with each step as the network takes it.
Batch = NDArray[Any]


@dataclass(frozen=True, eq=False)
class GraphData:
    """A user's `recordings` for a `graph`, whose input may have gained their axes.

    If they `are_held`, each has one step, such as an image, which is the input in every step.
    """

    graph: NirGraph
    table: DataTable
    recordings: Recordings
    are_held: bool = False

    @property
    def training_count(self) -> int:
        """How many recordings come before the test's."""
        return self.table.test_start or len(self.recordings)

    def batches(self, rows: NDArray[np.intp], steps: int) -> list[Batch]:
        """These recordings, cut or padded to so many `steps`."""
        batches = []
        for part in np.array_split(rows, math.ceil(len(rows) / _batch_size(self.graph))):
            taken = self.recordings.take(part, 1 if self.are_held else steps)
            vectors = taken.reshape(*taken.shape[:2], -1)
            batches.append(np.broadcast_to(vectors, (len(part), steps, vectors.shape[2])))
        return batches


def network_shape(graph: NirGraph) -> tuple[int, ...]:
    """The shape of the graph's input, with any channels last."""
    shape = graph.input_shape
    return (*shape[1:], shape[0]) if graph.input_has_channels else shape


def graph_data(graph: NirGraph, table: DataTable, bin: float | None, steps: int | None) -> GraphData:
    """Read `table` as recordings of the graph's input. `bin` and `steps` are as for `recordings_of`.

    Rows that are single inputs are held if they have labels. Otherwise those that are not the test's are the
    steps of one recording.
    """
    if table.has_events:
        graph = with_event_axes(graph, table, bin)
        return GraphData(graph, table, recordings_of(table, bin, network_shape(graph), steps))
    size = math.prod(graph.input_shape)
    rows: Any = table.recordings or table.samples()
    are_single = all(row.size == size for row in rows)
    if are_single and len(_squeezed(rows[0].shape)) < 2 and graph.input_has_channels:
        note_flat_rows(network_shape(graph))
        rows = np.reshape(rows, (-1, *network_shape(graph)))
    if are_single and table.labels:
        table = numbered_recordings(table, tuple(row[None] for row in rows))
    elif are_single:
        sequence = np.asarray(rows[: table.test_start])
        table = numbered_recordings(DataTable(table.source, table.fields), (sequence,))
    elif (table.recordings or rows.ndim > 2) and rows[0][0].size == size:
        table = numbered_recordings(table, tuple(rows))
    else:
        raise HwnnError(
            f"the graph takes {size:,} input(s) in each time step; give events, an array x of "
            "(recordings, steps, inputs...), or a table of just those columns and any --label"
        )
    if _squeezed(network_shape(graph)) != _squeezed(graph.input_shape):
        table = _channels_last(table, graph)
    recordings = recordings_of(table, None, network_shape(graph))
    return GraphData(graph, table, recordings, are_held=are_single and bool(table.labels))


def _channels_last(table: DataTable, graph: NirGraph) -> DataTable:
    if _squeezed(table.recordings[0].shape[1:]) != _squeezed(graph.input_shape):
        return table
    note("The data has its channels first, as the graph does; transpose it for other commands.")
    shaped = (each.reshape(len(each), *graph.input_shape) for each in table.recordings)
    return replace(table, recordings=tuple(np.moveaxis(each, 1, -1) for each in shaped))


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size > 1]


def synthetic_batches(
    graph: NirGraph, steps: int, low: float, high: float, step: float, rng: np.random.Generator
) -> list[Batch]:
    """Random spike trains, of a different rate in each recording.

    A spike's value is from `low` to `high`, and is a multiple of `step`.
    """
    count = max(_wanted(graph, steps), _MIN_SYNTHETIC)
    shape = count, steps, math.prod(graph.input_shape)
    rates = np.geomspace(*_RATES, count)[:, None, None] * rng.uniform(0, 2, (count, 1, shape[2]))
    heights = 1 if (low, high, step) == (0, 1, 1) else rng.uniform(low, high, shape)
    trains = np.where(rng.random(shape) < rates, heights, min(max(low, 0), high))
    return _batched(graph, np.rint(trains / step) * step)


def shuffled_batches(graph: NirGraph, batches: Sequence[Batch], rng: np.random.Generator) -> list[Batch]:
    """Further recordings, if `batches` are too few for a check, made by shuffling the steps of theirs."""
    count = _wanted(graph, batches[0].shape[1]) - sum(map(len, batches))
    if count <= 0:
        return []
    given = np.concatenate(batches)
    return _batched(graph, np.stack([rng.permutation(given[index % len(given)]) for index in range(count)]))


def step_size(graph: NirGraph) -> int:
    """The inputs and neurons that a time step updates."""
    return math.prod(graph.input_shape) + sum(node.size for node in graph.populations)


def _wanted(graph: NirGraph, steps: int) -> int:
    return min(_MIN_UPDATES // (steps * step_size(graph)), _MAX_SYNTHETIC)


def _batch_size(graph: NirGraph) -> int:
    return min(max(_BATCH_VALUES // max(node.size for node in graph.nodes.values()), 1), 256)


def _batched(graph: NirGraph, recordings: Batch) -> list[Batch]:
    return np.array_split(recordings, math.ceil(len(recordings) / _batch_size(graph)))
