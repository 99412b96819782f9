"""`nnopt-opt`: read IR, run passes on it, and print it."""

import argparse
import io
import logging
import re
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

import nnopt
from nnopt.core.errors import Error, printable
from nnopt.core.system.files import atomic_text, sparing
from nnopt.core.target import PRESETS, target_named
from nnopt.dialects.text.modules import context, decode, parse_module, write_module
from nnopt.dialects.xdsl_compat.fixes import InvalidOp
from nnopt.lowering import stages
from nnopt.onnx.format.bundle import Bundle
from nnopt.pipeline.compiler import PIPELINE, Options, compile_module, lower
from nnopt.pipeline.optimizer_passes import OptimizerPass
from nnopt.rewrite.misses import WhyNot
from nnopt.sources.kinds import MLIR_TEXT, ONNX, kind_of
from nnopt.tools import command
from nnopt.tools.dot import format_dot
from nnopt.tools.expectations import complaints, read_expectations
from nnopt.tools.extensions import Extensions
from nnopt.tools.passes import options_of, parse_passes

SEPARATOR = "// -----"
_SPLIT = re.compile(rf"^{SEPARATOR}[ \t]*$", re.MULTILINE)

EXAMPLES = """
    nnopt-opt model.onnx --emit=nn --elide-constants
    nnopt-opt net.mlir --pass-pipeline='builtin.module(nn-declutter{div-to-mul=false},cse)'
    nnopt-opt model.onnx --shape x=1x3x224x224 --emit=asm --target=avx512 -o model.s
    nnopt-opt net.mlir --rules mine.py --why-not my_rule -p nn-declutter
    nnopt-opt --prove-rules --rules mine.py
    nnopt-opt model.onnx --emit=dot | dot -Tsvg > model.svg
"""


def build_parser() -> argparse.ArgumentParser:
    description = "Read a model or IR, run passes on it, and print it.\nWith no passes, it only verifies."
    parser = command.new_parser("nnopt-opt", description, EXAMPLES)
    parser.add_argument("file", nargs="?", default="-", type=Path, help="an ONNX or MLIR file, or - for standard input")
    parser.add_argument("-o", "--output", default="-", metavar="FILE", help="write here, not to standard output")
    command.add_shape_option(parser)

    add = parser.add_argument_group("what to run").add_argument
    add("-p", "--pass-pipeline", default="", metavar="PASSES", help="passes with commas between, options in braces")
    add(
        "--emit",
        choices=(*(phase.gives.name for phase in PIPELINE), "llvm", "asm", "dot"),
        help="then run what nnopt.compile runs, up to this stage; dot runs nothing and prints the graph",
    )
    add("--target", choices=("host", *PRESETS), default="host", help="the CPU for --emit (default: host)")
    add("--threads", type=command.positive, default=1, metavar="N", help="the threads for --emit (default: 1)")

    add = parser.add_argument_group("rules").add_argument
    help = "run a Python file of rules, passes, ops and importers; may be repeated"
    add("--rules", type=Path, action="append", default=[], metavar="FILE", help=help)
    add("--why-not", metavar="RULE", help="say where a rule nearly matched and what stopped it, on standard error")
    add(
        "--prove-rules", nargs="*", metavar="RULE", help="check these rules, or those of --rules, or all ours, and exit"
    )

    add = parser.add_argument_group("what to print").add_argument
    for ours, upstream, help in (
        ("--elide-constants", [], "leave large weights out; the text cannot be read again"),
        ("--print-locations", ["--mlir-print-debuginfo"], "give each op's source nodes"),
        ("--print-generic", ["--mlir-print-op-generic"], "use MLIR's generic syntax"),
        ("--print-after-all", ["--mlir-print-ir-after-all"], "print the IR after each pass, on standard error"),
        ("--timing", ["--mlir-timing"], "print each pass's time, on standard error"),
        ("--print-patches", [], "print each rewrite as it is applied, on standard error"),
        ("--statistics", ["--mlir-pass-statistics"], "print each rule's hits and time in the pipeline, likewise"),
        ("--list-rules", [], "print each rule as an equation with its label, and exit"),
        ("--list-passes", [], "print the passes with their options, and exit"),
    ):
        add(ours, *upstream, action="store_true", help=help)

    add = parser.add_argument_group("for tests").add_argument
    add("--split-input-file", action="store_true", help=f"treat the parts between '{SEPARATOR}' lines as files")
    add("--verify-diagnostics", action="store_true", help="check errors against expected-error comments")
    return parser


class Job:
    """Takes modules through what the options ask for."""

    def __init__(self, options: argparse.Namespace, extensions: Extensions) -> None:
        self.options, self.extensions = options, extensions
        self.target = target_named(options.target, options.threads)
        self.passes = parse_passes(options.pass_pipeline, extensions.pipeline_names)
        self.why_not = None if options.why_not is None else extensions.rule(options.why_not)
        self.seconds: dict[str, float] = defaultdict(float)
        self.since = time.perf_counter()

    def lap(self, name: str) -> None:
        """Books the time since the last lap under this name, for `--timing`."""
        now = time.perf_counter()
        self.seconds[name] += now - self.since
        self.since = now

    def after_pass(self, name: str, module: ModuleOp) -> None:
        self.lap(name)
        if self.options.print_after_all:
            print(f"{SEPARATOR}// IR Dump After {name} //----- //", file=sys.stderr)
            write_module(module, sys.stderr, elide=True, locations=self.options.print_locations)
            self.lap("(print)")
        try:
            stages.verify(module)
        except InvalidOp as error:
            raise Error(f"the IR is invalid after {name}: {error}") from None
        self.lap("(verify)")

    def process(self, module: ModuleOp, out: IO[str]) -> None:
        self.lap("(read)")
        witness = None if self.why_not is None else WhyNot(self.why_not)
        compiling = Options(self.target, passes=tuple(self.extensions.members), witness=witness)
        for step in self.passes:
            self.apply(step, module, compiling)
            self.after_pass(step.name, module)
        options = self.options
        if options.emit == "dot":
            out.write(format_dot(module))
        elif options.emit in ("llvm", "asm"):
            out.write(self.translate(module, compiling))
        else:
            if options.emit:
                lower(module, options.emit, compiling, self.after_pass)
            style = {"generic": options.print_generic, "locations": options.print_locations}
            write_module(module, out, elide=options.elide_constants, **style)
        for line in witness.report() if witness else ():
            print(printable(line), file=sys.stderr)
        self.lap("(print)")

    def apply(self, step: ModulePass, module: ModuleOp, compiling: Options) -> None:
        if not isinstance(step, OptimizerPass):
            step.apply(context(), module)
            return
        optimizer = step.optimizer(compiling.passes)
        optimizer.witness = compiling.witness
        session = optimizer.session()
        session.optimize(module)
        if not self.options.statistics:
            return
        print(f"{'hits':>6} {'seconds':>9}  {step.name}", file=sys.stderr)
        for tallies in session.passes, session.rules:
            for name, tally in tallies.items():
                if tally.hits:
                    print(f"{tally.hits:6} {tally.seconds:9.4f}  {name}", file=sys.stderr)

    def translate(self, module: ModuleOp, compiling: Options) -> str:
        from nnopt.runtime.jit import emit_assembly

        program = compile_module(module, compiling, self.after_pass)
        text = program.llvm_ir if self.options.emit == "llvm" else emit_assembly(program.llvm_ir, program.target)
        self.lap(f"(to {self.options.emit})")
        return text

    def process_text(self, text: str, file: str, first_line: int, out: IO[str]) -> list[Error]:
        """Processes one module's text, and gives the errors to report."""
        expected = read_expectations(text, file, first_line) if self.options.verify_diagnostics else []
        try:
            module = parse_module(text, file, first_line, stages.verify)
            self.process(nnopt.load(module, shapes=dict(self.options.shape)) if self.options.shape else module, out)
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
            errors += self.process_text(part, file, line, out)
            line += part.count("\n")
        return errors

    def print_timing(self) -> None:
        total = sum(self.seconds.values())
        print(f"{'seconds':>9} {'share':>6}  pass", file=sys.stderr)
        for name, seconds in [*self.seconds.items(), ("total", total)]:
            print(f"{seconds:9.4f} {seconds / total:6.1%}  {name}", file=sys.stderr)


def _is_text(model: Bundle) -> bool:
    """On standard input, what is plain text is MLIR unless it starts as a text form of ONNX does."""
    if (kind := kind_of(model)) is not ONNX or model.main.path is not None:
        return kind is MLIR_TEXT
    return not re.search(rb"[\0-\x08]", model.main.read(4096)) and model.text_form is None


def _keeps_the_model(job: Job, model: Bundle) -> bool:
    """Whether the output is all of the model, and in the format of the input."""
    options = job.options
    is_partial = options.elide_constants or options.shape or options.verify_diagnostics
    conversions = {phase.name for phase in PIPELINE if phase.gives.is_lowered}
    lowers = options.emit not in (None, "nn") or any(p.name in conversions for p in job.passes)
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


def _run(options: argparse.Namespace) -> int:
    extensions = Extensions(options.rules)
    if options.prove_rules is not None:
        from nnopt.tools.rules import prove_rules

        return prove_rules(options.prove_rules, extensions)
    if options.list_passes:
        _list_passes(extensions)
        return command.OK
    if options.list_rules:
        from nnopt.tools.rules import list_rules

        list_rules(extensions)
        return command.OK
    if options.print_patches:
        logging.basicConfig(format="%(message)s")
        logging.getLogger("nnopt.rewrite").setLevel(logging.DEBUG)
    job, model = Job(options, extensions), command.open_model(options.file)
    with sparing(_files_to_spare(job, model)), _output(options.output) as out:
        if errors := job.process_file(model, out):
            for error in errors[:-1]:
                command.print_error("nnopt-opt", error)
            raise errors[-1]  # leaves an existing output file as it was
    if options.timing:
        job.print_timing()
    return command.OK


def main(argv: Sequence[str] | None = None) -> int:
    return command.run_command(build_parser(), argv, _run)


if __name__ == "__main__":
    sys.exit(main())
