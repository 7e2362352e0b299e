"""Another tool's model in, a fixed-point network out, checked against that model."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from hwnn.convert import options, tuning
from hwnn.convert import samples as sampling
from hwnn.convert.agreement import Agreement, Check, check_for
from hwnn.convert.assembly import Assembler
from hwnn.convert.bounds import find_bounds
from hwnn.convert.doubts import doubt_of_answers, doubt_of_ranges
from hwnn.convert.intervals import Interval
from hwnn.convert.preparing import find_fields, prepare
from hwnn.convert.pruning import without_dead_classes, without_dead_neurons
from hwnn.convert.result import ImportResult
from hwnn.convert.samples import Samples
from hwnn.convert.search import narrowest
from hwnn.convert.spans import refusing_fractions
from hwnn.convert.stages import Levels, Reals, Source, Stage
from hwnn.convert.task import Task, find_classes
from hwnn.data import Data, read
from hwnn.data.notes import collect_notes, note
from hwnn.errors import HwnnError, at, check_seed
from hwnn.model import Model, Prediction, encode_fields
from hwnn.outputs import StrPath, check_not_input
from hwnn.progress import step
from hwnn.spec import Network, save
from hwnn.train.labels import LabelChoice
from hwnn.train.options import checked_cells, checked_output, checked_task, listed
from hwnn.train.reporting import shape

log = logging.getLogger(__name__)

_SEARCH_STARTS = 1000


def import_model(
    model: Any,
    data: Data | None = None,
    *,
    input_scale: Any = 1,
    input_offset: Any = 0,
    input_range: Any = None,
    label: LabelChoice = None,
    task: str | None = None,
    classes: str | Sequence[Any] | None = None,
    activation: str | Sequence[str] | None = None,
    rows: str | None = None,
    head: str | Sequence[str] | None = None,
    max_loss: float | str | None = None,
    fine_tune: bool = False,
    max_cells: int | None = None,
    seed: int = 0,
    name: str | None = None,
    output: StrPath | None = None,
    force: bool = False,
) -> ImportResult:
    """Give `model` the narrowest formats that keep its answers on `data`. If it passes, save `output`.

    `model` is an ONNX file or ModelProto, a fitted scikit-learn estimator or pipeline, or matrices: files or
    arrays, each layer's weights and then its bias. Matrices need an `activation`, and if they are square,
    `rows` says whether they have one for each of the "neurons" or "inputs". `head` names the outputs of an
    ONNX model to keep, by default all that it computes.

    The model takes (value - `input_offset`) * `input_scale`. Without data, `input_range` gives the values'
    (low, high). Each of the three is for all inputs, or a list. `label` and `task` are as in `fit`, and
    `classes` names the outputs. `max_loss` is the disagreement allowed, 0.003 by default. `fine_tune` trains
    for narrower formats, and `max_cells` trains a new network of at most that size to imitate the model.
    Without `max_loss`, that fails only if it loses a class.
    """
    task = checked_task(task)
    limit = options.loss_limit(max_loss)
    names = None if classes is None else listed(classes)
    options.check_paths(model)
    _check_options(data, input_range, fine_tune, max_cells)
    check_seed(seed)
    check_not_input(output, *options.model_paths(model))
    name = checked_output(() if data is None else data, name, output, force)
    rng = np.random.default_rng(seed)

    with step("Importing"), threadpool_limits(1), collect_notes() as notes:
        table = None if data is None else read(data)
        source = options.read_source(model, activation, rows, head, len(table.fields) if table else None)
        sizes = source.inputs, *(len(each.bias) for each in source.stages if not each.elementwise)
        log.info("Read a %s model.", shape(sizes))
        scale = options.per_input("--input-scale", input_scale, source.inputs)
        offset = options.per_input("--input-offset", input_offset, source.inputs)
        if not scale.all():
            raise HwnnError("--input-scale is 0; give the factor from the data's units to the model's")
        stated = None if input_range is None else options.input_ranges(input_range, source.inputs)
        if table is None:
            assert stated is not None
            table = read(_made_up_table(source, stated, scale, offset, rng))
        with at(table.source):
            fields, labels = find_fields(table, source.inputs, source.outputs, source.names, label)
            job = Task(source, offset, scale, find_classes(source, labels, task, names))
            job, samples, warnings = prepare(job, table, fields, labels, stated, made_up=data is None)
        stages = job.stages
        check = check_for(job, stages, samples, limit, rng)
        cells = None
        if max_cells is not None:
            trained = tuning.imitation(stages, samples, name, int(max_cells), seed, rng)
            network = trained.network
            cells = trained.cells
            agreement = check.of_imitation(network) if max_loss is None else check.agreement(network)
        else:
            lossless = max_loss is None and _can_be_exact(stages, job)
            network, agreement = _rounded(job, samples, check, name, rng, lossless=lossless, tune=fine_tune)
        network = refusing_fractions(network, source, samples.problem.scaling.spans)
        result = _result(network, agreement, job, samples, warnings, labelled=bool(labels))
    has_limit = cells is None or max_loss is not None
    result = replace(result, max_loss=limit if has_limit else None, cells=cells, notes=tuple(notes))
    if output is not None and result.passed:
        save(network, output, force=force)
    return result


def _check_options(data: Any, input_range: Any, fine_tune: bool, max_cells: int | None) -> None:
    if data is None and input_range is None:
        raise HwnnError("formats depend on the inputs; give --data, or else --input-range such as 0:255")
    if max_cells is not None:
        checked_cells(max_cells)
        if fine_tune:
            raise HwnnError("--max-cells trains the best network of that size; leave out --fine-tune")


def _made_up_table(
    source: Source, stated: Interval, scale: Reals, offset: Reals, rng: np.random.Generator
) -> Reals:
    rows = sampling.made_up_rows(stated, sampling.CALIBRATION_ROWS + 2 * sampling.PROBE_ROWS, rng)
    if source.whole:
        return np.asarray(np.rint((rows - offset) * scale) / scale + offset).clip(*stated)
    return rows


def _can_be_exact(stages: Sequence[Stage], task: Task) -> bool:
    """Whether there are quantisers, and no float activation comes before one, or before the winner."""
    quantisers = [isinstance(stage.activation, Levels) for stage in stages[:-1]]
    if task.classes:
        return any(quantisers) and all(quantisers)
    return any(quantisers) and quantisers == sorted(quantisers, reverse=True)


def _rounded(
    task: Task,
    samples: Samples,
    check: Check,
    name: str,
    rng: np.random.Generator,
    *,
    lossless: bool,
    tune: bool,
) -> tuple[Network, Agreement]:
    """The source model's own layers, in the narrowest formats."""
    stages: Sequence[Stage] = task.stages
    if tune:
        tuning.check_tunable(stages)
    near = samples.interpolated(rng.choice(samples.rows, _SEARCH_STARTS // 2), rng)
    starts = np.vstack([near, samples.extreme(_SEARCH_STARTS // 2, rng)])
    bounds = find_bounds(stages, samples.input_range, starts, rng)
    if bounds.unproven:
        note(
            f"The range of {bounds.unproven:,} deep neuron(s) rests on a search with a wide margin, "
            "as a proven one would cost too many bits."
        )
    check.add_extremes(bounds.extreme_rows)
    stages, ranges = without_dead_neurons(stages, bounds.ranges)
    if task.classes and not task.source.quantised:
        stages = [*stages[:-1], without_dead_classes(stages[-1], ranges[-1])]
    assembler = Assembler(stages, ranges, samples, name, rng, quantised=task.source.quantised)
    network, agreement = narrowest(assembler, stages, check, lossless=lossless)
    tuned = tuning.fine_tuned(network, stages, samples, check, rng) if tune else None
    return tuned or (network, agreement)


def _result(
    network: Network,
    agreement: Agreement,
    task: Task,
    samples: Samples,
    warnings: Sequence[str],
    *,
    labelled: bool,
) -> ImportResult:
    """Adds the scores on the labels, which are those of the test rows if the data has any."""
    problem = samples.problem
    rows = problem.scored
    expected = samples.answers[np.searchsorted(samples.rows, rows)]
    figures: dict[str, Any] = {}
    if labelled:
        codes, _ = encode_fields(network, samples.table_fields(rows))
        found = Prediction(network, Model(network)(codes)).values
        figure = "accuracy" if task.classes else "rmse"
        figures = {
            figure: problem.score(found, rows),
            f"source_{figure}": problem.score(expected, rows),
            "baseline": problem.baseline(rows),
            "scored_rows": f"{len(rows):,} {'test' if len(problem.held_out) else 'labelled'} rows",
        }
    doubts = doubt_of_ranges(samples), doubt_of_answers(task, problem, expected, labelled=labelled)
    return ImportResult(
        network,
        clamped=samples.values_out_of_range(),
        warnings=(*warnings, *filter(None, doubts)),
        **agreement._asdict(),
        **figures,
    )
