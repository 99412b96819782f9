"""The two rules of nn-skip-padding: one frees the outputs of their padding, and the other uses that freedom."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.rewrite import LOSSY, Patch, RulePass, Trace, analysis
from nnopt.transforms.padding.demand import Demands, may_not_be_finite
from nnopt.transforms.padding.masks import Masking, maskings_by_text, visible_in
from nnopt.transforms.padding.packed import rebuilt
from nnopt.transforms.padding.places import Digits, Indices, Place, is_product, shape_of

TOKENS = "packed_tokens_"
"""The symbols for the numbers of packed tokens start with this."""

_log = logging.getLogger("nnopt.padding")


@analysis(numerics=LOSSY, setting="skip_padding")
def zero_padding(block: Block) -> Iterator[Patch]:
    """An output that follows from masked self-attention gets zeros at the positions that no query sees."""
    if not isinstance(function := block.parent_op(), FuncOp):
        return
    indices, outputs = Indices(block), dict[SSAValue, Expr]()
    for text, maskings in maskings_by_text(block, indices).items():
        if not (own := [each for each in maskings if each.query]):
            continue
        following, visible = _following(block, own), visible_in(own)
        for output in following.intersection(nn.yielded(block)):
            if len(rows := indices.find(output, text.row)) == (text.row is not None):
                for position in indices.find(output, text.position):
                    x = outputs[output] if output in outputs else nn.Value(output)
                    outputs[output] = _zeroed(x, visible, rows[0] if rows else None, position)
    if outputs:
        in_order = {output: outputs[output] for output in nn.yielded(block) if output in outputs}
        yield Patch(in_order, before=block.last_op, key=("zero_padding", function), only_there=True)


def _following(block: Block, maskings: Sequence[Masking]) -> set[SSAValue]:
    values: set[SSAValue] = {each.op.results[0] for each in maskings}
    for op in nn.ops_of(block):
        if not values.isdisjoint(op.inputs):
            values.update(op.results)
    return values


def _zeroed(x: Expr, visible: Expr, row: Place | None, position: Place) -> Expr:
    digits = Digits(x.shape, [row, position])
    axes = [digits.axes[place] for place in (row, position) if place]
    visible = visible if axes == sorted(axes) else nn.transposed(visible, [1, 0])
    visible = nn.reshaped(visible, [size if axis in axes else 1 for axis, size in enumerate(digits.shape)])
    return nn.reshaped(nn.select(visible, nn.reshaped(x, digits.shape), 0), x.shape)


@analysis(numerics=LOSSY, setting="skip_padding")
def pack_tokens(block: Block, trace: Trace) -> Iterator[Patch]:
    """The ops that matter only at the positions which a mask shows work on those tokens alone, packed together."""
    indices, ops = Indices(block), nn.ops_of(block)
    # The patch builds the ops anew, which it cannot do past one that computes a size.
    sizes = (op for op in ops if nn.symbol_defined_by(op) and op.results[0] in indices.late)
    end = next(sizes, block.last_op)
    ops = ops[: ops.index(end)] if isinstance(end, nn.Op) else ops
    inside, reports = set(ops), []
    for text, maskings in maskings_by_text(block, indices).items():
        if not (maskings := [each for each in maskings if each.op in inside]):
            continue
        demands = Demands(ops, indices, maskings)
        chosen = _worth_packing([op for op in ops if demands.layouts(op)])
        products = [op for op in ops if is_product(op) and indices.find(op.results[0], text.position)]
        reports.append(_report(products, chosen, demands))
        if chosen:
            packing = nn.Packing(demands.needed(), _new_symbol(block))
            new = rebuilt(ops, chosen, demands, packing)
            leaving = {old: x for old, x in new.items() if any(use.operation not in inside for use in old.uses)}
            yield (patch := Patch(leaving, before=end, definitions=[packing.definition]))
            if patch.created is not None:
                _log.info("skip_padding: %s", reports[-1])
                return
            reports[-1] = "the model's open sizes do not allow packing, so nothing is skipped"
    if isinstance(block.parent_op(), FuncOp) and not trace.rules[pack_tokens.name].hits:
        reasons = "; ".join(dict.fromkeys(reports))
        _log.info("skip_padding: %s", reasons or "no attention has a mask from the inputs, so nothing is skipped")


def _worth_packing(ops: Sequence[nn.Op]) -> set[nn.Op]:
    """Those of the ops that are connected to a product among them. For any others, packing costs more than it saves.

    Ops that must not meet unpacked zeros are packed too.
    """
    if not any(map(is_product, ops)):
        return set()
    left, pending = set[Operation](ops), [op for op in ops if is_product(op) or may_not_be_finite(op)]
    left.difference_update(pending)
    while pending:
        op = pending.pop()
        for other in (*(x.owner for x in op.inputs), *(use.operation for use in op.results[0].uses)):
            if isinstance(other, nn.Op) and other in left:
                left.remove(other)
                pending.append(other)
    return {op for op in ops if op not in left}


def _new_symbol(block: Block) -> str:
    ops = [op for op in block.get_toplevel_object().walk() if isinstance(op, nn.Op)]
    sizes = (size for op in ops for value in op.inputs for size in shape_of(value))
    taken = {*map(nn.symbol_defined_by, ops), *dims.symbols_of(*sizes)}
    return next(name for number in count() if (name := f"{TOKENS}{number}") not in taken)


def _report(products: Sequence[nn.Op], chosen: set[nn.Op], demands: Demands) -> str:
    if not products:
        return "the positions that a mask hides cannot be followed through this model, so nothing is skipped"
    report = f"{sum(op in chosen for op in products)} of {len(products)} products skip the padding"
    reasons = Counter(demands.reasons[op.results[0]] for op in products if op.results[0] in demands.reasons)
    if not reasons:
        return report
    op = reasons.most_common(1)[0][0]
    node = "".join(f" of node {name!r}" for name in nn.source_nodes_of(op)[:1])
    return f"{report}; {reasons.total()} cannot, since ops such as the {op.operator.name}{node} read all positions"


SKIP_PADDING = RulePass("nn-skip-padding", [zero_padding, pack_tokens], waits=True)
