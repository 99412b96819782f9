"""If and Scan. What is known at import time is decided then; the rest becomes ops with regions."""

from collections.abc import Sequence
from contextlib import suppress

from nnopt.core import dtypes
from nnopt.core.errors import Error, Unsupported
from nnopt.core.limits import LimitError
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import assume, collecting_guards, require_equal
from nnopt.core.shapes.signature import NeedsExample
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, sizes
from nnopt.frontends.common.computed import scalar_of
from nnopt.frontends.common.forms import Ints
from nnopt.frontends.common.refusals import Refusal, Refused
from nnopt.frontends.common.regions import Body, enclosed, scanned, tensors, traced
from nnopt.frontends.onnx.registry import Node, op
from nnopt.frontends.onnx.values import Value
from nnopt.frontends.onnx.walker import Subgraph

Pair = tuple[Dim, Dim]


def _branch(node: Node, condition: Expr, bodies: Sequence[Body]) -> list[Expr]:
    captured, regions = enclosed(node, [], bodies)
    return nn.Apply(nn.If(), [condition, *captured], regions).results


def _common_sizes(node: Node, condition: Expr, bodies: Sequence[Body], branches: Sequence[Subgraph]) -> dict[Pair, Dim]:
    """A symbol for each pair of sizes in which the branches differ.

    One that a branch computes itself is known only once it has run, so that part of the branch runs twice.
    """
    first, second = bodies
    pairs = [
        pair for a, b in zip(first.results, second.results) for pair in zip(a.shape, b.shape) if pair[0] != pair[1]
    ]
    inner = list(dict.fromkeys((a, b) for a, b in pairs if first.computes(a) or second.computes(b)))
    scalars = {(a, b): nn.select(condition, scalar_of(a), scalar_of(b)) for a, b in pairs if (a, b) not in inner}
    if inner:
        for branch in branches:
            branch.count_again()
        counting = [body.giving(scalar_of(pair[side]) for pair in inner) for side, body in enumerate(bodies)]
        scalars.update(zip(inner, _branch(node, condition, counting)))
    return {pair: node.computed.size(scalar) for pair, scalar in scalars.items()}


def _both_branches(node: Node, condition: Expr, branches: Sequence[Subgraph]) -> list[Expr]:
    bodies: list[Body] = []
    refusals: list[Refusal] = []
    for branch in branches:
        try:
            bodies.append(traced(node, [], branch))
        except Refused as error:
            refusals += error.refusals
    if refusals:
        raise Refused(refusals)
    first, second = bodies
    for a, b in zip(first.results, second.results, strict=True):
        if (a.rank, a.dtype) != (b.rank, b.dtype):
            raise Unsupported(f"its branches give {a.type} and {b.type}, so a rank or a type depends on the data")
    for guard in [guard for guard in first.enclosure.guards if guard in second.enclosure.guards]:
        assume(guard)
    common = _common_sizes(node, condition, bodies, branches)
    shapes = [
        [common.get(pair, pair[0]) for pair in zip(a.shape, b.shape)] for a, b in zip(first.results, second.results)
    ]
    with collecting_guards():  # each branch has its own size, which is all that these reshapes need
        bodies = [body.giving(map(nn.reshaped, body.results, shapes)) for body in bodies]
    return _branch(node, condition, bodies)


def _is_flag(condition: Expr) -> bool:
    """Whether it comes from booleans alone, so that a version for each value is cheaper than one for each size."""
    return all(x.dtype == dtypes.BOOL for x in nn.post_order([condition]))


@op("If", note="Both branches must give tensors of the same ranks, unless the condition is known.")
def if_(node: Node, condition: Expr, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Value, ...]:
    condition = forms.scalar(condition)

    def taken() -> Subgraph:
        return then_branch if node.known.numbers(condition) else else_branch

    branch = None
    with suppress(sizes.Pin, NeedsExample, Unsupported):
        branch = None if node.known.decided(condition) is None else taken()
    if branch is None:
        try:
            return tuple(_both_branches(node, condition, (then_branch, else_branch)))
        except LimitError:
            raise
        except (Error, sizes.Pin) as error:  # the branch that this call does not take need not make sense for it
            if isinstance(error, sizes.Pin) and not _is_flag(condition):
                raise
            try:
                branch = taken()
            except Unsupported:
                raise error from None
    return tuple(branch())


@op("Scan", since=9)
def scan(
    node: Node,
    *inputs: Expr,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> tuple[Expr, ...]:
    nn.check(0 < num_scan_inputs <= len(inputs), "num_scan_inputs does not fit its inputs")
    initial, sequences = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    axes = [forms.axis_in(a, x.rank) for a, x in zip(scan_input_axes or [0] * len(sequences), sequences, strict=True)]
    length = sequences[0].shape[axes[0]]
    for x, axis in zip(sequences, axes):
        require_equal(length, x.shape[axis], "it scans axes of both {0} and {1}")
    # With one spelling of the length, each row is plainly in range, and a kernel can read it without a check.
    sequences = tuple(nn.reshaped(x, nn.with_dim(x.shape, axis, length)) for x, axis in zip(sequences, axes))

    def step(number: Expr, *state: Expr) -> list[Expr]:
        plan = zip(sequences, axes, scan_input_directions or [0] * len(sequences), strict=True)
        return tensors(body(*state, *(nn.gather(x, length - 1 - number if back else number, a) for x, a, back in plan)))

    results = scanned(node, length, initial, step, outer=sequences)
    for index, backwards in enumerate(scan_output_directions, len(initial)):
        results[index] = forms.flip(results[index], 0) if backwards else results[index]
    for index, axis in enumerate(scan_output_axes, len(initial)):
        results[index] = forms.move_axis(results[index], 0, forms.axis_in(axis, results[index].rank))
    return tuple(results)


@op("Scan", note="The `sequence_lens` of opset 8 is refused.")
def batched_scan(
    node: Node, lengths: Expr | None = None, *inputs: Expr, body: Subgraph, num_scan_inputs: int, directions: Ints = ()
) -> tuple[Expr, ...]:
    if lengths is not None:
        raise Unsupported("sequence_lens is not supported")

    def one(number: Expr) -> Sequence[Expr]:
        own = [nn.gather(x, number, 0) for x in inputs]
        return scan(node, *own, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)

    return tuple(scanned(node, inputs[0].shape[0], [], one))
