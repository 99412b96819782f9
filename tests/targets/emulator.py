"""Lets this process run AMX's instructions on a CPU that lacks them, through the signal handler in amx.c."""

import ctypes
import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from nnopt.core.target import target_named
from nnopt.runtime import jit


def can_emulate_amx():
    """A CPU that has AMX takes a configuration itself, even where the system refuses the rest, so none is caught."""
    has_compiler = shutil.which("gcc") is not None or "NNOPT_CI" in os.environ
    return target_named().platform == "x86-64 linux" and has_compiler and not llvm.get_host_cpu_features()["amx-tile"]


def host_with_amx():
    host = target_named()
    return replace(host, features=f"{host.features},+amx-tile,+amx-int8,+amx-bf16")


def build_emulator(folder):
    library, source = Path(folder, "amx.so"), Path(__file__).with_name("amx.c")
    subprocess.run(["gcc", "-O2", "-ffp-contract=off", "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
    return library


@cache
def _loaded():
    with tempfile.TemporaryDirectory() as folder:
        return ctypes.CDLL(build_emulator(folder))


def emulate_amx():
    """Gives the number of instructions that have been emulated, as a `c_long` that goes on counting.

    Each call installs the handler again, since `faulthandler.disable` puts back the one that it had found.
    """
    jit.target_named = host_with_amx  # or the code would be refused
    _loaded().amx_install()
    return ctypes.c_long.in_dll(_loaded(), "amx_instructions")
