"""A scan that falls into small independent ones runs as a single kernel, and not as some kernels in each step."""

from collections.abc import Iterator

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from nnopt.core import dtypes
from nnopt.core.machine import Machine
from nnopt.core.shapes import dims
from nnopt.core.target import PRESETS
from nnopt.dialects import nn
from nnopt.dialects.nn.channels import Channels, as_expressions, row_position
from nnopt.rewrite import Patch, analysis
from nnopt.schedule.scans import MOST_STEP_OPS, MOST_STEPS_WITHOUT_ROWS, fits_in_cache

_IN_A_STEP = (nn.Elementwise, *nn.VIEWS, nn.AlongAxes, nn.BatchNorm, nn.Gather, nn.Constant, nn.DimValue, nn.Iota)


@analysis()
def scan_in_one_kernel(block: Block, machine: Machine = PRESETS["avx2"]) -> Iterator[Patch]:
    """A scan whose channels are independent becomes one parallel kernel, which keeps its state in L1.

    A step may hold elementwise work, views, gathers, and reductions, norms and products within a channel.
    """
    for op in nn.ops_of(block, nn.Scan):
        if op.parent is None:
            continue
        steps = nn.ops_of(op.regions[0].block)
        if len(steps) <= MOST_STEP_OPS and all(map(_suits_a_step, steps)) and _can_be_checked_ahead(op):
            channels = Channels(_as_expressions(op))
            channel_bytes = channels.elements_per_channel() * channels.itemsize()
            if fits_in_cache(channel_bytes, machine) and _ends_soon(op, channels):
                yield _outline(op)


def _suits_a_step(op: nn.Op) -> bool:
    types = [nn.type_of(value) for value in (*op.operands, *op.results)]
    if op.operator.is_users or any(dtypes.is_narrow(type.dtype) or type.size == 0 for type in types):
        return False
    if isinstance(op.operator, nn.Einsum):  # one that uses both operands many times needs the tiles of a real product
        products = dims.product(op.operator.sizes(*types[:2]).values())
        return not op.operator.widen and any(products == type.size for type in types)
    return isinstance(op.operator, _IN_A_STEP)


def _can_be_checked_ahead(scan: nn.Op) -> bool:
    """What a kernel's ops require of open sizes is checked before it is called, and so even if it takes no step."""
    guards = nn.guards_in(scan.regions[0].block)
    if not guards or dims.is_at_least(scan.operator.parameters["length"], 1):
        return True
    function: Operation | None = scan
    while function is not None and not isinstance(function, FuncOp):
        function = function.parent_op()
    always = nn.guards_of(function) if function is not None else ()
    return all(guard.follows_from(always) for guard in guards)


def _ends_soon(scan: nn.Op, channels: Channels) -> bool:
    """Whether it has few steps, or reads or writes a row in each, so that its time is bounded by the memory.

    A kernel cannot be interrupted, as a loop of the graph can be between two steps.
    """
    assert isinstance(scan.operator, nn.Scan)
    is_stacking = any(result.first_use for result in scan.results[scan.operator.carried :])
    is_reading = any(row_position(x, 0) != row_position(x, 1) for x in channels.order)
    return is_stacking or is_reading or dims.is_at_least(MOST_STEPS_WITHOUT_ROWS, scan.operator.length)


def _as_expressions(op: nn.Op) -> list[nn.Expr]:
    def operand(value: SSAValue) -> nn.Expr:
        source = nn.operator_of(value)  # the position of a row may be computed from these
        return nn.Apply(source, []) if isinstance(source, nn.Constant | nn.DimValue) else nn.Value(value)

    assert isinstance(op.operator, nn.Scan)
    return as_expressions(op.operator, list(map(operand, op.operands)), lambda xs: nn.inlined(op.regions[0], xs))


def _outline(op: nn.Op) -> Patch:
    """Puts a scan in a kernel of its own, without the stacks that nothing uses."""
    scan, body = op.operator, op.regions[0]
    assert isinstance(scan, nn.Scan)
    kept = [number for number, result in enumerate(op.results) if number < scan.carried or result.first_use]
    arguments = [nn.Placeholder(nn.type_of(argument)) for argument in body.block.args]
    yielded = nn.inlined(body, arguments)
    region = nn.build_region(arguments, [yielded[number] for number in kept], guards=nn.guards_in(body.block))

    operands = [nn.Placeholder(nn.type_of(operand)) for operand in op.operands]
    inner = nn.Apply(scan, operands, [region])
    inner.source_nodes = nn.source_nodes_of(op)
    kernel = nn.Apply(nn.Kernel(), list(map(nn.Value, op.operands)), [nn.build_region(operands, inner.results)])
    kernel.source_nodes = nn.source_nodes_of(op, *nn.ops_of(body.block))
    return Patch({op.results[number]: new for number, new in zip(kept, kernel.results)})
