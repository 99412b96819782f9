"""A model by its name on the Hugging Face hub."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from nnopt.core.errors import Error
from nnopt.core.system.held import HeldFile
from nnopt.frontends.checkpoints.families import family_in_config
from nnopt.frontends.checkpoints.opening import CONFIG
from nnopt.frontends.checkpoints.safetensors import read_object
from nnopt.text import folder_vocabulary

_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(/(?P<file>[\w./-]+\.gguf))?", re.ASCII)
_SHARD = re.compile(r"-\d{5}(?=-of-\d{5}\.gguf$)")
_FILES = (CONFIG, "model*.safetensors", "model.safetensors.index.json", *folder_vocabulary.FILES)


def located(source: str | os.PathLike[str]) -> Path:
    """The path of a model. A string such as `owner/model` or `owner/model/file.gguf` that is no path is downloaded."""
    path = Path(os.fsdecode(source))
    if os.path.exists(path):
        return path
    name = _NAME.fullmatch(source) if isinstance(source, str) else None
    # A mistyped path of a file is not sent to the hub.
    if name is None or name["repository"].lower().endswith(".gguf") or os.path.isdir(path.parent):
        raise Error(f"there is no file or folder {path}")

    repository, file = name["repository"], name["file"]
    if file:
        path = _downloaded(repository, [_SHARD.sub("-*", file)]) / file
        if not path.exists():
            raise Error(f"{repository} on the hub has no file {file}")
        return path
    # The configuration comes first, so that a family which is refused costs no download of its weights.
    config = _downloaded(repository, [CONFIG]) / CONFIG
    if config.exists():
        family_in_config(read_object(HeldFile(config), CONFIG))
    folder = _downloaded(repository, _FILES)
    if not any(folder.glob("*.safetensors")):
        raise Error(f"{source} on the hub has no safetensors; name a GGUF file in it as {source}/FILE.gguf")
    return folder


def _downloaded(repository: str, patterns: Sequence[str]) -> Path:
    """The folder in the hub's cache that holds those of these files which the repository has."""
    from huggingface_hub import snapshot_download  # it is slow to import

    try:
        return Path(snapshot_download(repository, allow_patterns=list(patterns)))
    except Exception as error:  # each version of the library lets those of another HTTP client through
        reason = " ".join(str(error).split())
        raise Error(f"{repository} is no file or folder, and cannot be downloaded from the hub: {reason}") from None
