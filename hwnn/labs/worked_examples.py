"""Worked examples: the first vector that a design gets wrong, computed step by step for the student."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from hwnn.labs.task import Task
from hwnn.model import Model, evaluate, explain
from hwnn.model.rounding import to_values
from hwnn.spec import Format, Network, Recurrent
from hwnn.verify.verdict import Failure, number

# A hidden layer of more neurons than this shows only its outputs.
_MAX_EXPLAINED_NEURONS = 3
# Longer lists and tables are cut short.
_MAX_LISTED = 32
_MAX_TABLE_ROWS = 24


def listed(values: ArrayLike) -> str:
    """Format numbers with commas between, cutting a long list short."""
    flat = np.ravel(values).astype(float).tolist()
    text = ", ".join(number(value + 0.0) for value in flat[:_MAX_LISTED])  # Adding 0.0 turns -0 into 0.
    return f"{text}, ..." if len(flat) > _MAX_LISTED else text


def worked_example(task: Task, network: Network, codes: NDArray[np.int64], failure: Failure) -> str:
    """Work through the last row of `codes`. Any others came before it, since a reset.

    `network` is the task's, or the one whose weights the check had loaded.
    """
    values = to_values(codes, network.input_formats)
    lines = [f"The first wrong vector, element 0 first: {listed(values[-1])}"]
    if (values[-1] != codes[-1]).any():
        lines[0] += f" (codes {listed(codes[-1])})"
    if len(codes) > 1:
        lines.append(f"It is vector {len(codes)} since a reset.")
    if network is not task.network:
        lines.append("The check had loaded other weights, which are shown here.")
    lines += [task.work(values)] if task.work else _layer_by_layer(network, codes, failure)
    if failure.output is not None and failure.actual is not None and failure.expected is not None:
        step = network.output_formats[failure.output].step
        expected = _with_code(failure.expected, step)
        actual = _with_code(failure.actual, step)
        lines.append(f"So output {failure.output} should be {expected}. Yours is {actual}.")
    if failure.cause:
        lines.append(failure.cause)
    return "\n".join(lines)


def _with_code(value: float, step: float) -> str:
    return number(value) if step == 1 else f"{number(value)} (code {number(value / step)})"


def _layer_by_layer(network: Network, codes: NDArray[np.int64], failure: Failure) -> list[str]:
    inputs = to_values(codes, network.input_formats)
    traced = zip([codes, *Model(network).trace(codes)], network.formats, strict=True)
    values = [to_values(layer_codes[-1:], formats)[0] for layer_codes, formats in traced]
    lines = []
    for index, layer in enumerate(network.layers):
        count = len(values[index + 1])
        is_last = index == len(network.layers) - 1
        if layer.has_weighted_sums:
            if failure.layer == index:
                neurons = [failure.neuron or 0]
            elif is_last:
                neurons = [failure.output or 0]
            else:
                neurons = list(range(count)) if count <= _MAX_EXPLAINED_NEURONS else []
            for neuron in neurons:
                table = str(explain(network, inputs, index, neuron)).splitlines()
                if len(table) > _MAX_TABLE_ROWS:
                    table[_MAX_TABLE_ROWS - 4 : -3] = ["..."]
                lines += ["", f"Layer {index}, neuron {neuron}:", *table]
        elif isinstance(layer, Recurrent) and not layer.temperatures:
            lines += _recurrent_steps(layer, network.formats[index], values[index])
        if not is_last or count > 1 or not layer.has_weighted_sums:
            lines.append(f"Layer {index} gives {listed(values[index + 1])}")
    return lines


def _recurrent_steps(layer: Recurrent, formats: Sequence[Format], start: NDArray[np.float64]) -> list[str]:
    weights = np.array(layer.weights)
    # When neurons update in turn, each depends on the new states of those before it.
    on_new = np.tril(weights, -1) if layer.update == "asynchronous" else np.zeros_like(weights)
    on_old = weights - on_new
    lines = []
    before = start
    for steps in range(1, min(layer.steps, _MAX_TABLE_ROWS) + 1):
        alone = Network("steps", len(start), tuple(map(str, formats)), (replace(layer, steps=steps),))
        after = evaluate(alone, start)[: len(start)]
        line = f"Step {steps}: the state becomes {listed(after)}"
        if steps > 1 or formats[0] == layer.state_q:
            line += f"\n        from the sums {listed(on_old @ before + on_new @ after + layer.bias)}"
        lines.append(line)
        if (after == before).all():
            break
        before = after
    return lines
