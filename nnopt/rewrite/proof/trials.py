"""Tries one rewrite on one graph: on numbers, and then for all values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.settings import Settings
from nnopt.dialects import nn
from nnopt.dialects.text.modules import format_module
from nnopt.rewrite.driver import Driver
from nnopt.rewrite.passes import RulePass
from nnopt.rewrite.patch import Numerics, guards_needed_by, may_be_equal
from nnopt.rewrite.proof.meanings import Meanings, type_of
from nnopt.rewrite.proof.open_runs import OpenRuns, Outcome
from nnopt.rewrite.proof.samples import difference, draw, evaluated, feeds_for, values_in
from nnopt.rewrite.proof.solver import OrderProblem, Problem
from nnopt.rewrite.proof.terms import Algebra, Term, Undecided, name_of
from nnopt.rewrite.rules import Analysis, Rewrite, Rule
from nnopt.rewrite.trace import Trace

_SUMS = (nn.Einsum, nn.MatMul, nn.Conv, nn.AlongAxes, nn.Pool, nn.Cumulative, nn.Attention)
_MANY_OUTCOMES = 8


class Refuted(Exception):
    """The rewrite is wrong on this graph."""

    def __init__(self, fault: str, module: ModuleOp, feeds: Sequence[Array] = ()) -> None:
        super().__init__(fault)
        names = [port.name for port in nn.signature_of(nn.entry_of(module)).inputs]
        lines = [f"// {name} = {feed.astype(dtypes.working(feed.dtype)).tolist()}" for name, feed in zip(names, feeds)]
        self.counterexample = "\n".join([*lines, format_module(module).rstrip()])


class Crashed(Refuted):
    """The rewrite's own code raises an exception on this graph."""

    def __init__(self, error: Exception, module: ModuleOp) -> None:
        super().__init__(f"it raises {type(error).__name__}: {error}", module)


class Change(NamedTuple):
    """What a rewrite makes of a graph."""

    pairs: Sequence[tuple[SSAValue, SSAValue | nn.Expr]]
    """Each value that it replaces, with what takes its place."""
    arguments: Sequence[SSAValue] = ()
    """The inputs of the new values, if those are in a copy of the graph."""


class Trials:
    def __init__(self, rewrite: Rewrite, settings: Settings) -> None:
        self.rewrite, self.settings, self.numerics = rewrite, settings, rewrite.numerics
        self.random = np.random.default_rng(0)
        self.questions = self.monomials = 0
        """How often the solver was asked, and how large the formulas were."""
        self.refusals = Counter[str]()
        self._proved: set[Any] = set()

    def change(self, module: ModuleOp, ops: Sequence[nn.Op]) -> Change:
        """What a rule makes of each of these ops, or an analysis of the whole graph. The graph stays as it is."""
        if isinstance(self.rewrite, Rule):
            pairs = ((op.results[0], self._replacement(module, op)) for op in ops)
            return Change([(value, replacement) for value, replacement in pairs if replacement is not None])
        if (after := self._analysed(module)) is None:
            return Change([])
        old, new = (nn.entry_of(each).body.block for each in (module, after))
        return Change(list(zip(nn.yielded(old), nn.yielded(new))), new.args)

    def _replacement(self, module: ModuleOp, op: nn.Op) -> nn.Expr | None:
        """The rule's right side at an op, unless it gives none, or one that the driver skips for its open sizes."""
        assert isinstance(self.rewrite, Rule)
        try:
            new = self.rewrite.replacement(op, trace := Trace(self.settings), shared=True)
        except Exception as error:
            raise Crashed(error, module) from error
        if new is None:
            self.refusals += trace.rules[self.rewrite.name].refusals
            return None
        if new.types != (type := nn.type_of(op.results[0]),):
            if new.types and may_be_equal(new.type, type):
                return None
            raise Refuted(f"it gives {new.types[0] if new.types else 'a pattern'} for {type}", module)
        return None if _needs_new_guard(new, module) else new

    def _analysed(self, module: ModuleOp) -> ModuleOp | None:
        assert isinstance(self.rewrite, Analysis)
        session = Driver([RulePass(self.rewrite.name, [self.rewrite])], self.settings).session()
        try:
            session.optimize(after := module.clone())
        except Exception as error:
            raise Crashed(error, module) from error
        return after if session.steps else None

    def sample(self, module: ModuleOp, op: nn.Op, feeds: Sequence[Array] | None = None) -> bool:
        """Whether the rule fires at the op. With `feeds`, on them alone, and to the bit if it claims to be exact."""
        block, old = nn.entry_of(module).body.block, op.results[0]
        if (new := self._replacement(module, op)) is None:
            return False
        has_sums = any(isinstance(each.operator, _SUMS) for each in nn.ops_of(block))
        is_strict = feeds is not None and self.numerics is Numerics.EXACT and not has_sums
        for inputs in feeds_for(block, self.numerics, self.random) if feeds is None else [feeds]:
            if (values := values_in(block, inputs)) is None:
                continue
            try:
                fault = difference(values[old], evaluated(new, values), self.numerics, values, is_strict=is_strict)
            except Error as error:
                fault = f"it fails where the original does not: {error}"
            if fault:
                raise Refuted(fault, module, inputs)
        return True

    def decide(self, module: ModuleOp, op: nn.Op, runs: OpenRuns, *, has_fired: bool) -> bool:
        """Whether the rule can fire at the op. If so, it is right there for all values, or this raises.

        `has_fired` tells whether it does on the graph's own numbers.
        """
        outcomes = list(runs.outcomes(op))
        if has_fired and not outcomes:
            raise Undecided("it tells an open constant from a number")
        if any(outcome.new.types != (nn.type_of(op.results[0]),) for outcome in outcomes):
            raise Undecided("its guards rule out replacements of another type in a way that needs numbers")
        if len(outcomes) >= _MANY_OUTCOMES and self._hold_together(module, op, outcomes):
            return True
        for outcome in outcomes:
            meanings = Meanings(self._algebra(module), outcome.constants)
            try:
                old = meanings.of(op.results[0])
                given = [*(meanings.of(each).item() for each in outcome.conditions), *meanings.algebra.conditions]
                if found := self._differ(meanings, [old], [meanings.of(outcome.new)], given):
                    self._confirm(module, op, outcome, found)
            finally:
                self.monomials += meanings.algebra.work
        return bool(outcomes)

    def _hold_together(self, module: ModuleOp, op: nn.Op, outcomes: list[Outcome]) -> bool:
        """Whether one question shows that all the ways through a rule's branches are right, which is much quicker."""
        if any(outcome.constants != outcomes[0].constants for outcome in outcomes):
            return False
        meanings = Meanings(self._algebra(module), outcomes[0].constants)
        try:
            old, given = meanings.of(op.results[0]), list(meanings.algebra.conditions)
            cases: dict[tuple[Term, ...], list[list[Term]]] = {}
            for outcome in outcomes:
                new = tuple(term.snapped() for term in meanings.of(outcome.new).flat)
                cases.setdefault(new, []).append([meanings.of(each).item() for each in outcome.conditions])
            if len(meanings.algebra.conditions) > len(given):
                return False
            claims = [(ways, a.snapped(), b) for new, ways in cases.items() for a, b in zip(old.flat, new)]
            self.questions += 1
            return OrderProblem(meanings.algebra).holds_by_cases(given, claims, _inputs_of(meanings))
        except Undecided:
            return False
        finally:
            self.monomials += meanings.algebra.work

    def _confirm(self, module: ModuleOp, op: nn.Op, outcome: Outcome, found: dict[Any, Array]) -> None:
        """Tries the solver's counterexample in NumPy. It raises Refuted if that agrees, and otherwise Undecided.

        Real numbers may lie so near a guard's bound that rounding puts them outside, so their doubles are tried too.
        """
        doubled = {thing: x + x if dtypes.is_float(x.dtype) else x for thing, x in found.items()}
        for numbers in found, doubled:
            for value, leaf in outcome.constants.items():
                if leaf in numbers and isinstance(constant := value.owner, nn.Op) and not constant.operands:
                    array = np.broadcast_to(numbers[leaf], nn.type_of(value).shape)  # type: ignore[arg-type]
                    constant.operator = nn.Constant(nn.WeightsAttr.of(array))
            feeds = [numbers.get(x, draw(nn.type_of(x), self.random)) for x in nn.entry_of(module).args]
            self.sample(module, op, list(map(np.asarray, feeds)))
        raise Undecided("the formulas do not show it, though z3's counterexample is none in NumPy")

    def rewritten(self, module: ModuleOp) -> ModuleOp | None:
        """A copy of the module that the analysis has rewritten, once compared on numbers; None if nothing changed."""
        if (after := self._analysed(module)) is None:
            return None
        old, new = (nn.entry_of(each).body.block for each in (module, after))
        for inputs in feeds_for(old, self.numerics, self.random):
            if (values := values_in(old, inputs)) is None:
                continue
            if (others := values_in(new, inputs)) is None:
                raise Refuted("it fails where the original does not", module, inputs)
            for a, b in zip(nn.yielded(old), nn.yielded(new)):
                if fault := difference(values[a], others[b], self.numerics, values):
                    raise Refuted(fault, module, inputs)
        return after

    def compare(self, module: ModuleOp, after: ModuleOp) -> None:
        """Raises unless two functions are equal for all inputs."""
        old, new = (nn.entry_of(each).body.block for each in (module, after))
        meanings = Meanings(self._algebra(module))
        results = meanings.of_block(old, arguments := list(map(meanings.of, old.args)))
        given = list(meanings.algebra.conditions)
        if self._differ(meanings, results, meanings.of_block(new, arguments), given):
            raise Undecided("the formulas do not show it")

    def _algebra(self, module: ModuleOp) -> Algebra:
        used = {nn.type_of(op.results[0]).dtype for op in nn.ops_of(nn.entry_of(module).body.block)}
        eps = max((float(dtypes.float_info(dtype).eps) for dtype in used if dtypes.is_float(dtype)), default=0.0)
        return Algebra(is_real=self.numerics is not Numerics.EXACT, rounding=eps)

    def _differ(
        self, meanings: Meanings, old: list[Array], new: list[Array], given: list[Term]
    ) -> dict[Any, Array] | None:
        """Values of the inputs and the open constants at which the two seem to differ."""
        pairs = ((a.snapped(), b.snapped()) for x, y in zip(old, new) for a, b in zip(x.flat, y.flat))
        unequal = list(dict.fromkeys(pair for pair in pairs if pair[0] != pair[1]))
        needed = [each for each in meanings.algebra.conditions if each not in given and any(x.size for x in old)]
        inputs = _inputs_of(meanings)
        # The solver gets one small question at a time: that two elements are equal, or that a new term is defined.
        for equal, true in [*(([pair], []) for pair in unequal), *(([], [each]) for each in needed)]:
            claim = [*(x for pair in equal for x in pair), *true]
            others = inputs.difference(*(x.variables for x in claim))
            facts = [fact for fact in given if others.isdisjoint(fact.variables)]
            if (question := (len(facts), _spelling([*facts, *claim], inputs))) in self._proved:
                continue
            self.questions += 1
            if (value_of := Problem(meanings.algebra).counterexample(facts, equal, true, inputs)) is not None:
                return {thing: _array(terms, thing, value_of) for thing, terms in meanings.variables.items()}
            self._proved.add(question)
        return None


def _inputs_of(meanings: Meanings) -> set[int]:
    """The numbers of the variables that stand for a function's inputs."""
    arguments = [terms for thing, terms in meanings.variables.items() if isinstance(thing, SSAValue)]
    return {number for terms in arguments for term in terms.flat for number in term.variables}


def _needs_new_guard(new: nn.Expr, module: ModuleOp) -> bool:
    function = nn.entry_of(module)
    if all(nn.type_of(argument).is_static for argument in function.args):
        return False
    known = nn.guards_of(function)
    return not all(guard.follows_from(known) for guard in guards_needed_by(nn.post_order([new])))


def _array(terms: Array, thing: SSAValue | nn.Expr, value_of: Any) -> Array:
    dtype = type_of(thing).dtype
    return np.array([np.asarray(value_of(term, dtype), dtype) for term in terms.flat], dtype).reshape(terms.shape)


def _spelling(terms: list[Term], finite: set[int]) -> Any:
    """The same for two questions that differ only in the names of their variables, as a tensor's elements do."""
    numbers: dict[int, int] = {}
    atoms: list[Any] = []

    def of_atom(like: Term, number: int) -> int:
        if number not in numbers:
            kind, sort, operands, label = like.algebra.atoms[number]
            atoms.append(
                (kind, name_of(sort), tuple(map(of_term, operands)), number in finite if kind == "variable" else label)
            )
            numbers[number] = len(atoms)
        return numbers[number]

    def of_term(term: Term) -> Any:
        return name_of(term.sort), tuple((tuple((of_atom(term, n), p) for n, p in m), c) for m, c in term.order)

    return tuple(map(of_term, terms)), tuple(atoms)
