"""Loop tiling: how an array covers its layers' weight matrices, and its resulting size and time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.hdl.architecture import Architecture, limiting
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.layers import ActivationUnit, FoldedLayer
from hwnn.hdl.folded.memories import BankShape, BufferShape, packed_rows
from hwnn.hdl.folded.neuron import Multiplier
from hwnn.hdl.lib.control import MAX_SIGNAL_BITS
from hwnn.hdl.lib.memory import MemoryShape
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.weights import MemoryImage, WeightTable

_CONTROL_CELLS_PER_LAYER = 25


@dataclass(frozen=True, eq=False)
class LayerGroup:
    """Consecutive layers that take turns on one array.

    Attributes
    ----------
    layers : tuple of FoldedLayer
    dsp : bool
        Whether the multipliers are DSP blocks.
    may_be_volatile : bool
        Whether the weights may be in SPRAM, which starts empty.
    architecture : Architecture
        The FPGA family, clock and style.
    """

    layers: tuple[FoldedLayer, ...]
    dsp: bool
    may_be_volatile: bool
    architecture: Architecture

    @cached_property
    def multiplier(self) -> Multiplier:
        """A multiplier that is wide enough for every layer."""
        inputs = ValueRange.union(layer.inputs for layer in self.layers)
        weights = ValueRange.union(layer.weights for layer in self.layers)
        first = self.layers[0]
        return Multiplier(inputs, weights, self.dsp, first.fixed, self.architecture, first.alignment)

    @cached_property
    def activation(self) -> ActivationUnit:
        return ActivationUnit(self.layers, self.multiplier.offset, self.architecture)

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """A row of (cycles, neurons, lanes) for each size of array that is the smallest to be so fast."""
        neurons = _tile_sizes([layer.neurons for layer in self.layers])[:, None]
        lanes = _tile_sizes([layer.size for layer in self.layers])
        cycles = sum(
            _ceil_divide(layer.neurons, neurons) * _ceil_divide(layer.size, lanes) for layer in self.layers
        )
        sizes = np.stack(np.broadcast_arrays(cycles, neurons, lanes), axis=-1).reshape(-1, 3)
        # The weights, products, sums and biases of one cycle must each fit in a signal.
        _, neurons, lanes = sizes.T
        bits = neurons * lanes * self.multiplier.weights.width
        bits = np.maximum(bits, lanes * self.multiplier.products.width)
        bits = np.maximum(bits, neurons * max(self.activation.sums.width, self.activation.biases.width))
        return np.asarray(sizes[bits <= MAX_SIGNAL_BITS])


def _ceil_divide(count: int, divisors: NDArray[np.int64]) -> NDArray[np.int64]:
    return -(-count // divisors)


def _tile_sizes(counts: list[int]) -> NDArray[np.int64]:
    """The smallest tile that covers any of `counts` in each possible number of tiles."""
    return np.unique(np.concatenate([_ceil_divide(count, np.arange(1, count + 1)) for count in counts]))


@dataclass(frozen=True)
class Tiling:
    """An array of `neurons` for a `group` of layers, with `lanes` multipliers per neuron.

    In one step, the array works on a tile of `neurons` by `lanes` weights. A pass is the steps along a
    layer's inputs, and completes `neurons` of its sums. These drain through a few activation units while
    the next pass runs.
    """

    group: LayerGroup
    neurons: int
    lanes: int

    @property
    def multipliers(self) -> int:
        return self.neurons * self.lanes

    @cached_property
    def steps(self) -> list[int]:
        """The steps per pass of each layer."""
        return [ceil(layer.size / self.lanes) for layer in self.group.layers]

    @cached_property
    def passes(self) -> list[int]:
        """The passes of each layer."""
        return [ceil(layer.neurons / self.neurons) for layer in self.group.layers]

    @cached_property
    def cycles(self) -> int:
        """The steps per vector, over all layers."""
        return sum(steps * passes for steps, passes in zip(self.steps, self.passes, strict=True))

    @property
    def accumulates(self) -> bool:
        """Whether any sum takes more than one step."""
        return max(self.steps) > 1

    @cached_property
    def units(self) -> int:
        """The fewest activation units that keep up, and so the elements per output beat."""
        fewest = ceil(self.neurons / min(self.steps))
        return next(units for units in range(fewest, self.neurons + 1) if self.neurons % units == 0)

    @property
    def drain_beats(self) -> int:
        """The cycles in which one pass's sums go through the activation units."""
        return self.neurons // self.units

    @cached_property
    def banks(self) -> dict[str, BankShape]:
        """The banks of "weights" and "biases", and of "variants" if the activation unit has several."""
        group = self.group
        writable = not group.layers[0].fixed
        beats = sum(self.passes) * self.drain_beats
        weights = group.multiplier.weights
        banks = {
            "weights": BankShape(self.cycles, self.multipliers, weights, writable, group.may_be_volatile),
            "biases": BankShape(beats, self.units, group.activation.biases, writable),
        }
        if len(group.activation.variants) > 1:
            banks["variants"] = BankShape(beats, self.units, group.activation.variant_indices)
        return banks

    def rows(self, bank: str) -> list[int]:
        """Return the contents of a bank, with a tile packed into each row."""
        across = self.lanes if bank == "weights" else 1
        down = self.neurons if bank == "weights" else self.units
        tiles = []
        for matrix, passes in zip(self._matrices(bank), self.passes, strict=True):
            neurons, columns = matrix.shape
            padded = np.zeros((passes * self.neurons, ceil(columns / across) * across), matrix.dtype)
            padded[:neurons, :columns] = matrix
            by_tile = padded.reshape(len(padded) // down, down, -1, across).swapaxes(1, 2)
            tiles.append(by_tile.reshape(-1, down * across))
        return packed_rows(np.concatenate(tiles), self.banks[bank].codes.width)

    def _matrices(self, bank: str) -> Iterator[NDArray[Any]]:
        """Each layer's codes for a bank, with a row per neuron."""
        indices = {variant: index for index, variant in enumerate(self.group.activation.variants)}
        for layer in self.group.layers:
            if bank == "weights":
                yield layer.layer.weight_codes
            elif bank == "biases":
                yield layer.biases(self.group.multiplier.offset)[:, None]
            else:
                yield np.array([[indices[layer, fmt]] for fmt in layer.layer.output_formats])

    def tables(self, bank: str, base: int) -> Iterator[WeightTable]:
        """Yield the addresses of each layer's codes in a writable bank that starts at `base`."""
        stride = 1 << self.banks[bank].lane_bits
        for layer, steps, passes in zip(self.group.layers, self.steps, self.passes, strict=True):
            if bank == "weights":
                tiles = self.neurons, self.lanes, steps, passes
                table = WeightTable(layer.index, "weights", str(layer.layer.weight_q), base, stride, *tiles)
            else:
                tiles = self.units, 1, 1, passes * self.drain_beats
                table = WeightTable(layer.index, "bias", str(layer.bias_format), base, stride, *tiles)
            yield table
            base = table.end

    def images(self, prefix: str) -> list[MemoryImage]:
        """Return the contents of the banks of weights and biases, with names that start with `prefix`."""
        return [
            MemoryImage(f"{prefix}_{name}", bank.lanes, bank.codes.width, self.rows(name), self._order(name))
            for name, bank in self.banks.items()
            if name != "variants"
        ]

    def _order(self, bank: str) -> str:
        """Describe the order of a bank's codes."""
        layers = self.group.layers
        if bank == "weights":
            return (
                f"A row is a tile of {self.neurons} neurons by {self.lanes} inputs, neuron after neuron. "
                "Tiles run along each layer's inputs and then down its neurons, and are padded with zeros."
            )
        steps = ", ".join(f"2^{layer.bias_shift - layer.sum_bits}" for layer in layers)
        text = (
            f"A row has the biases of {self.units} neurons, in steps of {steps}. Each layer is padded to a "
            f"multiple of {self.neurons} neurons."
        )
        if layers[0].fixed:
            text += " They include the constants that rounding and negative weights need."
        return text

    def is_unbuffered(self, beat: int) -> bool:
        """Return whether input beats of `beat` elements can go straight to the multipliers."""
        return self.passes == [1] and beat == self.lanes

    def buffers(self, beat: int) -> dict[str, BufferShape]:
        """Return the buffers for "inputs" that come `beat` at a time, and for later layers' "hidden" ones."""
        first, *later = self.group.layers
        buffers = {}
        if not self.is_unbuffered(beat):
            buffers["inputs"] = BufferShape((first.size,), first.inputs.width, beat, self.lanes)
        if later:
            sizes = tuple(layer.size for layer in later)
            buffers["hidden"] = BufferShape(sizes, self.group.multiplier.inputs.width, self.units, self.lanes)
        return buffers

    def memories(self, beat: int) -> dict[str, MemoryShape]:
        """Return the memory behind each bank and buffer."""
        return {name: shape.memory for name, shape in (self.banks | self.buffers(beat)).items()}

    def logic(self, beat: int) -> Resources:
        """Estimate the size of everything but the memories."""
        group = self.group
        family = group.architecture.target
        with limiting(range(group.layers[0].index, group.layers[-1].index + 1)):
            multipliers = group.multiplier.cost(self.lanes)
            activation_cells = group.activation.circuit.cells
        sum_width = group.activation.sums.width
        accumulator = family.chain_cells(sum_width, False, False) + 1 if self.accumulates else 0
        drain_register = sum_width if self.drain_beats > 1 else 0
        cells = self.neurons * (multipliers.cells + accumulator + drain_register)
        cells += self.units * activation_cells
        if family.registers_take_cells or len(group.layers) > 1:
            cells += self.lanes * group.multiplier.inputs.width
        counters = self.cycles, max(self.steps), max(self.passes), self.banks["biases"].rows, self.drain_beats
        cells += sum(2 * (limit - 1).bit_length() for limit in counters)
        cells += _CONTROL_CELLS_PER_LAYER * len(group.layers)
        cells += sum(bank.port_cells for bank in self.banks.values())
        cells += sum(buffer.cells for buffer in self.buffers(beat).values())
        return Resources(cells, dsps=self.neurons * multipliers.dsps)
