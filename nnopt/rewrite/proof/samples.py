"""Comparing the two sides of a rewrite on numbers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from xdsl.ir import Block, SSAValue

from nnopt import reference
from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, Array
from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.rewrite.checking import HALF_ULPS, ULPS
from nnopt.rewrite.patch import Numerics

LOSSY_SHARE = 0.25
"""A lossy rewrite may move a result by this much of the largest value."""

_ROUND_NUMBERS = (0, 1, -1, 2, -2, 3, 0.5, -0.5, 0.1, 0.25, 4, 6, 10, -10, 100)
_SPECIAL = {
    Numerics.EXACT: (np.nan, np.inf, -np.inf, 0.0, -0.0),
    Numerics.ROUNDING: (np.nan, 0.0),
    Numerics.ASSUMES_FINITE: (0.0,),
    Numerics.LOSSY: (0.0,),
}


def draw(type: Type, random: np.random.Generator, special: Sequence[float] = (), *, is_constant: bool = False) -> Array:
    """Ordinary numbers, with some of the special ones among them. Constants are often round."""
    shape, dtype = dims.static(type.shape), type.dtype
    if dtype == BOOL:
        return np.asarray(random.random(shape) < 0.5)
    if dtypes.is_integer(dtype):
        low, high = dtypes.limits(dtype)
        is_wide = bool(special) or (is_constant and random.random() < 0.2)
        choices = [low, high, 0, 1, 2, high // 3] if is_wide else range(max(int(low), -4), 6)
        return np.asarray(random.choice(np.array(choices, dtype), shape))
    array = random.normal(0, 2, shape)
    if is_constant and random.random() < 0.6:
        array = np.asarray(random.choice(_ROUND_NUMBERS, shape), np.float64)
    if special:
        array = np.where(
            random.random(shape) < max(0.5 / max(array.size, 1) ** 0.5, 0.02), random.choice(special, shape), array
        )
    return np.asarray(array).astype(dtype)


def feeds_for(block: Block, numerics: Numerics, random: np.random.Generator) -> Iterator[list[Array]]:
    for special in (), _SPECIAL[numerics]:
        yield [draw(nn.type_of(argument), random, special) for argument in block.args]


def values_in(block: Block, feeds: Sequence[Array]) -> dict[SSAValue, Array] | None:
    """Every value of a block on these inputs, or None if it does not take them, as when an index is out of range."""
    values: dict[SSAValue, Array] = dict(zip(block.args, feeds))
    try:
        reference.evaluate_block(block, feeds, {}, lambda op, results: values.update(zip(op.results, results)))
    except Error:
        return None
    return values


def evaluated(new: nn.Expr, values: Mapping[SSAValue, Array]) -> Array:
    return nn.evaluate_expression(new, {x: values[x.value] for x in nn.post_order([new]) if isinstance(x, nn.Value)})


def difference(
    old: Array, new: Array, numerics: Numerics, values: Mapping[SSAValue, Array], *, is_strict: bool = False
) -> str | None:
    """What is wrong with the new result, if anything. Roundings are those of the largest value on the way to the old.

    `is_strict` asks for the same bits, which an exact rule gives unless it reorders a sum.
    """
    wrong = np.asarray(old != new)
    if dtypes.is_float(old.dtype):
        a, b = old.astype(np.float64), new.astype(np.float64)
        floats = [x.astype(np.float64) for x in values.values() if dtypes.is_float(x.dtype)]
        is_finite = all(np.isfinite(x).all() for x in floats)
        largest = max((np.abs(x[np.isfinite(x)]).max(initial=0) for x in floats), default=0)
        eps = max(float(dtypes.float_info(x.dtype).eps) for x in values.values() if dtypes.is_float(x.dtype))
        ulps = HALF_ULPS if eps > dtypes.float_info(dtypes.F32).eps else ULPS.get(numerics, 0)
        share = LOSSY_SHARE if numerics is Numerics.LOSSY else 0 if is_strict else ulps * eps
        wrong = ~np.isclose(b, a, rtol=0, atol=share * largest, equal_nan=True)
        if is_strict:
            wrong |= (a == 0) & (np.signbit(a) != np.signbit(b))
        if numerics is not Numerics.EXACT:  # it may remove an overflow, and a zero's sign decides that of a pole
            wrong &= ~np.isinf(a)
        if numerics is Numerics.ASSUMES_FINITE and not is_finite:
            return None
    return first_fault(old, new, wrong)


def first_fault(old: Array, new: Array, wrong: Array) -> str | None:
    if not wrong.any():
        return None
    at = tuple(map(int, np.argwhere(wrong)[0]))
    return f"it gives {new[at]}{f' at {list(at)}' if at else ''}, where the original gives {old[at]}"
