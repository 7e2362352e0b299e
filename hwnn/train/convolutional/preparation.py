"""From a table to a `SampleSet`: what its rows are, their input format, their windows and their split."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hwnn.data import DataTable, Field, find_times, note
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_ELEMENTS, MAX_FORMAT_BITS
from hwnn.model import encode_fields
from hwnn.spec import Column, Format
from hwnn.spec.base import whole
from hwnn.spec.encoding import check_names_differ
from hwnn.spec.formats import common_format, exact_format, format_summary
from hwnn.train.arrays import Array, Indices, Mask, Reals, Rows
from hwnn.train.columns import LabelChoice, choose_columns, find_labels
from hwnn.train.convolutional.filter_bank import FEATURE_FORMAT, MIN_SAMPLES, FilterBank
from hwnn.train.convolutional.samples import ChannelScaling, RowTensors, SampleSet
from hwnn.train.dataset import class_indices, describe_labels, labelled_rows, read_truth, with_binary_scales
from hwnn.train.options import choice
from hwnn.train.quantise import placeholder_network
from hwnn.train.raw_numbers import Wires
from hwnn.train.result import Saturation
from hwnn.train.splitting import Splitter, choose_hold_out, find_log, hold_out

_INPUT_KINDS = "table", "signal", "audio", "image", "spikes"

# The shapes that show an array's kind: the least side of an image and the most channels that it has, the
# least length of a signal, and that of a clip of sound.
_MIN_SIDE = 16
_MAX_COLOURS = 4
_MIN_LENGTH = 32
_MIN_AUDIO_LENGTH = 4000
# A row of more values than this is a clip, and not one sample of a log.
_MAX_CHANNELS = 64
# A column that never falls is a time if it rises this often. A gap is over so many of the time's usual steps.
_MIN_CLOCK_TICKS = 100
_MIN_GAP_STEPS = 10
# Fractions get a step of at most this share of their standard deviation, if so many bits then hold them.
_RESOLUTION = 1 / 32
_MAX_UNSCALED_BITS = 16
# If not, each channel is scaled to this format.
_SCALED_FORMAT = Format(True, 12, 0)
# A stated format may clamp this share of the values.
_MAX_CLAMPED_SHARE = 0.01
# Windows of a clip of sound have its label if they are at least this share as loud as its loudest.
_MIN_LOUDNESS = 0.7
# Windows with fewer changes of value than this can be equal by chance.
_MIN_CHANGES = 16
_HASH_BASE = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class SampleOptions:
    """The options of `fit` that say what the core takes. `hop` is None unless there is a `window`."""

    kind: str | None
    window: int | None
    hop: int | None

    @classmethod
    def checked(cls, kind: str | None, window: int | None, hop: int | None) -> "SampleOptions":
        """Return the options in canonical form. Raises `HwnnError` if they do not go together."""
        kind = None if kind is None else choice("input kind", kind, _INPUT_KINDS)
        if window is None:
            if hop is not None:
                raise HwnnError("--hop is the step between windows; give --window too")
            return cls(kind, None, None)
        if kind in ("table", "image", "spikes"):
            raise HwnnError(f"--window takes a signal or audio, and no {kind}; change --input-kind")
        window = whole("the window", window, 2, MAX_ELEMENTS)
        return cls(kind, window, window // 2 if hop is None else whole("the hop", hop, 1, MAX_ELEMENTS))

    @property
    def is_asked(self) -> bool:
        """Whether the rows are more than a table."""
        return self.window is not None or self.kind not in (None, "table")


class _Split(NamedTuple):
    """Rows with the recording, the end and the row of the data that each has, and their split."""

    owners: Indices
    ends: Indices
    origins: Indices
    splitter: Splitter
    training: Rows
    held_out: Rows


def choose_kind(table: DataTable, window: int | None, *, keeps_table: bool, prefers_table: bool) -> str:
    """Return what the data's shape says that its rows are. WAV files and windows are never a table.

    With `keeps_table` any other data is one, and with `prefers_table` any but long clips of 16-bit samples.
    """
    if table.audio:
        return "audio"
    if holds_sound(table) and (window or not keeps_table):
        note(
            "The rows are long clips of 16-bit samples, and so are taken for audio; --input-kind says if not."
        )
        return "audio"
    if window:
        return "signal"
    if keeps_table:
        return "table"
    kind = kind_of_shape(table.sample_shape)
    if kind == "table":
        return kind
    if not prefers_table:
        note(f"The rows have the shape of {kind}s; --input-kind table trains a dense network instead.")
        return kind
    note(f"The rows have the shape of {kind}s; --input-kind {kind} trains a convolutional network on them.")
    return "table"


def holds_sound(table: DataTable) -> bool:
    """Whether the rows are long clips of 16-bit samples."""
    shape = table.sample_shape
    is_pcm = table.matrix is not None and table.matrix.dtype == np.int16
    return is_pcm and len(shape) == 1 and shape[0] >= _MIN_AUDIO_LENGTH


def kind_of_shape(shape: tuple[int, ...]) -> str:
    """Return whether rows of this shape look like an "image", a "signal" or else a "table"."""
    is_coloured = len(shape) == 3 and shape[2] <= _MAX_COLOURS
    if (len(shape) == 2 or is_coloured) and min(shape[:2]) >= _MIN_SIDE and shape[0] <= 2 * shape[1]:
        return "image"
    return "signal" if len(shape) == 2 and shape[0] >= max(_MIN_LENGTH, 2 * shape[1]) else "table"


def prepare_samples(
    table: DataTable,
    label: LabelChoice,
    task: str | None,
    options: SampleOptions,
    wires: Wires,
    rng: np.random.Generator,
) -> SampleSet:
    """As `prepare`, for signals, audio and images, and for any table that has no label."""
    assert options.kind
    is_log = options.window is not None and not _holds_clips(table, options.window)
    label_fields = _find_labels(table, label, task, is_log=is_log)
    classes, truth = read_truth(table, label_fields, task)
    if wires.scores and not classes:
        raise HwnnError("--scores gives those of classes, but there are none; leave it out")
    fields = [field for field in table.fields if field not in label_fields]
    columns = _numeric_columns(table, fields, label_fields, is_log=is_log)
    inputs = {field: column for field, column in zip(fields, columns, strict=True) if not column.ignore}
    class_numbers = class_indices(truth, classes)
    times = None
    if options.kind == "table":
        times, time_field = find_log(table, label_fields, inputs, class_numbers)
        if time_field is not None and time_field in inputs:
            del inputs[time_field]
            columns[fields.index(time_field)] = Column(time_field.name, ignore=True)

    shape = (len(table), len(inputs)) if is_log else _sample_shape(table, len(inputs), options.kind)
    window = options.window or shape[0]
    _check_window(window, shape, options, is_log=is_log)
    columns, formats = _encoding(table, list(inputs), columns, shape[-1], options.kind, wires)
    codes, stored, saturation = _encode(list(inputs), columns, formats)
    recordings = codes.reshape(-1, *shape)
    bank = None
    if options.kind == "audio":
        first_clips = np.arange(len(recordings) if is_log else table.test_start or len(table))
        clips = RowTensors(recordings, stored, first_clips, first_clips, shape[0])
        rate = table.audio.rate if table.audio else None
        bank = FilterBank.design(clips.sampled_values(first_clips), window, options.hop, rate)

    rows = labelled_rows(truth, label_fields)
    if is_log:
        split = _split_log(table, recordings[0], rows, class_numbers, options, bank.hop if bank else 1, rng)
    else:
        clip_rows = np.arange(len(table))
        sides = choose_hold_out(table, inputs, times, rows, class_numbers, rng)
        split = _Split(clip_rows, np.full(len(table), shape[0]), clip_rows, *sides)
        if options.window:
            split = _cut_clips(recordings, split, options, bank.hop if bank else 1)
    truth = truth[split.origins]
    labels = describe_labels(table, label_fields, classes, truth[split.training])
    with at("column names"):
        check_names_differ([*columns, *labels])

    raw = RowTensors(recordings, stored, split.owners, split.ends, window)
    features = raw
    if bank:
        raw, features = _spectrograms(raw, bank, is_streamed=options.window is not None)
    return SampleSet(
        with_binary_scales(labels),
        classes,
        truth,
        split.training,
        split.held_out,
        splitter=split.splitter,
        has_test_rows=table.test_start is not None,
        kind=options.kind,
        raw=raw,
        features=features,
        scaling=ChannelScaling.fit(features, split.training, shared=options.kind in ("audio", "image")),
        bank=bank,
        columns=tuple(columns),
        formats=formats,
        gives_scores=wires.scores,
        hop=options.hop,
        origins=split.origins,
        saturation=saturation,
    )


def _holds_clips(table: DataTable, window: int) -> bool:
    """Whether each row is a recording of its own, and not one sample of a log."""
    if table.files or len(table.sample_shape) > 1:
        return True
    return len(table.fields) > _MAX_CHANNELS and (len(table.fields) >= window or not table.has_header)


def _find_labels(table: DataTable, label: LabelChoice, task: str | None, *, is_log: bool) -> Sequence[Field]:
    """Sound, an array of clips, or a single column has no label unless one is given beside it."""
    is_plain_array = table.matrix is not None and not table.has_header and not is_log
    has_only_samples = table.audio is not None or is_plain_array or len(table.fields) == 1
    if label is None and not table.labels and has_only_samples:
        if task:
            raise HwnnError("--task says what the labels are, but there are none; add them, or leave it out")
        label = False
    if label is False:
        note("With no labels, an autoencoder learns what is normal, and raises an alarm at anything else.")
    return find_labels(table, label)


def _numeric_columns(
    table: DataTable, fields: Sequence[Field], label_fields: Sequence[Field], *, is_log: bool
) -> list[Column]:
    """Return a column for each of `fields`, and ignore those that are no measurements."""
    is_array = table.matrix is not None and not table.has_header
    columns = choose_columns(
        fields, prepared=bool(table.labels) or is_array, classes=True, group=table.group, takes_text=False
    )
    times = find_times(table, label_fields) if is_log else None
    if times is not None:
        _check_times(times.field, _steps(times.values, table))
    for index, (field, column) in enumerate(zip(fields, columns, strict=True)):
        if column.ignore:
            continue
        is_time = is_log and len(fields) > 1 and _rises(field, table)
        if is_time or (times is not None and field is times.field):
            note(f"Left out {field}: it gives the time.")
            columns[index] = Column(column.name, ignore=True)
    if all(column.ignore for column in columns):
        raise HwnnError("no column holds measurements; add some, or check the separator and --label")
    channels = [repr(column.name) for column in columns if column.name and not column.ignore]
    if is_log and len(channels) > 1:
        note(f"The core takes {len(channels)} channels: {', '.join(channels)}.")
    return columns


def _check_times(field: Field, steps: Reals) -> None:
    """Refuse a time that goes back, and note gaps."""
    if (steps < 0).any():
        place = field.place(int((steps < 0).argmax()) + 1)
        raise HwnnError(f"{place}: the time goes back; sort the rows, oldest first, or give a --group")
    if not (steps > 0).any():
        return
    gaps = np.flatnonzero(steps > _MIN_GAP_STEPS * np.median(steps[steps > 0]))
    if len(gaps):
        note(
            f"The time has {len(gaps):,} gap(s), the first before {field.place(int(gaps[0]) + 1)}. "
            "Windows span them, unless a --group names each recording."
        )


def _steps(values: Reals, table: DataTable) -> Reals:
    """Return the change from each row to the next, or 0 where that starts a recording."""
    return np.where(np.diff(_recording_numbers(table)) == 0, np.diff(values), 0)


def _rises(field: Field, table: DataTable) -> bool:
    """Whether a column never falls in a recording, and rises in every row, or often like a coarse clock."""
    steps = _steps(field.parse().values, table)
    possible_rises = (np.diff(_recording_numbers(table)) == 0).sum()
    return bool((steps >= 0).all() and (steps > 0).sum() >= min(possible_rises, _MIN_CLOCK_TICKS))


def _recording_numbers(table: DataTable) -> Indices:
    """Number the rows of a log by their recording. One starts with each run of a group, and the test rows."""
    groups = table.groups()
    starts = np.zeros(len(table), bool) if groups is None else np.diff(groups, prepend=groups[0]) != 0
    if table.test_start is not None:
        starts[table.test_start] = True
    return np.asarray(starts.cumsum())


def _sample_shape(table: DataTable, inputs: int, kind: str) -> tuple[int, ...]:
    """Return the shape of a row, with an axis of channels last."""
    shape = table.sample_shape if math.prod(table.sample_shape or [0]) == inputs else (inputs,)
    if kind == "table":
        return 1, inputs
    if kind == "image" and len(shape) == 1 and math.isqrt(inputs) ** 2 == inputs:
        shape = (math.isqrt(inputs),) * 2
    axes = 2 if kind == "image" else 1
    if len(shape) == axes:
        return *shape, 1
    if len(shape) != axes + 1 or shape[-1] > shape[0]:
        wanted = "height, width" if kind == "image" else "time"
        raise HwnnError(
            f"each row has the shape {list(shape)}, but --input-kind {kind} takes ({wanted}) or "
            f"({wanted}, channels); reshape x, with channels last"
        )
    return shape


def _check_window(window: int, shape: tuple[int, ...], options: SampleOptions, *, is_log: bool) -> None:
    if window > shape[0]:
        source = "the log has" if is_log else "each clip has"
        raise HwnnError(
            f"the window is {window:,} samples, but {source} only {shape[0]:,}; give a shorter one"
        )
    values = max(window, options.hop or 0) * math.prod(shape[1:])
    if values > MAX_ELEMENTS:
        raise HwnnError(
            f"an answer would take {values:,} values, but the limit is {MAX_ELEMENTS:,}; "
            "make the rows smaller, or give a shorter --window and --hop"
        )
    if options.kind == "audio" and window < MIN_SAMPLES:
        raise HwnnError(
            f"{window:,} samples are too few for a filter bank, which needs {MIN_SAMPLES}; "
            "give longer clips or a longer --window, or use --input-kind signal"
        )


def _encoding(
    table: DataTable,
    fields: Sequence[Field],
    columns: Sequence[Column],
    channels: int,
    kind: str,
    wires: Wires,
) -> tuple[list[Column], tuple[Format, ...]]:
    """Return `columns` with any scaling and stand-ins for missing values, and the format of each channel."""
    is_whole_array = table.matrix is not None and len(fields) == len(table.fields)
    values = table.samples() if is_whole_array else np.column_stack([field.numbers() for field in fields])
    values = values.reshape(-1, channels)
    if np.isinf(values).any():
        for field in fields:
            field.numbers()  # This raises an error that says where.
    is_missing = np.isnan(values)
    fills: Sequence[float | None] = [None] * channels
    if is_missing.any():
        medians = np.ma.median(np.ma.array(values, mask=is_missing), axis=0).filled(0)
        values = np.where(is_missing, medians, values)
        fills = medians.tolist()

    formats = _unscaled_formats(table, values, kind, wires)
    offsets = np.zeros(channels)
    scales = np.ones(channels)
    if formats is None:
        formats = (_SCALED_FORMAT,) * channels
        low = values.min(axis=0).astype(float)
        spans = values.max(axis=0) - low
        offsets = low + spans / 2
        scales = 2 ** np.floor(np.log2(_SCALED_FORMAT.max_code / np.where(spans > 0, spans, 1)))
    described = list(columns)
    used = [index for index, column in enumerate(columns) if not column.ignore]
    for position, index in enumerate(used):
        channel = position % channels
        described[index] = Column(columns[index].name, offsets[channel], scales[channel], fills[channel])
    return described, formats


def _unscaled_formats(table: DataTable, values: Array, kind: str, wires: Wires) -> tuple[Format, ...] | None:
    """Return each channel's format in the data's own units, or None if the sender is to scale them."""
    channels: int = values.shape[1]
    stated = wires.input_format
    if isinstance(stated, tuple):
        if len(stated) not in (1, channels):
            raise HwnnError(
                f"--input-format lists {len(stated)} formats; give one, or {channels}, one a channel"
            )
        return stated * (channels // len(stated))
    if stated == "scaled":
        return None
    if table.audio or (kind == "audio" and values.dtype == np.int16):
        return (Format(True, table.audio.bits if table.audio else 16, 0),) * channels

    has_fractions = np.zeros(channels, bool)
    if values.dtype.kind == "f":
        has_fractions = (values != np.floor(values)).any(axis=0)
    fraction_bits = _fraction_bits(values, has_fractions, kind) if has_fractions.any() else 0
    max_bits = _MAX_UNSCALED_BITS if has_fractions.any() and not wires.is_raw else MAX_FORMAT_BITS
    ends = [round(float(end) * 2.0**fraction_bits) for end in (values.min(), values.max())]
    with suppress(HwnnError):
        stored = exact_format("input", [*ends, 1], fraction_bits)
        if stored.width <= max_bits:
            return (stored,) * channels
    if wires.is_raw:
        raise HwnnError(f"no format of {max_bits} bits holds every channel; give --input-format one for each")
    note(f"No format of {max_bits} bits holds every channel, so the sender scales them; see --input-format.")
    return None


def _fraction_bits(values: Array, has_fractions: Mask, kind: str) -> int:
    """Return the fraction bits that resolve every channel. Those of whole numbers stay exact."""
    if kind == "audio":  # Quiet sounds matter as much as loud ones.
        bits = _MAX_UNSCALED_BITS - 1 - math.frexp(float(np.abs(values).max()) * 1.0001)[1]
    else:
        deviations = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0, dtype=float), np.inf)
        finest = deviations[has_fractions].min()
        bits = -math.floor(math.log2(finest * _RESOLUTION)) if np.isfinite(finest) else 0
    return bits if has_fractions.all() else max(bits, 0)


def _encode(
    fields: Sequence[Field], columns: Sequence[Column], formats: tuple[Format, ...]
) -> tuple[Array, Format, Saturation]:
    """Return the rows as the network will encode them, in the one format that holds those of all channels."""
    repeats = len(fields) // len(formats)
    codes, clamped = encode_fields(placeholder_network(formats * repeats, tuple(columns)), fields)
    with at("--input-format"):
        stored = common_format(formats)
        if clamped.mean() > _MAX_CLAMPED_SHARE * len(fields):
            raise HwnnError(
                f"{clamped.sum():,} of {codes.size:,} values lie outside {format_summary(formats)}; "
                "give a wider one, or leave it out"
            )
    shifts = [stored.fraction_bits - each.fraction_bits for each in formats]
    if any(shifts):
        codes = codes.astype(np.int64) << np.tile(shifts, repeats)
    return np.ascontiguousarray(codes), stored, Saturation("inputs", int(clamped.sum()), codes.size)


def _split_log(
    table: DataTable,
    log: Array,
    rows: Rows,
    classes: Indices,
    options: SampleOptions,
    frame_hop: int,
    rng: np.random.Generator,
) -> _Split:
    """A row is the window that ends with it, and has its label. Those that the core answers are scored.

    Training also takes the windows between them, if they end with a frame and hold only one class.
    """
    assert options.window
    assert options.hop
    window = options.window
    everything = np.arange(len(table))
    rows = rows[(rows >= window - 1) & ((rows + 1) % frame_hop == 0)]
    recordings = _recording_numbers(table)
    rows = rows[recordings[rows] == recordings[rows - window + 1]]
    is_answered = (everything + 1) % options.hop == 0
    runs = np.zeros(len(table), np.intp)
    runs[rows[1:]] = np.diff(classes[rows]) != 0
    runs = runs.cumsum()
    rows = rows[is_answered[rows] | (runs[rows] == runs[rows - window + 1])]
    if not len(rows):
        raise HwnnError(
            f"no label ends {window:,} rows of one recording; give a shorter window, "
            "and keep the rows of each group together"
        )

    groups = table.groups()
    splitter = Splitter("time", times=everything.astype(float), window=window)
    if groups is not None:
        splitter = Splitter("group", groups, window=window)
    training, held_out = hold_out(table, splitter, rows, classes, rng)
    held_out = held_out[is_answered[held_out]]
    if not len(training) or (not len(held_out) and groups is None):
        raise HwnnError(
            f"{len(table):,} rows are too few to hold out a window of {window:,} at a hop of "
            f"{options.hop:,}; record more, or lower them"
        )
    leaked = _repeated_windows(log, window, held_out, training)
    if leaked.any():
        note(f"{leaked.sum():,} test window(s) repeat training windows, and are not scored.")
    return _Split(
        np.zeros_like(everything), everything + 1, everything, splitter, training, held_out[~leaked]
    )


def _repeated_windows(log: Array, window: int, rows: Rows, others: Rows) -> Mask:
    """Whether each window of `rows` is a copy of one of the `others`, by a rolling hash."""
    samples = np.zeros(len(log), np.uint64)
    for channel in log.T:
        samples = samples * _HASH_BASE * _HASH_BASE + channel.astype(np.int64).view(np.uint64)
        samples ^= samples >> np.uint64(29)
    powers = np.full(len(log), _HASH_BASE).cumprod()
    sums = np.append(np.uint64(0), (samples * powers).cumsum())

    def hashes(ends: Rows) -> Array:
        return np.asarray((sums[ends + 1] - sums[ends + 1 - window]) * powers[len(log) - 1 - ends])

    changes = np.append(0, samples[1:] != samples[:-1]).cumsum()
    is_distinctive = changes[rows] - changes[rows + 1 - window] >= _MIN_CHANGES
    return np.asarray(is_distinctive & np.isin(hashes(rows), hashes(others)))


def _cut_clips(recordings: Array, clips: _Split, options: SampleOptions, frame_hop: int) -> _Split:
    """Return the windows of `clips`, which stay on their clip's side. Of sound, quiet ones are left out."""
    assert options.window
    assert options.hop
    count, length, _ = recordings.shape
    window = options.window
    spacing = max(window // 8 // frame_hop, 1) * frame_hop
    answered = np.arange(length, window - 1, -options.hop)
    ends = np.union1d(answered, np.arange(length, window - 1, -spacing))
    is_kept = np.ones((count, len(ends)), bool)
    is_scored = is_kept & np.isin(ends, answered)
    if options.kind == "audio":
        loudness = np.array([_loudness(clip, ends, window) for clip in recordings])
        is_kept = loudness >= _MIN_LOUDNESS * loudness.max(axis=1, keepdims=True)
        loudness[~is_scored] = 0
        is_scored &= loudness >= _MIN_LOUDNESS * loudness.max(axis=1, keepdims=True)

    owners = np.arange(count).repeat(len(ends))
    units = owners if clips.splitter.units is None else clips.splitter.units[owners]
    training = np.flatnonzero(np.isin(owners, clips.training) & is_kept.ravel())
    held_out = np.flatnonzero(np.isin(owners, clips.held_out) & is_scored.ravel())
    splitter = replace(clips.splitter, units=units)
    return _Split(owners, np.tile(ends, count), owners, splitter, training, held_out)


def _loudness(clip: Array, ends: Indices, window: int) -> Reals:
    """Return the sum of magnitudes in each window of a clip."""
    sums = np.append(0, np.abs(clip - clip.mean(axis=0)).sum(axis=1).cumsum())
    return np.asarray(sums[ends] - sums[ends - window])


def _spectrograms(raw: RowTensors, bank: FilterBank, *, is_streamed: bool) -> tuple[RowTensors, RowTensors]:
    """Return the samples that the frames of each row depend on, and those frames.

    A stream's last frame ends with its window, and a clip's first frame starts with the clip.
    """
    frames = bank.frames_in(raw.length)
    used = bank.span + (frames - 1) * bank.hop
    ends = raw.ends if is_streamed else np.full_like(raw.ends, used)
    is_log = len(raw.recordings) == 1 and is_streamed
    lead = 0 if is_log else -int(ends[0]) % bank.hop
    codes = bank.features(raw.recordings, raw.stored, lead)
    features = RowTensors(codes, FEATURE_FORMAT, raw.owners, (lead + ends) // bank.hop, frames)
    return replace(raw, length=used) if is_streamed else raw, features
