"""Tensors from nothing, noise, and the ops between tensors and Python's numbers."""

from typing import Any

from nnopt.aten.registry import Call, as_tensor, op, widened
from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, F64, I64
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.onnx.importer.ops import forms, noise


def _filled(call: Call, value: Any) -> Expr:
    return nn.stretched(as_tensor(value, call.dtype), call.shape)


op("full full_like fill.Scalar fill.Tensor")(lambda call, like, value: _filled(call, value))
op("scalar_tensor")(_filled)
op("empty.memory_format empty_strided empty_permuted empty_like", linear_in=1)(lambda call, *like: _filled(call, 0))


@op("arange.start_step")
def arange(call: Call, start: Any, end: Any, step: Any) -> Expr:
    """Floats are worked out in float64."""
    dtype = F64 if dtypes.is_float(call.dtype) or float in (type(start), type(step)) else I64
    return forms.cast(nn.iota(call.shape[0]), dtype) * as_tensor(step, dtype) + as_tensor(start, dtype)


def _uniform(call: Call, low: float = 0, high: float = 1, dtype: dtypes.DType | None = None) -> Expr:
    like = forms.full(call.shape, 0, call.dtype if dtype is None else dtype)
    return noise.random_uniform_like(call.node, like, low=low, high=high)


op("rand rand_like")(lambda call, like: _uniform(call))
op("uniform")(lambda call, like, low, high: _uniform(call, low, high))
op("randint")(lambda call, high, shape: _whole(call, 0, high))
op("randint_like")(lambda call, like, high: _whole(call, 0, high))
op("randint.low")(lambda call, low, high, shape: _whole(call, low, high))
op("bernoulli")(lambda call, chance: _uniform(call, dtype=F64) < forms.cast(chance, F64))
op("bernoulli.p")(lambda call, like, chance: _uniform(call, dtype=F64) < chance)
op("randperm")(lambda call, count: nn.arg_sort(_uniform(call, dtype=F64), 0, call.shape[0]))


def _whole(call: Call, low: Any, high: Any) -> Expr:
    low, high = as_tensor(low, I64), as_tensor(high, I64)
    return nn.cast(_uniform(call, dtype=F64) * nn.cast(high - low, F64), I64) + low


@op("randn randn_like normal_functional")
def normal(call: Call, like: Any, mean: float = 0, deviation: float = 1) -> Expr:
    return noise.random_normal_like(call.node, _filled(call, 0), mean=mean, scale=deviation)


@op("native_dropout")
def dropout(call: Call, x: Expr, chance: float, is_training: bool | None) -> tuple[Expr, Expr]:
    if is_training is False:
        return x, forms.full(x.shape, True, BOOL)
    is_kept = _uniform(call, dtype=F64) >= chance
    return widened(x) * nn.cast(is_kept, dtypes.working(x.dtype)) * (1 / (1 - chance) if chance < 1 else 0), is_kept


@op("_local_scalar_dense item")
def item(x: Expr) -> Expr:
    return forms.cast(forms.scalar(x), BOOL if x.dtype == BOOL else F64 if dtypes.is_float(x.dtype) else I64)


@op("_assert_async _assert_async.msg _assert_scalar")
def require(call: Call, condition: Any, message: str = "an assertion failed") -> None:
    if condition is not True:
        call.node.computed.require(as_tensor(condition, BOOL), message.partition("\n")[0])


@op("_assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size", takes_complex=True)
def promise(*claims: Any, min: Any = None, max: Any = None) -> None:
    """These need no code: tracing has checked the claim, or an assertion beside it does."""
