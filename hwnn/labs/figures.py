"""The figure in each lab's handout, plotted with the student's own numbers. Each is named after its lab."""

from itertools import pairwise, product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from msgspec.structs import replace

from hwnn.labs.task import Task
from hwnn.model import energy, evaluate
from hwnn.report import COLOURS, GREY, INK, bars, boundaries, legend_below, panels, points, regions
from hwnn.spec import Format, Network, Neurons

Tasks = tuple[Task, ...]

_SIZE = 8, 3.6


def _layer(task: Task, index: int = 0) -> Any:
    return task.network.layers[index]


def _all_values(q: Format) -> Any:
    return np.arange(q.min_code, q.max_code + 1) * q.step


def _staircase(axes: Axes, x: Any, network: Network) -> None:
    axes.step(x, evaluate(network, x[:, None])[:, 0], where="mid", color=COLOURS[0], label="right output")
    axes.grid(alpha=0.3)


def gate(tasks: Tasks) -> Figure:
    """Plot a histogram of each neuron's sums, on both sides of its threshold."""
    figure, row = panels("The sums that your two neurons can make", (1, 1), _SIZE)
    for axes, task in zip(row, tasks, strict=True):
        inputs = np.array(list(product((0, 1), repeat=task.network.inputs)))
        sums = inputs @ _layer(task).weights[0]
        fired = evaluate(task.network, inputs)[:, 0]
        for answer, hatch in enumerate(("", "///")):
            found = np.unique(sums[fired == answer], return_counts=True)
            axes.bar(*found, color=COLOURS[answer], hatch=hatch, edgecolor="white", label=f"output {answer}")
        axes.axvline(-_layer(task).bias[0], color=INK, linestyle=":", linewidth=1, label="threshold")
        axes.set(title=task.name, xlabel="Weighted sum", ylabel="Input patterns")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    legend_below(figure)
    return figure


def fixed(tasks: Tasks) -> Figure:
    """Plot rounding and saturation, each beside its usual mistake."""
    figure, (near, far) = panels("Rounding, close up, and saturation", (1, 1), _SIZE)
    rounder, narrower = (task.network for task in tasks)
    x = _all_values(rounder.input_formats[0])
    step = rounder.output_formats[0].step
    x = x[np.abs(x) <= 3 * step]
    _staircase(near, x, rounder)
    ties = x[x / step % 1 == 0.5]
    near.plot(ties, evaluate(rounder, ties[:, None]), "o", color=INK, label="ties")
    near.plot(
        x, x // step * step, ":", drawstyle="steps-mid", color=COLOURS[4], label="mistake: bits dropped"
    )
    x = _all_values(narrower.input_formats[0])
    q = narrower.output_formats[0]
    x = x[np.abs(x) <= -2 * q.min_code * q.step]
    _staircase(far, x, narrower)
    wraps = replace(narrower, layers=(replace(_layer(tasks[1]), overflow="wrap"),))
    far.plot(x, evaluate(wraps, x[:, None]), "--", color=COLOURS[1], zorder=1, label="mistake: wrapped")
    for axes, task in zip((near, far), tasks, strict=True):
        axes.set(title=task.name, xlabel="Input", ylabel="Output")
    legend_below(figure)
    return figure


def perceptron(tasks: Tasks) -> Figure:
    """Plot the decision boundary in the plane of the first two inputs."""
    figure, (axes,) = panels("Your perceptron, with its other inputs at 0", size=(6, 4.4))
    layer = _layer(tasks[1])
    q = tasks[1].network.input_formats[0]
    two = Network("two", 2, str(q), (replace(layer, weights=(layer.weights[0][:2],)),))
    ends = q.min_code * q.step, q.max_code * q.step
    regions(axes, two, ends, ends)
    boundaries(axes, two, "s = 0")
    for answer in 0, 1:
        axes.fill([], [], color=COLOURS[answer], alpha=0.25, label=f"output {answer}")
    legend_below(figure)
    return figure


def xor(tasks: Tasks) -> Figure:
    """Plot XOR in the plane of the inputs, and in that of the hidden layer."""
    figure, (plane, hidden) = panels("Two lines make XOR separable", (1, 1), (8, 4.2))
    corners = np.array(list(product((0, 1), repeat=2)))
    names = ("XOR is 0", "XOR is 1")
    answers = evaluate(tasks[1].network, corners)[:, 0]
    regions(plane, tasks[1].network, (-0.1, 1.25), (-0.1, 1.25))
    boundaries(plane, tasks[1].network, "a neuron's sum is 0")
    points(plane, corners, answers, names, 90)
    plane.set(title="The inputs")
    boundaries(hidden, Network("last", 2, "UQ1.0", (_layer(tasks[1], 1),)), "a neuron's sum is 0")
    points(hidden, evaluate(tasks[0].network, corners), answers, names, 90)
    hidden.set(title="The hidden layer's outputs", xlabel="Neuron 0", ylabel="Neuron 1", box_aspect=1)
    hidden.set(xlim=(-0.2, 1.2), ylim=(-0.2, 1.2), xticks=(0, 1), yticks=(0, 1))
    legend_below(figure)
    return figure


def _schedule(axes: Axes, rows: dict[str, list[str]], colours: dict[str, int]) -> None:
    """Draw a Gantt chart of what each unit in `rows` holds in each cycle. `colours` index the palette."""
    for row, cells in enumerate(rows.values()):
        held = [(cycle, text) for cycle, text in enumerate(cells) if text]
        shades = [COLOURS[colours[text] % len(COLOURS)] for _, text in held]
        drawn = axes.barh(row, 0.94, 0.8, [cycle - 0.47 for cycle, _ in held], color=shades, alpha=0.45)
        axes.bar_label(drawn, [text for _, text in held], label_type="center", fontsize=8)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(xlabel="Cycle", ylim=(len(rows) - 0.4, -0.6))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def pipeline(tasks: Tasks) -> Figure:
    """Plot which vector each stage holds in each cycle, through a stall."""
    figure, (axes,) = panels("Vectors A to F in your pipeline", size=(8, 3))
    stages = tasks[1].latency or 0
    stall_start = stages + 1
    stall_end = stages + 3
    # The index of the vector at the input in each cycle.
    entering = np.cumsum([not stall_start < cycle <= stall_end for cycle in range(stages + 8)]) - 1
    names = ["i_data", *(f"stage {stage}" for stage in range(1, stages)), f"stage {stages}: o_data"]
    rows = {}
    for stage, name in enumerate(names):
        rows[name] = ["ABCDEF"[index] if 0 <= index < 6 else "" for index in entering - stage]
    label = "o_ready is low, so nothing moves"
    axes.axvspan(stall_start - 0.5, stall_end - 0.5, color=GREY, alpha=0.25, label=label)
    _schedule(axes, rows, {name: index for index, name in enumerate("ABCDEF")})
    legend_below(figure)
    return figure


def sigmoid(tasks: Tasks) -> Figure:
    """Plot the rounded sigmoid, and its table in the order of the addresses."""
    figure, (curve, table) = panels("Your sigmoid, and the table that holds it", (1, 1), _SIZE)
    network = tasks[0].network
    x = _all_values(network.input_formats[0])
    _staircase(curve, x, network)
    curve.plot(x, _layer(tasks[0]).activation.value(x), "--", color=COLOURS[1], label="true curve")
    curve.set(xlabel="Input", ylabel="Output")
    codes = evaluate(network, x[:, None])[:, 0] / network.output_formats[0].step
    table.plot(np.roll(codes, len(x) // 2), ".", color=COLOURS[0])
    table.set(xlabel="Address: the input's bits, read as unsigned", ylabel="Word")
    legend_below(figure)
    return figure


def folded(tasks: Tasks) -> Figure:
    """Plot the schedule of the one multiplier."""
    figure, (axes,) = panels("One multiplier serves each neuron in turn", size=(9, 2.8))
    network = tasks[1].network
    inputs = network.inputs
    hidden = len(network.formats[1])
    turns = [(f"h{index}", f"x{source}") for index in range(hidden) for source in range(inputs)]
    turns += [(f"y{index}", f"h{source}") for index in range(network.outputs) for source in range(hidden)]
    waiting = [""] * inputs
    rows = {
        "i_data": [f"x{index}" for index in range(inputs)],
        "multiplying": waiting + [source for _, source in turns],
        "adding up": waiting + [neuron for neuron, _ in turns],
    }
    # The inputs share a colour, and each layer's neurons alternate between two.
    colours = {f"x{index}": 0 for index in range(inputs)}
    colours |= {f"h{index}": 2 + index % 2 for index in range(hidden)}
    colours |= {f"y{index}": 4 + index % 2 for index in range(network.outputs)}
    _schedule(axes, rows, colours)
    axes.margins(x=0.01)
    return figure


def learning(tasks: Tasks) -> Figure:
    """Plot the weights and the count of errors during training."""
    figure, (paths, errors) = panels("Your perceptron learns whether x0 is above x1", (3, 2), _SIZE)
    network = tasks[1].network
    q = network.input_formats[0]
    x = np.random.default_rng(0).choice(_all_values(q), (120, network.inputs - 1))
    x = x[x[:, 0] != x[:, 1]][:80]
    targets = x[:, 0] > x[:, 1]
    outputs = evaluate(network, np.column_stack([x, targets]))
    names = (tasks[1].elements or ((), ()))[1][1:]
    for name, path, colour in zip(names, outputs[:, 1:].T, COLOURS, strict=False):
        paths.step(range(len(path) + 1), [0, *path], where="post", color=colour, label=name)
    paths.set(xlabel="Samples since a reset", ylabel="Weight")
    errors.step(range(len(x) + 1), [0, *np.cumsum(outputs[:, 0] != targets)], where="post", color=INK)
    errors.set(xlabel="Samples since a reset", ylabel="Wrong answers so far")
    errors.yaxis.set_major_locator(MaxNLocator(integer=True))
    legend_below(figure, 5)
    return figure


def hopfield(tasks: Tasks) -> Figure:
    """Plot the longest recall, and its falling energy."""
    figure, (states, fall) = panels("One recall by your net", (3, 2), _SIZE)
    sweep = tasks[0].network
    path = [np.array(list(product((0.0, 1.0), repeat=sweep.inputs)))]
    for _ in range(4):
        path.append(evaluate(sweep, path[-1]))
    moved = sum((after != before).any(axis=1) for before, after in pairwise(path))
    start = np.argmax(moved)
    shown = np.array([step[start] for step in path[: np.max(moved) + 2]])
    states.pcolormesh(
        np.arange(sweep.inputs), range(len(shown)), shown, cmap="Greys", vmin=-0.15, edgecolors="w"
    )
    states.set(xlabel="Neuron (black is 1)", ylabel="Step", yticks=range(len(shown)), aspect=1)
    states.set_xticks(range(sweep.inputs))
    states.invert_yaxis()
    fall.plot(energy(tasks[1].network, shown), "o-", color=COLOURS[0])
    fall.set(xlabel="Step", ylabel="Energy", xticks=range(len(shown)))
    return figure


def board(tasks: Tasks) -> Figure:
    """Plot a bouncing button and its filtered level."""
    figure, (axes,) = panels("A bouncing button, through your debounce", size=(8, 2.8))
    samples = np.array(list("0000010110111111111101111111010010000000000100000"), float)
    steady = evaluate(tasks[0].network, samples[:, None])[:, 0]
    for lift, levels, colour in (1.5, samples, COLOURS[1]), (0, steady, COLOURS[0]):
        axes.step(range(len(levels)), levels + lift, where="post", color=colour, linewidth=2)
    axes.set_yticks((0.5, 2), ("o_data", "i_data"))
    axes.set(xlabel="Sample")
    return figure


def custom(tasks: Tasks) -> Figure:
    """Plot the layer sizes and the first weight matrices of an instructor's own network."""
    network = tasks[0].network
    layers = [(index, layer) for index, layer in enumerate(network.layers) if isinstance(layer, Neurons)][:3]
    figure, (sizes, *row) = panels("Your network", (1,) * (len(layers) + 1), _SIZE)
    bars(sizes, range(len(network.layers)), {"outputs": [len(formats) for formats in network.formats[1:]]})
    sizes.set(xlabel="Layer", ylabel="Outputs")
    for axes, (index, layer) in zip(row, layers, strict=True):
        limit = np.abs(layer.weights).max() or 1
        figure.colorbar(axes.imshow(layer.weights, "RdBu", vmin=-limit, vmax=limit, aspect="auto"))
        axes.set(title=f"Layer {index}'s weights", xlabel="Input", ylabel="Neuron")
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


FIGURES = {
    plot.__name__: plot
    for plot in (gate, fixed, perceptron, xor, pipeline, sigmoid, folded, learning, hopfield, board, custom)
}
