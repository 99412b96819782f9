"""The optimizer's pipelines, as flat lists."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Self

from xdsl.dialects.builtin import ModuleOp

from nnopt.core.effects import report_effects
from nnopt.core.errors import Error, suggestion
from nnopt.core.settings import LOSSY_SETTINGS, Settings
from nnopt.core.target import Target, target_named
from nnopt.rewrite import Pass, Rewrite
from nnopt.rewrite.driver import Driver
from nnopt.transforms.codegen.expand_dims import EXPAND_DIMS
from nnopt.transforms.codegen.fuse import fuse_pass
from nnopt.transforms.codegen.precision import precision_pass
from nnopt.transforms.codegen.select import select_pass
from nnopt.transforms.codegen.weights import KEEP_EXACT, PREPARE_WEIGHTS
from nnopt.transforms.codegen.write_out import WRITE_OUT
from nnopt.transforms.declutter.arithmetic import DIV_TO_MUL
from nnopt.transforms.declutter.axes import CHANGE_AXES
from nnopt.transforms.declutter.constants import FOLD_CONSTANTS
from nnopt.transforms.declutter.duplicates import PUSH_SPLIT_DOWN
from nnopt.transforms.declutter.hoisting import HOIST
from nnopt.transforms.declutter.layers import MERGE_LAYERS
from nnopt.transforms.declutter.narrowing import NARROW_WEIGHTS
from nnopt.transforms.declutter.products import CONCAT_THEN_EINSUM
from nnopt.transforms.declutter.quantized import USE_INTEGERS
from nnopt.transforms.declutter.recognize import RECOGNIZE
from nnopt.transforms.declutter.scaled_weights import FUSE_AFFINE
from nnopt.transforms.declutter.simplify import SIMPLIFY
from nnopt.transforms.declutter.slices import PUSH_SLICE_UP
from nnopt.transforms.padding.rules import SKIP_PADDING


def declutter_passes() -> list[Pass]:
    return [
        USE_INTEGERS,
        FOLD_CONSTANTS,
        RECOGNIZE,
        SIMPLIFY,
        FUSE_AFFINE,
        DIV_TO_MUL,
        PUSH_SLICE_UP,
        PUSH_SPLIT_DOWN,
        CONCAT_THEN_EINSUM,
        HOIST,
        CHANGE_AXES,
        MERGE_LAYERS,
        NARROW_WEIGHTS,
        SKIP_PADDING,
    ]


def codegen_passes(target: Target) -> list[Pass]:
    return [
        FOLD_CONSTANTS,
        PREPARE_WEIGHTS,
        KEEP_EXACT,
        EXPAND_DIMS,
        select_pass(target),
        SIMPLIFY,
        PUSH_SPLIT_DOWN,
        WRITE_OUT,
        precision_pass(target),
        fuse_pass(target),
    ]


class Optimizer(Driver):
    """A list of passes that rewrites modules in place. Start from a preset, or from `Optimizer()` and add your own."""

    def add_pass(self, new: Pass | Rewrite, index: int | None = None) -> None:
        if isinstance(new, Rewrite) and new.joins is not None:
            known = {one.name for one in (*self.passes, *declutter_passes(), *codegen_passes(target_named("avx2")))}
            if new.joins not in known:
                raise Error(f"rule {new.name} joins '{new.joins}', which is no pass{suggestion(new.joins, known)}")
        super().add_pass(new, index)

    @classmethod
    def prop_consts(cls, settings: Settings | None = None) -> Self:
        """Constant folding alone."""
        return cls._preset([FOLD_CONSTANTS], settings)

    @classmethod
    def declutter(cls, settings: Settings | None = None) -> Self:
        """Every rewrite that is good for any machine. The result is portable."""
        return cls._preset(declutter_passes(), settings)

    @classmethod
    def codegen(cls, settings: Settings | None = None, target: Target | str = "host") -> Self:
        """The choice of layouts, algorithms and kernels for one CPU, named as for `nnopt-opt --target`."""
        return cls._preset(codegen_passes(target_named(target) if isinstance(target, str) else target), settings)

    @classmethod
    def _preset(cls, passes: list[Pass], settings: Settings | None) -> Self:
        return cls(_switched_on(passes, settings or Settings()), settings)


def _switched_on(passes: list[Pass], settings: Settings) -> list[Pass]:
    return [one for one in passes if settings.optimize or one.is_required]


def with_users_passes(
    ours: list[Pass], theirs: Iterable[Pass | Rewrite], settings: Settings, *, only_joining: bool = False
) -> Optimizer:
    """An optimizer of both, which `optimize=False` switches off alike, but for the passes that are required.

    With `only_joining`, it takes none of theirs but the rules that join one of ours.
    """
    optimizer, names = Optimizer(_switched_on(ours, settings), settings), {one.name for one in ours}
    if not settings.optimize:
        return optimizer
    for each in sorted(theirs, key=lambda each: _joins(each) is not None):  # a rule may join one of their passes
        if not only_joining or _joins(each) in names:
            optimizer.add_pass(each)
    return optimizer


def _joins(each: Pass | Rewrite) -> str | None:
    return each.joins if isinstance(each, Rewrite) else None


def optimize_and_report(optimizer: Optimizer, module: ModuleOp, judged: Collection[str] = LOSSY_SETTINGS) -> None:
    """Rewrites in place, and reports for each of these lossy settings that is set whether one of its rules fired."""
    session = optimizer.session()
    optimizer.optimize(module, session)
    fired = {step.rule for step in session.steps}
    rules = [rule for one in optimizer.passes for rule in one.rules if rule.name in fired]
    used = {rule.setting.partition("=")[0] for rule in rules if rule.setting}
    asked = {name: value for name, value in optimizer.settings.lossy.items() if name in judged}
    report_effects({f"{name}={value}": name in used for name, value in asked.items()})


def declutter_with(passes: Iterable[Pass | Rewrite], settings: Settings) -> Optimizer:
    return with_users_passes(declutter_passes(), passes, settings)
