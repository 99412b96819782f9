"""The walk over the entry function, which alone meets the runtime's tables, asks for memory, and may end a call."""

from itertools import count

from xdsl.dialects import cf
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Operation

from nnopt.core.program import ENTRY, MARK
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.tables import Tables
from nnopt.dialects import nn
from nnopt.dialects.lowered import ReserveOp, ResultOp, SizeOp
from nnopt.lowering.affine_to_llvm import failures
from nnopt.lowering.affine_to_llvm.code import CheckedCode, Code
from nnopt.lowering.affine_to_llvm.frames import CONTEXT, Translation
from nnopt.lowering.affine_to_llvm.walk import FunctionWalk
from nnopt.lowering.emit import attributes


class EntryWalk(FunctionWalk):
    """Writes the entry function, whose calls launch the kernels and whose loops are those of the model."""

    def __init__(self, translation: Translation, function: FuncOp, *, profile: bool) -> None:
        super().__init__(translation, function)
        self.profile = profile
        self.signature = signature = attributes.signature_of(function)
        self.calls: list[CallOp] = []
        self.computed = list(dict.fromkeys(op.symbol.data for op in function.walk() if isinstance(op, SizeOp)))
        self.regions = 1
        self.arena: tuple[Dim, Dim] = 0, 0
        """These are the bytes of the first region of memory on one thread, and what each further thread adds."""
        self._tables = Tables(signature, self.computed)

    def _new_code(self) -> Code:
        return CheckedCode(self.translation.declarations)

    def define(self) -> None:
        """Writes the function, which loads each of its parameters from one of the caller's tables."""
        code = self.code
        positions = {table: count() for table in ("%sizes", "%weights", "%buffers")}
        labelled = zip(self.parameters[len(CONTEXT) :], attributes.arguments_of(self.function))
        for (type, parameter), (_, labels) in labelled:
            if attributes.SYMBOL in labels:
                table = "%sizes"
            elif attributes.WEIGHT in labels:
                table = "%weights"
            else:
                table = "%buffers"
            code.do(f"{parameter} = load {type}, ptr {code.address(table, 8 * next(positions[table]))}")
        failures.clear(code)
        self._mark(-1)
        self.walk_block(self.function.body.block)
        code.do(f"ret i64 {code.let('load i64, ptr %failure')}")
        # It is only calls, so optimizing it would take long and gain nothing.
        parameters = "ptr %buffers, ptr %weights, ptr %sizes, ptr %team, ptr %failure"
        self.translation.definitions.append(code.finish(f"define i64 @{ENTRY}({parameters}) noinline nounwind optnone"))

    def _mark(self, launch: int) -> None:
        if self.profile:
            self.code.call("void", MARK, CONTEXT[0], ("i64", str(launch)))

    def _report(self, word: int, typed: str) -> None:
        self.code.do(f"store {typed}, ptr {self.code.address('%buffers', 8 * word)}")

    def _op(self, op: Operation) -> None:
        code = self.code
        match op:
            case SizeOp():
                code.bind(op.symbol.data, self.value(op.value))
                self._report(self._tables.computed[op.symbol.data], f"i64 {self.value(op.value)}")
            case ReserveOp():
                region, sizes = op.region.value.data, (self.indices[op.nbytes], self.indices[op.per_thread])
                self.regions = max(self.regions, region + 1)
                if region == 0 and dims.symbols_of(*sizes).issubset(self.signature.symbols):
                    self.arena = sizes
                self.values[op.memref] = failures.reserve_or_return(code, region, *map(code.index, sizes))
                code.settle(self.values[op.memref])
            case ResultOp():
                address, words = self._tables.results[op.position.value.data]
                self._report(address, f"ptr {self.value(op.value)}")
                for word, dim in zip(words, nn.type_of(op.attributes[attributes.TYPE]).shape):
                    self._report(word, f"i64 {code.index(dim)}")
            case _:
                super()._op(op)

    def _assert(self, op: cf.AssertOp) -> None:
        super()._assert(op)
        failures.return_if_failed(self.code, -1)

    def _call(self, op: CallOp) -> None:
        super()._call(op)
        self._mark(len(self.calls))
        if self.translation.callees.of(op).failures:
            failures.return_if_failed(self.code, len(self.calls))
        self.calls.append(op)

    def end_step(self) -> None:
        failures.return_if_stopped(self.code)
