"""How networks and results show themselves in Jupyter."""

import html
from collections.abc import Callable
from typing import ClassVar


class Displayed:
    """Shows its `str()`."""

    __slots__ = ()

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """A notebook stores plain text too, and a `repr` would list every weight."""
        return {"text/plain": self._in_words()}

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(self._in_words())}</pre>'

    def _in_words(self) -> str:
        return str(self)


class Illustrated(Displayed):
    """Shows tables and pictures too. The package's `__init__` supplies `illustrator`, which draws them."""

    __slots__ = ()
    illustrator: ClassVar[Callable[[object], str]]

    def _repr_html_(self) -> str:
        return super()._repr_html_() + Illustrated.illustrator(self)
