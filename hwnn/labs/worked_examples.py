"""A wrong vector, worked through step by step."""

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from hwnn.labs.task import Task
from hwnn.model import Model, evaluate, explain
from hwnn.model.rounding import to_values
from hwnn.spec import Dense, Distance, Network, Recurrent
from hwnn.verify.verdict import Failure, number

# A hidden layer of more neurons shows only its outputs. A longer list or table is cut short.
_EXPLAINED_NEURONS, _LISTED, _TABLE_ROWS = 3, 32, 24


def listed(values: ArrayLike) -> str:
    flat = np.ravel(values).astype(float).tolist()
    return ", ".join(number(each + 0.0) for each in flat[:_LISTED]) + ", ..." * (len(flat) > _LISTED)


def worked(task: Task, network: Network, codes: NDArray[np.int64], failure: Failure) -> str:
    """The last of `codes` is the wrong vector. Any others came before it, since a reset."""
    values = to_values(codes, network.input_formats)
    lines = [f"The first wrong vector, element 0 first: {listed(values[-1])}"]
    if (values[-1] != codes[-1]).any():
        lines[0] += f" (codes {listed(codes[-1])})"
    if len(codes) > 1:
        lines.append(f"It is vector {len(codes)} since a reset.")
    if network is not task.network:
        lines.append("The check had loaded other weights, which are shown here.")
    lines += [task.work(values)] if task.work else _layers(network, codes, failure)
    if failure.output is not None and failure.actual is not None and failure.expected is not None:
        step = network.output_formats[failure.output].step
        right, wrong = (
            number(each) + f" (code {number(each / step)})" * (step != 1)
            for each in (failure.expected, failure.actual)
        )
        lines.append(f"So output {failure.output} should be {right}. Yours is {wrong}.")
    return "\n".join([*lines, *filter(None, [failure.cause])])


def _layers(network: Network, codes: NDArray[np.int64], failure: Failure) -> list[str]:
    inputs, lines = to_values(codes, network.input_formats), []
    traced = zip([codes, *Model(network).trace(codes)], network.formats, strict=True)
    values = [to_values(each[-1:], formats)[0] for each, formats in traced]
    for index, layer in enumerate(network.layers):
        count, is_last = len(values[index + 1]), index == len(network.layers) - 1
        if isinstance(layer, Dense | Distance):
            neurons = [failure.output or 0] if is_last else list(range(count * (count <= _EXPLAINED_NEURONS)))
            for neuron in [failure.neuron or 0] if failure.layer == index else neurons:
                table = str(explain(network, inputs, index, neuron)).splitlines()
                if len(table) > _TABLE_ROWS:
                    table[_TABLE_ROWS - 4 : -3] = ["..."]
                lines += ["", f"Layer {index}, neuron {neuron}:", *table]
        elif isinstance(layer, Recurrent) and not layer.temperatures:
            lines += _steps(layer, network, index, values[index])
        if not is_last or count > 1 or not isinstance(layer, Dense | Distance):
            lines.append(f"Layer {index} gives {listed(values[index + 1])}")
    return lines


def _steps(layer: Recurrent, network: Network, index: int, start: NDArray[np.float64]) -> list[str]:
    weights, formats = np.array(layer.weights), tuple(map(str, network.formats[index]))
    # Updated in turn, a neuron hears the new states of those before it.
    fresh = np.tril(weights, -1) * (layer.update == "asynchronous")
    lines, before = [], start
    for steps in range(1, min(layer.steps, _TABLE_ROWS) + 1):
        alone = Network("steps", len(start), formats, (replace(layer, steps=steps),))
        after = evaluate(alone, start)[: len(start)]
        line = f"Step {steps}: the state becomes {listed(after)}"
        if steps > 1 or network.formats[index][0] == layer.state_q:
            line += (
                f"\n        from the sums {listed((weights - fresh) @ before + fresh @ after + layer.bias)}"
            )
        lines.append(line)
        if (after == before).all():
            break
        before = after
    return lines
