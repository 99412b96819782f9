"""nn-fold-constants: computes at compile time whatever does not depend on the inputs."""

from collections.abc import Iterator

from xdsl.ir import Block

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import stored
from nnopt.rewrite import Patch, RulePass, analysis, each, known, named, one_of, rule, variables
from nnopt.rewrite.trace import Trace
from nnopt.schedule.graphs import SMALL_BYTES
from nnopt.transforms.declutter.decodings import leaves_weights_narrow
from nnopt.transforms.declutter.duplicates import share_equal_constants

c, x = variables("c x")
f = one_of("f", nn.Operator)


def is_cheap_to_copy(weights: nn.Value) -> bool:
    """A changed copy of a large weight that others still need would double it."""
    return not weights.is_shared or dims.evaluate(weights.type.nbytes, {}) <= SMALL_BYTES


def is_computation(f: nn.Operator) -> bool:
    """A broadcast stays lazy, for its user to absorb."""
    return f.is_static and not isinstance(f, nn.Constant | nn.Broadcast)


def takes_no_more_memory(f: nn.Operator, x: list[nn.Value], c: list[Array], result: nn.Expr) -> bool:
    """The result is small, or a view, or no larger than the operands that it frees."""
    is_dense = all(stored(array).nbytes == array.nbytes for array in c)
    if is_dense and (isinstance(f, nn.Transpose | nn.Slice) or (isinstance(f, nn.Reshape) and c[0].flags.c_contiguous)):
        return True
    freed = sum(stored(array).nbytes for operand, array in zip(x, c) if not operand.is_shared)
    return dims.evaluate(result.type.nbytes, {}) <= max(freed, SMALL_BYTES)


def is_affordable(f: nn.Operator, x: list[nn.Value], trace: Trace) -> bool:
    """It spends from the session's allowance, and so is the last guard."""
    return trace.allowance.spend(nn.work_to_evaluate(f, [operand.type for operand in x]))


@rule(f(each(named(x, known(c)))), when=[is_computation, takes_no_more_memory, leaves_weights_narrow, is_affordable])
def fold_constants(f: nn.Operator, c: list[Array]) -> Array | None:
    try:
        return nn.evaluate_operator(f, c)
    except Error:  # an index out of range is an error only if the op is ever run
        return None


@analysis()
def take_known_branch(block: Block) -> Iterator[Patch]:
    """An `if` on a constant becomes the ops of the branch that it takes."""
    for op in nn.ops_of(block, nn.If):
        if op.parent is not None and (condition := nn.constant_of(op.operands[0])) is not None:
            branch = op.regions[0 if condition else 1]
            if not nn.recorded_guards(branch.block) and not nn.ops_of(branch.block, nn.Define):  # which would be lost
                results = nn.inlined(branch, list(map(nn.Value, op.operands[1:])))
                yield Patch({old: new for old, new in zip(op.results, results) if old.first_use})


FOLD_CONSTANTS = RulePass("nn-fold-constants", [fold_constants, take_known_branch, share_equal_constants], priority=200)
