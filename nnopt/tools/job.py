"""What `nnopt-opt` does once its arguments are read.

The lowering and the ONNX importer take as long to import as all the rest, so they wait until a job needs them.
"""

from __future__ import annotations

import argparse
import io
import logging
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import IO, TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

import nnopt
from nnopt.core.errors import Error
from nnopt.core.settings import Settings
from nnopt.core.system.files import atomic_text, sparing
from nnopt.core.system.forks import import_whole
from nnopt.core.target import target_named
from nnopt.dialects.text.modules import context, decode, format_module, is_empty, parse_with_positions, write_module
from nnopt.dialects.text.places import Origins
from nnopt.dialects.xdsl_compat.fixes import InvalidOp
from nnopt.frontends.common.request import Request
from nnopt.onnx.format.bundle import Bundle
from nnopt.pipeline.optimizer_passes import OptimizerPass
from nnopt.rewrite.misses import WhyNot
from nnopt.sources.kinds import MLIR_TEXT, ONNX, STABLEHLO, kind_of
from nnopt.sources.mlir import as_requested, verify_at_any_stage
from nnopt.tools import command
from nnopt.tools.command import SEPARATOR
from nnopt.tools.dumps import Dumps
from nnopt.tools.expectations import complaints, read_expectations
from nnopt.tools.extensions import Extensions
from nnopt.tools.passes import is_conversion, options_of, parse_passes

if TYPE_CHECKING:
    from nnopt.pipeline.compiler import Options

_SPLIT = re.compile(rf"^{SEPARATOR}[ \t]*$", re.MULTILINE)


class Job:
    """Takes modules through what the options ask for."""

    def __init__(self, options: argparse.Namespace, extensions: Extensions) -> None:
        self.options, self.extensions = options, extensions
        known = extensions.pipeline_names
        self.passes = [step for pipeline in options.pass_pipeline for step in parse_passes(pipeline, known)]
        self.dumps = Dumps(options, known)
        self.waiting: list[str] = []
        """These are the names of the pass that is running, and of the phases that `--emit` will run after it."""
        self.why_not = None if options.why_not is None else extensions.rule(options.why_not)
        self.seconds: dict[str, float] = defaultdict(float)
        self.since = time.perf_counter()

    def lap(self, name: str) -> None:
        """Books the time since the last lap under this name, for `--timing`."""
        now = time.perf_counter()
        self.seconds[name] += now - self.since
        self.since = now

    @contextmanager
    def running(self, names: list[str], module: ModuleOp) -> Iterator[None]:
        """Surrounds the run of these passes, each of which must call `after_pass`."""
        self.waiting = names
        self.before_next_pass(module)
        try:
            yield
        except Error:
            if self.waiting:
                self.dumps.after_failure(self.waiting[0], module)
            raise

    def before_next_pass(self, module: ModuleOp) -> None:
        if self.waiting:
            self.dumps.before(self.waiting[0], module)
            self.lap("(print)")

    def after_pass(self, name: str, module: ModuleOp) -> None:
        self.lap(name)
        self.dumps.after(name, module)
        self.lap("(print)")
        try:
            verify_at_any_stage(module)
        except InvalidOp as error:
            raise Error(f"the IR is invalid after {name}: {error}") from None
        self.lap("(verify)")
        self.waiting.pop(0)
        self.before_next_pass(module)

    def process(self, module: ModuleOp, out: IO[str], origins: Origins | None = None) -> None:
        self.lap("(read)")
        options, witness = self.options, None if self.why_not is None else WhyNot(self.why_not, origins)
        for step in self.passes:
            with self.running([step.name], module):
                self.apply(step, module, witness)
                self.after_pass(step.name, module)
        if options.emit not in (None, "dot"):
            compiler, stage = _compiler(), "affine" if options.emit in ("llvm", "asm") else options.emit
            with self.running([phase.name for phase in compiler.phases_up_to(stage, module)], module):
                compiler.lower(module, stage, self.compiling(witness), self.after_pass)
        if options.verify_roundtrip:
            self.verify_round_trip(module)
        if options.emit == "dot":
            out.write(import_whole("nnopt.tools.dot").format_dot(module))
        elif options.emit in ("llvm", "asm"):
            out.write(self.translate(module))
        else:
            style = {"generic": options.print_generic, "locations": options.print_locations}
            write_module(module, out, elide=options.elide_constants, largest_shown=options.largest_shown, **style)
        for line in witness.report() if witness else ():
            print(line, file=sys.stderr)
        self.lap("(print)")

    def verify_round_trip(self, module: ModuleOp) -> None:
        for syntax in "custom", "generic":
            text = format_module(module, generic=syntax == "generic")
            again, _ = self.parse(text, f"<the result in {syntax} syntax>", 1)
            if format_module(again, generic=syntax == "generic") != text:
                raise Error(f"the result changes when its {syntax} syntax is read again")
        self.lap("(verify)")

    def compiling(self, witness: WhyNot | None) -> Options:
        target = target_named(self.options.target, self.options.threads)
        settings = Settings(precision=self.options.precision)
        return _compiler().Options(target, settings, passes=tuple(self.extensions.members), witness=witness)

    def apply(self, step: ModulePass, module: ModuleOp, witness: WhyNot | None) -> None:
        if not isinstance(step, OptimizerPass):
            step.apply(context(), module)
            return
        optimizer = step.optimizer(self.extensions.members)
        optimizer.witness = witness
        session = optimizer.session()
        session.optimize(module)
        if not self.options.statistics:
            return
        print(f"{'hits':>6} {'seconds':>9}  {step.name}", file=sys.stderr)
        for tallies in session.passes, session.rules:
            for name, tally in tallies.items():
                if tally.hits:
                    print(f"{tally.hits:6} {tally.seconds:9.4f}  {name}", file=sys.stderr)

    def translate(self, module: ModuleOp) -> str:
        from nnopt.runtime.jit import emit_assembly

        program = _compiler().compile_module(module, self.compiling(None))
        text = program.llvm_ir if self.options.emit == "llvm" else emit_assembly(program.llvm_ir, program.target)
        self.lap(f"(to {self.options.emit})")
        return text

    def parse(self, text: str, file: str, first_line: int) -> tuple[ModuleOp, Mapping[Operation, int]]:
        if kind_of(source := Bundle.of(text.encode())) is STABLEHLO:
            placed = b"\n" * (first_line - 1) + source.main.read()
            request = Request(shapes=dict(self.options.shape))
            return import_whole("nnopt.frontends.stablehlo.model").import_text(placed, file, request), {}
        allowed = self.options.allow_unregistered_dialect
        return parse_with_positions(text, file, first_line, verify_at_any_stage, allow_unregistered=allowed)

    def process_text(self, text: str, file: str, first_line: int, out: IO[str]) -> list[Error]:
        """Processes one module's text, and gives the errors to report."""
        expected = read_expectations(text, file, first_line) if self.options.verify_diagnostics else []
        try:
            module, positions = self.parse(text, file, first_line)
            if self.options.shape:
                as_requested(module, Request(shapes=dict(self.options.shape)))
            self.process(module, out, None if self.why_not is None else Origins(text, file, first_line, positions))
        except Error as error:
            return complaints(expected, error, file)
        return complaints(expected, None, file)

    def process_file(self, model: Bundle, out: IO[str]) -> list[Error]:
        if not _is_text(model):
            self.process(nnopt.load(model, shapes=dict(self.options.shape) or None), out)
            return []
        file = str(model.main.path or "<stdin>")
        text = decode(model.main.read(), file)
        errors, line = [], 1
        for i, part in enumerate(_SPLIT.split(text) if self.options.split_input_file else [text]):
            out.write(f"{SEPARATOR}\n" if i else "")
            is_blank = self.options.split_input_file and is_empty(part) and "expected-error" not in part
            errors += self.process_text("builtin.module {}" if is_blank else part, file, line, out)
            line += part.count("\n")
        return errors

    def print_timing(self) -> None:
        total = sum(self.seconds.values())
        print(f"{'seconds':>9} {'share':>6}  pass", file=sys.stderr)
        for name, seconds in [*self.seconds.items(), ("total", total)]:
            print(f"{seconds:9.4f} {seconds / total:6.1%}  {name}", file=sys.stderr)


def _compiler() -> ModuleType:
    return import_whole("nnopt.pipeline.compiler")


def _is_text(model: Bundle) -> bool:
    """On standard input, what is plain text is MLIR unless it starts as a text form of ONNX does."""
    if (kind := kind_of(model)) is not ONNX or model.main.path is not None:
        return kind in (MLIR_TEXT, STABLEHLO)
    return not re.search(rb"[\0-\x08]", model.main.read(4096)) and model.text_form is None


def _keeps_the_model(job: Job, model: Bundle) -> bool:
    """Whether the output is all of the model, and in the format of the input."""
    options = job.options
    is_partial = options.elide_constants or options.largest_shown is not None
    is_partial = is_partial or options.shape or options.verify_diagnostics
    lowers = options.emit not in (None, "nn") or any(map(is_conversion, job.passes))
    return kind_of(model) is MLIR_TEXT and not is_partial and not lowers


def _files_to_spare(job: Job, model: Bundle) -> list[Path]:
    """The files that the output may not replace: all that are read, but for a model that is rewritten in place."""
    own, *external = command.files_of(model)
    patterns = [Path(file) for step in job.passes if (file := getattr(step, "pdl_file", None))]
    others = [*external, *job.options.rules, *patterns]
    return others if _keeps_the_model(job, model) else [own, *others]


def _output(name: str) -> AbstractContextManager[IO[str]]:
    if name != "-":
        return atomic_text(Path(name))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    return nullcontext(sys.stdout)


def _list_passes(extensions: Extensions) -> None:
    for name, kind in extensions.pipeline_names.items():
        options = " ".join(options_of(kind))
        print(f"{name}{{{options}}}" if options else name)


def run(options: argparse.Namespace, extensions: Extensions) -> int:
    if options.prove_rules is not None:
        from nnopt.tools.rules import prove_rules

        return prove_rules(options.prove_rules, extensions)
    if options.list_passes:
        _list_passes(extensions)
        return command.OK
    if options.show_dialects:
        print(f"Available Dialects: {','.join(sorted(context().registered_dialect_names))}")
        return command.OK
    if options.list_rules:
        from nnopt.tools.rules import list_rules

        list_rules(extensions)
        return command.OK
    if options.print_patches:
        logging.basicConfig(format="%(message)s")
        logging.getLogger("nnopt.rewrite").setLevel(logging.DEBUG)
    job, model = Job(options, extensions), command.open_model(options.file)
    if options.dump_pass_pipeline:
        print(f"builtin.module({','.join(str(step.spec()) for step in job.passes)})", file=sys.stderr)
    with sparing(_files_to_spare(job, model)), _output(options.output) as out:
        if errors := job.process_file(model, out):
            for error in errors[:-1]:
                command.print_error("nnopt-opt", error)
            raise errors[-1]  # leaves an existing output file as it was
    if options.timing:
        job.print_timing()
    return command.OK
