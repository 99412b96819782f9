"""From any source to a module of the caller's own."""

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.shapes.interface import Counts
from nnopt.core.shapes.signature import NeedsExample, Signature
from nnopt.core.system.forks import import_whole
from nnopt.dialects import nn
from nnopt.dialects.text.modules import decode, parse_module
from nnopt.dialects.xdsl_compat.fixes import InvalidOp
from nnopt.lowering import stages
from nnopt.lowering.emit import attributes
from nnopt.onnx.format.bundle import Bundle
from nnopt.sources.formats import Opened, is_mlir, is_traced, opened

Shapes = Mapping[str, Sequence[int]]


def read_module(
    source: Any,
    shapes: Shapes,
    example: Mapping[str, Array] | None = None,
    fed: Counts | None = None,
    outputs: Sequence[str] | None = None,
) -> ModuleOp:
    """A new module of the source, with the inputs in `shapes` pinned, that admits the call `example` if one is given.

    `fed` counts the tensors of the inputs whose defaults are overridden, and of the sequences and optionals. A lowered
    module can no longer be specialised, so it meets neither the shapes nor the example here.
    """
    source = opened(source)
    if is_traced(source):
        module = source.read(shapes, example)
        if outputs is not None:
            nn.keep_outputs(nn.entry_of(module), outputs)
        return module
    if not is_mlir(source):
        importer = import_whole("nnopt.frontends.onnx.model")
        return importer.import_model(source, shapes=shapes or None, example=example, fed=fed, outputs=outputs)
    if isinstance(source, Bundle):
        file = str(source.main.path or "<bytes>")
        module = parse_module(decode(source.main.read(), file), file, verify=stages.verify)
    else:
        module = source.clone()
        verify(module, "the module is invalid")
    if outputs is not None:
        nn.require_nn_stage(module, "given other outputs")
        nn.keep_outputs(nn.entry_of(module), outputs)
    if not nn.is_lowered(module):
        _specialise(module, shapes, example)
    return module


def read_for_call(source: Any, feeds: Mapping[str, object]) -> ModuleOp:
    """A module that takes these feeds, if the source has one. A module is given as it is, not copied."""
    if isinstance(source := opened(source), ModuleOp):
        return source
    if is_mlir(source):
        return read_module(source, {})
    module, signature = _read_or_declare(source, None)
    if isinstance(feeds, Mapping):
        others = set(feeds).difference(port.name for port in signature.inputs)
        fed = {**dict.fromkeys(others and others & read_defaults(source), 1), **signature.interface.counts(feeds)}
        module, signature = _read_or_declare(source, fed) if fed else (module, signature)
    arrays = signature.accept(feeds)
    if module is not None and signature.admits(arrays):
        return module
    return read_module(source, {}, {port.name: array for port, array in zip(signature.inputs, arrays)}, fed)


def _read_or_declare(source: Any, fed: Counts | None) -> tuple[ModuleOp | None, Signature]:
    """The module and its signature, or None and the declared signature if the import needs an example of a call."""
    try:
        module = read_module(source, {}, fed=fed)
    except NeedsExample as need:
        return None, need.declared
    return module, (attributes.signature_of if nn.is_lowered(module) else nn.signature_of)(nn.entry_of(module))


def declared_signature(source: Any) -> Signature:
    return _read_or_declare(source, None)[1]


def read_defaults(source: Opened) -> frozenset[str]:
    """The names of the inputs that have a default."""
    if is_mlir(source) or is_traced(source):
        return frozenset()
    return import_whole("nnopt.frontends.onnx.model").defaults_of(source)


def require_trust(module: ModuleOp, trusted: bool) -> ModuleOp:
    """The module, if it may be run. Lowered IR can read and write any address, as native code can."""
    if nn.is_lowered(module) and not trusted:
        raise Error(
            "this is lowered IR, which is native code in all but name; if you trust it, say trusted=True or --trusted"
        )
    return module


def verify(module: ModuleOp, problem: str) -> None:
    try:
        stages.verify(module)
    except InvalidOp as error:
        raise Error(f"{problem}: {error}") from None


def _specialise(module: ModuleOp, shapes: Shapes, example: Mapping[str, Array] | None) -> None:
    """Pin the shapes of a module. It cannot be imported again, so an example that it does not admit is an error."""
    if not shapes and example is None:
        return
    signature = nn.signature_of(nn.entry_of(module))
    signature.check_names(shapes)
    sizes = signature.sizes_in(shapes)
    if example is not None:
        signature.check(signature.accept(example))
    if sizes:
        nn.bind_symbols(nn.entry_of(module), sizes)
        verify(module, f"the model cannot take {', '.join(f'{name} = {size}' for name, size in sizes.items())}")
