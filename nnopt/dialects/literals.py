"""The text of dimensions and of dense arrays."""

import math
from typing import Any

import numpy as np
from xdsl.parser import AttrParser
from xdsl.utils.mlir_lexer import MLIRTokenKind

from nnopt.core import dtypes
from nnopt.core.dtypes import Array, DType
from nnopt.core.errors import ShapeError
from nnopt.core.limits import MAX_FACTORS, MAX_NESTING
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim


def parse_dim(parser: AttrParser, depth: int = 0) -> Dim:
    """Sums and products of integers, names, quoted names, `floordiv(a, b)`, `min(...)` and `max(...)`."""
    start = parser.pos
    if depth > MAX_NESTING:
        parser.raise_error(f"a dimension is nested more than {MAX_NESTING} deep")

    def limited(dim: Dim) -> Dim:
        terms = dims.terms_of(dim)
        if sum(max(len(monomial), 1) for monomial in terms) > MAX_FACTORS:
            parser.raise_error(f"this dimension multiplies out to more than {MAX_FACTORS} factors", start)
        if any(abs(factor) >= 2**63 for factor in terms.values()):
            parser.raise_error("a number in this dimension does not fit 64 bits", start)
        return dim

    def factor() -> Dim:
        if parser.parse_optional_punctuation("("):
            inner = parse_dim(parser, depth + 1)
            parser.parse_punctuation(")")
            return inner
        if (number := parser.parse_optional_integer(allow_boolean=False, allow_negative=False)) is not None:
            return number
        if (quoted := parser.parse_optional_str_literal()) is not None:
            return dims.symbol(quoted)
        name = parser.expect(parser.parse_optional_identifier, "expected a dimension")
        if name not in dims.FUNCTIONS:
            return dims.symbol(name)
        args = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_dim(parser, depth + 1))
        if name == "floordiv" and len(args) != 2:
            parser.raise_error("floordiv takes two dimensions", start)
        if not 2 <= len(args) <= MAX_NESTING:
            parser.raise_error(f"{name} takes two dimensions, or up to {MAX_NESTING}", start)
        try:
            return dims.call(name, args)
        except ShapeError as error:
            parser.raise_error(str(error), start)

    def signed() -> Dim:
        return limited(-factor() if parser.parse_optional_punctuation("-") else factor())

    def term() -> Dim:
        value = signed()
        while parser.parse_optional_punctuation("*"):
            value = limited(value * signed())
        return value

    total = term()
    while sign := parser.parse_optional_punctuation("+") or parser.parse_optional_punctuation("-"):
        total = limited(total + term() if sign == "+" else total - term())
    return total


def parse_number(parser: AttrParser) -> str:
    """The spelling of a number or a boolean, whose type may be yet to come."""
    sign = "-" if parser.parse_optional_punctuation("-") else ""
    token = parser._current_token
    is_number = token.kind in (MLIRTokenKind.INTEGER_LIT, MLIRTokenKind.FLOAT_LIT)
    if not is_number and token.text not in ("true", "false", "inf", "nan"):
        parser.raise_error("expected a number")
    parser._consume_token()
    if parser.pos == token.span.end and parser._current_token.text[:1] in ("e", "E"):
        parser.raise_error("in MLIR a number needs a point before its exponent, as in 1.0e-5", token.span)
    return sign + token.text


def format_float(value: Any) -> str:
    """The shortest decimal that reads back the same, with the point that MLIR wants; or `inf`, `-inf` or `nan`."""
    text = str(value)
    if "." in text or not math.isfinite(value):
        return text
    return text.replace("e", ".0e") if "e" in text else f"{text}.0"


def is_broadcast_scalar(array: Array) -> bool:
    """Whether all the elements are one element in memory, as those of `dense<0.0>` are."""
    return all(stride == 0 or size == 1 for stride, size in zip(array.strides, array.shape))


def format_dense(array: Array) -> str:
    """`dense<...>`, exact for every value: infinities and NaNs are written as their bits."""

    def element(x: Array) -> str:
        if array.dtype == dtypes.BOOL:
            return "true" if x else "false"
        if "f" not in dtypes.spelling(array.dtype):
            return str(x)
        with np.errstate(invalid="ignore"):
            wide = x.astype(dtypes.F32 if array.itemsize < 4 else array.dtype)[()]
        if np.isfinite(wide):
            # Readers round to float64 first, and rounding twice takes a few shortest decimals to a neighbour.
            return format_float(wide if wide.dtype.type(float(str(wide))) == wide else float(wide))
        return f"0x{int(x.view(f'u{x.itemsize}')):0{2 * x.itemsize}X}"

    def nested(x: Array) -> str:
        return f"[{', '.join(nested(x[i, ...]) for i in range(len(x)))}]" if x.ndim else element(x)

    if array.size == 0:
        return "dense<>"
    first = array.flat[:1].reshape(())
    is_splat = is_broadcast_scalar(array) or array.tobytes() == first.tobytes() * array.size
    return f"dense<{element(first) if is_splat else nested(array)}>"


def parse_dense_elements(parser: AttrParser) -> tuple[list[str], list[int]]:
    """The spellings of the elements of a nested list, whose type is yet to come, and the list's shape."""
    if parser._current_token.kind != MLIRTokenKind.L_SQUARE:
        return [parse_number(parser)], []
    rows = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_dense_elements(parser))
    if any(shape != rows[0][1] for _, shape in rows):
        parser.raise_error("the rows of this dense literal differ in length")
    return [text for row, _ in rows for text in row], [len(rows), *(rows[0][1] if rows else [])]


def read_elements(texts: list[str], dtype: DType) -> Array:
    """Raises ValueError or OverflowError for an element that does not fit."""
    array = np.empty(len(texts), dtype)
    for i, text in enumerate(texts):
        if dtype == dtypes.BOOL:
            array[i] = ("false", "true", "0", "1").index(text) % 2
        elif text.lower().startswith("0x"):
            array.view(f"u{dtype.itemsize}")[i] = int(text, 16)
        elif "f" not in dtypes.spelling(dtype):
            array[i] = int(text)
            if int(array[i]) != int(text):
                raise OverflowError(text)
        else:
            with np.errstate(over="ignore"):
                array[i] = float(text)
            if math.isinf(array[i]) and not text.endswith("inf"):
                raise OverflowError(text)
    return array
