"""The walk over one function, which hands each op to its translation."""

from __future__ import annotations

from xdsl.dialects import affine, cf, memref, scf
from xdsl.dialects.builtin import IndexType
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Block, Operation

from nnopt.core.program import ALIGNMENT, Failure
from nnopt.core.shapes import dims
from nnopt.dialects.lowered import LaneIndexOp, LaneIntegersOp, OuterProductOp, ThreadOp, TileOp, UntileOp
from nnopt.dialects.matrices import MATRIX_OPS
from nnopt.dialects.xdsl_compat.upstream import IndexCastOp
from nnopt.lowering.affine_to_llvm import control, failures
from nnopt.lowering.affine_to_llvm.accesses import ACCESSES, write_access
from nnopt.lowering.affine_to_llvm.frames import CONTEXT, Frame, Translation, listed
from nnopt.lowering.affine_to_llvm.instructions import INSTRUCTIONS, translate, type_text
from nnopt.lowering.affine_to_llvm.lanes import assembled
from nnopt.lowering.affine_to_llvm.matrices import write_matrix_op
from nnopt.lowering.affine_to_llvm.vectors import Site, Typed, vector_of
from nnopt.lowering.affine_to_llvm.ways import TRANSLATIONS
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.builder import itemsize_of, shape_of, width_of
from nnopt.lowering.emit.indices import is_index_arithmetic
from nnopt.lowering.emit.memrefs import VIEW_OPS


class FunctionWalk(Frame):
    """Writes one function of the affine stage as one LLVM function, and one more for each of its parallel loops.

    It goes through the ops in order. Arithmetic becomes an instruction at once. An `index` value or a memref becomes
    none: it is read as an expression of the open dimensions and the loop counters, and `Code` computes each address
    where it is needed, a term at a time, in the outermost loop that has the term's variables.
    """

    def __init__(self, translation: Translation, function: FuncOp) -> None:
        super().__init__(translation, function)
        self.failures: list[Failure] = []
        self._places: dict[tuple[Failure, ...], int] = {}

    def define(self) -> None:
        self.walk_block(self.function.body.block)
        self.code.do("ret void")
        header = f'define void @"{self.function.sym_name.data}"({listed(self.parameters)}) noinline nounwind'
        self.translation.definitions.append(self.code.finish(header))
        self.translation.callees.add(self.function, tuple(self.failures))

    def end_step(self) -> None:
        """A kernel's loops need nothing here. Only the entry function tests whether it must stop."""

    def walk_block(self, block: Block) -> list[Typed]:
        assert block.last_op is not None
        for op in block.ops:
            if op is block.last_op or is_index_arithmetic(op):
                continue
            if op.name in INSTRUCTIONS:
                operands = [self.value(operand) for operand in op.operands]
                self.values[op.results[0]] = translate(self.code, op, operands, self.translation.target)
            else:
                self._op(op)
        return self.registers(block.last_op.operands)

    def _op(self, op: Operation) -> None:
        code, indices = self.code, self.indices
        match op:
            case _ if isinstance(op, ACCESSES):
                write_access(self, op)
            case _ if isinstance(op, MATRIX_OPS):
                write_matrix_op(self, op)
            case TileOp() | UntileOp() | OuterProductOp():
                self._on_tile(op)
            case LaneIndexOp():
                indices[op.result] = self.lanes.add(self.registers(op.operands)[0] if op.operands else None)
            case LaneIntegersOp():
                self._lane_integers(op)
            case affine.ForOp() | scf.ForOp():
                if attributes.PARALLEL in op.attributes and self.thread == "0":
                    control.write_parallel_loop(self, op)
                else:
                    control.write_loop(self, op)
            case memref.AllocaOp():
                self.values[op.memref] = code.fresh()
                size = dims.product(self.memrefs[op.memref].layout.shape) * itemsize_of(op.memref)
                code.stack.append(f"{self.values[op.memref]} = alloca [{size} x i8], align {ALIGNMENT}")
            case IndexCastOp():
                self._index_cast(op)
            case ThreadOp():
                indices[op.result] = self.symbol(self.thread)
            case cf.AssertOp():
                self._assert(op)
            case CallOp():
                self._call(op)
            case scf.IfOp():
                control.write_branch(self, op)
            case scf.WhileOp():
                control.write_while(self, op)
            case _:
                assert isinstance(op, VIEW_OPS)

    def _lane_integers(self, op: LaneIntegersOp) -> None:
        code, lanes, type = self.code, width_of(op.vector), type_text(op.vector.type)
        values = self.lanes.in_each(code, self.indices[op.index], lanes, self.symbol)
        wide = Typed(vector_of("i64", lanes), assembled(code, vector_of("i64", lanes), list(map(code.index, values))))
        self.values[op.vector] = wide.value if wide.type == type else code.let(f"trunc {wide.spelled} to {type}")

    def _on_tile(self, op: TileOp | UntileOp | OuterProductOp) -> None:
        way, site, height = TRANSLATIONS[op.way.data], Site(self.code, self.translation.target), shape_of(op.tile)[0]
        if isinstance(op, TileOp):
            self.tiles[op.tile] = way.tile(site, self.registers(op.parts), height)
        elif isinstance(op, UntileOp):
            parts = way.untile(site, self.tiles[op.tile], list(map(type_text, op.result_types)), height)
            self.values.update(zip(op.parts, (part.value for part in parts)))
        else:
            rows, columns = self.registers(op.rows), self.registers(op.columns)
            self.tiles[op.result] = way.outer_product(site, self.tiles[op.tile], rows, columns)

    def _index_cast(self, op: IndexCastOp) -> None:
        (result,), value = op.results, self.value(op.source)
        old, new = type_text(op.source.type), type_text(result.type)
        if old != new:
            value = self.code.let(f"{'sext' if new == 'i64' else 'trunc'} {old} {value} to {new}")
        if isinstance(result.type, IndexType):
            self.indices[result] = self.symbol(value)
        else:
            self.values[result] = value

    def _earlier(self, added: tuple[Failure, ...]) -> int:
        """Lists these among the function's failures, and gives the count of those before them."""
        if added not in self._places:
            self._places[added] = len(self.failures)
            self.failures += added
        return self._places[added]

    def _assert(self, op: cf.AssertOp) -> None:
        failure = Failure(op.msg.data, attributes.text_in(op.attributes, attributes.KIND) or "")
        failures.check(self.code, op.arg, self._earlier((failure,)) + 1, self.value)

    def _call(self, op: CallOp) -> None:
        callee, earlier = self.translation.callees.of(op), "0"
        if callee.failures:
            earlier = self.code.let(f"add i64 %earlier, {self._earlier(callee.failures)}")
        arguments = [*CONTEXT[:-1], ("i64", earlier)]
        arguments += [("i64" if isinstance(x.type, IndexType) else "ptr", self.value(x)) for x in op.operands]
        if callee.name in self.translation.callees:
            self.code.do(f'call void @"{callee.name}"({listed(arguments)})')
        else:
            self.code.call("void", f'"{callee.name}"', *arguments)
