"""Rules, which are named equations, and the few whole-graph analyses that stand beside them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from xdsl.ir import Block

from nnopt.core.errors import Error, ShapeError
from nnopt.core.settings import Settings
from nnopt.core.system.forks import cached_property
from nnopt.dialects import nn
from nnopt.rewrite.equations import spell, spell_families
from nnopt.rewrite.matching import Match, Matcher, matcher
from nnopt.rewrite.patch import Numerics, Patch
from nnopt.rewrite.patterns import ByName, variables_of
from nnopt.rewrite.trace import Trace

Guard: TypeAlias = Callable[..., object]
Body: TypeAlias = Callable[..., "nn.Operand | None"]
Algorithm: TypeAlias = Callable[..., Iterator[Patch]]

RESULT, TRACE = "result", "trace"
"""Guards and bodies may ask for the matched value, and for the session's `Trace`, under these names."""

RULE_NAMES: set[str] = set()
"""Of every rule defined so far, users' included: the names that `Settings.disabled_rules` may hold."""


class Rewrite:
    """Something that can be listed, counted, and switched off by name."""

    def __init__(self, function: Callable[..., Any], numerics: Numerics, setting: str | None) -> None:
        self.function, self.numerics, self.setting = function, numerics, setting
        self.name: str = function.__name__
        self.__module__ = function.__module__
        self.guards: list[ByName] = []
        RULE_NAMES.add(self.name)

    def is_enabled(self, settings: Settings) -> bool:
        return (
            self.name not in settings.disabled_rules
            and (self.setting is None or getattr(settings, self.setting))
            and (self.numerics is not Numerics.ASSUMES_FINITE or settings.fast_math)
        )

    @property
    def equation(self) -> str:
        raise NotImplementedError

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
        self, pattern: nn.Expr, body: Body, when: Sequence[Guard], numerics: Numerics, setting: str | None, shared: bool
    ) -> None:
        super().__init__(body, numerics, setting)
        self.pattern, self.body, self.guards, self.shared = pattern, ByName(body), list(map(ByName, when)), shared
        self.extras: dict[str, object] = {}
        available = {*variables_of(pattern), RESULT, TRACE}
        for function in (*self.guards, self.body):
            for name, parameter in function.parameters.items():
                if name not in available and parameter.default is parameter.empty:
                    raise Error(f"rule {self.name}: {function.name} takes '{name}', which the pattern does not bind")

    def given(self, **values: object) -> Rule:
        """A copy whose body and guards get these values in place of their parameters' defaults."""
        other = object.__new__(Rule)  # `copy` would take it by name, as pickle does
        vars(other).update(vars(self), extras=values)
        return other

    @cached_property
    def _matcher(self) -> Matcher:
        return matcher(self.pattern)

    def replacement(self, op: nn.Op, trace: Trace, *, shared: bool = False) -> nn.Expr | None:
        """For the first match at `op` that neither a guard nor the body declines.

        An analysis that has judged the other users of the inner values itself passes `shared`.
        """
        root = op.results[0]
        for match in self._matcher(root, Match({}, (), trace.settings)):
            if not (shared or self.shared or match.is_exclusive):
                continue
            bindings = {RESULT: nn.Value(root), TRACE: trace, **self.extras, **match.bindings}
            if refusing := next((guard for guard in self.guards if not guard(bindings)), None):
                trace.rules[self.name].refusals[refusing.name] += 1
            elif (new := self._built(bindings, op, trace)) is not None:
                return new if isinstance(new, nn.Expr) else nn.constant(new, nn.type_of(root).dtype)
        return None

    def _built(self, bindings: dict[str, object], op: nn.Op, trace: Trace) -> nn.Operand | None:
        """Two ops on open dimensions may each fit some sizes, and together none. That is no fault of the rule."""
        try:
            return self.body(bindings)
        except ShapeError:
            if all(nn.type_of(operand).is_static for operand in op.operands):
                raise
        trace.rules[self.name].refusals["a replacement that fits no sizes"] += 1
        return None

    @property
    def equation(self) -> str:
        return f"{spell(self.pattern)} -> {self._right_side()}{spell_families(self.pattern)}"

    def _right_side(self) -> str:
        """A body that computes nothing spells itself when it is given variables. Any other says it in its docstring."""
        if text := inspect.getdoc(self.function):
            return text.splitlines()[0]
        try:
            return spell(self.body(variables_of(self.pattern)))
        except Exception:
            return f"{self.name}({', '.join(self.body.parameters)})"


class Analysis(Rewrite):
    """An algorithm that looks at a whole block and offers patches. Its docstring starts with its equation."""

    @property
    def equation(self) -> str:
        return (inspect.getdoc(self.function) or self.name).splitlines()[0]

    def offer(self, block: Block, trace: Trace) -> Iterator[Patch]:
        wants_trace = "trace" in inspect.signature(self.function).parameters
        for patch in self.function(block, trace) if wants_trace else self.function(block):
            patch.rule, patch.numerics = self.name, self.numerics
            yield patch


def rule(
    pattern: nn.Expr,
    *,
    when: Guard | Sequence[Guard] = (),
    numerics: Numerics = Numerics.EXACT,
    setting: str | None = None,
    shared: bool = False,
) -> Callable[[Body], Rule]:
    """Make a rule of a function that builds the replacement for `pattern`, or gives None to decline.

    The function and the guards in `when` take the pattern's variables by name. `setting` names a field of `Settings`
    that must be true. With `shared`, the rule also fires where the pattern's inner values have other users.
    """
    return lambda body: Rule(pattern, body, [when] if callable(when) else when, numerics, setting, shared)


def analysis(*, numerics: Numerics = Numerics.EXACT, setting: str | None = None) -> Callable[[Algorithm], Analysis]:
    """Name a generator of patches for a block. Each patch is applied, or skipped, before the generator resumes.

    It may take `trace` as a second argument, for the settings and to use rules for its local steps.
    """
    return lambda algorithm: Analysis(algorithm, numerics, setting)
