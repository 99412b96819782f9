"""The optimizer's pipelines and passes as xDSL passes, by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from nnopt.core.settings import Settings
from nnopt.core.target import PRESETS, Target, target_named
from nnopt.dialects import nn
from nnopt.dialects.text.modules import adopt
from nnopt.pipeline.presets import Optimizer, codegen_passes, declutter_passes, with_users_passes
from nnopt.rewrite import EXACT, Checks, Pass, Rewrite, Rule
from nnopt.rewrite.passes import CanonicalPatterns
from nnopt.transforms.declutter.constants import FOLD_CONSTANTS
from nnopt.transforms.declutter.simplify import SIMPLIFY


@dataclass(frozen=True, kw_only=True)
class OptimizerPass(ModulePass, Settings):
    """A pass or a pipeline for xDSL. Its options are the settings and these."""

    passes: ClassVar[Callable[[Target], list[Pass]]]
    takes_users_passes: ClassVar[bool]
    """Unless this is set, it takes only those of a user's rules that join it."""

    disabled_rules: tuple[str, ...] = ()
    steps: int | None = None
    """If it is set, this is the number of patches after which the pass stops."""
    check: bool = False
    """If it is set, both sides of each patch are evaluated on random inputs."""
    target: str = "host"
    threads: int = 1

    def optimizer(self, theirs: Sequence[Pass | Rewrite] = ()) -> Optimizer:
        settings = Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})
        ours = type(self).passes(target_named(self.target, self.threads))
        optimizer = with_users_passes(ours, theirs, settings, only_joining=not self.takes_users_passes)
        optimizer = optimizer.stopping_at(self.steps)
        return optimizer.checking(Checks.PARANOID if self.check else Checks.PASSES)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        adopt(op)
        self.optimizer().optimize(op)


def named_pass(spelling: str, choose: Callable[[Target], list[Pass]], *, is_open: bool = False) -> type[OptimizerPass]:
    """xDSL tells passes apart by class."""

    class Named(OptimizerPass):
        name = spelling
        passes = choose
        takes_users_passes = is_open

    return Named


def _all_passes(target: Target) -> dict[str, Pass]:
    return {one.name: one for one in (*declutter_passes(), *codegen_passes(target))}


def _alone(name: str) -> type[OptimizerPass]:
    return named_pass(name, lambda target: [_all_passes(target)[name]])


_AVX2 = PRESETS["avx2"]
EVERY_PASS = _all_passes(replace(_AVX2, ways=(*_AVX2.ways, "vdpbf16ps")))
"""The passes as they are listed and proved, which is for a machine on which each rule can fire."""

PASSES: dict[str, type[ModulePass]] = {
    kind.name: kind
    for kind in (
        named_pass("nn-prop-consts", lambda target: [FOLD_CONSTANTS]),
        named_pass("nn-declutter", lambda target: declutter_passes(), is_open=True),
        named_pass("nn-codegen", codegen_passes),
        *map(_alone, EVERY_PASS),
    )
}

nn.CANONICAL_PATTERNS.append(
    CanonicalPatterns(rule for rule in SIMPLIFY.rules if isinstance(rule, Rule) and rule.numerics is EXACT)
)
