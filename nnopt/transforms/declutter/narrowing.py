"""nn-narrow-weights: gives up the precision of large float weights, for a user who has asked for that.

It writes the same kind of expression as a quantized file has, and leaves the rest to code generation.
"""

from collections.abc import Iterator

import numpy as np
from xdsl.ir import Block

from nnopt.core import dtypes
from nnopt.core.dtypes import F32, I8, Array, DType
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.rewrite import LOSSY, Patch, RulePass, analysis
from nnopt.rewrite.trace import Trace
from nnopt.schedule.narrow import FEWEST_NARROW_ROWS, FEWEST_NARROW_WEIGHTS
from nnopt.transforms.declutter.matrices import AsMatrices, before_widening

BLOCK = 32
"""This many weights share a scale."""
_BITS = {"int8": 8, "int4": 4}
_HALVES = {"float16": "f16", "bfloat16": "bf16"}
_ROWS_AT_ONCE = 1024
"""This many rows are quantized together, which bounds the memory that it takes."""


def _in_blocks(matrix: Array, bits: int) -> tuple[Array, Array]:
    """Quantize each row in blocks, to codes and scales.

    A block's largest magnitude gets the most negative code, since there is one more negative code than positive.
    """
    padded = np.pad(matrix.astype(F32), [(0, 0), (0, -matrix.shape[1] % BLOCK)]).reshape(len(matrix), -1, BLOCK)
    half = 2 ** (bits - 1)
    scales = np.take_along_axis(padded, np.abs(padded).argmax(2, keepdims=True), 2) / -half
    return np.rint(padded / np.where(scales == 0, 1, scales)).clip(-half, half - 1).astype(I8), scales


def _is_worth_it(matrix: Array) -> bool:
    if matrix.ndim != 2 or not (matrix.dtype == F32 or dtypes.is_half(matrix.dtype)):
        return False
    return len(matrix) >= FEWEST_NARROW_ROWS and matrix.shape[1] >= BLOCK and matrix.size >= FEWEST_NARROW_WEIGHTS


def _narrowed(matrix: Array | None, kind: str, dtype: DType) -> Expr | None:
    """Gives an expression that decodes the matrix from narrow weights, or None if it should stay as it is."""
    if matrix is None or not _is_worth_it(matrix):
        return None
    rows, columns = matrix.shape
    if kind in _HALVES:
        halves = matrix.astype(dtypes.dtype_spelled(_HALVES[kind]))
        return nn.cast(nn.constant(halves), F32) if matrix.dtype == F32 and np.isfinite(halves).all() else None
    if not np.isfinite(matrix).all():
        return None
    parts = [_in_blocks(matrix[row : row + _ROWS_AT_ONCE], _BITS[kind]) for row in range(0, rows, _ROWS_AT_ONCE)]
    codes, scales = map(np.concatenate, zip(*parts))
    values = nn.reshape(nn.cast(nn.constant(codes), F32) * scales, (rows, dims.round_up(columns, BLOCK)))
    return nn.cast(nn.sliced(values, 1, 0, columns), dtype)


def _with_narrow_weights(op: nn.Op, kind: str) -> Expr | None:
    """Gives the same experts, product or gather on narrow weights, or None if the op has no weights that gain."""
    operands = [before_widening(operand) for operand in op.operands]
    dtype = nn.type_of(op.operands[0]).dtype
    if isinstance(op.operator, nn.ExpertMatMul):
        if (stack := operands[2].array) is None:
            return None
        narrow = _narrowed(stack.reshape(-1, stack.shape[2]), kind, dtype)
        data, chosen = map(nn.Value, op.operands[:2])
        return None if narrow is None else op.operator(data, chosen, nn.reshape(narrow, stack.shape))
    if isinstance(op.operator, nn.Einsum):
        product = AsMatrices.of(op.operator, operands, [x.array is not None for x in operands])
        if product is None or (narrow := _narrowed(product.matrix.array, kind, dtype)) is None:
            return None
        rows = nn.LETTERS[2 : product.data.rank + 1]
        return product.result(nn.einsum(product.data, narrow, f"{rows}a,ba->{rows}b"))
    narrow = _narrowed(operands[0].array, kind, dtype) if op.operator == nn.Gather(0) else None
    return None if narrow is None else nn.gather(narrow, operands[1], 0)


@analysis(numerics=LOSSY, setting="weights")
def narrow_weights(block: Block, trace: Trace) -> Iterator[Patch]:
    """The weights of a product or a table become 16-bit floats, or codes of 8 or 4 bits with a scale for each 32."""
    for op in nn.ops_of(block):
        if not isinstance(op.operator, nn.ExpertMatMul | nn.Einsum | nn.Gather):
            continue
        if (new := _with_narrow_weights(op, trace.settings.weights or "")) is not None:
            yield Patch({op.results[0]: new})


NARROW_WEIGHTS = RulePass("nn-narrow-weights", [narrow_weights], waits=True)
