"""PyTorch's tensors and numbers, traced and real, and how they cross to NumPy's arrays without a copy."""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import sympy
import torch

from nnopt.core import dtypes
from nnopt.core.dtypes import Array, DType
from nnopt.core.errors import Unsupported

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Boundary(NamedTuple):
    """An input or an output of a graph, as it crosses into the compiled model."""

    name: str
    order: Sequence[int] | None = None
    """The order of the axes in the model's array, if that differs from the graph's."""
    is_size: bool = False
    """Whether it is a number that crosses as the length of an empty array, so that shapes can be made of it."""


@cache
def dtype_of(dtype: torch.dtype) -> DType:
    """NumPy's dtype for PyTorch's. For a complex type it is that of the parts."""
    name = str(dtype.to_real() if dtype.is_complex else dtype).removeprefix("torch.")
    for spelling, known in dtypes.NUMPY_NAMES.items():
        if known == name:
            return dtypes.dtype_spelled(spelling)
    raise Unsupported(f"the dtype {dtype} is not supported")


def require_plain(tensor: torch.Tensor) -> None:
    if tensor.device.type != "cpu":
        raise Unsupported(f"a tensor is on the device {tensor.device}, and nnopt runs only on the CPU")
    if tensor.layout != torch.strided:
        raise Unsupported(f"a tensor has the layout {tensor.layout}, and nnopt takes only dense ones")


def array_of(tensor: torch.Tensor, *, is_borrowed: bool = False) -> Array:
    """A view for reading. Unlike `Tensor.numpy`, it leaves the storage resizable, and counts as no write to it.

    Complex numbers gain a last axis of 2. A view that is borrowed does not keep the tensor's memory alive.
    """
    if tensor.is_complex() or tensor.is_neg():
        is_borrowed = False  # the memory may be that of a copy
        tensor = tensor.detach().resolve_conj().resolve_neg()
        tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    dtype, storage = dtype_of(tensor.dtype), tensor.untyped_storage()
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    address = torch._C._data_address(tensor)  # type: ignore[attr-defined]
    memory: Any = (ctypes.c_char * storage.nbytes()).from_address(address)
    memory.storage = None if is_borrowed else storage
    strides = [stride * dtype.itemsize for stride in tensor.stride()]
    return np.ndarray(tensor.shape, dtype, memory, tensor.storage_offset() * dtype.itemsize, strides)


def tensor_of(array: Array, dtype: torch.dtype) -> torch.Tensor:
    if not array.size:
        return torch.empty(array.shape[: array.ndim - dtype.is_complex], dtype=dtype)
    if dtype == torch.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(dtype)
    return torch.view_as_complex(torch.from_numpy(array)) if dtype.is_complex else torch.from_numpy(array)


def formula_of(number: Any) -> Any:
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


def example_of(size: Any, otherwise: int = 2) -> int:
    """What a size was in the call that was traced."""
    hint = size.node.hint if isinstance(size, torch.SymInt) else size
    return otherwise if hint is None else int(hint)


def is_dense(tensor: torch.Tensor, order: Sequence[int]) -> bool:
    """Whether the elements follow one another in memory, with the axes in this order."""
    sizes, strides = ([example_of(n) for n in part] for part in (tensor.shape, tensor.stride()))
    expected = dense_strides(sizes, order)
    return 0 in sizes or all(size == 1 or a == b for size, a, b in zip(sizes, strides, expected))


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> list[int]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return strides


def memory_order(tensor: torch.Tensor) -> Sequence[int]:
    """The axes from the outermost in memory to the innermost. Those of size 1 or stride 0 keep their places."""
    sizes, strides = ([example_of(n) for n in part] for part in (tensor.shape, tensor.stride()))
    moving = [axis for axis in range(tensor.ndim) if sizes[axis] > 1 and strides[axis]]
    ordered = iter(sorted(moving, key=lambda axis: -strides[axis]))
    return [next(ordered) if axis in moving else axis for axis in range(tensor.ndim)]
