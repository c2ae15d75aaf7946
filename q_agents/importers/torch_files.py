"""Reading torch files and zip members within a size limit, without running their code."""

import argparse
import io
import pickletools
import re
import warnings
import zipfile
from typing import Any

import numpy as np
import torch

from rl_simulator import InputError, require

MAX_BYTES = 512 * 2**20
"""The limit on a file, on its uncompressed size, and on its weights in float32."""
_MAX_PICKLE_BYTES = 2**20
SIZE_LIMIT_TEXT = f"the limit of {MAX_BYTES >> 20} MiB"

_LEGACY_MAGIC = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
_LEGACY_PICKLE_COUNT = 5
# Narrower than torch's allowlist, which has constructors that allocate any requested size.
_ALLOWED_GLOBALS = re.compile(
    r"collections OrderedDict|torch\._utils _rebuild_(tensor(_v2)?|parameter)|torch [A-Z]\w+Storage"
    r"|numpy\._?core\.multiarray scalar|numpy dtype|_codecs encode"
    r"|numpy\._?core\.multiarray _reconstruct|numpy ndarray|pathlib(\._local)? (Posix|Windows)Path"
    r"|argparse Namespace|collections deque|torch (Size|device)"
)


class _IgnoredObject:
    """Replaces a NumPy array or a path beside the weights, without allocating or calling it."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


_SCALAR = np.float64().__reduce__()[0]
_SAFE_GLOBALS: list[Any] = [
    (_SCALAR, "numpy.core.multiarray.scalar"),
    (_SCALAR, "numpy._core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(code)) for code in "efdbhilqBHILQ?"),
    argparse.Namespace,
    (lambda *_: [], "collections.deque"),
    (_IgnoredObject, "numpy.ndarray"),
    *((_IgnoredObject, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
    *(
        (_IgnoredObject, f"{module}.{system}Path")
        for module in ("pathlib", "pathlib._local")
        for system in ("Posix", "Windows")
    ),
]


def is_legacy_torch_file(head: bytes) -> bool:
    """Return whether `head` starts a file in the format that torch used before version 1.6."""
    return head.startswith(_LEGACY_MAGIC)


def read_member(archive: zipfile.ZipFile, name: str, limit: int = MAX_BYTES) -> bytes:
    """Return the member `name` of `archive`; raise `InputError` if it exceeds `limit` bytes."""
    require(
        archive.getinfo(name).file_size <= limit,
        f"its member '{name}' decompresses past the limit of {limit >> 20} MiB.",
    )
    require(
        archive.getinfo(name).compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED),
        f"its member '{name}' is compressed with a method other than deflate.",
    )
    with archive.open(name) as member:
        return member.read(limit)


def load_torch_dict(data: bytes) -> dict[Any, Any]:
    """Return the dictionary in the torch file `data`, with its tensors on the CPU."""
    if is_legacy_torch_file(data):
        _validate_globals(io.BytesIO(data[:_MAX_PICKLE_BYTES]), _LEGACY_PICKLE_COUNT)
    else:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            total_size = sum(member.file_size for member in archive.infolist())
            require(total_size <= MAX_BYTES, f"it decompresses past {SIZE_LIMIT_TEXT}.")
            pickles = [name for name in archive.namelist() if name.lower().endswith("/data.pkl")]
            require(len(pickles) == 1, "it is a zip, but neither torch's nor Stable-Baselines3's.")
            _validate_globals(io.BytesIO(read_member(archive, pickles[0], _MAX_PICKLE_BYTES)), 1)
    with torch.serialization.safe_globals(_SAFE_GLOBALS), warnings.catch_warnings(action="ignore"):
        content = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    require(isinstance(content, dict), "it contains no state dict.")
    return content


def _validate_globals(stream: io.BytesIO, pickle_count: int) -> None:
    """Raise `InputError` if a pickle in `stream` refers to a global that is not allowed."""
    for _ in range(pickle_count):
        for opcode, argument, _ in pickletools.genops(stream):
            if opcode.name == "GLOBAL" and not _ALLOWED_GLOBALS.fullmatch(str(argument)):
                raise InputError(
                    f"it contains the Python object {str(argument).replace(' ', '.')!r:.80}, and "
                    "only tensors are loaded. Save model.state_dict() instead."
                )
