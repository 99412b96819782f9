"""JAX functions that between them use every op that is imported. Each takes the inputs that its parameters name."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special
from stablehlo.comparing import floats

INPUTS = {
    "x": floats(5, 7),
    "y": floats(5, 7, seed=1),
    "cube": floats(3, 4, 6),
    "image": floats(4, 6, 7, 9),
    "odd": np.float32([0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 8, 1e30, -1e-30, np.inf, -np.inf, np.nan]),
    "ties": np.float32([[2, -0.0, 2, 0, -1, 2], [1, np.nan, 3, np.nan, -np.inf, 1], [-np.inf] * 6, [np.inf] * 6]),
    "i": np.int32([0, 1, -1, 7, -7, 31, 32, 100, 2**31 - 1, -(2**31)]),
    "j": np.int32([3, 0, 2, -2, 3, 31, 32, 0, 5, -1]),
    "u": np.uint8([0, 1, 2, 7, 8, 127, 128, 200, 254, 255]),
    "at": np.int32([2, -1, 0, 9, 2, -20]),
    "k": np.int32(2),
    "far": np.int32(40),
}


def arguments_of(function):
    return [INPUTS[name] for name in inspect.signature(function).parameters]


def functions(x, y, odd):
    exact = (lax.neg, lax.abs, lax.sign, lax.floor, lax.ceil, lax.round, jnp.round, lax.is_finite, lax.square)
    roots = (lax.sqrt, lax.rsqrt, lax.cbrt, lax.exp, lax.expm1, lax.log, lax.log1p, lax.logistic, lax.tanh)
    inverses = (lax.asin, lax.acos, lax.atan, lax.asinh, lax.acosh, lax.atanh, lax.erf, lax.erfc)
    pairs = (lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.atan2, lax.nextafter)
    return (
        [f(odd) for f in (*exact, *roots, *inverses)],
        [f(x) for f in (lax.sin, lax.cos, lax.tan, lax.sinh, lax.cosh)],
        [f(x, y) for f in pairs],
        (lax.pow(abs(x), y), lax.clamp(-0.5, x, abs(y)), lax.atan2(odd, odd[::-1]), lax.optimization_barrier((x, y))),
    )


def special_functions(x, odd):
    spread = jnp.concatenate([x.ravel() * 3, jnp.float32([0.5, 1, 2, 8, 30, 1e6, -3])])
    return special.gammaln(spread), special.digamma(spread), special.i1e(spread), lax.erf_inv(odd), lax.erf_inv(x / 3)


def comparisons(odd, i, j, u):
    relations = (lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge)
    return [f(a, b) for f in relations for a, b in ((odd, odd[::-1]), (i, j), (u, u[::-1]), (i > 0, j > 0))]


def integers(i, j, u):
    pairs = (lax.div, lax.rem, jnp.floor_divide, jnp.mod, lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lax.mulhi)
    shifts = (lax.shift_left, lax.shift_right_arithmetic, lax.shift_right_logical)
    return (
        [f(a, b) for f in (*pairs, *shifts) for a, b in ((i, j), (u, u[::-1] % 10))],
        [f(a) for f in (lax.population_count, lax.clz, lax.bitwise_not, jnp.sign) for a in (i, u)],
    )


def conversions(x, odd, i, u):
    return (
        [odd.astype(dtype) for dtype in (jnp.int32, jnp.uint8, bool, jnp.float16, jnp.bfloat16)],
        [i.astype(dtype) for dtype in (jnp.int8, jnp.uint32, jnp.float32)],
        [lax.bitcast_convert_type(a, t) for a, t in ((x, jnp.int32), (x, jnp.uint8), (u.reshape(5, 2), jnp.int16))],
        [lax.reduce_precision(a, e, m) for a in (x * 100, odd) for e, m in ((5, 10), (8, 7), (3, 1))],
    )


def movement(x, cube):
    return (
        (cube.transpose(2, 0, 1), cube.reshape(6, 12), cube[1:, ::3, 1:5:2], cube[::-1, :, ::-1], x[:0]),
        (jnp.concatenate([x, x[:2], x[:0]]), lax.broadcast_in_dim(x[:, :1], (2, 5, 3, 4), (1, 3))),
        (lax.broadcasted_iota(jnp.float32, (2, 3, 4), 1), jnp.broadcast_to(x[0], (1, 3, 7)).reshape(3, 1, 7)),
        (lax.pad(x, x[0, 0], [(1, 2, 0), (-1, 3, 2)]), lax.pad(x, 1.0, [(-6, 3, 0), (2, -2, 1)])),
        (np.arange(200, dtype=np.float32) + x[0, 0], (np.arange(150) % 3 == 0) & (x[0, 0] < 9), x.sum(0) * x[0]),
    )


def products(x, y, cube, u):
    half = x.astype(jnp.bfloat16)
    return (
        (x @ y.T, x[0] @ y[0], jnp.einsum("abc,adc->dab", cube, cube), jnp.einsum("abc,abc->b", cube, cube)),
        (jnp.tensordot(x, y, 0), jnp.matmul(x, y.T, precision="highest"), x[:, :0] @ y[:, :0].T, (x > 0) @ (y > 1).T),
        (lax.dot(u[None], u[:, None], preferred_element_type=jnp.int32), u @ u),
        lax.dot(half, half.T, preferred_element_type=jnp.float32),
    )


def convolutions(image, x):
    def convolve(shape, strides=(1, 1), padding="SAME", data=image, **options):
        return lax.conv_general_dilated(data, floats(*shape), strides, padding, **options)

    return (
        convolve((5, 6, 3, 2), (2, 1), rhs_dilation=(1, 2)),
        convolve((3, 2, 9, 5), dimension_numbers=("NHWC", "HWIO", "NCWH")),
        convolve((6, 2, 2, 3), padding=[(-1, 2), (0, -2)], feature_group_count=3),
        convolve((6, 6, 2, 2), batch_group_count=2),
        convolve((4, 3, 3, 4), padding=[(2, 1), (-1, 5)], lhs_dilation=(2, 3), feature_group_count=2),
        convolve((4, 6, 3, 2), (2, 1), [(4, 0), (1, 1)], lhs_dilation=(2, 2)),
        convolve((3, 7), (), data=x),
        jax.grad(lambda a: (convolve((5, 6, 3, 3), (2, 2), data=a) ** 2).mean())(image),
    )


def reductions(cube, ties, i, u):
    def last_positive(a, b):
        return lax.select(b > 0, b, a)

    return (
        [f(cube, axis) for f in (jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.var) for axis in (1, (0, 2), None)],
        [f(ties, axis) for f in (jnp.argmax, jnp.argmin, jnp.max) for axis in (0, 1)],
        (jnp.argmax(i), jnp.argmin(u), jnp.argmax(u > 7), (cube > 1).any(1), (cube > -1).all(2), cube[:0].sum(0)),
        (lax.reduce(i, 0, lax.bitwise_xor, [0]), lax.reduce(cube, 0.5, lax.max, [1])),
        lax.reduce(cube, 0.0, last_positive, [0, 2]),
        lax.reduce((cube, -cube), (0.0, -jnp.inf), lambda a, b: (a[0] + b[0], lax.max(a[1], b[1])), [2]),
    )


def windows(image, x, i):
    return (
        lax.reduce_window(image, -jnp.inf, lax.max, (1, 1, 3, 2), (1, 1, 2, 2), "SAME"),
        lax.reduce_window(image, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 1, 3), "VALID", window_dilation=(1, 1, 2, 1)),
        lax.reduce_window(x, jnp.inf, lax.min, (2, 3), (1, 2), [(1, 0), (2, 2)], base_dilation=(2, 1)),
        lax.reduce_window(x, 1.0, lax.mul, (3, 5), (2, 1), "SAME"),
        lax.reduce_window(i, 2**31 - 1, lax.min, (3,), (2,), "SAME"),
        lax.reduce_window(x > 1, False, lax.bitwise_or, (2, 2), (1, 1), "SAME"),
        [
            f(x, 1, reverse)
            for f in (lax.cumsum, lax.cumprod, lax.cummax, lax.cumlogsumexp)
            for reverse in (False, True)
        ],
    )


def sorting(x, ties, i, j):
    return (
        (jnp.sort(x, 0), jnp.argsort(ties), jnp.sort(ties), jnp.argsort(ties, descending=True), jnp.argsort(i > 0)),
        (lax.sort((j, i), num_keys=2), jnp.lexsort((x[0], ties[0, :1].repeat(7), x[1] > 0))),
        (lax.top_k(ties, 4), lax.top_k(i, 3)),
    )


def slices(x, cube, k, far):
    return [
        (
            lax.dynamic_slice(cube, (a, 1, b), (2, 2, 1), allow_negative_indices=False),
            lax.dynamic_update_slice(cube, cube[:2, :, :3] + 1, (a, b, b), allow_negative_indices=False),
            lax.dynamic_update_slice(x, -x, (a, b)),
        )
        for a, b in ((k, k), (far, -far), (-k, far), (7, 1))
    ]


def gathers(x, cube, at):
    numbers = lax.GatherDimensionNumbers(offset_dims=(0, 2), collapsed_slice_dims=(1,), start_index_map=(2, 0))
    return (
        (x[at], x[:, at], cube[at, :, at[::-1]], cube[at[:, None], at], jnp.take(x, at, 1), x.at[at].get(mode="clip")),
        (jnp.take_along_axis(x, at[:5, None], 1), lax.gather(cube, at.reshape(3, 2), numbers, (2, 1, 3), mode="clip")),
        jax.vmap(lambda row, start: lax.dynamic_slice(row, (start,), (3,)))(x, at[:5]),
        lax.gather(cube, at.reshape(3, 2), numbers, (3, 1, 6), mode="promise_in_bounds"),
    )


def scatters(x, y, cube, at):
    rows, distinct = y[at], at[:4]
    return (
        (x.at[at].add(rows), x.at[at].max(rows), x.at[at].min(rows), x.at[at].mul(rows), x.at[at].subtract(rows)),
        (x.at[distinct].set(rows[:4]), x.at[:, distinct].set(0.5), cube.at[at, :, at[::-1]].add(1.0)),
        (x.at[1:3, ::2].set(7.0), x.at[at].add(rows, mode="clip"), (x > 0).at[at].max(rows > 0)),
        (jax.ops.segment_sum(rows, at, 3), x.at[distinct].apply(jnp.sin, unique_indices=True)),
        jax.vmap(lambda row, start: lax.dynamic_update_slice(row, row[:2] * 2, (start,)))(x, at[:5]),
    )


def branches(x, k, far):
    options = [jnp.sin, lambda a: a @ floats(7, 7), lambda a: x * 2, lambda a: lax.cond(k > 1, jnp.abs, jnp.exp, a)]
    return [lax.switch(index, options, x) for index in (k, k - 1, far, -far)], lax.cond(k < 0, lambda: 1, lambda: k)


def loops(x, cube, k):
    def cell(state, row):
        state = jnp.tanh(state @ (floats(7, 7) / 3) + row)
        return state, (state, row.sum())

    def nested(total, plane):
        return lax.scan(lambda inner, row: (inner + row * total, inner), plane[0], plane)

    return (
        (lax.scan(cell, x[0], x), lax.scan(cell, x[0], x, reverse=True), lax.scan(cell, x[0], x, unroll=2)),
        (lax.scan(nested, cube[0, 0], cube), lax.map(jnp.cumsum, x), lax.scan(cell, x[0], x[:0])),
        lax.fori_loop(1, 4, lambda i, total: total + x[i] * x[i - 2] + x[2 * i], x[0]),
        lax.fori_loop(0, 5, lambda i, a: lax.dynamic_update_slice(a, a[i - 1][None] * 2, (i, 0)), x),
        lax.fori_loop(0, 3, lambda i, a: lax.dynamic_update_slice(a, x[:1] * i, (i, 0)), x),
        (lax.fori_loop(0, k, lambda i, a: a * 2 + i, x), lax.fori_loop(k, 0, lambda i, a: a * 2, x)),
        lax.while_loop(lambda s: s[0] < s[1], lambda s: (s[0] + 1, s[1] - 2), (0, 10)),
        lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] + 5), (7, 1)),
        lax.while_loop(lambda a: abs(a).max() < 50, lambda a: a * 3, x),
    )


def noise(k):
    key = jax.random.key(k)
    return jax.random.bits(key, (5,)), jax.random.uniform(key, (3, 2)), jax.random.normal(key, (7,))


CASES = [
    *(functions, special_functions, comparisons, integers, conversions, movement, products, convolutions),
    *(reductions, windows, sorting, slices, gathers, scatters, branches, loops, noise),
]
