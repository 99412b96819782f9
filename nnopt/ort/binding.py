"""IOBinding: the inputs and outputs of a call, named ahead of it, some perhaps in the caller's own memory."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, Protocol

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.ort.declarations import NodeArg, dtype_of
from nnopt.ort.devices import OrtDevice, require_cpu
from nnopt.ort.options import RunOptions
from nnopt.ort.values import OrtValue


class _Session(Protocol):
    """What a binding needs of its session."""

    def get_inputs(self) -> list[NodeArg]: ...

    def get_overridable_initializers(self) -> list[NodeArg]: ...

    def run_with_ort_values(
        self, names: Sequence[str], feeds: Mapping[str, OrtValue], options: RunOptions | None, /
    ) -> list[OrtValue]: ...


def _at(device: str | OrtDevice, element_type: Any, shape: Sequence[int], address: int) -> OrtValue:
    """A value over the caller's memory at this address."""
    require_cpu(device)
    dtype = dtype_of(element_type)
    if not (nbytes := prod(shape) * dtype.itemsize):
        return OrtValue(np.empty(shape, dtype))
    if not address:
        raise RuntimeError("the address of a buffer is null")
    return OrtValue(np.frombuffer(memoryview((ctypes.c_char * nbytes).from_address(address)), dtype).reshape(shape))


def _described(value: OrtValue) -> tuple[object, ...]:
    return (value.numpy().dtype, value.numpy().shape) if value.is_tensor() else (type(value._value).__name__,)


class _Binding:
    """What ONNX Runtime's two classes have in common. They differ in how the caller names a buffer."""

    def __init__(self, session: _Session) -> None:
        self._session = session
        self._feedable = {each.name for each in session.get_inputs() + session.get_overridable_initializers()}
        self._inputs: dict[str, OrtValue] = {}
        self._buffers: dict[str, OrtValue] = {}
        """The outputs that go into the caller's memory. For any other, each call makes a new array."""
        self._outputs: dict[str, OrtValue] = {}
        """Each bound output as it is now. Before a call, one without a buffer has no value."""

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        if name not in self._feedable:
            raise RuntimeError(f"the model has no input {name!r}")
        self._inputs[name] = ortvalue

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue
        if ortvalue.is_tensor():
            self._buffers[name] = ortvalue
        else:
            self._buffers.pop(name, None)

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value.numpy().copy() if value.is_tensor() else value._value for value in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """The CPU has nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """The CPU has nothing to wait for."""

    def _run(self, options: RunOptions | None) -> None:
        """Results are copied into the buffers after the call, so a buffer may lie over an input."""
        if not (names := list(self._outputs)):
            raise RuntimeError("no output is bound")
        results = dict(zip(names, self._session.run_with_ort_values(names, self._inputs, options)))
        for name, buffer in self._buffers.items():
            if (wanted := _described(buffer)) != (actual := _described(results[name])):
                raise RuntimeError(f"output '{name}' is {actual}, but its buffer is {wanted}")
        for name, buffer in self._buffers.items():
            np.copyto(buffer.numpy(), results[name].numpy())
        self._outputs.update(results | self._buffers)


class IOBinding(_Binding):
    @property
    def _iobinding(self) -> IOBinding:
        """ONNX Runtime has its inner binding here, from which programs take the outputs."""
        return self

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.bind_ortvalue_input(name, OrtValue(arr_on_cpu))

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self.bind_ortvalue_input(name, _at(device_type, element_type, shape, buffer_ptr))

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
            self.bind_ortvalue_output(name, OrtValue(None))
        elif element_type is None or shape is None:
            raise ValueError("an output in a buffer of the caller's needs element_type and shape")
        else:
            self.bind_ortvalue_output(name, _at(device_type, element_type, shape, buffer_ptr))

    def get_outputs_as_ortvaluevector(self) -> list[OrtValue]:
        return self.get_outputs()


class SessionIOBinding(_Binding):
    """ONNX Runtime's inner class, which programs make from a session's `_sess`."""

    def bind_input(self, name: str, source: Any, /, *buffer: Any) -> None:
        """After the name comes an array, or else a device, an element type, a shape and an address."""
        self.bind_ortvalue_input(name, _at(source, *buffer) if buffer else OrtValue(source))

    def bind_output(self, name: str, device: OrtDevice, /, *buffer: Any) -> None:
        """An element type, a shape and an address may follow the device."""
        require_cpu(device)
        self.bind_ortvalue_output(name, _at(device, *buffer) if buffer else OrtValue(None))
