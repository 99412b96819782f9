"""What one kernel computes: an op, or the region of an `nn.kernel`, as expressions of primitive operators."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from xdsl.ir import SSAValue

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Apply, Expr, Placeholder
from nnopt.lowering.emit.approximations import COMPOSITES
from nnopt.schedule.loops import typical

LONG_REDUCTION = 2048
"""Up to this many float32 additions in a row are accurate to a few parts in 100,000 at worst."""
CONTRACTIONS = (nn.Einsum, nn.Conv)
REDUCTIONS = (nn.Reduce, nn.Pool)
ANCHORS = (*CONTRACTIONS, *REDUCTIONS, nn.Attention, nn.Scatter, nn.ArgSort, nn.Cumulative)
"""The operators that need loops of their own. All others are computed element by element, where they are used."""


@dataclass(frozen=True)
class Padding:
    low: Shape
    high: Shape
    value: float


@dataclass(frozen=True)
class Operand:
    value: SSAValue
    padding: Padding | None = None
    """Windows never test for the border: their operand comes with it."""


@dataclass
class Group:
    operands: dict[Operand, Placeholder] = field(default_factory=dict)
    results: list[Expr] = field(default_factory=list)
    _sources: dict[Expr, SSAValue] = field(default_factory=dict)

    @staticmethod
    def of(op: nn.Op) -> Group:
        group = Group()
        operands = [group._operand(value) for value in op.operands]
        group._sources = dict(zip(operands, op.operands))
        if not isinstance(op.operator, nn.Kernel):
            group.results = [group._lower(op.operator, operands)]
        else:
            block = op.regions[0].block
            values: dict[SSAValue, Expr] = dict(zip(block.args, operands))
            for inner in nn.ops_of(block):
                values[inner.results[0]] = group._lower(inner.operator, [values[x] for x in inner.operands])
            group.results = [values[value] for value in nn.yielded(block)]
        used = set(nn.post_order(group.results))
        group.operands = {operand: argument for operand, argument in group.operands.items() if argument in used}
        return group

    @property
    def constants(self) -> dict[Expr, Array]:
        arrays = {argument: nn.constant_of(x.value) for x, argument in self.operands.items() if x.padding is None}
        return {argument: array for argument, array in arrays.items() if array is not None}

    @property
    def structure(self) -> Hashable:
        """Equal for groups that compute the same from their operands."""
        numbers: dict[Expr, int] = {argument: i for i, argument in enumerate(self.operands.values())}
        nodes = []
        for expr in nn.post_order(self.results, numbers):
            nodes.append((expr.operator, *(numbers[operand] for operand in expr.operands)))
            numbers[expr] = len(numbers)
        arguments = [(argument.type, argument in self.constants) for argument in self.operands.values()]
        return *arguments, *nodes, *(numbers[result] for result in self.results)

    def _operand(self, value: SSAValue) -> Expr:
        operator = nn.operator_of(value)
        if isinstance(operator, nn.DimValue | nn.Iota):
            return Apply(operator, [])
        array = nn.constant_of(value)
        if array is not None and array.size and (array.size == 1 or not any(array.strides)):
            scalar = nn.constant(array.flat[0], array.dtype)
            return nn.broadcast(scalar, array.shape) if array.ndim else scalar
        return self.operands.setdefault(Operand(value), Placeholder(nn.type_of(value)))

    def _lower(self, operator: nn.Operator, operands: Sequence[Expr]) -> Expr:
        if isinstance(operator, nn.Structured | nn.Concat | nn.Pad):
            raise Error(f"nn.{operator.name} cannot be inside a kernel")
        if isinstance(operator, nn.Pool) and operands[0].type.size == 0:  # padding would give it elements to write
            return nn.broadcast(nn.constant(0, operands[0].dtype), Apply(operator, operands).shape)
        if isinstance(operator, nn.Conv) and not _can_use_winograd(operator, operands[1] in self.constants, *operands):
            operator = replace(operator, winograd=0)
        if isinstance(operator, nn.Windowed) and (operator.is_padded or operator.parameters.get("winograd")):
            operator, operands = self._unpadded(operator, operands)
        return self._primitive(operator, operands)

    def _primitive(self, operator: nn.Operator, operands: Sequence[Expr]) -> Expr:
        dtype = operands[0].dtype if operands else None
        if isinstance(operator, (*CONTRACTIONS, *REDUCTIONS, nn.Cumulative, nn.Attention)) and dtype is not None:
            wide = dtypes.I8 if dtype == dtypes.BOOL else dtypes.working(dtype)
            if wide != dtype:
                result = self._primitive(operator, [nn.cast(x, wide) for x in operands])
                return nn.less(0, result) if dtype == dtypes.BOOL else nn.cast(result, dtype)
        if isinstance(operator, nn.Reduce) and (staged := self._in_stages(operator, operands[0])) is not None:
            return staged
        if dtype == dtypes.F32 and _is_long_sum(operator, operands[0].shape):
            return nn.cast(Apply(operator, [nn.cast(operands[0], dtypes.F64)]), dtype)
        has_lowering = isinstance(operator, nn.Attention) or operator.name in COMPOSITES
        is_kept = has_lowering and dtype == dtypes.F32 and all(x.type.size != 0 for x in operands)
        expansion = None if is_kept else nn.expand(operator, operands)
        if expansion is None:
            return Apply(operator, operands)
        done: dict[Expr, Expr] = {operand: operand for operand in operands}
        for expr in nn.post_order([expansion], done):
            assert isinstance(expr, Apply)
            done[expr] = self._primitive(expr.operator, [done[operand] for operand in expr.operands])
        return done[expansion]

    def _in_stages(self, operator: nn.Reduce, x: Expr) -> Expr | None:
        """A long reduction over several axes takes two steps, so that threads can share the first."""
        over = tuple(axis for axis in operator.over if x.shape[axis] != 1)
        if len(over) < 2 or typical(dims.product(x.shape[axis] for axis in over)) <= LONG_REDUCTION:
            return None
        inner = self._primitive(replace(operator, over=over[1:]), [x])
        return self._primitive(replace(operator, over=over[:1]), [inner])

    def _unpadded(self, operator: nn.Windowed, operands: Sequence[Expr]) -> tuple[nn.Operator, Sequence[Expr]]:
        x = operands[0]
        low, high, value = operator.low, operator.high, 0.0
        beyond: Sequence[Dim] = [0] * len(high)
        if isinstance(operator, nn.Conv):
            if tile := operator.winograd:
                beyond = [dims.round_up(dim, tile) - dim for dim in Apply(operator, operands).shape[1:-1]]
            low, high, beyond = (
                (0, *part, 0) if operator.channels_last else (0, 0, *part) for part in (low, high, beyond)
            )
        elif isinstance(operator, nn.Pool):
            value = nn.neutral(operator.function, x.dtype)
        padding = Padding(low, tuple(a + b for a, b in zip(high, beyond)), value)
        shape = tuple(a + dim + b for a, dim, b in zip(low, x.shape, high))
        if x not in self._sources:
            raise Error(f"in a kernel, the data of a padded nn.{operator.name} must be an argument")
        # For Winograd's algorithm the tensor goes on beyond this type, to a whole number of tiles.
        padded = self.operands.setdefault(Operand(self._sources[x], padding), Placeholder(Type(shape, x.dtype)))
        zeros = (0,) * len(operator.low)
        return replace(operator, low=zeros, high=zeros), [padded, *operands[1:]]


def _is_long_sum(operator: nn.Operator, shape: Shape) -> bool:
    if isinstance(operator, nn.SumPool):
        return not dims.is_at_least(LONG_REDUCTION, dims.product(operator.window))
    if not isinstance(operator, nn.ReduceSum):
        return False
    over = [axis for axis in operator.over if shape[axis] != 1]
    totals = 16 if over and dims.product(shape[over[-1] + 1 :]) == 1 else 1  # each lane has its own
    return not dims.is_at_least(LONG_REDUCTION * totals, dims.product(shape[axis] for axis in over))


def _can_use_winograd(conv: nn.Conv, has_constant_filter: bool, x: Expr, w: Expr) -> bool:
    """The choice is only a hint: a convolution that does not qualify is computed directly."""
    is_empty = x.type.size == 0 or w.type.size == 0
    return conv.winograd in (2, 4) and conv.suits_winograd(w.type) and has_constant_filter and not is_empty
