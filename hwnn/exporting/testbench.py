"""The exported testbench: plain Verilog that checks a core against the model's answers, without hwnn."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from hwnn._util.progress import step
from hwnn.exporting.memory_images import hexadecimal_pairs, learned_words, weight_writes
from hwnn.hdl import Core
from hwnn.model import Learner, Model
from hwnn.model.rounding import Array
from hwnn.spec import Beats, Events, code_limits
from hwnn.verify.interface import CoreInterface
from hwnn.verify.packing import from_limbs, limb_count, pack
from hwnn.verify.ports.protocols import protocol_of
from hwnn.verify.sizing import sized_for
from hwnn.verify.stimulus.boundaries import masks_faults
from hwnn.verify.stimulus.constrained_random import all_vectors, random_vectors
from hwnn.verify.stimulus.directed import directed_vectors
from hwnn.verify.stimulus.sequences import directed_sequence, fill_length, sequence_length
from hwnn.verify.stimulus.spike_trains import SpikeTrains
from hwnn.verify.stimulus.vectors import chosen_vectors, input_rows, output_rows, spread

# Icarus is slow, so a bench holds far fewer vectors than `hwnn verify` runs.
MAX_EXHAUSTIVE = 1024
MAX_DATA_ROWS = 256
RANDOM_VECTORS = 120
# It holds fewer still if each takes many cycles. A cycle costs a unit of work per multiplier, and
# `_CYCLE_WORK` for all else.
_WORK = 1_500_000
_CYCLE_WORK = 16
_MIN_VECTORS = 3
# The bench sends up to so many vectors with no stall, and then at least so many with stalls.
_FREE_VECTORS = 32
_STALLED_VECTORS = 256
# With state: the usual limit on the sequence's length, and the most resets in mid-sequence.
_MAX_SEQUENCE = 8192
_MAX_RESTARTS = 8
_MAX_SPIKING_VECTORS = 2048
# The weight port is tested on about so many words.
_TESTED_WORDS = 64
# A learning core is asked to answer without learning once in so many samples.
_INFERRING_EVERY = 4
# The bench adds times in 32-bit integers.
_MAX_CYCLES = 2**29

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, ""),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


@dataclass(frozen=True)
class ExportedBench:
    """The testbench for the core `name`, with so many `vectors`.

    `files` has the text of each file in `tb/`, by its path from the export's folder.
    """

    name: str
    vectors: int
    files: dict[str, str]

    @classmethod
    def for_core(cls, core: Core, inputs: NDArray[Any], seed: int = 0) -> "ExportedBench":
        """Make the bench for the codes `inputs`, which have one row per vector.

        If the core is too slow for them all, it takes evenly spaced rows, or with state the first rows.
        """
        network = core.network
        name = network.name
        learns = core.architecture.learn
        interface = _interface(core, inputs)
        by_beat = interface is not None and not learns
        sends = min(_FREE_VECTORS + max(len(inputs), _STALLED_VECTORS), _vector_budget(core, interface))
        inputs = inputs[:sends] if network.has_state else inputs[spread(len(inputs), sends)]
        if network.has_state or learns or by_beat:  # A vector that comes round again may have another answer.
            inputs = inputs[np.arange(sends) % len(inputs)]
        learned: list[tuple[str, str]] = []
        if learns:
            inputs, answers, learned = _training_samples(core, inputs, seed)
        else:
            answers = Model(network)(inputs)
        input_lines = 0
        if interface and by_beat:
            lines, input_lines = _beat_lines(interface, inputs, answers, seed)
        else:
            sides = (
                _hexadecimal(inputs, core.input_beats, network.hop),
                _hexadecimal(answers, core.output_beats),
            )
            lines = list(zip(*sides, strict=True))
        words = weight_writes(core)
        if core.weight_map and not core.weight_map.volatile:
            words = [words[index] for index in spread(len(words), _TESTED_WORDS)]

        vector_file = f"tb/{name}_vectors.hex"
        word_file = f"tb/{name}_words.hex"
        learned_file = f"tb/{name}_learned.hex"
        files = {
            f"tb/{name}_tb.v": _TEMPLATES.get_template(protocol_of(core).bench_template).render(
                core=core,
                interface=interface,
                name=name,
                lines=len(lines) if by_beat else 0,
                input_lines=input_lines,
                max_cycles=_MAX_CYCLES,
                weights=core.weight_map,
                vectors=len(inputs),
                sends=sends,
                fill=fill_length(network),
                restarts=min(max(sends // sequence_length(network) // 2, 1), _MAX_RESTARTS),
                free=min(max(sends // 4, 2), _FREE_VECTORS),
                words=len(words),
                word_step=max(len(words) // _TESTED_WORDS, 1),
                vector_file=vector_file,
                word_file=word_file,
                learned=len(learned),
                learned_file=learned_file,
            ),
            vector_file: _hex_file("LAST_BEAT" if by_beat else "INPUT_OUTPUT", lines),
        }
        if words:
            files[word_file] = _hex_file("ADDRESS_WORD", words)
        if learned:
            files[learned_file] = _hex_file("ADDRESS_WORD", learned)
        models = core.simulation_models()
        if models:
            files[f"tb/{name}_primitives.v"] = models
        return cls(name, len(inputs), files)

    @property
    def icarus_command(self) -> str:
        return f"iverilog -o tb/{self.name}.vvp {self._sources} && vvp -n tb/{self.name}.vvp"

    @property
    def verilator_command(self) -> str:
        return f"verilator --binary --top-module {self.name}_tb -o bench {self._sources} && obj_dir/bench"

    @property
    def _sources(self) -> str:
        return " ".join([f"{self.name}.v", *(path for path in self.files if path.endswith(".v"))])


@step("Choosing the bench's vectors")
def choose_vectors(core: Core, rows: NDArray[Any], seed: int) -> NDArray[Any]:
    """Return a bench's inputs: every vector, or else some `rows` of data, directed and random vectors."""
    network = core.network
    interface = _interface(core, rows)
    budget = _vector_budget(core, interface)
    if interface:
        return _choose_spike_trains(SpikeTrains(network, interface.max_events), rows, budget, seed)
    if network.has_state:
        return _choose_sequence(core, rows, budget, seed)
    rng = np.random.default_rng(seed)
    formats = network.frame_formats
    everything = all_vectors(formats, MAX_EXHAUSTIVE)
    if everything is not None:
        return everything
    sample = np.sort(rng.permutation(len(rows))[:MAX_DATA_ROWS])
    if not masks_faults(network):
        directed = directed_vectors(network, seed, budget)
        return np.vstack([rows[sample], directed, random_vectors(formats, RANDOM_VECTORS, rng)])
    # Pairs at a decision boundary show the most, so a slow core keeps them whole.
    directed = chosen_vectors(network, seed, min(-(-2 * budget // 3), MAX_EXHAUSTIVE), rows, wanted=budget)
    others = np.vstack([rows[sample], random_vectors(formats, RANDOM_VECTORS, rng)])
    return np.vstack([directed, others[spread(len(others), budget - len(directed))]])


def _choose_spike_trains(trains: SpikeTrains, rows: NDArray[Any], budget: int, seed: int) -> NDArray[Any]:
    """Return directed frames, which charge the neurons for a reset to clear; then data and random frames."""
    rng = np.random.default_rng(seed)
    count = min(budget, _MAX_SPIKING_VECTORS)
    data = rows[: min(MAX_DATA_ROWS, count // 2)]
    openings, sequence = trains.directed((count - len(data) + 1) // 2, rng)
    directed = np.vstack([*openings, sequence])
    return np.vstack([directed, data, trains.random(count - len(directed) - len(data), rng)])


def _choose_sequence(core: Core, rows: NDArray[Any], budget: int, seed: int) -> NDArray[Any]:
    """Return vectors that fill the state with no zero, for a reset to clear; then data, random and directed.

    A slow core has time for little, so each kind has its share.
    """
    network = core.network
    rng = np.random.default_rng(seed)
    formats = network.frame_formats
    low, high = code_limits(formats)
    filling = rng.integers(low, high, (fill_length(network), len(formats)))
    filling[filling >= 0] += 1
    spare = min(budget, max(_MAX_SEQUENCE, 2 * sequence_length(network))) - len(filling)
    data = rows[: min(MAX_DATA_ROWS, spare // 4)]
    random = random_vectors(formats, min(max(RANDOM_VECTORS, len(filling)), spare // 4), rng)
    directed = directed_sequence(network, seed, spare - len(random) - len(data), rows)
    return np.vstack([filling, data, random, directed])


def _interface(core: Core, rows: NDArray[Any]) -> CoreInterface | None:
    """Return the interface of a core with spikes, sized for `rows`, or None for any other core."""
    if not (core.network.is_spiking or core.architecture.is_event_driven):
        return None
    return sized_for(core.network, CoreInterface.of_core(core), rows)


def _vector_budget(core: Core, interface: CoreInterface | None) -> int:
    """Return how many vectors a bench has time for, but always enough to test any state."""
    if core.interval == 1:
        return sys.maxsize
    minimum = _MIN_VECTORS
    if core.network.has_state:
        minimum = fill_length(core.network) + sequence_length(core.network)
    pace = interface.pace if interface else core.interval
    return max(_WORK // pace // (core.multipliers + _CYCLE_WORK), minimum)


def _training_samples(
    core: Core, inputs: NDArray[Any], seed: int
) -> tuple[Array, Array, list[tuple[str, str]]]:
    """Return samples with random targets, their answers, and the words that the core then holds."""
    model = Learner(core.network)
    rng = np.random.default_rng(seed)
    samples = np.array(random_vectors(core.input_beats.formats, len(inputs), rng), np.int64)
    samples[:, 0] = np.arange(len(samples)) % _INFERRING_EVERY != 1
    samples[:, -core.network.inputs :] = inputs
    answers = np.array([model.feed(sample) for sample in samples])
    assert core.weight_map
    return samples, answers, hexadecimal_pairs(*learned_words(core.weight_map, core.network, model))


def _beat_lines(
    interface: CoreInterface, inputs: Array, answers: Array, seed: int
) -> tuple[list[tuple[str, str]], int]:
    """Return each beat in and then each beat out, after a flag for a vector's last, and the number in.

    A frame of spikes is too long for one line, and address-events vary in number.
    """
    digits = (max(interface.inputs.width, interface.outputs.width) + 3) // 4
    sent = input_rows(inputs, interface, np.random.default_rng(seed))
    sides = (
        (inputs, sent, interface.inputs, interface.inputs.width, interface.hop),
        (answers, output_rows(answers, interface), interface.outputs, interface.output_width, 1),
    )
    lines = []
    counts = []
    for codes, rows, layout, width, steps in sides:
        for frame, row in zip(codes, rows, strict=True):
            count = np.count_nonzero(frame) + steps if isinstance(layout, Events) else layout.count * steps
            words = from_limbs(row.reshape(-1, limb_count(width))[:count]) % (1 << layout.width)
            lines += [(str(int(beat == count)), f"{word:0{digits}x}") for beat, word in enumerate(words, 1)]
        counts.append(len(lines))
    return lines, counts[0]


def _hex_file(fields: str, lines: Iterable[tuple[str, str]]) -> str:
    heading = f"// 1_{fields} in hexadecimal. The 1 shows that a line is whole.\n"
    return heading + "".join(f"1_{first}_{second}\n" for first, second in lines)


def _hexadecimal(codes: NDArray[Any], beats: Beats | Events, hop: int = 1) -> Iterator[str]:
    """Yield each row of `hop` vectors as its port carries it, with the first beat lowest."""
    assert isinstance(beats, Beats)
    width = beats.count * beats.width
    limbs = np.ascontiguousarray(pack(codes.reshape(len(codes) * hop, -1), beats, extend=True), "<u4")
    bits = np.unpackbits(limbs.view(np.uint8), axis=1, count=width, bitorder="little")
    rows = np.packbits(bits.reshape(len(codes), -1), axis=1, bitorder="little")
    return (f"{int.from_bytes(row.tobytes(), 'little'):0{(hop * width + 3) // 4}x}" for row in rows)
