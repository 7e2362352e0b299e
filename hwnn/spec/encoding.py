"""How a table's columns, in their own units, relate to a network's inputs and outputs."""

from hwnn.spec.base import Description


class Column(Description, frozen=True):
    """A number that becomes the input (value - offset) * scale, or text that becomes one input a category."""

    name: str | None = None
    offset: float = 0.0
    scale: float = 1.0
    categories: tuple[str, ...] | None = None

    @property
    def inputs(self) -> int:
        return 1 if self.categories is None else len(self.categories)
