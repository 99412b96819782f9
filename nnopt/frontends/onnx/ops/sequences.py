"""Sequences and optionals whose lengths are known at import time, if need be from the call at hand."""

from nnopt.core.errors import Unsupported
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, sizes, slicing
from nnopt.frontends.common.regions import tensors
from nnopt.frontends.onnx.ops import movement
from nnopt.frontends.onnx.registry import Node, op
from nnopt.frontends.onnx.values import Nothing, Value
from nnopt.frontends.onnx.walker import Subgraph
from nnopt.onnx import limits


@op("SequenceEmpty", ignores=("dtype",))
def sequence_empty() -> list[Expr]:
    return []


@op("SequenceConstruct")
def sequence_construct(*parts: Expr) -> list[Expr]:
    return list(parts)


@op("SequenceLength")
def sequence_length(parts: list[Expr]) -> Expr:
    return forms.scalar(forms.int64s([len(parts)]))


def _position(position: int, parts: list[Expr], spare: int = 0) -> int:
    nn.check(-len(parts) <= position < len(parts) + spare, f"a sequence of {len(parts)} has no position {position}")
    return position + len(parts) if position < 0 else position


@op("SequenceAt")
def sequence_at(parts: list[Expr], position: int) -> Expr:
    return parts[_position(position, parts)]


@op("SequenceInsert")
def sequence_insert(parts: list[Expr], x: Expr, position: int | None = None) -> list[Expr]:
    at = len(parts) if position is None else _position(position, parts, spare=1)
    return [*parts[:at], x, *parts[at:]]


@op("SequenceErase")
def sequence_erase(parts: list[Expr], position: int = -1) -> list[Expr]:
    at = _position(position, parts)
    return parts[:at] + parts[at + 1 :]


@op("SequenceMap")
def sequence_map(node: Node, first: list[Expr], *others: Value, body: Subgraph) -> tuple[list[Expr], ...]:
    nn.check(all(len(x) == len(first) for x in others if isinstance(x, list)), "its sequences differ in length")
    rows = [tensors(body(x, *(v[i] if isinstance(v, list) else v for v in others))) for i, x in enumerate(first)]
    return tuple([row[index] for row in rows] for index in range(len(node.outputs)))


@op("SplitToSequence")
def split_to_sequence(node: Node, x: Expr, split: Expr | None = None, *, axis: int, keepdims: int) -> list[Expr]:
    axis = forms.axis_in(axis, x.rank)
    if split is not None and split.rank:
        return slicing.pieces(x, axis, node.computed.dims(split))
    size, step = sizes.numbers([x.shape[axis], *((1,) if split is None else node.computed.dims(split))])
    if size > step * limits.UNROLLED:
        raise Unsupported(f"the sequence would hold more than {limits.UNROLLED} tensors")
    parts = slicing.pieces(x, axis, [min(step, size - start) for start in range(0, size, step)])
    return parts if keepdims or split is not None else [forms.squeeze(part, [axis]) for part in parts]


@op("ConcatFromSequence")
def concat_from_sequence(parts: list[Expr], *, axis: int, new_axis: int) -> Expr:
    nn.check(parts, "the sequence is empty")
    return (
        forms.stack(parts, forms.axis_in(axis, parts[0].rank + 1)) if new_axis else movement.concat(*parts, axis=axis)
    )


@op("Optional", ignores=("type",))
def optional(x: Value | None = None) -> Value:
    return Nothing() if x is None else x


@op("OptionalGetElement")
def optional_get_element(x: Value) -> Value:
    nn.check(not isinstance(x, Nothing), "the optional is empty")
    return x


@op("OptionalHasElement")
def optional_has_element(x: Value | None = None) -> Expr:
    return nn.constant(not isinstance(x, Nothing | None))
