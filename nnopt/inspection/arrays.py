"""Named arrays: reading and writing NumPy's files, and summarising their values."""

import io
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.system.files import atomic_output


def read_arrays(path: Path, names: Callable[[], Sequence[str]]) -> dict[str, Array]:
    """Reads a .npz or .npy file. The one array of a .npy file has no name, so `names` is asked what is needed."""
    try:
        with path.open("rb") as file:
            stream = file if file.seekable() else io.BytesIO(file.read())
            if not stream.read(6).startswith((b"PK", np.lib.format.MAGIC_PREFIX)):
                raise Error(f"{path} is not a .npz or .npy file; write one with numpy.savez(file, name=array)")
            stream.seek(0)
            arrays = content if isinstance(content := np.load(stream), np.ndarray) else dict(content)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        raise Error(f"cannot read {path}: {error}") from None
    if isinstance(arrays, np.ndarray):
        if len(needed := names()) != 1:
            raise Error(f"{path} holds one array, but {list(needed)} are needed; write them with numpy.savez")
        return {needed[0]: arrays}
    if others := [name for name, array in arrays.items() if not isinstance(array, np.ndarray)]:
        raise Error(f"{path} is a zip file, but its entry '{others[0]}' is not an array")
    return arrays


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
