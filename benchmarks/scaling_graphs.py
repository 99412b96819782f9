"""Families of ONNX models that can have any size, for scaling.py."""

from itertools import pairwise

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Graph:
    def __init__(self, *shape: int | str) -> None:
        self.input = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def constant(self, array: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape: int) -> str:
        return self.constant(self.random.random(shape, np.float32) - 0.5)

    def op(self, kind: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def model(self, *outputs: str) -> onnx.ModelProto:
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "scaling", [self.input], results, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def layers(count: int) -> onnx.ModelProto:
    """Residual layers of five ops, with an open batch."""
    g, x = Graph("batch", 16), "x"
    for _ in range(count // 5):
        hidden = g.op("Relu", g.op("Add", g.op("MatMul", x, g.weight(16, 16)), g.weight(16)))
        x = g.op("LayerNormalization", g.op("Add", x, hidden), g.weight(16))
    return g.model(x)


def convolutions(count: int) -> onnx.ModelProto:
    g, x = Graph(1, 8, 10, 10), "x"
    for _ in range(count // 3):
        x = g.op("Add", x, g.op("Relu", g.op("Conv", x, g.weight(8, 8, 3, 3), pads=[1] * 4)))
    return g.model(x)


def chain(count: int) -> onnx.ModelProto:
    """Elementwise ops alone, all of which could be fused."""
    g, x = Graph(4, 16), "x"
    for _ in range(count // 2):
        x = g.op("Abs", g.op("Sub", x, "x"))
    return g.model(x)


def kernels(count: int) -> onnx.ModelProto:
    """Products of like cost, hardly any two of one shape."""
    g, x = Graph(1, 64), "x"
    for rows, columns in pairwise([64, *g.random.integers(32, 128, count)]):
        x = g.op("MatMul", x, g.weight(rows, columns))
    return g.model(x)


def weights(megabytes: int) -> onnx.ModelProto:
    g, side = Graph(8, 1024), megabytes * 128
    return g.model(g.op("MatMul", g.op("Relu", g.op("MatMul", "x", g.weight(1024, side))), g.weight(side, 1024)))


def branches(g: Graph, count: int) -> list[str]:
    return [g.op("Softmax", g.op("Mul", "x", g.weight(16))) for _ in range(count)]


def width(count: int) -> onnx.ModelProto:
    """One value has this many users, whose results are all alive at once."""
    g = Graph("batch", 16)
    return g.model(g.op("Sum", *branches(g, count)))


def heads(count: int) -> onnx.ModelProto:
    """Products of one operand, each an output."""
    g = Graph(4, 16)
    return g.model(*(g.op("MatMul", "x", g.weight(16, 16)) for _ in range(count)))


def concat(count: int) -> onnx.ModelProto:
    g = Graph("batch", 16)
    return g.model(g.op("Concat", *branches(g, count), axis=1))


def appends(count: int) -> onnx.ModelProto:
    """A result that grows by one part at a time."""
    g, x = Graph(4, 16), "x"
    for part in branches(g, count):
        x = g.op("Concat", x, part, axis=0)
    return g.model(x)


def folds(count: int) -> onnx.ModelProto:
    """All its ops collapse into one, which inherits all their names."""
    g, x = Graph(4, 16), "x"
    for _ in range(count // 2):
        x = g.op("Transpose", g.op("Add", x, g.weight(1)))
    return g.model(x)


def slices(count: int) -> onnx.ModelProto:
    """An unrolled recurrence, which takes one row at a time."""
    g = Graph(count, 16)
    rows, state = g.op("Abs", "x"), g.weight(16)
    for i in range(count):
        state = g.op("Softmax", g.op("Add", state, g.op("Gather", rows, g.constant(np.array(i)))))
    return g.model(state)


def rank(count: int) -> onnx.ModelProto:
    g, order = Graph(*[2] * count), list(reversed(range(count)))
    x = g.op("Add", g.op("Transpose", "x", perm=order), "x")
    return g.model(g.op("ReduceSum", x, g.constant(np.arange(0, count, 2))))
