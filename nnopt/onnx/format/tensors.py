"""ONNX's tensors as arrays, wherever their data is stored."""

import math

import numpy as np
from onnx import SparseTensorProto, TensorProto, TypeProto, helper, numpy_helper

from nnopt.core import dtypes
from nnopt.core.dtypes import Array, DType
from nnopt.core.errors import Error, Unsupported
from nnopt.core.limits import check_limits
from nnopt.core.shapes.types import Type
from nnopt.core.system.held import HeldFile
from nnopt.core.system.machine import require_memory
from nnopt.onnx.format.files import DETACHED, ModelFile
from nnopt.onnx.format.wire import stored_bits


def stored_dtype(code: int) -> DType:
    """The dtype for ONNX's code of any numeric element type, even one that nnopt cannot compute with."""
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


def type_proto(type: Type) -> TypeProto:
    """The type as ONNX declares it. An open dimension is named by its formula."""
    shape = [dim if isinstance(dim, int) else str(dim) for dim in type.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(type.dtype), shape)


class TensorReader:
    """Reads a model's tensors into arrays, which keep no message alive and are tied to no file."""

    def __init__(self, file: ModelFile) -> None:
        self._file = file
        self._parts: dict[tuple[HeldFile, int, int], Array] = {}
        self._bytes_read = 0

    def read(self, tensor: TensorProto | SparseTensorProto) -> Array:
        if isinstance(tensor, SparseTensorProto):
            return self._densified(tensor)
        type = _checked(Type(tuple(tensor.dims), stored_dtype(tensor.data_type)), tensor.name)
        shape, data = tuple(tensor.dims), self.raw_data(tensor)
        is_plain = dtypes.is_supported(type.dtype) and not dtypes.is_narrow(type.dtype)  # narrow ones are packed
        if data is not None and is_plain:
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

    @staticmethod
    def texts(tensor: TensorProto) -> list[str]:
        if min(tensor.dims, default=0) < 0 or math.prod(tensor.dims) != len(tensor.string_data):
            raise Error(f"the strings of the tensor {tensor.name!r} do not fill its shape")
        return [text.decode(errors="replace") for text in tensor.string_data]

    def raw_data(self, tensor: TensorProto) -> Array | None:
        """The tensor's bytes, wherever they are stored, or None if its elements are in one of the typed fields."""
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
        if self._file.is_text:
            raise Error(f"a model in text form cannot have external data, such as {location!r}; save it in binary")
        file = self._file.bundle.data_at(location)
        needed = (math.prod(tensor.dims) * stored_bits(stored_dtype(tensor.data_type)) + 7) // 8
        # Some writers give a length of 0 for "as much as the tensor needs", and ONNX Runtime reads it so.
        length = int(entries.get("length", 0)) or min(needed, file.size - offset)
        if not 0 <= offset <= offset + length <= file.size:
            raise Error(f"the external data {location!r} has {file.size} bytes, too few for {tensor.name!r}")
        if (key := (file, offset, length)) not in self._parts:
            self._bytes_read += length
            require_memory(self._bytes_read, "the external data")
            self._parts[key] = file.part(offset, length)
        return self._parts[key]

    def _densified(self, tensor: SparseTensorProto) -> Array:
        values, indices = self.read(tensor.values), self.read(tensor.indices)
        _checked(Type(tuple(tensor.dims), values.dtype), tensor.values.name)
        try:
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            # Unlike a subscript, `ravel_multi_index` refuses a negative index.
            coordinates, shape = ([indices], (dense.size,)) if indices.ndim == 1 else (indices.T, dense.shape)
            dense.reshape(-1)[np.ravel_multi_index(tuple(coordinates), shape)] = values
        except (ValueError, TypeError, IndexError):
            raise Error(f"the sparse tensor {tensor.values.name!r} does not fit its shape") from None
        return dense


def _checked(type: Type, name: str) -> Type:
    if any(isinstance(dim, int) and dim < 0 for dim in type.shape):
        raise Error(f"the tensor {name!r} has a negative dimension: {type}")
    check_limits(type)
    return type
