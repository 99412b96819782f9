"""The pattern language: what a rule's left side may hold besides the ordinary `nn` expressions.

Patterns are inert data. `matching` gives them their meaning, and `equations` their spelling.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from nnopt.dialects import nn

F = TypeVar("F", bound=Callable[..., Any])

WILDCARD = "_"
"""A variable of this name matches anything and remembers nothing."""


class Variable(nn.Var):
    """Stands for an operand or a parameter; `*x` stands for a run of operands. A name used twice means one thing."""

    def __iter__(self) -> Iterator[Each]:
        yield Each(self)


@dataclass(eq=False)
class Family:
    """A variable that stands for an operator. Calling it gives a pattern, as calling the operator gives an op."""

    name: str
    members: tuple[nn.Function | type[nn.Operator], ...]

    def __post_init__(self) -> None:
        self._classes = tuple(one for one in self.members if isinstance(one, type))
        self._functions = tuple(one for one in self.members if not isinstance(one, type))

    def __call__(self, *operands: nn.Operand) -> nn.Expr:
        return FamilyApply(self, tuple(x if isinstance(x, nn.Expr) else nn.constant(x) for x in operands))

    def __contains__(self, operator: nn.Operator) -> bool:
        return isinstance(operator, self._classes) or operator in self._functions


@dataclass(eq=False)
class FamilyApply(nn.Expr):
    family: Family
    operands: tuple[nn.Expr, ...]


@dataclass(eq=False)
class Each(nn.Expr):
    pattern: nn.Expr


@dataclass(eq=False)
class Either(nn.Expr):
    options: tuple[nn.Expr, ...]


@dataclass(eq=False)
class Shorthand(Either):
    name: str
    arguments: tuple[Any, ...]


@dataclass(eq=False)
class Named(nn.Expr):
    variable: nn.Var
    pattern: nn.Expr


@dataclass(eq=False)
class OtherThan(nn.Expr):
    pattern: nn.Expr


@dataclass(eq=False)
class Scalar(nn.Expr):
    variable: nn.Var


@dataclass(eq=False)
class Near(nn.Expr):
    value: float
    tolerance: float


@dataclass(eq=False)
class Known(nn.Expr):
    variable: nn.Var


class ByName:
    """A function that is given those of a match's variables that it names. Defaults stand in for unmatched ones."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name: str = function.__name__
        self.parameters = inspect.signature(function).parameters
        self._names = tuple(self.parameters)
        annotations = [parameter.annotation for parameter in self.parameters.values()]
        self.is_local = not any(
            each is inspect.Parameter.empty or re.search(r"\b(Value|Trace|Any)\b", str(each)) for each in annotations
        )
        """Whether its annotations show that it sees only the match. An `nn.Value` leads on to the rest of the graph."""

    def __call__(self, bindings: Mapping[str, Any]) -> Any:
        return self.function(**{name: bindings[name] for name in self._names if name in bindings})


@dataclass(eq=False)
class Case:
    pattern: nn.Expr
    read: ByName
    setting: str | None


@dataclass(eq=False)
class View:
    """Several spellings of one idea, under one name.

    Each case is a pattern around `subject`, with a function that reads its constants into a record, or gives None
    to refuse. `view(p, r)` matches any case whose subject matches `p`, and binds the record to `r`.
    """

    name: str
    subject: nn.Var
    cases: list[Case] = field(default_factory=list)

    def case(self, pattern: nn.Expr, *, setting: str | None = None) -> Callable[[F], F]:
        def add(read: F) -> F:
            self.cases.append(Case(pattern, ByName(read), setting))
            return read

        return add

    def __call__(self, subject: nn.Expr, record: nn.Var) -> nn.Expr:
        return ViewApply(self, subject, record)


@dataclass(eq=False)
class ViewApply(nn.Expr):
    view: View
    subject: nn.Expr
    record: nn.Var


def variables(names: str) -> tuple[Any, ...]:
    """One variable for each word. They are untyped, so that they may stand wherever an operand or a parameter does."""
    return tuple(map(Variable, names.split()))


def one_of(name: str, *members: nn.Function | type[nn.Operator]) -> Family:
    """A variable for any of these functions, or any operator of these classes. Its operands match in order only."""
    return Family(name, members)


def each(pattern: nn.Expr) -> nn.Expr:
    """A run of operands that all match. The variables inside are bound to lists."""
    return Each(pattern)


def either(*options: nn.Operand) -> nn.Expr:
    """Any of these, the first for choice."""
    return Either(tuple(x if isinstance(x, nn.Expr) else nn.constant(x) for x in options))


def shorthand(build: Callable[..., nn.Expr]) -> Callable[..., nn.Expr]:
    """Decorates a function that builds part of a pattern, so that equations show its name instead of that part."""
    return lambda *arguments: Shorthand((build(*arguments),), build.__name__, arguments)


def named(variable: nn.Var, pattern: nn.Expr) -> nn.Expr:
    """Match `pattern`, and bind the value that it matched."""
    return Named(variable, pattern)


def other_than(pattern: nn.Expr) -> nn.Expr:
    """Any value that `pattern` does not match."""
    return OtherThan(pattern)


def scalar(variable: nn.Var) -> nn.Expr:
    """A constant that holds one number throughout and widens no shape. The variable is bound to that number."""
    return Scalar(variable)


def near(value: float, tolerance: float = 1e-6) -> nn.Expr:
    """Like a plain number, but within a relative tolerance, or the rounding of the dtype if that is more.

    The tolerance is that for float32. A float64 may be off by as many of its own roundings.
    """
    return Near(value, tolerance)


def known(variable: nn.Var) -> nn.Expr:
    """A constant, or a constant broadcast to a fixed shape. The variable is bound to a view of the array."""
    return Known(variable)


def children(pattern: nn.Expr) -> tuple[nn.Expr, ...]:
    match pattern:
        case Either(options):
            return options
        case Each(inner) | Named(_, inner) | ViewApply(_, inner, _):
            return (inner,)
    return pattern.operands


def depth_of(pattern: nn.Expr) -> int:
    """The most ops in a row whose operands a match may read."""
    match pattern:
        case Known():
            return 1
        case OtherThan(inner):
            return depth_of(inner)
        case ViewApply(view, subject, _):
            return max((depth_of(case.pattern) for case in view.cases), default=0) + depth_of(subject)
    below = max(map(depth_of, children(pattern)), default=0)
    return below + 1 if pattern.operands else below


def variables_of(pattern: nn.Expr) -> dict[str, Any]:
    """The variables that a match can bind, by name."""
    own: list[Any] = []
    match pattern:
        case nn.Var():
            own = [pattern]
        case Named(variable, _) | Scalar(variable) | Known(variable) | ViewApply(_, _, variable):
            own = [variable]
        case FamilyApply(family, _):
            own = [family]
        case nn.Apply():
            own = [value for value in pattern.operator.parameters.values() if isinstance(value, nn.Var)]
    found = {variable.name: variable for variable in own if variable.name != WILDCARD}
    for child in children(pattern):
        found |= variables_of(child)
    return found


def may_match(pattern: nn.Expr, root: nn.Operator | None, operands: Sequence[nn.Operator | None] | None = None) -> bool:
    """Whether the pattern could match, judging only by the names of an operator and of its operands' operators.

    The engine indexes its rules by the answer. None stands for an argument.
    """
    match pattern:
        case Scalar() | Near():
            return isinstance(root, nn.Constant)
        case Known():
            return isinstance(root, nn.Constant | nn.Broadcast)
        case ViewApply(view, _, _):
            return any(may_match(case.pattern, root, operands) for case in view.cases)
        case Either() | Named():
            return any(may_match(child, root, operands) for child in children(pattern))
        case nn.Apply(operator=operator) if root is None or root.name != operator.name:
            return False
        case FamilyApply(family, _) if root is None or root not in family:
            return False
    if operands is None:
        return True
    match pattern.operands:
        case [Each(inner)]:  # a run that stands alone must cover every operand
            return all(may_match(inner, x) for x in operands)
    fixed = (part for part in pattern.operands if not isinstance(part, Each))
    return all(any(may_match(part, x) for x in operands) for part in fixed)
