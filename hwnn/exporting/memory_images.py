"""Memory images: a core's weights, in the file formats that simulators and vendors' tools load."""

import numpy as np

from hwnn.hdl import Core
from hwnn.hdl.weights import MemoryImage, WeightMap
from hwnn.model import Learner
from hwnn.model.rounding import Array
from hwnn.spec import Network
from hwnn.verify.ports.protocols import protocol_of


def weight_files(core: Core) -> dict[str, str]:
    """Return the text of each file in `weights/`, by its path from the export's folder."""
    files = {
        f"{image_path(core, image)}.{suffix}": text
        for image in core.images()
        for suffix, text in _formats(image).items()
    }
    if core.weight_map:
        lines = "".join(f"{address} {word}\n" for address, word in weight_writes(core))
        files[writes_path(core)] = f"// An address and its word on each line, in hexadecimal.\n{lines}"
    return files


def image_path(core: Core, image: MemoryImage) -> str:
    """Return the path of an image's files from the export's folder, with no suffix."""
    return f"weights/{core.network.name}_{image.name}"


def writes_path(core: Core) -> str:
    """Return the path of the list of writes to the weight port, from the export's folder."""
    return f"weights/{core.network.name}_writes.txt"


def address_scale(core: Core) -> int:
    """Return the step between the addresses of two words, which is more than 1 if the bus counts bytes."""
    return 1 << protocol_of(core).bus.address_shift


def weight_writes(core: Core) -> list[tuple[str, str]]:
    """Return each address and word that gives a loadable core its own weights, in hexadecimal."""
    if not core.weight_map:
        return []
    addresses, words = core.weight_map.words(core.network, core.network)
    return hexadecimal_pairs(addresses * address_scale(core), words)


def learned_words(weights: WeightMap, built: Network, model: Learner) -> tuple[Array, Array]:
    """Return the addresses and words of a learning core in the `model`'s state: weights, then registers."""
    addresses, words = weights.words(built, model.network)
    names, register_addresses = zip(*weights.registers, strict=True)
    rate = model.learning.rate_q.codes(model.rate)
    registers = np.array([rate if name == "rate" else getattr(model, name) for name in names], np.int64)
    return np.append(addresses, register_addresses), np.append(words, registers)


def hexadecimal_pairs(addresses: Array, words: Array) -> list[tuple[str, str]]:
    """Return each address with its word, both in eight hexadecimal digits."""
    pairs = zip(addresses.tolist(), words.tolist(), strict=True)
    return [(f"{address:08x}", f"{word:08x}") for address, word in pairs]


def _formats(image: MemoryImage) -> dict[str, str]:
    """Return the text of an image in each format, by suffix. Quartus would take `.hex` for Intel HEX."""
    about = f"{len(image.rows)} rows of {image.lanes} codes of {image.lane_bits} bits, the first lowest."
    digits = (image.width + 3) // 4
    # A string per row takes far more memory than the text, so only one format's are alive at a time.
    hexadecimal = "\n".join(f"{row:0{digits}X}" for row in image.rows)
    binary = "\n".join(f"{row:0{image.width}b}" for row in image.rows)
    mif_rows = "".join(f"{address:X} : {row:0{digits}X};\n" for address, row in enumerate(image.rows))
    coe_rows = hexadecimal.replace("\n", ",\n")
    return {
        "memh": f"// {about}\n{hexadecimal}\n",
        "memb": f"// {about}\n{binary}\n",
        "mif": (
            f"-- {about}\nDEPTH = {len(image.rows)};\nWIDTH = {image.width};\n"
            f"ADDRESS_RADIX = HEX;\nDATA_RADIX = HEX;\nCONTENT\nBEGIN\n{mif_rows}END;\n"
        ),
        "coe": f"; {about}\nmemory_initialization_radix = 16;\nmemory_initialization_vector =\n{coe_rows};\n",
    }
