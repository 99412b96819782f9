"""`nnopt-opt`: read IR, run passes on it, and print it. These are its arguments; its work is in `job`."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from nnopt.core.errors import suggestion
from nnopt.core.settings import PRECISIONS
from nnopt.core.system.forks import import_whole
from nnopt.core.target import PRESETS
from nnopt.tools import command

STAGES = ("nn", "kernels", "linalg", "memref", "loops", "affine")
"""Those of the compiler's pipeline, spelt out so that `--help` and `--version` need not import it."""

_FLAG = re.compile(r"--?([A-Za-z][\w.-]*)(?:=(.*))?", re.DOTALL)
_WITHOUT_EFFECT = (
    "--mlir-disable-threading",
    "--mlir-print-ir-module-scope",
    "--mlir-print-local-scope",
    "--mlir-print-op-on-diagnostic",
    "--verify-each",
)
"""These flags of `mlir-opt` are taken, but ask for what is always so here, or for what has no counterpart."""

EXAMPLES = """
    nnopt-opt model.onnx --emit=nn --elide-constants
    nnopt-opt net.mlir --nn-declutter --cse --mlir-print-ir-after=cse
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
    help = "keep ops and attributes of other dialects, which no pass touches"
    parser.add_argument("--allow-unregistered-dialect", action="store_true", help=help)

    add = parser.add_argument_group("what to run").add_argument
    help = "passes with commas between, options in braces; each pass is also a flag, as in --cse or --NAME='OPTIONS'"
    add("-p", "--pass-pipeline", action="append", default=[], metavar="PASSES", help=help)
    add(
        "--emit",
        choices=(*STAGES, "llvm", "asm", "dot"),
        help="then run what nnopt.compile runs, up to this stage; dot runs nothing and prints the graph",
    )
    add("--target", choices=("host", *PRESETS), default="host", help="the CPU for --emit (default: host)")
    add("--threads", type=command.positive, default=1, metavar="N", help="the threads for --emit (default: 1)")
    add("--precision", choices=PRECISIONS, help="what products may round their operands to, for --emit")

    add = parser.add_argument_group("rules").add_argument
    help = "run a Python file of rules, passes, ops and importers; may be repeated"
    add("--rules", type=Path, action="append", default=[], metavar="FILE", help=help)
    add("--why-not", metavar="RULE", help="say where a rule nearly matched and what stopped it, on standard error")
    help = "check these rules, or those of --rules, or all ours, and exit"
    add("--prove-rules", nargs="*", metavar="RULE", help=help)

    add = parser.add_argument_group("what to print").add_argument
    for ours, upstream, help in (
        ("--elide-constants", [], "leave large weights out; the text cannot be read again"),
        ("--print-locations", ["--mlir-print-debuginfo"], "give each op's source nodes"),
        ("--print-generic", ["--mlir-print-op-generic"], "use MLIR's generic syntax"),
        ("--timing", ["--mlir-timing"], "print each pass's time, on standard error"),
        ("--print-patches", [], "print each rewrite as it is applied, on standard error"),
        ("--statistics", ["--mlir-pass-statistics"], "print each rule's hits and time in the pipeline, likewise"),
        ("--list-rules", [], "print each rule as an equation with its label, and exit"),
        ("--list-passes", [], "print the passes with their options, and exit"),
        ("--show-dialects", [], "print the dialects that can be read, and exit"),
        ("--dump-pass-pipeline", [], "print the passes to be run, on standard error"),
    ):
        add(ours, *upstream, action="store_true", help=help)
    help = "leave out the weights of more than N elements"
    add("--mlir-elide-elementsattrs-if-larger", dest="largest_shown", type=command.count, metavar="N", help=help)

    add = parser.add_argument_group("printing the IR between passes, on standard error").add_argument
    for moment, help in (
        ("before-all", "before each pass"),
        ("after-all", "after each pass"),
        ("after-change", "only after a pass that changed it"),
        ("after-failure", "after a pass that failed"),
    ):
        add(f"--print-{moment}", f"--mlir-print-ir-{moment}", action="store_true", help=help)
    for moment in "before", "after":
        flags, help = (f"--print-{moment}", f"--mlir-print-ir-{moment}"), f"{moment} these passes, with commas between"
        add(*flags, type=lambda names: names.split(","), action="extend", default=[], metavar="PASSES", help=help)

    add = parser.add_argument_group("for tests").add_argument
    add("--split-input-file", action="store_true", help=f"treat the parts between '{command.SEPARATOR}' lines as files")
    add("--verify-diagnostics", action="store_true", help="check errors against expected-error comments")
    add("--verify-roundtrip", action="store_true", help="check that the result's text reads back as the same IR")
    for flag in _WITHOUT_EFFECT:
        add(flag, action="store_true", help=argparse.SUPPRESS)
    return parser


def _in_plain_spelling(arguments: Sequence[str], parser: argparse.ArgumentParser) -> tuple[list[str], list[str]]:
    """Rewrites the arguments as `mlir-opt` takes them into what argparse does, and also gives the unknown flags.

    A long option may have one dash, and a switch the value true or false. Any other flag is taken for a pass, since
    the passes are not known before the compiler and the user's own files have been loaded.
    """
    plain: list[str] = []
    passes: list[str] = []
    for position, argument in enumerate(arguments):
        if argument == "--":
            return [*plain, *arguments[position:]], passes
        if (flag := _FLAG.fullmatch(argument)) is None:
            plain.append(argument)
            continue
        name, value = flag.groups()
        option = f"-{name}" if len(name) == 1 else f"--{name}"
        if (action := parser._option_string_actions.get(option)) is None:
            passes.append(name)
            plain.append(f"--pass-pipeline={name}{{{value}}}" if value else f"--pass-pipeline={name}")
        elif action.nargs == 0 and value in ("false", "0"):
            continue
        elif value is None or (action.nargs == 0 and value in ("true", "1")):
            plain.append(option)
        else:
            plain.append(f"{option}={value}")
    return plain, passes


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    arguments, passes = _in_plain_spelling(sys.argv[1:] if argv is None else argv, parser)
    # A misspelt option leaves its value over, but is itself the better thing to complain of.
    left_over = parser.parse_known_args(arguments)[1] if passes else []

    def run(options: argparse.Namespace) -> int:
        job = import_whole("nnopt.tools.job")
        extensions = job.Extensions(options.rules)
        for name in passes:
            if name not in extensions.pipeline_names:
                known = [*parser._option_string_actions, *(f"--{each}" for each in extensions.pipeline_names)]
                hint = suggestion(f"--{name}", known) or "; see --help and --list-passes"
                parser.exit(command.BAD_ARGUMENTS, f"nnopt-opt: error: unknown option or pass '--{name}'{hint}\n")
        if left_over:
            parser.error(f"unrecognized arguments: {' '.join(left_over)}")
        return job.run(options, extensions)

    return command.run_command(parser, [each for each in arguments if each not in left_over], run)


if __name__ == "__main__":
    sys.exit(main())
