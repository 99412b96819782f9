"""arith, math and vector ops as LLVM instructions, one for one."""

import struct
from collections.abc import Sequence

from xdsl.dialects.builtin import DenseArrayBase, FloatAttr, IndexType, IntegerAttr, IntegerType, VectorType
from xdsl.ir import Attribute, Operation

from nnopt.core.errors import Error
from nnopt.dialects.nn import per_attribute
from nnopt.dialects.xdsl_compat.upstream import predicate_of
from nnopt.lowering.affine_to_llvm.code import Code
from nnopt.lowering.emit.builder import element_of, width_of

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


@per_attribute
def type_text(type: Attribute) -> str:
    if isinstance(type, VectorType):
        return f"<{type.shape.data[0].data} x {type_text(type.element_type)}>"
    if isinstance(type, IntegerType):
        return f"i{type.bitwidth}"
    return "i64" if isinstance(type, IndexType) else {"f32": "float", "f64": "double"}[type.name]


def _suffix(type: Attribute) -> str:
    """Of an overloaded intrinsic."""
    if isinstance(type, VectorType):
        return f"v{type.shape.data[0].data}{_suffix(type.element_type)}"
    return type_text(type) if isinstance(type, IntegerType) else type.name


def _integers(op: Operation, name: str) -> Sequence[int]:
    array = op.properties[name]
    assert isinstance(array, DenseArrayBase)
    return array.get_values()


def _is_constant(value: str) -> bool:
    return not value.startswith("%")


def translate(code: Code, op: Operation, values: Sequence[str]) -> str:
    """The result, which for a constant is the constant itself."""
    dialect, _, name = op.name.partition(".")
    result = op.results[0].type
    type = type_text(result)
    if name in _BINARY:
        return code.let(f"{_BINARY[name]} {type} {values[0]}, {values[1]}")
    typed = [(type_text(operand.type), value) for operand, value in zip(op.operands, values)]
    listed = ", ".join(map(" ".join, typed))
    if name in _INTRINSICS:
        return code.call(type, f"llvm.{_INTRINSICS[name]}.{_suffix(result)}", *typed)
    if name in _CASTS:
        return code.let(f"{_CASTS[name]} {listed} to {type}")
    if dialect == "math" and name in _LIBM:
        return _call_libm(code, op, name.replace("powf", "pow"), typed)
    match name:
        case "constant":
            number = op.properties["value"]
            if isinstance(number, FloatAttr):
                return f"0x{struct.pack('>d', number.value.data).hex().upper()}"
            assert isinstance(number, IntegerAttr)
            return str(number.value.data)
        case "negf":
            return code.let(f"fneg {listed}")
        case "cmpi" | "cmpf":
            return code.let(f"{name[-1]}cmp {predicate_of(op)} {' '.join(typed[0])}, {values[1]}")
        case "select":
            return code.let(f"select {listed}")
        case "maximumf" | "minimumf":
            return _extreme(code, op, "olt" if name == "maximumf" else "ogt", *values)
        case "broadcast":
            if _is_constant(values[0]):
                return f"splat ({listed})"
            first = code.let(f"insertelement {type} poison, {listed}, i32 0")
            return code.let(
                f"shufflevector {type} {first}, {type} poison, <{width_of(op.results[0])} x i32> zeroinitializer"
            )
        case "extract":
            return code.let(f"extractelement {listed}, i32 {_integers(op, 'static_position')[0]}")
        case "insert":
            position = _integers(op, "static_position")[0]
            return code.let(f"insertelement {type} {values[1]}, {' '.join(typed[0])}, i32 {position}")
        case "shuffle":
            mask = _integers(op, "mask")
            return code.let(f"shufflevector {listed}, <{len(mask)} x i32> <{', '.join(f'i32 {i}' for i in mask)}>")
        case "reduction":
            return _reduce(code, op, typed[0])
    raise Error(f"{op.name} cannot be translated to LLVM IR")


def _extreme(code: Code, op: Operation, loses: str, a: str, b: str) -> str:
    """NaN goes through. llvm.maximum would also order the two zeros, at twice the cost."""
    type, width = type_text(op.results[0].type), width_of(op.results[0])
    flags = "i1" if width == 1 else f"<{width} x i1>"
    a, b = (b, a) if _is_constant(a) else (a, b)
    best = code.let(f"select {flags} {code.let(f'fcmp {loses} {type} {a}, {b}')}, {type} {b}, {type} {a}")
    return code.let(f"select {flags} {code.let(f'fcmp uno {type} {b}, {b}')}, {type} {b}, {type} {best}")


def _call_libm(code: Code, op: Operation, name: str, typed: Sequence[tuple[str, str]]) -> str:
    scalar, width = type_text(element_of(op.results[0])), width_of(op.results[0])
    function = name + "f" * (scalar == "float")
    if width == 1:
        return code.call(scalar, function, *typed)
    vector = "poison"
    for lane in range(width):
        arguments = [(scalar, code.let(f"extractelement {type} {value}, i32 {lane}")) for type, value in typed]
        one = code.call(scalar, function, *arguments)
        vector = code.let(f"insertelement {typed[0][0]} {vector}, {scalar} {one}, i32 {lane}")
    return vector


def _reduce(code: Code, op: Operation, vector: tuple[str, str]) -> str:
    kind = op.properties["kind"].data.value  # type: ignore[attr-defined]
    type, suffix = type_text(op.results[0].type), _suffix(op.operands[0].type)
    if isinstance(op.results[0].type, IntegerType):
        return code.call(type, f"llvm.vector.reduce.{_INTRINSICS.get(kind, kind)}.{suffix}", vector)
    if kind not in ("add", "mul"):
        return code.call(type, f"llvm.vector.reduce.f{kind.removesuffix('f')}.{suffix}", vector)
    start = type, "-0.0" if kind == "add" else "1.0"
    return code.call(type, f"llvm.vector.reduce.f{kind}.{suffix}", start, vector, flags="reassoc ")
