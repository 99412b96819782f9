"""What one kernel computes: an op, or the region of an `nn.kernel`, as expressions of primitive operators."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from xdsl.ir import SSAValue

from nnopt.core.dtypes import I8, Array
from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.core.shapes.types import Type
from nnopt.core.target import SEVEN_BITS
from nnopt.dialects import nn
from nnopt.dialects.nn import Apply, Expr, Placeholder
from nnopt.lowering.nn_to_linalg.legalize import legalized


@dataclass(frozen=True)
class Padding:
    low: Shape
    high: Shape
    value: float


@dataclass(frozen=True)
class Argument:
    value: SSAValue
    padding: Padding | None = None
    """Windows never test for the border: their operand comes with it."""


@dataclass
class Group:
    """What one kernel computes, as expressions over placeholders for what it is passed.

    Composites are written out and 16-bit floats widened, so that only primitives are left. A scalar constant or an
    `iota` is no operand but part of the expressions. A window's padding has moved into its operand: the kernel is
    passed a tensor that already has its border. Groups with the same `structure` can share one function.
    """

    operands: dict[Argument, Placeholder] = field(default_factory=dict)
    results: list[Expr] = field(default_factory=list)
    nodes: dict[Expr, int] = field(default_factory=lambda: defaultdict(int))
    """For each op that checks an index, the position of its source node among those of the whole kernel."""
    insides: dict[Expr, tuple[Shape, Shape]] = field(default_factory=dict)
    """For each padded operand, where its data starts and what shape that has."""
    _values: dict[Expr, SSAValue] = field(default_factory=dict)

    @staticmethod
    def of(op: nn.Op) -> Group:
        group = Group()
        operands = [group._operand(value) for value in op.operands]
        group._values = dict(zip(operands, op.operands))
        if not isinstance(op.operator, nn.Kernel):
            group.results = [group._lower(op.operator, operands)]
        else:
            block = op.regions[0].block
            values: dict[SSAValue, Expr] = dict(zip(block.args, operands))
            for inner in nn.ops_of(block):
                if isinstance(inner.operator, nn.Constant):  # an array is passed to the kernel, wherever it stands
                    values[inner.results[0]] = group._operand(inner.results[0])
                    continue
                values[inner.results[0]] = group._lower(inner.operator, [values[x] for x in inner.operands])
                if isinstance(inner.operator, nn.Gather | nn.NarrowGather | nn.Scatter):
                    own = nn.source_nodes_of(inner)
                    position = next((i for i, name in enumerate(nn.source_nodes_of(op)) if name in own), 0)
                    group.nodes[values[inner.results[0]]] = position
            group.results = [values[value] for value in nn.yielded(block)]
        used = set(nn.post_order(group.results))
        group.operands = {operand: argument for operand, argument in group.operands.items() if argument in used}
        return group

    @property
    def constants(self) -> dict[Expr, Array]:
        arrays = {argument: nn.constant_of(x.value) for x, argument in self.operands.items() if x.padding is None}
        return {argument: array for argument, array in arrays.items() if array is not None}

    @property
    def seven_bits(self) -> set[Expr]:
        """The constant bytes that are so small that no dot product with them overflows."""
        arrays = {argument: array for argument, array in self.constants.items() if array.dtype == I8 and array.size}
        return {argument for argument, a in arrays.items() if a.min() >= -SEVEN_BITS and a.max() <= SEVEN_BITS}

    @property
    def symbols(self) -> frozenset[str]:
        exprs = nn.post_order(self.results)
        parameters = [value for x in exprs if x.operator for value in x.operator.parameters.values()]
        return dims.symbols_of(*dims.open_in([*parameters, *(x.shape for x in exprs)]))

    @property
    def structure(self) -> Hashable:
        """Equal for groups that compute the same from their operands."""
        numbers: dict[Expr, int] = {argument: i for i, argument in enumerate(self.operands.values())}
        nodes = []
        for expr in nn.post_order(self.results, numbers):
            nodes.append((expr.operator, self.nodes.get(expr, 0), *(numbers[operand] for operand in expr.operands)))
            numbers[expr] = len(numbers)
        constants, small = self.constants, self.seven_bits
        arguments = [(x.type, x in constants, x in small, self.insides.get(x)) for x in self.operands.values()]
        return *arguments, *nodes, *(numbers[result] for result in self.results)

    def _operand(self, value: SSAValue) -> Expr:
        operator = nn.operator_of(value)
        if isinstance(operator, nn.DimValue | nn.Iota):
            return Apply(operator, [])
        array = nn.constant_of(value)
        if array is not None and array.size and (array.size == 1 or not any(array.strides)):
            scalar = nn.constant(array.flat[0], array.dtype)
            return nn.broadcast(scalar, array.shape) if array.ndim else scalar
        return self.operands.setdefault(Argument(value), Placeholder(nn.type_of(value)))

    def _lower(self, operator: nn.Operator, operands: Sequence[Expr]) -> Expr:
        if isinstance(operator, nn.Structured | nn.Concat | nn.Pad):
            raise Error(f"nn.{operator.name} cannot be inside a kernel")
        if isinstance(operator, nn.Pool) and operands[0].type.size == 0:  # padding would give it elements to write
            return nn.broadcast(nn.constant(0, operands[0].dtype), Apply(operator, operands).shape)
        if isinstance(operator, nn.Windowed) and (operator.is_padded or operator.parameters.get("winograd")):
            operator, operands = self._unpadded(operator, operands)
        return legalized(operator, operands)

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
        if x not in self._values:
            raise Error(f"in a kernel, the data of a padded nn.{operator.name} must be an argument")
        # For Winograd's algorithm the tensor goes on beyond this type, to a whole number of tiles.
        padded = self.operands.setdefault(Argument(self._values[x], padding), Placeholder(Type(shape, x.dtype)))
        self.insides[padded] = low, x.shape
        zeros = (0,) * len(operator.low)
        return replace(operator, low=zeros, high=zeros), [padded, *operands[1:]]
