"""A model's file together with the files that it names as its external data. It does not import onnx."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from nnopt.core.errors import Error
from nnopt.core.system.held import HeldFile
from nnopt.onnx.format.external import external_path, locations_in

_TEXT_FORMS = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s|#[^\n]*+)*+"
    rb'(?:(?P<json>\{\s*")|(?P<own><\s*\w+\s*:|\w+\s*\()|(?P<protobuf>[a-z_]+\s*[:{]))'
)


@dataclass(frozen=True)
class Bundle:
    """A model's file and its external data.

    All are opened at once, so that whatever is read from them later belongs to one state of the model.
    """

    main: HeldFile
    external: Mapping[str, HeldFile] = field(default_factory=dict)
    """The files of external data, by the location that the model gives for each."""

    @staticmethod
    def at(path: Path) -> "Bundle":
        return Bundle(HeldFile(path))._with_data_beside(path)

    def with_data_in(self, folder: Path) -> "Bundle":
        """This bundle of a model in memory, with its external data taken from `folder`."""
        return self._with_data_beside(folder / "model")

    def _with_data_beside(self, path: Path) -> "Bundle":
        with self.main.reading() as stream:
            paths = {location: external_path(path, location) for location in sorted(locations_in(stream))}
        files = {file: HeldFile(file) for file in set(paths.values()) if file and os.path.isfile(file)}
        return Bundle(self.main, {location: files[file] for location, file in paths.items() if file in files})

    @staticmethod
    def of(main: bytes, external: Mapping[str, bytes] | None = None) -> "Bundle":
        return Bundle(HeldFile(main), {location: HeldFile(data) for location, data in (external or {}).items()})

    @property
    def files(self) -> list[HeldFile]:
        return [self.main, *self.external.values()]

    def take_checksums(self) -> None:
        for file in self.files:
            file.take_checksum()

    @property
    def text_form(self) -> str | None:
        """Which of ONNX's text forms the file starts like: "own", "protobuf" or "json"."""
        return start.lastgroup if (start := _TEXT_FORMS.match(self.main.read(4096))) else None

    def data_at(self, location: str) -> HeldFile:
        if location in self.external:
            return self.external[location]
        if self.main.path is None or not self.main.is_on_disk:
            raise Error(f"the model has external data, {location!r}; give the model's path so that it can be found")
        if external_path(self.main.path, location) is None:
            raise Error(f"the external data {location!r} is outside the model's folder")
        raise Error(f"the external data {location!r} is missing from the model's folder")


@contextmanager
def naming_file(source: object) -> Iterator[None]:
    """Errors in the block start with the path of the source, if it has one."""
    try:
        yield
    except Error as error:
        if isinstance(source, Bundle) and source.main.path and not str(error).startswith(str(source.main.path)):
            error.args = (f"{source.main.path}: {error}",)
        raise
