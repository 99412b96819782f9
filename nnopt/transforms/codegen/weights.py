"""Weights that the graph computes from constants: the narrow ones stay narrow, and the others are computed once.

Folding leaves such a large result alone, so without these rules a product would build its weights on every call.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from xdsl.ir import Block, SSAValue

from nnopt.core import dtypes
from nnopt.core.dtypes import F32, Array
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.rewrite import ROUNDING, Patch, RulePass, analysis, one_of, rule, variables
from nnopt.rewrite.trace import Trace
from nnopt.schedule.graphs import SMALL_BYTES
from nnopt.schedule.narrow import FEWEST_NARROW_ROWS
from nnopt.transforms.codegen.narrow_operands import NarrowOperands, blocks_in, halves_in
from nnopt.transforms.declutter.matrices import AsMatrices, with_zeros_after_each_row

Fixed = dict[SSAValue, Expr]

a, b = variables("a b")
einsum = one_of("einsum", nn.Einsum)


def _readers_of_weights(block: Block) -> Iterator[tuple[nn.Op, Fixed]]:
    """Each product and gather that depends on the inputs, with the expressions of its operands that do not."""
    fixed: set[SSAValue] = set()
    for op in nn.ops_of(block):
        if op.parent is None or issubclass(op.kind, (nn.Structured, nn.Scatter)) or len(op.results) > 1:
            continue
        if fixed.issuperset(op.inputs) and op.operator.is_static:
            fixed.add(op.results[0])
        elif issubclass(op.kind, (nn.Einsum, nn.Conv, nn.Gather, nn.ExpertMatMul)):
            yield op, {operand: _expression_of(operand) for operand in op.inputs if operand in fixed}


def _expression_of(value: SSAValue) -> Expr:
    """A value that is computed from constants alone, written out down to them."""
    done: Fixed = {}
    pending = [value]
    while pending:
        op = pending[-1].owner
        assert isinstance(op, nn.Op)
        if missing := [operand for operand in op.inputs if operand not in done]:
            pending += missing
        elif (result := pending.pop()) not in done:
            done[result] = nn.Apply(op.operator, [done[operand] for operand in op.inputs])
    return done[value]


def _is_affordable(weights: Expr, trace: Trace) -> bool:
    return trace.allowance.spend(nn.work_to_fold(weights))


def _table_of(op: nn.Op, fixed: Fixed) -> Expr | None:
    table = fixed.get(op.operands[0]) if op.operator == nn.Gather(0) else None
    return table if table is not None and table.rank == 2 else None


def _product_of(op: nn.Op, fixed: Fixed) -> AsMatrices | None:
    if not isinstance(op.operator, nn.Einsum):
        return None
    return AsMatrices.of(
        op.operator, [fixed.get(x, nn.Value(x)) for x in op.operands], [x in fixed for x in op.operands]
    )


def _suits(matrix: Expr) -> bool:
    """Whether a kernel for narrow weights could take this matrix."""
    is_float = dtypes.is_float(matrix.dtype) and matrix.dtype.itemsize <= 4
    return is_float and dims.is_at_least(matrix.shape[0], FEWEST_NARROW_ROWS) and matrix.shape[1] != 0


def _stored_form(matrix: Expr, trace: Trace) -> NarrowOperands | None:
    """The codes, zeros and scales that the graph decodes this matrix from, if it does so."""
    is_decoded = _suits(matrix) and any(x.operator is nn.mul for x in nn.post_order([matrix]))
    return blocks_in(matrix) if is_decoded and _is_affordable(matrix, trace) else None


def _narrowly(op: nn.Op, product: AsMatrices | None, form: NarrowOperands, columns: dims.Dim) -> Patch:
    """Gives the same product or gather on the stored form of a matrix, whose true width is `columns`."""
    dtype = nn.type_of(op.results[0]).dtype
    if product is None:
        rows = nn.NarrowGather(*form[:3])(nn.Value(op.operands[1]), *form.operands)
        return Patch({op.results[0]: nn.cast(nn.sliced(rows, rows.rank - 1, 0, columns), dtype)})
    operator = nn.NarrowMatMul(*form[:3], coarse=op.operator.parameters["coarse"])
    x = with_zeros_after_each_row(nn.cast(product.data, F32), -columns % operator.run)
    return Patch({op.results[0]: product.result(nn.cast(operator(x, *form.operands), dtype))})


@analysis(numerics=ROUNDING)
def decode_blocks_in_kernels(block: Block, trace: Trace) -> Iterator[Patch]:
    """A product or a gather takes the codes, zeros and scales of its weights in place of their decoding."""
    for op, fixed in _readers_of_weights(block):
        product = _product_of(op, fixed)
        matrix = product.matrix if product else _table_of(op, fixed)
        if matrix is not None and (form := _stored_form(matrix, trace)):
            yield _narrowly(op, product, form, matrix.shape[1])


@analysis(numerics=ROUNDING)
def decode_experts_in_kernels(block: Block, trace: Trace) -> Iterator[Patch]:
    """Experts take the codes, zeros and scales of their weights in place of their decoding."""
    for op, fixed in _readers_of_weights(block):
        if not isinstance(op.operator, nn.ExpertMatMul) or (stack := fixed.get(op.operands[2])) is None:
            continue
        experts, rows, columns = dims.static(stack.shape)
        matrix = nn.reshape(stack, (experts * rows, columns))
        if form := _stored_form(matrix, trace):
            product = nn.NarrowExperts(*form[:3], coarse=op.operator.coarse, experts=experts)
            x = with_zeros_after_each_row(nn.Value(op.operands[0]), -columns % product.run)
            yield Patch({op.results[0]: product(x, nn.Value(op.operands[1]), *form.operands)})


@analysis()
def share_tied_halves(block: Block) -> Iterator[Patch]:
    """A gather and a product that read one large table of 16-bit floats hold it once between them."""
    tables: list[tuple[nn.Op, Array]] = []
    for op, fixed in _readers_of_weights(block):
        product = _product_of(op, fixed)
        matrix = product.matrix if product else _table_of(op, fixed)
        if matrix is None or not _suits(matrix) or not dims.is_at_least(2 * matrix.type.size, SMALL_BYTES):
            continue
        is_wanted = product is None or any(table.shape == matrix.shape for _, table in tables)
        if not is_wanted or (halves := halves_in(matrix)) is None:
            continue
        if product is None:
            tables.append((op, halves))
        elif lookups := [(lookup, table) for lookup, table in tables if _same_bits(table, halves)]:
            form = NarrowOperands.of_halves(lookups[0][1])
            yield _narrowly(op, product, form, matrix.shape[1])
            yield from (_narrowly(each, None, form, matrix.shape[1]) for each, _ in lookups if each.parent)


def _same_bits(one: Array, other: Array) -> bool:
    return one.dtype == other.dtype and np.array_equal(one.view(dtypes.I16), other.view(dtypes.I16))


@analysis()
def precompute_weights(block: Block, trace: Trace) -> Iterator[Patch]:
    """Weights that the graph computes from constants are computed once; 16-bit floats stay as they are."""
    for op, fixed in _readers_of_weights(block):
        for operand, weights in fixed.items():
            if nn.constant_of(operand) is not None or nn.is_widened_constant(operand):
                continue
            if isinstance(op.operator, nn.Gather) and (operand is not op.operands[0] or not _computes(weights)):
                continue
            if _is_affordable(weights, trace):
                yield Patch({operand: _precomputed(weights)})


def _precomputed(weights: Expr) -> Expr:
    halves = halves_in(weights) if weights.dtype == F32 else None
    if halves is not None:
        return nn.cast(nn.constant(halves), F32)
    return nn.constant(nn.evaluate_expression(weights, {}))


def _computes(table: Expr) -> bool:
    """A gather reads through views for nothing, and computes an `iota` where it stands."""
    return any(isinstance(x.operator, nn.Elementwise) for x in nn.post_order([table]))


def may_round(einsum: nn.Einsum) -> bool:
    return einsum.coarse


@rule(einsum(a, b), when=may_round, setting="exact_activations")
def keep_activations_exact(einsum: nn.Einsum, a: Expr, b: Expr) -> Expr:
    return replace(einsum, coarse=False)(a, b)


@analysis(setting="exact_activations")
def keep_rows_exact(block: Block, trace: Trace) -> Iterator[Patch]:
    """A product with a stored matrix declines to round its data, unless the precision asks for bytes."""
    if trace.settings.precision == "int8":
        return
    for op in nn.ops_of(block, nn.StoredProduct):
        if isinstance(product := op.operator, nn.StoredProduct) and product.coarse:
            yield Patch({op.results[0]: replace(product, coarse=False)(*map(nn.Value, op.operands))})


class _KeepExact(RulePass):
    is_required = True  # an importer may make such a product itself, and its kernel would round with no rule's help


KEEP_EXACT = _KeepExact("nn-keep-exact", [keep_rows_exact])
PREPARE_WEIGHTS = RulePass(
    "nn-prepare-weights",
    [
        keep_activations_exact,
        decode_blocks_in_kernels,
        decode_experts_in_kernels,
        share_tied_halves,
        precompute_weights,
    ],
)
