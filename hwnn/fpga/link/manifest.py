"""The manifest of a build: what `run` needs to know of the design, as two files in its folder."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from hwnn._util.files import StrPath
from hwnn.errors import HwnnError, at
from hwnn.fpga.link.protocol import Link
from hwnn.hdl.flash import FLASH_BYTES
from hwnn.hdl.weights import WeightMap
from hwnn.limits import MAX_HDL_FILE_BYTES
from hwnn.spec import Network
from hwnn.spec.file import dumps, loads

VERSION = 2
MANIFEST = "hwnn-link.json"
NETWORK = "hwnn-network.json"

_REMEDY = "run `hwnn build` again"


@dataclass(frozen=True)
class Manifest:
    """What a host must know of a design.

    Attributes
    ----------
    identity : int
        The first value of the board's CRC, which tells designs apart.
    link : Link
    interval : int
        The core's cycles per answer.
    weights : WeightMap or None
    top : str
        The shell's module.
    digests : dict
        The SHA-256 of the network's file and of each Verilog file, by name.
    exact_timing : bool
        If false, the time of an answer depends on the data, and `interval` is the worst case.
    """

    identity: int
    link: Link
    interval: int
    weights: WeightMap | None
    top: str
    digests: dict[str, str]
    exact_timing: bool = True


class _Version(msgspec.Struct):
    version: int


class _ManifestFile(_Version):
    digest: str
    design: Manifest


@dataclass(frozen=True)
class BuiltDesign:
    """A folder from `build`. Its Verilog is read only on demand."""

    folder: Path
    manifest: Manifest
    network: Network

    def verilog_files(self) -> dict[str, str]:
        names = (f"{name}.v" for name in (self.manifest.top, self.network.name))
        return {name: _read_unchanged(self.folder / name, self.manifest) for name in names}

    def flash(self) -> bytes:
        """Return what programming puts in the flash, if the design reads that. The board checks it."""
        if not self.manifest.link.flash_cycles:
            return b""
        path = self.folder / f"{self.network.name}.bin"
        with at(path):
            if not path.is_file():
                raise HwnnError(f"this file is missing; {_REMEDY}")
            with path.open("rb") as file:
                return file.read(FLASH_BYTES)


def digests_of(network: Network, verilog: Mapping[str, str]) -> dict[str, str]:
    """Return the `digests` of a manifest, given the text of each Verilog file."""
    return {name: _digest(text) for name, text in {NETWORK: dumps(network), **verilog}.items()}


def manifest_files(manifest: Manifest, network: Network) -> dict[str, str]:
    """Return the text of the manifest's file and of the network's, by name."""
    text = msgspec.json.format(msgspec.json.encode(_ManifestFile(VERSION, _own_digest(manifest), manifest)))
    return {MANIFEST: text.decode() + "\n", NETWORK: dumps(network)}


def read_built(folder: StrPath) -> BuiltDesign:
    """Read the design in `folder`. Edits are refused, as a host with the wrong network blames the board."""
    if not isinstance(folder, str | os.PathLike):
        raise HwnnError(f"expected the path of a built folder, not this {type(folder).__name__}")
    path = Path(folder, MANIFEST)
    with at(folder):
        if not path.is_file():
            absent = "this is a file" if path.parent.exists() else "there is no such folder"
            problem = f"it has no {MANIFEST}" if path.parent.is_dir() else absent
            raise HwnnError(f"{problem}; give a folder that `hwnn build` made for a board with a serial port")
    with at(path):
        try:
            text = _read(path)
            version = msgspec.json.decode(text, type=_Version).version
            if version > VERSION:
                raise HwnnError(
                    f"it has version {version}, and this hwnn reads up to {VERSION}; upgrade hwnn"
                )
            file = msgspec.json.decode(text, type=_ManifestFile)
            # An older file lacks some fields, and its digest is of those that it has.
            fields = msgspec.json.decode(text)["design"]
        except (msgspec.DecodeError, RecursionError) as error:
            raise HwnnError(f"this file is damaged ({error!s:.80}); {_REMEDY}") from None
        if file.version < 1 or file.digest != _own_digest(fields):
            raise HwnnError(f"this file was changed after the build; {_REMEDY}")
    return BuiltDesign(Path(folder), file.design, loads(_read_unchanged(Path(folder, NETWORK), file.design)))


def _read_unchanged(path: Path, manifest: Manifest) -> str:
    with at(path):
        if not path.is_file():
            raise HwnnError(f"this file is missing; {_REMEDY}")
        text = _read(path)
        if _digest(text) != manifest.digests.get(path.name):
            raise HwnnError(f"this file was changed after the build; {_REMEDY}")
        return text


def _read(path: Path) -> str:
    """Read a file as text, so that a copy with other line ends is the same."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(MAX_HDL_FILE_BYTES)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _own_digest(manifest: object) -> str:
    return _digest(msgspec.json.encode(manifest).decode())
