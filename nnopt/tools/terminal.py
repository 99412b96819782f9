"""What `nnopt` prints: tables or JSON on standard output."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict, is_dataclass
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from nnopt.core.errors import printable

_UNLIMITED = 100_000
_TIME_UNITS = ((1, "s"), (1e-3, "ms"), (1e-6, "us"))


def _console() -> Console:
    """In a pipe, nothing is wrapped or cut."""
    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _UNLIMITED)


def say(text: str = "", style: str = "") -> None:
    _console().print(printable(text), style=style, soft_wrap=True)


def print_table(headers: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Prints a table. A header that starts with > marks a column of numbers, and one with ~ a column that may wrap."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        justify: Any = "right" if header.startswith(">") else "left"
        table.add_column(header.lstrip(">~"), justify=justify, no_wrap=not header.startswith("~"), overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else printable(str(cell)) for cell in row))
    with (console := _console()).capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_json(data: object) -> None:
    print(format_json(data))


def format_json(data: object) -> str:
    """Formats records and containers as JSON. That has no infinity or NaN, so they become null."""

    def plain(value: Any) -> Any:
        if is_dataclass(value) and not isinstance(value, type):
            return plain(asdict(value))
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(plain(data), indent=2, default=str)


def duration(seconds: float) -> str:
    value, unit = next((seconds / size, unit) for size, unit in _TIME_UNITS if seconds >= size or unit == "us")
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def size(nbytes: int) -> str:
    for power, unit in (30, "GiB"), (20, "MiB"), (10, "KiB"):
        if nbytes >> power:
            return f"{nbytes / 2**power:.1f} {unit}"
    return f"{nbytes} B"
