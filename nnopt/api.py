"""The public functions. They import the compiler only when they need it, so a cached model starts without it."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnopt.core.errors import Error
from nnopt.core.settings import Settings
from nnopt.core.system.background import in_background
from nnopt.core.system.caller import apart_from_caller
from nnopt.core.system.files import atomic_text
from nnopt.core.system.forks import import_whole
from nnopt.onnx.format.bundle import Bundle
from nnopt.sources.kinds import MODULE, Source, is_built, opened, take_snapshot

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from nnopt.runtime.model import Model

MAX_THREADS = 1024


@contextmanager
def _with_modules(*names: str) -> Iterator[None]:
    """Decorates a function that reads modules, and needs these other parts of nnopt."""
    with apart_from_caller():
        for name in "nnopt.sources.loading", *names:
            import_whole(name)
        yield


def compile(
    source: Source,
    *,
    outputs: Sequence[str] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    threads: int | None = None,
    settings: Settings | None = None,
    passes: Iterable[Any] = (),
    cache: bool | None = None,
    trusted: bool = False,
) -> Model:
    """Compile a model for this CPU.

    Args:
        source: The path of an ONNX, MLIR or built file, its bytes, a binary file object, an `onnx.ModelProto`,
            a module, a program that PyTorch has exported, a function that JAX has lowered or exported, or a
            checkpoint: a GGUF file or a folder of safetensors.
        outputs: The values to give, in this order. In an ONNX graph any named value will do.
        shapes: Shapes to pin, by input name. Dimensions that stay open are served by the same code at any size.
        threads: The most threads that one call uses; by default, as many as this process has CPUs.
        settings: What the optimizer may do.
        passes: Rules and passes of your own, which run together with the built-in ones.
        cache: Whether to read and write the on-disk cache. By default it gets weights only from a model that is a file.
        trusted: Whether the source may be a built file or lowered IR, which can do all that native code can.
    """
    pinned, settings, passes, threads = _shapes(shapes), _settings(settings), _passes(passes), _threads(threads)
    outputs, trusted = _outputs(outputs), _flag("trusted", trusted)
    cache = None if cache is None else _flag("cache", cache)
    with apart_from_caller():
        source = opened(source)
        if is_built(source):
            file = import_whole("nnopt.pipeline.built").BuiltFile(source, trusted, threads, cache is not False)
            return file.model(pinned, settings, passes=passes, outputs=outputs)
        # Later versions will read the files again, and must be able to tell whether those are still the same.
        summed = in_background(source.take_checksums) if isinstance(source, Bundle) else lambda: None
        import_whole("nnopt.pipeline.recipe")
        from nnopt.pipeline.recipe import Recipe
        from nnopt.runtime.model import Model

        snapshot = take_snapshot(source)
    use_cache = snapshot.is_on_disk if cache is None else cache
    if use_cache:
        summed()  # the cache knows a large file by its checksum
    model = Model(Recipe(snapshot, pinned, settings, passes, threads, use_cache, cache is not False, trusted, outputs))
    summed()
    return model


@_with_modules()
def load(source: Source, *, shapes: Mapping[str, Sequence[int]] | None = None) -> ModuleOp:
    """Read a model into a new xDSL module, unoptimized."""
    from nnopt.dialects import nn
    from nnopt.sources.loading import read_module

    module = read_module(source, _shapes(shapes))
    if shapes and nn.is_lowered(module):
        raise Error("shapes can be pinned only at the nn stage; this module is already lowered")
    return module


def build(function: Callable[..., Any], /, **inputs: tuple[Any, Sequence[int | str | None]]) -> ModuleOp:
    """Make a module of a function of `nn` expressions.

    Args:
        function: It takes the inputs by name, and returns an expression, a list of them, or a dictionary by name.
        inputs: For each input its dtype and its shape, in which a name or None is an open dimension.
    """
    import_whole("nnopt.sources.mlir")
    from nnopt.dialects import nn
    from nnopt.sources.mlir import verify

    module = nn.module_from(function, inputs)
    verify(module, "the function gives no valid module")
    return module


@_with_modules()
def save(module: ModuleOp, path: str | os.PathLike[str]) -> None:
    """Write a module as MLIR text that stands alone, with its weights and the names of its source nodes."""
    from nnopt.dialects.text.modules import write_module

    if not MODULE.holds(module) or not isinstance(path, str | os.PathLike):
        raise Error(f"save takes a module and a path; got {type(module).__name__} and {type(path).__name__}")
    if Path(path).suffix.lower() == ".onnx":
        raise Error(f"save writes MLIR text, which {path} would hide; the command nnopt optimize writes ONNX")
    with atomic_text(Path(path)) as stream:
        write_module(module, stream, locations=True)


@_with_modules("nnopt.pipeline.presets")
def optimize(module: Source, settings: Settings | None = None, *, passes: Iterable[Any] = ()) -> ModuleOp:
    """A new, independent module with the same inputs and outputs, simplified and still portable."""
    from nnopt.pipeline.presets import declutter_with, optimize_and_report

    optimizer, result = declutter_with(_passes(passes), _settings(settings)), load(module)
    optimize_and_report(optimizer, result)
    return result


@_with_modules("nnopt.reference")
def evaluate(module: Source, feeds: Mapping[str, object]) -> list[Any]:
    """Run a model op by op in NumPy. This is the reference that compiled code is checked against."""
    from nnopt import reference
    from nnopt.dialects import nn
    from nnopt.sources.loading import read_for_call

    read = read_for_call(module, feeds)
    return nn.interface_of(nn.entry_of(read)).wrapped(reference.evaluate(read, feeds))


def _shapes(shapes: Mapping[str, Sequence[int]] | None) -> dict[str, tuple[int, ...]]:
    if not isinstance(shapes, Mapping | None):
        raise Error(f"shapes must map input names to shapes, as in {{'x': (1, 3)}}; got {shapes!r}")

    def sizes(name: str, shape: Sequence[int]) -> tuple[int, ...]:
        try:
            if min(result := tuple(map(operator.index, shape)), default=0) >= 0:
                return result
        except TypeError:
            pass
        raise Error(f"the shape of '{name}' must be a sequence of sizes, each 0 or more; got {shape!r}")

    return {name: sizes(name, shape) for name, shape in (shapes or {}).items()}


def _outputs(outputs: Sequence[str] | None) -> tuple[str, ...] | None:
    if outputs is None:
        return None
    names = tuple(outputs) if isinstance(outputs, Iterable) and not isinstance(outputs, str) else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise Error(f"outputs must be a list of one or more names; got {outputs!r}")
    return names


def _flag(name: str, value: bool) -> bool:
    if value not in (True, False):  # the string "false" would count as true
        raise Error(f"{name} must be True or False; got {value!r}")
    return bool(value)


def _threads(threads: int | None) -> int | None:
    if threads is not None and not (hasattr(threads, "__index__") and 1 <= threads <= MAX_THREADS):
        raise Error(f"threads must be None or a whole number from 1 to {MAX_THREADS}; got {threads!r}")
    return None if threads is None else operator.index(threads)


def _settings(settings: Settings | None) -> Settings:
    if not isinstance(settings, Settings | None):
        raise Error(f"settings must be an nnopt.Settings; got {type(settings).__name__}")
    return settings or Settings()


def _passes(passes: Iterable[Any]) -> tuple[Any, ...]:
    if isinstance(passes, str) or not isinstance(passes, Iterable):
        raise Error(f"passes must be a list of rules and passes; got {type(passes).__name__}")
    return tuple(passes)
