"""Sizes that depend on the data.

A shape may be a tensor, and often only some of its elements come from data. So it is taken apart into *entries*:
dimensions where those are known, and scalar expressions for the rest. A scalar becomes a size by defining a symbol.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, TypeAlias, TypeVar

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import I64, Array, DType
from nnopt.core.errors import Unsupported
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Symbolic
from nnopt.core.shapes.guards import require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import limits, sizes
from nnopt.frontends.common.known import Known, Matching
from nnopt.frontends.common.shape_arithmetic import Ratio, evaluate_element

Entry: TypeAlias = Dim | Expr
T = TypeVar("T")


def scalar_of(entry: Any, dtype: DType = I64) -> Expr:
    if isinstance(entry, Expr):
        return entry
    return nn.dim_value(entry, dtype) if isinstance(entry, Symbolic) else nn.constant(entry, dtype)


class Computed:
    """Turns values that come from data into sizes, and into checks that fail a call."""

    def __init__(self, known: Known) -> None:
        self._known, self._taken = known, set(known.symbols)
        self._counts = Counter[str]()
        self.stem = "size"
        """New symbols are named after the op that is being imported."""

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gives, made only once for each key.

        Exporters compute one thing many times. Sizes that come from it must be one symbol, or they would not match.
        """
        memo = self._known.enclosure.memo
        if key not in memo:
            memo[key] = make()
        return memo[key]

    def entries(self, x: Expr) -> list[Any]:
        """The elements of a small tensor. Each is a number, an open dimension or a scalar of its dtype."""
        if (value := self._known.decided(x)) is not None:
            return value.ravel().tolist()
        if not sizes.may_guess() or np.prod(sizes.numbers(x.shape)) > limits.COMPUTED_ELEMENTS:
            raise Unsupported("a size or an axis depends on the data")
        memo = self._known.enclosure.memo
        for expr in nn.post_order([x], Matching(lambda expr: ("entries", expr) in memo or not self._can_enter(expr))):
            assert isinstance(expr, nn.Apply)
            memo["entries", expr] = self._apply(expr, list(map(self._elements, expr.operands)))
        return list(map(self._resolved, self._elements(x).ravel().tolist()))

    def dims(self, x: Expr) -> tuple[Dim, ...]:
        return tuple(map(self.size, self.entries(x if dtypes.is_integer(x.dtype) else nn.cast(x, I64))))

    def size(self, entry: Entry, fault: str = "") -> Dim:
        """The entry as a dimension. `fault` says what it means if that is negative."""
        if not isinstance(entry, Expr):
            return entry
        (entry,) = self.entries(entry if entry.dtype == I64 else self._scalar(nn.Cast(I64), entry))
        if not isinstance(entry, Expr):
            nn.check(not fault or not isinstance(entry, int) or entry >= 0, fault)
            return entry
        return self.remembered(("size", entry), lambda: self._define(entry, fault))

    def require(self, condition: Expr, fault: str) -> None:
        """Fail the call unless all its elements are true."""
        every = nn.reshaped(nn.reduce_min(condition, range(condition.rank)), ()) if condition.rank else condition
        size = nn.cast(every, I64) - 1
        if condition.rank and sizes.may_guess() and self._known.certain(every) is None:
            self._define(size, fault)  # to evaluate a tensor of an open size here would take a version for each size
        else:
            self.size(size, fault)

    def require_not_negative(self, x: Expr, name: str) -> None:
        """Fail the call if an integer is negative, where a gather would count it from the end of its axis."""
        self.remembered(
            ("not negative", x), lambda: self.require(nn.less_equal(0, x), f"its {name} cannot be negative")
        )

    def aligned(self, tensors: Sequence[Expr], skip: int = 0) -> list[Expr]:
        """The operands of an op that broadcasts all but their last `skip` axes.

        An open size of 1 broadcasts, and `nn` stretches only a literal one. For an input's size that is worth another
        version, but a computed size is stretched when it is known.
        """
        tensors = list(tensors)
        for back in range(skip + 1, max((x.rank for x in tensors), default=0) + 1):
            own = list(dict.fromkeys(x.shape[-back] for x in tensors if x.rank >= back and x.shape[-back] != 1))
            if len(own) > 1 and sizes.is_computed(*own):
                numbers = [dim for dim in own if isinstance(dim, int)]
                size = numbers[0] if numbers else reduce(self.broadcast_size, own)
                tensors = [stretched(x, x.rank - back, size) if x.rank >= back else x for x in tensors]
            else:
                refuse_open_mismatch(own)
        return tensors

    def broadcast_size(self, a: Entry, b: Entry) -> Dim:
        def either() -> Dim:
            return self.size(nn.select(nn.equal(scalar_of(a), 1), scalar_of(b), scalar_of(a)))

        return self.remembered(("broadcast", frozenset((a, b))), either)

    def _define(self, scalar: Expr, fault: str) -> Dim:
        names = (f"{self.stem}_{number}" for number in itertools.count(self._counts[self.stem]))
        name = next(name for name in names if name not in self._taken)
        self._counts[self.stem] += 1
        self._taken.add(name)
        sizes.note_computed(name, self._known.origins(scalar))
        self._known.enclosure.definitions.append(nn.define(scalar, name, fault))
        self._known.enclosure.symbols.add(name)
        return dims.symbol(name)

    def _resolved(self, entry: Any) -> Any:
        return self._known.enclosure.memo.get(("size", entry), entry) if isinstance(entry, Expr) else entry

    def _can_enter(self, x: Expr) -> bool:
        """Whether its elements are worth following one by one."""
        if not isinstance(x, nn.Apply) or not x.operator.is_static or not x.operands:
            return False
        if not all(
            y.type.is_static and dims.is_at_least(limits.COMPUTED_ELEMENTS, y.type.size) for y in (x, *x.operands)
        ):
            return False
        is_movement = isinstance(x.operator, (*nn.VIEWS, nn.Concat))
        is_movement = is_movement or (isinstance(x.operator, nn.Gather) and x.operands[1].array is not None)
        is_arithmetic = isinstance(x.operator, nn.Elementwise) and not any(
            dtypes.is_float(y.dtype) for y in (x, *x.operands)
        )
        return (is_movement or is_arithmetic) and self._known.decided(x) is None

    def _elements(self, x: Expr) -> Array:
        def items() -> Array:
            value = self._known.decided(x)
            if value is not None and not any(isinstance(each, Ratio) for each in value.flat):
                return value.astype(object)
            flat, array = nn.reshaped(x, [x.type.size]), np.empty(dims.static(x.shape), object)
            for i in range(array.size):
                array.flat[i] = nn.reshape(nn.sliced(flat, 0, i, 1), ()) if x.rank else x
            return array

        return self.remembered(("entries", x), items)

    def _apply(self, x: nn.Apply, operands: list[Array]) -> Array:
        if isinstance(x.operator, nn.Gather):
            return np.asarray(x.operator.evaluate(operands[0], operands[1].astype(I64)), object)
        if not isinstance(x.operator, nn.Elementwise):
            return np.asarray(x.operator.evaluate(*operands), object)

        def one(*elements: Any) -> Any:
            elements = tuple(map(self._resolved, elements))
            if isinstance(x.operator, nn.Select) and not isinstance(elements[0], Expr):
                return elements[1 if elements[0] else 2]
            if not any(isinstance(each, Expr) for each in elements):
                with suppress(sizes.Undecidable), sizes.without_assuming():
                    return evaluate_element(x.operator, elements, x.operands[0].dtype)
            return self._scalar(x.operator, *elements, types=[operand.dtype for operand in x.operands])

        return np.asarray(np.frompyfunc(one, len(operands), 1)(*operands), object)

    def _scalar(self, operator: nn.Operator, *elements: Any, types: Sequence[DType] = (I64,)) -> Expr:
        def make() -> Expr:
            scalar = nn.Apply(operator, list(map(scalar_of, elements, types)))
            self._known.enclosure.memo["entries", scalar] = np.array(scalar, object)
            return scalar

        return self.remembered((operator, *types, *elements), make)


def refuse_open_mismatch(own: Sequence[Dim]) -> None:
    """Open sizes that always differ, as n + 1 and n do, broadcast only where one is 1. That takes their numbers."""
    for a, b in itertools.permutations(own, 2):
        if dims.is_at_least(a, b + 1) and any(low <= 1 <= high for low, high in map(dims.bounds, (a, b))):
            raise sizes.need_numbers(a, b)


def _is_one(size: Dim) -> Dim:
    return dims.minimum(size, 1) - dims.minimum(dims.maximum(size - 1, 0), 1)


def require_broadcast(own: Dim, size: Dim) -> None:
    """Require that `own` is `size` or 1."""
    if own != size:
        require_equal(own + (size - 1) * _is_one(own), size, "dimensions {0} and {1} do not broadcast")


def stretched(x: Expr, axis: int, size: Dim) -> Expr:
    """Give `x` that size along an axis, where its own must be that or 1. A literal 1 is left to broadcast."""
    if (own := x.shape[axis]) in (1, size):
        return x
    require_broadcast(own, size)
    return nn.gather(x, nn.iota(size) * nn.dim_value(1 - _is_one(own), I64), axis)
