"""Scalars as formulas, in a normal form that decides most equations without a solver.

A `Term` is a polynomial over *atoms*. An atom is a variable, or a function of other terms that the polynomials cannot
express, and equal atoms are one. What goes into the polynomial depends on the arithmetic:

- Integers are a ring, with coefficients that wrap around.
- Real numbers are a field, with rational coefficients and negative powers.
- IEEE floats obey neither, so each operation is an atom. Only the terms of one sum are gathered, in any order.

Terms add and multiply as NumPy expects of the elements of an array, so the operators' own `evaluate` runs on them.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from fractions import Fraction
from functools import cached_property, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, DType

MOST_MONOMIALS = 100_000
_SIMPLE, _ROUNDINGS = 8, 4
"""The largest denominator of a simple fraction, and how often a constant may have been rounded."""

Monomial: TypeAlias = tuple[tuple[int, int], ...]
"""The numbers of its atoms in order, each with its exponent."""
Sort: TypeAlias = DType | None
"""None stands for the real numbers."""


def name_of(sort: Sort) -> str:
    """NumPy takes None for float64, so sorts are compared by name."""
    return "real" if sort is None else dtypes.spelling(sort)


class Undecided(Exception):
    """The question is beyond the formulas, or beyond the solver's allowance."""


class Atom(NamedTuple):
    kind: str
    sort: Sort
    operands: tuple[Term, ...] = ()
    label: Hashable = None
    """What tells variables apart, or the bits of a float."""


class Algebra:
    """Holds the atoms of one comparison."""

    def __init__(self, *, is_real: bool, rounding: float = 0.0) -> None:
        self.is_real, self.rounding = is_real, rounding
        self.atoms: list[Atom] = []
        self._numbers: dict[Hashable, int] = {}
        self.work = 0
        """The monomials that have been made."""
        self._snapped: dict[Fraction, Fraction] = {}
        self.conditions: dict[Term, None] = {}
        """What must hold for the real terms so far to be defined."""

    def spend(self, monomials: int) -> None:
        self.work += monomials
        if self.work > MOST_MONOMIALS:
            raise Undecided("its formulas grow too large")

    def sort_of(self, dtype: DType) -> Sort:
        return None if self.is_real and dtypes.is_float(dtype) else dtype

    def atom(self, kind: str, sort: Sort, *operands: Term, label: Hashable = None) -> Term:
        atom = Atom(kind, sort, tuple(x.snapped() for x in operands), label)
        if (number := self._numbers.setdefault((kind, name_of(sort), *atom[2:]), len(self.atoms))) == len(self.atoms):
            self.atoms.append(atom)
        return Term(self, sort, {((number, 1),): 1})

    def number(self, value: Any, sort: Sort) -> Term:
        if sort is None:
            if math.isnan(value):
                raise Undecided("NaN is no real number")
            if math.isinf(value):
                return self.atom("infinity", None) * (1 if value > 0 else -1)
            return Term(
                self, None, {(): value if isinstance(value, int | Fraction) else self.snap(Fraction(float(value)))}
            )
        if dtypes.is_float(sort):
            return self.atom("number", sort, label=float(np.array(value, sort)).hex())
        return Term(self, sort, {(): int(value)})

    def snap(self, number: Fraction) -> Fraction:
        """Constants that differ only by their rounding count as equal, and as a simple fraction if one is that near."""
        if number.denominator <= _SIMPLE:
            return number
        if (size := abs(number)) not in self._snapped:
            simple, known = size.limit_denominator(_SIMPLE), self._snapped.values()
            near = (x for x in known if abs(x - size) <= _ROUNDINGS * self.rounding * size)
            self._snapped[size] = next(near, simple if abs(simple - size) <= self.rounding * size else size)
        return self._snapped[size] if number > 0 else -self._snapped[size]


class Term:
    def __init__(self, algebra: Algebra, sort: Sort, parts: dict[Monomial, Any]) -> None:
        if sort is not None and dtypes.is_integer(sort):
            span, low = 256**sort.itemsize, int(dtypes.limits(sort)[0])
            parts = {monomial: (factor - low) % span + low for monomial, factor in parts.items()}
        algebra.spend(len(parts))
        self.algebra, self.sort = algebra, sort
        self.parts = {monomial: factor for monomial, factor in parts.items() if factor}

    @cached_property
    def _key(self) -> Hashable:
        return name_of(self.sort), frozenset(self.parts.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def is_ieee(self) -> bool:
        return self.sort is not None and dtypes.is_float(self.sort)

    @property
    def atom(self) -> Atom | None:
        """The atom that this term is, if it is nothing more."""
        match list(self.parts.items()):
            case [(((number, 1),), 1)]:
                return self.algebra.atoms[number]
        return None

    @property
    def constant(self) -> Any:
        """Its number, or None if it is not just one."""
        if self.is_ieee:
            return float.fromhex(str(self.atom.label)) if self.atom and self.atom.kind == "number" else None
        return self.parts.get((), 0) if self.parts.keys() <= {()} else None

    @cached_property
    def variables(self) -> frozenset[int]:
        atoms = {number: self.algebra.atoms[number] for monomial in self.parts for number, _ in monomial}
        own = frozenset(number for number, atom in atoms.items() if atom.kind in ("variable", "infinity"))
        return own.union(*(x.variables for atom in atoms.values() for x in atom.operands))

    @cached_property
    def order(self) -> Any:
        return sorted(self.parts.items())

    def __bool__(self) -> bool:
        if self.constant is None:
            raise Undecided("a branch depends on the data")
        return bool(self.constant)

    def like(self, other: Any) -> Term:
        return other if isinstance(other, Term) else self.algebra.number(other, self.sort)

    def snapped(self) -> Term:
        if self.sort is not None or all(isinstance(factor, int) for factor in self.parts.values()):
            return self
        return Term(self.algebra, None, {m: self.algebra.snap(Fraction(factor)) for m, factor in self.parts.items()})

    def __add__(self, other: Any) -> Term:
        """In floats, it is a step of a sum, which starts from 0."""
        other = self.like(other)
        if self.is_ieee and 0 in (self.constant, other.constant):
            return other if self.constant == 0 else self
        parts = self.parts.copy()
        for monomial, factor in other.parts.items():
            parts[monomial] = parts.get(monomial, 0) + factor
        return Term(self.algebra, self.sort, parts)

    def __mul__(self, other: Any) -> Term:
        other = self.like(other)
        if self.is_ieee:
            return self.algebra.atom("mul", self.sort, *sorted((self, other), key=lambda x: x.order))
        self.algebra.spend(len(self.parts) * len(other.parts))
        parts: dict[Monomial, Any] = {}
        for one, a in self.parts.items():
            for another, b in other.parts.items():
                monomial = _times(one, another)
                parts[monomial] = parts.get(monomial, 0) + a * b
        return Term(self.algebra, self.sort, parts)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> Term:
        return self + self.like(other) * -1

    def __pow__(self, exponent: int) -> Term:
        return reduce(Term.__mul__, [self] * exponent, self.like(1))

    def inverse(self) -> Term:
        """The reciprocal of a real term, which from now on is required not to be 0."""
        self.require("nonzero")
        if not self.parts:
            return self
        monomial, factor = self.order[0]
        if len(self.parts) == 1:
            return Term(self.algebra, None, {tuple((n, -power) for n, power in monomial): 1 / Fraction(factor)})
        whole = self.algebra.atom("sum", None, self * (1 / Fraction(factor)))
        return Term(self.algebra, None, {((next(iter(whole.parts))[0][0], -1),): 1 / Fraction(factor)})

    def require(self, condition: str) -> None:
        """Notes that it must be "nonzero", "positive" or "not negative". A sum of exponentials is all three."""
        atoms = (self.algebra.atoms[number] for monomial in self.parts for number, _ in monomial)
        if not (self.parts and min(self.parts.values()) > 0 and all(atom.kind == "exp" for atom in atoms)):
            self.algebra.conditions[self.algebra.atom(condition, BOOL, self)] = None


def _times(one: Monomial, other: Monomial) -> Monomial:
    if not one or not other:
        return one or other
    powers = dict(one)
    for number, power in other:
        powers[number] = powers.get(number, 0) + power
    return tuple(sorted(item for item in powers.items() if item[1]))
