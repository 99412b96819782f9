"""Finding where numbers belong: in a sorted row, or among the bins of a histogram."""

from typing import Any

import torch

from nnopt.core.dtypes import I64
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.aten.registry import Call, as_tensor, op
from nnopt.frontends.aten.tensors import dtype_of


def count_before(rows: Expr, values: Expr, *, includes_equal: bool) -> Expr:
    """For each value, how many elements of its sorted row are less than it. One row may serve all values.

    This is a binary search, which settles one bit of the count in each step. NaN comes after all numbers.
    """
    length, flat = rows.shape[-1], nn.reshaped(rows, [rows.type.size])
    count = nn.stretched(nn.constant(0, I64), values.shape)
    if length == 0:
        return count
    starts = nn.reshaped(
        nn.iota(dims.product(rows.shape[:-1])) * length, (*rows.shape[:-1], 1) if rows.rank > 1 else ()
    )
    for bit in reversed(range(int(min(dims.bounds(length)[1], nn.LARGEST_SIZE)).bit_length())):
        trial = count + (1 << bit)
        element = nn.gather(flat, starts + nn.minimum(trial, length) - 1, 0)
        is_past = element > values if includes_equal else element >= values
        count = nn.select(nn.bit_or(is_past, trial > length), count, trial)
    return count


def _search(call: Call, rows: Expr, values: Expr, includes_equal: bool) -> Expr:
    dtype = dtype_of(torch.result_type(call.traced(0), call.traced(1)))
    return count_before(as_tensor(rows, dtype), as_tensor(values, dtype), includes_equal=includes_equal)


@op("searchsorted.Tensor")
def search_sorted(
    call: Call, rows: Expr, values: Expr, out_int32: bool = False, right: bool = False, side: str | None = None
) -> Expr:
    return _search(call, rows, values, right or side == "right")


@op("bucketize.Tensor")
def bucketize(call: Call, values: Expr, edges: Expr, out_int32: bool = False, right: bool = False) -> Expr:
    return _search(call, edges, values, right)


@op("histc")
def histogram(call: Call, x: Expr, bins: int, low: Any, high: Any) -> Expr:
    """Equal limits stand for the data's own. What lies outside them is counted in a spare bin, which is cut off."""
    is_automatic = low == high and x.type.size != 0
    x = nn.reshaped(x, [x.type.size])
    low, high = (as_tensor(limit, x.dtype) for limit in (low, high))
    if is_automatic:
        low, high = nn.reduce_min(x, [0]), nn.reduce_max(x, [0])
        call.computed.require(nn.maximum(abs(low), abs(high)) < float("inf"), "the range is not finite")
    margin = nn.cast(nn.equal(low, high), x.dtype)
    low, high = low - margin, high + margin
    place = nn.minimum(nn.cast((x - low) * as_tensor(bins, x.dtype) / (high - low), I64), bins - 1)
    place = nn.select(nn.bit_and(low <= x, x <= high), place, bins)
    zeros, ones = nn.stretched(nn.constant(0, I64), [bins + 1]), nn.stretched(nn.constant(1, I64), x.shape)
    return nn.sliced(nn.scatter(zeros, place, ones, 0, "add"), 0, 0, bins)
