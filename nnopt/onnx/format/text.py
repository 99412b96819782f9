"""ONNX's three text forms: its own syntax, protobuf's text format, and JSON."""

import re
from itertools import accumulate

import onnx.parser
from google.protobuf import json_format, text_format
from onnx import ModelProto

from nnopt.core.errors import Error
from nnopt.core.limits import MAX_NESTING, LimitError
from nnopt.core.system.files import decoded

_BRACKETS = re.compile(r'"(?:\\.|[^"\\])*+"|#[^\n]*+|([(){}])')
_DEEPEST = 6 * MAX_NESTING
"""The deepest nesting of brackets that is parsed. JSON takes several for each subgraph."""


def parse_text(data: bytes, form: str) -> ModelProto:
    """Parse a model in the text form that `Bundle.text_form` has named."""
    try:
        text = decoded(data)
        depths = accumulate(1 if bracket in "({" else -1 for bracket in _BRACKETS.findall(text) if bracket)
        if max(depths, default=0) > _DEEPEST:  # the parsers recurse
            raise LimitError(f"subgraphs nest deeper than the limit of {MAX_NESTING}")
        if form == "own":
            return onnx.parser.parse_model(text)
        return (json_format if form == "json" else text_format).Parse(text, ModelProto())
    except (onnx.parser.ParseError, json_format.ParseError, text_format.ParseError, ValueError, IndexError) as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise Error(f"not an ONNX model in text form: {' '.join(cause.split()):.300}") from None
