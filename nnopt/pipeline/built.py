"""A built file as the place where a model gets its code. There is no compiler, so that code is all there is.

The time to a first result is mostly that of imports. So this module needs few, and checks the file during the rest.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.settings import Settings
from nnopt.core.shapes.interface import Counts
from nnopt.core.shapes.signature import Signature
from nnopt.core.system.background import in_background
from nnopt.core.system.forks import cached_property, import_whole
from nnopt.core.system.machine import available_cpus
from nnopt.core.target import Target, target_named
from nnopt.onnx.format.bundle import Bundle, naming_file
from nnopt.runtime.stored.copies import checked_copy
from nnopt.runtime.stored.serialize import read_signature

if TYPE_CHECKING:
    from nnopt.runtime.image import Image
    from nnopt.runtime.model import Model
    from nnopt.runtime.weights import WeightStore


class BuiltFile:
    """It gives a `Model` the version that suits this machine best. It needs the file only while it is being made."""

    defaults: frozenset[str] = frozenset()

    def __init__(self, source: Bundle, trusted: bool, threads: int | None = None, use_cache: bool = True) -> None:
        self._chosen_threads = threads
        with naming_file(source):
            if not trusted:
                raise Error("this is a built model, which is machine code; to run it, pass trusted=True, or --trusted")
            copied = in_background(lambda: checked_copy(source.main, may_write=use_cache))
            import_whole("nnopt.runtime.model")
            import_whole("nnopt.runtime.stored.versions")
            self._container = copied()
            self._version = self._choose()

    def _choose(self) -> dict[str, Any]:
        host, header = target_named(), self._container.header
        if "targets" not in header:
            raise Error("this is an entry of the cache, which does not stand alone; make a file with nnopt build")
        targets = [Target(**version["program"]["target"]) for version in header["versions"]]
        if fitting := [number for number, target in enumerate(targets) if host.runs(target)]:
            return header["versions"][max(fitting, key=lambda i: (targets[i].vector_bytes, len(targets[i].needs)))]
        reasons = [
            f"{name} needs {', '.join(host.lacks(target))}"
            if target.platform == host.platform
            else f"{name} is for {target.platform}"
            for name, target in zip(header["targets"], targets)
        ]
        machine = f"this machine ({host.platform}, {host.cpu})"
        raise Error(f"no target of this file fits {machine}: {'; '.join(reasons)}. Build it with another --target")

    @cached_property
    def signature(self) -> Signature:
        return read_signature(self._version["signature"])

    @cached_property
    def threads(self) -> int:
        return self._chosen_threads or available_cpus()

    def model(self, shapes: Mapping[str, tuple[int, ...]], settings: Settings, **options: object) -> Model:
        """The arguments are those of `compile`, which can change nothing any more."""
        from nnopt.runtime.model import Model

        for name, value in {"settings": settings != Settings(), **options}.items():
            if value:
                raise Error(f"a built file is compiled already, so it takes no {name}")
        if shapes:
            self.signature.check_names(shapes)
            self.signature.sizes_in(shapes)
        return Model(self)

    def feeding(self, fed: Counts) -> BuiltFile:
        return self

    def first(self, store: WeightStore) -> Image:
        from nnopt.runtime.stored.versions import read_version

        image = read_version(self._version, self._container.blobs.__getitem__, store)
        assert not isinstance(image, Signature)
        return image

    def another(self, example: Mapping[str, Array], store: WeightStore) -> Image:
        try:
            self.signature.check(list(example.values()))
        except Error as error:
            raise Error(f"{error}; a built file serves only the calls that it was built for") from None
        raise AssertionError("the code refuses arrays that its signature admits")

    def reduce(self) -> tuple[Any, ...]:
        return unpickle, (self._container.data.tobytes(), self._chosen_threads)


def unpickle(data: bytes, threads: int | None) -> Model:
    """Stored pickles name this function, so it keeps its name and its module. A pickle can run any code anyway."""
    return BuiltFile(Bundle.of(data), True, threads).model({}, Settings())
