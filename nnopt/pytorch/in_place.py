"""Changes a part of a large input where it lies, as eager mode does.

PyTorch hands over a functional graph. In it, `cache[:, at] = new` makes a changed copy of the whole cache, and a
`copy_` at the end writes all of that back. Here each such *update* becomes a write of the part alone,
for PyTorch to run.
"""

import math
from typing import Any

import torch
from torch.fx import Graph, Node

from nnopt.frontends.aten.tensors import example_of, formula_of
from nnopt.pytorch.views import aten, first_operand, readers_of, root_of, traced

SMALLEST_BYTES = 16 << 10
"""A smaller input is copied, which costs less than cutting the graph at the write."""

_PARTS: dict[Any, Any] = {aten.slice_scatter.default: aten.slice.Tensor, aten.select_scatter.default: aten.select.int}
"""The updates that replace a view, each with the op that takes that view."""
_WRITES: dict[Any, Any] = {
    aten.index_put.default: aten.index_put_.default,
    aten.index_copy.default: aten.index_copy_.default,
    aten.scatter.src: aten.scatter_.src,
    aten.scatter_add.default: aten.scatter_add_.default,
}
"""The updates that have a twin which works in place."""
_REARRANGEMENTS = (
    *(aten.view.default, aten._unsafe_view.default, aten.alias.default, aten.unsqueeze.default, aten.squeeze.dims),
    *(aten.permute.default, aten.t.default, aten.transpose.int, aten.squeeze.dim),
)
"""The views that hold each element of their operand once."""


def after_write(tensor: torch.Tensor, written: torch.Tensor) -> torch.Tensor:
    """The tensor itself. Its readers use this in its place, which tells that they must come after the write."""
    return tensor


def write_in_place(graph: Graph) -> None:
    for store in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, final = store.args[:2]
        if target.op != "placeholder" or _bytes_of(traced(target)) < SMALLEST_BYTES:
            continue
        updates = _updates_between(target, final)
        if updates and all(_is_last_reader(each, store) for each in updates):
            store.replace_all_uses_with(final)
            graph.erase_node(store)
            for update in updates:
                _replace(graph, update)


def _bytes_of(tensor: torch.Tensor) -> int:
    return math.prod(map(example_of, tensor.shape)) * tensor.itemsize


def _updates_between(target: Node, final: Node) -> list[Node]:
    """The updates that lead from an input to its final value, in order. There are none if any other op has a part."""
    updates, node = [], final
    while node is not target:
        if node.target in _PARTS or node.target in _WRITES:
            updates.append(node)
        elif node.target not in _REARRANGEMENTS:
            return []
        node = first_operand(node)
    pairs = [(final, target), *((update, first_operand(update)) for update in updates)]
    return updates[::-1] if all(_layout(traced(a)) == _layout(traced(b)) for a, b in pairs) else []


def _layout(tensor: torch.Tensor) -> list[Any]:
    """The dtype, and the size and stride of each axis. The stride of an axis of one element means nothing."""
    axes = zip(map(formula_of, tensor.shape), map(formula_of, tensor.stride()))
    return [tensor.dtype, *((size, None if size == 1 else stride) for size, stride in axes)]


def _is_last_reader(update: Node, store: Node) -> bool:
    """Whether nothing needs the old contents once the update has begun, not even the update's other operands."""
    old = root_of(first_operand(update))
    if any(root_of(operand) is old for operand in _operands(_write_for(update)[2])):
        return False
    return all(reader <= update or reader is store for reader in readers_of(old))


def _operands(arguments: Any) -> list[Node]:
    found: list[Node] = []
    torch.fx.map_arg(arguments, found.append)
    return found


def _write_for(update: Node) -> tuple[list[Node], Any, tuple[Any, Any]]:
    """The updates that lead to the part that changes, the op that changes it in place, and that op's other arguments.

    PyTorch spells a write through several views as updates within updates.
    """
    path = [update]
    while path[-1].target in _PARTS:
        part: Any = path[-1].args[1]
        if not _changes_the_part_of(path[-1], part):
            return path, aten.copy_.default, ((part,), {})
        if part.target is aten.copy.default:
            return path, aten.copy_.default, ((part.args[1],), {})
        path.append(part)
    return path[:-1], _WRITES[path[-1].target], (path[-1].args[1:], path[-1].kwargs)


def _changes_the_part_of(update: Node, part: Node) -> bool:
    """Whether the new `part` is in turn an update of the very view that it replaces."""
    if part.target not in (*_PARTS, *_WRITES, aten.copy.default):
        return False
    view = first_operand(part)
    expected = _PARTS[update.target], (update.args[0], *update.args[2:]), update.kwargs
    return (view.target, view.args, view.kwargs) == expected


def _replace(graph: Graph, update: Node) -> None:
    path, write, (arguments, options) = _write_for(update)

    def added(like: Node, target: Any, *arguments: Any, **options: Any) -> Node:
        node = graph.call_function(target, arguments, options)
        node.meta["val"] = traced(like)
        return node

    whole = part = first_operand(update)
    with graph.inserting_before(update):
        for each in path:
            like: Any = each.args[1]
            part = added(like, _PARTS[each.target], part, *each.args[2:], **each.kwargs)
        written = added(part, write, part, *arguments, **options)
        update.replace_all_uses_with(added(update, after_write, whole, written))
    unused = [update]
    while unused:
        node = unused.pop()
        if not node.users and node.op == "call_function" and not node._erased:
            unused += node.all_input_nodes
            graph.erase_node(node)
