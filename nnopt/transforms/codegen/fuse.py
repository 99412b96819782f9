"""nn-fuse: groups ops into kernels, so that values pass from one to the next in registers.

A cluster grows forwards from an op that has loops of its own, taking the elementwise work on its result as an epilogue.
It then takes in the views that feed it, and the elementwise work that only it uses and reads just once. Where
an epilogue ends by widening bytes, the one kernel that reads the result does that instead, and memory holds the bytes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from xdsl.ir import Block, Operation, SSAValue, Use

from nnopt.core.shapes import dims
from nnopt.core.shapes.regrouping import Regrouping
from nnopt.core.target import Target
from nnopt.dialects import nn
from nnopt.rewrite import Pass, Patch, RulePass, analysis
from nnopt.schedule.graphs import MOST_FUSED_OPS, MOST_HANDED_ON, MOST_PICKS
from nnopt.transforms.codegen.codes import centre_in_float
from nnopt.transforms.codegen.scans import scan_in_one_kernel

_POINTWISE = (nn.Elementwise, nn.BatchNorm)
_VIEWS = (nn.Transpose, nn.Broadcast)
"""These views need a kernel to read through them. A reshape or a slice is only another name for the memory."""


@dataclass(eq=False)
class Cluster:
    """The ops that are to become one kernel."""

    members: list[nn.Op]
    is_open: bool = True
    """It can grow until something outside uses one of its values, since it stands where its last member does."""
    views: list[nn.Op] = field(default_factory=list)
    """These are only borrowed, so other clusters may read through them too."""

    @property
    def is_pointwise(self) -> bool:
        return all(isinstance(op.operator, (*_POINTWISE, *_VIEWS, nn.Reshape, nn.Gather)) for op in self.members)


def _users(op: Operation) -> list[Operation]:
    return [use.operation for result in op.results for use in result.uses]


def _is(op: Operation, kinds: tuple[type[nn.Operator], ...]) -> bool:
    return isinstance(op, nn.Op) and isinstance(op.operator, kinds)


def _reads_views_for_nothing(op: Operation) -> bool:
    """Whether it is like a product, which packs or tiles its operands whatever their strides."""
    return isinstance(op, nn.Op) and op.operator.takes_epilogue and op.operator.rereads and op.operator.reads_views


def _continues(op: Operation, value: SSAValue) -> bool:
    """Whether an op can run as part of the epilogue that computes `value`."""
    if not isinstance(op, nn.Op):
        return False
    old, new = nn.type_of(value).shape, nn.type_of(op.results[0]).shape
    if isinstance(op.operator, nn.Transpose):
        return not all(map(_reads_views_for_nothing, _users(op)))
    if isinstance(op.operator, nn.Reshape):
        users = _users(op)
        leads_on = len(users) == 1 and not _is(users[0], (nn.Reshape,)) and _continues(users[0], op.results[0])
        return leads_on and Regrouping(old, new).is_affine
    if isinstance(op.operator, nn.Cast) and op.operator.dtype.itemsize > nn.type_of(value).dtype.itemsize:
        users = [use.operation for use in value.uses]
        return not any(_is(user, (nn.Conv, nn.Einsum)) for user in users)  # it is stored for them, and narrower
    return isinstance(op.operator, _POINTWISE) and old == new


def _grow_epilogues(ops: list[nn.Op]) -> dict[Operation, Cluster]:
    """Gives the cluster of each op that has one. An op prefers to join a cluster with loops, and then the latest."""
    clusters: dict[Operation, Cluster] = {}
    position = {op: number for number, op in enumerate(ops)}
    for op in ops:
        feeding = {value: clusters[value.owner] for value in op.operands if value.owner in clusters}  # type: ignore[index]
        hosts = [
            cluster
            for value, cluster in feeding.items()
            if cluster.is_open and len(cluster.members) < MOST_FUSED_OPS and _continues(op, value)
            if not all(_is(member, _VIEWS) or nn.is_widened_constant(value) for member in cluster.members)
        ]
        host = max(hosts, key=lambda cluster: (not cluster.is_pointwise, position[cluster.members[0]]), default=None)
        for cluster in feeding.values():
            cluster.is_open = cluster.is_open and cluster is host
        if host is not None:
            host.members.append(op)
            clusters[op] = host
        elif op.operator.takes_epilogue or isinstance(op.operator, (*_POINTWISE, *_VIEWS, nn.Gather)):
            clusters[op] = Cluster([op])
    return clusters


def _absorb_producers(ops: list[nn.Op], clusters: dict[Operation, Cluster]) -> None:
    """Lends each view to its readers, and joins each pointwise cluster to its one reader, unless that repeats work."""
    for op in reversed(ops):
        cluster = clusters.get(op)
        if cluster is None or op is not cluster.members[-1] or not cluster.is_pointwise:
            continue
        is_view = _is(op, _VIEWS) or nn.is_widened_constant(op.results[0])
        if len(cluster.members) == 1 and is_view and _can_all_read_through(op, clusters):
            for each in dict.fromkeys(clusters[user] for user in _users(op)):
                each.views.append(op)
            del clusters[op]
            continue
        uses = [(value, use) for member in cluster.members for value in member.results for use in value.uses]
        uses = [(value, use) for value, use in uses if clusters.get(use.operation) is not cluster]
        reader = _only_cluster([use.operation for _, use in uses], clusters)
        if reader is None or len(reader.members + cluster.members) > MOST_FUSED_OPS:
            continue
        if all(_reads_once(use.operation, value) for value, use in uses) or _is_picked_from(cluster, uses):
            reader.members = [*cluster.members, *reader.members]
            reader.views += cluster.views
            clusters.update(dict.fromkeys(cluster.members, reader))


def _only_cluster(ops: Sequence[Operation], clusters: dict[Operation, Cluster]) -> Cluster | None:
    """The cluster that holds all these ops, if one does."""
    found = {clusters.get(op) for op in ops}
    return found.pop() if len(found) == 1 else None


def _hand_widenings_on(ops: list[nn.Op], clusters: dict[Operation, Cluster]) -> None:
    """Moves the ops that widen a cluster's result into its one reader, so that memory holds the narrow values."""
    for op in ops:
        cluster, reader = clusters.get(op), _only_cluster(_users(op), clusters)
        if cluster is None or reader is None or reader is cluster:
            continue
        chain = _widening(op, cluster)
        is_read_once = all(_reads_once(user, op.results[0]) for user in _users(op))
        if chain and is_read_once and len(reader.members + chain) <= MOST_FUSED_OPS:
            cluster.members = [member for member in cluster.members if member not in chain]
            reader.members = [*chain, *reader.members]
            clusters.update(dict.fromkeys(chain, reader))


def _widening(last: nn.Op, cluster: Cluster) -> list[nn.Op]:
    """The few ops that widen a value of the cluster, which is bytes or is needed anyway, with single numbers."""
    chain, op = list[nn.Op](), last
    while _is(op, (nn.Elementwise,)) and len(chain) < MOST_HANDED_ON:
        chain.insert(0, op)
        first, *others = op.operands
        if first.owner not in cluster.members or any(nn.type_of(other).rank for other in others):
            return []
        if nn.type_of(first).dtype.itemsize == 1 or not first.has_one_use():
            return chain if nn.type_of(first).dtype.itemsize < nn.type_of(last.results[0]).dtype.itemsize else []
        assert isinstance(first.owner, nn.Op)
        op = first.owner
    return []


def _can_all_read_through(view: nn.Op, clusters: dict[Operation, Cluster]) -> bool:
    return all(user in clusters and isinstance(user, nn.Op) and user.operator.reads_views for user in _users(view))


def _reads_once(user: Operation, value: SSAValue) -> bool:
    """Whether an op reads each element of this operand once, so that computing it in place repeats no work."""
    if _is(user, (nn.Gather,)):
        return value is not user.operands[0] and nn.type_of(value).size == nn.type_of(user.results[0]).size
    assert isinstance(user, nn.Op)
    is_whole = user.operator.takes_epilogue or nn.type_of(value).size == nn.type_of(user.results[0]).size
    return is_whole and not user.operator.rereads


def _is_picked_from(cluster: Cluster, uses: Sequence[tuple[SSAValue, Use]]) -> bool:
    """Whether it gathers whole rows, of which a few gathers then pick what may be far fewer single elements."""

    def is_by_rows(op: Operation) -> bool:
        assert isinstance(op, nn.Op) and isinstance(op.operator, nn.Gather)
        return op.operator.axis < nn.type_of(op.operands[0]).rank - 1

    gathers, (value, _) = [op for op in cluster.members if _is(op, (nn.Gather,))], uses[0]
    are_picks = all(each is value and _is(use.operation, (nn.Gather,)) and use.index == 0 for each, use in uses)
    if not (gathers and are_picks and len(uses) <= MOST_PICKS and all(map(is_by_rows, gathers))):
        return False
    picked = sum(nn.type_of(use.operation.results[0]).size for _, use in uses)
    is_most = dims.is_usually_at_least(picked, nn.type_of(value).size)
    return not is_most and not any(is_by_rows(use.operation) for _, use in uses)


def _outline(cluster: Cluster, position: dict[nn.Op, int]) -> Patch:
    ops = sorted({*cluster.members, *cluster.views}, key=position.__getitem__)
    inner: dict[SSAValue, nn.Expr] = {}
    arguments: dict[SSAValue, nn.Expr] = {}
    for op in ops:
        for value in op.operands:
            if value not in inner:
                inner[value] = arguments[value] = nn.Placeholder(nn.type_of(value))
        inner[op.results[0]] = nn.copy_of(op, [inner[value] for value in op.operands])
    outputs = [op.results[0] for op in ops if op in cluster.members and not set(_users(op)) <= set(ops)]
    region = nn.build_region(list(arguments.values()), [inner[value] for value in outputs])
    kernel = nn.Apply(nn.Kernel(), [nn.Value(value) for value in arguments], [region])
    # Layers with tied weights share the cast that widens them, which has the name of whichever layer came first.
    own = [op for op in ops if not nn.is_widened_constant(op.results[0])]
    kernel.source_nodes = nn.source_nodes_of(*own or ops)
    return Patch(dict(zip(outputs, kernel.results)), before=ops[-1])


@analysis()
def group_kernels(block: Block) -> Iterator[Patch]:
    """Ops that can hand their values on in registers become one kernel."""
    ops = nn.ops_of(block)
    clusters = _grow_epilogues(ops)
    _absorb_producers(ops, clusters)
    _hand_widenings_on(ops, clusters)
    position = {op: number for number, op in enumerate(ops)}
    for cluster in sorted(set(clusters.values()), key=lambda cluster: position[cluster.members[-1]]):
        yield _outline(cluster, position)


def fuse_pass(target: Target) -> Pass:
    return RulePass("nn-fuse", [centre_in_float, scan_in_one_kernel.given(machine=target), group_kernels], waits=True)
