"""Dimensions: integers, or integer expressions over named symbols.

An expression is a polynomial in canonical form, so equal spellings compare equal. Its atoms are symbols and the
three things that a polynomial cannot say: floor division, minimum and maximum. `a % b` is `a - b * (a // b)`, which
lets an index that was split into digits cancel when it is put together again. Arithmetic gives a plain `int`
whenever the result is constant.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import TypeAlias, overload

from nnopt.core.errors import ShapeError

Monomial: TypeAlias = "tuple[Atom, ...]"

FUNCTIONS = ("floordiv", "min", "max")
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class Atom(str):
    """A factor of a term. It is its own spelling, so atoms hash and sort at the speed of strings."""

    kind: str  # "symbol", or one of FUNCTIONS
    name: str
    args: tuple[Dim, ...]
    low: float
    high: float
    symbols: frozenset[str]
    locals: frozenset[str] = frozenset()
    """Those of its symbols that are no open dimensions, but indices inside a lowered function."""
    is_from_data: bool = False
    """Whether one of those has been read from a tensor."""
    parts: int = 0
    """How intricate it is, as `parts_in` counts: its functions, and the multiplications in their arguments."""


class Symbolic:
    """A dimension that is not constant. Make one with `symbol` and arithmetic."""

    __slots__ = ("_hash", "_symbols", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash: int | None = None
        self._symbols: frozenset[str] | None = None

    @property
    def symbols(self) -> frozenset[str]:
        if self._symbols is None:
            self._symbols = frozenset().union(*(atom.symbols for monomial in self.terms for atom in monomial))
        return self._symbols

    @property
    def atom(self) -> Atom | None:
        """The atom that this is, if it is nothing more."""
        if len(self.terms) == 1:
            ((monomial, factor),) = self.terms.items()
            if factor == 1 and len(monomial) == 1:
                return monomial[0]
        return None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __reduce__(self) -> tuple[Callable[[object], Dim], tuple[object]]:
        return from_data, (to_data(self),)

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, (int, Symbolic)):
            return NotImplemented
        if not other:
            return self
        terms = self.terms.copy()
        for monomial, factor in terms_of(other).items():
            if total := terms.get(monomial, 0) + factor:
                terms[monomial] = total
            else:
                del terms[monomial]
        return from_terms(terms)

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            if other == 1:
                return self
            return Symbolic({monomial: factor * other for monomial, factor in self.terms.items()}) if other else 0
        if not isinstance(other, Symbolic):
            return NotImplemented
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return from_terms({monomial: factor for monomial, factor in terms.items() if factor})

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + other * -1

    def __rsub__(self, other: Dim) -> Dim:
        return self * -1 + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - other * (self // other)

    def __rmod__(self, other: Dim) -> Dim:
        return other - self * (other // self)

    def __repr__(self) -> str:
        text = ""
        for monomial, factor in sorted(self.terms.items(), key=lambda term: (term[1] < 0, not term[0], term[0])):
            factors = [*monomial] if abs(factor) == 1 and monomial else [str(abs(factor)), *monomial]
            sign = (" - " if factor < 0 else " + ") if text else "-" * (factor < 0)
            text += sign + " * ".join(factors)
        return text


Dim: TypeAlias = int | Symbolic
Shape: TypeAlias = tuple[Dim, ...]


def terms_of(dim: Dim) -> dict[Monomial, int]:
    if isinstance(dim, Symbolic):
        return dim.terms
    return {(): dim} if dim else {}


def from_terms(terms: dict[Monomial, int]) -> Dim:
    if len(terms) > 1 or (terms and () not in terms):
        return Symbolic(terms)
    return terms.get((), 0)


@lru_cache(maxsize=4096)
def symbol(name: str, least: float = 0, most: float = math.inf) -> Symbolic:
    """An open dimension, which may be 0."""
    return Symbolic({(_named(name, least, most),): 1})


@lru_cache(maxsize=4096)
def local(label: str, least: float = 0, most: float = math.inf, *, from_data: bool = False) -> Symbolic:
    """An index inside a lowered function, such as a loop's counter. Its name is one that no dimension can have."""
    atom = _named(f"%{'data.' if from_data else ''}{label}", least, most)
    atom.locals, atom.is_from_data = atom.symbols, from_data
    return Symbolic({(atom,): 1})


def _named(name: str, least: float, most: float) -> Atom:
    plain = _PLAIN_NAME.fullmatch(name) and name not in (*FUNCTIONS, "true", "false")
    escaped = "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in name.encode())
    limits = "" if (least, most) == (0, math.inf) else f"[{least}, {most}]"
    atom = Atom((name if plain else f'"{escaped}"') + limits)
    atom.kind, atom.name, atom.args, atom.symbols = "symbol", name, (), frozenset([name])
    atom.low, atom.high = least, most
    return atom


def symbol_name(dim: Dim) -> str | None:
    """The name of a dimension that is a bare symbol."""
    atom = dim.atom if isinstance(dim, Symbolic) else None
    return atom.name if atom is not None and atom.kind == "symbol" else None


def symbols_of(*dims: Dim) -> frozenset[str]:
    found = [dim.symbols for dim in dims if isinstance(dim, Symbolic)]
    return found[0] if len(found) == 1 else frozenset().union(*found)


def locals_of(*dims: Dim) -> frozenset[str]:
    """The names of the symbols that `local` made."""
    return frozenset().union(*(atom.locals for dim in dims for monomial in terms_of(dim) for atom in monomial))


def is_from_data(dim: Dim) -> bool:
    return any(atom.is_from_data for monomial in terms_of(dim) for atom in monomial)


def open_in(values: Iterable[object]) -> list[Symbolic]:
    """The open dimensions among the values, and in the tuples among them."""
    found = []
    for value in values:
        if isinstance(value, Symbolic):
            found.append(value)
        elif isinstance(value, tuple):
            found += open_in(value)
    return found


def _call(kind: str, args: tuple[Dim, ...], low: float, high: float) -> Symbolic:
    atom = Atom(f"{kind}({', '.join(map(str, args))})")
    atom.kind, atom.name, atom.args, atom.symbols = kind, "", args, symbols_of(*args)
    atom.low, atom.high, atom.parts = low, high, 1 + sum(map(parts_in, args))
    atom.locals, atom.is_from_data = locals_of(*args), any(map(is_from_data, args))
    return Symbolic({(atom,): 1})


def parts_in(dim: Dim) -> int:
    """How intricate a formula is. A sum of symbols counts for nothing, since it grows only with the model."""
    return sum(len(monomial) - 1 + sum(atom.parts for atom in monomial) for monomial in terms_of(dim) if monomial)


def bounds(dim: Dim) -> tuple[float, float]:
    """An interval that holds every value of `dim`."""
    if isinstance(dim, int):
        return dim, dim
    low: float = 0
    high: float = 0
    for monomial, factor in dim.terms.items():
        least: float = factor
        most: float = factor
        for atom in monomial:
            corners = [a * b if a and b else 0 for a in (least, most) for b in (atom.low, atom.high)]
            least, most = min(corners), max(corners)
        low, high = low + least, high + most
    return low, high


def is_at_least(a: Dim, b: Dim) -> bool:
    """Whether `a >= b` can be proved for all sizes."""
    gap = a - b
    if isinstance(gap, int):
        return gap >= 0
    if bounds(gap)[0] >= 0:
        return True
    for monomial, factor in terms_of(gap).items():
        if len(monomial) == 1 and (atom := monomial[0]).kind == ("max" if factor > 0 else "min"):
            rest = gap - Symbolic({monomial: factor})
            return any(is_at_least(rest + factor * arg, 0) for arg in atom.args)
    return False


@lru_cache(maxsize=4096)
def is_usually_at_least(a: Dim, b: Dim) -> bool:
    """Whether `a >= b` for all sizes but 0. It serves to judge what pays, and never what is right."""
    gap = a - b
    return is_at_least(substitute(gap, {name: symbol(name) + 1 for name in symbols_of(gap)}), 0)


@lru_cache(maxsize=4096)
def _extreme(kind: str, dims: tuple[Dim, ...]) -> Dim:
    def beats(a: Dim, b: Dim) -> bool:
        return is_at_least(a, b) if kind == "max" else is_at_least(b, a)

    kept: list[Dim] = []
    for dim in dims:
        atom = dim.atom if isinstance(dim, Symbolic) else None
        for arg in atom.args if atom is not None and atom.kind == kind else [dim]:
            if not any(beats(other, arg) for other in kept):
                kept = [*(other for other in kept if not beats(arg, other)), arg]
    if len(kept) == 1:
        return kept[0]
    pick = max if kind == "max" else min
    lows, highs = zip(*map(bounds, kept))
    return _call(kind, tuple(sorted(kept, key=str)), pick(lows), pick(highs))


def minimum(*dims: Dim) -> Dim:
    return _extreme("min", dims)


def maximum(*dims: Dim) -> Dim:
    return _extreme("max", dims)


@overload
def ceil_div(a: int, b: int) -> int: ...
@overload
def ceil_div(a: Dim, b: Dim) -> Dim: ...
def ceil_div(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


@overload
def round_up(a: int, multiple: int) -> int: ...
@overload
def round_up(a: Dim, multiple: int) -> Dim: ...
def round_up(a: Dim, multiple: int) -> Dim:
    return ceil_div(a, multiple) * multiple


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b` if polynomial long division leaves no remainder."""
    if b == 0:
        return None

    def leading(dim: Dim) -> tuple[Monomial, int]:
        return min(terms_of(dim).items(), key=lambda term: (-len(term[0]), term[0]))

    divisor, scale = leading(b)
    quotient: Dim = 0
    while a != 0:
        monomial, factor = leading(a)
        rest = list(monomial)
        for atom in divisor:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % scale:
            return None
        step = from_terms({tuple(rest): factor // scale})
        quotient, a = quotient + step, a - step * b
    return quotient


def _cancel(terms: dict[Monomial, int], offset: int, divisor: int) -> tuple[Symbolic, int, int]:
    """Divide a fraction by a common factor, dropping terms too small to matter: (8a + b) // 64 is a // 8 if b < 8."""
    ordered = sorted(terms.items(), key=lambda term: -abs(term[1]))
    for count in range(1, len(ordered) + 1):
        common = math.gcd(divisor, *(factor for _, factor in ordered[:count]))
        if common == 1:
            break
        low, high = bounds(from_terms(dict(ordered[count:])) + offset % common)
        if low >= 0 and high < common:
            return Symbolic({m: f // common for m, f in ordered[:count]}), offset // common, divisor // common
    return Symbolic(terms), offset, divisor


@lru_cache(maxsize=4096)
def _floor_divide(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Symbolic):
        if (quotient := exact_quotient(a, b)) is not None:
            return quotient
        low, high = bounds(a)
        natural = low >= 0 and bounds(b)[0] >= 0
        return _call("floordiv", (a, b), *((0, high) if natural else (-math.inf, math.inf)))
    if b == 0:
        raise ShapeError(f"the dimension {a} is divided by zero")
    if b < 0:
        return -a // -b
    if b == 1:
        return a
    whole = {m: f // b for m, f in terms_of(a).items() if (not m or f % b == 0) and f // b}
    rest = {m: f for m, f in terms_of(a).items() if m and f % b}
    if not rest:
        return from_terms(whole)
    varying, offset, b = _cancel(rest, terms_of(a).get((), 0) % b, b)
    if (atom := varying.atom) is not None and atom.kind == "floordiv":
        inner, scale = atom.args
        if isinstance(scale, int):
            return from_terms(whole) + (inner + offset * scale) // (scale * b)
    low, high = (x if math.isinf(x) else x // b for x in bounds(varying + offset))
    return from_terms(whole) + (int(low) if low == high else _call("floordiv", (varying + offset, b), low, high))


def call(kind: str, args: Iterable[Dim]) -> Dim:
    """Apply one of FUNCTIONS."""
    if kind != "floordiv":
        return _extreme(kind, tuple(args))
    a, b = args
    return a // b if b != 0 else _floor_divide(a, b)


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """Replace the symbols that `values` names; the others stay."""
    if isinstance(dim, int) or dim.symbols.isdisjoint(values):
        return dim
    total: Dim = 0
    for monomial, factor in dim.terms.items():
        term: Dim = factor
        for atom in monomial:
            if atom.kind == "symbol" and atom.name in values:
                term = values[atom.name] * term
            elif atom.symbols.isdisjoint(values):
                term = term * Symbolic({(atom,): 1})
            else:
                term = term * call(atom.kind, [substitute(arg, values) for arg in atom.args])
        total = total + term
    return total


def substitute_all(shape: Iterable[Dim], values: Mapping[str, Dim]) -> Shape:
    return tuple(substitute(dim, values) for dim in shape)


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int:
    value = substitute(dim, sizes)
    if not isinstance(value, int):
        raise ShapeError(f"no input gives the size of {', '.join(sorted(value.symbols))}")
    return value


def is_static(shape: Iterable[Dim]) -> bool:
    return Symbolic not in map(type, shape)


def static(shape: Iterable[Dim]) -> tuple[int, ...]:
    """The same shape, for a caller who knows that it has no symbols."""
    return tuple(evaluate(dim, {}) for dim in shape)


def to_data(dim: Dim) -> object:
    """A form of lists, strings and integers, fit for JSON."""
    if isinstance(dim, int):
        return dim
    return [
        [factor, *(atom.name if atom.kind == "symbol" else [atom.kind, *map(to_data, atom.args)] for atom in monomial)]
        for monomial, factor in sorted(dim.terms.items())
    ]


def from_data(data: object) -> Dim:
    if isinstance(data, int):
        return data
    assert isinstance(data, list)
    total: Dim = 0
    for factor, *atoms in data:
        parts = (symbol(a) if isinstance(a, str) else call(a[0], map(from_data, a[1:])) for a in atoms)
        total = total + factor * product(parts)
    return total
