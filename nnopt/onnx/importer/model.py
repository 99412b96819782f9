"""From an ONNX model to a module of the `nn` dialect."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from onnx import ModelProto
from xdsl.dialects.builtin import ModuleOp

import nnopt.onnx.importer.ops  # noqa: F401 (registers the ops)
from nnopt.core.dtypes import Array
from nnopt.core.errors import Error, Transient
from nnopt.core.limits import LimitError
from nnopt.core.shapes.guards import Guard, collecting_guards
from nnopt.core.shapes.signature import NeedsExample
from nnopt.dialects import nn
from nnopt.onnx.errors import Refusal, Refused, Unsupported
from nnopt.onnx.format.bundle import Bundle, naming_file
from nnopt.onnx.format.files import ModelFile, read_model
from nnopt.onnx.format.tensors import TensorReader
from nnopt.onnx.importer import sizes, structure
from nnopt.onnx.importer.inputs import Inputs, check_is_tensor, declared_port
from nnopt.onnx.importer.known import Known
from nnopt.onnx.importer.walker import Lost, Scope, Walker


def import_model(
    source: Bundle | ModelProto,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    example: Mapping[str, Array] | None = None,
    fed: Collection[str] = (),
) -> ModuleOp:
    """Import a model, keeping its open dimensions as symbols unless `shapes` pins them.

    `example` is the call that the module is for, which it will accept. Without one, the likeliest assumptions are made,
    and NeedsExample is raised where there is none to make. Either way they are recorded as guards.
    `fed` names the inputs whose defaults the calls override.
    """
    try:
        with naming_file(source):
            return _Import(read_model(source), shapes or {}, example, fed).run()
    except (NeedsExample, Transient):
        raise
    except Error as error:
        raise Error(str(error)) from error.__cause__


def defaults_of(source: Bundle | ModelProto) -> frozenset[str]:
    graph = read_model(source).proto.graph
    return frozenset(structure.initializers_of(graph).keys() & {info.name for info in graph.input})


class _Import:
    def __init__(
        self,
        file: ModelFile,
        shapes: Mapping[str, Sequence[int]],
        example: Mapping[str, Array] | None,
        fed: Collection[str],
    ) -> None:
        self.model, self.reader, self.example = file.proto, TensorReader(file), example
        self.functions = structure.functions_of(self.model)
        self.nodes = structure.checked_size(self.model.graph, self.functions)
        if not self.model.graph.output or not all(isinstance(info.name, str) for info in self.model.graph.output):
            raise Error("the graph needs outputs, with names in UTF-8")
        self.inputs = Inputs(self.model.graph, shapes, example, fed)

    def run(self) -> ModuleOp:
        """Each further attempt has fewer symbols, so they end. Most models take one, or two if sizes must be equal."""
        while True:
            with collecting_guards() as guards, sizes.answering_from(self.inputs.sizes) as answers:
                try:
                    if (module := self._attempt(guards)) is not None:
                        return module
                except sizes.Pin as pin:
                    if not self.inputs.unify(guards):
                        self.inputs.pin(pin.symbols)
                except Error as error:
                    if self.inputs.unify(guards):
                        continue
                    if isinstance(error, NeedsExample):
                        raise self._needs_example(str(error)) from None
                    if answers and self.example is None and not isinstance(error, Unsupported | LimitError | Transient):
                        raise self._needs_example(f"{error}, if {answers[-1]} as was guessed") from None
                    raise

    def _needs_example(self, cause: str) -> NeedsExample:
        error = NeedsExample(f"{cause}; pin the shapes, or compile the model and call it")
        error.inputs = self.inputs.declared_ports()
        error.outputs = tuple(map(declared_port, self.model.graph.output))
        return error

    def _attempt(self, guards: Iterable[Guard]) -> ModuleOp | None:
        graph = self.model.graph
        inputs = {name: nn.Placeholder(type) for name, type in self.inputs.types.items()}
        known = Known({expr: name for name, expr in inputs.items()}, self.example)
        lost = {name: Lost(isinstance(error, Unsupported)) for name, error in self.inputs.unusable.items()}
        scope = Scope(structure.opsets_of(self.model), values={**lost, **inputs})
        values = Walker(self.reader, self.functions, known, self.nodes).graph(graph, scope, self._problems_of_ports())
        outputs = [(info.name, value) for info, value in zip(graph.output, values) if isinstance(value, nn.Expr)]
        if others := [info.name for info, value in zip(graph.output, values) if not isinstance(value, nn.Expr)]:
            raise Refused([Refusal("output", name, "it is not a tensor of a supported type") for name in others])
        if self.inputs.unify(guards):
            return None
        return nn.build_module(list(inputs.items()), outputs, guards, known.fixed)

    def _problems_of_ports(self) -> list[Error]:
        problems: list[Error] = []
        for name, error in self.inputs.unusable.items():
            refusal = Refusal("input", name, str(error))
            problems.append(Refused([refusal]) if isinstance(error, Unsupported) else NeedsExample(str(refusal)))
        for info in self.model.graph.output:
            try:
                check_is_tensor(info)
            except Unsupported as error:
                problems.append(Refused([Refusal("output", info.name, str(error))]))
        return problems
