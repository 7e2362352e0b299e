"""Static allocation of feature maps in one memory, by liveness analysis.

An operation may write over a map that it is the last to read, as long as its writes trail its reads. So a
chain of layers needs little more memory than its largest map.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hwnn.hdl.engine.operations import Operation


class Allocation(NamedTuple):
    """The address of the first element of each tensor in `bases`, in a memory of `size` elements."""

    bases: dict[int, int]
    size: int


def allocate(operations: Sequence[Operation], alignment: int) -> Allocation:
    """Place each operation's map but the last, at multiples of `alignment`, in about the least memory."""
    if len(operations) == 1:
        return Allocation({}, 0)
    sizes = [_rounded_up(operation.output_size, alignment) for operation in operations[:-1]]
    # A row of the memory must not be written while it is read.
    leads = [_rounded_up(read_lead(operation), alignment) + alignment for operation in operations[:-1]]
    candidates = range(max(sizes), sum(sizes) + 1, alignment)

    def placed(size: int) -> dict[int, int] | None:
        return _first_fit(operations, sizes, leads, size)

    size = candidates[bisect_left(candidates, True, key=lambda size: placed(size) is not None)]
    bases = placed(size)
    assert bases is not None
    return Allocation(bases, size)


def read_lead(operation: Operation) -> int:
    """How far below its input an operation's output must start, to overwrite nothing that it still needs."""
    rows = operation.rows
    columns = operation.columns
    first_rows = np.maximum(np.arange(rows.outputs) * rows.stride - rows.before, 0)
    first_columns = np.maximum(np.arange(columns.outputs) * columns.stride - columns.before, 0)
    first_reads = np.add.outer(first_rows * columns.extent, first_columns).ravel() * operation.channels
    still_needed = np.minimum.accumulate(first_reads[::-1])[::-1]
    written = np.arange(1, len(first_reads) + 1) * operation.filters
    return int((written - still_needed).max())


def _first_fit(
    operations: Sequence[Operation], sizes: Sequence[int], leads: Sequence[int], total: int
) -> dict[int, int] | None:
    """Put each map at the highest address that suits it, or return None if `total` is too little."""
    bases: dict[int, int] = {}
    ends: dict[int, int] = {}
    for index, (operation, size, lead) in enumerate(zip(operations, sizes, leads, strict=False)):
        needed_later = {source for later in operations[index + 1 :] for source in later.sources}
        # Each map in use rules out the addresses between these two, exclusive.
        excluded = []
        for tensor, base in bases.items():
            if tensor in needed_later:
                excluded.append((base - size, ends[tensor]))
            elif tensor in operation.sources:
                excluded.append((base - min(lead, size), ends[tensor]))
        candidates = [total - size, *(low for low, _ in excluded)]
        free = [base for base in candidates if not any(low < base < high for low, high in excluded)]
        free = [base for base in free if 0 <= base <= total - size]
        if not free:
            return None
        bases[operation.target] = max(free)
        ends[operation.target] = max(free) + size
    return bases


def _rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
