"""One input or output of a model, and the conversion of what a caller gives for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnopt.core.dtypes import F32, Array, DType, is_float, is_integer, is_narrow, is_supported
from nnopt.core.errors import Error
from nnopt.core.rounding import to_working, would_round_twice
from nnopt.core.shapes.dims import Shape, symbol_name
from nnopt.core.shapes.types import Type
from nnopt.core.shapes.vocabulary import Vocabulary
from nnopt.core.system.caller import out_of_memory
from nnopt.core.system.calls import default_float_mode
from nnopt.core.system.forks import cached_property
from nnopt.core.system.machine import require_memory


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    dtype: DType
    shape: Shape
    ranked: bool = True
    """False where the file gives no shape at all, so that only a call can tell."""
    kind: str = "tensor"
    """Whether callers see a tensor, strings or some container of tensors, as in `Wrapping`."""
    vocabulary: Vocabulary | None = field(default=None, compare=False, repr=False)
    """For an input of strings, what gives them their codes."""

    @property
    def is_container(self) -> bool:
        return self.kind not in ("tensor", "strings")

    @property
    def type(self) -> Type:
        return Type(self.shape, self.dtype)

    @cached_property
    def open_axes(self) -> tuple[tuple[int, str | None], ...]:
        """The axes whose sizes are open, each with its symbol's name, or with None if its size is a formula."""
        return tuple((axis, symbol_name(dim)) for axis, dim in enumerate(self.shape) if not isinstance(dim, int))

    def __str__(self) -> str:
        if self.kind == "strings":
            return f"{self.name}: strings[{', '.join(map(str, self.shape)) if self.ranked else '...'}]"
        tensor = self.type if self.ranked else f"{self.dtype.name}[...]"
        return f"{self.name}: {tensor if self.kind == 'tensor' else f'{self.kind} of {tensor}'}"

    def check_shape(self, shape: Sequence[int]) -> None:
        """Refuse a shape that no sizes of the symbols could give."""
        if self.ranked and len(shape) != len(self.shape):
            raise self.wrong_shape(shape)
        for dim, size in zip(self.shape, shape):
            if isinstance(dim, int) and dim != size:
                raise self.wrong_shape(shape)

    def wrong_shape(self, shape: Sequence[int], sizes: str = "") -> Error:
        """`sizes` says what the symbols in its own shape stand for in the call."""
        where = f" with {sizes}" if sizes else ""
        return Error(f"input '{self.name}' has shape {list(shape)}, expected {list(self.shape)}{where}")

    def accept(self, value: object) -> Array:
        """A contiguous, aligned array of this port's dtype, converted only where no meaning is lost."""
        if self.vocabulary is not None:
            return self.vocabulary.encode(self.name, value)
        try:
            array = _as_array(value)
        except (BufferError, ValueError, TypeError, RuntimeError) as error:
            raise Error(f"input '{self.name}' is not an array: {error}") from None
        if array.dtype == self.dtype and array.flags.c_contiguous and array.flags.aligned:
            return array
        require_memory(array.size * self.dtype.itemsize, f"a dense copy of input '{self.name}'")
        if array.dtype != self.dtype and array.size:
            if is_narrow(self.dtype):
                raise Error(f"input '{self.name}' has dtype {array.dtype.name}, expected {self.dtype.name}")
            self._check_conversion(array)
        try:
            with np.errstate(over="ignore"), default_float_mode():
                source = to_working(array, self.dtype) if would_round_twice(array.dtype, self.dtype) else array
                converted = np.require(source, self.dtype, ("C", "A"))
            if is_float(self.dtype) and not np.can_cast(array.dtype, self.dtype):
                self._check_finite(array, converted)
        except MemoryError as error:
            raise out_of_memory(error) from None
        return converted

    def _check_finite(self, array: Array, converted: Array) -> None:
        if (is_lost := np.isinf(converted)).any() and (lost := array[is_lost & np.isfinite(array)]).size:
            raise Error(f"input '{self.name}' holds {lost[0]!s}, which does not fit {self.dtype.name}")

    def _check_conversion(self, array: Array) -> None:
        if is_integer(array.dtype) and is_integer(self.dtype):
            low, high, info = int(array.min()), int(array.max()), np.iinfo(self.dtype)
            if low < info.min or high > info.max:
                raise Error(f"input '{self.name}' holds {low} to {high}, which does not fit {self.dtype.name}")
        elif not np.can_cast(_standard(array.dtype), _standard(self.dtype), "same_kind"):
            raise Error(f"input '{self.name}' has dtype {array.dtype.name}, expected {self.dtype.name}")


def _as_array(value: Any) -> Array:
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError):
            if not hasattr(value, "__array__"):  # which may convert what DLPack cannot describe
                raise
    return np.asarray(value)


def _standard(dtype: DType) -> DType:
    """NumPy's casting rules do not know bfloat16."""
    return F32 if is_supported(dtype) and is_float(dtype) else dtype


DRAWS = Port("(draws)", np.dtype(np.uint64), (2,))
"""The last argument of a function that draws noise. The runtime supplies it; see `nnopt.core.dice`."""
