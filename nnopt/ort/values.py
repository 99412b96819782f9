"""OrtValue: an array under ONNX Runtime's names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.onnx.format.header import ELEMENT_TYPES
from nnopt.ort.declarations import dtype_of, type_name


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise RuntimeError(f"the device is {device_type!r}, but nnopt has only the CPU")


class OrtValue:
    """An array, whose memory it shares. As an output it may also hold a sequence, or nothing."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        require_cpu(device_type)
        if not isinstance(numpy_obj, np.ndarray):
            raise TypeError(f"expected a NumPy array, not {type(numpy_obj).__name__}")
        return cls(np.require(numpy_obj, requirements="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        return cls(np.require(data, requirements="C").view(dtype_of(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        require_cpu(device_type)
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
        return f"seq({type_name(self._value[0].dtype)})" if self.is_tensor_sequence() else type_name(self.numpy().dtype)

    def element_type(self) -> int:
        element = type_name(self.numpy().dtype)[len("tensor(") : -1]
        return ELEMENT_TYPES.index(element)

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
        return isinstance(self._value, list) and all(isinstance(item, np.ndarray) for item in self._value)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.numpy().__dlpack_device__()
