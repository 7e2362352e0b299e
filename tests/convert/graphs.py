"""ONNX graphs made for tests, and onnxruntime as their oracle."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import hwnn


class Graph:
    """`graph.Relu(x)` adds a node and gives its output's name. Numbers and arrays become constants."""

    def __init__(self, shape=("N", 4), opset=17, seed=0):
        self.shape, self.opset, self.nodes, self.constants = shape, opset, [], []
        self.rng = np.random.default_rng(seed)

    def random(self, *shape):
        return self.rng.normal(size=shape)

    def __getattr__(self, operator):
        def add(*inputs, **attributes):
            name = f"{operator.lower()}{len(self.nodes)}"
            self.nodes.append(helper.make_node(operator, map(self.name, inputs), [name], name, **attributes))
            return name

        return add

    def name(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == float else array
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def dense(self, x, inputs, outputs):
        return self.Gemm(x, self.random(inputs, outputs) / inputs**0.5, self.random(outputs) / 4)

    def norm(self, x, size):
        return self.BatchNormalization(x, *self.random(3, size), self.rng.uniform(0.5, 4, size))

    def model(self, outputs=None, inputs=None, input_type=TensorProto.FLOAT):
        """`inputs` gives each input's shape by its name. By default the output is the last node's."""
        shapes = inputs or {"x": self.shape}
        inputs = [helper.make_tensor_value_info(name, input_type, shape) for name, shape in shapes.items()]
        outputs = [
            helper.make_tensor_value_info(
                name, TensorProto.INT64 if "argmax" in name else TensorProto.FLOAT, None
            )
            for name in outputs or self.nodes[-1].output[:1]
        ]
        graph = helper.make_graph(self.nodes, "test", inputs, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)


def oracle(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {session.get_inputs()[0].name: inputs.astype(np.float32)})[0]


def values(result, rows):
    return hwnn.predict(result.network, rows).values


def assert_close(result, rows, expected, share=0.005):
    expected = expected.reshape(len(rows), -1)
    assert result.passed
    # The range on all the rows that judged the formats can be a little wider than on these.
    assert (np.abs(values(result, rows) - expected) <= 1.2 * share * np.ptp(expected, axis=0) + 1e-6).all()
