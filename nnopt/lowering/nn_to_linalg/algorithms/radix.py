"""Sorting a whole row by counting: one stable pass for each byte of the keys, from the lowest."""

from xdsl.dialects.builtin import i64

from nnopt.core.dtypes import I64
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.lowering.nn_to_linalg.kernel import KernelBuilder
from nnopt.lowering.nn_to_linalg.tensors import Index, Tensor, roots

_DIGITS = 256
"""A digit is one byte of a key, and so takes this many values."""


def sort_by_digits(kernel: KernelBuilder, out: Tensor, axis: int, count: Dim, key: Expr) -> None:
    builder, size, passes = kernel.builder, key.shape[axis], key.dtype.itemsize

    def sort(row: Index) -> None:
        keys, order = kernel.empty([size], key.dtype), kernel.empty([2, size], I64)
        digits, starts = kernel.empty([size], I64), kernel.empty([_DIGITS + 1], I64)

        def count_one(place: Dim) -> None:
            with kernel.generic([]) as g:
                g.store(starts[place,], g.load(starts[place,]) + 1)

        with kernel.generic([size]) as g:
            (i,) = g.index
            # With their sign bits flipped, signed keys have the order of unsigned ones.
            sign_bit = 1 << (8 * passes - 1)
            g.store(keys[i,], kernel.element(g, key, nn.with_dim(tuple(row), axis, i)) ^ sign_bit)
            g.store(order[0, i], g.integer(i))
        for byte in builder.loop(0, passes, roots(order, digits, starts)):
            with kernel.generic([size]) as g:
                (i,) = g.index
                own = g.load(keys[g.position(g.load(order[byte % 2, i])),])
                if own.element != i64:
                    own = own.convert("extui", i64)
                g.store(digits[i,], own >> g.integer(8 * byte) & _DIGITS - 1)
            with kernel.generic([_DIGITS + 1]) as g:
                g.store(starts[g.index], 0)
            for i in builder.loop(0, size, roots(starts)):
                count_one(digits.index_at([i]) + 1)
            for digit in builder.loop(1, _DIGITS, roots(starts)):
                with kernel.generic([]) as g:
                    g.store(starts[digit,], g.load(starts[digit,]) + g.load(starts[digit - 1,]))
            for i in builder.loop(0, size, roots(order, starts)):
                digit = digits.index_at([i])
                place = starts.index_at([digit])
                source = order.index_at([byte % 2, i])
                with kernel.generic([]) as g:
                    g.store(order[1 - byte % 2, place], g.integer(source))
                count_one(digit)
        with kernel.generic([count]) as g:
            g.store(out[nn.with_dim(tuple(row), axis, g.index[0])], g.load(order[passes % 2, g.index[0]]))

    for row in builder.loops(nn.with_dim(key.shape, axis, 1), roots(out), parallel=kernel.target.threads > 1):
        sort(row)
