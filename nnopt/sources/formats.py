"""What kind of thing a source is, told without importing xdsl or onnx."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from nnopt.core.errors import Error

if TYPE_CHECKING:
    from onnx import ModelProto
    from xdsl.dialects.builtin import ModuleOp

Source: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto | ModuleOp"

_TEXT = re.compile(rb'(\xef\xbb\xbf)?\s*(//|#|!|"?(builtin\.)?module\b|"?func\.)')


def _is_text(start: bytes, suffix: str = "") -> bool:
    """Whether a source is MLIR rather than ONNX."""
    return suffix.lower() == ".mlir" or (suffix.lower() != ".onnx" and _TEXT.match(start) is not None)


def kind_of(source: object) -> str:
    """One of "path", "bytes", "proto" and "module"."""
    if isinstance(source, str) and "\n" in source:
        raise Error("a string is taken as a path; give MLIR text as bytes, with text.encode()")
    if isinstance(source, str | os.PathLike):
        return "path"
    if isinstance(source, bytes | bytearray | memoryview):
        return "bytes"
    if kind := {"ModelProto": "proto", "ModuleOp": "module"}.get(type(source).__name__):
        return kind
    raise Error(f"expected a path, bytes, an onnx.ModelProto or a module, got {type(source).__name__}")


def text_in(source: object) -> bytes | None:
    """The MLIR text in a file or in bytes; None for ONNX, which the importer reads itself."""
    if not isinstance(source, Path):
        return source if isinstance(source, bytes) and _is_text(source) else None
    try:
        with source.open("rb") as stream:
            start = stream.read(4096)
            return start + stream.read() if _is_text(start, source.suffix) else None
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {source}: {getattr(error, 'strerror', error)}") from None
