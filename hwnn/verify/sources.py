"""The source files of a design, with the options to read them by."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hwnn._util.files import StrPath
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_HDL_FILE_BYTES

_IDENTIFIER = re.compile(r"[A-Za-z_][\w$]*", re.ASCII)


def listed(paths: "StrPath | Sources | Iterable[StrPath]") -> list[Any]:
    """Return a list of paths. A caller may give one path in place of several."""
    return [paths] if isinstance(paths, str | os.PathLike | Sources) else list(paths)


def read_source(path: Path) -> bytes:
    """Return a file's bytes, without any byte order mark. Raise `HwnnError` if it is missing or too large."""
    with at(path), path.open("rb") as file:
        data = file.read(MAX_HDL_FILE_BYTES + 1)
        if len(data) > MAX_HDL_FILE_BYTES:
            raise HwnnError(f"the file is larger than the limit of {MAX_HDL_FILE_BYTES >> 20} MiB")
    return data.removeprefix(b"\xef\xbb\xbf")


@dataclass
class Sources:
    """The files of a design. Make them with `of_files` or `of_text`.

    Attributes
    ----------
    roots : list of str
        The files to compile, under plain names that are safe to give a tool.
    contents : dict of str to bytes
        Their text, unchanged. It also has the files that they include or load into memories, under the names
        that the text uses.
    labels : dict of str to str
        The name that the user knows each root by.
    paths : dict of str to Path
        The roots that are a user's files.
    is_users : bool
        Whether any root comes from a user, in Verilog or VHDL.
    is_systemverilog : bool
        Whether the roots named .v are SystemVerilog too.
    within, top, defines, includes, parameters
        As `of_files` takes them.
    """

    roots: list[str] = field(default_factory=list)
    contents: dict[str, bytes] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    paths: dict[str, Path] = field(default_factory=dict)
    is_users: bool = False
    is_systemverilog: bool = False
    within: Path | None = None
    top: str | None = None
    defines: dict[str, str] = field(default_factory=dict)
    includes: list[Path] = field(default_factory=list)
    parameters: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of_files(
        cls,
        paths: Iterable["StrPath | Sources"],
        within: Path | None = None,
        *,
        top: str | None = None,
        defines: Mapping[str, object] | None = None,
        includes: StrPath | Iterable[StrPath] = (),
        parameters: Mapping[str, object] | None = None,
    ) -> "Sources":
        """A user's Verilog, SystemVerilog and VHDL files. `Sources` given as a path are passed on unchanged.

        With `within`, the Verilog can name only files in that folder, which stands for the working one.
        `defines` and `parameters` hold source text or numbers, as in Verilator's -D and -G.
        """
        files = []
        for path in paths:
            if isinstance(path, Sources):
                return path
            files.append(path)
        sources = cls(
            is_users=True,
            within=within,
            top=top,
            defines=_settings("-D", defines),
            includes=[Path(each) for each in listed(includes)],
            parameters=_settings("-G", parameters),
        )
        for folder in sources.includes:
            if not os.path.isdir(folder):
                raise HwnnError(f"-I {folder}: there is no such folder; give one that holds included files")
        for path in {os.path.realpath(each): Path(each) for each in files}.values():
            sources._add_file(path)
        return sources

    def _add_file(self, path: Path) -> None:
        text = read_source(path)
        if b"\0" in text:
            raise HwnnError(f"{path}: this is not plain text; save the Verilog as UTF-8")
        name = f"_{len(self.labels)}_.{'sv' if path.suffix.lower() in ('.sv', '.svh') else 'v'}"
        self.roots.append(name)
        self.contents[name] = text
        self.labels[name] = str(path)
        self.paths[name] = path

    @classmethod
    def of_text(cls, text: str, label: str = "design.v") -> "Sources":
        """Return the sources for Verilog `text`, which messages call `label`."""
        return cls().plus(text, label)

    def plus(self, text: str, label: str) -> "Sources":
        """These sources, and then `text`."""
        name = f"_{len(self.labels)}_.v"
        return replace(
            self,
            roots=[*self.roots, name],
            contents=self.contents | {name: text.encode()},
            labels=self.labels | {name: label},
        )

    def write(self, folder: Path, names: Iterable[str] | None = None) -> Path:
        """Write all the contents, or these `names`, and give the working folder that they are relative to.

        That lies deep enough within `folder` for any name that starts with `..`. Absolute names are skipped.
        """
        relative = [name for name in (self.contents if names is None else names) if not Path(name).anchor]
        depth = max((Path(name).parts.count("..") for name in relative), default=0)
        working = folder.joinpath(*["hwnn"] * depth)
        working.mkdir(parents=True, exist_ok=True)
        for name in relative:
            (working / name).parent.mkdir(parents=True, exist_ok=True)
            (working / name).write_bytes(self.contents[name])
        return working

    def relabel(self, message: str) -> str:
        """A tool's message, with the user's own file names."""
        return re.sub(r"(?:\./)?(_\d+_\.s?v)", lambda name: self.labels.get(name[1], name[0]), message)


def _settings(option: str, given: Mapping[str, object] | None) -> dict[str, str]:
    settings = {}
    for name, value in (given or {}).items():
        text = str(int(value) if isinstance(value, bool) else value)
        if not _IDENTIFIER.fullmatch(str(name)) or not text.isprintable():
            raise HwnnError(
                f"{option} {name!r:.40}: give NAME=VALUE, with a plain name and a value on one line"
            )
        settings[name] = text
    return settings
