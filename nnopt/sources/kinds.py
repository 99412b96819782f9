"""The kinds of source, in one table. A new front end is one `Kind` in `KINDS`.

A caller's argument is first `opened`, and then `kind_of` tells how to read it and how to keep it. Neither imports xdsl,
onnx or torch, so that the cache can answer first: objects are told by the names of their classes, files by their names
and first bytes, and a front end is imported only when it is called.
"""

from __future__ import annotations

import io
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeGuard

from nnopt.core.errors import Error
from nnopt.core.mistaken import mistaken_file
from nnopt.core.program import BUILT_MAGIC
from nnopt.core.system.forks import import_whole
from nnopt.frontends.common.request import Request
from nnopt.frontends.stablehlo import sources as stablehlo
from nnopt.onnx.format.bundle import Bundle, naming_file
from nnopt.sources import checkpoints, snapshot
from nnopt.sources.snapshot import Snapshot

if TYPE_CHECKING:
    from onnx import ModelProto
    from xdsl.dialects.builtin import ModuleOp

    from nnopt.frontends.aten.program import TracedProgram
    from nnopt.frontends.checkpoints.opening import Checkpoint

Opened: TypeAlias = "Bundle | ModelProto | ModuleOp | TracedProgram"
Source: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Checkpoint | Opened"


@dataclass(frozen=True, eq=False)
class Kind:
    """All that the rest of nnopt needs to know of one kind of source."""

    holds: Callable[[Any], bool]
    """Tells whether an opened source is of this kind. A file has been opened as a `Bundle`."""
    read: Callable[[Any, Request], ModuleOp]
    """Makes a new module of an opened source."""
    snapshot: Callable[[Any], Snapshot] = snapshot.OfFiles
    """Keeps an opened source as it is now."""
    opens: Callable[[Any], Any] = lambda given: None
    """Opens what only this kind can, such as another library's object or a folder. It gives None for anything else."""
    defaults: Callable[[Any], frozenset[str]] = lambda source: frozenset()
    """Gives the names of the inputs that have a default."""
    follows_example: bool = True
    """Whether an example of a call can change the module that is read. If not, the example is only checked."""


def _imported_late(module: str, function: str) -> Callable[..., Any]:
    """A function whose module is imported at the first call."""
    return lambda *arguments: getattr(import_whole(module), function)(*arguments)


def _is_instance(given: object, package: str, name: str) -> bool:
    """Like `isinstance`, for a class of a package that may not be installed or imported."""
    return any(kind.__name__ == name and kind.__module__.startswith(f"{package}.") for kind in type(given).__mro__)


def is_built(source: object) -> TypeGuard[Bundle]:
    """Whether `nnopt build` wrote it, whatever it is called."""
    return isinstance(source, Bundle) and source.main.read(len(BUILT_MAGIC)) == BUILT_MAGIC


def _refuse_built(source: Bundle, request: Request) -> NoReturn:
    with naming_file(source):
        raise Error(mistaken_file(BUILT_MAGIC))


BUILT = Kind(holds=is_built, read=_refuse_built)
"""A built file can be run, but holds no graph to read."""

MODULE = Kind(
    holds=lambda source: _is_instance(source, "xdsl", "ModuleOp"),
    read=_imported_late("nnopt.sources.mlir", "read_copy"),
    snapshot=snapshot.OfModule,
    follows_example=False,
)

_START_OF_MLIR = re.compile(rb'(\xef\xbb\xbf)?\s*(//|[#!][\w$.]+\s*=|"?(builtin\.)?module\b|"?func\.)')


def _is_mlir_text(source: object) -> bool:
    if not isinstance(source, Bundle):
        return False
    suffix = source.main.path.suffix.lower() if source.main.path else ""
    return suffix == ".mlir" or (suffix != ".onnx" and _START_OF_MLIR.match(source.main.read(4096)) is not None)


MLIR_TEXT = Kind(holds=_is_mlir_text, read=_imported_late("nnopt.sources.mlir", "read_text"), follows_example=False)


def _open_jax(given: object) -> Bundle | None:
    if _is_instance(given, "jax", "Lowered"):
        return Bundle.of(stablehlo.text_of_lowered(given))
    if _is_instance(given, "jax", "Exported"):
        return Bundle.of(stablehlo.text_of_exported(given))
    if type(given).__module__.startswith(("jax.", "jaxlib.")) and hasattr(given, "lower"):
        raise Error("lower a JAX function for its arguments first, as in jax.jit(f).lower(x)")
    return None


def _read_stablehlo(source: Bundle, request: Request) -> ModuleOp:
    with naming_file(source):
        reader = import_whole("nnopt.frontends.stablehlo.model")
        return reader.import_text(source.main.read(), str(source.main.path or "<bytes>"), request)


STABLEHLO = Kind(
    holds=lambda source: _is_mlir_text(source) and stablehlo.is_stablehlo(source.main.read),
    read=_read_stablehlo,
    opens=_open_jax,
)


def _open_pytorch(given: object) -> object:
    if _is_instance(given, "torch", "ExportedProgram"):
        return import_whole("nnopt.frontends.aten.program").exported(given)
    if _is_instance(given, "torch", "Module"):
        raise Error('give a PyTorch module to torch.export.export first, or use torch.compile(net, backend="nnopt")')
    return None


_read_pytorch = _imported_late("nnopt.frontends.aten.reading", "import_program")

PYTORCH = Kind(
    holds=lambda source: _is_instance(source, "nnopt", "TracedProgram"),
    read=_read_pytorch,
    snapshot=lambda program: snapshot.OfProgram(program, "(PyTorch)", _read_pytorch),
    opens=_open_pytorch,
)

GGUF = Kind(holds=checkpoints.holds_gguf, read=checkpoints.read, opens=checkpoints.as_bundle, follows_example=False)

SAFETENSORS = replace(GGUF, holds=checkpoints.holds_folder, snapshot=checkpoints.snapshot_of_folder)
"""A folder with config.json and safetensors."""

ONNX = Kind(
    holds=lambda source: isinstance(source, Bundle) or type(source).__name__ == "ModelProto",
    read=_imported_late("nnopt.frontends.onnx.model", "import_model"),
    snapshot=snapshot.of_onnx,
    opens=lambda given: given.model_proto if _is_instance(given, "torch", "ONNXProgram") else None,
    defaults=_imported_late("nnopt.frontends.onnx.model", "defaults_of"),
)

KINDS = [BUILT, MODULE, GGUF, SAFETENSORS, STABLEHLO, MLIR_TEXT, PYTORCH, ONNX]
"""A source is of the first kind that holds it. An ONNX file has no mark of its own, so that kind comes last."""


def opened(given: Any) -> Opened:
    """A source that can be read any number of times, whatever happens to its files. It may be opened already."""
    if isinstance(given, Bundle):
        return given
    for kind in KINDS:
        if (source := kind.opens(given)) is not None:
            return source
        if kind.holds(given):
            return given
    return _as_files(given)


def kind_of(source: object) -> Kind:
    """The kind of an opened source."""
    return next(kind for kind in KINDS if kind.holds(source))


def take_snapshot(given: object) -> Snapshot:
    source = opened(given)
    return kind_of(source).snapshot(source)


def _as_files(given: Any) -> Bundle:
    if isinstance(given, str) and "\n" in given:
        raise Error("a string is taken as a path; give MLIR text as bytes, with text.encode()")
    if isinstance(given, str | os.PathLike):
        return Bundle.at(Path(os.fsdecode(given)))
    if isinstance(given, bytes | bytearray | memoryview):
        return Bundle.of(bytes(given))
    if callable(getattr(given, "read", None)):
        return Bundle.of(_contents_of(given))
    raise Error(f"expected a path, bytes, a binary file, an onnx.ModelProto or a module, got {type(given).__name__}")


def _contents_of(file: IO[bytes]) -> bytes:
    """The bytes of a file object, from its position to its end."""
    if isinstance(file, io.TextIOBase):
        raise Error('a model is read as bytes; open the file with "rb"')
    try:
        return bytes(file.read())
    except (OSError, TypeError, ValueError) as error:
        raise Error(f"cannot read the model from this {type(file).__name__}: {error}") from None
