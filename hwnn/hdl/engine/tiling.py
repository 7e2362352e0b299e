"""Loop tiling: how an engine's neurons cover its operations, and its resulting memories and control logic."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from math import ceil
from typing import NamedTuple

import numpy as np

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.engine.allocation import Allocation, allocate
from hwnn.hdl.engine.operations import Integers, Operation
from hwnn.hdl.folded.layers import ActivationUnit
from hwnn.hdl.folded.memories import BankShape, packed_rows
from hwnn.hdl.folded.neuron import Multiplier
from hwnn.hdl.lib.dsp import DSP_PAIR_BITS
from hwnn.hdl.lib.memory import MemoryShape
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.weights import MemoryImage, WeightTable

# A setting that differs between operations takes a LUT per bit, for every so many of them.
_OPERATIONS_PER_LUT = 16

_MEANINGS = {
    "weights": (
        "A row has one weight for each neuron. Rows run along a filter's weights, then down each layer's "
        "filters, and are padded with zeros."
    ),
    "scales": "A row has the gain of one filter, in the order of the layers, with loadable ones first.",
    "biases": (
        "A row has the bias of one filter, in the order of the layers, with loadable ones first. Fixed ones "
        "include rounding."
    ),
}


class Loops(NamedTuple):
    """A number for each of an operation's nested loops, from the innermost.

    The first three make a *pass*, in which each neuron completes one filter. The next two cover the filters
    at one position.
    """

    channel: int = 0
    tap_column: int = 0
    tap_row: int = 0
    tile: int = 0
    group: int = 0
    column: int = 0
    row: int = 0


@dataclass(frozen=True)
class LoopNest:
    """An `operation` on an engine that has so many `neurons`, and reads `lanes` elements at once.

    Usually one element goes to all neurons. A depthwise operation gives each lane to a neuron of its own.
    """

    operation: Operation
    neurons: int
    lanes: int

    @property
    def is_vectorised(self) -> bool:
        operation = self.operation
        return self.lanes > 1 and operation.is_depthwise and operation.channels % self.lanes == 0

    @cached_property
    def width(self) -> int:
        """The neurons that work in a pass."""
        if self.is_vectorised:
            return self.lanes
        filters = self.operation.filters // self.operation.groups
        if self.operation.groups > 1:  # A pass cannot span two groups.
            return max(width for width in range(1, min(filters, self.neurons) + 1) if filters % width == 0)
        return ceil(filters / ceil(filters / self.neurons))

    @cached_property
    def counts(self) -> Loops:
        operation = self.operation
        groups = operation.groups // self.lanes if self.is_vectorised else operation.groups
        return Loops(
            channel=operation.channels // operation.groups,
            tap_column=operation.columns.kernel * len(operation.sources),
            tap_row=operation.rows.kernel,
            tile=ceil(operation.filters / groups / self.width),
            group=groups,
            column=operation.columns.outputs,
            row=operation.rows.outputs,
        )

    @cached_property
    def passes(self) -> int:
        """The passes per position."""
        return self.counts.tile * self.counts.group

    def strides(self, bases: Mapping[int, int]) -> Loops:
        """How far each loop moves the address, where the tensors start at `bases`."""
        operation = self.operation
        tap_column = operation.columns.dilation * operation.channels
        if len(operation.sources) > 1:
            first, second = (bases.get(source, 0) for source in operation.sources)
            tap_column = second - first
        return Loops(
            channel=1,
            tap_column=tap_column,
            tap_row=operation.rows.dilation * operation.row_size,
            group=operation.channels // self.counts.group,
            column=operation.columns.stride * operation.channels,
            row=operation.rows.stride * operation.row_size,
        )

    @property
    def weight_rows(self) -> int:
        return 0 if self.operation.weights is None else self.passes * self.operation.steps

    @cached_property
    def row_cycles(self) -> int:
        """The cycles for a row of outputs. The sums of a pass leave one per cycle, during the next."""
        return self.counts.column * self.passes * max(self.operation.steps, self.width)


@dataclass(frozen=True, eq=False)
class OperationGroup:
    """Consecutive `operations` that take turns on one engine, and the ranges that they have in common.

    If they `may_be_volatile`, their weights may be in SPRAM.
    """

    operations: tuple[Operation, ...]
    architecture: Architecture
    may_be_volatile: bool

    @property
    def layers(self) -> range:
        first = next(operation for operation in self.operations if operation.layers)
        return range(first.layers.start, self.operations[-1].layers.stop)

    @cached_property
    def weighted(self) -> list[Operation]:
        return [operation for operation in self.operations if operation.weights is not None]

    @cached_property
    def stored(self) -> ValueRange:
        """The range of an element of a feature map."""
        return ValueRange.union(operation.outputs for operation in self.operations[:-1])

    @cached_property
    def sums(self) -> ValueRange:
        return ValueRange.union(operation.sum_range for operation in self.operations)

    @cached_property
    def activation(self) -> ActivationUnit:
        return ActivationUnit([operation.scaled_sums for operation in self.operations], 0, self.architecture)

    @cached_property
    def _factors(self) -> tuple[ValueRange, ValueRange]:
        inputs = ValueRange.union(operation.inputs for operation in self.operations)
        return inputs, ValueRange.union(operation.weight_range for operation in self.operations)

    @cached_property
    def multiplier(self) -> Multiplier:
        """A neuron's multiplier, in logic."""
        inputs, weights = map(_filled, self._factors)
        return Multiplier(inputs, weights, False, False, self.architecture)

    @cached_property
    def scales(self) -> ValueRange | None:
        """The range of the scales, if any operation has them."""
        if all(operation.scales is None for operation in self.operations):
            return None
        return ValueRange.union(operation.scale_range for operation in self.operations)

    @cached_property
    def scaler(self) -> Multiplier | None:
        """The multiplier of the sums by the scales, in logic."""
        if self.scales is None:
            return None
        return Multiplier(_filled(self.sums), _filled(self.scales), False, False, self.architecture)

    @property
    def suits_pairs(self) -> bool:
        """Whether two of the neurons' multipliers fit in one DSP block."""
        is_narrow = max(factor.width for factor in self._factors) <= DSP_PAIR_BITS
        return is_narrow and self.architecture.family == "ice40"

    @cached_property
    def _allocations(self) -> dict[int, Allocation]:
        return {}

    def allocation(self, lanes: int) -> Allocation:
        if lanes not in self._allocations:
            self._allocations[lanes] = allocate(self.operations, lanes)
        return self._allocations[lanes]

    def in_row_order(self, bank: str) -> list[Operation]:
        """The operations as they lie in a bank. Those that load it come first.

        A loader fills unused addresses with zeros, so the others' rows must be out of its reach.
        """
        return sorted(self.operations, key=lambda operation: not operation.loaded_from(bank))

    def first_rows(self, bank: str) -> list[int]:
        """Each operation's first row in a bank that has one per filter."""
        ordered = self.in_row_order(bank)
        starts = list(accumulate((operation.filters for operation in ordered), initial=0))
        return [starts[ordered.index(operation)] for operation in self.operations]

    def filter_bank(self, bank: str, codes: ValueRange) -> BankShape:
        """The shape of a bank that has one of `codes` per filter."""
        rows = sum(operation.filters for operation in self.operations)
        fixed = sum(operation.filters for operation in self.operations if not operation.loaded_from(bank))
        return BankShape(rows, 1, codes, writable=fixed < rows, fixed_rows=fixed)

    @cached_property
    def has_mixed_formats(self) -> bool:
        """Whether any operation's filters differ in their output formats."""
        return any(len(set(operation.stage.formats)) > 1 for operation in self.operations)


def _filled(numbers: ValueRange) -> ValueRange:
    """The widest range of the same shape. Engines then share compiled multipliers, which saves time."""
    low = -(1 << numbers.width - 1) if numbers.low < 0 else 0
    return ValueRange(low, low + (1 << numbers.width) - 1)


@dataclass(frozen=True)
class EngineTiling:
    """An engine of so many `neurons` for a `group` of operations.

    A row of its feature maps' memory has `lanes` elements, which is a power of two and at most `neurons`.
    """

    group: OperationGroup
    neurons: int
    lanes: int

    @property
    def name(self) -> str:
        layers = self.group.layers
        return f"layers{layers[0]}to{layers[-1]}" if len(layers) > 1 else f"layer{layers[0]}"

    @cached_property
    def nests(self) -> list[LoopNest]:
        return [LoopNest(operation, self.neurons, self.lanes) for operation in self.group.operations]

    @property
    def multipliers(self) -> int:
        """Those that take weights. An engine that only pools or adds has none."""
        return self.neurons if self.group.weighted else 0

    @cached_property
    def weight_rows(self) -> list[int]:
        """The first row of each operation's weights, and then the depth of their bank."""
        return list(accumulate((nest.weight_rows for nest in self.nests), initial=0))

    @cached_property
    def banks(self) -> dict[str, BankShape]:
        """The bank of "biases", and any of "weights", "scales" and "variants" of the activation unit."""
        group = self.group
        banks = {"biases": group.filter_bank("biases", group.activation.biases)}
        if group.weighted:
            codes = ValueRange.union(operation.weight_range for operation in group.weighted)
            writable = group.weighted[0].loadable.weights
            banks["weights"] = BankShape(
                self.weight_rows[-1], self.neurons, codes, writable, group.may_be_volatile
            )
        if group.scales:
            banks["scales"] = group.filter_bank("scales", group.scales)
        if group.has_mixed_formats:
            banks["variants"] = group.filter_bank("variants", group.activation.variant_indices)
        return banks

    def rows(self, bank: str) -> list[int]:
        """Return the contents of a bank."""
        codes = np.concatenate([self._codes(bank, each) for each in self.group.in_row_order(bank)])
        return packed_rows(codes.reshape(len(codes), -1), self.banks[bank].codes.width)

    def _codes(self, bank: str, operation: Operation) -> Integers:
        sums = operation.scaled_sums
        if bank == "biases":
            return sums.biases(0)
        if bank == "scales":
            return np.ones(operation.filters, object) if operation.scales is None else operation.scales
        if bank == "variants":
            return np.array([self.group.activation.variants.index((sums, fmt)) for fmt in sums.stage.formats])
        if operation.weights is None:
            return np.zeros((0, self.neurons), np.int64)
        nest = LoopNest(operation, self.neurons, self.lanes)
        padded = np.pad(operation.weights.codes, ((0, nest.passes * nest.width - operation.filters), (0, 0)))
        by_pass = padded.reshape(nest.passes, nest.width, -1).swapaxes(1, 2).reshape(-1, nest.width)
        return np.pad(by_pass, ((0, 0), (0, self.neurons - nest.width)))

    def tables(self, bank: str, base: int) -> Iterator[WeightTable]:
        """Yield the addresses of the parameters in a writable bank that starts at `base`."""
        stride = 1 << self.banks[bank].lane_bits
        first_rows = self.group.first_rows(bank)
        for nest, weight_row, row in zip(self.nests, self.weight_rows, first_rows, strict=False):
            operation = nest.operation
            if bank == "weights" and operation.weights is not None:
                fmt = str(operation.weights.format)
                tiles = nest.width, 1, operation.steps, nest.passes
                yield WeightTable(
                    operation.layers[0], "weights", fmt, base + weight_row * stride, stride, *tiles
                )
            layer = operation.loaded_from(bank)
            if layer:
                kind = "bias" if bank == "biases" else "weights"
                fmt = str(layer.parameters[kind].format)
                yield WeightTable(operation.layers[-1], kind, fmt, base + row, 1, 1, 1, 1, operation.filters)

    def images(self) -> list[MemoryImage]:
        return [
            MemoryImage(f"{self.name}_{name}", bank.lanes, bank.codes.width, self.rows(name), _MEANINGS[name])
            for name, bank in self.banks.items()
            if name in _MEANINGS
        ]

    @property
    def input_lanes(self) -> int:
        """The elements in a row of the line buffer's memory."""
        return self.lanes if self.nests[0].is_vectorised else 1

    @cached_property
    def line_buffer_size(self) -> int:
        """Its elements, a power of two: the kernel's rows and the next ones, or all that end the input."""
        first = self.group.operations[0]
        axis = first.rows
        last_top = max((axis.outputs - 1) * axis.stride - axis.before, 0)
        rows = max(min(axis.span + axis.stride, axis.extent), axis.extent - last_top)
        return 1 << (max(rows * first.row_size, 2 * self.input_lanes) - 1).bit_length()

    @property
    def line_buffer_rows(self) -> int:
        """The rows of the input that it holds, which are at most those of two inputs."""
        first = self.group.operations[0]
        return min(self.line_buffer_size // first.row_size, 2 * first.rows.extent)

    @cached_property
    def memories(self) -> dict[str, MemoryShape]:
        """The memory of each bank, and one lane of the "line_buffer" and of any "maps"."""
        group = self.group
        shapes = {name: bank.memory for name, bank in self.banks.items()}
        depth = self.line_buffer_size // self.input_lanes
        shapes["line_buffer"] = MemoryShape(depth, group.operations[0].inputs.width, parts=1)
        if len(group.operations) > 1:
            depth = max(group.allocation(self.lanes).size // self.lanes, 2)
            shapes["maps"] = MemoryShape(depth, group.stored.width, parts=1)
        return shapes

    @cached_property
    def control_cells(self) -> int:
        """The estimated logic cells of the counters, addresses and settings, and of the banks' ports."""
        operations = self.group.operations
        limits = [max(counts) for counts in zip(*(nest.counts for nest in self.nests), strict=True)]
        counter_bits = sum((limit - 1).bit_length() for limit in limits)
        loops = sum(limit > 1 for limit in limits)
        pointer_bits = sum((bank.rows - 1).bit_length() for bank in self.banks.values())
        padded_bits = 0
        for axes in [each.rows for each in operations], [each.columns for each in operations]:
            padded_bits += max((axis.extent.bit_length() + 1 for axis in axes if axis.is_padded), default=0)
        line_bits = operations[0].rows.extent.bit_length() + 2
        cells = 2 * counter_bits + 4 * loops + 6 * self.address_bits + 2 * pointer_bits
        cells += 4 * padded_bits + 8 * line_bits
        if len(operations) > 1:
            setting_bits = counter_bits + (loops + 2) * self.address_bits + pointer_bits + 3 * padded_bits
            cells += (
                setting_bits * ceil(len(operations) / _OPERATIONS_PER_LUT) + loops * self.address_bits // 2
            )
        return cells + sum(bank.port_cells for bank in self.banks.values())

    @property
    def address_bits(self) -> int:
        """The bits of an element's address, in the line buffer or the maps."""
        elements = max(self.line_buffer_size, self.group.allocation(self.lanes).size, 2 * self.lanes)
        return (elements - 1).bit_length()
