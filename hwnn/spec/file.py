"""The network file: JSON that a student can type. docs/file-format.md lists its keys.

msgspec converts between the file and the classes of `hwnn.spec`. This module adds the version, leniency about
letter case, a readable layout, and a remedy for each of msgspec's errors.
"""

import json
import re
from pathlib import Path
from typing import Any, get_args

import msgspec

from hwnn._util.files import StrPath, write_files
from hwnn._util.progress import step
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_NETWORK_FILE_BYTES
from hwnn.spec.activations import ACTIVATIONS
from hwnn.spec.base import Description
from hwnn.spec.formats import OVERFLOWS, ROUNDINGS
from hwnn.spec.iterative import Update
from hwnn.spec.kinds import Layer
from hwnn.spec.layers import BiasPosition
from hwnn.spec.network import Network, check_network
from hwnn.spec.spiking import ReadoutMode, Reset

VERSION = 1
# The endings of the keys whose values are keywords, in which letter case is ignored.
_KEYWORD_KEYS = (
    "kind", "rounding", "overflow", "activation", "update", "reset", "rule", "bias_position",
    "padding", "size", "mode",
)  # fmt: skip
# For error messages: the keywords that a key can have, by the ending of its path, and examples of values.
_CHOICES = {
    "activation.kind": tuple(ACTIVATIONS),
    "kind": tuple(kind.__name__.lower() for kind in get_args(Layer)),
    "rounding": ROUNDINGS,
    "overflow": OVERFLOWS,
    "update": get_args(Update),
    "reset": get_args(Reset),
    "mode": get_args(ReadoutMode),
    "bias_position": get_args(BiasPosition),
}
_EXAMPLES = {
    "inputs": "2",
    "input_shape": "[28, 28, 1]",
    "size": "2",
    "kernel": "[3, 3]",
    "padding": '"same"',
    "weights": "[[1, -1], [0.5, 2]]",
    "bias": "[-0.5]",
    "strict": "true",
    "classes": '["0", "1"]',
}


@step("Reading the network")
def load(path: StrPath) -> Network:
    """Read a network file.

    Parameters
    ----------
    path : str or path-like
        A JSON file, as `save`, `hwnn train` or `hwnn import` writes, or as typed by hand.

    Returns
    -------
    Network

    Raises
    ------
    HwnnError
        If the file cannot be read, or describes no valid network. The message gives the key and the remedy.
    """
    with at(path), Path(path).open("rb") as file:
        text = file.read(MAX_NETWORK_FILE_BYTES + 1)
        _check_size(text)
        return loads(text)


def save(network: Network, path: StrPath, *, force: bool = False) -> None:
    """Write a network file, whole or not at all.

    Parameters
    ----------
    network : Network
    path : str or path-like
        The file to write. Missing folders are made.
    force : bool, default False
        Whether to replace a file that is not an unedited network file from hwnn.

    Raises
    ------
    HwnnError
        If the file cannot be written, or replacing it takes `force`.
    """
    with at(path):
        text = dumps(network)
        _check_size(text)  # Or it could never be loaded.
    write_files({Path(path): text}, "network", force=force)


def loads(text: str | bytes) -> Network:
    """The network that the text of a network file describes."""
    try:
        document = json.loads(text, object_pairs_hook=_canonical_object)
    except HwnnError:
        raise
    except json.JSONDecodeError as error:
        if error.doc.lstrip()[:1] not in ("{", ""):  # Most likely the data or the Verilog, given first.
            raise _not_a_network("a JSON object") from None
        raise HwnnError(
            f"line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}); "
            "check the commas, quotes and brackets there"
        ) from None
    except (ValueError, RecursionError):
        raise _not_a_network("JSON text in UTF-8") from None
    if not isinstance(document, dict) or "version" not in document:
        raise _not_a_network(f'a JSON object with "version": {VERSION}')
    version = document.pop("version")
    if type(version) is not int or version < 1:
        raise HwnnError(f'version is {version!r:.40}; write "version": {VERSION}')
    if version > VERSION:
        raise HwnnError(
            f"this file has version {version!r:.40}, and this hwnn reads up to {VERSION}; upgrade hwnn"
        )
    try:
        return msgspec.convert(document, Network)
    except msgspec.ValidationError as error:
        raise HwnnError(_with_remedy(str(error), document)) from None
    except UnicodeEncodeError as error:
        raise HwnnError(f"{error.object!r:.40} holds half of a Unicode character; retype it") from None


def dumps(network: Network) -> str:
    """The text of a network file, with one row of weights per line."""
    check_network(network)
    fields = msgspec.to_builtins(network)
    first = {key: fields[key] for key in ("name", "inputs", "input_shape") if key in fields}
    return _layout({"version": VERSION, **first, **fields}, "") + "\n"


def _not_a_network(expected: str) -> HwnnError:
    return HwnnError(
        f"this is not a network file; expected {expected}, as `hwnn train` or `hwnn import` writes"
    )


def _check_size(text: str | bytes) -> None:
    if len(text) > MAX_NETWORK_FILE_BYTES:
        raise HwnnError(
            f"a network file can have at most {MAX_NETWORK_FILE_BYTES >> 20} MiB; use a smaller network"
        )


def _canonical_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Ignore the letter case of keywords, take "relu" for {"kind": "relu"}, and refuse a repeated key."""
    canonical: dict[str, Any] = {}
    for written, value in pairs:
        key = written.lower()
        if key in canonical:
            raise HwnnError(f"the key {written!r:.40} is given twice in one object; keep one")
        if isinstance(value, str) and key.endswith(_KEYWORD_KEYS):
            value = {"kind": value.lower()} if key == "activation" else value.lower()
        if key == "inputs" and isinstance(value, list):
            value = [source.lower() if isinstance(source, str) else source for source in value]
        canonical[key] = value
    return canonical


def _with_remedy(message: str, document: dict[str, Any]) -> str:
    """One of msgspec's messages, with the path of the key first and a remedy last."""
    problem, _, path = message.partition(" - at `$.")
    path = path.rstrip("`")
    if problem.startswith(("Object contains unknown field", "Invalid")):  # These quote the user's text.
        problem = "".join(char if char.isprintable() else repr(char)[1:-1] for char in problem[:80])
    key = re.sub(r".*\.|\[\d+\]", "", path)
    if key == "inputs" and path.startswith("layers"):
        return f'{path}: {problem}; list earlier layers by number, or "input", such as ["input", 2]'
    choices = [keywords for ending, keywords in _CHOICES.items() if path.endswith(ending)]
    if problem.startswith("Object contains unknown field"):
        problem += f"; the keys are {', '.join(_keys_at(path, document))}"
    elif problem.startswith("Object missing"):
        problem += "; add it"
    elif problem.startswith(("Expected", "Invalid enum")) and key in _EXAMPLES:
        problem += f'; write it like "{key}": {_EXAMPLES[key]}'
    elif problem.startswith("Invalid") and choices:
        problem += f"; choose from {', '.join(choices[0])}"
    return f"{path}: {problem}" if path else problem


def _keys_at(path: str, document: Any) -> list[str]:
    """The keys that the object at a path such as "layers[0].activation" may have."""
    candidates: list[Any] = [msgspec.inspect.type_info(Network)]
    for key in re.findall(r"\w+", path):
        document = document[int(key) if key.isdigit() else key]
        if key.isdigit():
            inner = next(kind.item_type for kind in candidates if hasattr(kind, "item_type"))
        else:
            inner = next(field.type for field in candidates[0].fields if field.name == key)
        candidates = list(getattr(inner, "types", [inner]))
        if isinstance(document, dict):
            candidates = [
                kind
                for kind in candidates
                if hasattr(kind, "fields") and kind.tag in (None, document.get("kind"))
            ]
    description: type[Description] = candidates[0].cls
    keys = list(description.__struct_fields__)
    return ["kind", *keys] if candidates[0].tag else keys


def _layout(value: Any, indent: str) -> str:
    """JSON in which only objects and lists that hold other lists or objects span lines."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if not isinstance(value, dict | list | tuple):
        return json.dumps(value)
    inner = indent + "  "
    if isinstance(value, dict):
        members = list(value.values())
        brackets = "{}"
        parts = [f"{json.dumps(key)}: {_layout(member, inner)}" for key, member in value.items()]
    else:
        members = list(value)
        brackets = "[]"
        parts = [_layout(member, inner) for member in members]
    if any(isinstance(member, dict | list | tuple) for member in members):
        return f"{brackets[0]}\n{inner}" + f",\n{inner}".join(parts) + f"\n{indent}{brackets[1]}"
    return brackets[0] + ", ".join(parts) + brackets[1]
