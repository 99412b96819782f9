"""What it costs to evaluate an op in NumPy. A few bytes of a model can ask for hours of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.contraction import Einsum
from nnopt.dialects.nn.elementwise import erf
from nnopt.dialects.nn.emission import post_order
from nnopt.dialects.nn.expansion import expand
from nnopt.dialects.nn.indexing import ArgSort
from nnopt.dialects.nn.ir import Structured
from nnopt.dialects.nn.movement import Broadcast, Slice, Transpose
from nnopt.dialects.nn.operator import Apply, Constant, Expr, Operator, Placeholder
from nnopt.dialects.nn.trees import Forest
from nnopt.dialects.nn.window import Conv, Pool

# Work is counted in elements that a plain op reads or writes, each a few nanoseconds.
_MULTIPLY_ADDS_PER_ELEMENT = 16
_SLOW_ELEMENT = 32
"""The work for one element of a sort, or of a function that is called from Python for each element."""
_WINDOW_TAP = 2048
"""The fixed work for each position in a window, and each step of a tree's walk: a step of a loop in Python."""
_NEGLIGIBLE = 4096
_ENDLESS = 1 << 62
"""A loop or a branch counts as this much work, so that it is never folded: it need not end."""


@dataclass
class Allowance:
    """How much a compile may still compute ahead of time. What it cannot afford is left to the compiled code."""

    work: int = 1 << 26

    def credit(self, elements: int) -> None:
        """Weights that the model really holds pay for being worked on."""
        self.work += 32 * elements

    def spend(self, work: int) -> bool:
        """Takes the work from the allowance if enough is left or if it is negligible, and tells whether it did."""
        if work > max(self.work, _NEGLIGIBLE):
            return False
        self.work -= work
        return True


def work_to_fold(expr: Expr) -> int:
    steps = (step for step in post_order([expr]) if isinstance(step, Apply))
    return sum(work_to_evaluate(step.operator, [operand.type for operand in step.operands]) for step in steps)


def work_to_evaluate(operator: Operator, operands: Sequence[Type]) -> int:
    """What it costs to evaluate an operator in NumPy. Neither it nor its operands may hold symbols."""
    if isinstance(operator, Structured):
        return _ENDLESS
    if operator.is_composite:
        expansion = expand(operator, list(map(Placeholder, operands)))
        return 0 if expansion is None else work_to_fold(expansion)
    if isinstance(operator, Constant | Transpose | Slice | Broadcast):  # NumPy copies nothing for these
        return 0
    result = operator.infer(*operands)
    work = result.size + sum(operand.size for operand in operands)
    if isinstance(operator, Einsum):
        work += dims.product(operator.sizes(*operands).values()) // _MULTIPLY_ADDS_PER_ELEMENT
    elif isinstance(operator, Conv):
        per_tap = result.size * (1 + operands[1].shape[1] // _MULTIPLY_ADDS_PER_ELEMENT)
        work += dims.product(operands[1].shape[2:]) * (per_tap + _WINDOW_TAP)
    elif isinstance(operator, Pool):
        work += dims.product(operator.window) * (result.size + _WINDOW_TAP)
    elif isinstance(operator, Forest):  # a walk may pass every node
        work += operands[3].size * operands[1].shape[0] * (operands[0].shape[0] + _WINDOW_TAP)
    elif isinstance(operator, ArgSort) or operator is erf:
        work *= _SLOW_ELEMENT
    return dims.evaluate(work, {})
