"""The data sets that come with hwnn."""

from importlib import resources

import numpy as np
from numpy.typing import NDArray


def digits() -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """1,797 handwritten digits as `(x, y)`: rows of 8 x 8 pixels from 0 to 16, and the digit in each.

    By E. Alpaydin and C. Kaynak, under CC BY 4.0. digits.txt beside this file has the full credit.
    """
    with (resources.files("hwnn.data") / "digits.npz").open("rb") as file, np.load(file) as arrays:
        return arrays["x"], arrays["y"]
