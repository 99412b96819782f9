"""How each float32 sum stays accurate. That is part of its meaning, so it is settled before any schedule is.

A sum is taken in blocks of float32 terms, whose sums are added in float64. All that differs from one sum to another is
the length of a block. Where a block is a single term, the totals themselves are simply float64.
"""

from collections.abc import Sequence

from nnopt.core.dtypes import BOOL, F32, F64, LONGEST_FLOAT32_SUM, DType
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.lowering.nn_to_linalg.legalize import RaisedExp

_BLOCKS = {"arith.addf": 64, "math.fma": 2048, "nn.dot": 1024}
"""A float32 total takes up to twice this many terms in a row, and any more in blocks of this length.

Equal terms, whose roundings never cancel, are then within 3e-6 of their sum, and equal products within 1e-4. Products
have the longer blocks since they keep the multipliers busy, where a plain sum waits for memory anyway. A step of
`nn.dot` counts as one term here, though it adds two.
"""
_LONGEST_ROW_IN_FLOAT32 = 16 * LONGEST_FLOAT32_SUM
"""A sum along a row stays in float32 up to this many terms, which spares the norms of wide layers float64's cost."""


def sum_block(combiner: str, dtype: DType, terms: Dim) -> int:
    """Gives the terms in each block of a reduction whose totals have this type and op, or 0 if it needs no blocks."""
    block = _BLOCKS.get(combiner, 0) if dtype == F32 else 0
    return 0 if dims.is_at_least(2 * block, terms) else block


def totals_type(operator: nn.Reduce | nn.Pool, x: Expr, window: Sequence[Dim]) -> DType:
    """Gives the type in which a reduction or a pool keeps its totals."""
    if x.dtype != F32 or not isinstance(operator, nn.ReduceSum | nn.SumPool) or _is_from_softmax(x):
        return x.dtype
    last = max((axis for axis, size in enumerate(window) if size != 1), default=0)
    is_row = isinstance(operator, nn.ReduceSum) and dims.product(x.shape[last + 1 :]) == 1
    longest = _LONGEST_ROW_IN_FLOAT32 if is_row else LONGEST_FLOAT32_SUM
    return F32 if dims.is_at_least(longest, dims.product(window)) else F64


def _is_from_softmax(terms: Expr) -> bool:
    """Says whether these are a softmax's weights or its count of peaks, which never cancel."""
    if isinstance(terms.operator, nn.Cast):
        return terms.operands[0].dtype == BOOL
    if terms.operator == nn.select or isinstance(terms.operator, nn.ReduceSum):
        return _is_from_softmax(terms.operands[-1])
    return isinstance(terms.operator, RaisedExp)
