"""NIR's primitives: their checked parameters, their shapes, and the linear ones' arithmetic.

Shapes are NIR's, with channels first. A value has one more axis at the end, for the recordings.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hwnn.data import note
from hwnn.errors import HwnnError
from hwnn.limits import MAX_AXES, MAX_ELEMENTS, MAX_IMPORTED_WEIGHTS, MAX_PAST
from hwnn.spec.base import finite
from hwnn.spec.sliding import Axis
from hwnn.train.arrays import Reals

Shape = tuple[int, ...]

# The parameters of the nodes that have one value of each per element.
_ELEMENTWISE = {
    "I": ("r",),
    "IF": ("r", "v_threshold", "v_reset"),
    "LI": ("tau", "r", "v_leak"),
    "LIF": ("tau", "r", "v_leak", "v_threshold", "v_reset"),
    "CubaLI": ("tau_syn", "tau_mem", "r", "v_leak", "w_in"),
    "CubaLIF": ("tau_syn", "tau_mem", "r", "v_leak", "w_in", "v_threshold", "v_reset"),
    "Threshold": ("threshold",),
    "Scale": ("scale",),
    "Delay": ("delay",),
}
_DEFAULTS = {"v_reset": 0, "w_in": 1, "bias": 0, "groups": 1, "stride": 1, "dilation": 1, "padding": 0}
_RENAMED = {"tau_mem": "tau", "threshold": "v_threshold"}
NEURON_KINDS = tuple(kind for kind, keys in _ELEMENTWISE.items() if "r" in keys)
SLIDING_AXES = {"Conv1d": 1, "Conv2d": 2, "SumPool2d": 2, "AvgPool2d": 2}
KINDS = (*_ELEMENTWISE, *SLIDING_AXES, "Linear", "Affine", "Flatten", "Input", "Output")
# snnTorch writes and reads every graph with this time step.
SNNTORCH_DT = 1e-4
# A time constant of this many steps leaks nothing in floating point.
ENDLESS_STEPS = 2.0**60
# The relative error of a time that was stored in 32 bits, with a margin.
_TIME_TOLERANCE = 1e-5
_MAX_MAGNITUDE = 1e30


@dataclass(frozen=True, eq=False)
class NirNode:
    """A primitive of a flattened graph.

    Attributes
    ----------
    name, kind : str
    input_shape, shape : tuple of int
        The shapes that it takes and gives. An edge may reshape a value, in row-major order.
    parameters : mapping
        Arrays by NIR's names, except that `tau_mem` is `tau`, and `threshold` is `v_threshold`. A delay is in
        steps, and a pool has the `weight` of a depthwise convolution.
    axes : tuple of Axis
        The geometry of a convolution or a pool.
    inputs, recurrent_inputs : tuple of str
        The nodes whose values it sums: those of this step, and those of the step before.
    """

    name: str
    kind: str
    input_shape: Shape
    shape: Shape
    parameters: Mapping[str, Reals] = field(default_factory=dict)
    axes: tuple[Axis, ...] = ()
    inputs: tuple[str, ...] = ()
    recurrent_inputs: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def predecessors(self) -> tuple[str, ...]:
        """The nodes at the start of its edges."""
        return *self.inputs, *self.recurrent_inputs

    @property
    def fires(self) -> bool:
        return "v_threshold" in self.parameters

    @property
    def is_population(self) -> bool:
        """Whether it is a set of neurons. A threshold is a neuron with no memory."""
        return self.fires or "r" in self.parameters

    @property
    def groups(self) -> int:
        """The groups of a convolution's channels."""
        return int(self.input_shape[0] // self.parameters["weight"].shape[1])

    @property
    def bias(self) -> Reals:
        """What a linear node gives for no input, with an axis for recordings."""
        bias = self.parameters.get("bias", np.zeros(()))
        return np.broadcast_to(bias.reshape(-1, *[1] * len(self.axes)) if self.axes else bias, self.shape)[
            ..., None
        ]

    def multiply(self, value: Reals) -> Reals:
        """The output of a linear node, without its bias or delay."""
        value = value.reshape(*self.input_shape, -1)
        if self.axes:
            return self._convolve(value)
        if "weight" in self.parameters:
            return self.parameters["weight"] @ value
        if "scale" in self.parameters:
            return self.parameters["scale"][..., None] * value
        return value.reshape(*self.shape, -1)

    def _convolve(self, value: Reals) -> Reals:
        weight = self.parameters["weight"]
        if any(axis.is_padded for axis in self.axes):
            value = np.pad(value, [(0, 0), *((axis.before, axis.after) for axis in self.axes), (0, 0)])
        patches = np.empty((len(value), *weight.shape[2:], *self.shape[1:], value.shape[-1]))
        for taps in np.ndindex(weight.shape[2:]):
            windows = (
                slice(
                    tap * axis.dilation,
                    tap * axis.dilation + (axis.outputs - 1) * axis.stride + 1,
                    axis.stride,
                )
                for tap, axis in zip(taps, self.axes, strict=True)
            )
            patches[:, *taps] = value[:, *windows]
        filters = weight.reshape(self.groups, -1, weight[0].size)
        return (filters @ patches.reshape(self.groups, weight[0].size, -1)).reshape(*self.shape, -1)


def make_node(name: str, keys: Mapping[str, Any], shape: Shape, dt: float) -> NirNode:
    """The node that a file's `keys` describe, when a value of `shape` reaches it."""
    kind = text(keys.get("type"))
    node = NirNode(name, kind, shape, shape)
    if kind in _ELEMENTWISE:
        node = _elementwise(node, keys, dt)
    elif kind in SLIDING_AXES:
        node = _sliding(node, keys)
    elif kind in ("Linear", "Affine"):
        node = _dense(node, keys)
    elif kind == "Flatten":
        node = _flatten(node, keys)
    check_shape(node.shape)
    return node


def check_time_step(dt: object) -> float:
    """A user's seconds per time step."""
    seconds = finite("--dt", dt)
    if not 1e-15 <= seconds <= 1e6:
        raise HwnnError(f"--dt is {seconds:g}; give the seconds in a time step, such as 1e-4")
    return float(seconds)


def text(value: Any) -> str:
    """A name from a file, which HDF5 gives as bytes."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def check_shape(shape: Shape) -> None:
    if not 1 <= len(shape) <= MAX_AXES or min(shape) < 1 or math.prod(shape) > MAX_ELEMENTS:
        raise HwnnError(f"its shape is {list(shape)!s:.60}; give it 1 to {MAX_ELEMENTS:,} elements")


def whole_numbers(keys: Mapping[str, Any], key: str, count: int | None = None) -> Shape:
    """The integers of a parameter. If there must be `count`, one serves for all."""
    values = _numbers(keys, key).ravel()
    has_count = values.size <= MAX_AXES if count is None else values.size in (1, count)
    if not has_count or not (abs(values) <= 2**31).all() or (values % 1).any():
        raise HwnnError(f"its {key} is {values.tolist()!s:.60}; give {count or 'a few'} whole number(s)")
    return tuple(map(int, np.resize(values, count or values.size)))


def _numbers(keys: Mapping[str, Any], key: str) -> Reals:
    given: Any = keys.get(key)
    given = _DEFAULTS.get(key) if given is None else given
    try:
        # A live graph may hold PyTorch's tensors.
        values = np.asarray(given.tolist() if hasattr(given, "detach") else given, float)
    except (TypeError, ValueError):
        values = np.empty(0)
    if given is None or not values.size:
        raise HwnnError(f"its {key} is missing, or is not numbers; export the graph again")
    may_be_infinite = key == "r" or key.startswith("tau")
    if not ((abs(values) < _MAX_MAGNITUDE) | (may_be_infinite & (values == np.inf))).all():
        raise HwnnError(f"its {key} holds a number that is huge or not finite; check the training")
    return values


def _fitted(keys: Mapping[str, Any], key: str, shape: Shape) -> Reals:
    values = _numbers(keys, key)
    if values.size == math.prod(shape):
        return values.reshape(shape)
    try:
        return np.broadcast_to(values, (1,) * (values.ndim - len(shape)) + shape).reshape(shape)
    except ValueError:
        raise HwnnError(
            f"its {key} has the shape {list(values.shape)}, but {list(shape)} is needed; correct one of them"
        ) from None


def _elementwise(node: NirNode, keys: Mapping[str, Any], dt: float) -> NirNode:
    parameters = {_RENAMED.get(key, key): _fitted(keys, key, node.shape) for key in _ELEMENTWISE[node.kind]}
    if "tau" in parameters:
        # snnTorch writes a neuron that has no leak with an infinite tau and r.
        is_endless = np.isinf(parameters["tau"]) & np.isinf(parameters["r"])
        parameters["tau"] = np.where(is_endless, dt * ENDLESS_STEPS, parameters["tau"])
        parameters["r"] = np.where(is_endless, ENDLESS_STEPS, parameters["r"])
    if np.isinf(parameters.get("r", 0)).any():
        raise HwnnError("its r is infinite; give a finite one")
    for key in sorted(parameters.keys() & {"tau", "tau_syn"}):
        shortest = parameters[key].min()
        if shortest <= 0:
            raise HwnnError(f"its {key} is {shortest:g}; give a time above 0")
        if dt > shortest * (1 + _TIME_TOLERANCE):
            raise HwnnError(
                f"its {key} is {shortest:g}, so in a step of {dt:g} it would lose more than all it holds; "
                "give the shorter --dt that the graph was made for (snnTorch's is 1e-4)"
            )
    if node.kind == "IF" and dt != 1 and (parameters["r"] == 1).all():
        note("IF nodes whose r is 1 add their input in each step whatever --dt is, as in Sinabs.")
        parameters["r"] = parameters["r"] / dt
    if node.kind == "Delay":
        parameters["delay"] = _delay_steps(node.name, parameters["delay"] / dt)
    return replace(node, parameters=parameters)


def _delay_steps(name: str, exact: Reals) -> Reals:
    steps = np.floor(exact + 0.5)
    if exact.min() < 0 or steps.max() > MAX_PAST:
        raise HwnnError(
            f"it delays by {exact.min():g} to {exact.max():g} steps, and hwnn by 0 to {MAX_PAST:,}; "
            "give delays in the unit of --dt"
        )
    if (abs(steps - exact) > _TIME_TOLERANCE * steps).any():
        note(f"The delays of {name!r:.60} are rounded to whole steps of --dt.")
    return steps


def _dense(node: NirNode, keys: Mapping[str, Any]) -> NirNode:
    """Weights of more than two axes are a stack of matrices, each for one row of the input."""
    weight = _numbers(keys, "weight")
    while weight.ndim > 2 and len(weight) == 1:
        weight = weight[0]
    taken = (*weight.shape[:-2], *weight.shape[-1:])
    if weight.ndim == 2 and math.prod(taken) != node.size and node.shape[-1:] == taken:
        taken = node.shape
    if weight.ndim < 2 or math.prod(taken) != node.size:
        raise _misfit(weight, node)
    shape = (*taken[:-1], weight.shape[-2])
    check_shape(shape)
    parameters = {"weight": weight, "bias": _fitted(keys, "bias", shape)}
    return replace(node, input_shape=taken, shape=shape, parameters=parameters)


def _sliding(node: NirNode, keys: Mapping[str, Any]) -> NirNode:
    count = SLIDING_AXES[node.kind]
    is_pool = "Pool" in node.kind
    if len(node.shape) < count and not is_pool and keys.get("input_shape") is not None:
        extents = whole_numbers(keys, "input_shape", count)
    else:
        extents = node.shape[-count:]
    if len(extents) < count or min(extents) < 1 or node.size % math.prod(extents):
        raise HwnnError(
            f"it needs channels and {count} more axes, but {list(node.shape)} reaches it; add them"
        )
    channels = node.size // math.prod(extents)
    if is_pool:
        kernel = whole_numbers(keys, "kernel_size", count)
        check_shape(kernel)
        gain = 1 if node.kind == "SumPool2d" else 1 / math.prod(kernel)
        weight = np.broadcast_to(gain, (channels, 1, *kernel))
    else:
        weight = _numbers(keys, "weight")
        (groups,) = whole_numbers(keys, "groups", 1)
        if weight.ndim != count + 2 or weight.shape[1] * groups != channels or len(weight) % groups:
            raise _misfit(weight, node)
    axes = _axes(keys, extents, weight.shape[2:])
    patch_values = channels * math.prod(axis.kernel * axis.outputs for axis in axes)
    if weight.size > MAX_IMPORTED_WEIGHTS or patch_values > 4 * MAX_IMPORTED_WEIGHTS:
        raise HwnnError("its kernels are too large; use smaller ones, a stride or fewer channels")
    return replace(
        node,
        input_shape=(channels, *extents),
        shape=(len(weight), *(axis.outputs for axis in axes)),
        parameters={"weight": weight, "bias": _fitted(keys, "bias", weight.shape[:1])},
        axes=axes,
    )


def _axes(keys: Mapping[str, Any], extents: Shape, kernel: Shape) -> tuple[Axis, ...]:
    strides = whole_numbers(keys, "stride", len(kernel))
    dilations = whole_numbers(keys, "dilation", len(kernel))
    axes = list(map(Axis, extents, kernel, strides, dilations))
    word = text(keys.get("padding"))
    if word in ("same", "valid"):
        totals = [axis.span - 1 if word == "same" else 0 for axis in axes]
    else:
        totals = [2 * each for each in whole_numbers(keys, "padding", len(kernel))]
    axes = [
        axis._replace(before=total // 2, after=total - total // 2)
        for axis, total in zip(axes, totals, strict=True)
    ]
    padded = math.prod(axis.before + axis.extent + axis.after for axis in axes)
    if min(*strides, *dilations) < 1 or min(totals) < 0 or padded > 4 * MAX_ELEMENTS:
        raise HwnnError("give it a stride and a dilation of 1 or more, and a small padding of 0 or more")
    return tuple(axes)


def _flatten(node: NirNode, keys: Mapping[str, Any]) -> NirNode:
    # Some tools count a batch axis, so an axis may be out of range. The order of the elements is the same.
    count = len(node.shape)
    given = (whole_numbers(keys, key, 1)[0] for key in ("start_dim", "end_dim"))
    first, last = (min(max(axis, -count), count - 1) % count for axis in given)
    merged = math.prod(node.shape[first : last + 1])
    return replace(node, shape=(*node.shape[:first], merged, *node.shape[max(last + 1, first) :]))


def _misfit(weight: Reals, node: NirNode) -> HwnnError:
    return HwnnError(
        f"its weight has the shape {list(weight.shape)}, but {list(node.shape)} reaches it; correct either"
    )
