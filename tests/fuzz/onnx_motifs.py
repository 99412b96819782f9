"""What the graphs that start as ONNX are made of. Each motif takes the name of a float32 value and gives another."""

import numpy as np
from onnx import TensorProto

FLOAT, BOOL, INT64 = TensorProto.FLOAT, TensorProto.BOOL, TensorProto.INT64
MOTIFS = []


def motif(weight):
    return lambda function: MOTIFS.extend([function] * weight) or function


@motif(3)
def unary(g, x):
    return g.node(g.choice(["Neg", "Relu", "Abs", "Tanh", "Sigmoid", "Identity", "Identity", "Softsign"]), x)


@motif(6)
def binary(g, x):
    shape = [g.choice([size, size, 1]) if size != 1 else g.choice([1, 3]) for size in g.shape(x)]
    other = g.value() if g.random() < 0.6 else g.floats(*shape[g.randint(0, len(shape)) :])
    return g.node(g.choice(["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"]), *g.sample([x, other], 2))


@motif(3)
def product(g, x):
    tied = [name for name, w in g.weights.items() if w.ndim == 2 and w.dtype == np.float32]
    if tied and g.random() < 0.5:
        return g.node("MatMul", x, g.node("Transpose", g.choice(tied)))
    w = g.floats(g.shape(x)[-1], g.randint(1, 4))
    return g.node("MatMul", x, g.node("Cast", w.astype(np.float16), to=FLOAT) if g.random() < 0.2 else w)


@motif(2)
def reduction(g, x):
    if g.random() < 0.3:
        return g.node("Softmax", x, axis=g.axis(x))
    kind = g.choice(["ReduceSum", "ReduceSum", "ReduceL1", "ReduceSumSquare"])
    return g.with_axes(kind, 13 if kind == "ReduceSum" else 18, x, [g.axis(x)], keepdims=g.randint(0, 1))


@motif(2)
def concat(g, x):
    return g.node("Concat", *g.sample([x, g.choice([x, g.value()]), x], g.randint(2, 3)), axis=g.axis(x))


@motif(3)
def slice_(g, x):
    start, end = (g.size() if g.random() < 0.25 else [g.choice([0, 1, 2, -1, -2, 5, -99, 2**40])] for _ in range(2))
    return g.node("Slice", x, start, end, [g.axis(x)], [g.choice([1, 1, 1, 2, -1])])


@motif(2)
def transpose(g, x):
    return g.node("Transpose", x, perm=g.sample(range(len(g.shape(x))), len(g.shape(x))))


@motif(4)
def reshape(g, x):
    kind = g.randrange(6)
    if kind == 0:
        return g.node("Flatten", x, axis=g.axis(x))
    if kind == 1:
        return g.with_axes(g.choice(["Unsqueeze", "Unsqueeze", "Squeeze"]), 13, x, [g.axis(x)])
    if kind == 2:
        return g.node("Reshape", x, g.choice([[-1], [0, -1], [0, 1, -1], [0, 0, -1], [-1, g.shape(x)[-1]]]))
    if kind == 3:
        return g.node("Reshape", x, g.node("Concat", *g.sample([g.size(x), [-1]], 2), axis=0))
    allowzero = {"allowzero": 1} if g.opset >= 14 and kind == 4 else {}
    return g.node("Reshape", g.node("Flatten", x, axis=0), g.node("Shape", g.choice([x, g.value()])), **allowzero)


@motif(2)
def stretch(g, x):
    rank, kind = len(g.shape(x)), g.randrange(4)
    if kind == 0:
        return g.node("Expand", x, g.node("Shape", g.value()))
    if kind == 1:
        return g.node("Tile", x, np.int64([g.choice([1, 1, 2]) for _ in range(rank)]))
    if kind == 2:
        return g.node("Pad", x, np.int64([g.choice([0, 0, 1, 2]) for _ in range(2 * rank)]))
    return g.node("Add", x, g.node("ConstantOfShape", g.node("Shape", g.value())))


@motif(1)
def gather(g, x):
    return g.node("Gather", x, np.int64(g.choice([0, -1, [0], [0, -1]])), axis=g.axis(x))


def question(g):
    return g.node(g.choice(["Equal", "Less", "Greater"]), g.size(), g.choice([[0], [1], [2], g.size()]))


@motif(3)
def sizes_as_data(g, x):
    if g.random() < 0.4:
        return g.node("Where", question(g), g.node("Neg", x), x)
    size = g.node("Size", g.value()) if g.random() < 0.3 else g.size()
    size = g.node(g.choice(["Sub", "Div", "Mod", "Add"]), size, [g.choice([1, 2, 3])]) if g.random() < 0.5 else size
    return g.node(g.choice(["Add", "Mul"]), x, g.node("Cast", size, to=FLOAT))


@motif(2)
def passed_through(g, x):
    kind = g.randrange(3)
    if kind == 0:
        return g.node("CumSum", x, np.int64(g.axis(x)), exclusive=g.randint(0, 1), reverse=g.randint(0, 1))
    if kind == 1:
        return g.node("Trilu", x, upper=g.randint(0, 1))
    return g.node("Resize", x, np.float32([]), np.float32([g.choice([1, 1, 2]) for _ in g.shape(x)]))


@motif(2)
def function(g, x):
    given = {"a": 0.25} if g.random() < 0.4 else {}
    return g.node("local.leak", x, **given) if g.random() < 0.5 else g.node("local.twice", x, g.value(), **given)


@motif(1)
def branch(g, x):
    by_data = g.node("Greater", g.node("ReduceSum", g.choice(list(g.declared)), keepdims=0), np.float32(0.1))
    then, otherwise = (g.subgraph(lambda: [(g.node("Sub", unary(g, x), x), FLOAT)]) for _ in range(2))
    return g.node("If", g.choice([by_data, question(g)]), then_branch=then, else_branch=otherwise)


@motif(1)
def loop(g, x):
    """The body's state may have the name of an input, which an alias of that input must not be renamed to."""
    state, alias = g.choice([g.name(), *g.declared]), g.node("Identity", x)
    inputs = [(g.name(), INT64, g.choice([[], [1]])), (going := g.name(), BOOL, []), (state, FLOAT, None)]
    body = g.subgraph(lambda: [(g.node("Identity", going), BOOL), (g.node("Add", state, alias), FLOAT)], inputs)
    count = g.with_axes("Squeeze", 13, g.size(), [0]) if g.random() < 0.5 else np.int64(g.randint(0, 3))
    return g.node("Loop", count, np.array(True), g.node("Neg", x), body=body)


def counted(g):
    """A small number that comes from data, as a vector."""
    is_positive = g.node("Cast", g.node("Greater", g.choice(list(g.declared)), np.float32(0.3)), to=INT64)
    return g.node("Mod", g.node("Reshape", g.node("ReduceSum", is_positive), [1]), [g.choice([2, 3, 5])])


@motif(5)
def sized_by_data(g, x):
    rank, kind, n = len(g.shape(x)), g.randrange(8), counted(g)
    if kind == 0:
        return g.node("Cast", g.node("NonZero", g.node("Greater", g.choice(list(g.declared)), np.float32(0))), to=FLOAT)
    if kind == 1:
        mask = g.node("Greater", g.node("Reshape", g.choice(list(g.declared)), [-1]), np.float32(0))
        return g.node("Compress", x, mask, **g.choice([{}, {"axis": g.axis(x)}]))
    if kind == 2:
        return g.node("Unique", g.choice(list(g.declared)), sorted=g.randint(0, 1))
    if kind == 3:
        return g.node("Slice", x, *g.sample([n, g.choice([[0], [-1], [99]])], 2), [g.axis(x)], [g.choice([1, 1, 2])])
    if kind == 4:
        return g.node("Pad", x, g.node("Concat", *g.sample([n, *[[0]] * (2 * rank - 1)], 2 * rank), axis=0))
    if kind == 5:
        return g.node("Tile", x, g.node("Concat", *g.sample([n, *[[1]] * (rank - 1)], rank), axis=0))
    if kind == 6:
        return g.node("Expand", x, g.node("Concat", n, *[[1]] * rank, axis=0))
    limit = g.node("Cast", g.with_axes("Squeeze", 13, n, [0]), to=FLOAT)
    return g.node("Add", g.with_axes("Unsqueeze", 13, x, [-1]), g.node("Range", np.float32(0), limit, np.float32(0.5)))
