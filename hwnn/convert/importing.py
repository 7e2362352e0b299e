"""Another tool's model in, a fixed-point network out, checked against that model.

The options of an import, as people write them.
"""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from hwnn._util.files import StrPath, check_not_input
from hwnn._util.progress import step
from hwnn.convert import calibration as sampling
from hwnn.convert import fine_tuning as tuning
from hwnn.convert.agreement import Agreement, AgreementCheck, check_for
from hwnn.convert.assembly import Assembler
from hwnn.convert.bounds import find_bounds
from hwnn.convert.calibration import Samples, find_fields, prepare, refusing_fractions
from hwnn.convert.diagnostics import doubt_of_answers, doubt_of_ranges
from hwnn.convert.matrices import read_matrices
from hwnn.convert.result import ImportResult
from hwnn.convert.scikit import read_estimator
from hwnn.convert.simplification import without_dead_classes, without_dead_neurons
from hwnn.convert.source import Box, Levels, Reals, SourceLayer, SourceModel
from hwnn.convert.task import OutputTask, find_classes
from hwnn.convert.width_search import narrowest
from hwnn.data import Data, read
from hwnn.data.notes import collect_notes, note
from hwnn.errors import HwnnError, at, check_seed
from hwnn.model import Model, Prediction, encode_fields
from hwnn.spec import Network, save
from hwnn.train.columns import LabelChoice
from hwnn.train.evaluation import shape
from hwnn.train.options import checked_cells, checked_output, checked_task, listed

DEFAULT_LOSS = 0.003
_PICKLES = ".pkl", ".pickle", ".joblib", ".sav", ".pt", ".pth", ".ckpt"
_FOREIGN = ".h5", ".hdf5", ".keras", ".tflite", ".pb", ".mat", ".safetensors", ".json"
_MATRICES = ".csv", ".tsv", ".txt", ".dat", ".npy", ".npz"


def model_paths(model: Any) -> list[Path]:
    parts = model if isinstance(model, list | tuple) else [model]
    return [Path(each) for each in parts if isinstance(each, str | os.PathLike)]


def check_paths(model: Any) -> None:
    paths = model_paths(model)
    for path in paths:
        if path.suffix.lower() in _PICKLES:
            raise HwnnError(
                f"{path}: this is a pickle, which can run any code, so hwnn never loads one; export the "
                "model to ONNX, or load a scikit-learn model yourself and pass it to hwnn.import_model"
            )
        if path.suffix.lower() in _FOREIGN:
            raise HwnnError(f"{path}: hwnn does not read this kind of file; export the model to ONNX")
        if path.suffix.lower() == ".onnx" and len(paths) > 1:
            raise HwnnError(f"{path} is a whole model, so give it alone; the data goes after --data")


def read_source(model: Any, activation: Any, rows: str | None, head: Any, columns: int | None) -> SourceModel:
    paths = model_paths(model)
    is_onnx = len(paths) == 1 and paths[0].suffix.lower() not in _MATRICES
    if head is not None and not is_onnx and type(model).__name__ != "ModelProto":
        raise HwnnError("--head is only for ONNX models; leave it out")
    if not is_onnx and (paths or isinstance(model, Mapping | list | tuple | np.ndarray)):
        return read_matrices(model, activation, rows, columns)
    if activation is not None or rows is not None:
        raise HwnnError("--activation and --rows are only for plain matrices; leave them out")
    with at(paths[0] if is_onnx else "the model"):
        if hasattr(model, "predict") and hasattr(model, "get_params"):
            return read_estimator(model)
        if not is_onnx and type(model).__name__ != "ModelProto":
            raise HwnnError(
                f"a {type(model).__name__} cannot be imported; give ONNX, scikit-learn or plain matrices"
            )
        try:
            from hwnn.convert.onnx import read_onnx
        except ModuleNotFoundError:
            raise HwnnError(
                'reading ONNX needs the onnx package; in a clone of hwnn, run: pip install ".[onnx]"'
            ) from None
        return read_onnx(paths[0] if is_onnx else model, None if head is None else listed(head))


def numbers(
    option: str, given: Any, wanted: str = "numbers such as 0.5 or 1/255, with commas between"
) -> Reals:
    """Numbers, or text such as "1/255" or "0.5,2"."""
    try:
        if isinstance(given, str):
            parts = (each.partition("/") for each in given.replace(":", ",").split(","))
            given = [float(top) / float(bottom if bar else 1) for top, bar, bottom in parts]
        values = np.array(given, float).ravel()
    except (TypeError, ValueError, ZeroDivisionError):
        values = np.empty(0)
    if not values.size or not (np.abs(values) < 1e30).all():
        raise HwnnError(f"{option} is {given!r:.40}; give {wanted}")
    return values


def per_input(option: str, given: Any, inputs: int) -> Reals:
    if len(values := numbers(option, given)) not in (1, inputs):
        raise HwnnError(
            f"{option} has {len(values)} numbers; give one, or one for each of the {inputs} inputs"
        )
    return values


def input_ranges(given: Any, inputs: int) -> Box:
    values = numbers("--input-range", given, "LOW:HIGH, such as 0:255")
    if len(values) not in (2, 2 * inputs) or (values[::2] >= values[1::2]).any():
        raise HwnnError(f"give --input-range as LOW:HIGH, rising, once or for each of the {inputs} inputs")
    return Box(np.broadcast_to(values[::2], inputs), np.broadcast_to(values[1::2], inputs))


def loss_limit(given: float | str | Fraction | None) -> float:
    if given is None:
        return DEFAULT_LOSS
    text, wanted = str(given).strip(), "a percentage such as 0.3%, or a fraction up to 0.1"
    share, *more = numbers("--max-loss", text.removesuffix("%"), wanted) / (100 if text.endswith("%") else 1)
    # A bare 0.3 is far more likely to mean points than 30%.
    if more or not 0 <= share <= (1 if text.endswith("%") else 0.1):
        raise HwnnError(f"--max-loss is {text:.40}; give {wanted}")
    return float(share)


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
    limit = loss_limit(max_loss)
    names = None if classes is None else listed(classes)
    check_paths(model)
    _check_options(data, input_range, fine_tune, max_cells)
    check_seed(seed)
    check_not_input(output, *model_paths(model))
    name = checked_output(() if data is None else data, name, output, force)
    rng = np.random.default_rng(seed)

    with step("Importing"), threadpool_limits(1), collect_notes() as notes:
        table = None if data is None else read(data)
        source = read_source(model, activation, rows, head, len(table.fields) if table else None)
        sizes = source.inputs, *(len(each.bias) for each in source.stages if not each.elementwise)
        log.info("Read a %s model.", shape(sizes))
        scale = per_input("--input-scale", input_scale, source.inputs)
        offset = per_input("--input-offset", input_offset, source.inputs)
        if not scale.all():
            raise HwnnError("--input-scale is 0; give the factor from the data's units to the model's")
        stated = None if input_range is None else input_ranges(input_range, source.inputs)
        if table is None:
            assert stated is not None
            table = read(_made_up_table(source, stated, scale, offset, rng))
        with at(table.source):
            fields, labels = find_fields(table, source.inputs, source.outputs, source.names, label)
            job = OutputTask(source, offset, scale, find_classes(source, labels, task, names))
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
        network = refusing_fractions(network, source, samples.dataset.scaling.spans)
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
    source: SourceModel, stated: Box, scale: Reals, offset: Reals, rng: np.random.Generator
) -> Reals:
    rows = sampling.made_up_rows(stated, sampling.CALIBRATION_ROWS + 2 * sampling.PROBE_ROWS, rng)
    if source.whole:
        return np.asarray(np.rint((rows - offset) * scale) / scale + offset).clip(*stated)
    return rows


def _can_be_exact(stages: Sequence[SourceLayer], task: OutputTask) -> bool:
    """Whether there are quantisers, and no float activation comes before one, or before the winner."""
    quantisers = [isinstance(stage.activation, Levels) for stage in stages[:-1]]
    if task.classes:
        return any(quantisers) and all(quantisers)
    return any(quantisers) and quantisers == sorted(quantisers, reverse=True)


def _rounded(
    task: OutputTask,
    samples: Samples,
    check: AgreementCheck,
    name: str,
    rng: np.random.Generator,
    *,
    lossless: bool,
    tune: bool,
) -> tuple[Network, Agreement]:
    """The source model's own layers, in the narrowest formats."""
    stages: Sequence[SourceLayer] = task.stages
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
    task: OutputTask,
    samples: Samples,
    warnings: Sequence[str],
    *,
    labelled: bool,
) -> ImportResult:
    """Adds the scores on the labels, which are those of the test rows if the data has any."""
    dataset = samples.dataset
    rows = dataset.scored
    expected = samples.answers[np.searchsorted(samples.rows, rows)]
    figures: dict[str, Any] = {}
    if labelled:
        codes, _ = encode_fields(network, samples.table_fields(rows))
        found = Prediction(network, Model(network)(codes)).values
        figure = "accuracy" if task.classes else "rmse"
        figures = {
            figure: dataset.score(found, rows),
            f"source_{figure}": dataset.score(expected, rows),
            "baseline": dataset.baseline(rows),
            "scored_rows": f"{len(rows):,} {'test' if len(dataset.held_out) else 'labelled'} rows",
        }
    doubts = doubt_of_ranges(samples), doubt_of_answers(task, dataset, expected, labelled=labelled)
    return ImportResult(
        network,
        clamped=samples.values_out_of_range(),
        warnings=(*warnings, *filter(None, doubts)),
        **agreement._asdict(),
        **figures,
    )
