"""What both commands share: the options they have in common, and how they end."""

import argparse
import atexit
import gc
import io
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import Field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import nnopt
from nnopt.core.errors import Error
from nnopt.core.system.calls import is_closed_pipe

if TYPE_CHECKING:
    from nnopt.onnx.format.bundle import Bundle

STANDARD_INPUT = Path("-")
SEPARATOR = "// -----"
"""The line between the parts of a file of tests."""
OK, FAILED, BAD_ARGUMENTS, MISMATCH, INTERRUPTED, CLOSED_PIPE = 0, 1, 2, 3, 130, 141


def new_parser(name: str, description: str, examples: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(name, **help_of(description, examples))
    parser.add_argument("--version", action="version", version=f"{name} {nnopt.__version__}")
    return parser


def help_of(description: str, examples: str) -> dict[str, Any]:
    """The keyword arguments of a parser. Abbreviated flags are off, since a later flag could make them ambiguous."""
    return {
        "description": description,
        "epilog": "examples:\n" + "\n".join(f"  {line.strip()}" for line in examples.strip().splitlines()),
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,
    }


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, got '{text}'")
    return int(text)


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, 0 or more, got '{text}'")
    return int(text)


def named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    """Reads `x=1x3x224x224`, or a name with a shape as Python prints it. The name may hold any character."""
    name, _, sizes = text.rpartition("=")
    sizes = sizes.strip()
    bare = sizes[1:-1] if sizes[:1] + sizes[-1:] in ("[]", "()") else sizes
    if not name or not re.fullmatch(r" *([0-9]+ *([x,] *[0-9]+ *)*(, *)?)?", bare):
        raise argparse.ArgumentTypeError(f"expected a name and sizes, as in x=1x3x224x224, got '{text}'")
    return name, tuple(map(int, re.findall("[0-9]+", sizes)))


def open_model(path: Path) -> "Bundle":
    """Opens a model's file, or reads standard input for `-`."""
    from nnopt.onnx.format.bundle import Bundle
    from nnopt.sources.checkpoints import as_bundle

    return Bundle.of(sys.stdin.buffer.read()) if path == STANDARD_INPUT else as_bundle(path) or Bundle.at(path)


def files_of(model: "Bundle") -> list[Path]:
    """The files that a model is read from, its own first. Standard input counts, since it may come from a file."""
    return [file.path or Path("/dev/stdin") for file in model.files]


def add_shape_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--shape",
        type=named_shape,
        action="append",
        default=[],
        metavar="NAME=SIZES",
        help="pin an input's shape, as in x=1x3x224x224; may be repeated",
    )


def flag_of(setting: Field[bool]) -> str:
    """The flag that changes a setting from its default."""
    return f"--{'no-' if setting.default else ''}{setting.name.replace('_', '-')}"


def print_error(program: str, error: Error) -> None:
    """Prints an error. One that has a file and a line starts with them, so that editors can jump there."""
    print(error if hasattr(error, "line") else f"{program}: error: {error}", file=sys.stderr)


def run_command(
    parser: argparse.ArgumentParser, argv: Sequence[str] | None, action: Callable[[argparse.Namespace], int]
) -> int:
    """Parses the arguments, runs the action and gives the exit code. No mistake of a user's ends in a traceback."""
    atexit.register(gc.freeze)  # or Python would search all of the IR and the modules for cycles as it exits
    if sys.stdout is None:
        print_error(parser.prog, Error("standard output is closed"))
        return FAILED
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda text, *_, **__: print(f"{parser.prog}: warning: {text}", file=sys.stderr)
                return action(parser.parse_args(argv))
        finally:
            sys.stdout.flush()
    except Error as error:
        print_error(parser.prog, error)
        return FAILED
    except MemoryError:
        print_error(parser.prog, Error("out of memory"))
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        if is_closed_pipe(error):
            return CLOSED_PIPE
        print_error(parser.prog, Error(f"{error.filename or 'cannot write to standard output'}: {error.strerror}"))
        return FAILED
