"""The sections on quantisation: the score with fewer bits, and the values that saturate."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np
from matplotlib.ticker import MaxNLocator
from msgspec.structs import replace

from hwnn._util.text import counted
from hwnn.errors import HwnnError
from hwnn.limits import MAX_FRAME_VECTORS
from hwnn.model import Model, to_codes, to_values
from hwnn.model.layers import layer_model
from hwnn.model.recordings import takes_recordings
from hwnn.model.spiking import LifModel
from hwnn.report.page.accuracy import Codes, ScoredRows
from hwnn.report.page.network import kind
from hwnn.report.page.parts import Grid, Picture, Section, card
from hwnn.report.plots import COLOURS, DASHES, GREY, MARKERS, legend_below, percent
from hwnn.spec import Format, Lif, Linear, Network, Scale, Step, code_limits
from hwnn.spec.formats import format_summary, name_formats

_WIDTHS = 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24
# Errors that span a greater ratio go on a logarithmic axis.
_MAX_LINEAR_RATIO = 20
# The values of all steps and layers of a spiking network that are traced.
_MAX_SPIKING_VALUES = 2**24


def sweep(scored: ScoredRows) -> dict[str, dict[int, float]]:
    """Post-training quantisation: the score at each bit width, for weights, inputs and hidden outputs.

    A kind of number with no bits to lose is left out. The network's own width comes last.
    """
    network = scored.network
    # Spikes and their counts have no low bits to round away.
    input_formats = () if takes_recordings(network) else network.frame_formats
    weight_formats = {}
    hidden_formats = {}
    for index, layer in enumerate(network.layers):
        # A channel's one gain costs little, and belongs to the format of its output.
        if "weights" in layer.parameters and not isinstance(layer, Scale):
            weight_formats[index] = Format.narrowest(np.unique(layer.parameters["weights"].values))
        stage = layer.output_stage
        is_hidden = index < len(network.layers) - 1
        if is_hidden and stage and not isinstance(stage.activation, Step) and not _gives_sums(network, index):
            hidden_formats[index] = stage.formats

    def with_weights(bits: int) -> tuple[Network, Codes]:
        changes = {}
        for index, stored in weight_formats.items():
            coarse = [_narrowed(stored, bits)]
            weights = network.layers[index].parameters["weights"].values
            changes[index] = to_values(to_codes(weights, coarse, "convergent"), coarse)
        return _changed(network, "weights", changes), scored.inputs

    def with_inputs(bits: int) -> tuple[Network, Codes]:
        coarse = [_narrowed(stored, bits) for stored in input_formats]
        rounded = to_values(to_codes(to_values(scored.inputs, input_formats), coarse), coarse)
        return network, to_codes(rounded, input_formats)

    def with_outputs(bits: int) -> tuple[Network, Codes]:
        changes = {
            index: name_formats([_narrowed(stored, bits) for stored in formats])
            for index, formats in hidden_formats.items()
        }
        return _changed(network, "output_format", changes), scored.inputs

    kinds: list[tuple[str, list[Format], Callable[[int], tuple[Network, Codes]]]] = [
        ("weights", list(weight_formats.values()), with_weights),
        ("inputs", list(input_formats), with_inputs),
        (
            "neurons' outputs",
            [stored for formats in hidden_formats.values() for stored in formats],
            with_outputs,
        ),
    ]
    curves = {}
    for name, formats, narrow in kinds:
        own_width = max((stored.width for stored in formats), default=0)
        # One signed bit holds no positive number.
        min_width = 2 if any(stored.signed for stored in formats) else 1
        scores = {}
        for bits in _WIDTHS:
            if min_width <= bits < own_width:
                with suppress(HwnnError):  # A later layer may not take so coarse a format.
                    scores[bits] = scored.score(scored.decoder.answers(*narrow(bits), scored.starts))
        if scores:
            curves[name] = scores | {own_width: scored.score(scored.answers)}
    return curves


def _gives_sums(network: Network, index: int) -> bool:
    """Whether a layer only passes its sums to a `Scale` or a `Lif`, which then gives the neurons' outputs."""
    stage = network.layers[index].output_stage
    is_scaled = all(isinstance(network.layers[reader], Scale | Lif) for reader in network.readers(index + 1))
    return is_scaled and stage is not None and stage.activation == Linear()


def _narrowed(stored: Format, bits: int) -> Format:
    """The same range in at most so many `bits`."""
    return Format(stored.signed, stored.integer_bits, min(stored.width, bits) - stored.integer_bits)


def _changed(network: Network, key: str, values: Mapping[int, object]) -> Network:
    """A copy with new `values`, by layer, for the field `key`."""
    layers = [
        replace(layer, **{key: values[index]}) if index in values else layer
        for index, layer in enumerate(network.layers)
    ]
    return replace(network, layers=tuple(layers), learning=None)


def widths_section(scored: ScoredRows) -> Section | None:
    """The `sweep` as a plot and a table, or None if it is empty."""
    curves = sweep(scored)
    if not curves:
        return None
    figure, axes = card(3.3)
    for (name, scores), colour, dashes, marker in zip(curves.items(), COLOURS, DASHES, MARKERS, strict=False):
        axes.plot(list(scores), list(scores.values()), color=colour, ls=dashes, marker=marker, label=name)
    axes.axhline(scored.score(scored.answers), color=GREY, linewidth=1, zorder=1, label="as it is")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Bits, at most", ylabel=scored.metric)
    axes.grid(alpha=0.3)
    lowest = min(min(scores.values()) for scores in curves.values())
    if scored.is_discrete:
        percent(axes.yaxis)
    elif lowest > 0 and axes.get_ylim()[1] > _MAX_LINEAR_RATIO * lowest:
        axes.set_yscale("log")
        axes.yaxis.set(major_formatter="{x:g}", minor_formatter="")
    legend_below(figure, 2)
    text = (
        f"The exact model on {counted(len(scored.inputs), 'row')} of those above, with the lowest bits of "
        "one kind of number rounded away. Nothing is trained again, so training for a width usually "
        "does better."
    )
    rows = []
    for bits in sorted(set().union(*curves.values())):
        cells = [scored.format_score(scores[bits]) if bits in scores else "" for scores in curves.values()]
        rows.append([str(bits), *cells])
    grid = Grid(["Bits", *map(str.capitalize, curves)], rows)
    return Section("Bit width", text, [Picture.of(figure, f"{scored.metric} against bit width")], [grid])


def saturation_section(scored: ScoredRows) -> Section:
    """For the inputs, neurons and potentials, how many values overflow and how much range is used."""
    network = scored.network
    # A repeat multiplies the vectors, so there may be room for only the first frames.
    room = max(len(scored.inputs) * network.hop, MAX_FRAME_VECTORS)
    frames = scored.inputs[: room // max(network.vector_counts)]
    if network.is_spiking:
        # Only a read-out can restart a trace, so without one it ends with the first recording.
        stops = scored.starts[1:2] if network.memory_depth else ()
        frames = frames[: min([*stops, max(_MAX_SPIKING_VALUES // network.values_per_answer, 1)])]
    model = Model(network)
    codes = [frames.reshape(-1, network.inputs).astype(np.int64), *model.trace_vectors(frames)]
    rows = [_range_row("inputs", codes[0], network.input_formats, int(scored.clamped[: len(frames)].sum()))]
    for index, layer in enumerate(network.layers):
        stage = layer.output_stage
        neurons = model.layers[index]
        if isinstance(layer, Lif) and isinstance(neurons, LifModel):
            stored = layer.potential_q
            potentials = neurons.potentials(codes[index], network.periods[index]).reshape(-1, 1) / stored.step
            at_limits = np.count_nonzero(
                np.isin(potentials, [stored.min_code or stored.max_code, stored.max_code])
            )
            rows.append(
                _range_row(
                    f"{index}: lif, potentials", potentials.astype(np.int64), (stored,), int(at_limits)
                )
            )
        if not stage and not layer.parameters:
            continue
        title = f"{index}: {kind(layer)}"
        if stage and stage.overflow == "wrap":
            title += ", wraps"
        overflows = _count_overflows(network, index, codes)
        formats = network.formats[index + 1]
        if stage and layer.timing == "iterative":  # Only the state, and not any flag or energy after it.
            formats = stage.formats
        rows.append(_range_row(title, codes[index + 1][:, : len(formats)], formats, overflows))
    noun = "step" if takes_recordings(network) else "row"
    text = (
        f"How many values fell outside their formats, on {counted(len(codes[0]), noun)}. "
        "A format whose range is little used has bits to spare."
    )
    if any(isinstance(layer, Lif) for layer in network.layers):
        text += " A potential counts if it is at its limit."
    head = ["Layer", "Saturated", "Format", "Its range", "Values seen", "Range used"]
    return Section("Saturation", text, grids=[Grid(head, rows)])


def _count_overflows(network: Network, index: int, codes: list[Codes]) -> int | None:
    """How many of a layer's `codes` would differ in a wider format. An iterative layer hides its steps."""
    layer = network.layers[index]
    stage = layer.output_stage
    if not stage or layer.timing != "combinational":
        return None
    if isinstance(stage.activation, Step):
        return 0
    try:
        wider = [Format(True, stored.integer_bits + 2, stored.fraction_bits) for stored in stage.formats]
        other = replace(layer, output_format=name_formats(wider), overflow="clamp")
    except HwnnError:  # No format is wider, but clamping and wrapping differ only outside the range.
        other = replace(layer, overflow="wrap" if stage.overflow == "clamp" else "clamp")
    operands = np.hstack([codes[source] for source in network.sources[index]])
    outputs = layer_model(other, network, index)(operands.T).T
    return int(np.count_nonzero(outputs != codes[index + 1]))


def _range_row(
    title: str, codes: Codes, formats: tuple[Format, ...], overflows: int | None
) -> list[str | float]:
    limits = to_values(code_limits(formats), formats)
    seen = to_values(np.array([codes.min(axis=0), codes.max(axis=0)]), formats)
    counts = "not counted" if overflows is None else f"{overflows:,} of {codes.size:,}"
    if overflows:
        counts += f" ({100 * overflows / codes.size:.3g}%)"
    ranges = [f"{values.min():.6g} to {values.max():.6g}" for values in (limits, seen)]
    return [title, counts, format_summary(formats), *ranges, float(np.ptp(seen) / np.ptp(limits))]
