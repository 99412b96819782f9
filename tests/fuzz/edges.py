"""Random graphs that aim where the error bounds of bounds.py give up: at steps, edges of domains and differences.

Most are chains of arithmetic that end in a step or a pole. Their constants are mostly drawn from the values that reach
them, so that differences are exactly 0 and quotients exactly whole. The result must be that of the graph as written.
The others take the differences of large, nearly equal numbers, by a filter that was written by hand or by subtracting a
mean, and end in a scale or a layer. Only that last op may round.
"""

import numpy as np
from fuzz.draws import Draws
from fuzz.graphs import Case
from targets import stand_ins

from nnopt import reference
from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, F16, F32, F64, I32, I64
from nnopt.core.settings import Settings
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn

FACTORS = [3, 7, 10, 41, 49, 127.5, 255, 1000, 0.1, 0.3, 1 / 3, 1.5, -3, -41]
ADDENDS = [1, -1, 0.5, 0.1, 3, 100, 255, 1e-8, 1e-5, 1e-3]
FILTERS = [
    [[-1, 1]],
    [[1, -2, 1]],
    [[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]],
    [[0, 1, 0], [1, -4, 1], [0, 1, 0]],
]
MEANS = [0.7, 1, 40.75, -73.98, 200, 101325]


class Chain:
    """Grows one value, `x`, and knows what it holds."""

    def __init__(self, seed):
        g = self.g = Draws(seed)
        self.dtype = g.choice([F32] * 6 + [F64, F64, F16, dtypes.dtype_spelled("bf16")])
        self.unit, self.x = g.choice(FACTORS), None

    def fed(self, array):
        return self.g.fed(array.shape, array.dtype, lambda *_: array)

    def held(self, x):
        inputs = {f"x{i}": x for i, x in enumerate(self.g.feeds)}
        module = nn.build_module(list(inputs.items()), [("y", x)]).clone()
        return reference.evaluate(module, {name: self.g.feeds[x][0] for name, x in inputs.items()})[0]

    def shape(self):
        return [self.g.choice([1, 2, 3]), self.g.choice([2, 3, 5]), self.g.choice([1, 4, 9, 17, 33])]

    def counts(self, *shape, most=3):
        """Small whole numbers, whose sums are exact in any order."""
        return self.g.numbers.integers(-most, most + 1, shape).astype(self.dtype)

    # Starts

    def plain(self):
        g, shape = self.g, self.shape()
        kinds = [g.numbers.choice([0, 1, 255, 2, 128], shape), g.numbers.integers(-9, 30, shape) * self.unit]
        mixed = np.choose(g.numbers.integers(0, 2, shape), kinds)
        return self.fed(g.choice([*kinds, mixed, g.numbers.normal(size=shape)]).astype(self.dtype))

    def pixels(self):
        self.unit = self.g.choice([255, 127.5])
        levels = self.g.numbers.choice([0, 1, 51, 85, 254, 255], self.shape())
        return nn.cast(self.fed(levels.astype(np.uint8)), self.dtype)

    def product(self):
        shape = self.shape()
        return nn.matmul(self.fed(self.counts(*shape[:2], 5)), self.counts(5, shape[2]))

    def convolution(self):
        """A convolution that is wide enough for Winograd's algorithm."""
        self.dtype = F32
        image = self.counts(1, 16, 9, 10, most=1) * (self.g.numbers.random((9, 10)) < 0.7)
        return nn.conv(self.fed(image), self.counts(16, 16, 3, 3, most=1), (1, 1), (1, 1), (1, 1), (1, 1))

    def total(self):
        x = self.fed(self.counts(*self.shape(), 7, most=9))
        return self.g.choice([nn.reduce_sum, nn.reduce_mean])(x, [3])

    # Links

    def constant(self, usual):
        """One of x's own values, for all of it or along one axis, or else a usual number."""
        g, held = self.g, self.held(self.x)
        if g.chance(0.5):
            return nn.constant(np.array(g.choice([self.unit, *usual])).astype(self.x.dtype))
        axis = g.randrange(held.ndim) if g.chance(0.25) else None
        own = held[
            tuple(slice(None) if i == axis else slice(at := g.randrange(n), at + 1) for i, n in enumerate(held.shape))
        ]
        is_usable = np.isfinite(own.astype(F64)) & (own != 0)
        return nn.constant(np.where(is_usable, own, 1).astype(self.x.dtype).reshape(() if axis is None else own.shape))

    def arithmetic(self):
        x, factor, addend = self.x, self.constant(FACTORS), self.constant(ADDENDS)
        return self.g.choice([x / factor, x / factor, x * factor, x + addend, x - addend, addend - x, x + -addend])

    def twins(self):
        """The same work on x and on an input that equals it, and then their difference."""
        g, x, twin, c = self.g, self.x, self.fed(self.held(self.x)), self.constant(FACTORS)
        squares = [lambda y: y * y, lambda y: y**2]
        left, right = g.choice([[lambda y: y * c] * 2, [lambda y: y / c] * 2, g.choices(squares, k=2)])
        return left(x) - right(twin)

    def movement(self):
        g, x = self.g, self.x
        axis = g.randrange(x.rank)
        size = x.shape[axis]
        options = [
            nn.reshape(x, x.shape[::-1]),
            nn.transpose(x, g.shuffled(range(x.rank))),
            nn.slice_axis(x, axis, size // 3, size - size // 3),
            nn.concat([x, x], axis),
            nn.gather(x, nn.constant(g.numbers.integers(0, size, 3), I64), axis),
            nn.pad(x, 1, [0] * x.rank, [int(i == axis) for i in range(x.rank)]),
            g.choice([nn.reduce_max, nn.reduce_min])(x, [axis]),
        ]
        return g.choice(options)

    def elementwise(self):
        g, x = self.g, self.x
        keep = self.fed(g.numbers.random(x.shape) < 0.8) if g.chance(0.2) else None
        options = [
            -x,
            nn.absolute(x),
            nn.relu(x) + 0,  # which of the two zeros a maximum gives is not defined
            nn.minimum(x, self.constant(ADDENDS)),
            nn.cast(x, g.choice([F32, F64])),
        ]
        return g.choice(options) if keep is None else nn.select(keep, x, 1)

    def region(self):
        """Arithmetic inside a branch or a loop."""
        x, inner, c = self.x, nn.Placeholder(self.x.type), self.constant(FACTORS)
        if self.g.chance(0.5):
            step = nn.Placeholder(Type((), I64))
            return nn.Apply(nn.Scan(2, 1), [x], [nn.build_region([step, inner], [inner / c + 1])])
        branches = [nn.build_region([inner], [y]) for y in (inner / c, inner)]
        return nn.Apply(nn.If(), [self.fed(np.array(True)), x], branches)

    # Ends

    def step(self):
        g, x = self.g, self.x
        mark = self.constant([0, 1]) if g.chance(0.6) else g.choice([0, 1])
        comparison = g.choice([nn.less, nn.less_equal, nn.equal])(*g.shuffled([x, mark]))
        casts = [nn.cast(x, dtype) for dtype in (I32, BOOL)]
        return g.choice([comparison, comparison, nn.floor(x), nn.ceil(x), nn.round_even(x), nn.rem(x, 1), *casts])

    def edge(self):
        x = self.x
        return self.g.choice([nn.sqrt(x), nn.sqrt(x), nn.log(x), 1 / x, nn.rsqrt(x), x**1.5, nn.acos(x), nn.log1p(-x)])

    # Differences

    def trained(self, *shape):
        return self.g.numbers.normal(size=shape).astype(self.dtype)

    def readings(self, *shape):
        """Whole numbers around a large level, whose sums are still exact. Some are fed as multiples, and divided."""
        g = self.g
        level = 100 if dtypes.is_half(self.dtype) else g.choice([4000, 101325])
        values = level + g.numbers.integers(-3, 4, shape)
        if g.chance(0.7):
            return self.fed(values.astype(self.dtype))
        unit = g.choice([3, 7, 41])
        return self.fed((values * unit).astype(self.dtype)) / unit

    def filters(self, outputs, channels):
        """One filter for all outputs. Some may instead have one trained weight, which rounds alike in any order."""
        g = self.g
        taps = np.array(g.choice(FILTERS)) / g.choice([1, 1, 8])
        w = (g.numbers.choice([-1, 1], (outputs, channels, 1, 1)) * taps).astype(self.dtype)
        if g.chance(0.3):
            w[1::2] = 0
            w[1::2, 0, 0, 0] = self.trained(outputs // 2)
        return w

    def filtered(self):
        g = self.g
        if g.chance(0.3):
            w = self.filters(g.choice([1, 3]), 1)
            return nn.matmul(self.readings(g.choice([1, 5]), w[0].size), w.reshape(len(w), -1).T)
        channels, groups = g.choice([(1, 1), (4, 4), (4, 2), (16, 1)])
        x, w = self.readings(1, channels, 12, 13), self.filters(channels, channels // groups)
        return nn.conv(x, w, (1, 1), (1, 1), (0, 0), (0, 0), groups)

    def layer(self, x):
        if x.rank == 2:
            return nn.matmul(x, self.trained(x.shape[1], 2))
        return nn.conv(x, self.trained(2, x.shape[1], 1, 2), (1, 1), (1, 1), (0, 0), (0, 0))

    def scaled_difference(self):
        g, x = self.g, self.filtered()
        gain, zeros = self.trained(x.shape[1]), np.zeros(x.shape[1], self.dtype)
        factor = nn.constant(g.choice(FACTORS), self.dtype)
        norm = nn.batch_norm(x, gain, zeros, zeros, np.abs(gain), 1e-5)
        return g.choice([x * factor, x / factor, norm, self.layer(x)])

    def centred_layer(self):
        g, mean = self.g, self.g.choice(MEANS)
        self.dtype, deviation = g.choice([F32, F32, F64]), abs(mean) * g.choice([1e-3, 1e-5])
        x = self.fed(g.numbers.normal(mean, deviation, g.choice([(3, 5), (1, 2, 3, 9)])).astype(self.dtype))
        return self.layer(g.choice([x - mean, (x - mean) / deviation]))

    def outputs(self):
        g, links = self.g, [self.arithmetic, self.twins, self.movement, self.elementwise, self.region]
        if g.chance(0.25):
            return [g.choices([self.scaled_difference, self.centred_layer], [3, 1])[0]()]
        self.x = g.choices([self.plain, self.pixels, self.product, self.convolution, self.total], [8, 2, 1, 1, 1])[0]()
        outputs = []
        for _ in range(g.randint(1, 5)):
            self.x = g.choices(links, [12, 1.5, 3, 2, 0.7])[0]()
            outputs += [self.x] * g.chance(0.1)
        return [*outputs, g.choice([self.step, self.edge])()]


def generate(seed):
    chain = Chain(seed)
    g = chain.g
    with np.errstate(all="ignore"):
        outputs = chain.outputs()
    feeds = {x: arrays[:1] for x, arrays in g.feeds.items()}
    target = stand_ins.drawn(g, 1)
    return Case(tuple(outputs), feeds, ({},), Settings(), target, is_exact=True)
