"""An op's parameters as text, `{strides = [2, 2], groups = 4}`, and as attributes, by the types of their fields."""

from collections.abc import Collection, Mapping
from dataclasses import MISSING, fields
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
from xdsl.dialects.builtin import (
    ArrayAttr,
    BoolAttr,
    DenseArrayBase,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    StringAttr,
    UnitAttr,
    f64,
    i64,
)
from xdsl.ir import Attribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from nnopt.core import dtypes
from nnopt.core.errors import Error, suggestion
from nnopt.core.limits import MAX_OPS
from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.dialects.literals import format_float, parse_dim, parse_number, read_elements
from nnopt.dialects.nn.attributes import DimsAttr, WeightsAttr, dtype_of, element_type, tensor_type, type_of
from nnopt.dialects.nn.dense import as_weights, parse_weights

_NUMBERS: dict[Any, tuple[Any, str, str]] = {
    int: (int, "an integer", "integers"),
    float: (int | float, "a number", "numbers"),
    dims.Dim: (dims.Dim, "an integer or an open dimension", "integers or open dimensions"),
}
"""For each type of field that holds numbers, this gives what it accepts, and the words for one and for several."""


def is_discardable(name: str) -> bool:
    """Whether an attribute is another tool's, which an op carries along. Its name then has a dialect's prefix."""
    return "." in name and not name.startswith("nn.")


def print_parameters(printer: Printer, record: Any, attributes: Mapping[str, Attribute] | None = None) -> None:
    """Prints a leading space and the braces, or nothing if every field has its default and no attribute follows."""
    values = [(f.name, getattr(record, f.name)) for f in fields(record) if getattr(record, f.name) != f.default]
    values += [(name, attribute) for name, attribute in (attributes or {}).items() if is_discardable(name)]
    for i, (name, value) in enumerate(values):
        printer.print_string(", " if i else " {")
        printer.print_identifier_or_string_literal(name)
        if not isinstance(value, UnitAttr):
            printer.print_string(" = ")
            _print(printer, value)
    printer.print_string("}" if values else "")


def _print(printer: Printer, value: Any) -> None:
    match value:
        case Type():
            printer.print_attribute(tensor_type(value))
        case Attribute():
            printer.print_attribute(value)
        case tuple():
            with printer.in_square_brackets():
                printer.print_list(value, lambda item: _print(printer, item))
        case str():
            printer.print_string_literal(value)
        case bool():
            printer.print_string(str(value).lower())
        case float():
            printer.print_string(format_float(value))
        case np.dtype():
            printer.print_string(dtypes.spelling(value))
        case _:
            printer.print_string(str(value))


@cache
def _field_types(cls: type) -> dict[str, Any]:
    hints = get_type_hints(cls, localns={"Dim": dims.Symbolic, "Symbolic": dims.Symbolic})
    return {field.name: hints[field.name] for field in fields(cls)}


def misfit_among(record: Any) -> str | None:
    """Says which parameter, if any, is not of the type of its field."""
    cls: type = type(record)
    for name, kind in _field_types(cls).items():
        value, is_list = getattr(record, name), get_origin(kind) is tuple
        item = get_args(kind)[0] if is_list else kind
        if item not in _NUMBERS:
            continue
        accepted, one, several = _NUMBERS[item]
        items = value if isinstance(value, tuple) else [value]
        if isinstance(value, tuple) != is_list or not all(isinstance(each, accepted) for each in items):
            shown = list(value) if isinstance(value, tuple) else value
            return f"{name} must be {f'a list of {several}' if is_list else one}, not {shown!r}"
    return None


def parse_parameters(parser: AttrParser, known: Any, attributes: dict[str, Attribute] | None = None) -> Any:
    """Gives the operator that the braces describe. `known` is its class, or a `Function`, which takes no parameters.

    Discardable attributes may stand among the parameters, and go into `attributes`, if that is given.
    """
    types = _field_types(known) if isinstance(known, type) else {}
    values: dict[str, Any] = {}

    def entry() -> None:
        start = parser.pos
        name = parser.parse_identifier_or_str_literal()
        if attributes is not None and is_discardable(name) and name not in attributes:
            attributes[name] = parser.parse_attribute() if parser.parse_optional_punctuation("=") else UnitAttr()
        elif name in values or name in (attributes or ()):
            parser.raise_error(f"repeated parameter '{name}'", start)
        elif name not in types:
            parser.raise_error(_unknown(known, name, types.keys() - values.keys()), start)
        elif types[name] is bool and parser._current_token.text in (",", "}"):
            values[name] = True
        else:
            parser.parse_punctuation("=")
            values[name] = _parse(parser, types[name])

    start = parser.pos
    if attributes is not None and parser.parse_optional_punctuation("<"):  # as MLIR writes an op's properties
        parser.parse_comma_separated_list(parser.Delimiter.BRACES, entry)
        parser.parse_punctuation(">")
    parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, entry)
    for field in fields(known):
        if field.name not in values and field.default is MISSING:
            parser.raise_error(f"missing parameter '{field.name}'", start)
    return known(**values) if isinstance(known, type) else known


def _unknown(known: Any, name: str, left: Collection[str]) -> str:
    hint = suggestion(name, left)
    if not hint and "." not in name:
        hint = f"; an attribute of your own needs a prefix, as in 'my.{name}'"
    return f"unknown parameter '{name}'{hint}" if fields(known) else f"nn.{known.name} has no parameters{hint}"


def _parse(parser: AttrParser, kind: Any) -> Any:
    start = parser.pos
    if get_origin(kind) is tuple:
        if parser._current_token.text != "[":  # as in array<i64: 1, 0>
            return _converted(parser, parser.parse_attribute(), kind, start)
        item = get_args(kind)[0]
        return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: _parse(parser, item)))
    if get_origin(kind) is np.dtype:
        return dtype_of(parser.parse_type())
    if kind is Type:
        return type_of(parser.parse_type())
    if kind is WeightsAttr:
        return parse_weights(parser)
    if kind is str:
        return parser.parse_str_literal()
    if kind is bool:
        return parser.parse_boolean()
    if kind is float:
        return _parse_float(parser)
    if isinstance(dim := parse_dim(parser), dims.Symbolic) and kind is int:
        parser.raise_error("expected an integer; this parameter cannot be an open dimension", start)
    if parser.parse_optional_punctuation(":") and not isinstance(type := parser.parse_type(), IntegerType | IndexType):
        parser.raise_error(f"expected an integer, not a number of type {type}", start)
    return dim


def _parse_float(parser: AttrParser) -> float:
    """A number with a type is rounded to that type, as it is in MLIR, and may then be given as its bits."""
    start, text = parser.pos, parse_number(parser)
    try:
        if parser.parse_optional_punctuation(":"):
            return float(read_elements([text], dtype_of(parser.parse_type()))[0])
        return float(text)
    except (ValueError, OverflowError):
        parser.raise_error("expected a decimal number that fits its type", start)


def _converted(parser: AttrParser, attribute: Attribute, kind: Any, start: int) -> Any:
    try:
        return _from_attribute(attribute, kind)
    except Error as error:
        parser.raise_error(str(error), start)


def as_attribute(value: Any) -> Attribute:
    match value:
        case Type():
            return tensor_type(value)
        case tuple():
            return ArrayAttr(map(as_attribute, value))
        case str():
            return StringAttr(value)
        case bool():
            return BoolAttr.from_bool(value)
        case int():
            return IntegerAttr(value, i64)
        case float():
            return FloatAttr(value, f64)
        case np.dtype():
            return element_type(value)
    return value if isinstance(value, WeightsAttr) else DimsAttr((value,))


def from_attributes(known: Any, attributes: Mapping[str, Attribute]) -> Any:
    """The operator with these attributes as parameters. `known` is its class, or a `Function`, which takes none."""
    types = _field_types(known) if isinstance(known, type) else {}
    if unknown := attributes.keys() - types.keys():
        raise Error(f"nn.{known.name} has no parameter '{min(unknown)}'{suggestion(min(unknown), types)}")
    if missing := [field.name for field in fields(known) if field.default is MISSING and field.name not in attributes]:
        raise Error(f"nn.{known.name} needs the parameter '{missing[0]}'")
    values = {name: _from_attribute(attribute, types[name]) for name, attribute in attributes.items()}
    return known(**values) if isinstance(known, type) else known


def _from_attribute(attribute: Attribute, kind: Any) -> Any:
    match attribute:
        case ArrayAttr() if get_origin(kind) is tuple:
            return tuple(_from_attribute(item, get_args(kind)[0]) for item in attribute)
        case DenseArrayBase() if get_origin(kind) is tuple:
            return tuple(_from_attribute(as_attribute(item), get_args(kind)[0]) for item in attribute.get_values())
        case WeightsAttr() if (
            get_origin(kind) is tuple and attribute.type.rank == 1 and attribute.array.size <= MAX_OPS
        ):
            return _from_attribute(as_attribute(tuple(attribute.array.tolist())), kind)
        case DimsAttr() if get_origin(kind) is tuple:
            return _from_attribute(as_attribute(attribute.data), kind)
        case UnitAttr() if kind is bool:
            return True
        case IntegerAttr() | FloatAttr() if kind in (bool, float):
            return kind(attribute.value.data)
        case IntegerAttr() if kind is int or int in get_args(kind) or kind is dims.Symbolic:
            return attribute.value.data
        case StringAttr() if kind is str:
            return attribute.data
        case DimsAttr(data=(dim,)) if kind is not int:
            return dim
    if get_origin(kind) is np.dtype:
        return dtype_of(attribute)
    if kind is Type:
        return type_of(attribute)
    if kind is WeightsAttr and (weights := as_weights(attribute)) is not None:
        return weights
    raise Error(f"{attribute} does not fit this parameter")
