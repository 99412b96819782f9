"""Passes, which offer patches, and the pass that draws its patches from rules."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from copy import copy
from functools import lru_cache
from time import perf_counter

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from nnopt.core.shapes.guards import collecting_guards
from nnopt.dialects import nn
from nnopt.rewrite.patch import Patch
from nnopt.rewrite.patterns import may_match
from nnopt.rewrite.rules import Analysis, Rewrite, Rule
from nnopt.rewrite.sensitivity import Sensitivity
from nnopt.rewrite.trace import Trace


class Pass:
    """Offers patches, and never changes the graph itself."""

    name: str = "pass"
    priority: int = 100
    """`add_pass` puts higher priorities first."""
    waits: bool = False
    """Run only once the passes before it have nothing left to do."""
    is_required: bool = False
    """The lowering depends on it, so it runs even with `optimize=False`, and no other pass may undo its work."""
    rules: tuple[Rewrite, ...] = ()
    """The rules that the pass applies, which the list of rules shows under its name."""

    def is_applicable(self, module: ModuleOp) -> bool:
        return True

    def reset(self) -> None:
        """Forget what was learnt about the graph, which other passes may have changed."""

    def patches(self, block: Block, trace: Trace) -> Iterator[Patch]:
        """Each patch is applied, or skipped, before this resumes. It is called again until none is applied."""
        raise NotImplementedError

    def is_undone_by(self, patch: Patch) -> bool:
        """For a required pass: whether a patch would bring back what this pass removes."""
        return False


@lru_cache(maxsize=64)
def _index_of(rules: tuple[Rule, ...]) -> dict[Hashable, list[Rule]]:
    """The table from the names of an op and its operands to the rules that may match there.

    It starts empty and fills as ops are met, and every sweep with these rules shares it.
    """
    return {}


class RuleSet(RewritePattern):
    """Rules indexed by their root op and its operands. Also an ordinary xDSL pattern, for use without the driver."""

    def __init__(self, rules: Iterable[Rule], trace: Trace | None = None) -> None:
        self.trace = trace or Trace()
        self.rules = [rule for rule in rules if rule.is_enabled(self.trace.settings)]
        self._index = _index_of(tuple(self.rules))

    def offers(self, op: nn.Op) -> Iterator[Patch]:
        """The patches for an op, in the order of the rules."""
        names = (op.name, frozenset(getattr(operand.owner, "name", None) for operand in op.operands))
        if names not in self._index:
            operands = [nn.operator_of(operand) for operand in op.operands]
            self._index[names] = [rule for rule in self.rules if may_match(rule.pattern, op.operator, operands)]
        for rule in self._index[names]:
            tally, start = self.trace.rules[rule.name], perf_counter()
            try:
                new = rule.replacement(op, self.trace)
            except Exception as error:
                raise self.trace.error(f"{type(error).__name__}: {error}", rule.name, nn.source_nodes_of(op)) from error
            tally.seconds += perf_counter() - start
            if new is not None:
                yield Patch({op.results[0]: new}, rule.name, numerics=rule.numerics)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        def is_allowed(patch: Patch) -> bool:
            ((old, new),) = patch.replacements.items()
            if new.types != (nn.type_of(old),) or (isinstance(new, nn.Value) and new.value is old):
                return False
            is_held_back = patch.is_held_back(self.trace.settings)
            return not (is_held_back and Sensitivity(op.get_toplevel_object()).forbids(patch))

        with np.errstate(all="ignore"):
            patch = next(filter(is_allowed, self.offers(op)), None) if isinstance(op, nn.Op) else None
        if patch is not None:
            created: list[Operation] = []
            values = nn.emit(list(patch.replacements.values()), created.append, source_nodes=patch.source_nodes)
            rewriter.replace(op, created, values)


class CanonicalPatterns(RuleSet):
    """For xDSL's `canonicalize`, which keeps no guards and knows no kernels, and so must touch neither."""

    def offers(self, op: nn.Op) -> Iterator[Patch]:
        if isinstance(owner := op.parent_op(), nn.Op) and isinstance(owner.operator, nn.Kernel):
            return
        with collecting_guards() as needed:
            for each in (op, *(operand.owner for operand in op.operands)):
                if isinstance(each, nn.Op):
                    each.operator.result_types(list(map(nn.type_of, each.operands)), each.regions)
            patches = list(super().offers(op))
        yield from () if needed else patches


class RulePass(Pass):
    """Sweeps a block with its rules, the first listed for choice, then runs its analyses.

    The ops that a patch creates are visited at once, so one sweep carries an op as far as it can go in the sweep's
    direction: from inputs to outputs, or the reverse for a pass that moves ops `upwards`.
    """

    def __init__(
        self, name: str, rules: Iterable[Rewrite], *, priority: int = 100, upwards: bool = False, waits: bool = False
    ) -> None:
        self.name, self.rules, self.priority, self.upwards, self.waits = name, tuple(rules), priority, upwards, waits

    def joined_by(self, rule: Rewrite) -> RulePass:
        """A copy with one more rule, which comes last."""
        other = copy(self)
        other.rules = (*self.rules, rule)
        return other

    def patches(self, block: Block, trace: Trace) -> Iterator[Patch]:
        rules = RuleSet([rule for rule in self.rules if isinstance(rule, Rule)], trace)
        if rules.rules:
            yield from self._sweep(block, rules)
        for rule in self.rules:
            if isinstance(rule, Analysis) and rule.is_enabled(trace.settings):
                start = perf_counter()
                yield from rule.offer(block, trace)
                trace.rules[rule.name].seconds += perf_counter() - start

    def _sweep(self, block: Block, rules: RuleSet) -> Iterator[Patch]:
        direction = 1 if self.upwards else -1
        pending = nn.ops_of(block)[::direction]
        while pending:
            op = pending.pop()
            for patch in rules.offers(op) if op.parent is not None else ():
                yield patch
                if patch.created is not None:
                    pending += patch.created[::direction]
                    break
