"""Patterns and expressions as text, for the list of rules."""

import dis
import inspect
from dataclasses import fields
from typing import Any

from nnopt.dialects import nn
from nnopt.rewrite import patterns

_INFIX = {"add": ("+", 1), "sub": ("-", 1), "mul": ("*", 2), "div": ("/", 2)}


def spell(pattern: nn.Expr, binding: int = 0) -> str:
    """A pattern as text. `binding` is how tightly the surrounding operator holds it, which decides on brackets."""
    match pattern:
        case nn.Var():
            return pattern.name
        case nn.Apply(operator=nn.Constant(value=nn.WeightsAttr() as literal)):
            return f"{float(literal.array.item()):.4g}" if literal.array.size == 1 else "constant"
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


def derived_right_side(pattern: nn.Expr, body: patterns.ByName) -> str | None:
    """What a body builds from the pattern's variables, if that is all it can ever build: it must not branch."""
    if not inspect.isfunction(body.function) or any("JUMP" in x.opname for x in dis.get_instructions(body.function)):
        return None
    used = inspect.getclosurevars(body.function)
    homes = [inspect.getmodule(thing) for thing in used.globals.values() if not isinstance(thing, int | float)]
    if used.builtins or used.nonlocals or not all(home and home.__name__.startswith(nn.__name__) for home in homes):
        return None
    try:
        new = body(patterns.variables_of(pattern))
        return spell(new if isinstance(new, nn.Expr) else nn.constant(new))
    except Exception:  # it asked a variable for what only a value has
        return None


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
