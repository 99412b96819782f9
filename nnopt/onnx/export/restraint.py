"""The patches that an export must do without: those that its opset cannot say, and those that would inflate it."""

from collections.abc import Iterator

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, OpResult

from nnopt.dialects import nn
from nnopt.onnx.export.reading import Original
from nnopt.onnx.export.writing import is_expressible
from nnopt.onnx.limits import EXPORT_GROWTH, EXPORT_MARGIN, SMALL_CONSTANT
from nnopt.rewrite import Pass, Patch
from nnopt.rewrite.trace import Trace


class Restraint:
    """Filters the patches of passes, and keeps count of the bytes that they add.

    Half of the growth that is allowed may go to small constants. The rest is left for nodes and names.
    """

    def __init__(self, module: ModuleOp, original: Original) -> None:
        self._module, self._original = module, original
        self._spare_bytes = (EXPORT_GROWTH * original.nbytes + EXPORT_MARGIN) / 2

    def on(self, inner: Pass) -> Pass:
        return _Restrained(inner, self)

    def sift(self, patches: Iterator[Patch]) -> Iterator[Patch]:
        for patch in patches:
            growth = _growth(patch)
            is_small = growth <= max(min(SMALL_CONSTANT, self._spare_bytes), 0)
            if is_small and is_expressible(patch.replacements.values(), self._module, self._original):
                yield patch
                self._spare_bytes -= growth if patch.created is not None else 0


class _Restrained(Pass):
    def __init__(self, inner: Pass, restraint: Restraint) -> None:
        self.inner, self.restraint = inner, restraint
        self.name, self.waits = inner.name, inner.waits

    def is_applicable(self, module: ModuleOp) -> bool:
        return self.inner.is_applicable(module)

    def reset(self) -> None:
        self.inner.reset()

    def patches(self, block: Block, trace: Trace) -> Iterator[Patch]:
        return self.restraint.sift(self.inner.patches(block, trace))


def _growth(patch: Patch) -> int:
    """The bytes of the constants that the patch makes, less those of the constants that it leaves without a user."""
    exprs = nn.post_order(patch.replacements.values())
    kept = {x.value.owner for x in exprs if isinstance(x, nn.Value)}
    gone: set[Operation] = set()
    pending = [old.op for old in patch.replacements if isinstance(old, OpResult)]
    while pending:
        op = pending.pop()
        uses = (use for result in op.results if result not in patch.replacements for use in result.uses)
        if op not in kept and op not in gone and all(use.operation in gone for use in uses):
            gone.add(op)
            pending += [operand.op for operand in op.operands if isinstance(operand, OpResult)]
    made = [x.array for x in exprs if isinstance(x, nn.Apply)]
    freed = [nn.constant_of(op.results[0]) for op in gone]
    return sum(x.nbytes for x in made if x is not None) - sum(x.nbytes for x in freed if x is not None)
