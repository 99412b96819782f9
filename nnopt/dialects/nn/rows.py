"""Rows of unequal length, whose real tokens lie packed together: packing them, and attention within each row."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, I64, Array
from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_at_least, require_equal
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.axes import check, check_same_dtype
from nnopt.dialects.nn.elementwise import cast, select
from nnopt.dialects.nn.indexing import gather, scatter
from nnopt.dialects.nn.movement import broadcast, concat, iota, reshape, slice_axis
from nnopt.dialects.nn.normalization import Attention
from nnopt.dialects.nn.operator import Expr, Operator, constant, dim_value
from nnopt.dialects.nn.reduction import cumulative, reduce_sum
from nnopt.dialects.nn.sizes import define


@dataclass(frozen=True)
class RowAttention(Operator):
    """Attention in which each token sees only its own row. The rows lie end to end along the axis of positions.

    The operands are `q`, `k` and `v` as for `Attention`, a `mask`, the `counts` of the rows' tokens, which add up to
    all of them, and the tokens' `positions`. The mask is a scalar, or `[rows, ..., n, n]`, of which any size may be 1.
    A query and a key read it at their positions.

    Four more operands give each row a past, which comes before its tokens and is not masked. Past keys and values are
    `[pages, ..., positions in a page, depth]`, and may be floats of 16 bits. A `table` lists the pages of each row in
    order, and `lengths` says how many positions each row has. Nothing beyond those is read.

    A value that is not finite may reach any query of its own row, even one that does not see it, but no other row.
    """

    name = "row_attention"
    arity = None
    computes = has_loops = takes_epilogue = rereads = True
    scale: float
    zero_nan: bool = False
    hides: bool = False
    causal: bool = False
    """A query sees no key that comes after it."""
    window: int = 0
    """If it is not 0, a query sees no key that lies this many places before it, or more."""
    cap: float = 0.0
    """If it is not 0, each score becomes `tanh(score / cap) * cap` before the mask is added."""

    @property
    def within_row(self) -> Attention:
        return Attention(self.scale, self.zero_nan, self.hides)

    def infer(self, *operands: Type) -> Type:
        check(len(operands) in (6, 10), f"expected 6 operands, or 10 with a past; got {len(operands)}")
        check(0 <= self.window < 2**31 and 0 <= self.cap < math.inf, "the window or the cap is out of range")
        q, k, v, mask, counts, positions = operands[:6]
        result = self.within_row.infer(q, k, v, Type((), q.dtype))
        *heads, tokens, _ = result.shape
        _check_list(counts, "counts")
        _check_list(positions, "positions")
        require_equal(tokens, k.shape[-2], "there are {0} queries, but {1} keys")
        require_equal(tokens, positions.shape[0], "there are {0} tokens, but {1} positions")
        check_same_dtype(q, mask)
        check(mask.rank in (0, q.rank + 1), "the mask must be a scalar, or have one more axis than the queries")
        for own, needed in zip(mask.shape, (counts.shape[0], *heads)):
            if own != 1:
                require_equal(own, needed, "the mask has a dimension of {0} where the scores have {1}")
        for size in mask.shape[-2:]:
            if size != 1:
                require_equal(size, mask_size(mask.shape), "the mask has {0} queries, but {1} keys")
                require_at_least(size, dims.minimum(tokens, 1), "the mask has {0} positions")
        if len(operands) == 10:
            _check_past(k, v, counts, *operands[6:])
        return result

    def evaluate(self, *operands: Array) -> Array:
        q, k, v = operands[:3]
        heads = np.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
        result = np.empty((*heads, q.shape[-2], v.shape[-1]), q.dtype)
        for own, *arrays in self.rows_of(*operands):
            result[..., own, :] = self._attend(*arrays)
        return result

    @staticmethod
    def rows_of(*operands: Array) -> Iterator[tuple[slice, Array, Array, Array, Array]]:
        """For each row that has tokens: where they lie, its queries, all its keys and values, and their mask."""
        q, k, v, mask, counts, positions, *past = operands
        if sum(_within(counts, len(positions) + 1).tolist()) != len(positions):
            raise Error(f"the counts of the rows add up to {counts.sum()}, but there are {len(positions)} tokens")
        for row, (count, end) in enumerate(zip(counts, np.cumsum(counts))):
            own = slice(end - count, end)
            keys, values, bias = k[..., own, :], v[..., own, :], _mask_of_row(mask, row, positions[own])
            if past:
                past_keys, past_values, table, lengths = past
                keys = np.concatenate([_past_of_row(past_keys, table[row], lengths[row]), keys], -2)
                values = np.concatenate([_past_of_row(past_values, table[row], lengths[row]), values], -2)
                bias = np.pad(bias, [*[(0, 0)] * (bias.ndim - 1), (lengths[row], 0)])
            if count:
                yield own, q[..., own, :], keys, values, bias

    def hidden(self, queries: int, keys: int) -> Array:
        """Which keys of a row each query does not see. The queries belong to the last keys."""
        behind = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
        return (behind < 0) & self.causal | (behind >= (self.window or keys))

    def _attend(self, q: Array, k: Array, v: Array, bias: Array) -> Array:
        real = q.dtype.type
        early, late = (self.scale, 1) if self.within_row.scales_first else (1, self.scale)
        scores = (q * real(early)) @ k.swapaxes(-1, -2) * real(late)
        if self.cap:
            scores = np.tanh(scores / real(self.cap)) * real(self.cap)
        scores = np.where(bias == -np.inf, bias, scores + bias) if self.hides else scores + bias
        scores = np.where(self.hidden(*scores.shape[-2:]), real(-np.inf), scores)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        return (np.where(np.isnan(weights), real(0), weights) if self.zero_nan else weights) @ v


def mask_size(shape: tuple[Dim, ...]) -> Dim:
    """The number of positions in the mask of a `RowAttention`."""
    return next((size for size in reversed(shape[-2:]) if size != 1), 1)


def _check_list(operand: Type, name: str) -> None:
    check(operand.rank == 1 and operand.dtype == I64, f"the {name} must be a vector of int64")


def _check_past(k: Type, v: Type, counts: Type, past_keys: Type, past_values: Type, table: Type, lengths: Type) -> None:
    for new, past in (k, past_keys), (v, past_values):
        check(past.dtype == new.dtype or dtypes.is_half(past.dtype), "the past must be as wide as the keys, or halves")
        check(past.rank == new.rank + 1, "the past must have one more axis than the new keys")
        needed = past_keys.shape[0], *new.shape[:-2], past_keys.shape[-2], new.shape[-1]
        for a, b in zip(past.shape, needed):
            require_equal(a, b, "the past has a dimension of {0} where {1} is needed")
    _check_list(lengths, "lengths")
    check(table.rank == 2 and table.dtype == I64, "the table of pages must be a matrix of int64")
    check(table.shape[1] == 1 or isinstance(past_keys.shape[-2], int), "a row of several pages needs their size fixed")
    for operand in table, lengths:
        require_equal(operand.shape[0], counts.shape[0], "the past has {0} rows, and the step has {1}")


def _within(indices: Any, size: int) -> Array:
    indices = np.asarray(indices)
    if (bad := indices[(indices < 0) | (indices >= size)]).size:
        raise Error(f"the index {bad[0]} is out of range for an axis of {size}")
    return indices


def _mask_of_row(mask: Array, row: int, positions: Array) -> Array:
    if mask.ndim:
        mask = mask[row if len(mask) != 1 else 0]
        for axis in -2, -1:
            if mask.shape[axis] != 1:
                mask = mask.take(_within(positions, mask.shape[axis]), axis)
    return np.broadcast_to(mask, (*mask.shape[:-2], len(positions), len(positions)))


def _past_of_row(pool: Array, pages: Array, length: int) -> Array:
    size = pool.shape[-2]
    _within(length, len(pages) * size + 1)
    own = np.moveaxis(pool[_within(pages[: -(-length // max(size, 1))], len(pool))], 0, -3)
    return own.reshape(*own.shape[:-3], own.shape[-3] * size, own.shape[-1])[..., :length, :]


@dataclass(frozen=True)
class AppendRows(Operator):
    """The next cache of rows that have unequal lengths: each row's past, then what is new, then zeros up to `length`.

    The operands are the past and the new positions, as `[rows, ..., positions, depth]`, and how many positions each
    row keeps of its past. A stream makes this result in the place of the past; see `nnopt.core.shapes.growth`.
    """

    name = "append_rows"
    arity = 3
    has_loops = True
    length: Dim

    def infer(self, *operands: Type) -> Type:
        past, new, kept = operands
        check_same_dtype(past, new)
        check(past.rank == new.rank >= 3, "the past and the new positions need one rank, at least 3")
        _check_list(kept, "lengths")
        require_equal(past.shape[0], kept.shape[0], "the past has {0} rows, but there are {1} lengths")
        for a, b in zip((*past.shape[:-2], past.shape[-1]), (*new.shape[:-2], new.shape[-1])):
            require_equal(a, b, "the past has a dimension of {0} where {1} is needed")
        require_at_least(self.length, new.shape[-2], "a length of {0} cannot hold {1} new positions")
        return Type((*past.shape[:-2], self.length, past.shape[-1]), past.dtype)

    def evaluate(self, *operands: Array) -> Array:
        past, new, kept = operands
        length, added = dims.evaluate(self.length, {}), new.shape[-2]
        result = np.zeros((*past.shape[:-2], length, past.shape[-1]), past.dtype)
        for row, count in enumerate(_within(kept, min(past.shape[-2], length - added) + 1)):
            result[row, ..., : count + added, :] = np.concatenate([past[row, ..., :count, :], new[row]], -2)
        return result


class Packing:
    """The tokens that a boolean mask `[rows, n]` calls real, packed in their order. Their number is a computed size."""

    def __init__(self, mask: Expr, symbol: str) -> None:
        check(mask.rank == 2 and mask.dtype == BOOL, "the mask must be a matrix of booleans")
        self.mask, self.tokens = mask, dims.symbol(symbol)
        rows, n = mask.shape
        ones, is_real = cast(mask, I64), reshape(mask, (rows * n,))
        self.counts = reshape(reduce_sum(ones, [1]), (rows,))
        """The number of tokens in each row."""
        self.definition = define(reshape(reduce_sum(self.counts, [0]), ()), symbol)
        """It gives the symbol its value, and must come before all that uses the packed tokens."""
        numbers = cumulative(reshape(ones, (rows * n,)), 0) - 1
        self._numbers = select(is_real, numbers, dim_value(self.tokens, I64))
        """The number of the token at each place of the mask. All padding gets the one after the last."""
        places = scatter(_zeros((self.tokens + 1,), I64), self._numbers, iota(rows * n), 0)
        self._places = slice_axis(places, 0, 0, self.tokens)
        self.positions = self.pack(broadcast(iota(n), (rows, n)))
        """The column of each token."""

    def pack(self, x: Expr) -> Expr:
        """From `[rows, n, ...]` to `[tokens, ...]`."""
        return gather(reshape(x, (self._numbers.shape[0], *x.shape[2:])), self._places, 0)

    def unpack(self, x: Expr) -> Expr:
        """From `[tokens, ...]` to `[rows, n, ...]`, with zeros for the padding."""
        return gather(with_zeros_after(x), reshape(self._numbers, self.mask.shape), 0)


def _zeros(shape: tuple[Dim, ...], dtype: dtypes.DType) -> Expr:
    return broadcast(constant(0, dtype), shape)


def with_zeros_after(x: Expr) -> Expr:
    """One more token, of zeros, which stands for any that is missing."""
    return concat([x, _zeros((1, *x.shape[1:]), x.dtype)], 0)
