"""The elements of a dense constant, as numbers or as hexadecimal bytes."""

import math
import re

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array, DType

_ELEMENT = re.compile(r"[^\[\],\s]++")
_BLANKS = re.compile(r"\s++")


def dense_array(literal: str, shape: tuple[int, ...], dtype: DType) -> Array:
    """The array that stands between the angle brackets of `dense<...>`. A ValueError says what is wrong with it.

    One element that stands for all is not copied.
    """
    if literal.startswith('"'):
        elements = _from_bytes(literal, math.prod(shape), dtype)
    else:
        words = _ELEMENT.findall(literal)
        is_flat = "[" not in literal and "," not in literal and len(words) == min(math.prod(shape), 1)
        is_splat = len(words) == 1 and words[0] == literal
        if not (is_flat or is_splat or _has_brackets_of(literal, len(words), shape)):
            raise ValueError(f"its elements do not have the shape {list(shape)}")
        elements = _from_words(words, dtype)
    return np.broadcast_to(elements.reshape(()), shape) if elements.size == 1 else elements.reshape(shape)


def _has_brackets_of(literal: str, count: int, shape: tuple[int, ...]) -> bool:
    if count != math.prod(shape):
        return False
    expected = "x"
    for size in reversed(shape):
        if size * len(expected) > len(literal):
            return False
        expected = f"[{','.join([expected] * size)}]"
    return _BLANKS.sub("", _ELEMENT.sub("x", literal)) == expected


def _from_bytes(literal: str, count: int, dtype: DType) -> Array:
    if not literal.startswith('"0x') or not literal.endswith('"'):
        raise ValueError("a string of elements must be hexadecimal, and start with 0x")
    data = np.frombuffer(bytes.fromhex(literal[3:-1]), np.uint8)
    if dtype == dtypes.BOOL and len(data) == (count + 7) // 8 and count > 1:  # Older versions of MLIR pack the bits.
        return np.unpackbits(data, count=count, bitorder="little").astype(dtype)
    if len(data) not in (dtype.itemsize, count * dtype.itemsize):
        raise ValueError(f"it has {len(data)} bytes, but its type needs {count * dtype.itemsize}")
    return data != 0 if dtype == dtypes.BOOL else data.view(dtype)


def _from_words(words: list[str], dtype: DType) -> Array:
    if dtype == dtypes.BOOL:
        if not {"true", "false", "0", "1"}.issuperset(words):
            raise ValueError("a boolean must be true or false")
        return np.array([word in ("true", "1") for word in words], dtype)
    bits = np.dtype(f"u{dtype.itemsize}")
    try:
        if dtypes.is_integer(dtype):
            return np.array([int(word, 16 if "0x" in word else 10) for word in words], dtype)
        with np.errstate(over="ignore"):
            array = np.array([0.0 if word.startswith("0x") else float(word) for word in words]).astype(dtype)
        for position, word in enumerate(words):
            if word.startswith("0x"):  # It gives the bits of a float, as for an infinity.
                array.view(bits)[position] = int(word, 16)
        return array
    except (OverflowError, ValueError):
        raise ValueError(f"an element is no value of {dtypes.spelling(dtype)}") from None
