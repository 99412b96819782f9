"""A model by its name on the Hugging Face hub."""

import os
import re
from pathlib import Path

from nnopt.core.errors import Error
from nnopt.text import folder_vocabulary

_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(/(?P<file>[\w./-]+\.gguf))?", re.ASCII)
_SHARD = re.compile(r"-\d{5}(?=-of-\d{5}\.gguf$)")
_FILES = ("config.json", "model*.safetensors", "model.safetensors.index.json", *folder_vocabulary.FILES)


def located(source: str | os.PathLike[str]) -> Path:
    """The path of a model. A string such as `owner/model` or `owner/model/file.gguf` that is no path is downloaded."""
    path = Path(os.fsdecode(source))
    if os.path.exists(path):
        return path
    name = _NAME.fullmatch(source) if isinstance(source, str) else None
    # A mistyped path of a file is not sent to the hub.
    if name is None or name["repository"].lower().endswith(".gguf") or os.path.isdir(path.parent):
        raise Error(f"there is no file or folder {path}")

    from huggingface_hub import snapshot_download  # it is slow to import

    file = name["file"]
    patterns = [_SHARD.sub("-*", file)] if file else list(_FILES)
    try:
        folder = Path(snapshot_download(name["repository"], allow_patterns=patterns))
    except Exception as error:  # each version of the library lets those of another HTTP client through
        reason = " ".join(str(error).split())
        raise Error(f"{source} is no file or folder, and cannot be downloaded from the hub: {reason}") from None
    if file and not (folder / file).exists():
        raise Error(f"{name['repository']} on the hub has no file {file}")
    if not file and not any(folder.glob("*.safetensors")):
        raise Error(f"{source} on the hub has no safetensors; name a GGUF file in it as {source}/FILE.gguf")
    return folder / file if file else folder
