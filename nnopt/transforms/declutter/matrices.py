"""A product with weights, seen as rows of data times one matrix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr


def _is_plain(einsum: nn.Einsum) -> bool:
    """Whether each letter stands in just two of the three terms, and once in each."""
    letters = "".join(einsum.terms)
    has_diagonal = any(len(set(term)) < len(term) for term in einsum.terms)
    return not has_diagonal and all(letters.count(letter) == 2 for letter in letters)


def with_zeros_after_each_row(x: Expr, count: Dim) -> Expr:
    """Makes the last axis longer by `count`."""
    return nn.pad(x, 0, [0] * x.rank, [*[0] * (x.rank - 1), count]) if count else x


def before_widening(value: SSAValue) -> nn.Value:
    """The constant of 16-bit floats that a value is widened from, as a checkpoint's weights are, or else the value."""
    if isinstance(value.owner, nn.Op) and nn.is_widened_constant(value):
        return nn.Value(value.owner.operands[0])
    return nn.Value(value)


@dataclass(frozen=True)
class AsMatrices:
    """An einsum that is `result(data @ matrix.T)`, whatever the order and the number of its axes."""

    data: Expr
    matrix: Expr
    shape: Shape
    """The shape of the product, with the matrix's rows split into the axes that they were."""
    order: Sequence[int]
    """The permutation that takes `shape` to the shape of the einsum's result."""

    @staticmethod
    def of(einsum: nn.Einsum, operands: Sequence[Expr], are_weights: Sequence[bool]) -> AsMatrices | None:
        """Gives the einsum as matrices, if it is plain and just one of its operands is weights."""
        if sum(are_weights) != 1 or not _is_plain(einsum):
            return None
        data_side, weights_side = (1, 0) if are_weights[0] else (0, 1)
        x, x_letters = operands[data_side], einsum.terms[data_side]
        w, w_letters = operands[weights_side], einsum.terms[weights_side]
        result = einsum.terms[2]
        rows = [letter for letter in result if letter in x_letters]
        columns = [letter for letter in result if letter in w_letters]
        summed = [letter for letter in x_letters if letter not in result]

        sizes = dict(zip(x_letters, x.shape)) | dict(zip(w_letters, w.shape))
        row_shape = tuple(sizes[letter] for letter in rows)
        column_shape = tuple(sizes[letter] for letter in columns)
        depth = dims.product(sizes[letter] for letter in summed)
        data = nn.transposed(x, [x_letters.index(letter) for letter in rows + summed])
        matrix = nn.transposed(w, [w_letters.index(letter) for letter in columns + summed])
        return AsMatrices(
            data=nn.reshaped(data, (*row_shape, depth)),
            matrix=nn.reshaped(matrix, (dims.product(column_shape), depth)),
            shape=row_shape + column_shape,
            order=[(rows + columns).index(letter) for letter in result],
        )

    def result(self, product: Expr) -> Expr:
        return nn.transposed(nn.reshaped(product, self.shape), self.order)
