"""The text of an op's parameters, `{strides = [2, 2], groups = 4}`, read by the types of a dataclass's fields."""

from dataclasses import MISSING, fields
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from nnopt.core import dtypes
from nnopt.core.errors import suggestion
from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.dialects.literals import format_float, parse_dim, parse_number
from nnopt.dialects.nn.attributes import WeightsAttr, dtype_of, tensor_type, type_of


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


def parse_weights(parser: AttrParser) -> WeightsAttr:
    start = parser.pos
    if not isinstance(weights := parser.parse_attribute(), WeightsAttr):
        parser.raise_error("expected dense<...> or dense_resource<...> with a tensor type", start)
    return weights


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
