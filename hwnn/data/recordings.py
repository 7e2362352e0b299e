"""Recordings as time steps: arrays as they are, and events counted per step and address."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwnn.data.notes import note
from hwnn.data.table import DataTable, Field
from hwnn.errors import HwnnError
from hwnn.limits import MAX_ARRAY_BYTES, MAX_ELEMENTS, MAX_SPIKING_STEPS

_AXES = ("y", "x", "p")
# Steps beyond this are all alike too late, and times a step's size it still fits 63 bits.
_MAX_STEP = 2**40
# With no number of steps given, a start is late after so many steps, and so many times the longest recording.
_MIN_LATE_START = 256
_LATE_START_PER_DURATION = 16


class EventCounts(NamedTuple):
    """One recording in sparse form: the rising `indices` of its non-zero elements, and their `counts`."""

    indices: NDArray[np.int64]
    counts: NDArray[Any]


@dataclass(frozen=True, eq=False)
class Recordings:
    """Sequences of time steps, which become dense only a few at a time. `len()` gives their number.

    Attributes
    ----------
    shape : tuple of int
        That of one step.
    lengths : ndarray of int64
        The steps of each recording. One of events ends with its last event.
    dtype : dtype
        That of the arrays, or the narrowest that holds every count of events.
    bin : float or None
        For events, the length of a step in their own unit of time.
    """

    shape: tuple[int, ...]
    lengths: NDArray[np.int64]
    dtype: np.dtype[Any]
    bin: float | None
    _each: Sequence[NDArray[Any] | EventCounts]

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, rows: Sequence[int] | NDArray[np.intp], steps: int) -> NDArray[Any]:
        """These recordings, cut or padded with zeros, as an array of (rows, steps, *shape)."""
        size = math.prod(self.shape)
        if len(rows) * steps * size * self.dtype.itemsize > MAX_ARRAY_BYTES:
            remedy = "a longer --bin, in the unit of t" if self.bin else "shorter recordings"
            raise HwnnError(
                f"{steps:,} steps of {size:,} inputs take over {MAX_ARRAY_BYTES >> 30} GiB; give {remedy}"
            )
        block = np.zeros((len(rows), steps * size), self.dtype)
        for values, row in zip(block, rows, strict=True):
            recording = self._each[row]
            if isinstance(recording, EventCounts):
                kept = recording.indices.searchsorted(len(values))
                values[recording.indices[:kept]] = recording.counts[:kept]
            else:
                values[: recording.size] = recording[:steps].ravel()
        return block.reshape(len(rows), steps, *self.shape)

    def distinct_values(self, rows: Iterable[int]) -> NDArray[np.float64]:
        """The values of these recordings that are not zero, in rising order."""
        recordings = (self._each[row] for row in rows)
        parts = [np.unique(each.counts if isinstance(each, EventCounts) else each) for each in recordings]
        values = np.unique(np.concatenate(parts)).astype(float)
        return np.asarray(values[values != 0])

    def cut_off(self, steps: int) -> tuple[int, int]:
        """How many events, or values that are not zero, come after so many `steps`; and how many in all."""
        late = 0
        total = 0
        for recording in self._each:
            if isinstance(recording, EventCounts):
                late += int(recording.counts[recording.indices >= steps * math.prod(self.shape)].sum())
                total += int(recording.counts.sum())
            else:
                late += int(np.count_nonzero(recording[steps:]))
                total += int(np.count_nonzero(recording))
        return late, total

    def note_lengths(self, steps: int) -> None:
        """Note what `take` does to the recordings that do not have so many `steps`."""
        shorter = int((self.lengths < steps).sum())
        longer = int((self.lengths > steps).sum())
        if shorter and self.bin is None:
            note(f"{shorter:,} of {len(self):,} recordings have under {steps:,} steps; zeros follow them.")
        if longer:
            late, total = self.cut_off(steps)
            note(
                f"{longer:,} of {len(self):,} recordings have over {steps:,} steps, so {late:,} of "
                f"{total:,} {'events' if self.bin else 'non-zero values'} were cut off."
            )
        end = steps * math.prod(self.shape)
        emptied = sum(
            isinstance(each, EventCounts) and (each.indices[:1] >= end).any() for each in self._each
        )
        if emptied:
            note(f"{emptied:,} of them start after the last step, and so are left with no events.")


def checked_bin(bin: object) -> float:
    """A user's length of a time step."""
    if isinstance(bin, bool) or not isinstance(bin, Real) or not 0 < float(bin) < math.inf:
        raise HwnnError(f"--bin is {bin!r:.40}; give a time above 0, in the unit of the events' t")
    return float(bin)


def recordings_of(
    table: DataTable, bin: float | None = None, shape: Sequence[int] | None = None, steps: int | None = None
) -> Recordings:
    """The recordings that are the rows of `table`: events, or an array of (recordings, steps, inputs...).

    Parameters
    ----------
    table : DataTable
        As `read` gives it with `spikes=True`.
    bin : float, optional
        The length of a time step, which events need.
    shape : sequence of int, optional
        The shape of a step. For events it is by default the smallest (y, x, p) that holds them, without the
        axes that they lack.
    steps : int, optional
        How many steps will be used. If at least half of the recordings of events begin after those, their
        times are a clock's, and each is counted from its first event. By default it is 16 times the longest
        recording's own duration, within 256 to 4,096.
    """
    if table.has_events:
        if bin is None:
            raise HwnnError(
                "events need the length of a time step; give --bin, in the unit of their t "
                "(1000 makes steps of 1 ms from microseconds)"
            )
        return _counted(table, checked_bin(bin), shape, steps)
    arrays: Any = table.recordings or table.samples()
    given = arrays[0].shape[1:] or (1,)
    _check_shape(given, shape or given)
    for row, array in enumerate(arrays):
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            step = np.argwhere(~np.isfinite(array))[0, 0]
            raise HwnnError(f"recording {row}, step {step}: a value is not a finite number; replace it")
    dtype = np.result_type(np.uint8 if arrays[0].dtype == bool else arrays[0], *{a.dtype for a in arrays})
    return Recordings(tuple(shape or given), np.array([len(array) for array in arrays]), dtype, None, arrays)


def _check_shape(given: Sequence[int], wanted: Sequence[int]) -> None:
    """Refuse steps of another size, and those that flattening would put into the wrong order."""
    axes = [[size for size in shape if size > 1] for shape in (given, wanted)]
    if math.prod(given) != math.prod(wanted) or (min(map(len, axes)) > 1 and axes[0] != axes[1]):
        raise HwnnError(
            f"each time step has the shape {list(given)}, but the network takes {list(wanted)}; "
            "give an array of (recordings, steps, inputs...), with channels last"
        )
    if len(axes[0]) == 1 and _interleaves_channels(wanted):
        first = ", ".join(map(str, (wanted[-1], *wanted[:-1])))
        raise HwnnError(
            f"each time step is flat, so its order is unknown, and the network takes {list(wanted)}; reshape "
            "the steps to that. If they have channels first, as Tonic's frames do, give "
            f"np.moveaxis(x.reshape(len(x), -1, {first}), 2, -1)"
        )


def _interleaves_channels(shape: Sequence[int]) -> bool:
    """Whether the elements of this `shape` would have another order with its channels first."""
    return 1 < shape[-1] < math.prod(shape)


def note_flat_rows(shape: Sequence[int]) -> None:
    """Note how flat rows fill the input `shape` of a network from NIR, if its graph had another order."""
    if _interleaves_channels(shape):
        note(f"Each row is read as {list(shape)}, with channels last, though the NIR graph has them first.")


def _counted(table: DataTable, bin: float, shape: Sequence[int] | None, steps: int | None) -> Recordings:
    fields = table.recordings[0].dtype.names or ()
    heard = [events for events in table.recordings if len(events)]
    highest = {
        key: max((int(each[key].max()) for each in heard), default=0) for key in _AXES if key in fields
    }
    # A sensor with one channel often marks all of its events with a polarity of 1.
    is_unipolar = "p" in fields and all(events["p"].min() == highest["p"] for events in heard)
    shape = tuple(shape or _smallest_shape(highest))
    extents = _extents(shape, highest)
    if is_unipolar and extents["p"] == 1:
        del highest["p"]
    for key, index in highest.items():
        if index >= extents[key]:
            raise _outside_error(table.fields[0], table.recordings, key, extents[key], shape)

    is_clock = _has_clock_times(table, bin, steps)
    if is_clock:
        note("The events' times do not start near 0, so each recording starts at its first event.")
    size = math.prod(shape)
    sparse = []
    for events in table.recordings:
        indices = _steps(events["t"], bin, is_clock)
        for key in _AXES:
            indices *= extents[key]
            if key in highest:
                indices += events[key].astype(np.int64)
        indices, counts = np.unique(indices, return_counts=True)
        sparse.append(EventCounts(indices, counts.astype(np.min_scalar_type(counts.max(initial=0)))))
    lengths = np.array([each.indices.max(initial=0) // size + 1 for each in sparse])
    return Recordings(shape, lengths, np.result_type(*{each.counts.dtype for each in sparse}), bin, sparse)


def _has_clock_times(table: DataTable, bin: float, steps: int | None) -> bool:
    """Whether the events' times are a clock's, and do not count from their recordings' starts.

    Raises `HwnnError` if only a few recordings have such times.
    """
    rows = np.flatnonzero([len(events) for events in table.recordings])
    starts = np.array([table.recordings[row]["t"].min() for row in rows], float)
    ends = np.array([table.recordings[row]["t"].max() for row in rows], float)
    limit = (steps or MAX_SPIKING_STEPS) * bin
    if steps is None:
        duration = float((ends - starts).max(initial=0))
        limit = min(limit, max(_LATE_START_PER_DURATION * duration, _MIN_LATE_START * bin))
    is_late = starts >= limit
    if not is_late.any():
        return False
    if is_late.mean() >= 1 / 2:
        return True
    # A late start within the others' span is just that of a sparse recording.
    is_apart = is_late & (starts > ends[~is_late].max())
    if is_apart.any():
        row = int(rows[is_apart.argmax()])
        raise HwnnError(
            f"{is_apart.sum():,} of {len(table):,} recordings start after the last step, and after the "
            f"others have ended, as sample {table.fields[0].cell(row)} does at "
            f"t = {table.recordings[row]['t'].min()}; subtract each recording's start from its t"
        )
    return False


def _smallest_shape(highest: dict[str, int]) -> tuple[int, ...]:
    extents = {key: index + 1 for key, index in highest.items()}
    if "y" in extents:
        extents.setdefault("p", 1)
    if math.prod(extents.values()) > MAX_ELEMENTS:
        sizes = ", ".join(f"{key} up to {index:,}" for key, index in highest.items())
        raise HwnnError(
            f"events with {sizes} need over {MAX_ELEMENTS:,} inputs; crop them, or divide x and y"
        )
    return tuple(extents.values())


def _extents(shape: tuple[int, ...], highest: dict[str, int]) -> dict[str, int]:
    """The size of each of y, x and p, for events with these fields and a step of this `shape`."""
    has_rows = highest.get("y", 0) > 0
    # Events that all lie in row 0 do not show that there are rows, but more than two columns do.
    is_image = has_rows or ("y" in highest and shape[-1] > 2)
    axes = {1: "x", 2: "yx" if is_image else "xp", 3: "yxp"}.get(len(shape))
    if axes is None or (has_rows and "y" not in axes):
        raise HwnnError(
            f"events fill a step of the shape (y, x, p), but the network takes {list(shape)}; "
            "make it again with the events as --data, or give an array of (recordings, steps, inputs...) in "
            "its own order"
        )
    extents = dict.fromkeys(_AXES, 1) | dict(zip(axes, shape, strict=True))
    for key, extent in extents.items():
        if extent > 1 and key not in highest:
            raise HwnnError(f"the events have no field {key}, but the network takes {list(shape)}; add it")
    return extents


def _outside_error(
    names: Field, recordings: Sequence[NDArray[Any]], key: str, extent: int, shape: tuple[int, ...]
) -> HwnnError:
    counts = np.array([(events[key] >= extent).sum() for events in recordings])
    row = int(np.flatnonzero(counts)[0])
    event = recordings[row][recordings[row][key] >= extent][0]
    remedy = "leave out p to merge the polarities" if key == "p" and extent == 1 else "crop or remove them"
    return HwnnError(
        f"sample {names.cell(row)}, t = {event['t']}: {key} is {event[key]}, but the network's input of "
        f"{list(shape)} has {key} from 0 to {extent - 1}; {counts.sum():,} event(s) lie outside it, "
        f"so {remedy}"
    )


def _steps(times: NDArray[Any], bin: float, is_clock: bool) -> NDArray[np.int64]:
    """Each time's step, from 0 or from the earliest. A time on a boundary is in the later step."""
    elapsed = times - times.min() if is_clock and len(times) else times
    if times.dtype.kind != "f" and bin.is_integer() and bin < 2**63:
        steps = elapsed.astype(np.uint64) // np.uint64(bin)
    else:
        # In floating point, 0.003 / 0.001 is just below 3. Allow for the rounding of the times and the bin.
        stored = np.spacing(times).astype(float) if times.dtype.kind == "f" else 0
        with np.errstate(over="ignore"):
            steps = np.floor((elapsed.astype(float) + np.minimum(stored, bin / 4)) / bin * (1 + 2**-50))
    return np.asarray(np.minimum(steps, _MAX_STEP), np.int64)
