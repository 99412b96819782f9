"""Dense layers that multiply bytes, for the setting `precision="int8"`.

The weights get a scale for each output. Each row of the data gets a step and a zero point of its own in every call,
from its least and its largest value. So no samples are needed, and no row depends on another.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from xdsl.ir import Block, SSAValue

from nnopt.core import dtypes
from nnopt.core.dtypes import F32, I8, I16, I32, U8, Array, DType
from nnopt.core.machine import Machine
from nnopt.core.target import PRESETS
from nnopt.core.ways import SEVEN_BITS, largest_magnitude
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.rewrite import LOSSY, Patch, analysis
from nnopt.rewrite.filters import Filter
from nnopt.rewrite.sensitivity import Sensitivity
from nnopt.schedule.narrow import FEWEST_NARROW_ROWS, FEWEST_NARROW_WEIGHTS
from nnopt.schedule.planner import way_for
from nnopt.transforms.declutter.matrices import AsMatrices, before_widening, with_zeros_after_each_row

STEPS = 255
"""A row's range is cut into this many steps."""
LEAST_STEP = 2.0**-126
"""A row of zeros gets this step, which has a finite reciprocal."""
LARGEST_WEIGHT = 127
MOST_TERMS = (2**31 - 1) // (STEPS * LARGEST_WEIGHT)
"""A longer sum could overflow its int32."""
_WEIGHTS_AT_ONCE = 1 << 17
"""About this many weights are rounded together, so that the work stays in the cache."""


class Codes(NamedTuple):
    """The integers that a machine multiplies."""

    data: DType
    weights: DType
    largest_weight: int
    terms: int
    """The sum is filled up to a multiple of this many terms, which the machine takes in each step."""


def codes_for(machine: Machine) -> Codes | None:
    """The codes with the cheapest way to multiply, and the finest among those, or None if floats are no dearer."""
    best, cost = None, machine.plain_way.cost
    for largest in (LARGEST_WEIGHT, SEVEN_BITS):
        for data, weights in ((U8, I8), (I8, I8), (I16, I16)):
            way = way_for((data, weights, I32), largest_magnitude(data) * largest, machine)
            if way.cost < cost:
                best, cost = Codes(data, weights, largest, way.terms), way.cost
    return best


class Rows(NamedTuple):
    """Data that is about `(codes - zero) * step`, with one zero and one step for each row."""

    codes: Expr
    zero: Expr
    step: Expr


def _rounded_rows(x: Expr, terms: int, form: Codes) -> Rows:
    """The range of a row always holds 0, which so stays exact. A row that is not finite gives NaN in every output."""
    if isinstance(x.operator, nn.Reshape) and x.operands[0].shape[:-1] == x.shape[:-1] and x.operands[0].rank:
        x = x.operands[0]  # the reshape only fixes an open number of terms, for which it would need a new guard
    x, last = nn.cast(x, F32), x.rank - 1
    low, high = nn.minimum(nn.reduce_min(x, [last]), 0), nn.maximum(nn.reduce_max(x, [last]), 0)
    step = nn.maximum(high / STEPS - low / STEPS, LEAST_STEP)  # high - low might overflow
    inverse = 1 / step
    zero = nn.round_even((-128 if form.data == I8 else 0) - low * inverse)
    codes = nn.cast(nn.round_even(x * inverse) + zero, form.data)
    return Rows(with_zeros_after_each_row(codes, -terms % form.terms), zero, step)


def _rounded_weights(matrix: Array, form: Codes) -> tuple[Array, Array]:
    """Gives the codes of a matrix `[outputs, terms]`, filled up with zeros, and a scale for each output."""
    outputs, terms = matrix.shape
    codes, scales = np.zeros((outputs, terms + -terms % form.terms), form.weights), np.empty(outputs, F32)
    count = max(_WEIGHTS_AT_ONCE // terms, 1)
    for first in range(0, outputs, count):
        part = matrix[first : first + count].astype(F32, copy=False)
        scale = np.maximum(np.abs(part).max(1, keepdims=True) / form.largest_weight, LEAST_STEP)
        codes[first : first + count, :terms] = np.rint(part / scale)
        scales[first : first + count] = scale[:, 0]
    return codes, scales


def _product(rows: Rows, matrix: Array, form: Codes) -> Expr:
    """The zero points come off after the sum, through the sums of the weights."""
    codes, scales = _rounded_weights(matrix, form)
    letters = nn.LETTERS[2 : rows.codes.rank + 1]
    totals = nn.einsum(rows.codes, nn.constant(codes), f"{letters}a,ba->{letters}b", widen=True)
    return (nn.cast(totals, F32) - rows.zero * codes.sum(1, I32).astype(F32)) * scales * rows.step


def _as_layer(op: nn.Op) -> AsMatrices | None:
    """The op as a dense layer, if it is a product of floats of up to 32 bits with constant weights."""
    dtype = nn.type_of(op.results[0]).dtype
    if not isinstance(op.operator, nn.Einsum) or not (dtype == F32 or dtypes.is_half(dtype)):
        return None
    arrays = [before_widening(operand).array for operand in op.operands]
    operands = [nn.Value(x) if array is None else nn.constant(array) for x, array in zip(op.operands, arrays)]
    return AsMatrices.of(op.operator, operands, [array is not None for array in arrays])


def _gains(layer: AsMatrices) -> bool:
    """The number of rows has no say, since a row must give the same result in a batch of any size."""
    outputs, terms = layer.matrix.shape
    assert isinstance(outputs, int) and isinstance(terms, int)
    is_large = min(outputs, terms) >= FEWEST_NARROW_ROWS and outputs * terms >= FEWEST_NARROW_WEIGHTS
    return is_large and terms <= MOST_TERMS and layer.data.type.size != 0


def _has_trained_weights(layer: AsMatrices) -> bool:
    matrix = nn.evaluate_expression(layer.matrix, {})
    return bool(np.isfinite(matrix).all()) and not Filter(matrix, (1,)).is_hand_written


@analysis(numerics=LOSSY, setting="precision=int8")
def round_rows_to_bytes(block: Block, target: Machine = PRESETS["avx2-vnni"]) -> Iterator[Patch]:
    """A dense layer multiplies bytes, with a scale for each output, and a step and a zero for each row of its data."""
    if (form := codes_for(target)) is None:
        return
    # All layers are judged before any changes, since rounding one layer's data makes the layer before it sensitive.
    sensitive = Sensitivity()
    sharing: dict[Hashable, list[nn.Op]] = defaultdict(list)
    for op in nn.ops_of(block, nn.Einsum):
        layer = _as_layer(op)
        if layer and _gains(layer) and op.results[0] not in sensitive and _has_trained_weights(layer):
            views = nn.post_order([layer.data])
            sharing[tuple(x.value if isinstance(x, nn.Value) else x.operator for x in views)].append(op)
    for ops in sharing.values():
        rows, replacements = None, dict[SSAValue, Expr]()
        for op in ops:
            layer, result = _as_layer(op), op.results[0]
            assert layer is not None
            matrix = nn.evaluate_expression(layer.matrix, {})
            rows = rows or _rounded_rows(layer.data, matrix.shape[1], form)
            replacements[result] = layer.result(nn.cast(_product(rows, matrix, form), nn.type_of(result).dtype))
        yield Patch(replacements, before=ops[0])


@analysis(numerics=LOSSY, setting="precision=int8")
def round_blocks_to_bytes(block: Block) -> Iterator[Patch]:
    """A product with GGUF blocks or codes of 4 or 2 bits may round its data to bytes, as if the file allowed that."""
    sensitive = Sensitivity()
    for op in nn.ops_of(block, nn.StoredProduct):
        product, result = op.operator, op.results[0]
        assert isinstance(product, nn.StoredProduct)
        has_bytes = not isinstance(product, nn.Narrow) or (product.bits <= 4 and not product.book)
        if has_bytes and not product.coarse and result not in sensitive:
            yield Patch({result: replace(product, coarse=True)(*map(nn.Value, op.operands))})
