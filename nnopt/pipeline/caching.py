"""Which compiles the on-disk cache may hold, and under what key."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from nnopt.core.build import source_digest
from nnopt.core.dtypes import Array
from nnopt.core.effects import Effects
from nnopt.core.shapes.signature import Signature
from nnopt.runtime import cache as store
from nnopt.runtime.image import Image
from nnopt.runtime.weights import WeightStore

_LIBRARIES = ("llvmlite", "ml_dtypes", "numpy", "onnx", "xdsl")


@cache
def compiler_fingerprint() -> str:
    """Gives a text that changes with nnopt's source and with its libraries' versions."""
    return repr((source_digest(), llvm.llvm_version_info, _installed_versions()))


def _installed_versions() -> list[str]:
    """Reads the names of the metadata folders, because importlib.metadata would add a tenth to a warm start."""
    sites = {Path(spec.origin).parent.parent for name in _LIBRARIES if (spec := find_spec(name)) and spec.origin}
    return sorted(path.name for site in sites for path in site.glob("*-info") if path.name.split("-")[0] in _LIBRARIES)


def _key_of(digest: str, choices: object) -> str:
    parts = digest, (compiler_fingerprint(), choices)
    return ".".join(hashlib.sha256(repr(part).encode()).hexdigest()[:32] for part in parts)


def kernel_key(digest: str) -> str:
    """The key of a single kernel, given the hash of its job."""
    return _key_of(digest, ())


@dataclass(frozen=True)
class CachedVersions:
    """The versions of one model in the cache. Without a key there are none, and none is kept."""

    name: str
    key: str | None = None

    @staticmethod
    def of(name: str, digest: str | None, *choices: object) -> "CachedVersions":
        """`digest` is that of the model, and `choices` are all else that its code depends on."""
        return CachedVersions(name, None if digest is None else _key_of(digest, choices))

    def first(self, weights: WeightStore) -> Image | Signature | None:
        return store.load(self.key, weights) if self.key else None

    def admitting(self, example: Mapping[str, Array], weights: WeightStore) -> Image | None:
        arrays = list(example.values())
        found = store.load(self.key, weights, lambda signature: signature.admits(arrays)) if self.key else None
        return found if isinstance(found, Image) else None

    def keep(self, content: Image | Signature, *, is_first: bool) -> None:
        if self.key:
            store.save(self.key, self.name, content, is_first=is_first)

    def effects(self) -> Effects:
        """What the lossy settings did to the model, so that a warning does not depend on the cache."""
        return (store.load_note(_key_of(self.key, "effects")) if self.key else None) or {}

    def keep_effects(self, effects: Effects) -> None:
        if self.key and effects:
            store.save_note(_key_of(self.key, "effects"), f"(what the settings did to {self.name})", effects)


class CachedNote:
    """Something that the compiler found out about a subject, kept so that a later process need not import it."""

    def __init__(self, name: str, subject: str) -> None:
        self._name, self._key = name, _key_of(subject, name)

    def read(self) -> Any:
        return store.load_note(self._key)

    def write(self, note: Any) -> None:
        store.save_note(self._key, self._name, note)
