"""The layers that change the rate of vectors: a sliding window, and a repeat."""

from typing import ClassVar

from hwnn.errors import HwnnError
from hwnn.limits import MAX_AXES, MAX_ELEMENTS, MAX_REPEATS
from hwnn.spec.base import whole
from hwnn.spec.layers import check_elements
from hwnn.spec.structure import BaseLayer, DelayLine, Rate, TensorType, Timing


class Window(BaseLayer, frozen=True):
    """A sliding window: after every `hop` vectors, it gives the latest `size` of them, the oldest first.

    The output has a new first axis, for time. The vectors before a reset are taken as zero, so the first
    windows are partly empty if `size` is more than `hop`.

    Parameters
    ----------
    size : int
        The vectors in a window.
    hop : int, default 1
        The vectors from one window to the next.
    """

    timing: ClassVar[Timing] = "resampling"

    size: int
    hop: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(
            size=whole("size", self.size, 1, MAX_ELEMENTS), hop=whole("hop", self.hop, 1, MAX_ELEMENTS)
        )

    def output_type(self, *operands: TensorType) -> TensorType:
        (operand,) = operands
        check_elements(self.size * operand.size)
        if len(operand.shape) == MAX_AXES:
            raise HwnnError(f"a window adds an axis, but its input has {MAX_AXES} already; use fewer")
        return TensorType((self.size, *operand.shape), operand.formats * self.size)

    @property
    def rate(self) -> Rate:
        return Rate(self.hop, 1)

    def state(self, index: int, layer_count: int) -> tuple[DelayLine, ...]:
        return (DelayLine(index, self.memory_depth),) if self.memory_depth else ()

    @property
    def memory_depth(self) -> int:
        return max(self.size - self.hop, 0)


class Repeat(BaseLayer, frozen=True):
    """A zero-order hold: it gives each vector several `times`, so that later layers take so many steps on it.

    A network gives at most one answer per vector. So a later `Window` must have a multiple of `times` as
    its hop.

    Parameters
    ----------
    times : int
        From 1 to 4,096.
    """

    timing: ClassVar[Timing] = "resampling"

    times: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(times=whole("times", self.times, 1, MAX_REPEATS))

    def output_type(self, *operands: TensorType) -> TensorType:
        return operands[0]

    @property
    def rate(self) -> Rate:
        return Rate(1, self.times)
