"""Why a rule did not fire: for each place where it nearly matched, what stopped it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from nnopt.core.errors import printable
from nnopt.core.settings import Settings
from nnopt.dialects import nn
from nnopt.dialects.text.places import Origins, Place
from nnopt.rewrite import patterns
from nnopt.rewrite.driver import Witness
from nnopt.rewrite.equations import spell
from nnopt.rewrite.matching import Match, Matcher, Matches, matcher
from nnopt.rewrite.passes import Pass
from nnopt.rewrite.patch import Patch
from nnopt.rewrite.rules import Refusal, Rewrite, Rule
from nnopt.rewrite.trace import Step, Trace

LARGEST_SHOWN = 4
"""A constant with more elements is shown by its type."""
FURTHEST_ROOT = 8
"""A patch is taken to disturb the matches whose roots are at most this many ops after it."""


class _Miss(NamedTuple):
    progress: float
    """How many ops the pattern had matched."""
    value: SSAValue
    text: str


class _Mismatches:
    """Matches a pattern, and remembers the failure that came furthest, which is the one that its author means."""

    def __init__(self, pattern: nn.Expr) -> None:
        self._match = matcher(pattern, self._watched)
        self._furthest: _Miss | None = None

    def furthest(self, op: nn.Op, settings: Settings) -> str | None:
        """Describes the failure that came furthest at this op, or gives None if not even the pattern's root fits."""
        self._furthest = None
        self._match(op.results[0], Match({}, (), settings))
        miss: _Miss | None = self._furthest
        return miss.text if miss is not None and miss.progress else None

    def _watched(self, pattern: nn.Expr, plain: Matcher) -> Matcher:
        def match(value: SSAValue, so_far: Match) -> Matches:
            if found := plain(value, so_far):
                return found
            miss, best = _miss(pattern, value, so_far), self._furthest
            is_choice = isinstance(pattern, patterns.Either | patterns.ViewApply)
            if best is None or miss.progress > best.progress or (is_choice and miss[:2] == best[:2]):
                self._furthest = miss
            return ()

        return match


def _miss(pattern: nn.Expr, value: SSAValue, so_far: Match) -> _Miss:
    progress, operator, part = len(so_far.ops), nn.operator_of(value), f"`{spell(pattern)}`"
    match pattern:
        case nn.Var() if isinstance(bound := so_far.bindings.get(pattern.name), nn.Value):
            return _Miss(progress, value, f"the pattern's {part} is both {_shown(bound.value)} and {_shown(value)}")
        case nn.Apply() if operator is not None and operator.name == pattern.operator.name != nn.Constant.name:
            for name, wanted in pattern.operator.parameters.items():
                wanted = so_far.bindings.get(wanted.name, wanted) if isinstance(wanted, nn.Var) else wanted
                if not isinstance(wanted, nn.Var) and (actual := getattr(operator, name)) != wanted:
                    need = f"the pattern's {part} needs {name} = {_plain(wanted)}"
                    return _Miss(progress + 0.5, value, f"{need}, but {_shown(value)} has {_plain(actual)}")
        case patterns.ViewApply(view, subject, _):
            for case in view.cases:
                for own in matcher(case.pattern)(value, Match({}, so_far.ops, so_far.settings)):
                    inner = own.bindings[view.subject.name].value
                    if whole := matcher(subject)(inner, Match(so_far.bindings, own.ops, so_far.settings)):
                        is_off = case.setting is not None and not so_far.settings.has(case.setting)
                        cause = f"the setting {case.setting} is off" if is_off else "its constants do not suit the view"
                        return _Miss(len(whole[0].ops) + 0.5, value, f"{_shown(value)} is no {part}: {cause}")
    return _Miss(progress, value, f"the pattern's {part} does not match {_shown(value)}")


def _plain(parameter: object) -> object:
    return list(parameter) if isinstance(parameter, tuple) else parameter


def _shown(value: SSAValue) -> str:
    if (array := nn.constant_of(value)) is not None:
        numbers = ", ".join(map(str, array.flat)) if 0 < array.size <= LARGEST_SHOWN else "of"
        return f"the constant {numbers}" if array.ndim == 0 else f"the constant {numbers} {nn.type_of(value)}"
    if isinstance(value.owner, Operation):
        return _place(value.owner)
    return f"the input %{value.name_hint}" if value.name_hint else "an input"


def _place(op: Operation) -> str:
    names = nn.source_nodes_of(op)
    return f"{op.name} at {', '.join(names)}" if names else op.name


class _Where(NamedTuple):
    op: str
    in_text: Place | None


class _Finding(NamedTuple):
    place: _Where
    reason: str
    is_final: bool
    """Whether the match is gone, so that no later finding at the same place may replace this one."""


class WhyNot(Witness):
    """Watches drivers at work, and then reports on one rule."""

    def __init__(self, rule: Rewrite, origins: Origins | None = None) -> None:
        """With the `origins` of a module that was read from text, each finding has a file and a line."""
        self.rule, self._origins = rule, origins
        self._mismatches = _Mismatches(rule.pattern) if isinstance(rule, Rule) else None
        self._settings: Settings | None = None
        """The settings of the last driver that held the rule."""
        self._is_held = False
        self._findings: dict[object, _Finding] = {}
        self._ready: list[tuple[nn.Op, object, _Where, Step]] = []
        """Where the rule could have fired before the last patch."""
        self._hits = 0

    def look(self, block: Block, passes: Sequence[Pass], trace: Trace) -> None:
        held = [rule for one in passes for rule in one.rules if rule.name == self.rule.name]
        self._settle()
        if trace.round == 0:
            self._is_held = bool(held)
        if held:
            self.rule, self._settings = held[0], trace.settings
            for op in nn.ops_of(block):
                if isinstance(verdict := self._try(op), Refusal):
                    self._note(_key(op), _Finding(self._where(op), verdict.reason, False))

    def before(self, step: Step, patch: Patch) -> None:
        self._settle()
        replaced = [old.owner for old in patch.replacements if isinstance(old.owner, nn.Op)]
        if step.rule == self.rule.name:
            self._hits += 1
            for op in replaced:
                self._findings.pop(_key(op), None)
        elif self._is_held:
            ready = (op for op in _and_users(replaced) if isinstance(self._try(op), nn.Expr))
            self._ready = [(op, _key(op), self._where(op), step) for op in ready]

    def skipped(self, patch: Patch, reason: str) -> None:
        op = next(iter(patch.replacements)).owner
        if patch.rule == self.rule.name and isinstance(op, nn.Op):
            self._note(_key(op), _Finding(self._where(op), f"the driver skipped its patch, as {reason}", True))

    def report(self) -> Iterator[str]:
        self._settle()
        name = self.rule.name
        for (op, in_text), reason, _ in self._findings.values():
            finding = printable(f"{name} did not fire on {op}: {reason}")
            yield finding if in_text is None else in_text.saying("remark", finding)
        if self._settings is None:
            yield f"{name} is in none of the passes that ran"
        elif self._hits:
            yield f"{name} fired {'once' if self._hits == 1 else f'{self._hits} times'}"
        elif not self._findings:
            yield f"{name} did not fire: {self.rule.why_disabled(self._settings) or 'nothing came near to matching it'}"

    def _where(self, op: nn.Op) -> _Where:
        return _Where(_place(op), None if self._origins is None else self._origins.place_of(op))

    def _note(self, key: object, finding: _Finding) -> None:
        if key not in self._findings or not self._findings[key].is_final:
            self._findings[key] = finding

    def _settle(self) -> None:
        """Notes each place where the rule could have fired before the last patch, and now cannot."""
        for op, key, place, step in self._ready:
            if op.parent is None or not isinstance(self._try(op), nn.Expr):
                reason = f"the rule {step.rule} came first, in patch {step.number} of {step.pass_name}"
                self._note(key, _Finding(place, reason, True))
        self._ready = []

    def _try(self, op: nn.Op) -> nn.Expr | Refusal | None:
        """What the rule would give at the op, or why it would not, or None where it does not come near to matching.

        Guards get a trace of their own, since they may spend from its allowance.
        """
        rule, settings = self.rule, self._settings
        if not isinstance(rule, Rule) or self._mismatches is None or settings is None:
            return None
        verdicts: list[Refusal] = []
        for match in rule.matches(op, settings):
            if reason := rule.why_disabled(settings):
                return Refusal(reason)
            if not rule.shared and (shared := match.shared_op) is not None:
                verdicts.append(Refusal(f"{_place(shared)} is shared with other users, and the rule lacks shared=True"))
            elif isinstance(verdict := rule.judge(match, op, Trace(settings)), nn.Expr):
                return verdict
            else:
                verdicts.append(verdict)
        if verdicts:
            return verdicts[0]
        return Refusal(text) if (text := self._mismatches.furthest(op, settings)) else None


def _key(op: nn.Op) -> object:
    """Identifies an op's place in a way that outlasts the op: by the source node of the value that it gives."""
    return (op.parent, *nn.source_nodes_of(op)[-1:]) if nn.source_nodes_of(op) else op


def _and_users(ops: list[nn.Op]) -> list[nn.Op]:
    found, last = dict.fromkeys(ops), ops
    for _ in range(FURTHEST_ROOT):
        users = (use.operation for op in last for result in op.results for use in result.uses)
        last = list(dict.fromkeys(user for user in users if isinstance(user, nn.Op) and user not in found))
        found |= dict.fromkeys(last)
    return list(found)
