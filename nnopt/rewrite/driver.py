"""The driver: runs passes to a fixed point, applies their patches, and keeps the books."""

from __future__ import annotations

import logging
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from copy import copy
from enum import IntEnum
from time import perf_counter
from typing import Self

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation

from nnopt.core.errors import Error, suggestion
from nnopt.core.settings import Settings
from nnopt.core.shapes import dims
from nnopt.core.shapes.guards import Guard
from nnopt.core.system.collector import paused_gc
from nnopt.dialects import nn
from nnopt.dialects.validity import verify_module
from nnopt.dialects.xdsl_compat.fixes import InvalidOp, verify
from nnopt.rewrite.agenda import Agenda
from nnopt.rewrite.checking import Checker
from nnopt.rewrite.passes import Pass, RulePass
from nnopt.rewrite.patch import Patch, guards_needed_by, may_be_equal, remove_unused
from nnopt.rewrite.rules import RULE_NAMES, Rewrite
from nnopt.rewrite.sensitivity import REFUSAL, Sensitivity
from nnopt.rewrite.trace import Step, Trace

logger = logging.getLogger("nnopt.rewrite")

BASE_BUDGET, BUDGET_PER_OP = 500, 30
"""More patches than this mean a cycle. Real models take one or two per op."""


class Checks(IntEnum):
    """How much the driver verifies. Each level includes those before it."""

    PATCHES = 0
    """The graph before the first pass, and the types of each patch."""
    PASSES = 1
    """The graph after each pass."""
    PARANOID = 2
    """The graph after each patch, and the patch's values on random inputs."""


class Witness:
    """A witness is shown what a driver does, and changes nothing."""

    def look(self, block: Block, passes: Sequence[Pass], trace: Trace) -> None:
        """This is called before the first of all the passes, and after each one."""

    def before(self, step: Step, patch: Patch) -> None:
        """This is called just before a patch is applied."""

    def skipped(self, patch: Patch, reason: str) -> None:
        """This is called for each patch that is not applied."""


class Driver:
    """A list of passes, with the settings and limits to run them under."""

    def __init__(self, passes: Iterable[Pass] = (), settings: Settings | None = None) -> None:
        self.passes = list(passes)
        self.settings = settings or Settings()
        self.steps: int | None = None
        self.checks = Checks.PASSES
        self.witness: Witness | None = None
        self.verifies_input = True
        """False if the module comes straight from a driver that verified it, and ran only built-in passes."""

    def add_pass(self, new: Pass | Rewrite, index: int | None = None) -> None:
        """Insert at `index`, or else after the passes of the same or a higher priority. A rule becomes a pass.

        A rule that joins a pass goes into that pass, and does nothing if there is none of that name.
        """
        if isinstance(new, Rewrite) and new.joins is not None:
            self.passes = [_joined(old, new) if old.name == new.joins else old for old in self.passes]
            return
        if isinstance(new, Rewrite):
            new = RulePass(new.name, [new])
        if not isinstance(new, Pass):
            raise Error(f"expected a rule or a pass, got {new!r}")
        if index is None:
            index = next((i for i, old in enumerate(self.passes) if old.priority < new.priority), len(self.passes))
        elif index > len(self.passes):
            warnings.warn(f"there are only {len(self.passes)} passes, so {new.name} goes last", stacklevel=2)
        self.passes.insert(index, new)

    def stopping_at(self, steps: int | None) -> Self:
        """Gives a copy that stops, with a valid graph, once its session has applied `steps` patches."""
        if steps is not None and steps < 0:
            raise Error(f"the number of steps cannot be negative, got {steps}")
        other = self._copy()
        other.steps = steps
        return other

    def checking(self, checks: Checks = Checks.PARANOID) -> Self:
        """A copy that verifies more, or less."""
        other = self._copy()
        other.checks = checks
        return other

    def session(self) -> Session:
        return Session(self)

    def optimize(self, module: ModuleOp, session: Session | None = None) -> bool:
        """Rewrite in place, and tell whether anything changed. Optimizers that share a session share its numbering."""
        for name in self.settings.disabled_rules:
            if name not in RULE_NAMES:
                raise Error(f"there is no rule named '{name}'{suggestion(name, RULE_NAMES)}")
        nn.require_nn_stage(module, "optimized")
        session = session or self.session()
        session.settings = self.settings
        if not self.passes:
            return False
        with paused_gc(), np.errstate(all="ignore"):
            if self.verifies_input:
                verify_module(module)
            changes = [_Run(self, session, module, function).run() for function in nn.functions_of(module)]
        return any(changes)

    def _copy(self) -> Self:
        other = copy(self)
        other.passes = self.passes.copy()
        return other


class Session(Trace):
    """Holds the patch counter, the watchdog and the statistics, over any number of runs."""

    def __init__(self, driver: Driver) -> None:
        super().__init__(driver.settings)
        self.driver = driver
        self.seen: set[Hashable] = set()
        self.observers: list[Callable[[Step, Patch], object]] = []
        """Each is shown every patch just before it is applied."""

    def optimize(self, module: ModuleOp) -> bool:
        return self.driver.optimize(module, self)


class _Run:
    """One driver at work on one function."""

    def __init__(self, driver: Driver, session: Session, module: ModuleOp, function: FuncOp) -> None:
        self.driver, self.session, self.module, self.function = driver, session, module, function
        ops = list(function.walk())
        self.definitions = {name for op in ops if (name := nn.symbol_defined_by(op))}
        self.is_static = not self.definitions and all(nn.type_of(argument).is_static for argument in function.args)
        body = function.body.block
        self.guards = {body: dict.fromkeys([*nn.guards_of(function), *nn.guards_in(body)])}
        """What each block required when it was first met."""
        self.checker = Checker(function) if driver.checks >= Checks.PARANOID else None
        self.sensitivity = Sensitivity()
        self.agenda = Agenda()
        self.owners: dict[Block, list[nn.Op]] = {}
        """The ops of each block that hold other blocks, until a patch creates such an op."""
        self.lasting: set[Pass] = set()
        """The required passes that have changed the graph."""
        self.budget = len(session.steps) + BASE_BUDGET + BUDGET_PER_OP * len(ops)
        constants = (nn.constant_of(op.results[0]) for op in ops if op.name == "nn.constant")
        session.allowance.credit(sum(nn.stored(array).size for array in constants if array is not None))

    def run(self) -> bool:
        steps, first = self.session.steps, len(self.session.steps)
        unused = (op for block in self._blocks() for op in nn.ops_of(block) if not op.results[0].first_use)
        had_dead_ops = bool(remove_unused(unused))
        settled: dict[int, int] = {}  # for each pass, the number of patches when it last had nothing to offer
        self.session.round, self.session.agenda = 0, self.agenda
        self._show(self.driver.passes)
        before_round = None
        while before_round != len(steps):
            self.session.round += 1
            before_round = len(steps)
            for index, one in enumerate(self.driver.passes):
                must_wait = one.waits and len(steps) > before_round
                if settled.get(index) != len(steps) and not must_wait:
                    self._run_pass(one)
                    settled[index] = len(steps)
        self.session.agenda = None
        self._keep_guards(self._blocks())
        return had_dead_ops or len(steps) > first

    @property
    def _is_stopped(self) -> bool:
        return self.driver.steps is not None and len(self.session.steps) >= self.driver.steps

    def _blocks(self) -> Iterator[Block]:
        """The function's blocks, outermost first. Those of kernels are left out, since no rule may change them."""
        pending = [self.function.body.block]
        while pending:
            yield (block := pending.pop())
            if block not in self.owners:
                self.owners[block] = list(filter(_holds_blocks, nn.ops_of(block, nn.Structured)))
            owners = [op for op in self.owners[block] if op.parent is not None]
            pending += [region.block for op in owners for region in op.regions][::-1]

    def _run_pass(self, one: Pass) -> None:
        if self._is_stopped or not one.is_applicable(self.module):
            return
        self.session.pass_name = one.name
        tally, start, first = self.session.passes[one.name], perf_counter(), len(self.session.steps)
        one.reset()
        if one.waits:  # it may move a region into a kernel, where its guards are out of the driver's sight
            self._keep_guards(list(self._blocks())[1:])
        for block in self._blocks():
            if block not in self.guards:
                self.guards[block] = dict.fromkeys(nn.guards_in(block))
            while not self._is_stopped and self._sweep(one, block):
                pass
        tally.hits += len(self.session.steps) - first
        tally.seconds += perf_counter() - start
        if self.driver.checks == Checks.PASSES and len(self.session.steps) > first:
            self._verify()
        self._show([one])

    def _show(self, passes: Sequence[Pass]) -> None:
        if (witness := self.driver.witness) is not None:
            for block in self._blocks():
                witness.look(block, passes, self.session)

    def _sweep(self, one: Pass, block: Block) -> bool:
        first = len(self.session.steps)
        for patch in one.patches(block, self.session):
            patch.rule = patch.rule or one.name
            if reason := self._reason_to_skip(patch):
                logger.debug("skipped, as %s: %s", reason, self.session.next_step(patch.rule, patch.source_nodes))
                if self.driver.witness:
                    self.driver.witness.skipped(patch, reason)
                continue
            self._apply(patch)
            if one.is_required:
                self.lasting.add(one)
                made = sum(1 for op in patch.created or () for _ in op.walk())
                self.budget += 1 + BUDGET_PER_OP * made  # its ops count as the graph's own
            if self._is_stopped:
                break
        if len(self.session.steps) == first:
            return False
        self.sensitivity = Sensitivity()  # a fresh analysis may find fewer values
        return True

    def _reason_to_skip(self, patch: Patch) -> str | None:
        if patch.key is not None and patch.key in self.session.seen:
            return "its key was seen before"
        if all(isinstance(new, nn.Value) and new.value is old for old, new in patch.replacements.items()):
            return "it changes nothing"
        for one in self.lasting:
            if one.is_undone_by(patch):
                return f"it would undo {one.name}"
        for old, new in patch.replacements.items():
            expected, actual = nn.type_of(old), new.types[0] if new.types else "a pattern"
            if actual != expected:
                if new.types and may_be_equal(expected, new.type):
                    return "its type spells an open dimension differently"
                raise self.session.error(f"{expected} cannot be replaced by {actual}", patch.rule, patch.source_nodes)
        if patch.is_held_back(self.driver.settings) and self.sensitivity.forbids(patch):
            self.session.rules[patch.rule].refusals[REFUSAL] += 1
            return f"it would round {REFUSAL} differently"
        if self.is_static or all(isinstance(new, nn.Value) for new in patch.replacements.values()):
            return None
        exprs = nn.post_order(patch.replacements.values())
        if self.definitions and patch.before is not None and _precedes_a_definition(patch, exprs, self.definitions):
            return "it would use a symbol before that is defined"
        return None if self._needs_no_new_guard(patch, exprs) else "it needs a new shape guard"

    def _needs_no_new_guard(self, patch: Patch, exprs: Sequence[nn.Expr]) -> bool:
        needed = set(guards_needed_by(exprs))
        if patch.definitions:
            needed = {guard for guard in needed if not guard.symbols & patch.new_symbols}
        known, block = set[Guard](), patch.position.parent
        while needed and block in self.guards:
            if needed <= self.guards[block].keys():
                return True
            known.update(self.guards[block])
            block = block.parent_block()
        return all(guard.follows_from(known) for guard in needed)

    def _apply(self, patch: Patch) -> None:
        session, start = self.session, perf_counter()
        step = session.next_step(patch.rule, patch.source_nodes)
        if step.number > self.budget:
            recent = Counter(earlier.rule for earlier in session.steps[-BASE_BUDGET // 2 :])
            cycle = ", ".join(rule for rule, count in recent.items() if count > 1)
            raise session.error(f"no end after {self.budget} patches; the cycle is: {cycle}", step.rule, step.sources)
        for observe in session.observers:
            observe(step, patch)
        if self.driver.witness:
            self.driver.witness.before(step, patch)
        if self.checker:
            self.checker.before(patch)
        self.agenda.reopen_around(use.operation for old in patch.replacements for use in old.uses)
        values, sources = patch.apply()
        if patch.definitions:
            self._note_definitions(patch)
        if any(map(_holds_blocks, patch.created or ())):
            self.owners.clear()
        self.sensitivity.follow(patch, values)
        if sources and sources != step.sources:
            step = session.next_step(patch.rule, sources)
        logger.debug("patch %d: %s", step.number, step)
        if self.checker:
            self._verify(step.rule, step.sources)
            if fault := self.checker.after(patch, values):
                raise session.error(fault, step.rule, step.sources)
        session.steps.append(step)
        session.seen.add(patch.key)
        session.rules[patch.rule].hits += 1
        session.rules[patch.rule].seconds += perf_counter() - start

    def _note_definitions(self, patch: Patch) -> None:
        block = patch.created[0].parent if patch.created else None
        assert patch.created and block is not None
        self.definitions |= patch.new_symbols
        self.is_static = False
        self.guards[block] |= dict.fromkeys(nn.guards_in(block))
        self.budget += BUDGET_PER_OP * len(patch.created)
        if self.checker:
            self.checker.note_definitions(self.function)

    def _verify(self, rule: str = "", sources: tuple[str, ...] = ()) -> None:
        try:
            verify(self.function)
        except InvalidOp as error:
            raise self.session.error(error, rule, sources or nn.source_nodes_of(error.op)) from None

    def _keep_guards(self, blocks: Iterable[Block]) -> None:
        """Records a block's guards if its ops no longer imply them, as when the only op that needed one is gone."""
        for block in blocks:
            if guards := self.guards.get(block):
                present = nn.guards_in(block)
                if not all(guard.follows_from(present) for guard in guards):
                    nn.record_guards(block, guards)


def _joined(old: Pass, rule: Rewrite) -> Pass:
    if not isinstance(old, RulePass):
        raise Error(f"rule {rule.name} cannot join {old.name}, which is not made of rules")
    return old.joined_by(rule)


def _holds_blocks(op: nn.Op) -> bool:
    return bool(op.regions) and not isinstance(op.operator, nn.Kernel)


def _precedes_a_definition(patch: Patch, exprs: Sequence[nn.Expr], defined: set[str]) -> bool:
    """Whether the new ops would stand before the `nn.define` of a symbol that they use.

    That takes a search of the rest of the block, but not for a symbol that their operands or the next op use already.
    """
    parameters = [value for expr in exprs if expr.operator for value in expr.operator.parameters.values()]
    symbols = dims.symbols_of(*dims.open_in([*parameters, *(expr.shape for expr in exprs)])) & defined
    if symbols:
        symbols -= dims.symbols_of(*(dim for expr in exprs if isinstance(expr, nn.Value) for dim in expr.shape))
    if symbols and isinstance(patch.position, nn.Op):
        symbols -= nn.symbols_used_by(patch.position)
    op: Operation | None = patch.position
    while symbols and op is not None:
        if nn.symbol_defined_by(op) in symbols:
            return True
        op = op.next_op
    return False
