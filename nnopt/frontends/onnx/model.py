"""From an ONNX model to a module of the `nn` dialect."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from onnx import GraphProto, ModelProto, ValueInfoProto
from xdsl.dialects.builtin import ModuleOp

import nnopt.frontends.onnx.ops  # noqa: F401 (registers the ops)
from nnopt.core.errors import Error, Transient, Unsupported, suggestion
from nnopt.core.limits import LimitError
from nnopt.core.shapes.guards import Guard, collecting_guards
from nnopt.core.shapes.interface import Interface, Wrapping
from nnopt.core.shapes.signature import NeedsExample, Signature
from nnopt.core.shapes.vocabulary import Vocabulary
from nnopt.dialects import nn
from nnopt.frontends.common import sizes
from nnopt.frontends.common.known import Known
from nnopt.frontends.common.refusals import Refusal, Refused
from nnopt.frontends.common.request import AS_DECLARED, Request
from nnopt.frontends.onnx import strings, structure
from nnopt.frontends.onnx.inputs import Inputs, declared_port, unwrapped
from nnopt.frontends.onnx.values import Nothing, Strings, Value, tensors_in, wrapping_of
from nnopt.frontends.onnx.walker import Lost, Scope, Walker
from nnopt.onnx.format.bundle import Bundle, naming_file
from nnopt.onnx.format.files import ModelFile, read_model
from nnopt.onnx.format.tensors import TensorReader


def import_model(source: Bundle | ModelProto, request: Request = AS_DECLARED) -> ModuleOp:
    try:
        with naming_file(source):
            return _Import(read_model(source), request).run()
    except (NeedsExample, Transient):
        raise
    except Error as error:
        raise (Unsupported if isinstance(error, Unsupported) else Error)(str(error)) from error.__cause__


def defaults_of(source: Bundle | ModelProto) -> frozenset[str]:
    graph = read_model(source).proto.graph
    return frozenset(structure.initializers_of(graph).keys() & {info.name for info in graph.input})


class _Import:
    def __init__(self, file: ModelFile, request: Request) -> None:
        self.model, self.reader, self.example = file.proto, TensorReader(file), request.example
        self.functions = structure.functions_of(self.model)
        self.nodes = structure.checked_size(self.model.graph, self.functions)
        if not self.model.graph.output or not all(isinstance(info.name, str) for info in self.model.graph.output):
            raise Error("the graph needs outputs, with names in UTF-8")
        self.inputs = Inputs(self.model.graph, request.shapes, request.example, request.fed)
        self.vocabulary = strings.vocabulary_of(self.model) if self.inputs.strings else Vocabulary(())
        if request.outputs is None:
            self.outputs = list(self.model.graph.output)
        else:
            self.outputs = _chosen(self.model.graph, request.outputs)
        self.metadata = {_text(entry.key): _text(entry.value) for entry in self.model.metadata_props}
        self.fixing: set[str] = set()

    def run(self) -> ModuleOp:
        """Try until an attempt succeeds. Most models take one attempt, or two if sizes must be equal.

        An attempt may learn that an input's size is a number or equals other sizes, or that an input's values are
        needed. That changes the type of everything built so far, so the next one starts afresh. Each has fewer symbols
        or more fixed inputs than the last, so they end.
        """
        while True:
            with collecting_guards() as guards, sizes.attempting(sizes.Attempt(self.inputs.sizes)) as attempt:
                try:
                    if (module := self._attempt(guards)) is not None:
                        return module
                except sizes.Pin as pin:
                    assert not pin.inputs or not pin.inputs <= self.fixing, "a fixed input defines no symbol"
                    self.fixing |= pin.inputs
                    if pin.symbols and not self.inputs.unify(guards):
                        self.inputs.pin(pin.symbols)
                except Error as error:
                    if self.inputs.unify(guards):
                        continue
                    if isinstance(error, NeedsExample):
                        raise self._needs_example(str(error)) from None
                    has_guessed = attempt.answers and self.example is None
                    if has_guessed and not isinstance(error, Unsupported | LimitError | Transient):
                        raise self._needs_example(f"{error}, if {attempt.answers[-1]} as was guessed") from None
                    raise

    def _needs_example(self, cause: str) -> NeedsExample:
        error = NeedsExample(f"{cause}; pin the shapes, or compile the model and call it")
        inputs, outputs = self.inputs.declared_ports(), list(map(declared_port, self.outputs))
        open_inputs = [Wrapping(port.name, port.kind) for port in inputs if port.is_container]
        interface = self._interface([Wrapping(port.name, port.kind) for port in outputs], open_inputs)
        error.declared = Signature(inputs, tuple(replace(port, kind="tensor") for port in outputs), interface=interface)
        return error

    def _interface(self, outputs: Sequence[Wrapping], open_inputs: Sequence[Wrapping] = ()) -> Interface:
        are_plain = all(each.kind == "tensor" for each in outputs)
        inputs = (*self.inputs.wrappings, *open_inputs, *(Wrapping(name, "strings") for name in self.inputs.strings))
        return Interface(self.metadata, inputs, () if are_plain else tuple(outputs), self.vocabulary.texts)

    def _attempt(self, guards: Iterable[Guard]) -> ModuleOp | None:
        """Import the graph once. None means that sizes have proved equal, so that it must be imported again."""
        inputs: dict[str, nn.Expr] = {name: nn.Placeholder(type) for name, type in self.inputs.types.items()}
        known = Known({expr: name for name, expr in inputs.items()}, self.example, self.fixing)
        scope = Scope(structure.opsets_of(self.model), values=self._given(inputs))
        names = [info.name for info in self.outputs]
        walker = Walker(self.reader, self.functions, known, self.nodes)
        values = walker.graph(self.model.graph, scope, self._problems_of_ports(), names)
        if self.inputs.unify(guards):
            return None
        if returned := [name for name, value in zip(names, values) if isinstance(value, Strings)]:
            raise Refused([Refusal("output", name, "the strings of an input cannot be returned") for name in returned])
        wrappings = list(map(wrapping_of, names, values))
        outputs = [pair for each, value in zip(wrappings, values) for pair in zip(each.names, tensors_in(value))]
        return known.module_giving(outputs, guards, self._interface(wrappings))

    def _given(self, tensors: Mapping[str, nn.Expr]) -> dict[str, Value | Lost | None]:
        """Gives each input its value, from the placeholders of the `tensors` that it consists of."""
        values: dict[str, Value | Lost | None] = {**dict.fromkeys(self.inputs.unusable, Lost()), **tensors}
        for name in tensors.keys() & self.inputs.strings:
            values[name] = Strings(tensors[name], self.vocabulary, frozenset([name]))
        for each in self.inputs.wrappings:
            if any(name in self.inputs.unusable for name in each.names):
                values[each.name] = Lost()
            elif each.count is None:
                values[each.name] = Nothing()
            elif each.is_sequence:
                values[each.name] = [tensors[name] for name in each.names]
        return values

    def _problems_of_ports(self) -> list[Error]:
        problems: list[Error] = []
        for name, error in self.inputs.unusable.items():
            refusal = Refusal("input", name, str(error))
            problems.append(Refused([refusal]) if isinstance(error, Unsupported) else NeedsExample(str(refusal)))
        for info in self.outputs:
            try:
                unwrapped(info)
            except Unsupported as error:
                problems.append(Refused([Refusal("output", info.name, str(error))]))
        return problems


def _chosen(graph: GraphProto, names: Sequence[str]) -> list[ValueInfoProto]:
    """The values with these names, each with whatever type the file declares for it."""
    values = {*structure.initializers_of(graph), *(name for node in graph.node for name in node.output if name)}
    declared = {info.name: info for info in (*graph.value_info, *graph.input, *graph.output)}
    values.update(info.name for info in graph.input)
    for name in names:
        if name not in values:
            raise Error(f"the graph has no value named {name!r}{suggestion(name, map(str, values))}")
    return [declared.get(name) or ValueInfoProto(name=name) for name in names]


def _text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")
