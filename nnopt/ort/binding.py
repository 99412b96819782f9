"""IOBinding: the inputs and outputs of a call, named ahead of it, some perhaps in the caller's own memory."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.ort.declarations import dtype_of
from nnopt.ort.values import OrtValue, require_cpu

if TYPE_CHECKING:
    from nnopt.ort.session import InferenceSession


def _at(address: int, shape: Sequence[int], element_type: Any) -> Array:
    """An array over the caller's memory at this address."""
    dtype = dtype_of(element_type)
    if not (nbytes := prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    if not address:
        raise RuntimeError("the address of a buffer is null")
    return np.frombuffer(memoryview((ctypes.c_char * nbytes).from_address(address)), dtype).reshape(shape)


def _described(value: Any) -> tuple[object, ...]:
    return (value.dtype, value.shape) if isinstance(value, np.ndarray) else (type(value).__name__,)


class IOBinding:
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue | None] = {}
        """The buffer of each bound output, or None if each call is to make a new array."""
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        if name not in self._session._feedable:
            raise RuntimeError(f"the model has no input {name!r}")
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, _at(buffer_ptr, shape, element_type))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue._value)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_cpu(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise ValueError("an output in a buffer of the caller's needs element_type and shape")
        else:
            self._outputs[name] = OrtValue(_at(buffer_ptr, shape, element_type))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value.numpy().copy() if value.is_tensor() else value._value for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """The CPU has nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """The CPU has nothing to wait for."""

    def _keep(self, results: list[Any]) -> None:
        """Copy a call's results into the bound buffers. That happens after the call, so one may lie over an input."""
        for (name, target), result in zip(self._outputs.items(), results):
            if target is not None and (wanted := _described(target._value)) != (actual := _described(result)):
                raise RuntimeError(f"output '{name}' is {actual}, but its buffer is {wanted}")
        for target, result in zip(self._outputs.values(), results):
            if target is not None:
                np.copyto(target.numpy(), result)
        self._results = [target or OrtValue(result) for target, result in zip(self._outputs.values(), results)]
