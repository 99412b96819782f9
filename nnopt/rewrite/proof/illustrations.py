"""One line that shows a rewrite at work, made by running it on the plainest graph on which it fires."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, OpResult, SSAValue

from nnopt.core import dtypes
from nnopt.dialects import nn
from nnopt.rewrite.driver import Driver
from nnopt.rewrite.equations import spell
from nnopt.rewrite.passes import RulePass
from nnopt.rewrite.proof.choices import Enumeration
from nnopt.rewrite.proof.examples import examples_of, settings_for
from nnopt.rewrite.proof.instances import Style, instance_of
from nnopt.rewrite.rules import Rewrite, Rule

MOST_TRIES = 3000
LONGEST = 400
_LARGEST_SHOWN = 4


def illustration(rewrite: Rewrite) -> str | None:
    """A graph before and after the rewrite, in one line; None if none is found, or if it is too long to read."""
    driver = Driver([RulePass(rewrite.name, [rewrite])], settings_for(rewrite)).stopping_at(1)
    for module in chain(examples_of(rewrite), islice(_instances(rewrite), MOST_TRIES)):
        if module is None:
            continue
        names, block = dict[str, str](), nn.entry_of(module).body.block
        before, session = _spelled(block, names), driver.session()
        with np.errstate(all="ignore"):
            session.optimize(module)
        if session.steps and (after := _spelled(block, names)) != before:
            types = ", ".join(f"{x.name_hint}: {_type(x)}" for x in block.args)
            text = f"{before} -> {after}; {types}" if types else f"{before} -> {after}"
            return text if len(text) <= LONGEST else None
    return None


def _instances(rewrite: Rewrite) -> Iterator[ModuleOp | None]:
    enumeration, random = Enumeration(), np.random.default_rng(0)
    while isinstance(rewrite, Rule) and not enumeration.is_exhausted:
        yield from (instance_of(rewrite.pattern, picker, Style(), random) for picker in enumeration.level())


def _type(value: SSAValue) -> str:
    shape, dtype = nn.type_of(value)
    return "x".join([*map(str, shape), dtypes.spelling(dtype)])


def _spelled(block: Block, names: dict[str, str]) -> str:
    """Large constants are numbered in `names`, so that a changed one shows."""

    def as_pattern(value: SSAValue) -> nn.Expr:
        if not isinstance(value, OpResult) or not isinstance(op := value.op, nn.Op):
            return nn.Var(value.name_hint or "x")
        if (array := nn.constant_of(value)) is None:
            return (
                nn.Apply(op.operator, list(map(as_pattern, op.operands))) if op.operands else nn.Var(op.operator.name)
            )
        if array.size <= _LARGEST_SHOWN:
            return nn.Var(_numbers(array.astype(np.float64).tolist()))
        return nn.Var(names.setdefault(f"{_type(value)}{hash(array.tobytes())}", f"W{len(names) + 1}"))

    return ", ".join(spell(as_pattern(value)) for value in nn.yielded(block))


def _numbers(nested: list[object] | float) -> str:
    return f"[{', '.join(map(_numbers, nested))}]" if isinstance(nested, list) else f"{nested:.3g}"  # type: ignore[arg-type]
