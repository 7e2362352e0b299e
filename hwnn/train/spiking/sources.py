"""What a spiking network learns from. Each kind of data gives a frame of input codes for each row."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hwnn.data import Recordings
from hwnn.model import Model, encode_fields, to_codes
from hwnn.spec import Format, Layer, Network, TensorType
from hwnn.train.arrays import Array, Floats, Reals, Rows
from hwnn.train.convolutional.augmentation import distort_images, distort_signals, shift_recordings
from hwnn.train.convolutional.lowering import sample_network
from hwnn.train.convolutional.preparation import kind_of_shape
from hwnn.train.convolutional.samples import SampleSet
from hwnn.train.convolutional.selection import for_samples
from hwnn.train.dataset import Dataset, LabelledRows
from hwnn.train.evaluation import layer_sizes
from hwnn.train.finishing import with_wires
from hwnn.train.quantise import encoded
from hwnn.train.raw_numbers import Wires, with_label_units, with_scores
from hwnn.train.result import Saturation, TrainingResult, measure, result_of

# The input values that are held at once, in a batch or a block of rows.
MAX_BLOCK_VALUES = 2**23
_TABLE_BITS = 8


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


class TableSource(Source):
    """A table, whose columns are scaled into one format."""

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


class SampleSource(Source):
    """Images, or signals that the core takes a sample at a time."""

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
class RecordingSet(LabelledRows):
    """The labels and the split of recordings."""

    @property
    def inputs(self) -> Floats:
        """A recording has no single vector of inputs."""
        return np.empty((len(self.truth), 0), np.float32)


class SpikeSource(Source):
    """Recordings, cut or padded to so many `steps`, and clamped to the format `stored`."""

    kind = "spikes"

    def __init__(
        self, dataset: RecordingSet, recordings: Recordings, steps: int, stored: Format, wires: Wires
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
        shape = self.vector.shape
        return len(shape) == 3 and kind_of_shape(shape) == "image"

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
