"""What kind of thing a source is, told without importing xdsl or onnx."""

import io
import os
import re
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias, TypeGuard

from nnopt.core.errors import Error
from nnopt.core.program import BUILT_MAGIC
from nnopt.core.system.forks import import_whole
from nnopt.onnx.format.bundle import Bundle

if TYPE_CHECKING:
    from onnx import ModelProto
    from xdsl.dialects.builtin import ModuleOp

    from nnopt.frontends.aten.program import TracedProgram

Opened: TypeAlias = "Bundle | ModelProto | ModuleOp | TracedProgram"
Source: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Opened"

_MLIR = re.compile(rb'(\xef\xbb\xbf)?\s*(//|[#!][\w$.]+\s*=|"?(builtin\.)?module\b|"?func\.)')


def opened(source: Any) -> Opened:
    """A source that can be read any number of times, whatever happens to its files."""
    if isinstance(source, str) and "\n" in source:
        raise Error("a string is taken as a path; give MLIR text as bytes, with text.encode()")
    if isinstance(source, str | os.PathLike):
        return Bundle.at(Path(os.fsdecode(source)))
    if isinstance(source, bytes | bytearray | memoryview):
        return Bundle.of(bytes(source))
    if isinstance(source, Bundle) or is_module(source) or is_traced(source) or type(source).__name__ == "ModelProto":
        return source
    kinds = {kind.__name__ for kind in type(source).__mro__ if kind.__module__.startswith("torch.")}
    if "ExportedProgram" in kinds:
        import_whole("nnopt.frontends.aten.program")
        from nnopt.frontends.aten.program import exported

        return exported(source)
    if "ONNXProgram" in kinds:
        return source.model_proto
    if "Module" in kinds:
        raise Error('give a PyTorch module to torch.export.export first, or use torch.compile(net, backend="nnopt")')
    if callable(getattr(source, "read", None)):
        return Bundle.of(_contents_of(source))
    raise Error(f"expected a path, bytes, a binary file, an onnx.ModelProto or a module, got {type(source).__name__}")


def _contents_of(file: IO[bytes]) -> bytes:
    """The bytes of a file object, from its position to its end."""
    if isinstance(file, io.TextIOBase):
        raise Error('a model is read as bytes; open the file with "rb"')
    try:
        return bytes(file.read())
    except (OSError, TypeError, ValueError) as error:
        raise Error(f"cannot read the model from this {type(file).__name__}: {error}") from None


def is_module(source: object) -> bool:
    return type(source).__name__ == "ModuleOp"


def is_traced(source: object) -> "TypeGuard[TracedProgram]":
    return type(source).__name__ == "TracedProgram"


def is_built(source: object) -> TypeGuard[Bundle]:
    """Whether `nnopt build` wrote it, whatever it is called."""
    return isinstance(source, Bundle) and source.main.read(len(BUILT_MAGIC)) == BUILT_MAGIC


def is_mlir(source: Opened) -> bool:
    """Whether it is MLIR, as text or as a module, rather than ONNX."""
    if not isinstance(source, Bundle):
        return is_module(source)
    suffix = source.main.path.suffix.lower() if source.main.path else ""
    return suffix == ".mlir" or (suffix != ".onnx" and _MLIR.match(source.main.read(4096)) is not None)
