"""`nnopt report`: the record of one compile, with everything in it tied to the source nodes."""

import io
import re
from collections import defaultdict
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Operation

from nnopt.core.progress import report_progress
from nnopt.core.settings import Settings
from nnopt.core.shapes.ports import Port
from nnopt.core.system.collector import paused_gc
from nnopt.core.target import Target
from nnopt.dialects import nn
from nnopt.dialects.text.weights import ExactPrinter
from nnopt.inspection.flow import Flow, flow_of
from nnopt.inspection.profile import Profile, count_parameters, measure
from nnopt.inspection.subject import Feeds, Subject
from nnopt.lowering import stages
from nnopt.pipeline.compiler import Options, compile_module, optimizers_of
from nnopt.rewrite import Step

_DEFINITION = re.compile(r'define [^@]*@"?([\w.]+)')


@dataclass(frozen=True)
class Span:
    """The lines that came from some source nodes: from `start` to before `end`, counted from 0."""

    start: int
    end: int
    sources: tuple[str, ...]


@dataclass(frozen=True)
class Listing:
    stage: str
    lines: list[str]
    spans: list[Span]


@dataclass(frozen=True)
class Explanation:
    target: Target
    inputs: list[Port]
    """The model's inputs, with the shapes that it was run on."""
    before: Flow | None
    """The graph as it was read. Like `after`, it is None for a module that was already lowered."""
    after: Flow | None
    steps: list[Step]
    listings: list[Listing]
    profile: Profile


def explain(subject: Subject, feeds: Feeds, *, seconds: float = 1.0) -> Explanation:
    report_progress("reading the model")
    module = subject.module(feeds)
    parameters, listings = count_parameters(module), [_listing("source", module)]
    before, after, steps = None, None, []
    if not nn.is_lowered(module):
        signature = nn.signature_of(nn.entry_of(module))
        sizes = signature.bind(signature.accept(feeds))
        before = flow_of(nn.entry_of(module), sizes)
        report_progress("optimizing")
        optimizers = optimizers_of(subject.options)
        session = optimizers["nn"].session()
        for stage, optimizer in optimizers.items():
            optimizer.optimize(module, session)
            listings.append(_listing(stage, module))
        after, steps = flow_of(nn.entry_of(module), sizes), session.steps

    def record(name: str, module: ModuleOp) -> None:
        stage = stages.stage_of(module)
        # The loops stage is left out, since it differs from the affine stage only in its allocations.
        if stage.is_lowered and stage is not stages.LOOPS:
            listings.append(_listing(stage.name, module))

    report_progress("compiling")
    program = compile_module(module, Options(subject.target, Settings(optimize=False), profile=True), record)
    profile = measure(program, feeds, parameters, seconds)
    listings.append(_llvm_listing(program.llvm_ir, profile))
    arrays = program.signature.accept(feeds)
    inputs = [Port(port.name, port.dtype, array.shape) for port, array in zip(program.signature.inputs, arrays)]
    return Explanation(program.target, inputs, before, after, steps, listings, profile)


class _LineCounter(io.StringIO):
    line = 0

    def write(self, text: str, /) -> int:
        self.line += text.count("\n")
        return super().write(text)


class _SpanPrinter(ExactPrinter):
    """Notes the lines of each op that has source nodes. A kernel's function has those of all its calls."""

    def __init__(self, module: ModuleOp) -> None:
        self.text, self.spans = _LineCounter(), list[Span]()
        super().__init__(self.text, elide=True)
        self.calls: dict[str, list[Operation]] = defaultdict(list)
        for op in module.walk():
            if isinstance(op, CallOp):
                self.calls[op.callee.root_reference.data].append(op)

    def print_op(self, op: Operation) -> None:
        start = self.text.line
        super().print_op(op)
        if sources := nn.source_nodes_of(*self.calls[op.sym_name.data] if isinstance(op, FuncOp) else [op]):
            self.spans.append(Span(start, self.text.line + 1, sources))


def _listing(stage: str, module: ModuleOp) -> Listing:
    with paused_gc():
        printer = _SpanPrinter(module)
        printer.print_op(module)
    return Listing(stage, printer.text.getvalue().split("\n"), printer.spans)


def _llvm_listing(text: str, profile: Profile) -> Listing:
    """Ties LLVM functions to source nodes by name: a kernel's functions and tasks all start with its own."""
    sources: dict[str, dict[str, None]] = defaultdict(dict)
    for kernel in profile.kernels:
        sources[kernel.kernel].update(dict.fromkeys(kernel.sources))
    lines, spans = text.split("\n"), []
    start, name = 0, ""
    for number, line in enumerate(lines):
        if definition := _DEFINITION.match(line):
            start, name = number, definition[1].partition(".")[0]
        elif line == "}" and sources[name]:
            spans.append(Span(start, number + 1, tuple(sources[name])))
    return Listing("llvm", lines, spans)
