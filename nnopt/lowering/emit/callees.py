"""What a caller must know of the function that it calls, which lets the two be compiled apart."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Data, SSAValue

from nnopt.core.program import Failure
from nnopt.core.shapes.dims import Dim
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.layouts import Layout

APART = "nn.apart"
"""A call has this attribute if its function is not in the module. Such IR is never printed."""


@dataclass(frozen=True)
class Callee:
    name: str
    symbols: tuple[str, ...]
    """These are its own names for the open dimensions that it takes first."""
    layouts: tuple[Layout, ...]
    """It takes a tensor of each of these layouts next. The offset 1 stands for any, and so for a strided type."""
    kind: str = ""
    cost: tuple[Dim, ...] = (0, 0)
    """These are the operations and the bytes that a profile shows for it."""
    scratch: tuple[Dim, ...] = ()
    """If it takes a workspace, these are its bytes on one thread and what each further thread adds."""
    failures: tuple[Failure, ...] = ()

    @staticmethod
    def of(function: FuncOp, failures: tuple[Failure, ...] = ()) -> Callee:
        symbols = tuple(attributes.symbols_of(function).values())
        layouts, scratch = [], None
        for argument, labels in attributes.arguments_of(function)[len(symbols) :]:
            if attributes.ARENA in labels:
                scratch = attributes.dims_in(labels, attributes.ARENA)
                continue
            layout = attributes.layout_of(argument, labels)
            layouts.append(replace(layout, offset=1) if attributes.STRIDES in labels else layout)
        kind = attributes.text_in(function.attributes, attributes.KIND) or ""
        cost = attributes.dims_in(function.attributes, attributes.COST) or (0, 0)
        return Callee(function.sym_name.data, symbols, tuple(layouts), kind, cost, scratch or (), failures)

    def sizes_at(self, call: CallOp, indices: Mapping[SSAValue, Dim]) -> dict[str, Dim]:
        """Gives what each of its symbols stands for in the caller, at this call."""
        return {name: indices[operand] for name, operand in zip(self.symbols, call.operands)}


class ApartAttr(Data[Callee]):
    name = APART

    @classmethod
    def parse_parameter(cls, parser: object) -> Callee:
        raise NotImplementedError

    def print_parameter(self, printer: object) -> None:
        raise NotImplementedError


class Callees(dict[str, Callee]):
    """It holds the functions that a pass has met so far, by name."""

    def add(self, function: FuncOp, failures: tuple[Failure, ...] = ()) -> None:
        if function.sym_name.data != attributes.ENTRY:
            self[function.sym_name.data] = Callee.of(function, failures)

    def of(self, call: CallOp) -> Callee:
        apart = call.attributes.get(APART)
        return apart.data if isinstance(apart, ApartAttr) else self[call.callee.root_reference.data]
