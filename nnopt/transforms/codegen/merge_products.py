"""Products of one input with several constant matrices, as for Q, K and V, become one product."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
from xdsl.ir import Block, SSAValue

from nnopt.core.dtypes import Array
from nnopt.dialects import nn
from nnopt.rewrite import Patch, analysis
from nnopt.schedule.graphs import MOST_MERGED_BYTES


class Projection(NamedTuple):
    """A value that is `x @ weights + bias`."""

    result: SSAValue
    weights: Array
    bias: Array


def _only_user(value: SSAValue) -> nn.Op | None:
    users = [use.operation for use in value.uses]
    return users[0] if len(users) == 1 and isinstance(users[0], nn.Op) else None


def _projection(op: nn.Op) -> Projection | None:
    """`x @ w + bias` on the last axis, if nothing but a view follows: any other epilogue would be lost by merging."""
    if not isinstance(op.operator, nn.Einsum) or op.operator.widen or (w := nn.constant_of(op.operands[1])) is None:
        return None
    left, right, out = op.operator.terms
    if not left or left[:-1] != out[:-1] or len(out) != len(left) or sorted(right) != sorted({left[-1], out[-1]}):
        return None
    if w.ndim != 2 or len(set(left)) < len(left) or out[-1] in left:
        return None
    result, w = op.results[0], w if right[0] == left[-1] else w.T
    bias = -np.zeros(w.shape[1], w.dtype)  # adding -0.0 changes nothing at all
    if (user := _only_user(result)) is not None and user.operator == nn.add:
        added = nn.constant_of(user.operands[1])
        if added is not None and added.ndim <= len(out) and added.shape[-1:] == bias.shape == (added.size,):
            result, bias = user.results[0], added.reshape(-1)
    user = _only_user(result)
    return Projection(result, w, bias) if user is not None and isinstance(user.operator, nn.Reshape) else None


@analysis()
def merge_products(block: Block) -> Iterator[Patch]:
    """Products of one input with several constant matrices become slices of one product."""
    sharing: dict[Hashable, list[tuple[nn.Op, Projection]]] = defaultdict(list)
    for op in nn.ops_of(block, nn.Einsum):
        if (projection := _projection(op)) is not None:
            sharing[op.operands[0]].append((op, projection))
    for members in sharing.values():
        first, parts = members[0][0], [projection for _, projection in members]
        if len(parts) < 2 or sum(part.weights.nbytes for part in parts) > MOST_MERGED_BYTES:
            continue
        x = nn.Value(first.operands[0])
        rows = nn.LETTERS[2 : x.rank + 1]
        product = nn.einsum(x, np.concatenate([part.weights for part in parts], 1), f"{rows}a,ab->{rows}b")
        whole = product + np.concatenate([part.bias for part in parts])
        sizes = [len(part.bias) for part in parts]
        slices = [nn.slice_axis(whole, x.rank - 1, sum(sizes[:i]), size) for i, size in enumerate(sizes)]
        yield Patch({part.result: piece for part, piece in zip(parts, slices)}, before=first)
