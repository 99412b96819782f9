"""A model on its way into a file. Its weights are copied in last and one at a time, to keep the peak memory down."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from onnx import ModelProto, SparseTensorProto, TensorProto, helper, numpy_helper

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.system.files import atomic_output
from nnopt.frontends.onnx import structure
from nnopt.onnx.format.tensors import TensorReader

LARGEST_FILE = 2**31 - 1
"""The most bytes that protobuf allows in a message."""
_SMALLEST_EXTERNAL = 1024
_EXTERNAL_ALIGNMENT = 4096
_FRAMING = 16
"""The most bytes that a weight takes beside its name, its dimensions and its data."""


@dataclass(frozen=True)
class Draft:
    model: ModelProto
    """The model without its main graph's dense initializers. Its tensors may still refer to the source's data."""
    weights: Mapping[str, Array | TensorProto]
    reader: TensorReader

    @property
    def nbytes(self) -> int:
        """The size that the file will have, or a little more."""
        total = self.model.ByteSize() + sum(map(self._bytes_elsewhere, _tensors_in(self.model)))
        for name, weight in self.weights.items():
            if isinstance(weight, TensorProto):
                total += weight.ByteSize() + self._bytes_elsewhere(weight)
            else:
                total += _packed_bytes(weight) + 4 * weight.ndim
            total += len(name.encode()) + _FRAMING
        return total

    def _bytes_elsewhere(self, tensor: TensorProto) -> int:
        return len(self._data_of(tensor)) if tensor.external_data else 0

    def _data_of(self, tensor: TensorProto) -> Array:
        data = self.reader.raw_data(tensor)
        assert data is not None
        return data

    def save(self, path: Path, largest: int = LARGEST_FILE) -> list[Path]:
        """Write the model and return the files. If it exceeds `largest` bytes, its weights go to a file beside it."""
        paths = [path, path.with_name(f"{path.name}.data")] if self.nbytes > largest else [path]
        model = deepcopy(self.model)
        with ExitStack() as stack:
            main, *external = (stack.enter_context(atomic_output(file)) for file in paths)

            def place(tensor: TensorProto) -> TensorProto:
                if tensor.external_data:
                    tensor.raw_data = self._data_of(tensor).tobytes()
                    tensor.ClearField("external_data")
                    tensor.ClearField("data_location")
                if external and len(tensor.raw_data) >= _SMALLEST_EXTERNAL:
                    _move_out(tensor, external[0], paths[1].name)
                return tensor

            for tensor in _tensors_in(model):
                place(tensor)
            # Apart from the model, since a message keeps the memory of whatever it once held.
            for name, weight in self.weights.items():
                tensor = deepcopy(weight) if isinstance(weight, TensorProto) else _tensor_of(weight)
                tensor.name = name
                model.graph.initializer.append(place(tensor))
            main.write(model.SerializeToString())
        return paths


def _tensors_in(model: ModelProto) -> Iterator[TensorProto]:
    outermost = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    nodes = structure.nodes_in(outermost)
    attributes = [attribute for node in nodes for attribute in node.attribute]
    attributes += [default for function in model.functions for default in function.attribute_proto]
    graphs = [model.graph, *structure.graphs_in(outermost)]
    found = [tensor for graph in graphs for tensor in structure.initializers_of(graph).values()]
    for attribute in attributes:
        found += [getattr(attribute, field) for field in ("t", "sparse_tensor") if attribute.HasField(field)]
        found += [*attribute.tensors, *attribute.sparse_tensors]
    for tensor in found:
        yield from (tensor.values, tensor.indices) if isinstance(tensor, SparseTensorProto) else (tensor,)


def _packed_bytes(array: Array) -> int:
    """The bytes that the array takes in a file.

    Protobuf can store wide integers with seven bits to a byte, and a source's tables of indices may be stored so.
    """
    if array.dtype not in (dtypes.I32, dtypes.I64) or array.nbytes < _SMALLEST_EXTERNAL or array.min() < 0:
        return array.nbytes
    packed = array.size + sum(int(np.count_nonzero(array >> bits)) for bits in range(7, 8 * array.itemsize, 7))
    return min(packed, array.nbytes)


def _tensor_of(array: Array) -> TensorProto:
    if _packed_bytes(array) == array.nbytes:
        return numpy_helper.from_array(array)
    return helper.make_tensor("", helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, array.ravel())


def _move_out(tensor: TensorProto, stream: BinaryIO, location: str) -> None:
    stream.write(bytes(-stream.tell() % _EXTERNAL_ALIGNMENT))
    entries = {"location": location, "offset": stream.tell(), "length": stream.write(tensor.raw_data)}
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
