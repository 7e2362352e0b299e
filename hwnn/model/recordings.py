"""From recordings of spikes to a spiking network's input codes, a block at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.data import DataTable, Recordings, note, recordings_of
from hwnn.errors import HwnnError
from hwnn.limits import MAX_ARRAY_BYTES, MAX_SPIKING_STEPS
from hwnn.spec import Network, Repeat
from hwnn.spec.spiking import Encoder

# The input values in a block of recordings.
_BLOCK_VALUES = 2**24
# If the network's own `bin` cuts off more than this share of the events, their unit of time is another.
_MAX_CUT_OFF = 0.99
# What an answer takes beside its codes, for its recording's name and number.
_BYTES_PER_ROW = 64


class RecordingBlock(NamedTuple):
    """Whole recordings end to end: their `vectors`, a row per step, and the frame at which each `starts`."""

    vectors: NDArray[Any]
    starts: NDArray[np.intp]


def takes_recordings(network: Network) -> bool:
    """Whether each input vector is a time step of a spiking network, as none is made into many steps."""
    return network.is_spiking and not any(isinstance(layer, Encoder | Repeat) for layer in network.layers)


def answers_once(network: Network) -> bool:
    """Whether a read-out returns the whole network to rest, so that each recording has one answer."""
    return network.is_multirate and not network.memory_depth


def is_stack(network: Network, shape: tuple[int, ...]) -> bool:
    """Whether an array of this `shape` is one of recordings for `network`, and not of single steps."""
    if not takes_recordings(network) or len(shape) < 3 or shape[1:] == network.input_shape:
        return False
    return int(np.prod(shape[2:])) == network.inputs or int(np.prod(shape[1:])) != network.inputs


def recordings_for(network: Network, table: DataTable) -> Recordings:
    """The recordings of `table` as time steps of `network`, with notes on what does not fit its read-out."""
    steps = network.hop if answers_once(network) else MAX_SPIKING_STEPS
    if table.has_events and network.dt is not None and len(network.tensors[0].shape) == 1:
        _check_addresses(network, table)
    recordings = recordings_of(table, table.bin or network.bin, network.tensors[0].shape, steps)
    if answers_once(network):
        if table.has_events and table.bin is None:
            _check_unit(network, recordings)
        recordings.note_lengths(steps)
        if not table.has_events and 1 < len(recordings) == steps and (recordings.lengths != steps).all():
            note(f"There are {steps:,} recordings, as many as steps. If time comes first, swap the two axes.")
        return recordings
    total = int(recordings.lengths.sum())
    if total * (network.outputs * 8 + _BYTES_PER_ROW) // network.hop > MAX_ARRAY_BYTES:
        remedy = "a longer --bin, in the unit of t" if table.has_events else "fewer"
        raise HwnnError(
            f"the answers to {total:,} steps take over {MAX_ARRAY_BYTES >> 30} GiB; give {remedy}"
        )
    if (recordings.lengths % network.hop).any() and not table.has_events:
        note(f"Zeros follow each recording, up to a multiple of {network.hop:,} steps.")
    return recordings


def _check_addresses(network: Network, table: DataTable) -> None:
    """Refuse events with rows or polarities for a flat input from NIR, whose order only an import knows."""
    fields = table.recordings[0].dtype.names or ()
    for key in sorted({"y", "p"} & set(fields)):
        if len({value for events in table.recordings for value in np.unique(events[key])}) > 1:
            raise HwnnError(
                f"the events differ in {key}, but {network.name} was imported with {network.inputs:,} inputs "
                "in a row; import it again with these events as --data, and --bin"
            )


def _check_unit(network: Network, recordings: Recordings) -> None:
    late, total = recordings.cut_off(network.hop)
    if late > _MAX_CUT_OFF * total:
        problem = f"{late:,} of the {total:,} events come after its last step"
    elif recordings.lengths.max() == 1 < network.hop < total:
        problem = f"all {total:,} events fall into the first of its {network.hop:,} steps"
    else:
        return
    raise HwnnError(f"{network.name} has a bin of {network.bin:g}, so {problem}; give --bin in the unit of t")


def answer_counts(network: Network, recordings: Recordings) -> NDArray[np.int64]:
    """How many answers each recording gets."""
    if answers_once(network):
        return np.ones(len(recordings), np.int64)
    return -(-recordings.lengths // network.hop)


def recording_blocks(network: Network, recordings: Recordings) -> Iterator[RecordingBlock]:
    """All recordings in order, each cut or padded to its `answer_counts`."""
    counts = answer_counts(network, recordings)
    frames = max(_BLOCK_VALUES // (network.hop * network.inputs), 1)
    ends = np.cumsum(counts)
    first = 0
    while first < len(recordings):
        stop = max(int(np.searchsorted(ends, ends[first] - counts[first] + frames, "right")), first + 1)
        own = counts[first:stop]
        if (own == own[0]).all():
            vectors = recordings.take(range(first, stop), int(own[0]) * network.hop)
        else:
            parts = [recordings.take([row], int(counts[row]) * network.hop)[0] for row in range(first, stop)]
            vectors = np.concatenate(parts)
        yield RecordingBlock(vectors.reshape(-1, network.inputs), np.cumsum(own) - own)
        first = stop
