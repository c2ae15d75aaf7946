"""Reading and checking the arrays of a user's `.npz` file or mapping."""

import hashlib
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from rl_simulator import InputError, require, suggest_closest_match

MAX_BYTES = 4 * 2**30
"""The limit on the uncompressed size of the arrays that are read from one file."""
ArraySource = str | Path | Mapping[str, ArrayLike]


def read_arrays(
    source: ArraySource, required: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, np.ndarray]:
    """Return the named arrays of an `.npz` file or a mapping. Nothing is unpickled."""
    if isinstance(source, Mapping):
        return {
            name: _get_array(source, name)
            for name in _select_array_names(source, required, optional)
        }
    path = Path(source).expanduser()
    require(path.is_file(), "there is no such file.")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            names = _select_array_names(archive, required, optional)
            members = archive.zip.infolist() if archive.zip else []
            size = sum(m.file_size for m in members if m.filename.removesuffix(".npy") in names)
            require(
                size <= MAX_BYTES,
                f"its arrays take {size / 2**30:.1f} GiB, and the limit is {MAX_BYTES >> 30} GiB.",
            )
            return {name: _get_array(archive, name) for name in names}
    except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, NotImplementedError):
        raise InputError("it is not an .npz file from numpy.savez, or it is corrupt.") from None
    except OSError as error:
        raise InputError(f"{error.strerror or error}.") from None


def _select_array_names(
    arrays: Mapping[str, object], required: Sequence[str], optional: Sequence[str]
) -> list[str]:
    unknown = [name for name in arrays if name not in (*required, *optional)]
    for name in required:
        require(
            name in arrays,
            f"it has no array '{name}'.{suggest_closest_match(name, unknown)} "
            f"Required: {', '.join(required)}.",
        )
    return [name for name in (*required, *optional) if name in arrays]


def _get_array(arrays: Mapping[str, ArrayLike], name: str) -> np.ndarray:
    message = (
        f"'{name}' is not a rectangular array of numbers or text. Python objects, such as a list "
        "of episodes of different lengths, are not read: join them with numpy.concatenate."
    )
    try:
        array = np.asarray(arrays[name])
    except ValueError:
        raise InputError(message) from None
    require(array.dtype.kind in "biufUS", message)
    return array


def to_vector(array: np.ndarray, name: str, length: int) -> np.ndarray:
    """Return `array` with shape (`length`,). A column of shape (`length`, 1) is accepted."""
    require(
        array.shape in ((length,), (length, 1)),
        f"'{name}' must have shape ({length},), got {array.shape}.",
    )
    return array.reshape(length)


def require_finite(array: np.ndarray, name: str) -> None:
    """Raise `InputError` unless `array` holds finite numbers only."""
    require(array.dtype.kind in "biuf", f"'{name}' must hold numbers, got dtype {array.dtype}.")
    require(
        array.dtype.kind != "f" or not array.size or np.isfinite([array.min(), array.max()]).all(),
        f"'{name}' holds NaN or infinite values.",
    )


def compute_file_digest(source: object) -> str | None:
    """Return the SHA-256 digest of the file `source`, or None if `source` is not a path."""
    if not isinstance(source, str | Path):
        return None
    with Path(source).expanduser().open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
