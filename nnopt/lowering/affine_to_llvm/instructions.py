"""arith, math and vector ops as LLVM instructions, one for one."""

from collections.abc import Sequence

from xdsl.dialects import arith, vector
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, FloatAttr, IndexType, IntegerAttr, IntegerType, VectorType
from xdsl.ir import Attribute, Operation

from nnopt.core.target import Target
from nnopt.dialects.lowered import DotOp, LookupOp
from nnopt.dialects.nn import per_attribute
from nnopt.dialects.xdsl_compat.upstream import predicate_of
from nnopt.lowering.affine_to_llvm.code import Code
from nnopt.lowering.affine_to_llvm.lookup import lookup, lookup_bytes
from nnopt.lowering.affine_to_llvm.vectors import Site, Typed, float_text, splat
from nnopt.lowering.affine_to_llvm.ways import TRANSLATIONS
from nnopt.lowering.emit.builder import element_of, width_of
from nnopt.lowering.emit.numbers import LANEWISE

_BINARY = {
    **{f"{name}f": f"f{name}" for name in ("add", "sub", "mul", "div", "rem")},
    **{f"{name}i": name for name in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{"shrsi": "ashr", "shrui": "lshr"},
    **{f"{name}{sign}i": sign + name for name in ("div", "rem") for sign in "su"},
}
_CASTS = {"extsi": "sext", "extui": "zext", "trunci": "trunc", "extf": "fpext", "truncf": "fptrunc"}
_CASTS |= {name: name for name in ("sitofp", "uitofp", "fptosi", "fptoui", "bitcast")}
_INTRINSICS = {"fma": "fmuladd", "absf": "fabs", "roundeven": "rint"}
_INTRINSICS |= {name: name for name in ("sqrt", "floor", "ceil", "copysign")}
_INTRINSICS |= {f"{name}{sign}i": sign + name for name in ("min", "max") for sign in "su"}
_LIBM = "exp expm1 log log1p erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh powf".split()  # noqa: SIM905
_FLOAT_TYPES = {"f16": "half", "f32": "float", "f64": "double"}
_ON_VECTORS = ("broadcast", "extract", "insert", "shuffle", "reduction", "fma", "create_mask")
INSTRUCTIONS = frozenset({*LANEWISE, "arith.constant", *(f"vector.{name}" for name in _ON_VECTORS)})
"""These are the ops that `translate` takes."""


@per_attribute
def type_text(type: Attribute) -> str:
    if isinstance(type, VectorType):
        return f"<{type.shape.data[0].data} x {type_text(type.element_type)}>"
    if isinstance(type, IntegerType):
        return f"i{type.bitwidth}"
    return "i64" if isinstance(type, IndexType) else _FLOAT_TYPES[type.name]


def suffix_of(type: Attribute) -> str:
    """Gives the suffix that names this type in an overloaded intrinsic."""
    if isinstance(type, VectorType):
        return f"v{type.shape.data[0].data}{suffix_of(type.element_type)}"
    return type_text(type) if isinstance(type, IntegerType) else type.name


def translate(code: Code, op: Operation, values: Sequence[str], target: Target) -> str:
    """Writes an op, and gives the variable that holds its result. A constant needs none, and is given as text."""
    dialect, _, name = op.name.partition(".")
    result = op.results[0].type
    type = type_text(result)
    if name in _BINARY:
        return code.let(f"{_BINARY[name]} {type} {values[0]}, {values[1]}")
    typed = [Typed(type_text(operand.type), value) for operand, value in zip(op.operands, values)]
    listed = ", ".join(map(" ".join, typed))
    if name in _INTRINSICS:
        return code.call(type, f"llvm.{_INTRINSICS[name]}.{suffix_of(result)}", *typed)
    if name in _CASTS:
        return code.let(f"{_CASTS[name]} {listed} to {type}")
    if dialect == "math" and name in _LIBM:
        return _call_libm(code, op, "pow" if name == "powf" else name, typed)
    match name:
        case "dot":
            assert isinstance(op, DotOp)
            return _dot(Site(code, target), op, typed)
        case "lanes.word":
            return _word(code, op, typed)
        case "lookup":
            assert isinstance(op, LookupOp)
            write = lookup_bytes if op.result.type == op.index.type else lookup
            return write(Site(code, target), values[0], width_of(op.result), op.table.get_values())
        case "negf":
            return code.let(f"fneg {listed}")
        case "cmpi":
            return code.let(f"icmp {predicate_of(op)} {typed[0].spelled}, {values[1]}")
        case "cmpf":
            return code.let(f"fcmp {predicate_of(op)} {typed[0].spelled}, {values[1]}")
        case "select":
            return code.let(f"select {listed}")
        case "maximumf" | "minimumf":
            return _extreme(code, op, "olt" if name == "maximumf" else "ogt", *values)
    return _constant(op) if isinstance(op, arith.ConstantOp) else _on_vectors(code, op, typed)


def _constant(op: arith.ConstantOp) -> str:
    def text(number: float) -> str:
        return float_text(number) if isinstance(number, float) else str(number)

    if isinstance(op.value, FloatAttr | IntegerAttr):
        return text(op.value.value.data)
    assert isinstance(op.value, DenseIntOrFPElementsAttr)
    element = type_text(element_of(op.result))
    return f"<{', '.join(f'{element} {text(number)}' for number in op.value.get_values())}>"


def _dot(site: Site, op: DotOp, operands: Sequence[Typed]) -> str:
    pairs = list(zip(operands[::2], operands[1::2]))
    total = operands[-1] if len(operands) % 2 else None
    return TRANSLATIONS[op.way.data].dot(site, pairs, total, op.largest.value.data).value


def _word(code: Code, op: Operation, terms: Sequence[Typed]) -> str:
    type = type_text(op.results[0].type)
    if len(terms) == 1:
        return code.let(f"bitcast {terms[0].spelled} to {type}")
    word, element = "zeroinitializer", element_of(op.results[0])
    assert isinstance(element, IntegerType)
    for number, term in enumerate(terms):
        bits = str(number * element.bitwidth // len(terms))
        shift = bits if width_of(op.results[0]) == 1 else f"splat ({type_text(element)} {bits})"
        shifted = code.let(f"shl {type} {code.let(f'zext {term.spelled} to {type}')}, {shift}")
        word = code.let(f"or {type} {shifted}, {word}")
    return word


def _on_vectors(code: Code, op: Operation, typed: Sequence[Typed]) -> str:
    operands = [each.spelled for each in typed]
    match op:
        case vector.BroadcastOp():
            return splat(code, typed[0], width_of(op.vector)).value
        case vector.CreateMaskOp():
            width = width_of(op.mask_vector)
            count = code.call("i64", "llvm.smax.i64", typed[0], ("i64", "0"))
            count = code.call("i64", "llvm.smin.i64", ("i64", count), ("i64", str(width)))
            limit = splat(code, Typed("i32", code.let(f"trunc i64 {count} to i32")), width).value
            return code.let(f"icmp slt <{width} x i32> <{', '.join(f'i32 {lane}' for lane in range(width))}>, {limit}")
        case vector.ExtractOp():
            return code.let(f"extractelement {operands[0]}, i32 {op.static_position.get_values()[0]}")
        case vector.InsertOp():
            return code.let(f"insertelement {operands[1]}, {operands[0]}, i32 {op.static_position.get_values()[0]}")
        case vector.ShuffleOp():
            lanes = [f"i32 {lane if lane >= 0 else 'poison'}" for lane in op.mask.get_values()]
            return code.let(f"shufflevector {', '.join(operands)}, <{len(lanes)} x i32> <{', '.join(lanes)}>")
    assert isinstance(op, vector.ReductionOp)
    return _reduce(code, op, typed[0])


def _extreme(code: Code, op: Operation, loses: str, a: str, b: str) -> str:
    """Writes a minimum or a maximum that keeps NaN.

    `llvm.maximum` would also order the two zeros, at twice the cost.
    """
    type, width = type_text(op.results[0].type), width_of(op.results[0])
    flags = "i1" if width == 1 else f"<{width} x i1>"
    if Typed(type, a).is_constant:  # The test for NaN is on `b`, and LLVM drops it for a constant.
        a, b = b, a
    best = code.let(f"select {flags} {code.let(f'fcmp {loses} {type} {a}, {b}')}, {type} {b}, {type} {a}")
    return code.let(f"select {flags} {code.let(f'fcmp uno {type} {b}, {b}')}, {type} {b}, {type} {best}")


def _call_libm(code: Code, op: Operation, name: str, typed: Sequence[tuple[str, str]]) -> str:
    scalar, width = type_text(element_of(op.results[0])), width_of(op.results[0])
    function = f"{name}f" if scalar == "float" else name
    if width == 1:
        return code.call(scalar, function, *typed)
    lanes = "poison"
    for lane in range(width):
        arguments = [(scalar, code.let(f"extractelement {type} {value}, i32 {lane}")) for type, value in typed]
        one = code.call(scalar, function, *arguments)
        lanes = code.let(f"insertelement {typed[0][0]} {lanes}, {scalar} {one}, i32 {lane}")
    return lanes


def _reduce(code: Code, op: vector.ReductionOp, lanes: tuple[str, str]) -> str:
    kind = op.kind.data.value
    type, suffix = type_text(op.results[0].type), suffix_of(op.operands[0].type)
    if isinstance(op.results[0].type, IntegerType):
        return code.call(type, f"llvm.vector.reduce.{_INTRINSICS.get(kind, kind)}.{suffix}", lanes)
    if kind not in ("add", "mul"):
        return code.call(type, f"llvm.vector.reduce.f{kind.removesuffix('f')}.{suffix}", lanes)
    start = type, "-0.0" if kind == "add" else "1.0"
    return code.call(type, f"llvm.vector.reduce.f{kind}.{suffix}", start, lanes, flags="reassoc ")
