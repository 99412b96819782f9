"""Products and lookups on a matrix of weights that stays in a few bits for each element."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import F32, I32, U8, Array
from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.axes import check
from nnopt.dialects.nn.elementwise import bit_and, cast, shift_right
from nnopt.dialects.nn.indexing import gather
from nnopt.dialects.nn.matrices import Stored, StoredExperts, StoredGather, StoredMatMul
from nnopt.dialects.nn.movement import broadcast, reshape, slice_axis
from nnopt.dialects.nn.operator import Expr, constant

LONGEST_RUN = 32
SHORTEST_BLOCK = 16


@dataclass(frozen=True)
class Narrow(Stored):
    """An op whose last three operands stand for a float32 matrix: `(codes - zeros) * scales`.

    A *code* is an unsigned integer that is `bits` wide, or with a `book` the number that the book lists for it. Each
    `block` of a row has one scale and one zero, and a scalar serves them all. The codes lie in int32 words, in *runs*
    of 32, or of 16 if the blocks are so short. A run is cut into four quarters, and byte `i` of its words holds quarter
    `i`, from the lowest bits of the first word on. So masking a word gives four codes in four bytes, as the CPUs' dot
    products take them. Codes of 16 bits are not packed: they are floats.
    """

    arity = 4
    bits: int
    block: int
    book: tuple[float, ...] = ()

    @property
    def run(self) -> int:
        """How many codes make a run."""
        return 1 if self.bits == 16 else LONGEST_RUN if self.block % LONGEST_RUN == 0 else SHORTEST_BLOCK

    @property
    def words(self) -> int:
        """How many words the codes of one run take."""
        return max(self.run * self.bits // 32, 1)

    def matrix_shape(self, *stored: Type) -> tuple[int, int]:
        codes, scales, zeros = stored
        check(self.bits in (2, 4, 8, 16), "a code must have 2, 4, 8 or 16 bits")
        check(self.block > 0 and self.block % self.run == 0, f"a block must be a multiple of {SHORTEST_BLOCK}")
        check(not self.book or (self.bits, len(self.book)) == (4, 16), "a book must list 16 numbers, for 4 bits")
        is_stored = dtypes.is_half(codes.dtype) if self.bits == 16 else codes.dtype == I32
        check(is_stored and codes.rank == 2 and codes.is_static, "the codes must be a fixed matrix of words or halves")
        rows, words = dims.static(codes.shape)
        check(rows and words and words % self.words == 0, "the codes must fill whole runs")
        columns = words // self.words * self.run
        for each in scales, zeros:
            check(each.shape in ((), (rows, dims.ceil_div(columns, self.block))), "each block needs a scale and a zero")
            check(each.dtype in (F32, U8) or dtypes.is_half(each.dtype), "scales and zeros must fit float32")
        return rows, columns

    def packed(self, codes: Array) -> Array:
        """The words for a matrix of bytes that each hold one code."""
        fields = codes.reshape(-1, self.run // 4 // self.words)
        merged = fields[:, 0].copy()
        for field in range(1, fields.shape[1]):
            merged |= fields[:, field] << self.bits * field
        quarters = merged.reshape(-1, 4, self.words)
        return np.ascontiguousarray(quarters.transpose(0, 2, 1)).view(I32).reshape(len(codes), -1)

    def matrix(self, *stored: Expr) -> Expr:
        codes, scales, zeros = stored
        rows, columns = self.matrix_shape(codes.type, scales.type, zeros.type)

        def spread(parameter: Expr) -> Expr:
            if not parameter.rank:
                return cast(parameter, F32)
            blocks, block = parameter.shape[1], min(self.block, columns)
            repeated = broadcast(reshape(cast(parameter, F32), (rows, blocks, 1)), (rows, blocks, block))
            return slice_axis(reshape(repeated, (rows, blocks * block)), 1, 0, columns)

        if self.bits < 16:
            shifts = np.arange(0, 32, self.bits, dtype=I32).reshape(4, 1, -1)
            fields = shift_right(reshape(codes, (rows, columns // self.run, 1, self.words, 1)), shifts)
            codes = reshape(bit_and(fields, 2**self.bits - 1), (rows, columns))
        values = gather(constant(self.book, F32), codes, 0) if self.book else cast(codes, F32)
        return (values - spread(zeros)) * spread(scales)


@dataclass(frozen=True)
class NarrowMatMul(StoredMatMul, Narrow):
    name = "narrow_matmul"


@dataclass(frozen=True)
class NarrowGather(StoredGather, Narrow):
    name = "narrow_gather"


@dataclass(frozen=True)
class NarrowExperts(StoredExperts, Narrow):
    name = "narrow_experts"
    arity = 5

    def infer(self, *operands: Type) -> Type:
        check(self.bits < 16, "experts of 16-bit floats are a plain nn.expert_matmul")
        return super().infer(*operands)
