"""`floor(size * scale)` in float32, as a formula of an open size."""

from fractions import Fraction
from functools import lru_cache

import numpy as np

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_at_least
from nnopt.frontends.common import sizes

_DIGITS = 24
"""The bits in the significand of a float32."""
_TRIED = 1 << 17
"""The largest size for which a simple fraction is compared with the scale, and for which it may then stand in."""


def scaled_size(size: Dim, scale: float) -> Dim:
    """`floor(size * scale)` for a positive float32 scale. The product is rounded first, which may give one more."""
    top, bottom = scale.as_integer_ratio()
    if not isinstance(size, int):
        if top <= 1024 and bottom <= 1024:  # its products are exact
            return size * top // bottom
        simple = Fraction(scale).limit_denominator(1000)
        whole = dims.exact_quotient(size, simple.denominator)
        if whole is not None and float(np.float32(float(simple))) == scale >= simple and sizes.is_computed(size):
            # The product is a whole number and a little, far less than 1, for as long as the size itself is exact.
            require_at_least(
                min(2**_DIGITS, int(2 ** (_DIGITS - 2) / scale)), size, "a size of {1} is too large to scale"
            )
            return whole * simple.numerator
        if sizes.is_computed(size):
            raise sizes.Undecidable(dims.symbols_of(size))
        if _is_as_good(simple, scale) and sizes.at_least(_TRIED, size):
            return size * simple.numerator // simple.denominator
        largest = int(2 ** (_DIGITS - 1) / max(scale, 1))
        if bottom < 2**40 and sizes.at_least(largest, size):
            return (size * top + _half_a_rounding(size, top, largest)) // bottom
    return int(np.float32(sizes.number(size)) * np.float32(scale))


@lru_cache(maxsize=64)
def _is_as_good(simple: Fraction, scale: float) -> bool:
    """Whether a fraction, such as 3/5 for 0.6, gives the same for every size that is tried."""
    tried = np.arange(_TRIED + 1)
    rounded = np.floor(tried.astype(np.float32) * np.float32(scale))
    return np.array_equal(tried * simple.numerator // simple.denominator, rounded)


def _half_a_rounding(size: Dim, top: int, largest: int) -> Dim:
    """Half the last place of `size * top` in float32. It doubles wherever the product passes a power of two."""
    total: Dim = 0
    for bits in range(_DIGITS, (largest * top).bit_length()):
        has_passed = dims.minimum(size // dims.ceil_div(2**bits, top), 1)
        total += has_passed * 2 ** max(bits - _DIGITS - 1, 0)
    return total
