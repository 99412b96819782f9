"""What is known of a module and of one of its functions while they are written as LLVM IR."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

from xdsl.dialects.builtin import IndexType, MemRefType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.target import Target
from nnopt.lowering.affine_to_llvm.code import Code
from nnopt.lowering.affine_to_llvm.instructions import type_text
from nnopt.lowering.affine_to_llvm.lanes import LaneSymbols
from nnopt.lowering.affine_to_llvm.vectors import Typed
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.builder import is_tile
from nnopt.lowering.emit.callees import Callees
from nnopt.lowering.emit.indices import Indices, Range, counter
from nnopt.lowering.emit.memrefs import Memrefs

CONTEXT = (("ptr", "%team"), ("ptr", "%failure"), ("i64", "%earlier"))
"""Every function takes the team of threads, the place for a failure, and the count of failures before its own."""


@dataclass
class Translation:
    """It collects the text of one LLVM module."""

    target: Target
    definitions: list[str] = field(default_factory=list)
    declarations: dict[str, None] = field(default_factory=dict)
    callees: Callees = field(default_factory=Callees)
    """These are the functions that the module defines."""

    def text(self) -> str:
        return "\n\n".join([*self.definitions, "\n".join(self.declarations)]) + "\n"


class Frame(ABC):
    """It knows which LLVM variable or expression stands for each value of one function."""

    def __init__(self, translation: Translation, function: FuncOp) -> None:
        self.translation, self.function = translation, function
        self.code = self._new_code()
        self.indices = Indices(function)
        self.memrefs = Memrefs(function, self.indices)
        self.values: dict[SSAValue, str] = {argument: f"%a{argument.index}" for argument in function.args}
        """This holds the text of each scalar and vector, and the pointer of each memref that is no view."""
        self.tiles: dict[SSAValue, list[Typed]] = {}
        """This holds the registers of each tile."""
        self.lanes = LaneSymbols()
        self.thread = "0"
        """This is the number of the thread that runs the code at hand, which is "0" outside parallel loops."""
        symbols = attributes.symbols_of(function)
        for argument, name in symbols.items():
            self.code.bind(name, self.values[argument])
        self.parameters = [*CONTEXT, *(("i64" if x in symbols else "ptr", self.values[x]) for x in function.args)]

    def _new_code(self) -> Code:
        return Code(self.translation.declarations)

    @abstractmethod
    def walk_block(self, block: Block) -> list[Typed]:
        """Writes the ops of a block, and gives the variables that hold its terminator's operands."""

    @abstractmethod
    def end_step(self) -> None:
        """Writes whatever must come at the end of a loop's body."""

    def value(self, value: SSAValue) -> str:
        if isinstance(value.type, MemRefType):
            root, offset, _ = self.memrefs[value]
            return self.code.address(self.values[root], offset)
        return self.code.index(self.indices[value]) if isinstance(value.type, IndexType) else self.values[value]

    def registers(self, values: Sequence[SSAValue]) -> list[Typed]:
        """Gives the variables that hold these values. A tile has several, and anything else has one."""
        held = (self.tiles[x] if is_tile(x) else [Typed(type_text(x.type), self.value(x))] for x in values)
        return list(chain(*held))

    def hold(self, values: Sequence[SSAValue], likes: Sequence[SSAValue], variables: Iterable[str]) -> None:
        """Deals the variables out to the values. Each takes as many as its counterpart among `likes` has."""
        rest = iter(variables)
        for value, like in zip(values, likes, strict=True):
            if is_tile(value):
                self.tiles[value] = [Typed(register.type, next(rest)) for register in self.tiles[like]]
            else:
                self.values[value] = next(rest)

    def symbol(self, text: str, steps: Range | None = None) -> Dim:
        """Makes a symbol for an index that is held in a variable: a loop's counter, or an index from data."""
        label = self.code.fresh("n")
        symbol = dims.local(label) if steps is None else counter(label, steps.start, steps.stop)
        (name,) = symbol.symbols
        self.code.bind(name, text)
        return symbol if steps is None else steps.value_at(symbol)


def listed(parameters: Sequence[tuple[str, str]]) -> str:
    return ", ".join(map(" ".join, parameters))
