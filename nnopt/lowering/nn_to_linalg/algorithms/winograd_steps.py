"""The three steps of Winograd's algorithm, as routines that layers share, and the filters that they need.

Each transform evaluates or interpolates polynomials at 0, at pairs of points +p and -p, and at infinity.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnopt.core.dtypes import F32, Array, DType
from nnopt.core.program import Weight
from nnopt.core.shapes.dims import Shape, static
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg.functions import FunctionBuilder
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.tensors import Tensor, roots
from nnopt.schedule.loops import Loops
from nnopt.schedule.products import Tiling, schedule_inner_product
from nnopt.schedule.schedule import Schedule
from nnopt.schedule.winograd import ROUTINE_REPEATS

POINTS = {2: (1.0,), 4: (0.625, 1.5)}
"""Nearly reciprocal points keep F(4x4) about as accurate as the direct sum; 1 and 2 lose a further digit."""


def transform_input(d: Sequence[Number]) -> list[Number]:
    if len(d) == 4:
        return [d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]]
    a, b = POINTS[4]
    ends = [d[i].fma(a * a * b * b, d[i + 2].fma(-a * a - b * b, d[i + 4])) for i in (0, 1)]
    middle = []
    for point, other in (a, b), (b, a):
        even, odd = d[2].fma(-other * other, d[4]), d[1].fma(-other * other, d[3])
        middle += [odd.fma(point, even), odd.fma(-point, even)]
    return [ends[0], *middle, ends[1]]


def transform_output(m: Sequence[Number]) -> list[Number]:
    if len(m) == 4:
        return [m[0] + m[1] + m[2], m[1] - m[2] + m[3]]
    a, b = POINTS[4]
    even, odd = (m[1] + m[2], m[3] + m[4]), (m[1] - m[2], m[3] - m[4])
    return [
        m[0] + even[0] + even[1],
        odd[0].fma(a, odd[1] * b),
        even[0].fma(a**2, even[1] * b**2),
        odd[0].fma(a**3, odd[1].fma(b**3, m[5])),
    ]


def filter_matrix(tile: int) -> Array:
    points = np.array([0, *(sign * point for point in POINTS[tile] for sign in (1, -1))])
    gaps = points[:, None] - points + np.eye(len(points))
    return np.vstack([points[:, None] ** np.arange(3) / gaps.prod(axis=1, keepdims=True), [0, 0, 1]])


@dataclass(frozen=True)
class TransformedFilters:
    """They lie as `[chunks, positions, panels in a chunk, channels, panel]`, which is how the products read them."""

    shape: Shape
    tile: int
    dtype: DType = F32

    def pack(self, array: Array) -> Weight:
        def write(out: Array) -> None:
            chunks, _, panels, channels, panel = out.shape
            both = np.kron(filter_matrix(self.tile), filter_matrix(self.tile)).astype(F32)
            taps = np.zeros((channels, 9, panel), F32)
            for number, (chunk, place) in enumerate(np.ndindex(chunks, panels)):
                filters = array[number * panel : (number + 1) * panel].reshape(-1, channels, 9)
                taps[:, :, : len(filters)], taps[:, :, len(filters) :] = filters.transpose(1, 2, 0), 0
                # One small product for each channel: for a large one, BLAS would start threads that go on spinning.
                np.matmul(both, taps, out=out[chunk, :, place].transpose(1, 0, 2))

        return Weight(static(self.shape), F32, write)


def transform_patch(function: FunctionBuilder, patch: Tensor, half: Tensor, out: Tensor) -> None:
    """Transforms down the columns into `half`, which holds a few channels and stays in L1, and then along the rows."""
    side, _, step = static(half.shape)
    for part in function.builder.loop(0, patch.shape[3] // step, roots(half, out)):
        with function.generic([side, step]) as g:
            j, c = g.index
            for i, value in enumerate(transform_input([g.load(patch[0, i, j, part * step + c]) for i in range(side)])):
                g.store(half[i, j, c], value)
        with function.generic([side, step]) as g:
            down, c = g.index
            for across, value in enumerate(transform_input([g.load(half[down, j, c]) for j in range(side)])):
                g.store(out[0, down, across, part * step + c], value)


def multiply_tiles(function: FunctionBuilder, inputs: Tensor, weights: Tensor, products: Tensor) -> None:
    rows, side, _, channels = inputs.shape
    (panel,), target = static(weights.shape[-1:]), function.target

    def step(g: Generic, total: Number) -> Number:
        i, j, t, k, c = g.index
        return g.load(inputs[t, i, j, c]).fma(g.load(weights[0, i * side + j, k // panel, c, k % panel]), total)

    def plan(g: Generic, loops: Loops) -> Schedule:
        down, across = g.numbers(g.index[2:3]), g.numbers(g.index[3:4])
        tiling = Tiling(down, across, panel, target.lanes(), streamed=True)
        return schedule_inner_product(loops, target, tiling, ROUTINE_REPEATS)

    with function.reduction([side, side, rows, products.shape[3]], [channels], (0, F32), step, plan) as (g, total):
        i, j, t, k = g.index
        g.store(products[t, i, j, k], total)


def transform_back(function: FunctionBuilder, products: Tensor, half: Tensor, whole: Tensor) -> None:
    tile, side, chunk = static(half.shape)
    with function.generic([side, chunk]) as g:
        j, k = g.index
        for i, value in enumerate(transform_output([g.load(products[0, i, j, k]) for i in range(side)])):
            g.store(half[i, j, k], value)
    with function.generic([tile, chunk]) as g:
        down, k = g.index
        for across, value in enumerate(transform_output([g.load(half[down, j, k]) for j in range(side)])):
            g.store(whole[down, across, k], value)
