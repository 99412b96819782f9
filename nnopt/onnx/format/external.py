"""Where an ONNX model's external data may lie."""

import os
from pathlib import Path


def is_plainly_inside(location: str) -> bool:
    return not os.path.isabs(location) and ".." not in Path(location).parts and "\0" not in location


def external_path(model: Path, location: str) -> Path | None:
    """The real path of a model's data file, or None if that leaves the model's folder."""
    if not is_plainly_inside(location):
        return None
    path = Path(os.path.realpath(model.parent / location))
    # A download cache makes both the model and its data links into one other folder.
    folders = (model.parent.resolve(), model.resolve().parent)
    return path if any(map(path.is_relative_to, folders)) else None
