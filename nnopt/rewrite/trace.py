"""The record of a session: its patches in order, and what each rule cost."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from nnopt.core.errors import Error
from nnopt.core.settings import Settings
from nnopt.dialects import nn
from nnopt.rewrite.agenda import Agenda


class RewriteError(Error):
    """A rule or a pass misbehaved. The message names the round, the pass, the rule and the source nodes."""


@dataclass(frozen=True)
class Step:
    """One patch. They are numbered from 1, so `stopping_at(number)` gives the graph just after this one."""

    number: int
    round: int
    pass_name: str
    rule: str
    sources: tuple[str, ...]

    def __str__(self) -> str:
        rule = f", rule {self.rule}" if self.rule else ""
        place = f", at {', '.join(self.sources)}" if self.sources else ""
        return f"round {self.round}, pass {self.pass_name}{rule}{place}"


@dataclass
class Tally:
    hits: int = 0
    seconds: float = 0.0
    refusals: Counter[str] = field(default_factory=Counter)
    """For each of a rule's guards, how often it said no, and how often a sensitive value held the rule back."""


@dataclass
class Trace:
    """What a pass may see of the session that runs it."""

    settings: Settings = field(default_factory=Settings)
    steps: list[Step] = field(default_factory=list)
    passes: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    rules: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    allowance: nn.Allowance = field(default_factory=nn.Allowance)
    """How much work the rules may still spend on computing with constants."""
    agenda: Agenda | None = None
    """What is left to try in the function that a driver is at work on."""
    round: int = 0
    pass_name: str = ""

    def next_step(self, rule: str, sources: tuple[str, ...]) -> Step:
        return Step(len(self.steps) + 1, self.round, self.pass_name, rule, sources)

    def error(self, message: object, rule: str = "", sources: tuple[str, ...] = ()) -> RewriteError:
        return RewriteError(f"{self.next_step(rule, sources)}: {message}")
