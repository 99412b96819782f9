"""The walk over one function: memory, loops and calls. It makes no decisions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.dialects.builtin import IndexType, MemRefType, StringAttr
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Block, Operation, SSAValue

from nnopt.core.program import ALIGNMENT, ENTRY, MARK, PARALLEL
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.lowering import conventions
from nnopt.lowering.affine_to_llvm.code import Code
from nnopt.lowering.affine_to_llvm.instructions import translate, type_text
from nnopt.lowering.emit.builder import itemsize_of
from nnopt.lowering.emit.indices import LOOPS, Indices, apply_map, counter, initial_values, is_index_arithmetic
from nnopt.lowering.emit.layouts import Layout, unflatten

_CONTEXT = (("ptr", "%team"), ("ptr", "%failure"))


@dataclass
class Translation:
    """What the functions of one module add up to."""

    profile: bool
    definitions: list[str] = field(default_factory=list)
    declarations: dict[str, None] = field(default_factory=dict)
    failures: dict[str, int] = field(default_factory=dict)
    calls: list[CallOp] = field(default_factory=list)


class Memory(NamedTuple):
    pointer: str
    offset: Dim
    """In bytes."""
    layout: Layout


class FunctionWalk:
    def __init__(self, translation: Translation, function: FuncOp) -> None:
        self.translation, self.function = translation, function
        self.code = Code(translation.declarations)
        self.indices = Indices()
        self.values: dict[SSAValue, str] = {}
        self.memory: dict[SSAValue, Memory] = {}
        self.parameters = [*_CONTEXT]
        for number, (argument, labels) in enumerate(conventions.arguments_of(function)):
            parameter = f"%a{number}"
            if name := conventions.text_in(labels, conventions.SYMBOL):
                self.indices[argument] = dims.symbol(name)
                self.code.bind(name, parameter)
            else:
                self.memory[argument] = Memory(parameter, 0, conventions.layout_of(argument, labels))
            self.parameters.append(("i64" if name else "ptr", parameter))

    def define_kernel(self) -> None:
        self._block(self.function.body.block)
        self.code.do("ret void")
        header = f'define internal void @"{self.function.sym_name.data}"({_listed(self.parameters)}) noinline nounwind'
        self.translation.definitions.append(self.code.finish(header))

    def define_entry(self) -> None:
        """Each parameter comes from one of the caller's tables."""
        code = self.code
        tables = {conventions.SYMBOL: "%sizes", conventions.WEIGHT: "%weights"}
        counts: dict[str, int] = {}
        for (type, parameter), (_, labels) in zip(
            self.parameters[len(_CONTEXT) :], conventions.arguments_of(self.function)
        ):
            if conventions.ARENA in labels:
                code.do(f"{parameter} = getelementptr i8, ptr %arena, i64 0")
                continue
            table = next((table for label, table in tables.items() if label in labels), "%buffers")
            counts[table] = counts.get(table, -1) + 1
            code.do(f"{parameter} = load {type}, ptr {code.address(table, 8 * counts[table])}")
        code.stack.append("%failure = alloca i64")
        code.do("store i64 0, ptr %failure")
        self._mark(-1)
        self._block(self.function.body.block)
        code.do(f"ret i64 {code.let('load i64, ptr %failure')}")
        # It is only calls, so optimizing it would take long and gain nothing.
        parameters = "ptr %buffers, ptr %weights, ptr %sizes, ptr %arena, ptr %team"
        self.translation.definitions.append(code.finish(f"define i64 @{ENTRY}({parameters}) noinline nounwind optnone"))

    def _mark(self, step: int) -> None:
        if self.translation.profile:
            self.code.call("void", MARK, _CONTEXT[0], ("i64", str(step)))

    def _value(self, value: SSAValue) -> str:
        if isinstance(value.type, MemRefType):
            return self.code.address(*self.memory[value][:2])
        return self.code.index(self.indices[value]) if isinstance(value.type, IndexType) else self.values[value]

    def _symbol(self, value: SSAValue, text: str, start: Dim = 0, stop: Dim | None = None) -> Dim:
        name = self.code.fresh("%n")
        self.code.bind(name, text)
        self.indices[value] = dims.symbol(name, 0) if stop is None else counter(name, start, stop)
        return self.indices[value]

    def _block(self, block: Block) -> list[str]:
        """Gives the operands of the terminator."""
        assert block.last_op is not None
        for op in block.ops:
            if op is not block.last_op and not is_index_arithmetic(op):
                self._op(op)
        return [self._value(operand) for operand in block.last_op.operands]

    def _address(self, op: Operation, position: int) -> str:
        """Of the element that an op names with a memref at `position` and the operands after it."""
        memref, index = op.operands[position], self.indices.all(op.operands[position + 1 :])
        pointer, offset, layout = self.memory[memref]
        index = apply_map(op.properties["map"], index) if "map" in op.properties else index
        return self.code.address(pointer, offset + layout.address(index) * itemsize_of(memref))

    def _op(self, op: Operation) -> None:
        code, operands = self.code, op.operands
        match op.name:
            case "affine.load" | "affine.vector_load" | "memref.load" | "vector.load":
                type, address = type_text(op.results[0].type), self._address(op, 0)
                self.values[op.results[0]] = code.let(f"load {type}, ptr {address}, align {itemsize_of(operands[0])}")
            case "affine.store" | "affine.vector_store" | "memref.store" | "vector.store":
                value = f"{type_text(operands[0].type)} {self._value(operands[0])}"
                code.do(f"store {value}, ptr {self._address(op, 1)}, align {itemsize_of(operands[1])}")
            case "memref.prefetch":
                code.call(
                    "void", "llvm.prefetch.p0", ("ptr", self._address(op, 0)), ("i32", "0"), ("i32", "2"), ("i32", "1")
                )
            case "memref.view":
                pointer, offset, _ = self.memory[operands[0]]
                layout = Layout.dense(self.indices.sizes(op, operands[2:]))
                self.memory[op.results[0]] = Memory(pointer, offset + self.indices[operands[1]], layout)
            case "memref.reinterpret_cast":
                (pointer, offset, _), ((start,), sizes, strides) = self.memory[operands[0]], self.indices.window(op)
                self.memory[op.results[0]] = Memory(
                    pointer, offset + start * itemsize_of(operands[0]), Layout(sizes, strides)
                )
            case "memref.alloca":
                layout, pointer = Layout.dense(self.indices.sizes(op, ())), code.fresh()
                size = dims.product(layout.shape) * itemsize_of(op.results[0])
                code.stack.append(f"{pointer} = alloca [{size} x i8], align {ALIGNMENT}")
                self.memory[op.results[0]] = Memory(pointer, 0, layout)
            case "arith.index_cast" if isinstance(op.results[0].type, IndexType):
                self._symbol(op.results[0], self._value(operands[0]))
            case "arith.index_cast":
                self.values[op.results[0]] = self._value(operands[0])
            case "nn.thread":
                self._symbol(op.results[0], "%thread")
            case "cf.assert":
                self._assert(op)
            case "func.call":
                self._call(op)
            case "scf.if":
                self._branch(op)
            case "scf.while":
                self._while(op)
            case name if name in LOOPS:
                (self._parallel if conventions.PARALLEL in op.attributes else self._loop)(op)
            case _:
                self.values[op.results[0]] = translate(code, op, [self._value(operand) for operand in operands])

    def _assert(self, op: Operation) -> None:
        """A failure is noted and the code goes on, so it must not depend on the condition for its safety."""
        message, label = op.properties["msg"], self.code.fresh("check")
        assert isinstance(message, StringAttr)
        number = self.translation.failures.setdefault(message.data, len(self.translation.failures) + 1)
        self.code.do(f"br i1 {self._value(op.operands[0])}, label %{label}.end, label %{label}", f"{label}:")
        self.code.do(
            f"store atomic i64 {number}, ptr %failure monotonic, align 8", f"br label %{label}.end", f"{label}.end:"
        )

    def _call(self, op: Operation) -> None:
        assert isinstance(op, CallOp)
        arguments = [("i64" if isinstance(x.type, IndexType) else "ptr", self._value(x)) for x in op.operands]
        self.code.do(f'call void @"{op.callee.root_reference.data}"({_listed([*_CONTEXT, *arguments])})')
        if self.function.sym_visibility is None:  # only the entry function's calls are steps
            self._mark(len(self.translation.calls))
            self.translation.calls.append(op)

    def _lines(self, block: Block) -> tuple[list[str], list[str]]:
        with self.code.nested() as level:
            return level.lines, self._block(block)

    def _branch(self, op: Operation) -> None:
        label = self.code.fresh("if")
        (then, _), (otherwise, _) = (self._lines(region.block) for region in op.regions)
        self.code.do(f"br i1 {self._value(op.operands[0])}, label %{label}.then, label %{label}.else")
        self.code.do(f"{label}.then:", *then, f"br label %{label}.end")
        self.code.do(f"{label}.else:", *otherwise, f"br label %{label}.end", f"{label}.end:")

    def _while(self, op: Operation) -> None:
        """It stops at the first failure, since the values that would end it can no longer be trusted."""
        code, label = self.code, self.code.fresh("while")
        (before, (condition,)), (body, _) = (self._lines(region.block) for region in op.regions)
        code.do(f"br label %{label}", f"{label}:", *before)
        is_sound = code.let(f"icmp eq i64 {code.let('load i64, ptr %failure')}, 0")
        code.do(f"br i1 {code.let(f'and i1 {condition}, {is_sound}')}, label %{label}.body, label %{label}.end")
        code.do(f"{label}.body:", *body, f"br label %{label}", f"{label}.end:")

    def _loop(self, op: Operation) -> None:
        code, block = self.code, op.regions[0].block
        start, stop = self.indices.range(op)
        first, end, label = code.index(start), code.index(stop), code.fresh("loop")
        carried = [(code.fresh(), type_text(init.type), self._value(init)) for init in initial_values(op)]
        self.values.update({argument: name for argument, (name, _, _) in zip(block.args[1:], carried)})
        is_innermost = not any(inner.regions for inner in block.ops)
        with code.nested(f"%{label}.i" if is_innermost else "") as level:
            self._symbol(block.args[0], f"%{label}.i", start, stop)
            yielded = self._block(block)
        strides = {"1": f"%{label}.i", **level.multiples}
        counters = [
            (name, "i64", "0" if start == 0 else code.let(f"mul i64 {first}, {stride}"))
            for stride, name in strides.items()
        ]
        merges = [
            f"phi {type} [{init}, %{label}], [{last}, %{label}.next]"
            for (_, type, init), last in zip(
                [*carried, *counters], [*yielded, *(f"{x}.next" for x in strides.values())]
            )
        ]
        code.do(f"br label %{label}", f"{label}:")
        if may_be_empty := not dims.is_at_least(stop, start + 1):
            code.do(f"br i1 {code.let(f'icmp slt i64 {first}, {end}')}, label %{label}.body, label %{label}.end")
        else:
            code.do(f"br label %{label}.body")
        code.do(f"{label}.body:", *(f"{name} = {merge}" for (name, _, _), merge in zip([*carried, *counters], merges)))
        code.do(*level.lines, f"br label %{label}.next", f"{label}.next:")
        code.do(*(f"{name}.next = add nsw i64 {name}, {stride}" for stride, name in strides.items()))
        code.do(f"br i1 {code.let(f'icmp slt i64 %{label}.i.next, {end}')}, label %{label}.body, label %{label}.end")
        code.do(f"{label}.end:")
        self.values.update(zip(op.results, map(code.let, merges) if may_be_empty else yielded))

    def _parallel(self, op: Operation) -> None:
        """A nest of parallel loops becomes a task function, whose closure holds the pointers and indices in scope."""
        nest = [op]
        while len(inner := [x for x in nest[-1].regions[0].block.ops if x.regions]) == 1:
            if conventions.PARALLEL not in inner[0].attributes:
                break
            nest += inner
        stops = [self.indices.range(loop)[1] for loop in nest]
        caller, name = self.code, f'"{self.function.sym_name.data}.{self.code.fresh("task")}"'
        closure, pointers = caller.fresh(), [parameter for type, parameter in self.parameters if type == "ptr"]
        caller.stack.append(f"{closure} = alloca [{len(pointers) + len(caller.symbols)} x i64]")
        self.code = task = Code(self.translation.declarations, caller.numbers)
        for slot, pointer in enumerate(pointers):
            caller.do(f"store ptr {pointer}, ptr {caller.address(closure, 8 * slot)}")
            task.do(f"{pointer} = load ptr, ptr {task.address('%closure', 8 * slot)}")
        for slot, (symbol, value) in enumerate(caller.symbols.items(), len(pointers)):
            caller.do(f"store i64 {value}, ptr {caller.address(closure, 8 * slot)}")
            task.bind(symbol, task.let(f"load i64, ptr {task.address('%closure', 8 * slot)}"))
        task.bind("%task", "%task")
        for loop, stop, position in zip(nest, stops, unflatten(dims.symbol("%task", 0), stops)):
            self._symbol(loop.regions[0].block.args[0], task.index(position), 0, stop)
        self._block(nest[-1].regions[0].block)
        task.do("ret void")
        header = f"define internal void @{name}(ptr %closure, i64 %task, i64 %thread) nounwind"
        self.translation.definitions.append(task.finish(header))
        self.code = caller
        count = caller.index(dims.product(stops))
        caller.call("void", PARALLEL, _CONTEXT[0], ("ptr", f"@{name}"), ("ptr", closure), ("i64", count))


def _listed(parameters: Sequence[tuple[str, str]]) -> str:
    return ", ".join(map(" ".join, parameters))
