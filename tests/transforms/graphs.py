"""Random graphs, drawn from the ops that rules rewrite, with shared values, unit axes and open dimensions.

Unlike those of tests/fuzz they are well-conditioned, as the checking mode's fixed tolerance needs.
"""

import random

import numpy as np

from nnopt.core.errors import ShapeError
from nnopt.core.shapes import dims
from nnopt.core.shapes.guards import collecting_guards
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn


class Generator:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.dtype = np.dtype(self.random.choice(["float64"] * 3 + ["int64"]))
        self.sizes = self.random.choice([[1, 2, 3, 4, 6]] * 3 + [[1, 2, 3, dims.symbol("n")]] * 2 + [[0, 1, 2, 3]])
        self.inputs, self.values = [], []

    def module(self):
        self.values.append(self.input([self.random.choice(self.sizes) for _ in range(self.random.randint(1, 4))]))
        steps = [step for name, step in vars(Generator).items() if name.startswith("step_")]
        favourites = self.random.sample(steps, 4)
        for _ in range(self.random.randint(3, 16)):
            x = self.values[-1] if self.random.random() < 0.8 else self.random.choice(self.values)
            try:
                with collecting_guards() as guards:
                    y = self.random.choice(self.random.choice([steps, favourites]))(self, x)
            except (ShapeError, IndexError):
                continue
            if not guards and y.rank <= 5 and dims.evaluate(y.type.size, {"n": 4}) < 2000:
                self.values.append(y)
        outputs = [self.values[-1], *self.random.sample(self.values, self.random.randint(0, 1))]
        return nn.build_module(self.inputs, [(f"y{i}", y) for i, y in enumerate(outputs)])

    def input(self, shape):
        self.inputs.append((f"x{len(self.inputs)}", nn.Placeholder(Type(tuple(shape), self.dtype))))
        return self.inputs[-1][1]

    def constant(self, shape):
        if not dims.is_static(shape):
            return self.input(shape)
        if self.random.random() < 0.3:
            return nn.constant(np.full(shape, self.random.choice([0, 1, 2, -1])), self.dtype)
        return nn.constant(self.numbers.normal(0, 3, shape), self.dtype)

    def partner(self, x):
        """An operand that broadcasts with x."""
        alike = [y for y in self.values if y.shape == x.shape]
        keep = self.random.choice([0, 0.4, 1])
        shape = [dim if self.random.random() < keep else 1 for dim in x.shape][self.random.randint(0, 1) :]
        return self.random.choice([lambda: self.random.choice(alike), *[lambda: self.constant(shape)] * 2])()

    def axis(self, x):
        return self.random.choice(range(x.rank))

    def amounts(self, count):
        return [self.random.choice([0, 0, 1, 2]) for _ in range(count)]

    def step_unary(self, x):
        return self.random.choice([nn.tanh, nn.relu, nn.neg, nn.absolute])(x)

    def step_binary(self, x):
        function = self.random.choice([nn.add, nn.mul, nn.add, nn.mul, nn.sub, nn.minimum, nn.maximum])
        return function(*self.random.sample([x, self.partner(x)], 2))

    def step_divide(self, x):
        return x / self.random.choice([1, 3, -4])

    def step_transpose(self, x):
        return nn.transpose(x, self.random.sample(range(x.rank), x.rank))

    def step_reshape(self, x):
        shape, axis = list(x.shape), self.axis(x)
        split = [2, shape[axis] // 2] if shape[axis] % 2 == 0 else [shape[axis]]
        earlier = [y.shape for y in self.values if y.type.size == x.type.size]
        options = [
            [*shape[:axis], 1, *shape[axis:]],
            [*shape, 1],
            [*shape[:axis], dims.product(shape[axis : axis + 2]), *shape[axis + 2 :]],
            [*shape[:axis], *split, *shape[axis + 1 :]],
            [dim for dim in shape if dim != 1],
            self.random.choice(earlier),
        ]
        return nn.reshape(x, self.random.choice(options))

    def step_broadcast(self, x):
        return nn.broadcast(x, [2] * self.random.randint(0, 1) + [3 if dim == 1 else dim for dim in x.shape])

    def step_slice(self, x):
        axis = self.axis(x)
        dim = x.shape[axis]
        cuts = [(0, 1), (dim - 1, 1), (1, dim - 1), (0, 2), (dim - 1, dim, -1), (0, 2, 2), (dim - 1, 2, -1)]
        start, size, *step = self.random.choice(cuts)
        return nn.slice_axis(x, axis, start, size if isinstance(size, int) else dim, *step)

    def step_split(self, x):
        axis = self.axis(x)
        return nn.slice_axis(x, axis, 0, 1) * nn.slice_axis(x, axis, 1, 1)

    def step_gather(self, x):
        axis = self.axis(x)
        nn.check(x.shape[axis] != 0, "there is nothing to take")
        return nn.gather(x, nn.constant(self.random.choice([0, -1, [0], [-1, 0], [[0]], [[0], [-1]]])), axis)

    def step_concat(self, x):
        axis = self.axis(x)
        alike = self.random.choice([y for y in self.values if y.shape == x.shape])
        other = self.constant(nn.with_dim(x.shape, axis, self.random.randint(0, 2)))
        return nn.concat(self.random.sample([x, alike, other], self.random.randint(1, 3)), axis)

    def step_pad(self, x):
        return nn.pad(x, self.random.choice([0, 0, 1]), self.amounts(x.rank), self.amounts(x.rank))

    def step_reduce(self, x):
        function = self.random.choice([nn.reduce_sum, nn.reduce_mean, nn.reduce_max, nn.softmax])
        nn.check(x.type.size != 0, "an empty maximum is infinite")
        return function(x, sorted({self.axis(x), self.axis(x)}))

    def step_pool(self, x):
        window = [self.random.choice([1, 1, 2]) for _ in x.shape]
        strides = [self.random.choice([1, 1, 2]) for _ in x.shape]
        return nn.sum_pool(x, window, strides, [1] * x.rank, [0] * x.rank, [taps - 1 for taps in window])

    def step_matmul(self, x):
        if self.random.random() < 0.7:
            return nn.matmul(x, self.constant([x.shape[-1], self.random.randint(1, 4)]))
        return nn.matmul(self.constant([self.random.randint(1, 4), x.shape[-2]]), x)

    def step_attention(self, x):
        keys = nn.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])
        return nn.matmul(nn.softmax(nn.matmul(x, keys) * 0.125, [x.rank - 1]), x)

    def step_batch_norm(self, x):
        gain, bias, mean = (self.constant(x.shape[1:2]) for _ in range(3))
        return nn.batch_norm(x, gain, bias, mean, nn.absolute(gain), 0.5)

    def step_conv(self, x):
        nn.check(isinstance(x.shape[1], int) and x.shape[1], "a filter has a fixed depth")
        groups = self.random.choice([1, 1, x.shape[1]])
        taps, strides, dilations = ([self.random.randint(1, 2) for _ in x.shape[2:]] for _ in range(3))
        w = self.constant([2 * groups, x.shape[1] // groups, *taps])
        return nn.conv(x, w, strides, dilations, self.amounts(x.rank - 2), self.amounts(x.rank - 2), groups)
