"""From any source to a module of the caller's own."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.shapes.signature import NeedsExample, Signature
from nnopt.core.system.forks import import_whole
from nnopt.dialects import nn
from nnopt.dialects.text.modules import decode, parse_module
from nnopt.dialects.xdsl_compat.fixes import InvalidOp
from nnopt.lowering import stages
from nnopt.lowering.emit import attributes
from nnopt.onnx.format.bundle import Bundle
from nnopt.sources.formats import Opened, is_mlir, opened

Shapes = Mapping[str, Sequence[int]]


def read_module(
    source: Any, shapes: Shapes, example: Mapping[str, Array] | None = None, fed: Collection[str] = ()
) -> ModuleOp:
    """`shapes` pins inputs. With an `example`, the module is one that code for that call can be compiled from.

    `fed` names inputs whose defaults are overridden. A lowered module can no longer be specialised, and is given as it
    is.
    """
    source = opened(source)
    if not is_mlir(source):
        importer = import_whole("nnopt.onnx.importer.model")
        return importer.import_model(source, shapes=shapes or None, example=example, fed=fed)
    if isinstance(source, Bundle):
        file = str(source.main.path or "<bytes>")
        module = parse_module(decode(source.main.read(), file), file, verify=stages.verify)
    else:
        module = source.clone()
        _verify(module, "the module is invalid")
    if not nn.is_lowered(module):
        _specialise(module, shapes, example)
    return module


def read_for_call(source: Any, feeds: Mapping[str, object]) -> ModuleOp:
    """A module that takes these feeds, if the source has one. A module is given as it is, not copied."""
    if isinstance(source := opened(source), ModuleOp):
        return source
    try:
        module = read_module(source, {}, fed=list(feeds) if isinstance(feeds, Mapping) else ())
    except NeedsExample as need:
        signature = Signature(need.inputs, need.outputs)
    else:
        if nn.is_lowered(module):
            return module
        signature = nn.signature_of(nn.entry_of(module))
        if signature.admits(signature.accept(feeds)):
            return module
    return read_module(source, {}, {port.name: array for port, array in zip(signature.inputs, signature.accept(feeds))})


def read_signature(source: Any) -> Signature:
    try:
        module = read_module(source, {})
    except NeedsExample as need:
        return Signature(need.inputs, need.outputs)
    return (attributes.signature_of if nn.is_lowered(module) else nn.signature_of)(nn.entry_of(module))


def read_defaults(source: Opened) -> frozenset[str]:
    """The names of the inputs that have a default."""
    return frozenset() if is_mlir(source) else import_whole("nnopt.onnx.importer.model").defaults_of(source)


def require_trust(module: ModuleOp, trusted: bool) -> ModuleOp:
    """The module, if it may be run. Lowered IR can read and write any address, as native code can."""
    if nn.is_lowered(module) and not trusted:
        raise Error(
            "this is lowered IR, which is native code in all but name; if you trust it, say trusted=True or --trusted"
        )
    return module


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
