"""nn-push-split-down: two equal ops on the same operands become one, which moves the fork down the graph."""

from collections.abc import Hashable, Iterable, Iterator

from xdsl.ir import Block

from nnopt.dialects import nn
from nnopt.rewrite import Patch, RulePass, analysis


def _merge_equal(ops: Iterable[nn.Op]) -> Iterator[Patch]:
    """Replace each op by the first that equals it. An operator holds all its parameters, so none is overlooked."""
    first: dict[Hashable, nn.Op] = {}
    for op in ops:
        operands = frozenset(op.inputs) if op.operator.commutative else op.inputs
        earlier = first.setdefault((op.operator, operands), op)
        if earlier is not op and all(a.is_structurally_equivalent(b) for a, b in zip(op.regions, earlier.regions)):
            yield Patch({old: nn.Value(new) for old, new in zip(op.results, earlier.results)})


@analysis()
def share_equal_constants(block: Block) -> Iterator[Patch]:
    """Constants that are equal bit for bit become one."""
    return _merge_equal(nn.ops_of(block, nn.Constant))


@analysis()
def merge_equal_ops(block: Block) -> Iterator[Patch]:
    """Equal ops on the same operands become one.

    An opaque op may draw random numbers, and so may a region that holds one.
    """
    return _merge_equal(op for op in nn.ops_of(block) if not _is_opaque(op))


def _is_opaque(op: nn.Op) -> bool:
    return op.name == "nn.opaque" or (bool(op.regions) and any(inner.name == "nn.opaque" for inner in op.walk()))


PUSH_SPLIT_DOWN = RulePass("nn-push-split-down", [merge_equal_ops])
