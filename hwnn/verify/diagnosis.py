"""Failure diagnosis: a fault in a trace is put into words, and traced to the first wrong neuron."""

import re
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hwnn._util.text import counted
from hwnn.errors import HwnnError
from hwnn.model import Model
from hwnn.spec import Events, Lif
from hwnn.verify.bench import I_VALID, O_VALID, PARTIAL, RESET, UNKNOWN, Stimulus
from hwnn.verify.driver import Round
from hwnn.verify.monitors import find_monitors, first_wrong_update
from hwnn.verify.packing import Limbs, from_limbs, unpack, unpack_beats, unpack_event
from hwnn.verify.ports.signals import describe
from hwnn.verify.ports.wiring import PortAssertion
from hwnn.verify.scoreboard import Fault, History, Kind
from hwnn.verify.simulators import Native
from hwnn.verify.stimulus.stall_patterns import smooth_script
from hwnn.verify.stimulus.vectors import Vectors, input_rows
from hwnn.verify.testbench import Testbench
from hwnn.verify.verdict import Failure, number

_MESSAGES: dict[Kind, str] = {
    "unknown": "{port} is X or Z",
    "stale": "o_valid is high, but no beat has entered since the reset",
    "extra": "an extra beat: o_valid is high, but every beat that entered has left",
    "withdrawn": "o_valid fell before the beat was taken",
    "changed": "o_data changed while it waited to be taken: {difference}",
    "dropped": "a beat was dropped, as the next one's answer came in its place: {difference}",
    "repeated": "a beat was repeated, as the last answer came again: {difference}",
    "value": "{difference}",
    "latency": "the latency is {took}, but should be {bound}{latency}",
    "waits": "o_valid stayed low for {timeout} with o_ready low; valid must not wait for ready",
    "missing": "its answer never came: o_valid stayed low for {timeout}",
    "hang": "the design hangs: it took no beat and gave none for {timeout}",
    "interval": "the interval is {took}, but should be {bound}{interval}",
    "axi": "`dropped` must be high just after a packet of the wrong length, and at no other time{lite}",
    "weight": "{detail}",
    "steps": "{detail}",
    "update": "{detail}",
    "neuron": "{detail}",
    "request": "{detail} was never answered",
}
# With a hop, beats may have entered although no answer is owed.
_HOP_MESSAGES: dict[Kind, str] = {
    "stale": "o_valid is high, but the {hop:,} vectors of an answer have not all entered since the reset",
    "extra": "an extra answer: o_valid is high, but the {hop:,} vectors of the next have not all entered",
}
# A fault in the first cycles after power-up leaves no time for a right answer to come through.
_MIN_REPLAY_CYCLES = 64
_SOON_AFTER_RESET = 8
_MAX_CAUSES = 3
_LITE_RULES = (
    "; or else an AXI4-Lite response came before its request was taken, changed while it waited, "
    "was neither OKAY nor SLVERR, or was wrong for a read made at the same time as a write"
)


def replay(
    testbench: Testbench, stimulus: Stimulus, paths: list[str], cycles: int, seed: int
) -> dict[str, Limbs]:
    """Return the wires at `paths` in a lane's last `cycles`, or none if the DUT cannot be replayed.

    It runs on the native simulator, whichever found the fault.
    """
    simulator = Native(testbench)
    try:
        simulator.build(paths, lanes=1)
    except HwnnError:  # Another simulator may run what this one refuses, such as a latch.
        return {}
    signals = simulator.record(stimulus, cycles, np.random.default_rng(seed))
    return {path: signals[path] for path in paths}


def diagnose(testbench: Testbench, vectors: Vectors, played: Round, fault: Fault, seed: int) -> Failure:
    """Return the `Failure` for a run's `fault`, in the DUT's own port names and with any likely cause."""
    interface = testbench.interface
    rules = played.rules
    for rule in _failed_assertions(testbench, played, fault):
        if rule.is_handshake:
            return Failure(fault.kind, rule.message, fault.cycle)
    failure = Failure(fault.kind, "", fault.cycle)
    difference = ""
    template = testbench.wiring.protocol.messages.get(fault.kind, _MESSAGES[fault.kind])
    if interface.hop > 1:
        template = _HOP_MESSAGES.get(fault.kind, template)
    template = _in_own_names(template, testbench)
    if fault.vector is not None:
        codes = _input_codes(testbench, played, fault.vector)
        formats = testbench.network.frame_formats
        inputs = tuple(code * stored.step for code, stored in zip(codes, formats, strict=True))
        failure = replace(failure, origin=played.origin, inputs=inputs)
        if played.numbers is not None:
            vector = int(played.numbers[fault.vector])
            failure = replace(failure, vector=vector, origin=vectors.origin(vector))
        if "{difference}" in template:
            row = fault.vector * rules.beats + fault.beat
            failure, difference = _difference(failure, testbench, played, row, fault)
        if played.history:
            since = counted(played.history.since_reset(fault.vector), "other")
            failure = replace(failure, origin=f"{failure.origin}, after {since} since a reset")
        if fault.kind == "value":
            failure = _localise(failure, testbench, played, fault, codes, seed)
        failure = _at_place(failure, fault)
    message = template.format(
        port=_unknown_port(testbench, played, fault),
        difference=difference,
        detail=fault.detail,
        lite=_LITE_RULES if interface.weights else "",
        took=counted(fault.took or 0, "cycle"),
        bound="at most " if interface.bounded else "",
        latency=rules.latency,
        interval=interface.interval,
        hop=interface.hop,
        timeout=counted(rules.timeout, "cycle"),
    )
    causes = [fault.cause or failure.cause]
    is_handshake = fault.kind in ("stale", "unknown") and fault.vector is None
    is_first_in_lane = (fault.vector or 0) % played.stimulus.vectors.shape[1] == 0
    if is_handshake or (failure.cause and failure.neuron is None):
        causes.append(_reset_advice(testbench, played, fault))
    elif fault.kind in ("value", "missing") and is_first_in_lane:
        causes.append(_layout_advice(testbench))
    causes.append(_burst_advice(testbench, played, fault))
    if fault.kind == "value":
        causes += [f"A possible cause: {each}" for each in testbench.undefined[:_MAX_CAUSES]]
    return replace(failure, message=message, cause="\n".join(filter(None, causes)) or None)


def _input_codes(testbench: Testbench, played: Round, vector: int) -> list[int]:
    """The network's inputs in one of a run's vectors, without a sample's flag and targets."""
    sent = played.stimulus.vectors
    layout = testbench.interface.inputs
    if isinstance(layout, Events):
        assert played.history
        return list(played.history.codes[vector].tolist())
    frame = sent[divmod(vector, sent.shape[1])].reshape(testbench.interface.hop, layout.count, -1)
    return [code for beats in frame for code in unpack_beats(beats, layout)[-testbench.network.inputs :]]


def _localise(
    failure: Failure, testbench: Testbench, played: Round, fault: Fault, codes: list[int], seed: int
) -> Failure:
    """Replay a wrong answer, to find the first wrong neuron or to show that the arithmetic is right."""
    assert fault.vector is not None
    if played.history and testbench.network.is_spiking:
        return _localise_spiking(failure, testbench, played, played.history, fault, seed)
    if played.history:
        stimulus = played.stimulus.lane(fault.lane, fault.cycle + 1)
        count = fault.vector % stimulus.vectors.shape[1] + 1
        stimulus = replace(stimulus, vectors=stimulus.vectors[:, :count])
        return _first_wrong_neuron(failure, testbench, stimulus, played.history.layers(fault.vector), seed)
    interface = testbench.interface
    inner = testbench.unwrapped()
    network = played.load.network if played.load else testbench.network
    stimulus = _repeated(codes, inner, played, fault, seed)
    failure = _first_wrong_neuron(failure, inner, stimulus, Model(network).trace(np.array([codes])), seed)
    can_repeat = inner is testbench and interface.outputs.count == 1 and not interface.weights
    if failure.cause or not can_repeat or not testbench.clocked:
        return failure
    return replace(failure, cause=_handshake_advice(testbench, stimulus, played.expected[fault.vector], seed))


def _localise_spiking(
    failure: Failure, testbench: Testbench, played: Round, history: History, fault: Fault, seed: int
) -> Failure:
    """Name the first wrong step and neuron: by a replay with monitors, or else from a wrong output."""
    assert fault.vector is not None
    network = testbench.network
    if find_monitors(testbench):
        simulator = Native(testbench)
        try:
            simulator.build(lanes=1)
        except HwnnError:
            return failure
        trace = simulator.play(played.stimulus.lane(fault.lane, fault.cycle + 1), np.random.default_rng(seed))
        count = played.stimulus.vectors.shape[1]
        rows = slice(fault.lane * count, (fault.lane + 1) * count)
        keys = None if history.vector_keys is None else history.vector_keys[rows]
        wrong = first_wrong_update(trace, History(trace, history.codes[rows], history.model_of, keys))
        if wrong:
            return replace(_at_place(failure, wrong), cause=f"First wrong: {wrong.detail}")
    if failure.output is None or not isinstance(network.layers[-1], Lif):
        return failure
    layer = len(network.layers) - 1
    step = history.since_reset(fault.vector)
    cause = f"That is layer {layer}, neuron {failure.output}, in step {step}"
    return replace(failure, layer=layer, neuron=failure.output, step=step, cause=cause)


def _at_place(failure: Failure, fault: Fault) -> Failure:
    if not fault.place:
        return failure
    layer, neuron, step = fault.place
    return replace(failure, layer=layer, neuron=neuron, step=step)


def _failed_assertions(testbench: Testbench, played: Round, fault: Fault) -> list[PortAssertion]:
    """The assertions of the wiring that fail in the cycle of the fault."""
    if played.trace.flags[fault.lane, fault.cycle] & (O_VALID | UNKNOWN) != O_VALID:
        return []
    (shown,) = from_limbs(_recorded_beat(played, fault))
    extra_bits = shown >> testbench.interface.outputs.width
    return [rule for position, rule in enumerate(testbench.wiring.assertions) if extra_bits >> position & 1]


def _recorded_beat(played: Round, fault: Fault) -> Limbs:
    """The recorded output in the cycle of the fault, as one row."""
    return played.trace.data(np.array([fault.lane * played.trace.script.shape[1] + fault.cycle]))


def _in_own_names(template: str, testbench: Testbench) -> str:
    """A message with the DUT's ports in place of the testbench's signals."""

    def rename(signal: re.Match[str]) -> str:
        return testbench.wiring.name(signal[0]).replace("{", "{{").replace("}", "}}")

    return re.sub(r"\b[io]_(?:valid|ready|data)\b", rename, template)


def _unknown_port(testbench: Testbench, played: Round, fault: Fault) -> str:
    wiring = testbench.wiring
    if played.trace.flags[fault.lane, fault.cycle] & O_VALID:
        return wiring.name("o_data")
    if testbench.interface.weights:
        return "a valid or ready signal"
    return " or ".join(wiring.name(signal) for signal in ("i_ready", "o_valid") if signal in wiring.fields)


def _reset_advice(testbench: Testbench, played: Round, fault: Fault) -> str | None:
    """A DUT that was written for other ports than hwnn's may also count on a longer reset."""
    wiring = testbench.wiring
    if wiring.is_direct or testbench.interface.weights or not wiring.clocked:
        return None
    flags = played.trace.flags[fault.lane, : fault.cycle + 1]
    last_reset = np.flatnonzero(played.trace.script[fault.lane, : fault.cycle + 1] & RESET)[-1]
    has_answered = (flags[last_reset + 1 : -1] & O_VALID).any()
    if has_answered and fault.cycle - last_reset >= _SOON_AFTER_RESET:
        return None
    if wiring.reset.cycles > 1 and flags[last_reset] & I_VALID and not wiring.reset.quiet:
        return "It was offered beats during a reset. If its source has the same reset, give --reset-quiet"
    if wiring.reset.present:
        return (
            "If its reset must last longer, or needs time after it, give --reset-cycles N or --reset-wait N"
        )
    return "If it needs more idle cycles to empty after power-up, give --reset-cycles N"


def _burst_advice(testbench: Testbench, played: Round, fault: Fault) -> str | None:
    """A DUT with no ready may count on a vector's beats coming in consecutive cycles."""
    flags = played.trace.flags[fault.lane, : fault.cycle + 1]
    resets = played.trace.script[fault.lane, : fault.cycle + 1] & RESET
    gaps = (flags[:-1] & PARTIAL != 0) & (flags[1:] & I_VALID == 0) & (resets[:-1] == 0)
    if "i_ready" in testbench.wiring.fields or not gaps.any():
        return None
    unit = "frame" if testbench.interface.hop > 1 else "vector"
    return f"It was sent gaps within a {unit}. If its beats always come in consecutive cycles, give --burst"


def _layout_advice(testbench: Testbench) -> str | None:
    """If a run's very first answer is wrong, the DUT may read its input port in another way."""
    wiring = testbench.wiring
    beats = testbench.interface.inputs
    if isinstance(beats, Events):
        return None
    fields = wiring.fields["i_data"]
    ports = {bit.port for bit in wiring.bits("i_data")}
    if wiring.is_direct or len(ports) > 1 or len(fields) < 2 or wiring.ports[ports.pop()].ranges:
        return None
    first = ",".join(describe(fields[0].bits, wiring.ports))
    return (
        f"It was sent {beats.elements:,} elements a beat, the first in {first}. "
        "If it takes them otherwise, give --beat N, or map i_data to slices or to PORT[::-1]"
    )


def _difference(
    failure: Failure, testbench: Testbench, played: Round, row: int, fault: Fault
) -> tuple[Failure, str]:
    """Say how the recorded beat differs from this `row` of those expected, and add that to the `failure`."""
    interface = testbench.interface
    wiring = testbench.wiring
    beats = interface.outputs
    expected_beat = played.expected[row : row + 1]
    actual_beat = _recorded_beat(played, fault)
    if isinstance(beats, Events):
        wanted, seen = (from_limbs(beat)[0] % (1 << beats.width) for beat in (expected_beat, actual_beat))
        if wanted != seen:
            earlier = from_limbs(played.expected[row - 1 : row])[0] if fault.beat else None
            return _event_difference(failure, beats, wanted, seen, earlier)
    else:
        codes = (unpack_beats(beat, beats, fault.beat) for beat in (expected_beat, actual_beat))
        for output, (right, wrong) in enumerate(zip(*codes, strict=True), fault.beat * beats.elements):
            if right != wrong:
                step = beats.formats[output].step
                return _wrong_output(failure, output, right * step, wrong * step)
    failed = _failed_assertions(testbench, played, fault)
    if failed:
        return failure, failed[0].message
    extra_bits, bits = divmod(from_limbs(expected_beat)[0], 1 << beats.width)
    actual_extra_bits, actual_bits = divmod(from_limbs(actual_beat)[0], 1 << beats.width)
    if extra_bits != actual_extra_bits:
        level = actual_extra_bits >> len(wiring.assertions)
        return failure, f"{wiring.name('o_last')} is {level} on beat {fault.beat + 1} of {beats.count}"
    return failure, f"the padding is wrong: {wiring.name('o_data')} is {actual_bits:#x}, expected {bits:#x}"


def _wrong_output(failure: Failure, output: int, expected: float, actual: float) -> tuple[Failure, str]:
    failure = replace(failure, output=output, expected=expected, actual=actual)
    return failure, f"output {output} is {number(actual)}, expected {number(expected)}"


def _event_difference(
    failure: Failure, events: Events, wanted: int, seen: int, earlier: int | None
) -> tuple[Failure, str]:
    """Say how the beat `seen` differs from the one `wanted`, after any `earlier` one of its answer."""
    due, expected = unpack_event(wanted, events)
    output, actual = unpack_event(seen, events)
    assert due is not None
    if output is None:
        return failure, f"the event {seen:#x} has an address that no output has"
    if output > due:
        failure, text = _wrong_output(failure, due, expected, 0)
        return failure, f"{text}: its event did not come in its turn"
    previous = -1 if earlier is None else unpack_event(earlier, events)[0]
    if previous is not None and output <= previous:
        problem = "came twice" if output == previous else f"came after that of output {previous}"
        return replace(failure, output=output), f"the event of output {output} {problem}"
    if not actual:
        text = f"output {output} has an event of value 0, which must be left out"
        return replace(failure, output=output), text
    failure, text = _wrong_output(failure, output, expected if output == due else 0, actual)
    return failure, f"{text}: its event came in the marker's turn" if due == events.tensor.size else text


def _repeated(codes: list[int], testbench: Testbench, played: Round, fault: Fault, seed: int) -> Stimulus:
    """One vector again and again, until every stage shows it."""
    interface = testbench.interface
    depth = testbench.size.depth
    cycles = min(played.rules.timeout, max(fault.cycle + 2, _MIN_REPLAY_CYCLES), depth * interface.pace)
    vectors = input_rows(np.array([codes]), interface, np.random.default_rng(seed)).repeat(depth, axis=0)
    stimulus = Stimulus(interface.script(smooth_script(1, cycles)), vectors[None])
    return played.load.before(stimulus) if played.load else stimulus


def _handshake_advice(testbench: Testbench, stimulus: Stimulus, expected: Limbs, seed: int) -> str | None:
    """Point to the handshake if the vector's answer is right with no stalls, as the arithmetic then is."""
    seen = replay(testbench, stimulus, ["flags", "o_data"], stimulus.script.size, seed)
    answers = seen["o_data"][seen["flags"][:, 0] & O_VALID != 0] if seen else []
    if not len(answers) or not np.array_equal(answers[-1], expected):
        return None
    if testbench.wiring.protocol.stalls:
        return (
            "Sent again and again with no stall, it gets the right answer: look at stalls, resets and timing"
        )
    return "Sent again and again, it gets the right answer: look at its latency, handshake and reset"


def _first_wrong_neuron(
    failure: Failure, testbench: Testbench, stimulus: Stimulus, layers: list[NDArray[np.int64]], seed: int
) -> Failure:
    """Compare each neuron with the model's `layers`, after a run that ends with the wrong vector held."""
    network = testbench.network
    paths = testbench.probes()
    held = replay(testbench, stimulus, list(paths.values()), 1, seed) if paths else {}
    if not held:
        return failure
    for (layer, neuron), path in paths.items():
        stored = network.formats[layer + 1][neuron]
        (actual,) = unpack(held[path][-1], [stored])
        expected = int(layers[layer][0, neuron])
        if actual != expected:
            values = f"{number(actual * stored.step)}, expected {number(expected * stored.step)}"
            cause = f"First wrong: layer {layer}, neuron {neuron} is {values}"
            return replace(failure, layer=layer, neuron=neuron, cause=cause)
    return failure
