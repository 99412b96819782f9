"""An op's parameters as text, `{strides = [2, 2], groups = 4}`, and as attributes, by the types of their fields."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, BoolAttr, FloatAttr, IntegerAttr, StringAttr, f64, i64
from xdsl.ir import Attribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from nnopt.core import dtypes
from nnopt.core.errors import Error, suggestion
from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.dialects.literals import format_float, parse_dim, parse_number
from nnopt.dialects.nn.attributes import DimsAttr, WeightsAttr, dtype_of, element_type, tensor_type, type_of
from nnopt.dialects.nn.dense import as_weights, parse_weights


def print_parameters(printer: Printer, record: Any) -> None:
    """Prints a leading space and the braces, or nothing if every field has its default."""
    values = [(f.name, getattr(record, f.name)) for f in fields(record) if getattr(record, f.name) != f.default]
    for i, (name, value) in enumerate(values):
        printer.print_string(f"{', ' if i else ' {'}{name} = ")
        _print(printer, value)
    printer.print_string("}" if values else "")


def _print(printer: Printer, value: Any) -> None:
    match value:
        case Type():
            printer.print_attribute(tensor_type(value))
        case WeightsAttr():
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


def parse_parameters(parser: AttrParser, cls: type) -> Any:
    types = _field_types(cls)
    values: dict[str, Any] = {}

    def entry() -> None:
        start = parser.pos
        name = parser.parse_identifier()
        if name not in types or name in values:
            problem = "repeated" if name in values else "unknown"
            parser.raise_error(f"{problem} parameter '{name}'{suggestion(name, set(types) - set(values))}", start)
        parser.parse_punctuation("=")
        values[name] = _parse(parser, types[name])

    parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, entry)
    for field in fields(cls):
        if field.name not in values and field.default is MISSING:
            parser.raise_error(f"missing parameter '{field.name}'")
    return cls(**values)


def _parse(parser: AttrParser, kind: Any) -> Any:
    if get_origin(kind) is tuple:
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
    start = parser.pos
    if kind is float:
        try:
            return float(parse_number(parser))
        except ValueError:
            parser.raise_error("expected a decimal number", start)
    if isinstance(dim := parse_dim(parser), dims.Symbolic) and kind is int:
        parser.raise_error("expected an integer; this parameter cannot be an open dimension", start)
    return dim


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
        case IntegerAttr() | FloatAttr() if kind in (bool, float):
            return kind(attribute.value.data)
        case IntegerAttr() if kind is int or int in get_args(kind) or kind is dims.Symbolic:
            return attribute.value.data
        case StringAttr() if kind is str:
            return attribute.data
        case DimsAttr(data=(dim,)):
            return dim
    if get_origin(kind) is np.dtype:
        return dtype_of(attribute)
    if kind is WeightsAttr and (weights := as_weights(attribute)) is not None:
        return weights
    raise Error(f"{attribute} does not fit this parameter")
