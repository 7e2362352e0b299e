"""What the formats cost: the score with fewer bits, and the values that do not fit."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from matplotlib.ticker import MaxNLocator
from msgspec.structs import replace

from hwnn.errors import HwnnError
from hwnn.model import Model, to_codes, to_values
from hwnn.report.page.accuracy import Codes, ScoredRows
from hwnn.report.page.network import kind, synapses
from hwnn.report.page.parts import Grid, Picture, Section, card
from hwnn.report.plots import COLOURS, DASHES, GREY, MARKERS, legend_below, percent
from hwnn.spec import Dense, Distance, Format, Layer, Network, Neurons, Step, code_limits
from hwnn.spec.formats import format_summary
from hwnn.verify.verdict import counted

_WIDTHS = 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24


def sweep(trial: ScoredRows) -> dict[str, dict[int, float]]:
    """The score by bits, for each kind of number that has any to lose. Its own width comes last."""
    network, formats = trial.network, trial.network.input_formats
    weights = {
        index: Format.narrowest(np.unique(held.weight_codes) * held.weight_q.step)
        for index, layer in enumerate(network.layers)
        if (held := synapses(layer))
    }
    between = {
        index: layer.output_formats
        for index, layer in enumerate(network.layers[:-1])
        if isinstance(layer, Neurons) and not isinstance(layer.activation, Step)
    }

    def with_weights(bits: int) -> tuple[Network, Codes]:
        def rounded(index: int, stored: Format) -> object:
            values = getattr(network.layers[index], "weights", ())
            return to_values(to_codes(values, [stored], "convergent"), [stored])

        changes = {index: rounded(index, _narrowed(each, bits)) for index, each in weights.items()}
        return _changed(network, "weights", changes), trial.inputs

    def with_inputs(bits: int) -> tuple[Network, Codes]:
        coarse = [_narrowed(each, bits) for each in formats]
        kept = to_values(to_codes(to_values(trial.inputs, formats), coarse), coarse)
        return network, to_codes(kept, formats)

    def with_values(bits: int) -> tuple[Network, Codes]:
        changes = {index: [_narrowed(each, bits) for each in stored] for index, stored in between.items()}
        return _changed(network, "output_format", dict(changes)), trial.inputs

    kinds: list[tuple[str, list[Format], Callable[[int], tuple[Network, Codes]]]] = [
        ("weights", list(weights.values()), with_weights),
        ("inputs", list(formats), with_inputs),
        ("neurons' outputs", [each for stored in between.values() for each in stored], with_values),
    ]
    curves = {}
    for name, stored, narrow in kinds:
        own, scores = max((each.width for each in stored), default=0), {}
        # One signed bit holds no positive number.
        for bits in (each for each in _WIDTHS if any(one.signed for one in stored) < each < own):
            with suppress(HwnnError):  # A later layer may not take so coarse a format.
                scores[bits] = trial.score(trial.meaning.answers(*narrow(bits)))
        if scores:
            curves[name] = scores | {own: trial.score(trial.answers)}
    return curves


def widths_section(trial: ScoredRows) -> Section | None:
    if not (curves := sweep(trial)):
        return None
    figure, axes = card(3.3)
    for (name, scores), colour, dashes, marker in zip(curves.items(), COLOURS, DASHES, MARKERS, strict=False):
        axes.plot(list(scores), list(scores.values()), color=colour, ls=dashes, marker=marker, label=name)
    axes.axhline(trial.score(trial.answers), color=GREY, linewidth=1, zorder=1, label="as it is")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Bits, at most", ylabel=trial.measure)
    axes.grid(alpha=0.3)
    if trial.chooses:
        percent(axes.yaxis)
    elif (least := min(min(each.values()) for each in curves.values())) > 0 and axes.get_ylim()[
        1
    ] > 20 * least:
        axes.set_yscale("log")
        axes.yaxis.set(major_formatter="{x:g}", minor_formatter="")
    legend_below(figure, 2)
    text = (
        f"The exact model on {counted(len(trial.inputs), 'row')} of those above, with the lowest bits of one "
        "kind of number rounded away. Nothing is trained again, so training for a width usually "
        "does better."
    )
    rows = [
        [str(bits), *(trial.written(each[bits]) if bits in each else "" for each in curves.values())]
        for bits in sorted(set().union(*curves.values()))
    ]
    grid = Grid(["Bits", *map(str.capitalize, curves)], rows)
    return Section("Bit width", text, [Picture.of(figure, f"{trial.measure} against bit width")], [grid])


def saturation_section(trial: ScoredRows) -> Section:
    network = trial.network
    codes = [trial.inputs.astype(np.int64), *Model(network).trace(trial.inputs)]
    rows = [_usage("inputs", codes[0], network.input_formats, int(trial.clamped.sum()))]
    for index, layer in enumerate(network.layers):
        if synapses(layer):
            beyond = _beyond(layer, network.formats[index], codes[index], codes[index + 1])
            place = f"{index}: {kind(layer)}" + ", wraps" * (getattr(layer, "overflow", "") == "wrap")
            stored = network.formats[index + 1][: len(getattr(layer, "weights", ()))]
            rows.append(_usage(place, codes[index + 1][:, : len(stored)], stored, beyond))
    text = (
        f"How many values fell outside their formats, on {counted(len(trial.inputs), 'row')}. "
        "A format whose range is little used has bits to spare."
    )
    head = ["Layer", "Saturated", "Format", "Its range", "Values seen", "Range used"]
    return Section("Saturation", text, grids=[Grid(head, rows)])


def _beyond(layer: Layer, formats: tuple[Format, ...], inputs: Codes, outputs: Codes) -> int | None:
    """How many outputs would differ with more room. A layer that loops does not show its steps."""
    if not isinstance(layer, Dense | Distance):
        return None
    if isinstance(layer.activation, Step):
        return 0
    try:
        wider = [Format(True, each.integer_bits + 2, each.fraction_bits) for each in layer.output_formats]
        other = replace(layer, output_format=tuple(map(str, wider)), overflow="clamp")
    except HwnnError:  # No format is wider, but clamping and wrapping differ only outside the range.
        other = replace(layer, overflow="wrap" if layer.overflow == "clamp" else "clamp")
    probe = Network("probe", len(formats), tuple(map(str, formats)), (other,))
    return int(np.count_nonzero(Model(probe)(inputs) != outputs))


def _usage(place: str, codes: Codes, formats: tuple[Format, ...], beyond: int | None) -> list[str | float]:
    limits = code_limits(formats)
    seen = np.array([codes.min(axis=0), codes.max(axis=0)])
    held, found = (to_values(each, formats) for each in (limits, seen))
    counts = "not counted" if beyond is None else f"{beyond:,} of {codes.size:,}"
    counts += f" ({100 * beyond / codes.size:.3g}%)" if beyond else ""
    spans = [f"{each.min():.6g} to {each.max():.6g}" for each in (held, found)]
    return [place, counts, format_summary(formats), *spans, float(np.ptp(found) / np.ptp(held))]


def _narrowed(stored: Format, bits: int) -> Format:
    return Format(stored.signed, stored.integer_bits, min(stored.width, bits) - stored.integer_bits)


def _changed(network: Network, key: str, values: dict[int, object]) -> Network:
    layers = [
        replace(layer, **{key: values[index]}) if index in values else layer
        for index, layer in enumerate(network.layers)
    ]
    return replace(network, layers=tuple(layers), learning=None)
