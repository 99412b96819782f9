"""If and Scan. What is known at import time is decided then; the rest becomes ops with regions."""

from collections.abc import Sequence
from contextlib import suppress

from nnopt.core import dtypes
from nnopt.core.errors import Error
from nnopt.core.limits import LimitError
from nnopt.core.shapes.guards import require_equal
from nnopt.core.shapes.signature import NeedsExample
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.onnx.errors import Refusal, Refused, Unsupported
from nnopt.onnx.importer import sizes
from nnopt.onnx.importer.ops import forms
from nnopt.onnx.importer.ops.regions import enclosed, scanned, tensors
from nnopt.onnx.importer.registry import Ints, Node, Value, op
from nnopt.onnx.importer.walker import Subgraph


def _both_branches(node: Node, condition: Expr, branches: Sequence[Subgraph]) -> list[Expr]:
    results: list[list[Expr]] = []
    refusals: list[Refusal] = []
    for branch in branches:
        try:
            results.append(tensors(branch()))
        except Refused as error:
            refusals += error.refusals
    if refusals:
        raise Refused(refusals)
    for a, b in zip(*results, strict=True):
        if a.type != b.type:
            raise Unsupported(f"its branches give {a.type} and {b.type}, so a size depends on the data")
    captured, regions = enclosed(node, [], results)
    return nn.Apply(nn.If(), [condition, *captured], regions).results


def _is_flag(condition: Expr) -> bool:
    """Whether it comes from booleans alone, so that a version for each value is cheaper than one for each size."""
    return all(x.dtype == dtypes.BOOL for x in nn.post_order([condition]))


@op("If", note="both branches give the same shapes, or the condition is known")
def if_(node: Node, condition: Expr, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Value, ...]:
    condition = forms.scalar(condition)

    def taken() -> Subgraph:
        return then_branch if node.known.numbers(condition) else else_branch

    branch = None
    if not node.known.varies(condition):
        with suppress(sizes.Pin, NeedsExample, Unsupported):
            branch = taken()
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

    def step(number: Expr, *state: Expr) -> list[Expr]:
        plan = zip(sequences, axes, scan_input_directions or [0] * len(sequences), strict=True)
        return tensors(body(*state, *(nn.gather(x, length - 1 - number if back else number, a) for x, a, back in plan)))

    results = scanned(node, length, initial, step, outer=sequences)
    for index, backwards in enumerate(scan_output_directions, len(initial)):
        results[index] = forms.flip(results[index], 0) if backwards else results[index]
    for index, axis in enumerate(scan_output_axes, len(initial)):
        results[index] = forms.move_axis(results[index], 0, forms.axis_in(axis, results[index].rank))
    return tuple(results)


@op("Scan", note="without sequence_lens in opset 8")
def batched_scan(
    node: Node, lengths: Expr | None = None, *inputs: Expr, body: Subgraph, num_scan_inputs: int, directions: Ints = ()
) -> tuple[Expr, ...]:
    if lengths is not None:
        raise Unsupported("sequence_lens is not supported")

    def one(number: Expr) -> Sequence[Expr]:
        own = [nn.gather(x, number, 0) for x in inputs]
        return scan(node, *own, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)

    return tuple(scanned(node, inputs[0].shape[0], [], one))
