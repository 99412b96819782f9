"""Sources that need no front end: nnopt's own MLIR, as text or as a module."""

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.system.forks import import_whole
from nnopt.dialects import nn
from nnopt.dialects.text.modules import decode, parse_module
from nnopt.dialects.validity import verify_module
from nnopt.dialects.xdsl_compat.fixes import InvalidOp
from nnopt.frontends.common.request import Request
from nnopt.onnx.format.bundle import Bundle


def read_text(source: Bundle, request: Request) -> ModuleOp:
    file = str(source.main.path or "<bytes>")
    return as_requested(parse_module(decode(source.main.read(), file), file, verify=verify_at_any_stage), request)


def read_copy(source: ModuleOp, request: Request) -> ModuleOp:
    module = source.clone()
    verify(module, "the module is invalid")
    return as_requested(module, request)


def as_requested(module: ModuleOp, request: Request) -> ModuleOp:
    """A lowered module can no longer be specialised, so it meets neither the shapes nor the example here."""
    if request.outputs is not None:
        nn.require_nn_stage(module, "given other outputs")
        nn.keep_outputs(nn.entry_of(module), request.outputs)
    if not nn.is_lowered(module):
        _specialise(module, request.shapes, request.example)
    return module


def verify_at_any_stage(module: ModuleOp) -> None:
    """Raises InvalidOp. Only a lowered module needs the lowering, which is slow to import."""
    if nn.is_lowered(module):
        import_whole("nnopt.lowering.stages").verify(module)
    else:
        verify_module(module)


def verify(module: ModuleOp, problem: str) -> None:
    try:
        verify_at_any_stage(module)
    except InvalidOp as error:
        raise Error(f"{problem}: {error}") from None


def _specialise(module: ModuleOp, shapes: Mapping[str, Sequence[int]], example: Mapping[str, Array] | None) -> None:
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
