"""From any source to a module of the caller's own."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.shapes.signature import NeedsExample, Signature
from nnopt.dialects import nn
from nnopt.dialects.text.modules import decode, parse_module
from nnopt.dialects.xdsl_compat.fixes import InvalidOp
from nnopt.lowering import stages
from nnopt.sources.formats import kind_of, text_in

Shapes = Mapping[str, Sequence[int]]


def read_module(source: Any, shapes: Shapes, example: Mapping[str, Array] | None = None) -> ModuleOp:
    """`shapes` pins inputs. With an `example`, the module is one that code for that call can be compiled from.

    A lowered module can no longer be specialised, and is given as it is.
    """
    kind = kind_of(source)
    source = Path(os.fsdecode(source)) if kind == "path" else bytes(source) if kind == "bytes" else source
    if kind == "module":
        module = source.clone()
        _verify(module, "the module is invalid")
    elif (text := text_in(source)) is not None:
        file = str(source) if kind == "path" else "<bytes>"
        module = parse_module(decode(text, file), file, verify=stages.verify)
    else:
        from nnopt.onnx.importer.model import import_model  # on demand: onnx is slow to import

        return import_model(source, shapes=shapes or None, example=example)
    if not nn.is_lowered(module):
        _specialise(module, shapes, example)
    return module


def read_for_call(source: Any, feeds: Mapping[str, object]) -> ModuleOp:
    """A module that takes these feeds, if the source has one. A module is given as it is, not copied."""
    if kind_of(source) == "module":
        return source
    try:
        module = read_module(source, {})
    except NeedsExample as need:
        signature = Signature(need.inputs, need.outputs)
    else:
        if nn.is_lowered(module):
            return module
        signature = nn.signature_of(nn.entry_of(module))
        if signature.admits(signature.accept(feeds)):
            return module
    return read_module(source, {}, {port.name: array for port, array in zip(signature.inputs, signature.accept(feeds))})


def _verify(module: ModuleOp, problem: str) -> None:
    try:
        stages.verify(module)
    except InvalidOp as error:
        raise Error(f"{problem}: {error}") from None


def _specialise(module: ModuleOp, shapes: Shapes, example: Mapping[str, Array] | None) -> None:
    """Text cannot be imported again under other assumptions, so all that an example adds is the symbols that are 0."""
    if not shapes and example is None:
        return
    signature = nn.signature_of(nn.entry_of(module))
    signature.check_names(shapes)
    sizes = signature.sizes_in(shapes)
    if example is not None:
        sizes |= {name: 0 for name, size in signature.bind(signature.accept(example)).items() if size == 0}
    if sizes:
        nn.bind_symbols(nn.entry_of(module), sizes)
        _verify(module, f"the model cannot take {', '.join(f'{name} = {size}' for name, size in sizes.items())}")
