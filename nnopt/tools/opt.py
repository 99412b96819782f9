"""`nnopt-opt`: read IR, run passes on it, and print it. These are its arguments; its work is in `job`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from nnopt.core.settings import PRECISIONS
from nnopt.core.system.forks import import_whole
from nnopt.core.target import PRESETS
from nnopt.tools import command

STAGES = ("nn", "kernels", "linalg", "memref", "loops", "affine")
"""Those of the compiler's pipeline, spelt out so that `--help` and `--version` need not import it."""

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
    add("--split-input-file", action="store_true", help=f"treat the parts between '{command.SEPARATOR}' lines as files")
    add("--verify-diagnostics", action="store_true", help="check errors against expected-error comments")
    return parser


def _run(options: argparse.Namespace) -> int:
    return import_whole("nnopt.tools.job").run(options)


def main(argv: Sequence[str] | None = None) -> int:
    return command.run_command(build_parser(), argv, _run)


if __name__ == "__main__":
    sys.exit(main())
