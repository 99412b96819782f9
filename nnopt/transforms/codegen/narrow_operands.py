"""Finding the codes, scales and zero points in an expression that decodes a matrix of weights.

Each op spells that expression in its own way, and rules then move its reshapes about. So views are not matched: a part
of the expression is followed through them, and it counts as one number for each block if its index says so.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import F16, F32, U8, Array
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Apply, Expr

_LARGEST_ZERO = 1 << 14
"""A byte less a zero point of up to this size cannot wrap around in int16."""


class Part(NamedTuple):
    """A part of the expression, as the matrix sees it."""

    expr: Expr
    path: tuple[tuple[Apply, int], ...] = ()
    """The ops from the matrix down to it, each with the operand that leads on."""

    def operand(self, position: int) -> Part:
        assert isinstance(self.expr, Apply)
        return Part(self.expr.operands[position], (*self.path, (self.expr, position))).bare()

    def bare(self) -> Part:
        """Gives the part without the views and the widening casts at its top."""
        operator, operands = self.expr.operator, self.expr.operands
        is_widened = isinstance(operator, nn.Cast) and np.can_cast(operands[0].dtype, operator.dtype)
        return self.operand(0) if is_widened or isinstance(operator, nn.VIEWS) else self

    def index_at(self, row: Dim, column: Dim) -> list[Dim]:
        index = [row, column]
        for op, position in self.path:
            index = list(nn.operand_index(op, position, index))
        return index

    def elements(self) -> Array:
        """Gives its element for each element of the matrix, in its own dtype."""
        array = nn.evaluate_expression(self.expr, {})
        for op, _ in reversed(self.path):
            is_view = isinstance(op.operator, nn.VIEWS)
            array = op.operator.evaluate(array) if is_view else np.broadcast_to(array, dims.static(op.shape))
        return array

    def is_even_over(self, block: int, rows: int, columns: int) -> bool:
        """Whether it has one value in each block of a row."""
        row, number = dims.symbol("row", 0, rows - 1), dims.symbol("number", 0, (columns - 1) // block)
        offset = dims.symbol("offset", 0, min(block, columns) - 1)
        return "offset" not in dims.symbols_of(*self.index_at(row, number * block + offset))

    def by_block(self, block: int, rows: int, columns: int) -> Array:
        """Gives its value for each block of each row, or a scalar if all are equal."""
        starts = np.arange(0, columns, block)
        grid = {"row": np.arange(rows)[:, None], "column": starts}
        index = self.index_at(dims.symbol("row", 0, rows - 1), dims.symbol("column", 0, columns - 1))
        values = nn.evaluate_expression(self.expr, {})[tuple(_on_grid(position, grid) for position in index)]
        values = np.broadcast_to(values, (rows, len(starts))).astype(F32)
        return values[0, 0, ...] if (values == values[0, 0]).all() else values


def _on_grid(dim: Dim, grid: dict[str, Array]) -> Array:
    """Evaluates an index on arrays of rows and columns. That of a view has sums, products and divisions only."""
    total = np.array(0)
    for monomial, factor in dims.terms_of(dim).items():
        term = np.array(factor)
        for atom in monomial:
            parts = [_on_grid(argument, grid) for argument in atom.args]
            term = term * (grid[atom.name] if atom.kind == "symbol" else parts[0] // parts[1])
        total = total + term
    return total


class NarrowOperands(NamedTuple):
    """The parameters and the operands of an `nn.Narrow`. The matrix may have gained columns, to fill its last run."""

    bits: int
    block: int
    book: tuple[float, ...]
    codes: Array
    scales: Array
    zeros: Array

    @staticmethod
    def of_halves(matrix: Array) -> NarrowOperands:
        return NarrowOperands(16, matrix.shape[1], (), matrix, np.array(1, F32), np.array(0, F32))

    @property
    def operands(self) -> list[Expr]:
        return list(map(nn.constant, self[3:]))


def halves_in(weights: Expr) -> Array | None:
    """Gives the elements of the weights, if their expression only views and widens 16-bit floats."""
    part = Part(weights).bare()
    return part.elements() if part.expr.array is not None and dtypes.is_half(part.expr.dtype) else None


def blocks_in(matrix: Expr) -> NarrowOperands | None:
    """Gives the stored form of a static matrix that is `(codes - zeros) * scales`, perhaps with a code book.

    A matrix of 16-bit floats may be rounded from such an expression. The stored form leaves that rounding out.
    """
    rows, columns = dims.static(matrix.shape)
    whole = Part(matrix).bare()
    if dtypes.is_half(matrix.dtype) and whole.expr.operator == nn.Cast(matrix.dtype):
        whole = whole.operand(0)
    if whole.expr.operator is not nn.mul or not (whole.expr.dtype == matrix.dtype or whole.expr.dtype == F32):
        return None
    for side in 0, 1:
        codes, scales = whole.operand(side), whole.operand(1 - side)
        zeros, sign = None, 1
        if codes.expr.operator in (nn.sub, nn.add) and _is_exact(codes):
            sign = 1 if codes.expr.operator is nn.sub else -1
            codes, zeros = codes.operand(0), codes.operand(1)
        book = codes.expr.operands[0].array if codes.expr.operator == nn.Gather(0) else None
        if book is not None and book.shape == (16,):
            codes = Part(codes.expr.operands[1], codes.path).bare()
        elif book is not None:
            continue
        parameters = [scales] if zeros is None else [scales, zeros]
        fitting = (n for n in _block_sizes(columns) if all(p.is_even_over(n, rows, columns) for p in parameters))
        if codes.expr.dtype in (U8, dtypes.I8) and (block := next(fitting, None)):
            shifts = np.array(0, F32) if zeros is None else sign * zeros.by_block(block, rows, columns)
            return _form(codes.elements(), block, book, scales.by_block(block, rows, columns), shifts)
    return None


def _is_exact(difference: Part) -> bool:
    """Whether codes less their zeros are exact, or round as in float32. In integers they could wrap around."""
    dtype = difference.expr.dtype
    if dtype.kind != "i" or dtype.itemsize == 1:
        return dtype == F32
    zeros = nn.evaluate_expression(difference.operand(1).expr, {})
    return bool(max(-int(zeros.min()), zeros.max()) <= _LARGEST_ZERO)


def _block_sizes(columns: int) -> list[int]:
    """Gives the sizes to try, longest first: a whole row, then the powers of two and three times those."""
    some = [nn.SHORTEST_BLOCK * factor << power for power in range(columns.bit_length()) for factor in (1, 3)]
    return [dims.round_up(columns, nn.LONGEST_RUN), *sorted((n for n in some if n < columns), reverse=True)]


def _form(codes: Array, block: int, book: Array | None, scales: Array, zeros: Array) -> NarrowOperands | None:
    """Packs the codes in as few bits as hold them. Signed ones are moved up to start at 0, and their zeros alike."""
    least, most = int(codes.min()), int(codes.max())
    if not (np.isfinite(scales).all() and np.isfinite(zeros).all()):
        return None
    if book is not None:
        bits, offset = 4, 0
        if least < 0 or most > 15 or not np.isfinite(book).all():
            return None
    else:
        spans = [(n, 2 ** (n - 1) * (least < 0)) for n in (2, 4, 8)]
        bits, offset = next((n, half) for n, half in spans if least + half >= 0 and most + half < 2**n)
    if offset and not np.array_equal(zeros + offset - offset, zeros):
        return None
    layout = nn.Narrow(bits, block)
    padded = np.pad(codes.view(U8), [(0, 0), (0, -codes.shape[1] % layout.run)])
    padded += offset
    numbers = () if book is None else tuple(book.astype(F32).tolist())
    return NarrowOperands(bits, block, numbers, layout.packed(padded), _narrowest(scales), _narrowest(zeros + offset))


def _narrowest(numbers: Array) -> Array:
    """Gives the numbers in the smallest dtype that holds them exactly."""
    numbers = np.asarray(numbers, F32)
    choices = (numbers.astype(dtype) for dtype in (U8, F16) if numbers.ndim)
    return next((narrow for narrow in choices if np.array_equal(narrow, numbers)), numbers)
