"""The steps of the lowering as xDSL passes, by name."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from nnopt.core.target import target_named
from nnopt.lowering.arena import plan_arena
from nnopt.lowering.bufferize import bufferize
from nnopt.lowering.linalg_to_affine.conversion import to_affine
from nnopt.lowering.nn_to_linalg.placement import to_linalg


@dataclass(frozen=True)
class ToLinalg(ModulePass):
    name = "nn-to-linalg"
    target: str = "host"
    threads: int = 1

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        to_linalg(op, target_named(self.target, self.threads))


@dataclass(frozen=True)
class Bufferize(ModulePass):
    name = "nn-bufferize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        bufferize(op)


@dataclass(frozen=True)
class ToAffine(ModulePass):
    name = "nn-linalg-to-affine"
    plain: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        to_affine(op, plain=self.plain)


@dataclass(frozen=True)
class PlanArena(ModulePass):
    name = "nn-plan-arena"
    fenced: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        plan_arena(op, fenced=self.fenced)


PASSES: dict[str, type[ModulePass]] = {kind.name: kind for kind in (ToLinalg, Bufferize, ToAffine, PlanArena)}
