"""From raw data to a network's input codes.

First the table's columns are matched to the network's, by name or by position. Then each is encoded: scaled
and rounded, with missing values imputed, or one-hot encoded.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, cast

import numpy as np
from msgspec import structs
from numpy.typing import DTypeLike, NDArray

from hwnn.data import AudioRequest, Data, DataTable, Field, Recordings, note, read
from hwnn.data.arrays import from_arrays, numbered_recordings
from hwnn.data.cells import is_number
from hwnn.data.events import HEADER_REMEDY, grouped_events, holds_events, with_expected_events
from hwnn.data.recordings import checked_bin, note_flat_rows
from hwnn.data.table import CELL_BREAK
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_ARRAY_BYTES
from hwnn.model.network import as_frames
from hwnn.model.recordings import (
    RecordingBlock,
    answer_counts,
    is_stack,
    recording_blocks,
    recordings_for,
    takes_recordings,
)
from hwnn.model.rounding import to_codes
from hwnn.spec import Audio, Column, Format, Label, Network, check_network

# The fields of the inputs, and those of the labels.
_Match = tuple[list[Field], list[Field]]
# One input's codes, and which of them were clamped, or None if none were.
_Encoded = tuple[NDArray[Any], NDArray[np.bool_] | None]

_MAX_NOTES = 10
# Arithmetic in float32, such as x / 255 * 255, can leave a whole number this far off.
_WHOLE_TOLERANCE = 1e-4


def read_for(network: Network, data: Data, *, keep_empty: bool = True, bin: float | None = None) -> DataTable:
    """The rows of `data` that a finished network is run on: the test rows, if it was split already."""
    return read_all_for(network, data, keep_empty=keep_empty, bin=bin).test_rows()


def read_all_for(
    network: Network, data: Data, *, keep_empty: bool = True, bin: float | None = None
) -> DataTable:
    """All rows of `data`. Those of empty cells stay by default, so that each answer has its row's index.

    Recordings of spikes have a row each. The table keeps `bin`, so it can be passed on in place of `data`.
    """
    check_network(network)
    columns = [column for column in network.data_columns if not column.ignore]
    is_flat = isinstance(data, list | tuple | np.ndarray) and len(data) > 0 and np.isscalar(data[0])
    if is_flat and len(columns) > 1 and not isinstance(cast(Any, data)[0], np.void):
        data = cast(Data, [data])  # One sample.
    words = [word for column in columns for word in column.categories or ()] + list(network.classes or ())
    names = [column.name for column in columns if column.name]
    spikes = takes_recordings(network)
    table = read(data, names, words, keep_empty=keep_empty, audio=_audio_request(network), spikes=spikes)
    with at(table.source):
        if spikes and network.bin and holds_events(table, is_expected=True):
            table = grouped_events(table)
        elif table.matrix is not None and is_stack(network, (len(table), *table.sample_shape)):
            _check_audio(network, table)
            table = numbered_recordings(table, tuple(table.samples()))
        if bin is not None:
            if not spikes:
                raise HwnnError(f"--bin is for events, which {network.name} does not take; leave it out")
            table = replace(with_expected_events(table, bin), bin=checked_bin(bin))
        if table.recordings:
            return table
        _check_audio(network, table)
        if _needs_streaming(network, table):
            return _as_stream(network, table)
        _check_sample_shape(network, table.sample_shape)
    return table


def with_bin(network: Network, data: Data | None, bin: float | None) -> Data | None:
    """`data` in a form that carries a user's `bin` to wherever it is encoded."""
    if bin is None:
        return data
    if data is None:
        raise HwnnError("--bin is for the events in --data; give those, or leave it out")
    return read_all_for(network, data, bin=bin)


def with_audio_of(network: Network, table: DataTable) -> Network:
    """`network` with the format of the WAV files that it was made from, if `table` came from any."""
    if table.audio is None or network.audio is not None:
        return network
    return structs.replace(network, audio=Audio(*table.audio))


def _audio_request(network: Network) -> AudioRequest:
    """What `network` expects of WAV files: its `audio`, and whatever follows from its inputs."""
    audio = network.audio
    shape = network.tensors[0].shape
    takes_stream = network.has_state or network.inputs <= 2
    channels = shape[-1] if takes_stream or len(shape) > 1 else 1
    if audio:
        channels = audio.channels
    samples = max(len(network.frame_formats) // channels, 1)
    clip = audio.clip if audio else None
    return AudioRequest(
        rate=audio.rate if audio else None,
        bits=audio.bits if audio else None,
        channels=channels,
        clip=clip if takes_stream else samples,
        hop=samples if takes_stream else None,
    )


def _check_audio(network: Network, table: DataTable) -> None:
    """Compare the formats, as a table that was read beforehand has not been brought to the network's."""
    if table.audio is None:
        return
    given = f"{table.audio.bits}-bit samples at {table.audio.rate:,} Hz"
    if network.audio is None:
        note(f"{network.name} states no sample rate. These are {given}; check that it was trained on such.")
    elif (table.audio.rate, table.audio.bits) != (network.audio.rate, network.audio.bits):
        raise HwnnError(
            f"it has {given}, but {network.name} takes {network.audio.bits}-bit ones at "
            f"{network.audio.rate:,} Hz; convert the files"
        )


def _needs_streaming(network: Network, table: DataTable) -> bool:
    """Whether the table has clips or sound, which a network with a window takes one vector at a time."""
    if table.matrix is None or not network.is_multirate or len(table.fields) == network.inputs:
        return False
    if table.audio or table.labels or len(table.sample_shape) > 1:
        return len(table.fields) > network.inputs or table.audio is not None
    # A plain array with one more column per output is a recording and its labels.
    spare = len(table.fields) - len(network.data_columns)
    return (
        not table.has_header and spare > len(network.data_labels) and not len(table.fields) % network.inputs
    )


def _as_stream(network: Network, table: DataTable) -> DataTable:
    """The table's rows end to end, with a row per input vector. A clip's last row has the clip's label.

    Of a table that is split, only the test rows are kept.
    """
    is_split = table.test_start is not None
    table = table.test_rows()
    assert table.matrix is not None
    if len(table.fields) < network.inputs:
        values = table.matrix.ravel()
        vectors = values[: len(values) - len(values) % network.inputs].reshape(-1, network.inputs)
        return replace(from_arrays(table.source, vectors), audio=table.audio)
    frame = len(network.frame_formats)
    channels = network.tensors[0].shape[-1]
    is_transposed = len(table.sample_shape) > 1 and channels not in (1, table.sample_shape[-1])
    if len(table.fields) % frame or is_transposed:
        raise HwnnError(
            f"each clip has the shape {list(table.sample_shape)}, but {network.name} answers once per "
            f"{frame // channels:,} samples of {channels} channel(s); give a multiple of that, channels last"
        )
    length = len(table.fields) // network.inputs
    stream = from_arrays(table.source, table.matrix.reshape(-1, network.inputs))
    lines = np.repeat(table.lines, length)
    return replace(
        stream,
        fields=tuple(replace(field, lines=lines) for field in stream.fields),
        labels=tuple(_on_last_rows(label, length, lines) for label in table.labels),
        test_start=0 if is_split else None,
        audio=table.audio,
        files=table.files,
    )


def _on_last_rows(label: Field, length: int, lines: NDArray[np.int64]) -> Field:
    """`label` with `length` rows for each of its own, of which all but the last are empty."""
    gap = CELL_BREAK * (length - 1)
    return replace(label, content=CELL_BREAK.join(gap + text for text in label.texts()), lines=lines)


def _check_sample_shape(network: Network, shape: tuple[int, ...]) -> None:
    """Refuse samples that flattening would put into the wrong order, such as images with channels first."""
    if network.input_shape is None:
        return
    given = [size for size in shape if size > 1]
    wanted = [size for size in network.input_shape if size > 1]
    if len(given) > 1 and given != wanted:
        raise HwnnError(
            f"each sample has the shape {list(shape)}, but the input_shape of {network.name} is "
            f"{list(network.input_shape)}; transpose them so that channels come last, or give flat rows"
        )
    if len(given) < 2 and network.dt is not None:
        note_flat_rows(network.input_shape)


def match_fields(network: Network, table: DataTable, label: str | int | Sequence[str | int] | None) -> _Match:
    """The field for each column that makes inputs, and the labels' fields if the table has them.

    Columns are matched by name if both sides have names, then by the names x0, x1..., and else by position.
    `label` is the user's choice of the labels' columns, if any.
    """
    labels = list(table.labels) if label is None else list(table.label_fields(label))
    names = [column.name or "" for column in network.data_columns if not column.ignore]
    if table.has_header and names[0]:
        return _by_name(network, table, names, labels)
    inputs = [] if network.columns else _numbered(table, "x", network.inputs)
    if inputs:
        if table.named(f"x{network.inputs}") not in (None, *labels):
            raise HwnnError(
                f"it has more x columns than the {network.inputs} that {network.name} takes; check NET"
            )
        rest = [field for field in set(table.fields) - set(inputs) if not field.is_named_id]
        labels = labels or _numbered(table, "y", len(network.data_labels))
        if not labels and len(rest) == 1:
            labels = rest
        return inputs, labels
    match = _by_position(network, table, labels)
    if table.open_ended and _inputs_of_other_reading(network, table, labels) not in (None, match[0]):
        raise HwnnError(
            "every row ends in a separator, which may be spare or may mark an empty last column; "
            "remove it, or write NA after it"
        )
    return match


def _by_name(network: Network, table: DataTable, names: Sequence[str], labels: list[Field]) -> _Match:
    inputs = [_required(table, name) for name in names]
    if len(set(inputs)) < len(inputs):  # Names such as t and T match the same column if one is absent.
        for name, field in zip(names, inputs, strict=True):
            if inputs.count(field) > 1 and name != field.name:
                raise _no_column(table, name)
    for field in labels:
        if field in inputs:
            raise HwnnError(f"{field} is an input of {network.name}; choose another --label")
    labels = labels or _all_named(table, [label.name for label in network.labels or ()])
    return inputs, [] if set(labels) & set(inputs) else labels


def _inputs_of_other_reading(network: Network, table: DataTable, labels: list[Field]) -> list[Field] | None:
    try:
        return _by_position(network, table.with_empty_column(), labels)[0]
    except HwnnError:
        return None


def _required(table: DataTable, name: str) -> Field:
    field = table.named(name)
    if field is None:
        raise _no_column(table, name)
    return field


def _no_column(table: DataTable, name: str) -> HwnnError:
    return HwnnError(f"there is no column {name!r:.40}, only {table.listing()}; add it, or rename one")


def _all_named(table: DataTable, names: Sequence[str | None]) -> list[Field]:
    """The fields of these `names`, or none unless the table has them all."""
    found = [table.named(name) for name in names if name]
    fields = [field for field in found if field is not None]
    return fields if len(fields) == len(names) else []


def _numbered(table: DataTable, letter: str, count: int) -> list[Field]:
    if not table.has_header or table.named(f"{letter}0") is None:
        return []
    return _all_named(table, [f"{letter}{index}" for index in range(count)])


def _by_position(network: Network, table: DataTable, labels: list[Field]) -> _Match:
    columns = network.data_columns
    used = sum(not column.ignore for column in columns)
    fields = [field for field in table.fields if field not in labels]
    if used == len(columns) < len(fields):
        fields = [field for field in fields if not field.is_named_id]
    spare = len(fields) - len(columns)
    # Without `labels` in the network, one column of classes may stand for several outputs.
    could_be_labels = spare == len(network.data_labels) or (spare == 1 and network.labels is None)
    if not labels and could_be_labels:
        labels = _labels_by_position(fields, network.labels or (Label(),) * spare)
        fields = [field for field in fields if field not in labels]
    if len(fields) == len(columns):
        ignored = [field for field, column in zip(fields, columns, strict=True) if column.ignore]
        if not labels and len(ignored) == 1 and not _could_be_ignored(ignored[0]):
            raise HwnnError(
                f"its {len(fields)} columns could be the inputs and the label, or the inputs and the "
                f"{ignored[0]} that training left out; give all {len(fields) + 1}, or only the {used} inputs"
            )
        return [field for field in fields if field not in ignored], labels
    if len(fields) == used:
        return fields, labels
    events = f", or {HEADER_REMEDY}" if network.bin else ""
    order = "" if table.has_header or not columns[-1].name else "in the order of training or under a header, "
    raise HwnnError(
        f"it has {len(table.fields)} column(s), but {network.name} takes {len(columns)}; "
        f"give those, {order}with or without the label{events}"
    )


def _labels_by_position(fields: Sequence[Field], labels: Sequence[Label]) -> list[Field]:
    """Each label's field: at its stated position, or else among the last that no label states."""
    stated = {label.position for label in labels}
    free = [position for position in range(1, len(fields) + 1) if position not in stated]
    positions = [label.position or free.pop() for label in reversed(labels)]
    return [fields[position - 1] for position in reversed(positions)]


def _could_be_ignored(field: Field) -> bool:
    """Whether a column looks like those that training leaves out: a constant, an id or free text."""
    numbers, is_text = field.parse()
    distinct = len(field.words()[0])
    return (
        distinct <= 1
        or bool(is_text.all())
        or (distinct == len(field) and not (numbers > np.floor(numbers)).any())
    )


def encode_data(
    network: Network, data: Data, label: str | int | None = None, *, bin: float | None = None
) -> NDArray[Any]:
    """The input codes that a core should be sent for raw data.

    Parameters
    ----------
    network : Network
        Its `columns` say how the data is scaled and encoded.
    data : path, array, data frame, mapping or (x, y)
        Raw data in its own units, as for `hwnn.predict`.
    label : str or int, optional
        The name, or the position from 1, of a column that is not an input.
    bin : float, optional
        For events, the length of a time step in their own unit. By default it is the network's.

    Returns
    -------
    ndarray of int64, shape (rows, inputs)
        With a read-out or a hop, a row is a frame: all the vectors for one answer. Recordings of spikes are
        laid end to end, in the narrowest type of integer.
    """
    check_network(network)
    # Where nothing stands in for a missing number, an empty row can only be a gap in the layout.
    fills_in = all(
        column.ignore or column.categories or column.missing is not None for column in network.data_columns
    )
    table = read_for(network, data, keep_empty=fills_in, bin=bin)
    with at(table.source):
        if table.recordings:
            return encode_recordings(network, recordings_for(network, table))[0]
        fields, _ = match_fields(network, table, label)
        return encode_frames(network, fields, np.int64)[0]


def encode_recordings(network: Network, recordings: Recordings) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """As `encode_frames`, for `recordings` laid end to end."""
    shape = int(answer_counts(network, recordings).sum()), network.hop * network.inputs
    dtype = _narrowest_type(network)
    if shape[0] * shape[1] * dtype.itemsize > MAX_ARRAY_BYTES:
        raise HwnnError(f"its steps take over {MAX_ARRAY_BYTES >> 30} GiB; give fewer, or a longer --bin")
    codes = np.empty(shape, dtype)
    clamped = np.empty(len(codes), np.int64)
    start = 0
    for block in recording_blocks(network, recordings):
        rows = slice(start, start + len(block.vectors) // network.hop)
        codes[rows], clamped[rows] = encode_block(network, block)
        start = rows.stop
    note_clamped_counts(recordings, int(clamped.sum()))
    return codes, clamped


def note_clamped_counts(recordings: Recordings, clamped: int) -> None:
    """Note how many counts of events were too large for their inputs, if any were."""
    if clamped and recordings.bin:
        note(f"{clamped:,} times, an input had more events in a step than its format holds, and was clamped.")


def encode_block(network: Network, block: RecordingBlock) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """As `encode_frames`, for one block of recordings."""
    vectors = block.vectors
    columns = set(network.columns or [Column()])
    formats = set(network.input_formats)
    if any(column.categories or column.ignore for column in columns):
        raise HwnnError(f"{network.name} has columns that are not numbers, so it takes only a table of steps")
    if vectors.dtype.kind == "f" or len(columns) > 1 or len(formats) > 1:
        return encode_frames(network, from_arrays("", vectors).fields)
    # All inputs are encoded alike, so they can pass as one column.
    codes, is_clamped = _encoded_integers(vectors.ravel(), columns.pop(), formats.pop())
    frames = codes.astype(_narrowest_type(network), copy=False).reshape(-1, network.hop * network.inputs)
    clamped = np.flatnonzero(False if is_clamped is None else is_clamped)
    return frames, np.bincount(clamped // frames.shape[1], minlength=len(frames))


def _narrowest_type(network: Network) -> np.dtype[Any]:
    ends = [end for fmt in set(network.input_formats) for end in (fmt.min_code, fmt.max_code)]
    return np.result_type(*map(np.min_scalar_type, ends))


def encode_frames(
    network: Network, fields: Sequence[Field], dtype: DTypeLike | None = None
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """As `encode_fields`, with a row per answer."""
    codes, clamped = encode_fields(network, fields, dtype)
    if network.hop == 1:
        return codes, clamped
    if len(codes) < network.hop:
        raise HwnnError(
            f"it has {len(codes):,} row(s), but {network.name} takes {network.hop:,} per answer; give more"
        )
    spare = len(codes) % network.hop
    if spare:
        note(f"The last {spare:,} row(s) get no answer, as each takes {network.hop:,}.")
    return as_frames(network, codes), as_frames(network, clamped[:, None]).sum(axis=1)


def answered_rows(network: Network, rows: int) -> NDArray[np.intp]:
    """The indices of those of so many `rows` that end a frame, and so have an answer."""
    return np.arange(network.hop - 1, rows, network.hop)


def answered_labels(network: Network, labels: Sequence[Field]) -> list[Field]:
    """The true answers: the `labels` of the `answered_rows`."""
    if network.hop == 1:
        return list(labels)
    return [label.of_rows(answered_rows(network, len(label))) for label in labels]


def encode_fields(
    network: Network, fields: Sequence[Field], dtype: DTypeLike | None = None
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Input codes, by default in the narrowest type, and how many of each row's inputs were clamped."""
    formats = network.input_formats
    codes = np.empty((len(fields[0]), len(formats)), dtype or _narrowest_type(network), order="F")
    clamped = np.zeros(len(codes), np.int64)
    for index, (input_codes, is_clamped) in enumerate(_encoded_inputs(network, fields)):
        codes[:, index] = input_codes
        if is_clamped is not None:
            clamped += is_clamped
    return codes, clamped


def _encoded_inputs(network: Network, fields: Sequence[Field]) -> Iterator[_Encoded]:
    """Each input, encoded. `fields` has one for each column that is not ignored.

    What was done about missing values is logged at the end.
    """
    notes: list[str] = []
    formats = network.input_formats
    used = [column for column in network.data_columns if not column.ignore]
    ends = accumulate(column.inputs for column in used)
    for column, field, end in zip(used, fields, ends, strict=True):
        fmt = formats[end - 1]
        if column.categories is not None:
            chosen = _category_of_rows(field, column.categories)
            absent = chosen < 0
            if absent.any():
                notes.append(f"{_describe_missing(field, absent)}: they count as none of its categories.")
            for index, stored in enumerate(formats[end - column.inputs : end]):
                yield _quantised((chosen == index).astype(float), stored)
        elif isinstance(field.content, str) or field.content.dtype.kind == "f":
            yield _scaled(_filled_numbers(field, column, fmt, notes), column, fmt)
        else:
            yield _encoded_integers(field.content, column, fmt)
    for text in notes[:_MAX_NOTES]:
        note(text)
    if len(notes) > _MAX_NOTES:
        note(f"{len(notes) - _MAX_NOTES} more columns have missing values, and are treated alike.")


def _filled_numbers(field: Field, column: Column, fmt: Format, notes: list[str]) -> NDArray[np.float64]:
    """A field's numbers, with the column's stand-in for missing ones, which is added to `notes`."""
    low, high = _raw_range(column, fmt)
    numbers = field.expecting(low, high, observed=column.missing is not None).numbers()
    if column.whole:
        _check_whole(field, numbers)
    absent = np.isnan(numbers)
    if absent.any():
        if column.missing is None:
            row = int(absent.argmax())
            raise HwnnError(
                f"{field.place(row)}: {field.cell(row)!r} is not a number, and this network has no "
                "stand-in for a missing one; fill it in, or remove the row"
            )
        numbers[absent] = column.missing
        notes.append(f"{_describe_missing(field, absent)}: {column.missing:g} stands in for them.")
    return numbers


def _encoded_integers(integers: NDArray[Any], column: Column, fmt: Format) -> _Encoded:
    """As `_scaled`, but faster where the integers are the codes themselves, or are bytes."""
    if not column.is_scaled and fmt.step == 1:
        limits = np.iinfo(integers.dtype)
        if fmt.min_code <= integers.min(initial=0) and integers.max(initial=0) <= fmt.max_code:
            return integers, None
        codes = integers.clip(max(fmt.min_code, limits.min), min(fmt.max_code, limits.max))
        return codes, codes != integers
    if integers.itemsize > 1:
        return _scaled(integers.astype(float), column, fmt)
    every_byte = np.arange(256, dtype=np.uint8).view(integers.dtype)
    codes, is_clamped = _scaled(every_byte.astype(float), column, fmt)
    codes = codes.astype(np.result_type(*map(np.min_scalar_type, (fmt.min_code, fmt.max_code))))
    indices = integers.view(np.uint8)
    return codes[indices], None if is_clamped is None else is_clamped[indices]


def _scaled(numbers: NDArray[np.float64], column: Column, fmt: Format) -> _Encoded:
    with np.errstate(over="ignore"):  # An infinity is clamped like any other large value.
        values = (numbers - column.offset) * column.scale
    return _quantised(values if column.ties == "up" else _without_ties(values, fmt, column.ties), fmt)


def _quantised(values: NDArray[np.float64], fmt: Format) -> _Encoded:
    codes = to_codes(values[:, None], [fmt])[:, 0]
    is_clamped = np.abs(values - codes * fmt.step) > fmt.step / 2
    return codes, is_clamped if is_clamped.any() else None


def _check_whole(field: Field, numbers: NDArray[np.float64]) -> None:
    has_fraction = np.abs(numbers - np.rint(numbers)) > _WHOLE_TOLERANCE
    if has_fraction.any():
        row = int(has_fraction.argmax())
        raise HwnnError(
            f"{field.place(row)}: {field.cell(row)!r} has a fraction, and this network takes only whole "
            "numbers there; round it, or import the model again with such rows in --data"
        )


def _without_ties(values: NDArray[np.float64], fmt: Format, ties: str) -> NDArray[np.float64]:
    """Inputs round ties up, so each that must go down is moved to its code."""
    with np.errstate(invalid="ignore", over="ignore"):
        goes_down = values / fmt.step % 2 == (0.5 if ties == "even" else 1.5)
    return np.where(goes_down, values - fmt.step / 2, values)


def _raw_range(column: Column, fmt: Format) -> list[float]:
    """The least and greatest value in the data's units that the input can hold."""
    return sorted(code * fmt.step / column.scale + column.offset for code in (fmt.min_code, fmt.max_code))


def _describe_missing(field: Field, absent: NDArray[np.bool_]) -> str:
    return f"{absent.sum():,} missing value(s), the first at {field.place(int(absent.argmax()))}"


def _category_of_rows(field: Field, categories: Sequence[str]) -> NDArray[np.intp]:
    """Each row's index into `categories`, or -1 if its cell is missing."""
    if not isinstance(field.content, str) and not any(map(is_number, categories)):
        indices = field.numbers()
        if np.isin(indices[~np.isnan(indices)], range(len(categories))).all():
            listing = ", ".join(f"{index} for {name!r}" for index, name in enumerate(categories))
            note(f"The numbers in {field} stand for its categories: {listing:.200}.")
            return np.nan_to_num(indices, nan=-1).astype(np.intp)
    chosen, present = field.indices_among(categories)
    unknown = present & (chosen < 0)
    if unknown.any():
        row = int(unknown.argmax())
        raise HwnnError(
            f"{field.place(row)}: {field.cell(row)!r:.40} is none of "
            f"{', '.join(map(repr, categories)):.200}; correct it, or leave the cell empty if it is missing"
        )
    return chosen
