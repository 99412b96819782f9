"""The translation of each way to multiply, for `nn.dot` and for the three ops on a register tile.

A way means the same on every target. Where the target lacks its instruction at some width, the same sums are written
in plain arithmetic, which is how any CPU can stand in for another. That also serves the ways of a matrix engine in a
nest that does not use the engine, whose own ops are in `matrices.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeVar

from nnopt.core.dtypes import DType
from nnopt.core.ways import WAYS, Way, largest_magnitude
from nnopt.lowering.affine_to_llvm.code import Code
from nnopt.lowering.affine_to_llvm.lanes import assembled
from nnopt.lowering.affine_to_llvm.vectors import (
    Instructions,
    Site,
    Typed,
    element_in,
    float_text,
    joined,
    lanes_in,
    picked,
    resized,
    splat,
    vector_of,
)

_LARGEST_SHORT = 2**15 - 1
_SMALLEST_NORMAL = 2.0**-126
_FLOATS = {"float": "f32", "double": "f64"}
_Item = TypeVar("_Item")

_PMADDWD: Instructions = {
    4: [("avx", "llvm.x86.sse2.pmadd.wd")],  # Without AVX, LLVM finds it in the plain arithmetic.
    8: [("avx2", "llvm.x86.avx2.pmadd.wd")],
    16: [("avx512bw", "llvm.x86.avx512.pmaddw.d.512")],
}
_PMADDUBSW: Instructions = {
    4: [("avx", "llvm.x86.ssse3.pmadd.ub.sw.128")],
    8: [("avx2", "llvm.x86.avx2.pmadd.ub.sw")],
    16: [("avx512bw", "llvm.x86.avx512.pmaddubs.w.512")],
}
_VDPBF16PS: Instructions = {n: [("avx512bf16", f"llvm.x86.avx512bf16.dpbf16ps.{32 * n}")] for n in (4, 8, 16)}


@dataclass(frozen=True)
class WayTranslation:
    """By default a tile is held as its parts, and a step is a dot product for each of them.

    A way whose instruction works on several rows at once overrides all three methods on tiles.
    """

    way: Way

    def tile(self, site: Site, parts: Sequence[Typed], height: int) -> list[Typed]:
        """Gives the registers that hold a tile with these parts."""
        return list(parts)

    def untile(self, site: Site, registers: Sequence[Typed], types: Sequence[str], height: int) -> list[Typed]:
        """Gives the parts of a tile, which have these types."""
        return list(registers)

    def outer_product(
        self, site: Site, registers: Sequence[Typed], rows: Sequence[Typed], columns: Sequence[Typed]
    ) -> list[Typed]:
        totals, results = iter(registers), []
        for row in rows:
            spread = {type: splat(site.code, row, lanes_in(type)) for type in dict.fromkeys(x.type for x in columns)}
            results += [self.step(site, spread[column.type], column, next(totals)) for column in columns]
        return results

    def step(self, site: Site, left: Typed, right: Typed, total: Typed) -> Typed:
        assert self.way.types is not None
        largest = largest_magnitude(self.way.types[0]) * largest_magnitude(self.way.types[1])
        return self.dot(site, [(left, right)], total, largest)

    def dot(self, site: Site, pairs: Sequence[tuple[Typed, Typed]], total: Typed | None, largest: int) -> Typed:
        """Writes `nn.dot` at the narrowest of the CPU's widths that holds it."""
        assert self.way.types is not None
        code, width = site.code, lanes_in(pairs[0][0].type)
        lanes = max(1 << (width - 1).bit_length(), 4)
        terms = vector_of(_integer(self.way.types[0]), lanes * self.way.terms)

        def as_terms(words: Typed) -> Typed:
            return Typed(terms, code.let(f"bitcast {resized(code, words, lanes).spelled} to {terms}"))

        split = [(as_terms(left), as_terms(right)) for left, right in pairs]
        start = None if total is None else resized(code, total, lanes)
        result = self.by_instruction(site, split, start, lanes, largest)
        return resized(code, result or self._in_arithmetic(code, split, start, lanes, largest), width)

    def by_instruction(
        self, site: Site, pairs: Sequence[tuple[Typed, Typed]], total: Typed | None, lanes: int, largest: int
    ) -> Typed | None:
        """Writes the dot product of pairs of vectors, or gives None if the target has no instruction of that width."""
        return None

    def _in_arithmetic(
        self, code: Code, pairs: Sequence[tuple[Typed, Typed]], total: Typed | None, lanes: int, largest: int
    ) -> Typed:
        """Products of bytes are taken in 16 bits, and added there for as long as they cannot overflow."""
        assert self.way.types is not None
        count, sums = self.way.terms, []
        are_bytes = self.way.types[0].itemsize == 1
        middle, wide = vector_of("i16" if are_bytes else "i32", lanes * count), vector_of("i32", lanes * count)
        casts = ["zext" if dtype.kind == "u" else "sext" for dtype in self.way.types[:2]]
        for batch in _batches(pairs, _LARGEST_SHORT // largest if are_bytes else len(pairs)):
            widened = [[code.let(f"{cast} {x.spelled} to {middle}") for cast, x in zip(casts, pair)] for pair in batch]
            products = _sum(code, [Typed(middle, code.let(f"mul {middle} {a}, {b}")) for a, b in widened])
            if are_bytes:
                products = Typed(wide, code.let(f"sext {products.spelled} to {wide}"))
            sums.append(_sum(code, [picked(code, products, range(i, lanes * count, count)) for i in range(count)]))
        return _sum(code, sums if total is None else [total, *sums])


@dataclass(frozen=True)
class _OneTerm(WayTranslation):
    """A step multiplies one term and adds it, and LLVM fuses the two where the CPU has an instruction for that."""

    def step(self, site: Site, left: Typed, right: Typed, total: Typed) -> Typed:
        code, element, lanes = site.code, element_in(total.type), lanes_in(total.type)
        if element not in _FLOATS:
            return _sum(code, [Typed(total.type, code.let(f"mul {left.spelled}, {right.value}")), total])
        overload = _FLOATS[element] if lanes == 1 else f"v{lanes}{_FLOATS[element]}"
        return Typed(total.type, code.call(total.type, f"llvm.fmuladd.{overload}", left, right, total))


@dataclass(frozen=True)
class _Accumulating(WayTranslation):
    """One instruction adds the products to the totals."""

    instructions: Instructions

    def by_instruction(
        self, site: Site, pairs: Sequence[tuple[Typed, Typed]], total: Typed | None, lanes: int, largest: int
    ) -> Typed | None:
        name = site.intrinsic(self.instructions, lanes)
        if name is None:
            return None
        total = total or Typed(vector_of("i32", lanes), "zeroinitializer")
        for pair in pairs:
            total = Typed(total.type, site.code.call(total.type, name, total, *pair))
        return total


@dataclass(frozen=True)
class _Pairwise(WayTranslation):
    """x86 adds neighbouring products of int16 with one instruction. Bytes first become int16 with another."""

    def by_instruction(
        self, site: Site, pairs: Sequence[tuple[Typed, Typed]], total: Typed | None, lanes: int, largest: int
    ) -> Typed | None:
        code, shorts, words = site.code, vector_of("i16", 2 * lanes), vector_of("i32", lanes)
        of_bytes, of_shorts = site.intrinsic(_PMADDUBSW, lanes), site.intrinsic(_PMADDWD, lanes)
        if of_bytes is None or of_shorts is None:  # Both need the same features.
            return None
        if self.way.terms == 4:
            halves = [Typed(shorts, code.call(shorts, of_bytes, *pair)) for pair in pairs]
            batches = _batches(halves, _LARGEST_SHORT // (2 * largest))
            pairs = [(_sum(code, batch), Typed(shorts, "splat (i16 1)")) for batch in batches]
        sums = [Typed(words, code.call(words, of_shorts, *pair)) for pair in pairs]
        return _sum(code, sums if total is None else [total, *sums])


@dataclass(frozen=True)
class _BFloats(WayTranslation):
    """A lane adds the product of its second terms, and then that of its first. Whatever is denormal counts as 0."""

    def by_instruction(
        self, site: Site, pairs: Sequence[tuple[Typed, Typed]], total: Typed | None, lanes: int, largest: int
    ) -> Typed:
        code, floats = site.code, vector_of("float", lanes)
        total, name = total or Typed(floats, "zeroinitializer"), site.intrinsic(_VDPBF16PS, lanes)
        for pair in pairs:
            if name is not None:
                type = vector_of("bfloat", 2 * lanes)
                halves = [Typed(type, code.let(f"bitcast {x.spelled} to {type}")) for x in pair]
                total = Typed(floats, code.call(floats, name, total, *halves))
                continue
            for term in 1, 0:
                factors = [self._widened(code, picked(code, x, range(term, 2 * lanes, 2))) for x in pair]
                operands = [self._flushed(code, x) for x in (*factors, total)]
                total = Typed(floats, code.call(floats, f"llvm.fmuladd.v{lanes}f32", *operands))
            total = self._flushed(code, total)
        return total

    @staticmethod
    def _widened(code: Code, bits: Typed) -> Typed:
        words, floats = (vector_of(element, lanes_in(bits.type)) for element in ("i32", "float"))
        shifted = code.let(f"shl {words} {code.let(f'zext {bits.spelled} to {words}')}, splat (i32 16)")
        return Typed(floats, code.let(f"bitcast {words} {shifted} to {floats}"))

    @staticmethod
    def _flushed(code: Code, x: Typed) -> Typed:
        lanes = lanes_in(x.type)
        size = code.call(x.type, f"llvm.fabs.v{lanes}f32", x)
        is_tiny = code.let(f"fcmp olt {x.type} {size}, splat (float {float_text(_SMALLEST_NORMAL)})")
        return Typed(x.type, code.let(f"select <{lanes} x i1> {is_tiny}, {x.type} zeroinitializer, {x.spelled}"))


@dataclass(frozen=True)
class _TwoByTwo(WayTranslation):
    """Arm's `smmla` multiplies two rows by two columns, so each register of a tile holds a square of four totals.

    The squares are listed row after row. A tile with an odd side has copies beyond it, which nothing reads.
    """

    def tile(self, site: Site, parts: Sequence[Typed], height: int) -> list[Typed]:
        count = len(parts) // height
        rows = [_in_twos(site.code, parts[start : start + count]) for start in range(0, len(parts), count)]
        pairs = [(rows[row], rows[min(row + 1, height - 1)]) for row in range(0, height, 2)]
        return [joined(site.code, a, b) for upper, lower in pairs for a, b in zip(upper, lower)]

    def untile(self, site: Site, registers: Sequence[Typed], types: Sequence[str], height: int) -> list[Typed]:
        code, across, parts = site.code, len(registers) // ((height + 1) // 2), []
        for row in range(height):
            squares = registers[row // 2 * across :][:across]
            twos = iter([picked(code, square, [2, 3] if row % 2 else [0, 1]) for square in squares])
            for width in map(lanes_in, types[: len(types) // height]):
                whole = reduce(partial(joined, code), [next(twos) for _ in range(0, width, 2)])
                parts.append(resized(code, whole, width))
        return parts

    def outer_product(
        self, site: Site, registers: Sequence[Typed], rows: Sequence[Typed], columns: Sequence[Typed]
    ) -> list[Typed]:
        code, results = site.code, list(registers)
        pairs = [(rows[row], rows[min(row + 1, len(rows) - 1)]) for row in range(0, len(rows), 2)]
        lefts = [Typed("<2 x i64>", assembled(code, "<2 x i64>", [a.value, b.value])) for a, b in pairs]
        rights = _in_twos(code, columns)
        for column, right in enumerate(rights):
            for row, left in enumerate(lefts):
                place = row * len(rights) + column
                results[place] = self._square(site, results[place], left, right)
        return results

    def _square(self, site: Site, total: Typed, left: Typed, right: Typed) -> Typed:
        code = site.code
        if not site.target.has("i8mm"):
            return self.step(site, picked(code, left, [0, 0, 1, 1]), picked(code, right, [0, 1, 0, 1]), total)
        operands = [Typed("<16 x i8>", code.let(f"bitcast {x.spelled} to <16 x i8>")) for x in (left, right)]
        return Typed(total.type, code.call(total.type, "llvm.aarch64.neon.smmla.v4i32.v16i8", total, *operands))


def _in_twos(code: Code, parts: Sequence[Typed]) -> list[Typed]:
    """Cuts the parts of a row into vectors of two lanes."""
    even = [resized(code, part, lanes_in(part.type) + lanes_in(part.type) % 2) for part in parts]
    return [picked(code, part, [lane, lane + 1]) for part in even for lane in range(0, lanes_in(part.type), 2)]


def _vnni(name: str) -> Instructions:
    """AVX-512 and AVX-VNNI have the same instructions, and every CPU with the first has its narrow forms too."""
    narrow = ("avx512vnni", "avxvnni")
    features = {4: narrow, 8: narrow, 16: narrow[:1]}
    return {lanes: [(each, f"llvm.x86.avx512.{name}.{32 * lanes}") for each in features[lanes]] for lanes in features}


TRANSLATIONS = {
    translation.way.name: translation
    for translation in (
        _OneTerm(WAYS["fma"]),
        _OneTerm(WAYS["multiply_then_add"]),
        _Pairwise(WAYS["pmaddwd"]),
        _Accumulating(WAYS["vpdpwssd"], _vnni("vpdpwssd")),
        _Pairwise(WAYS["pmaddubsw"]),
        _Accumulating(WAYS["vpdpbusd"], _vnni("vpdpbusd")),
        _Accumulating(WAYS["sdot"], {4: [("dotprod", "llvm.aarch64.neon.sdot.v4i32.v16i8")]}),
        _BFloats(WAYS["vdpbf16ps"]),
        WayTranslation(WAYS["tdpbusd"]),
        WayTranslation(WAYS["tdpbsud"]),
        _BFloats(WAYS["tdpbf16ps"]),
        _TwoByTwo(WAYS["smmla"]),
        WayTranslation(WAYS["widened_bytes"]),
    )
}


def _integer(dtype: DType) -> str:
    return f"i{8 * dtype.itemsize}"


def _sum(code: Code, terms: Sequence[Typed]) -> Typed:
    return reduce(lambda a, b: Typed(a.type, code.let(f"add {a.spelled}, {b.value}")), terms)


def _batches(items: Sequence[_Item], size: int) -> list[Sequence[_Item]]:
    size = max(size, 1)
    return [items[start : start + size] for start in range(0, len(items), size)]
