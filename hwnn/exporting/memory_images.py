"""A core's weights in the files that simulators and vendors' tools load into memories."""

import numpy as np

from hwnn.hdl import Core
from hwnn.hdl.weights import MemoryImage, WeightMap
from hwnn.model import Learner
from hwnn.model.rounding import Array
from hwnn.spec import Network


def weight_files(core: Core) -> dict[str, str]:
    """The text of each file in `weights/`, by its path from the export's folder."""
    files = {
        f"{image_path(core, image)}.{suffix}": text
        for image in core.images()
        for suffix, text in _formats(image).items()
    }
    if core.weight_map:
        lines = "".join(f"{address} {word}\n" for address, word in writes(core))
        files[writes_path(core)] = f"// An address and its word on each line, in hexadecimal.\n{lines}"
    return files


def image_path(core: Core, image: MemoryImage) -> str:
    return f"weights/{core.network.name}_{image.name}"


def writes_path(core: Core) -> str:
    return f"weights/{core.network.name}_writes.txt"


def address_scale(core: Core) -> int:
    """AXI4-Lite's addresses count bytes, and a word has four."""
    return 4 if core.architecture.interface == "axis" else 1


def writes(core: Core) -> list[tuple[str, str]]:
    """Each address and word that gives a core its own weights, in eight hexadecimal digits."""
    if not core.weight_map:
        return []
    addresses, words = core.weight_map.words(core.network, core.network)
    return hexadecimal_pairs(addresses * address_scale(core), words)


def learned_words(weights: WeightMap, built: Network, model: Learner) -> tuple[Array, Array]:
    """The addresses and words of a learning core in the `model`'s state: its weights, then its registers."""
    addresses, words = weights.words(built, model.network)
    names, places = zip(*weights.registers, strict=True)
    rate = model.learning.rate_q.codes(model.rate)
    registers = np.array([rate if name == "rate" else getattr(model, name) for name in names], np.int64)
    return np.append(addresses, places), np.append(words, registers)


def hexadecimal_pairs(addresses: Array, words: Array) -> list[tuple[str, str]]:
    pairs = zip(addresses.tolist(), words.tolist(), strict=True)
    return [(f"{address:08x}", f"{word:08x}") for address, word in pairs]


def _formats(image: MemoryImage) -> dict[str, str]:
    """By suffix. Quartus would take `.hex` for Intel HEX."""
    about = f"{len(image.rows)} rows of {image.lanes} codes of {image.lane_bits} bits, the first lowest."
    digits = [f"{row:0{-(-image.width // 4)}X}" for row in image.rows]
    return {
        "memh": "\n".join([f"// {about}", *digits, ""]),
        "memb": "\n".join([f"// {about}", *(f"{row:0{image.width}b}" for row in image.rows), ""]),
        "mif": (
            f"-- {about}\nDEPTH = {len(digits)};\nWIDTH = {image.width};\n"
            "ADDRESS_RADIX = HEX;\nDATA_RADIX = HEX;\nCONTENT\nBEGIN\n"
            + "".join(f"{address:X} : {row};\n" for address, row in enumerate(digits))
            + "END;\n"
        ),
        "coe": (
            f"; {about}\nmemory_initialization_radix = 16;\nmemory_initialization_vector =\n"
            + ",\n".join(digits)
            + ";\n"
        ),
    }
