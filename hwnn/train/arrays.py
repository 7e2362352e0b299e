"""The types of array that training, importing and on-chip learning share, and one-hot encoding."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
# Float networks compute in single precision. Raw data and scores are in double.
Floats = NDArray[np.float32]
Reals = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
# Indices of rows in a table.
Rows = Indices


def one_hot(numbers: ArrayLike, count: int) -> NDArray[np.int8]:
    """Return a row of `count` bits for each of `numbers`, with a 1 at that index if it is in range."""
    return np.asarray(np.reshape(numbers, (-1, 1)) == np.arange(count), np.int8)
