"""All the LLVM IR of a library but the model's own: the thread pool, the functions of the header and their tables."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from nnopt.core.program import ALIGNMENT, ENTRY, Program, fill_failure
from nnopt.core.shapes.ports import Port
from nnopt.runtime.native import native_ir
from nnopt.shipping.calling import CallWriter
from nnopt.shipping.cpu_check import cpu_check_ir
from nnopt.shipping.header import MESSAGE_BYTES, most_rank
from nnopt.shipping.texts import Texts, bytes_constant, node_field, shown, value_field

FUNCTIONS = {
    "create": ("i32", "ptr %a, i32 %b, ptr %c", "create("),
    "run": ("i32", "ptr %a, ptr %b, ptr %c, ptr %d", "run("),
    "release": ("void", "ptr %a", "release("),
    "destroy": ("void", "ptr %a", "destroy("),
    "input": ("ptr", "i32 %a", "port(ptr @input_ports, ptr @input_count, "),
    "output": ("ptr", "i32 %a", "port(ptr @output_ports, ptr @output_count, "),
}
"""The header's functions, each with its result, its parameters, and the start of its call into `interface.ll`."""


def interface_ir(
    name: str, program: Program, mark: bytes, weight_bytes: int, offsets: Sequence[int], *, is_shared: bool
) -> str:
    """The IR that makes a library of a program.

    In the place of the weights it has the `mark` and then `weight_bytes` zeros, which the caller replaces in the object
    code. `offsets` says where each weight starts among those.
    """
    texts, declarations = Texts(), {f"declare i64 @{ENTRY}(ptr, ptr, ptr, ptr, ptr)": None}
    rank, room = most_rank(program.signature), f"[{weight_bytes} x i8]"
    files = ["interface.ll", "messages.ll"]
    if is_shared and program.target.system == "linux":
        files.append("own_pages.ll")
    parts = [
        f"%Tensor = type {{ptr, i64, [{rank} x i64]}}",
        f"%Port = type {{ptr, ptr, i64, i64, [{rank} x i64]}}",
        native_ir(program.target),
        *(Path(__file__).with_name(file).read_text("utf-8") for file in files),
        cpu_check_ir(program.target, texts, declarations),
        CallWriter(program, texts, declarations).write(),
        *_exports(name, program),
        f"@weights = internal constant {{[{len(mark)} x i8], {room}}}",
        f"  {{{bytes_constant(mark)}, {room} zeroinitializer}}, align {ALIGNMENT}",
        _table("weight_table", "ptr", (f"getelementptr (i8, ptr @weights, i64 {len(mark) + at})" for at in offsets)),
        *_constants(program, texts),
    ]
    # These functions are compiled for the oldest CPU, so that they can report one that the model's code cannot run on.
    for_any_cpu = f' nounwind "target-cpu"="{program.target.baseline.cpu}" "target-features"="" {{'
    return "\n".join(["\n".join(parts).replace(" nounwind {", for_any_cpu), *texts.definitions, *declarations])


def _exports(name: str, program: Program) -> Iterator[str]:
    storage = "dllexport " if program.target.system == "windows" else ""
    for function, (result, parameters, start) in FUNCTIONS.items():
        call = f"call {result} @{start}{parameters})"
        body = f"{call}\n  ret void" if result == "void" else f"%result = {call}\n  ret {result} %result"
        yield f"define {storage}{result} @{name}_{function}({parameters}) nounwind {{\n  {body}\n}}"


def _table(name: str, type: str, values: Iterable[str]) -> str:
    items = [f"{type} {value}" for value in values]
    return f"@{name} = internal constant [{len(items)} x {type}] [{', '.join(items)}]"


def _constants(program: Program, texts: Texts) -> Iterator[str]:
    signature, rank = program.signature, most_rank(program.signature)

    def described(port: Port) -> str:
        sizes = [*(dim if isinstance(dim, int) else -1 for dim in port.shape), *[0] * rank][:rank]
        names = f"ptr {texts[port.name]}, ptr {texts[port.dtype.name]}"
        shape = f"[{rank} x i64] [{', '.join(f'i64 {size}' for size in sizes)}]"
        return f"{{{names}, i64 {port.dtype.itemsize}, i64 {len(port.shape)}, {shape}}}"

    for kind, ports in ("input", signature.inputs), ("output", signature.outputs):
        yield _table(f"{kind}_ports", "%Port", map(described, ports))
        yield f"@{kind}_count = internal constant i64 {len(ports)}"
    yield f"@region_count = internal constant i64 {program.regions}"
    yield f"@longest_message = internal constant i64 {MESSAGE_BYTES - 1}"
    messages = (shown(failure.message) for failure in program.failures)
    failures = (fill_failure(message, value_field(0), value_field(1), node_field) for message in messages)
    yield _table("failure_texts", "ptr", (texts[text] for text in failures))
    sources = [(), *(launch.sources for launch in program.launches)] if program.failures else []
    yield _table("launch_nodes", "ptr", (texts["".join(f"node {name!r}\0" for name in names)] for names in sources))
