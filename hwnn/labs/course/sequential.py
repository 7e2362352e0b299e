"""The labs of clocked logic: a pipeline, a folded network, a Hopfield net, and buttons on a board."""

from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from hwnn.labs.course.variants import BIT, network, pick, random_dense, signed
from hwnn.labs.task import Lab, Rng, Task
from hwnn.spec import Dense, Feedback, Linear, Network, Neurons, Recurrent, Relu, Step, Winner

if TYPE_CHECKING:
    from hwnn.hdl.weights import WeightMap

_PATTERNS = 3

# The iCEBreaker's, with its break-off section.
_BUTTONS = 4
_LEDS = 5


def _pipeline(rng: Rng) -> tuple[Task, ...]:
    inputs = [signed(3, pick(rng, 2, 3))] * pick(rng, 3, 4)
    latency = pick(rng, 2, 3)
    output = f"UQ3.{pick(rng, 2, 3)}"
    layer = random_dense(rng, signed(2, 3), pick(rng, 2, 3), len(inputs), Relu(), output_format=output)
    return (
        Task(network("layer", inputs, layer), "An array of ReLU neurons, all at work at once.", 4),
        Task(
            network("pipeline", inputs, layer),
            "The same array, pipelined, with back-pressure. You may use layer, or put registers within it.",
            6,
            clocked=True,
            latency=latency,
            interval=1,
            reference={"stages": latency},
        ),
    )


def _addresses(loaded: Network) -> "WeightMap":
    """Map each layer's weights in row-major order, and then its biases, to addresses with no gaps."""
    from hwnn.hdl.weights import WeightMap, WeightTable

    tables = []
    base = 0
    bits = 0
    for index, layer in enumerate(loaded.layers):
        assert isinstance(layer, Neurons)
        neurons, inputs = layer.weight_codes.shape
        for kind, q, per_neuron in ("weights", layer.weight_q, inputs), ("bias", layer.bias_q, 1):
            tables.append(WeightTable(index, kind, str(q), base, 1, 1, 1, per_neuron, neurons))
            base += per_neuron * neurons
            bits = max(bits, q.width)
    return WeightMap((base - 1).bit_length(), bits, tuple(tables), volatile=False)


def _folded(rng: Rng) -> tuple[Task, ...]:
    inputs = [signed(2, pick(rng, 3, 4))] * pick(rng, 4, 5, 6)
    weight_q = signed(2, 4)
    count = pick(rng, 3, 4)
    neuron = random_dense(rng, weight_q, 1, len(inputs), Linear(), output_format="Q3.3")
    hidden = random_dense(rng, weight_q, count, len(inputs), Relu(), output_format="UQ2.3")
    output = random_dense(rng, weight_q, 2, count, Linear(), output_format="Q3.3")
    mlp = network("folded", inputs, hidden, output)
    serial = {"multipliers": 1, "beat": 1}
    return (
        Task(
            network("mac", inputs, neuron),
            "One neuron on one multiplier, which takes an input a beat and adds up the products.",
            4,
            clocked=True,
            beat=1,
            pace=len(inputs) + 2,
            reference=serial,
        ),
        Task(
            mlp,
            "A two-layer network on one multiplier, with a port that reads and writes its weights.",
            6,
            clocked=True,
            beat=1,
            weights=_addresses(mlp),
            pace=(len(inputs) + 3) * (count + 1),
            reference=serial | {"loadable": True},
        ),
    )


def _weights_file(tasks: tuple[Task, ...]) -> dict[str, str]:
    task = tasks[-1]
    assert task.weights
    _, words = task.weights.words(task.network, task.network)
    return {"weights.hex": "".join(f"{word:02x}\n" for word in words)}


def _patterns(rng: Rng, neurons: int) -> Any:
    """Draw nearly orthogonal bipolar patterns, each of which is a fixed point under Hebb's rule."""
    while True:
        patterns = rng.choice([-1, 1], (_PATTERNS, neurons))
        overlaps = np.abs(patterns @ patterns.T)[np.triu_indices(_PATTERNS, 1)]
        if overlaps.max() <= 3 and (patterns * (patterns @ _hebb(patterns)) > 0).all():
            return patterns


def _hebb(patterns: Any) -> Any:
    return patterns.T @ patterns - _PATTERNS * np.eye(patterns.shape[1], dtype=int)


def _hopfield(rng: Rng) -> tuple[Task, ...]:
    # With odd numbers of neurons and of patterns, a sum can be exactly zero.
    neurons = pick(rng, 9, 11)
    patterns = _patterns(rng, neurons)
    links = _hebb(patterns)
    state = [BIT] * neurons
    formats: dict[str, Any] = {"weight_format": "Q4.0", "bias_format": "Q6.0"}
    recall = Recurrent(
        2 * links, Step(), -links.sum(axis=1), update="asynchronous", steps=8, hold=True, **formats
    )
    stored = ", ".join("".join("1" if sign > 0 else "0" for sign in row[::-1]) for row in patterns)
    return (
        Task(
            network("sweep", state, replace(recall, steps=1)),
            "One step of a Hopfield net, in which each neuron uses the new states of those before it.",
            4,
            reference={},
        ),
        Task(
            network("recall", state, recall),
            f"Recall: step until the state is stable. The net holds {stored} (neuron 0 on the right). "
            "You may use sweep, or update one neuron a cycle.",
            6,
            clocked=True,
            pace=8,
            reference={},
        ),
    )


def _panel_scores(rng: Rng) -> Dense:
    """Draw scores with which most LEDs can light, and some buttons make a tie for the highest."""
    presses = np.array(list(product((0, 1), repeat=_BUTTONS)))
    while True:
        layer = random_dense(rng, signed(4, 0), _LEDS, _BUTTONS, Linear(), output_format="Q7.0")
        scores = presses @ np.array(layer.weights).T + layer.bias
        ranked = np.sort(scores)
        if len(set(scores.argmax(axis=1))) >= _LEDS - 1 and (ranked[:, -1] == ranked[:, -2]).any():
            return layer


def _board(rng: Rng) -> tuple[Task, ...]:
    votes = np.sort(rng.randint(3, 12, pick(rng, 6, 7)))[::-1]
    # It turns on once all but two samples agree, and off once about as many disagree.
    threshold = votes.sum() - rng.choice(votes[1:], 2, replace=False).sum()
    weights: Any = [np.append(votes, 2 * threshold - votes.sum())]
    vote = Dense(
        weights, Step(pick(rng, False, True)), (-threshold,), weight_format="Q7.0", bias_format="Q8.0"
    )
    return (
        Task(
            network("debounce", [BIT], Feedback(1, len(votes) - 1), vote),
            "A neuron that steadies a button: each beat is a sample, and the latest few vote with its own "
            "last answer.",
            5,
            clocked=True,
            reference={},
        ),
        Task(
            network("panel", [BIT] * _BUTTONS, _panel_scores(rng), Winner(one_hot=True)),
            "A classifier from four buttons to five LEDs, which lights the LED of the highest score.",
            5,
        ),
    )


def _board_files(_: tuple[Task, ...]) -> dict[str, str]:
    from hwnn.labs.course.board_top import board_files  # This loads Amaranth.

    return board_files(_BUTTONS, _LEDS)


PIPELINE = Lab("pipeline", "A pipelined array with back-pressure", _pipeline)
FOLDED = Lab("folded", "A folded network with loadable weights", _folded, _weights_file)
HOPFIELD = Lab("hopfield", "Hopfield recall", _hopfield)
BOARD = Lab("board", "Onto a board", _board, _board_files)
