"""Where a core keeps its weights: the contents of its memories, and the address map of its weight port."""

from dataclasses import dataclass

import msgspec
import numpy as np
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from numpy.typing import NDArray

from hwnn.errors import HwnnError, at
from hwnn.spec import Format, Network, check_network

# By the kind of a table.
_LOADABLE_FIELDS = {"weights": ("weights", "weight_format"), "bias": ("bias", "bias_format")}


@dataclass(frozen=True)
class MemoryImage:
    """The initial contents of a memory of weights or biases.

    Attributes
    ----------
    name : str
        The memory's name, such as "layer0_weights".
    lanes, lane_bits : int
        The number of codes per row, and the bits of each.
    rows : list of int
        The rows, each with lane 0 in its lowest bits.
    meaning : str
        The order of the codes, in words.
    """

    name: str
    lanes: int
    lane_bits: int
    rows: list[int]
    meaning: str

    @property
    def width(self) -> int:
        """The bits per row."""
        return self.lanes * self.lane_bits


@dataclass(frozen=True)
class WeightTable:
    """The addresses of a layer's weight matrix, or of its biases as a single column.

    The matrix is cut into tiles. Both the tiles and the codes within a tile are in row-major order.

    Attributes
    ----------
    layer : int
        The layer's index.
    kind : str
        "weights" or "bias".
    format : str
        The format in which the core stores the codes.
    base, stride : int
        The address of the first tile, and the distance between tiles.
    neurons, inputs : int
        The rows and columns of a tile.
    across, down : int
        The number of tiles along the inputs, and along the neurons.
    """

    layer: int
    kind: str
    format: str
    base: int
    stride: int
    neurons: int
    inputs: int
    across: int
    down: int

    @property
    def end(self) -> int:
        """The address after the last tile."""
        return self.base + self.across * self.down * self.stride

    def addresses(self) -> NDArray[np.int64]:
        """Return each code's address, indexed by neuron and input, including the tiles' padding."""
        row, column = np.ogrid[: self.down * self.neurons, : self.across * self.inputs]
        tile = row // self.neurons * self.across + column // self.inputs
        lane = row % self.neurons * self.inputs + column % self.inputs
        return np.asarray(self.base + tile * self.stride + lane, np.int64)


@dataclass(frozen=True)
class WeightMap:
    """The address map of a weight port, as plain data.

    Attributes
    ----------
    address_bits, data_bits : int
        The widths of an address and of a word.
    tables : tuple of WeightTable
        Where each layer's weights and biases are.
    volatile : bool
        Whether the core has no weights until all of them are written.
    registers : tuple of (str, int)
        The name and address of each word that is not a weight or a bias.
    """

    address_bits: int
    data_bits: int
    tables: tuple[WeightTable, ...]
    volatile: bool
    registers: tuple[tuple[str, int], ...] = ()

    @property
    def signature(self) -> wiring.Signature:
        """The port, as its master sees it. A request is held until `ready`, when `read` is the old word."""
        return wiring.Signature(
            {
                "address": Out(self.address_bits),
                "data": Out(self.data_bits),
                "write": Out(1),
                "valid": Out(1),
                "ready": In(1),
                "read": In(self.data_bits),
            }
        )

    def words(self, built: Network, network: Network) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the addresses and words that make the core of `built` compute `network`.

        Raises
        ------
        HwnnError
            If the networks differ in more than weights and biases, or the core's formats cannot hold those.
        """
        check_network(network)
        _check_loadable(built, network, self.tables)
        addresses = []
        words = []
        for table in self.tables:
            layer = network.layers[table.layer]
            with at(f"layers[{table.layer}].{table.kind}"):
                try:
                    codes = Format.parse(table.format).codes(getattr(layer, table.kind))
                except HwnnError as error:
                    raise HwnnError(f"the core's {error}; or build it with a wider format") from None
            codes = codes.reshape(len(codes), -1)
            addresses.append(table.addresses())
            padded = np.zeros_like(addresses[-1])
            padded[: codes.shape[0], : codes.shape[1]] = codes % (1 << self.data_bits)
            words.append(padded)
        return np.concatenate(addresses, axis=None), np.concatenate(words, axis=None)


def _check_loadable(built: Network, network: Network, tables: tuple[WeightTable, ...]) -> None:
    def mismatch(what: str) -> HwnnError:
        return HwnnError(
            f"only weights and biases can be loaded, but {what}; use --like, or build {network.name} itself"
        )

    if network.shape != built.shape:
        raise mismatch(f"its shape is {network.shape}, and the core's is {built.shape}")
    if network.input_formats != built.input_formats:
        raise mismatch("its input_format is not the core's")
    if network.input_shape != built.input_shape:
        raise mismatch("its input_shape is not the core's")
    for index, (old, new) in enumerate(zip(built.layers, network.layers, strict=True)):
        if type(old) is not type(new):
            raise mismatch(f"layers[{index}] is of another kind than the core's")
        loadable = [key for table in tables if table.layer == index for key in _LOADABLE_FIELDS[table.kind]]
        for key, value in msgspec.structs.asdict(old).items():
            if key not in loadable and getattr(new, key) != value:
                raise mismatch(f"layers[{index}].{key} is not the core's")
