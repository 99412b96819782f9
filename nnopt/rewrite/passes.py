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


class _Index:
    """Finds the rules that may match at an op by its name and those of its operands. It fills as ops are met."""

    def __init__(self, rules: tuple[Rule, ...]) -> None:
        self._rules = rules
        self._by_root: dict[str, list[Rule]] = {}
        self._by_operands: dict[Hashable, list[Rule]] = {}

    def roots_among(self, ops: Iterable[nn.Op]) -> list[nn.Op]:
        """Those of the ops at which some rule may match, whatever their operands become."""
        by_root, roots = self._by_root, []
        for op in ops:
            if op.name not in by_root:
                by_root[op.name] = [rule for rule in self._rules if may_match(rule.pattern, op.operator)]
            if by_root[op.name]:
                roots.append(op)
        return roots

    def rules_at(self, op: nn.Op) -> list[Rule]:
        names = (op.name, frozenset([getattr(operand.owner, "name", None) for operand in op.inputs]))
        if (rules := self._by_operands.get(names)) is None:
            operands = [nn.operator_of(operand) for operand in op.inputs]
            rooted = self._by_root.get(op.name, self._rules)
            rules = self._by_operands[names] = [one for one in rooted if may_match(one.pattern, op.operator, operands)]
        return rules


_index_of = lru_cache(maxsize=64)(_Index)
"""Every sweep with the same rules shares one index."""


class RuleSet(RewritePattern):
    """Rules indexed by their root op and its operands. Also an ordinary xDSL pattern, for use without the driver."""

    def __init__(self, rules: Iterable[Rule], trace: Trace | None = None) -> None:
        self.trace = trace or Trace()
        self.rules = [rule for rule in rules if rule.is_enabled(self.trace.settings)]
        self._index = _index_of(tuple(self.rules))

    def offers(self, op: nn.Op) -> Iterator[Patch]:
        """The patches for an op, in the order of the rules. If none is taken, the agenda keeps what was learnt."""
        agenda = self.trace.agenda
        rules = None if agenda is None else agenda.left_at(op, self._index)
        left = []
        for rule in self._index.rules_at(op) if rules is None else rules:
            tally, start = self.trace.rules[rule.name], perf_counter()
            try:
                new = rule.verdict(op, self.trace)
            except Exception as error:
                raise self.trace.error(f"{type(error).__name__}: {error}", rule.name, nn.source_nodes_of(op)) from error
            tally.seconds += perf_counter() - start
            if isinstance(new, nn.Expr):
                yield Patch({op.results[0]: new}, rule.name, numerics=rule.numerics)
            if isinstance(new, nn.Expr) or not new.is_lasting:
                left.append(rule)
        if agenda is not None:
            agenda.leave(op, self._index, tuple(left))

    def sweep(self, block: Block, *, upwards: bool) -> Iterator[Patch]:
        """The patches for each op of a block in turn, and for the ops that an applied patch creates at once."""
        direction, agenda = 1 if upwards else -1, self.trace.agenda
        pending = self._index.roots_among(nn.ops_of(block))[::direction]
        while pending:
            op = pending.pop()
            if op.parent is None or (agenda is not None and agenda.left_at(op, self._index) == ()):
                continue
            for patch in self.offers(op):
                yield patch
                if patch.created is not None:
                    pending += self._index.roots_among(patch.created)[::direction]
                    break

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        def is_allowed(patch: Patch) -> bool:
            ((old, new),) = patch.replacements.items()
            if new.types != (nn.type_of(old),) or (isinstance(new, nn.Value) and new.value is old):
                return False
            is_held_back = patch.is_held_back(self.trace.settings)
            return not (is_held_back and Sensitivity().forbids(patch))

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
            yield from rules.sweep(block, upwards=self.upwards)
        for rule in self.rules:
            if isinstance(rule, Analysis) and rule.is_enabled(trace.settings):
                start = perf_counter()
                yield from rule.offer(block, trace)
                trace.rules[rule.name].seconds += perf_counter() - start
