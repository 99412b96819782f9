"""The walk over one function: memory, loops and calls. It makes no decisions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

from xdsl.dialects import affine, cf, memref, scf, vector
from xdsl.dialects.builtin import IndexType, MemRefType
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Block, Operation, SSAValue

from nnopt.core.program import ALIGNMENT, PARALLEL, Failure
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.regrouping import unflatten
from nnopt.core.target import Target
from nnopt.dialects.lowered import (
    LaneIndexOp,
    LaneIntegersOp,
    LoadLanesOp,
    OuterProductOp,
    StoreLanesOp,
    ThreadOp,
    TileOp,
    UntileOp,
)
from nnopt.dialects.nn import yielded
from nnopt.dialects.xdsl_compat.upstream import IndexCastOp, PrefetchOp
from nnopt.lowering.affine_to_llvm import failures
from nnopt.lowering.affine_to_llvm.code import Code
from nnopt.lowering.affine_to_llvm.instructions import INSTRUCTIONS, suffix_of, translate, type_text
from nnopt.lowering.affine_to_llvm.lanes import LaneSymbols, assembled, element_of
from nnopt.lowering.affine_to_llvm.vectors import Typed, element_in, lanes_in, vector_of
from nnopt.lowering.affine_to_llvm.ways import TRANSLATIONS, Site
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.builder import is_tile, itemsize_of, shape_of, width_of
from nnopt.lowering.emit.callees import Callees
from nnopt.lowering.emit.indices import ForOp, Indices, Range, apply_map, counter, initial_values, is_index_arithmetic
from nnopt.lowering.emit.memrefs import VIEW_OPS, Memrefs, root_of

CONTEXT = (("ptr", "%team"), ("ptr", "%failure"), ("i64", "%earlier"))
"""Every function takes the team of threads, the place for a failure, and the count of failures before its own."""


@dataclass
class Translation:
    """What the functions of one module of LLVM's add up to."""

    target: Target
    definitions: list[str] = field(default_factory=list)
    declarations: dict[str, None] = field(default_factory=dict)
    callees: Callees = field(default_factory=Callees)
    """The functions that it defines."""

    def text(self) -> str:
        return "\n\n".join([*self.definitions, "\n".join(self.declarations)]) + "\n"


class FunctionWalk:
    """Writes one function of the affine stage as one LLVM function, and one more for each of its parallel loops.

    It goes through the ops in order. Arithmetic becomes an instruction at once. An `index` value or a memref becomes
    none: it is read as an expression of the open dimensions and the loop counters, and `Code` computes each address
    where it is needed, a term at a time, in the outermost loop that has the term's variables.
    """

    def __init__(self, translation: Translation, function: FuncOp) -> None:
        self.translation, self.function = translation, function
        self.code = self._new_code()
        self.indices = Indices(function)
        self.memrefs = Memrefs(function, self.indices)
        self.values: dict[SSAValue, str] = {argument: f"%a{argument.index}" for argument in function.args}
        """The text of each scalar and vector, and the pointer of each memref that is no view."""
        self.tiles: dict[SSAValue, list[Typed]] = {}
        """The registers of each tile."""
        self.lanes = LaneSymbols()
        self.thread = "0"
        """The number of the thread that runs the code at hand."""
        self.failures: list[Failure] = []
        self._places: dict[tuple[Failure, ...], int] = {}
        symbols = attributes.symbols_of(function)
        for argument, name in symbols.items():
            self.code.bind(name, self.values[argument])
        self.parameters = [*CONTEXT, *(("i64" if x in symbols else "ptr", self.values[x]) for x in function.args)]

    def _new_code(self) -> Code:
        return Code(self.translation.declarations)

    def define(self) -> None:
        self._block(self.function.body.block)
        self.code.do("ret void")
        header = f'define void @"{self.function.sym_name.data}"({_listed(self.parameters)}) noinline nounwind'
        self.translation.definitions.append(self.code.finish(header))
        self.translation.callees.add(self.function, tuple(self.failures))

    def _end_step(self) -> None:
        """The entry function adds a test here, at the end of a loop's body."""

    def _value(self, value: SSAValue) -> str:
        if isinstance(value.type, MemRefType):
            root, offset, _ = self.memrefs[value]
            return self.code.address(self.values[root], offset)
        return self.code.index(self.indices[value]) if isinstance(value.type, IndexType) else self.values[value]

    def _registers(self, values: Sequence[SSAValue]) -> list[Typed]:
        """The variables that hold these values. A tile has several, and anything else one."""
        held = (self.tiles[x] if is_tile(x) else [Typed(type_text(x.type), self._value(x))] for x in values)
        return list(chain(*held))

    def _hold(self, values: Sequence[SSAValue], likes: Sequence[SSAValue], variables: Iterable[str]) -> None:
        """Gives each value as many of the variables as the value that it is like has."""
        rest = iter(variables)
        for value, like in zip(values, likes, strict=True):
            if is_tile(value):
                self.tiles[value] = [Typed(register.type, next(rest)) for register in self.tiles[like]]
            else:
                self.values[value] = next(rest)

    def _symbol(self, text: str, steps: Range | None = None) -> Dim:
        """A symbol for an index that is held in a variable, which is a loop's counter or comes from data."""
        label = self.code.fresh("n")
        symbol = dims.local(label) if steps is None else counter(label, steps.start, steps.stop)
        (name,) = symbol.symbols
        self.code.bind(name, text)
        return symbol if steps is None else steps.value_at(symbol)

    def _block(self, block: Block) -> list[Typed]:
        """Gives the variables of the terminator's operands."""
        assert block.last_op is not None
        for op in block.ops:
            if op is block.last_op or is_index_arithmetic(op):
                continue
            if op.name in INSTRUCTIONS:
                operands = [self._value(operand) for operand in op.operands]
                self.values[op.results[0]] = translate(self.code, op, operands, self.translation.target)
            else:
                self._op(op)
        return self._registers(block.last_op.operands)

    def _element(self, source: SSAValue, index: Sequence[Dim]) -> str:
        """The address of one element."""
        root, offset, layout = self.memrefs[source]
        return self.code.address(self.values[root], offset + layout.address(index) * itemsize_of(source))

    def _load(self, result: SSAValue, source: SSAValue, index: Sequence[Dim]) -> None:
        address = self._element(source, index)
        self.values[result] = self.code.let(
            f"load {type_text(result.type)}, ptr {address}, align {itemsize_of(source)}"
        )

    def _store(self, value: SSAValue, target: SSAValue, index: Sequence[Dim]) -> None:
        typed = f"{type_text(value.type)} {self._value(value)}"
        self.code.do(f"store {typed}, ptr {self._element(target, index)}, align {itemsize_of(target)}")

    def _masked(self, op: vector.MaskedLoadOp | vector.MaskedStoreOp) -> None:
        place = ("ptr", self._element(op.base, self.indices.all(op.indices))), ("i32", str(itemsize_of(op.base)))
        mask, lanes = ((type_text(x.type), self._value(x)) for x in op.operands[-2:])
        overload = f"{suffix_of(op.operands[-1].type)}.p0"
        if isinstance(op, vector.MaskedLoadOp):
            self.values[op.result] = self.code.call(lanes[0], f"llvm.masked.load.{overload}", *place, mask, lanes)
        else:
            self.code.call("void", f"llvm.masked.store.{overload}", lanes, *place, mask)

    def _op(self, op: Operation) -> None:
        code, indices = self.code, self.indices
        match op:
            case affine.VectorLoadOp() | affine.LoadOp():
                self._load(op.result, op.memref, apply_map(op.map, indices.all(op.indices)))
            case affine.VectorStoreOp() | affine.StoreOp():
                self._store(op.value, op.memref, apply_map(op.map, indices.all(op.indices)))
            case vector.LoadOp():
                self._load(op.result, op.base, indices.all(op.indices))
            case vector.StoreOp():
                self._store(op.vector, op.base, indices.all(op.indices))
            case vector.MaskedLoadOp() | vector.MaskedStoreOp():
                self._masked(op)
            case memref.LoadOp():
                self._load(op.res, op.memref, indices.all(op.indices))
            case memref.StoreOp():
                self._store(op.value, op.memref, indices.all(op.indices))
            case TileOp() | UntileOp() | OuterProductOp():
                self._on_tile(op)
            case LaneIndexOp():
                indices[op.result] = self.lanes.add(self._registers(op.operands)[0] if op.operands else None)
            case LoadLanesOp() | StoreLanesOp():
                self._by_lanes(op)
            case LaneIntegersOp():
                self._lane_integers(op)
            case PrefetchOp():
                address = self._element(op.operands[0], indices.all(op.operands[1:]))
                code.call("void", "llvm.prefetch.p0", ("ptr", address), ("i32", "0"), ("i32", "2"), ("i32", "1"))
            case affine.ForOp() | scf.ForOp():
                is_shared = attributes.PARALLEL in op.attributes and self.thread == "0"
                (self._parallel if is_shared else self._loop)(op)
            case memref.AllocaOp():
                self.values[op.memref] = code.fresh()
                size = dims.product(self.memrefs[op.memref].layout.shape) * itemsize_of(op.memref)
                code.stack.append(f"{self.values[op.memref]} = alloca [{size} x i8], align {ALIGNMENT}")
            case IndexCastOp():
                self._index_cast(op)
            case ThreadOp():
                indices[op.result] = self._symbol(self.thread)
            case cf.AssertOp():
                self._assert(op)
            case CallOp():
                self._call(op)
            case scf.IfOp():
                self._branch(op)
            case scf.WhileOp():
                self._while(op)
            case _:
                assert isinstance(op, VIEW_OPS)

    def _by_lanes(self, op: LoadLanesOp | StoreLanesOp) -> None:
        code, (root, offset, layout), size = self.code, self.memrefs[op.memref], itemsize_of(op.memref)
        type, position = type_text(op.vector.type), offset + layout.address(self.indices.all(op.indices)) * size
        offsets = self.lanes.in_each(code, position, width_of(op.vector), self._symbol)
        places = {at: f"ptr {code.address(self.values[root], at)}, align {size}" for at in dict.fromkeys(offsets)}
        if isinstance(op, LoadLanesOp):
            loaded = {at: code.let(f"load {element_in(type)}, {place}") for at, place in places.items()}
            self.values[op.vector] = assembled(code, type, [loaded[at] for at in offsets])
            return
        for lane, at in enumerate(offsets):
            code.do(f"store {element_of(code, Typed(type, self.values[op.vector]), lane).spelled}, {places[at]}")

    def _lane_integers(self, op: LaneIntegersOp) -> None:
        code, lanes, type = self.code, width_of(op.vector), type_text(op.vector.type)
        values = self.lanes.in_each(code, self.indices[op.index], lanes, self._symbol)
        wide = Typed(vector_of("i64", lanes), assembled(code, vector_of("i64", lanes), list(map(code.index, values))))
        self.values[op.vector] = wide.value if wide.type == type else code.let(f"trunc {wide.spelled} to {type}")

    def _on_tile(self, op: TileOp | UntileOp | OuterProductOp) -> None:
        way, site, height = TRANSLATIONS[op.way.data], Site(self.code, self.translation.target), shape_of(op.tile)[0]
        if isinstance(op, TileOp):
            self.tiles[op.tile] = way.tile(site, self._registers(op.parts), height)
        elif isinstance(op, UntileOp):
            parts = way.untile(site, self.tiles[op.tile], list(map(type_text, op.result_types)), height)
            self.values.update(zip(op.parts, (part.value for part in parts)))
        else:
            rows, columns = self._registers(op.rows), self._registers(op.columns)
            self.tiles[op.result] = way.outer_product(site, self.tiles[op.tile], rows, columns)

    def _index_cast(self, op: IndexCastOp) -> None:
        (result,), value = op.results, self._value(op.source)
        old, new = type_text(op.source.type), type_text(result.type)
        if old != new:
            value = self.code.let(f"{'sext' if new == 'i64' else 'trunc'} {old} {value} to {new}")
        if isinstance(result.type, IndexType):
            self.indices[result] = self._symbol(value)
        else:
            self.values[result] = value

    def _earlier(self, added: tuple[Failure, ...]) -> int:
        """Lists these among the function's failures, and gives the count of those before them."""
        if added not in self._places:
            self._places[added] = len(self.failures)
            self.failures += added
        return self._places[added]

    def _assert(self, op: cf.AssertOp) -> None:
        failure = Failure(op.msg.data, op.attributes.get(attributes.KIND) == attributes.BAD_INDEX)
        failures.check(self.code, op.arg, self._earlier((failure,)) + 1, self._value)

    def _call(self, op: CallOp) -> None:
        callee, earlier = self.translation.callees.of(op), "0"
        if callee.failures:
            earlier = self.code.let(f"add i64 %earlier, {self._earlier(callee.failures)}")
        arguments = [*CONTEXT[:-1], ("i64", earlier)]
        arguments += [("i64" if isinstance(x.type, IndexType) else "ptr", self._value(x)) for x in op.operands]
        if callee.name in self.translation.callees:
            self.code.do(f'call void @"{callee.name}"({_listed(arguments)})')
        else:
            self.code.call("void", f'"{callee.name}"', *arguments)

    def _lines(self, block: Block) -> tuple[list[str], list[Typed]]:
        with self.code.nested() as level:
            return level.lines, self._block(block)

    def _branch(self, op: scf.IfOp) -> None:
        code, label = self.code, self.code.fresh("if")
        arms = [self._lines(region.block) if region.blocks else ([], []) for region in op.regions]
        code.do(f"br i1 {self._value(op.cond)}, label %{label}.then, label %{label}.else")
        for name, (lines, _) in zip((f"{label}.then", f"{label}.else"), arms):
            code.do(f"{name}:", *lines, f"br label %{name}.done", f"{name}.done:", f"br label %{label}.end")
        code.do(f"{label}.end:")
        merged = [
            code.let(f"phi {a.type} [{a.value}, %{label}.then.done], [{b.value}, %{label}.else.done]")
            for a, b in zip(arms[0][1], arms[1][1])
        ]
        self._hold(op.results, yielded(op.true_region.block), merged)

    def _while(self, op: scf.WhileOp) -> None:
        """It stops at the first failure, since the values that would end it can no longer be trusted."""
        code, label = self.code, self.code.fresh("while")
        (before, (condition,)), (body, _) = (self._lines(region.block) for region in op.regions)
        code.do(f"br label %{label}", f"{label}:", *before)
        is_sound = code.let(f"icmp eq i64 {code.let('load i64, ptr %failure')}, 0")
        code.do(f"br i1 {code.let(f'and i1 {condition.value}, {is_sound}')}, label %{label}.body, label %{label}.end")
        code.do(f"{label}.body:", *body)
        self._end_step()
        code.do(f"br label %{label}", f"{label}.end:")

    def _loop(self, op: ForOp) -> None:
        """An innermost loop steps each multiple of its counter along with it, so that its body multiplies nothing."""
        code, block, inits = self.code, op.body.block, initial_values(op)
        steps = self.indices.range(op)
        first, end, label = code.index(steps.start), code.index(steps.stop), code.fresh("loop")
        before = self._registers(inits)
        carried = [code.fresh() for _ in before]
        self._hold(block.args[1:], inits, carried)
        is_innermost = not any(inner.regions for inner in block.ops)
        with code.nested(f"%{label}.i" if is_innermost else "") as level:
            self.indices[block.args[0]] = self._symbol(f"%{label}.i", steps)
            after = self._block(block)
            self._end_step()

        def merge(type: str, at_first: str, later: str) -> str:
            return f"phi {type} [{at_first}, %{label}], [{later}, %{label}.next]"

        merges = [merge(a.type, a.value, b.value) for a, b in zip(before, after)]
        header = [f"{name} = {each}" for name, each in zip(carried, merges)]
        counters = {"1": f"%{label}.i", **level.multiples}
        for stride, name in counters.items():
            start = "0" if steps.start == 0 else code.let(f"mul i64 {first}, {stride}")
            header.append(f"{name} = {merge('i64', start, f'{name}.next')}")

        code.do(f"br label %{label}", f"{label}:")
        if may_be_empty := not dims.is_at_least(steps.stop, steps.start + 1):
            code.do(f"br i1 {code.let(f'icmp slt i64 {first}, {end}')}, label %{label}.body, label %{label}.end")
        else:
            code.do(f"br label %{label}.body")
        code.do(f"{label}.body:", *header, *level.lines, f"br label %{label}.next", f"{label}.next:")
        code.do(*(f"{name}.next = add nsw i64 {name}, {stride}" for stride, name in counters.items()))
        code.do(f"br i1 {code.let(f'icmp slt i64 %{label}.i.next, {end}')}, label %{label}.body, label %{label}.end")
        code.do(f"{label}.end:")
        self._hold(op.results, inits, [*map(code.let, merges)] if may_be_empty else [last.value for last in after])

    def _parallel(self, op: ForOp) -> None:
        """A nest of parallel loops becomes a task function, whose closure holds what it needs from the caller."""
        nest = _parallel_nest(op)
        ranges = [self.indices.range(loop) for loop in nest]
        caller, name = self.code, f'"{self.function.sym_name.data}.{self.code.fresh("task")}"'
        closure = caller.fresh()
        self.code = task = Code(self.translation.declarations, caller.numbers)
        passed = [parameter for parameter in self.parameters if parameter in CONTEXT or parameter[0] == "ptr"]
        captured = [*passed, *(("i64", value) for value in caller.symbols.values()), *self._captured_by(op)]
        symbols, offset = dict(enumerate(caller.symbols, len(passed))), 0
        for slot, (type, value) in enumerate(captured):
            caller.do(f"store {type} {value}, ptr {caller.address(closure, offset)}, align 8")
            load = f"load {type}, ptr {task.address('%closure', offset)}, align 8"
            if slot in symbols:
                task.bind(symbols[slot], task.let(load))
            else:
                task.do(f"{value} = {load}")
            offset += 8 * lanes_in(type)
        caller.stack.append(f"{closure} = alloca [{offset // 8} x i64]")
        stops = [dims.maximum(steps.stop, 0) for steps in ranges]
        for loop, steps, position in zip(nest, ranges, unflatten(self._symbol("%task"), stops)):
            self.indices[loop.body.block.args[0]] = self._symbol(task.index(position), steps)
        self.thread = "%thread"
        self._block(nest[-1].body.block)
        task.do("ret void")
        header = f"define internal void @{name}(ptr %closure, i64 %task, i64 %thread) nounwind"
        self.translation.definitions.append(task.finish(header))
        self.code, self.thread = caller, "0"
        count = caller.index(dims.product(stops))
        caller.call("void", PARALLEL, CONTEXT[0], ("ptr", f"@{name}"), ("ptr", closure), ("i64", count))

    def _captured_by(self, loop: ForOp) -> list[tuple[str, str]]:
        """The variables from before a loop that its body uses: scalars, vectors, and memory on the stack."""
        operands = dict.fromkeys(operand for op in loop.body.walk() for operand in op.operands)
        used = [root_of(value) if type(value.type) is MemRefType else value for value in operands]
        earlier = [value for value in used if value in self.values and isinstance(value.owner, Operation)]
        typed = [("ptr" if isinstance(x.type, MemRefType) else type_text(x.type), self.values[x]) for x in earlier]
        return list(dict.fromkeys(pair for pair in typed if pair[1].startswith("%")))


def _parallel_nest(outermost: ForOp) -> list[ForOp]:
    """The parallel loops that hold nothing but each other, and whose bounds do not depend on each other."""
    nest = [outermost]
    while len(work := [op for op in nest[-1].body.ops if not is_index_arithmetic(op)]) == 2:  # with the terminator
        inner = work[0]
        if not isinstance(inner, ForOp) or attributes.PARALLEL not in inner.attributes:
            break
        if any(outermost.is_ancestor(bound.owner) for bound in inner.operands):
            break
        nest.append(inner)
    return nest


def _listed(parameters: Sequence[tuple[str, str]]) -> str:
    return ", ".join(map(" ".join, parameters))
