"""Reading `index` arithmetic and loop bounds in the IR back into dimension expressions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeAlias

from xdsl.dialects import affine, arith, memref, scf, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX, AffineMapAttr, IndexType, IntegerAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.ir.affine import AffineBinaryOpExpr, AffineConstantExpr, AffineDimExpr, AffineExpr, AffineSymExpr

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.dialects.lowered import SizeOp
from nnopt.dialects.nn import per_attribute
from nnopt.lowering.emit.attributes import PARALLEL, symbols_of

ForOp: TypeAlias = affine.ForOp | scf.ForOp
SlicingOp: TypeAlias = tensor.ExtractSliceOp | tensor.InsertSliceOp | memref.SubviewOp | memref.ReinterpretCastOp

_BINARY: dict[str, Callable[[Dim, Dim], Dim]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.floordivsi": operator.floordiv,
    "arith.minsi": dims.minimum,
    "arith.maxsi": dims.maximum,
}
_IN_MAPS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Mod": operator.mod,
    "FloorDiv": operator.floordiv,
    "CeilDiv": dims.ceil_div,
}
INDEX_ARITHMETIC = frozenset({*_BINARY, "arith.constant", "affine.apply", "affine.min"})


def apply_map(attribute: Attribute, operands: Sequence[Dim]) -> list[Dim]:
    return [result(operands) for result in _functions_of(attribute)]


@per_attribute
def _functions_of(attribute: Attribute) -> list[Callable[[Sequence[Dim]], Dim]]:
    assert isinstance(attribute, AffineMapAttr)

    def function(expr: AffineExpr) -> Callable[[Sequence[Dim]], Dim]:
        if isinstance(expr, AffineBinaryOpExpr):
            combine, left, right = _IN_MAPS[expr.kind.name], function(expr.lhs), function(expr.rhs)
            return lambda operands: combine(left(operands), right(operands))
        if isinstance(expr, AffineDimExpr):
            return operator.itemgetter(expr.position)
        if isinstance(expr, AffineSymExpr):
            return operator.itemgetter(attribute.data.num_dims + expr.position)
        assert isinstance(expr, AffineConstantExpr)
        return lambda operands: expr.value

    return [function(result) for result in attribute.data.results]


def is_index_arithmetic(op: Operation) -> bool:
    return op.name in INDEX_ARITHMETIC and isinstance(op.results[0].type, IndexType)


def compute_index(op: Operation, operands: Sequence[Dim]) -> Dim:
    if op.name in _BINARY:
        return _BINARY[op.name](*operands)
    if isinstance(op, affine.ApplyOp | affine.MinOp):
        return dims.minimum(*apply_map(op.map, operands))
    assert isinstance(op, arith.ConstantOp) and isinstance(op.value, IntegerAttr)
    return op.value.value.data


def terms_with(dim: Dim, names: Collection[str]) -> Dim:
    """Gives the sum of those terms of an expression that hold one of these symbols."""
    terms = {}
    for monomial, factor in dims.terms_of(dim).items():
        if any(not atom.symbols.isdisjoint(names) for atom in monomial):
            terms[monomial] = factor
    return dims.from_terms(terms)


def counter(label: str, start: Dim, stop: Dim) -> dims.Symbolic:
    """Makes the symbol of a loop's counter, which is never negative. Its bounds let divisions and minima simplify."""
    most = dims.bounds(stop)[1] - 1
    return dims.local(label, max(dims.bounds(start)[0], 0), most if most >= 0 else math.inf)


class Range(NamedTuple):
    """It describes a loop by a counter that goes from `start` to `stop` in steps of 1 and is never negative."""

    start: Dim
    stop: Dim
    base: Dim = 0
    step: Dim = 1

    def value_at(self, position: Dim) -> Dim:
        """Gives the value that the loop's own counter in the IR has at this position."""
        return position if (self.base, self.step) == (0, 1) else self.base + self.step * position


class Slicing(NamedTuple):
    """This is the part of a tensor or a memref that an op names."""

    starts: Shape
    sizes: Shape
    steps: Shape


class Indices(dict[SSAValue, Dim]):
    """It maps each `index` value of a function to its expression.

    Whoever walks the IR enters loop counters and indices that come from data. One that was not entered gets a symbol
    of its own, which serves to reason about it.
    """

    def __init__(self, function: FuncOp) -> None:
        super().__init__({argument: dims.symbol(name) for argument, name in symbols_of(function).items()})

    def __missing__(self, value: SSAValue) -> Dim:
        op = value.owner
        if not isinstance(op, Operation):
            loop = op.parent_op()
            assert isinstance(loop, ForOp)
            steps = self.range(loop)
            self[value] = steps.value_at(counter(f"counter{len(self)}", steps.start, steps.stop))
        elif is_index_arithmetic(op):
            self._compute(op)
        elif isinstance(op, SizeOp):
            self[value] = dims.symbol(op.symbol.data)
        else:
            self[value] = dims.local(f"unknown{len(self)}")
        return self[value]

    def _compute(self, last: Operation) -> None:
        """Enters the result of some arithmetic after its operands, without recursion: a long sum is a long chain."""
        waiting = [last]
        while waiting:
            op = waiting[-1]
            owners = (operand.owner for operand in op.operands if operand not in self)
            earlier = [owner for owner in owners if isinstance(owner, Operation) and is_index_arithmetic(owner)]
            if earlier:
                waiting += earlier
            elif waiting.pop().results[0] not in self:
                self[op.results[0]] = compute_index(op, self.all(op.operands))

    def all(self, values: Sequence[SSAValue]) -> list[Dim]:
        return [self[value] for value in values]

    def _mixed(self, static: Sequence[int], dynamic: Sequence[SSAValue]) -> Shape:
        """Joins the two lists in which an op holds its sizes: each placeholder in `static` takes a dynamic value."""
        rest = iter(dynamic)
        return tuple(self[next(rest)] if entry == DYNAMIC_INDEX else entry for entry in static)

    def window(self, op: SlicingOp) -> Slicing:
        parts = (op.static_offsets, op.offsets), (op.static_sizes, op.sizes), (op.static_strides, op.strides)
        return Slicing(*(self._mixed(static.get_values(), dynamic) for static, dynamic in parts))

    def sizes(self, op: Operation, dynamic: Sequence[SSAValue]) -> Shape:
        """Gives the shape of the result of an op that allocates."""
        return self._mixed(op.results[0].type.get_shape(), dynamic)  # type: ignore[attr-defined]

    def range(self, loop: ForOp) -> Range:
        """Reads a loop's bounds. Threads number their tasks from 0, so a parallel loop is always counted from there."""
        if isinstance(loop, scf.ForOp):
            start, stop, step = self[loop.lb], self[loop.ub], self[loop.step]
        else:
            start = dims.maximum(*apply_map(loop.lowerBoundMap, self.all(loop.lowerBoundOperands)))
            stop = dims.minimum(*apply_map(loop.upperBoundMap, self.all(loop.upperBoundOperands)))
            step = loop.step.value.data
        if step == 1 and (start == 0 or (PARALLEL not in loop.attributes and dims.bounds(start)[0] >= 0)):
            return Range(start, stop)
        return Range(0, dims.ceil_div(stop - start, step), start, step)


def initial_values(loop: ForOp) -> Sequence[SSAValue]:
    return loop.iter_args if isinstance(loop, scf.ForOp) else loop.inits
