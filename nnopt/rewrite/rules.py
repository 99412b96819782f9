"""Rules, which are named equations, and the few whole-graph analyses that stand beside them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

from xdsl.ir import Block

from nnopt.core.errors import Error, ShapeError, suggestion
from nnopt.core.settings import LOSSY_SETTINGS, Settings
from nnopt.core.system.forks import cached_property
from nnopt.dialects import nn
from nnopt.rewrite.agenda import DEEPEST_PATTERN
from nnopt.rewrite.equations import derived_right_side, spell, spell_families
from nnopt.rewrite.matching import Match, Matcher, Matches, matcher
from nnopt.rewrite.patch import Numerics, Patch
from nnopt.rewrite.patterns import ByName, depth_of, variables_of
from nnopt.rewrite.trace import Trace

Guard: TypeAlias = Callable[..., object]
Body: TypeAlias = Callable[..., "nn.Operand | None"]
Algorithm: TypeAlias = Callable[..., Iterator[Patch]]
F = TypeVar("F", bound=Callable[..., Any])

RESULT, TRACE = "result", "trace"
"""Guards and bodies may ask for the matched value, and for the session's `Trace`, under these names."""

RULE_NAMES: set[str] = set()
"""The names of all rules defined so far, users' included, which `Settings.disabled_rules` may hold."""


class Example(NamedTuple):
    """A graph on which a rewrite fires, as `nnopt.build` takes it."""

    function: Callable[..., Any]
    inputs: Mapping[str, Any]


class Refusal(NamedTuple):
    """Why a rule gave nothing."""

    reason: str
    is_lasting: bool = False
    """Whether the answer stays the same for as long as the matched ops do."""


_NO_MATCH_FIRES, _NO_MATCH_FIRES_YET = Refusal("no match fires", is_lasting=True), Refusal("no match fires yet")


class Rewrite:
    """Something that can be listed, counted, and switched off by name."""

    def __init__(
        self, function: Callable[..., Any], numerics: Numerics, setting: str | None, joins: str | None
    ) -> None:
        self.function, self.numerics, self.setting, self.joins = function, numerics, setting, joins
        self.name: str = function.__name__
        self.__module__ = function.__module__
        self.guards: list[ByName] = []
        self.examples: list[Example] = []
        self.extras: dict[str, object] = {}
        known = [field.name for field in fields(Settings)]
        known += [f"{name}={value}" for name, values in LOSSY_SETTINGS.items() for value in values]
        if setting is not None and setting not in known:
            raise Error(f"rule {self.name}: there is no setting '{setting}'{suggestion(setting, known)}")
        RULE_NAMES.add(self.name)

    def why_disabled(self, settings: Settings) -> str | None:
        if self.name in settings.disabled_rules:
            return "the setting disabled_rules names it"
        if self.setting is not None and not settings.has(self.setting):
            return f"the setting {self.setting} is off"
        if self.numerics is Numerics.ASSUMES_FINITE and not settings.fast_math:
            return "it assumes finite values, and the setting fast_math is off"
        return None

    def is_enabled(self, settings: Settings) -> bool:
        return self.why_disabled(settings) is None

    def example(self, **inputs: Any) -> Callable[[F], F]:
        """Decorates a graph on which it fires, for a rewrite that the prover's own small graphs do not reach."""

        def add(function: F) -> F:
            self.examples.append(Example(function, inputs))
            return function

        return add

    def given(self, **values: object) -> Self:
        """A copy whose functions get these values in place of their parameters' defaults."""
        return self.changed(extras=values)

    def changed(self, **attributes: object) -> Self:
        other = object.__new__(type(self))  # `copy` would take it by name, as pickle does
        vars(other).update(vars(self), **attributes)
        return other

    @property
    def conditions(self) -> list[str]:
        """The names of the setting and the guards that must hold."""
        return [*([self.setting] if self.setting else []), *(guard.name for guard in self.guards)]

    def __reduce__(self) -> str:
        """It pickles by name, as its function would."""
        return self.function.__qualname__

    def __repr__(self) -> str:
        return f"<rule {self.name}>"


class Rule(Rewrite):
    """An equation, read from left to right.

    The left side is a `pattern`: an expression with variables, which is data. Matching it at an op binds the variables.
    The `guards` then say whether the rule is right and worthwhile there, and the `body` builds the right side; both
    take the variables by name. A rule changes nothing itself. It gives an expression, which its pass offers to the
    driver as a patch. Unless it is `shared`, it fires only where the pattern's inner values have no other users and so
    will go.
    """

    def __init__(
        self,
        pattern: nn.Expr,
        body: Body,
        when: Sequence[Guard],
        numerics: Numerics,
        setting: str | None,
        shared: bool,
        joins: str | None,
    ) -> None:
        super().__init__(body, numerics, setting, joins)
        if not isinstance(pattern, nn.Expr):
            raise Error(f"rule {self.name}: its pattern must be an expression, not {type(pattern).__name__}")
        self.pattern, self.body, self.guards, self.shared = pattern, ByName(body), list(map(ByName, when)), shared
        available = {*variables_of(pattern), RESULT, TRACE}
        for function in (*self.guards, self.body):
            for name, parameter in function.parameters.items():
                if name not in available and parameter.default is parameter.empty:
                    raise Error(f"rule {self.name}: {function.name} takes '{name}', which the pattern does not bind")

    def also_when(self, guard: Guard) -> Rule:
        """A copy with one more guard."""
        return self.changed(guards=[*self.guards, ByName(guard)])

    @cached_property
    def _matcher(self) -> Matcher:
        return matcher(self.pattern)

    @cached_property
    def _is_shallow(self) -> bool:
        return depth_of(self.pattern) <= DEEPEST_PATTERN

    def matches(self, op: nn.Op, settings: Settings) -> Matches:
        return self._matcher(op.results[0], Match({}, (), settings))

    def replacement(self, op: nn.Op, trace: Trace, *, shared: bool = False) -> nn.Expr | None:
        """The right side for the first match at `op` that neither a guard nor the body declines.

        An analysis that has judged the other users of the inner values itself passes `shared`.
        """
        new = self.verdict(op, trace, shared=shared)
        return new if isinstance(new, nn.Expr) else None

    def verdict(self, op: nn.Op, trace: Trace, *, shared: bool = False) -> nn.Expr | Refusal:
        """As `replacement`, but where there is none it tells whether that lasts until an op nearby changes."""
        is_lasting = self._is_shallow
        for match in self.matches(op, trace.settings):
            if not (shared or self.shared or match.shared_op is None):
                is_lasting = False
            elif isinstance(new := self.judge(match, op, trace), nn.Expr):
                return new
            elif not new.is_lasting:
                is_lasting = False
        return _NO_MATCH_FIRES if is_lasting else _NO_MATCH_FIRES_YET

    def arguments(self, match: Match, op: nn.Op, trace: Trace) -> dict[str, Any]:
        return {RESULT: nn.Value(op.results[0]), TRACE: trace, **self.extras, **match.bindings}

    def judge(self, match: Match, op: nn.Op, trace: Trace) -> nn.Expr | Refusal:
        """Asks the guards and the body about one match."""
        arguments = self.arguments(match, op, trace)
        for guard in self.guards:
            if not guard(arguments):
                trace.rules[self.name].refusals[guard.name] += 1
                return Refusal(f"the guard {guard.name} said no", guard.is_local)
        try:
            new = self.body(arguments)
        except ShapeError:  # two ops on open dimensions may each fit some sizes, and together none
            if not _has_open_sizes(match):
                raise
            trace.rules[self.name].refusals["a replacement that fits no sizes"] += 1
            return Refusal("its replacement fits no sizes")
        if new is None:
            return Refusal("its body declined", self.body.is_local)
        return new if isinstance(new, nn.Expr) else nn.constant(new, nn.type_of(op.results[0]).dtype)

    @cached_property
    def right_side(self) -> str | None:
        """The right side as text, or None for a body that computes, of which only an example can be shown."""
        return derived_right_side(self.pattern, self.body)

    @property
    def equation(self) -> str:
        return f"{spell(self.pattern)} -> {self.right_side or '...'}{spell_families(self.pattern)}"


class Analysis(Rewrite):
    """An algorithm that looks at a whole block and offers patches. Its docstring starts with what it does."""

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or self.name).splitlines()[0]

    @cached_property
    def _wants_trace(self) -> bool:
        return TRACE in inspect.signature(self.function).parameters

    def offer(self, block: Block, trace: Trace) -> Iterator[Patch]:
        for patch in self.function(block, *([trace] if self._wants_trace else []), **self.extras):
            patch.rule, patch.numerics = self.name, self.numerics
            yield patch


def rule(
    pattern: nn.Expr,
    *,
    when: Guard | Sequence[Guard] = (),
    numerics: Numerics = Numerics.EXACT,
    setting: str | None = None,
    shared: bool = False,
    joins: str | None = None,
) -> Callable[[Body], Rule]:
    """Make a rule of a function that builds the replacement for `pattern`, or gives None to decline.

    The function and the guards in `when` take the pattern's variables by name. `setting` names a field of `Settings`
    that must be true, or one value of it, as "precision=int8" does. With `shared`, the rule also fires where the
    pattern's inner values have other users. `joins` names a pass, inside which alone the rule then runs.
    """
    return lambda body: Rule(pattern, body, [when] if callable(when) else when, numerics, setting, shared, joins)


def analysis(*, numerics: Numerics = Numerics.EXACT, setting: str | None = None) -> Callable[[Algorithm], Analysis]:
    """Name a generator of patches for a block. Each patch is applied, or skipped, before the generator resumes.

    It may take `trace` as a second argument, for the settings and to use rules for its local steps.
    """
    return lambda algorithm: Analysis(algorithm, numerics, setting, None)


def _has_open_sizes(match: Match) -> bool:
    ops = [op for op in match.ops if isinstance(op, nn.Op)]
    return any(nn.symbols_used_by(op) or not all(nn.type_of(x).is_static for x in op.operands) for op in ops)
