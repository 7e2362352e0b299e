"""A Verilog bench that checks a core against the model's answers, with no need of hwnn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from hwnn.data import Data
from hwnn.errors import check_seed
from hwnn.hdl import Core
from hwnn.model import Model, encode_data
from hwnn.spec import Format, Network, port_width
from hwnn.verify.native.limbs import from_limbs
from hwnn.verify.packing import pack
from hwnn.verify.stimuli import all_vectors, directed_vectors, random_vectors

# Icarus is slow, so a bench holds far fewer vectors than `hwnn verify` runs.
MAX_EXHAUSTIVE = 1024
MAX_DATA_ROWS = 256
RANDOM_VECTORS = 120

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, ""),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


@dataclass(frozen=True)
class Bench:
    """The text of each file in `tb/`, by its path from the export's folder."""

    name: str
    vectors: int
    files: dict[str, str]

    @classmethod
    def for_core(cls, core: Core, inputs: NDArray[Any]) -> "Bench":
        network, name = core.network, core.network.name
        words = zip(
            _hexadecimal(inputs, network.input_formats),
            _hexadecimal(Model(network)(inputs), network.output_formats),
            strict=True,
        )
        vector_file = f"tb/{name}_vectors.hex"
        files = {
            f"tb/{name}_tb.v": _TEMPLATES.get_template("bench.v.jinja").render(
                core=core,
                name=name,
                vectors=len(inputs),
                vector_file=vector_file,
                input_bits=port_width(network.input_formats),
                output_bits=port_width(network.output_formats),
            ),
            vector_file: "// 1_INPUT_OUTPUT in hexadecimal. The 1 shows that a line is whole.\n"
            + "".join(f"1_{given}_{expected}\n" for given, expected in words),
        }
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


def choose_vectors(network: Network, data: Data | None, label: str | int | None, seed: int) -> NDArray[Any]:
    """A bench's inputs: all there are, or else some of `data`, the directed ones and random ones."""
    check_seed(seed)
    rng, formats = np.random.default_rng(seed), network.input_formats
    rows = np.empty((0, network.inputs), int) if data is None else encode_data(network, data, label)
    if (everything := all_vectors(formats, MAX_EXHAUSTIVE)) is not None:
        return everything
    sample = np.sort(rng.permutation(len(rows))[:MAX_DATA_ROWS])
    return np.vstack(
        [rows[sample], directed_vectors(network, seed), random_vectors(formats, RANDOM_VECTORS, rng)]
    )


def _hexadecimal(codes: NDArray[Any], formats: Sequence[Format]) -> Iterator[str]:
    """Each row as its port carries it."""
    digits = (port_width(formats) + 3) // 4
    return (f"{from_limbs(row):0{digits}x}" for row in pack(codes, formats))
