"""The walk over a graph's nodes, and into its subgraphs and functions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, SparseTensorProto, TensorProto

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error, Unsupported
from nnopt.core.limits import MAX_NESTING, MAX_OPS, LimitError, check_limits
from nnopt.core.shapes.signature import NeedsExample
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import sizes
from nnopt.frontends.common.computed import Computed
from nnopt.frontends.common.known import Known
from nnopt.frontends.common.refusals import Refusal, Refused
from nnopt.frontends.onnx import structure
from nnopt.frontends.onnx.registry import Node, UseFunctionBody
from nnopt.frontends.onnx.schemas import qualified, schema_of
from nnopt.frontends.onnx.strings import FREE_TEXT
from nnopt.frontends.onnx.structure import FunctionKey
from nnopt.frontends.onnx.values import Labels, Strings, Value, tensors_in
from nnopt.onnx import limits
from nnopt.onnx.format.tensors import TensorReader, computable

_VISITS_PER_NODE = 8
"""How often a node may be read on average, since a loop's body is read up to three times, and an inner one more."""


class Lost:
    """A value that could not be imported. It stands in for one, so that the walk can go on to find the other causes."""


@dataclass
class Scope:
    """The names that the nodes of one graph or function can see."""

    opsets: Mapping[str, int]
    parent: Scope | None = None
    values: dict[str, Value | Lost | None] = field(default_factory=dict)
    initializers: Mapping[str, TensorProto | SparseTensorProto] = field(default_factory=dict)
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    """Inside a function, the attributes of the call."""
    caller: str = ""
    """The name of the calling node, inside a function."""
    is_standard: bool = False
    """Whether this is inside ONNX's definition of an op, whose nodes mean nothing to the user."""
    depth: int = 0

    def __contains__(self, name: object) -> bool:
        return name in self.values or name in self.initializers or (self.parent is not None and name in self.parent)

    def name_of(self, node: NodeProto) -> str:
        return self.caller if self.is_standard else "/".join(filter(None, [self.caller, structure.name_of(node)]))


class Subgraph:
    """An attribute that is a graph. Calling it imports the graph, for the given inputs."""

    def __init__(self, walker: Walker, graph: GraphProto, parent: Scope) -> None:
        self._walker, self._graph, self._parent = walker, graph, parent
        self._last_visits = 0

    def __call__(self, *inputs: Value) -> list[Value]:
        weights = {tensor.name for tensor in self._graph.initializer}
        infos = [info for info in self._graph.input if info.name not in weights]
        if len(infos) != len(inputs):
            raise Error(f"its subgraph takes {len(infos)} inputs, not {len(inputs)}")
        parent, before = self._parent, self._walker.visits
        values: dict[str, Value | Lost | None] = {info.name: x for info, x in zip(infos, inputs)}
        scope = replace(parent, parent=parent, values=values, depth=parent.depth + 1)
        results = self._walker.graph(self._graph, scope)
        self._last_visits = self._walker.visits - before
        return results

    def declares_a_vector(self, position: int) -> bool:
        return any(len(info.type.tensor_type.shape.dim) == 1 for info in self._graph.input[position : position + 1])

    def count_again(self) -> None:
        """Count the last call's nodes again, since they are used twice and nested subgraphs would multiply that."""
        self._walker.visits += self._last_visits
        self._walker.check_visits()

    def expect_calls(self, count: int) -> None:
        """Refuses at once if `count` more calls like the last would pass the limit."""
        self._walker.check_visits(count * self._last_visits)


class Walker:
    """One attempt at importing a model."""

    def __init__(
        self, reader: TensorReader, functions: Mapping[FunctionKey, FunctionProto], known: Known, nodes: int
    ) -> None:
        """`nodes` is how many the model has, with its functions written out."""
        self.reader, self.functions, self.known = reader, functions, known
        self.computed = Computed(known)
        self._named: set[Expr] = set()
        """The expressions that `_finished` has dealt with."""
        self._final: set[str] = set()
        """The outputs of the model that no node reads."""
        self.visits = 0
        self._most_visits = min(_VISITS_PER_NODE * nodes + limits.UNROLLED_NODES, MAX_OPS)

    def check_visits(self, more: int = 0) -> None:
        if self.visits + more > self._most_visits:
            raise LimitError(f"with its loops unrolled, the model has more nodes than the limit of {self._most_visits}")

    def graph(
        self, graph: GraphProto, scope: Scope, problems: Iterable[Error] = (), wanted: Sequence[str] | None = None
    ) -> list[Value]:
        """Import a graph, and give its outputs or the `wanted` values.

        `problems` are the causes of the values in `scope` that are lost already.
        """
        scope.initializers = structure.initializers_of(graph)
        outputs = list(wanted or (output.name for output in graph.output))
        if scope.depth == 0:
            self._final = set(outputs).difference(*(node.input for node in structure.nodes_in(graph.node)))
        return self._nodes(graph.node, outputs, scope, list(problems))

    def _nodes(
        self, nodes: Sequence[NodeProto], outputs: list[str], scope: Scope, problems: list[Error]
    ) -> list[Value]:
        if scope.depth > MAX_NESTING:
            raise LimitError(f"subgraphs and functions nest deeper than the limit of {MAX_NESTING}")
        for node in structure.needed_in_order(nodes, outputs, scope, {*scope.values, *scope.initializers}):
            try:
                results = self.visit(node, scope)
            except (Unsupported, NeedsExample) as error:
                if isinstance(error, Unsupported):
                    problems += self._read_as_text(node, scope)
                problems.append(_located(error, node, scope))
                results = [Lost()] * len(node.output)
            except Error as error:
                raise _located(error, node, scope) from error.__cause__
            scope.values.update(zip(node.output, results))
        values = [self.look_up(name, scope) for name in outputs]
        if refusals := [each for error in problems if isinstance(error, Refused) for each in error.refusals]:
            raise Refused(refusals)
        if problems:
            raise problems[0]
        if any(isinstance(value, Lost | None) for value in values):
            raise Error("an output is not defined")
        return values  # type: ignore[return-value]

    @staticmethod
    def _read_as_text(node: NodeProto, scope: Scope) -> list[Refused]:
        """The refusals of the model's inputs whose strings reach this node, which was refused."""
        given = [x for name in node.input if isinstance(x := scope.values.get(name), Strings)]
        return [Refused([Refusal("input", name, FREE_TEXT)]) for x in given for name in sorted(x.inputs)]

    def look_up(self, name: str, scope: Scope) -> Value | Lost | None:
        if name in scope.values:
            return scope.values[name]
        if name in scope.initializers:
            read = self._read(scope.initializers[name])
            scope.values[name] = self._finished(read if isinstance(read, Labels) else nn.constant(read), str(name))
            return scope.values[name]
        assert scope.parent is not None
        return self.look_up(name, scope.parent)

    def _read(self, tensor: TensorProto | SparseTensorProto) -> Array | Labels:
        if isinstance(tensor, TensorProto) and tensor.data_type == TensorProto.STRING:
            return Labels.of(self.reader.texts(tensor), tensor.dims)
        computable((array := self.reader.read(tensor)).dtype)
        return array

    def visit(self, node: NodeProto, scope: Scope) -> Sequence[Value | Lost]:
        if not scope.is_standard:
            self.visits += 1
        self.check_visits()
        inputs = [self.look_up(name, scope) if name else None for name in node.input]
        captured = [self.look_up(name, scope) for name in structure.captured_names(node)]
        if any(isinstance(value, Lost) for value in (*inputs, *captured)):
            self._survey(node, scope)
            return [Lost()] * len(node.output)
        operands = tuple(x for value in (*inputs, *captured) for x in tensors_in(value))
        definitions = self.known.enclosure.definitions
        defined, self.computed.stem = len(definitions), node.op_type.lower()
        with sizes.checked_against_example(x.shape for x in operands):
            results = self._convert(node, scope, inputs, operands)  # type: ignore[arg-type]
        if any(node.output[len(results) :]):
            raise Unsupported(f"only its first {len(results)} outputs are supported")
        name = scope.name_of(node)
        self._finished(definitions[defined:], name)
        return [self._finished(result, name) for result in results[: len(node.output)]]

    def _convert(
        self, node: NodeProto, scope: Scope, inputs: list[Value | None], operands: tuple[Expr, ...]
    ) -> Sequence[Value]:
        attributes = _attributes(node, scope)
        if (function := self.functions.get(structure.callee(node))) is not None:
            return self._call(function, node, scope, inputs, attributes, is_standard=scope.is_standard)
        domain, opset = _opset(node, scope)
        schema = schema_of(domain, node.op_type, opset)
        attributes = schema.completed(node, attributes)
        if schema.converter is not None:
            decoded = {name: self._decoded(attribute, scope) for name, attribute in attributes.items()}
            final = self._final if scope.depth == 0 else ()
            while inputs and inputs[-1] is None:
                inputs.pop()
            site = Node(scope.name_of(node), operands, self.known, self.computed, opset, tuple(node.output), final)
            try:
                return schema.converter(site, inputs, decoded)
            except UseFunctionBody as request:
                inputs = [request.replaced.get(position, x) for position, x in enumerate(inputs)]
                inputs += [None] * (len(node.input) - len(inputs))
            except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                # An op is written for what the specification allows, such as four axes where it says four.
                types = ", ".join(str(x.type) for x in operands)
                raise Error(f"its attributes and its inputs ({types}) do not fit the op") from error
        body = schema.function_body(node, opset, inputs, attributes)
        return self._call(body, node, scope, inputs, attributes, is_standard=True)

    def _call(
        self,
        function: FunctionProto,
        node: NodeProto,
        scope: Scope,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, AttributeProto],
        is_standard: bool,
    ) -> list[Value]:
        if len(inputs) > len(function.input) or len(node.output) > len(function.output):
            raise Error("it has more inputs or outputs than the function that it calls")
        inner = Scope(
            {**scope.opsets, **structure.opsets_of(function)},
            values={**dict.fromkeys(function.input), **dict(zip(function.input, inputs))},
            attributes={**{default.name: default for default in function.attribute_proto}, **attributes},
            caller=scope.name_of(node),
            is_standard=is_standard,
            depth=scope.depth + 1,
        )
        wanted = [name for name, outer in zip(function.output, node.output) if outer]
        results = iter(self._nodes(function.node, wanted, inner, []))
        return [next(results) if outer else [] for outer in node.output]

    def _survey(self, node: NodeProto, scope: Scope) -> None:
        """Refuse what can be refused without knowing the node's inputs."""
        inner = [nested for graph in structure.subgraphs(node) for nested in graph.node]
        if (function := self.functions.get(structure.callee(node))) is not None:
            inner += function.node
            scope = replace(scope, opsets={**scope.opsets, **structure.opsets_of(function)}, caller=scope.name_of(node))
        else:
            domain, opset = _opset(node, scope)
            schema_of(domain, node.op_type, opset)
        refusals: list[Refusal] = []
        for nested in inner:
            try:
                self._survey(nested, scope)
            except Unsupported as error:
                refusals += _refused(error, nested, scope).refusals
        if refusals:
            raise Refused(refusals)

    def _decoded(self, attribute: AttributeProto, scope: Scope) -> Any:
        match attribute.type:
            case AttributeProto.INT:
                return attribute.i
            case AttributeProto.INTS:
                return tuple(attribute.ints)
            case AttributeProto.FLOAT:
                return attribute.f
            case AttributeProto.FLOATS:
                return tuple(attribute.floats)
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return tuple(text.decode(errors="replace") for text in attribute.strings)
            case AttributeProto.TENSOR:
                return self._read(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                return self._read(attribute.sparse_tensor)
            case AttributeProto.GRAPH:
                return Subgraph(self, attribute.g, scope)
        return attribute

    def _finished(self, value: Value, name: str) -> Value:
        """Check the expressions that a node made, and give them its name."""
        if isinstance(value, Expr):
            value = self.known.simplified(value)
        for expr in nn.post_order(tensors_in(value), self._named):
            self._named.add(expr)
            sizes.keep_simple(expr.shape)
            check_limits(expr.type)
            if isinstance(expr, nn.Apply) and not expr.source_nodes:
                expr.source_nodes = (name,)
        return value


def _opset(node: NodeProto, scope: Scope) -> tuple[str, int]:
    domain = structure.domain_of(node)
    if not domain and domain not in scope.opsets:
        raise Error("the model does not say which opset it uses")
    return domain, scope.opsets.get(domain, 1)


def _attributes(node: NodeProto, scope: Scope) -> dict[str, AttributeProto]:
    """Inside a function, an attribute may refer to one of the call's, and is absent if that is."""
    return {
        attribute.name: scope.attributes[attribute.ref_attr_name] if attribute.ref_attr_name else attribute
        for attribute in node.attribute
        if not attribute.ref_attr_name or attribute.ref_attr_name in scope.attributes
    }


def _refusal(error: Error, node: NodeProto, scope: Scope) -> Refusal:
    domain = structure.domain_of(node)
    op = f"{qualified(domain, node.op_type)}, opset {scope.opsets.get(domain, 1)}"
    return Refusal("node", scope.name_of(node), str(error), op)


def _refused(error: Unsupported, node: NodeProto, scope: Scope) -> Refused:
    return error if isinstance(error, Refused) else Refused([_refusal(error, node, scope)])


def _located(error: Error, node: NodeProto, scope: Scope) -> Error:
    """The error, saying which node it is about."""
    if isinstance(error, Unsupported):
        return _refused(error, node, scope)
    return error if scope.is_standard else type(error)(str(_refusal(error, node, scope)))
