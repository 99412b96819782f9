"""The description of a program as JSON data. Built files hold it, so what is written here must stay readable."""

from typing import Any

import numpy as np

from nnopt.core.dtypes import dtype_spelled, spelling
from nnopt.core.program import BAD_INDEX, DROPS_POSITIONS, Failure, Launch, Program
from nnopt.core.shapes.dims import Dim, from_data, to_data
from nnopt.core.shapes.growth import Growth
from nnopt.core.shapes.guards import Guard
from nnopt.core.shapes.interface import Interface
from nnopt.core.shapes.ports import Port
from nnopt.core.shapes.signature import Signature
from nnopt.core.target import target_with

_STORED_OF_A_TARGET = ("triple", "cpu", "features", "vector_bytes", "registers", "l2_bytes", "threads")
"""These say where finished code runs and what it was made for. The rest of a target matters only to the compiler."""


def write_signature(signature: Signature) -> dict[str, Any]:
    def port(port: Port) -> list[object]:
        return [port.name, spelling(port.dtype), [to_data(dim) for dim in port.shape], port.ranked, port.kind]

    def growth(growth: Growth) -> list[object]:
        sizes = [None if size is None else to_data(size) for size in (growth.bound, growth.added)]
        return [growth.input, growth.output, growth.axis, *sizes]

    return {
        "inputs": [port(input) for input in signature.inputs],
        "outputs": [port(output) for output in signature.outputs],
        "guards": [[to_data(guard.value), guard.relation] for guard in signature.guards],
        "branch_guards": [[to_data(guard.value), guard.relation] for guard in signature.branch_guards],
        "draws": signature.draws,
        "interface": signature.interface.to_json(),
        "growths": [growth(each) for each in signature.growths],
        "fixed": {name: [spelling(v.dtype), v.shape, v.tobytes().hex()] for name, v in signature.fixed.items()},
    }


def read_signature(data: dict[str, Any]) -> Signature:
    known: dict[str, Dim] = {}

    def dim(data: object) -> Dim:
        """Each formula is read only once, since a decoder has the same few in each of its layers."""
        key = repr(data)
        if key not in known:
            known[key] = from_data(data)
        return known[key]

    def port(name: str, dtype: str, shape: list[object], ranked: bool, kind: str) -> Port:
        return Port(name, dtype_spelled(dtype), tuple(map(dim, shape)), ranked, kind)

    def growth(input: int, output: int, axis: int, bound: object, added: object = None) -> Growth:
        """Format 1 has no `added`."""
        return Growth(input, output, axis, *(None if size is None else dim(size) for size in (bound, added)))

    return Signature(
        tuple(port(*input) for input in data["inputs"]),
        tuple(port(*output) for output in data["outputs"]),
        tuple(Guard(dim(value), relation) for value, relation in data["guards"]),
        {
            name: np.frombuffer(bytes.fromhex(digits), dtype_spelled(dtype)).reshape(shape)
            for name, (dtype, shape, digits) in data["fixed"].items()
        },
        tuple(Guard(dim(value), relation) for value, relation in data["branch_guards"]),
        data["draws"],
        Interface.from_json(data["interface"]),
        tuple(growth(*each) for each in data["growths"]),
    )


def write_program(program: Program) -> dict[str, Any]:
    """All but the signature, the code and the weights. Of a launch it keeps only the names that a failure may need."""
    return {
        "target": {name: getattr(program.target, name) for name in _STORED_OF_A_TARGET},
        "arena_bytes": to_data(program.arena_bytes),
        "thread_bytes": to_data(program.thread_bytes),
        "most_threads": program.most_threads,
        "regions": program.regions,
        "computed": program.computed,
        "failures": program.failures,
        "launches": [launch.sources if program.failures else () for launch in program.launches],
    }


def read_program(data: dict[str, Any], signature: Signature) -> Program:
    return Program(
        signature=signature,
        target=target_with(**data["target"]),
        llvm_ir="",
        weights=(),
        arena_bytes=from_data(data["arena_bytes"]),
        failures=tuple(map(_read_failure, data["failures"])),
        launches=tuple(Launch("", "", tuple(sources), 0, 0) for sources in data["launches"]),
        regions=data["regions"],
        computed=tuple(data["computed"]),
        thread_bytes=from_data(data["thread_bytes"]),
        most_threads=data["most_threads"],
    )


def _read_failure(data: str | list[str]) -> Failure:
    """Format 1 has only a message, whose words tell the kind."""
    if not isinstance(data, str):
        return Failure(*data)
    if "is out of range for an axis of" in data:
        return Failure(data, BAD_INDEX)
    return Failure(data, DROPS_POSITIONS if data.endswith("positions that are in place") else "")
