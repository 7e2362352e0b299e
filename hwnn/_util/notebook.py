"""How networks and results show themselves in Jupyter."""

import html
from collections.abc import Callable
from typing import ClassVar


class Displayed:
    """A mixin by which an object shows its `str()` in a notebook."""

    __slots__ = ()

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """A notebook stores plain text too, and a `repr` would list every weight."""
        return {"text/plain": self._display_text()}

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(self._display_text())}</pre>'

    def _display_text(self) -> str:
        return str(self)


class Illustrated(Displayed):
    """A mixin that adds tables and pictures.

    `hwnn/__init__.py` supplies `illustrator`, which draws them, so that nothing here imports `hwnn.report`.
    """

    __slots__ = ()
    illustrator: ClassVar[Callable[[object], str]]

    def _repr_html_(self) -> str:
        return super()._repr_html_() + Illustrated.illustrator(self)
