"""Sums of products: einsum, and matmul as its shorthand."""

import math
import re
import string
from dataclasses import dataclass

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array, DType
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_equal
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.axes import AxisMap, broadcast_shapes, check, check_same_dtype
from nnopt.dialects.nn.movement import reshape
from nnopt.dialects.nn.operator import Expr, Operand, Operator, apply
from nnopt.dialects.nn.reduction import summing_dtype

_LONGEST_NARROW_SUM = 1 << 14
"""The reference takes a sum of more terms in float64. Doing so for every product would double its time and memory."""

LETTERS = string.ascii_letters


def product_dtype(a: Type, b: Type, widen: bool) -> DType:
    """With `widen`, short integers are multiplied and summed in int32, which is the exact core of quantized models.

    bfloat16 is then multiplied and summed in float32, and a number too small to be normal may count as 0.
    """
    if widen and a.dtype.name == b.dtype.name == "bfloat16":
        return dtypes.F32
    if widen and {a.dtype, b.dtype} <= {dtypes.U8, dtypes.I8}:
        return dtypes.I32
    check_same_dtype(a, b)
    check(a.dtype != dtypes.BOOL, "it is not defined for bool")
    check(not widen or a.dtype == dtypes.I16, "only int16, bytes and bfloat16 can widen")
    return dtypes.I32 if widen else a.dtype


def widened(operand: Array) -> Array:
    """An operand of a product that widens, in the type of its sums. bfloat16 arrives as float32 already."""
    return operand if operand.dtype.kind == "f" else operand.astype(dtypes.I32)


@dataclass(frozen=True)
class Einsum(Operator):
    """Two operands and an explicit result, as in `bmk,kn->bmn`. A letter has one size wherever it stands."""

    name = "einsum"
    arity = 2
    computes = has_loops = takes_epilogue = rereads = True
    equation: str
    widen: bool = False
    coarse: bool = False
    """The model allows its kernel to round one operand to 8 bits by blocks, if the other has no more than 4."""

    @property
    def terms(self) -> tuple[str, str, str]:
        left, right, result = re.split(",|->", self.equation)
        return left, right, result

    def sizes(self, *operands: Type) -> dict[str, Dim]:
        sizes: dict[str, Dim] = {}
        for letters, operand in zip(self.terms, operands):
            check(len(letters) == operand.rank, f"'{letters}' does not fit {operand.rank} axes")
            for letter, dim in zip(letters, operand.shape):
                sizes[letter] = require_equal(sizes.get(letter, dim), dim, f"'{letter}' is both {{0}} and {{1}}")
        return sizes

    def infer(self, *operands: Type) -> Type:
        check(re.fullmatch("[a-zA-Z]*,[a-zA-Z]*->[a-zA-Z]*", self.equation), "expected an equation like 'mk,kn->mn'")
        sizes, result = self.sizes(*operands), self.terms[2]
        check(len(set(result)) == len(result), "a letter of the result is repeated")
        check(set(result) <= set(sizes), "a letter of the result is in no operand")
        return Type(tuple(sizes[letter] for letter in result), product_dtype(operands[0], operands[1], self.widen))

    def evaluate(self, *operands: Array) -> Array:
        a, b = map(widened, operands) if self.widen else operands
        left, right, result = self.terms
        sizes = dict(zip(left + right, a.shape + b.shape))

        def spanning(x: Array, term: str) -> tuple[Array, str]:
            """The operand, repeated along the summed letters that it lacks, and its new term.

            NumPy would sum a letter of one operand before multiplying, which turns inf - inf into an infinity.
            """
            lacking = "".join(letter for letter in sizes if letter not in term + result)
            return np.broadcast_to(x, (*map(sizes.__getitem__, lacking), *x.shape)).copy(), lacking + term

        if not set(left) ^ set(right) <= set(result):
            (a, left), (b, right) = spanning(a, left), spanning(b, right)
        if math.prod(size for letter, size in sizes.items() if letter not in result) > _LONGEST_NARROW_SUM:
            a, b = a.astype(summing_dtype(a.dtype)), b.astype(summing_dtype(b.dtype))
        return np.einsum(f"{left},{right}->{result}", a, b, optimize=True)

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        *inputs, output = self.terms
        return {
            axis: tuple(term.index(letter) if letter in term else None for term in inputs)
            for axis, letter in enumerate(output)
            if all(term.count(letter) <= 1 for term in inputs)
        }


@dataclass(frozen=True)
class MatMul(Operator):
    """NumPy's `matmul`."""

    name = "matmul"
    arity = 2
    takes_epilogue = rereads = True
    widen: bool = False

    def infer(self, *operands: Type) -> Type:
        a, b = operands
        check(a.rank and b.rank, "scalars have no matrix product")
        require_equal(a.shape[-1], b.shape[max(b.rank - 2, 0)], "{0} columns cannot meet {1} rows")
        columns = b.shape[-1:] if b.rank > 1 else ()
        shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns)
        return Type(shape, product_dtype(a, b, self.widen))

    def expand(self, *operands: Expr) -> Expr:
        a, b = operands
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        letters = [letter for letter in LETTERS if letter not in "mkn"][: len(batch)]

        def without_stretched_axes(x: Expr) -> tuple[Expr, str]:
            own = x.shape[:-2]
            aligned = zip(letters[len(batch) - len(own) :], own, batch[len(batch) - len(own) :])
            kept = {letter: dim for letter, dim, full in aligned if dim != 1 or full == 1}
            return x if len(kept) == len(own) else reshape(x, (*kept.values(), *x.shape[-2:])), "".join(kept)

        m, n = "m" * (a.rank > 1), "n" * (b.rank > 1)
        (a, left), (b, right) = without_stretched_axes(a), without_stretched_axes(b)
        widen = self.widen and a.dtype != dtypes.F32  # the reference has widened bfloat16 already
        return einsum(a, b, f"{left}{m}k,{right}k{n}->{''.join(letters)}{m}{n}", widen)


def einsum(a: Operand, b: Operand, equation: str, widen: bool = False) -> Expr:
    return apply(Einsum(equation, widen), a, b)


def matmul(a: Operand, b: Operand, widen: bool = False) -> Expr:
    return apply(MatMul(widen), a, b)
