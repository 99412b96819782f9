"""The private functions of a module while they are built: what their bodies are written with, and calls to them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from nnopt.core.dtypes import DType
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.target import Target
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.builder import Builder
from nnopt.lowering.emit.layouts import Layout
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg import generics
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.tensors import Tensor
from nnopt.schedule.loops import Loops
from nnopt.schedule.schedule import Schedule


@dataclass
class Unit:
    """What all the functions of a module share."""

    target: Target
    functions: list[FuncOp] = field(default_factory=list)
    routines: dict[Hashable, FuncOp] = field(default_factory=dict)


def _symbols_in(layouts: Iterable[Layout]) -> frozenset[str]:
    return dims.symbols_of(*(dim for layout in layouts for dim in (*layout.shape, *layout.strides)))


class FunctionBuilder:
    def __init__(self, unit: Unit, symbols: Iterable[str]) -> None:
        """`symbols` are its names for the open dimensions that it takes, in their order."""
        self.symbols = list(symbols)
        self.unit, self.target = unit, unit.target
        self.builder = Builder(self.symbols, converts_halves=unit.target.converts_halves)

    def empty(self, shape: Sequence[Dim], dtype: DType) -> Tensor:
        return Tensor.empty(self.builder, shape, dtype)

    def generic(self, extents: Sequence[Dim]) -> AbstractContextManager[Generic]:
        return generics.generic(self.builder, self.target, extents)

    def reduction(
        self,
        parallel: Sequence[Dim],
        reduced: Sequence[Dim],
        start: tuple[float, DType],
        step: Callable[[Generic, Number], Number],
        plan: Callable[[Generic, Loops], Schedule] | None = None,
        labels: attributes.Labels | None = None,
    ) -> AbstractContextManager[tuple[Generic, Number]]:
        return generics.reduction(self.builder, self.target, parallel, reduced, start, step, plan, labels)

    def define(self, name: str, outputs: Sequence[Tensor], labels: attributes.Labels | None = None) -> FuncOp:
        """Ends the body, and adds the function to the unit."""
        builder, results = self.builder, [output.read() for output in outputs]
        self.unit.functions.append(attributes.make_function(name, builder.block, builder.labels, results, labels))
        return self.unit.functions[-1]

    def invoke(
        self, callee: FuncOp, sizes: Sequence[Dim], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> Operation:
        """`sizes` are what the callee's symbols stand for here."""
        symbols = [self.builder.index(size) for size in sizes]
        destinations = [output.read() for output in outputs]
        operands = [*symbols, *(tensor.read() for tensor in inputs), *destinations]
        types = [value.type for value in destinations]
        call = self.builder.op("func.call", operands, types, {"callee": SymbolRefAttr(callee.sym_name)})
        for output, value in zip(outputs, call.results):
            output.write(value)
        return call

    def routine(self, body: Callable[..., None], inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Calls `body(function, *inputs, *outputs)` as a function that is compiled once for tensors of these layouts.

        It has no workspace, so its scratch tensors are among its outputs. Where a size depends on a loop's counter,
        the body is written in place instead.
        """
        tensors, unit = [*inputs, *outputs], self.unit
        if not dims.symbols_of(*(dim for tensor in tensors for dim in tensor.shape)) <= set(self.symbols):
            body(self, *tensors)
            return
        types = [(tensor.layout.as_parameter(), tensor.dtype) for tensor in tensors]
        symbols = sorted(_symbols_in(layout for layout, _ in types))
        if (key := (body, self.builder.in_loop, *types)) not in unit.routines:
            callee = FunctionBuilder(unit, symbols)
            callee.builder.in_loop = self.builder.in_loop
            arguments = [Tensor.argument(callee.builder, *type) for type in types]
            body(callee, *arguments)
            unit.routines[key] = callee.define(f"{body.__name__}_{len(unit.functions)}", arguments[len(inputs) :])
        self.invoke(unit.routines[key], [dims.symbol(name) for name in symbols], inputs, outputs)
