"""The files of `$readmemh` and `$readmemb`, read as IEEE 1800 section 21.4 says."""

import re
from collections.abc import Sequence

from hwnn.verify.reader.cells import Unsupported
from hwnn.verify.reader.variables import Variable

_TOKEN = re.compile(rb"//[^\n]*|/\*.*?(?:\*/|\Z)|((?:[^\s/]|/(?![/*]))+)", re.DOTALL)
_UNDEFINED = "xXzZ?"
_DIGITS = {
    2: {"0": "0", "1": "1", "_": ""} | dict.fromkeys(_UNDEFINED, "x"),
    16: {digit: f"{int(digit, 16):04b}" for digit in "0123456789abcdefABCDEF"}
    | {"_": ""}
    | dict.fromkeys(_UNDEFINED, "xxxx"),
}


def load_memory(memory: Variable, path: str, data: bytes, base: int, bounds: Sequence[int | None]) -> None:
    """Set initial values from the `data` of the file at `path`.

    `bounds` are the first and last address, if given. An address counts the outermost dimension.
    Words past the last address are left out, as in simulators.
    """
    outermost = memory.dimensions[0]
    if any(each is None or not outermost.lower <= each <= outermost.upper for each in bounds):
        raise Unsupported(f"the addresses for {path} are not within {memory.name}; give some that are")
    first = bounds[0] if bounds else outermost.lower
    last = bounds[1] if len(bounds) > 1 else outermost.upper
    assert first is not None and last is not None
    row = memory.depth // outermost.width
    step = 1 if first <= last else -1
    low = (min(first, last) - outermost.lower) * row
    high = (max(first, last) - outermost.lower + 1) * row
    address = (first - outermost.lower) * row
    width = memory.word_width
    digits = _DIGITS[base]
    for token in _TOKEN.finditer(data):
        if token[1] is None:
            continue
        text = token[1].decode("latin-1")
        try:
            if text[0] == "@":
                address = (int(text[1:], 16) - outermost.lower) * row
                if not low <= address < high:
                    raise ValueError
                continue
            word = "".join([digits[each] for each in text])
        except (KeyError, ValueError):
            line = data.count(b"\n", 0, token.start()) + 1
            wanted = "an address within the memory" if text[0] == "@" else f"a number in base {base}"
            raise Unsupported(
                f"line {line} of {path} has {text!r:.30}, which is not {wanted}; correct it"
            ) from None
        if low <= address < high:
            memory.set_initial(int(memory.positions[address]) * width, word[::-1].ljust(width, "0")[:width])
        address += step
