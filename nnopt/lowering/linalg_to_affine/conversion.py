"""linalg on buffers to affine loops and vector ops."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ArrayAttr, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.lowered import ScheduleAttr
from nnopt.lowering import conventions
from nnopt.lowering.emit.builder import element_of
from nnopt.lowering.emit.indices import apply_map
from nnopt.lowering.emit.layouts import Layout
from nnopt.lowering.emit.rebuilder import Rebuilder
from nnopt.lowering.linalg_to_affine.nests import Evaluator, Nest, Reference, View
from nnopt.lowering.linalg_to_affine.tiles import Tiler
from nnopt.schedule.loops import Schedule


def to_affine(module: ModuleOp, *, plain: bool = False) -> None:
    """With `plain`, schedules are ignored: each linalg op becomes scalar loops."""
    conventions.require_stage(module, "nn-linalg-to-affine", "memref")
    *kernels, entry = nn.functions_of(module)
    conventions.advance(module, "loops", [*(_Lowering(kernel, plain).rebuild() for kernel in kernels), entry])


class _Lowering(Rebuilder):
    """Subviews are folded into the accesses, so that the loops index the kernel's own arguments."""

    def __init__(self, function: FuncOp, plain: bool) -> None:
        self.plain = plain
        self.views: dict[SSAValue, View] = {}
        self.pending: list[Operation] = []
        """The fill and the reduction whose epilogue is yet to come."""
        super().__init__(function)

    def argument(self, old: SSAValue, labels: conventions.Labels) -> None:
        super().argument(old, labels)
        self._define(old, conventions.layout_of(old, labels))

    def _define(self, old: SSAValue, layout: Layout) -> None:
        self.views[old] = View(self.values[old], layout, (0,) * len(layout.shape), layout.shape)

    def rebuild(self) -> FuncOp:
        function = super().rebuild()
        for op in reversed(list(function.walk())):
            is_dead = op.results and not op.regions and not any(result.uses for result in op.results)
            if is_dead:  # such as the buffers of totals, which stayed in registers
                Rewriter.erase_op(op)
        return function

    def convert(self, op: Operation) -> None:
        match op.name:
            case "memref.alloc":
                layout = Layout.dense(self.indices.sizes(op, op.operands))
                self.values[op.results[0]] = self.builder.allocate(layout.shape, element_of(op.results[0]))
                self._define(op.results[0], layout)
            case "memref.subview":
                source, (starts, sizes, _) = self.views[op.operands[0]], self.indices.window(op)
                origin = tuple(a + b for a, b in zip(source.origin, starts))
                self.views[op.results[0]] = source._replace(origin=origin, shape=sizes)
            case "linalg.fill":
                self.pending = [op]
            case "linalg.generic" if len(self.pending) == 1:
                self.pending.append(op)
            case "linalg.generic":
                if (conventions.EPILOGUE in op.attributes) != bool(self.pending):
                    raise Error("a reduction must be a linalg.fill, a linalg.generic, and its epilogue")
                self._emit([*self.pending, op])
                self.pending = []
            case _:
                super().convert(op)

    def _emit(self, ops: Sequence[Operation]) -> None:
        main = ops[len(ops) // 2]
        attribute = main.attributes.get(conventions.SCHEDULE)
        schedule = attribute.data if isinstance(attribute, ScheduleAttr) and not self.plain else Schedule()
        start, epilogue = (self.value(ops[0].operands[0]), self._evaluator(ops[2])) if len(ops) > 1 else (None, None)
        Tiler(self.builder, schedule, self._evaluator(main), start, epilogue).emit()

    def _evaluator(self, op: Operation) -> Evaluator:
        maps, kinds = op.properties["indexing_maps"], op.properties["iterator_types"]
        assert isinstance(maps, ArrayAttr) and isinstance(kinds, ArrayAttr)
        names = [f"%loop{number}" for number in range(len(kinds))]
        loops = [dims.symbol(name, 0) for name in names]
        extents: dict[Dim, Dim] = {}
        operands = []
        for value, attribute in zip(op.operands, maps):
            view, index = self.views[value], apply_map(attribute, loops)
            extents.update(zip(index, view.shape))
            operands.append(Reference(view, tuple(a + b for a, b in zip(view.origin, index))))
        count = len(op.inputs)  # type: ignore[attr-defined]
        reductions = sum(kind.data == "reduction" for kind in kinds)
        sizes = tuple(extents[loop] for loop in loops)
        nest = Nest(names, sizes, reductions, operands[:count], operands[count:], op.regions[0].block)
        return Evaluator(self.builder, nest, self.indices, self.views, self.value)
