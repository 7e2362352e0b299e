"""Giving an imported network the ports that the user asked for, and checking it again in that form."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from hwnn.convert.agreement import Agreement
from hwnn.data import DataTable, Field, note
from hwnn.errors import HwnnError
from hwnn.model.encoding import with_audio_of
from hwnn.spec import Network
from hwnn.train.finishing import combinational_cells, over_budget_error
from hwnn.train.raw_numbers import Wires, with_input_shape, with_scores

# A network that is past its limit already may disagree by this much more.
_SPARE_LOSS = 0.002


def with_wires(
    network: Network,
    agreement: Agreement,
    wires: Wires,
    table: DataTable,
    fields: Sequence[Field],
    compare: Callable[[Network], Agreement],
    limit: float,
    max_cells: int | None,
) -> tuple[Network, Agreement]:
    """Return the network with these `wires`, and its agreement with the source model as `compare` finds it.

    The loss stays within the `limit` if it met that, and the size within `max_cells`. Without such a budget,
    whole-number signals and images are raw by default.
    """
    network = with_audio_of(network, table)
    is_default = wires.input_format is None and max_cells is None and _is_whole_signal(network, table, fields)
    if not (is_default or wires.are_changed):
        return network, agreement
    allowed = limit if agreement.loss <= limit else agreement.loss + _SPARE_LOSS
    compared = cache(compare)

    def accepts(candidate: Network) -> bool:
        found = compared(candidate)
        loses_class = found.class_limit is not None and agreement.class_limit is None
        return found.loss <= allowed and not loses_class

    if is_default or wires.is_raw:
        network = with_input_shape(network, table)
    try:
        network = Wires("auto" if is_default else wires.input_format).apply(network, fields, accepts)
    except HwnnError:
        if not is_default:
            raise
        note("No scaling in the core keeps the model's answers, so the sender must scale the inputs.")
    agreement = compared(network)
    if is_default or wires.is_raw:  # Pixels that had scales of their own are alike now.
        network = with_input_shape(network, table)
    if wires.scores:
        network = with_scores(network)
    if max_cells is not None:
        cells = combinational_cells(network)
        if cells > max_cells:
            raise over_budget_error(cells, max_cells)
    return network, agreement


def _is_whole_signal(network: Network, table: DataTable, fields: Sequence[Field]) -> bool:
    if network.input_shape is None and len(table.sample_shape) < 2:
        return False
    return all(np.array_equal(numbers, np.rint(numbers)) for numbers in map(Field.numbers, fields))
