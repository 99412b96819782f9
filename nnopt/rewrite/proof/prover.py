"""The verdict on a rewrite.

Nothing about a rule is stated for the prover. Graphs come from its pattern, its own guards and body run on each, and
both sides are compared on numbers and then as formulas. A rule of scalar functions that looks at no shape means the
same on scalars as on any tensor, so its graphs without axes, in every dtype, prove it. Any other is decided on each
small graph in turn. Whatever the formulas say, the probes then try it on numbers far from those graphs.
"""

from __future__ import annotations

from random import Random
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from nnopt.dialects import nn
from nnopt.rewrite import patterns
from nnopt.rewrite.patch import Numerics
from nnopt.rewrite.proof.choices import Enumeration, Picker, varied
from nnopt.rewrite.proof.examples import LARGEST_PIN, examples_of, ops_in, settings_for
from nnopt.rewrite.proof.instances import SCALARS, Style, instance_of, members_of
from nnopt.rewrite.proof.open_runs import OpenRuns
from nnopt.rewrite.proof.probes import Probes
from nnopt.rewrite.proof.stand_ins import NeedsNumbers, Sight
from nnopt.rewrite.proof.terms import Undecided
from nnopt.rewrite.proof.trials import Refuted, Trials
from nnopt.rewrite.rules import Rewrite, Rule

# Work is counted in graphs and not in seconds, so that a verdict is the same on every machine.
MOST_SCALAR_GRAPHS = 8000
USUAL_WORK, MOST_WORK = 900, 6000
"""The graphs of a further distance are begun if they are likely to fit USUAL_WORK, and given up past MOST_WORK."""
WORK_OF_A_FIRING, WORK_OF_A_QUESTION, WORK_OF_GIVING_UP, MONOMIALS_PER_GRAPH = 2, 8, 150, 400
ENOUGH_GRAPHS = 20

_NEEDS_NUMBERS = "it computes with its constants in NumPy"


class Verdict(NamedTuple):
    kind: str
    """One of proved, bounded, tested, false and unchecked."""
    detail: str
    counterexample: str = ""


def prove(rewrite: Rewrite, effort: int = 1) -> Verdict:
    """Checks a rewrite as far as it can. `effort` multiplies the number of graphs that are tried."""
    try:
        with np.errstate(all="ignore"):
            verdict = _of_rule(rewrite, effort) if isinstance(rewrite, Rule) else _of_analysis(rewrite, effort)
    except Refuted as refuted:
        return Verdict("false", str(refuted), refuted.counterexample)
    return verdict or Verdict("unchecked", f"it fired on no graph; give it one with @{rewrite.name}.example")


def _arithmetic(rewrite: Rewrite) -> str:
    return "in IEEE floats and bit vectors" if rewrite.numerics is Numerics.EXACT else "in the reals and bit vectors"


def _graphs(count: int) -> str:
    return "1 graph" if count == 1 else f"{count} graphs"


_ON_EXAMPLES = f"its examples, with each open size from 1 to {LARGEST_PIN}"


def _of_analysis(rewrite: Rewrite, effort: int) -> Verdict | None:
    trials, count = Trials(rewrite, settings_for(rewrite)), 0
    reason = "it gives up precision" if rewrite.numerics is Numerics.LOSSY else ""
    for module in examples_of(rewrite):
        if (after := trials.sample(module).copy) is not None:
            count += 1
            if any(isinstance(op.operator, nn.Constant) and op.operator.value.array.size > 1 for op in ops_in(module)):
                reason = reason or "it works on the numbers of its examples' constants"
            if not reason:
                try:
                    trials.compare(module, after)
                except Undecided as undecided:
                    reason = str(undecided)
    probes = Probes(trials, effort)
    probes.try_examples()
    if probes.crash is not None:
        raise probes.crash
    if not count:
        return None
    if reason:
        return Verdict("tested", f"on {_graphs(count)}, as {reason}")
    return Verdict("bounded", f"{_arithmetic(rewrite)}, on {_ON_EXAMPLES}")


def _of_rule(rule: Rule, effort: int) -> Verdict | None:
    study = _Study(rule)
    is_proved = _is_elementwise(rule.pattern) and study.prove_on_scalars()
    on_examples = study.try_examples()
    usual, most = effort * USUAL_WORK, effort * MOST_WORK
    if is_proved:  # the small graphs then only cross-check the proof
        usual = most = usual // 3
    elif study.firings and rule.examples:  # a rule has examples because small graphs seldom reach it
        most = usual
    extent = study.try_small_graphs(usual, most)
    study.probe(effort)
    if not study.firings:
        return None
    if is_proved:
        return Verdict("proved", _arithmetic(rule))
    if extent is None and not study.doubt and study.trials.refusals and not on_examples.is_bounded:
        extent = study.try_without(study.trials.refusals.most_common(1)[0][0])
    if extent is None and on_examples.is_bounded and not study.doubt:
        extent = _ON_EXAMPLES
    if extent is None:
        reason = study.doubt or on_examples.doubt or "no small graph makes it fire"
        return Verdict("tested", f"on {_graphs(study.firings)}, as {reason}")
    return Verdict("bounded", f"{_arithmetic(rule)}, on {extent}")


def _is_elementwise(pattern: nn.Expr) -> bool:
    match pattern:
        case nn.Apply(operator=operator) if not isinstance(operator, nn.Elementwise | nn.Constant):
            return False
        case patterns.FamilyApply(family, _):
            kinds = (kind if isinstance(kind, type) else type(kind) for kind in members_of(family))
            if not all(issubclass(kind, nn.Elementwise) for kind in kinds):
                return False
        case patterns.ViewApply(view, _, _) if not all(_is_elementwise(case.pattern) for case in view.cases):
            return False
    return all(map(_is_elementwise, patterns.children(pattern)))


def _has_open_parameter(op: nn.Op) -> bool:
    """Whether it has a parameter of which the graphs try only a few values, as an elementwise op of a user's may."""
    return bool(op.operands) and not all(isinstance(x, np.dtype | bool) for x in op.operator.parameters.values())


class _OnExamples(NamedTuple):
    is_bounded: bool
    doubt: str


class _Study:
    """All that is found out about one rule."""

    def __init__(self, rule: Rule) -> None:
        self.rule, self.settings = rule, settings_for(rule)
        self.trials, self.runs = Trials(rule, self.settings), OpenRuns(rule, self.settings)
        self.style = Style()
        self.firings = self.work = 0
        self.doubt = ""
        """Why some graph could not be decided."""
        self._firing: list[list[int]] = []
        self._idle: list[list[int]] = []
        """The scripts of the well-typed graphs of the present style, by whether the rule fired on their numbers."""

    def prove_on_scalars(self) -> bool:
        runs = OpenRuns(self.rule, self.settings, for_any_operands=True)
        for count, picker in enumerate(Enumeration().level()):
            if (module := self._instance(picker, Style(scalar=True))) is not None:
                op = ops_in(module)[-1]
                fires = self._fires(module, op)
                if any(map(_has_open_parameter, ops_in(module))):
                    return False
                try:
                    self.trials.decide(module, op, runs, has_fired=fires)
                except (NeedsNumbers, Undecided):
                    return False
            if runs.looked_at or count == MOST_SCALAR_GRAPHS:
                return False
        return True

    def try_examples(self) -> _OnExamples:
        decided, doubt = 0, ""
        for module in examples_of(self.rule):
            for op in ops_in(module):
                if self._fires(module, op) and not doubt:
                    try:
                        decided += self.trials.decide(module, op, self.runs, has_fired=True)
                    except (NeedsNumbers, Undecided) as error:
                        doubt = str(error) or _NEEDS_NUMBERS
        return _OnExamples(decided > 0 and not doubt, doubt)

    def try_small_graphs(self, usual: int = USUAL_WORK, most: int = MOST_WORK) -> str | None:
        """Tries the pattern's graphs in the order of their distance from the plainest, and then some at random.

        It says, in words for the verdict, on which graphs the rule was decided, or gives None if it fired on none of
        those. It starts again whenever the rule turns out to need graphs of another style.
        """
        enumeration, style, start = Enumeration(), self.style, self.work
        scripts: list[list[int]] = []  # of the graphs on which the rule can fire
        self._firing, self._idle = [], []
        decided = distance = 0
        while not enumeration.is_exhausted and self.work - start < most:
            is_enough = len(scripts) >= ENOUGH_GRAPHS
            if scripts and self.work - start + enumeration.waiting > (usual if is_enough else most // 2):
                break
            for picker in enumeration.level():
                if self._try(picker):
                    scripts.append(picker.taken)
                if self.style != style:
                    return self.try_small_graphs(usual, most)
                if self.work - start >= most:
                    break
            else:
                if not self.doubt:
                    decided, distance = len(scripts), enumeration.finished
        self._try_at_random(scripts, usual // 6 if scripts else usual)
        if self.style != style:
            return self.try_small_graphs(usual, most)
        extent = f"the {_graphs(decided)} within distance {distance}"
        if style.lists_scalars:
            extent += f", with scalar constants among {', '.join(map(str, SCALARS))}"
        if style.computes_operands:
            extent += ", with operands that one or two functions compute"
        return extent if decided else None

    def probe(self, effort: int) -> None:
        """A proved rule is probed too, since a proof in the reals says nothing of overflow, NaN and infinity."""
        probes = Probes(self.trials, effort)
        probes.try_examples()
        for script in (self._firing or self._idle)[:effort]:
            probes.try_each_twist(self.rule, self.style, script)
        probes.try_open_sizes(self.rule, self.style, self._firing, self._idle)
        probes.try_at_random(self.rule, self.style, self._firing, self._idle)
        if probes.crash is not None:
            raise probes.crash
        self.firings += probes.firings

    def try_without(self, guard: str) -> str | None:
        """Decides the rule without a guard that only large tensors satisfy. What is true without it is true with it."""
        other = _Study(self.rule.changed(guards=[each for each in self.rule.guards if each.name != guard]))
        try:
            extent = other.try_small_graphs()
        except Refuted:
            return None
        return extent and f"{extent}, even without {guard}"

    def _try_at_random(self, scripts: list[list[int]], random_work: int) -> None:
        """Each graph on which it fires is a start for further ones, so they drift far from the plainest."""
        random, limit, style = Random(0), self.work + random_work, self.style
        while self.work < limit and self.style == style:
            picker = varied(random.choice(scripts or [[random.randrange(4) for _ in range(32)]]), random)
            if self._try(picker, may_doubt=False):
                scripts.append(picker.taken)

    def _fires(self, module: ModuleOp, op: nn.Op) -> bool:
        """Whether the rule fires on the graph's own constants. If so, it is checked on numbers, and counted."""
        fires = bool(self.trials.sample(module, [op]).pairs)
        self.firings += fires
        return fires

    def _instance(self, picker: Picker, style: Style) -> ModuleOp | None:
        return instance_of(self.rule.pattern, picker, style, self.trials.random)

    def _try(self, picker: Picker, *, may_doubt: bool = True) -> bool:
        """Whether the rule can fire on the graph. It may find that the rule needs graphs of another style."""
        self.work += 1
        if (module := self._instance(picker, self.style)) is None:
            return False
        op, questions, monomials = ops_in(module)[-1], self.trials.questions, self.trials.monomials
        fires = self._fires(module, op)
        (self._firing if fires else self._idle).append(picker.taken)
        try:
            fires = fires if self.doubt else self.trials.decide(module, op, self.runs, has_fired=fires)
        except (NeedsNumbers, Undecided) as error:
            if may_doubt and not self.style.lists_scalars:
                self.style, self.runs.opens_scalars = self.style._replace(lists_scalars=True), False
            elif may_doubt:
                self.doubt = str(error) or _NEEDS_NUMBERS
            if self.trials.questions > questions:
                self.work += WORK_OF_GIVING_UP
        if Sight.ORIGINS in self.runs.looked_at and _is_elementwise(self.rule.pattern):
            self.style = self.style._replace(computes_operands=True)
        self.work += WORK_OF_A_FIRING * fires + WORK_OF_A_QUESTION * (self.trials.questions - questions)
        self.work += (self.trials.monomials - monomials) // MONOMIALS_PER_GRAPH
        return fires
