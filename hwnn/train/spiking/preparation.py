"""From a table to a `Source`: what its rows are, and for recordings, their steps, format and split."""

import zlib
from dataclasses import replace

import numpy as np
from msgspec import structs

from hwnn.data import DataTable, Field, Recordings, note, recordings_of
from hwnn.errors import HwnnError
from hwnn.limits import MAX_RECORDING_VALUES, MAX_SPIKING_STEPS
from hwnn.spec import Column, Format
from hwnn.spec.formats import exact_format
from hwnn.train.arrays import Rows
from hwnn.train.columns import LabelChoice, find_labels
from hwnn.train.convolutional import SampleOptions, choose_kind, prepare_samples
from hwnn.train.convolutional.preparation import holds_sound, kind_of_shape
from hwnn.train.dataset import (
    class_indices,
    describe_labels,
    labelled_rows,
    prepare,
    read_truth,
    with_binary_scales,
)
from hwnn.train.raw_numbers import Wires
from hwnn.train.spiking.options import SpikingOptions
from hwnn.train.spiking.sources import RecordingSet, SampleSource, Source, SpikeSource, TableSource
from hwnn.train.splitting import choose_hold_out

# An array holds spikes if its numbers are whole and this small, and at most this share of them is not zero.
_MAX_COUNT = 15
_MAX_DENSITY = 1 / 3


def prepare_source(
    table: DataTable,
    label: LabelChoice,
    task: str | None,
    sampling: SampleOptions,
    options: SpikingOptions,
    wires: Wires,
    rng: np.random.Generator,
) -> Source:
    """As `prepare`, for a spiking network. Raises `HwnnError` if the options do not suit the data."""
    kind = _kind(table, sampling)
    if kind == "audio":
        raise HwnnError("--neuron takes no audio; give the spikes of a cochlea model, or --input-kind signal")
    has_only_samples = table.recordings or (table.matrix is not None and not table.has_header)
    is_log = kind == "signal" and sampling.window is not None and len(table.sample_shape) < 2
    lacks_label = len(table.fields) == 1 or (kind != "table" and has_only_samples and not is_log)
    if label is None and not table.labels and lacks_label:
        raise HwnnError(
            "--neuron needs a label for each row; add them as y, or name their column with --label"
        )
    source: Source
    if kind == "spikes":
        source = _prepare_spikes(table, label, task, options, wires, rng)
    elif kind == "table":
        source = TableSource(prepare(table, label, task, rng), wires)
    else:
        source = SampleSource(prepare_samples(table, label, task, replace(sampling, kind=kind), wires, rng))
    if wires.scores and not source.dataset.classes:
        raise HwnnError("--scores gives those of classes, but there are none; leave it out")
    if kind == "signal" and options.steps not in (None, source.length):
        raise HwnnError(f"each of a signal's {source.length:,} samples is a step; leave out --steps")
    if kind == "signal" and (source.length or 0) > MAX_SPIKING_STEPS:
        raise HwnnError(
            f"a signal may have {MAX_SPIKING_STEPS:,} steps, one per sample; give a shorter --window"
        )
    return source


def _kind(table: DataTable, sampling: SampleOptions) -> str:
    if sampling.kind:
        return sampling.kind
    if table.has_events:
        return "spikes"
    if table.recordings or (not sampling.window and _holds_spikes(table)):
        note("The rows are taken for recordings of spikes, with time first; --input-kind says if not.")
        return "spikes"
    if sampling.window or table.audio or holds_sound(table):
        return choose_kind(table, sampling.window, keeps_table=False, prefers_table=False)
    kind = kind_of_shape(table.sample_shape)
    if kind != "table":
        note(f"The rows have the shape of {kind}s; --input-kind says if they are something else.")
    return kind


def _holds_spikes(table: DataTable) -> bool:
    """Whether the rows are sparse counts with an axis for time, and not square black-and-white images."""
    shape = table.sample_shape
    values = table.matrix
    if values is None or len(shape) < 2:
        return False
    if len(shape) > 3:
        return True
    is_sparse = np.count_nonzero(values) <= _MAX_DENSITY * values.size
    if shape[0] == shape[1] or not (is_sparse and abs(values).max() <= _MAX_COUNT):
        return False
    return values.dtype.kind != "f" or not (values % 1).any()


def _prepare_spikes(
    table: DataTable,
    label: LabelChoice,
    task: str | None,
    options: SpikingOptions,
    wires: Wires,
    rng: np.random.Generator,
) -> Source:
    if not table.recordings and not table.labels:
        raise HwnnError(
            "--input-kind spikes takes events, or an array x of (recordings, steps, inputs) and y"
        )
    label_fields = find_labels(table, label)
    classes, truth = read_truth(table, label_fields, task)
    recordings = recordings_of(table, options.bin, steps=options.steps)
    steps = options.steps or int(recordings.lengths[: table.test_start].max())
    size = int(np.prod(recordings.shape))
    max_steps = min(MAX_SPIKING_STEPS, MAX_RECORDING_VALUES // size)
    if steps > max_steps:
        remedy = "a longer --bin, in the unit of t, or fewer --steps" if table.has_events else "fewer --steps"
        raise HwnnError(
            f"{steps:,} steps of {size:,} inputs are past the limit of {max_steps:,}; give {remedy}"
        )
    recordings.note_lengths(steps)

    checksums = np.zeros(len(table))
    for row in range(len(table)):
        values = recordings.take([row], steps)
        checksums[row] = zlib.crc32(values.data) << 20 | np.count_nonzero(values) % 2**20
        if values.dtype.kind == "f" and not isinstance(wires.input_format, tuple) and (values % 1).any():
            raise HwnnError(f"recording {row} holds fractions, and no counts of spikes; give --input-format")
    # Equal checksums show the copies, which must stay on one side of the split.
    contents = {Field(None, 1, checksums): Column()}
    rows = labelled_rows(truth, label_fields)
    splitter, training, held_out = choose_hold_out(
        table, contents, None, rows, class_indices(truth, classes), rng
    )
    labels = with_binary_scales(describe_labels(table, label_fields, classes, truth[training]))
    dataset = RecordingSet(
        tuple(structs.replace(each, position=None) for each in labels),
        classes,
        truth,
        training,
        held_out,
        splitter=splitter,
        has_test_rows=table.test_start is not None,
    )
    return SpikeSource(dataset, recordings, steps, _spike_format(wires, recordings, training), wires)


def _spike_format(wires: Wires, recordings: Recordings, training: Rows) -> Format:
    stated = wires.input_format
    if stated in (None, "auto"):
        counts = recordings.distinct_values(training)
        return exact_format("input", [int(counts.min(initial=0)), int(counts.max(initial=1))], 0)
    if not isinstance(stated, tuple) or len(stated) > 1:
        raise HwnnError("spikes have one --input-format, such as UQ1.0; give that, or leave it out")
    return stated[0]
