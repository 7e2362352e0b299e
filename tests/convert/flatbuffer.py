"""TFLite files made for tests, with what TFLite's specification says that they compute."""

from typing import NamedTuple

import flatbuffers
import numpy as np
import tflite


class Tensor(NamedTuple):
    """A tensor's `index` in the file, and its `codes` on the test's rows. With no scale they are real."""

    index: int
    codes: np.ndarray
    scale: float | None = None
    zero: int = 0

    @property
    def values(self):
        return self.codes if self.scale is None else (self.codes - self.zero) * self.scale


class TfliteFile:
    """Each method adds an operator, and works out its result on `rows`. With no `scale`, it is all float."""

    def __init__(self, rows, scale=None, zero=0):
        self.rng = np.random.default_rng(0)
        self.is_float = scale is None
        self.tensors = []
        self.operators = []
        self.input = self.variable(rows, scale, zero)

    def variable(self, codes, scale, zero):
        scale = scale and float(np.float32(scale))
        self.tensors.append(
            ((1, *codes.shape[1:]), "INT8" if scale else "FLOAT32", None, scale and [scale], zero, 0)
        )
        return Tensor(len(self.tensors) - 1, codes, scale, zero)

    def constant(self, array, scales=None, axis=0):
        self.tensors.append((array.shape, array.dtype.name.upper(), array.tobytes(), scales, 0, axis))
        return len(self.tensors) - 1

    def operator(self, kind, inputs, values, *, like=None, options=None, **settings):
        """Add an operator with these real results, quantised `like` a tensor or else over their range."""
        scale = None
        zero = 0
        if like:
            scale, zero = like.scale, like.zero
        elif not self.is_float:
            low = min(values.min(), 0)
            scale = float(np.float32(0.9 * (values.max() - low) / 255))
            zero = max(round(-128 - low / scale), -128)
        codes = np.rint(values / scale + zero).clip(-128, 127) if scale else values
        output = self.variable(codes, scale, zero)
        self.operators.append((kind, inputs, output.index, options, settings))
        return output

    def parameters(self, x, shape, axis):
        """Return the indices of random weights and biases, and their real values."""
        codes = self.rng.integers(-127, 128, shape)
        scales = self.rng.uniform(0.002, 0.006, shape[axis]).astype(np.float32)
        weights = np.moveaxis(np.moveaxis(codes, axis, -1) * scales.astype(float), -1, axis)
        if self.is_float:
            bias = self.rng.normal(size=shape[axis]).astype(np.float32)
            return [self.constant(weights.astype(np.float32)), self.constant(bias)], weights, bias
        bias = self.rng.integers(-2000, 2000, shape[axis], np.int32)
        indices = [self.constant(codes.astype(np.int8), scales, axis), self.constant(bias, scales * x.scale)]
        return indices, weights, bias * scales.astype(float) * x.scale

    def conv(self, x, filters=None, stride=1, relu=True):
        """A 3 x 3 convolution with "same" padding. Without `filters`, it is depthwise."""
        _, height, width, channels = x.codes.shape
        shape = (filters, 3, 3, channels) if filters else (1, 3, 3, channels)
        indices, weights, bias = self.parameters(x, shape, 0 if filters else 3)
        top, left = (int(stride == 1 or extent % 2) for extent in (height, width))
        padded = np.pad(x.values, [(0, 0), (top, 2 - top), (left, 2 - left), (0, 0)])
        sums = bias
        for row, column in np.ndindex(3, 3):
            tap = padded[:, row : row + height : stride, column : column + width : stride]
            sums = sums + (tap @ weights[:, row, column].T if filters else tap * weights[0, row, column])
        return self.operator(
            "CONV_2D" if filters else "DEPTHWISE_CONV_2D",
            [x.index, *indices],
            np.maximum(sums, 0) if relu else sums,
            options="Conv2DOptions" if filters else "DepthwiseConv2DOptions",
            StrideH=stride,
            StrideW=stride,
            FusedActivationFunction=int(relu),
            **({} if filters else {"DepthMultiplier": 1}),
        )

    def dense(self, x, neurons):
        rows = x.values.reshape(len(x.codes), -1)
        indices, weights, bias = self.parameters(x, (neurons, rows.shape[1]), 0)
        return self.operator(
            "FULLY_CONNECTED", [x.index, *indices], rows @ weights.T + bias, options="FullyConnectedOptions"
        )

    def add(self, first, second):
        total = np.maximum(first.values + second.values, 0)
        return self.operator(
            "ADD", [first.index, second.index], total, options="AddOptions", FusedActivationFunction=1
        )

    def pool(self, x, kind):
        """A 2 x 2 pool. An average of codes is rounded with its ties away from 0."""
        rows, height, width, channels = x.codes.shape
        windows = x.codes.reshape(rows, height // 2, 2, width // 2, 2, channels)
        codes = windows.max(axis=(2, 4)) if kind == "MAX_POOL_2D" else windows.mean(axis=(2, 4))
        if x.scale:
            codes = np.sign(codes) * np.floor(np.abs(codes) + 0.5)
        sizes = dict.fromkeys(("StrideH", "StrideW", "FilterHeight", "FilterWidth"), 2)
        values = x._replace(codes=codes).values
        return self.operator(kind, [x.index], values, like=x, options="Pool2DOptions", Padding=1, **sizes)

    def mean(self, x):
        axes = self.constant(np.array([1, 2], np.int32))
        return self.operator("MEAN", [x.index, axes], x.values.mean(axis=(1, 2)), options="ReducerOptions")

    def tobytes(self):
        builder = flatbuffers.Builder()

        def table(kind, /, **fields):
            getattr(tflite, f"{kind}Start")(builder)
            for name, value in fields.items():
                getattr(tflite, f"{kind}Add{name}")(builder, value)
            return getattr(tflite, f"{kind}End")(builder)

        def tables(offsets):
            builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return builder.EndVector()

        def vector(values, dtype=np.int32):
            return builder.CreateNumpyVector(np.array(values, dtype))

        buffers = [table("Buffer")]
        tensors = []
        for shape, kind, content, scales, zero, axis in self.tensors:
            fields = {"Shape": vector(shape), "Type": getattr(tflite.TensorType, kind)}
            if content:
                fields["Buffer"] = len(buffers)
                buffers.append(table("Buffer", Data=builder.CreateByteVector(content)))
            if scales is not None:
                levels = {
                    "Scale": vector(scales, np.float32),
                    "ZeroPoint": vector([zero] * len(scales), np.int64),
                }
                fields["Quantization"] = table("QuantizationParameters", **levels, QuantizedDimension=axis)
            tensors.append(table("Tensor", **fields))
        codes = []
        operators = []
        for kind, inputs, output, options, settings in self.operators:
            fields = {"OpcodeIndex": len(codes), "Inputs": vector(inputs), "Outputs": vector([output])}
            if options:
                fields["BuiltinOptionsType"] = getattr(tflite.BuiltinOptions, options)
                fields["BuiltinOptions"] = table(options, **settings)
            operators.append(table("Operator", **fields))
            number = getattr(tflite.BuiltinOperator, kind)
            codes.append(table("OperatorCode", BuiltinCode=number, DeprecatedBuiltinCode=min(number, 127)))
        ports = {"Inputs": vector([self.input.index]), "Outputs": vector([self.operators[-1][2]])}
        graph = table("SubGraph", Tensors=tables(tensors), Operators=tables(operators), **ports)
        parts = {"OperatorCodes": tables(codes), "Subgraphs": tables([graph]), "Buffers": tables(buffers)}
        builder.Finish(table("Model", Version=3, **parts), b"TFL3")
        return bytes(builder.Output())
