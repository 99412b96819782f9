"""Arithmetic on lowered values, written with Python's operators. It works alike on scalars and on vectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TypeAlias

from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, IntegerType, StringAttr, f32, i1, i8, i32, i64
from xdsl.ir import Attribute, SSAValue

from nnopt.core.ways import Way
from nnopt.dialects.nn import element_type
from nnopt.dialects.xdsl_compat.upstream import predicate_attr
from nnopt.lowering.emit.builder import Builder, element_of

Other: TypeAlias = "Number | float"

_ARITH = """addf subf mulf divf remf negf maximumf minimumf cmpf select bitcast
    addi subi muli divsi divui remsi remui maxsi minsi maxui minui andi ori xori shli shrsi shrui cmpi
    extsi extui trunci extf truncf sitofp uitofp fptosi fptoui"""
_MATH = """fma absf copysign floor ceil roundeven sqrt exp expm1 log log1p powf erf
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"""
LANEWISE = frozenset([*(f"arith.{name}" for name in _ARITH.split()), *(f"math.{name}" for name in _MATH.split())])
LANEWISE |= {"nn.dot", "nn.lanes.word", "nn.lookup"}
"""These ops compute a scalar from scalars, or each lane of a vector from the same lane of others."""


@dataclass(frozen=True, eq=False)
class Number:
    """Integers are signed unless a method says otherwise, and comparisons with NaN are false."""

    builder: Builder
    value: SSAValue

    @property
    def element(self) -> Attribute:
        return element_of(self.value)

    @property
    def is_integer(self) -> bool:
        return isinstance(self.element, IntegerType)

    def like(self, other: Other) -> Number:
        return other if isinstance(other, Number) else Number(self.builder, self.builder.constant(other, self.element))

    def apply(self, name: str, *others: Other) -> Number:
        operands = [self.value, *(self.like(other).value for other in others)]
        return Number(self.builder, self.builder.lanewise(name, operands, self.element))

    def convert(self, cast: str, element: Attribute) -> Number:
        return Number(self.builder, self.builder.lanewise(f"arith.{cast}", [self.value], element))

    def compare(self, predicate: str, other: Other) -> Number:
        name = "arith.cmpi" if self.is_integer else "arith.cmpf"
        properties = {"predicate": predicate_attr(name, predicate)}
        return Number(self.builder, self.builder.lanewise(name, [self.value, self.like(other).value], i1, properties))

    def choose(self, if_true: Other, if_false: Other) -> Number:
        """Selects one of two values, with this number as the condition. At least one of them must be a Number."""
        typed = if_true if isinstance(if_true, Number) else if_false
        assert isinstance(typed, Number)
        operands = [self.value, typed.like(if_true).value, typed.like(if_false).value]
        return Number(self.builder, self.builder.lanewise("arith.select", operands, typed.element))

    def fma(self, factor: Other, addend: Other) -> Number:
        return self * factor + addend if self.is_integer else self.apply("math.fma", factor, addend)

    def looked_up(self, table: tuple[float, ...]) -> Number:
        return Number(self.builder, self.builder.lanewise("nn.lookup", [self.value], f32, {"table": _floats(table)}))

    def bytes_looked_up(self, table: tuple[int, ...]) -> Number:
        """Replaces each byte of a word, which must be below 16, by the unsigned byte that the table lists for it."""
        return Number(self.builder, self.builder.lanewise("nn.lookup", [self.value], i32, {"table": _bytes(table)}))

    def at_least(self, low: float) -> Number:
        """Raises it to `low` where it is less. That keeps NaN, and takes one instruction."""
        return (self < low).choose(low, self)

    def at_most(self, high: float) -> Number:
        return (self > high).choose(high, self)

    def _either(self, name: str, other: Other) -> Number:
        return self.apply(f"arith.{name}{'i' if self.is_integer else 'f'}", other)

    def __add__(self, other: Other) -> Number:
        return self._either("add", other)

    def __sub__(self, other: Other) -> Number:
        return self._either("sub", other)

    def __mul__(self, other: Other) -> Number:
        return self._either("mul", other)

    def __truediv__(self, other: Other) -> Number:
        return self.apply("arith.divf", other)

    def __neg__(self) -> Number:
        return self.like(0) - self if self.is_integer else self.apply("arith.negf")

    def __abs__(self) -> Number:
        return (self < 0).choose(-self, self) if self.is_integer else self.apply("math.absf")

    def __and__(self, other: Other) -> Number:
        return self.apply("arith.andi", other)

    def __or__(self, other: Other) -> Number:
        return self.apply("arith.ori", other)

    def __xor__(self, other: Other) -> Number:
        return self.apply("arith.xori", other)

    def __invert__(self) -> Number:
        return self ^ -1

    def __lshift__(self, other: Other) -> Number:
        return self.apply("arith.shli", other)

    def __rshift__(self, other: Other) -> Number:
        return self.apply("arith.shrsi", other)

    def __lt__(self, other: Other) -> Number:
        return self.compare("slt" if self.is_integer else "olt", other)

    def __gt__(self, other: Other) -> Number:
        return self.compare("sgt" if self.is_integer else "ogt", other)

    def __ge__(self, other: Other) -> Number:
        return self.compare("sge" if self.is_integer else "oge", other)

    def equals(self, other: Other) -> Number:
        return self.compare("eq" if self.is_integer else "oeq", other)

    def is_nan(self) -> Number:
        return self.compare("uno", self)


def dot(way: Way, largest: int, pairs: Sequence[tuple[Number, Number]], total: Number | None = None) -> Number:
    """Sums the products of the terms in each pair of words. No product may have a magnitude above `largest`."""
    assert way.types is not None
    builder, operands = pairs[0][0].builder, [number.value for pair in pairs for number in pair]
    if total is not None:
        operands.append(total.value)
    properties = {"way": way_attr(way.name), "largest": _integer(largest)}
    return Number(builder, builder.lanewise("nn.dot", operands, element_type(way.types[2]), properties))


def word_of(way: Way, terms: Sequence[Number]) -> Number:
    builder = terms[0].builder
    return Number(builder, builder.lanewise("nn.lanes.word", [term.value for term in terms], element_type(way.word)))


@cache
def way_attr(name: str) -> StringAttr:
    return StringAttr(name)


@lru_cache(maxsize=64)
def _integer(number: int) -> Attribute:
    """Gives the same attribute each time, since the builder shares ops by the identity of their properties."""
    return IntegerAttr(number, i64)


@lru_cache(maxsize=16)
def _floats(numbers: tuple[float, ...]) -> Attribute:
    return DenseArrayBase.from_list(f32, numbers)


@lru_cache(maxsize=16)
def _bytes(numbers: tuple[int, ...]) -> Attribute:
    return DenseArrayBase.from_list(i8, [(number + 128) % 256 - 128 for number in numbers])
