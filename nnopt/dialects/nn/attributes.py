"""Tensor types with symbolic dimensions, weights, and guards, as xDSL attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, TypeVar

import numpy as np
from xdsl.dialect_interfaces.op_asm import OpAsmDialectInterface
from xdsl.dialects import builtin
from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseIntOrFPElementsAttr, NoneAttr, TensorType
from xdsl.ir import Attribute, BuiltinAttribute, Data, OpResult, SSAValue
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from nnopt.core import dtypes
from nnopt.core.dtypes import Array, DType
from nnopt.core.errors import ShapeError
from nnopt.core.program import ALIGNMENT, Weight
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.core.shapes.guards import Guard
from nnopt.core.shapes.types import Type
from nnopt.dialects.literals import format_dense, is_broadcast_scalar, parse_dim

T = TypeVar("T")

LARGEST_INLINE = 64
"""Weights with more elements print as `dense_resource`."""
RESOURCE_HEADER = ALIGNMENT.to_bytes(4, "little").hex()
"""Each blob of a resource starts with its alignment."""


@irdl_attr_definition
class DimsAttr(Data[tuple[Any, ...]]):
    """`#nn.dims<batch, past + length, 384>`: what the question marks of a tensor type stand for."""

    name = "nn.dims"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Shape:
        return tuple(parser.parse_comma_separated_list(parser.Delimiter.ANGLE, lambda: parse_dim(parser)))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{', '.join(map(str, self.data))}>")


@irdl_attr_definition
class GuardsAttr(Data[tuple[Guard, ...]]):
    """`#nn.guards<[512 - length, "ge"], [a - b, "eq"]>`: how each expression must compare with zero."""

    name = "nn.guards"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Guard, ...]:
        def guard() -> Guard:
            with parser.in_square_brackets():
                value = parse_dim(parser)
                parser.parse_punctuation(",")
                relation = parser.parse_str_literal()
                if relation not in ("ge", "eq"):
                    parser.raise_error('expected "ge" or "eq"')
            return Guard(value, ">=" if relation == "ge" else "==")

        return tuple(parser.parse_comma_separated_list(parser.Delimiter.ANGLE, guard))

    def print_parameter(self, printer: Printer) -> None:
        relations = {">=": "ge", "==": "eq"}
        guards = (f'[{guard.value}, "{relations[guard.relation]}"]' for guard in self.data)
        printer.print_string(f"<{', '.join(guards)}>")


@dataclass(frozen=True, eq=False, repr=False, init=False)
class WeightsAttr(BuiltinAttribute, Data[Any]):
    """An immutable array, shared rather than copied. Equality is bit for bit.

    In lowered IR it may hold a `Weight`, which is computed only when it is printed or loaded.
    """

    name = "nn.weights"

    @staticmethod
    def of(source: Array | Weight) -> WeightsAttr:
        if isinstance(source, np.ndarray):
            if not dtypes.is_supported(source.dtype):
                raise ShapeError(f"the dtype {source.dtype} is not supported")
            source = source.view()
            source.flags.writeable = False
        return WeightsAttr.new(source)

    @staticmethod
    def from_dense(dense: DenseIntOrFPElementsAttr[Any]) -> WeightsAttr:
        shape, dtype = type_of(dense.type)
        return WeightsAttr.of(np.array(dense.get_values()).astype(dtype).reshape(dims.static(shape)))

    @property
    def array(self) -> Array:
        return self.data.compute() if isinstance(self.data, Weight) else self.data

    @property
    def type(self) -> Type:
        return Type(self.data.shape, self.data.dtype)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DenseIntOrFPElementsAttr) and other.type == tensor_type(self.type):
            other = WeightsAttr.from_dense(other)
        if not isinstance(other, WeightsAttr) or self.type != other.type:
            return False
        if self.data is other.data:
            return True
        bits = f"u{self.type.dtype.itemsize}"
        return hash(self) == hash(other) and np.array_equal(self.array.view(bits), other.array.view(bits))

    def __hash__(self) -> int:
        if "_hash" not in self.__dict__:
            array = self.array
            sample = array.tobytes() if array.size <= 64 else array.flat[:: array.size // 31].tobytes()
            self.__dict__["_hash"] = hash((self.type, sample))
        return self.__dict__["_hash"]

    def __repr__(self) -> str:
        return f"WeightsAttr({self.type})"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        parser.raise_error("write weights as dense<...> or dense_resource<...>")

    def print_parameter(self, printer: Printer) -> None:
        self.print_builtin(printer)

    def print_builtin(self, printer: Printer) -> None:
        """Our own printer has `name_resource`. Any other writes large weights only if it prints the file's metadata."""
        is_splat = isinstance(self.data, np.ndarray) and is_broadcast_scalar(self.data)
        is_elided = hasattr(printer, "elides") and printer.elides(self)
        if is_splat or (dims.evaluate(self.type.size, {}) <= LARGEST_INLINE and not is_elided):
            printer.print_string(format_dense(self.array))
        elif hasattr(printer, "name_resource"):
            printer.print_string(f"dense_resource<{printer.name_resource(self)}>")
        else:
            with printer.delimited("dense_resource<", ">"):
                printer.print_resource_handle("nn", _Handle.of(self, printer))
        printer.print_string(" : ")
        printer.print_attribute(tensor_type(self.type))


class _Handle(str):
    """The name by which xDSL's own printer knows some large weights, and the weights themselves."""

    weights: WeightsAttr

    @staticmethod
    def of(weights: WeightsAttr, printer: Printer) -> _Handle:
        handles: dict[int, _Handle] = vars(printer).setdefault("handles", {})
        handle = handles.setdefault(id(weights), _Handle(f"weights{len(handles)}"))
        handle.weights = weights
        return handle


class PrintedWeights(OpAsmDialectInterface):
    """It gives xDSL's own printer the blobs that it has named."""

    def build_resources(self, keys: Iterable[Any]) -> dict[str, str]:
        return {key: f"0x{RESOURCE_HEADER}{key.weights.array.tobytes().hex()}" for key in keys}


@cache
def element_type(dtype: DType) -> Attribute:
    if "f" in (spelling := dtypes.spelling(dtype)):
        return getattr(builtin, spelling)
    signedness = builtin.Signedness.UNSIGNED if spelling.startswith("u") else builtin.Signedness.SIGNLESS
    return builtin.IntegerType(int(spelling.lstrip("ui")), signedness)


@cache
def dtype_of(element: Attribute) -> DType:
    if str(element) not in dtypes.NUMPY_NAMES | dtypes.NARROW_NAMES:
        raise ShapeError(f"the element type {element} is not one of {', '.join(dtypes.NUMPY_NAMES)}")
    return dtypes.dtype_spelled(str(element))


def question_marks(shape: Iterable[Dim]) -> list[int]:
    return [dim if isinstance(dim, int) else DYNAMIC_INDEX for dim in shape]


@lru_cache(maxsize=4096)
def tensor_type(type: Type) -> TensorType[Attribute]:
    encoding = NoneAttr() if type.is_static else DimsAttr(type.shape)
    return TensorType(element_type(type.dtype), question_marks(type.shape), encoding)


def per_attribute(function: Callable[[Attribute], T]) -> Callable[[Attribute], T]:
    """Keeps each result on its attribute, since hashing one to look it up would cost more than computing it again."""
    key = f"_{function.__qualname__}"

    def remembering(attribute: Attribute) -> T:
        try:
            return attribute.__dict__[key]
        except KeyError:
            return attribute.__dict__.setdefault(key, function(attribute))

    return remembering


def type_of(value: SSAValue | Attribute) -> Type:
    if type(value) is OpResult:  # the usual case, for which `isinstance` of an abstract class would be slow
        return _decode(value.type)
    return _decode(value.type if isinstance(value, SSAValue) else value)


@per_attribute
def _decode(attribute: Attribute) -> Type:
    if not isinstance(attribute, TensorType):
        raise ShapeError(f"expected a ranked tensor type, got {attribute}")
    shape: Shape = attribute.get_shape()
    if isinstance(attribute.encoding, DimsAttr):
        if question_marks(attribute.encoding.data) != list(shape):
            raise ShapeError(f"the dimensions of {attribute} do not match its #nn.dims")
        shape = attribute.encoding.data
    elif DYNAMIC_INDEX in shape or not isinstance(attribute.encoding, NoneAttr):
        raise ShapeError(f"{attribute} must name its open dimensions, as in tensor<?x3xf32, #nn.dims<batch, 3>>")
    return Type(shape, dtype_of(attribute.element_type))
