"""LLVM IR to object code, and object code into this process.

Only LLVM's code generator runs. Tiles, vectors, sharing and hoisting are all decided before the IR comes here, and
LLVM's own optimizer would double the compile time without making the code faster.
"""

import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache

import llvmlite.binding as llvm

from nnopt.core.errors import Error
from nnopt.core.system.calls import compiler_support
from nnopt.core.system.forks import wait_at_fork
from nnopt.core.target import Target, target_named

_lock = llvm.ffi.lib._lock
wait_at_fork(_lock)

_LOADED_ON_WINDOWS = "-elf"
"""A triple gets this suffix on Windows, where llvmlite has only LLVM's older loader.

That loader needs ELF, and may put an object's sections far apart.
"""


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@lru_cache(maxsize=8)
def _machine(target: Target, for_old_loader: bool, quickly: bool) -> tuple[llvm.TargetMachine, str]:
    """Gives LLVM's machine for a target, and the lines that a module for it starts with."""
    _initialize()
    features = target.features
    if target.is_x86 and target.vector_bytes == 64:
        features += ",-prefer-256-bit"  # or LLVM may split each vector in two on Intel's CPUs
    if for_old_loader:
        triple, reloc, size = target.triple + _LOADED_ON_WINDOWS, "static", "large"
    else:
        triple, reloc, size = target.triple, "pic", "small"
    architecture = llvm.Target.from_triple(triple)
    level = 0 if quickly else 2
    machine = architecture.create_target_machine(target.cpu, features, opt=level, reloc=reloc, codemodel=size)
    return machine, f'target triple = "{triple}"\ntarget datalayout = "{machine.target_data}"\n'


@contextmanager
def _without_strength_reduction() -> Iterator[None]:
    """Turns off a pass that takes two thirds of the code generator's time, since addresses come already hoisted.

    The option is global, so the lock keeps it from any other user of llvmlite in this process.
    """
    with _lock:
        llvm.set_option("nnopt", "-disable-lsr=true")
        try:
            yield
        finally:
            llvm.set_option("nnopt", "-disable-lsr=false")


@contextmanager
def _prepared(
    parts: Sequence[str], target: Target, *, for_old_loader: bool = False, quickly: bool = False
) -> Iterator[tuple[llvm.ModuleRef, llvm.TargetMachine]]:
    machine, head = _machine(target, for_old_loader, quickly)
    # The module gets a context of its own, because LLVM keeps every constant and type until the context goes.
    with llvm.create_context() as context, llvm.parse_assembly(head + parts[0], context) as module:
        for part in parts[1:]:
            module.link_in(llvm.parse_assembly(head + part, context))
        module.verify()
        with _without_strength_reduction():
            yield module, machine


def emit_object(llvm_ir: str, target: Target, *, quickly: bool = False) -> bytes:
    """Compiles LLVM IR to an object that a `Library` can load.

    `quickly` is for an entry function. It is only calls, so good registers gain it nothing, and the search for them
    grows faster than the model does.
    """
    with _prepared([llvm_ir], target, for_old_loader=target.system == "windows", quickly=quickly) as (module, machine):
        return machine.emit_object(module)


def emit_linkable(parts: Sequence[str], target: Target, exports: Collection[str]) -> bytes:
    """Compiles the parts to one object for the system's linker, in which others can see only the `exports`."""
    with _prepared(parts, target) as (module, machine):
        for function in module.functions:
            if not function.is_declaration and function.name not in exports:
                function.linkage = llvm.Linkage.internal
        return machine.emit_object(module)


def emit_assembly(llvm_ir: str, target: Target) -> str:
    with _prepared([llvm_ir], target) as (module, machine):
        return machine.emit_assembly(module)


def check_runs_here(target: Target) -> None:
    """Refuse code that would die of an illegal instruction."""
    host = target_named()
    if target.platform != host.platform:
        raise Error(f"this code was made for {target.platform} and cannot run on {host.platform}")
    if missing := host.lacks(target):
        raise Error(f"this code was made for {target.cpu}, and this CPU ({host.cpu}) lacks {', '.join(missing)}")


class Library:
    """It keeps object code linked and executable for as long as it lives."""

    def __init__(
        self, objects: Iterable[bytes], exports: Iterable[str], imports: Mapping[str, int] | None = None
    ) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name in exports:
            builder.export_symbol(name)
        for name, address in {**compiler_support(), **(imports or {})}.items():
            builder.import_symbol(name, address)
        llvm.initialize_native_target()  # all the others would add 9 MB to a warm start
        llvm.initialize_native_asmprinter()
        with ExitStack() as stack:
            # A JIT never forgets a library, so each gets its own. JITLink keeps the sections close together,
            # as the small code model needs.
            jit = stack.enter_context(llvm.create_lljit_compiler(use_jit_link=target_named().system != "windows"))
            self._tracker = stack.enter_context(builder.link(jit, "nnopt"))
            # The code is not unloaded at exit, when daemon threads may still be running it.
            weakref.finalize(self, stack.pop_all().close).atexit = False

    def address_of(self, name: str) -> int:
        return self._tracker[name]
