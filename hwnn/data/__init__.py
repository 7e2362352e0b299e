"""Tables as people keep them, and the built-in data sets."""

from hwnn.data.cells import number_name
from hwnn.data.notes import collect_notes, note
from hwnn.data.sources import Data, digits, read
from hwnn.data.table import Field, Table
from hwnn.data.times import Times, find_times, holds_dates

__all__ = [
    "Data",
    "Field",
    "Table",
    "Times",
    "collect_notes",
    "digits",
    "find_times",
    "holds_dates",
    "note",
    "number_name",
    "read",
]
