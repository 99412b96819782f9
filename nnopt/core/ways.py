"""The ways in which CPUs multiply and add, as one table.

A machine lists the ways that it has, and the planner picks the cheapest that is exact for a product. To add an
instruction, add a row here and its translation in `lowering/affine_to_llvm/ways.py`. No algorithm names a way.
"""

from dataclasses import dataclass

import numpy as np

from nnopt.core.dtypes import DType, dtype_spelled, is_float

SEVEN_BITS = 64
"""Bytes of up to this magnitude are exact in every way, so weights are known as either that small or not."""
ENGINE_SIDE = 16
"""One instruction of a matrix engine takes this many steps for a square of totals with this many rows and columns."""
ENGINE_TILE = 2 * ENGINE_SIDE
"""The engine holds this many rows and columns of totals."""


@dataclass(frozen=True)
class Way:
    """One step of a way adds a few products to each lane of a vector of totals.

    The terms of one lane lie side by side in a *word*, the first in its lowest bits. A product's right factor is
    packed in such words, and the left factor's words are read where they lie.
    """

    name: str
    spelling: str
    """The types of the left terms, the right terms and the totals, as MLIR spells them. If empty, any one type does."""
    terms: int
    """How many products one step adds to each lane."""
    instructions: int
    """How many instructions one step takes for one vector, which is its cost."""
    spare_registers: int = 0
    """How many registers a step needs beside its operands. A tile has that many fewer for its totals."""
    largest_pair: int | None = None
    """If it is set, the way is exact only while two neighbouring products add up to no more than this magnitude."""
    on_engine: bool = False
    """It belongs to a matrix engine, which takes whole matrices of words from memory and has no use for one vector."""

    @property
    def types(self) -> tuple[DType, DType, DType] | None:
        """They are looked up on demand, since bfloat16 takes an import that a start from the cache can do without."""
        if not self.spelling:
            return None
        left, right, totals = map(dtype_spelled, self.spelling.split())
        return left, right, totals

    @property
    def cost(self) -> float:
        """The instructions that it spends on each term."""
        return self.instructions / self.terms

    @property
    def word(self) -> DType:
        """The integer type that holds the terms of one lane."""
        assert self.types is not None
        return np.dtype(f"i{self.terms * self.types[0].itemsize}")

    def is_exact(self, largest_product: int) -> bool:
        return self.largest_pair is None or 2 * largest_product <= self.largest_pair


WAYS = {
    way.name: way
    for way in (
        Way("fma", "", terms=1, instructions=1),
        Way("multiply_then_add", "", terms=1, instructions=2, spare_registers=1),
        Way("pmaddwd", "i16 i16 i32", terms=2, instructions=2, spare_registers=1),
        Way("vpdpwssd", "i16 i16 i32", terms=2, instructions=1),
        Way("pmaddubsw", "ui8 i8 i32", terms=4, instructions=3, spare_registers=2, largest_pair=2**15 - 1),
        Way("vpdpbusd", "ui8 i8 i32", terms=4, instructions=1),
        Way("vdpbf16ps", "bf16 bf16 f32", terms=2, instructions=1),
        Way("tdpbusd", "ui8 i8 i32", terms=4, instructions=1, on_engine=True),
        Way("tdpbsud", "i8 ui8 i32", terms=4, instructions=1, on_engine=True),
        Way("tdpbf16ps", "bf16 bf16 f32", terms=2, instructions=1, on_engine=True),
        Way("smmla", "i8 i8 i32", terms=8, instructions=1),
        Way("sdot", "i8 i8 i32", terms=4, instructions=1),
        Way("widened_bytes", "i8 i8 i32", terms=4, instructions=12, spare_registers=4),
    )
}


def largest_magnitude(dtype: DType) -> int:
    """The largest magnitude that an integer of this type can have. Floats cannot overflow a way, and count as 1."""
    if is_float(dtype):
        return 1
    limits = np.iinfo(dtype)
    return max(-int(limits.min), int(limits.max))
