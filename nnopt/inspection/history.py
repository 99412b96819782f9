"""What the optimizer did to one model: an example of each rule at work, and what became of each source node."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from nnopt.core import dtypes
from nnopt.dialects import nn
from nnopt.rewrite import Patch, Step
from nnopt.rewrite.equations import spell
from nnopt.rewrite.patterns import Named

_MOST_OPS_SHOWN = 40
"""Each side of an example shows at most this many ops, since a longer one would not be read."""
_LARGEST_NUMBER = 4096
"""A constant of up to this many equal elements is shown as that number, as a bias of zeros is."""


@dataclass(frozen=True)
class Fate:
    """The step that took a source node's last op away, or else the first that merged one with another node's."""

    source: str
    step: int
    is_removed: bool


class History:
    """Watches a session, which must have `observe` among its observers."""

    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps
        self.examples: dict[str, str] = {}
        """This holds the first patch of each rule, as text."""
        self._last_steps: dict[str, int] = {}
        self._merging_steps: dict[str, int] = {}
        self._pending: Patch | None = None

    def observe(self, step: Step, patch: Patch) -> None:
        self._note_outcome()
        if step.rule not in self.examples:
            self.examples[step.rule] = _Example(patch).text
        # A folded node leaves its name on a constant, but what later happens to that is no longer about the node.
        if any(nn.constant_of(old) is None for old in patch.replacements):
            self._pending = patch

    def _note_outcome(self) -> None:
        """A patch is shown to observers before it is applied, so what it did is known only when the next one comes."""
        patch, self._pending = self._pending, None
        if patch is None:
            return
        step = self.steps[-1]
        self._last_steps.update(dict.fromkeys(step.sources, step.number))
        for op in patch.created or ():
            if len(names := nn.source_nodes_of(op)) > 1 and not isinstance(op.operator, (*nn.VIEWS, nn.Constant)):
                for name in names:
                    self._merging_steps.setdefault(name, step.number)

    def fates(self, optimized: ModuleOp) -> list[Fate]:
        self._note_outcome()
        ops = [op for op in optimized.walk() if isinstance(op, nn.Op) and not isinstance(op.operator, nn.Constant)]
        left = set(nn.source_nodes_of(*ops))
        removed = [Fate(name, step, True) for name, step in self._last_steps.items() if name not in left]
        return removed + [Fate(name, step, False) for name, step in self._merging_steps.items() if name in left]


class _Example:
    """A patch that is about to be applied, as an equation. Data is called x1, x2 and so on, and weights W1, W2."""

    def __init__(self, patch: Patch) -> None:
        self.leaves: dict[object, nn.Var] = {}
        self.types: list[str] = []
        self.counts = Counter[str]()
        news = list(patch.replacements.values())
        kept = {expr.value for expr in nn.post_order(news) if isinstance(expr, nn.Value)}
        before, after = self._spelled(_matched(list(patch.replacements), kept)), self._spelled(news)
        self.text = f"{before} -> {after}" + (f"; {', '.join(self.types)}" if self.types else "")

    def _spelled(self, roots: list[nn.Expr]) -> str:
        """A part that is used twice is named where it first stands, as in a pattern."""
        ops = [expr for expr in nn.post_order(roots) if isinstance(expr, nn.Apply) and expr.array is None]
        used = [*roots, *(operand for op in ops for operand in op.operands)]
        uses = Counter(expr.operands[0] if isinstance(expr, nn.Result) else expr for expr in used)
        shown = set(ops[-_MOST_OPS_SHOWN:])
        names: dict[nn.Expr, nn.Var] = {}

        def as_pattern(expr: nn.Expr) -> nn.Expr:
            if expr in names:
                return names[expr]
            if isinstance(expr, nn.Result) and (owner := expr.operands[0]) in shown:
                whole = as_pattern(owner)
                return whole if len(owner.types or ()) == 1 else nn.Var(f"{spell(whole)}[{expr.index}]")
            if not isinstance(expr, nn.Apply) or expr not in shown:
                return self._leaf(expr)
            if not expr.operands:
                return nn.Var(expr.operator.name)
            pattern = nn.Apply(expr.operator, [as_pattern(operand) for operand in expr.operands])
            if uses[expr] < 2:
                return pattern
            names[expr] = self._variable("t")
            return Named(names[expr], pattern)

        return ", ".join(spell(as_pattern(root)) for root in roots[:_MOST_OPS_SHOWN])

    def _leaf(self, expr: nn.Expr) -> nn.Var:
        array = expr.array
        if array is not None and 0 < array.size <= _LARGEST_NUMBER and (array == array.flat[0]).all():
            return nn.Var(f"{array.astype(np.float64).flat[0]:.4g}")
        key = expr.value if isinstance(expr, nn.Value) else expr
        if key not in self.leaves:
            self.leaves[key] = self._variable("x" if array is None else "W")
            type = expr.types[0] if expr.types else None
            if type is not None:
                spelled = f"{dtypes.spelling(type.dtype)}[{', '.join(map(str, type.shape))}]"
                self.types.append(f"{self.leaves[key].name}: {spelled}")
        return self.leaves[key]

    def _variable(self, letter: str) -> nn.Var:
        self.counts[letter] += 1
        return nn.Var(f"{letter}{self.counts[letter]}")


def _matched(olds: list[SSAValue], kept: set[SSAValue]) -> list[nn.Expr]:
    """The replaced values as expressions, down to the values that the patch keeps or that outlive it."""
    nearby: list[nn.Op] = []
    pending = list(olds)
    while pending and len(nearby) < _MOST_OPS_SHOWN:
        value = pending.pop(0)
        op = value.owner
        if isinstance(op, nn.Op) and op.operands and op not in nearby and (value in olds or value not in kept):
            nearby.append(op)
            pending += op.operands
    exprs: dict[SSAValue, nn.Expr] = {}

    def is_matched(op: Operation) -> bool:
        """Whether it goes with the patch, or lies between a replaced value and one that is kept."""
        users = [use.operation for result in op.results for use in result.uses]
        return not set(olds).isdisjoint(op.results) or set(users) <= set(nearby) or _uses_any(op, kept)

    def expr_of(value: SSAValue) -> nn.Expr:
        op = value.owner
        if value not in exprs and isinstance(op, nn.Op) and op in nearby and is_matched(op):
            exprs.update(zip(op.results, nn.copy_of(op, [expr_of(operand) for operand in op.operands]).results))
        return exprs.setdefault(value, nn.Value(value))

    return [expr_of(old) for old in olds]


def _uses_any(op: Operation, values: Iterable[SSAValue]) -> bool:
    return any(value in op.operands and nn.constant_of(value) is None for value in values)
