"""The text of dimensions and of dense arrays."""

from typing import Any

import numpy as np
from xdsl.parser import AttrParser
from xdsl.utils.mlir_lexer import MLIRTokenKind

from nnopt.core import dims, dtypes
from nnopt.core.dims import Dim
from nnopt.core.dtypes import Array, DType


def parse_dim(parser: AttrParser) -> Dim:
    """Sums and products of integers, names, quoted names, `floordiv(a, b)`, `min(...)` and `max(...)`."""

    def factor() -> Dim:
        if parser.parse_optional_punctuation("-"):
            return -factor()
        if parser.parse_optional_punctuation("("):
            inner = parse_dim(parser)
            parser.parse_punctuation(")")
            return inner
        if (number := parser.parse_optional_integer(allow_boolean=False, allow_negative=False)) is not None:
            return number
        if (quoted := parser.parse_optional_str_literal()) is not None:
            return dims.symbol(quoted)
        name = parser.expect(parser.parse_optional_identifier, "expected a dimension")
        if name not in dims.FUNCTIONS:
            return dims.symbol(name)
        args = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_dim(parser))
        if len(args) < 2 or (name == "floordiv" and len(args) > 2):
            parser.raise_error(f"{name} takes two dimensions")
        return dims.call(name, args)

    def term() -> Dim:
        value = factor()
        while parser.parse_optional_punctuation("*"):
            value = value * factor()
        return value

    total = term()
    while sign := parser.parse_optional_punctuation("+") or parser.parse_optional_punctuation("-"):
        total = total + term() if sign == "+" else total - term()
    return total


def format_float(value: Any) -> str:
    """The shortest decimal that reads back the same; MLIR wants a point in it."""
    text = str(value)
    return text if "." in text else text.replace("e", ".0e") if "e" in text else f"{text}.0"


def format_dense(array: Array) -> str:
    """`dense<...>`, exact for every value: infinities and NaNs are written as their bits."""

    def element(x: Array) -> str:
        if array.dtype == dtypes.BOOL:
            return "true" if x else "false"
        if not dtypes.is_float(array.dtype):
            return str(x)
        wide = x.astype(dtypes.working(array.dtype))[()]
        if np.isfinite(wide):
            return format_float(wide)
        return f"0x{int(x.view(f'u{x.itemsize}')):0{2 * x.itemsize}X}"

    def nested(x: Array) -> str:
        return f"[{', '.join(nested(x[i, ...]) for i in range(len(x)))}]" if x.ndim else element(x)

    if array.size == 0:
        return "dense<>"
    first = array.flat[:1].reshape(())
    is_splat = array.tobytes() == first.tobytes() * array.size
    return f"dense<{element(first) if is_splat else nested(array)}>"


def parse_dense_elements(parser: AttrParser) -> tuple[list[str], list[int]]:
    """The spellings of the elements of a nested list, whose type is yet to come, and the list's shape."""
    if parser._current_token.kind != MLIRTokenKind.L_SQUARE:
        sign = "-" if parser.parse_optional_punctuation("-") else ""
        token = parser._current_token
        is_number = token.kind in (MLIRTokenKind.INTEGER_LIT, MLIRTokenKind.FLOAT_LIT)
        if not is_number and token.text not in ("true", "false", "inf", "nan"):
            parser.raise_error("expected a number")
        parser._consume_token()
        return [sign + token.text], []
    rows = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_dense_elements(parser))
    if any(shape != rows[0][1] for _, shape in rows):
        parser.raise_error("the rows of this dense literal differ in length")
    return [text for row, _ in rows for text in row], [len(rows), *(rows[0][1] if rows else [])]


def read_elements(texts: list[str], dtype: DType) -> Array:
    """Raises ValueError or OverflowError for an element that does not fit."""
    array = np.empty(len(texts), dtype)
    for i, text in enumerate(texts):
        if text in ("true", "false"):
            array[i] = text == "true"
        elif text.lower().startswith("0x"):
            array.view(f"u{dtype.itemsize}")[i] = int(text, 16)
        else:
            with np.errstate(over="ignore"):
                array[i] = float(text) if dtypes.is_float(dtype) else int(text)
    return array
