"""What a model takes and gives, and the checking of a call against it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nnopt.core.dtypes import Array, DType, is_float, is_integer, is_supported
from nnopt.core.errors import Error, suggestion
from nnopt.core.shapes.dims import Shape, substitute, symbol_name, symbols_of
from nnopt.core.shapes.guards import Guard
from nnopt.core.shapes.types import Type
from nnopt.core.system.caller import default_float_mode, out_of_memory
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

    @property
    def type(self) -> Type:
        return Type(self.shape, self.dtype)

    @cached_property
    def open_axes(self) -> tuple[tuple[int, str | None], ...]:
        """Each with its symbol's name, or None for a formula."""
        return tuple((axis, symbol_name(dim)) for axis, dim in enumerate(self.shape) if not isinstance(dim, int))

    def __str__(self) -> str:
        return f"{self.name}: {self.type if self.ranked else f'{self.dtype.name}[...]'}"

    def check_shape(self, shape: Sequence[int]) -> None:
        """Refuse a shape that no sizes of the symbols could give."""
        if self.ranked and len(shape) != len(self.shape):
            raise _wrong_shape(self, shape, {})
        for dim, size in zip(self.shape, shape):
            if isinstance(dim, int) and dim != size:
                raise _wrong_shape(self, shape, {})

    def accept(self, value: object) -> Array:
        """A contiguous, aligned array of this port's dtype, converted only where no meaning is lost."""
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise Error(f"input '{self.name}' is not an array: {error}") from None
        if array.dtype == self.dtype and array.flags.c_contiguous and array.flags.aligned:
            return array
        require_memory(array.size * self.dtype.itemsize, f"a dense copy of input '{self.name}'")
        if array.dtype != self.dtype and array.size:
            self._check_conversion(array)
        try:
            with np.errstate(over="ignore"), default_float_mode():
                converted = np.require(array, self.dtype, ("C", "A"))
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


def _standard(dtype: DType) -> DType:
    """NumPy's casting rules do not know bfloat16."""
    return np.dtype(np.float32) if is_supported(dtype) and is_float(dtype) else dtype


class NeedsExample(Error):
    """A model cannot be read without the sizes or values of a call. It carries the ports that the file declares."""

    inputs: tuple[Port, ...] = ()
    outputs: tuple[Port, ...] = ()


@dataclass(frozen=True)
class Signature:
    """The contract between a compiled version and its callers.

    Each port has a dtype and a shape, whose open dimensions are expressions of *symbols*. Every symbol is a whole
    dimension of some input, so a call's arrays *bind* them all, and that gives the outputs' shapes. The code may assume
    more than the shapes say: that each *guard* holds, and that each `fixed` input has the value it was compiled with. A
    call that breaks those is not wrong; this version merely does not *admit* it, and another is compiled.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    guards: tuple[Guard, ...] = ()
    fixed: Mapping[str, Array] = field(default_factory=dict)
    """The inputs whose values decided a shape or an axis, with those values."""

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        return tuple(sorted(symbols_of(*(dim for port in self.inputs for dim in port.shape))))

    def check_names(self, given: Iterable[str]) -> None:
        names = [port.name for port in self.inputs]
        for name in given:
            if name not in names:
                raise Error(f"unknown input {name!r}, expected {names}{suggestion(str(name), names)}")

    def accept(self, feeds: Mapping[str, object]) -> list[Array]:
        """Check names and dtypes, and put the arrays in order."""
        if not isinstance(feeds, Mapping):
            raise Error(f"expected a mapping from input names to arrays, got {type(feeds).__name__}")
        self.check_names(feeds)
        if missing := [str(port) for port in self.inputs if port.name not in feeds]:
            raise Error(f"missing input {', '.join(missing)}; given {list(feeds)}")
        return [port.accept(feeds[port.name]) for port in self.inputs]

    def sizes_in(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
        """The sizes that the shapes of some of the inputs give to symbols, once checked against shapes and guards."""
        sizes: dict[str, int] = {}
        given = [(port, shapes[port.name]) for port in self.inputs if port.name in shapes]
        for port, shape in given:
            port.check_shape(shape)
            for axis, name in port.open_axes:
                if name is not None:
                    sizes.setdefault(name, shape[axis])
        for port, shape in given:
            for axis, name in port.open_axes:
                size = substitute(port.shape[axis], sizes) if name is None else sizes[name]
                if isinstance(size, int) and size != shape[axis]:
                    raise _wrong_shape(port, shape, sizes)
        for guard in self.guards:
            if symbols_of(guard.value) <= sizes.keys() and not guard.holds(sizes):
                raise Error(f"the model requires {guard}, but {_describe(sizes, symbols_of(guard.value))}")
        return sizes

    def bind(self, arrays: Sequence[Array]) -> dict[str, int]:
        """The size of each symbol. An error says which shape, guard or fixed value the arrays do not meet."""
        named = {port.name: array for port, array in zip(self.inputs, arrays, strict=True)}
        sizes = self.sizes_in({name: array.shape for name, array in named.items()})
        for name, value in self.fixed.items():
            if named[name].tobytes() != value.tobytes():
                raise Error(f"input '{name}' is {named[name].tolist()}, expected {value.tolist()}")
        return sizes

    def bind_for_code(self, arrays: Sequence[Array]) -> dict[str, int]:
        """Unlike the reference, compiled code counts on no symbol being 0."""
        sizes = self.bind(arrays)
        if empty := [name for name, size in sizes.items() if size == 0]:
            raise Error(f"this code needs {' and '.join(empty)} to be at least 1")
        return sizes

    def admits(self, arrays: Sequence[Array]) -> bool:
        """Whether code compiled for this signature can take the arrays."""
        try:
            self.bind_for_code(arrays)
        except Error:
            return False
        return True


def _describe(sizes: Mapping[str, int], names: frozenset[str]) -> str:
    return ", ".join(f"{name} = {sizes[name]}" for name in sorted(names) if name in sizes)


def _wrong_shape(port: Port, shape: Sequence[int], sizes: Mapping[str, int]) -> Error:
    known = _describe(sizes, symbols_of(*port.shape))
    where = f" with {known}" if known else ""
    return Error(f"input '{port.name}' has shape {list(shape)}, expected {list(port.shape)}{where}")
