"""What a model takes and gives, and the checking of a call against it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nnopt.core.dims import Shape, evaluate, symbol_name, symbols_of
from nnopt.core.dtypes import Array, DType, is_float, is_integer, is_supported
from nnopt.core.errors import Error, suggestion
from nnopt.core.guards import Guard
from nnopt.core.types import Type


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    dtype: DType
    shape: Shape

    @property
    def type(self) -> Type:
        return Type(self.shape, self.dtype)

    def __str__(self) -> str:
        return f"{self.name}: {self.type}"

    def accept(self, value: object) -> Array:
        """A contiguous, aligned array of this port's dtype, converted only where no meaning is lost."""
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise Error(f"input '{self.name}' is not an array: {error}") from None
        if array.dtype != self.dtype and array.size:
            if is_integer(array.dtype) and is_integer(self.dtype):
                low, high, info = int(array.min()), int(array.max()), np.iinfo(self.dtype)
                if low < info.min or high > info.max:
                    raise Error(f"input '{self.name}' holds {low} to {high}, which does not fit {self.dtype.name}")
            elif not np.can_cast(_standard(array.dtype), _standard(self.dtype), "same_kind"):
                raise Error(f"input '{self.name}' has dtype {array.dtype.name}, expected {self.dtype.name}")
        with np.errstate(over="ignore"):
            return np.require(array, self.dtype, ("C", "A"))


def _standard(dtype: DType) -> DType:
    """NumPy's casting rules do not know bfloat16."""
    return np.dtype(np.float32) if is_supported(dtype) and is_float(dtype) else dtype


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    guards: tuple[Guard, ...] = ()
    fixed: Mapping[str, Array] = field(default_factory=dict)
    """The inputs whose values decided a shape or an axis, with those values."""

    @property
    def symbols(self) -> tuple[str, ...]:
        return tuple(sorted(symbols_of(*(dim for port in self.inputs for dim in port.shape))))

    def accept(self, feeds: Mapping[str, object]) -> list[Array]:
        """Check names and dtypes, and put the arrays in order."""
        if not isinstance(feeds, Mapping):
            raise Error(f"expected a mapping from input names to arrays, got {type(feeds).__name__}")
        names = [port.name for port in self.inputs]
        for name in feeds:
            if name not in names:
                raise Error(f"unknown input {name!r}, expected {names}{suggestion(str(name), names)}")
        if missing := [str(port) for port in self.inputs if port.name not in feeds]:
            raise Error(f"missing input {', '.join(missing)}; given {list(feeds)}")
        return [port.accept(feeds[port.name]) for port in self.inputs]

    def bind(self, arrays: Sequence[Array]) -> dict[str, int]:
        """The size of each symbol. An error says which shape, guard or fixed value the arrays do not meet."""
        sizes: dict[str, int] = {}
        for port, array in zip(self.inputs, arrays, strict=True):
            if array.ndim != len(port.shape):
                raise _wrong_shape(port, array, {})
            for dim, size in zip(port.shape, array.shape):
                if (name := symbol_name(dim)) is not None:
                    sizes.setdefault(name, size)
        for port, array in zip(self.inputs, arrays):
            if tuple(evaluate(dim, sizes) for dim in port.shape) != array.shape:
                raise _wrong_shape(port, array, sizes)
            if port.name in self.fixed and array.tobytes() != self.fixed[port.name].tobytes():
                raise Error(f"input '{port.name}' is {array.tolist()}, expected {self.fixed[port.name].tolist()}")
        for guard in self.guards:
            if not guard.holds(sizes):
                raise Error(f"the model requires {guard}, but {_describe(sizes, symbols_of(guard.value))}")
        return sizes


def _describe(sizes: Mapping[str, int], names: frozenset[str]) -> str:
    return ", ".join(f"{name} = {sizes[name]}" for name in sorted(names) if name in sizes)


def _wrong_shape(port: Port, array: Array, sizes: Mapping[str, int]) -> Error:
    known = _describe(sizes, symbols_of(*port.shape))
    where = f" with {known}" if known else ""
    return Error(f"input '{port.name}' has shape {list(array.shape)}, expected {list(port.shape)}{where}")
