"""ONNX's tensors as arrays, wherever their data is stored."""

import math
import mmap
import os
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from nnopt.core import dtypes
from nnopt.core.dtypes import Array, DType
from nnopt.core.errors import Error
from nnopt.core.limits import check_limits
from nnopt.core.shapes.types import Type
from nnopt.onnx.errors import Unsupported
from nnopt.onnx.format.external import external_path
from nnopt.onnx.format.files import DETACHED, ModelFile


def stored_dtype(code: int) -> DType:
    """Of any numeric element type, the 4-bit integers and 8-bit floats included."""
    if code == TensorProto.STRING:
        raise Unsupported("strings are not supported")
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise Error(f"{code} is not an element type") from None


def computable(dtype: DType) -> DType:
    if not dtypes.is_supported(dtype):
        raise Unsupported(f"the element type {dtype.name} is not supported")
    return dtype


def dtype_coded(code: int) -> DType:
    return computable(stored_dtype(code))


class TensorReader:
    """The arrays keep no message alive, and only external data stays tied to a file."""

    def __init__(self, file: ModelFile) -> None:
        self._file = file
        self._mapped: dict[Path, Array] = {}

    def read(self, tensor: TensorProto | SparseTensorProto) -> Array:
        if isinstance(tensor, SparseTensorProto):
            return self._densified(tensor)
        type = _checked(Type(tuple(tensor.dims), stored_dtype(tensor.data_type)), tensor.name)
        shape, data = tuple(tensor.dims), self._bytes(tensor)
        if data is not None and dtypes.is_supported(type.dtype):
            if data.size != type.nbytes:
                raise Error(f"the tensor {tensor.name!r} has {data.size} bytes, but {type} takes {type.nbytes}")
            array = data != 0 if type.dtype == dtypes.BOOL else np.require(data.view(type.dtype), requirements="A")
            return array.reshape(shape)
        whole = tensor if data is None else TensorProto(dims=shape, data_type=tensor.data_type, raw_data=data.tobytes())
        try:
            if math.prod(shape) <= 8 * whole.ByteSize():
                return numpy_helper.to_array(whole)
        except (ValueError, TypeError, IndexError):
            pass
        raise Error(f"the data of the tensor {tensor.name!r} does not fill its shape, {type}")

    def _bytes(self, tensor: TensorProto) -> Array | None:
        """None if the elements are in one of the typed fields."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        try:
            if DETACHED in entries:
                return self._file.detached[int(entries[DETACHED])]
            if tensor.data_location == TensorProto.EXTERNAL:
                return self._external(tensor, entries)
        except (ValueError, TypeError, LookupError):
            raise Error(f"the tensor {tensor.name!r} has a malformed reference to external data") from None
        return np.frombuffer(tensor.raw_data, np.uint8) if tensor.HasField("raw_data") else None

    def _external(self, tensor: TensorProto, entries: dict[str, str]) -> Array:
        location, offset = entries["location"], int(entries.get("offset", 0))
        data = self._map(location)
        needed = math.prod(tensor.dims) * stored_dtype(tensor.data_type).itemsize
        length = int(entries.get("length", min(needed, data.size - offset)))
        if not 0 <= offset <= offset + length <= data.size:
            raise Error(f"the external data {location!r} has {data.size} bytes, too few for {tensor.name!r}")
        return data[offset : offset + length]

    def _map(self, location: str) -> Array:
        if (model := self._file.path) is None:
            raise Error(f"the model has external data, {location!r}; give the model's path so that it can be found")
        if (path := external_path(model, location)) is None:
            raise Error(f"the external data {location!r} is outside the model's folder")
        if path not in self._mapped:
            if not os.path.isfile(path):
                raise Error(f"the external data {location!r} is missing from the model's folder")
            try:
                with path.open("rb") as file:
                    data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
            except OSError as error:
                raise Error(f"the external data {location!r} cannot be read: {error.strerror}") from None
            self._mapped[path] = np.frombuffer(data, np.uint8)
        return self._mapped[path]

    def _densified(self, tensor: SparseTensorProto) -> Array:
        values, indices = self.read(tensor.values), self.read(tensor.indices)
        _checked(Type(tuple(tensor.dims), values.dtype), tensor.values.name)
        try:
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            dense.reshape(-1)[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)] = values
        except (ValueError, TypeError, IndexError, MemoryError):
            raise Error(f"the sparse tensor {tensor.values.name!r} does not fit its shape") from None
        return dense


def _checked(type: Type, name: str) -> Type:
    if any(isinstance(dim, int) and dim < 0 for dim in type.shape):
        raise Error(f"the tensor {name!r} has a negative dimension: {type}")
    check_limits(type)
    return type
