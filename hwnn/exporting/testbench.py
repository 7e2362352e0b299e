"""A Verilog bench that checks a core against the model's answers, with no need of hwnn."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from hwnn._util.progress import step
from hwnn.exporting.memory_images import hexadecimal_pairs, learned_words, writes
from hwnn.hdl import Core
from hwnn.model import Learner, Model
from hwnn.model.rounding import Array
from hwnn.spec import Beats, code_limits
from hwnn.verify.packing import pack
from hwnn.verify.state_depth import fill_length, sequence_length
from hwnn.verify.stimulus.directed import all_vectors, directed_vectors, random_vectors
from hwnn.verify.stimulus.sequences import directed_sequence
from hwnn.verify.stimulus.vectors import spread

# Icarus is slow, so a bench holds far fewer vectors than `hwnn verify` runs.
MAX_EXHAUSTIVE = 1024
MAX_DATA_ROWS = 256
RANDOM_VECTORS = 120
# Fewer still if each takes many cycles. A cycle costs its multipliers, and so many more for all else.
_WORK, _CYCLE_WORK, _LEAST_VECTORS = 1_500_000, 16, 3
_FREE_VECTORS, _STALLED_VECTORS = 32, 256
_MAX_SEQUENCE, _MAX_RESTARTS = 8192, 8
_TRIED_WORDS = 64
_INFERRING_EVERY = 4

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, ""),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


@dataclass(frozen=True)
class ExportedBench:
    """The text of each file in `tb/`, by its path from the export's folder."""

    name: str
    vectors: int
    files: dict[str, str]

    @classmethod
    def for_core(cls, core: Core, inputs: NDArray[Any], seed: int = 0) -> "ExportedBench":
        """It holds evenly spaced rows of `inputs`, if the core is too slow for them all.

        With state it holds the first rows, as they are a sequence.
        """
        network, name = core.network, core.network.name
        sends = min(_FREE_VECTORS + max(len(inputs), _STALLED_VECTORS), _affordable(core))
        inputs = inputs[:sends] if network.has_state else inputs[spread(len(inputs), sends)]
        learns, learned_file = core.architecture.learn, f"tb/{name}_learned.hex"
        if network.has_state or learns:  # A vector that comes round again has another answer.
            inputs = inputs[np.arange(sends) % len(inputs)]
        inputs, answers, learned = (
            _lesson(core, inputs, seed) if learns else (inputs, Model(network)(inputs), [])
        )
        lines = zip(
            _hexadecimal(inputs, core.input_beats), _hexadecimal(answers, core.output_beats), strict=True
        )
        vector_file, word_file, words = f"tb/{name}_vectors.hex", f"tb/{name}_words.hex", writes(core)
        if core.weight_map and not core.weight_map.volatile:
            words = [words[index] for index in spread(len(words), _TRIED_WORDS)]
        files = {
            f"tb/{name}_tb.v": _TEMPLATES.get_template("bench.v.jinja").render(
                core=core,
                name=name,
                axis=core.architecture.interface == "axis",
                vectors=len(inputs),
                sends=sends,
                fill=fill_length(network),
                restarts=min(max(sends // sequence_length(network) // 2, 1), _MAX_RESTARTS),
                free=min(max(sends // 4, 2), _FREE_VECTORS),
                words=len(words),
                word_step=max(len(words) // _TRIED_WORDS, 1),
                vector_file=vector_file,
                word_file=word_file,
                learned=len(learned),
                learned_file=learned_file,
            ),
            vector_file: _marked("INPUT_OUTPUT", lines),
        }
        if words:
            files[word_file] = _marked("ADDRESS_WORD", words)
        if learned:
            files[learned_file] = _marked("ADDRESS_WORD", learned)
        if models := core.simulation_models():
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
    """A bench's inputs: all there are, or else some `rows` of data, the directed ones and random ones."""
    network = core.network
    rng, formats = np.random.default_rng(seed), network.input_formats
    if network.has_state:
        return _choose_sequence(core, rows, seed)
    if (everything := all_vectors(formats, MAX_EXHAUSTIVE)) is not None:
        return everything
    sample = np.sort(rng.permutation(len(rows))[:MAX_DATA_ROWS])
    directed = directed_vectors(network, seed, _affordable(core))
    return np.vstack([rows[sample], directed, random_vectors(formats, RANDOM_VECTORS, rng)])


def _choose_sequence(core: Core, rows: NDArray[Any], seed: int) -> NDArray[Any]:
    """Vectors that fill the state with no zero, for a reset to clear; then data, random and directed ones.

    A slow core has time for little, so each kind has its share.
    """
    network = core.network
    rng, formats = np.random.default_rng(seed), network.input_formats
    low, high = code_limits(formats)
    opening = rng.integers(low, high, (fill_length(network), len(formats)))
    opening[opening >= 0] += 1
    room = min(_affordable(core), max(_MAX_SEQUENCE, 2 * sequence_length(network))) - len(opening)
    data = rows[: min(MAX_DATA_ROWS, room // 4)]
    noise = random_vectors(formats, min(max(RANDOM_VECTORS, len(opening)), room // 4), rng)
    directed = directed_sequence(network, seed, room - len(noise) - len(data))
    return np.vstack([opening, data, noise, directed])


def _affordable(core: Core) -> int:
    """How many vectors a bench has time for. However long it takes, that is enough to test any state."""
    if core.interval == 1:
        return sys.maxsize
    least = _LEAST_VECTORS
    if core.network.has_state:
        least = fill_length(core.network) + sequence_length(core.network)
    return max(_WORK // core.interval // (core.multipliers + _CYCLE_WORK), least)


def _lesson(core: Core, inputs: NDArray[Any], seed: int) -> tuple[Array, Array, list[tuple[str, str]]]:
    """Samples with random targets, their answers, and every word that the core should hold after them."""
    model, rng, formats = Learner(core.network), np.random.default_rng(seed), core.input_beats.formats
    samples = np.array(random_vectors(formats, len(inputs), rng), np.int64)
    samples[:, 0] = np.arange(len(samples)) % _INFERRING_EVERY != 1
    samples[:, -core.network.inputs :] = inputs
    answers = np.array([model.feed(sample) for sample in samples])
    assert core.weight_map
    return samples, answers, hexadecimal_pairs(*learned_words(core.weight_map, core.network, model))


def _marked(fields: str, lines: Iterable[tuple[str, str]]) -> str:
    heading = f"// 1_{fields} in hexadecimal. The 1 shows that a line is whole.\n"
    return heading + "".join(f"1_{first}_{second}\n" for first, second in lines)


def _hexadecimal(codes: NDArray[Any], beats: Beats) -> Iterator[str]:
    """Each row as its port carries it, with the first beat lowest."""
    digits = (beats.count * beats.width + 3) // 4
    rows = np.ascontiguousarray(pack(codes, beats, extend=True), "<u4")
    return (f"{int.from_bytes(row.tobytes(), 'little'):0{digits}x}" for row in rows)
