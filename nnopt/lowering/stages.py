"""What each stage of the IR may hold, and the verifier that holds a module to it.

The passes rely on all that is declared here, and on nothing else. So text that the verifier accepts computes what it
would upstream, and any other is refused with the op at fault and the reason.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.dialects.func import CallOp, FuncOp

from nnopt.core.build import source_digest
from nnopt.core.errors import Error
from nnopt.core.target import Target
from nnopt.dialects import nn
from nnopt.dialects.lowered import ScheduleAttr, TargetAttr
from nnopt.dialects.validity import verify_attributes, verify_module, verify_outline
from nnopt.lowering.conventions import accesses, functions, lanes, matrices, nests, require, sizes, tiles, values
from nnopt.lowering.emit import attributes as labels
from nnopt.lowering.emit.indices import INDEX_ARITHMETIC
from nnopt.lowering.emit.numbers import LANEWISE


@dataclass(frozen=True)
class Stage:
    """The two stages in the `nn` dialect declare nothing here, since that dialect verifies itself."""

    name: str
    ops: frozenset[str] = frozenset()
    attributes: frozenset[str] = frozenset()
    """Its functions, their arguments and their ops may have these attributes of ours. Other tools' are ignored."""
    conventions: tuple[Callable[[FuncOp], None], ...] = ()

    @property
    def is_lowered(self) -> bool:
        return bool(self.ops)


def _of(dialect: str, names: str) -> frozenset[str]:
    return frozenset(f"{dialect}.{name}" for name in names.split())


_EVERYWHERE = (
    LANEWISE
    | INDEX_ARITHMETIC
    | {"arith.index_cast", "cf.assert", "nn.size", "nn.result"}
    | _of("func", "func call return")
    | _of("affine", "for yield")
    | _of("scf", "for if while condition yield")
)
_LINALG = _of("linalg", "generic fill index yield")
_TENSORS = _of("tensor", "empty extract insert extract_slice insert_slice reshape from_elements cast dim")
_MEMREFS = _of("memref", "load store subview reinterpret_cast cast")
_TILES = (
    _of("affine", "load store vector_load vector_store")
    | _of("memref", "alloca prefetch")
    | _of("nn", "tile.join tile.split tile.outer_product lanes.index lanes.integers lanes.load lanes.store")
    | _of("nn.matrix", "acquire product drain release")
    | _of("vector", "load store maskedload maskedstore create_mask broadcast extract insert shuffle reduction fma")
)

_LABELS = frozenset(
    {labels.KIND, labels.COST, nn.GUARDS, labels.PARALLEL, labels.SYMBOL, labels.DIMS, labels.STRIDES}
    | {labels.INPUT, labels.OUTPUT, labels.TYPE, labels.WEIGHT, nn.FIXED, labels.BRANCH_GUARDS, nn.INTERFACE}
    | {labels.GROWTHS}
)

_ON_GENERICS = frozenset({labels.SCHEDULE, labels.PLAN, labels.SUM_BLOCK})

_ALWAYS = (
    values.types_are_plain,
    functions.arguments_say_their_layout,
    functions.entry_takes_the_signature,
    sizes.sizes_are_defined_once,
    functions.calls_pass_the_open_dimensions,
)
_ON_INDICES = (
    values.arithmetic_is_on_numbers,
    values.views_keep_their_axes,
    accesses.accesses_stay_in_their_buffers,
    nests.threads_keep_apart,
)
_ON_MEMREFS = (functions.nothing_is_returned, functions.calls_pass_the_right_layouts, sizes.results_are_dense)
_ON_NESTS = (values.there_are_no_vectors, nests.generics_are_loop_nests)
_ON_TILES = (
    values.vectors_have_fixed_lanes,
    tiles.tiles_keep_their_form,
    matrices.engine_is_held,
    lanes.lane_indices_stay_in_vectors,
    values.allocations_are_bounded,
)

NN, KERNELS = Stage("nn"), Stage("kernels")
LINALG = Stage(
    "linalg",
    _EVERYWHERE | _LINALG | _TENSORS,
    _LABELS | _ON_GENERICS,
    (*_ALWAYS, values.only_tensors_are_carried, *_ON_NESTS, *_ON_INDICES, functions.results_go_into_arguments),
)
MEMREF = Stage(
    "memref",
    _EVERYWHERE | _LINALG | _MEMREFS | {"memref.alloc"},
    _LABELS | _ON_GENERICS,
    (*_ALWAYS, values.nothing_is_carried, *_ON_NESTS, *_ON_INDICES, *_ON_MEMREFS),
)
LOOPS = Stage(
    "loops",
    _EVERYWHERE | _MEMREFS | _TILES | {"memref.alloc"},
    _LABELS,
    (*_ALWAYS, values.only_totals_are_carried, *_ON_INDICES, *_ON_MEMREFS, *_ON_TILES),
)
AFFINE = Stage(
    "affine",
    _EVERYWHERE | _MEMREFS | _TILES | {"memref.view", "nn.thread", "nn.reserve"},
    _LABELS | {labels.ARENA, labels.FENCES},
    LOOPS.conventions,
)
_LOWERED = {stage.name: stage for stage in (LINALG, MEMREF, LOOPS, AFFINE)}


def stage_of(module: ModuleOp) -> Stage:
    """A module of kernels is still one of the `nn` dialect, and counts as that."""
    name = module.attributes.get(nn.STAGE)
    if name is None:
        return NN
    is_ours = module.attributes.get(labels.COMPILER) == StringAttr(source_digest())
    if not (is_ours and isinstance(name, StringAttr) and name.data in _LOWERED):
        raise Error("this lowered IR was written by another version of nnopt; lower it again from the nn stage")
    return _LOWERED[name.data]


def enter(module: ModuleOp, stage: Stage, target: Target, functions: Sequence[FuncOp]) -> None:
    """Turns a module into one of this stage, which holds these functions in place of its own."""
    for op in list(module.ops):
        module.body.block.detach_op(op)
    module.body.block.add_ops(functions)
    module.attributes[labels.TARGET] = TargetAttr(target)
    module.attributes.update({nn.STAGE: StringAttr(stage.name), labels.COMPILER: StringAttr(source_digest())})


def verify(module: ModuleOp) -> None:
    """Raises InvalidOp unless the module is valid, and holds only what its stage may."""
    stage = stage_of(module)
    verify_module(module)
    if not stage.is_lowered:
        return
    require(isinstance(module.attributes.get(labels.TARGET), TargetAttr), module, f"it has lost its {labels.TARGET}")
    defined: dict[str, FuncOp] = {}
    for function in module.ops:
        require(isinstance(function, FuncOp), function, "a module holds only functions")
        assert isinstance(function, FuncOp)
        verify_outline(function)
        is_entry = function.sym_name.data == labels.ENTRY
        is_placed = is_entry == (function.next_op is None) == (function.sym_visibility is None)
        require(is_placed, function, f"the last function must be @{labels.ENTRY}, and the only public one")
        _verify_contents(function, stage, defined)
        for convention in stage.conventions:
            convention(function)
        defined[function.sym_name.data] = function
    require(defined, module, f"it has no function @{labels.ENTRY}")


def _verify_contents(function: FuncOp, stage: Stage, defined: dict[str, FuncOp]) -> None:
    for _, own in labels.arguments_of(function):
        verify_attributes(function, own, stage.attributes)
    for op in function.walk():
        require(op.name in stage.ops, op, f"the {stage.name} stage cannot hold this op")
        require(all(len(region.blocks) <= 1 for region in op.regions), op, "a region must be one block")
        verify_attributes(op, op.attributes, stage.attributes)
        require(isinstance(op.attributes.get(labels.SCHEDULE), ScheduleAttr | None), op, "its schedule is malformed")
        if isinstance(op, CallOp):
            require(op.callee.root_reference.data in defined, op, "a function must be defined before its callers")
