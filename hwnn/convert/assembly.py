"""A whole network from a model's stages, at given widths.

The network's inputs: the columns' scaling and formats, which are a quantised model's own levels.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from hwnn.convert.calibration import FractionalRange, Samples
from hwnn.convert.rounding import CalibrationData, Rounding, SumStatistics, round_stage
from hwnn.convert.source import Box, Curve, Levels, Reals, SourceLayer
from hwnn.convert.thresholds import lookup_layer, on_grid, ordering_bias, threshold_layer, whole_format
from hwnn.spec import Column, Dense, Format, Layer, Linear, Network, Winner
from hwnn.spec.formats import name_formats
from hwnn.train.partial_networks import dense, encoded, model_of
from hwnn.train.quantise import covering_format

_FLOAT32_BITS = 24


class Inputs(NamedTuple):
    """The `columns`, and their codes on the calibration rows. `first` takes the place of the first stage.

    If it has no activation, it only scales and shifts the inputs for the second stage, and needs no layer.
    """

    columns: tuple[Column, ...]
    feed: CalibrationData
    first: SourceLayer


def scaled_inputs(stage: SourceLayer, samples: Samples, calibration: Reals, bits: int) -> Inputs:
    """Inputs that divide each column's range into equal steps."""
    scaling = samples.dataset.scaling
    columns = scaling.columns(bits)
    gain = np.array([1 / column.scale for column in columns])
    shift = np.array([column.offset for column in columns])
    return Inputs(
        columns, _feed(samples, calibration, columns, scaling.formats(bits)), stage.after(gain, shift)
    )


def quantiser_inputs(
    stage: SourceLayer, samples: Samples, calibration: Reals, rng: np.random.Generator
) -> Inputs | None:
    """Inputs on the grid of the model's own input quantiser, if its first `stage` is one."""
    levels = stage.activation
    if not (stage.elementwise and isinstance(levels, Levels) and stage.weights.all()):
        return None
    uniform = samples.uniform(len(calibration) // 4 + 100, rng)
    # After rows of whole numbers, halves are the likeliest fractions, and the quantiser may see ties in them.
    takes_halves = [isinstance(span, FractionalRange) for span in samples.dataset.scaling.spans]
    uniform[::2, takes_halves] = np.rint(2 * uniform[::2, takes_halves]) / 2
    rows = np.vstack([*samples.input_range, calibration, uniform])
    expected = stage(rows)
    # The source divides in float32, so its own rounding decides this share of the values.
    noise = (levels.high - levels.low) * 2.0 ** (2 - _FLOAT32_BITS)
    for stored, first in _encodings(levels, len(stage.bias)):
        # Inputs round to the nearest code, so half a step less rounds them down.
        centre = stored.step / 2 if levels.rounding == "down" else 0
        offsets = (first.bias + centre - stage.bias) / stage.weights
        ties = _ties(levels, stored, first)
        units = zip(samples.dataset.scaling.columns(1), offsets, stage.weights, strict=True)
        columns = tuple(
            replace(column, offset=offset, scale=scale, ties=ties) for column, offset, scale in units
        )
        formats = (stored,) * len(columns)
        codes = encoded(samples.fields(rows), columns, formats)
        differs = first(codes * stored.step) != expected
        if not differs[:2].any() and differs.mean() <= noise:
            break
    return Inputs(columns, CalibrationData(codes[2:][: len(calibration)], formats), first)


def _encodings(levels: Levels, count: int) -> Iterator[tuple[Format, SourceLayer]]:
    """Input formats, the cheapest first, each with the stage from its values to the levels.

    The codes can be the levels themselves. If the input range reaches a spare code, or the quantiser rounds
    ties in another way, a layer must follow them, and it may need fraction bits.
    """
    stored = whole_format(levels.low, levels.high)
    needed = max((levels.high - levels.low).bit_length(), 1)
    ones = np.ones(count)
    if stored.width == needed:
        yield stored, SourceLayer(ones, np.zeros(count))
    else:  # The levels are moved by a zero point.
        shifted = Format(stored.signed, needed, 0)
        yield shifted, SourceLayer(ones, np.full(count, float(levels.low - shifted.min_code)))
    for fraction_bits in range(_FLOAT32_BITS - stored.width):
        yield Format(stored.signed, stored.width, fraction_bits), SourceLayer(ones, np.zeros(count), levels)


def _ties(levels: Levels, stored: Format, first: SourceLayer) -> str:
    """Where the inputs' ties must go, so that they reach the same levels as the quantiser's."""
    if levels.rounding != "convergent" or stored.step != 1:
        return "up"
    return "odd" if first.bias[0] % 2 else "even"


def _feed(
    samples: Samples, rows: Reals, columns: tuple[Column, ...], formats: Sequence[Format]
) -> CalibrationData:
    return CalibrationData(encoded(samples.fields(rows), columns, formats), tuple(formats))


# What has a width: ("inputs", 0), or ("weights", k) or ("values", k) for stage k.
Part = tuple[str, int]
Widths = Mapping[Part, int]

# An output this many times its range away from 0 leaves that distance to its label's offset.
_FAR_FROM_ZERO = 8


class Assembler:
    """`stages` take the data's own units. The formats hold the `ranges` of their sums without clamping.

    A `quantised` model keeps its weights and levels.
    """

    def __init__(
        self,
        stages: Sequence[SourceLayer],
        ranges: Sequence[Box],
        samples: Samples,
        name: str,
        rng: np.random.Generator,
        *,
        quantised: bool,
    ) -> None:
        self._samples = samples
        self._name = name
        self._quantised = quantised
        self._calibration = samples.calibration(rng)
        self._scaled_inputs: dict[int, Inputs] = {}
        self._own_inputs = quantiser_inputs(stages[0], samples, self._calibration, rng)
        if samples.dataset.classes and not quantised and not stages[-1].elementwise:
            last = stages[-1]  # What all scores share cannot change the winner.
            shared = [
                each[..., :1] if len(last.bias) == 2 else np.median(each, -1, keepdims=True)
                for each in (last.weights, last.bias)
            ]
            stages = [*stages[:-1], SourceLayer(last.weights - shared[0], last.bias - shared[1])]
        self._stages = list(stages)
        self._sums = _calibrate(stages, ranges, self._calibration)

    def network(self, widths: Widths) -> Network:
        """Only the widths that matter are looked up."""
        columns, feed, first = self._own_inputs or self._inputs(widths["inputs", 0])
        formats = feed.formats
        dataset = self._samples.dataset
        layers: list[Dense] = []
        gain: Any = 1
        shift: Any = 0
        remaining = enumerate([first, *self._stages[1:]])
        for index, stage in remaining:
            if stage.activation is None and index < len(self._stages) - 1:
                gain = stage.weights
                shift = stage.bias
                continue
            stage = stage.after(gain, shift)
            is_curve = isinstance(stage.activation, Curve)
            if is_curve and (table := lookup_layer(stage, self._stages[index + 1], feed.formats)):
                next(remaining)  # The table includes the next stage.
                layers.append(table)
                feed = _through(table, feed)
                gain = 1
                shift = 0
                continue
            sums, stage = (self._quantised and _whole_sums(stage, feed)) or (None, stage)
            feed = _through(sums, feed)
            layer, gain, shift = self._layer(index, stage, feed, widths)
            if index < len(self._stages) - 1:
                feed = _through(layer, feed)
            layers += _merged(sums, layer) if sums and layer else filter(None, (sums, layer))
        if not layers:
            passing: Any = np.eye(len(formats))
            layers.append(Dense(passing, Linear(), output_format=name_formats(formats)))
        ending: list[Layer] = [Winner()] if dataset.classes else []
        labels = dataset.labels
        if not dataset.classes:
            units = zip(labels, *np.broadcast_arrays(gain, shift), strict=True)
            labels = tuple(replace(label, scale=1 / unit, offset=offset) for label, unit, offset in units)
        described = dataset.classes, columns, labels
        return Network(self._name, len(formats), name_formats(formats), (*layers, *ending), *described)

    def _layer(
        self, index: int, stage: SourceLayer, feed: CalibrationData, widths: Widths
    ) -> tuple[Dense | None, Any, Any]:
        """The layer, if one is needed, and the gain and shift from its outputs to the stage's."""
        chooses, last = bool(self._samples.dataset.classes), stage.activation is None
        if stage.elementwise and isinstance(stage.activation, Levels):
            return threshold_layer(stage.after(feed.steps, 0), stage.activation, feed.formats), 1, 0
        if stage.elementwise and last and not chooses and stage.weights.all():
            return None, stage.weights, stage.bias
        units = stage.weights * feed.steps if stage.elementwise and last and chooses else np.zeros(1)
        if units.max() == units.min() > 0:  # The scores differ only in their biases.
            bias = ordering_bias(stage.bias / units[0])
            weights = np.diag(1 / feed.steps)
            output = covering_format(weights, bias, feed.formats, min(Format.narrowest(bias).step, 1))
            return dense(weights, bias, Linear(), output) if bias.any() else None, 1, 0
        values = 0 if isinstance(stage.activation, Levels) else widths["values", index]
        gives_scores = chooses and (last or (index == len(self._stages) - 2 and self._stages[-1].elementwise))
        bits = Rounding(widths["weights", index], values, gives_scores or (self._quantised and not last))
        mean, low, high = self._sums[index]
        shift = np.zeros(len(mean))
        if last and not chooses:
            shift = np.where(np.abs(mean) > _FAR_FROM_ZERO * (high - low), mean, 0)
        layer, units = round_stage(stage, feed, SumStatistics(mean - shift, low - shift, high - shift), bits)
        return layer, units, shift

    def _inputs(self, bits: int) -> Inputs:
        if bits not in self._scaled_inputs:
            self._scaled_inputs[bits] = scaled_inputs(self._stages[0], self._samples, self._calibration, bits)
        return self._scaled_inputs[bits]


def _calibrate(stages: Sequence[SourceLayer], ranges: Sequence[Box], rows: Reals) -> list[SumStatistics]:
    """The last stage's format always covers its sums, so its range on the rows sets only its step."""
    found = []
    for stage, (low, high) in zip(stages, ranges, strict=True):
        sums = stage.sums(rows)
        if stage.activation is None:
            found.append(SumStatistics(sums.mean(axis=0), sums.min(axis=0), sums.max(axis=0)))
        else:
            found.append(SumStatistics(sums.mean(axis=0), low, high))
            rows = stage.activation(sums)
    return found


def _whole_sums(stage: SourceLayer, feed: CalibrationData) -> tuple[Dense, SourceLayer] | None:
    """A layer of the stage's own whole-number weights, and what is left to do to each of its sums."""
    if stage.elementwise or (grid := on_grid(stage.weights * feed.steps[:, None])) is None:
        return None
    codes, units = grid
    if isinstance(stage.activation, Levels) and (top := np.abs(codes).max()) > 1:
        # A batch norm may have negated a neuron's weights, and +8 takes a bit more than -8.
        signs = np.where(codes.max(axis=0) == top, -1, 1)
        codes, units = codes * signs, units * signs
    weights: Reals = codes * feed.steps.max() / feed.steps[:, None]
    bias, step = np.zeros(len(stage.bias)), float(feed.steps.max())
    layer = dense(weights, bias, Linear(), covering_format(weights, bias, feed.formats, step))
    return layer, SourceLayer(units / step, stage.bias, stage.activation)


def _through(layer: Dense | None, feed: CalibrationData) -> CalibrationData:
    if layer is None:
        return feed
    return CalibrationData(model_of([layer], feed.formats)(feed.codes), layer.output_formats)


def _merged(sums: Dense, elementwise: Dense) -> list[Dense]:
    """One layer for both, if the second only shifts or negates each sum before its bias."""
    gains = np.diag(np.array(elementwise.weights))
    sizes = np.unique(np.abs(gains[gains != 0]))
    if len(sizes) > 1 or (np.frexp(sizes)[0] != 0.5).any():
        return [sums, elementwise]
    return [replace(elementwise, weights=np.array(sums.weights) * gains[:, None], weight_format=None)]
