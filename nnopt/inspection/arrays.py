"""Named arrays: reading and writing NumPy's files, summaries, and how far two results are apart."""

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

TOLERANCE, HALF_TOLERANCE = 1e-4, 2e-2
"""Of an output's largest magnitude: the numerical contract, and a few roundings of a 16-bit float."""


def read_arrays(path: Path, names: Callable[[], Sequence[str]]) -> dict[str, Array]:
    """`names` gives those of the arrays that are needed, since the one array of a .npy file has none."""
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
    """As `numpy.savez`, which cannot take every name. The types that the format lacks go as float32."""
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


@dataclass(frozen=True)
class Difference:
    name: str
    error: float
    """The largest difference over the largest expected magnitude; infinite for another shape or a misplaced NaN."""
    tolerance: float
    agrees: bool
    detail: str
    """Where the difference is largest."""


def compare(name: str, got: Array, expected: Array, tolerance: float | None = None) -> Difference:
    """Integers and labels must be equal, whatever the tolerance."""
    got, expected = (x.astype(dtypes.F32) if dtypes.is_narrow(x.dtype) else x for x in (got, expected))
    is_text = "U" in (got.dtype.kind, expected.dtype.kind)
    is_float = not is_text and dtypes.is_float(got.dtype)
    if tolerance is None or not is_float:
        tolerance = HALF_TOLERANCE if is_float and dtypes.is_half(got.dtype) else TOLERANCE if is_float else 0.0
    if got.shape != expected.shape:
        return Difference(name, np.inf, tolerance, False, f"shape {list(got.shape)}, expected {list(expected.shape)}")
    if is_text:
        got, expected = got.astype(str), expected.astype(str)
    a, b = (np.zeros(x.shape) if is_text else x.astype(np.float64) for x in (got, expected))
    same = (a == b) | (np.isnan(a) & np.isnan(b)) if is_float else got == expected
    if np.all(same):
        return Difference(name, 0.0, tolerance, True, "")
    with np.errstate(all="ignore"):
        gaps = np.where(same, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))
        gaps = gaps if is_float else np.maximum(gaps, ~same)  # float64 cannot tell all large integers apart
        error = float(gaps.max() / (np.abs(b[np.isfinite(b)]).max(initial=0) or 1))
    at = np.unravel_index(gaps.argmax(), gaps.shape)
    detail = f"{got[at]!s} at {list(map(int, at))}, expected {expected[at]!s}"
    return Difference(name, error, tolerance, error <= tolerance, detail)
