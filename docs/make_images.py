"""Draw the waveforms of docs/cores.md, each from a simulation of a core's Verilog. Run by `make docs`."""

import re
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import hwnn
from hwnn.report.diagrams import timing_diagram
from hwnn.verify.native import Program, Simulation, read_design
from hwnn.verify.sources import Sources

DOCS = Path(__file__).parent
# A longer run of cycles in which nothing changes is drawn as a break.
MAX_STEADY_CYCLES = 3
# WaveJSON's states for coloured data.
COLOURS = "3457"
# In points. It leaves room for labels in a wider font than schemdraw assumes.
MARGIN = 12


class Ports(NamedTuple):
    """The names of one stream's ports."""

    valid: str
    ready: str
    data: str
    last: str | None = None


STREAMS = Ports("i_valid", "i_ready", "i_data"), Ports("o_valid", "o_ready", "o_data")
AXI = tuple(Ports(*(f"{side}_axis_t{name}" for name in Ports._fields)) for side in "sm")


def simulate(core, vectors, *, ports=STREAMS, stalls=(), watch=()):
    """Send each of `vectors`, a list of beats, as soon as the core takes it.

    The sink is ready in all cycles but `stalls`. Yields every signal's value in each cycle after a reset. The
    keys `sent` and `answered` count the vectors that have entered and left.
    """
    source, sink = ports
    design = read_design(Sources.of_text(core.verilog()))
    simulation = Simulation(Program(design, core.network.name, watch=watch, optimise=False), seed=0)
    simulation.run(1, {"rst": 1})
    beats = [(beat, index == len(vector) - 1) for vector in vectors for index, beat in enumerate(vector)]
    sent = 0
    answered = 0
    for cycle in range((len(vectors) + 1) * (core.latency + core.interval) + len(stalls)):
        data, last = beats[0] if beats else (0, False)
        inputs = {"rst": 0, source.valid: int(bool(beats)), source.data: data}
        inputs[sink.ready] = int(cycle not in stalls)
        if source.last:
            inputs[source.last] = int(last)
        values = inputs | {name: int(limbs[0, 0, 0]) for name, limbs in simulation.run(1, inputs).items()}
        yield values | {"cycle": cycle, "sent": sent, "answered": answered}
        if values[source.valid] and values[source.ready]:
            beats.pop(0)
            sent += last
        answered += values[sink.valid] and values[sink.ready]


def wave(name, states):
    """One row of WaveJSON. `states` has a state and a label for each column, or None for a break."""
    row = {"name": name, "wave": "", "data": []}
    previous = None
    for state in states:
        if state is None:
            row["wave"] += "." if previous[1] else "|"  # A break would hide a label.
        elif state == previous:
            row["wave"] += "."
        else:
            previous = state
            row["wave"] += state[0]
            if state[1]:
                row["data"].append(state[1])
    return row


def columns_of(trace, names, sink):
    """The cycles to draw, up to just after the last answer. None stands for a steady run of them."""
    end = max(values["cycle"] for values in trace if values[sink.valid]) + 2
    columns = []
    for _, group in groupby(trace[:end], lambda values: [values[name] for name in names]):
        run = list(group)
        columns += run if len(run) <= MAX_STEADY_CYCLES else [run[0], None, run[-1]]
    return columns


def draw(core, vectors, *, ports=STREAMS, stalls=(), flags=(), buses=None, digits="x", dropped=()):
    """Return a simulation as SVG. A vector and its answer share a colour.

    `flags` are more one-bit outputs to show, and `buses` gives inner signals' paths by their labels. `digits`
    is the format of all data, and `dropped` has the indices of vectors that get no answer.
    """
    source, sink = ports
    buses = buses or {}
    trace = list(simulate(core, vectors, ports=ports, stalls=stalls, watch=list(buses.values())))
    levels = [name for stream in ports for name in (stream.valid, stream.ready, stream.last) if name]
    columns = columns_of(trace, [*levels, *flags, *buses.values(), source.data, "sent", "answered"], sink)

    def row(name, state):
        return wave(name, [values and state(values) for values in columns])

    def level(name):
        return row(name, lambda values: (str(values[name]), ""))

    def stream(port, counter, colours):
        def data(values):
            if not values[port.valid]:
                return "x", ""
            return colours[values[counter]], format(values[port.data], digits)

        names = [name for name in (port.valid, port.ready, port.last) if name]
        return [*map(level, names), row(port.data, data)]

    def bus(label, path):
        return row(label, lambda values: ("2", format(values[path], digits)))

    answer_colours = [colour for index, colour in enumerate(COLOURS) if index not in dropped]
    rows = [
        {"name": "cycle", "data": [str(values["cycle"]) if values else "" for values in columns]},
        row("clk", lambda values: ("p", "")),
        *stream(source, "sent", COLOURS),
        *(bus(label, path) for label, path in buses.items()),
        *stream(sink, "answered", answer_colours),
        *map(level, flags),
    ]
    return on_white(timing_diagram({"signal": rows, "config": {"hscale": 0.7}}))


def on_white(svg):
    """Add a margin and a white background, without which dark lines could not be read on a dark page."""
    tag = re.search(r'height="[^>]*viewBox="([^"]*)">', svg.decode())
    x, y, width, height = (round(float(number)) for number in tag[1].split())
    x -= MARGIN
    width += 2 * MARGIN
    size = f'width="{width}pt" height="{height}pt" viewBox="{x} {y} {width} {height}">'
    background = f'<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="white"/>'
    return svg.decode().replace(tag[0], size + background, 1) + "\n"


def waveforms():
    """Return each picture by its name. docs/cores.md describes these networks and runs."""
    xor = hwnn.load(DOCS.parent / "examples" / "xor_net.json")
    adder = hwnn.Network(
        "adder", 4, "UQ4.0", [hwnn.Dense([[1, 1, 1, 1], [1, 2, 0, 1]], "relu", None, "UQ4.0")]
    )
    patterns = [[1, 1, 1, 1, 0, 0, 0, 0], [1, 1, 0, 0, 1, 1, 0, 0]]
    memory = hwnn.store_patterns(patterns, rule="hebb", update="synchronous")
    leaky = hwnn.Network(
        "leaky", 1, "UQ4.0", [hwnn.Feedback(), hwnn.Dense([[1, 0.5]], "linear", None, "UQ4.0")]
    )
    neuron = hwnn.Dense([[3, -1]], "step", bias=[-2.5], weight_format="Q4.0")
    learning = hwnn.Learning("perceptron", rate=1, learn_bias=False)
    gate = hwnn.Network("gate", 2, "UQ1.0", [neuron], learning=learning)
    return {
        "parallel": draw(hwnn.build_core(xor, stages=2), [[0], [1], [2], [3]], stalls=[3, 4]),
        "folded": draw(
            hwnn.build_core(adder, multipliers=2, beat=2),
            [[0x21, 0x43], [0x11, 0x12], [0x02, 0x30]],
            digits="02x",
        ),
        "iterative": draw(
            hwnn.build_core(memory), [[0x0E], [0x33]], buses={"state": "layer0_step_state"}, digits="02x"
        ),
        "feedback": draw(hwnn.build_core(leaky, stages=2), [[8], [0], [0], [4]]),
        "learning": draw(
            hwnn.build_core(gate, learn=True, multipliers=2),
            [[1, 0, 1, 0], [0, 0, 1, 0]],
        ),
        "axi": draw(
            hwnn.build_core(xor, stages=2, interface="axis"),
            [[1, 0], [1], [1, 1]],
            ports=AXI,
            flags=["dropped"],
            dropped=[1],
        ),
    }


if __name__ == "__main__":
    for name, picture in waveforms().items():
        (DOCS / "images" / f"{name}.svg").write_text(picture, "utf-8", newline="\n")
