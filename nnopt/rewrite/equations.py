"""Patterns as text, for the list of rules."""

from dataclasses import fields
from typing import Any

from nnopt.dialects import nn
from nnopt.rewrite import patterns

_INFIX = {"add": ("+", 1), "sub": ("-", 1), "mul": ("*", 2), "div": ("/", 2)}


def spell(pattern: nn.Expr, binding: int = 0) -> str:
    """`binding` is how tightly the surrounding operator holds its operand."""
    match pattern:
        case nn.Var():
            return pattern.name
        case nn.Apply(operator=nn.Constant(value=nn.WeightsAttr() as literal)):
            return f"{literal.array.item():g}" if literal.array.size == 1 else "constant"
        case nn.Apply(operands=(left, right)) if pattern.operator.name in _INFIX:
            sign, strength = _INFIX[pattern.operator.name]
            text = f"{spell(left, strength)} {sign} {spell(right, strength + 1)}"
            return f"({text})" if strength < binding else text
        case nn.Apply(operator=operator):
            parameters = [getattr(operator, f.name) for f in fields(operator) if getattr(operator, f.name) != f.default]
            return _call(operator.name, *pattern.operands, *parameters)
        case patterns.FamilyApply(family, operands):
            return _call(family.name, *operands)
        case patterns.ViewApply(view, subject, record):
            return _call(view.name, subject, record)
        case patterns.Shorthand(_, name, arguments):
            return _call(name, *arguments)
        case patterns.Either(options):
            return f"({' | '.join(map(spell, options))})"
        case patterns.Each(inner):
            return f"*{inner.name}" if isinstance(inner, nn.Var) else _call("each", inner)
        case patterns.Named(variable, inner):
            return f"({variable.name} := {spell(inner)})"
        case patterns.OtherThan(inner):
            return _call("other_than", inner)
        case patterns.Scalar(variable):
            return _call("scalar", variable)
        case patterns.Known(variable):
            return _call("known", variable)
        case patterns.Near(value, _):
            return f"~{value:.4g}"
    raise TypeError(f"a pattern cannot hold a {type(pattern).__name__}")


def spell_families(pattern: nn.Expr) -> str:
    """What the pattern's operator variables range over, where their names do not say it."""
    ranges = {
        name: " | ".join(
            getattr(member, "name", None) or getattr(member, "__name__", "") for member in variable.members
        )
        for name, variable in patterns.variables_of(pattern).items()
        if isinstance(variable, patterns.Family) and variable.members != (nn.Operator,)
    }
    return "".join(f"; {name}: {members}" for name, members in ranges.items() if name != members)


def _call(name: str, *arguments: Any) -> str:
    return f"{name}({', '.join(map(_argument, arguments))})"


def _argument(thing: Any) -> str:
    if isinstance(thing, nn.Expr):
        return spell(thing)
    return f"{thing:.4g}" if isinstance(thing, float) else str(getattr(thing, "name", thing))
