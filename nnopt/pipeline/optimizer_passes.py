"""The optimizer's pipelines and passes as xDSL passes, by name, and the list of their rules."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import ClassVar, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from nnopt.core.settings import Settings
from nnopt.core.target import Target, target_named
from nnopt.pipeline.compiler import PIPELINE, Optimization
from nnopt.pipeline.presets import Optimizer
from nnopt.rewrite import Checks, Pass
from nnopt.transforms.declutter.constants import FOLD_CONSTANTS


@dataclass(frozen=True, kw_only=True)
class OptimizerPass(ModulePass, Settings):
    """A pass or a pipeline for xDSL. Its options are the settings and these."""

    passes: ClassVar[Callable[[Target], list[Pass]]]

    disabled_rules: tuple[str, ...] = ()
    steps: int | None = None
    """Stop after so many patches."""
    check: bool = False
    """Evaluate both sides of each patch on random inputs."""
    target: str = "host"
    threads: int = 1

    def optimizer(self) -> Optimizer:
        settings = Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})
        passes = type(self).passes(target_named(self.target, self.threads)) if self.optimize else []
        optimizer = Optimizer(passes, settings).stopping_at(self.steps)
        return optimizer.checking(Checks.PARANOID if self.check else Checks.PASSES)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self.optimizer().optimize(op)


def _named(spelling: str, choose: Callable[[Target], list[Pass]]) -> type[OptimizerPass]:
    """xDSL tells passes apart by class."""

    class Named(OptimizerPass):
        name = spelling
        passes = choose

    return Named


def _all_passes(target: Target) -> dict[str, Pass]:
    optimizations = [phase for phase in PIPELINE if isinstance(phase, Optimization)]
    return {one.name: one for phase in optimizations for one in phase.passes(target)}


def _alone(name: str) -> type[OptimizerPass]:
    return _named(name, lambda target: [_all_passes(target)[name]])


_EVERY_PASS = _all_passes(target_named("avx2"))

PASSES: dict[str, type[ModulePass]] = {
    kind.name: kind
    for kind in (
        _named("nn-prop-consts", lambda target: [FOLD_CONSTANTS]),
        *(_named(phase.name, phase.passes) for phase in PIPELINE if isinstance(phase, Optimization)),
        *map(_alone, _EVERY_PASS),
    )
}


class RuleEntry(NamedTuple):
    name: str
    pass_name: str
    label: str
    equation: str
    conditions: tuple[str, ...]
    """The setting and the guards that must hold."""


def rule_table() -> list[RuleEntry]:
    """Each built-in rule once, under the first pass that uses it."""
    entries: dict[str, RuleEntry] = {}
    for one in _EVERY_PASS.values():
        for rule in one.rules:
            entry = RuleEntry(rule.name, one.name, rule.numerics.value, rule.equation, tuple(rule.conditions))
            entries.setdefault(rule.name, entry)
    return list(entries.values())
