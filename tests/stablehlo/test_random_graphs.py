"""Seeded random graphs agree with `jax.jit`.

Their data are small whole numbers, on which every op that is drawn is exact, so the results must be equal.
"""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from stablehlo.comparing import assert_agrees, generic_text, run

import nnopt

MOST_ELEMENTS = 600


class Graph:
    """Each step takes one of the values so far, and gives another."""

    def __init__(self, seed, values):
        self.random, self.values = random.Random(seed), list(values)

    def integers(self, shape, low, high):
        return np.random.default_rng(self.random.getrandbits(32)).integers(low, high + 1, shape, np.int32)

    def like(self, x, shape=None):
        """A value that depends on the inputs, with the type of `x`."""
        shape = x.shape if shape is None else tuple(shape)
        return jnp.resize(self.random.choice(self.values), shape).astype(x.dtype) + self.integers(shape, -1, 1)

    def indices(self, shape):
        """Some are out of range, on either side."""
        return self.like(np.int32(0), shape)

    def axes(self, x, least=0):
        return self.random.sample(range(x.ndim), self.random.randint(min(least, x.ndim), x.ndim))

    def each(self, x, low, high):
        return [self.random.randint(low, high) for _ in x.shape]

    def arithmetic(self, x):
        other = self.like(x, [self.random.choice([1, size]) for size in x.shape])
        choices = [jnp.add, jnp.subtract, jnp.multiply, jnp.maximum, lambda a, b: jnp.where(a < b, b, -a)]
        return self.random.choice(choices)(x, other)

    def convert(self, x):
        return x.astype(jnp.int32 if x.dtype == jnp.float32 else jnp.float32)

    def transpose(self, x):
        return x.transpose(self.axes(x, x.ndim))

    def broadcast(self, x):
        rank = x.ndim + self.random.randint(0, 2)
        places, shape = (
            sorted(self.random.sample(range(rank), x.ndim)),
            [self.random.randint(1, 3) for _ in range(rank)],
        )
        for place, size in zip(places, x.shape):
            shape[place] = shape[place] if size == 1 else size
        return lax.broadcast_in_dim(x, shape, places)

    def reshape(self, x):
        return self.random.choice([x.squeeze(), x.squeeze()[None], x[..., None], x.reshape(x.shape[::-1])])

    def pad(self, x):
        amounts = [(self.random.randint(1 - size, 2), *self.integers(2, 0, 1).tolist()) for size in x.shape]
        return lax.rev(lax.pad(x, self.like(x, ()), amounts), self.axes(x))

    def reduce(self, x):
        axes = self.axes(x)
        total = self.random.choice([jnp.sum, jnp.max, jnp.min])(x, axes)
        return self.random.choice([total, total * 2 + 1, x - jnp.expand_dims(total + 1, axes)])

    def along_an_axis(self, x):
        x = jnp.atleast_1d(x)
        function = self.random.choice([jnp.argmax, jnp.argmin, jnp.sort, jnp.argsort, jnp.cumsum, lax.cummin])
        return function(x, axis=self.random.randrange(x.ndim))

    def dot(self, x):
        own = self.axes(x)
        batch, order = self.random.randint(0, len(own)), self.random.sample(range(len(own) + 1), len(own) + 1)
        sizes = [*(x.shape[axis] for axis in own), self.random.randint(1, 4)]
        partners = [order.index(position) for position in range(len(own))]
        numbers = ((own[batch:], partners[batch:]), (own[:batch], partners[:batch]))
        return lax.dot_general(x, self.like(x, [sizes[position] for position in order]), numbers)

    def convolve(self, x):
        x, groups = jnp.atleast_3d(x).astype(jnp.float32), self.random.choice([1, 2])
        x, count = jnp.concatenate([x, -x][:groups], 1), jnp.atleast_3d(x).ndim - 2
        if count > 2:
            return x
        taps, strides, spacings, dilations = self.integers((4, count), 1, 2).tolist()
        padding = [(self.random.randint(2, 3), self.random.randint(0, 2)) for _ in taps]
        filters = self.integers((2, x.shape[1] // groups, *taps), -2, 2).astype(np.float32)
        return lax.conv_general_dilated(x, filters, strides, padding, spacings, dilations, feature_group_count=groups)

    def pool(self, x):
        x = x.astype(jnp.float32)
        initial, function = self.random.choice([(0.0, lax.add), (-np.inf, lax.max), (np.inf, lax.min)])
        return lax.reduce_window(x, initial, function, self.each(x, 1, 2), self.each(x, 1, 2), "SAME") if x.ndim else x

    def dynamic_slice(self, x):
        lengths, starts = [self.random.randint(1, size) for size in x.shape], list(self.indices([x.ndim]))
        if self.random.random() < 0.5:
            return lax.dynamic_slice(x, starts, lengths, allow_negative_indices=False)
        return lax.dynamic_update_slice(x, self.like(x, lengths), starts, allow_negative_indices=False)

    def windows(self, x, indexed_lengths):
        """Dimension numbers for a gather or a scatter, its indices, and the lengths of its windows."""
        indexed = self.axes(x, 1)
        batching = [axis for axis in range(x.ndim) if axis not in indexed and self.random.random() < 0.5]
        batch = [*self.integers(self.random.randint(0, 2), 1, 3).tolist(), *(x.shape[axis] for axis in batching)]
        lengths = [self.random.randint(1, size) for size in x.shape]
        lengths = [1 if a in batching or (a in indexed and not indexed_lengths) else n for a, n in enumerate(lengths)]
        dropped = [a for a, n in enumerate(lengths) if n == 1 and a not in batching and self.random.random() < 0.7]
        kept = x.ndim - len(dropped) - len(batching)
        places, partners = sorted(self.random.sample(range(kept + len(batch)), kept)), range(len(batch))
        numbers = map(tuple, (places, dropped, indexed, batching, partners[len(batch) - len(batching) :]))
        return list(numbers), self.indices([*batch, len(indexed)]), lengths

    def gather(self, x):
        numbers, indices, lengths = self.windows(x := jnp.atleast_1d(x), indexed_lengths=True)
        return lax.gather(x, indices, lax.GatherDimensionNumbers(*numbers), lengths, mode="promise_in_bounds")

    def scatter(self, x):
        """No window lies partly outside, where XLA departs from the specification."""
        mode = self.random.choice(["clip", "drop"])
        numbers, indices, lengths = self.windows(x := jnp.atleast_1d(x), indexed_lengths=mode == "clip")
        shape = jax.eval_shape(lambda: lax.gather(x, indices, lax.GatherDimensionNumbers(*numbers), lengths)).shape
        function = self.random.choice([lax.scatter_add, lax.scatter_max, lax.scatter_min])
        return function(x, indices, self.like(x, shape), lax.ScatterDimensionNumbers(*numbers), mode=mode)

    def switch(self, x):
        return lax.switch(self.indices(()), [jnp.negative, self.arithmetic, lambda a: self.like(a)], x)

    def scan(self, x):
        def step(state, row):
            return jnp.clip(self.arithmetic(state) + row, -9, 9), state * row

        x = jnp.atleast_1d(x)
        last, rows = lax.scan(step, self.like(x[0]), x, reverse=self.random.random() < 0.5)
        return rows + last

    STEPS = (
        *(arithmetic, arithmetic, convert, transpose, broadcast, broadcast, reshape, reshape, pad, reduce, reduce),
        *(along_an_axis, dot, convolve, pool, dynamic_slice, gather, gather, scatter, scatter, switch, scan),
    )

    def grown(self, steps):
        for _ in range(steps):
            x = self.random.choice(self.values[-3:])
            for _ in range(2):
                y = self.random.choice(self.STEPS)(self, x)
                x = y if 0 < y.size <= MOST_ELEMENTS and y.ndim <= 4 else x
            self.values.append(jnp.clip(x, -9, 9))
        return self.values[-steps:]


def check(seed):
    draws = np.random.default_rng(seed)
    inputs = [draws.integers(-4, 7, draws.integers(1, 6, draws.integers(1, 5))).astype(t) for t in ("f4", "i4", "f4")]
    jitted = jax.jit(lambda *values: Graph(seed, values).grown(4))
    lowered = jitted.lower(*inputs)
    source = [lambda: lowered, lambda: jax.export.export(jitted)(*inputs)][seed % 2]()
    if seed % 3 == 0:
        source = generic_text(jax.jit(jitted, keep_unused=True).lower(*inputs))
    assert_agrees(run(nnopt.compile(source, threads=1), *inputs), lowered.compile()(*inputs), tolerance=0)


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))])
def test_a_random_graph_agrees_with_jax(seed):
    check(seed)
