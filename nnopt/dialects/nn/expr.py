"""Expressions: ops that are not in any function yet.

The importer, the composites' expansions, and both sides of a rewrite rule are written in this one vocabulary.
An expression is typed as it is built, unless it holds a variable, which makes it a pattern. Nothing reaches the IR
until `emit`, so an expression that is dropped leaves no trace.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import fields
from typing import Any, TypeAlias

import numpy as np
from xdsl.ir import Block, Region, SSAValue

from nnopt.core.dtypes import Array, DType
from nnopt.core.errors import ShapeError
from nnopt.core.shapes.dims import Dim, Shape, Symbolic
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.attributes import WeightsAttr, type_of
from nnopt.dialects.nn.ir import Op, constant_of, result_types, sources_of
from nnopt.dialects.nn.leaves import Constant, DimValue
from nnopt.dialects.nn.operator import OPERATORS, Operator

Operand: TypeAlias = "Expr | Array | np.generic | int | float | Symbolic"
"""Anything but an expression becomes a constant, with the dtype of the expression beside it."""


class Expr:
    """A tensor. The subclasses say where it comes from."""

    __array_ufunc__ = None  # makes `array * expr` come here

    operator: Operator | None = None
    operands: tuple[Expr, ...] = ()
    types: tuple[Type, ...] | None = None
    """Of all the results; None in a pattern."""

    @property
    def type(self) -> Type:
        assert self.types is not None, "a pattern has no type"
        return self.types[0]

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def array(self) -> Array | None:
        """Its contents, if it is a constant."""
        return self.operator.value.array if isinstance(self.operator, Constant) else None

    def __add__(self, other: Operand) -> Expr:
        return _scalar("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return _scalar("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return _scalar("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return _scalar("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return _scalar("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return _scalar("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return _scalar("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return _scalar("div", other, self)

    def __pow__(self, other: Operand) -> Expr:
        return _scalar("pow", self, other)

    def __neg__(self) -> Expr:
        return _scalar("neg", self)


class Var(Expr):
    """In a pattern, stands for any operand or any parameter."""

    def __init__(self, name: str) -> None:
        self.name = name


class Value(Expr):
    """A value that is already in the IR."""

    def __init__(self, value: SSAValue) -> None:
        self.value = value
        self.types = (type_of(value),)

    @property
    def array(self) -> Array | None:
        return constant_of(self.value)

    @property
    def is_shared(self) -> bool:
        """Whether several ops use it, so that it outlives any one of them."""
        first = self.value.first_use
        return first is not None and any(use.operation is not first.operation for use in self.value.uses)


class Placeholder(Expr):
    """An argument of a function or a region that is being built."""

    def __init__(self, type: Type) -> None:
        self.types = (type,)


class Apply(Expr):
    """An operator on operands. As an expression it is the first result; see `results` for the others."""

    operator: Operator

    def __init__(self, operator: Operator, operands: Sequence[Expr], regions: Sequence[Region] = ()) -> None:
        self.operator = operator
        self.operands = tuple(operands)
        self.regions = tuple(regions)
        self.sources: tuple[str, ...] = ()
        """The names of the source nodes that this came from."""
        if any(isinstance(getattr(operator, field.name), Var) for field in fields(operator)):
            return
        if all(operand.types is not None for operand in operands):
            types = [operand.type for operand in operands]
            try:
                self.types = result_types(operator, types, regions)
            except ShapeError as error:
                raise ShapeError(f"nn.{operator.name}({', '.join(map(str, types))}): {error}") from None

    @property
    def results(self) -> list[Expr]:
        return [Result(self, index) for index in range(len(self.types or ()))]


class Result(Expr):
    """One result of an op that has several."""

    def __init__(self, owner: Apply, index: int) -> None:
        assert owner.types is not None
        self.operands, self.index, self.types = (owner,), index, (owner.types[index],)


def copy_of(op: Op, operands: Sequence[Expr]) -> Apply:
    """The same op, from the same source nodes, on other operands."""
    copy = Apply(op.operator, operands, op.regions)
    copy.sources = sources_of(op)
    return copy


def ops_of(block: Block, kind: type[Operator] = Operator) -> list[Op]:
    """A block's ops of one kind, or all but its terminator."""
    return [op for op in block.ops if isinstance(op, Op) and isinstance(op.operator, kind)]


def plain(parameter: Any) -> Any:
    """A parameter in the hashable form that operators hold: tuples of Python numbers."""
    if isinstance(parameter, list | tuple | range | np.ndarray):
        return tuple(map(plain, parameter))
    return parameter.item() if isinstance(parameter, np.generic) else parameter


def constant(value: Any, dtype: DType | None = None) -> Expr:
    """The array is shared, not copied, and must not change afterwards. In a pattern, `value` is a variable."""
    if isinstance(value, Var):
        return Apply(Constant(value), [])  # type: ignore[arg-type]
    with np.errstate(all="ignore"):
        return Apply(Constant(WeightsAttr.of(np.asarray(value, dtype))), [])


def stored(array: Array) -> Array:
    """What is behind an array that may be a broadcast view."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def dim_value(dim: Dim, dtype: DType) -> Expr:
    """A scalar that holds a dimension."""
    return Apply(DimValue(dim, dtype), []) if isinstance(dim, Symbolic | Var) else constant(dim, dtype)


def lift(*operands: Operand) -> list[Expr]:
    """Make constants of the numbers and arrays among operands that share a dtype."""
    dtype = next((x.dtype for x in operands if isinstance(x, Expr) and x.types is not None), None)
    if any(isinstance(x, Expr) and x.types is None for x in operands):
        dtype = None

    def one(x: Operand) -> Expr:
        if isinstance(x, Symbolic):
            return dim_value(x, dtype or np.dtype(np.int64))
        return x if isinstance(x, Expr) else constant(x, dtype)

    return [one(x) for x in operands]


def apply(operator: Operator, *operands: Operand) -> Expr:
    return Apply(operator, lift(*operands))


def _scalar(name: str, *operands: Operand) -> Expr:
    function = OPERATORS[name]
    assert isinstance(function, Operator)
    return apply(function, *operands)


def post_order(roots: Iterable[Expr], known: Container[Expr] = ()) -> list[Expr]:
    """Each expression once, after its operands, leaving out the `known` ones. Depth costs no stack."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        expr, ready = stack.pop()
        if ready:
            order.append(expr)
        elif expr not in seen and expr not in known:
            seen.add(expr)
            stack.append((expr, True))
            stack.extend((operand, False) for operand in reversed(expr.operands))
    return order


def emit(
    roots: Sequence[Expr],
    insert: Callable[[Op], object],
    values: dict[Expr, SSAValue] | None = None,
    sources: tuple[str, ...] = (),
) -> list[SSAValue]:
    """Turn expressions into ops, handing each to `insert` in order.

    `values` gives the placeholders' values and receives all the others; `sources` is for ops without their own.
    """
    values = {} if values is None else values
    for expr in post_order(roots, values):
        if isinstance(expr, Value):
            values[expr] = expr.value
        elif isinstance(expr, Result):
            owner = values[expr.operands[0]].owner
            assert isinstance(owner, Op)
            values[expr] = owner.results[expr.index]
        else:
            assert isinstance(expr, Apply) and expr.types is not None, "only typed expressions can be emitted"
            regions = [region if region.parent is None else region.clone() for region in expr.regions]
            operands = [values[operand] for operand in expr.operands]
            op = Op.of(expr.operator, operands, expr.types, regions, expr.sources or sources)
            insert(op)
            values[expr] = op.results[0]
    return [values[root] for root in roots]
