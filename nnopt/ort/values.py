"""OrtValue: an array under ONNX Runtime's names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.onnx.format.header import ELEMENT_TYPES
from nnopt.ort.declarations import dtype_of, element_in, type_name
from nnopt.ort.devices import OrtMemoryInfo, require_cpu


class OrtValue:
    """An array, whose memory it shares. As an output it may also hold a sequence, or nothing."""

    def __init__(self, value: Any, declared_type: str | None = None) -> None:
        """An output is given the type that its model declares, since an empty list does not tell it."""
        self._value, self._declared_type = value, declared_type

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        require_cpu(device_type)
        if not isinstance(numpy_obj, np.ndarray):
            raise TypeError(f"expected a NumPy array, not {type(numpy_obj).__name__}")
        return cls(np.require(numpy_obj, requirements="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        if (dtype := dtype_of(onnx_element_type)).itemsize != data.itemsize:
            raise RuntimeError(f"elements of {data.dtype} cannot be read as {dtype}, which has another size")
        return cls(np.require(data, requirements="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> OrtValue:
        require_cpu(device_type if memory_info is None else memory_info._device)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> Array:
        if not self.is_tensor():
            raise RuntimeError("this OrtValue holds no tensor")
        return self._value

    def update_inplace(self, data: Array | OrtValue) -> None:
        array, own = np.asarray(data), self.numpy()
        if (array.dtype, array.size) != (own.dtype, own.size):
            raise RuntimeError(f"{array.size} elements of {array.dtype} cannot replace {own.size} of {own.dtype}")
        np.copyto(own, array.reshape(own.shape))

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if self.is_tensor():
            return type_name(self._value.dtype)
        if self._value and self.is_tensor_sequence():
            return f"seq({type_name(self._value[0].dtype)})"
        if self._declared_type is None:
            raise RuntimeError("this OrtValue holds nothing, and has no type")
        is_optional = self._declared_type.startswith("optional(")
        return self._declared_type[len("optional(") : -1] if is_optional else self._declared_type

    def element_type(self) -> int:
        return ELEMENT_TYPES.index(element_in(self.data_type()))

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        if not isinstance(self._value, list) or "map(" in (self._declared_type or ""):
            return False
        return all(isinstance(item, np.ndarray) for item in self._value)

    def is_sparse_tensor(self) -> bool:
        return False

    def _get_c_value(self) -> OrtValue:
        """Programs call this to get a value for a `SessionIOBinding`."""
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.numpy().__dlpack_device__()
