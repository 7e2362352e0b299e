"""Raw numbers on the wires: a finished network's scaling, moved from its columns and labels into its layers.

An affine map is either folded into the weights next to it, or done by a layer of its own. Each way is tried
at rising precision until the caller's test of accuracy passes, and the one of fewer logic cells is kept.
"""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from hwnn.data import DataTable, Field, note
from hwnn.errors import HwnnError, at
from hwnn.hdl.compiler.network import count_weights
from hwnn.hdl.selection import build_core, parallel_estimate
from hwnn.limits import MAX_FORMAT_BITS
from hwnn.spec import (
    Column,
    Conv,
    Dense,
    Feedback,
    Format,
    Layer,
    Linear,
    Network,
    Neurons,
    Repeat,
    Scale,
    Step,
    Window,
    Winner,
    code_limits,
)
from hwnn.spec.base import flag
from hwnn.spec.convolution import Filters
from hwnn.spec.encoding import offsets_and_scales
from hwnn.spec.formats import format_summary, name_formats
from hwnn.spec.network import prepended
from hwnn.train.arrays import Reals
from hwnn.train.options import listed
from hwnn.train.scaling import InputRange

log = logging.getLogger(__name__)

# The precisions to try: a folded weight's extra bits, or a gain's significant bits after its first.
_PRECISIONS = (0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20)
# The fraction bits that "auto" tries beyond the network's own, as a fraction is now rounded twice.
_SPARE_BITS = (2, 5, 12)
# A layer of gains must save this share of the cells, as it also adds to the latency.
_MIN_SAVING = 0.1
# Larger networks are compared as folded cores.
_MAX_PARALLEL_WEIGHTS = 2000
_MULTIPLIERS = 8
# Up to here, a diagonal dense layer makes a smaller folded core than the engine that a `Scale` needs.
_MAX_DIAGONAL_INPUTS = 32
# So many columns with no names are taken for one signal or image.
_MIN_SIGNAL_INPUTS = 16
# A longer last axis is one of space or time.
_MAX_CHANNELS = 16

# Whether a network is accurate enough, and the cost of its core, which is infinite if it has none.
Accepts = Callable[[Network], bool]
Cost = Callable[[Network], float]


def _default_cost(network: Network) -> Cost:
    """The cost by which versions of `network` are compared: that of a parallel core, if it is small."""
    return _parallel_cells if count_weights(network) <= _MAX_PARALLEL_WEIGHTS else _folded_area_time


def _parallel_cells(network: Network) -> float:
    return parallel_estimate(network) or _folded_area_time(network)


def _folded_area_time(network: Network) -> float:
    """Cells times cycles, as a folded core can always be made smaller by making it slower."""
    try:
        core = build_core(network, multipliers=_MULTIPLIERS)
    except HwnnError:
        return math.inf
    return core.resources.cells * core.interval


@dataclass(frozen=True)
class Wires:
    """What the user wants on a core's ports.

    Attributes
    ----------
    input_format : tuple of Format, "auto", "scaled" or None
        The formats of the data's own numbers: one for all, or one per numeric column or channel. "auto"
        chooses them from the data. "scaled" leaves the scaling to the sender, and None to the command.
    scores : bool
        Whether a classifier gives its scores after the winner.
    """

    input_format: tuple[Format, ...] | str | None = None
    scores: bool = False

    @classmethod
    def of(cls, input_format: Any, scores: Any) -> "Wires":
        """Check the options as the user gave them."""
        scores = flag("scores", scores)
        if input_format is None:
            return cls(None, scores)
        words = [word.lower() for word in listed(input_format)]
        if words in (["auto"], ["scaled"]):
            return cls(words[0], scores)
        with at("--input-format"):
            return cls(tuple(Format.parse(word) for word in listed(input_format) or [""]), scores)

    @property
    def is_raw(self) -> bool:
        """Whether the user asked for the data's own numbers."""
        return self.input_format not in (None, "scaled")

    @property
    def are_changed(self) -> bool:
        """Whether the user asked for any change to a trained network's ports."""
        return self.is_raw or self.scores

    def apply(
        self,
        network: Network,
        fields: Sequence[Field],
        accepts: Accepts,
        cost: Cost | None = None,
        spans: Sequence[InputRange] = (),
    ) -> Network:
        """Return `network` with these ports. With raw inputs, values also come in their labels' units.

        `fields` are the data's columns that make inputs. Raises `HwnnError` if the formats cannot hold
        them, or if no network that `accepts` passes can be made.
        "auto" also holds each input's range in `spans`.
        """
        if self.is_raw:
            assert self.input_format is not None
            # The inputs go first, as the answers can be converted with as little error as is left to spend.
            network = with_raw_inputs(network, fields, self.input_format, accepts, cost, spans)
            network = with_label_units(network, accepts, cost)
        return with_scores(network) if self.scores else network


def with_input_shape(network: Network, table: DataTable) -> Network:
    """Return a flat network with the shape of the signals or images in `table`, if a channel has one scale.

    Its columns are then stored once per channel.
    """
    shape = table.sample_shape
    if network.input_shape or len(shape) < 2 or math.prod(shape) != network.inputs:
        return network
    if not isinstance(network.layers[0], Dense) or network.readers(0) != [0]:
        return network
    if shape[-1] > _MAX_CHANNELS:
        shape = *shape, 1
    columns = zip(network.data_columns, network.input_formats, strict=True)
    scalings = [(column.offset, column.scale, fmt) for column, fmt in columns]
    if scalings != scalings[: shape[-1]] * (network.inputs // shape[-1]):
        return network
    return replace(network, input_shape=shape)


class _Input(NamedTuple):
    """An input's `column` and `field`, and the statistics of its raw values. A category has no field."""

    column: Column
    field: Field | None = None
    low: float = 0
    high: float = 1
    mean: float = 0
    deviation: float = 0
    is_whole: bool = True
    has_gaps: bool = False
    span: InputRange | None = None


def _inputs(network: Network, fields: Sequence[Field]) -> list[_Input]:
    inputs = []
    used = [column for column in network.data_columns if not column.ignore]
    for column, field in zip(used, fields, strict=True):
        if column.categories:
            inputs += [_Input(column)] * column.inputs
            continue
        numbers = field.numbers()
        gaps = np.isnan(numbers)
        numbers[gaps] = column.missing or 0
        statistics = map(float, (numbers.min(), numbers.max(), numbers.mean(), numbers.std()))
        low, high, mean, deviation = statistics
        is_whole = bool((numbers == np.rint(numbers)).all())
        inputs.append(_Input(column, field, low, high, mean, deviation, is_whole, bool(gaps.any())))
    return inputs


def with_raw_inputs(
    network: Network,
    fields: Sequence[Field],
    input_format: Sequence[Format] | str,
    accepts: Accepts,
    cost: Cost | None = None,
    spans: Sequence[InputRange] = (),
) -> Network:
    """Return a network that takes the numbers of `fields` unscaled. `Wires` describes the arguments."""
    inputs = _inputs(network, fields)
    if spans:
        pairs = zip(inputs, spans, strict=True)
        inputs = [each._replace(span=span, is_whole=each.is_whole and span.whole) for each, span in pairs]
    if input_format == "auto" and not all(each.is_whole for each in inputs):
        for spare_bits in _SPARE_BITS[:-1]:
            with suppress(HwnnError):
                formats = _wire_formats(network, inputs, input_format, spare_bits)
                return _with_formats(network, inputs, formats, accepts, cost)
    formats = _wire_formats(network, inputs, input_format, _SPARE_BITS[-1])
    return _with_formats(network, inputs, formats, accepts, cost)


def _with_formats(
    network: Network,
    inputs: Sequence[_Input],
    formats: tuple[Format, ...],
    accepts: Accepts,
    cost: Cost | None,
) -> Network:
    for each, fmt in zip(inputs, formats, strict=True):
        _check_holds(network, inputs, each, fmt)
    columns = _unscaled_columns(network, inputs)
    offsets, gains = np.array([(each.column.offset, each.column.scale) for each in inputs], float).T
    means = np.array([each.mean for each in inputs])
    scaling = _Affine(gains, -offsets * gains, means)
    if not offsets.any() and (gains == 1).all() and formats == network.input_formats:
        return replace(network, columns=columns)

    def rewired(layers: Sequence[Layer]) -> Network:
        return replace(network, input_format=name_formats(formats), columns=columns, layers=tuple(layers))

    chosen = _cheaper(
        lambda bits: rewired(_folded_into_first(network, scaling, formats, bits)),
        lambda bits: rewired(_with_first_gains(network, scaling, bits)),
        accepts,
        cost or _default_cost(network),
    )
    if chosen is None:
        raise _inaccuracy_error(network, inputs, formats)
    is_folded = len(chosen.layers) == len(network.layers)
    place = "is folded into the first weights" if is_folded else "is done by layer 0"
    shown = format_summary(tuple(fmt for each, fmt in zip(inputs, formats, strict=True) if each.field))
    note(f"The inputs are the data's own numbers, in {shown}. Their scaling {place}.")
    return chosen


def _is_signal(network: Network, inputs: Sequence[_Input]) -> bool:
    """Whether the inputs are samples or pixels, and not a table's unrelated columns."""
    are_many_unnamed = len(inputs) >= _MIN_SIGNAL_INPUTS and inputs[0].column.name is None
    return bool(network.input_shape or network.audio or are_many_unnamed)


def _wire_formats(
    network: Network, inputs: Sequence[_Input], given: Sequence[Format] | str, spare_bits: int
) -> tuple[Format, ...]:
    """Each input's format. A category keeps its own."""
    numeric = [index for index, each in enumerate(inputs) if each.field]
    if not numeric:
        raise HwnnError("--input-format is for columns of numbers, but all hold categories; leave it out")
    if isinstance(given, str):
        groups = [numeric] if _is_signal(network, inputs) else [[index] for index in numeric]
        given = [_suitable_format(network, inputs, group, spare_bits) for group in groups]
    channels = network.tensors[0].shape[-1] if network.input_shape else len(numeric)
    if len(given) not in (1, channels):
        raise HwnnError(
            f"--input-format lists {len(given)} formats; give one, or one for each of the {channels} "
            f"{'channels' if network.input_shape else 'columns of numbers'}"
        )
    formats = list(network.input_formats)
    for order, index in enumerate(numeric):
        formats[index] = given[order % len(given)]
    return tuple(formats)


def _suitable_format(
    network: Network, inputs: Sequence[_Input], indices: Iterable[int], spare_bits: int
) -> Format:
    """The narrowest format for these inputs, with `spare_bits` below the network's own rounding of them."""
    if network.audio:
        return Format(True, network.audio.bits, 0)
    fraction_bits = 0
    ends = []
    for index in indices:
        each = inputs[index]
        ends += [each.low, each.high]
        if each.span:
            ends += [each.span.low, each.span.high]
        if not each.is_whole:
            step = network.input_formats[index].step / abs(each.column.scale)
            fraction_bits = max(
                fraction_bits, spare_bits - math.floor(math.log2(min(step, each.deviation or step)))
            )
    return _holding(min(ends), max(ends), fraction_bits)


def _holding(low: float, high: float, fraction_bits: int) -> Format:
    """The narrowest format with that step for this range. At the limit of width, the step is coarser."""
    lowest = math.floor(math.ldexp(low, fraction_bits))
    highest = math.ceil(math.ldexp(high, fraction_bits))
    signed = lowest < 0
    width = max(max(highest, -lowest - 1, 0).bit_length() + signed, 1)
    if width > MAX_FORMAT_BITS:
        return _holding(low, high, fraction_bits - 1)
    return Format(signed, width - fraction_bits, fraction_bits)


def _remedy(network: Network, inputs: Sequence[_Input]) -> str:
    numeric = [index for index, each in enumerate(inputs) if each.field]
    return f"give --input-format {_suitable_format(network, inputs, numeric, _SPARE_BITS[0])}, or auto"


def _check_holds(network: Network, inputs: Sequence[_Input], each: _Input, fmt: Format) -> None:
    """Raise if an input's values lie outside `fmt`, or if its step would round most of them to one."""
    if each.field is None:
        return
    low = fmt.min_code * fmt.step
    high = fmt.max_code * fmt.step
    if each.low < low - fmt.step / 2 or each.high >= high + fmt.step / 2:
        numbers = each.field.numbers()
        row = int(np.nanargmin(numbers) if each.low < low - fmt.step / 2 else np.nanargmax(numbers))
        raise HwnnError(
            f"{each.field.place(row)}: {each.field.cell(row)} is outside {fmt}, which holds {low:.10g} to "
            f"{high:.10g}; {_remedy(network, inputs)}"
        )
    # The corner of an image hardly changes, and matters as little.
    if (
        not _is_signal(network, inputs)
        and fmt.step > each.deviation > 0
        and np.nanmax(each.field.numbers() % fmt.step) > 0
    ):
        raise HwnnError(
            f"{each.field} runs from {each.low:g} to {each.high:g}, and the steps of {fmt.step:g} in {fmt} "
            f"are too coarse for it; {_remedy(network, inputs)}"
        )


def _inaccuracy_error(network: Network, inputs: Sequence[_Input], formats: Sequence[Format]) -> HwnnError:
    """Name the column that its format rounds the most, compared with how the network rounded it."""
    coarseness = [
        0 if each.is_whole and fmt.step <= 1 else fmt.step * abs(each.column.scale) / own.step
        for each, fmt, own in zip(inputs, formats, network.input_formats, strict=True)
    ]
    worst = int(np.argmax(coarseness))
    if not coarseness[worst]:
        return HwnnError("no scaling in the core keeps the network's accuracy; give --input-format scaled")
    return HwnnError(
        f"{inputs[worst].field}: the steps of {formats[worst].step:g} in {formats[worst]} are too coarse to "
        f"keep the network's accuracy; give more fraction bits, or {_remedy(network, inputs)[5:]}"
    )


def _unscaled_columns(network: Network, inputs: Sequence[_Input]) -> tuple[Column, ...] | None:
    """The columns without their scaling. A signal that has no gaps needs no stand-ins for missing values."""
    columns = [replace(column, offset=0, scale=1, ties="up") for column in network.data_columns]
    if _is_signal(network, inputs) and not any(each.has_gaps for each in inputs):
        columns = [replace(column, missing=None) for column in columns]
    return None if set(columns) == {Column()} else tuple(columns)


class _Affine(NamedTuple):
    """The map `gain * x + shift` for each element. Rounded versions of it are exact at x = `centre`."""

    gain: Reals
    shift: Reals
    centre: Reals

    def per_channel(self, channels: int) -> "_Affine":
        """The same with an entry per channel. Raises `HwnnError` if a channel's elements differ."""
        gain, shift, centre = (part.reshape(-1, channels) for part in self)
        if np.ptp(gain, axis=0).any() or np.ptp(shift, axis=0).any():
            raise HwnnError("a channel has several scales")
        return _Affine(gain[0], shift[0], centre.mean(axis=0))


def _cheaper(
    folded: Callable[[int], Network], separate: Callable[[int], Network], accepts: Accepts, cost: Cost
) -> Network | None:
    """The cheaper of two ways to scale, each at the lowest precision that it needs; or None if both fail."""
    found = [_least_precise(make, accepts) for make in (folded, separate)]
    if found[0] is None or found[1] is None:
        return found[0] or found[1]
    cells = cost(found[0]), cost(found[1])
    log.debug("Scaling costs %s in the weights, and %s as a layer.", *cells)
    return found[1] if cells[1] < (1 - _MIN_SAVING) * cells[0] else found[0]


def _least_precise(make: Callable[[int], Network], accepts: Accepts) -> Network | None:
    previous = None
    for bits in _PRECISIONS:
        try:
            network = make(bits)
        except HwnnError:  # This way does not suit the network, or no format is wide enough.
            return None
        if network != previous and accepts(network):
            return network
        previous = network
    return None


def _rounded(values: Reals, steps: Any) -> Reals:
    return np.asarray(np.rint(values / steps) * steps)


def _power_of_two(values: Reals) -> Reals:
    """The largest power of two that does not exceed each magnitude."""
    return np.asarray(np.ldexp(0.5, np.frexp(values)[1]))


def _fitting(values: Reals, steps: Any) -> Reals:
    """`values` rounded to `steps`, or more coarsely if no format would be wide enough for that."""
    finest = _power_of_two(np.abs(values).max()) * 2.0 ** (3 - MAX_FORMAT_BITS)
    return _rounded(values, np.maximum(steps, finest))


def _with_parameters(layer: Any, weights: Reals, bias: Reals, **fields: Any) -> Any:
    return replace(layer, weights=weights, bias=bias, weight_format=None, bias_format=None, **fields)


def _folded_into_first(
    network: Network, scaling: _Affine, formats: Sequence[Format], bits: int
) -> list[Layer]:
    """The layers, with `scaling` folded into the first that has weights, which get so many more `bits`."""
    index = int(isinstance(network.layers[0], Window | Repeat))
    layer = network.layers[min(index, len(network.layers) - 1)]
    is_linear = isinstance(layer, Filters) or (isinstance(layer, Dense) and layer.has_exact_sum)
    if not is_linear or network.readers(index) != [index]:
        raise HwnnError("the input does not go to one layer of weights")
    assert isinstance(layer, Neurons)
    (operand,) = network.operands(index)
    scaling = _Affine(*(np.resize(part, operand.size) for part in scaling))
    weights = np.array(layer.weights)
    changes = {}
    if isinstance(layer, Filters):
        channels = layer.geometry(operand.shape).channels
        scaling = scaling.per_channel(channels)
        if isinstance(layer, Conv):
            changes["pad_value"] = _raw_padding(layer, scaling, formats[0])
        # A filter's row has its group's channels once per tap.
        groups = np.arange(channels).reshape(layer.group_count, -1)
        rows = np.tile(groups, weights.shape[1] // groups.shape[1]).repeat(
            len(weights) // len(groups), axis=0
        )
        scaling = _Affine(*(part[rows] for part in scaling))
    folded = _fitting(weights * scaling.gain, layer.weight_q.step * _power_of_two(scaling.gain) / 2**bits)
    at_centre = weights * (scaling.gain * scaling.centre + scaling.shift) - folded * scaling.centre
    sum_step = layer.weight_q.step * min(fmt.step for fmt in set(operand.formats))
    bias = _fitting(layer.bias + at_centre.sum(axis=1), min(layer.bias_q.step, sum_step) / 2**bits)
    layers = list(network.layers)
    layers[index] = _with_parameters(layer, folded, bias, **changes)
    return layers


def _raw_padding(layer: Conv, scaling: _Affine, fmt: Format) -> float:
    """The raw value that stands for a convolution's padding."""
    if layer.padding == 0:
        return 0
    values = _rounded((layer.pad_value - scaling.shift) / scaling.gain, fmt.step)
    if np.ptp(values):
        raise HwnnError("the channels need different padding")
    return float(values[0])


def _with_first_gains(network: Network, scaling: _Affine, bits: int) -> list[Layer]:
    """The layers, after a new one that makes their inputs, with gains of `bits` + 1 significant bits."""
    channels = network.tensors[0].shape[-1]
    formats = network.input_formats[:channels]
    if formats * (network.inputs // channels) != network.input_formats:
        raise HwnnError("a channel has several formats")
    ties = {column.ties for column in network.data_columns}
    first = _gains_layer(network, scaling.per_channel(channels), formats, bits)
    first = replace(first, rounding="convergent" if ties == {"even"} else "nearest")
    return list(prepended(first, network.layers))


def _gains_layer(network: Network, scaling: _Affine, formats: Sequence[Format], bits: int) -> Dense | Scale:
    """A layer that applies `scaling` to each channel, and rounds and clamps the results to `formats`."""
    gains: Any = _fitting(scaling.gain, _power_of_two(scaling.gain) / 2**bits)
    steps = np.array([fmt.step for fmt in formats])
    bias: Any = _fitting((scaling.gain - gains) * scaling.centre + scaling.shift, steps / 2 ** (bits + 1))
    is_flat = all(len(tensor.shape) == 1 for tensor in network.tensors)
    if is_flat and len(gains) <= _MAX_DIAGONAL_INPUTS:
        diagonal: Any = np.diag(gains)
        return Dense(diagonal, Linear(), bias, name_formats(formats))
    return Scale(gains, Linear(), bias, name_formats(formats))


def with_label_units(network: Network, accepts: Accepts, cost: Cost | None = None) -> Network:
    """Return a network whose outputs are in its labels' own units. It is `network` if they are already."""
    if not any(label.is_scaled for label in network.data_labels):
        return network
    offsets, scales = offsets_and_scales(network.data_labels)
    scaling = _Affine(1 / scales, offsets, np.zeros(len(scales)))
    labels = tuple(replace(label, offset=0, scale=1) for label in network.data_labels)
    chosen = _cheaper(
        lambda bits: replace(network, labels=labels, layers=_folded_into_last(network, scaling, bits)),
        lambda bits: replace(network, labels=labels, layers=_with_last_gains(network, scaling, bits)),
        accepts,
        cost or _default_cost(network),
    )
    if chosen is None:
        raise HwnnError(
            "no format of 32 bits holds the answers in the label's units accurately enough; "
            "subtract a constant from the label, or give --input-format scaled"
        )
    note(f"The answers are in the label's own units, in {format_summary(chosen.output_formats)}.")
    return chosen


def _output_formats(network: Network, scaling: _Affine, bits: int) -> list[Format]:
    """Formats for the outputs' whole range after `scaling`, with steps about `bits` finer than theirs."""
    steps = np.array([fmt.step for fmt in network.output_formats])
    ends = code_limits(network.output_formats) * steps * scaling.gain + scaling.shift
    fraction_bits = bits - np.log2(steps * _power_of_two(scaling.gain)).astype(int)
    return list(map(_holding, ends.min(axis=0), ends.max(axis=0), fraction_bits.tolist()))


def _folded_into_last(network: Network, scaling: _Affine, bits: int) -> tuple[Layer, ...]:
    layer = network.layers[-1]
    is_fed_back = any(isinstance(each, Feedback) for each in network.layers)
    is_per_output = isinstance(layer, Dense | Scale) and len(layer.weights) == network.outputs
    if not is_per_output or is_fed_back:
        raise HwnnError("the outputs do not come from one neuron each")
    assert isinstance(layer, Neurons)
    if layer.activation != Linear():
        raise HwnnError("the last layer is not linear")
    precision = _power_of_two(scaling.gain) / 2**bits
    weights = _fitting(layer.weights * scaling.gain[:, None], layer.weight_q.step * precision[:, None])
    formats = _output_formats(network, scaling, bits // 2)
    bias = _fitting(
        np.array(layer.bias) * scaling.gain + scaling.shift, np.array([fmt.step / 2 for fmt in formats])
    )
    last = _with_parameters(layer, weights, bias, output_format=name_formats(formats))
    return *network.layers[:-1], last


def _with_last_gains(network: Network, scaling: _Affine, bits: int) -> tuple[Layer, ...]:
    channels = network.tensors[-1].shape[-1]
    formats = _output_formats(network, scaling, bits // 2)[:channels]
    layers = [
        replace(layer, source=layer.source_among(network.layers)) if isinstance(layer, Feedback) else layer
        for layer in network.layers
    ]
    return *layers, _gains_layer(network, scaling.per_channel(channels), formats, bits)


def with_scores(network: Network) -> Network:
    """Return a classifier that gives the same class, and then the scores that it was chosen from."""
    *body, last = network.layers
    if isinstance(last, Winner):
        return replace(network, layers=(*body, replace(last, scores=True)))
    if network.classes and isinstance(last, Dense) and last.activation in (Step(), Step(strict=True)):
        with suppress(HwnnError):
            return replace(network, layers=(*body, _two_scores(network, last), Winner(scores=True)))
    raise HwnnError(f"--scores is for a classifier, but {network.name} picks no winner; leave it out")


def _two_scores(network: Network, layer: Dense) -> Dense:
    """The scores 0 and the exact sum, for a single step neuron. The first of equal scores wins."""
    formats = network.operand_formats(len(network.layers) - 1)
    weights = np.array(layer.weights)
    step = min(layer.weight_q.step * min(fmt.step for fmt in formats), layer.bias_q.step)
    bias = np.array(layer.bias) + (step if layer.activation == Step() else 0)
    products = code_limits(formats) * [fmt.step for fmt in formats] * weights
    low = products.min(axis=0).sum() + bias[0]
    high = products.max(axis=0).sum() + bias[0]
    fraction_bits = -int(math.log2(step))
    exact = _holding(min(low, 0), max(high, 0), fraction_bits)
    if exact.fraction_bits < fraction_bits:
        raise HwnnError("the sum is too wide")
    scorer: Dense = _with_parameters(
        layer,
        np.vstack([0 * weights, weights]),
        np.append(0, bias),
        activation=Linear(),
        output_format=str(exact),
    )
    return scorer
