"""Sorting, by a comparator that orders the elements by one key or by several in turn."""

from collections.abc import Hashable
from typing import NamedTuple

from nnopt.core import dtypes
from nnopt.core.errors import Unsupported
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.indexing import take_along
from nnopt.frontends.stablehlo.formulas import Formula
from nnopt.frontends.stablehlo.ops.elementwise import total_order
from nnopt.frontends.stablehlo.ops.reduction import check_same_shape
from nnopt.frontends.stablehlo.registry import op
from nnopt.frontends.stablehlo.walker import Node


class _Key(NamedTuple):
    value: Expr
    """An expression of the comparator's arguments for its first element."""
    descending: bool


def _keys_of(comparator: Formula) -> list[_Key]:
    """The keys of a comparator `k(a) < k(b) or (k(a) == k(b) and ...)`, the most important first."""
    numbers: dict[Hashable, int] = {}
    first, second = (comparator.numbered(comparator.arguments[side::2], numbers) for side in range(2))

    def key_in(test: Expr, relation: nn.Operator) -> _Key:
        if test.operator is relation:
            for (a, b), descending in (test.operands, False), (test.operands[::-1], True):
                if a in first and first[a] == second.get(b):
                    return _Key(a, descending)
        raise Unsupported("its comparator must order the elements by keys, with < or >")

    keys, (rest,) = [], comparator.results
    while rest.operator is nn.bit_or and rest.operands[1].operator is nn.bit_and:
        keys.append(key_in(rest.operands[0], nn.less))
        tie, rest = rest.operands[1].operands
        if first[key_in(tie, nn.equal).value] != first[keys[-1].value]:
            raise Unsupported("its comparator must test each key for a tie before it goes on to the next")
    return [*keys, key_in(rest, nn.less)]


@op("sort", regions=1, ignoring=["is_stable"])
def sort(node: Node, first: Expr, *others: Expr, dimension: int = -1) -> list[Expr]:
    """Every sort is stable, so one for each key, from the least important on, orders by all of them."""
    tensors, axis = [first, *others], forms.axis_in(dimension, first.rank)
    check_same_shape(tensors)
    comparator = node.formula(2 * len(tensors), 1)
    types = [x.dtype for x in tensors for _ in range(2)]
    nn.check([x.dtype for x in comparator.arguments] == types, "its comparator must take two elements of each operand")
    keys = _keys_of(comparator)
    values = comparator.parts_for([key.value for key in keys], dict(zip(comparator.arguments[::2], tensors)))
    order = None
    for key, value in zip(reversed(keys), reversed(values)):
        value = value if order is None else take_along(value, order, axis)
        step = nn.arg_sort(value, axis, first.shape[axis], key.descending)
        order = step if order is None else take_along(order, step, axis)
    assert order is not None
    return [take_along(x, order, axis) for x in tensors]


def _largest(x: Expr, count: Dim) -> list[Expr]:
    nn.check(x.rank > 0, "a scalar has no largest elements")
    order = nn.arg_sort(total_order(x), x.rank - 1, count, descending=True)
    return [take_along(x, order, x.rank - 1), nn.cast(order, dtypes.I32)]


@op("chlo.top_k", ignoring=["is_stable"])
def top_k(node: Node, x: Expr, *, k: int) -> list[Expr]:
    return _largest(x, k)


@op("@stablehlo.dynamic_top_k")
def dynamic_top_k(node: Node, x: Expr, k: Expr) -> list[Expr]:
    return _largest(x, *node.sizes_in(k, 1))
