"""Seeded random graphs that start as ONNX, with what only ONNX has: functions, subgraphs, annotations and names.

A graph grows by one motif at a time, which stays if ONNX Runtime can still run it. Its results on the plain graph are
the right ones. The file that nnopt gets also has stale annotations, and dimension names that are shared or missing.
"""

from dataclasses import dataclass
from random import Random

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from fuzz.onnx_motifs import MOTIFS
from onnx import TensorProto, helper, numpy_helper

OPSETS = (11, 13, 14, 17, 18, 21)
FUNCTIONS = (
    "leak <a: float = 0.5> (p) => (q) { q = LeakyRelu<alpha: float = @a>(p) }",
    "twice <a> (p, r) => (q) { t = local.leak<a: float = @a>(p)  x0 = Neg(t)  q = Add(x0, r) }",
)


def in_onnxruntime(model, calls):
    """None for a call that it refuses. It would share memory between values whose dimensions have the same names."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level, options.enable_mem_reuse = 1, 4, False
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def run(feeds):
        try:
            return session.run(None, feeds)
        except Exception:
            return None

    return list(map(run, calls))


@dataclass
class Case:
    model: onnx.ModelProto
    calls: list
    expected: list


class Grower(Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numbers, self.opset = np.random.default_rng(seed), self.choice(OPSETS)
        self.nodes, self.weights, self.count = [], {}, 0
        base = [self.choice([None, None, 1, 2, 3, 4]) for _ in range(self.randint(1, 3))]
        self.declared = {f"x{i}": base[self.choice([0, 0, len(base) - 1]) :] for i in range(self.randint(1, 3))}
        self.calls = [self._call(len(base), sizes) for sizes in ([2, 3, 4, 5], [1, 2, 3], [0, 1, 2, 6], [0, 1, 3, 7])]
        self.arrays = dict(self.calls[0])
        """Each value that motifs may use, as it is in the first call."""

    def _call(self, rank, choices):
        usual = [self.choice(choices) for _ in range(rank)]

        def size(axis):
            return self.choice(choices) if min(choices) < 2 and self.random() < 0.25 else usual[axis]

        shapes = {x: [n or size(axis) for axis, n in enumerate(dims, -len(dims))] for x, dims in self.declared.items()}
        return {name: self.floats(*shape) for name, shape in shapes.items()}

    def floats(self, *shape):
        return np.asarray(self.numbers.integers(-8, 9, shape) / 4, np.float32)

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def constant(self, value):
        self.weights[name := self.name()] = np.asarray(value)
        return name

    def node(self, kind, *inputs, **attributes):
        domain, _, kind = kind.rpartition(".")
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, inputs, [name := self.name()], domain=domain, **attributes))
        return name

    def with_axes(self, kind, since, x, axes, **attributes):
        if self.opset >= since:
            return self.node(kind, x, np.int64(axes), **attributes)
        return self.node(kind, x, axes=axes, **attributes)

    def value(self):
        return self.choice(list(self.arrays)[-self.choice([1, 1, 3, 99]) :])

    def shape(self, x):
        return self.arrays[x].shape

    def axis(self, x):
        return self.randrange(-len(self.shape(x)), len(self.shape(x)))

    def size(self, x=None):
        x = x or self.value()
        return self.node("Gather", self.node("Shape", x), [self.axis(x)])

    def subgraph(self, build, inputs=()):
        outer, self.nodes = self.nodes, []
        outputs = [helper.make_tensor_value_info(name, kind, None) for name, kind in build()]
        inner, self.nodes = self.nodes, outer
        infos = [helper.make_tensor_value_info(*entry) for entry in inputs]
        return helper.make_graph(inner, self.name(), infos, outputs)

    def model(self, outputs, names=lambda x, axis: None):
        inputs = [
            helper.make_tensor_value_info(x, TensorProto.FLOAT, [n or names(x, axis) for axis, n in enumerate(shape)])
            for x, shape in self.declared.items()
        ]
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        weights = [numpy_helper.from_array(array, name) for name, array in self.weights.items()]
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("local", 1)]
        header = f'<domain: "local", opset_import: ["": {self.opset}, "local": 1]> '
        functions = [onnx.parser.parse_function(header + text) for text in FUNCTIONS]
        graph = helper.make_graph(self.nodes, "random", inputs, results, weights)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)

    def joins_fit(self):
        """For each call, whether it is valid. ONNX Runtime lets an empty operand of a Concat have any shape."""
        joins = [node for node in self.nodes if node.op_type == "Concat" and node.output[0] in self.arrays]
        names = list(dict.fromkeys(name for node in joins for name in node.input))
        if not names:
            return [True] * len(self.calls)

        def fit(arrays):
            shapes = {name: array.shape for name, array in zip(names, arrays)}
            across = [{tuple(np.delete(shapes[x], node.attribute[0].i)) for x in node.input} for node in joins]
            return all(len(each) == 1 for each in across)

        return [arrays is not None and fit(arrays) for arrays in in_onnxruntime(self.model(names), self.calls)]

    def grow(self):
        nodes, weights = list(self.nodes), dict(self.weights)
        try:
            y = self.choice(MOTIFS)(self, self.value())
            first, *others = in_onnxruntime(self.model([y]), self.calls)
            if first is not None and any(others) and first[0].size < 2000:
                self.arrays[y] = first[0]
                if self.nodes[-1].op_type != "Concat" or self.joins_fit()[0]:
                    return
                del self.arrays[y]
        except Exception:  # the motif does not suit the value, or ONNX Runtime says so
            pass
        self.nodes, self.weights = nodes, weights


def generate(seed):
    g = Grower(seed)
    for _ in range(g.randint(3, 9)):
        g.grow()
    values = list(g.arrays)
    outputs = list(dict.fromkeys([values[-1], *g.sample(values, g.randint(0, 1))]))
    expected = in_onnxruntime(g.model(outputs), g.calls)
    model = g.model(outputs, lambda x, axis: g.choice([None, "n", "n", "m", "x0_0", f"{x}_{axis}"]))
    for name in values[len(g.declared) :]:
        if name not in outputs and g.random() < 0.4:
            shape = [g.choice([size, "n"]) for size in g.shape(name)]
            model.graph.value_info.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
    taken = [(feeds, results) for feeds, results, fits in zip(g.calls, expected, g.joins_fit()) if results and fits]
    return Case(model, [feeds for feeds, _ in taken], [results for _, results in taken])
