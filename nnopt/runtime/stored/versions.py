"""A compiled version as a part of a container's header, and as blobs."""

from collections.abc import Callable, Sequence
from typing import Any

from xxhash import xxh3_128_hexdigest

from nnopt.core.dtypes import Array
from nnopt.core.shapes.signature import Signature
from nnopt.runtime import pool
from nnopt.runtime.image import Image
from nnopt.runtime.stored import serialize
from nnopt.runtime.stored.container import Blobs
from nnopt.runtime.weights import WeightStore

Version = Image | Signature
"""A model that cannot be compiled before it is called has only a signature."""


def write_versions(versions: Sequence[Version]) -> tuple[list[dict[str, object]], Blobs]:
    """The description of each version for the header, and the blobs that those name."""
    blobs: dict[str, bytes | memoryview] = {}

    def name_of(blob: bytes | memoryview) -> str:
        blobs[name := xxh3_128_hexdigest(blob)] = blob
        return name

    def describe(version: Version) -> dict[str, object]:
        if isinstance(version, Signature):
            return {"signature": serialize.write_signature(version)}
        shared = pool.code_for(version.program.target)
        return {
            **describe(version.program.signature),
            "program": serialize.write_program(version.program),
            "kernels": list(map(name_of, version.code[:-1])),
            "code": name_of(version.code[-1]),
            "weights": [name_of(weight.data) for weight in version.weights],
            "pool": {shared.source: name_of(shared.code)},
        }

    return list(map(describe, versions)), blobs


def read_version(data: dict[str, Any], blob: Callable[[str], Array], store: WeightStore) -> Version:
    """The version that `data` describes. `blob` gives the bytes for a name."""
    signature = serialize.read_signature(data["signature"])
    if "program" not in data:
        return signature
    for source, name in data.get("pool", {}).items():
        pool.offer(pool.PoolCode(source, blob(name).tobytes()))
    shared = {name: store.share(blob(name)) for name in dict.fromkeys(data["weights"])}
    program = serialize.read_program(data["program"], signature)
    code = tuple(blob(name).tobytes() for name in [*data.get("kernels", ()), data["code"]])
    return Image(program, code, tuple(shared[name] for name in data["weights"]))
