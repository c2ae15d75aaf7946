"""A model file as importers receive it."""

import functools
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor, nn

from q_agents.checkpoint import HEADER_KEY
from q_agents.importers.envelopes import KeyPath, find_state_dict
from q_agents.importers.torch_files import (
    MAX_BYTES,
    SIZE_LIMIT_TEXT,
    is_legacy_torch_file,
    load_torch_dict,
)
from rl_simulator import EnvFactory, require

ModelSpecification = str | nn.Module | Callable[..., nn.Module]
"""A module, a class or function that creates one, or its path `module:Class(arguments)`."""


def is_sb3_zip(archive: zipfile.ZipFile) -> bool:
    """Return whether `archive` has the members that Stable-Baselines3's `save` writes."""
    return {"data", "policy.pth"} <= set(archive.namelist())


@dataclass(frozen=True)
class ModelFile:
    """A non-empty regular file within the size limit. Its content is parsed once, on demand."""

    path: Path
    game: str | EnvFactory | None = None
    """The Atari title, Gymnasium id or environment factory that the caller passed, if any."""
    model: ModelSpecification | None = None
    """The caller's own module class for a state dict, if any."""
    input_scale: float | None = None
    """The caller's factor on the observations for a state dict, if any."""

    def __post_init__(self) -> None:
        require(self.path.is_file(), "it is not a regular file.")
        require(self.path.stat().st_size <= MAX_BYTES, f"it is larger than {SIZE_LIMIT_TEXT}.")
        require(self.head, "the file is empty.")

    @functools.cached_property
    def head(self) -> bytes:
        """The first 64 bytes."""
        with self.path.open("rb") as stream:
            return stream.read(64)

    @property
    def is_safetensors(self) -> bool:
        """Whether the file starts with a header length and a JSON object, as safetensors do."""
        return self.head[8:9] == b"{" and not self.head.startswith(b"PK\x03\x04")

    @functools.cached_property
    def is_qdiag_checkpoint(self) -> bool:
        """Whether the file is a safetensors file with qdiag's header."""
        if not self.is_safetensors:
            return False
        with safetensors.safe_open(self.path, "pt") as file:
            return HEADER_KEY in (file.metadata() or {})

    @functools.cached_property
    def is_sb3_zip(self) -> bool:
        """Whether the file is a zip written by Stable-Baselines3."""
        if not self.head.startswith(b"PK"):
            return False
        with zipfile.ZipFile(self.path) as archive:
            return is_sb3_zip(archive)

    @property
    def has_tensors(self) -> bool:
        """Whether the file starts like a safetensors file or one written by `torch.save`."""
        is_torch_zip = self.head.startswith(b"PK") and not self.is_sb3_zip
        return self.is_safetensors or is_torch_zip or is_legacy_torch_file(self.head)

    @functools.cached_property
    def content(self) -> dict[Any, Any]:
        """The dictionary in a torch or safetensors file, on the CPU; empty for other formats."""
        if self.is_safetensors:
            return safetensors.torch.load(self.path.read_bytes())
        return load_torch_dict(self.path.read_bytes()) if self.has_tensors else {}

    @functools.cached_property
    def _online_network(self) -> tuple[KeyPath, dict[str, Tensor]]:
        return find_state_dict(self.content)

    @property
    def state_dict(self) -> dict[str, Tensor]:
        """The online network's tensors in `content`, without the prefixes of module wrappers."""
        return self._online_network[1]

    @property
    def envelope(self) -> KeyPath:
        """The keys under which `content` nests `state_dict`; empty for a bare state dict."""
        return self._online_network[0]

    @property
    def root_keys(self) -> set[str]:
        """The first component of each key in `state_dict`: the names of the top-level modules."""
        return {key.split(".")[0] for key in self.state_dict}
