"""How an array covers its layers: its size, its time and its memories, before any logic is made."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.layers import Activations, FoldedLayer
from hwnn.hdl.folded.memories import BankShape, BufferShape, packed_rows
from hwnn.hdl.folded.neuron import Multiplier
from hwnn.hdl.lib.control import MAX_SIGNAL_BITS
from hwnn.hdl.lib.memory import MemoryShape
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.weights import MemoryImage


@dataclass(frozen=True, eq=False)
class Group:
    """Consecutive layers that take turns on one array."""

    layers: tuple[FoldedLayer, ...]
    dsp: bool
    may_be_volatile: bool
    architecture: Architecture

    @cached_property
    def multiplier(self) -> Multiplier:
        inputs = ValueRange.union(layer.inputs for layer in self.layers)
        weights = ValueRange.union(layer.weights for layer in self.layers)
        first = self.layers[0]
        return Multiplier(inputs, weights, self.dsp, first.fixed, self.architecture, first.alignment)

    @cached_property
    def activations(self) -> Activations:
        return Activations(self.layers, self.multiplier.surplus, self.architecture)

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """A row of (cycles, neurons, lanes) for each size of array that is the least to be so quick."""
        neurons = _useful([layer.neurons for layer in self.layers])[:, None]
        lanes = _useful([layer.size for layer in self.layers])
        cycles = sum(-(-each.neurons // neurons) * -(-each.size // lanes) for each in self.layers)
        sizes = np.stack(np.broadcast_arrays(cycles, neurons, lanes), axis=-1).reshape(-1, 3)
        # Sums and inputs are allowed for as the weights are.
        bits = sizes[:, 1] * sizes[:, 2] * self.multiplier.weights.width
        bits = np.maximum(bits, sizes[:, 2] * self.multiplier.products.width)
        bits = np.maximum(bits, sizes[:, 1] * max(self.activations.sums.width, self.activations.biases.width))
        return np.asarray(sizes[bits <= MAX_SIGNAL_BITS])


def _useful(counts: list[int]) -> NDArray[np.int64]:
    return np.unique(np.concatenate([-(-count // np.arange(1, count + 1)) for count in counts]))


@dataclass(frozen=True)
class Tiling:
    """An array of `neurons`, each with `lanes` multipliers.

    For each layer it makes some `passes`, of some `steps` each. A pass finishes that many of the layer's
    neurons, whose sums then drain through a few activation units while the next pass runs.
    """

    group: Group
    neurons: int
    lanes: int

    @property
    def multipliers(self) -> int:
        return self.neurons * self.lanes

    @cached_property
    def steps(self) -> list[int]:
        return [ceil(layer.size / self.lanes) for layer in self.group.layers]

    @cached_property
    def passes(self) -> list[int]:
        return [ceil(layer.neurons / self.neurons) for layer in self.group.layers]

    @cached_property
    def cycles(self) -> int:
        return sum(steps * passes for steps, passes in zip(self.steps, self.passes, strict=True))

    @cached_property
    def units(self) -> int:
        """The fewest activation units that keep up, and so the elements in a beat that leaves."""
        least = ceil(self.neurons / min(self.steps))
        return next(units for units in range(least, self.neurons + 1) if self.neurons % units == 0)

    @property
    def drain_beats(self) -> int:
        return self.neurons // self.units

    @cached_property
    def banks(self) -> dict[str, BankShape]:
        group, writable = self.group, not self.group.layers[0].fixed
        beats, activations = sum(self.passes) * self.drain_beats, group.activations
        banks = {
            "weights": BankShape(
                self.cycles, self.multipliers, group.multiplier.weights, writable, group.may_be_volatile
            ),
            "biases": BankShape(beats, self.units, activations.biases, writable),
        }
        if len(activations.variants) > 1:
            banks["variants"] = BankShape(beats, self.units, activations.choices)
        return banks

    def codes(self, bank: str) -> NDArray[Any]:
        """The contents of a bank, by row and lane."""
        across = self.lanes if bank == "weights" else 1
        down = self.neurons if bank == "weights" else self.units
        tiles = []
        for table, passes in zip(self._tables(bank), self.passes, strict=True):
            padded = np.zeros((passes * self.neurons, ceil(table.shape[1] / across) * across), table.dtype)
            padded[: table.shape[0], : table.shape[1]] = table
            by_tile = padded.reshape(len(padded) // down, down, -1, across).swapaxes(1, 2)
            tiles.append(by_tile.reshape(-1, down * across))
        return np.concatenate(tiles)

    def _tables(self, bank: str) -> Iterator[NDArray[Any]]:
        numbers = {variant: number for number, variant in enumerate(self.group.activations.variants)}
        for layer in self.group.layers:
            if bank == "weights":
                yield layer.layer.weight_codes
            elif bank == "biases":
                yield layer.biases(self.group.multiplier.surplus)[:, None]
            else:
                yield np.array([[numbers[layer, each]] for each in layer.layer.output_formats])

    def images(self, name: str) -> list[MemoryImage]:
        return [
            MemoryImage(
                f"{name}_{kind}",
                bank.lanes,
                bank.span.width,
                packed_rows(self.codes(kind), bank.span.width),
                self._describe(kind),
            )
            for kind, bank in self.banks.items()
            if kind != "variants"
        ]

    def _describe(self, bank: str) -> str:
        """The order of a bank's codes."""
        layers = self.group.layers
        if bank == "weights":
            return (
                f"A row is a tile of {self.neurons} neurons by {self.lanes} inputs, neuron after neuron. "
                "Tiles run along each layer's inputs and then down its neurons, and are padded with zeros."
            )
        steps = ", ".join(f"2^{each.bias_shift - each.sum_bits}" for each in layers)
        return (
            f"A row has the biases of {self.units} neurons, in steps of {steps}. Each layer is padded to a "
            f"multiple of {self.neurons} neurons."
        ) + " They include the constants that rounding and negative weights need." * layers[0].fixed

    def is_direct(self, beat: int) -> bool:
        """Whether beats of so many elements can go straight to the multipliers."""
        return self.passes == [1] and beat == self.lanes

    def buffers(self, beat: int) -> dict[str, BufferShape]:
        """For the array's inputs, which come `beat` at a time, and for those of its later layers."""
        first, *later = self.group.layers
        buffers = {}
        if not self.is_direct(beat):
            buffers["inputs"] = BufferShape((first.size,), first.inputs.width, beat, self.lanes)
        if later:
            sizes = tuple(layer.size for layer in later)
            buffers["hidden"] = BufferShape(sizes, self.group.multiplier.inputs.width, self.units, self.lanes)
        return buffers

    def needs(self, beat: int) -> dict[str, MemoryShape]:
        return {name: shape.need for name, shape in (self.banks | self.buffers(beat)).items()}

    def logic(self, beat: int) -> Resources:
        """All but the memories."""
        group, family = self.group, self.group.architecture.target
        each, sums = group.multiplier.cost(self.lanes), group.activations.sums.width
        accumulator = family.chain_cells(sums, False, False) + 1 if max(self.steps) > 1 else 0
        cells = self.neurons * (each.cells + accumulator + sums * (self.drain_beats > 1))
        cells += self.units * group.activations.formula.cells
        if family.registers_take_cells or len(group.layers) > 1:
            cells += self.lanes * group.multiplier.inputs.width
        counted = self.cycles, max(self.steps), max(self.passes), self.banks["biases"].rows, self.drain_beats
        cells += sum(2 * (count - 1).bit_length() for count in counted) + 25 * len(group.layers)
        cells += sum(bank.port_cells for bank in self.banks.values())
        cells += sum(buffer.cells for buffer in self.buffers(beat).values())
        return Resources(cells, dsps=self.neurons * each.dsps)
