"""Calls a compiled model on PyTorch's tensors, where they lie, with results in memory that PyTorch owns."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch

from nnopt.core.dice import loaded_dice
from nnopt.core.dtypes import Array
from nnopt.frontends.aten.tensors import Boundary, array_of, dense_strides, example_of, is_dense, tensor_of
from nnopt.pytorch import openmp
from nnopt.pytorch.measuring import note_call
from nnopt.runtime.executable import Call
from nnopt.runtime.memory import address_of
from nnopt.runtime.model import Model


class Crossing(NamedTuple):
    """An input or an output of the model."""

    boundary: Boundary
    traced: Any

    @property
    def order(self) -> Sequence[int]:
        return self.boundary.order or range(self.traced.ndim)


def lies_in_order(tensor: torch.Tensor, order: Sequence[int]) -> bool:
    """Whether a model that takes the axes in this order can read the tensor where it lies."""
    return is_dense(tensor, order) and not tensor.is_neg() and not tensor.is_conj()


class _Buffer(NamedTuple):
    """The arguments with which PyTorch makes a result."""

    shape: list[int]
    strides: list[int]
    dtype: torch.dtype

    @staticmethod
    def of(output: Crossing, stored: Sequence[int], dtype: np.dtype[Any]) -> "_Buffer":
        """`stored` is the shape of the model's array. An axis of size 1 gets its stride from the trace if it can."""
        if not isinstance(output.traced, torch.Tensor):
            return _Buffer([], [], getattr(torch, dtype.name))
        shape = [size for _, size in sorted(zip(output.order, stored))]
        is_as_traced = shape == [example_of(size, -1) for size in output.traced.shape]
        if is_as_traced and is_dense(output.traced, output.order):
            return _Buffer(shape, list(map(example_of, output.traced.stride())), output.traced.dtype)
        return _Buffer(shape, dense_strides(shape, output.order), output.traced.dtype)

    def new(self) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="cpu")


class Caller:
    """The calls of one model on arguments of one set of shapes and strides. What those decide is worked out once.

    The arguments are the model's inputs, with the tensors before the numbers.
    """

    def __init__(self, model: Model, inputs: list[Crossing], outputs: list[Crossing], arguments: Sequence[Any]) -> None:
        self._model, self._inputs, self._outputs = model, inputs, outputs
        self._tensor_count = sum(isinstance(each.traced, torch.Tensor) for each in inputs)
        tensors = zip(arguments, inputs[: self._tensor_count])
        self._copied = [i for i, (x, each) in enumerate(tensors) if not lies_in_order(x, each.order)]
        self._numbers_out = [i for i, each in enumerate(outputs) if not isinstance(each.traced, torch.Tensor)]
        self._seconds = openmp.WORTH_A_REST
        """The time of the last call, which stands in for that of the next."""
        call = model._bind(model._start().accept(self._feeds(arguments)))
        executable = call.executable
        self._draws, self._call = executable.signature.draws, None
        if executable.is_plain and executable.is_tidy and not executable.signature.fixed:
            self._call = call
            self._buffers = list(map(_Buffer.of, outputs, call.output_shapes, (x.dtype for x in executable.early)))

    def __call__(self, arguments: list[Any]) -> list[Any]:
        if self._seconds >= openmp.WORTH_A_REST and self._model.threads > 1:
            openmp.rest()
        with self._dice():
            results = self._on_arrays(arguments) if self._call is None else self._on_addresses(self._call, arguments)
        note_call(self._seconds)
        for index in self._numbers_out:
            results[index] = results[index].item()
        return results

    def _dice(self) -> AbstractContextManager[None]:
        """The entropy comes from PyTorch's generator, so that `torch.manual_seed` decides the noise."""
        return loaded_dice(int(torch.randint(2**62, (), device="cpu"))) if self._draws else nullcontext()

    def _on_addresses(self, call: Call, arguments: list[Any]) -> list[Any]:
        """The usual way, in which the model gets nothing but addresses."""
        count = self._tensor_count
        tensors = arguments[:count]
        for index in self._copied:
            resolved = tensors[index].resolve_conj().resolve_neg()
            tensors[index] = resolved.permute(list(self._inputs[index].order)).contiguous()
        numbers = list(map(_array_for, arguments[count:], self._inputs[count:]))
        results = [buffer.new() for buffer in self._buffers]
        addresses = [*map(_address, tensors), *map(address_of, numbers), *map(_address, results)]
        start = perf_counter()
        call.run_at(addresses)
        self._seconds = perf_counter() - start
        return results

    def _on_arrays(self, arguments: list[Any]) -> list[Any]:
        """The slower way, for a model in which the data decides the sizes of the results or the version that runs."""
        feeds, start = self._feeds(arguments), perf_counter()
        arrays = self._model.run(feeds)
        self._seconds = perf_counter() - start
        results = []
        for array, output in zip(arrays, self._outputs):
            result = _Buffer.of(output, array.shape, array.dtype).new()
            stored = result.permute(list(output.order)) if result.ndim else result
            stored.copy_(tensor_of(array, result.dtype))
            results.append(result)
        return results

    def _feeds(self, arguments: Sequence[Any]) -> dict[str, Array]:
        return {each.boundary.name: _array_for(x, each) for x, each in zip(arguments, self._inputs)}


_address = torch.Tensor.data_ptr


def _array_for(argument: Any, crossing: Crossing) -> Array:
    if isinstance(argument, torch.Tensor):
        return array_of(argument.permute(list(crossing.order)) if crossing.boundary.order else argument)
    if crossing.boundary.is_size:
        return np.empty((argument, 0), np.int64)
    kinds = {torch.SymBool: np.bool_, torch.SymInt: np.int64, torch.SymFloat: np.float64}
    return np.array(argument, kinds[type(crossing.traced)])
