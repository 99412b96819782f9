"""From the text of a StableHLO module to a module of the `nn` dialect."""

from collections.abc import Iterable

from xdsl.dialects.builtin import ModuleOp

import nnopt.frontends.stablehlo.ops  # noqa: F401 (registers the ops)
from nnopt.core import dtypes
from nnopt.core.errors import Error, Unsupported
from nnopt.core.limits import LimitError
from nnopt.core.shapes import dims
from nnopt.core.shapes.guards import Guard, collecting_guards
from nnopt.core.shapes.ports import Port
from nnopt.core.shapes.signature import NeedsExample, Signature
from nnopt.core.shapes.types import Type
from nnopt.core.system.collector import paused_gc
from nnopt.dialects import nn
from nnopt.dialects.text.modules import decode
from nnopt.frontends.common import sizes
from nnopt.frontends.common.known import Known
from nnopt.frontends.common.refusals import Refused
from nnopt.frontends.common.request import AS_DECLARED, Request
from nnopt.frontends.stablehlo.ports import Inputs, output_names
from nnopt.frontends.stablehlo.registry import OPS
from nnopt.frontends.stablehlo.text.inlining import inlined
from nnopt.frontends.stablehlo.text.parser import parse
from nnopt.frontends.stablehlo.text.syntax import Function, Module
from nnopt.frontends.stablehlo.walker import Walker


def import_text(data: bytes, file: str, request: Request = AS_DECLARED) -> ModuleOp:
    """`file` is the name that errors give to the text."""
    with paused_gc():
        module = _Import(parse(decode(data, file), file, OPS), request).run()
    if request.outputs is not None:
        nn.keep_outputs(nn.entry_of(module), request.outputs)
    return module


def _entry_of(module: Module) -> Function:
    public = [function for function in module.functions.values() if function.is_public]
    candidates = [function for function in public if function.name == "main"] or public
    if len(candidates) != 1:
        raise Error(f"a model needs one public function, or one named @main; this module has {len(public)}")
    if not candidates[0].body.results:
        raise Error(f"@{candidates[0].name} has no results")
    return candidates[0]


class _Import:
    def __init__(self, module: Module, request: Request) -> None:
        entry = _entry_of(module)
        self.body = inlined(module, entry, OPS)
        self.ops = sum(1 for outer in self.body.ops for _ in outer.walk())
        self.inputs, self.outputs = Inputs(module, entry, request), output_names(entry)
        self.example = request.example
        self.fixing: set[str] = set()

    def run(self) -> ModuleOp:
        """Tries until an attempt succeeds. Each further one has fewer symbols or more fixed inputs, so they end."""
        declared = tuple(self.inputs.ports)
        while True:
            with collecting_guards() as guards, sizes.attempting(sizes.Attempt(self.inputs.sizes)) as attempt:
                try:
                    module = self._attempt(guards)
                    if not self.inputs.unify(guards):
                        return module
                except sizes.Pin as pin:
                    self.fixing |= pin.inputs
                    if pin.symbols:
                        self.inputs.pin(pin.symbols)
                except (Unsupported, LimitError):
                    raise
                except Error as error:
                    if self.inputs.unify(guards):
                        continue
                    if isinstance(error, NeedsExample) or (attempt.answers and self.example is None):
                        raise self._needs_example(error, declared) from None
                    raise Error(str(error)) from None

    def _needs_example(self, cause: Error, inputs: tuple[Port, ...]) -> NeedsExample:
        error = NeedsExample(f"{cause}; pin the shapes, or compile the model and call it")
        outputs = []
        for name, value in zip(self.outputs, self.body.results):
            shape = [dims.symbol(f"{name}_{a}") if size is None else size for a, size in enumerate(value.type.shape)]
            outputs.append(Port(name, value.type.dtype or dtypes.BOOL, tuple(shape)))
        error.declared = Signature(inputs, tuple(outputs))
        return error

    def _attempt(self, guards: Iterable[Guard]) -> ModuleOp:
        inputs = {port.name: nn.Placeholder(Type(port.shape, port.dtype)) for port in self.inputs.ports}
        known = Known({x: name for name, x in inputs.items()}, self.example, self.fixing)
        refusals = list(self.inputs.refusals)
        lost = {refusal.name for refusal in refusals}
        arguments = [None if name in lost else inputs[name] for name in self.inputs.used]
        try:
            results = Walker(known, self.ops).block(self.body, arguments)
        except Refused as error:
            raise Refused([*refusals, *error.refusals]) from None
        if refusals:
            raise Refused(refusals)
        return known.module_giving(list(zip(self.outputs, results)), guards)
