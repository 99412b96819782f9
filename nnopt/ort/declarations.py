"""A model's inputs, outputs and metadata as its file declares them, and the checking of a call against those."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array, DType
from nnopt.onnx.format.header import ELEMENT_TYPES, Declaration, Dimension
from nnopt.onnx.format.wire import stored_bits
from nnopt.ort.errors import InvalidArgument
from nnopt.ort.options import SessionOptions

_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}
_ONNX_NAMES = {numpy: onnx for onnx, numpy in _NUMPY_NAMES.items()}


def type_name(dtype: DType) -> str:
    return f"tensor({_ONNX_NAMES.get(dtype.name, dtype.name.replace('_', ''))})"


def dtype_named(element: str) -> DType:
    spelling = {name.replace("_", ""): key for key, name in {"bf16": "bfloat16", **dtypes.NARROW_NAMES}.items()}
    key = spelling.get(element) or spelling.get(f"{element}fn") or spelling.get(f"{element}fnu")
    return dtypes.dtype_spelled(key) if key else np.dtype(_NUMPY_NAMES.get(element, element))


def dtype_of(element_type: Any) -> DType:
    """The dtype of a buffer, for a NumPy type or for ONNX's code of an element type."""
    dtype = dtype_named(ELEMENT_TYPES[element_type]) if isinstance(element_type, int) else np.dtype(element_type)
    if dtype.hasobject or stored_bits(dtype) < 8:  # ONNX Runtime lays these out otherwise than NumPy does
        raise RuntimeError(f"nnopt cannot use a buffer of {type_name(dtype)}; feed an array instead")
    return dtype


def element_in(type: str) -> str:
    """The innermost part of a type's name, as "float" is of "seq(tensor(float))"."""
    return type.rpartition("(")[2].rstrip(")")


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class NodeArg:
    """An input or an output."""

    def __init__(self, declared: Declaration, options: SessionOptions) -> None:
        def size(dim: Dimension) -> int | str | None:
            if isinstance(dim.size, str) and dim.size in options._sizes_by_name:
                return options._sizes_by_name[dim.size]
            return options._sizes_by_denotation.get(dim.denotation.lower(), dim.size)

        self.name, self.type = declared.name, declared.type
        self._shape = None if declared.shape is None else tuple(map(size, declared.shape))
        self._is_pinned = self.shape != [dim.size for dim in declared.shape or ()]
        element = element_in(declared.type)
        self._dtype = None if element == "undefined" else dtype_named(element)
        self._is_optional, self._is_sequence = declared.type.startswith("optional"), "seq(" in declared.type

    @property
    def shape(self) -> list[int | str | None]:
        return list(self._shape or ())

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape!r})"

    def _accept(self, value: Any) -> Any:
        """Check a value for this input. An array must have the declared dtype, while a list is converted to it."""
        if self._is_sequence:
            if not isinstance(value, list):
                raise InvalidArgument(f"input '{self.name}' must be a list of arrays, not {type(value).__name__}")
            return list(map(self._tensor, value))
        array = self._tensor(value)
        if self._shape == () and array.size == 1:  # ONNX Runtime takes a scalar for a value of unknown rank
            return array.reshape(())
        if self._shape is not None and (
            len(self._shape) != array.ndim
            or any(isinstance(dim, int) and dim != size for dim, size in zip(self._shape, array.shape))
        ):
            raise InvalidArgument(f"input '{self.name}' has shape {list(array.shape)}, expected {self.shape}")
        return array

    def _tensor(self, value: Any) -> Array:
        if isinstance(value, list):
            try:
                return np.array(value, self._dtype)
            except (OverflowError, TypeError, ValueError) as error:
                raise RuntimeError(f"the list for input '{self.name}' gives no {self.type}: {error}") from None
        if not isinstance(value, np.ndarray | np.generic):
            raise RuntimeError(f"input '{self.name}' must be an array or a list, not {type(value).__name__}")
        if value.dtype.kind in "SU" and self._dtype == np.dtype(object):
            return np.asarray(value, object)
        if self._dtype is not None and value.dtype.name != self._dtype.name:
            raise InvalidArgument(
                f"input '{self.name}' is a {type_name(value.dtype)}, expected {type_name(self._dtype)}"
            )
        return np.asarray(value)
