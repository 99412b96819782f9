"""The C header of a library, and the numbers in it that the library's code shares."""

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from pathlib import Path
from string import Template

import nnopt
from nnopt.core.shapes.ports import Port
from nnopt.core.shapes.signature import Signature

MESSAGE_BYTES = 512
_USUAL_RANK = 8
_LONGEST_NAME = 64


class Status(IntEnum):
    OK = 0
    BAD_ARGUMENT = 1
    BAD_DATA = 2
    NO_MEMORY = 3
    WRONG_CPU = 4


_MEANINGS = {
    Status.OK: "it worked",
    Status.BAD_ARGUMENT: "such as a shape that the model does not take",
    Status.BAD_DATA: "such as an index that is out of range",
    Status.NO_MEMORY: "the system refused memory",
    Status.WRONG_CPU: "this CPU lacks instructions that the library uses",
}


def most_rank(signature: Signature) -> int:
    return max(_USUAL_RANK, *(len(port.shape) for port in (*signature.inputs, *signature.outputs)), 0)


def header_of(name: str, signature: Signature, target: str) -> str:
    upper = name.upper()
    positions = [*_positions(f"{upper}_IN", signature.inputs), *_positions(f"{upper}_OUT", signature.outputs)]
    return Template(Path(__file__).with_name("template.h").read_text("utf-8")).substitute(
        name=name,
        NAME=upper,
        version=nnopt.__version__,
        target=target,
        ports="\n".join(f" * {_in_comment(line)}" for line in _descriptions(signature)),
        inputs=len(signature.inputs),
        outputs=len(signature.outputs),
        rank=most_rank(signature),
        message_bytes=MESSAGE_BYTES,
        positions=",\n".join(positions),
        statuses=",\n".join(f"    {upper}_{s.name} = {s.value} /* {meaning} */" for s, meaning in _MEANINGS.items()),
    )


def _descriptions(signature: Signature) -> Iterator[str]:
    yield from (f"input {port}" for port in signature.inputs)
    yield from (f"output {port}" for port in signature.outputs)
    for wrapping in signature.interface.outputs:
        if wrapping.keys:
            role = "holds positions in" if wrapping.kind == "labels" else "has a column for each of"
            yield f"{wrapping.name} {role} {list(wrapping.keys)}"


def _in_comment(text: str) -> str:
    """Nothing in the result can end a comment, start one, form a trigraph or continue a line."""
    escaped = text.encode("unicode_escape").decode()
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", escaped) + ";"


def _positions(prefix: str, ports: Sequence[Port]) -> Iterator[str]:
    taken: set[str] = set()
    for position, port in enumerate(ports):
        name = re.sub("[^A-Za-z0-9]+", "_", port.name)[:_LONGEST_NAME].strip("_") or str(position)
        while name in taken:
            name += f"_{position}"
        taken.add(name)
        yield f"    {prefix}_{name} = {position}"
