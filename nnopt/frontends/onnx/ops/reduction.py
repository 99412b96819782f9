"""Reductions, running totals, and the ops that rank elements."""

from collections.abc import Callable

import numpy as np

from nnopt.core import dtypes
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.forms import Ints
from nnopt.frontends.common.selection import arg_extreme, top
from nnopt.frontends.onnx.registry import op

Reduction = Callable[[Expr, Ints], Expr]


def _in_floats(reduction: Reduction) -> Reduction:
    def converted(x: Expr, over: Ints) -> Expr:
        return (
            reduction(x, over)
            if dtypes.is_float(x.dtype)
            else nn.cast(reduction(nn.cast(x, dtypes.F64), over), x.dtype)
        )

    return converted


def _log_sum_exp(x: Expr, over: Ints) -> Expr:
    peak = nn.reduce_max(x, over)
    shift = nn.select(nn.less(nn.absolute(peak), np.inf), peak, 0)
    return nn.log(nn.reduce_sum(nn.exp(x - shift), over)) + shift


def _declare(name: str, reduction: Reduction, widens: bool = False) -> None:
    @op(name, widens=widens)
    def reduce(x: Expr, axes: Ints = (), *, keepdims: int, noop_with_empty_axes: int = 0) -> Expr:
        if not axes and not noop_with_empty_axes:
            axes = range(x.rank)
        over = sorted({forms.axis_in(axis, x.rank) for axis in axes})
        if not over:  # what comes before and after the reduction, such as a square, still applies
            return forms.squeeze(reduction(forms.unsqueeze(x, 0), [0]), [0])
        return reduction(x, over) if keepdims else forms.squeeze(reduction(x, over), over)


_declare("ReduceSum", nn.reduce_sum)
_declare("ReduceProd", nn.reduce_prod)
_declare("ReduceMax", nn.reduce_max)
_declare("ReduceMin", nn.reduce_min)
_declare("ReduceMean", nn.reduce_mean)
_declare("ReduceL1", lambda x, over: nn.reduce_sum(nn.absolute(x), over))
_declare("ReduceSumSquare", lambda x, over: nn.reduce_sum(nn.square(x), over), widens=True)
_declare("ReduceL2", _in_floats(lambda x, over: nn.sqrt(nn.reduce_sum(nn.square(x), over))), widens=True)
_declare("ReduceLogSum", _in_floats(lambda x, over: nn.log(nn.reduce_sum(x, over))), widens=True)
_declare("ReduceLogSumExp", _in_floats(_log_sum_exp), widens=True)


def _declare_arg(name: str, largest: bool) -> None:
    @op(name)
    def arg(x: Expr, *, axis: int, keepdims: int, select_last_index: int = 0) -> Expr:
        axis = forms.axis_in(axis, x.rank)
        index = arg_extreme(x, axis, largest, bool(select_last_index))
        return index if keepdims else forms.squeeze(index, [axis])


_declare_arg("ArgMax", largest=True)
_declare_arg("ArgMin", largest=False)


@op("TopK", ignores=("sorted",))
def top_k(x: Expr, k: Dim, *, axis: int, largest: int = 1) -> tuple[Expr, Expr]:
    return top(x, k, forms.axis_in(axis, x.rank), bool(largest))


def _declare_cumulative(name: str, combine: str, start: int) -> None:
    @op(name)
    def cumulative(x: Expr, axis: int, *, exclusive: int, reverse: int) -> Expr:
        axis = forms.axis_in(axis, x.rank)
        x = forms.flip(x, axis) if reverse else x
        x = nn.sliced(forms.pad_axis(x, axis, 1, 0, start), axis, 0, x.shape[axis]) if exclusive else x
        totals = nn.cumulative(x, axis, combine)
        return forms.flip(totals, axis) if reverse else totals


_declare_cumulative("CumSum", "add", 0)
_declare_cumulative("CumProd", "mul", 1)
