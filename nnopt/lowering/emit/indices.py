"""Reading `index` arithmetic in the IR back into dimension expressions."""

import math
import operator
from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import DYNAMIC_INDEX, AffineMapAttr, DenseArrayBase, IndexType, IntegerAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.ir.affine import AffineBinaryOpExpr, AffineConstantExpr, AffineDimExpr, AffineExpr, AffineSymExpr

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects.nn import per_attribute

_BINARY: dict[str, Callable[[Dim, Dim], Dim]] = {
    "arith.addi": operator.add,
    "arith.muli": operator.mul,
    "arith.floordivsi": operator.floordiv,
    "arith.minsi": dims.minimum,
    "arith.maxsi": dims.maximum,
    "Add": operator.add,
    "Mul": operator.mul,
    "Mod": operator.mod,
    "FloorDiv": operator.floordiv,
    "CeilDiv": dims.ceil_div,
}
LOOPS = ("affine.for", "scf.for")


def apply_map(attribute: Attribute, operands: Sequence[Dim]) -> list[Dim]:
    return [result(operands) for result in _functions_of(attribute)]


@per_attribute
def _functions_of(attribute: Attribute) -> list[Callable[[Sequence[Dim]], Dim]]:
    assert isinstance(attribute, AffineMapAttr)

    def function(expr: AffineExpr) -> Callable[[Sequence[Dim]], Dim]:
        if isinstance(expr, AffineBinaryOpExpr):
            combine, left, right = _BINARY[expr.kind.name], function(expr.lhs), function(expr.rhs)
            return lambda operands: combine(left(operands), right(operands))
        if isinstance(expr, AffineDimExpr):
            return operator.itemgetter(expr.position)
        if isinstance(expr, AffineSymExpr):
            return operator.itemgetter(attribute.data.num_dims + expr.position)
        assert isinstance(expr, AffineConstantExpr)
        return lambda operands: expr.value

    return [function(result) for result in attribute.data.results]


def is_index_arithmetic(op: Operation) -> bool:
    names = op.name in _BINARY or op.name in ("arith.constant", "affine.apply")
    return names and isinstance(op.results[0].type, IndexType)


def counter(name: str, start: Dim, stop: Dim) -> dims.Symbolic:
    """The symbol of a loop's counter, which is never negative. Its bounds let divisions and minima simplify."""
    most = dims.bounds(stop)[1] - 1
    return dims.symbol(name, max(dims.bounds(start)[0], 0), most if most >= 0 else math.inf)


class Indices(dict[SSAValue, Dim]):
    """The expression of each `index` value. Arguments and loop counters are entered by whoever walks the IR."""

    def __missing__(self, value: SSAValue) -> Dim:
        op = value.owner
        assert isinstance(op, Operation)
        self[value] = compute_index(op, self.all(op.operands))
        return self[value]

    def all(self, values: Sequence[SSAValue]) -> list[Dim]:
        return [self[value] for value in values]

    def mixed(self, static: Sequence[int] | Attribute, dynamic: Sequence[SSAValue]) -> tuple[Dim, ...]:
        """A list in which a placeholder stands for each value of `dynamic`."""
        if isinstance(static, DenseArrayBase):
            static = static.get_values()
        assert isinstance(static, Sequence)
        rest = iter(dynamic)
        return tuple(self[next(rest)] if entry == DYNAMIC_INDEX else entry for entry in static)

    def window(self, op: Operation) -> tuple[tuple[Dim, ...], ...]:
        """The offsets, sizes and strides of an op that takes a view."""
        parts = ("offsets", "sizes", "strides")
        return tuple(self.mixed(op.properties[f"static_{part}"], getattr(op, part)) for part in parts)

    def sizes(self, op: Operation, dynamic: Sequence[SSAValue]) -> tuple[Dim, ...]:
        """The shape of the result of an op that allocates."""
        return self.mixed(op.results[0].type.get_shape(), dynamic)  # type: ignore[attr-defined]

    def range(self, loop: Operation) -> tuple[Dim, Dim]:
        """Where a loop starts and stops; the step is always 1."""
        if loop.name == "scf.for":
            return self[loop.operands[0]], self[loop.operands[1]]
        starts, stops = (
            apply_map(loop.properties[f"{end}BoundMap"], self.all(getattr(loop, f"{end}BoundOperands")))
            for end in ("lower", "upper")
        )
        return dims.maximum(*starts), dims.minimum(*stops)


def compute_index(op: Operation, operands: Sequence[Dim]) -> Dim:
    if op.name == "affine.apply":
        return apply_map(op.properties["map"], operands)[0]
    if op.name == "arith.constant":
        number = op.properties["value"]
        assert isinstance(number, IntegerAttr)
        return number.value.data
    return _BINARY[op.name](*operands)


def initial_values(loop: Operation) -> Sequence[SSAValue]:
    return loop.operands[len(loop.operands) - len(loop.results) :]
