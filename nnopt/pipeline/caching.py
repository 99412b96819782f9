"""Which compiles the on-disk cache may hold, and under what key."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import llvmlite.binding as llvm

from nnopt.core.build import source_digest
from nnopt.core.dtypes import Array
from nnopt.core.shapes.signature import Signature
from nnopt.runtime import cache as store
from nnopt.runtime.image import Image
from nnopt.runtime.weights import WeightStore

_LIBRARIES = ("llvmlite", "ml_dtypes", "numpy", "onnx", "xdsl")


@cache
def compiler_fingerprint() -> str:
    """Of nnopt's source and of its libraries' versions."""
    return repr((source_digest(), llvm.llvm_version_info, _installed_versions()))


def _installed_versions() -> list[str]:
    """From the names of the metadata folders, because importlib.metadata would add a tenth to a warm start."""
    sites = {Path(spec.origin).parent.parent for name in _LIBRARIES if (spec := find_spec(name)) and spec.origin}
    return sorted(path.name for site in sites for path in site.glob("*-info") if path.name.split("-")[0] in _LIBRARIES)


@dataclass(frozen=True)
class CachedVersions:
    """The versions of one model in the cache. Without a key there are none, and none is kept."""

    name: str
    key: str | None = None

    @staticmethod
    def of(name: str, digest: str | None, *choices: object) -> "CachedVersions":
        """`digest` is that of the model, and `choices` are all else that its code depends on."""
        parts = (
            hashlib.sha256(repr(part).encode()).hexdigest() for part in (digest, (compiler_fingerprint(), choices))
        )
        return CachedVersions(name, digest and ".".join(part[:32] for part in parts))

    def first(self, weights: WeightStore) -> Image | Signature | None:
        return store.load(self.key, weights) if self.key else None

    def admitting(self, example: Mapping[str, Array], weights: WeightStore) -> Image | None:
        arrays = list(example.values())
        found = store.load(self.key, weights, lambda signature: signature.admits(arrays)) if self.key else None
        return found if isinstance(found, Image) else None

    def keep(self, content: Image | Signature, *, is_first: bool) -> None:
        if self.key:
            store.save(self.key, self.name, content, is_first=is_first)
