"""`import_nir`: the steps from a NIR graph and the user's options to a checked network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from hwnn.convert.nir.comparison import GraphComparison, input_codes
from hwnn.convert.nir.file import read_description
from hwnn.convert.nir.graph import Keys, NirGraph, flat_graph, with_flat_outputs, with_input_scale
from hwnn.convert.nir.nodes import SNNTORCH_DT, check_time_step, text
from hwnn.convert.nir.recordings import (
    Batch,
    GraphData,
    graph_data,
    network_shape,
    shuffled_batches,
    step_size,
    synthetic_batches,
)
from hwnn.convert.nir.search import FormatSearch, GraphInputs
from hwnn.convert.nir.sensor import with_sensor_size
from hwnn.convert.result import ImportResult
from hwnn.convert.task import class_indices, class_names
from hwnn.data import Data, DataTable, Field, note, read
from hwnn.data.events import with_expected_events
from hwnn.data.recordings import checked_bin
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_FORMAT_BITS, MAX_RECORDING_VALUES, MAX_SPIKING_STEPS
from hwnn.model import Model
from hwnn.spec import Format, Lif, Network, Readout, Repeat, Winner
from hwnn.spec.base import check_choice, flag, whole
from hwnn.spec.network import prepended
from hwnn.spec.spiking import SPIKE
from hwnn.train.arrays import Reals
from hwnn.train.columns import LabelChoice

# With fewer recordings, classes may agree by chance, so every spike is compared.
_MIN_CLASSIFIED = 100
# A check takes at most about this many updates of an input or a neuron, if that leaves enough recordings.
_MAX_UPDATES = 12 * 10**8
# It keeps at most about this many of the graph's output values.
_MAX_OUTPUT_VALUES = 2**26
_TIE_SHARE = 0.01
_MAX_ROWS = 2000
_SYNTHETIC_STEPS = 256
# How far potentials may exceed the reference's: if few recordings show that, and if they never restart.
_RECORDING_MARGIN = 8
_STREAM_MARGIN = 256
# A classifier must beat the commonest class by this share of the recordings.
_MIN_GAIN = 0.1
_USUAL_STEPS = (
    "snnTorch writes graphs for 1e-4; for IF nodes from Sinabs, give a frame's length, such as 1e-3"
)
_ADVICE = "check --dt, --bin, --reset and --input-scale"


@dataclass(frozen=True, eq=False, kw_only=True)
class NirOptions:
    """The options of `import_model` that a NIR graph takes.

    A `max_loss` of None sets no limit. If it `is_default_loss`, a few near ties may change class beyond it.
    """

    name: str
    dt: float | None
    reset: str | None
    reset_delay: bool
    bin: float | None
    sensor_size: str | Sequence[int] | None
    steps: int | None
    bits: int | None
    task: str | None
    classes: Sequence[str] | None
    label: LabelChoice
    heads: Sequence[str] | None
    max_loss: float | None
    is_default_loss: bool
    input_scale: Reals
    input_range: Reals | None
    input_format: Any
    scores: bool


def import_nir(source: Any, data: Data | None, options: NirOptions, rng: np.random.Generator) -> ImportResult:
    """Import the graph in the file `source`, or a live one."""
    _check_options(options)
    place = source if isinstance(source, Path) else "the graph"
    with at(place):
        description = read_description(source)
        graph = _read_graph(description, options)
    given = None
    labels = None
    if data is not None:
        table = read(data, spikes=True)
        with at(table.source):
            table = _with_labels(with_expected_events(table, options.bin), options)
            given = graph_data(graph, table, options.bin, options.steps)
        labels = next(iter(given.table.labels), None)
        graph = given.graph
    classes = _classes(graph, labels, options)
    if classes:
        graph = with_flat_outputs(graph)
    steps = _steps(graph, given, options, classifies=bool(classes))
    truth = class_indices(labels, classes) if labels and classes else None

    inputs = _stated_inputs(options)
    if given is None:
        inputs = inputs or GraphInputs(SPIKE, is_fixed=True)
        batches = _synthetic(graph, steps, inputs, options, rng)
    else:
        batches = given.batches(_checked_rows(given, steps, rng), steps)
        inputs = inputs or _observed_inputs(given)
    with at(place):
        result = _quantised(graph, given, batches, inputs, options, rng, classifies=bool(classes))
        result = replace(result, network=_finished(result.network, graph, given, classes, steps, options))
    result = replace(result, warnings=(*_reset_warnings(graph, description, options), *result.warnings))
    return result if given is None or truth is None else _scored(result, given, truth, steps)


def _quantised(
    graph: NirGraph,
    given: GraphData | None,
    batches: list[Batch],
    inputs: GraphInputs,
    options: NirOptions,
    rng: np.random.Generator,
    *,
    classifies: bool,
) -> ImportResult:
    """The network that gives the graph's outputs in every step, with its agreement on `batches`."""
    rows = sum(map(len, batches))
    by_class = classifies and given is not None and rows >= _MIN_CLASSIFIED
    if classifies and not by_class and options.bits is None:
        note(
            f"With under {_MIN_CLASSIFIED} real recordings, formats must keep the spikes, not just the class."
        )
    margin = 1 if by_class else _RECORDING_MARGIN if classifies else _STREAM_MARGIN
    search = FormatSearch(graph, inputs, options.name, margin)

    more = shuffled_batches(graph, batches, rng) if given and not (by_class or given.are_held) else []
    tie_share = _TIE_SHARE if options.is_default_loss else 0
    comparison = GraphComparison(graph, [*batches, *more], by_class=by_class, tie_share=tie_share)
    if comparison.is_silent and classifies and given:
        raise HwnnError(f"its outputs are 0 throughout this data, so it gives no class; {_ADVICE}")
    if options.bits is None:
        best = search.narrowest(comparison, options.max_loss or 0, may_saturate=by_class)
    else:
        best = search.with_bits(comparison, options.bits)
    if inputs.holds_counts:
        fmt = best.network.input_formats[0]
        note(
            f"The inputs are {fmt}, so a count of over {fmt.max_code * fmt.step:g} event(s) at one input "
            "in a step is clamped; a wider --input-format, such as UQ8.0, keeps larger counts."
        )

    origin = "synthetic " if given is None else "training " if given.table.test_start else ""
    shuffled = f" and {sum(map(len, more)):,} more with the steps shuffled" if more else ""
    return ImportResult(
        best.network,
        rows,
        f"{origin}recording{'s' if rows > 1 else ''}{shuffled}",
        best.loss,
        tied_rows=comparison.forgiven_ties(best.differences),
        max_loss=options.max_loss,
        max_error=comparison.max_error(best.differences),
        spikes=comparison.spike_agreement(best.differences),
        warnings=tuple(_warnings(graph, comparison)),
    )


def _finished(
    network: Network,
    graph: NirGraph,
    given: GraphData | None,
    classes: tuple[str, ...] | None,
    steps: int,
    options: NirOptions,
) -> Network:
    """`network` with what lies outside the graph, and with notes on how to use it."""
    network = structs.replace(network, bin=options.bin)
    if graph.input_has_channels:
        note(f"The network takes its inputs with the channels last, as {list(network_shape(graph))}.")
    if len(network.tensors[-1].shape) > 1:
        note(f"The graph's outputs have their channels last, as {list(network.tensors[-1].shape)}.")
    if classes:
        network = _classifier(network, classes, steps, options.scores)
    elif any(isinstance(layer, Lif) and not np.min(layer.leak) for layer in network.layers):
        note(
            f"Some neurons have no leak; they saturate beyond {_STREAM_MARGIN} times the largest potential "
            f"that {steps:,} steps gave."
        )
    if given and given.are_held:
        network = structs.replace(network, layers=prepended(Repeat(steps), network.layers))
    return network


def _check_options(options: NirOptions) -> None:
    if options.reset is not None:
        check_choice("--reset", options.reset, ("zero", "subtract"))
    flag("--reset-delay", options.reset_delay)
    if options.bits is not None:
        whole("--bits", options.bits, 2, MAX_FORMAT_BITS)
    if options.steps is not None:
        whole("--steps", options.steps, 1, MAX_SPIKING_STEPS)
    if options.bin is not None:
        checked_bin(options.bin)
    if len(options.input_scale) > 1 or not options.input_scale.all():
        raise HwnnError("--input-scale must be one number for a NIR graph, and not 0; give one such as 1/255")
    stated = options.input_range
    if stated is not None and (len(stated) != 2 or stated[0] >= stated[1]):
        raise HwnnError("give --input-range as LOW:HIGH, rising, and once for all of a NIR graph's inputs")


def _metadata(description: Keys) -> Keys:
    metadata = description.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def _read_graph(description: Keys, options: NirOptions) -> NirGraph:
    """The graph with its time step and reset. A file that hwnn exported states its own."""
    stated = _metadata(description)
    own = stated.get("dt")
    if options.dt is None:
        hint = f"this one's metadata says {own:g}" if isinstance(own, float) else _USUAL_STEPS
        raise HwnnError(f"NIR is in continuous time; give the seconds in a time step with --dt ({hint})")
    reset = options.reset or text(stated.get("reset"))
    states_delay = not options.reset and text(stated.get("reset_delay")) in ("1", "True")
    if reset == "subtract" and not options.reset:
        when = ", a step late" if states_delay else ""
        note(f"The graph's metadata says that firing subtracts the threshold{when}.")
    graph = flat_graph(description, check_time_step(options.dt), reset == "subtract", options.heads)
    graph = replace(graph, delays_reset=options.reset_delay or states_delay)
    if isinstance(own, float) and not math.isclose(own, graph.dt, rel_tol=1e-3):
        note(f"The graph's metadata says that it was made for --dt {own:g}; with another, its spikes change.")
    if options.sensor_size is not None:
        graph = with_sensor_size(graph, options.sensor_size)
    (scale,) = options.input_scale
    return graph if scale == 1 else with_input_scale(graph, scale)


def _with_labels(table: DataTable, options: NirOptions) -> DataTable:
    """`table` with just the labels that a classifier is scored on, and with those apart from its inputs."""
    labels = table.labels
    if options.label is not None and options.label is not False:
        labels = table.label_fields(options.label)
        fields = tuple(field for field in table.fields if field not in labels)
        if not table.recordings and len(fields) < len(table.fields):
            table = replace(table, fields=fields, matrix=None, sample_shape=())
    if options.label is False or options.task == "values":
        labels = ()
    if len(labels) > 1:
        raise HwnnError(f"each recording has {len(labels)} labels; give just its class, or --no-label")
    return replace(table, labels=tuple(labels))


def _classes(graph: NirGraph, labels: Field | None, options: NirOptions) -> tuple[str, ...] | None:
    """The class of each output, or None if the network is to give the outputs in every step."""
    count = graph.output_size
    asks_for_classes = bool(options.classes or options.scores or options.steps)
    if options.task == "values":
        if asks_for_classes:
            raise HwnnError("--task values answers in every step; leave out --classes, --scores and --steps")
        return None
    is_labelled = labels is not None and count > 1 and not options.heads
    if options.task != "classes" and not asks_for_classes and not is_labelled:
        if count > 1:
            note("The network gives the outputs in every step; --task classes picks the largest sum instead.")
        return None
    if count < 2:
        raise HwnnError("a classifier needs an output per class, but the graph has one; give --task values")
    return class_names(count, [labels] if labels else [], options.classes)


def _steps(graph: NirGraph, given: GraphData | None, options: NirOptions, *, classifies: bool) -> int:
    """The steps of each recording of the check, which are also those of a classifier's answer."""
    most = min(MAX_SPIKING_STEPS, MAX_RECORDING_VALUES // math.prod(graph.input_shape))
    if given is None:
        if classifies and not options.steps:
            raise HwnnError(
                "a classifier answers once per recording; give its length with --steps, or --data"
            )
        delays = sum(
            int(node.parameters["delay"].max()) for node in graph.nodes.values() if node.kind == "Delay"
        )
        steps = options.steps or min(_SYNTHETIC_STEPS + delays, most)
    elif given.are_held:
        if not (classifies and options.steps):
            raise HwnnError(
                "each row of the data is one input; give --steps to hold it for so many time steps and then "
                "classify it, or give recordings as an array x of (recordings, steps, inputs...)"
            )
        note(f"Each row is the input for all {options.steps:,} steps; for another coding, give its spikes.")
        return options.steps
    else:
        longest = int(given.recordings.lengths.max())
        steps = options.steps or (longest if classifies else min(longest, most))
    if steps > most:
        raise HwnnError(
            f"a recording has {steps:,} steps, and an answer may take {most:,}; give fewer with --steps, "
            "or for events a longer --bin, in the unit of their t"
        )
    if given is not None:
        given.recordings.note_lengths(steps)
    return steps


def _checked_rows(given: GraphData, steps: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """The recordings on which formats are chosen: never the test's, and a sample if there are many."""
    return np.sort(rng.permutation(given.training_count)[: _most_rows(given.graph, steps)])


def _most_rows(graph: NirGraph, steps: int) -> int:
    by_time = max(_MAX_UPDATES // (steps * step_size(graph)), _MIN_CLASSIFIED)
    by_memory = max(_MAX_OUTPUT_VALUES // (steps * graph.output_size), 1)
    return min(by_time, by_memory, _MAX_ROWS)


def _stated_inputs(options: NirOptions) -> GraphInputs | None:
    if options.input_format is not None and options.input_format != "auto":
        with at("--input-format"):
            return GraphInputs(Format.parse(options.input_format), is_fixed=True)
    return (
        None if options.input_range is None else GraphInputs(_covering(*options.input_range), is_fixed=False)
    )


def _covering(low: float, high: float) -> Format:
    """The widest format whose range is the least that holds these values."""
    if max(high, -low) >= 2.0**MAX_FORMAT_BITS:
        raise HwnnError(f"the inputs reach {max(high, -low):g}, which is too large; scale them down")
    integer_bits = max(math.frexp(max(high, -low))[1], -MAX_FORMAT_BITS) + int(low < 0)
    return Format(bool(low < 0), integer_bits, MAX_FORMAT_BITS - integer_bits)


def _observed_inputs(given: GraphData) -> GraphInputs:
    """The narrowest format that holds all training data exactly, if that is short, or else covers it."""
    values = given.recordings.distinct_values(range(given.training_count))
    covering = _covering(values.min(initial=0), values.max(initial=0))
    is_short = not (np.ldexp(values, 16 - covering.integer_bits) % 1).any()
    if not is_short:
        return GraphInputs(covering, is_fixed=False)
    is_whole = not (values % 1).any()
    exact = Format.narrowest([*values, int(is_whole)])
    return GraphInputs(exact, is_fixed=True, holds_counts=given.table.has_events)


def _synthetic(
    graph: NirGraph, steps: int, inputs: GraphInputs, options: NirOptions, rng: np.random.Generator
) -> list[Batch]:
    fmt = inputs.format
    if fmt == SPIKE:
        note("With no --data, inputs are taken to be spikes, 0 or 1; --input-range gives other values.")
    note(
        "Formats are chosen on random spike trains, which real ones may not resemble; give some with --data."
    )
    ends = fmt.min_code * fmt.step, fmt.max_code * fmt.step
    low, high = ends if options.input_range is None else np.clip(options.input_range, *ends)
    return synthetic_batches(graph, steps, low, high, fmt.step, rng)


def _classifier(network: Network, classes: tuple[str, ...], steps: int, scores: bool) -> Network:
    """`network` with a sum of its outputs over so many `steps`, and a winner."""
    fmt = network.output_formats[0]
    integer_bits = fmt.integer_bits + steps.bit_length()
    is_exact = integer_bits + fmt.fraction_bits <= MAX_FORMAT_BITS
    sums = None if is_exact else str(Format(fmt.signed, integer_bits, MAX_FORMAT_BITS - integer_bits))
    layers = *network.layers, Readout(steps, output_format=sums), Winner(scores=scores)
    return structs.replace(network, layers=layers, classes=classes)


def _is_from_snntorch(graph: NirGraph) -> bool:
    """snnTorch sets r so that a neuron gains just its input in a step of its own."""
    leaky = [node.parameters for node in graph.populations if "tau" in node.parameters]
    return bool(leaky) and all(np.allclose(each["r"] * SNNTORCH_DT, each["tau"], atol=0) for each in leaky)


def _reset_warnings(graph: NirGraph, description: Keys, options: NirOptions) -> list[str]:
    """Warn if the reset of a graph from snnTorch is a guess, and note any other that is not its default."""
    is_unstated = "reset" not in _metadata(description) and any(node.fires for node in graph.populations)
    if not (is_unstated and _is_from_snntorch(graph)) or graph.subtracts_late:
        return []
    default = "snnTorch's default neurons need --reset subtract --reset-delay"
    if options.reset or options.reset_delay:
        mechanism = "subtract" if graph.subtracts else "zero"
        note(f'The neurons have reset_mechanism="{mechanism}", reset_delay={graph.delays_reset}; {default}.')
        return []
    return [
        "This graph looks like snnTorch's, and the file does not say how its neurons reset. They were taken "
        f"to go to v_reset at once, so this may not be the network that you trained. {default}; for others, "
        "give their reset_mechanism as --reset, and --reset-delay unless they have reset_delay=False."
    ]


def _warnings(graph: NirGraph, comparison: GraphComparison) -> list[str]:
    warnings = []
    if comparison.is_silent:
        warnings.append(f"The graph's outputs are 0 throughout, so the agreement says little; {_ADVICE}.")
    if _is_from_snntorch(graph) and not math.isclose(graph.dt, SNNTORCH_DT, rel_tol=1e-3):
        warnings.append("Each r is tau / 1e-4, as when snnTorch writes a graph. Did you mean --dt 1e-4?")
    return warnings


def _scored(result: ImportResult, given: GraphData, truth: NDArray[np.intp], steps: int) -> ImportResult:
    """Add the accuracy of the finished network and of the graph, on test recordings if there are any."""
    start = given.table.test_start or 0
    labelled = start + np.flatnonzero(truth[start:] >= 0)
    if not len(labelled):
        return result
    count = min(_most_rows(given.graph, steps), len(labelled))
    rows = labelled[np.rint(np.linspace(0, len(labelled) - 1, count)).astype(np.intp)]
    network = result.network
    model = Model(network)
    answers = []
    expected = []
    for batch in given.batches(rows, steps):
        codes = input_codes(network, batch[:, : network.hop])
        answers.append(model(codes.reshape(len(batch), -1))[:, 0])
        expected.append(GraphComparison(given.graph, [batch]).classes)
    labels = truth[rows]
    source_accuracy = float((np.concatenate(expected) == labels).mean())
    baseline = float(np.bincount(labels).max() / len(labels))
    warnings = result.warnings
    if baseline < 1 - _MIN_GAIN and source_accuracy <= baseline + _MIN_GAIN:
        warnings += (
            f"The graph does little better on these labels than a constant answer; {_ADVICE}, "
            "and the order of the axes and classes.",
        )
    return replace(
        result,
        accuracy=float((np.concatenate(answers) == labels).mean()),
        source_accuracy=source_accuracy,
        baseline=baseline,
        scored_rows=f"{len(rows):,} {'test' if start else 'labelled'} recordings",
        warnings=warnings,
    )
