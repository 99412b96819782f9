"""Layers that multiply in bfloat16 and sum in float32 where that pays, if the user or the model asks for it."""

from dataclasses import replace

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import F32, Array
from nnopt.core.machine import Machine
from nnopt.core.target import PRESETS
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr, cast, constant
from nnopt.rewrite import LOSSY, ROUNDING, either, one_of, rule, variables
from nnopt.rewrite.filters import is_hand_written
from nnopt.schedule.planner import FEWEST_PACKED_COLUMNS, way_for

BF16 = dtypes.dtype_spelled("bf16")
FEWEST_TERMS = 16
"""With fewer terms side by side, as the colours of an image are, rounding the data takes longer than it saves."""
LARGEST_WEIGHT = 2.0**10
"""The instructions take denormal data as 0, which no weight of up to this size could turn into a number of note."""

x, w = variables("x w")
product = one_of("product", nn.Einsum, nn.Conv)
Product = nn.Einsum | nn.Conv


def cpu_multiplies_bfloat16(target: Machine = PRESETS["avx512-bf16"]) -> bool:
    return way_for((BF16, BF16, F32), 1, target).terms > 1


def is_wide_float_layer(product: Product, x: Expr, w: Array, target: Machine = PRESETS["avx512-bf16"]) -> bool:
    """Its sum runs along the data's last axis in whole pairs. Only a matrix engine saves more than Winograd does."""
    if x.dtype not in (F32, BF16) or w.dtype not in (F32, BF16) or product.widen or not w.size:
        return False
    if isinstance(product, nn.Conv):
        gains = not product.winograd or target.engine_way((BF16, BF16, F32)) is not None
        columns, terms = w.shape[:2] if gains and product.channels_last and product.groups == 1 else (0, 0)
    else:
        left, right, result = product.terms
        sizes = dict(zip(right, w.shape))
        columns = int(np.prod([size for letter, size in sizes.items() if letter not in left]))
        terms = sizes.get(left[-1:], 0) if left[-1:] not in result else 0
    return columns >= FEWEST_PACKED_COLUMNS and terms >= FEWEST_TERMS and terms % 2 == 0


def is_no_filter(result: nn.Value) -> bool:
    """Weights that were written by hand may take the difference of nearly equal numbers."""
    return not is_hand_written(result.value)


@rule(
    product(x, either(constant(w), cast(constant(w), F32))),
    when=[cpu_multiplies_bfloat16, is_wide_float_layer, is_no_filter],
    numerics=LOSSY,
    setting="precision=bfloat16",
    shared=True,
)
def round_to_bfloat16(product: Product, x: Expr, w: Array) -> Expr:
    direct = replace(product, winograd=0) if isinstance(product, nn.Conv) else product
    total = replace(direct, widen=True)(x if x.dtype == BF16 else cast(x, BF16), constant(w.astype(BF16)))
    return total if x.dtype == F32 else cast(total, BF16)


def are_moderate_bfloat16(x: Expr, w: Array) -> bool:
    """No weight is denormal or very large."""
    if x.dtype != BF16 or w.dtype != BF16:
        return False
    sizes = w.view(np.uint16) & 0x7FFF  # these bits are ordered as the magnitudes are
    least, most = np.array([2.0**-126, LARGEST_WEIGHT], BF16).view(np.uint16)
    return bool(sizes.max(initial=0) <= most and not ((sizes != 0) & (sizes < least)).any())


@rule(
    product(x, constant(w)),
    when=[cpu_multiplies_bfloat16, is_wide_float_layer, are_moderate_bfloat16],
    numerics=ROUNDING,
    shared=True,
)
def multiply_bfloat16(product: Product, x: Expr, w: Array) -> Expr:
    """The products of a bfloat16 model are exact in float32, so it needs no setting for this."""
    return cast(replace(product, widen=True)(x, constant(w)), BF16)
