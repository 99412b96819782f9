"""Motifs that spell what the rules look for, or narrowly miss it."""

import math

import numpy as np
from fuzz import motifs as m
from fuzz.draws import need
from fuzz.motifs import REDUCTIONS, motif

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, is_float
from nnopt.core.shapes import dims
from nnopt.dialects import nn

SEQUENCES = [
    *((each, each) for each in (m.broadcast, m.cut, m.concat, m.transpose, m.reshape, m.convolve, m.linear)),
    *((each, m.cut) for each in (m.broadcast, m.concat, m.reshape, m.convolve, m.linear, m.gather, m.normalize, m.pad)),
    *((m.reshape, each) for each in (m.pad, m.pool, m.reduce, m.batch_norm, m.normalize, m.affine)),
    *((each, m.transpose) for each in (m.pad, m.einsum, m.convolve)),
    *((m.convolve, each) for each in (m.reshape, m.concat, m.gather, m.reduce, m.pool, m.normalize, m.casts)),
    *((each, m.einsum) for each in (m.broadcast, m.transpose, m.cut)),
    *((each, m.gather) for each in (m.arithmetic, m.gather, m.cut)),
    (m.pad, m.pool),
    *((m.affine, each) for each in (m.linear, m.einsum)),
    (m.affine, m.reshape, m.linear),
    (m.convolve, m.reshape, m.transpose, m.cut, m.affine),
    (m.transpose, m.reshape, m.transpose),
    (m.reshape, m.transpose, m.reshape),
    (m.reshape, m.linear, m.reshape),
]


@motif(14, ranks=(2, 3, 3, 4, 4, 4))
def sequence(g, x):
    for each in g.choice(SEQUENCES):
        x = each(g, x)
    return x


@motif(4)
def identity(g, x):
    options = [
        lambda: x * x,
        lambda: x ** g.choice([0, 1, 2, 3, 4, 5, 8] if x.dtype.kind == "u" else [0, 1, 2, 3, 4, 7, -1, -2]),
        lambda: g.slip(abs, nn.exp, nn.neg)(x) ** g.choice([0.5, -0.5, 1.5]),
        lambda: nn.sqrt(x * x),
        lambda: g.choice([nn.add, nn.sub, nn.mul, nn.div, nn.minimum])(g.choice([x, -x]), -g.partner(x)),
        lambda: -g.choice([nn.sub, nn.maximum])(g.choice([x, -x]), -g.partner(x)),
        lambda: g.choice([abs, nn.cos, nn.floor, nn.relu])(g.choice([abs, nn.neg, nn.ceil, nn.sigmoid, nn.relu])(x)),
        lambda: nn.clamp(g.choice([nn.tanh, nn.sigmoid, nn.relu])(x) * g.choice([1, 2, 7]), g.choice([0, 1]), 6),
        lambda: nn.maximum(nn.maximum(x, y := g.partner(x)), g.slip(y, x)),
        lambda: g.choice([nn.bit_and, nn.bit_or, nn.bit_xor])(
            x, g.choice([x, 0, 1, nn.bit_not(nn.constant(0, x.dtype))])
        ),
        lambda: nn.select(g.operand(g.narrowed(x.shape), BOOL), x, x),
        lambda: g.slip(1, 2) / nn.sqrt(x),
        lambda: nn.neg(g.slip(nn.neg, nn.absolute)(x)),
        lambda: nn.bit_not(nn.bit_not(x)),
        lambda: x - x,
        lambda: x * 0,
        lambda: nn.exp(nn.log(x)),
        lambda: nn.log(nn.exp(x)),
    ]
    return g.choice(options)()


@motif(3)
def there_and_back(g, x):
    """Work between two movements that may cancel."""
    work = g.choice([m.function, m.affine, m.arithmetic, m.normalize, m.pad, m.pool, m.concat, m.linear, m.convolve])
    if g.chance(0.4):
        return nn.reshape(work(g, m.reshape(g, x)), x.shape)
    perm = g.shuffled(range(x.rank))
    return nn.transpose(work(g, nn.transpose(x, perm)), g.slip(nn.inverse(perm), perm))


@motif(1.5)
def split(g, x):
    axis = g.axis(x)
    half = x.shape[axis] // 2
    first, second = (nn.slice_axis(x, axis, start, half) for start in (0, g.slip(half, half // 2)))
    return g.choice([nn.concat([-second, first], axis), nn.concat([first, second], axis), first * second])


@motif(2.5, ranks=(2, 3, 4))
def branches(g, x):
    """Linear layers side by side, as in a low-rank adapter or a block of convolutions."""
    need(x.rank >= 2 and isinstance(x.shape[-1], int) and isinstance(x.shape[1], int))
    ones, is_image = [1] * (x.rank - 2), x.rank > 2 and g.chance(0.6)

    def layer(y, width):
        if not is_image:
            return nn.matmul(y, g.constant((y.shape[-1], width), x.dtype))
        margins = [g.choice([0, 1]) for _ in ones]
        w = g.constant((width, y.shape[1], *(2 * margin + 1 for margin in margins)), x.dtype)
        return nn.conv(y, w, ones, ones, margins, margins)

    width = x.shape[1 if is_image else -1]
    options = [lambda: layer(x, width), lambda: layer(layer(x, g.size()), width), lambda: m.affine(g, x), lambda: x]
    total = layer(x, width)
    for _ in range(g.randint(1, 2)):
        total = g.slip(nn.add, nn.sub)(*g.shuffled([total, g.choice(options)()]))
    return total


@motif(0.6)
def one_weight_twice(g, x):
    y = m.einsum(g, x)
    need(y.operands[0] is x)
    return g.choice([nn.add, nn.sub])(y, y.operator(g.operand(x.shape, x.dtype), y.operands[1]))


@motif(0.7, ranks=(2, 3))
def joined_linear(g, x):
    need(x.rank)
    parts = [g.operand((*x.shape[:-1], g.slip(g.choice([16, 17, 24]), 3)), x.dtype, constant=0.1) for _ in range(2)]
    return m.linear(g, nn.concat([x, *parts] if g.least(x.shape[-1]) >= 16 else parts, x.rank - 1))


@motif(1.5, ranks=(4,))
def winograd_block(g, x):
    """Enough channels and pixels for the cost model to want Winograd."""
    if x in g.feeds:
        sides = [g.choice([5, 8, 11, 14, 29 if g.is_large else 6, *g.symbols]) for _ in range(2)]
        x = g.input((g.choice([1, 1, 2]), g.choice([16, 17, 24, 35, 64 if g.is_large else 20]), *sides), dtypes.F32)
        g.most_elements = max(g.most_elements, 30_000)
    need(x.rank == 4 and isinstance(x.shape[1], int))
    w = g.constant((g.choice([x.shape[1], 16, 19, 40]), x.shape[1], 3, 3), x.dtype)
    low, high = ([g.slip(1, 0, 2), g.slip(1, 0, 2)] for _ in range(2))
    y = nn.conv(x, w, [1, 1], [1, 1], low, high)
    return nn.relu(y + x) if y.shape == x.shape and g.chance(0.5) else y


@motif(1.2)
def spelled_norm(g, x):
    over = g.axes(x)
    if is_float(x.dtype) and g.chance(0.2):
        average = nn.reduce_sum(x, over) / g.slip(dims.product(x.shape[axis] for axis in over), 3)
        variance = nn.maximum(nn.reduce_mean(x * x, g.slip(over, g.axes(x))) - average * average, 0)
        return (x - average) * (nn.rsqrt(variance + 1) * g.partner(x))
    if g.chance(0.6):
        x = x - nn.reduce_mean(x, g.slip(over, g.axes(x)))
    mean = g.slip(nn.reduce_mean, nn.reduce_sum)(g.choice([x * x, x**2]), g.slip(over, g.axes(x)))
    variance = mean + g.slip(2**-10, 1, 0)
    return g.choice([x / nn.sqrt(variance), x * nn.rsqrt(variance), x * variance**-0.5])


@motif(1)
def spelled_softmax(g, x):
    over = g.axes(x)
    shift = g.slip(nn.reduce_max, nn.reduce_min)(x, g.slip(over, g.axes(x)))
    weights = nn.exp(x if g.chance(0.2) else x - shift)
    total = nn.reduce_sum(weights, g.slip(over, g.axes(x)))
    return weights / total if g.chance(0.7) else x - shift - nn.log(total)


@motif(2)
def spelled_activation(g, x):
    need(is_float(x.dtype))
    y = g.partner(x, constant=0) if g.chance(0.1) else x

    def about(number):
        return g.slip(number, number * 1.002, -number)

    options = [
        lambda: x * about(0.5) * (nn.erf(y / about(math.sqrt(2))) + about(1)),
        lambda: x * (nn.tanh((y + y**3 * about(0.044715)) * about(math.sqrt(2 / math.pi))) + 1) * about(0.5),
        lambda: x * about(0.5) * nn.erfc(-y * about(math.sqrt(0.5))),
        lambda: x * nn.sigmoid(y),
        lambda: g.choice([1, x]) / (nn.exp(-y) + about(1)),
        lambda: x * nn.clamp(y + about(3), 0, about(6)) / about(6),
    ]
    return g.choice(options)()


@motif(3, ranks=(2, 3, 3, 4, 4))
def attention(g, q):
    need(q.rank >= 2 and is_float(q.dtype))
    batch = [g.slip(dim, 1) for dim in q.shape[:-2]]
    keys, last = g.choice([q.shape[-2], g.dim()]), q.rank - 1
    k, v = (g.operand((*batch, keys, depth), q.dtype, constant=0.1) for depth in (q.shape[-1], g.dim()))
    keep = g.operand(g.narrowed((*q.shape[:-1], keys)), BOOL)
    low = g.choice([-np.inf, -np.inf, -1e4, float(dtypes.float_info(q.dtype).min) / 2])
    hidden = nn.select(keep, nn.constant(0, q.dtype), low)
    mask = g.choice([nn.constant(0, q.dtype), hidden, g.operand(keep.shape, q.dtype)])
    scale, zero_nan = g.choice([1, 0.125, 0.375, -0.5]), g.chance(0.3)
    if g.chance(0.5):
        return nn.attention(q, k, v, mask, scale, zero_nan)
    q, scale = (q * scale, 1) if g.chance(0.3) else (q, scale)
    heads, by_einsum = "abcd"[: last - 1], g.chance(0.3)
    if by_einsum:
        scores = nn.einsum(q, k, f"{heads}qx,{heads}kx->{heads}qk")
    else:
        scores = nn.matmul(q, nn.transpose(k, [*range(last - 1), last, last - 1]))
    scores = scores if scale == 1 else scores * scale
    weights = nn.softmax(g.choice([scores, scores + mask, nn.select(keep, scores, low)]), [g.slip(last, last - 1)])
    weights = nn.select(nn.is_nan(weights), g.slip(0, 1), weights) if zero_nan else weights
    result = "".join(g.shuffled(f"{heads}qx"))
    if by_einsum and g.chance(0.5):
        return nn.einsum(v, weights, f"{heads}kx,{heads}qk->{result}")
    return nn.einsum(weights, v, f"{heads}qk,{heads}kx->{result}") if by_einsum else nn.matmul(weights, v)


def _lengths(g, rows, most):
    """An input with a length for each row, up to the least of `most`. The ends of that range come up often."""

    def make(shape, sizes):
        limit = min(dims.evaluate(size, sizes) for size in most)
        return g.numbers.integers(-limit // 4, limit + limit // 4 + 1, shape).clip(0, limit)

    return g.fed([rows], dtypes.I64, make)


@motif(1.5, ranks=(2, 3, 3, 4))
def ragged_attention(g, q):
    """The positions are cut into rows at random. Half of the time those have pasts, in pages that they may share."""
    need(q.rank >= 2 and is_float(q.dtype) and q.dtype != dtypes.F64)
    *heads, tokens, depth = q.shape
    rows, key_heads, n = g.randint(1, 5), [g.choice([dim, dim, 1]) for dim in heads], g.randint(1, 9)
    k, v = (g.operand((*key_heads, tokens, size), q.dtype, constant=0.1) for size in (depth, g.dim()))

    def cut(shape, sizes):
        count = dims.evaluate(tokens, sizes)
        return np.diff([0, *np.sort(g.numbers.integers(0, count + 1, rows - 1)), count])

    def below(shape, limit):
        return g.fed(shape, dtypes.I64, lambda shape, _: g.numbers.integers(0, limit, shape))

    keep = g.operand([g.choice([dim, 1]) for dim in (rows, *heads, n, n)], BOOL)
    hidden = nn.select(keep, nn.constant(0, q.dtype), -np.inf)
    mask = g.choice([nn.constant(0, q.dtype), hidden, g.operand(keep.shape, q.dtype)])
    operands = [q, k, v, mask, g.fed([rows], dtypes.I64, cut), below([tokens], n)]
    if g.chance(0.5):
        pages, page, columns = g.randint(1, 4), g.choice([1, 4, 9, 50]), g.randint(1, 4)
        dtype = g.choice([q.dtype, q.dtype, dtypes.F16]) if q.dtype == dtypes.F32 else q.dtype
        operands += [g.operand((pages, *key_heads, page, x.shape[-1]), dtype) for x in (k, v)]
        operands += [below([rows, columns], pages), _lengths(g, rows, [columns * page])]
    options = {"causal": g.chance(0.5), "window": g.choice([0, 0, 1, 3, 20]), "cap": g.choice([0.0, 0.0, 2.0])}
    return nn.RowAttention(g.choice([1, 0.375, -0.5]), g.chance(0.3), g.chance(0.3), **options)(*operands)


@motif(0.4, ranks=(3, 4))
def ragged_cache(g, past):
    need(past.rank >= 3)
    held, added = past.shape[-2], g.dim()
    new = g.operand(nn.with_dim(past.shape, past.rank - 2, added), past.dtype)
    length = g.choice([held + added, dims.maximum(held, added), added + 2])
    return nn.AppendRows(length)(past, new, _lengths(g, past.shape[0], [held, length - added]))


@motif(1)
def twins(g, x):
    """Two ops that are equal, or that differ in one parameter or in the order of their operands."""
    y, over = g.partner(x), g.axes(x)
    f, kind = g.choice([nn.add, nn.sub, nn.div, nn.maximum]), g.choice(REDUCTIONS)
    return g.choice([f(x, y) * f(y, x), kind(x, over) + kind(x, g.choice([over, g.axes(x)]))])


@motif(1, ranks=(3, 4))
def grouped_attention(g, q):
    need(q.rank >= 3 and isinstance(heads := q.shape[-3], int))
    groups = g.choice([n for n in range(1, 9) if heads % n == 0])
    batch, matrix = q.shape[:-3], (g.dim(), q.shape[-1])
    own = g.slip((groups, 1), (1, heads // groups))

    def repeated():
        spread = nn.broadcast(g.input((*batch, *own, *matrix), q.dtype), (*batch, groups, heads // groups, *matrix))
        return nn.reshape(spread, (*batch, heads, *matrix))

    return nn.attention(q, repeated(), repeated(), g.operand(g.narrowed((*q.shape[:-1], matrix[0])), q.dtype), 0.375)


@motif(1.5, ranks=(1, 2, 3))
def projections(g, x):
    """Three products of one input, split into heads like attention's Q, K and V."""
    need(x.rank)

    def project(heads, depth):
        y = nn.matmul(x, g.constant((x.shape[-1], heads * depth), x.dtype))
        y = y + g.constant(g.slip(y.shape[-1:], g.narrowed(y.shape)), x.dtype) if g.chance(0.6) else y
        return nn.reshape(y, (*x.shape[:-1], heads, depth))

    heads, depth = g.randint(1, 3), g.size()
    q, k, v = (project(heads, size) for size in (depth, depth, g.size()))
    return nn.attention(q, k, v, 0, 0.375) if is_float(x.dtype) and g.chance(0.4) else nn.concat([q * k, v], x.rank)


@motif(1, ranks=(3, 4))
def flattened_linear(g, x):
    need(x.rank >= 3)
    y = m.linear(g, nn.reshape(x, (dims.product(x.shape[:-1]), x.shape[-1])))
    return nn.reshape(y, (*x.shape[:-1], y.shape[-1])) if g.chance(0.6) else y


@motif(0.4, ranks=(2,))
def deep_linear(g, x):
    """A panel of its weights outgrows a small cache."""
    need(x in g.feeds)
    g.most_elements = max(g.most_elements, 30_000)
    return m.linear(g, g.input((g.choice([25, 40, 61, *g.symbols]), g.choice([300, 512, 701])), x.dtype))


@motif(3, ranks=(3, 4, 4))
def prepared_convolution(g, x):
    need(x.rank >= 3 and isinstance(x.shape[1], int))
    column, axis = (x.shape[1], *[1] * (x.rank - 2)), g.randint(2, x.rank)
    options = [
        lambda: x * g.constant(column, x.dtype) + g.constant(g.slip(column, x.shape[-1:]), x.dtype),
        lambda: m.batch_norm(g, x),
        lambda: nn.transpose(x, [0, 1, *g.shuffled(range(2, x.rank))]),
        lambda: nn.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])),
        lambda: nn.reduce_mean(x, range(2, x.rank)),
    ]
    return m.convolve(g, g.choice(options[:2] + options)())


@motif(0.7, ranks=(3,))
def causal_convolution(g, x):
    need(x.rank == 3)
    stride, reach = g.slip(1, 2), g.randint(1, 3)
    y = nn.conv(x, g.constant((g.size(), x.shape[1], 2), x.dtype), [stride], [reach], [reach], [reach])
    return nn.slice_axis(y, 2, g.choice([0, 0, 1]), y.shape[2] - g.slip(reach, 1, reach + 1))


@motif(1, ranks=(3, 4))
def group_norm(g, x):
    need(x.rank >= 3)
    x = m.convolve(g, x) if g.chance(0.4) else x
    need(isinstance(x.shape[1], int))
    groups = g.choice([n for n in range(1, 9) if x.shape[1] % n == 0])
    grouped = nn.reshape(x, (x.shape[0], groups, x.shape[1] // groups * dims.product(x.shape[2:])))
    return nn.reshape(nn.layer_norm(grouped, g.slip([2], [1, 2]), 2**-17), x.shape)


@motif(0.5, ranks=(2, 4))
def global_pool(g, x):
    axes = g.axes(x)
    window = [g.extent(dim) + g.slip(0, -1, 1) if axis in axes else 1 for axis, dim in enumerate(x.shape)]
    low, high = ([g.slip(0, 1) for _ in window] for _ in range(2))
    return g.choice([nn.max_pool, nn.sum_pool])(x, window, [g.slip(1, 2) for _ in window], [1] * x.rank, low, high)


@motif(1)
def forked_transpose(g, x):
    y = m.transpose(g, x)
    return g.choice([m.reduce, m.affine, m.function])(g, y) - g.choice([m.affine, m.normalize, m.clamps])(g, y)


@motif(0.7)
def joined_reshapes(g, x):
    y = m.reshape(g, x)
    return nn.concat([y, nn.reshape(g.operand(x.shape, x.dtype, constant=0), y.shape)], g.axis(y))
