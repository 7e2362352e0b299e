"""The data set of signals, audio or images. It holds input codes, and scales a batch when that is taken."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hwnn.spec import Column, Format
from hwnn.train.arrays import Array, Floats, Indices, Reals, Rows
from hwnn.train.convolutional.filter_bank import FilterBank
from hwnn.train.dataset import LabelledRows
from hwnn.train.result import Saturation

# Statistics are taken on at most this many values.
_MAX_SAMPLED_VALUES = 2**22
# A channel's scale is at most this many times another's, so that one format holds the folded weights.
_MAX_SCALE_RATIO = 2**16


@dataclass(frozen=True, eq=False)
class RowTensors:
    """A tensor for each row: the `length` elements of a recording that come before its `ends`.

    Attributes
    ----------
    recordings : ndarray
        Codes of the format `stored`, in the shape (recordings, time or height, ..., channels).
    owners, ends : ndarray
        For each row, the index of its recording, and the index after its last element there.
    """

    recordings: Array
    stored: Format
    owners: Indices
    ends: Indices
    length: int

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a row's tensor."""
        return self.length, *self.recordings.shape[2:]

    def codes(self, rows: Rows) -> Array:
        """Return the tensors of `rows`."""
        if self.length == self.recordings.shape[1]:
            return np.asarray(self.recordings[self.owners[rows]])
        windows = sliding_window_view(self.recordings, self.length, axis=1)
        return np.asarray(windows[self.owners[rows], self.ends[rows] - self.length].swapaxes(1, 2))

    def sampled_values(self, rows: Rows) -> Reals:
        """Return the values of evenly spaced `rows`, with a column per channel."""
        stride = len(rows) * int(np.prod(self.shape)) // _MAX_SAMPLED_VALUES + 1
        return np.asarray(self.codes(rows[::stride]).reshape(-1, self.shape[-1]) * self.stored.step)


@dataclass(frozen=True, eq=False)
class ChannelScaling:
    """A float network takes `(value - centre) * scale`, with one of each per channel.

    Centres are values of the input's format, and scales are powers of two, so both fold into weights exactly.
    """

    centres: Reals
    scales: Reals

    @classmethod
    def fit(cls, samples: RowTensors, rows: Rows, *, shared: bool) -> "ChannelScaling":
        """Give `rows` a mean near 0, and a standard deviation near 1: in each channel, or over all."""
        values = samples.sampled_values(rows)
        step = samples.stored.step
        deviations = values.std(axis=0)
        largest = deviations.max() or step
        deviations[shared | (deviations == 0)] = largest
        scales = 2 ** -np.rint(np.log2(deviations.clip(largest / _MAX_SCALE_RATIO)))
        centres = np.full_like(scales, values.mean()) if shared else values.mean(axis=0)
        return cls(np.rint(centres / step) * step, scales)

    def __call__(self, codes: Array, stored: Format) -> Floats:
        """Scale tensors of `codes`. The result lies in memory as a `ConvNet` takes it fastest."""
        maps = np.array(codes.swapaxes(0, -1), np.float32, order="C")
        by_channel = maps.reshape(len(maps), -1)
        by_channel -= (self.centres / stored.step).astype(np.float32)[:, None]
        by_channel *= (self.scales * stored.step).astype(np.float32)[:, None]
        return maps.swapaxes(0, -1)

    def codes(self, scaled: Floats, stored: Format) -> Floats:
        """Undo the scaling, and return the nearest codes of `stored`."""
        codes = np.asarray(scaled / (self.scales * stored.step).astype(np.float32), np.float32)
        codes += (self.centres / stored.step).astype(np.float32)
        return np.rint(codes, out=codes).clip(stored.min_code, stored.max_code, out=codes)


@dataclass(frozen=True, eq=False, kw_only=True)
class SampleSet(LabelledRows):
    """Signals, audio or images made ready for training. A row is an image, a clip, or a window.

    Attributes
    ----------
    kind : {"table", "signal", "audio", "image"}
    raw : RowTensors
        What the core takes for each answer.
    features : RowTensors
        What is learned from: `raw`, or the frames of the `bank`.
    scaling : ChannelScaling
        That of the `features`.
    columns : tuple of Column
        How the data becomes the core's inputs.
    formats : tuple of Format
        The core's input format for each channel. That of `raw` holds them all.
    gives_scores : bool
        Whether the classes' scores follow the winner.
    hop : int or None
        The samples from one answer to the next, if the core takes one at a time.
    origins : ndarray
        The index in the data of each row, or of the clip that it is a window of.
    saturation : Saturation
        That of all the data's values.
    """

    kind: str
    raw: RowTensors
    features: RowTensors
    scaling: ChannelScaling
    bank: FilterBank | None
    columns: tuple[Column, ...]
    formats: tuple[Format, ...]
    gives_scores: bool
    hop: int | None
    origins: Indices
    saturation: Saturation

    @property
    def inputs(self) -> Floats:
        """The last sample of each row."""
        return np.asarray(self.raw.recordings[self.raw.owners, self.raw.ends - 1], np.float32)

    @property
    def outputs(self) -> int:
        """The number of a float network's outputs. With no labels, it reconstructs its inputs."""
        return len(self.classes or self.labels) or int(np.prod(self.features.shape))

    def batch(self, rows: Rows) -> Floats:
        """Return the scaled features of `rows`."""
        return self.scaling(self.features.codes(rows), self.features.stored)

    def targets(self, rows: Rows) -> Floats:
        return super().targets(rows) if self.labels else self.batch(rows).reshape(len(rows), -1)

    def spaced(self, rows: Rows, overlap: int) -> Rows:
        """Thin out the sorted `rows`, until any sample lies in at most about `overlap` of their windows."""
        if self.hop is None:
            return rows
        spacing = max(self.raw.length // overlap, 1)
        places = self.raw.owners[rows] * self.raw.recordings.shape[1] + self.raw.ends[rows]
        return np.asarray(rows[np.diff(places // spacing, prepend=-1) != 0])

    def split(self, rows: Rows, share: float, rng: np.random.Generator) -> tuple[Rows, Rows]:
        """Windows that mostly overlap would make the validation rows seem more than they are."""
        training, validation = super().split(rows, share, rng)
        return training, self.spaced(validation, 2)
