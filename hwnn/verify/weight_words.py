"""The words behind a weight port: other contents for them, and the network that any contents make."""

import hashlib
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from hwnn.spec import Format, Layer, Network

if TYPE_CHECKING:
    from hwnn.hdl.weights import WeightMap

Codes = NDArray[np.int64]
# Outputs that are all saturated would hide a fault, so the last kinds are milder.
KINDS = ("random", "extreme", "shuffled", "sparse", "least", "greatest")
# Random weights with the network's own biases, which seldom drown them.
MILD = "mild"
# The last layer's neurons are nearly the same, so a winner is close to a tie however low or high they go.
ALIKE = "alike"
# The network's own weights with noise in their low bits, so its directed corners stay near their edges.
PERTURBED = "perturbed"


def word_count(weights: "WeightMap") -> int:
    return sum(each.across * each.inputs * each.down * each.neurons for each in weights.tables)


class WeightWords:
    """Each array has an entry for each address of the map. Codes are signed, and padding stays 0."""

    def __init__(self, network: Network, weights: "WeightMap") -> None:
        self._network, self._tables = network, weights.tables
        self.addresses, words = weights.words(network, network)
        self._low, self._high = np.zeros((2, len(words)), np.int64)
        self.places: list[NDArray[np.intp]] = []
        start = 0
        for table in weights.tables:
            stored, shape = Format.parse(table.format), table.addresses().shape
            size = len(network.formats[table.layer]) if table.kind == "weights" else 1
            places = start + np.arange(shape[0] * shape[1]).reshape(shape)
            self.places.append(places[: len(network.formats[table.layer + 1]), :size])
            self._low[self.places[-1]], self._high[self.places[-1]] = stored.min_code, stored.max_code
            start += places.size
        self.built: Codes = (words - self._low) % (1 << weights.data_bits) + self._low
        self._layers: dict[tuple[int, bytes], Layer] = {}

    def variant(self, kind: str, rng: np.random.Generator) -> Codes:
        if kind == ALIKE:
            return self._alike(rng)
        if kind == PERTURBED:
            return self._perturbed(rng)
        codes = {"least": self._low, "greatest": self._high, "shuffled": self.built}.get(kind)
        codes = rng.integers(self._low, self._high + 1) if codes is None else codes.copy()
        for table, places in zip(self._tables, self.places, strict=True):
            if kind == MILD and table.kind != "weights":
                codes[places] = self.built[places]
            elif kind == "extreme":  # Each neuron has one end throughout, or a mix of both.
                upper = rng.random(places.shape) < rng.choice([0, 0.5, 1], (len(places), 1))
                codes[places] = np.where(upper, self._high[places], self._low[places])
            elif kind == "shuffled":
                codes[places] = rng.permuted(codes[places])
            elif kind == "sparse":
                codes[places] *= rng.random(places.shape) < min(2 / places.shape[1], 0.5)
        return codes

    def _perturbed(self, rng: np.random.Generator) -> Codes:
        # The noise spans from one code up to half of each word's bits.
        amplitude = np.rint((self._high - self._low) ** rng.uniform(0, 0.5)).astype(np.int64)
        noise = rng.integers(-amplitude, amplitude + 1)
        return (self.built + noise).clip(self._low, self._high)

    def _alike(self, rng: np.random.Generator) -> Codes:
        codes, layer = self.built.copy(), self._tables[-1].layer
        inputs, outputs = (
            [each.step * max(each.max_code, -each.min_code) for each in formats]
            for formats in self._network.formats[layer : layer + 2]
        )
        # With weights of about this size, ordinary inputs take the sums to one end of the outputs' range.
        size = rng.choice([-1, 1]) * max(outputs) / sum(inputs) * 2 ** rng.uniform(1.5, 4)
        for table, places in zip(self._tables, self.places, strict=True):
            if table.layer == layer:
                shared = size / Format.parse(table.format).step * rng.uniform(0, 2, places.shape[1])
                near = np.rint(rng.normal(shared, abs(shared).mean() / 12 + 0.5, places.shape))
                codes[places] = near.clip(self._low[places], self._high[places])
        return codes

    def furthest(self, place: int, code: int) -> int:
        """The end of a word's range that is further from `code`."""
        low, high = int(self._low[place]), int(self._high[place])
        return low if code - low > high - code else high

    def network(self, codes: Codes) -> Network:
        layers = list(self._network.layers)
        for index in {table.layer for table in self._tables}:
            own = [
                (table, codes[at])
                for table, at in zip(self._tables, self.places, strict=True)
                if table.layer == index
            ]
            key = index, hashlib.sha256(b"".join(each.tobytes() for _, each in own)).digest()
            if key not in self._layers:
                fields: dict[str, Any] = msgspec.structs.asdict(layers[index])
                for table, each in own:
                    values, weights = each * Format.parse(table.format).step, table.kind == "weights"
                    fields[table.kind] = values if weights else values[:, 0]
                    fields["weight_format" if weights else "bias_format"] = table.format
                self._layers[key] = type(layers[index])(**fields)
            layers[index] = self._layers[key]
        return Network(self._network.name, self._network.inputs, self._network.input_format, tuple(layers))

    def describe(self, address: int) -> str:
        for table, places in zip(self._tables, self.places, strict=True):
            for neuron, source in np.argwhere(self.addresses[places] == address):
                what = f"weight {source}" if table.kind == "weights" else "the bias"
                return f"{what} of layer {table.layer}, neuron {neuron}"
        return "padding" if address in self.addresses else "in no table"
