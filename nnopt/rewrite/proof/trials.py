"""Tries one rewrite on one graph: on numbers, and then for all values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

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
from nnopt.rewrite.patch import Numerics
from nnopt.rewrite.proof.meanings import Meanings, type_of
from nnopt.rewrite.proof.open_runs import OpenRuns, Outcome
from nnopt.rewrite.proof.samples import difference, draw, evaluated, feeds_for, values_in
from nnopt.rewrite.proof.solver import Problem
from nnopt.rewrite.proof.terms import Algebra, Term, Undecided, name_of
from nnopt.rewrite.rules import Analysis, Rewrite, Rule
from nnopt.rewrite.trace import Trace

_SUMS = (nn.Einsum, nn.MatMul, nn.Conv, nn.AlongAxes, nn.Pool, nn.Cumulative, nn.Attention)


class Refuted(Exception):
    """The rewrite is wrong on this graph."""

    def __init__(self, fault: str, module: ModuleOp, feeds: Sequence[Array] = ()) -> None:
        super().__init__(fault)
        names = [port.name for port in nn.signature_of(nn.entry_of(module)).inputs]
        lines = [f"// {name} = {feed.astype(dtypes.working(feed.dtype)).tolist()}" for name, feed in zip(names, feeds)]
        self.counterexample = "\n".join([*lines, format_module(module).rstrip()])


class Trials:
    def __init__(self, rewrite: Rewrite, settings: Settings) -> None:
        self.rewrite, self.settings, self.numerics = rewrite, settings, rewrite.numerics
        self.random = np.random.default_rng(0)
        self.questions = self.monomials = 0
        """How often the solver was asked, and how large the formulas were."""
        self.refusals = Counter[str]()
        self._proved: set[Any] = set()

    def sample(self, module: ModuleOp, op: nn.Op, feeds: Sequence[Array] | None = None) -> bool:
        """Whether the rule fires at the op. With `feeds`, on them alone, and to the bit if it claims to be exact."""
        assert isinstance(self.rewrite, Rule)
        block, old = nn.entry_of(module).body.block, op.results[0]
        try:
            new = self.rewrite.replacement(op, trace := Trace(self.settings), shared=True)
        except Exception as error:
            raise Refuted(f"it raises {type(error).__name__}: {error}", module) from error
        if new is None:
            self.refusals += trace.rules[self.rewrite.name].refusals
            return False
        if new.types != (nn.type_of(old),):
            raise Refuted(f"it gives {new.types[0] if new.types else 'a pattern'} for {nn.type_of(old)}", module)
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

    def decide(self, module: ModuleOp, op: nn.Op, runs: OpenRuns) -> bool:
        """Whether the rule can fire at the op. If so, it is right there for all values, or this raises."""
        fires = False
        for outcome in runs.outcomes(op):
            fires = True
            if outcome.new.types != (nn.type_of(op.results[0]),):
                raise Undecided("its guards rule out replacements of another type in a way that needs numbers")
            meanings = Meanings(self._algebra(module), outcome.constants)
            try:
                old = meanings.of(op.results[0])
                given = [*(meanings.of(each).item() for each in outcome.conditions), *meanings.algebra.conditions]
                if found := self._differ(meanings, [old], [meanings.of(outcome.new)], given):
                    self._confirm(module, op, outcome, found)
            finally:
                self.monomials += meanings.algebra.work
        return fires

    def _confirm(self, module: ModuleOp, op: nn.Op, outcome: Outcome, found: dict[Any, Array]) -> None:
        """Tries the solver's counterexample in NumPy. It raises Refuted if that agrees, and otherwise Undecided."""
        for value, leaf in outcome.constants.items():
            if leaf in found and isinstance(constant := value.owner, nn.Op) and not constant.operands:
                array = np.broadcast_to(found[leaf], nn.type_of(value).shape)  # type: ignore[arg-type]
                constant.properties["operator"] = nn.OperatorAttr(nn.Constant(nn.WeightsAttr.of(array)))
        feeds = [found.get(x, draw(nn.type_of(x), self.random)) for x in nn.entry_of(module).args]
        self.sample(module, op, feeds)
        raise Undecided("the formulas do not show it, though z3's counterexample is none in NumPy")

    def rewritten(self, module: ModuleOp) -> ModuleOp | None:
        """A copy of the module that the analysis has rewritten, once compared on numbers; None if nothing changed."""
        assert isinstance(self.rewrite, Analysis)
        session = Driver([RulePass(self.rewrite.name, [self.rewrite])], self.settings).session()
        try:
            session.optimize(after := module.clone())
        except Exception as error:
            raise Refuted(f"it raises {type(error).__name__}: {error}", module) from error
        old, new = (nn.entry_of(each).body.block for each in (module, after))
        for inputs in feeds_for(old, self.numerics, self.random) if session.steps else ():
            if (values := values_in(old, inputs)) is None:
                continue
            if (others := values_in(new, inputs)) is None:
                raise Refuted("it fails where the original does not", module, inputs)
            for a, b in zip(nn.yielded(old), nn.yielded(new)):
                if fault := difference(values[a], others[b], self.numerics, values):
                    raise Refuted(fault, module, inputs)
        return after if session.steps else None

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
        arguments = [terms for thing, terms in meanings.variables.items() if isinstance(thing, SSAValue)]
        inputs = {number for terms in arguments for term in terms.flat for number in term.variables}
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
