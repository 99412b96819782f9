"""Tensors from nothing, and the ops between tensors and Python's numbers."""

from typing import Any

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, F64, I64
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.aten.registry import Call, as_tensor, op
from nnopt.frontends.common import forms


def _filled(call: Call, value: Any) -> Expr:
    return nn.stretched(as_tensor(value, call.dtype), call.shape)


op("full full_like fill.Scalar fill.Tensor")(lambda call, like, value: _filled(call, value))
op("scalar_tensor prims.scalar_tensor")(_filled)
op("empty.memory_format empty_strided empty_permuted empty_like", linear_in=1)(lambda call, *like: _filled(call, 0))


@op("arange.start_step")
def arange(call: Call, start: Any, end: Any, step: Any) -> Expr:
    """Floats are worked out in float64."""
    dtype = F64 if dtypes.is_float(call.dtype) or float in (type(start), type(step)) else I64
    return forms.cast(nn.iota(call.shape[0]), dtype) * as_tensor(step, dtype) + as_tensor(start, dtype)


@op("_local_scalar_dense item")
def item(x: Expr) -> Expr:
    return forms.cast(forms.scalar(x), BOOL if x.dtype == BOOL else F64 if dtypes.is_float(x.dtype) else I64)


@op("_assert_async _assert_async.msg _assert_scalar")
def require(call: Call, condition: Any, message: str = "an assertion failed") -> None:
    if condition is not True:
        call.computed.require(as_tensor(condition, BOOL), message.partition("\n")[0])


@op("_assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size", takes_complex=True)
def promise(*claims: Any, min: Any = None, max: Any = None) -> None:
    """These need no code: tracing has checked the claim, or an assertion beside it does."""
