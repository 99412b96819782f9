"""Element types: NumPy dtypes, and their spelling in MLIR."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np

from nnopt.core.system.forks import import_whole

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]

BOOL, I8, I16, I32, I64, U8, F16, F32, F64 = (
    np.dtype(name) for name in ("bool", "int8", "int16", "int32", "int64", "uint8", "float16", "float32", "float64")
)

NUMPY_NAMES = {
    "i1": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
}
NARROW_NAMES = {
    **{f"{sign}i{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4)},
    **{f"f8{kind}": f"float8_{kind.lower()}" for kind in ("E4M3FN", "E4M3FNUZ", "E5M2", "E5M2FNUZ", "E8M0FNU")},
    **{f"f6{kind}": f"float6_{kind.lower()}" for kind in ("E2M3FN", "E3M2FN")},
    "f4E2M1FN": "float4_e2m1fn",
}
"""These take a byte each, and are only stored and moved. They count neither as floats nor as integers."""
LONGEST_FLOAT32_SUM = 2048
"""A sum of more float32 terms than this may be far smaller than they are, so each of them is added in float64."""
_SPELLINGS = {numpy: mlir for mlir, numpy in (NUMPY_NAMES | NARROW_NAMES).items()}


@cache
def dtype_spelled(spelling: str) -> DType:
    if spelling == "bf16" or spelling in NARROW_NAMES:  # imported on demand, to keep it out of a warm start
        return np.dtype(getattr(import_whole("ml_dtypes"), NARROW_NAMES.get(spelling, "bfloat16")))
    return np.dtype(NUMPY_NAMES[spelling])


@cache
def is_supported(dtype: DType) -> bool:
    return dtype.name in _SPELLINGS and dtype.isnative


@cache
def spelling(dtype: DType) -> str:
    return _SPELLINGS[dtype.name]


@cache
def is_narrow(dtype: DType) -> bool:
    return dtype.name in NARROW_NAMES.values()


@cache
def is_float(dtype: DType) -> bool:
    return "f" in spelling(dtype) and not is_narrow(dtype)


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


def working(dtype: DType) -> DType:
    """The type that arithmetic is done in: 16-bit floats are only stored."""
    return F32 if is_half(dtype) else dtype


def limits(dtype: DType) -> tuple[int | float, int | float]:
    """The least and the greatest value, infinities included."""
    if is_float(dtype):
        return -np.inf, np.inf
    if dtype == BOOL:
        return False, True
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


@cache
def float_info(dtype: DType) -> Any:
    """NumPy's `finfo`, for bfloat16 too."""
    return import_whole("ml_dtypes").finfo(dtype)
