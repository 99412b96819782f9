"""The header of a safetensors file, which is its length and then JSON.

The `safetensors` package opens a file by its path and maps it, so it could not read a checkpoint as it was when
`compile` saw it.
"""

import json
from typing import Any

from nnopt.core.errors import Error
from nnopt.core.mistaken import mistaken_file
from nnopt.core.system.held import HeldFile
from nnopt.frontends.checkpoints.tensors import BLOCKS, Tensor, require_apart

LARGEST_JSON = 16 << 20
"""This is room for 100,000 tensors. Python's objects can take thirty times the memory of the JSON that spells them."""

_LENGTH_BYTES = 8
_MOST_AXES = 8


def parse_object(text: bytes | str, what: str) -> dict[str, Any]:
    """The JSON object that a file or a header holds."""
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Error(f"{what} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise Error(f"{what} must be a JSON object")
    return content


def read_object(file: HeldFile, name: str) -> dict[str, Any]:
    """The content of a JSON file."""
    if file.size > LARGEST_JSON:
        raise Error(f"{name} has {file.size:,} bytes, which is more than any model needs")
    return parse_object(file.read(), name)


def read_header(file: HeldFile) -> list[Tensor]:
    head = file.read(512)
    length = int.from_bytes(head[:_LENGTH_BYTES], "little")
    start = _LENGTH_BYTES + length
    if len(head) > _LENGTH_BYTES and head[_LENGTH_BYTES] != ord("{"):
        raise Error(mistaken_file(head) or "this is not a safetensors file")
    if start > file.size:
        raise Error(
            f"the file is cut short, or its header is wrong: it has {file.size:,} bytes, and ends in its header"
        )
    if length > LARGEST_JSON:
        raise Error(f"the header is wrong: it claims {length:,} bytes")
    entries = parse_object(file.read(start)[_LENGTH_BYTES:], "the header")
    tensors = [_tensor(file, start, name, entry) for name, entry in entries.items() if name != "__metadata__"]
    require_apart(tensors)
    return tensors


def _are_sizes(value: object) -> bool:
    return isinstance(value, list) and all(type(size) is int and 0 <= size < 2**63 for size in value)


def _tensor(file: HeldFile, start: int, name: str, entry: object) -> Tensor:
    fields: Any = entry if isinstance(entry, dict) else {}
    type, shape, offsets = fields.get("dtype"), fields.get("shape"), fields.get("data_offsets")
    has_shape = _are_sizes(shape) and len(shape) <= _MOST_AXES
    if not (isinstance(type, str) and has_shape and _are_sizes(offsets) and len(offsets) == 2):
        raise Error(f"the header is wrong: the tensor {name!r} needs a dtype, a shape and two offsets")
    first, end = offsets
    tensor = Tensor.at(file, start + first, name, type, shape)
    if type in BLOCKS and end - first != tensor.nbytes:
        sizes = f"has {end - first:,} bytes, but its shape needs {tensor.nbytes:,}"
        raise Error(f"the header is wrong: the tensor {name!r} {sizes}")
    return tensor
