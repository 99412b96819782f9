"""The tiles that Winograd's algorithm must not be trusted with, and their direct convolution.

The transforms mix all the pixels of a tile's patch, so each output is off by a rounding of the whole patch, even of
pixels outside its own window. A patch is *uneven* if that would show: if it holds a NaN or an infinity, or has far more
*energy* than one of its windows. Energy is the sum of squares, in which a channel counts as much as the filters weigh
it. Every window holds one of the four pixels in the middle of the patch, so only those are measured apart.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from nnopt.core.dtypes import BOOL, F32, I64, Array, DType
from nnopt.core.program import Weight
from nnopt.core.shapes.dims import Shape, static
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg import scalars
from nnopt.lowering.nn_to_linalg.functions import FunctionBuilder
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.tensors import Tensor
from nnopt.schedule.loops import Loops
from nnopt.schedule.products import Tiling, schedule_inner_product
from nnopt.schedule.schedule import Schedule

MOST_ENERGY = 128.0**2
"""A patch may have this many times the energy of a pixel in its middle. Outputs then keep about 3e-5 of accuracy."""


@dataclass(frozen=True)
class ChannelShares:
    """It packs the sum of the squares of each channel's weights, as a share of the largest such sum."""

    shape: Shape
    dtype: DType = F32

    def pack(self, array: Array) -> Weight:
        def write(out: Array) -> None:
            squares = np.einsum("kcij,kcij->c", array, array, dtype=np.float64)
            out[...] = squares / (squares.max() or 1)

        return Weight(static(self.shape), F32, write)


def judge_patch(
    function: FunctionBuilder, patch: Tensor, middle: Tensor, shares: Tensor, energies: Tensor, is_uneven: Tensor
) -> None:
    """Writes 1 if the patch is uneven, and otherwise 0.

    A square that overflows makes it uneven, so no transform of an even patch can overflow.
    """
    _, side, _, channels = static(patch.shape)

    def add_pixel(g: Generic, total: Number) -> Number:
        i, j, c = g.index
        value = g.load(middle[0, i, j, c])
        return (value * value).fma(g.load(shares[c,]), total)

    def add_channel(g: Generic, total: Number) -> Number:
        (c,) = g.index

        def energy(row: int) -> Number:
            first, *others = (g.load(patch[0, row, column, c]) for column in range(side))
            return reduce(lambda so_far, value: value.fma(value, so_far), others, first * first)

        return reduce(Number.__add__, map(energy, range(side))).fma(g.load(shares[c,]), total)

    with function.reduction([2, 2], [channels], (0, F32), add_pixel) as (g, total):
        g.store(energies[g.index], total)
    with function.reduction([], [channels], (0, F32), add_channel) as (g, total):
        comparisons = (total < g.load(energies[i, j]) * MOST_ENERGY for i in (0, 1) for j in (0, 1))
        is_even = reduce(Number.__and__, comparisons) | total.equals(0)
        g.store(is_uneven[0,], scalars.cast(~is_even, BOOL, I64))


def convolve_patch(function: FunctionBuilder, patch: Tensor, filters: Tensor, whole: Tensor) -> None:
    """Convolves one patch directly, with filters that lie as `[panels, 3, 3, channels, panel]`."""
    (panel,), target = static(filters.shape[-1:]), function.target

    def step(g: Generic, total: Number) -> Number:
        i, j, k, u, v, c = g.index
        return g.load(patch[0, i + u, j + v, c]).fma(g.load(filters[k // panel, u, v, c, k % panel]), total)

    def plan(g: Generic, loops: Loops) -> Schedule:
        down, across = g.numbers(g.index[:2]), g.numbers(g.index[2:3])
        return schedule_inner_product(loops, target, Tiling(down, across, panel, target.lanes()), repeats=1)

    with function.reduction(whole.shape, [3, 3, patch.shape[3]], (0, F32), step, plan) as (g, total):
        g.store(whole[g.index], total)
