"""A checkpoint is kept as a bundle of files, so that snapshots, pickles and the commands need no case for it."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING

from nnopt.core.system.forks import import_whole
from nnopt.frontends.checkpoints.opening import CONFIG, SUFFIX, Checkpoint, is_gguf, open_checkpoint
from nnopt.frontends.common.request import Request
from nnopt.onnx.format.bundle import Bundle
from nnopt.sources.snapshot import OfFiles, Snapshot

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp


def as_bundle(given: object) -> Bundle | None:
    if isinstance(given, str | os.PathLike):
        given = open_checkpoint(given)
    return Bundle(given.main, given.others) if isinstance(given, Checkpoint) else None


def holds_gguf(source: object) -> bool:
    return isinstance(source, Bundle) and is_gguf(source.main)


def holds_folder(source: object) -> bool:
    """An ONNX model may keep its weights in safetensors too, so the main file must also be config.json."""
    if not isinstance(source, Bundle) or not any(name.endswith(SUFFIX) for name in source.external):
        return False
    return source.main.path.name == CONFIG if source.main.path else source.text_form == "json"


def snapshot_of_folder(source: Bundle) -> Snapshot:
    """It is named for its folder, or for its repository in the hub's cache, since each has a config.json."""
    snapshot = OfFiles(source)
    if source.main.path is not None:
        folder = source.main.path.absolute().parent
        snapshot.name = (folder.parent.parent if folder.parent.name == "snapshots" else folder).name
    return snapshot


def read(source: Bundle, request: Request) -> ModuleOp:
    reading = import_whole("nnopt.frontends.checkpoints.reading")
    module = reading.import_checkpoint(Checkpoint(source.main, source.external), request.outputs)
    return import_whole("nnopt.sources.mlir").as_requested(module, replace(request, outputs=None))
