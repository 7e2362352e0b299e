"""Single faults in the control of cores: simulation must show no broken stream rule in one that is proved."""

import argparse
import copy
import re
from collections import Counter

import networks
import numpy as np
from measuring import print_heading, print_row

import hwnn
from hwnn import Dense, Learning, Network, Recurrent, Step
from hwnn.proof.streams import prove_streams
from hwnn.proof.streams.control import streams_of
from hwnn.verify.native import Program, Simulation, read_design
from hwnn.verify.sources import Sources

CYCLES, LANES = 1500, 32
FAULTS = [
    (r"if \((?!rst)\w+\)", "if (1'h1)"),
    (r"if \(rst\)", "if (1'h0)"),
    (r"(?<=if \(rst\) )(\w+ <= \d+'h)0", r"\g<1>1"),
    (r"= (\w+) [&|] \w+;", r"= \1;"),
    (r"= \w+ [&|] (\w+);", r"= \1;"),
    (r"= (\w+) & (\w+);", r"= \1 | \2;"),
    (r"(?<= == )(\d+'h)[1-9a-f]\w*", r"\g<1>0"),
]
STREAM_FAILURES = "stale", "extra", "withdrawn", "changed", "dropped", "repeated", "missing", "hang"
COLUMNS = {
    "broken": "Broken",
    "shown": "and simulation agrees",
    "undecided": "Undecided",
    "proved": "Proved",
    "verify": "and fails verify",
    "wrongly": "and breaks a stream rule",
}


def designs(rng):
    tiny = networks.classifier("tiny", rng, 5, 3, 2)
    linear = [Dense(rng.integers(1, 4, shape), "linear", None, "Q9.0") for shape in ((3, 2), (2, 3))]
    plain = Network("plain", 2, "Q3.0", linear)
    links = Recurrent([[0, 1, -1], [1, 0, 1], [-1, 1, 0]], Step(False, 1, -1), update="synchronous", steps=3)
    layer = Dense([[1, -1, 1]], "linear", [0], "Q5.2", "Q3.2", "Q3.2")
    return [
        (tiny, {"stages": 3}),
        (plain, {"stages": 2, "interface": "axis"}),
        (plain, {"multipliers": 1}),
        (plain, {"multipliers": 1, "loadable": True, "interface": "axis"}),
        (tiny, {"multipliers": 2}),
        (Network("loop", 3, "Q2.0", [links]), {}),
        (Network("learner", 3, "Q3.0", [layer], learning=Learning("backprop", 0.25)), {"learn": True}),
    ]


def mutants(core, rng, count):
    text = core.modules
    modules = re.finditer(r"^module .*?^endmodule", text, re.MULTILINE | re.DOTALL)
    controls = [each.span() for each in modules if "if (rst)" in each[0]]
    sites = [
        (at, new) for old, new in FAULTS for span in controls for at in re.compile(old).finditer(text, *span)
    ]
    for index in rng.permutation(len(sites))[:count]:
        (found, new), mutant = sites[index], copy.copy(core)
        mutant.modules = text[: found.start()] + found.expand(new) + text[found.end() :]
        yield mutant


def breaks_a_rule(core, rng):
    """Under random stalls. A second run changes all data but some samples', whose answers must not change."""
    name, (source, sink) = core.network.name, streams_of(core)
    design = read_design(Sources.of_text(core.verilog() + core.simulation_models()), [name])
    program, width = Program(design, name, lanes=LANES), core.input_beats.width

    def flags(chance):
        return (rng.random((CYCLES, LANES, 1)) < chance).astype(np.uint32)

    def data():
        return rng.integers(1 << width, size=(CYCLES, LANES, 1), dtype=np.uint32)

    inputs = {port: flags(rng.uniform(0.05, 1.2, (LANES, 1))) for port in (source.valid, sink.ready)}
    inputs |= {source.data: data(), "rst": flags(0), **{port: flags(0.5) for port in source[3:] if port}}
    # The first part of the run fills the core, and a reset then leaves all that behind.
    inputs["rst"][[0, start := CYCLES // 3]] = 1
    first = inputs | Simulation(program).run(CYCLES, inputs)
    others, watched = data(), []
    for lane in range(LANES):
        seen = {port: values[start + 1 :, lane, 0] for port, values in first.items()}
        shown, stalls = (
            first[sink.data][start + 1 :, lane],
            np.flatnonzero(seen[sink.valid] > seen[sink.ready]),
        )
        stalls = stalls[stalls + 1 < len(shown)]
        if not seen[sink.valid][stalls + 1].all() or (shown[stalls] != shown[stalls + 1]).any():
            return True
        samples = packets(seen, source, core.input_beats.count)
        answers = packets(seen, sink, core.output_beats.count)
        if not 0 <= len(samples) - len(answers) <= 2 * core.latency // core.interval + 6:
            return True
        for sample, answer in list(zip(samples, answers, strict=False))[lane % 4 :: 4]:
            others[start + 1 + sample, lane] = inputs[source.data][start + 1 + sample, lane]
            watched.append((start + 1 + answer, lane))
    second = Simulation(program).run(CYCLES, inputs | {source.data: others})
    same_timing = np.all([first[port] == second[port] for port in (source.ready, sink.valid)], axis=0)
    same_timing = same_timing[start + 1 :].all(axis=(0, 2))
    return any(same_timing[at[1]] and (first[sink.data][at] != second[sink.data][at]).any() for at in watched)


def packets(seen, ports, beats):
    """The cycles of each whole one."""
    cycles = np.flatnonzero(seen[ports.valid] & seen[ports.ready])
    ends = (
        np.flatnonzero(seen[ports.last][cycles]) + 1 if ports.last else range(beats, len(cycles) + 1, beats)
    )
    return [each for each in np.split(cycles, ends)[:-1] if len(each) == beats]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=40, help="to plant in each core")
    parser.add_argument("--seconds", type=float, default=60, help="to allow each proof")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    print_heading("Network", "Architecture", *COLUMNS.values())
    for network, architecture in designs(rng):
        core, counts = hwnn.build_core(network, **architecture), Counter()
        if not prove_streams(core, seconds=60) or breaks_a_rule(core, rng):
            raise SystemExit(f"{network.name} fails with no fault")
        for mutant in mutants(core, rng, arguments.faults):
            counts[status := prove_streams(mutant, seconds=arguments.seconds).status] += 1
            if status == "broken":
                counts["shown"] += breaks_a_rule(mutant, rng)
            elif status == "proved":
                kind = getattr(hwnn.check(mutant, vectors=300).failure, "kind", None)
                counts["verify"] += kind is not None
                counts["wrongly"] += kind in STREAM_FAILURES or breaks_a_rule(mutant, rng)
        options = ", ".join(f"{key}={value}" for key, value in architecture.items())
        print_row(network.name, options, *(counts[each] for each in COLUMNS))


if __name__ == "__main__":
    main()
