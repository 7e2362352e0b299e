"""Looking for inputs on which a circuit and the model disagree."""

from collections.abc import Mapping
from itertools import islice
from random import Random

import numpy as np

from hwnn.model import Model, to_values
from hwnn.proof.circuit import GateCircuit
from hwnn.proof.gates import Bits, value_of
from hwnn.proof.sat import search
from hwnn.spec import Format, Network

_RANDOM_TRIALS = 2048
# For the inputs that a witness leaves open.
_FILLINGS = 32


class Counterexample(Exception):
    def __init__(self, inputs: list[float]) -> None:
        self.inputs = inputs


class CounterexampleSearch:
    """Each method raises `Counterexample` if it finds one."""

    def __init__(self, circuit: GateCircuit, network: Network, seed: int) -> None:
        self._circuit, self._network = circuit, network
        self._model, self._random = Model(network), Random(seed)
        self._nodes = circuit.logic.cone([*circuit.outputs, *circuit.inputs])
        self._variables = [node for node in self._nodes if not circuit.logic.gates[node].inputs]
        values, every = self._try({}, _RANDOM_TRIALS), (1 << _RANDOM_TRIALS) - 1
        self._values = values
        stuck = {node: values[node] & 1 for node in self._nodes if values[node] & every in (0, every)}
        heard = (bit for node in self._nodes if node not in stuck for bit in circuit.logic.gates[node].inputs)
        # What has never been true, though it sways a signal that does change.
        self._unseen = sorted(
            {bit & ~1 | stuck[bit >> 1] for bit in (*heard, *circuit.outputs) if bit >> 1 in stuck}
        )

    def confirm(self, fact: int) -> None:
        """A false premise would prove anything, so each is first tried on real inputs."""
        logic, values = self._circuit.logic, self._values
        nodes = logic.cone([fact], values)
        values.update((node, 0) for node in nodes if node not in values and not logic.gates[node].inputs)
        logic.simulate(nodes, values)
        if ~value_of(fact, values) % (1 << _RANDOM_TRIALS):
            raise AssertionError("a premise of the proof is false")

    def follow_up(self, witness: Mapping[int, int]) -> None:
        """Try the inputs that a solver chose, perhaps while it saw only a part of the circuit."""
        if any(node in witness for node in self._variables):
            self._try(witness, _FILLINGS)

    def provoke(self, conflicts: int) -> None:
        """Try inputs that make something happen which random ones never did."""
        for _ in range(min(len(self._unseen), conflicts // 10)):
            answer = search(self._circuit.logic, rare := self._unseen.pop(), (), conflicts)
            if answer.witness:
                self.follow_up(answer.witness)
            elif not answer.never:
                self._unseen.insert(0, rare)

    def _try(self, witness: Mapping[int, int], trials: int) -> dict[int, int]:
        circuit, network = self._circuit, self._network
        values = {
            node: -witness[node] if node in witness else self._random.getrandbits(trials)
            for node in self._variables
        }
        circuit.logic.simulate(self._nodes, values)
        inputs = _codes(circuit.inputs, network.input_formats, values, trials)
        wrong = self._model(inputs) != _codes(circuit.outputs, network.output_formats, values, trials)
        if wrong.any():
            raise Counterexample(
                to_values(inputs[wrong.any(axis=1).argmax()], network.input_formats).tolist()
            )
        return values


def _codes(bits: Bits, formats: tuple[Format, ...], values: Mapping[int, int], trials: int) -> np.ndarray:
    """One row a trial."""
    columns = ((value_of(bit, values) % (1 << trials)).to_bytes(trials // 8, "little") for bit in bits)
    rows = iter(np.unpackbits(np.frombuffer(b"".join(columns), np.uint8)).reshape(len(bits), trials))
    codes = []
    for each in formats:
        unsigned = (1 << np.arange(each.width)) @ np.array(list(islice(rows, each.width)), np.int64)
        codes.append((unsigned - each.min_code) % (1 << each.width) + each.min_code)
    return np.array(codes).T
