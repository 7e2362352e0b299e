"""Weighted sums whose work follows the number of inputs that are not zero, as spikes seldom are.

NumPy has no quick way to scatter rows of weights, so that one loop is compiled. It stands in for a matrix
product, and all rounding stays with the layers' own models. Blocks here are in Fortran order.
"""

import ctypes
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.model.neurons import DenseModel
from hwnn.model.rounding import Array
from hwnn.model.sliding import AveragePoolModel, FilterModel, Patches
from hwnn.spec import Conv, Dense

# The inputs that are tested for zero at once.
_SCAN = 64
# The most weights that are added at once.
_MAX_LANES = 128
# A dense layer's matrix product is the quicker if more than this share of its inputs is not zero.
_MAX_DENSITY = 0.2

# For each vector and each input i that is not zero, and for k from firsts[i] up to firsts[i + 1]:
#     sums[vector, links[k, 0]:][:lanes] += inputs[vector, i] * weights[links[k, 1]:][:lanes]
_SCATTER = """
declare i64 @llvm.cttz.i64(i64, i1)
define void @scatter(ptr %inputs, ptr %sums, i64 %vectors, i64 %width, i64 %outputs,
                     ptr %firsts, ptr %links, ptr %weights) #0 {{
start:
    br label %vector
vector:
    %v = phi i64 [0, %start], [%v.next, %vector.end]
    %in.offset = mul i64 %v, %width
    %in = getelementptr {number}, ptr %inputs, i64 %in.offset
    %out.offset = mul i64 %v, %outputs
    %out = getelementptr {number}, ptr %sums, i64 %out.offset
    br label %scan
scan:
    %base = phi i64 [0, %vector], [%base.next, %scan.end]
    %values.at = getelementptr {number}, ptr %in, i64 %base
    %values = load <{scan} x {number}>, ptr %values.at, align 4
    %are.events = fcmp une <{scan} x {number}> %values, zeroinitializer
    %events = bitcast <{scan} x i1> %are.events to i64
    br label %test
test:
    %left = phi i64 [%events, %scan], [%left.next, %event], [%left.next, %link]
    %any = icmp ne i64 %left, 0
    br i1 %any, label %event, label %scan.end
event:
    %bit = call i64 @llvm.cttz.i64(i64 %left, i1 true)
    %below = sub i64 %left, 1
    %left.next = and i64 %left, %below
    %i = add i64 %base, %bit
    %value.at = getelementptr {number}, ptr %in, i64 %i
    %value = load {number}, ptr %value.at
    %lane = insertelement {row} poison, {number} %value, i64 0
    %factor = shufflevector {row} %lane, {row} poison, <{lanes} x i32> zeroinitializer
    %first.at = getelementptr i64, ptr %firsts, i64 %i
    %stop.at = getelementptr i64, ptr %first.at, i64 1
    %first = load i64, ptr %first.at
    %stop = load i64, ptr %stop.at
    %linked = icmp ult i64 %first, %stop
    br i1 %linked, label %link, label %test
link:
    %k = phi i64 [%first, %event], [%k.next, %link]
    %target.at = getelementptr [2 x i32], ptr %links, i64 %k, i64 0
    %source.at = getelementptr [2 x i32], ptr %links, i64 %k, i64 1
    %target = load i32, ptr %target.at
    %source = load i32, ptr %source.at
    %sum.at = getelementptr {number}, ptr %out, i32 %target
    %row.at = getelementptr {number}, ptr %weights, i32 %source
    %sum = load {row}, ptr %sum.at, align 4
    %row = load {row}, ptr %row.at, align 4
    %product = fmul contract {row} %row, %factor
    %total = fadd contract {row} %sum, %product
    store {row} %total, ptr %sum.at, align 4
    %k.next = add i64 %k, 1
    %more.links = icmp ult i64 %k.next, %stop
    br i1 %more.links, label %link, label %test
scan.end:
    %base.next = add i64 %base, {scan}
    %more.inputs = icmp ult i64 %base.next, %width
    br i1 %more.inputs, label %scan, label %vector.end
vector.end:
    %v.next = add i64 %v, 1
    %more.vectors = icmp ult i64 %v.next, %vectors
    br i1 %more.vectors, label %vector, label %done
done:
    ret void
}}
attributes #0 = {{ nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512" }}
"""


@cache
def _scatter(dtype: np.dtype[Any], lanes: int) -> Any:
    from hwnn._util.jit import CompiledModule  # LLVM is slow to load.

    number = "float" if dtype == np.float32 else "double"
    module = CompiledModule(
        _SCATTER.format(number=number, row=f"<{lanes} x {number}>", lanes=lanes, scan=_SCAN)
    )
    arguments = *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3, *[ctypes.c_void_p] * 3
    function: Any = ctypes.CFUNCTYPE(None, *arguments)(module.address("scatter"))
    function.module = module
    return function


def _aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """An empty array that starts on a cache line, so that a row of sums is seldom split between two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory: Array = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return np.asarray(memory[start : start + size].view(dtype).reshape(shape))


class SparseProduct:
    """The sums of filters at each position, in the type of `weights`, which must hold every partial sum.

    Parameters
    ----------
    weights, bias : ndarray of floats
        A row per filter.
    sources : ndarray of int, shape (positions, weights per filter)
        The input that each column of `weights` meets. One of `inputs` or more stands for a zero.
    inputs : int
    """

    def __init__(self, weights: Array, bias: Array, sources: NDArray[np.intp], inputs: int) -> None:
        self._filters = len(weights)
        lanes = min(1 << (self._filters - 1).bit_length(), _MAX_LANES)
        self._scatter = _scatter(weights.dtype, lanes)
        padded = -(-self._filters // lanes) * lanes
        self._weights = _aligned((weights.shape[1], padded), weights.dtype)
        self._weights[:] = np.pad(weights.T, ((0, 0), (0, padded - self._filters)))
        self._bias = np.tile(np.pad(bias.ravel(), (0, padded - self._filters)), (len(sources), 1))
        self._width = -(-inputs // _SCAN) * _SCAN

        positions, columns = np.nonzero(sources < inputs)
        origins = sources[positions, columns]
        links = np.column_stack([positions, columns])[np.argsort(origins, kind="stable")] * padded
        self._links = np.asarray(links[:, None] + np.arange(0, padded, lanes)[:, None], np.int32, order="C")
        counts = np.bincount(origins, minlength=inputs) * (padded // lanes)
        self._firsts = np.concatenate([[0], np.cumsum(counts)], dtype=np.int64)
        self._tables = [table.ctypes.data for table in (self._firsts, self._links, self._weights)]

    def __call__(self, codes: Array) -> Array:
        """The sums as (positions, filters, vectors), for a block of at least one vector."""
        inputs, vectors = codes.shape
        dtype = self._weights.dtype
        if inputs == self._width:
            rows = np.ascontiguousarray(codes.T, dtype)
        else:
            rows = np.empty((vectors, self._width), dtype)
            rows[:, :inputs] = codes.T
            rows[:, inputs:] = 0
        sums = _aligned((vectors, *self._bias.shape), dtype)
        sums[:] = self._bias
        self._scatter(
            rows.ctypes.data, sums.ctypes.data, vectors, self._width, self._bias.size, *self._tables
        )
        return sums[..., : self._filters].transpose(1, 2, 0)


def event_driven(model: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """A layer's `model` with a `SparseProduct` for its sums, if that can be; and otherwise as it is."""
    if isinstance(model, AveragePoolModel):
        return _sparse_pool(model)
    if not isinstance(model, DenseModel) or np.dtype(model.dtype).kind != "f":
        return model
    if isinstance(model, FilterModel):
        is_plain = isinstance(model.layer, Conv) and not model.padding and (model.scales == 1).all()
        is_plain = is_plain and model.groups <= _MAX_LANES
        return _sparse_filters(model) if is_plain else model
    return _sparse_dense(model) if isinstance(model.layer, Dense) and model.layer.has_exact_sum else model


def _sparse_dense(model: DenseModel) -> Callable[[Array], Array]:
    weights, bias = model.coefficients
    product = SparseProduct(weights, bias, np.arange(weights.shape[1])[None], weights.shape[1])

    def outputs(codes: Array) -> Array:
        sample = codes[:, :: max(codes.shape[1] // 4, 1)] != 0
        if np.count_nonzero(sample) > _MAX_DENSITY * sample.size:
            return model.activated((codes.T.astype(model.dtype, copy=False) @ weights.T).T + bias)
        return model.activated(product(codes)[0])

    return outputs


def _sparse_filters(model: FilterModel) -> Callable[[Array], Array]:
    weights, bias = model.coefficients
    product = _patch_product(model.patches, weights, bias, model.groups)
    return lambda codes: model.activated(product(codes)).reshape(-1, codes.shape[1])


def _sparse_pool(model: AveragePoolModel) -> Callable[[Array], Array]:
    if model.exact_weight is None or model.patches.channels > _MAX_LANES:
        return model
    patches = model.patches
    weights = np.full((patches.channels, patches.taps), model.exact_weight, np.float32)
    product = _patch_product(patches, weights, np.zeros(patches.channels, np.float32), patches.channels)
    return lambda codes: product(codes).reshape(-1, codes.shape[1])


def _patch_product(patches: Patches, weights: Array, bias: Array, groups: int) -> SparseProduct:
    """The product for filters in so many `groups`. Each gets weights of zero for the others' channels."""
    by_group = weights.reshape(groups, -1, patches.taps, 1, patches.channels // groups)
    own_channels = np.eye(groups, dtype=weights.dtype)[:, None, None, :, None]
    full = (by_group * own_channels).reshape(len(weights), -1)
    channels = np.tile(np.arange(patches.channels), (patches.positions, 1))
    sources = patches.inputs(np.arange(patches.positions), channels)
    return SparseProduct(full, bias, sources, patches.pixel_count * patches.channels)
