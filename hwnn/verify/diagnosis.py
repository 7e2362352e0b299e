"""From a fault in a trace to words, and to the first neuron that is wrong."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from hwnn.errors import HwnnError
from hwnn.model import Model
from hwnn.verify.bench import UNKNOWN_HANDSHAKE, Cycles
from hwnn.verify.judge import Fault, Kind
from hwnn.verify.native import Limbs
from hwnn.verify.packing import unpack
from hwnn.verify.rounds import Round
from hwnn.verify.scripts import smooth_script
from hwnn.verify.simulators import Native
from hwnn.verify.subject import Subject
from hwnn.verify.vectors import Vectors
from hwnn.verify.verdict import Failure, counted, number

_MESSAGES: dict[Kind, str] = {
    "unknown": "{port} is X or Z",
    "stale": "o_valid is high, but no beat has entered since the reset",
    "extra": "an extra beat: o_valid is high, but every beat that entered has left",
    "withdrawn": "o_valid fell before the beat was taken",
    "changed": "o_data changed while it waited to be taken: {difference}",
    "dropped": "a beat was dropped, as the next one's answer came in its place: {difference}",
    "repeated": "a beat was repeated, as the last answer came again: {difference}",
    "value": "{difference}",
    "latency": "the latency is {took}, but should be {latency}",
    "waits": "o_valid stayed low for {patience} with o_ready low; valid must not wait for ready",
    "missing": "its answer never came: o_valid stayed low for {patience}",
    "hang": "the design hangs: it took no beat and gave none for {patience}",
    "interval": "the interval is {took}, which is not what the core states",
}


class Probes:
    """The neurons' wires, on the native simulator whichever found the fault."""

    def __init__(self, subject: Subject, seed: int) -> None:
        self._subject, self._seed = subject, seed

    @cached_property
    def _watched(self) -> tuple[Native, dict[tuple[int, int], str]]:
        simulator = Native(self._subject)
        with suppress(HwnnError):  # Another simulator may run what this one refuses, such as a latch.
            if paths := self._subject.probes():
                simulator.build(list(paths.values()), lanes=1)
            return simulator, paths
        return simulator, {}

    def replay(self, script: Cycles, vectors: Limbs) -> dict[tuple[int, int], Limbs]:
        """Each neuron's bits in every cycle of one lane."""
        simulator, paths = self._watched
        if not paths:
            return {}
        signals = simulator.record(script[None], vectors[None], np.random.default_rng(self._seed))
        return {key: signals[path][:, 0] for key, path in paths.items()}


def diagnose(subject: Subject, vectors: Vectors, played: Round, fault: Fault, probes: Probes) -> Failure:
    network, rules = subject.network, played.rules
    failure, difference = Failure(fault.kind, "", fault.cycle), ""
    if fault.vector is not None:
        vector, codes = (
            int(played.numbers[fault.vector]),
            unpack(played.inputs[fault.vector], network.input_formats),
        )
        inputs = tuple(code * each.step for code, each in zip(codes, network.input_formats, strict=True))
        failure = replace(failure, vector=vector, origin=vectors.origin(vector), inputs=inputs)
        if "{difference}" in _MESSAGES[fault.kind]:
            wanted = unpack(played.expected[fault.vector], network.output_formats)
            seen = unpack(played.trace.o_data[fault.lane, fault.cycle], network.output_formats)
            output = next(index for index, code in enumerate(wanted) if code != seen[index])
            expected, actual = (each[output] * network.output_formats[output].step for each in (wanted, seen))
            failure = replace(failure, output=output, expected=expected, actual=actual)
            difference = f"output {output} is {number(actual)}, expected {number(expected)}"
        if fault.kind == "value":
            failure = _blame(
                failure, subject, played.inputs[fault.vector], min(rules.patience, fault.cycle + 2), probes
            )
    handshake = played.trace.flags[fault.lane, fault.cycle] & UNKNOWN_HANDSHAKE
    message = _MESSAGES[fault.kind].format(
        port="i_ready or o_valid" if handshake else "o_data",
        difference=difference,
        took=counted(fault.took or 0, "cycle"),
        latency=rules.latency,
        patience=counted(rules.patience, "cycle"),
    )
    return replace(failure, message=message)


def _blame(failure: Failure, subject: Subject, vector: Limbs, cycles: int, probes: Probes) -> Failure:
    """Hold the vector at the input until every stage shows it, and compare each neuron with the model."""
    network = subject.network
    layers = Model(network).trace(np.array([unpack(vector, network.input_formats)]))
    held = probes.replay(smooth_script(1, min(cycles, subject.depth))[0], np.tile(vector, (subject.depth, 1)))
    for (layer, neuron), bits in held.items():
        shape = network.formats[layer + 1][neuron]
        (actual,), expected = unpack(bits[-1], [shape]), int(layers[layer][0, neuron])
        if actual != expected:
            values = f"{number(actual * shape.step)}, expected {number(expected * shape.step)}"
            cause = f"First wrong: layer {layer}, neuron {neuron} is {values}"
            return replace(failure, layer=layer, neuron=neuron, cause=cause)
    return failure
