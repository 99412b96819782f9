"""Long float32 sums, in blocks. This is the one way in which a sum of any length stays accurate.

The rounding of each addition grows with the total, so a total that takes millions of terms loses most of their digits.
Here the totals take one block of terms at a time. After each block they are added to a second level in float64, and
start again from 0. A sum that turns out to be one block long never touches that level. The reduction's own
`nn.sum_block` gives the length of a block, so every schedule keeps the same promise.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from xdsl.dialects.builtin import f32, f64
from xdsl.ir import SSAValue

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.regrouping import unflatten
from nnopt.lowering.emit.branches import if_positive, is_positive
from nnopt.lowering.emit.builder import Builder
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.linalg_to_affine.totals import Totals
from nnopt.schedule.loops import even_block


@dataclass(frozen=True)
class StoredTotals:
    """These totals lie in a buffer of one axis, as those of a block of tiles do between its sweeps."""

    memref: SSAValue
    length: int
    lanes: int
    """They can be taken in vectors of this width, which divides their number."""


def summing_loops(
    builder: Builder, stops: Sequence[Dim], totals: Totals | StoredTotals, block: int, terms: Dim = 1
) -> Iterator[list[Dim]]:
    """Writes a nest of loops from 0, in which each step adds `terms` terms to each total.

    A total takes up to twice `block` terms in a row, and any more in blocks. A `block` of 0 sets no limit.
    """
    carry = totals.cells if isinstance(totals, Totals) else []
    is_long = block > 0 and dims.bounds(dims.product(stops) * terms)[1] > 2 * block
    if not stops or not is_long or (isinstance(totals, Totals) and not carry):
        yield from builder.loops(stops, carry)
        return
    # The loop to cut is the outermost one whose single step fits a block.
    inner = [dims.bounds(dims.product(stops[i + 1 :]) * terms)[1] for i in range(len(stops))]
    cut = next((i for i, count in enumerate(inner) if count <= block), len(stops) - 1)
    stop, most = stops[cut], max(int(block // max(inner[cut], 1)), 1)
    size = even_block(stop, most) if isinstance(stop, int) else most
    parts = [*stops[:cut], dims.ceil_div(stop, size)]
    second = _SecondLevel(builder, totals, dims.product(parts))
    for number in builder.loop(0, second.blocks, carry):
        *outer, part = unflatten(number, parts)
        steps = size if stop % size == 0 else dims.minimum(size, stop - part * size)
        for step, *rest in builder.loops([steps, *stops[cut + 1 :]], carry):
            yield [*outer, part * size + step, *rest]
        for _ in if_positive(builder, second.blocks - 1, carry):
            second.take(number)


class _SecondLevel:
    """It holds the sums of the blocks so far. Totals in registers pass through the stack, so one loop serves all."""

    def __init__(self, builder: Builder, totals: Totals | StoredTotals, blocks: Dim) -> None:
        self.builder, self.totals, self.blocks = builder, totals, blocks
        if isinstance(totals, Totals):
            length, widest = sum(totals.widths), max(totals.widths)
            memref = builder.allocate([length], f32, on_stack=True)
            self.first = StoredTotals(memref, length, widest if length % widest == 0 else 1)
        else:
            self.first = totals
        self.wide = builder.allocate([self.first.length], f64, on_stack=isinstance(totals, Totals))

    def take(self, number: Dim) -> None:
        """Adds the totals of the block with this number. They become 0, or after the last block the whole sums."""
        builder, totals, memref = self.builder, self.totals, self.first.memref
        if isinstance(totals, StoredTotals):
            self._add_block(number)
            return
        starts = list(accumulate(totals.widths[:-1], initial=0))
        for value, start in zip(totals.read(), starts):
            builder.store(value, memref, [start])
        self._add_block(number)
        totals.write([builder.load(memref, [start], width) for start, width in zip(starts, totals.widths)])

    def _add_block(self, number: Dim) -> None:
        builder, first = self.builder, self.first
        has_earlier = Number(builder, is_positive(builder, number))
        has_later = Number(builder, is_positive(builder, self.blocks - 1 - number))
        for part in builder.loop(0, first.length // first.lanes):
            at = [part * first.lanes]
            earlier = has_earlier.choose(Number(builder, builder.load(self.wide, at, first.lanes)), 0)
            whole = earlier + Number(builder, builder.load(first.memref, at, first.lanes)).convert("extf", f64)
            builder.store(whole.value, self.wide, at)
            builder.store(has_later.choose(0, whole.convert("truncf", f32)).value, first.memref, at)
