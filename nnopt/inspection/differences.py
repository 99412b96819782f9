"""How far a result is from the expected one, and whether that is within the tolerance."""

from dataclasses import dataclass

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array

TOLERANCE = 1e-4
"""The error that the numerical contract allows, as a share of an output's largest magnitude."""
HALF_TOLERANCE = 2e-2
"""The error that is allowed in a 16-bit float, which is a few of its roundings."""


@dataclass(frozen=True)
class Difference:
    name: str
    error: float
    """The largest difference over the largest expected magnitude; infinite for another shape or a misplaced NaN."""
    tolerance: float
    agrees: bool
    detail: str
    """The values and the place at which the difference is largest, in words."""


def compare(name: str, got: Array, expected: Array, tolerance: float | None = None) -> Difference:
    """Compares two arrays. Floats may differ within the tolerance, but integers and labels must be equal."""
    got, expected = (x.astype(dtypes.F32) if dtypes.is_narrow(x.dtype) else x for x in (got, expected))
    is_text = "U" in (got.dtype.kind, expected.dtype.kind)
    is_float = not is_text and dtypes.is_float(got.dtype)
    if not is_float:
        tolerance = 0.0
    elif tolerance is None:
        tolerance = HALF_TOLERANCE if dtypes.is_half(got.dtype) else TOLERANCE
    if got.shape != expected.shape:
        return Difference(name, np.inf, tolerance, False, f"shape {list(got.shape)}, expected {list(expected.shape)}")
    if is_text:
        got, expected = got.astype(str), expected.astype(str)
    a, b = (np.zeros(x.shape) if is_text else x.astype(np.float64) for x in (got, expected))
    same = (a == b) | (np.isnan(a) & np.isnan(b)) if is_float else got == expected
    if np.all(same):
        return Difference(name, 0.0, tolerance, True, "")
    with np.errstate(all="ignore"):
        gaps = np.where(same, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))
        gaps = gaps if is_float else np.maximum(gaps, ~same)  # float64 cannot tell all large integers apart
        error = float(gaps.max() / (np.abs(b[np.isfinite(b)]).max(initial=0) or 1))
    at = np.unravel_index(gaps.argmax(), gaps.shape)
    detail = f"{got[at]!s} at {list(map(int, at))}, expected {expected[at]!s}"
    return Difference(name, error, tolerance, error <= tolerance, detail)


def without_padding(expected: Array, got: Array) -> Array:
    """The expected values, with zeros wherever a model that skips its padding has them."""
    return np.where(got == 0, got, expected) if got.shape == expected.shape else expected
