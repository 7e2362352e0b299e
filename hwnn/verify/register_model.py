"""The register model of a weight port: its words, other contents for them, and the replies to expect."""

import copy
import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn.spec import Format, Layer, Network
from hwnn.verify import bench
from hwnn.verify.bench import CHAINED, PRESENT, REFUSED, WRITE, Requests
from hwnn.verify.interface import CoreInterface
from hwnn.verify.scoreboard import Fault

if TYPE_CHECKING:
    from hwnn.hdl.weights import WeightMap

Codes = NDArray[np.int64]

# The kinds of other weights that every weight port is given. They often saturate the outputs, which masks
# faults, so three milder kinds follow.
KINDS = ("random", "extreme", "shuffled", "sparse", "least", "greatest")
# Random weights with the network's own biases, which seldom outweigh them.
MILD = "mild"
# The last layer's neurons are nearly the same, so a winner is close to a tie however low or high they go.
ALIKE = "alike"
# The network's own weights with noise in their low bits, so its directed corners stay near their edges.
PERTURBED = "perturbed"

# As an expected reply, any word will do. As the index that a request writes, there is none.
_ANY_WORD = -1
_NO_INDEX = -1


def word_count(weights: "WeightMap") -> int:
    """Return the number of words in the tables of a weight map, with their padding."""
    return sum(table.across * table.inputs * table.down * table.neurons for table in weights.tables)


class WeightWords:
    """The weights and biases behind a weight port, as arrays with an entry for each address of its tables.

    Attributes
    ----------
    addresses : array
        The address of each word.
    built : array
        The network's own codes, with their signs. Padding is 0, here and in every variant.
    indices : list of array
        For each table, the index in those arrays of each word that is not padding, by neuron and input.
    """

    def __init__(self, network: Network, weights: "WeightMap") -> None:
        self._network = network
        self._tables = weights.tables
        self.addresses, words = weights.words(network, network)
        self._low, self._high = np.zeros((2, len(words)), np.int64)
        self.indices: list[NDArray[np.intp]] = []
        start = 0
        for table in weights.tables:
            stored = Format.parse(table.format)
            rows, columns = table.addresses().shape
            codes = network.layers[table.layer].parameters[table.kind].codes
            neurons, inputs = codes.reshape(len(codes), -1).shape
            indices = start + np.arange(rows * columns).reshape(rows, columns)[:neurons, :inputs]
            self.indices.append(indices)
            self._low[indices] = stored.min_code
            self._high[indices] = stored.max_code
            start += rows * columns
        self.built: Codes = (words - self._low) % (1 << weights.data_bits) + self._low
        self._layers: dict[tuple[int, bytes], Layer] = {}

    def variant(self, kind: str, rng: np.random.Generator) -> Codes:
        """Return other codes for all the words, of one of the kinds above."""
        if kind == ALIKE:
            return self._alike(rng)
        if kind == PERTURBED:
            return self._perturbed(rng)
        codes = {"least": self._low, "greatest": self._high, "shuffled": self.built}.get(kind)
        codes = rng.integers(self._low, self._high + 1) if codes is None else codes.copy()
        for table, indices in zip(self._tables, self.indices, strict=True):
            if kind == MILD and table.kind != "weights":
                codes[indices] = self.built[indices]
            elif kind == "extreme":  # Each neuron has one end throughout, or a mix of both.
                upper = rng.random(indices.shape) < rng.choice([0, 0.5, 1], (len(indices), 1))
                codes[indices] = np.where(upper, self._high[indices], self._low[indices])
            elif kind == "shuffled":
                codes[indices] = rng.permuted(codes[indices])
            elif kind == "sparse":
                is_kept = rng.random(indices.shape) < min(2 / indices.shape[1], 0.5)
                codes[indices] = np.where(is_kept, codes[indices], 0)
        return codes

    def _perturbed(self, rng: np.random.Generator) -> Codes:
        # The noise spans from one code up to half of each word's bits.
        amplitude = np.rint((self._high - self._low) ** rng.uniform(0, 0.5)).astype(np.int64)
        noise = rng.integers(-amplitude, amplitude + 1)
        return (self.built + noise).clip(self._low, self._high)

    def _alike(self, rng: np.random.Generator) -> Codes:
        codes = self.built.copy()
        layer = self._tables[-1].layer
        inputs, outputs = (
            [each.step * max(each.max_code, -each.min_code) for each in formats]
            for formats in (self._network.operand_formats(layer), self._network.formats[layer + 1])
        )
        fan_in = self._network.layers[layer].parameters["weights"].codes.shape[1]
        # With weights of about this size, ordinary inputs take the sums to one end of the outputs' range.
        size = rng.choice([-1, 1]) * max(outputs) / sum(inputs[:fan_in]) * 2 ** rng.uniform(1.5, 4)
        for table, indices in zip(self._tables, self.indices, strict=True):
            if table.layer == layer:
                shared = size / Format.parse(table.format).step * rng.uniform(0, 2, indices.shape[1])
                near = np.rint(rng.normal(shared, abs(shared).mean() / 12 + 0.5, indices.shape))
                codes[indices] = near.clip(self._low[indices], self._high[indices])
        return codes

    def furthest(self, index: int, code: int) -> int:
        """Return the end of a word's range that is further from `code`."""
        low = int(self._low[index])
        high = int(self._high[index])
        return low if code - low > high - code else high

    def network(self, codes: Codes) -> Network:
        """Return the network that a core with these codes computes."""
        layers = list(self._network.layers)
        tables = list(zip(self._tables, self.indices, strict=True))
        for index in {table.layer for table in self._tables}:
            own = [(table, codes[indices]) for table, indices in tables if table.layer == index]
            # Making a layer is slow, and most trials change only one, so they are cached.
            key = index, hashlib.sha256(b"".join(block.tobytes() for _, block in own)).digest()
            if key not in self._layers:
                fields: dict[str, Any] = msgspec.structs.asdict(layers[index])
                for table, block in own:
                    values = block * Format.parse(table.format).step
                    if table.kind == "weights":
                        fields.update(weights=values, weight_format=table.format)
                    else:
                        fields.update(bias=values[:, 0], bias_format=table.format)
                self._layers[key] = type(layers[index])(**fields)
            layers[index] = self._layers[key]
        built = self._network
        return Network(
            built.name, built.inputs, built.input_format, tuple(layers), input_shape=built.input_shape
        )

    def describe(self, address: int) -> str:
        """Say which word is at `address`."""
        for table, indices in zip(self._tables, self.indices, strict=True):
            for neuron, source in np.argwhere(self.addresses[indices] == address):
                what = f"weight {source}" if table.kind == "weights" else "the bias"
                return f"{what} of layer {table.layer}, neuron {neuron}"
        return "padding" if address in self.addresses else "in no table"


@dataclass
class RegisterModel:
    """A list of requests, each with the reply that it must get, for a DUT that holds `codes` before them.

    `codes` mirrors the DUT: it follows each write that is added. Requests that are `chained` follow the one
    before at once, and otherwise the first waits for the script's next REQUEST.
    """

    interface: CoreInterface
    words: WeightWords
    codes: Codes
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self._initial = self.codes
        self.codes = self.codes.copy()
        # A column per request: its options, address, word and expected reply, and the index that it writes.
        self._table = np.empty((5, 0), np.int64)

    def __len__(self) -> int:
        return int(self._table.shape[1])

    def fork(self) -> "RegisterModel":
        """Return a copy to which other requests can be added."""
        other = copy.copy(self)
        other.codes = self.codes.copy()
        return other

    def read(self, indices: NDArray[np.intp], *, chained: bool = True) -> None:
        """Add a read of the word at each of `indices`."""
        ignored = self.rng.integers(0, 2**bench.WORD_BITS, len(indices))
        self._add(0, self.words.addresses[indices], ignored, self._words_at(indices), _NO_INDEX, chained)

    def write(
        self, indices: NDArray[np.intp], codes: Codes, *, chained: bool = True, known: bool = True
    ) -> None:
        """Add writes of `codes`. hwnn's own port must reply with each old word, if that is `known`."""
        returns_old = known and not self.interface.protocol.bus.responds
        replies = self._words_at(indices) if returns_old else _ANY_WORD
        self._add(WRITE, self.words.addresses[indices], codes, replies, indices, chained)
        self.codes[indices] = codes

    def add_illegal(self, count: int) -> None:
        """Add `count` of each request that AXI4-Lite must refuse: unmapped addresses, and partial writes."""
        addresses = self.words.addresses
        size = 1 << (self.interface.address_bits - self.interface.protocol.bus.address_shift)
        candidates = np.concatenate([addresses - 1, addresses + 1, self.rng.integers(size, size=count)])
        unmapped = np.setdiff1d(candidates % size, addresses)
        if len(unmapped):
            for options in WRITE, 0:
                self._add(options, self.rng.choice(unmapped, count), -1, REFUSED, _NO_INDEX, True)
        indices = self.rng.integers(len(addresses), size=count)
        self._add(
            WRITE | bench.SOME_BYTES, addresses[indices], ~self.codes[indices], REFUSED, _NO_INDEX, True
        )

    @property
    def requests(self) -> Requests:
        """The packed requests. Address bits below a word vary, as the DUT must ignore them."""
        options, addresses, codes, *_ = self._table
        shift = self.interface.protocol.bus.address_shift
        byte_offsets = np.arange(len(self)) // 3 % (1 << shift)
        return bench.pack_requests(options, addresses << shift | byte_offsets, codes)

    def writes_among(self, counts: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return how many of the first so many requests change a word."""
        return np.asarray(np.searchsorted(np.flatnonzero(self._table[-1] != _NO_INDEX), counts))

    def after(self, writes: int) -> Codes:
        """Return the contents after this many of the writes."""
        _, _, new_codes, _, indices = self._table[:, self._table[-1] != _NO_INDEX][:, :writes]
        codes = self._initial.copy()
        codes[indices] = new_codes
        return codes

    def fault(
        self, lane: int, cycles: NDArray[np.intp], replies: NDArray[np.uint64], last_cycle: int
    ) -> Fault | None:
        """Return the first of a lane's `replies` that is wrong or missing. They came in these `cycles`."""
        options, addresses, _, expected, _ = self._table
        actual = replies.astype(np.int64)
        expected = expected[: len(replies)]
        wrong = np.where(expected == _ANY_WORD, actual & REFUSED != 0, actual != expected)
        first = int(wrong.argmax()) if wrong.any() else len(replies)
        if first == len(self):
            return None
        address = int(addresses[first])
        kind = "write" if options[first] & WRITE else "read"
        if options[first] & bench.SOME_BYTES:
            kind = f"partial {kind}"
        shift = self.interface.protocol.bus.address_shift
        request = f"a {kind} of address {address << shift:#x} ({self.words.describe(address)})"
        if first == len(replies):
            return Fault("request", lane, last_cycle, None, detail=request)
        how = f"got {describe_reply(int(actual[first]))}, expected {describe_reply(int(expected[first]))}"
        return Fault("weight", lane, int(cycles[first]), None, detail=f"{request} {how}")

    def _words_at(self, indices: NDArray[np.intp]) -> Codes:
        assert self.interface.weights
        return self.codes[indices] % (1 << self.interface.weights.data_bits)

    def _add(
        self,
        options: int,
        addresses: Codes,
        codes: ArrayLike,
        replies: ArrayLike,
        indices: ArrayLike,
        chained: bool,
    ) -> None:
        skew = self.rng.choice([0, 0, bench.LATE_ADDRESS, bench.LATE_WORD], len(addresses))
        all_options = options | PRESENT | CHAINED | skew
        if not chained:
            all_options[:1] &= ~CHAINED
        columns = np.array(np.broadcast_arrays(all_options, addresses, codes, replies, indices))
        self._table = np.hstack([self._table, columns])


def describe_reply(reply: int) -> str:
    """Put a reply of the weight port into words."""
    if reply == _ANY_WORD:
        return "OKAY"
    if reply >= bench.UNKNOWN_REPLY:
        return "X or Z"
    if reply > REFUSED:
        return f"an error with the word {reply - REFUSED:#x}"
    return "an error" if reply == REFUSED else f"the word {reply:#x}"
