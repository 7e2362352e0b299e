"""What a neuron makes of its sum, before it rounds into its output format."""

import math
from typing import get_args

from hwnn.errors import HwnnError
from hwnn.spec.base import Description, finite, flag
from hwnn.spec.formats import Format

MAX_SMOOTH_FRACTION_BITS = 16


class _Activation(Description, frozen=True, tag_field="kind", tag=str.lower):
    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    def check_output(self, output_format: Format) -> None:
        """Raise if this activation cannot be stored in `output_format`."""


class Step(_Activation, frozen=True):
    """`high` when the sum is >= 0 (> 0 if `strict`), else `low`. Bipolar is `low=-1`."""

    strict: bool = False
    high: float = 1
    low: float = 0

    def __post_init__(self) -> None:
        self._settle(
            strict=flag("strict", self.strict), high=finite("high", self.high), low=finite("low", self.low)
        )

    def check_output(self, output_format: Format) -> None:
        output_format.codes(self.high)
        output_format.codes(self.low)


class Linear(_Activation, frozen=True):
    """The sum itself."""


class Relu(_Activation, frozen=True):
    """The sum, or 0 if that is negative."""


class Smooth(_Activation, frozen=True):
    """A curve whose true value is rounded once.

    With `grid`, a power of two, the sum first moves to the middle of its cell of that width. The
    hardware then ignores the sum's lower bits, and is smaller.
    """

    grid: float | None = None

    def __post_init__(self) -> None:
        if self.grid is not None:
            if not 2.0**-32 <= finite("grid", self.grid) <= 16 or math.frexp(self.grid)[0] != 0.5:
                raise HwnnError(f"grid is {self.grid}; give a power of two up to 16, such as 0.0625")
            self._settle(grid=float(self.grid))

    def check_output(self, output_format: Format) -> None:
        if output_format.fraction_bits > MAX_SMOOTH_FRACTION_BITS:
            raise HwnnError(
                f"{output_format} is too fine for {self.kind}, whose table doubles with each bit; "
                f"use at most {MAX_SMOOTH_FRACTION_BITS} fraction bits"
            )


class Sigmoid(Smooth, frozen=True):
    """1 / (1 + exp(-sum))."""


class Tanh(Smooth, frozen=True):
    """tanh(sum)."""


Activation = Step | Linear | Relu | Sigmoid | Tanh
ACTIVATIONS: dict[str, type[Activation]] = {kind.__name__.lower(): kind for kind in get_args(Activation)}


def as_activation(activation: Activation | str) -> Activation:
    """An activation, from itself or from the name of its kind."""
    if isinstance(activation, Activation):
        return activation
    if (name := str(activation).lower()) not in ACTIVATIONS:
        raise HwnnError(f"{activation!r:.40} is not an activation; choose from {', '.join(ACTIVATIONS)}")
    return ACTIVATIONS[name]()
