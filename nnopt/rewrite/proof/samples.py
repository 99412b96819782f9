"""Ordinary random numbers, for the constants and the inputs of small graphs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from xdsl.ir import Block

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, Array
from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.rewrite.patch import Numerics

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
        share = max(0.5 / max(array.size, 1) ** 0.5, 0.02)
        array = np.where(random.random(shape) < share, random.choice(special, shape), array)
    return np.asarray(array).astype(dtype)


def feeds_for(block: Block, numerics: Numerics, random: np.random.Generator) -> Iterator[list[Array]]:
    for special in (), _SPECIAL[numerics]:
        yield [draw(nn.type_of(argument), random, special) for argument in block.args]
