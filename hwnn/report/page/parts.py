"""The sections, pictures and tables of a page, as data. Their text is plain, and the templates escape it."""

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
_MAX_NAME_LENGTH = 22


@dataclass(frozen=True)
class Picture:
    """An `svg` file between a `title` and a `caption`. A `wide` one scrolls, where others shrink."""

    svg: bytes
    title: str
    caption: str = ""
    wide: bool = False

    @classmethod
    def of(cls, figure: Figure, title: str, caption: str = "") -> "Picture":
        file = io.BytesIO()
        figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
        return cls(file.getvalue(), title, caption)

    @property
    def source(self) -> str:
        """The data URL that embeds it."""
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg).decode()}"


@dataclass(frozen=True)
class Grid:
    """A table, with the column titles in `head`. A float is a share from 0 to 1, and is shown as a bar."""

    head: Sequence[str]
    rows: Sequence[Sequence[str | float]]


@dataclass(frozen=True)
class Section:
    """A heading, a paragraph, pictures, tables and a preformatted `listing`, shown in that order."""

    title: str
    text: str
    pictures: Sequence[Picture] = ()
    grids: Sequence[Grid] = ()
    listing: str = ""


@contextmanager
def page_style() -> Iterator[None]:
    """Make and save pictures in this block, so that the user's own matplotlib settings do not apply."""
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
    name = "".join(character if character.isprintable() else " " for character in name)
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[: _MAX_NAME_LENGTH - 8]}…{name[-7:]}"


def listed(items: Sequence[str], limit: int = 12) -> str:
    """The first `limit` items, and a count of any others."""
    text = ", ".join(items[:limit])
    return f"{text} and {len(items) - limit:,} more" if len(items) > limit else text


def sentence_case(text: str) -> str:
    """Unlike `str.capitalize`, this leaves "RAMs" as it is."""
    return text[0].upper() + text[1:]
