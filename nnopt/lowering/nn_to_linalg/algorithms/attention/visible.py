"""The keys that a causal or a windowed mask lets each query see, so that tiles can skip the rest.

A key that is far below the others gets a weight of exactly 0, and leaving it out changes nothing, unless 0 times its
value is NaN or its score makes up for the mask. So nothing is skipped in a call that has a huge operand.
"""

from xdsl.dialects.builtin import i32, i64

from nnopt.core.dtypes import I32, I64
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects.nn import Expr
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg.algorithms.attention.operands import MOST_KEYS, Operands
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.tensors import Index, Tensor
from nnopt.schedule.attention import FEWEST_KEYS_TO_SKIP

_HIDDEN = -1e35
"""A key whose mask is below this can be skipped, if the query has another key that is shown."""
_SHOWN = -1e30
"""A key whose mask is above this is shown. It is so far above a hidden key that the latter's weight is exactly 0."""
_HUGE = 0x50000000
"""These are the bits of 2^33. Smaller operands give scores too small to lift a hidden key up to a shown one."""
_LARGEST_SCALE = 1e6
"""Nothing is skipped from this scale on, since it could lift a hidden key just as a huge operand can."""


def can_skip(x: Operands) -> bool:
    """Says whether to look for keys to skip. That reads the mask once more, which pays only where heads share it."""
    shape = x.mask.shape
    is_shared = len(shape) >= 2 and 1 not in shape[-2:] and dims.product(shape[:-2]) != dims.product(x.heads)
    is_long = not isinstance(x.keys, int) or FEWEST_KEYS_TO_SKIP <= x.keys <= MOST_KEYS
    return is_shared and is_long and abs(x.attention.scale) < _LARGEST_SCALE


class VisibleKeys:
    def __init__(self, x: Operands) -> None:
        self.x, kernel = x, x.kernel
        rows = x.mask.shape[:-1]
        self.firsts, self.lasts = kernel.empty(rows, I32), kernel.empty(rows, I32)
        """These count the keys that can be skipped at the start and at the end of each row of the mask."""
        sizes, is_seen = [self._largest(operand) for operand in (x.q, x.k, x.v)], kernel.empty(rows, I32)

        def mask_at(g: Generic) -> Number:
            return kernel.element(g, x.mask, g.index)

        def shows(g: Generic, total: Number) -> Number:
            return total.apply("arith.maxui", (mask_at(g) > _SHOWN).convert("extui", i32))

        with kernel.reduction(rows, [x.keys], (0, I32), shows) as (g, total):
            for size in sizes:
                total = (g.load(size[()]) < _HUGE).choose(total, 0)
            g.store(is_seen[g.index], (g.integer(x.keys) > MOST_KEYS).choose(0, total))
        for skipped, is_from_end in (self.firsts, False), (self.lasts, True):

            def nearest(g: Generic, total: Number, is_from_end: bool = is_from_end) -> Number:
                place = g.integer(g.index[-1]).convert("trunci", i32)
                if is_from_end:
                    place = g.integer(x.keys - 1).convert("trunci", i32) - place
                return total.apply("arith.minui", (mask_at(g) < _HIDDEN).choose(-1, place))

            with kernel.reduction(rows, [x.keys], (-1, I32), nearest) as (g, total):
                g.store(skipped[g.index], g.load(is_seen[g.index]).equals(0).choose(0, total))

    def _largest(self, operand: Expr) -> Tensor:
        """Finds the bits of an operand's largest magnitude, where NaN counts as the largest of all."""
        kernel = self.x.kernel
        by_head, whole = kernel.empty(operand.shape[:-2], I32), kernel.empty([], I32)

        def of_head(g: Generic, total: Number) -> Number:
            return total.apply("arith.maxui", kernel.element(g, operand, g.index).convert("bitcast", i32) & 0x7FFFFFFF)

        def of_all(g: Generic, total: Number) -> Number:
            return total.apply("arith.maxui", g.load(by_head[g.index]))

        with kernel.reduction(by_head.shape, operand.shape[-2:], (0, I32), of_head) as (g, total):
            g.store(by_head[g.index], total)
        with kernel.reduction([], by_head.shape, (0, I32), of_all) as (g, total):
            g.store(whole[()], total)
        return whole

    def span(self, head: Index, first: Dim, count: Dim) -> tuple[Dim, Dim]:
        """Gives the first key that any of these queries sees, and the one after the last."""
        kernel, leading = self.x.kernel, self.x.mask.shape[:-2]
        at = [0 if dim == 1 else i for i, dim in zip(head[len(head) - len(leading) :], leading)]

        def least(skipped: Tensor) -> Dim:
            result = kernel.empty([], I64)

            def step(g: Generic, total: Number) -> Number:
                return total.apply("arith.minui", g.load(skipped[*at, first + g.index[0]]))

            with kernel.reduction([], [count], (-1, I32), step) as (g, total):
                g.store(result[()], total.convert("extui", i64))
            return result.index_at([])

        return least(self.firsts), self.x.keys - least(self.lasts)
