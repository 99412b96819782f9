"""Tries one rewrite on one graph: on numbers, and then for all values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.settings import Settings
from nnopt.dialects import nn
from nnopt.dialects.text.modules import format_module
from nnopt.rewrite.driver import Driver
from nnopt.rewrite.passes import RulePass
from nnopt.rewrite.patch import Numerics, guards_needed_by, may_be_equal
from nnopt.rewrite.proof.conditioning import Evaluation, fault_beyond_noise, fault_in_bits
from nnopt.rewrite.proof.examples import ops_in
from nnopt.rewrite.proof.meanings import Meanings, type_of
from nnopt.rewrite.proof.open_runs import OpenRuns, Outcome
from nnopt.rewrite.proof.samples import draw, feeds_for
from nnopt.rewrite.proof.solver import OrderProblem, Problem
from nnopt.rewrite.proof.terms import Algebra, Term, Undecided, name_of
from nnopt.rewrite.rules import Rewrite, Rule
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
    copy: Block | None = None
    """An analysis rewrites a copy of the graph, which then holds the new values."""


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
        session = Driver([RulePass(self.rewrite.name, [self.rewrite])], self.settings).session()
        try:
            session.optimize(after := module.clone())
        except Exception as error:
            raise Crashed(error, module) from error
        if not session.steps:
            return Change([])
        old, new = (nn.entry_of(each).body.block for each in (module, after))
        return Change(list(zip(nn.yielded(old), nn.yielded(new))), new)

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

    def sample(self, module: ModuleOp, ops: Sequence[nn.Op] = ()) -> Change:
        """Gives the change, as `change` does, once it has been checked on ordinary numbers."""
        change = self.change(module, ops)
        if change.pairs:
            for feeds in feeds_for(nn.entry_of(module).body.block, self.numerics, self.random):
                self.check(module, change, feeds, {})
        return change

    def check(
        self, module: ModuleOp, change: Change, feeds: list[Array], sizes: Mapping[str, int], to_the_bit: bool = False
    ) -> Evaluation:
        """Raises Refuted if the two sides differ on these inputs, and otherwise gives all that was computed."""
        inputs: dict[SSAValue, Array] = dict(zip(nn.entry_of(module).args, feeds))
        if change.copy is not None:
            inputs.update(zip(change.copy.args, feeds))
        values = Evaluation(inputs, sizes)
        for old, new in change.pairs:
            try:
                values.of(old)
            except Error:  # the graph does not take these inputs, as when an index is out of range
                break
            try:
                values.of(new)
            except Error as error:
                if any(_has_stray_index(op, values) for op in ops_in(module)):
                    break
                raise Refuted(f"it fails where the original does not: {error}", module, feeds) from None
            if to_the_bit:
                fault = fault_in_bits(values, old, new)
            else:
                fault = fault_beyond_noise(values, old, new, self.numerics)
            if fault:
                raise Refuted(fault, module, feeds)
        return values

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
            has_sums = any(isinstance(each.operator, _SUMS) for each in ops_in(module))
            to_the_bit = self.numerics is Numerics.EXACT and not has_sums
            self.check(module, self.change(module, [op]), list(map(np.asarray, feeds)), {}, to_the_bit=to_the_bit)
        raise Undecided("the formulas do not show it, though z3's counterexample is none in NumPy")

    def compare(self, module: ModuleOp, new: Block) -> None:
        """Raises Undecided unless the copy that an analysis has rewritten equals the function for all inputs."""
        old, meanings = nn.entry_of(module).body.block, Meanings(self._algebra(module))
        results = meanings.of_block(old, arguments := list(map(meanings.of, old.args)))
        given = list(meanings.algebra.conditions)
        if self._differ(meanings, results, meanings.of_block(new, arguments), given):
            raise Undecided("the formulas do not show it")

    def _algebra(self, module: ModuleOp) -> Algebra:
        used = {nn.type_of(op.results[0]).dtype for op in ops_in(module)}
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
        claims: list[tuple[list[tuple[Term, Term]], list[Term]]] = [([pair], []) for pair in unequal]
        claims += [([], [condition]) for condition in needed]
        for equal, true in claims:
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


def _has_stray_index(op: nn.Op, values: Evaluation) -> bool:
    """Whether a gather has an index out of range. That is an error, though it goes unnoticed in an empty tensor."""
    if not isinstance(op.operator, nn.Gather) or op.results[0] not in values.known:
        return False
    data, indices = map(values.of, op.operands)
    length = data.shape[op.operator.axis]
    return not all(-length <= index < length for index in indices.ravel().tolist())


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
