"""`@serve_call`, which does for one model in C what `nnopt.runtime.executable` does for any model in Python.

It checks the inputs, asks the code's plan for the sizes, makes the outputs, runs the code and collects what is late.
"""

from collections.abc import Sequence

from nnopt.core.program import BEYOND_64_BITS, MISFIT, PLAN, TOO_LARGE, Program
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.ports import Port
from nnopt.core.tables import Tables
from nnopt.lowering.affine_to_llvm.code import CheckedCode
from nnopt.shipping.header import Status
from nnopt.shipping.texts import Texts, bytes_constant, shown, value_field

_DATA, _RANK, _SHAPE = range(3)


class CallWriter:
    def __init__(self, program: Program, texts: Texts, declarations: dict[str, None]) -> None:
        self.program, self.signature, self.texts = program, program.signature, texts
        self.tables = Tables(program.signature, program.computed)
        self.code, self.constants = CheckedCode(declarations), list[str]()

    def write(self) -> str:
        code, signature = self.code, self.signature
        code.stack += ["%failure = alloca i64", f"%buffers = alloca i64, i64 {self.tables.buffer_words}"]
        code.do("store i64 0, ptr %failure")
        if signature.inputs:
            self._require(code.let("icmp ne ptr %inputs, null"), Status.BAD_ARGUMENT, "a pointer is NULL")
        shapes = [self._read_input(position, port) for position, port in enumerate(signature.inputs)]
        self._check_sizes(shapes)
        sizes = self._plan([size for shape in shapes for size in shape])
        for position, port in enumerate(signature.inputs):
            self._pass_input(position, port)
        if signature.draws:
            code.stack.append("%draws = alloca [2 x i64]")
            code.do(
                "call void @throw(ptr %model, ptr %draws)",
                f"store ptr %draws, ptr {self._word(self.tables.arguments[-1])}",
            )
        for position, word in self.tables.early.items():
            data = self._allocate(position, signature.buffer_shapes[1][position])
            code.do(f"store ptr {data}, ptr {self._word(word)}")
        status = code.let(f"call i32 @launch(ptr %model, ptr %regions, ptr %buffers, ptr {sizes}, ptr %message)")
        is_done = code.let(f"icmp eq i32 {status}, 0")
        code.do(f"br i1 {is_done}, label %collect, label %failed", "failed:", f"ret i32 {status}", "collect:")
        self._collect()
        code.do("ret i32 0")
        parameters = "ptr %model, ptr %regions, ptr %inputs, ptr %outputs, ptr %message"
        header = f"define internal i32 @serve_call({parameters}) noinline optnone nounwind"
        return "\n".join([code.finish(header), *self.constants])

    def _field(self, tensors: str, position: int, field: int, axis: int | None = None) -> str:
        """The address of a field of one `%Tensor` in an array of them."""
        inner = "" if axis is None else f", i64 {axis}"
        return self.code.let(f"getelementptr %Tensor, ptr {tensors}, i64 {position}, i32 {field}{inner}")

    def _word(self, number: int) -> str:
        """The address of a word in the table of buffers."""
        return self.code.address("%buffers", 8 * number)

    def _symbol(self, value: str) -> Dim:
        self.code.bind(name := self.code.fresh("%n"), value)
        return dims.symbol(name)

    def _table(self, values: Sequence[str]) -> str:
        self.code.stack.append(f"{(table := self.code.fresh())} = alloca i64, i64 {max(len(values), 1)}")
        for number, value in enumerate(values):
            self.code.do(f"store i64 {value}, ptr {self.code.address(table, 8 * number)}")
        return table

    def _require(self, condition: str, status: Status, text: str, values: Sequence[str] = ()) -> None:
        """Unless the condition holds, write the message with the `values` in its fields, and return the status."""
        code, label = self.code, self.code.fresh("refused")
        code.do(f"br i1 {condition}, label %{label}.not, label %{label}", f"{label}:")
        code.do(f"call void @say(ptr %message, ptr {self.texts[text]}, ptr {self._table(values)}, ptr null)")
        code.do(f"ret i32 {status.value}", f"{label}.not:")

    def _read_input(self, position: int, port: Port) -> list[str]:
        """Check an input's rank and give its sizes. Each symbol takes its value from the first size that has it."""
        code = self.code
        rank = code.let(f"load i64, ptr {self._field('%inputs', position, _RANK)}")
        text = f"input '{shown(port.name)}' has rank {value_field(0)}, expected shape {shown(list(port.shape))}"
        self._require(code.let(f"icmp eq i64 {rank}, {len(port.shape)}"), Status.BAD_ARGUMENT, text, [rank])
        shape = [
            code.let(f"load i64, ptr {self._field('%inputs', position, _SHAPE, a)}") for a in range(len(port.shape))
        ]
        for axis, name in port.open_axes:
            if name is not None and name not in code.symbols:
                code.bind(name, shape[axis])
        return shape

    def _check_sizes(self, shapes: Sequence[Sequence[str]]) -> None:
        """Check the sizes and the guards. The plan checks them too, but does not say what is wrong."""
        code = self.code
        for port, shape in zip(self.signature.inputs, shapes):
            fits = "true"
            for dim, size in zip(port.shape, shape):
                for test in f"icmp eq i64 {size}, {code.index(dim)}", f"icmp sge i64 {size}, 0":
                    fits = code.let(f"and i1 {fits}, {code.let(test)}")
            known, values = self._describe(dims.symbols_of(*port.shape), len(shape))
            given = ", ".join(map(value_field, range(len(shape))))
            text = f"input '{shown(port.name)}' has shape [{given}], expected {shown(list(port.shape))}"
            self._require(fits, Status.BAD_ARGUMENT, f"{text} with {known}" if known else text, [*shape, *values])
        for guard in self.signature.guards:
            if guard.symbols <= code.symbols.keys():
                holds = code.let(f"icmp {'eq' if guard.relation == '==' else 'sge'} i64 {code.index(guard.value)}, 0")
                known, values = self._describe(guard.symbols, 0)
                self._require(holds, Status.BAD_ARGUMENT, f"the model requires {shown(guard)}, but {known}", values)

    def _describe(self, symbols: frozenset[str], first: int) -> tuple[str, list[str]]:
        """A text that gives the symbols' values in the fields from `first` on, and those values."""
        names = sorted(symbols)
        text = ", ".join(f"{shown(name)} = {value_field(field)}" for field, name in enumerate(names, first))
        return text, [self.code.symbols[name] for name in names]

    def _plan(self, shapes: Sequence[str]) -> str:
        """Call the code's plan, bind the symbols that it works out, and give its table of sizes."""
        code, tables = self.code, self.tables
        given = self._table([*shapes, *["0"] * (tables.shape_words - len(shapes))])
        sizes = self._table(["0"] * tables.size_words)
        status = code.call("i64", PLAN, ("ptr", given), ("ptr", sizes))
        misfit = "the inputs' shapes are not among those that the model was built for"
        self._require(code.let(f"icmp ne i64 {status}, {MISFIT}"), Status.BAD_ARGUMENT, misfit)
        self._require(code.let(f"icmp ne i64 {status}, {TOO_LARGE}"), Status.NO_MEMORY, BEYOND_64_BITS)
        for name, number in tables.symbols.items():
            code.bind(name, code.let(f"load i64, ptr {code.address(sizes, 8 * number)}"))
        return sizes

    def _pass_input(self, position: int, port: Port) -> None:
        code = self.code
        data = code.let(f"load ptr, ptr {self._field('%inputs', position, _DATA)}")
        is_empty = code.let(f"icmp eq i64 {code.index(dims.product(port.shape))}, 0")
        exists = code.let(f"or i1 {is_empty}, {code.let(f'icmp ne ptr {data}, null')}")
        self._require(exists, Status.BAD_ARGUMENT, f"the data of input '{shown(port.name)}' is NULL")
        if (fixed := self.signature.fixed.get(port.name)) is not None:
            self.constants.append(f"@fixed{position} = private constant {bytes_constant(fixed.tobytes())}")
            order = code.let(f"call i32 @memcmp(ptr {data}, ptr @fixed{position}, i64 {fixed.nbytes})")
            text = f"input '{shown(port.name)}' must be {fixed.tolist()}, which the model was built for"
            self._require(code.let(f"icmp eq i32 {order}, 0"), Status.BAD_ARGUMENT, text)
        code.do(f"store ptr {data}, ptr {self._word(self.tables.arguments[position])}")

    def _bytes(self, position: int, shape: Sequence[Dim]) -> str:
        return self.code.index(dims.product(shape) * self.signature.outputs[position].dtype.itemsize)

    def _allocate(self, position: int, shape: Sequence[Dim]) -> str:
        code, nbytes = self.code, self._bytes(position, shape)
        self._require(
            code.let(f"icmp eq i64 {code.let('load i64, ptr %failure')}, 0"), Status.NO_MEMORY, BEYOND_64_BITS
        )
        data = code.let(f"call ptr @malloc(i64 {code.call('i64', 'llvm.smax.i64', ('i64', nbytes), ('i64', '1'))})")
        text = f"cannot allocate {value_field(0)} bytes for an output"
        self._require(code.let(f"icmp ne ptr {data}, null"), Status.NO_MEMORY, text, [nbytes])
        code.do(f"store ptr {data}, ptr {self._field('%outputs', position, _DATA)}")
        return data

    def _collect(self) -> None:
        """Late outputs are copied from the working memory, and those that grew are cut to their lengths."""
        code, signature = self.code, self.signature
        shapes = [list(shape) for shape in signature.buffer_shapes[1]]
        for position, (address, words) in self.tables.late.items():
            source = code.let(f"load ptr, ptr {self._word(address)}")
            sizes = [code.let(f"load i64, ptr {self._word(word)}") for word in words]
            shapes[position] = shape = list(map(self._symbol, sizes))
            data, nbytes = self._allocate(position, shape), self._bytes(position, shape)
            code.do(f"call void @llvm.memcpy.p0.p0.i64(ptr {data}, ptr {source}, i64 {nbytes}, i1 false)")
        for name, word in self.tables.computed.items():
            code.bind(name, code.let(f"load i64, ptr {self._word(word)}"))
        for growth, room in signature.in_place.items():
            position, axis, shape = growth.output, growth.axis, shapes[growth.output]
            if room.grown != room.bound:
                data = code.let(f"load ptr, ptr {self._field('%outputs', position, _DATA)}")
                rows, stride = code.index(dims.product(shape[:axis])), self._bytes(position, shape[axis:])
                kept = self._bytes(position, [room.grown, *shape[axis + 1 :]])
                code.do(f"call void @shorten_rows(ptr {data}, i64 {rows}, i64 {stride}, i64 {kept})")
                shape[axis] = room.grown
        for position, shape in enumerate(shapes):
            code.do(f"store i64 {len(shape)}, ptr {self._field('%outputs', position, _RANK)}")
            for axis, dim in enumerate(shape):
                code.do(f"store i64 {code.index(dim)}, ptr {self._field('%outputs', position, _SHAPE, axis)}")
