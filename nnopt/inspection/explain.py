"""`nnopt report`: the record of one compile, with everything in it tied to the source nodes."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Operation

from nnopt.core.program import Launch
from nnopt.core.progress import report_progress
from nnopt.core.settings import Settings
from nnopt.core.shapes.ports import Port
from nnopt.core.system.collector import paused_gc
from nnopt.core.target import Target
from nnopt.dialects import nn
from nnopt.dialects.text.weights import ExactPrinter
from nnopt.inspection.flow import Flow, drawn_ops, flow_of
from nnopt.inspection.history import Fate, History
from nnopt.inspection.parameters import count_parameters
from nnopt.inspection.profile import Profile, measure
from nnopt.inspection.subject import Feeds, Subject
from nnopt.lowering import stages
from nnopt.pipeline.compiler import Options, compile_module, optimizers_of
from nnopt.rewrite import Pass, Step

_DEFINITION = re.compile(r'define [^@]*@"?([\w.]+)')
_TAG = "\0op "
"""The start of a source node's name that stands for an op of the optimized graph. The op's number follows."""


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
    passes: list[Pass]
    steps: list[Step]
    examples: dict[str, str]
    """This holds the first patch of each rule that fired, as text."""
    fates: list[Fate]
    listings: list[Listing]
    profile: Profile
    callers: dict[int, int]
    """For a kernel's step, which of the ops in `after` calls it. None does if it only copies an input to an output."""


def explain(subject: Subject, feeds: Feeds, *, seconds: float = 1.0) -> Explanation:
    report_progress("reading the model")
    module = subject.module(feeds)
    parameters, listings = count_parameters(module), [_listing("source", module)]
    before, after, passes, fates, history = None, None, [], [], History([])
    if not nn.is_lowered(module):
        signature = nn.signature_of(nn.entry_of(module))
        sizes = signature.bind(signature.accept(feeds))
        before = flow_of(nn.entry_of(module), sizes)
        report_progress("optimizing")
        optimizers = optimizers_of(subject.options)
        session = optimizers["nn"].session()
        history = History(session.steps)
        session.observers.append(history.observe)
        for stage, optimizer in optimizers.items():
            passes += optimizer.passes
            optimizer.optimize(module, session)
            listings.append(_listing(stage, module))
        after, fates = flow_of(nn.entry_of(module), sizes), history.fates(module)
        _tag_ops(nn.entry_of(module))

    def record(name: str, module: ModuleOp) -> None:
        stage = stages.stage_of(module)
        # The loops stage is left out, since it differs from the affine stage only in its allocations.
        if stage.is_lowered and stage is not stages.LOOPS:
            listings.append(_listing(stage.name, module))

    report_progress("compiling")
    program = compile_module(module, Options(subject.target, Settings(optimize=False), profile=True), record)
    callers = {step: number for step, launch in enumerate(program.launches) for number in _tags_in(launch.sources)}
    launches = tuple(replace(launch, sources=_untagged(launch.sources)) for launch in program.launches)
    profile = measure(replace(program, launches=launches), feeds, parameters, seconds)
    listings.append(_llvm_listing(program.llvm_ir, launches))
    arrays = program.signature.accept(feeds)
    inputs = [Port(port.name, port.dtype, array.shape) for port, array in zip(program.signature.inputs, arrays)]
    return Explanation(
        program.target,
        inputs,
        before,
        after,
        passes,
        history.steps,
        history.examples,
        fates,
        listings,
        profile,
        callers,
    )


def _tag_ops(function: FuncOp) -> None:
    """Gives each op a source node of its own, which the lowering hands on to the calls that it makes for that op.

    The true source nodes cannot tell whose a call is, since one node may become many ops.
    """
    for number, op in enumerate(drawn_ops(function)):
        for each in [op] if isinstance(op.operator, nn.Kernel) else op.walk():
            each.location = nn.location_of((*nn.source_nodes_of(each), f"{_TAG}{number}"))


def _tags_in(sources: Iterable[str]) -> list[int]:
    return [int(name.removeprefix(_TAG)) for name in sources if name.startswith(_TAG)]


def _untagged(sources: Iterable[str]) -> tuple[str, ...]:
    return tuple(name for name in sources if not name.startswith(_TAG))


class _LineCounter(io.StringIO):
    line = 0

    def write(self, text: str, /) -> int:
        self.line += text.count("\n")
        return super().write(text)


class _SpanPrinter(ExactPrinter):
    """Notes the lines of each op that has source nodes. A kernel's function has those of all its calls."""

    def __init__(self, module: ModuleOp) -> None:
        self.text, self.spans = _LineCounter(), list[Span]()
        super().__init__(self.text, largest_shown=nn.LARGEST_INLINE)
        self.calls: dict[str, list[Operation]] = defaultdict(list)
        for op in module.walk():
            if isinstance(op, CallOp):
                self.calls[op.callee.root_reference.data].append(op)

    def print_op(self, op: Operation) -> None:
        start = self.text.line
        super().print_op(op)
        ops = self.calls[op.sym_name.data] if isinstance(op, FuncOp) else [op]
        if sources := _untagged(nn.source_nodes_of(*ops)):
            self.spans.append(Span(start, self.text.line + 1, sources))


def _listing(stage: str, module: ModuleOp) -> Listing:
    with paused_gc():
        printer = _SpanPrinter(module)
        printer.print_op(module)
    return Listing(stage, printer.text.getvalue().split("\n"), printer.spans)


def _llvm_listing(text: str, launches: Sequence[Launch]) -> Listing:
    """Ties LLVM functions to source nodes by name: a kernel's functions and tasks all start with its own."""
    sources: dict[str, dict[str, None]] = defaultdict(dict)
    for launch in launches:
        sources[launch.kernel].update(dict.fromkeys(launch.sources))
    lines, spans = text.split("\n"), []
    start, name = 0, ""
    for number, line in enumerate(lines):
        if definition := _DEFINITION.match(line):
            start, name = number, definition[1].partition(".")[0]
        elif line == "}" and sources[name]:
            spans.append(Span(start, number + 1, tuple(sources[name])))
    return Listing("llvm", lines, spans)
