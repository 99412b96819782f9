"""What the parser gives: functions of ops, whose attributes have the names of the generic form."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nnopt.core.dtypes import DType


class Declared(NamedTuple):
    """A type as the text gives it. An open size is None, and so is the dtype of all that nnopt cannot compute with."""

    shape: tuple[int | None, ...]
    dtype: DType | None
    spelling: str


class Opaque(NamedTuple):
    """An attribute that means nothing to nnopt, such as a sharding."""

    spelling: str


@dataclass(eq=False, slots=True)
class Value:
    type: Declared
    owner: Op | None = None
    """The op that gives it, or None for the argument of a block."""
    location: str = ""
    """The debug location of an argument: a name, or the alias of one."""


@dataclass(eq=False, slots=True)
class Op:
    name: str
    line: int
    operands: list[Value] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    regions: list[Block] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    location: str = ""

    @property
    def place(self) -> str:
        return f"line {self.line}"

    def walk(self) -> Iterator[Op]:
        """This op, and all those inside it."""
        yield self
        for region in self.regions:
            for op in region.ops:
                yield from op.walk()


@dataclass(eq=False, slots=True)
class Block:
    """The one block of a region. Its terminator is no op, but the list of its results."""

    arguments: list[Value]
    ops: list[Op] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)


@dataclass(eq=False)
class Function:
    name: str
    body: Block
    is_public: bool
    result_attributes: list[Any]


@dataclass(eq=False)
class Module:
    functions: dict[str, Function] = field(default_factory=dict)
    aliases: dict[str, Any] = field(default_factory=dict)
    """The attributes that have names of their own, such as `#loc3`. A location is given as its name, if it has one."""

    def name_at(self, location: str) -> str:
        name = self.aliases.get(location) if location.startswith("#") else location
        return name if isinstance(name, str) else ""
