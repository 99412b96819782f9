"""The text of one LLVM function while it is written: nested blocks of instructions, and index arithmetic."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from nnopt.core.program import TOO_LARGE
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Atom, Dim, Monomial

_FREE_SCALES = ("1", "2", "4", "8")
"""An address can scale a counter by these factors, so that their multiples need no variable of their own."""


@dataclass
class Level:
    """This is one open block: its lines so far, and the values that it has already computed."""

    lines: list[str] = field(default_factory=list)
    known: dict[Hashable, str] = field(default_factory=dict)
    counter: str = ""
    multiples: dict[str, str] = field(default_factory=dict)
    """In an innermost loop, this maps each stride to a variable that holds the loop's counter times that stride."""


class Code:
    """Each part of an index or an address is computed once, in the outermost loop that has its variables."""

    def __init__(self, declarations: dict[str, None], numbers: Iterator[int] | None = None) -> None:
        """Functions that share `numbers` never use one fresh name for two things."""
        self.declarations = declarations
        self.stack: list[str] = []
        """These are the lines that allocate on the stack, which must come first in the function."""
        self._levels = [Level()]
        self._symbols: dict[str, tuple[str, int]] = {}
        self._homes: dict[str, int] = {}
        self.numbers = numbers or itertools.count()

    def fresh(self, prefix: str = "%v") -> str:
        return f"{prefix}{next(self.numbers)}"

    def do(self, *lines: str) -> None:
        self._levels[-1].lines += lines

    def let(self, instruction: str, depth: int = -1) -> str:
        name = self.fresh()
        self._levels[depth].lines.append(f"{name} = {instruction}")
        return name

    def call(self, result: str, function: str, *arguments: tuple[str, str], flags: str = "", depth: int = -1) -> str:
        """Declares and calls a function of another module. Each argument is a type and a value."""
        self.declarations[f"declare {result} @{function}({', '.join(type for type, _ in arguments)})"] = None
        instruction = f"call {flags}{result} @{function}({', '.join(map(' '.join, arguments))})"
        if result != "void":
            return self.let(instruction, depth)
        self.do(instruction)
        return ""

    @contextmanager
    def nested(self, counter: str = "") -> Iterator[Level]:
        """Opens a block, whose lines the caller puts in place afterwards so that outer blocks can grow meanwhile.

        Multiples of `counter` are not computed but listed, for the caller to step along with it.
        """
        self._levels.append(Level(counter=counter))
        yield self._levels[-1]
        self._levels.pop()
        self._symbols = {name: bound for name, bound in self._symbols.items() if bound[1] < len(self._levels)}

    def finish(self, header: str) -> str:
        lines = [*self.stack, *self._levels[0].lines]
        return "\n".join([f"{header} {{", *(line if line.endswith(":") else f"  {line}" for line in lines), "}"])

    def bind(self, name: str, value: str) -> None:
        self._symbols[name] = value, len(self._levels) - 1

    def settle(self, pointer: str) -> None:
        """Notes that a pointer was defined at this level, so that no address from it is computed further out."""
        self._homes[pointer] = len(self._levels) - 1

    @property
    def symbols(self) -> dict[str, str]:
        """Gives the variable of each symbol that is in scope."""
        return {name: value for name, (value, _) in self._symbols.items()}

    def _depth(self, names: frozenset[str]) -> int:
        deepest = 0
        for name in names:
            deepest = max(deepest, self._symbols[name][1])
        return deepest

    def _once(self, instruction: str, depth: int) -> str:
        known = self._levels[depth].known
        if instruction not in known:
            known[instruction] = self.let(instruction, depth)
        return known[instruction]

    def _arithmetic(self, name: str, a: str, b: str, depth: int) -> str:
        return self._once(f"{name} i64 {a}, {b}", depth)

    def _terms(self, dim: Dim) -> list[tuple[int, str]]:
        """Gives the depth and the value of each term but the constant one, outermost first."""
        terms = [self._term(monomial, factor) for monomial, factor in sorted(dims.terms_of(dim).items()) if monomial]
        return sorted(terms, key=lambda term: term[0])

    def _term(self, monomial: Monomial, factor: int) -> tuple[int, str]:
        value, depth = str(factor), 0
        for atom in sorted(monomial, key=lambda atom: self._depth(atom.symbols)):
            outer, depth, own = depth, self._depth(atom.symbols), self._atom(atom)
            if own == self._levels[depth].counter and outer < depth and value not in _FREE_SCALES:
                value = self._levels[depth].multiples.setdefault(value, self.fresh())
            else:
                value = own if value == "1" else self._arithmetic("mul", own, value, depth)
        return depth, value

    def index(self, dim: Dim) -> str:
        value = str(dims.terms_of(dim).get((), 0))
        for depth, term in self._terms(dim):
            value = term if value == "0" else self._arithmetic("add", term, value, depth)
        return value

    def address(self, pointer: str, offset: Dim) -> str:
        """Adds an offset in bytes to a pointer. Its constant part is added last, where an instruction can hold it."""
        home = self._homes.get(pointer, 0)
        for depth, term in self._terms(offset):
            pointer = self._once(f"getelementptr i8, ptr {pointer}, i64 {term}", max(depth, home))
        constant = dims.terms_of(offset).get((), 0)
        return self.let(f"getelementptr i8, ptr {pointer}, i64 {constant}") if constant else pointer

    def _atom(self, atom: Atom) -> str:
        if atom.kind == "symbol":
            return self._symbols[atom.name][0]
        depth = self._depth(atom.symbols)
        known = self._levels[depth].known
        if atom not in known:
            if atom.kind == "floordiv":
                known[atom] = self._divide(*atom.args, depth=depth)
            else:
                known[atom] = self._extreme(atom, depth)
        return known[atom]

    def _extreme(self, atom: Atom, depth: int) -> str:
        value, *others = map(self.index, atom.args)
        for other in others:
            value = self.call("i64", f"llvm.s{atom.kind}.i64", ("i64", value), ("i64", other), depth=depth)
        return value

    def _divide(self, a: Dim, b: Dim, *, depth: int) -> str:
        """Divides and rounds down. The divisor is a size, which can be 0 only where the quotient is not used."""
        top, bottom = self.index(a), self.index(dims.maximum(b, 1))
        if isinstance(b, int) and b & (b - 1) == 0:
            return self.let(f"ashr i64 {top}, {b.bit_length() - 1}", depth)
        if dims.bounds(a)[0] >= 0:
            return self.let(f"udiv i64 {top}, {bottom}", depth)
        sign = self.let(f"ashr i64 {top}, 63", depth)  # For a negative a, floor(a / b) is ~(~a / b).
        quotient = self.let(f"udiv i64 {self.let(f'xor i64 {top}, {sign}', depth)}, {bottom}", depth)
        return self.let(f"xor i64 {quotient}, {sign}", depth)


class CheckedCode(Code):
    """This code notes any overflow in `%failure`, for functions whose sizes come from a caller or from data."""

    def _arithmetic(self, name: str, a: str, b: str, depth: int) -> str:
        level = self._levels[depth]
        if (name, a, b) not in level.known:
            pair = self.call("{i64, i1}", f"llvm.s{name}.with.overflow.i64", ("i64", a), ("i64", b), depth=depth)
            value, is_lost = (self.let(f"extractvalue {{i64, i1}} {pair}, {part}", depth) for part in (0, 1))
            before = self.let("load i64, ptr %failure", depth)
            after = self.let(f"select i1 {is_lost}, i64 {TOO_LARGE}, i64 {before}", depth)
            level.lines.append(f"store i64 {after}, ptr %failure")
            level.known[name, a, b] = value
        return level.known[name, a, b]
