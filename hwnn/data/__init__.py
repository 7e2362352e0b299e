"""Tables as people keep them, and the built-in data sets."""

from hwnn.data.builtin import digits
from hwnn.data.cells import number_name
from hwnn.data.sources import Data, read
from hwnn.data.table import Field, Table

__all__ = ["Data", "Field", "Table", "digits", "number_name", "read"]
