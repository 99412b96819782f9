"""A product with weights, seen as rows of data times one matrix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Shape
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr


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
        """The einsum as matrices, if just one operand is weights and each letter is in just two of the three terms."""
        *terms, result = einsum.terms
        letters = "".join(einsum.terms)
        is_plain = all(len(set(term)) == len(term) for term in terms) and all(letters.count(c) == 2 for c in letters)
        if not is_plain or sum(are_weights) != 1:
            return None
        (x, own), (w, theirs) = list(zip(operands, terms))[:: -1 if are_weights[0] else 1]
        sizes = {**dict(zip(own, x.shape)), **dict(zip(theirs, w.shape))}
        rows, columns = ([letter for letter in result if letter in term] for term in (own, theirs))
        summed = [letter for letter in own if letter not in result]
        width, depth = (dims.product(map(sizes.__getitem__, some)) for some in (columns, summed))
        data = nn.reshaped(nn.transposed(x, [*map(own.index, rows + summed)]), (*map(sizes.__getitem__, rows), depth))
        matrix = nn.reshaped(nn.transposed(w, [*map(theirs.index, columns + summed)]), (width, depth))
        shape = tuple(map(sizes.__getitem__, rows + columns))
        return AsMatrices(data, matrix, shape, [*map((rows + columns).index, result)])

    def result(self, product: Expr) -> Expr:
        return nn.transposed(nn.reshaped(product, self.shape), self.order)
