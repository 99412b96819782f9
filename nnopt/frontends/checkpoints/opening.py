"""Finding and opening the files of a checkpoint. It imports no compiler, and reads a header only when asked."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnopt.core.errors import Error
from nnopt.core.system.forks import cached_property
from nnopt.core.system.held import HeldFile
from nnopt.frontends.checkpoints import gguf, safetensors
from nnopt.frontends.checkpoints.families import family_in_config, family_in_gguf
from nnopt.frontends.checkpoints.options import Options
from nnopt.frontends.checkpoints.tensors import Tensor

CONFIG = "config.json"
SUFFIX = ".safetensors"

_WEIGHTS = f"model{SUFFIX}"
_INDEX = f"{_WEIGHTS}.index.json"
_SHARD = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})\.gguf")


@dataclass(frozen=True)
class Checkpoint:
    """The files of one model, all opened at once."""

    main: HeldFile
    """A GGUF file or its first shard, or else config.json."""
    others: Mapping[str, HeldFile]
    """The other shards, or the safetensors, by their names."""

    @cached_property
    def is_gguf(self) -> bool:
        return is_gguf(self.main)

    @property
    def path(self) -> Path | None:
        """The path of the GGUF file or of the folder. A checkpoint that came as bytes has none."""
        return self.main.path if self.is_gguf or self.main.path is None else self.main.path.parent

    @cached_property
    def _first_header(self) -> tuple[dict[str, Any], list[Tensor]]:
        with self.naming_errors():
            return gguf.read_header(self.main) if self.is_gguf else (safetensors.read_object(self.main, CONFIG), [])

    @property
    def metadata(self) -> Mapping[str, Any]:
        """GGUF's key-values, or the content of config.json."""
        return self._first_header[0]

    @property
    def context_length(self) -> int:
        """The most tokens that the model was made for."""
        with self.naming_errors():
            if self.is_gguf:
                return family_in_gguf(self.metadata)[1].count("context_length")
            return family_in_config(self.metadata)[1].count("max_position_embeddings")

    def tensors(self) -> dict[str, Tensor]:
        """The tensors of all its files, by name."""
        found = list(self._first_header[1])
        if self.is_gguf:
            self._require_shard(self.metadata, 0)
        for number, (name, file) in enumerate(self.others.items(), 1):
            with _naming(name):
                if self.is_gguf:
                    metadata, tensors = gguf.read_header(file)
                    self._require_shard(metadata, number)
                    found += tensors
                else:
                    found += safetensors.read_header(file)
        by_name = {tensor.name: tensor for tensor in found}
        if twice := [tensor.name for tensor in found if by_name[tensor.name] is not tensor]:
            raise Error(f"the tensor {twice[0]!r} is there twice")
        return by_name

    def _require_shard(self, metadata: Mapping[str, Any], number: int) -> None:
        """Shards are found by their names, and their headers must agree."""
        split, opened = Options(metadata), 1 + len(self.others)
        own, count = split.count("split.no", 0, least=0), split.count("split.count", 0, least=0) or 1
        if (own, count) != (number, opened):
            names = f"NAME-00001-of-{count:05}.gguf and so on"
            raise Error(f"this is shard {own + 1} of {count}; the shards must lie in one folder, as {names}")

    def naming_errors(self) -> AbstractContextManager[None]:
        """Errors in the block start with the checkpoint's path, if it has one."""
        return _naming(self.path)


@contextmanager
def _naming(file: object) -> Iterator[None]:
    try:
        yield
    except Error as error:
        if file is not None and not str(error).startswith(str(file)):
            error.args = (f"{file}: {error}",)
        raise


def is_gguf(file: HeldFile) -> bool:
    """Its name counts too, so that a download that has failed is not taken for another format."""
    return (file.path is not None and file.path.suffix.lower() == ".gguf") or file.read(len(gguf.MAGIC)) == gguf.MAGIC


def open_checkpoint(path: str | os.PathLike[str]) -> Checkpoint | None:
    """The checkpoint in a folder or a GGUF file, which may be any of its shards. For anything else it gives None."""
    path = Path(os.fsdecode(path))
    if os.path.isdir(path):
        return _open_folder(path)
    if not os.path.isfile(path) or not _leads_to_gguf(path):  # a pipe can be read only once
        return None
    shard = _SHARD.fullmatch(path.name)
    if shard is None or not int(shard["count"]):
        return Checkpoint(HeldFile(path), {})
    first, *others = (f"{shard['stem']}-{i + 1:05}-of-{shard['count']}.gguf" for i in range(int(shard["count"])))
    return Checkpoint(_open_in(path.parent, first), {name: _open_in(path.parent, name) for name in others})


def _leads_to_gguf(path: Path) -> bool:
    """Like `is_gguf`, but it spares the copy of a small file of another format."""
    try:
        with open(path, "rb") as stream:
            return path.suffix.lower() == ".gguf" or stream.read(len(gguf.MAGIC)) == gguf.MAGIC
    except OSError:
        return False


def _open_folder(folder: Path) -> Checkpoint | None:
    def has(name: str) -> bool:
        return os.path.lexists(folder / name)

    if not (has(CONFIG) and (has(_WEIGHTS) or has(_INDEX))):
        if models := sorted(path.name for path in folder.glob("*") if path.suffix in (".gguf", ".onnx")):
            raise Error(f"cannot read {folder}: it is a folder; give a model's file in it, such as {models[0]}")
        if has(CONFIG):
            only = "only safetensors are read, and a model's save_pretrained writes them"
            raise Error(f"{folder} has neither {_WEIGHTS} nor {_INDEX}; {only}")
        if has(_WEIGHTS) or has(_INDEX):
            raise Error(f"{folder} has no {CONFIG}, which says what model the weights are of")
        return None
    if has("adapter_config.json"):
        raise Error(f"{folder} holds an adapter, which is not supported; merge it into the weights first")
    names = [_WEIGHTS] if has(_WEIGHTS) else _shards_in(folder)
    return Checkpoint(_open_in(folder, CONFIG), {name: _open_in(folder, name) for name in names})


def _shards_in(folder: Path) -> list[str]:
    """The files that the index names, which must lie in the folder itself."""
    with _naming(folder):
        places = safetensors.read_object(_open_in(folder, _INDEX), _INDEX).get("weight_map")
        if not isinstance(places, dict) or not places or not all(isinstance(name, str) for name in places.values()):
            raise Error(f"{_INDEX} needs a weight_map, from the names of tensors to those of files")
        names = sorted(set(places.values()))
        for name in names:
            if not name.endswith(SUFFIX) or re.search(r"[/\\:\0]", name):
                raise Error(f"{_INDEX} names {name!r}, which is no safetensors file of this folder")
        return names


def _open_in(folder: Path, name: str) -> HeldFile:
    """Links are followed, since a download cache is made of them."""
    if not os.path.isfile(folder / name):
        raise Error(f"{folder}: the file {name!r} is missing")
    return HeldFile(folder / name)
