"""Spiking networks in exact fractions, one neuron and one step at a time, straight from the manual."""

import math
from fractions import Fraction

from hwnn import DeltaEncoder, Feedback, LatencyEncoder, Lif, RateEncoder, Readout, Repeat
from tests.model import oracle


def _of(parameter, neuron):
    return Fraction(parameter[neuron % len(parameter)] if isinstance(parameter, tuple) else parameter)


def _integrate(layer, neuron, state, value):
    fmt = layer.potential_q
    unit = Fraction(fmt.step)

    def decayed(name, share):
        return state.get(name, 0) * (1 - _of(share, neuron)) // unit * unit

    def saturated(number):
        return min(max(number, fmt.min_code * unit), fmt.max_code * unit)

    current = value // unit * unit
    if layer.current_leak != 1:
        current = state["current"] = saturated(decayed("current", layer.current_leak) + current)
    is_awake = not state.get("timer")
    gain = current + _of(layer.bias, neuron) if is_awake else 0
    owed = state.pop("owed", 0)
    potential = state["potential"] = saturated(decayed("potential", layer.leak) + gain - owed)
    if layer.threshold is None:
        return potential
    threshold = _of(layer.threshold, neuron) + state.get("rise", 0)
    fires = is_awake and (potential > threshold or (potential == threshold and not layer.strict))
    state["rise"] = decayed("rise", layer.recovery)
    if not is_awake:
        state["timer"] -= 1
    if fires:
        if layer.reset_delay:
            state["owed"] = threshold
        elif layer.reset == "subtract":
            state["potential"] = potential - threshold
        else:
            state["potential"] = _of(layer.reset_potential, neuron)
        state["rise"] = saturated(state["rise"] + _of(layer.adaptation, neuron))
        state["timer"] = _of(layer.refractory, neuron)
    return int(fires)


def _follow(layer, neuron, state, value):
    threshold = _of(layer.threshold, neuron)
    reference = state.get("reference", 0)
    spike = 0 if abs(value - reference) < threshold else 1 if value > reference else -1
    state["reference"] = reference + spike * threshold
    return spike


def _encoded(layer, value, step):
    rate = min(max(value / Fraction(layer.full_scale), 0), 1)
    if isinstance(layer, LatencyEncoder):
        return int(rate > 0 and step == math.floor((1 - rate) * layer.steps))
    return math.floor(rate * (step + 1) + oracle.HALF) - math.floor(rate * step + oracle.HALF)


def _read_out(layer, values):
    if layer.mode == "first_spike":
        return next((step for step, value in enumerate(values) if value), layer.steps)
    return sum(values) if layer.mode == "count" else values[-1]


def _codes(values, formats):
    return [
        oracle.store(Fraction(value), fmt, "down", "clamp")
        for value, fmt in zip(values, formats, strict=True)
    ]


def _run_segment(network, run, vectors, period):
    outputs = []
    for step, values in enumerate(vectors):
        if step == 0 or (period and step % period == 0):
            states = {}
            history = []
        tensors = {run.start: values}
        for index in run:
            layer = network.layers[index]
            if isinstance(layer, Feedback):
                source = layer.source_among(network.layers)
                for tensor, depth in (index, layer.past_inputs), ((source or 0) + 1, layer.past_outputs):
                    for ago in range(1, depth + 1):
                        past = (
                            history[-ago][tensor]
                            if ago <= len(history)
                            else [0] * network.tensors[tensor].size
                        )
                        values = [*values, *past]
            elif isinstance(layer, Lif | DeltaEncoder):
                update = _integrate if isinstance(layer, Lif) else _follow
                values = [
                    update(layer, k, states.setdefault((index, k), {}), each) for k, each in enumerate(values)
                ]
            else:
                (codes,) = oracle.trace(
                    network.part(range(index, index + 1)), _codes(values, network.formats[index])
                )
                values = oracle.to_values(codes, network.formats[index + 1])
            tensors[index + 1] = values
        history.append(tensors)
        outputs.append(values)
    return outputs


def answers(network, vectors):
    """The output codes of each answer to `vectors` of input codes, from reset."""
    vectors = [oracle.to_values(codes, network.input_formats) for codes in vectors]
    for index, layer in enumerate(network.layers):
        if isinstance(layer, RateEncoder | LatencyEncoder):
            steps = range(layer.steps)
            vectors = [
                [_encoded(layer, each, step) for each in values] for values in vectors for step in steps
            ]
        elif isinstance(layer, Repeat):
            vectors = [values for values in vectors for _ in range(layer.times)]
        elif isinstance(layer, Readout):
            formats = network.formats[index + 1]
            recordings = [
                vectors[start : start + layer.steps] for start in range(0, len(vectors), layer.steps)
            ]
            exact = [[_read_out(layer, each) for each in zip(*rows, strict=True)] for rows in recordings]
            vectors = [oracle.to_values(_codes(values, formats), formats) for values in exact]
        for run in network.segments:
            if run.start == index:
                after = network.layers[run.stop : run.stop + 1]
                period = next(
                    (each.steps for each in after if isinstance(each, Readout) and each.restart), None
                )
                vectors = _run_segment(network, run, vectors, period)
    return [_codes(values, network.output_formats) for values in vectors]
