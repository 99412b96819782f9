"""The way from a module to a program, as one list of passes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from nnopt.core.collector import paused_gc
from nnopt.core.errors import Error
from nnopt.core.program import Program
from nnopt.core.settings import Settings
from nnopt.core.target import Target
from nnopt.lowering.affine_to_llvm.program import to_program
from nnopt.lowering.arena import plan_arena
from nnopt.lowering.bufferize import bufferize
from nnopt.lowering.conventions import STAGES, stage_of
from nnopt.lowering.linalg_to_affine.conversion import to_affine
from nnopt.lowering.nn_to_linalg.placement import to_linalg
from nnopt.pipeline.presets import compile_optimizers

Observer = Callable[[str, ModuleOp], None]


@contextmanager
def _blaming_input(is_lowered: bool) -> Iterator[None]:
    """The later passes read only what the earlier ones write, so edited IR can trip them anywhere."""
    try:
        yield
    except (AssertionError, AttributeError, LookupError, MemoryError, StopIteration, TypeError, ValueError) as error:
        if not is_lowered:
            raise
        raise Error(f"this lowered IR is not in the form that nnopt writes ({error!r:.200})") from error


def lower(
    module: ModuleOp,
    stage: str,
    *,
    settings: Settings,
    target: Target,
    passes: Iterable[Any] = (),
    after_pass: Observer | None = None,
    fenced: bool = False,
) -> None:
    """In place, from wherever the module is up to `stage`. `passes` are a user's rules and passes."""
    declutter, codegen = compile_optimizers(passes, settings, target).values()
    steps: list[tuple[str, Callable[[ModuleOp], object]]] = [  # one for each of STAGES
        ("nn-declutter", declutter.optimize),
        ("nn-codegen", codegen.optimize),
        ("nn-to-linalg", partial(to_linalg, target=target)),
        ("nn-bufferize", bufferize),
        ("nn-linalg-to-affine", to_affine),
        ("nn-plan-arena", partial(plan_arena, fenced=fenced)),
    ]
    current = stage_of(module)
    if current not in STAGES or STAGES.index(current) > STAGES.index(stage):
        raise Error(f"this module is at the {current} stage, and cannot go back to the {stage} stage")
    first = 0 if current == "nn" else STAGES.index(current) + 1
    with paused_gc(), _blaming_input(current != "nn"):
        for name, run in steps[first : STAGES.index(stage) + 1]:
            run(module)
            if after_pass is not None:
                after_pass(name, module)


def compile_module(
    module: ModuleOp,
    *,
    settings: Settings,
    target: Target,
    passes: Iterable[Any] = (),
    after_pass: Observer | None = None,
    profile: bool = False,
    fenced: bool = False,
) -> Program:
    """The module is used up. One that is already lowered keeps the target that it was lowered for."""
    with paused_gc(), _blaming_input(stage_of(module) != "nn"):
        lower(module, "affine", settings=settings, target=target, passes=passes, after_pass=after_pass, fenced=fenced)
        return to_program(module, profile=profile)
