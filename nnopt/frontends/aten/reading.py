"""Imports a traced program as a module: its ports, their open sizes, and the guards on those."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import sympy
import torch
from xdsl.dialects.builtin import ModuleOp

from nnopt.core.dtypes import BOOL, F64, I64, Array
from nnopt.core.errors import Unsupported
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import Guard, collecting_guards, require_at_least, require_equal
from nnopt.core.shapes.ports import Port
from nnopt.core.shapes.signature import NeedsExample, Signature
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.aten.program import TracedProgram
from nnopt.frontends.aten.registry import Complex, as_tensor
from nnopt.frontends.aten.symbols import size_from
from nnopt.frontends.aten.tensors import Boundary, dtype_of, example_of, formula_of, require_plain
from nnopt.frontends.aten.walker import Walker, constant_of, refuse_unknown_ops
from nnopt.frontends.common import sizes
from nnopt.frontends.common.known import Known
from nnopt.frontends.common.request import Request


def import_program(program: TracedProgram, request: Request) -> ModuleOp:
    module = _Reader(program).read(request.shapes, request.example)
    if request.outputs is not None:
        nn.keep_outputs(nn.entry_of(module), request.outputs)
    return module


class _Reader:
    def __init__(self, program: TracedProgram) -> None:
        self.graph, self.outputs, self.ranges = program.graph, program.outputs, program.ranges
        self._placeholders = list(zip(self.graph.graph.find_nodes(op="placeholder"), program.inputs, strict=True))

    def read(self, shapes: Mapping[str, Sequence[int]], example: Mapping[str, Array] | None) -> ModuleOp:
        """Import the graph, with the inputs in `shapes` pinned, as a module that admits the `example`.

        Where an op needs a number for an open size, or an input's value, the import starts again with that one fixed.
        Without an example, a size that had to be fixed makes it raise NeedsExample.
        """
        refuse_unknown_ops(self.graph)
        traced = {x.name: (node.meta["val"], x) for node, x in self._placeholders if isinstance(x, Boundary)}
        layout = _Layout({name: _sizes_of(*pair) for name, pair in traced.items()})
        declared = Signature(
            tuple(Port(name, _dtype(traced[name][0]), shape) for name, shape in layout.shapes.items()), ()
        )
        declared.check_names(shapes)
        pinned = dict(requested := declared.sizes_in(shapes))
        given = (
            layout.examples if example is None else declared.sizes_in({name: x.shape for name, x in example.items()})
        )
        fixing: set[str] = set()
        needed: set[str] = set()
        while True:
            with collecting_guards() as guards, sizes.attempting(sizes.Attempt(given | pinned)):
                try:
                    module = self._attempt(declared, layout, pinned, example, fixing, guards)
                    break
                except sizes.Pin as pin:
                    if example is None and pin.inputs:
                        raise Unsupported(f"the value of {min(pin.inputs)} decides the graph") from None
                    pinned |= {name: given[name] for name in pin.symbols}
                    fixing |= pin.inputs
                    needed |= pin.symbols
        if needed and example is None:
            raise _needs_example(min(needed), declared.inputs, requested, module)
        return module

    def _attempt(
        self,
        declared: Signature,
        layout: _Layout,
        pinned: Mapping[str, int],
        example: Mapping[str, Array] | None,
        fixing: set[str],
        guards: Mapping[Guard, None],
    ) -> ModuleOp:
        ports = {port.name: nn.Placeholder(port.type.bound(pinned)) for port in declared.inputs}
        known = Known({x: name for name, x in ports.items()}, example, fixing)
        walker = Walker(known, {symbol: dims.substitute(dim, pinned) for symbol, dim in layout.symbols.items()})
        arguments = [_argument(node.meta.get("val"), given, ports, walker) for node, given in self._placeholders]
        self._assume_traced_sizes(walker, ports)
        results = zip(self.outputs, walker.graph(self.graph, arguments), strict=True)
        outputs = [(each.name, _result(value, each.order)) for each, value in results if each is not None]
        return known.module_giving(outputs, guards)

    def _assume_traced_sizes(self, walker: Walker, ports: Mapping[str, Expr]) -> None:
        """Require the sizes that the graph was traced for.

        A lower bound of 2 is not required: PyTorch gives it to every open size, but lets a call give less.
        """
        for node, given in self._placeholders:
            if not isinstance(given, Boundary):
                continue
            for size, own in zip(_sizes_of(node.meta["val"], given), ports[given.name].shape):
                require_equal(walker.symbols.size(size), own, "the program was traced for a size of {0}, not {1}")
        for formula, bounds in self.ranges.items():
            if isinstance(size := walker.symbols.values.get(formula), int | dims.Symbolic):
                if bounds.lower > 2:
                    require_at_least(size, int(bounds.lower), "a size of {0} is below the program's least, {1}")
                if bounds.upper.is_Integer:
                    require_at_least(int(bounds.upper), size, "a size of {1} is above the program's most, {0}")


def _needs_example(symbol: str, inputs: Sequence[Port], pinned: Mapping[str, int], one: ModuleOp) -> NeedsExample:
    """The module for `one` size gives the outputs' dtypes and ranks, and says nothing of their sizes for another."""
    error = NeedsExample(f"it needs the size of {symbol}; pin the shapes, or compile the model and call it")
    outputs = [
        replace(port, shape=tuple(dims.symbol(f"{port.name}_{axis}") for axis in range(len(port.shape))))
        for port in nn.signature_of(nn.entry_of(one)).outputs
    ]
    error.declared = Signature(tuple(replace(x, shape=x.type.bound(pinned).shape) for x in inputs), tuple(outputs))
    return error


def _sizes_of(traced: Any, boundary: Boundary) -> list[Any]:
    """The traced sizes of an input, in the order of the model's array. A number has none, unless it is a size."""
    if not isinstance(traced, torch.Tensor):
        return [traced, 0] if boundary.is_size else []
    require_plain(traced)
    shape = [traced.shape[axis] for axis in boundary.order or range(traced.ndim)]
    return [*shape, 2] if traced.is_complex() else shape


def _dtype(traced: Any) -> Any:
    if isinstance(traced, torch.Tensor):
        return dtype_of(traced.dtype)
    if isinstance(traced, bool | torch.SymBool):
        return BOOL
    return F64 if isinstance(traced, float | torch.SymFloat) else I64


class _Layout:
    """Names the open sizes of the inputs. Each of PyTorch's symbols is one of those, or follows from one."""

    def __init__(self, traced: Mapping[str, list[Any]]) -> None:
        self.symbols: dict[Any, Dim] = {}
        self.examples: dict[str, int] = {}
        named: dict[Any, Dim] = {}
        places = [(f"{name}_{axis}", size) for name, shape in traced.items() for axis, size in enumerate(shape)]
        for name, size in sorted(places, key=lambda place: not formula_of(place[1]).is_Symbol):
            formula = formula_of(size)
            if not formula.free_symbols or formula in named:
                continue
            if (derived := size_from(formula, self.symbols)) is not None:
                named[formula] = derived
            else:
                named[formula], self.examples[name] = dims.symbol(name), example_of(size)
                if len(unknown := formula.free_symbols - self.symbols.keys()) == 1:
                    self._solve(formula, unknown.pop(), named[formula])
        self.shapes = {
            name: tuple(named.get(formula_of(n), example_of(n)) for n in shape) for name, shape in traced.items()
        }

    def _solve(self, formula: Any, symbol: Any, size: Dim) -> None:
        """Give `symbol` its value from `formula == size`, if the formula is a whole multiple of it plus a constant."""
        offset, factor = formula.subs(symbol, 0), sympy.diff(formula, symbol)
        if offset.is_Integer and factor.is_Integer and factor > 0:
            self.symbols[symbol] = (size - int(offset)) // int(factor)


def _argument(traced: Any, given: Any, ports: Mapping[str, Expr], walker: Walker) -> Any:
    if not isinstance(given, Boundary):
        return None if given is None else constant_of(given, traced.dtype)
    x = ports[given.name]
    if not isinstance(traced, torch.Tensor):
        walker.symbols.bind(traced, x)  # one that is a size has its value already
        return None
    back = nn.inverse(given.order or range(traced.ndim))
    if traced.is_complex():
        return Complex(*(nn.transposed(part, back) for part in Complex.of(x)))
    return nn.transposed(x, back)


def _result(value: Any, order: Sequence[int] | None) -> Expr:
    if isinstance(value, Complex):
        return Complex(*(_result(part, order) for part in value)).pairs
    if isinstance(value, Expr):
        return nn.transposed(value, order) if order else value
    return as_tensor(value, _dtype(value))
