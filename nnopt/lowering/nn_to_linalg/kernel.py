"""A kernel while it is built: its arguments, and any element of its expressions inside a `linalg.generic`."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Protocol

from nnopt.core.dtypes import F32, Array, DType, is_half
from nnopt.core.errors import Error
from nnopt.core.program import Weight
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.dialects import nn
from nnopt.dialects.nn import Apply, Expr
from nnopt.dialects.nn.channels import StepNumber
from nnopt.lowering.emit.layouts import Layout
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg import scalars
from nnopt.lowering.nn_to_linalg.description import Description
from nnopt.lowering.nn_to_linalg.functions import FunctionBuilder, Unit
from nnopt.lowering.nn_to_linalg.generics import Generic, loop_symbols
from nnopt.lowering.nn_to_linalg.tensors import Access, Index, Tensor


class Packing(Hashable, Protocol):
    """A packing rearranges constant weights at compile time."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...

    def pack(self, array: Array) -> Weight: ...


@dataclass(frozen=True)
class Input:
    """This is one argument of a kernel: the parameter of its description with this number, as it is or packed."""

    operand: int
    packing: Packing | None


class KernelBuilder(FunctionBuilder):
    """This is the function of one `nn.kernel` while it is written.

    An algorithm asks it for any `element` of any expression of the kernel, and gets a number in the body of
    the `linalg.generic` at hand. What is `stored` is loaded; a view only changes the index; elementwise work is done
    on the spot, once for each element in a body. That is all there is to fusion. An operand becomes an argument when it
    is first read, either as it is or `packed`, so weights that are only read packed are never passed plain.
    """

    def __init__(self, description: Description, unit: Unit) -> None:
        super().__init__(unit, description.symbols)
        values, count = description.expressions(), len(description.parameters)
        self.parameters = dict(zip(values, description.parameters))
        self.results = [values[number] for number in description.results]
        self.constants = {x for x, parameter in self.parameters.items() if parameter.is_constant}
        self.nodes = {x: node.source for x, node in zip(values[count:], description.nodes)}
        """This maps each op that checks an index to the position of its source node among those of the call."""
        self.inputs: list[Input] = []
        self.stored: dict[Expr, Tensor] = {}
        """These values are in memory."""
        self.positions: dict[Expr, Dim] = {}
        """In a scan, this gives the step's number, and the row that a gather reads if that needs no check."""
        self._numbers = dict(zip(values, range(count)))
        self._packed: dict[tuple[Expr, Packing], Tensor] = {}
        results = zip(description.layouts, self.results, strict=True)
        self.outputs = [Tensor.argument(self.builder, layout, result.dtype) for layout, result in results]

    def packed(self, argument: Expr, packing: Packing) -> Tensor:
        if (argument, packing) not in self._packed:
            self._packed[argument, packing] = self._input(argument, Layout.dense(packing.shape), packing.dtype, packing)
        return self._packed[argument, packing]

    def _input(self, argument: Expr, layout: Layout, dtype: DType, packing: Packing | None) -> Tensor:
        tensor = Tensor.argument(self.builder, layout, dtype, position=len(self.symbols) + len(self.inputs))
        self.inputs.append(Input(self._numbers[argument], packing))
        return tensor

    def is_stored(self, expr: Expr) -> bool:
        return expr in self.stored or expr in self.parameters

    def is_view(self, expr: Expr) -> bool:
        """Says whether reading it costs no more than a load."""
        while not self.is_stored(expr) and isinstance(expr.operator, nn.VIEWS):
            expr = expr.operands[0]
        return self.is_stored(expr) or not expr.operands

    def is_widened_view(self, expr: Expr) -> bool:
        return isinstance(expr.operator, nn.Cast) and is_half(expr.operands[0].dtype) and self.is_view(expr.operands[0])

    def keep(self, expr: Expr, *, dense: bool = False) -> None:
        """Computes a value into memory, unless reading it is only a load already.

        With `dense`, a view is also copied if its elements do not lie in order.
        """
        index = loop_symbols(expr.shape)
        access = self.access(expr, index) if dense else None
        if not self.is_view(expr) or (access and access.address != Layout.dense(expr.shape).address(index)):
            tensor = self.empty(expr.shape, expr.dtype)
            with self.generic(expr.shape) as g:
                g.store(tensor[g.index], self.element(g, expr, g.index))
            self.stored[expr] = tensor

    def constant_behind(self, expr: Expr) -> Expr | None:
        """Gives the constant argument that `expr` is or is widened from, if there is one."""
        is_widened = isinstance(expr.operator, nn.Cast) and expr.operands[0].dtype.itemsize == 2
        narrow = expr.operands[0] if is_widened and expr.dtype == F32 else expr
        return narrow if narrow in self.constants else None

    def access(self, expr: Expr, index: Index) -> Access | None:
        """Gives the place of an element, or None if it is not in memory."""
        while not self.is_stored(expr):
            if not isinstance(expr, Apply) or not isinstance(expr.operator, nn.VIEWS):
                return None
            index = nn.operand_index(expr, 0, index)
            expr = expr.operands[0]
        if expr not in self.stored:
            self.stored[expr] = self._input(expr, self.parameters[expr].layout, expr.dtype, None)
        return self.stored[expr][index]

    def element(self, g: Generic, expr: Expr, index: Index) -> Number:
        key = (expr, tuple(index))
        if key not in g.memo:
            g.memo[key] = self._compute(g, expr, index)
        return g.memo[key]

    def _compute(self, g: Generic, expr: Expr, index: Index) -> Number:
        if self.is_stored(expr):
            access = self.access(expr, index)
            assert access is not None
            return g.load(access)
        assert isinstance(expr, Apply)
        match expr.operator:
            case nn.Constant(weights):
                return scalars.literal(self.builder, weights.array.flat[0], expr.dtype)
            case nn.Iota():
                return g.integer(index[0])
            case nn.DimValue(dim):
                return scalars.compute(nn.Cast(expr.dtype), [g.integer(dim)], nn.iota(1).dtype, expr.dtype)
            case nn.Einsum() as einsum:  # Only an outer product in a scan comes here, since any other is stored.
                *inputs, output = einsum.terms
                at = dict(zip(output, index))
                a, b = (self.element(g, x, [at[letter] for letter in term]) for x, term in zip(expr.operands, inputs))
                return a * b
            case StepNumber():
                return g.integer(self.positions[expr])
            case nn.Gather(axis) if expr in self.positions:
                return self.element(g, expr.operands[0], [*index[:axis], self.positions[expr], *index[axis:]])
            case nn.Gather(axis):
                data, indices = expr.operands
                end = axis + indices.rank
                chosen = self.element(g, indices, index[axis:end])
                position = g.checked(chosen, indices.dtype, data.shape[axis], self.nodes[expr])
                if data.shape[axis] == 0:
                    return scalars.literal(self.builder, 0, expr.dtype)
                return self.element(g, data, [*index[:axis], position, *index[end:]])
        operands = [self.element(g, x, nn.operand_index(expr, i, index)) for i, x in enumerate(expr.operands)]
        if isinstance(expr.operator, nn.VIEWS):
            return operands[0]
        if not isinstance(expr.operator, nn.Elementwise):
            raise Error(f"nn.{expr.operator.name} has neither an expansion nor loops of its own")
        return scalars.compute(expr.operator, operands, expr.operands[-1].dtype, expr.dtype)
