"""What graphs are built from, and the motifs of one op or a few.

A motif takes the draws and a value, and gives a new value. It may raise Misfit or ShapeError, and is then dropped.
"""

from typing import NamedTuple

import numpy as np
from fuzz.draws import DTYPES, FLOATS, need
from lowering.harness import block_weights, narrow_weights

from nnopt.core import dtypes
from nnopt.core.block_forms import BLOCK_FORMS
from nnopt.core.dtypes import BOOL, I16, I64, is_float
from nnopt.core.shapes import dims
from nnopt.core.shapes.guards import collecting_guards
from nnopt.dialects import nn

FUNCTIONS = [operator for operator in nn.OPERATORS.values() if isinstance(operator, nn.Function)]
REDUCTIONS = [nn.reduce_sum, nn.reduce_sum, nn.reduce_mean, nn.reduce_max, nn.reduce_min, nn.reduce_prod]


class Motif(NamedTuple):
    build: object
    weight: float
    ranks: tuple
    """The ranks to choose from when this motif starts a graph."""


MOTIFS = []


def motif(weight, ranks=(0, 1, 2, 2, 3, 3, 4, 4, 5)):
    def register(build):
        MOTIFS.append(Motif(build, weight, ranks))
        return build

    return register


def swapped(g, function, a, b):
    return function(b, a) if g.chance(0.3) else function(a, b)


@motif(8)
def function(g, x):
    kind = "f" if is_float(x.dtype) else "b" if x.dtype == BOOL else "i"
    f = g.choice([f for f in FUNCTIONS if kind in f.accepts])
    return f(*g.shuffled([x, *(g.partner(x) for _ in range(f.arity - 1))]))


@motif(1)
def bits(g, x):
    x = nn.cast(x, g.choice([dtype for dtype in DTYPES if dtype not in FLOATS]))
    return g.choice([f for f in FUNCTIONS if f.arity == 2])(x, g.partner(x))


@motif(4)
def arithmetic(g, x):
    return swapped(g, g.choice([nn.add, nn.add, nn.mul, nn.sub, nn.div, nn.maximum]), x, g.partner(x, constant=0.1))


@motif(5)
def affine(g, x):
    for _ in range(g.choice([1, 1, 2, 2, 3])):
        shape = [dim if isinstance(dim, int) else 1 for dim in g.narrowed(x.shape)]
        c = g.scalar(x.dtype) if g.chance(0.3) else g.constant(shape, x.dtype)
        x = swapped(g, g.choice([nn.add, nn.add, nn.mul, nn.mul, nn.sub, nn.div]), x, c)
    return x


@motif(1.5)
def sizes(g, x):
    if g.symbols and g.chance(0.7):
        return x + nn.dim_value(g.choice(g.symbols) + g.choice([0, g.dim()]), x.dtype)
    return x + nn.cast(nn.iota(x.shape[-1] if x.rank else g.dim()), x.dtype)


@motif(2)
def clamps(g, x):
    for _ in range(g.randint(1, 3)):
        low, high = g.scalar(x.dtype), g.scalar(x.dtype)
        x = g.choice([nn.relu(x), nn.maximum(x, low), nn.minimum(high, x), nn.clamp(x, low, high)])
    return x


@motif(2.5)
def casts(g, x):
    if g.chance(0.15):
        return nn.bitcast(x, g.choice([dtype for dtype in DTYPES if dtype.itemsize == x.dtype.itemsize]))
    y = nn.cast(x, g.choice(DTYPES))
    return nn.cast(y, g.choice([x.dtype, g.choice(FLOATS), g.choice(DTYPES)])) if g.chance(0.5) else y


@motif(2)
def select(g, x):
    compare = g.choice([nn.less, nn.less_equal, nn.equal])
    condition = compare(x, g.partner(x)) if g.chance(0.4) else g.partner(x, BOOL)
    return nn.select(nn.bit_not(condition) if g.chance(0.3) else condition, *g.shuffled([x, g.partner(x)]))


@motif(5)
def transpose(g, x):
    need(x.rank > 1)
    return nn.transpose(x, g.shuffled(range(x.rank)))


@motif(5)
def reshape(g, x):
    shape = list(x.shape)
    for _ in range(g.randint(1, 2)):
        axis = g.randint(0, len(shape))
        dim = shape[axis] if axis < len(shape) else 1
        factors = [f for f in (2, 3, 4, 5, 8) if dim != f and dims.exact_quotient(dim, f) is not None]
        if factors and g.chance(0.6):
            factor = g.choice(factors)
            shape[axis : axis + 1] = g.shuffled([factor, dims.exact_quotient(dim, factor)])
        elif axis + 1 < len(shape) and g.chance(0.7):
            merged = shape[axis : axis + 2]
            shape[axis : axis + 2] = g.slip([dims.product(merged)], merged[::-1])
        else:
            shape.insert(axis, 1)
    return nn.reshape(x, shape)


@motif(1.5)
def broadcast(g, x):
    return nn.broadcast(x, (*g.shape(g.randint(0, 1)), *(g.dim() if dim == 1 else dim for dim in x.shape)))


@motif(5)
def cut(g, x):
    axis, step = g.axis(x), g.choice([1, 1, 1, 1, 2, 3, -1, -2])
    dim, least = x.shape[axis], g.least(x.shape[axis])
    skipped = g.randint(0, max(least - 1, 0))
    size = dims.ceil_div(dim - skipped, abs(step))
    if g.chance(0.6):
        size = g.randint(0 if g.has_empty else min(g.least(size), 1), g.least(size))
    start = skipped if step > 0 else dim - 1 - skipped
    return nn.slice_axis(x, axis, start if size != 0 else 0, size, step)


@motif(4)
def concat(g, x):
    axis, parts = g.axis(x), [x]
    for _ in range(g.choice([0, 1, 1, 1, 2, 3])):
        part = x if g.chance(0.2) else g.operand(nn.with_dim(x.shape, axis, g.dim()), x.dtype, constant=0.2)
        parts.append(nn.absolute(part) if x.dtype != BOOL and g.chance(0.3) else part)
    return nn.concat(g.shuffled(parts), axis)


@motif(2.5)
def pad(g, x):
    low, high = ([g.choice([0, 0, 1, 2, g.choice([3, *g.symbols])]) for _ in x.shape] for _ in range(2))
    y = nn.pad(x, fill := g.operand((), x.dtype, constant=0.8), low, high)
    return nn.pad(y, g.slip(fill, 1), high, low) if g.chance(0.15) else y


@motif(4)
def reduce(g, x):
    kind = g.choice(REDUCTIONS)
    y = kind(x * g.scalar(x.dtype) if g.chance(0.15) else x, g.axes(x))
    if g.chance(0.2):
        y = g.slip(kind, *REDUCTIONS)(y, g.axes(y))
    return g.choice([y, y, nn.reshape(y, [dim for dim in y.shape if dim != 1]), nn.maximum(x, y)])


@motif(1)
def cumulative(g, x):
    return nn.cumulative(x, g.axis(x), g.choice(["add", "add", "mul"]))


@motif(2.5)
def gather(g, x):
    axis = g.axis(x)
    return nn.gather(x, g.indices(g.shape(g.choice([0, 1, 1, 2])), x.shape[axis]), axis)


@motif(1)
def scatter(g, x):
    axis = g.axis(x)
    indices = g.indices(g.shape(g.choice([0, 1, 1, 2])), x.shape[axis])
    updates = g.operand(nn.with_dim(x.shape, axis, *indices.shape), x.dtype)
    combines = ["replace"] if x.dtype == BOOL else ["replace", "replace", "add", "mul", "min", "max"]
    return nn.scatter(x, indices, updates, axis, g.choice(combines))


@motif(0.7)
def sort(g, x):
    axis = g.axis(x)
    order = nn.arg_sort(x, axis, g.randint(0, min(g.least(x.shape[axis]), 9)), g.chance(0.5))
    return nn.gather(x, order, axis) if g.chance(0.3) else order


def widened(g, x):
    """x, or now and then x as the operand of a widening product."""
    widen = dtypes.is_integer(x.dtype) and g.chance(0.6)
    is_short = x.dtype == I16 or (x.dtype.itemsize == 1 and g.chance(0.3))
    return nn.cast(x, I16) if widen and not is_short else x, widen


@motif(5, ranks=(1, 2, 2, 3, 3, 4))
def linear(g, x):
    need(x.rank)
    x, widen = widened(g, x)
    batch = g.narrowed(x.shape[:-2]) if g.chance(0.3) else ()
    if x.rank > 1 and g.chance(0.15):
        return nn.matmul(g.operand((*batch, g.dim(), x.shape[-2]), x.dtype, constant=0.7), x, widen)
    shape = g.slip((*batch, x.shape[-1], g.dim()), x.shape[-1:])
    y = nn.matmul(x, g.operand(shape, x.dtype, constant=0.7), widen)
    return affine(g, y) if g.chance(0.3) else y


@motif(3)
def einsum(g, x):
    x, widen = widened(g, x)
    left = list(nn.LETTERS[: x.rank])
    for a in range(1, x.rank):
        if x.shape[a] == x.shape[a - 1] and g.chance(0.3):
            left[a] = left[a - 1]
    sizes = {**dict(zip(left, x.shape)), "y": g.dim(), "z": g.dim()}
    right = g.shuffled([letter for letter in sizes if g.chance(0.5)])
    right += right[:1] * g.chance(0.05)
    kept = [a for a in sizes if a in left + right and g.chance(0.3 if a in left and a in right else 0.9)]
    equation = f"{''.join(left)},{''.join(right)}->{''.join(g.shuffled(kept) if g.chance(0.5) else kept)}"
    return nn.einsum(x, g.operand([sizes[letter] for letter in right], x.dtype), equation, widen)


def geometry(g, window):
    """Strides, dilations and the two paddings."""
    if g.chance(0.5):
        same = [taps // 2 for taps in window] if g.chance(0.7) else [0] * len(window)
        return [g.choice([1, 1, 2])] * len(window), [1] * len(window), same, same
    return [[g.choice(options) for _ in window] for options in ([1, 1, 2, 3], [1, 1, 2], [0, 0, 1, 2], [0, 0, 1, 3])]


@motif(7, ranks=(3, 4, 4, 4, 4, 5))
def convolve(g, x):
    need(3 <= x.rank <= 5 and isinstance(channels := x.shape[1], int))
    x, widen = widened(g, x)
    space = x.rank - 2
    if g.chance(0.15):
        low, high = ([g.slip(0, 1), 0, *(g.randint(0, 2) for _ in range(space))] for _ in range(2))
        x = nn.pad(x, g.slip(0, 1), low, high)
    elif g.chance(0.15):
        x = affine(g, x)
    groups = g.choice([1, 1, 1, max(channels, 1), g.choice([n for n in range(1, 9) if channels % n == 0])])
    filters = g.size() if groups == 1 else groups * g.choice([1, 1, 1, 2, 3, 8])
    window = [g.choice([1, 3, 3])] * space if g.chance(0.6) else [g.choice([1, 2, 3, 5]) for _ in range(space)]
    w = g.operand((filters, channels // groups, *window), x.dtype, constant=0.85)
    y = nn.conv(x, w, *geometry(g, window), groups, widen)
    return g.choice([affine, batch_norm])(g, y) if is_float(y.dtype) and g.chance(0.3) else y


@motif(1, ranks=(1, 2, 3, 3, 4, 4))
def quantized_layer(g, x):
    """Bytes less a zero point, against weights of 7 or 8 bits."""
    need(x.rank and dtypes.is_integer(x.dtype))
    codes = nn.cast(x, g.choice([dtypes.U8, dtypes.I8]))
    x = nn.cast(codes, I16) - nn.cast(g.operand((), codes.dtype, constant=0.6), I16)
    most, filters = g.choice([64, 127]), g.choice([8, 9, 24, 35])

    def weights(*shape):
        return np.random.default_rng(g.randint(0, 999)).integers(-most, most + 1, shape).astype(I16)

    if x.rank > 2 and isinstance(x.shape[1], int) and g.chance(0.5):
        window = [g.choice([1, 2, 3]) for _ in x.shape[2:]]
        return nn.conv(x, weights(filters, x.shape[1], *window), *geometry(g, window), widen=True)
    need(isinstance(x.shape[-1], int))
    return nn.matmul(x, weights(x.shape[-1], filters), widen=True)


@motif(3, ranks=(1, 3, 4, 4, 4))
def pool(g, x):
    lead = 2 if x.rank > 2 and g.chance(0.8) else 0
    window = [g.choice([1, 2, 3, 5]) for _ in x.shape[lead:]]
    parts = [[idle] * lead + part for idle, part in zip((1, 1, 1, 0, 0), (window, *geometry(g, window)))]
    return g.choice([nn.max_pool, nn.sum_pool])(x, *parts)


@motif(1.5, ranks=(2, 3, 4, 4))
def batch_norm(g, x):
    need(x.rank >= 2)
    constant = g.slip(1, 0.5)
    scale, bias, mean, deviation = (g.operand(x.shape[1:2], x.dtype, constant) for _ in range(4))
    variance = nn.constant(np.abs(deviation.operator.value.array)) if is_constant(deviation) else nn.absolute(deviation)
    return nn.batch_norm(x, scale, bias, mean, variance, g.choice([2**-17, 2**-10]))


def is_constant(x):
    return isinstance(x, nn.Apply) and isinstance(x.operator, nn.Constant)


@motif(3)
def normalize(g, x):
    over = g.axes(x)
    norms = [nn.layer_norm(x, over, 2**-17), nn.rms_norm(x, over, 2**-10)]
    return g.choice([nn.softmax(x, over), nn.log_softmax(x, over), *norms])


def step(g, x, other):
    """The body of a region: it keeps the type of x, and sees nothing but its arguments."""
    options = [lambda: other, lambda: x, lambda: nn.maximum(x, other), lambda: x * other + x]
    options += [lambda: nn.slice_axis(x, 0, x.shape[0] - 1, x.shape[0], -1)] * (x.rank > 0)
    options += [lambda: x - nn.reduce_max(other, g.axes(x))]
    options += [lambda: nn.matmul(x, g.constant(x.shape[-1:] * 2, x.dtype))]
    return g.choice(options)()


@motif(2)
def control(g, x):
    y = g.operand(x.shape, x.dtype)
    a, b = nn.Placeholder(x.type), nn.Placeholder(x.type)
    count, flag = nn.Placeholder(nn.constant(0, I64).type), nn.Placeholder(nn.FLAG)
    results = [step(g, a, b), step(g, b, a)]
    kind = g.choice([nn.If, nn.Scan, nn.While])
    if kind is nn.If:
        regions = [nn.build_region([a, b], branch) for branch in (results, [step(g, b, a), a])]
        op = nn.Apply(nn.If(), [g.operand((), BOOL, constant=0.2), x, y], regions)
    elif kind is nn.Scan:
        region = nn.build_region([count, a, b], [*results, nn.maximum(results[0], nn.cast(count, x.dtype))])
        op = nn.Apply(nn.Scan(g.choice([1, 2, 3, *g.symbols]), g.randint(0, 2)), [x, y], [region])
    else:
        region = nn.build_region([flag, count, a, b], [nn.less(count, g.randint(0, 2)), count + 1, *results])
        op = nn.Apply(nn.While(4), [g.operand((), BOOL), nn.constant(0, I64), x, y], [region])
    g.values.append(g.choice(op.results))
    return g.choice(op.results[-2:])


def _scan_step(g, values):
    """One more value of a step, from the last of those that it has so far."""
    x, y = values[-1] if g.chance(0.7) else g.choice(values), g.choice(values)
    kind = "f" if is_float(x.dtype) else "b" if x.dtype == BOOL else "i"
    choice = g.random()
    if choice < 0.45:
        return swapped(g, g.choice([nn.maximum] if kind == "b" else [nn.add, nn.mul, nn.sub, nn.maximum]), x, y)
    if choice < 0.6:
        f = g.choice([f for f in FUNCTIONS if kind in f.accepts and not f.predicate])
        return f(*g.shuffled([x, *(g.partner(x) for _ in range(f.arity - 1))]))
    if choice < 0.75 or not x.rank:
        return g.choice(REDUCTIONS if kind != "b" else [nn.reduce_max])(x, g.axes(x)) if x.rank else x
    axis, letters = g.axis(x), "abcdef"[: x.rank]
    if choice < 0.78:
        rest = g.operand(nn.with_dim(x.shape, axis), x.dtype)
        along = nn.reshape(nn.reduce_max(x, [a for a in range(x.rank) if a != axis]), [x.shape[axis]])
        return nn.einsum(along, rest, f"{letters[axis]},{letters.replace(letters[axis], '')}->{letters}")
    if choice < 0.85:
        equation = f"{letters},{letters[axis]}->{letters.replace(letters[axis], '')}"
        product = nn.einsum(x, g.operand([x.shape[axis]], x.dtype), equation)
        return nn.reshape(product, nn.with_dim(x.shape, axis, 1))
    if choice < 0.9:
        return normalize(g, x)
    if choice < 0.94:
        return nn.gather(x, g.indices([x.shape[axis]], x.shape[axis]), axis)
    perm = g.shuffled(range(x.rank))
    if choice < 0.97 and tuple(x.shape[axis] for axis in perm) == x.shape:
        return nn.transpose(x, perm)
    return nn.slice_axis(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


@motif(3, ranks=(0, 1, 1, 2, 2, 2, 2, 3, 3))
def recurrence(g, x):
    """A scan over sequences, whose steps mostly keep its channels apart, and whose states may have different shapes."""
    length = g.choice([1, 2, 3, 8, 9, *g.symbols])
    shapes = [x.shape if g.chance(0.3) else g.narrowed(x.shape) for _ in range(g.randint(0, 3))]
    sequences = [g.operand((length, *shape), x.dtype) for shape in shapes]
    carried = [x, *(g.partner(x) for _ in range(g.choice([0, 0, 1, 2])))]
    outside = [g.partner(x) for _ in range(g.randint(0, 2))]

    def step(state, rows):
        values = [*outside, *rows, *state[::-1]]
        for _ in range(g.randint(1, 7)):
            values.append(_scan_step(g, values))

        def following(now):
            fitting = [y for y in values if nn.broadcast_shapes(now.shape, y.shape) == now.shape]
            return nn.stretched(fitting[-1] if g.chance(0.6) else g.choice(fitting), now)

        return list(map(following, state)), [g.choice(values[-3:]) for _ in range(g.randint(0, 2))]

    last, stacks = nn.loop_over(step, carried, sequences, length=length, reverse=g.chance(0.2))
    g.values += last
    return g.choice([*last, *stacks, *stacks])


@motif(2)
def computed_size(g, x):
    """Inside a branch, an axis is cut to a length that comes from data, worked on, and padded back."""
    axis = g.axis(x)
    mask, name = g.input(x.shape[axis : axis + 1], BOOL), f"k{len(g.feeds)}"
    a, flags, size = nn.Placeholder(x.type), nn.Placeholder(mask.type), dims.symbol(name)
    with collecting_guards():
        count = nn.define(nn.reshape(nn.reduce_sum(nn.cast(flags, I64), [0]), ()), name)
        part = nn.slice_axis(a, axis, 0, size)
        part = step(g, part, nn.slice_axis(a, axis, x.shape[axis] - size, size))
        whole = nn.pad(part, 1, [0] * x.rank, nn.with_dim((0,) * x.rank, axis, x.shape[axis] - size))
    regions = [nn.build_region([a, flags], [whole], [count]), nn.build_region([a, flags], [a])]
    return nn.Apply(nn.If(), [g.operand((), BOOL, constant=0.2), x, mask], regions)


@motif(0.7)
def narrow(g, x):
    """The rows are never rounded to bytes, which no bound could follow."""
    need(x.rank and is_float(x.dtype) and isinstance(x.shape[-1], int))
    bits, block, rows = g.choice([2, 4, 4, 8, 16]), g.choice([16, 32, 48]), g.randint(1, 40)
    book = tuple(g.numbers.normal(size=16).astype(np.float32).tolist()) if bits == 4 and g.chance(0.3) else ()
    form = nn.NarrowMatMul(bits, block, book)
    columns = -(-max(x.shape[-1], 1) // form.run) * form.run
    blocks, codes = (rows, -(-columns // block)), g.numbers.integers(0, 2 ** min(bits, 8), (rows, columns), np.uint8)
    zeros = g.choice([np.float32(0), np.float32(2 ** (bits - 1) % 256), g.numbers.integers(0, 4, blocks, np.uint8)])
    stored = codes.astype(np.float16) if bits == 16 else form.packed(codes)
    weights = [nn.constant(each) for each in (stored, g.numbers.normal(0, 0.1, blocks).astype(np.float32), zeros)]
    if g.chance(0.3):
        return nn.NarrowGather(bits, block, book)(nn.constant(g.numbers.integers(-rows, rows, g.size())), *weights)
    return form(_filled_to(x, columns), *weights)


def _choices(g, x, experts):
    """Gives `x` as rows for one or for each of a few choices, and those choices."""
    x, count = nn.cast(x, dtypes.F32), g.randint(1, 3)
    if x.rank > 1 and g.chance(0.5):
        shape = x.shape[:-1]
    else:
        shape, x = (*x.shape[:-1], count), nn.reshape(x, (*x.shape[:-1], 1, x.shape[-1]))
    return x, nn.rem(g.operand(shape, I64), experts)


def _filled_to(x, columns):
    return nn.pad(nn.cast(x, dtypes.F32), 0, [0] * x.rank, [*[0] * (x.rank - 1), columns - x.shape[-1]])


@motif(0.7)
def blocks(g, x):
    need(x.rank and is_float(x.dtype) and isinstance(x.shape[-1], int))
    name, rows, experts = g.choice(list(BLOCK_FORMS)), g.randint(1, 20), g.randint(1, 4)
    columns = dims.round_up(max(x.shape[-1], 1), BLOCK_FORMS[name].weights)
    data, x = block_weights(name, experts * rows, columns), _filled_to(x, columns)
    if g.chance(0.3):
        return nn.BlockGather(name)(nn.constant(g.numbers.integers(-rows, rows, g.size())), data)
    if g.chance(0.5):
        return nn.BlockMatMul(name)(x, data)
    return nn.BlockExperts(name, experts=experts)(*_choices(g, x, experts), data)


@motif(0.7)
def mixture(g, x):
    need(x.rank and is_float(x.dtype) and isinstance(x.shape[-1], int) and x.shape[-1] > 0)
    rows, experts, columns = g.randint(1, 20), g.randint(1, 4), dims.round_up(x.shape[-1], 32)
    if g.chance(0.5):
        return nn.expert_matmul(*_choices(g, x, experts), g.operand((experts, rows, x.shape[-1]), dtypes.F32))
    product = nn.NarrowExperts(g.choice([2, 4, 8]), 32, experts=experts)
    weights = narrow_weights(product, experts * rows, columns, g.choice([2, np.uint8]))
    return product(*_choices(g, _filled_to(x, columns), experts), *weights)


@motif(0.7, ranks=(2,))
def forest(g, x):
    """Its nodes are any numbers, so walks go in circles and out of range."""
    need(x.rank == 2)
    keys, count = nn.sort_key(x), g.randint(1, 40)
    nodes = nn.constant(g.numbers.integers(-2, [7, 3, count + 1], (count, 3)), keys.dtype)
    walks = nn.constant(g.numbers.integers(-1, count + 1, (g.randint(1, 3), g.randint(0, 5), 2)), dtypes.I32)
    values = g.operand((count, g.size()), g.choice([dtypes.F32, dtypes.F64]), constant=0.7)
    return nn.forest(keys, nodes, values, walks, g.choice(["add", "add", "min", "max"]))
