"""The work between the products of a quantized model, done on its bytes or with fewer conversions."""

import numpy as np

from nnopt.core.dtypes import F32, I8, I16, U8, Array
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr, cast, constant
from nnopt.rewrite import either, one_of, rule, variables

q, zero, scale = variables("q zero scale")
pool = one_of("pool", nn.MaxPool)


def is_centred_byte(q: Expr, zero: Array | int = 0) -> bool:
    """The difference can neither wrap around in int16 nor round in float32."""
    return q.dtype in (I8, U8) and bool(np.all(np.abs(np.asarray(zero, np.int32)) <= 255))


@rule(cast(cast(q, I16) - constant(zero), F32), when=is_centred_byte)
def centre_in_float(q: Expr, zero: Array) -> Expr:
    """Bytes that serve no product need not pass through int16."""
    return cast(q, F32) - zero.astype(F32)


def keeps_the_order(scale: Array, zero: Array | int = 0) -> bool:
    """There is one scale, which is positive, and one zero."""
    return scale.ndim == 0 and np.ndim(zero) == 0 and bool(np.isfinite(scale) and scale > 0)


def every_window_meets_data(pool: nn.MaxPool) -> bool:
    """A window of nothing but padding gives the least value of its type, which is another one for bytes."""
    for taps, dilation, low, high in zip(pool.window, pool.dilations, pool.low, pool.high):
        for padding in low, high:
            if padding != 0 and not (dilation == 1 and dims.is_at_least(taps - 1, padding)):
                return False
    return True


@rule(
    pool(either(cast(cast(q, I16) - constant(zero), F32), cast(cast(q, I16), F32), cast(q, F32)) * constant(scale)),
    when=[is_centred_byte, keeps_the_order, every_window_meets_data],
)
def pool_codes(pool: nn.MaxPool, q: Expr, scale: Array, zero: Array | int = 0) -> Expr:
    return cast(cast(pool(q), I16) - np.asarray(zero, I16), F32) * scale
