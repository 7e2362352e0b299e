"""PyTorch and Keras models, exported to ONNX by their own framework.

A framework is recognised by the classes that a model derives from, and is imported only for its own models.
"""

import io
import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hwnn.convert.extras import extra
from hwnn.convert.source import check_bytes
from hwnn.data import DataTable
from hwnn.errors import HwnnError

Shape = tuple[int, ...]

# A table may have this many columns beside the model's inputs, for a row id and labels.
_SPARE_COLUMNS = 8
# A module that answers in every step is exported for so many.
_STREAM_STEPS = 8
# In earlier versions, a file can get round safe mode.
_SAFE_KERAS = 3, 13


def derives_from(model: Any, package: str) -> bool:
    """Whether `model` is of a class from `package`, or of a subclass of one."""
    return any(kind.__module__.partition(".")[0] == package for kind in type(model).__mro__)


@contextmanager
def exporter_errors(problem: str) -> Iterator[None]:
    """Keep an exporter quiet, and turn the many types of error that it raises into `HwnnError`."""
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    except (HwnnError, MemoryError):
        raise
    except Exception as error:
        raise HwnnError(f"{problem} ({_reason(error)})") from None


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())[:240] or type(error).__name__


def export_keras(model: Any) -> Any:
    """Return a Keras model, or the one in a `.keras` file, as a `ModelProto`."""
    with extra("a Keras model", "keras"):
        onnx = import_module("onnx")
        keras = import_module("keras")
        if keras.backend.backend() == "tensorflow":
            import_module("tf2onnx")
    if isinstance(model, Path):
        check_bytes(model.stat().st_size)
        if tuple(map(int, keras.__version__.split(".")[:2])) < _SAFE_KERAS:
            raise HwnnError(
                f"Keras {keras.__version__} cannot load a file safely; "
                'in a clone of hwnn, run: pip install ".[keras]"'
            )
        with exporter_errors("Keras cannot load it in safe mode; if you trust it, pass the model in Python"):
            model = keras.saving.load_model(model, compile=False, safe_mode=True)
    with exporter_errors("Keras cannot export it to ONNX"), TemporaryDirectory() as folder:
        if not model.built:
            raise HwnnError("it has no weights yet; train it, or start it with keras.Input")
        if _is_stateful(model):
            raise HwnnError("a layer keeps its state between calls; build it with stateful=False")
        if not getattr(model, "_called", True):  # The exporter refuses a model that has never run.
            zeros = [keras.ops.zeros([size or 1 for size in each.shape], each.dtype) for each in model.inputs]
            model(zeros if len(zeros) > 1 else zeros[0], training=False)
        path = Path(folder, "model.onnx")
        model.export(path, format="onnx", verbose=False)
        return onnx.load(path)


def _is_stateful(layer: Any) -> bool:
    return bool(getattr(layer, "stateful", False)) or any(map(_is_stateful, getattr(layer, "layers", ())))


def export_torch(module: Any, example: Any, table: DataTable | None, steps: int | None) -> Any:
    """Return a PyTorch module in eval mode as a `ModelProto`. Each submodule then gets its attributes back.

    `example` is the inputs of a batch. By default, their shape follows from the `table`, and from `steps`
    if the module takes so many of its rows at once.
    """
    torch = import_module("torch")
    if not isinstance(module, torch.nn.Module):
        raise HwnnError(f"a {type(module).__name__} is no torch.nn.Module; give the whole model")
    with extra("a PyTorch model", "onnx"):
        onnx = import_module("onnx")
    with ExitStack() as stack, exporter_errors("PyTorch cannot export it to ONNX"):
        for part in module.modules():
            for attributes in vars(part), part._buffers:
                stack.callback(attributes.update, attributes.copy())
        module.eval()
        if example is None:
            example = _example(torch, module, table, steps)
        inputs = tuple(map(torch.as_tensor, example if isinstance(example, tuple) else (example,)))
        with torch.no_grad():
            first, second = (_first_output(module(*inputs)).clone() for _ in range(2))
        if not torch.allclose(first, second, equal_nan=True):
            raise HwnnError(
                "it answers the same inputs differently each time; "
                "keep no state between calls, and use no randomness in eval mode"
            )
        path = Path(stack.enter_context(TemporaryDirectory()), "model.onnx")
        # The TorchScript exporter is far quicker, needs no further package, and does not unroll an RNN.
        try:
            torch.onnx.export(module, inputs, path, dynamo=False)
        except Exception:
            if find_spec("onnxscript") is None:
                raise
            logger = logging.getLogger("torch.onnx")
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
            torch.onnx.export(module, inputs, path, dynamo=True, verbose=False)
        return onnx.load(path)


def _first_output(outputs: Any) -> Any:
    while isinstance(outputs, tuple | list | dict):
        outputs = next(iter(outputs.values() if isinstance(outputs, dict) else outputs))
    return outputs


def _example(torch: Any, module: Any, table: DataTable | None, steps: int | None) -> Any:
    """Return zeros of the first likely shape that the module takes."""
    like = next((each for each in module.parameters() if each.is_floating_point()), torch.zeros(()))
    recurrent = [part for part in module.modules() if isinstance(part, torch.nn.RNNBase)]
    widths = [part.in_features for part in module.modules() if isinstance(part, torch.nn.Linear)][:1]

    def check_steps(layer: Any, inputs: Sequence[Any]) -> None:
        """A recurrent layer also runs if it takes the steps for a batch, or the channels for steps."""
        if inputs[0].ndim != 3 or inputs[0].shape[int(not layer.batch_first)] != 1:
            raise ValueError("its recurrent layer needs data of (sequences, steps, channels), or steps=")

    def lengthened(example: Any) -> Any:
        """Return an `example` of one row with more steps, if the module takes those and answers each."""
        size = _first_output(module(example)).numel()
        for axis in (axis for axis, count in enumerate(example.shape) if count == 1):
            longer = example.repeat_interleave(_STREAM_STEPS, axis)
            try:
                outputs = _first_output(module(longer))
            except Exception:
                continue
            if outputs.numel() == size:
                raise HwnnError("it answers once per sequence, but of any length; give that as steps=")
            return longer
        return example

    is_row_a_step = recurrent and not steps and (table is None or len(table.sample_shape) <= 1)
    reasons = []
    with ExitStack() as stack, torch.no_grad():
        for layer in recurrent:
            stack.enter_context(layer.register_forward_pre_hook(check_steps))
        for shape in _likely_shapes(table, steps, widths):
            try:
                module(like.new_zeros(shape))
            except Exception as error:
                reasons.append(f" (for {list(shape)}: {_reason(error)})")
            else:
                example = like.new_zeros(shape)
                return lengthened(example) if is_row_a_step else example
    raise HwnnError(
        f"the shape of its inputs does not follow from the data{''.join(reasons[:1])}; "
        "give a batch of inputs as example="
    )


def _likely_shapes(table: DataTable | None, steps: int | None, widths: list[int]) -> Iterator[Shape]:
    """Yield shapes of a batch of one sample. `widths` are numbers of inputs to try last."""
    samples: list[Shape] = []
    if table is not None and len(table.sample_shape) > 1:
        samples = [table.sample_shape]
    elif table is not None:
        count = len(table.fields)
        counts = [count] if table.labels else range(count, max(count - _SPARE_COLUMNS, 0), -1)
        samples = [(steps, each) if steps else (each,) for each in counts]
    for sample in [*samples, *((width,) for width in widths)]:
        yield 1, *sample
        yield 1, sample[-1], *sample[:-1]  # The channels come first.
        yield 1, 1, *sample  # There is one channel.
        yield 1, *sample, 1
        yield sample[0], 1, *(sample[1:] or (1,))  # The steps come before the batch.
        yield 1, math.prod(sample)
