"""Products of quantized tensors on their bytes, for the CPUs that multiply four bytes in each lane.

In portable `nn` both operands are int16, with their zero points taken off. Here the data goes back to its codes, and
its zero point comes off afterwards, through the sums of the weights.
"""

from dataclasses import replace

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import I8, I16, I32, U8, Array, DType
from nnopt.core.machine import Machine, cheapest
from nnopt.core.target import PRESETS
from nnopt.core.ways import SEVEN_BITS, Way, largest_magnitude
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr, cast, constant
from nnopt.rewrite import either, one_of, rule, scalar, variables
from nnopt.schedule.planner import FEWEST_PACKED_COLUMNS, way_for

BYTES_PER_WORD = 4
"""The sum must be a multiple of this many terms, which is the shortest step of a way on bytes."""

q, zero, number, w = variables("q zero number w")
product, view = one_of("product", nn.Einsum, nn.Conv), one_of("view", nn.Transpose, nn.Reshape)
centred = either(cast(q, I16) - cast(zero, I16), cast(q, I16) - scalar(number), cast(q, I16))
Product = nn.Einsum | nn.Conv


def are_codes(q: Expr, zero: Expr | None = None, number: int = 0) -> bool:
    """The data is bytes, and has one zero point, which is such a byte too."""
    if q.dtype not in (U8, I8):
        return False
    low, high = dtypes.limits(q.dtype)
    return low <= number <= high and (zero is None or (zero.dtype == q.dtype and zero.rank == 0))


def _filter_axis(product: Product, w: Array) -> int | None:
    """The axis of the weights that is the result's last, if the sum runs along the data's last axis in whole words."""
    if isinstance(product, nn.Conv):
        return 0 if product.channels_last and product.groups == 1 else None
    left, right, result = product.terms
    if not (left and result and left[:-1] == result[:-1] and sorted(right) == sorted(left[-1] + result[-1])):
        return None
    is_plain = len({*left, result[-1]}) == len(left) + 1 and w.shape[right.index(left[-1])] % BYTES_PER_WORD == 0
    return right.index(result[-1]) if is_plain else None


def is_wide_integer_layer(product: Product, w: Array) -> bool:
    axis = _filter_axis(product, w) if product.widen and w.size else None
    return axis is not None and w.shape[axis] >= FEWEST_PACKED_COLUMNS


def _way_on_bytes(w: Array, machine: Machine) -> Way | None:
    """The machine's cheapest way that is exact on the bytes of these weights, if it beats that on int16."""
    least, most = int(w.min()), int(w.max())
    if least < np.iinfo(I8).min or most > np.iinfo(I8).max:
        return None
    bound = SEVEN_BITS if max(-least, most) <= SEVEN_BITS else largest_magnitude(I8)
    on_shorts = way_for((I16, I16, I32), largest_magnitude(I16) ** 2, machine)
    way = cheapest(way_for((data, I8, I32), largest_magnitude(data) * bound, machine) for data in (U8, I8))
    return way if way.cost < on_shorts.cost and way.terms >= BYTES_PER_WORD else None


def cpu_multiplies_them_exactly(w: Array, target: Machine = PRESETS["avx2-vnni"]) -> bool:
    return _way_on_bytes(w, target) is not None


def _recoded(codes: Expr, dtype: DType) -> Expr:
    """The same codes in the other signedness, which moves them and their zero point alike by 128."""
    return codes if codes.dtype == dtype else nn.bit_xor(cast(codes, dtype), np.uint8(128).view(dtype))


@rule(
    product(either(centred, view(centred)), constant(w)),
    when=[are_codes, is_wide_integer_layer, cpu_multiplies_them_exactly],
    shared=True,
)
def multiply_bytes(
    product: Product,
    q: Expr,
    w: Array,
    zero: Expr | None = None,
    number: int = 0,
    view: nn.Operator | None = None,
    target: Machine = PRESETS["avx2-vnni"],
) -> Expr:
    """A convolution is padded with the zero point, and its channels are filled up to whole words."""
    zero = constant(number, q.dtype) if zero is None else zero
    way = _way_on_bytes(w, target)
    assert way is not None and way.types is not None
    x, zero = _recoded(q, way.types[0]), _recoded(zero, way.types[0])
    x = x if view is None else view(x)
    sums = w.sum(tuple(axis for axis in range(w.ndim) if axis != _filter_axis(product, w)), I32)
    if isinstance(product, nn.Conv):
        lacking, none = -w.shape[1] % BYTES_PER_WORD, (0,) * len(product.low)
        if lacking or product.is_padded:
            x = nn.pad(x, zero, (0, *product.low, 0), (0, *product.high, lacking))
        w = np.pad(w, [(0, lacking if axis == 1 else 0) for axis in range(w.ndim)])
        product = replace(product, low=none, high=none)
    return product(x, constant(w, I8)) - cast(zero, I32) * sums
