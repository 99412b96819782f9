"""Small networks whose layers are wide enough for the settings `precision` and `weights` to change them."""

import math
from dataclasses import replace

import numpy as np
from fuzz.draws import Draws
from fuzz.graphs import Case
from targets import stand_ins

from nnopt.core.dtypes import F32, I64
from nnopt.core.settings import NARROW_WEIGHTS, PRECISIONS, Settings
from nnopt.core.shapes import dims
from nnopt.dialects import nn

WIDTHS = [130, 160, 192, 197, 224, 256, 258, 300, 320]
CHANNELS = [16, 18, 24, 32, 34, 48, 64, 70]
ROWS = [1, 1, 2, 3, 4, 5, 7, 13, 31, 33, 50, 70]


class Network:
    """Each layer keeps its values near a size of 1, so that one share of the largest serves as the bound."""

    def __init__(self, seed):
        self.g = g = Draws(seed)
        g.bindings = [{"n": g.choice(ROWS)} for _ in range(g.choice([1, 3]))]
        self.rows = g.bindings[0]["n"] if len(g.bindings) == 1 else dims.symbol("n")

    def weights(self, shape, terms):
        return nn.constant((self.g.numbers.normal(size=shape) / math.sqrt(terms)).astype(F32))

    def data(self, shape):
        def make(shape, _):
            array = self.g.numbers.normal(self.g.choice([0, 0, 1]), 1, shape).astype(F32)
            if self.g.is_wild:
                array.flat[self.g.randrange(array.size)] = np.nan
            return array

        return self.g.fed(shape, F32, make)

    def looked_up(self, leading, width):
        ids = self.g.fed(leading, I64, lambda shape, _: self.g.numbers.integers(0, 300, shape))
        return nn.gather(self.weights((300, width), 1), ids, 0)

    def dense(self, x, width):
        terms = x.shape[-1]
        if self.g.chance(0.5):
            return nn.matmul(x, self.weights((terms, width), terms))
        rows = "abc"[: x.rank - 1]
        return nn.einsum(x, self.weights((width, terms), terms), f"{rows}k,nk->{rows}n")

    def convolution(self, x, channels):
        g, size = self.g, self.g.choice([1, 1, 3, 3, 2])
        w = self.weights((channels, x.shape[1], size, size), x.shape[1] * size * size)
        strides, padding = [g.choice([1, 1, 2])] * 2, [size // 2] * 2
        return nn.conv(x, w, strides, [1, 1], padding, padding)

    def block(self, x, layer, axis, widths):
        """One layer, or two that share their input, with what usually follows it."""
        g, width = self.g, x.shape[axis] if self.g.chance(0.3) else self.g.choice(widths)
        y = layer(x, width)
        if g.chance(0.6):
            y = y + self.weights((width, *[1] * (y.rank - 1 - axis)), 4)
        y = g.choice([y, nn.relu(y), nn.silu(y)])
        if g.chance(0.2) and (gate := layer(x, width)).shape == y.shape:
            y = y * nn.sigmoid(gate)
        return y + x if y.shape == x.shape else y

    def outputs(self):
        g = self.g
        if g.chance(0.3):
            x = self.data((g.choice([1, 2]), g.choice(CHANNELS), self.rows, g.randint(1, 19)))
            layer, axis, widths = self.convolution, 1, CHANNELS
        else:
            leading, width = g.choice([(self.rows,), (g.choice([1, 2, 3]), self.rows)]), g.choice(WIDTHS)
            x = self.looked_up(leading, width) if g.chance(0.15) else self.data((*leading, width))
            layer, axis, widths = self.dense, x.rank - 1, WIDTHS
        outputs = []
        for _ in range(g.randint(1, 3)):
            outputs += [x] * (bool(x.operands) and g.chance(0.15))
            x = self.block(nn.layer_norm(x, [axis], 1e-5) if g.chance(0.2) else x, layer, axis, widths)
        return (*outputs, x)


def generate(seed):
    network = Network(seed)
    g, outputs = network.g, network.outputs()
    precision = g.choice([None, *PRECISIONS, *PRECISIONS])
    weights = g.choice(NARROW_WEIGHTS) if precision is None or g.chance(0.25) else None
    target = stand_ins.drawn(g, g.choice([1, 3, 3]))
    if g.chance(0.3):
        target = replace(target, l2_bytes=16 * 1024)
    return Case(outputs, g.feeds, tuple(g.bindings), Settings(precision=precision, weights=weights), target)
