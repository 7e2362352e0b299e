"""Giving an imported network the ports that the user asked for, and checking it again in that form."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import cycle

import numpy as np

from hwnn.convert.agreement import Agreement
from hwnn.convert.calibration import Samples
from hwnn.data import DataTable, note
from hwnn.errors import HwnnError
from hwnn.hdl.engine.operations import needs_engine
from hwnn.limits import MAX_FORMAT_BITS
from hwnn.model.encoding import with_audio_of
from hwnn.spec import Column, Format, Network
from hwnn.train.arrays import Reals
from hwnn.train.finishing import combinational_cells, over_budget_error
from hwnn.train.raw_numbers import Wires, with_input_shape, with_scores
from hwnn.train.scaling import InputRange, Scaling, extents

# A network that is past its limit already may disagree by this much more.
_SPARE_LOSS = 0.002


def on_the_wires(rows: Reals, wires: Wires) -> Reals:
    """Return synthetic `rows` rounded to the steps of the formats that the user gave, if any."""
    if not isinstance(wires.input_format, tuple):
        return rows
    steps = np.resize([fmt.step for fmt in wires.input_format], rows.shape[1])
    return np.asarray(np.rint(rows / steps) * steps)


def within_formats(samples: Samples, wires: Wires, table: DataTable) -> Samples:
    """Return `samples` whose input range leaves out what the wires cannot carry, so that none is checked."""
    dataset = samples.dataset
    formats = wires.input_format if isinstance(wires.input_format, tuple) else None
    is_raw_signal = wires.input_format != "scaled" and len(table.sample_shape) > 1
    if not (formats or is_raw_signal):
        return samples
    if not formats and table.matrix is not None and table.matrix.dtype.kind in "iu":
        bits = min(8 * table.matrix.itemsize, MAX_FORMAT_BITS)
        formats = (Format(table.matrix.dtype.kind == "i" or bits == MAX_FORMAT_BITS, bits, 0),)
    _, are_whole = extents(dataset.fields, samples.rows)
    spans = []
    for span, is_whole, fmt in zip(dataset.scaling.spans, are_whole, cycle(formats or [None])):
        low = max(span.low, fmt.min_code * fmt.step) if fmt else span.low
        high = min(span.high, fmt.max_code * fmt.step) if fmt else span.high
        takes_integers = is_whole and fmt.step >= 1 if fmt else are_whole.all()
        if low < high and (span.whole or takes_integers):
            span = InputRange(float(math.ceil(low)), float(math.floor(high)), True, span.integer_bits)
        elif low < high:
            span = replace(span, low=low, high=high)
        spans.append(span)
    if spans == dataset.scaling.spans:
        return samples
    columns = [Column(field.name) for field in dataset.fields]
    scaling = Scaling(columns, dataset.fields, dataset.training, spans)
    return replace(samples, dataset=replace(dataset, scaling=scaling))


def with_wires(
    network: Network,
    agreement: Agreement,
    wires: Wires,
    table: DataTable,
    samples: Samples,
    compare: Callable[[Network], Agreement],
    limit: float,
    max_cells: int | None,
) -> tuple[Network, Agreement]:
    """Return the network with these `wires`, and its agreement with the source model as `compare` finds it.

    The loss stays within the `limit` if it met that, and the size within `max_cells`. Without such a budget,
    whole-number signals and images are raw by default.
    """
    network = with_audio_of(network, table)
    fields = samples.dataset.fields
    spans = samples.dataset.scaling.spans
    is_default = wires.input_format is None and max_cells is None and _is_whole_signal(network, table, spans)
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
    had_engine = needs_engine(network)
    try:
        network = Wires("auto" if is_default else wires.input_format).apply(
            network, fields, accepts, spans=spans
        )
    except HwnnError:
        if not is_default:
            raise
        note("No scaling in the core keeps the model's answers, so the sender must scale the inputs.")
    if is_default and needs_engine(network) and not had_engine:
        note("That layer makes a folded core larger and slower; --input-format scaled leaves it out.")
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


def _is_whole_signal(network: Network, table: DataTable, spans: Sequence[InputRange]) -> bool:
    if network.input_shape is None and len(table.sample_shape) < 2:
        return False
    return all(span.whole for span in spans)
