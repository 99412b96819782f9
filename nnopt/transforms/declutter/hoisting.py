"""nn-hoist: work that need not wait for a scan's steps is done once, before them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from xdsl.ir import Block, SSAValue

from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.rewrite import Patch, RulePass, analysis
from nnopt.schedule.graphs import WIDEST_HOISTED_ROW

_MAY_FAIL = (nn.Gather, nn.Scatter, nn.Structured)
"""These stay in the loop, which may have no steps."""


class _Hoisted(NamedTuple):
    """What takes the place of a value in the loop: all of a tensor from outside, or its row at an index."""

    outer: Expr
    row: SSAValue | None = None


def _scans_in(block: Block) -> Iterator[nn.Op]:
    """The scans whose ops depend on no size and no guard of their own."""
    for op in nn.ops_of(block, nn.Scan):
        body = op.regions[0].block
        if op.parent is not None and not nn.recorded_guards(body) and not nn.ops_of(body, nn.Define):
            yield op


def _invariants(scan: nn.Op) -> dict[SSAValue, Expr]:
    """The values of a scan's body that are the same in every step, each as an expression outside the scan."""
    body, carried = scan.regions[0].block, scan.operator.parameters["carried"]
    found: dict[SSAValue, Expr] = dict(zip(body.args[1 + carried :], map(nn.Value, scan.operands[carried:])))
    for op in nn.ops_of(body):
        is_plain = not isinstance(op.operator, _MAY_FAIL) and not op.operator.is_users
        if is_plain and all(operand in found for operand in op.operands):
            found[op.results[0]] = nn.copy_of(op, [found[operand] for operand in op.operands])
    return found


def _with_hoisted(scan: nn.Op, hoisted: Mapping[SSAValue, _Hoisted]) -> Patch:
    """The scan is built anew, and takes from outside only what its body still needs."""
    body, carried = scan.regions[0].block, scan.operator.parameters["carried"]
    values: dict[SSAValue, Expr] = {argument: nn.Placeholder(nn.type_of(argument)) for argument in body.args}
    step, *arguments = values.values()
    given: dict[Expr, Expr] = dict(zip(arguments, map(nn.Value, scan.operands)))
    for op in nn.ops_of(body):
        if (new := hoisted.get(op.results[0])) is not None:
            given[argument := nn.Placeholder(new.outer.type)] = new.outer
            values[op.results[0]] = argument if new.row is None else nn.gather(argument, values[new.row], 0)
        else:
            copy = nn.copy_of(op, [values[operand] for operand in op.operands])
            values.update(zip(op.results, copy.results if len(op.results) > 1 else [copy]))
    results = [values[result] for result in nn.yielded(body)]
    needed = {*arguments[:carried], *nn.post_order(results)}
    kept = [argument for argument in given if argument in needed]
    new_scan = nn.Apply(scan.operator, [given[x] for x in kept], [nn.build_region([step, *kept], results)])
    return Patch(dict(zip(scan.results, new_scan.results)))


@analysis()
def hoist_invariants(block: Block) -> Iterator[Patch]:
    """What a scan computes alike in every step, from values outside it, is computed once."""
    for scan in _scans_in(block):
        invariants, hoisted = _invariants(scan), dict[SSAValue, _Hoisted]()
        from_outside: set[SSAValue] = set(scan.regions[0].block.args)
        for op in nn.ops_of(scan.regions[0].block):
            if (value := op.results[0]) in invariants and not from_outside.isdisjoint(op.operands):
                from_outside.add(value)
                if not isinstance(op.operator, nn.VIEWS):  # A view costs nothing where it is, and a copy outside.
                    hoisted[value] = _Hoisted(invariants[value])
        if hoisted:
            yield _with_hoisted(scan, hoisted)


def _for_all_rows(scan: nn.Op, product: nn.Op, side: int, invariants: Mapping[SSAValue, Expr]) -> _Hoisted | None:
    """The product for all steps, if its operand on this side is a row of a sequence and the other never changes."""
    row, weights = product.operands[side].owner, invariants.get(product.operands[1 - side])
    if weights is None or not isinstance(row, nn.Op) or not isinstance(row.operator, nn.Gather):
        return None
    sequence, index, axis = invariants.get(row.operands[0]), row.operands[1], row.operator.axis
    if sequence is None or nn.type_of(index).rank or sequence.shape[axis] != scan.operator.parameters["length"]:
        return None
    einsum = product.operator
    assert isinstance(einsum, nn.Einsum)
    own, other, result = einsum.terms[side], einsum.terms[1 - side], einsum.terms[2]
    columns = dims.product(size for letter, size in zip(other, weights.shape) if letter in result and letter not in own)
    time = next((letter for letter in nn.LETTERS if letter not in einsum.equation), None)
    if time is None or not dims.is_at_least(WIDEST_HOISTED_ROW, columns) or set(own + other) <= set(result):
        return None
    equation = f"{own[:axis]}{time}{own[axis:]},{other}->{time}{result}"
    return _Hoisted(replace(einsum, equation=equation)(sequence, weights), index)


@analysis()
def hoist_products_of_rows(block: Block) -> Iterator[Patch]:
    """A scan's products of each row of a sequence with the same weights become one product of all the rows."""
    for scan in _scans_in(block):
        invariants, hoisted = _invariants(scan), dict[SSAValue, _Hoisted]()
        for product in nn.ops_of(scan.regions[0].block, nn.Einsum):
            for side in 0, 1:
                if (found := _for_all_rows(scan, product, side, invariants)) is not None:
                    hoisted[product.results[0]] = found
        if hoisted:
            yield _with_hoisted(scan, hoisted)


HOIST = RulePass("nn-hoist", [hoist_invariants, hoist_products_of_rows])
