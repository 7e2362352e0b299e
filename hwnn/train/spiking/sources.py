"""What a spiking network learns from. Each kind of data gives a frame of input codes for each row."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from hwnn.data import DataTable, Field, Recordings, note, recordings_of
from hwnn.data.events import grouped_events, holds_events
from hwnn.errors import HwnnError
from hwnn.limits import MAX_RECORDING_VALUES, MAX_SPIKING_STEPS
from hwnn.model import Model, encode_fields, to_codes
from hwnn.spec import Column, Format, Layer, Network, TensorType
from hwnn.spec.formats import exact_format
from hwnn.train.arrays import Array, Floats, Reals, Rows
from hwnn.train.columns import LabelChoice, find_labels
from hwnn.train.convolutional import SampleOptions, choose_kind, prepare_samples
from hwnn.train.convolutional.augmentation import distort_images, distort_signals, shift_recordings
from hwnn.train.convolutional.lowering import sample_network
from hwnn.train.convolutional.preparation import holds_sound, kind_of_shape
from hwnn.train.convolutional.samples import SampleSet
from hwnn.train.convolutional.selection import for_samples
from hwnn.train.dataset import (
    Dataset,
    LabelledRows,
    class_indices,
    describe_labels,
    labelled_rows,
    prepare,
    read_truth,
    with_binary_scales,
)
from hwnn.train.evaluation import layer_sizes
from hwnn.train.finishing import with_wires
from hwnn.train.quantise import encoded
from hwnn.train.raw_numbers import Wires, with_label_units, with_scores
from hwnn.train.result import Saturation, TrainingResult, measure, result_of
from hwnn.train.spiking.options import SpikingOptions
from hwnn.train.splitting import choose_hold_out

# The input values that are held at once, in a batch or a block of rows.
MAX_BLOCK_VALUES = 2**23
_TABLE_BITS = 8
# An array holds spikes if its numbers are whole and this small, and at most this share of them is not zero.
_MAX_COUNT = 15
_MAX_DENSITY = 1 / 3


class Source(ABC):
    """A data set, and the input codes of its rows.

    Attributes
    ----------
    kind : {"table", "image", "signal", "spikes"}
    dataset : LabelledRows
    vector : TensorType
        That of the `frames`' vectors, which have one format.
    length : int or None
        The time steps in a row, or None for a table or an image, whose frame is one vector.
    """

    kind: str
    dataset: LabelledRows
    vector: TensorType
    length: int | None = None

    @abstractmethod
    def frames(self, rows: Rows) -> Array:
        """Return codes in the shape (rows, vectors, inputs)."""

    @property
    def can_distort(self) -> bool:
        """Whether `distorted` changes anything."""
        return False

    def distorted(self, rows: Rows, rng: np.random.Generator) -> Array:
        """Return the `frames` with small random changes, which should keep their classes."""
        return self.frames(rows)

    @abstractmethod
    def network(self, name: str, layers: Sequence[Layer]) -> Network:
        """Return the network of `layers` that takes the `frames`."""

    @abstractmethod
    def score(self, network: Network, float_answers: Reals) -> TrainingResult:
        """Give a `network` the ports that the user asked for, and score its exact model."""

    def blocks(self, network: Network, rows: Rows) -> Iterator[Array]:
        """Yield the input codes of `network` for `rows`, a few at a time, with a row for each."""
        shifts = [self.vector.formats[0].fraction_bits - each.fraction_bits for each in network.input_formats]
        count = self.rows_within(MAX_BLOCK_VALUES)
        for start in range(0, len(rows), count):
            frames = self.frames(rows[start : start + count])
            yield (frames >> shifts if any(shifts) else frames).reshape(len(frames), -1)

    def rows_within(self, values: int) -> int:
        """Return how many rows have at most so many input `values`, but at least 1."""
        return max(values // (self.vector.size * (self.length or 1)), 1)

    def _result(self, network: Network, float_answers: Reals, *, scores: bool) -> TrainingResult:
        """As `score`, for labels whose scales are powers of two. It counts no saturation."""
        if scores:
            network = with_scores(network)
        if not network.classes:
            network = with_label_units(network, accepts=lambda _: True)
        outputs = np.concatenate(list(map(Model(network), self.blocks(network, self.dataset.scored))))
        return result_of(network, self.dataset, outputs, float_answers, [0] * len(layer_sizes(network)))


class _Table(Source):
    kind = "table"

    def __init__(self, dataset: Dataset, wires: Wires) -> None:
        scaling = dataset.scaling.in_one_format()
        self.dataset = self._table = replace(dataset, scaling=scaling)
        self.vector = TensorType.vector(scaling.formats(_TABLE_BITS))
        self._codes = encoded(dataset.fields, scaling.columns(_TABLE_BITS), self.vector.formats)
        self._wires = wires

    def frames(self, rows: Rows) -> Array:
        return np.asarray(self._codes[rows, None])

    def network(self, name: str, layers: Sequence[Layer]) -> Network:
        return self._table.network(name, layers, _TABLE_BITS)

    def score(self, network: Network, float_answers: Reals) -> TrainingResult:
        return with_wires(measure(network, self._table, float_answers), self._table, self._wires)

    def blocks(self, network: Network, rows: Rows) -> Iterator[Array]:
        yield encode_fields(network, self._table.fields)[0][rows]


class _Samples(Source):
    def __init__(self, dataset: SampleSet) -> None:
        self.dataset = self._samples = dataset
        self.kind = dataset.kind
        shape = dataset.raw.shape
        if self.kind == "signal":
            self.length = shape[0]
            shape = shape[1:]
        self.vector = TensorType.of(shape, dataset.raw.stored)

    def frames(self, rows: Rows) -> Array:
        return self._samples.raw.codes(rows).reshape(len(rows), -1, self.vector.size)

    @property
    def can_distort(self) -> bool:
        return True

    def distorted(self, rows: Rows, rng: np.random.Generator) -> Array:
        dataset = self._samples
        distort = distort_signals if self.kind == "signal" else distort_images
        codes = dataset.scaling.codes(distort(dataset.batch(rows), rng), dataset.raw.stored)
        return codes.astype(dataset.raw.recordings.dtype, order="C").reshape(len(rows), -1, self.vector.size)

    def network(self, name: str, layers: Sequence[Layer]) -> Network:
        dataset = self._samples
        return sample_network(dataset, name, layers, dataset.labels, streams=self.kind == "signal")

    def score(self, network: Network, float_answers: Reals) -> TrainingResult:
        result = self._result(network, float_answers, scores=self._samples.gives_scores)
        return for_samples(result, result.network, self._samples)


@dataclass(frozen=True, eq=False)
class _RecordingSet(LabelledRows):
    @property
    def inputs(self) -> Floats:
        """A recording has no single vector of inputs."""
        return np.empty((len(self.truth), 0), np.float32)


class _Spikes(Source):
    kind = "spikes"

    def __init__(
        self, dataset: _RecordingSet, recordings: Recordings, steps: int, stored: Format, wires: Wires
    ) -> None:
        self.dataset = dataset
        self.vector = TensorType.of(recordings.shape, stored)
        self.length = self._steps = steps
        self._recordings = recordings
        self._stored = stored
        self._wires = wires

    def frames(self, rows: Rows) -> Array:
        values = self._values(rows)
        stored = self._stored
        if stored.fraction_bits or values.dtype.kind == "f":
            return to_codes(values.reshape(-1, self.vector.size), self.vector.formats).reshape(values.shape)
        limits = np.iinfo(values.dtype)
        return np.asarray(values.clip(max(stored.min_code, limits.min), min(stored.max_code, limits.max)))

    def _values(self, rows: Rows) -> Array:
        return self._recordings.take(rows, self._steps).reshape(len(rows), self._steps, -1)

    @property
    def can_distort(self) -> bool:
        return len(self.vector.shape) == 3

    def distorted(self, rows: Rows, rng: np.random.Generator) -> Array:
        frames = self.frames(rows)
        return shift_recordings(frames.reshape(len(rows), -1, *self.vector.shape), rng).reshape(frames.shape)

    def network(self, name: str, layers: Sequence[Layer]) -> Network:
        return Network(
            name,
            self.vector.size,
            str(self._stored),
            tuple(layers),
            self.dataset.classes,
            labels=self.dataset.labels,
            input_shape=self.vector.shape,
            bin=self._recordings.bin,
        )

    def score(self, network: Network, float_answers: Reals) -> TrainingResult:
        result = self._result(network, float_answers, scores=self._wires.scores)
        low = (self._stored.min_code - 0.5) * self._stored.step
        high = (self._stored.max_code + 0.5) * self._stored.step
        rows = self.dataset.scored
        clamped = sum(
            np.count_nonzero((each < low) | (each >= high)) for each in map(self._values, rows[:, None])
        )
        inputs = Saturation("inputs", int(clamped), len(rows) * self._steps * self.vector.size)
        return replace(result, saturation=(inputs, *result.saturation[1:]))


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
    if options.bin is not None and holds_events(table, is_expected=True):
        table = grouped_events(table)
    kind = _kind(table, sampling)
    if options.bin is not None and not table.has_events:
        raise HwnnError("--bin is for events, but this data is not read as events; leave it out")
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
        source = _Table(prepare(table, label, task, rng), wires)
    else:
        source = _Samples(prepare_samples(table, label, task, replace(sampling, kind=kind), wires, rng))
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
    if table.recordings:
        if sampling.kind not in (None, "spikes") or sampling.window:
            raise HwnnError("the rows are recordings of spikes; leave out --input-kind and --window")
        return "spikes"
    if sampling.kind:
        return sampling.kind
    if not sampling.window and _holds_spikes(table):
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
    ends = [0.0, 1.0]
    for row in range(len(table)):
        values = recordings.take([row], steps)
        checksums[row] = zlib.crc32(values.data) << 20 | np.count_nonzero(values) % 2**20
        ends = [min(ends[0], values.min()), max(ends[1], values.max())]
        if values.dtype.kind == "f" and not isinstance(wires.input_format, tuple) and (values % 1).any():
            raise HwnnError(f"recording {row} holds fractions, and no counts of spikes; give --input-format")
    # Equal checksums show the copies, which must stay on one side of the split.
    contents = {Field(None, 1, checksums): Column()}
    rows = labelled_rows(truth, label_fields)
    splitter, training, held_out = choose_hold_out(
        table, contents, None, rows, class_indices(truth, classes), rng
    )
    labels = with_binary_scales(describe_labels(table, label_fields, classes, truth[training]))
    dataset = _RecordingSet(
        tuple(structs.replace(each, position=None) for each in labels),
        classes,
        truth,
        training,
        held_out,
        splitter=splitter,
        has_test_rows=table.test_start is not None,
    )
    return _Spikes(dataset, recordings, steps, _spike_format(wires, ends), wires)


def _spike_format(wires: Wires, ends: Sequence[float]) -> Format:
    stated = wires.input_format
    if stated in (None, "auto"):
        return exact_format("input", [int(end) for end in ends], 0)
    if not isinstance(stated, tuple) or len(stated) > 1:
        raise HwnnError("spikes have one --input-format, such as UQ1.0; give that, or leave it out")
    return stated[0]
