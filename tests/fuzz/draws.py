"""The random choices that one graph is made of: sizes, types, data and operands."""

import math
from random import Random

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, F32, is_float
from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn

DTYPES = [dtypes.dtype_spelled(spelling) for spelling in dtypes.NUMPY_NAMES]
FLOATS = [dtype for dtype in DTYPES if is_float(dtype)]
SMALL_SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7]
TAILED_SIZES = [8, 9, 12, 15, 16, 17, 24, 31, 33, 49, 65]
LARGE_SIZES = [32, 48, 64, 67, 96, 100, 130, 197, 256, 300, 515]


class Misfit(Exception):
    """A motif cannot be built on the operand that it was offered."""


def need(condition):
    if not condition:
        raise Misfit


class Draws(Random):
    """The random source of one graph. It first decides whether the graph is large, open, empty or wild.

    A wild graph meets NaN, infinity and the extremes of its dtypes.
    """

    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.is_large, self.has_empty, self.is_wild = self.chance(0.1), self.chance(0.08), self.chance(0.25)
        self.most_elements = 150_000 if self.is_large else 3_000
        self.symbols = [dims.symbol(name) for name in "nm"[: self.choice([0, 0, 0, 0, 1, 1, 2])]]
        sizes = [SMALL_SIZES, LARGE_SIZES[:6] if self.is_large else TAILED_SIZES[:9]]
        self.bindings = [{}, {}] if self.symbols else [{}]
        for symbol in self.symbols:
            for binding, options in zip(self.bindings, self.shuffled(sizes)):
                binding[str(symbol)] = self.choice(options)
        if self.symbols and self.chance(0.4):
            self.bindings.append({**self.bindings[0], str(self.choice(self.symbols)): 0})
        self.dtype = F32 if self.chance(0.6) else self.choice(FLOATS if self.chance(0.4) else DTYPES)
        self.feeds = {}
        """For each input, its array in each call."""
        self.values = []
        """What a motif may use again."""

    def chance(self, probability):
        return self.random() < probability

    def shuffled(self, items):
        return self.sample(list(items), len(items))

    def slip(self, usual, *misses):
        """What a rule looks for, or now and then something that only resembles it."""
        return self.choice(misses) if self.chance(0.1) else usual

    def extent(self, dim):
        return max(dims.evaluate(dim, binding) for binding in self.bindings)

    def least(self, dim):
        return min(dims.evaluate(dim, binding) for binding in self.bindings)

    def size(self):
        if self.has_empty and self.chance(0.2):
            return 0
        if self.is_large and self.chance(0.5):
            return self.choice(LARGE_SIZES)
        return self.choice(TAILED_SIZES if self.chance(0.3) else SMALL_SIZES)

    def dim(self):
        return self.choice(self.symbols) if self.symbols and self.chance(0.35) else self.size()

    def shape(self, rank):
        while True:
            shape = tuple(self.dim() for _ in range(rank))
            if math.prod(max(self.extent(dim), 1) for dim in shape) <= self.most_elements:
                return shape

    def axis(self, x):
        need(x.rank)
        return self.randrange(x.rank)

    def axes(self, x):
        need(x.rank)
        return [x.rank - 1] if self.chance(0.4) else sorted(self.sample(range(x.rank), self.randint(1, x.rank)))

    def array(self, shape, dtype, wild=False):
        need(math.prod(shape) <= 4 * self.most_elements)
        if dtype == BOOL:
            return np.asarray(self.numbers.random(shape) < 0.6)
        if is_float(dtype):
            array = np.array(self.numbers.normal(size=shape) * self.choice([1, 1, 1, 0.1, 4]))
            array = np.array(np.round(array * 2) / 2 if self.chance(0.1) else array)
            limits = dtypes.float_info(dtype)
            specials = [np.nan, np.inf, -np.inf, np.nan, np.inf, -np.inf, 0.0, -0.0, 100.0, -100.0]
            specials += [float(limits.max), float(limits.smallest_normal) / 4]
        else:
            low, high = dtypes.limits(dtype)
            span = (low, high) if self.chance(0.2) else (max(low, -9), 9)
            array, specials = np.array(self.numbers.integers(*span, shape, dtype, True)), [low, high, 0, max(low, -1)]
        for _ in range(self.randint(1, 3) if wild and array.size else 0):
            array.flat[self.randrange(array.size)] = self.choice(specials)
        return array.astype(dtype)

    def fed(self, shape, dtype, make):
        """A new input, whose array in a call is `make(shape, sizes)`."""
        x = nn.Placeholder(Type(tuple(shape), dtype))
        self.feeds[x] = [make(x.type.bound(sizes).shape, sizes) for sizes in self.bindings]
        return x

    def input(self, shape, dtype):
        wild = self.is_wild and self.chance(0.7)
        return self.fed(shape, dtype, lambda shape, _: self.array(shape, dtype, wild))

    def constant(self, shape, dtype):
        """A random constant of this shape, which is broadcast along the open dimensions."""
        own = tuple(dim if isinstance(dim, int) else 1 for dim in shape)
        array = self.array(own, dtype, self.is_wild and self.chance(0.15))
        if self.chance(0.07):
            array = np.full(own, self.choice([0, 1, 2]), dtype)
        return nn.constant(array) if own == tuple(shape) else nn.broadcast(nn.constant(array), shape)

    def scalar(self, dtype):
        if self.chance(0.5):
            return self.constant((), dtype)
        extremes = [1e-4, 1e4, 1e-30, 1e30, np.inf] if self.is_wild and is_float(dtype) else []
        return nn.constant(np.array(self.choice([0, 1, 1, 2, 3, -1, 0.5, 6, *extremes])).astype(F32), dtype)

    def operand(self, shape, dtype, constant=0.4):
        """A value of just this type: a constant, one that is already in use, or a new input, perhaps through a view."""
        shape = tuple(shape)
        if self.chance(constant):
            return self.constant(shape, dtype)
        if (known := [x for x in self.values if x.type == (shape, dtype)]) and self.chance(0.6):
            return self.choice(known)
        if len(shape) > 1 and self.chance(0.15):
            perm = self.shuffled(range(len(shape)))
            return nn.transpose(self.input([shape[axis] for axis in nn.inverse(perm)], dtype), perm)
        if shape and self.chance(0.08):
            return nn.broadcast(self.input(self.narrowed(shape), dtype), shape)
        return self.input(shape, dtype)

    def narrowed(self, shape):
        """A shape that broadcasts to this one."""
        if shape and self.chance(0.5):
            axis = self.choice([len(shape) - 1, min(1, len(shape) - 1), self.randrange(len(shape))])
            return (shape[axis], *[1] * (len(shape) - 1 - axis))
        return tuple(1 if self.chance(0.3) else dim for dim in shape[self.choice([0, self.randint(0, len(shape))]) :])

    def partner(self, x, dtype=None, constant=0.4):
        """An operand that broadcasts with x, and now and then stretches it."""
        shape = x.shape if self.chance(0.4) else self.narrowed(x.shape)
        if self.chance(0.08):
            shape = (*self.shape(self.randint(0, 1)), *(self.dim() if dim == 1 else dim for dim in x.shape))
        return self.operand(shape, dtype or x.dtype, constant)

    def indices(self, shape, size):
        """Valid positions along an axis, negative ones included."""
        need(self.least(size) > 0)
        dtype = self.choice([dtypes.I64, dtypes.I64, dtypes.I32, dtypes.I16])

        def make(shape, most):
            return np.asarray(self.numbers.integers(-min(most, 2**15), min(most, 2**15), shape), dtype)

        if not dims.is_static(shape) or self.chance(0.5):
            return self.fed(shape, dtype, lambda shape, sizes: make(shape, dims.evaluate(size, sizes)))
        count, most = math.prod(shape), self.least(size)
        if count <= most < 2**15 and self.chance(0.5):
            return nn.constant((np.arange(count) + self.randint(-most, most - count)).reshape(shape), dtype)
        return nn.constant(make(shape, most))
