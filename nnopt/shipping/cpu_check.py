"""`@cpu_lacks`, with which a library refuses a CPU before it could die of an illegal instruction."""

from nnopt.core.system.linux import AMX_REQUEST
from nnopt.core.target import Target
from nnopt.lowering.affine_to_llvm.code import Code
from nnopt.shipping.texts import Texts, bytes_constant

_EAX, _EBX, _ECX, _EDX = range(4)
_BASIC, _EXTENDED = 1, 0x80000001
_CPUID = {
    "fma": (_BASIC, 0, _ECX, 12),
    "movbe": (_BASIC, 0, _ECX, 22),
    "xsave": (_BASIC, 0, _ECX, 27),  # and the system has turned it on
    "avx": (_BASIC, 0, _ECX, 28),
    "f16c": (_BASIC, 0, _ECX, 29),
    "bmi": (7, 0, _EBX, 3),
    "avx2": (7, 0, _EBX, 5),
    "bmi2": (7, 0, _EBX, 8),
    "avx512f": (7, 0, _EBX, 16),
    "avx512dq": (7, 0, _EBX, 17),
    "avx512cd": (7, 0, _EBX, 28),
    "avx512bw": (7, 0, _EBX, 30),
    "avx512vl": (7, 0, _EBX, 31),
    "avx512vnni": (7, 0, _ECX, 11),
    "avxvnni": (7, 1, _EAX, 4),
    "avx512bf16": (7, 1, _EAX, 5),
    "amx-bf16": (7, 0, _EDX, 22),
    "amx-tile": (7, 0, _EDX, 24),
    "amx-int8": (7, 0, _EDX, 25),
    "lzcnt": (_EXTENDED, 0, _ECX, 5),
}
"""For each feature: the leaf and the subleaf to ask for, and the register and the bit that answer."""
_SAVED_STATE = {"avx": 0b110, "avx512f": 0b11100110, "amx-tile": 0b11 << 17}
"""The bits of XCR0 that say that the system saves these registers."""
_ARM_CAPABILITIES = {"dotprod": (16, 1 << 20), "i8mm": (26, 1 << 13)}
"""For each feature: the entry of Linux's auxiliary vector, which is AT_HWCAP or AT_HWCAP2, and its bit there."""

# LLVM has no intrinsic for `cpuid`, and llvmlite reads inline assembly only for the host's own CPU.
_CPUID_CODE = bytes.fromhex(
    "53"  # push rbx
    "4989d0"  # mov r8, rdx
    "89f8"  # mov eax, edi
    "89f1"  # mov ecx, esi
    "0fa2"  # cpuid
    "418900"  # mov [r8], eax
    "41895804"  # mov [r8 + 4], ebx
    "41894808"  # mov [r8 + 8], ecx
    "4189500c"  # mov [r8 + 12], edx
    "5b"  # pop rbx
    "c3"  # ret
)
_X86_FUNCTIONS = f"""
define internal x86_64_sysvcc void @cpuid(i32 %leaf, i32 %subleaf, ptr %registers) naked noinline nounwind
    prologue {bytes_constant(_CPUID_CODE)} {{
  unreachable
}}
define internal i64 @saved_state() nounwind "target-cpu"="x86-64" "target-features"="+xsave" {{
  %state = call i64 @llvm.x86.xgetbv(i32 0)
  ret i64 %state
}}
"""


def cpu_check_ir(target: Target, texts: Texts, declarations: dict[str, None]) -> str:
    """The IR of `@cpu_lacks`, which returns the text of a message, or null if the CPU will do."""
    code = Code(declarations)

    def require(feature: str, type: str, word: str, bits: int) -> None:
        label, holds = code.fresh("lacks"), code.let(f"icmp eq {type} {code.let(f'and {type} {word}, {bits}')}, {bits}")
        text = texts[f"this library was built for CPUs with {feature}, which this one lacks"]
        code.do(f"br i1 {holds}, label %{label}.not, label %{label}", f"{label}:", f"ret ptr {text}", f"{label}.not:")

    def ask(leaf: int, subleaf: int, register: int) -> str:
        code.do(f"call x86_64_sysvcc void @cpuid(i32 u0x{leaf:X}, i32 {subleaf}, ptr %registers)")
        return code.let(f"load i32, ptr {code.address('%registers', 4 * register)}")

    if target.is_x86:
        code.stack.append("%registers = alloca [4 x i32]")
        for feature in [*target.needs, "xsave"] if target.has("avx") else []:
            leaf, subleaf, register, bit = _CPUID[feature]
            is_known = code.let(f"icmp uge i32 {ask(leaf & 0x80000000, 0, _EAX)}, u0x{leaf:X}")
            word = code.let(f"select i1 {is_known}, i32 {ask(leaf, subleaf, register)}, i32 0")
            require(feature, "i32", code.let(f"lshr i32 {word}, {bit}"), 1)
        for feature in filter(target.has, _SAVED_STATE):
            require(feature, "i64", code.let("call i64 @saved_state()"), _SAVED_STATE[feature])
        if target.has("amx-tile") and target.system == "linux":
            code.declarations["declare i64 @syscall(i64, ...)"] = None
            answer = code.let(f"call i64 (i64, ...) @syscall({', '.join(f'i64 {each}' for each in AMX_REQUEST)})")
            require("the system's leave to use AMX", "i1", code.let(f"icmp eq i64 {answer}, 0"), 1)
    elif target.system == "linux":
        for feature in filter(target.has, _ARM_CAPABILITIES):
            entry, bit = _ARM_CAPABILITIES[feature]
            require(feature, "i64", code.call("i64", "getauxval", ("i64", str(entry))), bit)
    code.do("ret ptr null")
    return code.finish("define internal ptr @cpu_lacks() nounwind") + (_X86_FUNCTIONS if target.is_x86 else "")
