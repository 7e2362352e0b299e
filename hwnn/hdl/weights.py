"""Where a folded core keeps its weights: its memories' contents, and the addresses of its weight port."""

from dataclasses import dataclass

import msgspec
import numpy as np
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from numpy.typing import NDArray

from hwnn.errors import HwnnError, at
from hwnn.spec import Format, Network, check_network


@dataclass(frozen=True)
class MemoryImage:
    """The `rows` of a memory. Each has `lanes` codes of `lane_bits` bits, lane 0 lowest."""

    name: str
    lanes: int
    lane_bits: int
    rows: list[int]
    meaning: str

    @property
    def width(self) -> int:
        return self.lanes * self.lane_bits


@dataclass(frozen=True)
class WeightTable:
    """A layer's weights, or its biases as a single column, in tiles of `neurons` by `inputs` codes.

    Tiles are `stride` addresses apart, in reading order. So are the codes within one.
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
        """The address after its last tile."""
        return self.base + self.across * self.down * self.stride

    def addresses(self) -> NDArray[np.int64]:
        """By neuron and input, with the tiles' padding."""
        neuron, source = np.ogrid[: self.down * self.neurons, : self.across * self.inputs]
        tile = neuron // self.neurons * self.across + source // self.inputs
        lane = neuron % self.neurons * self.inputs + source % self.inputs
        return np.asarray(self.base + tile * self.stride + lane, np.int64)


@dataclass(frozen=True)
class WeightMap:
    """A weight port's addresses, as plain data. If `volatile`, the core has no weights until it is loaded."""

    address_bits: int
    data_bits: int
    tables: tuple[WeightTable, ...]
    volatile: bool
    # By name, the addresses of any words that are not weights.
    registers: tuple[tuple[str, int], ...] = ()

    @property
    def signature(self) -> wiring.Signature:
        """The port, as its driver sees it. A request is held until `ready`, when `read` is the old word."""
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
        """The addresses and words that make a core that was `built` for one network compute another."""
        check_network(network)
        _check_alike(built, network, self.tables)
        addresses, words = [], []
        for table in self.tables:
            layer = network.layers[table.layer]
            with at(f"layers[{table.layer}].{table.kind}"):
                try:
                    codes = Format.parse(table.format).codes(getattr(layer, table.kind))
                except HwnnError as error:
                    raise HwnnError(f"the core's {error}; or build it with a wider format") from None
            codes = codes.reshape(len(codes), -1)
            addresses.append(table.addresses())
            words.append(np.zeros_like(addresses[-1]))
            words[-1][: codes.shape[0], : codes.shape[1]] = codes % (1 << self.data_bits)
        return np.concatenate(addresses, axis=None), np.concatenate(words, axis=None)


def _check_alike(built: Network, network: Network, tables: tuple[WeightTable, ...]) -> None:
    def differ(what: str) -> HwnnError:
        return HwnnError(f"only weights and biases can be loaded, but {what}; build {network.name} itself")

    sizes, wanted = ("-".join(str(len(each)) for each in net.formats) for net in (network, built))
    if sizes != wanted:
        raise differ(f"its shape is {sizes}, and the core's is {wanted}")
    if network.input_formats != built.input_formats:
        raise differ("its input_format is not the core's")
    for index, (old, new) in enumerate(zip(built.layers, network.layers, strict=True)):
        has_tables = any(table.layer == index for table in tables)
        loaded = ("weights", "weight_format", "bias", "bias_format") if has_tables else ()
        if type(old) is not type(new):
            raise differ(f"layers[{index}] is of another kind than the core's")
        for key, value in msgspec.structs.asdict(old).items():
            if key not in loaded and getattr(new, key) != value:
                raise differ(f"layers[{index}].{key} is not the core's")
