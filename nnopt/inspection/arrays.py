"""Named arrays: reading and writing NumPy's files, and summarising their values."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.system.files import atomic_output

_NO_NAME = re.compile(r"arr_\d+")
"""`numpy.savez` gives such a name to an array that it gets without a keyword."""
_ADVICE = "save each array under its name, as in numpy.savez(file, name=array)"


def read_arrays(path: Path, names: Callable[[], Sequence[str]]) -> dict[str, Array]:
    """Reads a .npz or .npy file. If its arrays have no names, `names` is asked what is needed."""
    try:
        with path.open("rb") as file:
            arrays = _arrays_in(file if file.seekable() else io.BytesIO(file.read()), path)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise Error(f"cannot read {path}: {error}") from None
    if not arrays or not all(map(_NO_NAME.fullmatch, arrays)):
        return arrays
    needed = list(names())
    if arrays.keys() <= set(needed):
        return arrays
    if len(arrays) == len(needed) == 1:
        return dict(zip(needed, arrays.values()))
    held = "one array" if len(arrays) == 1 else f"{len(arrays)} arrays without names"
    raise Error(f"{path} holds {held}, but {needed} are needed; {_ADVICE}")


def _arrays_in(stream: IO[bytes], path: Path) -> dict[str, Array]:
    if _starts_with(stream, np.lib.format.MAGIC_PREFIX):
        return {"arr_0": _read_array(stream, "it")}
    if not _starts_with(stream, b"PK"):
        raise Error(f"{path} is not a .npz or .npy file; {_ADVICE}")
    arrays = {}
    with zipfile.ZipFile(stream) as archive:
        for member in archive.namelist():
            name = member.removesuffix(".npy")
            with archive.open(member) as entry:
                if not _starts_with(entry, np.lib.format.MAGIC_PREFIX):
                    raise Error(f"{path} is a zip file, but its entry '{name}' is not an array; {_ADVICE}")
                arrays[name] = _read_array(entry, f"'{name}'")
    return arrays


def _starts_with(stream: IO[bytes], prefix: bytes) -> bool:
    start = stream.read(len(prefix))
    stream.seek(0)
    return start == prefix


def _read_array(stream: IO[bytes], subject: str) -> Array:
    version, _ = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if version == 1 else np.lib.format.read_array_header_2_0
    _, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise ValueError(
            f"{subject} holds Python objects, such as a dict or samples of unequal shape, and reading those may run "
            "code; save plain arrays of numbers or of str, as in numpy.savez(file, name=array)"
        )
    stream.seek(0)
    return np.lib.format.read_array(stream)


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Writes a .npz file, under any names, unlike `numpy.savez`. A dtype that the format lacks becomes float32."""
    with atomic_output(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                is_lacking = array.dtype.name == "bfloat16" or dtypes.is_narrow(array.dtype)
                np.lib.format.write_array(entry, array.astype(dtypes.F32) if is_lacking else array)


@dataclass(frozen=True)
class Summary:
    """The statistics leave out NaN and infinity, and are None if nothing is left."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    nan: int
    inf: int


def summarise(name: str, array: Array) -> Summary:
    is_text = array.dtype.kind == "U"
    values = np.empty(0) if is_text else array.astype(np.float64)
    finite = values[np.isfinite(values)]
    with np.errstate(over="ignore"):
        low, high, mean, std = (float(f(finite)) if finite.size else None for f in (np.min, np.max, np.mean, np.std))
    nan, inf = int(np.isnan(values).sum()), int(np.isinf(values).sum())
    return Summary(name, "str" if is_text else array.dtype.name, array.shape, low, high, mean, std, nan, inf)
