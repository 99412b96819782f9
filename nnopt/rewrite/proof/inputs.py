"""The inputs on which the probes run a graph: numbers for its open sizes, and data of several kinds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from random import Random

import numpy as np
from xdsl.dialects.func import FuncOp

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.rewrite.patch import Numerics
from nnopt.rewrite.proof import suspects
from nnopt.rewrite.proof.samples import draw
from nnopt.rewrite.rules import Rewrite

KINDS_OF_DATA = ("ordinary", "special", "extreme", "named", "scaled", "ones", "equal", "positive")
MOST_ELEMENTS = 1 << 19
"""No open size is set so that a tensor has more elements."""
MODERATE = 1e12
"""A rewrite that assumes finite values gets floats up to this size, or just past the literals of its pattern."""

_LONG_AXES = (7, 17, 33, 130, 300, 300, 600, 1025, 4100)
"""These lengths pass the widths of vectors, and the counts that 8 bits can hold."""
_USUAL_SIZES = (0, 1, 1, 2, 2, 3, 3, 5, 8)


class Inputs:
    def __init__(self, rewrite: Rewrite, random: Random, numbers: np.random.Generator) -> None:
        self.numerics, self.random, self.numbers = rewrite.numerics, random, numbers
        self.named = suspects.numbers_named_by(rewrite)
        self.named_sizes = sorted({int(number) for number in self.named if 4 <= number <= MOST_ELEMENTS})
        self.largest = math.inf
        if rewrite.numerics is Numerics.ASSUMES_FINITE:
            self.largest = max([MODERATE, *(3 * abs(literal) for literal in suspects.literals_of(rewrite))])

    def long_size(self) -> int:
        if self.named_sizes and self.random.random() < 0.6:
            size = self.random.choice(self.named_sizes)
            return self.random.choice([size, size, size + 1, size - 1, 2 * size, 3 * size])
        return self.random.choice([*_LONG_AXES, self.random.randrange(4, 70), 2 ** self.random.randrange(2, 11)])

    def sizes(self, function: FuncOp) -> dict[str, int] | None:
        """Numbers for the open sizes that satisfy the function's guards, or None if none are found."""
        types = [nn.type_of(x) for x in (*function.args, *(x for op in function.body.block.ops for x in op.results))]
        if not (names := sorted(dims.symbols_of(*(dim for x in function.args for dim in nn.type_of(x).shape)))):
            return {} if all(type.is_static for type in types) else None
        guards = nn.guards_of(function)
        for _ in range(8):
            sizes = {name: self.random.choice(_USUAL_SIZES) for name in names}
            if self.random.random() < 0.3:
                sizes[self.random.choice(names)] = self.long_size()
            is_small = all(dims.bounds(type.bound(sizes).size)[1] <= MOST_ELEMENTS for type in types)
            if is_small and all(guard.holds(sizes) for guard in guards):
                return sizes
        return None

    def feeds(self, function: FuncOp, sizes: dict[str, int], kind: str) -> list[Array]:
        """Data of one kind for each input, though one of several may stay ordinary.

        A rewrite that gives up precision promises nothing for unusual data, and gets none.
        """
        types = [nn.type_of(argument).bound(sizes) for argument in function.args]
        terms = max([1, *(dims.evaluate(type.size, {}) for type in types)])
        constants = (nn.constant_of(x) for op in function.body.block.ops for x in op.results)
        named = [*self.named, *(x.flat[0].item() for x in constants if x is not None and x.size)]
        feeds = []
        for type in types:
            is_plain = self.numerics is Numerics.LOSSY or (len(types) > 1 and self.random.random() < 0.25)
            feeds.append(self._data(type, "ordinary" if is_plain else kind, terms, named))
        return feeds

    def _data(self, type: Type, kind: str, terms: int, named: Sequence[int | float]) -> Array:
        dtype, is_float = type.dtype, dtypes.is_float(type.dtype)
        ordinary, extremes = draw(type, self.numbers), suspects.extremes(dtype, terms, self.largest)
        if kind == "ordinary" or not ordinary.size:
            return ordinary
        match kind:
            case "ones":
                return np.ones_like(ordinary)
            case "positive":
                return np.asarray(abs(ordinary))
            case "equal":
                return np.full(ordinary.shape, self.random.choice([ordinary.flat[0], *extremes[:2]]), dtype)
            case "scaled" if is_float:
                return np.asarray(ordinary.astype(np.float64) / 4 * float(self.numbers.choice(extremes))).astype(dtype)
            case "scaled":
                return suspects.at_random(dtype, ordinary.shape, self.numbers)
            case "special":
                return self._sprinkled(ordinary, suspects.special(dtype))
            case "named":
                near = suspects.around(dtype, self.random.sample(named, min(len(named), 3)))
                near = near[abs(near) <= extremes[0]] if is_float else near
                return self._sprinkled(ordinary, near if near.size else extremes)
        return self._sprinkled(ordinary, extremes)

    def _sprinkled(self, array: Array, options: Array) -> Array:
        """The array with a few, half or all of its elements drawn from the options."""
        share = self.random.choice([min(1.5 / array.size, 0.5), 0.5, 1])
        return np.where(self.numbers.random(array.shape) < share, self.numbers.choice(options, array.shape), array)
