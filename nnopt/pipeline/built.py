"""A built file as the place where a model gets its code. There is no compiler, so that code is all there is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error, Transient
from nnopt.core.shapes.interface import Counts
from nnopt.core.shapes.signature import Signature
from nnopt.core.system.forks import cached_property
from nnopt.core.system.machine import available_cpus
from nnopt.core.target import target_named
from nnopt.onnx.format.bundle import Bundle, naming_file
from nnopt.runtime.image import Image
from nnopt.runtime.memory import aligned_copy
from nnopt.runtime.stored.container import Container, Damaged
from nnopt.runtime.weights import WeightStore


class BuiltFile:
    """The version of a built file that suits this machine best. A large file is mapped, and a small one copied."""

    def __init__(self, source: Bundle, trusted: bool) -> None:
        self.source, self._file = source, source.main
        with naming_file(source):
            if not trusted:
                raise Error("this is a built model, which is machine code; to run it, pass trusted=True, or --trusted")
            self._stamp, mapped = self._file.stamp(), self._file.mapped()
            self._container = Container(aligned_copy(self._file.read()) if mapped is None else mapped)
            self._number = self._choose()

    def _choose(self) -> int:
        host, targets = target_named(), self._container.targets
        if "key" in self._container.notes:
            raise Error("this is an entry of the cache, which does not stand alone; make a file with nnopt build")
        if fitting := [number for number, target in enumerate(targets) if host.runs(target)]:
            return max(fitting, key=lambda number: (targets[number].vector_bytes, len(targets[number].needs)))
        reasons = [
            f"{name} needs {', '.join(host.lacks(target))}"
            if target.platform == host.platform
            else f"{name} is for {target.platform}"
            for name, target in zip(self._container.notes["targets"], targets)
        ]
        machine = f"this machine ({host.platform}, {host.cpu})"
        raise Error(f"no target of this file fits {machine}: {'; '.join(reasons)}. Build it with another --target")

    @cached_property
    def signature(self) -> Signature:
        return self._container.signature(self._number)

    def load(self, store: WeightStore) -> Image:
        with naming_file(self.source):
            self._require_intact()
            image = self._container.version(self._number, store)
        assert isinstance(image, Image)
        return image if self._stamp is None else replace(image, require_intact=self._require_intact)

    def _require_intact(self) -> None:
        """A mapping changes with its file, and reading past the file's end kills the process."""
        if (stamp := self._file.stamp()) == self._stamp or stamp is None:
            return
        try:
            if stamp.size == self._file.size and self._container.blobs_of(self._number):
                self._stamp = stamp  # it was only touched
                return
        except Damaged:
            pass
        raise Transient(f"{self._file.path} was overwritten while its model was in use; read the model again")


@dataclass(frozen=True)
class BuiltVersions:
    """What a `Model` asks of a recipe, answered from a built file."""

    file: BuiltFile
    shapes: Mapping[str, tuple[int, ...]]
    chosen_threads: int | None
    reduce: Callable[[], tuple[Any, ...]]
    defaults: frozenset[str] = frozenset()

    @cached_property
    def threads(self) -> int:
        return self.chosen_threads or available_cpus()

    def feeding(self, fed: Counts) -> "BuiltVersions":
        return self

    def first(self, store: WeightStore) -> Image:
        image = self.file.load(store)
        image.program.signature.check_names(self.shapes)
        image.program.signature.sizes_in(self.shapes)
        return image

    def another(self, example: Mapping[str, Array], store: WeightStore) -> Image:
        try:
            self.file.signature.check(list(example.values()))
        except Error as error:
            raise Error(f"{error}; a built file serves only the calls that it was built for") from None
        raise AssertionError("the code refuses arrays that its signature admits")
