"""nn-narrow-weights: gives up the precision of large float weights, for a user who has asked for that.

It writes the same kind of expression as a quantized file has, and leaves the rest to code generation.
"""

from collections.abc import Iterator

import numpy as np
from xdsl.ir import Block, SSAValue

from nnopt.core import dtypes
from nnopt.core.dtypes import F32, I8, Array, DType
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.rewrite import LOSSY, Patch, RulePass, analysis
from nnopt.rewrite.trace import Trace
from nnopt.schedule.narrow import FEWEST_NARROW_ROWS, FEWEST_NARROW_WEIGHTS
from nnopt.transforms.declutter.matrices import AsMatrices

BLOCK = 32
_HALVES = {"float16": "f16", "bfloat16": "bf16"}
_ROWS_AT_ONCE = 1024
"""The rows that are quantized together, which bounds the memory that it takes."""


def _in_blocks(matrix: Array, bits: int) -> tuple[Array, Array]:
    """Quantize each row in blocks, to codes and scales.

    A block's largest magnitude gets the most negative code, since there is one more negative code than positive.
    """
    padded = np.pad(matrix.astype(F32), [(0, 0), (0, -matrix.shape[1] % BLOCK)]).reshape(len(matrix), -1, BLOCK)
    half = 2 ** (bits - 1)
    scales = np.take_along_axis(padded, np.abs(padded).argmax(2, keepdims=True), 2) / -half
    return np.rint(padded / np.where(scales == 0, 1, scales)).clip(-half, half - 1).astype(I8), scales


def _narrowed(matrix: Array, kind: str, dtype: DType) -> Expr | None:
    rows, columns = matrix.shape
    if kind in _HALVES:
        halves = matrix.astype(dtypes.dtype_spelled(_HALVES[kind]))
        return nn.cast(nn.constant(halves), F32) if matrix.dtype == F32 and np.isfinite(halves).all() else None
    if not np.isfinite(matrix).all():
        return None
    parts = [_in_blocks(matrix[row : row + _ROWS_AT_ONCE], int(kind[3:])) for row in range(0, rows, _ROWS_AT_ONCE)]
    codes, scales = map(np.concatenate, zip(*parts))
    values = nn.reshape(nn.cast(nn.constant(codes), F32) * scales, (rows, dims.round_up(columns, BLOCK)))
    return nn.cast(nn.sliced(values, 1, 0, columns), dtype)


def _as_stored(value: SSAValue) -> Expr:
    """Weights of 16 bits that the model widens, as a checkpoint's are, count as the constant that they come from."""
    if isinstance(value.owner, nn.Op) and nn.is_widened_constant(value):
        return nn.Value(value.owner.operands[0])
    return nn.Value(value)


def _is_worth_it(matrix: Array) -> bool:
    is_large = len(matrix) >= FEWEST_NARROW_ROWS and matrix.shape[1] >= BLOCK and matrix.size >= FEWEST_NARROW_WEIGHTS
    return is_large and (matrix.dtype == F32 or dtypes.is_half(matrix.dtype))


@analysis(numerics=LOSSY, setting="weights")
def narrow_weights(block: Block, trace: Trace) -> Iterator[Patch]:
    """The weights of a product or a table become 16-bit floats, or codes of 8 or 4 bits with a scale for each 32."""
    kind = trace.settings.weights or ""
    for op in nn.ops_of(block):
        operands, product = list(map(_as_stored, op.operands)), None
        if isinstance(op.operator, nn.ExpertMatMul) and (stack := operands[2].array) is not None:
            merged = stack.reshape(-1, stack.shape[2])
            if _is_worth_it(merged) and (narrow := _narrowed(merged, kind, F32)) is not None:
                data, chosen = map(nn.Value, op.operands[:2])
                yield Patch({op.results[0]: op.operator(data, chosen, nn.reshape(narrow, stack.shape))})
            continue
        if isinstance(op.operator, nn.Einsum):
            product = AsMatrices.of(op.operator, operands, [x.array is not None for x in operands])
        matrix = product.matrix if product else operands[0] if op.operator == nn.Gather(0) else None
        if matrix is None or (array := matrix.array) is None or array.ndim != 2:
            continue
        if _is_worth_it(array) and (narrow := _narrowed(array, kind, nn.type_of(op.operands[0]).dtype)) is not None:
            if product is None:
                yield Patch({op.results[0]: nn.gather(narrow, operands[1], 0)})
            else:
                rows = nn.LETTERS[2 : product.data.rank + 1]
                yield Patch({op.results[0]: product.result(nn.einsum(product.data, narrow, f"{rows}a,ba->{rows}b"))})


NARROW_WEIGHTS = RulePass("nn-narrow-weights", [narrow_weights], waits=True)
