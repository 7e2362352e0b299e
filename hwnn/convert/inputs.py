"""The network's inputs: the columns' scaling and formats, which are a quantised model's own levels."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from hwnn.convert.rounding import Feed
from hwnn.convert.samples import Samples
from hwnn.convert.spans import FractionalSpan
from hwnn.convert.stages import Levels, Reals, Stage
from hwnn.convert.thresholds import whole_format
from hwnn.spec import Column, Format
from hwnn.train.parts import encoded

_FLOAT32_BITS = 24


class Inputs(NamedTuple):
    """The `columns`, and their codes on the calibration rows. `first` takes the place of the first stage.

    If it has no activation, it only scales and shifts the inputs for the second stage, and needs no layer.
    """

    columns: tuple[Column, ...]
    feed: Feed
    first: Stage


def scaled_inputs(stage: Stage, samples: Samples, calibration: Reals, bits: int) -> Inputs:
    """Inputs that divide each column's range into equal steps."""
    scaling = samples.problem.scaling
    columns = scaling.columns(bits)
    gain = np.array([1 / column.scale for column in columns])
    shift = np.array([column.offset for column in columns])
    return Inputs(
        columns, _feed(samples, calibration, columns, scaling.formats(bits)), stage.after(gain, shift)
    )


def quantiser_inputs(
    stage: Stage, samples: Samples, calibration: Reals, rng: np.random.Generator
) -> Inputs | None:
    """Inputs on the grid of the model's own input quantiser, if its first `stage` is one."""
    levels = stage.activation
    if not (stage.elementwise and isinstance(levels, Levels) and stage.weights.all()):
        return None
    uniform = samples.uniform(len(calibration) // 4 + 100, rng)
    # After rows of whole numbers, halves are the likeliest fractions, and the quantiser may see ties in them.
    takes_halves = [isinstance(span, FractionalSpan) for span in samples.problem.scaling.spans]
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
        units = zip(samples.problem.scaling.columns(1), offsets, stage.weights, strict=True)
        columns = tuple(
            replace(column, offset=offset, scale=scale, ties=ties) for column, offset, scale in units
        )
        formats = (stored,) * len(columns)
        codes = encoded(samples.fields(rows), columns, formats)
        differs = first(codes * stored.step) != expected
        if not differs[:2].any() and differs.mean() <= noise:
            break
    return Inputs(columns, Feed(codes[2:][: len(calibration)], formats), first)


def _encodings(levels: Levels, count: int) -> Iterator[tuple[Format, Stage]]:
    """Input formats, the cheapest first, each with the stage from its values to the levels.

    The codes can be the levels themselves. If the input range reaches a spare code, or the quantiser rounds
    ties in another way, a layer must follow them, and it may need fraction bits.
    """
    stored = whole_format(levels.low, levels.high)
    needed = max((levels.high - levels.low).bit_length(), 1)
    ones = np.ones(count)
    if stored.width == needed:
        yield stored, Stage(ones, np.zeros(count))
    else:  # The levels are moved by a zero point.
        shifted = Format(stored.signed, needed, 0)
        yield shifted, Stage(ones, np.full(count, float(levels.low - shifted.min_code)))
    for fraction_bits in range(_FLOAT32_BITS - stored.width):
        yield Format(stored.signed, stored.width, fraction_bits), Stage(ones, np.zeros(count), levels)


def _ties(levels: Levels, stored: Format, first: Stage) -> str:
    """Where the inputs' ties must go, so that they reach the same levels as the quantiser's."""
    if levels.rounding != "convergent" or stored.step != 1:
        return "up"
    return "odd" if first.bias[0] % 2 else "even"


def _feed(samples: Samples, rows: Reals, columns: tuple[Column, ...], formats: Sequence[Format]) -> Feed:
    return Feed(encoded(samples.fields(rows), columns, formats), tuple(formats))
