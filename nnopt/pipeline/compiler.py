"""The way from a module to a program, as one list of phases."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from nnopt.core.errors import Error
from nnopt.core.program import Program
from nnopt.core.progress import report_progress
from nnopt.core.settings import Settings
from nnopt.core.system.collector import paused_gc
from nnopt.core.target import Target
from nnopt.dialects import nn
from nnopt.lowering import stages
from nnopt.lowering.affine_to_llvm.program import to_program
from nnopt.lowering.arena.conversion import plan_arena
from nnopt.lowering.bufferize.conversion import bufferize
from nnopt.lowering.emit import attributes
from nnopt.lowering.linalg_to_affine.conversion import to_affine
from nnopt.lowering.nn_to_linalg.placement import to_linalg
from nnopt.lowering.stages import AFFINE, KERNELS, LINALG, LOOPS, MEMREF, NN, Stage
from nnopt.pipeline.presets import Optimizer, codegen_passes, declutter_passes, optimize_and_report, with_users_passes
from nnopt.rewrite import Checks, Pass
from nnopt.rewrite.driver import Witness

Observer = Callable[[str, ModuleOp], None]


@dataclass(frozen=True)
class Options:
    """All that a compile depends on, apart from the module."""

    target: Target
    settings: Settings = field(default_factory=Settings)
    passes: tuple[Any, ...] = ()
    """A user's rules and passes."""
    witness: Witness | None = None
    plain: bool = False
    """Ignore the schedules, and write scalar loops."""
    fenced: bool = False
    """Leave a gap after each buffer, which the runtime can protect."""
    profile: bool = False
    """Note the time after each call of a kernel."""


@dataclass(frozen=True)
class Optimization:
    """A phase that rewrites the `nn` dialect by rules. A user's own run in the first, unless they join a pass."""

    name: str
    gives: Stage
    passes: Callable[[Target], list[Pass]]
    serves: str
    """The lossy setting whose rules are among the passes."""

    def optimizer(self, options: Options) -> Optimizer:
        ours = self.passes(options.target)
        optimizer = with_users_passes(ours, options.passes, options.settings, only_joining=self.gives is not NN)
        optimizer.witness = options.witness
        optimizer.verifies_input = self.gives is NN or bool(options.passes) or not options.settings.optimize
        return optimizer.checking(Checks.PATCHES)

    def run(self, module: ModuleOp, options: Options) -> None:
        optimize_and_report(self.optimizer(options), module, [self.serves])


@dataclass(frozen=True)
class Conversion:
    """A phase that turns the functions of one stage into those of the next. Callees come before their callers."""

    name: str
    takes: Stage
    gives: Stage
    convert: Callable[..., Iterable[FuncOp]]
    reads: tuple[str, ...] = ()
    """The fields of `Options` that `convert` takes after the functions."""

    def converted(self, functions: Iterable[FuncOp], options: Options) -> Iterable[FuncOp]:
        return self.convert(functions, **{name: getattr(options, name) for name in self.reads})

    def run(self, module: ModuleOp, options: Options) -> None:
        if (current := stages.stage_of(module)) is not self.takes:
            needed = f"{self.name} needs a module at the {self.takes.name} stage"
            raise Error(f"{needed}, but this one is at the {current.name} stage")
        if current.is_lowered:
            options = replace(options, target=attributes.target_of(module))
        stages.enter(module, self.gives, options.target, list(self.converted(nn.functions_of(module), options)))


PIPELINE: tuple[Optimization | Conversion, ...] = (
    Optimization("nn-declutter", NN, lambda target: declutter_passes(), "weights"),
    Optimization("nn-codegen", KERNELS, codegen_passes, "precision"),
    Conversion("nn-to-linalg", NN, LINALG, to_linalg, ("target",)),
    Conversion("nn-bufferize", LINALG, MEMREF, bufferize),
    Conversion("nn-linalg-to-affine", MEMREF, LOOPS, to_affine, ("plain",)),
    Conversion("nn-plan-arena", LOOPS, AFFINE, plan_arena, ("target", "fenced")),
)


def optimizers_of(options: Options) -> dict[str, Optimizer]:
    """What a compile runs before it lowers, by the stage that each gives."""
    return {phase.gives.name: phase.optimizer(options) for phase in PIPELINE if isinstance(phase, Optimization)}


def phases_up_to(stage: str, module: ModuleOp) -> Sequence[Optimization | Conversion]:
    """Gives the phases that take a module from wherever it is to a stage."""
    names, current = [phase.gives.name for phase in PIPELINE], stages.stage_of(module)
    if names.index(current.name) > names.index(stage):
        raise Error(f"this module is at the {current.name} stage, and cannot go back to the {stage} stage")
    return PIPELINE[names.index(current.name) + 1 if current.is_lowered else 0 : names.index(stage) + 1]


def lower(module: ModuleOp, stage: str, options: Options, after_phase: Observer | None = None) -> None:
    """Takes a module from wherever it is up to `stage`, in place."""
    current = stages.stage_of(module)
    with paused_gc(), blaming_input(current):
        for phase in phases_up_to(stage, module):
            report_progress(f"compiling: {phase.name}")
            phase.run(module, options)
            if current.is_lowered:  # it came from outside, and may hold what only a later stage refuses
                stages.verify(module)
            if after_phase is not None:
                after_phase(phase.name, module)


def compile_module(module: ModuleOp, options: Options, after_phase: Observer | None = None) -> Program:
    """Makes one module of LLVM IR of the whole model. `module` is used up, and keeps its target if it is lowered."""
    with paused_gc(), blaming_input(stages.stage_of(module)):
        lower(module, AFFINE.name, options, after_phase)
        functions = nn.functions_of(module)
        weights = attributes.take_weights(functions[-1])
        program = to_program(functions, attributes.target_of(module), profile=options.profile)
        return replace(program, weights=tuple(weights))


def to_last_stage(functions: Iterable[FuncOp], stage: Stage, options: Options) -> Iterable[FuncOp]:
    """Takes lowered functions through the remaining phases."""
    for phase in PIPELINE:
        if isinstance(phase, Conversion) and phase.takes is stage:
            functions, stage = phase.converted(functions, options), phase.gives
    return functions


@contextmanager
def blaming_input(stage: Stage) -> Iterator[None]:
    """Lowered IR that trips a pass although its verifier accepted it is still the input's fault, and no crash."""
    try:
        yield
    except (AssertionError, AttributeError, LookupError, MemoryError, StopIteration, TypeError, ValueError) as error:
        if not stage.is_lowered:
            raise
        raise Error(f"this lowered IR is not in the form that nnopt writes ({error!r:.200})") from error
