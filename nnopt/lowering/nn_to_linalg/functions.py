"""The private functions of a module while they are built: what their bodies are written with, and calls to them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from nnopt.core.dtypes import DType
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.target import Target
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.builder import Builder
from nnopt.lowering.emit.callees import APART, ApartAttr, Callee
from nnopt.lowering.emit.layouts import Layout
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg import nests
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.tensors import Tensor
from nnopt.schedule.loops import Loops
from nnopt.schedule.schedule import Schedule


@dataclass(frozen=True)
class Routine:
    """It describes a function that kernels call and share, which cannot fail and has no workspace."""

    body: Callable[..., None]
    """It is called with a `FunctionBuilder` and the tensors, and must be at the top of its module."""
    tensors: tuple[tuple[Layout, DType], ...]
    inputs: int
    """This many of the tensors are only read. They come first."""
    in_loop: bool

    @property
    def symbols(self) -> list[str]:
        return sorted(dims.symbols_of(*(dim for layout, _ in self.tensors for dim in (*layout.shape, *layout.strides))))

    def callee(self, name: str) -> Callee:
        return Callee(name, tuple(self.symbols), tuple(layout for layout, _ in self.tensors))

    def build(self, unit: Unit) -> Callee:
        """Adds its function to the unit."""
        function = FunctionBuilder(unit, self.symbols)
        function.builder.in_loop = self.in_loop
        arguments = [Tensor.argument(function.builder, layout, dtype) for layout, dtype in self.tensors]
        self.body(function, *arguments)
        name = unit.name_for(self.body.__name__)
        function.define(name, arguments[self.inputs :])
        return self.callee(name)


class Unit:
    """A unit holds the functions that go through the later phases together."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.functions: dict[str, FuncOp] = {}
        self.routines: dict[Routine, Callee] = {}

    def name_for(self, kind: str) -> str:
        """Gives the name of the next function."""
        return f"{kind}_{len(self.functions)}"

    def provide(self, routine: Routine) -> Callee:
        """Gives the function of a routine. It is called once for each distinct routine."""
        return routine.build(self)


class FunctionBuilder:
    def __init__(self, unit: Unit, symbols: Iterable[str]) -> None:
        """`symbols` are its names for the open dimensions that it takes, in their order."""
        self.symbols = list(symbols)
        self.unit, self.target = unit, unit.target
        self.builder = Builder(self.symbols, converts_halves=unit.target.converts_halves)

    def empty(self, shape: Sequence[Dim], dtype: DType) -> Tensor:
        return Tensor.empty(self.builder, shape, dtype)

    def generic(self, extents: Sequence[Dim], *, is_in_l1: bool = False) -> AbstractContextManager[Generic]:
        return nests.generic(self.builder, self.target, extents, is_in_l1=is_in_l1)

    def reduction(
        self,
        parallel: Sequence[Dim],
        reduced: Sequence[Dim],
        start: tuple[float, DType],
        step: Callable[[Generic, Number], Number],
        plan: Callable[[Generic, Loops], Schedule] | None = None,
        labels: attributes.Labels | None = None,
    ) -> AbstractContextManager[tuple[Generic, Number]]:
        return nests.reduction(self.builder, self.target, parallel, reduced, start, step, plan, labels)

    def define(self, name: str, outputs: Sequence[Tensor], labels: attributes.Labels | None = None) -> FuncOp:
        """Ends the body, and adds the function to the unit."""
        builder, results = self.builder, [output.read() for output in outputs]
        self.unit.functions[name] = attributes.make_function(name, builder.block, builder.labels, results, labels)
        return self.unit.functions[name]

    def start_call(self, sizes: Sequence[Dim], outputs: Sequence[Tensor]) -> Operation:
        """Writes a call that `finish_call` must still give its function and its inputs.

        `sizes` are what the function's symbols stand for here.
        """
        symbols, destinations = [self.builder.index(size) for size in sizes], [output.read() for output in outputs]
        call = self.builder.op("func.call", [*symbols, *destinations], [value.type for value in destinations])
        for output, value in zip(outputs, call.results):
            output.write(value)
        return call

    def finish_call(self, call: Operation, callee: Callee, inputs: Sequence[SSAValue]) -> None:
        count = len(callee.symbols)
        call.operands = [*call.operands[:count], *inputs, *call.operands[count:]]
        call.properties["callee"] = SymbolRefAttr(callee.name)
        if callee.name not in self.unit.functions:
            call.attributes[APART] = ApartAttr(callee)

    def routine(self, body: Callable[..., None], inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Calls `body(function, *inputs, *outputs)` as a function that is compiled once for tensors of these layouts.

        It has no workspace, so its scratch tensors are among its outputs. Where a size depends on a loop's counter,
        the body is written in place instead.
        """
        tensors, unit = [*inputs, *outputs], self.unit
        if not dims.symbols_of(*(dim for tensor in tensors for dim in tensor.shape)) <= set(self.symbols):
            body(self, *tensors)
            return
        types = tuple((tensor.layout.as_parameter(), tensor.dtype) for tensor in tensors)
        routine = Routine(body, types, len(inputs), self.builder.in_loop)
        if routine not in unit.routines:
            unit.routines[routine] = unit.provide(routine)
        values = [tensor.read() for tensor in inputs]
        call = self.start_call([dims.symbol(name) for name in routine.symbols], outputs)
        self.finish_call(call, unit.routines[routine], values)
