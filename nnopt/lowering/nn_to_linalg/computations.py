"""What one kernel computes: an op, or the region of an `nn.kernel`, as expressions of primitive operators."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from xdsl.ir import Block, SSAValue

from nnopt.core.dtypes import Array, is_float, is_integer
from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Apply, Expr, Placeholder
from nnopt.dialects.nn.channels import as_expressions
from nnopt.lowering.nn_to_linalg.legalize import legalized

_LARGEST_PLAIN = 8
"""A whole number up to this magnitude is taken to come from a formula, as the 3 and the 6 of a hard swish do."""
_SELDOM_TRAINED = (nn.leaky_relu, nn.clamp, nn.minimum, nn.maximum, nn.power)
"""The slopes, bounds and exponents of these are mostly round numbers that a person chose, but some are learned."""


@dataclass(frozen=True)
class Padding:
    low: Shape
    high: Shape
    value: float


@dataclass(frozen=True)
class Argument:
    value: SSAValue
    padding: Padding | None = None
    """If it is set, the operand is passed with this border, so that no window has to test for one."""


@dataclass
class Computation:
    """This is what one kernel computes, as expressions over placeholders for what it is passed.

    Composites are written out and 16-bit floats widened, so that only primitives are left. An `iota` is no operand but
    part of the expressions, and so is a scalar constant, unless training may have set it.
    A window's padding has moved into its operand: the kernel is passed a tensor that already has its border.
    """

    operands: dict[Argument, Placeholder] = field(default_factory=dict)
    results: list[Expr] = field(default_factory=list)
    nodes: dict[Expr, int] = field(default_factory=lambda: defaultdict(int))
    """This maps each op that checks an index to the position of its source node among those of the kernel."""
    insides: dict[Expr, tuple[Shape, Shape]] = field(default_factory=dict)
    """This maps each padded operand to where its data starts and what shape that has."""
    _values: dict[Expr, SSAValue] = field(default_factory=dict)

    @staticmethod
    def of(op: nn.Op) -> Computation:
        computation = Computation()
        if isinstance(op.operator, nn.Kernel):
            users = [_users_of(argument) for argument in op.regions[0].block.args]
        else:
            users = [[op.operator]] * len(op.operands)
        operands = [computation._operand(*each) for each in zip(op.operands, users)]
        computation._values = dict(zip(operands, op.operands))
        if not isinstance(op.operator, nn.Kernel):
            computation.results = [computation._lower(op.operator, operands)]
        else:
            computation.results = computation._inside(op.regions[0].block, operands, nn.source_nodes_of(op))
        used = set(nn.post_order(computation.results))
        computation.operands = {
            operand: argument for operand, argument in computation.operands.items() if argument in used
        }
        return computation

    def _inside(self, block: Block, arguments: Sequence[Expr], source_nodes: Sequence[str]) -> list[Expr]:
        """Gives what the region of a kernel yields, or that of the scan in it. The source nodes are the kernel's."""
        values: dict[SSAValue, Expr] = dict(zip(block.args, arguments))
        for op in nn.ops_of(block):
            operands = [values[x] for x in op.operands]
            if isinstance(op.operator, nn.Constant):  # An array is passed to the kernel, wherever it stands.
                values[op.results[0]] = self._operand(op.results[0], _users_of(op.results[0]))
            elif isinstance(op.operator, nn.Scan) and _is_whole_kernel(op):
                body = partial(self._inside, op.regions[0].block, source_nodes=source_nodes)
                values.update(zip(op.results, as_expressions(op.operator, operands, body)))
            else:
                values[op.results[0]] = self._lower(op.operator, operands)
            if isinstance(op.operator, nn.Gather | nn.StoredGather | nn.StoredExperts | nn.ExpertMatMul | nn.Scatter):
                own = nn.source_nodes_of(op)
                self.nodes[values[op.results[0]]] = next((i for i, name in enumerate(source_nodes) if name in own), 0)
        return [values[value] for value in nn.yielded(block)]

    @property
    def constants(self) -> dict[Expr, Array]:
        arrays = {argument: nn.constant_of(x.value) for x, argument in self.operands.items() if x.padding is None}
        return {argument: array for argument, array in arrays.items() if array is not None}

    def _operand(self, value: SSAValue, users: Sequence[nn.Operator | None]) -> Expr:
        operator = nn.operator_of(value)
        if isinstance(operator, nn.DimValue | nn.Iota):
            return Apply(operator, [])
        array = nn.constant_of(value)
        if array is not None and _is_one_number(array) and not _may_be_trained(array, users):
            scalar = nn.constant(array.flat[0], array.dtype)
            return nn.broadcast(scalar, array.shape) if array.ndim else scalar
        return self.operands.setdefault(Argument(value), Placeholder(nn.type_of(value)))

    def _lower(self, operator: nn.Operator, operands: Sequence[Expr]) -> Expr:
        if isinstance(operator, nn.Structured | nn.Concat | nn.Pad):
            raise Error(f"nn.{operator.name} cannot be inside a kernel")
        if isinstance(operator, nn.Pool) and operands[0].type.size == 0:  # Padding would give it elements to write.
            return nn.broadcast(nn.constant(0, operands[0].dtype), Apply(operator, operands).shape)
        if isinstance(operator, nn.Windowed) and (operator.is_padded or operator.parameters.get("winograd")):
            operator, operands = self._unpadded(operator, operands)
        return legalized(operator, operands)

    def _unpadded(self, operator: nn.Windowed, operands: Sequence[Expr]) -> tuple[nn.Operator, Sequence[Expr]]:
        x = operands[0]
        low, high, value = operator.low, operator.high, 0.0
        beyond: Sequence[Dim] = [0] * len(high)
        if isinstance(operator, nn.Conv):
            if operator.winograd:
                sides = Apply(operator, operands).shape[1:-1]
                beyond = [dims.round_up(side, operator.winograd) - side for side in sides]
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


def _is_whole_kernel(scan: nn.Op) -> bool:
    """Says whether a scan is the only op of a kernel, which gives just its results."""
    kernel, block = scan.parent_op(), scan.parent
    assert isinstance(kernel, nn.Op) and block is not None
    is_alone = isinstance(kernel.operator, nn.Kernel) and nn.ops_of(block) == [scan]
    return is_alone and list(nn.yielded(block)) == list(scan.results)


def _is_one_number(array: Array) -> bool:
    return array.size == 1 or (array.size > 1 and not any(array.strides))


def _users_of(value: SSAValue) -> list[nn.Operator | None]:
    return [use.operation.operator if isinstance(use.operation, nn.Op) else None for use in value.uses]


def _may_be_trained(array: Array, users: Sequence[nn.Operator | None]) -> bool:
    """Says whether a constant is a single number that may differ between two trainings of one architecture.

    Such a number is passed to its kernel, so that the same code serves both. Any other is written into the code, where
    LLVM can make use of it.
    """
    is_number = is_float(array.dtype) or (is_integer(array.dtype) and array.dtype.itemsize <= 4)
    if array.size != 1 or not users or not is_number:
        return False
    size = abs(float(array.item()))
    is_power_of_two = math.frexp(size)[0] == 0.5
    if not math.isfinite(size) or is_power_of_two or (size.is_integer() and size <= _LARGEST_PLAIN):
        return False
    if not is_float(array.dtype):
        return all(user in (nn.add, nn.sub, nn.mul) for user in users)
    others = [user for user in users if user not in (nn.add, nn.sub, nn.mul, nn.div)]
    is_round = size.is_integer() or array.dtype.type(float(f"{size:.2g}")) == array.dtype.type(size)
    if is_round:
        return not others
    return all(user in _SELDOM_TRAINED or isinstance(user, nn.Einsum | nn.Conv) for user in others)
