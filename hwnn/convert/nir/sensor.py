"""The sensor whose frames a graph with a flat input takes: Tonic's (p, y, x), flattened."""

import math
import re
from collections.abc import Sequence

import numpy as np

from hwnn.convert.nir.graph import NirGraph, with_input_channels
from hwnn.data import DataTable, note, recordings_of
from hwnn.errors import HwnnError

_MAX_LISTED = 6


def with_sensor_size(graph: NirGraph, sensor_size: str | Sequence[int]) -> NirGraph:
    """The graph with the axes of a user's `sensor_size`, which is (x, y, p) as in Tonic."""
    given = ",".join(map(str, np.asarray(sensor_size, object).ravel()))
    if not re.fullmatch(r"\d{1,9}(, ?\d{1,9}){2}", given):
        raise HwnnError(f"--sensor-size is {given!r:.40}; give columns, rows and polarities, such as 34,34,2")
    if not _is_flat(graph):
        raise HwnnError("--sensor-size is for a graph with one flat input; leave it out")
    shape = tuple(map(int, reversed(given.split(","))))
    (size,) = graph.input_shape
    if math.prod(shape) != size:
        raise HwnnError(
            f"--sensor-size {given} has {math.prod(shape):,} addresses, but the graph has {size:,} inputs; "
            "give the size that it was trained on"
        )
    return with_input_channels(graph, shape)


def with_event_axes(graph: NirGraph, table: DataTable, bin: float | None) -> NirGraph:
    """The graph with a flat input read as the one sensor that has that many addresses and holds the events.

    Events that need no axis but x leave it flat.
    """
    if not _is_flat(graph):
        return graph
    span = recordings_of(table, bin).shape
    (size,) = graph.input_shape
    if len(span) == 1:
        return graph
    if math.prod(span) != size:
        has_rows = len(span) == 3 and span[0] > 1
        polarities = _polarities(table)
        if not has_rows and len(polarities) < 2:
            return graph
        span = _only_sensor(span, size, polarities)
    note(
        "The graph's input is flat, so it is taken to list the addresses of a sensor of "
        f"{span[-2]:,} columns in the order p, y, x; --sensor-size gives another sensor."
    )
    return with_input_channels(graph, (span[-1], *span[:-1]))


def _is_flat(graph: NirGraph) -> bool:
    return len(graph.input_shape) == len(graph.inputs) == 1


def _polarities(table: DataTable) -> set[int]:
    """The values of p among the events, if they have that field."""
    if "p" not in (table.recordings[0].dtype.names or ()):
        return set()
    return {int(p) for events in table.recordings for p in np.unique(events["p"])}


def _only_sensor(span: tuple[int, ...], size: int, polarities: set[int]) -> tuple[int, ...]:
    """The (y, x, p) of `size` addresses that holds events of this `span`. Raises unless there is just one."""
    rows, columns, channels = (1, *span)[-3:]
    # Events of one polarity may come from a sensor that has one, or two.
    depths = {0: [1], 1: sorted({1, 2, channels})}.get(len(polarities), [channels])
    heights = range(rows, size // columns + 1) if rows > 1 else [1]
    sensors = [
        (height, size // (height * depth), depth)
        for depth in depths
        for height in heights
        if not size % (height * depth) and size // (height * depth) >= columns
    ]
    if len(sensors) == 1:
        return sensors[0]
    problem = f"the events span {list(span)} in (y, x, p), but the graph has {size:,} inputs in a row"
    if not sensors:
        raise HwnnError(f"{problem}; crop or scale them as in training, and leave out p if that merged it")
    choices = " or ".join(f"{x},{y},{p}" for y, x, p in sensors[:_MAX_LISTED])
    raise HwnnError(f"{problem}; give the columns, rows and polarities with --sensor-size, such as {choices}")
