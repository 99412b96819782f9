"""Long float32 sums, in blocks.

The rounding of each addition grows with the total, so a total that takes millions of terms loses most of their digits.
Here the totals in registers take one block of terms at a time. After each block they are added to a second level, in
float64 on the stack, and start again from 0. A sum that turns out to be one block long never touches that level.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from xdsl.dialects.builtin import f32, f64

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.regrouping import unflatten
from nnopt.lowering.emit.builder import Builder, Cell, width_of
from nnopt.schedule.loops import even_block, is_long_sum


def summing_loops(
    builder: Builder, stops: Sequence[Dim], totals: Sequence[Cell], block: int, terms: Dim = 1
) -> Iterator[list[Dim]]:
    """As `builder.loops(stops, totals)`, where each step adds so many `terms` to each total. A `block` of 0 is none."""
    if not stops or not totals or not is_long_sum(dims.product(stops) * terms, block):
        yield from builder.loops(stops, totals)
        return
    # The loop to cut is the outermost one whose single step fits a block.
    inner = [dims.bounds(dims.product(stops[i + 1 :]) * terms)[1] for i in range(len(stops))]
    cut = next((i for i, count in enumerate(inner) if count <= block), len(stops) - 1)
    stop, most = stops[cut], max(int(block // max(inner[cut], 1)), 1)
    size = even_block(stop, most) if isinstance(stop, int) else most
    parts = [*stops[:cut], dims.ceil_div(stop, size)]
    second = _SecondLevel(builder, totals, dims.product(parts))
    for number in builder.loop(0, second.blocks, totals):
        *outer, part = unflatten(number, parts)
        steps = size if stop % size == 0 else dims.minimum(size, stop - part * size)
        for step, *rest in builder.loops([steps, *stops[cut + 1 :]], totals):
            yield [*outer, part * size + step, *rest]
        for _ in builder.loop(0, dims.minimum(second.blocks - 1, 1), totals, barrier=True):
            second.take(number)


class _SecondLevel:
    """The totals pass through memory, so that one short loop serves them all."""

    def __init__(self, builder: Builder, totals: Sequence[Cell], blocks: Dim) -> None:
        self.builder, self.totals, self.blocks = builder, totals, blocks
        self.widths = [width_of(total.value) for total in totals]
        *self.starts, self.length = accumulate(self.widths, initial=0)
        self.wide = builder.allocate([2, self.length], f64, on_stack=True)
        """Zeros, and the sums of the blocks so far."""
        self.narrow = builder.allocate([2, self.length], f32, on_stack=True)
        """Zeros, and those sums rounded."""

    def take(self, number: Dim) -> None:
        """The totals become 0, or after the last block the whole sums."""
        builder, width = self.builder, next(w for w in (max(self.widths), 1) if self.length % w == 0)
        for total, start in zip(self.totals, self.starts):
            builder.store(total.value, self.narrow, [1, start])
        for part in builder.loop(0, self.length // width):
            at = part * width
            for memory, type in (self.wide, f64), (self.narrow, f32):
                builder.store(builder.widen(builder.constant(0, type), width), memory, [0, at])
            term = builder.lanewise("arith.extf", [builder.load(self.narrow, [1, at], width)], f64)
            before = builder.load(self.wide, [dims.minimum(number, 1), at], width)
            builder.store(after := builder.lanewise("arith.addf", [before, term], f64), self.wide, [1, at])
            builder.store(builder.lanewise("arith.truncf", [after], f32), self.narrow, [1, at])
        row = dims.maximum(number + 2 - self.blocks, 0)
        for total, start, lanes in zip(self.totals, self.starts, self.widths):
            total.value = builder.load(self.narrow, [row, start], lanes)
