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
from nnopt.frontends.common.request import Request
from nnopt.sources.kinds import Opened, kind_of, opened

Shapes = Mapping[str, Sequence[int]]


def read_module(
    source: Any,
    shapes: Shapes,
    example: Mapping[str, Array] | None = None,
    fed: Counts | None = None,
    outputs: Sequence[str] | None = None,
) -> ModuleOp:
    """A new module of the source. The other arguments are the fields of a `Request`."""
    source = opened(source)
    return kind_of(source).read(source, Request(shapes, example, fed, outputs))


def read_for_call(source: Any, feeds: Mapping[str, object]) -> ModuleOp:
    """A module that takes these feeds, if the source has one. A module is given as it is, not copied."""
    source = opened(source)
    if isinstance(source, ModuleOp):
        return source
    if not kind_of(source).follows_example:
        return read_module(source, {})
    module, signature = _read_or_declare(source, None)
    if isinstance(feeds, Mapping):
        others = set(feeds).difference(port.name for port in signature.inputs)
        overridden = others & read_defaults(source) if others else others  # finding the defaults reads the source
        fed = {**dict.fromkeys(overridden, 1), **signature.interface.counts(feeds)}
        if fed:
            module, signature = _read_or_declare(source, fed)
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
    if nn.is_lowered(module):
        return module, import_whole("nnopt.lowering.emit.attributes").signature_of(nn.entry_of(module))
    return module, nn.signature_of(nn.entry_of(module))


def declared_signature(source: Any) -> Signature:
    return _read_or_declare(source, None)[1]


def read_defaults(source: Opened) -> frozenset[str]:
    """The names of the inputs that have a default."""
    return kind_of(source).defaults(source)


def require_trust(module: ModuleOp, trusted: bool) -> ModuleOp:
    """The module, if it may be run. Lowered IR can read and write any address, as native code can."""
    if nn.is_lowered(module) and not trusted:
        raise Error(
            "this is lowered IR, which is native code in all but name; if you trust it, say trusted=True or --trusted"
        )
    return module
