"""Assembling a fixed-point network from a model's stages, at given bit widths.

`Assembler` quantises the layers in order, each on the codes that those before it give on the calibration
rows. A layer may scale its outputs to suit its formats; the inverse scale is then folded into the next stage.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from hwnn.convert.branches import ConcatStage
from hwnn.convert.calibration import FractionalRange, Samples
from hwnn.convert.layer_graph import LayerGraph, Tensor, as_conv, as_scale
from hwnn.convert.map_stages import Gathering, MapStage
from hwnn.convert.rounding import LayerPrecision, SumStatistics, round_stage
from hwnn.convert.source import (
    LINEAR,
    SQUARE,
    Box,
    SourceActivation,
    SourceModel,
    SourceQuantiser,
    SourceStage,
    affordable_rows,
    is_convolutional,
)
from hwnn.convert.thresholds import (
    FLOAT32_BITS,
    integer_format,
    integer_weights,
    lookup_layer,
    needs_multiplier,
    ordering_bias,
    requantising_layer,
    threshold_layer,
)
from hwnn.spec import Column, Dense, Format, Linear, Network, Winner
from hwnn.spec.formats import name_formats
from hwnn.spec.structure import NETWORK_INPUT
from hwnn.train.arrays import Indices, Reals
from hwnn.train.error_compensation import CalibrationData
from hwnn.train.quantise import covering_format, dense, encoded

# If an output's mean is this many times its range, the mean is moved into its label's offset.
_FAR_FROM_ZERO = 8


# Wider sums are far slower to compute, so the search passes the usual width only if that loses too much.
USUAL_BITS = 16
MIN_BITS = 2
# The terms of a residual sum leave room for its gains and for their different steps.
_MAX_TERM_BITS = 20
# A square has twice as many bits.
_MAX_SQUARED_BITS = 16
# A convolutional model is calibrated on the rows that take this many multiplications, and each of its
# stages at this many of their positions.
_CALIBRATION_PRODUCTS = 2**28
_MIN_CALIBRATION_ROWS = 64
_CALIBRATION_POSITIONS = 4096
# Synthetic rows may all lie far from a class boundary, so they cannot show that fewer bits will do.
_MIN_SCALE_BITS = 8


class TensorName(NamedTuple):
    """Something that has a bit width: the network's inputs, or the weights or output values of a `stage`.

    The others are precisions: of a stage's padding, and of the scales before all 8-bit quantisers.
    """

    kind: Literal["inputs", "weights", "values", "padding", "scales"]
    stage: int = 0


BitWidths = dict[TensorName, int]


class _InputEncoding(NamedTuple):
    """The network's input `columns`, their `codes` on the calibration rows, and a new `first` stage.

    If `first` has no activation, it only scales and shifts the inputs for the next stage, and needs no layer.
    """

    columns: tuple[Column, ...]
    codes: CalibrationData
    first: SourceStage


class Assembler:
    """Builds a network for any bit widths. What does not depend on the widths is computed once.

    Parameters
    ----------
    stages : sequence of SourceStage
        The model, on inputs in the data's own units.
    ranges : sequence of Box
        The range of each stage's sums, which the formats hold without clamping.
    samples : Samples
        Supplies the calibration rows, drawn with `rng`.
    name : str
        The network's name.
    source : SourceModel
        If it is already quantised, it keeps its own integer weights and levels.
    """

    def __init__(
        self,
        stages: Sequence[SourceStage],
        ranges: Sequence[Box],
        samples: Samples,
        name: str,
        rng: np.random.Generator,
        source: SourceModel,
    ) -> None:
        self._samples = samples
        self._name = name
        self._source = source
        self._quantised = source.quantised
        self._classifies = bool(samples.dataset.classes)
        self._rows = samples.calibration(rng)
        count = affordable_rows(stages, _CALIBRATION_PRODUCTS, _MIN_CALIBRATION_ROWS, len(self._rows))
        if count < len(self._rows):
            self._rows = self._rows[rng.choice(len(self._rows), count, replace=False)]
        self._encodings: dict[int, _InputEncoding] = {}
        self._own_encoding = _quantiser_encoding(stages[0], samples, self._rows, rng)
        self._stages = list(stages)
        if self._classifies and not source.quantised and not stages[-1].elementwise:
            self._stages[-1] = _centred_scores(stages[-1])
        self._readers: dict[int, list[int]] = defaultdict(list)
        for index, stage in enumerate(stages):
            for earlier in stage.reads(index):
                self._readers[earlier].append(index)
        self._per_tensor = _per_tensor_stages(stages, classifies=self._classifies)
        self._sampled_positions = {
            index: rng.permutation(count * stage.positions)[:_CALIBRATION_POSITIONS]
            for index, stage in enumerate(stages)
            if isinstance(stage, MapStage)
        }
        self._sums = _sum_statistics(self._stages, ranges, self._rows, self._sampled_positions)

    def network(self, widths: Mapping[TensorName, int]) -> Network:
        """Build the network. Only the `widths` that affect it are looked up."""
        columns, codes, first = self._own_encoding or self._encoding(widths[TensorName("inputs")])
        input_formats = codes.formats
        stages = [first, *self._stages[1:]]
        graph = LayerGraph()
        tensors = {-1: Tensor(NETWORK_INPUT, codes, self._source.input_shape or (len(input_formats),))}
        for index, stage in enumerate(stages):
            operands = [tensors[source] for source in stage.reads(index)]
            if index in tensors:  # A table has included this stage.
                continue
            if stage.activation is None and index < len(stages) - 1:
                tensors[index] = operands[0]._replace(gain=stage.weights, shift=stage.bias)
            elif isinstance(stage, ConcatStage):
                tensors[index] = graph.add_concat(operands, stage.places)
            elif table := self._table(index, stage, operands[0], graph):
                tensors[index] = table
                tensors[index + 1] = table
            elif isinstance(stage, MapStage):
                tensors[index] = self._add_map_stage(index, stage, operands, graph, widths)
            else:
                tensors[index] = self._add_dense_stage(index, stage, operands[0], graph, widths)
        if self._quantised:
            graph.share_scale_formats()
        layers = graph.layers
        if not layers:
            identity: Any = np.eye(len(input_formats))
            layers.append(Dense(identity, Linear(), output_format=name_formats(input_formats)))

        dataset = self._samples.dataset
        labels = dataset.labels
        if self._classifies:
            layers.append(Winner())
        else:
            output = tensors[len(stages) - 1]
            units = zip(labels, *np.broadcast_arrays(output.gain, output.shift), strict=True)
            labels = tuple(replace(label, scale=1 / unit, offset=offset) for label, unit, offset in units)
        return Network(
            self._name,
            len(input_formats),
            name_formats(input_formats),
            tuple(layers),
            dataset.classes,
            columns,
            labels,
            input_shape=self._source.input_shape,
        )

    def _table(self, index: int, stage: SourceStage, operand: Tensor, graph: LayerGraph) -> Tensor | None:
        """Add one exact table for an activation and the quantiser that alone reads it, if one will do."""
        is_curve = isinstance(stage.activation, SourceActivation) and stage.activation is not LINEAR
        if not is_curve or self._readers[index] != [index + 1]:
            return None
        pair = stage, self._stages[index + 1]
        are_maps = [isinstance(each, MapStage) and each.gathering.is_pointwise for each in pair]
        if not stage.elementwise or (is_convolutional(pair) and not all(are_maps)):
            return None
        count = len(stage.bias)
        kernel = _kernel(stage).after(np.resize(operand.gain, count), np.resize(operand.shift, count))
        following = _kernel(pair[1])
        shift = 0
        if self._source.requantises and isinstance(following.activation, SourceQuantiser):
            shift = _code_shift(following.activation)
        table = lookup_layer(kernel, following, operand.data.formats[:count], shift)
        if table is None:
            return None
        is_scale = self._source.requantises and operand.shape[-1] == count
        return graph.add(as_scale(table) if is_scale else table, operand)._replace(shift=shift)

    def _add_dense_stage(
        self,
        index: int,
        stage: SourceStage,
        operand: Tensor,
        graph: LayerGraph,
        widths: Mapping[TensorName, int],
    ) -> Tensor:
        if index == 0 and self._source.input_shape:  # This input quantiser is the same at every position.
            channels = operand.shape[-1]
            kernel = stage.weights[:channels], stage.bias[:channels], stage.activation
            quantiser = MapStage(*kernel, gathering=Gathering.pointwise(operand.shape), sources=(-1,))
            return self._add_map_stage(index, quantiser, [operand], graph, widths)
        stage = stage.after(operand.per_element(operand.gain), operand.per_element(operand.shift))
        if stage.activation is SQUARE:
            return self._add_squares(index, stage, operand, graph, widths)
        layers, gain, shift = self._layers(index, stage, operand.data, widths)
        for position, layer in enumerate(layers):
            is_diagonal = stage.elementwise or position > 0
            is_scale = self._source.requantises and is_diagonal and operand.shape[-1] == len(stage.bias)
            is_last = stage.activation is None and layer is layers[-1]
            operand = graph.add(as_scale(layer) if is_scale else layer, operand, is_last=is_last)
        return operand._replace(gain=gain, shift=shift)

    def _add_squares(
        self,
        index: int,
        stage: SourceStage,
        operand: Tensor,
        graph: LayerGraph,
        widths: Mapping[TensorName, int],
    ) -> Tensor:
        """Add a linear layer for a stage's sums, and their exact squares."""
        value_bits = min(widths[TensorName("values", index)], _MAX_SQUARED_BITS)
        precision = LayerPrecision(widths[TensorName("weights", index)], value_bits, per_tensor=False)
        sums = SourceStage(stage.weights, stage.bias, LINEAR)
        layer, gain = round_stage(sums, operand.data, self._sums[index], precision)
        return graph.add_squares(graph.add(layer, operand)._replace(gain=gain))

    def _add_map_stage(
        self,
        index: int,
        stage: MapStage,
        operands: Sequence[Tensor],
        graph: LayerGraph,
        widths: Mapping[TensorName, int],
    ) -> Tensor:
        """Add the layers that gather a stage's inputs, and then those of its kernel."""
        gathering = stage.gathering
        operand = operands[0]
        if gathering.operation == "add":
            bits = (
                widths[TensorName("weights", index)] if not self._quantised else self._scale_bits(widths) + 7
            )
            operand = graph.add_sum(operand, operands[1], gathering.gains, bits)
        elif gathering.operation == "patch":
            operand, gathering = _with_padding_code(index, gathering, operand, graph, widths)
        else:
            if gathering.operation == "max" and np.min(operand.gain) < 0:
                operand = graph.with_one_gain(operand, USUAL_BITS)
            operand = graph.add_pool(gathering, operand, self._mean_bits(index, stage, operand, widths))
        if gathering.operation != "patch":
            gathering = Gathering.pointwise(operand.shape)
        gain, shift = (
            np.tile(operand.per_channel(each), gathering.taps) for each in (operand.gain, operand.shift)
        )
        kernel = stage.kernel.after(gain, shift)

        only_pools = stage.gathering.operation in ("max", "mean") and stage.elementwise
        can_pass_on = kernel.uniform or index not in self._per_tensor
        if only_pools and stage.activation is LINEAR and (kernel.weights > 0).all() and can_pass_on:
            return operand._replace(gain=kernel.weights, shift=kernel.bias)
        inputs = operand.sampled(gathering, self._sampled_positions.get(index, slice(None)))
        layers, gain, shift = self._layers(index, kernel, inputs, widths)
        for position, layer in enumerate(layers):
            if position == 0 and not stage.elementwise:
                operand = graph.add(as_conv(layer, gathering), operand)
            elif not _changes_nothing(layer, operand.format):
                operand = graph.add(as_scale(layer), operand)
        return operand._replace(gain=gain, shift=shift)

    def _mean_bits(
        self, index: int, stage: MapStage, operand: Tensor, widths: Mapping[TensorName, int]
    ) -> int:
        """Return how many more fraction bits a pool's outputs need than its inputs have."""
        if stage.gathering.operation == "max":
            return 0
        if not isinstance(stage.activation, SourceQuantiser):
            return max(widths[TensorName("values", index)] - operand.format.width, 0)
        kernel = stage.kernel.after(operand.per_channel(operand.gain), operand.per_channel(operand.shift))
        keeps_grid = np.allclose(kernel.weights * operand.format.step, 1) and np.allclose(
            kernel.bias, np.rint(kernel.bias)
        )
        taps = stage.gathering.taps
        if keeps_grid and taps % 2 and stage.activation.rounding in ("convergent", "out"):
            return 0  # The mean of an odd count is never a tie, so the pool's own rounding is right.
        return taps.bit_length() + (0 if keeps_grid else self._scale_bits(widths))

    def _scale_bits(self, widths: Mapping[TensorName, int]) -> int:
        """Return the fraction bits to which sums are scaled before a quantiser rounds them."""
        return max(widths[TensorName("scales")], _MIN_SCALE_BITS if self._samples.synthetic else 0)

    def _layers(
        self, index: int, stage: SourceStage, inputs: CalibrationData, widths: Mapping[TensorName, int]
    ) -> tuple[list[Dense], Any, Any]:
        """Return a stage's layers, and the gain and shift from their outputs to its true ones.

        Only the first layer can have weights that are not diagonal.
        """
        exact_sums = None
        if self._quantised:
            exact_sums, stage = _split_integer_sums(stage, inputs, is_loadable=self._source.requantises)
        if exact_sums:
            inputs = inputs.through(exact_sums)
            if stage.activation is LINEAR and index not in self._per_tensor:
                return [exact_sums], stage.weights, stage.bias
        layer, gain, shift = self._layer(index, stage, inputs, widths)
        return _fused(exact_sums, layer), gain, shift

    def _layer(
        self, index: int, stage: SourceStage, inputs: CalibrationData, widths: Mapping[TensorName, int]
    ) -> tuple[Dense | None, Any, Any]:
        """Return a stage's layer, if it needs one, and the gain and shift from that to its true outputs."""
        is_last = stage.activation is None
        if stage.elementwise and isinstance(stage.activation, SourceQuantiser):
            quantiser = stage.activation
            if not (self._source.requantises and needs_multiplier(quantiser)):
                return threshold_layer(stage.after(inputs.steps, 0), quantiser, inputs.formats), 1, 0
            zero = _code_shift(quantiser)
            moved = SourceStage(stage.weights, stage.bias - zero)
            codes = quantiser._replace(low=quantiser.low - zero, high=quantiser.high - zero)
            return (
                requantising_layer(moved, codes, inputs.steps, inputs.mean, self._scale_bits(widths)),
                1,
                zero,
            )
        if stage.elementwise and is_last:
            if not self._classifies and stage.weights.all():
                return None, stage.weights, stage.bias
            units = stage.weights * inputs.steps
            if self._classifies and units.max() == units.min() > 0:  # The scores differ only in their biases.
                return _bias_layer(ordering_bias(stage.bias / units[0]), inputs), 1, 0

        value_bits = 0
        if not isinstance(stage.activation, SourceQuantiser):
            value_bits = widths[TensorName("values", index)]
        per_tensor = index in self._per_tensor or (self._quantised and not is_last)
        keeps_units = index in self._per_tensor and isinstance(self._stages[index], MapStage)
        if keeps_units:
            value_bits = min(value_bits, _MAX_TERM_BITS)
        precision = LayerPrecision(widths[TensorName("weights", index)], value_bits, per_tensor, keeps_units)
        mean, low, high = self._sums[index]
        shift = np.zeros(len(mean))
        if is_last and not self._classifies:
            shift = np.where(np.abs(mean) > _FAR_FROM_ZERO * (high - low), mean, 0)
        sums = SumStatistics(mean - shift, low - shift, high - shift)
        layer, gain = round_stage(stage, inputs, sums, precision)
        return layer, gain, shift

    def _encoding(self, bits: int) -> _InputEncoding:
        """Return the inputs that divide each column's range into equal steps."""
        if bits not in self._encodings:
            scaling = self._samples.dataset.scaling
            columns = scaling.columns(bits)
            formats = tuple(scaling.formats(bits))
            padding = _input_padding(self._stages)
            if padding is not None and not scaling.spans[0].whole:
                columns = _with_code_for(padding, columns, formats[0], self._samples.input_range)
            codes = CalibrationData(encoded(self._samples.fields(self._rows), columns, formats), formats)
            gain = np.array([1 / column.scale for column in columns])
            shift = np.array([column.offset for column in columns])
            self._encodings[bits] = _InputEncoding(columns, codes, self._stages[0].after(gain, shift))
        return self._encodings[bits]


def _input_padding(stages: Sequence[SourceStage]) -> Reals | None:
    """Return for each input the value, in the data's units, with which a convolution pads it, if one does."""
    first = stages[0]
    for stage in stages if first.activation is None else ():
        if isinstance(stage, MapStage) and stage.sources == (0,) and stage.gathering.pads_with_values:
            return np.asarray(
                (np.resize(stage.gathering.padding, len(first.bias)) - first.bias) / first.weights
            )
    return None


def _with_code_for(
    padding: Reals, columns: Sequence[Column], stored: Format, inputs: Box
) -> tuple[Column, ...]:
    """Return columns that cover the `inputs`, and in which one code, as a zero point, is the `padding`."""
    below = (padding - inputs.low).clip(0)
    above = (inputs.high - padding).clip(0)
    share = below.sum() / ((below + above).sum() or 1)
    zero = np.clip(round(share * stored.max_code), int(below.any()), stored.max_code - int(above.any()))
    steps = np.maximum(below / max(zero, 1), above / max(stored.max_code - zero, 1))
    steps[steps == 0] = 1
    units = zip(columns, padding - zero * steps, stored.step / steps, strict=True)
    return tuple(replace(column, offset=offset, scale=scale) for column, offset, scale in units)


def _centred_scores(scores: SourceStage) -> SourceStage:
    """Subtract what all classes share, which cannot change the winner. Of two, the first becomes 0."""

    def centred(values: Reals) -> Reals:
        common = values[..., :1] if len(scores.bias) == 2 else np.median(values, -1, keepdims=True)
        return values - common

    return SourceStage(centred(scores.weights), centred(scores.bias))


def _sum_statistics(
    stages: Sequence[SourceStage], ranges: Sequence[Box], rows: Reals, positions: Mapping[int, Indices]
) -> list[SumStatistics]:
    """Return the statistics of each stage's sums on `rows`, with the proven `ranges` for hidden stages.

    The last stage's format always covers its sums, so its range only sets its step, and is that on the rows.
    A feature map's are taken at its sampled `positions`.
    """
    statistics = []
    values = {-1: rows}
    for index, (stage, (low, high)) in enumerate(zip(stages, ranges, strict=True)):
        sums = stage.sums(*(values[source] for source in stage.reads(index)))
        values[index] = (stage.activation or LINEAR)(sums)
        if index in positions:
            sums = sums.reshape(-1, len(stage.bias))[positions[index]]
        if stage.activation is None:
            statistics.append(SumStatistics(sums.mean(axis=0), sums.min(axis=0), sums.max(axis=0)))
        else:
            statistics.append(SumStatistics(sums.mean(axis=0), low, high))
    return statistics


def _per_tensor_stages(stages: Sequence[SourceStage], *, classifies: bool) -> set[int]:
    """Return the stages whose neurons must share one scale: scores, and residual sums with their terms."""
    chosen = {len(stages) - 1} if classifies else set()
    for index, stage in reversed(list(enumerate(stages))):
        operation = stage.gathering.operation if isinstance(stage, MapStage) else None
        if operation == "add" and stage.elementwise:
            chosen.add(index)
        passes_scales_on = stage.elementwise and (stage.activation is None or operation in ("max", "mean"))
        if operation == "add" or (index in chosen and passes_scales_on):
            chosen.update(stage.reads(index))
    return chosen


def _kernel(stage: SourceStage) -> SourceStage:
    return stage.kernel if isinstance(stage, MapStage) else stage


def _code_shift(quantiser: SourceQuantiser) -> int:
    """Return what to subtract from the levels of an 8-bit quantiser for them to be signed 8-bit codes."""
    is_shifted = quantiser.low < -128 or quantiser.high > 127
    return quantiser.low + 128 if is_shifted and quantiser.high - quantiser.low < 256 else 0


def _with_padding_code(
    index: int, gathering: Gathering, operand: Tensor, graph: LayerGraph, widths: Mapping[TensorName, int]
) -> tuple[Tensor, Gathering]:
    """Return an operand and a gathering whose padding is one value of the operand's format.

    If the channels need different values, or one between two codes, a layer first moves them all to 0.
    """
    if not gathering.pads_with_values:
        return operand, dataclasses.replace(gathering, padding=0.0)
    stored = operand.format
    values = (gathering.padding - operand.per_channel(operand.shift)) / operand.per_channel(operand.gain)
    codes = np.rint(values / stored.step)
    is_exact = np.allclose(values / stored.step, codes, rtol=0, atol=1e-4)
    extra_bits = 0 if is_exact else widths[TensorName("padding", index)] - MIN_BITS
    if extra_bits or np.ptp(codes) or not stored.min_code <= codes[0] <= stored.max_code:
        return graph.add_offsets(values, operand, extra_bits), dataclasses.replace(gathering, padding=0.0)
    return operand, dataclasses.replace(gathering, padding=float(codes[0]) * stored.step)


def _changes_nothing(layer: Dense, stored: Format) -> bool:
    """Whether a layer with diagonal weights gives its inputs, which have the format `stored`."""
    is_identity = (np.diag(np.array(layer.weights)) == 1).all() and not np.any(layer.bias or ())
    return bool(is_identity and layer.activation == Linear() and set(layer.output_formats) == {stored})


def _bias_layer(bias: Reals, inputs: CalibrationData) -> Dense | None:
    """Return the layer that adds `bias` to its inputs' codes, unless that is all zero."""
    weights = np.diag(1 / inputs.steps)
    output = covering_format(weights, bias, inputs.formats, min(Format.narrowest(bias).step, 1))
    return dense(weights, bias, Linear(), output) if bias.any() else None


def _split_integer_sums(
    stage: SourceStage, inputs: CalibrationData, *, is_loadable: bool
) -> tuple[Dense | None, SourceStage]:
    """Split a stage into an exact layer of its own integer weights, and an elementwise stage for the rest.

    A stage whose weights are not on a grid is returned whole, with no layer. If it `is_loadable`, the layer
    keeps 8-bit weights as they are, and its sums stay exact for any that a core may load in their place.
    """
    grid = None if stage.elementwise else integer_weights(stage.weights * inputs.steps[:, None])
    if grid is None:
        return None, stage
    codes, units = grid
    largest = np.abs(codes).max()
    if isinstance(stage.activation, SourceQuantiser) and largest > 1 and not (is_loadable and largest <= 127):
        # A batch norm may have negated a neuron's weights, and +8 takes a bit more than -8.
        signs = np.where(codes.max(axis=0) == largest, -1, 1)
        codes = codes * signs
        units = units * signs
    step = float(inputs.steps.max())
    weights: Reals = codes * step / inputs.steps[:, None]
    bias = np.zeros(len(stage.bias))
    covered = weights
    if is_loadable:
        covered = np.full((len(weights), 1), 2.0 ** Format.narrowest(weights).integer_bits)
    layer = dense(weights, bias, Linear(), covering_format(covered, bias, inputs.formats, step))
    return layer, SourceStage(units / step, stage.bias, stage.activation)


def _fused(sums: Dense | None, elementwise: Dense | None) -> list[Dense]:
    """Return the layers that exist, as one if the second only shifts or negates each sum before its bias."""
    if sums is None or elementwise is None:
        return [layer for layer in (sums, elementwise) if layer]
    gains = np.diag(np.array(elementwise.weights))
    magnitudes = np.unique(np.abs(gains[gains != 0]))
    are_powers_of_two = (np.frexp(magnitudes)[0] == 0.5).all()
    if len(magnitudes) > 1 or not are_powers_of_two:
        return [sums, elementwise]
    return [replace(elementwise, weights=np.array(sums.weights) * gains[:, None], weight_format=None)]


def _quantiser_encoding(
    stage: SourceStage, samples: Samples, calibration: Reals, rng: np.random.Generator
) -> _InputEncoding | None:
    """Return the cheapest inputs that reproduce the model's own input quantiser, if `stage` is one."""
    quantiser = stage.activation
    if not (stage.elementwise and isinstance(quantiser, SourceQuantiser) and stage.weights.all()):
        return None
    uniform = samples.uniform(len(calibration) // 4 + 100, rng)
    # After rows of integers, halves are the likeliest fractions, and the quantiser may see ties in them.
    takes_halves = [isinstance(span, FractionalRange) for span in samples.dataset.scaling.spans]
    uniform[::2, takes_halves] = np.rint(2 * uniform[::2, takes_halves]) / 2
    # The first two rows are the ends of the range, which must be exact.
    rows = np.vstack([*samples.input_range, calibration, uniform])
    expected = stage(rows)
    # The source divides in float32, so its own rounding decides this share of the values.
    noise = (quantiser.high - quantiser.low) * 2.0 ** (2 - FLOAT32_BITS)
    for input_format, first in _candidate_formats(quantiser, len(stage.bias)):
        # Inputs round to the nearest code, so half a step less rounds them down.
        centre = input_format.step / 2 if quantiser.rounding == "down" else 0
        offsets = (first.bias + centre - stage.bias) / stage.weights
        ties = _tie_rule(quantiser, input_format, first)
        units = zip(samples.dataset.scaling.columns(1), offsets, stage.weights, strict=True)
        columns = tuple(
            replace(column, offset=offset, scale=scale, ties=ties) for column, offset, scale in units
        )
        formats = (input_format,) * len(columns)
        codes = encoded(samples.fields(rows), columns, formats)
        differs = first(codes * input_format.step) != expected
        if not differs[:2].any() and differs.mean() <= noise:
            break
    return _InputEncoding(columns, CalibrationData(codes[2:][: len(calibration)], formats), first)


def _candidate_formats(quantiser: SourceQuantiser, count: int) -> Iterator[tuple[Format, SourceStage]]:
    """Yield input formats, the cheapest first, each with the stage from its values to the levels.

    The codes can be the levels themselves. If the input range reaches a spare code, or the quantiser rounds
    ties in another way, a layer must follow them, and it may need fraction bits.
    """
    levels = integer_format(quantiser.low, quantiser.high)
    needed_bits = max((quantiser.high - quantiser.low).bit_length(), 1)
    ones = np.ones(count)
    zeros = np.zeros(count)
    if levels.width == needed_bits:
        yield levels, SourceStage(ones, zeros)
    else:  # The levels are moved by a zero point.
        shifted = Format(levels.signed, needed_bits, 0)
        yield shifted, SourceStage(ones, np.full(count, float(quantiser.low - shifted.min_code)))
    for fraction_bits in range(FLOAT32_BITS - levels.width):
        yield Format(levels.signed, levels.width, fraction_bits), SourceStage(ones, zeros, quantiser)


def _tie_rule(quantiser: SourceQuantiser, input_format: Format, first: SourceStage) -> str:
    """Return where the inputs' ties must go, so that they reach the same levels as the quantiser's."""
    if quantiser.rounding != "convergent" or input_format.step != 1:
        return "up"
    return "odd" if first.bias[0] % 2 else "even"
