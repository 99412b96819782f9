"""Goes through the nodes of an FX graph, and turns each into expressions."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.fx import Node as FxNode
from torch.fx.node import map_arg

import nnopt.frontends.aten.ops  # noqa: F401 (registers them)
from nnopt.core.dtypes import BOOL, Array
from nnopt.core.errors import ShapeError, Unsupported
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.aten.registry import CONVERTERS, Call, Complex, Converter, as_tensor, name_of, used_results
from nnopt.frontends.aten.spelling import attribute_of
from nnopt.frontends.aten.symbols import Symbols
from nnopt.frontends.aten.tensors import SYMBOLIC, array_of, dtype_of, require_plain
from nnopt.frontends.common import forms, sizes
from nnopt.frontends.common.computed import Computed
from nnopt.frontends.common.known import Known
from nnopt.frontends.common.refusals import Refusal, Refused

_OF_THE_RESULT = {
    "dtype",
    "layout",
    "device",
    "pin_memory",
    "memory_format",
    "non_blocking",
    "requires_grad",
    "sparse_grad",
}
"""The arguments that say only what the traced result shows, or that concern gradients."""
_STRUCTURAL = (operator.getitem, torch.ops.higher_order.cond)
"""The walker handles these itself: picking one of several results, and branching."""


def constant_of(array: Array, dtype: torch.dtype) -> Expr | Complex:
    return Complex(nn.constant(array[..., 0]), nn.constant(array[..., 1])) if dtype.is_complex else nn.constant(array)


def refuse_unknown_ops(graph: GraphModule) -> None:
    """Raise one error that names every op without a converter, before any work is done."""
    if unknown := [(node, op) for node in graph.graph.nodes for op in _unknown_ops(node)]:
        raise Refused([Refusal("node", node.name, "nnopt lacks this op", op) for node, op in unknown])


def _unknown_ops(node: FxNode) -> list[str]:
    """The node's own op if it has no converter, or else those in its branches that have none."""
    if node.op != "call_function":
        return []
    if not _is_known(node):
        return [str(node.target)]
    held = (attribute_of(each) for each in node.all_input_nodes if each.op == "get_attr")
    branches = (each.graph for each in held if isinstance(each, GraphModule))
    return [op for branch in branches for inner in branch.nodes for op in _unknown_ops(inner)]


def _is_known(node: FxNode) -> bool:
    return node.target in _STRUCTURAL or name_of(node.target) in CONVERTERS or _is_formula(node)


def _is_formula(node: FxNode) -> bool:
    """Whether the node gives a number that needs no converter, since PyTorch knows its formula."""
    is_number = isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))
    is_known = is_number and not node.meta.get("unbacked_bindings")
    return is_known and node.target not in _STRUCTURAL and name_of(node.target) not in CONVERTERS


class Walker:
    def __init__(self, known: Known, input_sizes: dict[Any, Dim]) -> None:
        self.known, self.computed = known, Computed(known)
        self.symbols = Symbols(input_sizes, self.computed)
        self.values: dict[FxNode, Any] = {}
        self._named: set[Expr] = set()

    def graph(self, graph: GraphModule, arguments: Sequence[Any]) -> list[Any]:
        """Import a graph and give its outputs. An argument that is None is a number, which its formula gives."""
        given = iter(arguments)
        for node in graph.graph.nodes:
            if node.op == "output":
                return list(map_arg(node.args[0], self.value))
            try:
                self.values[node] = next(given) if node.op == "placeholder" else self._run(node)
            except Refused as error:  # in a branch, whose nodes only this one stands for outside
                raise Refused([each._replace(name=node.name) for each in error.refusals]) from None
            except (ShapeError, Unsupported) as error:
                raise Refused([Refusal("node", node.name, str(error), str(node.target))]) from None
        raise AssertionError("a graph ends in its output")

    def value(self, node: FxNode) -> Any:
        if (value := self.values[node]) is not None:
            return value
        return self.symbols.value(node.meta.get("val"))

    def _run(self, node: Any) -> Any:
        if node.op == "get_attr":
            thing = attribute_of(node)
            return constant_of(array_of(thing), thing.dtype) if isinstance(thing, torch.Tensor) else thing
        if _is_formula(node):
            return None
        arguments: Any = map_arg(node.args, self.value)
        options: Any = map_arg(node.kwargs, self.value)
        if node.target is operator.getitem:
            return arguments[0][arguments[1]] if arguments[1] < len(arguments[0]) else None
        if node.target is torch.ops.higher_order.cond:
            return self._finished(node, self._branch(*arguments), node.meta["val"])
        operands = tuple(x for each in node.all_input_nodes if isinstance(x := self.values[each], Expr))
        call = Call(node.name, operands, self.known, self.computed, node, self.symbols, self.values)
        converter = CONVERTERS[name_of(node.target)]
        result = _converted(converter, call, *_arguments_for(converter, call, list(arguments), dict(options)))
        if missing := [index for index in used_results(node) if index >= len(result) or result[index] is None]:
            raise Unsupported(f"its result number {min(missing)} is not computed")
        return self._finished(node, result, node.meta.get("val"))

    def _finished(self, node: FxNode, result: Any, traced: Any) -> Any:
        """A converter's result, cast to the traced type and marked with the node's name.

        A size that data decides gets its value here, from the shape of the result.
        """
        if result is None:
            return None
        if isinstance(traced, list | tuple):
            return [self._finished(node, *pair) for pair in zip(result, traced)]
        if not isinstance(traced, torch.Tensor):
            self.symbols.bind(traced, result)
            return result
        require_plain(traced)
        if traced.is_complex():
            parts = result if isinstance(result, Complex) else (result, forms.full(result.shape, 0, result.dtype))
            return Complex(*(self._tensor(node, part, traced) for part in parts))
        if isinstance(result, Complex):  # a cast keeps the real part, but a number is true if either part is
            is_flag = traced.dtype == torch.bool
            result = nn.bit_or(*(forms.cast(part, BOOL) for part in result)) if is_flag else result.real
        return self._tensor(node, result, traced)

    def _tensor(self, node: FxNode, result: Expr, traced: torch.Tensor) -> Expr:
        for size, own in zip(traced.shape, result.shape, strict=True):
            self.symbols.bind(size, own)
        shape = tuple(map(self.symbols.size, traced.shape))
        if shape != result.shape and (
            sizes.is_computed(*shape, *result.shape) or not _may_be_equal(shape, result.shape)
        ):
            result = nn.broadcast(result, shape)
        result = forms.cast(result, dtype_of(traced.dtype))
        for part in nn.post_order([result], self._named):
            self._named.add(part)
            if isinstance(part, nn.Apply) and part.operands:
                part.source_nodes = (node.name,)
        return result

    def _branch(self, condition: Any, first: GraphModule, second: GraphModule, operands: Sequence[Any]) -> list[Expr]:
        tensors, regions = [x for x in operands if isinstance(x, Expr)], []
        for branch in first, second:
            inner = {x: nn.Placeholder(x.type) for x in tensors}
            outer, self.known.enclosure = self.known.enclosure, self.known.enclosure.child(None)
            results = self.graph(branch, [inner.get(x) if isinstance(x, Expr) else x for x in operands])
            own, self.known.enclosure = self.known.enclosure, outer
            needed = nn.post_order([*results, *own.definitions])
            if any(isinstance(x, nn.Placeholder) and x not in inner.values() for x in needed):
                raise Unsupported("a branch that draws noise or takes a number from outside is not supported")
            regions.append(nn.build_region(list(inner.values()), results, own.definitions))
        return nn.Apply(nn.If(), [forms.scalar(as_tensor(condition, BOOL)), *dict.fromkeys(tensors)], regions).results


def _may_be_equal(a: Sequence[Dim], b: Sequence[Dim]) -> bool:
    """Whether the shapes differ only in open sizes, where two formulas may spell one number."""
    return all(x == y or not (isinstance(x, int) or isinstance(y, int)) for x, y in zip(a, b))


def _arguments_for(
    converter: Converter, call: Call, arguments: list[Any], options: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The schema's positional arguments with their defaults filled in, and the others that the converter asks for."""
    for each in call.fx.target._schema.arguments[len(arguments) :]:  # type: ignore[union-attr]
        if not each.kwarg_only and (each.name in options or each.has_default_value()):
            arguments.append(options.pop(each.name, each.default_value))
    named = {name: value for name, value in options.items() if name in converter.parameters}
    unread = [name for name, value in options.items() if name not in {*named, *_OF_THE_RESULT} and value is not None]
    if unread:
        raise Unsupported(f"the argument {unread[0]} is not supported")
    if complex_options := [name for name, value in named.items() if isinstance(value, complex)]:
        raise Unsupported(f"a complex number is not supported as the argument {complex_options[0]}")
    return arguments, named


def _converted(converter: Converter, call: Call, arguments: list[Any], named: dict[str, Any]) -> Any:
    """Call the converter. One that is linear and knows only real numbers is called for each part of complex data."""
    first = [call] if converter.parameters[0] == "call" else []

    def convert(given: Sequence[Any]) -> Any:
        return converter.function(*first, *given, **named)

    flat = [x for each in arguments for x in (each if isinstance(each, list) else [each])]
    if converter.takes_complex or not any(isinstance(x, Complex | complex) for x in flat):
        return convert(arguments)
    if not converter.linear_in:
        raise Unsupported("it is not supported for complex numbers")
    real, imaginary = (
        convert([_part(x, part, i < converter.linear_in) for i, x in enumerate(arguments)]) for part in (0, 1)
    )
    return list(map(Complex, real, imaginary)) if isinstance(real, list) else Complex(real, imaginary)


def _part(x: Any, part: int, is_data: bool) -> Any:
    """An argument for the real (0) or the imaginary (1) part. Real data gives 0 for the latter; the rest serve both."""
    if isinstance(x, list):
        return [_part(each, part, is_data) for each in x]
    if isinstance(x, Complex):
        return x[part]
    if isinstance(x, complex):
        return (x.real, x.imag)[part]
    if is_data and part:
        return forms.full(x.shape, 0, x.dtype) if isinstance(x, Expr) else 0
    return x
