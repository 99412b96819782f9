"""nn-fuse: groups ops into kernels, so that values pass from one to the next in registers.

A group grows forwards from an op that has loops of its own, taking the elementwise work on its result as an epilogue.
It then takes in the views that feed it, and the elementwise work that only it uses and reads just once.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from xdsl.ir import Block, Operation, SSAValue

from nnopt.core.shapes.regrouping import Regrouping
from nnopt.dialects import nn
from nnopt.rewrite import Pass, Patch, RulePass, analysis

MOST_OPS = 48
"""Past this a kernel would run out of registers, and gain little more."""

_PRODUCTS = (nn.Einsum, nn.MatMul, nn.Attention)
_REREADING = (*_PRODUCTS, nn.Windowed, nn.Gather)
"""These read an element of their operands many times, or at places that data decides."""
_POINTWISE = (nn.Elementwise, nn.BatchNorm)
_VIEWS = (nn.Transpose, nn.Broadcast)
"""Those that need a kernel to read through them. A reshape or a slice is only another name for the memory."""
_GROUPED = (*_REREADING, *_POINTWISE, *_VIEWS, nn.AlongAxes)


@dataclass(eq=False)
class Group:
    members: list[nn.Op]
    is_open: bool = True
    """Until something outside uses one of its values; the kernel stands where its last member does."""
    views: list[nn.Op] = field(default_factory=list)
    """Borrowed: other groups may read through them too."""

    @property
    def is_pointwise(self) -> bool:
        return all(isinstance(op.operator, (*_POINTWISE, *_VIEWS, nn.Reshape, nn.Gather)) for op in self.members)


def _users(op: Operation) -> list[Operation]:
    return [use.operation for result in op.results for use in result.uses]


def _is(op: Operation, kinds: tuple[type[nn.Operator], ...]) -> bool:
    return isinstance(op, nn.Op) and isinstance(op.operator, kinds)


def _continues(op: Operation, value: SSAValue) -> bool:
    """Whether an op can run as part of the epilogue that computes `value`."""
    if not isinstance(op, nn.Op):
        return False
    old, new = nn.type_of(value).shape, nn.type_of(op.results[0]).shape
    if isinstance(op.operator, nn.Transpose):
        return not all(_is(user, _PRODUCTS) for user in _users(op))  # which read through it for nothing
    if isinstance(op.operator, nn.Reshape):
        users = _users(op)
        leads_on = len(users) == 1 and not _is(users[0], (nn.Reshape,)) and _continues(users[0], op.results[0])
        return leads_on and Regrouping(old, new).is_affine
    return isinstance(op.operator, _POINTWISE) and old == new


def _grow_epilogues(ops: list[nn.Op]) -> dict[Operation, Group]:
    groups: dict[Operation, Group] = {}
    position = {op: number for number, op in enumerate(ops)}
    for op in ops:
        sources = {value: groups[value.owner] for value in op.operands if value.owner in groups}  # type: ignore[index]
        hosts = [
            group
            for value, group in sources.items()
            if group.is_open and len(group.members) < MOST_OPS and _continues(op, value)
            if not all(_is(member, _VIEWS) for member in group.members)
        ]
        host = max(hosts, key=lambda group: (not group.is_pointwise, position[group.members[0]]), default=None)
        for group in sources.values():
            group.is_open = group.is_open and group is host
        if host is not None:
            host.members.append(op)
            groups[op] = host
        elif isinstance(op.operator, _GROUPED):
            groups[op] = Group([op])
    return groups


def _absorb_producers(ops: list[nn.Op], groups: dict[Operation, Group]) -> None:
    for op in reversed(ops):
        if (group := groups.get(op)) is None or op is not group.members[-1] or not group.is_pointwise:
            continue
        uses = [(value, use) for member in group.members for value in member.results for use in value.uses]
        uses = [(value, use) for value, use in uses if groups.get(use.operation) is not group]
        if len(group.members) == 1 and _is(op, _VIEWS) and _can_all_read_through(op, groups):
            for reader in dict.fromkeys(groups[user] for user in _users(op)):
                reader.views.append(op)
            del groups[op]
            continue
        readers = {groups.get(use.operation) for _, use in uses}
        if len(readers) != 1 or (reader := readers.pop()) is None or len(reader.members + group.members) > MOST_OPS:  # type: ignore[assignment]
            continue
        if all(_reads_once(use.operation, value) for value, use in uses):
            reader.members = [*group.members, *reader.members]
            reader.views += group.views
            groups.update(dict.fromkeys(group.members, reader))


def _can_all_read_through(view: nn.Op, groups: dict[Operation, Group]) -> bool:
    """A window wants its operand in memory, with the border around it."""
    return all(user in groups and not _is(user, (nn.Windowed,)) for user in _users(view))


def _reads_once(user: Operation, value: SSAValue) -> bool:
    if _is(user, (nn.Gather,)):
        return value is not user.operands[0] and nn.type_of(value).size == nn.type_of(user.results[0]).size
    is_whole = _is(user, (nn.AlongAxes,)) or nn.type_of(value).size == nn.type_of(user.results[0]).size
    return is_whole and not _is(user, _REREADING)


def _outline(group: Group, position: dict[nn.Op, int]) -> Patch:
    ops = sorted({*group.members, *group.views}, key=position.__getitem__)
    inner: dict[SSAValue, nn.Expr] = {}
    arguments: dict[SSAValue, nn.Expr] = {}
    for op in ops:
        for value in op.operands:
            if value not in inner:
                inner[value] = arguments[value] = nn.Placeholder(nn.type_of(value))
        inner[op.results[0]] = nn.copy_of(op, [inner[value] for value in op.operands])
    outputs = [op.results[0] for op in ops if op in group.members and not set(_users(op)) <= set(ops)]
    region = nn.build_region(list(arguments.values()), [inner[value] for value in outputs])
    kernel = nn.Apply(nn.Kernel(), [nn.Value(value) for value in arguments], [region])
    kernel.sources = nn.sources_of(*ops)
    return Patch(dict(zip(outputs, kernel.results)), before=ops[-1])


@analysis()
def group_kernels(block: Block) -> Iterator[Patch]:
    """g(f(x)) -> kernel {g(f(x))}"""
    ops = nn.ops_of(block)
    groups = _grow_epilogues(ops)
    _absorb_producers(ops, groups)
    position = {op: number for number, op in enumerate(ops)}
    for group in sorted(set(groups.values()), key=lambda group: position[group.members[-1]]):
        yield _outline(group, position)


def fuse_pass() -> Pass:
    return RulePass("nn-fuse", [group_kernels], waits=True)
