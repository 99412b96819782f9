"""Winograd's F(2x2, 3x3) and F(4x4, 3x3): a convolution as one matrix product for each position of a transformed tile.

This file takes the tiles through the routines of `winograd_steps.py`. A tile whose data is too uneven for the
transforms is computed again, directly.
"""

from dataclasses import replace

from nnopt.core.dtypes import F32, I64
from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape, static
from nnopt.core.shapes.regrouping import unflatten
from nnopt.dialects import nn
from nnopt.lowering.emit.branches import first_of, if_positive
from nnopt.lowering.nn_to_linalg.algorithms.panels import Panels
from nnopt.lowering.nn_to_linalg.algorithms.products import conv_flops, convolution
from nnopt.lowering.nn_to_linalg.algorithms.uneven_tiles import ChannelShares, convolve_patch, judge_patch
from nnopt.lowering.nn_to_linalg.algorithms.winograd_steps import (
    TransformedFilters,
    multiply_tiles,
    transform_back,
    transform_patch,
)
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue
from nnopt.lowering.nn_to_linalg.registry import algorithm
from nnopt.lowering.nn_to_linalg.tensors import Index, Tensor, roots
from nnopt.schedule.alternatives import Alternative, one_if_positive
from nnopt.schedule.plan import PANELS, Plan
from nnopt.schedule.winograd import WinogradBlocks, winograd_blocks, winograd_channels, winograd_row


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
    # A side can be a single line only if it has a border of 1 at both ends. Any other counts as longer.
    sides = [shape[axis] if (lows[axis], inside[axis]) == (1, shape[axis]) else 2 for axis in (1, 2)]
    alternatives = [Alternative(_by_one_line, 2 - dims.minimum(*sides)), Alternative(_by_tiles)]
    for write in first_of(kernel.builder, alternatives, epilogue.carried):
        write(epilogue, conv, sides, blocks, panels)


def _grid(shape: Shape, tile: int) -> list[Dim]:
    """Counts the images, and the tiles down and across each."""
    return [shape[0], *(dims.ceil_div(dim, tile) for dim in shape[1:3])]


def _by_one_line(epilogue: Epilogue, conv: nn.Conv, sides: Index, blocks: WinogradBlocks, panels: Panels) -> None:
    """Along a side of 1, only the middle tap of each filter meets any data."""
    top, left = (one_if_positive(2 - side) for side in sides)
    plain = epilogue.kernel.packed(epilogue.anchor.operands[1], panels)
    weights = plain.seen_through(lambda at: panels.locate([at[1], at[2], top + at[3], left + at[4]]))
    direct, machine = convolution(epilogue, conv, ([top, left], [3 - 2 * top, 3 - 2 * left])), epilogue.kernel.target
    plan = Plan(PANELS, rows=("n", "o0", "o1"), columns=("k",), way=machine.plain_way.name)
    direct.write(replace(plan, lanes=machine.lanes(), panel=blocks.panel), weights)


def _by_tiles(epilogue: Epilogue, conv: nn.Conv, sides: Index, blocks: WinogradBlocks, panels: Panels) -> None:
    tiles = _Tiles(epilogue, conv.winograd, blocks, panels)
    if blocks.shared:
        tiles.transform_all_first()
    else:
        tiles.block_by_block()


class _Tiles:
    """It writes the loops over a convolution's tiles, which are numbered through all the images."""

    def __init__(self, epilogue: Epilogue, tile: int, blocks: WinogradBlocks, panels: Panels) -> None:
        """`panels` is the layout of the filters as they are, for the tiles that must be convolved directly."""
        kernel, (x, w) = epilogue.kernel, epilogue.anchor.operands
        self.epilogue, self.kernel, self.builder, self.blocks = epilogue, kernel, kernel.builder, blocks
        self.tile, self.side = tile, tile + 2
        """A tile of outputs has `tile` rows and columns, and the patch of inputs under it has `side`."""
        self.filters, self.channels = static(w.shape[:2])
        self.grid = _grid(epilogue.anchor.shape, tile)
        self.count = dims.product(self.grid)
        self.chunks = dims.ceil_div(self.filters, blocks.filters)
        """The filters are multiplied and transformed back in this many parts."""
        shape = self.chunks, self.side**2, blocks.filters // blocks.panel, self.channels, blocks.panel
        self.plain = kernel.packed(w, panels)
        self.weights = kernel.packed(w, TransformedFilters(shape, tile))
        self.shares = kernel.packed(w, ChannelShares((self.channels,)))
        corner = kernel.access(x, [0] * x.rank)
        assert corner is not None
        self.image = corner.tensor

    def transform_all_first(self) -> None:
        """Threads share the transforms of all the tiles, and then the blocks of tiles and the chunks of filters."""
        builder, size, parallel = self.builder, self.blocks.tiles, self.blocks.parallel
        inputs, is_uneven = self._transformed(self.count, self.channels), self.kernel.empty([self.count], I64)
        for number in builder.loop(0, self.count, roots(inputs, is_uneven), parallel=parallel):
            self._transform(number, inputs, is_uneven, number)
        stops = [dims.ceil_div(self.count, size), self.chunks]
        for block, chunk in builder.loops(stops, self.epilogue.carried, parallel=parallel):
            first, rows = block * size, _within(block * size, size, self.count)
            self._finish_chunk(inputs.along(0, first, rows), is_uneven.along(0, first, rows), first, chunk)

    def block_by_block(self) -> None:
        """One thread takes a block of tiles through all three steps, while it stays in that thread's cache."""
        builder, size, most, results = self.builder, self.blocks.tiles, self.blocks.most, self.epilogue.carried
        # With a known number of tiles, a short last block repeats the last tile, so that all products have one shape.
        repeats_last = isinstance(self.count, int)
        for block in builder.loop(0, dims.ceil_div(self.count, size), results, parallel=self.blocks.parallel):
            first = block * size
            rows = size if repeats_last else _within(first, size, self.count)
            inputs, is_uneven = self._transformed(most, self.channels), self.kernel.empty([most], I64)
            for row in builder.loop(0, rows, roots(inputs, is_uneven)):
                number = dims.minimum(first + row, self.count - 1) if repeats_last else first + row
                self._transform(number, inputs, is_uneven, row)
            for chunk in builder.loop(0, self.chunks, results):
                self._finish_chunk(inputs.along(0, 0, rows), is_uneven, first, chunk)

    def _transformed(self, count: Dim, depth: int) -> Tensor:
        """Makes a tensor whose axes are the tile, the row and the column in the tile, and the channel."""
        return self.kernel.empty([count, self.side, self.side, winograd_row(depth)], F32).along(3, 0, depth)

    def _patch(self, number: Dim) -> Tensor:
        image, top, left = unflatten(number, self.grid)
        starts = [image, top * self.tile, left * self.tile, 0]
        return self.image.sliced(starts, [1, self.side, self.side, self.channels])

    def _transform(self, number: Dim, inputs: Tensor, is_uneven: Tensor, row: Dim) -> None:
        """Judges and transforms the patch of one tile, into this row of `inputs` and of `is_uneven`."""
        kernel, tile, (image, *corner) = self.kernel, self.tile, unflatten(number, self.grid)
        # A tile at the edge may have fewer outputs, and its middle is then that of their windows.
        sizes = self.epilogue.anchor.shape[1:3]
        down, across = (dims.minimum(i * tile + tile // 2, size - 1) for i, size in zip(corner, sizes))
        patch, middle = self._patch(number), self.image.sliced([image, down, across, 0], [1, 2, 2, self.channels])
        energies = kernel.empty([2, 2], F32)
        kernel.routine(judge_patch, [patch, middle, self.shares], [energies, is_uneven.along(0, row, 1)])
        half = kernel.empty([self.side, self.side, winograd_channels(self.channels)], F32)
        kernel.routine(transform_patch, [patch], [half, inputs.along(0, row, 1)])

    def _finish_chunk(self, inputs: Tensor, is_uneven: Tensor, first: Dim, chunk: Dim) -> None:
        """Multiplies the block that starts at tile `first` by one chunk of the filters, and stores its results."""
        products, weights = self._transformed(self.blocks.most, self.blocks.filters), self.weights.along(0, chunk, 1)
        self.kernel.routine(multiply_tiles, [inputs, weights], [products.along(0, 0, inputs.shape[0])])
        for row in self.builder.loop(0, _within(first, self.blocks.tiles, self.count), self.epilogue.carried):
            self._finish_tile(first + row, products.along(0, row, 1), is_uneven.index_at([row]), chunk)

    def _finish_tile(self, number: Dim, products: Tensor, is_uneven: Dim, chunk: Dim) -> None:
        kernel, tile, filters = self.kernel, self.tile, self.blocks.filters
        half, whole = kernel.empty([tile, self.side, filters], F32), kernel.empty([tile, tile, filters], F32)
        kernel.routine(transform_back, [products], [half, whole])
        for _ in if_positive(self.builder, is_uneven, roots(whole)):
            panels = filters // self.blocks.panel
            kernel.routine(convolve_patch, [self._patch(number), self.plain.along(0, chunk * panels, panels)], [whole])
        image, top, left = unflatten(number, self.grid)
        starts = top * tile, left * tile, chunk * filters
        with kernel.generic(list(map(_within, starts, whole.shape, self.epilogue.anchor.shape[1:]))) as g:
            index = [image, *(start + i for start, i in zip(starts, g.index))]
            self.epilogue.store(g, index, g.load(whole[g.index]))


def _within(start: Dim, size: Dim, total: Dim) -> Dim:
    """Gives the size of a block that starts at a multiple of `size`."""
    return size if total % size == 0 else dims.minimum(size, total - start)
