"""`--verify-diagnostics`: comments that say which error a test must give, as upstream MLIR spells them.

// expected-error {{text}}             on this line; or with @+2, @-1, @above, @below
// expected-error-re {{a {{.*}} b}}    with regular expressions inside
"""

import re
from dataclasses import dataclass

from nnopt.core.errors import Error
from nnopt.dialects.text.places import TextError

_MARK = re.compile(r"//.*?\bexpected-error\b")
_COMMENT = re.compile(r"expected-error(-re)?\s*(?:@([+-]\d+|above|below))?\s*\{\{(.*)\}\}\s*$")


@dataclass(frozen=True)
class Expectation:
    written: int
    """The line of the comment itself. `line` is where the error must be."""
    line: int
    text: str
    pattern: re.Pattern[str]

    def is_met_by(self, error: Error) -> bool:
        """The error of a pass has no line, so only its text counts."""
        if isinstance(error, TextError):
            return error.line == self.line and bool(self.pattern.search(error.message))
        return bool(self.pattern.search(str(error)))


def read_expectations(text: str, file: str, first_line: int) -> list[Expectation]:
    marked = {number: line for number, line in enumerate(text.split("\n"), first_line) if _MARK.search(line)}
    expectations = []
    for number, line in marked.items():
        if (comment := _COMMENT.search(line)) is None:
            raise TextError(file, number, 1, "write this comment as: expected-error @+1 {{text}}")
        is_regex, place, words = comment.groups()
        target = number
        if place in ("above", "below"):
            while target in marked:
                target += 1 if place == "below" else -1
        else:
            target += int(place or 0)
        parts = re.split(r"\{\{(.*?)\}\}", words) if is_regex else [words]
        try:
            pattern = re.compile("".join(f"(?:{part})" if i % 2 else re.escape(part) for i, part in enumerate(parts)))
        except re.error as error:
            raise TextError(file, number, 1, f"the regular expression is malformed: {error.msg}") from None
        expectations.append(Expectation(number, target, words, pattern))
    return expectations


def complaints(expectations: list[Expectation], error: Error | None, file: str) -> list[Error]:
    """What to report: the error if no comment expects it, and an error for each expectation that is not met."""
    unmet = [expected for expected in expectations if error is None or not expected.is_met_by(error)]
    missing = [TextError(file, e.written, 1, f'expected error "{e.text}" was not produced') for e in unmet]
    return [*([error] if error is not None and len(unmet) == len(expectations) else []), *missing]
