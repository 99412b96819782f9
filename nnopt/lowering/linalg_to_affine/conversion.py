"""linalg on buffers to affine loops and vector ops."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from xdsl.dialects import arith, memref
from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.dialects.func import FuncOp
from xdsl.dialects.linalg.ops import FillOp, GenericOp
from xdsl.ir import Operation, SSAValue

from nnopt.core.shapes.dims import Dim
from nnopt.dialects.xdsl_compat.upstream import MemrefCastOp
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.builder import element_of
from nnopt.lowering.emit.indices import apply_map
from nnopt.lowering.emit.layouts import Layout
from nnopt.lowering.emit.rebuilder import Rebuilder
from nnopt.lowering.emit.structured import copying_body, loop_counters, loop_names, reduction_loops
from nnopt.lowering.linalg_to_affine import reductions
from nnopt.lowering.linalg_to_affine.blocks import emit_nest
from nnopt.lowering.linalg_to_affine.lanes import Box, Point
from nnopt.lowering.linalg_to_affine.matrices import suits_engine
from nnopt.lowering.linalg_to_affine.nests import Evaluator, Nest, Reference
from nnopt.lowering.linalg_to_affine.tiles import Reduction
from nnopt.schedule.schedule import Schedule


def to_affine(functions: Iterable[FuncOp], *, plain: bool = False) -> Iterator[FuncOp]:
    """With `plain`, schedules are ignored: each linalg op becomes scalar loops, which are just as accurate."""
    for function in functions:
        has_linalg = any(op.dialect_name() == "linalg" for op in function.walk())
        yield _Lowering(function, plain).rebuild() if has_linalg else function


class _Lowering(Rebuilder):
    """Subviews are folded into the accesses, so that the loops index the kernel's own arguments."""

    def __init__(self, function: FuncOp, plain: bool) -> None:
        self.plain = plain
        self.boxes: dict[SSAValue, Box] = {}
        self.taken: set[Operation] = set()
        """These ops have become part of the nest of an earlier one."""
        super().__init__(function)

    def argument(self, old: SSAValue, labels: attributes.Labels) -> None:
        super().argument(old, labels)
        self.boxes[old] = Box.whole(self.values[old], attributes.layout_of(old, labels))

    def value(self, old: SSAValue) -> SSAValue:
        op = old.owner
        if isinstance(op, arith.ConstantOp) and isinstance(op.value, IntegerAttr | FloatAttr):
            return self.builder.constant(op.value.value.data, old.type)
        if isinstance(op, memref.SubviewOp | MemrefCastOp):  # Only a use outside a nest needs it as an op.
            self.copy(op)
        return super().value(old)

    def convert(self, op: Operation) -> None:
        if op in self.taken or isinstance(op, reductions.ON_DEMAND):
            return
        match op:
            case GenericOp():
                self._generic(op)
            case FillOp():
                self._fill(op)
            case memref.AllocOp():
                layout = Layout.dense(self.indices.sizes(op, op.dynamic_sizes))
                self.values[op.memref] = self.builder.allocate(layout.shape, element_of(op.memref))
                self.boxes[op.memref] = Box.whole(self.values[op.memref], layout)
            case memref.ReinterpretCastOp():
                self.copy(op)
                _, sizes, strides = self.indices.window(op)
                self.boxes[op.result] = Box.whole(self.values[op.result], Layout(sizes, strides))
            case _:
                super().convert(op)

    def _box(self, old: SSAValue) -> Box:
        op = old.owner
        if isinstance(op, memref.SubviewOp):
            return self._box(op.source).sliced(self.indices.window(op))
        return self._box(op.operands[0]) if isinstance(op, MemrefCastOp) else self.boxes[old]

    def _nest(self, op: GenericOp) -> Nest:
        counters = loop_counters(op)
        extents: dict[Dim, Dim] = {}
        operands = []
        for value, attribute in zip(op.operands, op.indexing_maps):
            box, index = self._box(value), apply_map(attribute, counters)
            extents.update(zip(index, box.shape))
            operands.append(Reference(box, box.locate(index)))
        sizes, count = tuple(extents[counter] for counter in counters), len(op.inputs)
        return Nest(loop_names(op), sizes, len(reduction_loops(op)), operands[:count], operands[count:], op.body.block)

    def _evaluator(self, nest: Nest) -> Evaluator:
        return Evaluator(self.builder, nest, self.indices, self._box, self.value)

    def _schedule(self, op: GenericOp) -> Schedule:
        """Gives a nest's schedule.

        In the entry function it is never parallel, as that has no memory for each thread.
        """
        schedule = Schedule() if self.plain else attributes.schedule_of(op)
        return replace(schedule, parallel=False) if self.function.sym_name.data == attributes.ENTRY else schedule

    def _generic(self, op: GenericOp) -> None:
        """A reduction comes here only if its totals cannot stay in registers. It then runs one step after another."""
        body = self._evaluator(self._nest(op))
        if not body.nest.reductions:
            emit_nest(self.builder, self._schedule(op), body)
            return
        for index in self.builder.loops(body.nest.extents, barrier=True):
            with self.builder.barrier():
                body.store_results(Point(dict(zip(body.nest.loops, index)), 1), {})

    def _fill(self, fill: FillOp) -> None:
        """A fill, the reduction that starts from it and the epilogue after that are one nest."""
        start, totals = self.value(fill.inputs[0]), self._box(fill.outputs[0])
        op = reductions.reduction_after(fill)
        if op is None:
            for index in self.builder.loops(totals.shape):
                self.builder.store(start, totals.memref, totals.locate(index))
            return
        self.taken.add(op)
        nest = self._nest(op)
        schedule = self._safe_schedule(op, fill, nest)
        epilogue = self._take_epilogue(op, nest, schedule)
        reduction = Reduction(start, self._evaluator(epilogue), reductions.sum_block_for(op, fill))
        emit_nest(self.builder, schedule, self._evaluator(nest), reduction)

    def _safe_schedule(self, op: GenericOp, fill: FillOp, nest: Nest) -> Schedule:
        """Gives a reduction's schedule if that keeps its meaning, as it always does in our own text, or plain loops."""
        schedule = self._schedule(op)
        if not reductions.may_reorder(op, fill, schedule):
            return Schedule()
        if schedule.on_engine and not (reductions.is_zero(fill) and suits_engine(schedule, self._evaluator(nest))):
            return Schedule()
        return schedule

    def _take_epilogue(self, op: GenericOp, nest: Nest, schedule: Schedule) -> Nest:
        """Gives the nest after a reduction if the two can be one, and otherwise a nest that only stores the totals."""
        following = reductions.epilogue_after(op)
        if following is not None:
            epilogue = self._nest(following)
            if reductions.may_fuse(nest, epilogue, schedule.repeats_rows_of(nest.extents)):
                self.taken.add(following)
                return epilogue
        parallel, body = len(nest.loops) - nest.reductions, copying_body(element_of(op.outputs[0]))
        return Nest(nest.loops[:parallel], nest.extents[:parallel], 0, nest.outputs, nest.outputs, body)
