"""A program as an object file or a shared library, with its header."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

from nnopt.core.errors import Error
from nnopt.core.program import ALIGNMENT, Program
from nnopt.core.shapes.dims import round_up
from nnopt.core.system.calls import libc
from nnopt.core.system.files import atomic_output, atomic_text, require_writable
from nnopt.core.target import Target, target_named
from nnopt.runtime.jit import emit_linkable
from nnopt.runtime.weights import WeightStore
from nnopt.shipping.header import header_of
from nnopt.shipping.interface import FUNCTIONS, interface_ir

_SHARED = {".so": "linux", ".dylib": "macos", ".dll": "windows"}
LIBRARY_SUFFIXES = (*_SHARED, ".o", ".obj")
MOST_WEIGHT_BYTES = 1900 << 20
"""Code reaches its data by offsets of 32 bits."""

_CROSS_LINKERS = {
    "arm64 linux": "aarch64-linux-gnu-gcc",
    "x86-64 linux": "x86_64-linux-gnu-gcc",
    "x86-64 windows": "x86_64-w64-mingw32-gcc",
}
_MARK = b"\xff\x01the weights come next".ljust(ALIGNMENT, b"\xff")
"""LLVM would take minutes to read the weights as text, so it is given zeros, which are replaced in what it writes."""


class Library:
    """A library that is about to be written. Its name and its linker are checked at once, before the compile."""

    def __init__(self, path: Path, target_name: str, target: Target) -> None:
        self.path, self.target_name, self.target = path, target_name, target
        system = _SHARED.get(path.suffix.lower())
        if system not in (None, target.system):
            cpu = target_name.removesuffix(f"-{target.system}")
            raise Error(f"{path.name} is named as a library for {system}; for that, give --target {cpu}-{system}")
        stem = path.stem.removeprefix("lib") if system in ("linux", "macos") else path.stem
        self.header = path.with_name(f"{stem}.h")
        self.name = _prefix(stem)
        self.linker = _linker(target) if system else None
        require_writable(self.header)

    def write(self, program: Program) -> list[Path]:
        if strings := [port.name for port in program.signature.inputs if port.kind == "strings"]:
            raise Error(f"a C library cannot take the strings of input {strings[0]!r}; build a .nnopt file instead")
        with tempfile.TemporaryDirectory() as folder:
            made = Path(folder, "model.o")
            with made.open("wb") as stream:
                stream.writelines(self._object(program))
            if self.linker:
                made = self._link(self.linker, made)
            with atomic_text(self.header) as header, atomic_output(self.path) as output, made.open("rb") as source:
                header.write(header_of(self.name, program.signature, self.target_name))
                shutil.copyfileobj(source, output)
        return [self.path, self.header]

    def _object(self, program: Program) -> Iterator[bytes | memoryview]:
        """The object file in pieces, with the packed weights in the place of the zeros that follow `_MARK`."""
        weights = WeightStore().pack(list(program.weights))
        distinct = {id(weight): weight for weight in weights}
        *starts, total = accumulate((round_up(weight.size, ALIGNMENT) for weight in distinct.values()), initial=0)
        if total > MOST_WEIGHT_BYTES:
            most = f"a library holds at most {MOST_WEIGHT_BYTES >> 20:,} MiB of weights"
            raise Error(
                f"{most}, and this model has {total >> 20:,}; narrow them with --weights, or build a .nnopt file"
            )
        offsets = dict(zip(distinct, starts))
        places = [offsets[id(weight)] for weight in weights]
        interface = interface_ir(self.name, program, _MARK, total, places, is_shared=self.linker is not None)
        exports = [f"{self.name}_{function}" for function in FUNCTIONS]
        code = emit_linkable([interface, program.llvm_ir], program.target, exports)
        start = code.index(_MARK) + len(_MARK)
        yield memoryview(code)[:start]
        for weight in distinct.values():
            yield from (weight.data, bytes(-weight.size % ALIGNMENT))
        yield memoryview(code)[start + total :]

    def _link(self, linker: list[str], code: Path) -> Path:
        name = self.path.name
        flags = {
            "linux": ["-shared", "-Xlinker", f"-soname={name}", "-Wl,-z,noexecstack", "-pthread", "-lm"],
            "macos": ["-dynamiclib", "-install_name", f"@rpath/{name}"],
            "windows": ["-shared", "-lkernel32"],
        }
        linked = code.with_name("linked") / name
        linked.parent.mkdir()
        command = [*linker, os.fspath(code), "-o", os.fspath(linked), *flags[self.target.system]]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise Error(f"the linker, {linker[0]}, failed:\n{done.stderr.strip()}")
        return linked


def _prefix(stem: str) -> str:
    """What the names in C start with."""
    name = re.sub("[^A-Za-z0-9]+", "_", stem).strip("_")
    if not name[:1].isalpha():
        raise Error(f"the names in C are made from '{stem}', which must therefore start with a letter")
    if taken := [f"{name}_{function}" for function in FUNCTIONS if hasattr(libc, f"{name}_{function}")]:
        raise Error(f"the C library has a function {taken[0]}, so this library needs another name than '{stem}'")
    return name


def _linker(target: Target) -> list[str]:
    """The command that links: a C compiler, since that knows where the C library is. The variable CC may name one."""
    if target.platform == target_named().platform:
        usual = ["cc", "gcc", "clang"]
    else:
        usual = [_CROSS_LINKERS[target.platform]] if target.platform in _CROSS_LINKERS else []
    named = shlex.split(os.environ.get("CC", ""), posix=os.name == "posix")
    commands = [named] if named else [[name] for name in usual]
    for command in commands:
        if shutil.which(command[0]):
            return command
    tried = f" (tried {', '.join(command[0] for command in commands)})" if commands else ""
    ways = "install one, name one in the variable CC, or build an object file with -o NAME.o, which needs none"
    raise Error(f"found no C compiler to link a library for {target.platform} with{tried}; {ways}")
