"""`import_model`: its options, and the steps from a source model to a checked fixed-point network."""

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
from hwnn.convert import fine_tuning, updating
from hwnn.convert.agreement import Agreement, AgreementCheck, choose_check
from hwnn.convert.assembly import Assembler
from hwnn.convert.bounds import find_bounds
from hwnn.convert.branches import with_branches
from hwnn.convert.calibration import Samples, mark_integer_columns, prepare_samples, synthetic_table
from hwnn.convert.columns import covering_columns, encoded_table, with_columns
from hwnn.convert.compression import compressed
from hwnn.convert.extras import extra
from hwnn.convert.finishing import on_the_wires, with_wires, within_formats
from hwnn.convert.frameworks import derives_from, export_keras, export_torch
from hwnn.convert.matrices import read_matrices
from hwnn.convert.narrowing import narrowest
from hwnn.convert.nir.importing import NirOptions, import_nir
from hwnn.convert.products import with_balanced_products
from hwnn.convert.recurrent.importing import RecurrentOptions, import_recurrent
from hwnn.convert.recurrent.steps import RecurrentSource
from hwnn.convert.result import ImportResult, measure_import
from hwnn.convert.simplification import without_dead_classes, without_dead_neurons
from hwnn.convert.source import LINEAR, Box, SourceModel, SourceQuantiser, SourceStage, is_convolutional
from hwnn.convert.task import OutputTask, find_classes, find_fields
from hwnn.convert.thresholds import needs_multiplier
from hwnn.convert.windowing import checked_window, sample_size, windowed_table, with_window
from hwnn.data import Data, DataTable, collect_notes, note, read
from hwnn.errors import HwnnError, at, check_seed
from hwnn.limits import MAX_SPIKING_STEPS
from hwnn.spec import Network, Window, save
from hwnn.spec.base import whole
from hwnn.train.arrays import Reals
from hwnn.train.columns import LabelChoice
from hwnn.train.deployed import Deployed
from hwnn.train.evaluation import shape
from hwnn.train.finishing import combinational_cells
from hwnn.train.options import checked_cells, checked_output, checked_task, listed
from hwnn.train.raw_numbers import Wires

log = logging.getLogger(__name__)

DEFAULT_LOSS = 0.003
# A deployed network's formats only just hold its own weights within that, so other weights need more.
DEFAULT_UPDATE_LOSS = 0.01
# The search for each neuron's extreme sums chooses its starting points among this many rows.
_SEARCH_ROWS = 1000
_RANGE = "LOW:HIGH, such as 0:255"
_PICKLE_LOADERS = {
    **dict.fromkeys((".pkl", ".pickle", ".joblib", ".sav"), "model = joblib.load({})"),
    **dict.fromkeys((".pt", ".pth", ".ckpt"), "model.load_state_dict(torch.load({}))"),
}
_UNSUPPORTED_SUFFIXES = ".h5", ".hdf5", ".pb", ".mat", ".safetensors", ".json"
_MATRIX_SUFFIXES = ".csv", ".tsv", ".txt", ".dat", ".npy", ".npz"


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
    example: Any = None,
    activation: str | Sequence[str] | None = None,
    rows: str | None = None,
    head: str | Sequence[str] | None = None,
    window: int | None = None,
    hop: int | None = None,
    max_loss: float | str | None = None,
    fine_tune: bool | None = None,
    max_cells: int | None = None,
    input_format: Any = None,
    scores: bool = False,
    like: Network | StrPath | None = None,
    dt: float | None = None,
    reset: str | None = None,
    reset_delay: bool = False,
    bin: float | None = None,
    sensor_size: str | Sequence[int] | None = None,
    steps: int | None = None,
    bits: int | None = None,
    seed: int = 0,
    name: str | None = None,
    output: StrPath | None = None,
    force: bool = False,
) -> ImportResult:
    """Quantise a trained model to the narrowest formats that keep its answers.

    Parameters
    ----------
    model
        A `torch.nn.Module`, a Keras model or `.keras` file, a fitted scikit-learn estimator or pipeline, an
        ONNX file or `ModelProto`, a TFLite file, a NIR file or `NIRGraph`, or plain matrices: files or arrays
        that hold each layer's weights and then its bias.
    data
        The rows to calibrate and check on, with or without labels.
    input_scale, input_offset
        The model takes `(value - input_offset) * input_scale`. Each is one number, or one per input or
        channel.
    input_range
        The values' (low, high), once or per input or channel. It is required if there is no `data`, unless
        the model is a quantised TFLite file, or a NIR graph that takes spikes.
    label, task
        As in `fit`.
    classes
        The names of the model's outputs, in order.
    example
        For a PyTorch module: a batch of inputs, or a tuple of them, if their shape is not that of the data.
    activation
        For plain matrices: the activation of all hidden layers, or of each layer.
    rows : {"neurons", "inputs"}
        For plain matrices whose shapes leave it open: what a matrix has one row for.
    head
        For ONNX and TFLite: the outputs to keep. The default is all that the model computes. For NIR, any
        nodes.
    window, hop
        The model takes `window` consecutive rows, the oldest first. The network then takes one row at a time,
        and answers after every `hop` of them, by default 1.
    max_loss
        The disagreement allowed, as a fraction or as text such as "1%". The default is 0.003, or with
        `like` 0.01.
    fine_tune
        By default, a small float network of dense layers is retrained for a smaller parallel core. False
        only rounds the model's weights. True first tries quantisation-aware training, for narrower formats.
    max_cells
        Distil the model into a new network of at most this many logic cells. Without `max_loss`, that
        fails only if the new network loses a class.
    input_format, scores
        As in `fit`. For signals and images of whole numbers, `input_format` is "auto" by default.
    like
        A deployed network, or its file. The result keeps its shape, formats, input scaling, columns and class
        order, and so loads into its loadable core.
    dt
        For NIR, and required: the seconds in a time step.
    reset : {"zero", "subtract"}
        For NIR: whether firing sets the potential to the file's `v_reset`, the default, or subtracts the
        threshold.
    reset_delay
        For NIR: reset in the step after a spike, as snnTorch does. Its default neurons also need "subtract".
    bin
        For NIR, if `data` is events: the length of a time step in their own unit.
    sensor_size
        For NIR, if the input is frames of (p, y, x), flattened: their (x, y, p), as in Tonic.
    steps
        For a NIR classifier: the time steps per answer. The default is the longest recording's.
        For a recurrent model that takes sequences of any length: theirs. The default is the data's.
    bits
        For NIR: the width of the weights, in place of a search. The import then fails only by `max_loss`.
    seed
        Seeds every random choice.
    name
        The network's name.
    output
        The file in which to save the network, if the import passes.
    force
        Replace `output` even if it is not an unedited file from hwnn.

    Returns
    -------
    ImportResult
        If the network disagrees too much with the model, `passed` is False and it is not saved.

    Raises
    ------
    HwnnError
        If the model, the data or an option cannot be used.
    """
    task = checked_task(task)
    limit = DEFAULT_UPDATE_LOSS if like is not None and max_loss is None else _loss_limit(max_loss)
    class_names = None if classes is None else listed(classes)
    _check_paths(model)
    sliding = checked_window(window, hop)
    _check_options(bool(fine_tune), max_cells, sliding)
    wires = Wires.of(input_format, scores)
    check_seed(seed)
    check_not_input(output, like, *_model_paths(model))
    deployed = None if like is None else Deployed(like)
    if deployed:
        _refuse_options(
            "not for --like, which keeps the deployed core",
            window=window,
            max_cells=max_cells,
            input_format=input_format,
            scores=scores or None,
        )
    name = checked_output(() if data is None else data, name, output, force)
    rng = np.random.default_rng(seed)

    graph = _nir_graph(model)
    if graph is not None:
        _refuse_options(
            "not for a NIR graph",
            input_offset=_numbers("--input-offset", input_offset).any() or None,
            activation=activation,
            rows=rows,
            window=window,
            fine_tune=fine_tune or None,
            max_cells=max_cells,
            like=like,
        )
        options = NirOptions(
            name=name,
            dt=dt,
            reset=reset,
            reset_delay=reset_delay,
            bin=bin,
            sensor_size=sensor_size,
            steps=steps,
            bits=bits,
            task=task,
            classes=class_names,
            label=label,
            heads=None if head is None else listed(head),
            max_loss=limit if bits is None or max_loss is not None else None,
            is_default_loss=max_loss is None,
            input_scale=_numbers("--input-scale", input_scale),
            input_range=None if input_range is None else _numbers("--input-range", input_range, _RANGE),
            input_format=input_format,
            scores=scores,
        )
        with step("Importing"), threadpool_limits(1), collect_notes() as notes:
            result = import_nir(graph, data, options, rng)
        return _saved(replace(result, notes=tuple(notes)), output, force)
    nir_options = {"dt": dt, "reset": reset, "reset_delay": reset_delay or None, "bin": bin}
    _refuse_options("only for a NIR graph", **nir_options, sensor_size=sensor_size, bits=bits)

    with step("Importing"), threadpool_limits(1), collect_notes() as notes:
        table = None if data is None else read(data)
        if steps is not None:
            whole("--steps", steps, 1, MAX_SPIKING_STEPS)
        model = _exported(model, example, table, window or steps)
        source = _read_source(model, activation, rows, head, table, steps, dense=bool(fine_tune))
        if isinstance(source, RecurrentSource):
            _refuse_options(
                "not for a recurrent model",
                like=like,
                window=window,
                fine_tune=fine_tune or None,
                max_cells=max_cells,
            )
            if steps not in (None, source.steps):
                raise HwnnError(f"the model takes {source.steps:,} steps; leave out --steps")
            count = source.channels
            recurrent = RecurrentOptions(
                name=name,
                scale=_scales(input_scale, count, count),
                offset=_per_input("--input-offset", input_offset, count, count),
                input_range=None if input_range is None else _input_ranges(input_range, count, count),
                label=label,
                task=task,
                classes=class_names,
                max_loss=limit,
                wires=wires,
            )
            result = import_recurrent(source, table, recurrent, rng)
            return _saved(replace(result, notes=tuple(notes)), output, force)
        _refuse_options("only for a NIR graph or a recurrent model", steps=steps)
        if source.columns:
            _refuse_options(
                "not for a model that encodes its own columns",
                like=like,
                window=window,
                input_range=input_range,
                input_scale=(_numbers("--input-scale", input_scale) != 1).any() or None,
                input_offset=_numbers("--input-offset", input_offset).any() or None,
            )
            if table is None:
                raise HwnnError("the model encodes a table's columns; give such rows with --data")
        sizes = [len(stage.bias) * stage.positions for stage in source.stages if not stage.elementwise]
        log.info("Read a %s model.", shape([source.inputs, *sizes]))
        channels = sample_size(source, sliding) if sliding else None
        channels = source.input_shape[-1] if source.input_shape else channels
        scale = _scales(input_scale, source.inputs, channels)
        offset = _per_input("--input-offset", input_offset, source.inputs, channels)
        stated = None if input_range is None else _input_ranges(input_range, source.inputs, channels)
        if deployed:
            source = updating.with_deployed_names(source, deployed, table)
            task = task or ("classes" if deployed.network.classes else "values")
            class_names = class_names or updating.assumed_classes(source, deployed)
            stated = stated or (None if table else updating.input_range(deployed))
        if table is None:
            stated = stated or _quantiser_range(source, scale, offset)
            drawn = on_the_wires(synthetic_table(source, stated, scale, offset, rng), wires)
            table = read(updating.with_whole_numbers(drawn, deployed) if deployed else drawn)
        with at(table.source):
            is_recording = data is not None
            fields, labels = find_fields(
                table, source, label, sliding.size if sliding and is_recording else 1
            )
            raw_fields = fields
            if source.columns:
                table, fields = encoded_table(table, fields, source.columns)
            if sliding and is_recording:
                table = windowed_table(table, fields, labels, sliding)
                fields = list(table.fields)
                labels = list(table.labels)
            problem = OutputTask(source, offset, scale, find_classes(source, labels, task, class_names))
            problem, samples, warnings = prepare_samples(
                problem, table, fields, labels, stated, synthetic=data is None, channels=channels
            )
            if source.columns:
                samples = covering_columns(samples, source.columns)
            samples = within_formats(samples, wires, table)
        if deployed:
            problem, samples = updating.as_deployed(problem, samples, deployed)
        # A quantised model keeps its weights, and a dense one is also checked at each neuron's extremes.
        relies_on_rows = is_convolutional(source.stages) and not source.quantised
        if relies_on_rows and samples.synthetic and problem.classes and not np.ptp(samples.answers):
            raise HwnnError(
                "the model gives one class for all the rows drawn from --input-range, so they cannot check "
                "an import; give real rows with --data, or check the range and --input-scale"
            )

        stages = problem.stages
        check = choose_check(problem, stages, samples, limit, rng)
        if deployed:
            network, agreement, update_warnings = updating.quantise_like(
                deployed, problem, samples, check, name, rng, fine_tune=fine_tune is not False
            )
            warnings += update_warnings
            result = measure_import(network, agreement, problem, samples, warnings, labelled=bool(labels))
            result = replace(result, max_loss=limit, like=deployed.network.name, notes=tuple(notes))
            return _saved(result, output, force)
        if max_cells is None:
            lossless = max_loss is None and _can_be_exact(stages, problem)
            # Scaling in the core would round the weights again, and retraining changes the scores.
            has_plain_ports = not (wires.are_changed or channels or len(table.sample_shape) > 1)
            network, agreement = _quantise(
                problem,
                samples,
                check,
                name,
                rng,
                lossless=lossless,
                fine_tune=bool(fine_tune),
                compress=has_plain_ports and fine_tune is not False,
            )
            cells = None
            compare = check.agreement
            allowed = 0 if lossless and not agreement.loss else limit
        else:
            student = fine_tuning.distil(stages, samples, name, int(max_cells), seed, rng)
            network = student.network
            compare = check.student_agreement if max_loss is None else check.agreement
            agreement = compare(network)
            allowed = agreement.loss + limit if max_loss is None else limit
            cells = student.cells
        network = mark_integer_columns(network, source, samples.dataset.scaling.spans)
        with at(table.source):
            network, agreement = with_wires(
                network, agreement, wires, table, samples, compare, allowed, max_cells
            )
        if cells is not None and wires.are_changed:
            cells = combinational_cells(network)
        result = measure_import(network, agreement, problem, samples, warnings, labelled=bool(labels))

    if source.columns:
        network = with_columns(network, source.columns, raw_fields)
    if sliding:
        network = with_window(network, sliding)
    has_limit = cells is None or max_loss is not None
    result = replace(
        result, network=network, max_loss=limit if has_limit else None, cells=cells, notes=tuple(notes)
    )
    return _saved(result, output, force)


def _saved(result: ImportResult, output: StrPath | None, force: bool) -> ImportResult:
    if output is not None and result.passed:
        save(result.network, output, force=force)
    return result


def _nir_graph(model: Any) -> Any:
    """The path of a NIR file, or a live NIR node, or None if `model` is neither."""
    paths = _model_paths(model)
    if paths:
        return paths[0] if paths[0].suffix.lower() == ".nir" else None
    return model if any(kind.__name__ == "NIRNode" for kind in type(model).__mro__) else None


def _refuse_options(reason: str, **options: object) -> None:
    for key, value in options.items():
        if value is not None:
            raise HwnnError(f"--{key.replace('_', '-')} is {reason}; leave it out")


def _exported(model: Any, example: Any, table: DataTable | None, steps: int | None) -> Any:
    """Return a PyTorch or Keras model as ONNX, and any other as it is."""
    paths = _model_paths(model)
    is_keras_file = bool(paths) and paths[0].suffix.lower() == ".keras"
    is_keras = is_keras_file or derives_from(model, "keras")  # Keras can derive its models from PyTorch's.
    with at(paths[0] if paths else "the model"):
        if derives_from(model, "torch") and not is_keras:
            return export_torch(model, example, table, steps)
        if example is not None:
            raise HwnnError("example= is only for a PyTorch module; leave it out")
        return export_keras(paths[0] if paths else model) if is_keras else model


def _read_source(
    model: Any,
    activation: Any,
    rows: str | None,
    head: Any,
    table: DataTable | None,
    steps: int | None,
    *,
    dense: bool,
) -> SourceModel | RecurrentSource:
    """Pass the model to the reader for its kind. With `dense`, convolutions become dense if they can."""
    paths = _model_paths(model)
    is_onnx_file = len(paths) == 1 and paths[0].suffix.lower() not in _MATRIX_SUFFIXES
    is_onnx = is_onnx_file or type(model).__name__ == "ModelProto"
    if head is not None and not is_onnx:
        raise HwnnError("--head is only for ONNX and TFLite models; leave it out")
    if not is_onnx and (paths or isinstance(model, Mapping | list | tuple | np.ndarray)):
        return read_matrices(model, activation, rows, len(table.fields) if table else None)
    if activation is not None or rows is not None:
        raise HwnnError("--activation and --rows are only for plain matrices; leave them out")
    with at(paths[0] if is_onnx_file else "the model"):
        if hasattr(model, "predict") and hasattr(model, "get_params"):
            with extra("a scikit-learn model", "sklearn"):
                from hwnn.convert.scikit import read_estimator
            return read_estimator(model)
        if not is_onnx:
            raise HwnnError(
                f"a {type(model).__name__} cannot be imported; "
                "give a PyTorch, Keras, scikit-learn or ONNX model, or plain matrices"
            )
        heads = None if head is None else listed(head)
        if is_onnx_file and paths[0].suffix.lower() == ".tflite":
            with extra("TFLite", "tflite"):
                from hwnn.convert.tflite import read_tflite
            return read_tflite(paths[0], heads, dense=dense)
        with extra("ONNX", "onnx"):
            from hwnn.convert.onnx import read_onnx
        if table and len(table.sample_shape) > 1:
            steps = steps or table.sample_shape[0]
        return read_onnx(paths[0] if is_onnx_file else model, heads, dense=dense, steps=steps)


def _quantiser_range(source: SourceModel, scale: Reals, offset: Reals) -> Box:
    """Return the values, in the data's units, that the model's input quantiser has levels for."""
    first = source.stages[0].after(scale, -offset * scale)
    quantiser = first.activation
    if not (
        source.requantises
        and first.elementwise
        and isinstance(quantiser, SourceQuantiser)
        and first.weights.all()
    ):
        raise HwnnError("formats depend on the inputs; give --data, or else --input-range such as 0:255")
    ends = (np.array([[quantiser.low], [quantiser.high]]) - first.bias) / first.weights
    return Box(ends.min(axis=0), ends.max(axis=0))


def _can_be_exact(stages: Sequence[SourceStage], task: OutputTask) -> bool:
    """Whether there are quantisers, and no float activation comes before one, or before the winner."""
    activations = [stage.activation for stage in stages if stage.activation not in (None, LINEAR)]
    if task.source.requantises and any(map(needs_multiplier, activations[1:])):
        return False  # Runtimes round its scales in different ways, and so differ among themselves.
    is_quantiser = [isinstance(activation, SourceQuantiser) for activation in activations]
    if task.classes:
        return any(is_quantiser) and all(is_quantiser)
    quantisers_come_first = is_quantiser == sorted(is_quantiser, reverse=True)
    return any(is_quantiser) and quantisers_come_first


def _quantise(
    task: OutputTask,
    samples: Samples,
    check: AgreementCheck,
    name: str,
    rng: np.random.Generator,
    *,
    lossless: bool,
    fine_tune: bool,
    compress: bool = False,
) -> tuple[Network, Agreement]:
    """Give the source model's own layers the narrowest formats that pass the `check`, and `compress` them."""
    stages: Sequence[SourceStage] = task.stages
    if fine_tune:
        fine_tuning.check_tunable(stages)
    near_the_data = samples.interpolated(rng.choice(samples.rows, _SEARCH_ROWS // 2), rng)
    starts = np.vstack([near_the_data, samples.extreme(_SEARCH_ROWS // 2, rng)])
    stages = with_balanced_products(stages, starts)
    bounds = find_bounds(stages, samples.input_range, starts, rng)
    if bounds.unproven:
        note(
            f"The range of {bounds.unproven:,} deep neuron(s) rests on a search with a margin, "
            "as a proven one would cost too many bits."
        )
    check.add_extremes(bounds.extreme_rows)
    stages, ranges = without_dead_neurons(stages, bounds.ranges)
    if task.classes and not task.source.quantised:
        stages = [*stages[:-1], without_dead_classes(stages[-1], ranges[-1])]
    stages, ranges = with_branches(stages, ranges, samples.input_range)
    assembler = Assembler(stages, ranges, samples, name, rng, task.source)
    network, agreement = narrowest(assembler, stages, check, lossless=lossless)
    tuned = fine_tuning.fine_tuned(network, stages, samples, check, rng) if fine_tune else None
    if compress and not tuned and not task.source.quantised and agreement.loss <= check.limit:
        tuned = compressed(network, stages, samples, check, bounds.extreme_rows, rng)
    return tuned or (network, agreement)


def _model_paths(model: Any) -> list[Path]:
    parts = model if isinstance(model, list | tuple) else [model]
    return [Path(part) for part in parts if isinstance(part, str | os.PathLike)]


def _check_paths(model: Any) -> None:
    paths = _model_paths(model)
    for path in paths:
        suffix = path.suffix.lower()
        if suffix in _PICKLE_LOADERS:
            raise HwnnError(
                f"{path}: this is a pickle, which can run any code, so hwnn never loads one. "
                f"If you trust it, run in Python: {_PICKLE_LOADERS[suffix].format(repr(str(path)))}; "
                'hwnn.import_model(model, "DATA", output="NET.json")'
            )
        if suffix in _UNSUPPORTED_SUFFIXES:
            raise HwnnError(f"{path}: hwnn does not read this kind of file; export the model to ONNX")
        if suffix in (".onnx", ".tflite", ".keras", ".nir") and len(paths) > 1:
            raise HwnnError(f"{path} is a whole model, so give it alone; the data goes after --data")


def _check_options(fine_tune: bool, max_cells: int | None, window: Window | None) -> None:
    if window and (fine_tune or max_cells is not None):
        raise HwnnError("--window keeps the model's own layers; leave out --fine-tune and --max-cells")
    if max_cells is not None:
        checked_cells(max_cells)
        if fine_tune:
            raise HwnnError("--max-cells trains the best network of that size; leave out --fine-tune")


def _numbers(
    option: str, given: Any, wanted: str = "numbers such as 0.5 or 1/255, with commas between"
) -> Reals:
    """Parse an option that is numbers, or text such as "1/255", "0.5,2" or "0:255"."""
    try:
        if isinstance(given, str):
            fractions = [part.partition("/") for part in given.replace(":", ",").split(",")]
            given = [float(top) / float(bottom if slash else 1) for top, slash, bottom in fractions]
        values = np.array(given, float).ravel()
    except (TypeError, ValueError, ZeroDivisionError):
        values = np.empty(0)
    if not values.size or not (np.abs(values) < 1e30).all():
        raise HwnnError(f"{option} is {given!r:.40}; give {wanted}")
    return values


def _per_input(option: str, given: Any, inputs: int, channels: int | None) -> Reals:
    values = _numbers(option, given)
    if len(values) not in (1, channels or inputs):
        raise HwnnError(f"{option} has {len(values)} numbers; give one, or one for {_each(inputs, channels)}")
    return np.resize(values, inputs) if len(values) > 1 else values


def _scales(given: Any, inputs: int, channels: int | None) -> Reals:
    scales = _per_input("--input-scale", given, inputs, channels)
    if not scales.all():
        raise HwnnError("--input-scale is 0; give the factor from the data's units to the model's")
    return scales


def _each(inputs: int, channels: int | None) -> str:
    return f"each of the {channels} channels" if channels else f"each of the {inputs} inputs"


def _input_ranges(given: Any, inputs: int, channels: int | None) -> Box:
    values = _numbers("--input-range", given, _RANGE)
    if len(values) not in (2, 2 * (channels or inputs)) or (values[::2] >= values[1::2]).any():
        raise HwnnError(f"give --input-range as LOW:HIGH, rising, once or for {_each(inputs, channels)}")
    return Box(np.resize(values[::2], inputs), np.resize(values[1::2], inputs))


def _loss_limit(given: float | str | Fraction | None) -> float:
    if given is None:
        return DEFAULT_LOSS
    text = str(given).strip()
    wanted = "a percentage such as 0.3%, or a fraction up to 0.1"
    is_percentage = text.endswith("%")
    limit, *more = _numbers("--max-loss", text.removesuffix("%"), wanted) / (100 if is_percentage else 1)
    # A bare 0.3 is far more likely to mean percentage points than 30%.
    if more or not 0 <= limit <= (1 if is_percentage else 0.1):
        raise HwnnError(f"--max-loss is {text:.40}; give {wanted}")
    return float(limit)
