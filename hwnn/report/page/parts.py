"""What a page is made of. All of their text is plain, and the template escapes it."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import jinja2
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hwnn.report.plots import panels

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, ""),
    undefined=jinja2.StrictUndefined,
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
# Text stays text, so the browser finds a font for any script. The salt makes a page repeat.
_STYLE = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "hwnn", "font.size": 9}
_LONGEST_NAME = 22


@dataclass(frozen=True)
class Picture:
    """An SVG. A `wide` one scrolls on a narrow screen, where others shrink."""

    svg: bytes
    title: str
    caption: str = ""
    wide: bool = False

    @classmethod
    def of(cls, figure: Figure, title: str, caption: str = "") -> "Picture":
        figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
        return cls(file.getvalue(), title, caption)

    @property
    def source(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg).decode()}"


@dataclass(frozen=True)
class Grid:
    """A table. A float is a share, and is shown as a bar."""

    head: Sequence[str]
    rows: Sequence[Sequence[str | float]]


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    pictures: Sequence[Picture] = ()
    grids: Sequence[Grid] = ()
    listing: str = ""


@contextmanager
def page_style() -> Iterator[None]:
    """For making and saving pictures, whatever the user's own matplotlib settings are."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def card(height: float = 3) -> tuple[Figure, Axes]:
    """A figure that fits a phone's screen. Two stand side by side on a wider one."""
    figure, (axes,) = panels("", size=(4.4, height))
    figure.texts[0].set_in_layout(False)
    return figure, axes


def short(name: str) -> str:
    """A user's name for something, to fit in a picture. SVG cannot hold control characters."""
    name = "".join(each if each.isprintable() else " " for each in name)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 8]}…{name[-7:]}"


def listed(items: Sequence[str], most: int = 12) -> str:
    return ", ".join(items[:most]) + f" and {len(items) - most:,} more" * (len(items) > most)
