"""The address-event representation: a vector on a stream, as its non-zero elements and an end marker."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from hwnn.spec.formats import Format, common_format
from hwnn.spec.structure import TensorType


@dataclass(frozen=True)
class Events:
    """The layout of a `tensor` as address-events. Each vector is one time step.

    From its lowest bit, a beat has an address, a value and an `end` bit. There is a beat for each element
    that is not zero, and then the end-of-step marker, whose `end` is set and whose other bits mean nothing.
    A core takes a step's events in any order, each address at most once, and gives them by rising address.
    """

    tensor: TensorType
    # As for `Beats`: a beat has one element, in no slot.
    elements: ClassVar[int] = 1
    slot: ClassVar[None] = None

    @property
    def formats(self) -> tuple[Format, ...]:
        return self.tensor.formats

    @cached_property
    def axis_bits(self) -> tuple[int, ...]:
        """The bits of the index along each axis. An address joins them, with the last axis lowest."""
        return tuple((extent - 1).bit_length() for extent in self.tensor.shape)

    @cached_property
    def axis_offsets(self) -> tuple[int, ...]:
        """The lowest bit of the index along each axis."""
        return tuple(accumulate(reversed(self.axis_bits[1:]), initial=0))[::-1]

    @property
    def axis_names(self) -> tuple[str, ...]:
        """What the index along each axis is, in words."""
        shape = self.tensor.shape
        if len(shape) == 1:
            return ("the element",)
        if len(shape) == 3:
            return "the row, y", "the column, x", "the channel" + (" or polarity" if shape[2] == 2 else "")
        return tuple(f"the index along axis {axis}" for axis in range(len(shape)))

    @property
    def address_bits(self) -> int:
        return sum(self.axis_bits)

    @cached_property
    def addresses(self) -> NDArray[np.int64]:
        """The address of each element. In a flat vector, it is the element's index."""
        indices = np.indices(self.tensor.shape).reshape(len(self.tensor.shape), -1)
        return np.asarray(np.left_shift(1, self.axis_offsets) @ indices, np.int64)

    @cached_property
    def value_format(self) -> Format:
        """The format of every value: the narrowest that holds all elements."""
        return common_format(self.formats)

    @cached_property
    def value_shifts(self) -> NDArray[np.int64]:
        """For each element, the left shift from its own code to that of an event's value."""
        return np.array([self.value_format.fraction_bits - each.fraction_bits for each in self.formats])

    @property
    def value_bits(self) -> int:
        """The bits of a value. A spike has none, as its code can only be 1."""
        fmt = self.value_format
        return 0 if (fmt.min_code, fmt.max_code) == (0, 1) else fmt.width

    @property
    def width(self) -> int:
        """The number of bits per beat. The highest is `end`."""
        return self.address_bits + self.value_bits + 1

    @property
    def count(self) -> int:
        """The most beats per vector."""
        return self.tensor.size + 1
