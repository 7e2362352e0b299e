"""The search for inputs on which a circuit and the model disagree: random simulation, guided by SAT."""

from collections.abc import Mapping
from itertools import islice
from random import Random

import numpy as np

from hwnn.model import Model, to_values
from hwnn.proof.circuit import GateCircuit
from hwnn.proof.gates import Bits, value_of
from hwnn.proof.sat import solve
from hwnn.spec import Format, Network

_RANDOM_PATTERNS = 2048
# The inputs that a witness leaves open are filled at random so many times.
_PATTERNS_PER_WITNESS = 32
# A search of rare conditions tries one for every so many conflicts of its budget.
_CONFLICTS_PER_CONDITION = 10


class Counterexample(Exception):
    """Holds the real values of `inputs` for which the circuit's answer is not the model's."""

    def __init__(self, inputs: list[float]) -> None:
        self.inputs = inputs


class CounterexampleSearch:
    """Compares `circuit` with the model of `network` by simulation, first on random patterns.

    The constructor and the `try_` methods raise `Counterexample` if they find one.
    """

    def __init__(self, circuit: GateCircuit, network: Network, seed: int) -> None:
        self._circuit = circuit
        self._network = network
        self._model = Model(network)
        self._random = Random(seed)
        gates = circuit.logic.gates
        self._nodes = circuit.logic.cone([*circuit.outputs, *circuit.inputs])
        self._variables = [node for node in self._nodes if not gates[node].inputs]
        values = self._compare({}, _RANDOM_PATTERNS)
        self._values = values

        ones = (1 << _RANDOM_PATTERNS) - 1
        stuck_at = {node: values[node] & 1 for node in self._nodes if values[node] & ones in (0, ones)}
        observed = [bit for node in self._nodes if node not in stuck_at for bit in gates[node].inputs]
        observed += circuit.outputs
        # The literals that were never true, though they feed an output or a gate that toggled.
        self._rare = sorted({(bit & ~1) | stuck_at[bit >> 1] for bit in observed if bit >> 1 in stuck_at})

    def check_assumption(self, assumption: int) -> None:
        """Check that a literal is true in every random pattern, as a false premise would prove anything."""
        logic = self._circuit.logic
        values = self._values
        nodes = logic.cone([assumption], values)
        values.update((node, 0) for node in nodes if node not in values and not logic.gates[node].inputs)
        logic.simulate(nodes, values)
        if ~value_of(assumption, values) % (1 << _RANDOM_PATTERNS):
            raise AssertionError("a premise of the proof is false")

    def try_witness(self, witness: Mapping[int, int]) -> None:
        """Try the inputs that a solver chose, perhaps while it saw only a part of the circuit."""
        if any(node in witness for node in self._variables):
            self._compare(witness, _PATTERNS_PER_WITNESS)

    def try_rare_conditions(self, conflicts: int) -> None:
        """Ask the solver for inputs that toggle gates which random patterns never did, and try those."""
        for _ in range(min(len(self._rare), conflicts // _CONFLICTS_PER_CONDITION)):
            condition = self._rare.pop()
            result = solve(self._circuit.logic, condition, (), conflicts)
            if result.witness:
                self.try_witness(result.witness)
            elif not result.unsatisfiable:
                self._rare.insert(0, condition)

    def _compare(self, witness: Mapping[int, int], patterns: int) -> dict[int, int]:
        """Simulate so many random completions of `witness`, and return the value of each node."""
        circuit = self._circuit
        network = self._network
        values = {
            node: -witness[node] if node in witness else self._random.getrandbits(patterns)
            for node in self._variables
        }
        circuit.logic.simulate(self._nodes, values)
        inputs = _codes(circuit.inputs, network.input_formats, values, patterns)
        wrong = self._model(inputs) != _codes(circuit.outputs, network.output_formats, values, patterns)
        if wrong.any():
            first = inputs[wrong.any(axis=1).argmax()]
            raise Counterexample(to_values(first, network.input_formats).tolist())
        return values


def _codes(bits: Bits, formats: tuple[Format, ...], values: Mapping[int, int], patterns: int) -> np.ndarray:
    """Return the simulated codes of a port, shaped (patterns, elements)."""
    packed = ((value_of(bit, values) % (1 << patterns)).to_bytes(patterns // 8, "little") for bit in bits)
    rows = iter(np.unpackbits(np.frombuffer(b"".join(packed), np.uint8)).reshape(len(bits), patterns))
    codes = []
    for stored in formats:
        unsigned = (1 << np.arange(stored.width)) @ np.array(list(islice(rows, stored.width)), np.int64)
        codes.append((unsigned - stored.min_code) % (1 << stored.width) + stored.min_code)
    return np.array(codes).T
