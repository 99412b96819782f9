"""Winograd's F(2x2, 3x3) and F(4x4, 3x3): a convolution as one matrix product for each position of a transformed tile.

Each transform evaluates or interpolates polynomials at 0, at pairs of points +p and -p, and at infinity. The
transforms and the product are routines, which layers share even if their epilogues differ. A tile whose data is too
uneven for the transforms is computed again, directly.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnopt.core.dtypes import F32, I64, Array, DType
from nnopt.core.errors import Error
from nnopt.core.program import Weight
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape, static
from nnopt.core.shapes.regrouping import unflatten
from nnopt.dialects import nn
from nnopt.lowering.emit.branches import first_of, if_positive
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg.algorithms.panels import Panels
from nnopt.lowering.nn_to_linalg.algorithms.products import conv_flops, convolution
from nnopt.lowering.nn_to_linalg.algorithms.uneven_tiles import ChannelShares, convolve_patch, judge_patch
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue
from nnopt.lowering.nn_to_linalg.functions import FunctionBuilder
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.registry import algorithm
from nnopt.lowering.nn_to_linalg.tensors import Index, Tensor, roots
from nnopt.schedule.alternatives import Alternative
from nnopt.schedule.loops import Loops
from nnopt.schedule.plan import PANELS, Plan
from nnopt.schedule.products import Tiling, schedule_inner_product
from nnopt.schedule.schedule import Schedule
from nnopt.schedule.winograd import ROUTINE_REPEATS, WinogradBlocks, winograd_blocks, winograd_channels, winograd_row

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
    """`[chunks, positions, panels in a chunk, channels, panel]`, the order in which the products read them."""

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
    """Down the columns into `half`, which holds a few channels and stays in L1, and then along the rows."""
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


@algorithm(nn.Conv, kind="winograd", flops=conv_flops, stores_tiles=True, when=lambda conv: conv.winograd)
def lower_winograd(epilogue: Epilogue, conv: nn.Conv) -> None:
    """An image that turns out to be one row or one column has no use for tiles, nor for two thirds of the taps."""
    kernel, (x, w), shape = epilogue.kernel, epilogue.anchor.operands, epilogue.anchor.shape
    if not (conv.suits_winograd(x.type, w.type) and conv.winograd in nn.WINOGRAD_TILES and w in kernel.constants):
        raise Error(f"this nn.conv cannot have winograd = {conv.winograd}; the rule convolve_directly takes that away")
    filters, channels = static(w.shape[:2])
    tiles = dims.product(_grid(shape, conv.winograd))
    blocks = winograd_blocks(tiles, (conv.winograd + 2) ** 2, channels, filters, kernel.target)
    panels = Panels(w.shape, (), (0,), (2, 3, 1), blocks.panel, F32)
    lows, inside = kernel.parameters[x].inside or ((0,) * x.rank, x.shape)
    sides = [shape[axis] if (lows[axis], inside[axis]) == (1, shape[axis]) else 2 for axis in (1, 2)]
    alternatives = [Alternative(_by_one_line, 2 - dims.minimum(*sides)), Alternative(_by_tiles)]
    for write in first_of(kernel.builder, alternatives, epilogue.carried):
        write(epilogue, conv, sides, blocks, panels)


def _grid(shape: Shape, tile: int) -> list[Dim]:
    """The number of images, and of tiles down and across each."""
    return [shape[0], *(dims.ceil_div(dim, tile) for dim in shape[1:3])]


def _by_one_line(epilogue: Epilogue, conv: nn.Conv, sides: Index, blocks: WinogradBlocks, panels: Panels) -> None:
    """Along a side of 1, only the middle tap of each filter meets any data."""
    top, left = (dims.minimum(dims.maximum(2 - side, 0), 1) for side in sides)
    plain = epilogue.kernel.packed(epilogue.anchor.operands[1], panels)
    weights = plain.seen_through(lambda at: panels.locate([at[1], at[2], top + at[3], left + at[4]]))
    direct, machine = convolution(epilogue, conv, ([top, left], [3 - 2 * top, 3 - 2 * left])), epilogue.kernel.target
    plan = Plan(PANELS, rows=("n", "o0", "o1"), columns=("k",), way=machine.plain_way.name)
    direct.write(replace(plan, lanes=machine.lanes(), panel=blocks.panel), weights)


def _by_tiles(epilogue: Epilogue, conv: nn.Conv, sides: Index, blocks: WinogradBlocks, panels: Panels) -> None:
    """`panels` is the layout of the filters as they are, for the tiles that must be convolved directly."""
    kernel, builder, (x, w) = epilogue.kernel, epilogue.kernel.builder, epilogue.anchor.operands
    _, height, width, _ = epilogue.anchor.shape
    filters, channels = static(w.shape[:2])
    tile, plain = conv.winograd, kernel.packed(w, panels)
    grid, side = _grid(epilogue.anchor.shape, tile), tile + 2
    positions = side * side
    tiles = dims.product(grid)
    chunk, panel = blocks.filters, blocks.panel
    chunks = dims.ceil_div(filters, chunk)
    weights = kernel.packed(w, TransformedFilters((chunks, positions, chunk // panel, channels, panel), tile))
    shares = kernel.packed(w, ChannelShares((channels,)))
    size = blocks.tiles
    results = epilogue.carried

    image = kernel.access(x, [0] * x.rank)
    assert image is not None

    def transformed(count: Dim, depth: int) -> Tensor:
        """Makes a tensor whose axes are the tile, the row and the column in the tile, and the channel."""
        return kernel.empty([count, side, side, winograd_row(depth)], F32).along(3, 0, depth)

    def patch_of(number: Dim) -> Tensor:
        n, top, left = unflatten(number, grid)
        return image.tensor.sliced([n, top * tile, left * tile, 0], [1, side, side, channels])

    def transform_tile(number: Dim, inputs: Tensor, is_uneven: Tensor, row: Dim) -> None:
        n, top, left = unflatten(number, grid)
        # A tile at the edge may have fewer outputs, and its middle is then that of their windows.
        down, across = (dims.minimum(i * tile + tile // 2, dim - 1) for i, dim in ((top, height), (left, width)))
        patch, middle = patch_of(number), image.tensor.sliced([n, down, across, 0], [1, 2, 2, channels])
        kernel.routine(judge_patch, [patch, middle, shares], [kernel.empty([2, 2], F32), is_uneven.along(0, row, 1)])
        step = winograd_channels(channels)
        kernel.routine(transform_patch, [patch], [kernel.empty([side, side, step], F32), inputs.along(0, row, 1)])

    def finish_tile(number: Dim, products: Tensor, is_uneven: Dim, part: Dim) -> None:
        n, top, left = unflatten(number, grid)
        half, whole = kernel.empty([tile, side, chunk], F32), kernel.empty([tile, tile, chunk], F32)
        kernel.routine(transform_back, [products], [half, whole])
        for _ in if_positive(builder, is_uneven, roots(whole)):
            count = chunk // panel
            kernel.routine(convolve_patch, [patch_of(number), plain.along(0, part * count, count)], [whole])
        first = part * chunk
        extents = [_within(top * tile, tile, height), _within(left * tile, tile, width), _within(first, chunk, filters)]
        with kernel.generic(extents) as g:
            down, j, k = g.index
            epilogue.store(g, [n, top * tile + down, left * tile + j, first + k], g.load(whole[g.index]))

    def finish_chunk(inputs: Tensor, is_uneven: Tensor, first: Dim, part: Dim) -> None:
        products = transformed(blocks.most, chunk)
        kernel.routine(multiply_tiles, [inputs, weights.along(0, part, 1)], [products.along(0, 0, inputs.shape[0])])
        for row in builder.loop(0, _within(first, size, tiles), results):
            finish_tile(first + row, products.along(0, row, 1), is_uneven.index_at([row]), part)

    count = dims.ceil_div(tiles, size)
    if blocks.shared:
        inputs, is_uneven = transformed(tiles, channels), kernel.empty([tiles], I64)
        for number in builder.loop(0, tiles, roots(inputs, is_uneven), parallel=blocks.parallel):
            transform_tile(number, inputs, is_uneven, number)
        for block, part in builder.loops([count, chunks], results, parallel=blocks.parallel):
            first, rows = block * size, _within(block * size, size, tiles)
            finish_chunk(inputs.along(0, first, rows), is_uneven.along(0, first, rows), first, part)
        return
    for block in builder.loop(0, count, results, parallel=blocks.parallel):
        # With a known number of tiles, a short last block repeats the last tile, so that all products have one shape.
        rows = size if isinstance(tiles, int) else _within(block * size, size, tiles)
        inputs, is_uneven = transformed(blocks.most, channels), kernel.empty([blocks.most], I64)
        for row in builder.loop(0, rows, roots(inputs, is_uneven)):
            number = block * size + row
            transform_tile(
                dims.minimum(number, tiles - 1) if isinstance(tiles, int) else number, inputs, is_uneven, row
            )
        for part in builder.loop(0, chunks, results):
            finish_chunk(inputs.along(0, 0, rows), is_uneven, block * size, part)


def _within(start: Dim, size: Dim, total: Dim) -> Dim:
    """The size of a block that starts at a multiple of `size`."""
    return size if total % size == 0 else dims.minimum(size, total - start)
