"""A trained ReLU network becomes integrate-and-fire neurons, whose rates stand for its values."""

import hwnn
from hwnn import report
from hwnn.demo.digits import CREDIT, train
from hwnn.demo.example import Example, numbered

STEPS = [2, 4, 8, 16, 32]


def make(seed: int) -> Example:
    source, data = train("spiking", seed, hidden=16)
    networks = [hwnn.to_spiking(source.network, data, steps=steps) for steps in STEPS]
    accuracies = [hwnn.predict(each, data).accuracy or 0 for each in networks]
    network, accuracy = networks[-1], accuracies[-1]

    title = f"Given time, spikes read digits as the ReLU network does: {accuracy:.1%} of new digits right"
    figure, (left, middle, right) = report.panels(title, (3, 1.3, 2.4), (11, 4.4))
    report.curves(left, STEPS, {"spiking network": accuracies})
    report.level(left, source.accuracy or 0, "its ReLU source")
    left.set(
        xscale="log", xlabel=f"Time steps a digit ({STEPS[-1]} are exported)", ylabel="Held-out accuracy"
    )
    left.set_xticks(STEPS, map(str, STEPS))
    left.minorticks_off()
    left.legend(frameon=False, loc="lower right")
    report.percent(left.yaxis)

    # Without its winner layer, the network gives each output neuron's count of spikes.
    counter = hwnn.Network("counts", 64, network.input_format, network.layers[:-1], columns=network.columns)
    row = (hwnn.predict(network, data).codes[:, 0] == data["y_test"]).argmax()
    image = data["x_test"][[row]]
    report.tiles(middle, {"": image}, 8)
    middle.set_title("A digit it gets right")
    report.bars(right, range(10), {"spikes": hwnn.predict(counter, image).values[0]})
    right.set(title="The busiest neuron wins", xlabel="Output neuron", ylabel="Spikes", xticks=range(10))
    text = (
        f"{CREDIT}\nHeld-out accuracy: {accuracy:.1%} from {STEPS[-1]} steps of spikes, "
        f"and {source.accuracy:.1%} from the ReLU network."
    )
    return Example(network, text, "accuracy", accuracy, figure, numbered(data["x_test"], data["y_test"]))
