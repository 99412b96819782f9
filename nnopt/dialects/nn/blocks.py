"""Products and lookups on a matrix of weights whose bytes are those of a GGUF file."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnopt.core.block_forms import BLOCK_FORMS, BlockForm, Integers
from nnopt.core.dtypes import F16, F32, I16, I32, U8
from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.axes import check
from nnopt.dialects.nn.elementwise import bit_and, bit_or, bit_xor, bitcast, cast, shift_left, shift_right
from nnopt.dialects.nn.indexing import gather
from nnopt.dialects.nn.matrices import Stored, StoredExperts, StoredGather, StoredMatMul
from nnopt.dialects.nn.movement import reshape, slice_axis
from nnopt.dialects.nn.operator import Expr, constant


@dataclass(frozen=True)
class Blocks(Stored):
    """The last operand is a matrix of bytes. Each of its rows is a series of blocks in one of `BLOCK_FORMS`."""

    arity = 2
    form: str

    @property
    def block_form(self) -> BlockForm:
        check(self.form in BLOCK_FORMS, f"the form must be one of {', '.join(BLOCK_FORMS)}")
        return BLOCK_FORMS[self.form]

    def matrix_shape(self, *stored: Type) -> tuple[int, int]:
        (data,), form = stored, self.block_form
        check(data.dtype == U8 and data.rank == 2 and data.is_static, "the blocks must be a fixed matrix of bytes")
        rows, size = dims.static(data.shape)
        check(rows and size and size % form.size == 0, f"each row must hold whole blocks of {form.size} bytes")
        return rows, size // form.size * form.weights

    def matrix(self, *stored: Expr) -> Expr:
        """It decodes rows of bytes of any number, and along any leading axes."""
        (data,), form = stored, self.block_form
        count = data.type.size // form.size
        blocks, runs = reshape(data, (count, form.size)), form.weights // form.run

        def of_runs(byte: int, factors: Integers | None) -> Expr:
            half = _half(blocks, byte)
            return reshape(half * cast(_integers(blocks, factors), F32) if factors else half, (count, runs, 1))

        codes = _integers(blocks, form.codes)
        values = gather(constant(form.book, F32), codes, 0) if form.book else cast(codes, F32)
        weights = reshape(values, (count, runs, form.run)) * of_runs(form.scale, form.steps)
        if form.offset is not None:
            offsets = of_runs(form.offset, form.shifts)
            weights = weights - offsets if form.shifts else weights + offsets
        return reshape(weights, (*data.shape[:-1], data.shape[-1] // form.size * form.weights))


def _half(blocks: Expr, byte: int) -> Expr:
    low, high = (cast(slice_axis(blocks, 1, byte + i, 1), I16) for i in (0, 1))
    return cast(bitcast(bit_or(low, shift_left(high, 8)), F16), F32)


def _integers(blocks: Expr, integers: Integers) -> Expr:
    whole, below = None, 0
    for part in integers.parts:
        places, shifts = np.divmod(dims.static(map(part.position, range(part.count))), 8)
        bits = bit_and(shift_right(gather(blocks, constant(places), 1), shifts), 2**part.width - 1)
        whole = bits if whole is None else bit_or(whole, shift_left(bits, below))
        below += part.width
    assert whole is not None
    return cast(bit_xor(whole, integers.flipped), I32) - integers.zero


@dataclass(frozen=True)
class BlockMatMul(StoredMatMul, Blocks):
    name = "block_matmul"


@dataclass(frozen=True)
class BlockGather(StoredGather, Blocks):
    name = "block_gather"

    def expand(self, *operands: Expr) -> Expr:
        """Only the rows that are asked for are decoded."""
        return self.matrix(gather(operands[1], operands[0], 0))


@dataclass(frozen=True)
class BlockExperts(StoredExperts, Blocks):
    name = "block_experts"
    arity = 3
