"""The provenance of an export or a build, so that another network of the same name does not replace it.

The folder itself holds no local path. Facts about its network are kept with the fingerprints of hwnn's
outputs, under the digest of its Verilog.
"""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hwnn._util.files import StrPath, is_remembered, remember
from hwnn.errors import HwnnError
from hwnn.spec import Network
from hwnn.spec.file import dumps
from hwnn.spec.network import DEFAULT_NAME

_KIND = "origin"
_KNOWN = "known"


@dataclass(frozen=True)
class Origin:
    """The `network` that is to be written to `folder`, and the `source` file that it was loaded from."""

    network: Network
    folder: Path
    source: StrPath | None

    def check(self) -> None:
        """Raise `HwnnError` if the folder holds another network of this name.

        The network there counts as an earlier version of this one if it is equal, or came from the same file.
        If either of the two came from no file, it is enough that they have the same task.
        """
        digest = self._verilog_digest()
        if digest is None or not is_remembered(_KIND, digest + _KNOWN):
            return
        wanted = [dumps(self.network)]
        if self.source is not None:
            wanted += [self._relative_source(), f"no file {self._task()}"]
        elif self._is_named():
            wanted.append(self._task())
        if not any(is_remembered(_KIND, digest + fact) for fact in wanted):
            raise HwnnError(
                f"{self.folder} holds another network that is also named {self.network.name}; "
                "choose another folder or name, or replace it with --force"
            )

    def record(self) -> None:
        """Remember the network's facts. Call this once the folder is written."""
        source = f"no file {self._task()}" if self.source is None else self._relative_source()
        facts = _KNOWN, dumps(self.network), self._task(), source
        digest = self._verilog_digest()
        if digest:
            remember(_KIND, [digest + fact for fact in facts])

    def _verilog_digest(self) -> str | None:
        with suppress(OSError):
            text = (self.folder / f"{self.network.name}.v").read_text("utf-8", "replace")
            return hashlib.sha256(text.encode()).hexdigest()
        return None

    def _relative_source(self) -> str:
        """Name the source by its path from the folder, which stays the same when a project is moved."""
        assert self.source is not None
        path = os.path.realpath(self.source)
        with suppress(ValueError):  # Windows has no path from one drive to another.
            path = os.path.relpath(path, os.path.realpath(self.folder))
        return f"file {path!a}"

    def _task(self) -> str:
        """Describe what the network takes and gives, which retraining leaves the same."""
        network = self.network
        columns = [column.name for column in network.data_columns]
        labels = [label.name for label in network.data_labels]
        return f"task {(columns, labels, network.classes)!a}"

    def _is_named(self) -> bool:
        """Whether it or a column has a name. Without any, unrelated networks would have the same task."""
        return self.network.name != DEFAULT_NAME or any(column.name for column in self.network.data_columns)
