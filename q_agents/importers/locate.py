"""Finding the model file in a directory or a Hugging Face repository."""

import zipfile
from pathlib import Path

from q_agents.importers.model_file import is_sb3_zip
from q_agents.importers.sb3.vec_normalize import has_statistics_name
from q_agents.importers.torch_files import MAX_BYTES, SIZE_LIMIT_TEXT
from rl_simulator import InputError, require

_SUFFIXES = (".safetensors", ".zip", ".cleanrl_model", ".pt", ".pth", ".model", ".ckpt")
_ZOO_FILES = ("args.yml", "config.yml", "config.yaml")


def find_model_file(directory: Path) -> Path:
    """Return the final model in the `directory` of a qdiag, RL Zoo or CleanRL run."""
    files = [path for path in sorted(directory.iterdir()) if _may_be_model(path)]
    final_files = [path for path in files if not path.name.startswith(("best_model", "rl_model_"))]
    files = final_files or files
    require(
        files or not (directory / "run.json").exists(), "its run is unfinished: resume it first."
    )
    require(files, "the directory contains no model file.")
    names = ", ".join(path.name for path in files[:4])
    require(len(files) == 1, f"the directory contains several models ({names}): pass one.")
    return files[0]


def _may_be_model(path: Path) -> bool:
    if path.name.startswith(".") or not path.is_file():
        return False
    if path.suffix == ".zip" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return is_sb3_zip(archive)
    return path.suffix in _SUFFIXES


def _is_companion_file(name: str) -> bool:
    """Return whether the repository file `name` holds Zoo settings or VecNormalize statistics."""
    return Path(name).name in _ZOO_FILES or has_statistics_name(Path(name))


def download_model(address: str) -> Path:
    """Download `hf://owner/repo[/file]` into Hugging Face's cache, and return the model's path."""
    try:
        import huggingface_hub as hub
    except ImportError:
        raise InputError("hf:// needs huggingface_hub: install qdiag's extra, `.[hub]`.") from None
    parts = address.removeprefix("hf://").strip("/").split("/", 2)
    require(len(parts) > 1, "expected hf://owner/repo or hf://owner/repo/file.")
    repo, file = "/".join(parts[:2]), "".join(parts[2:])
    try:
        info = hub.model_info(repo, files_metadata=True)
        sizes = {entry.rfilename: entry.size or 0 for entry in info.siblings or []}
        require(not file or file in sizes, f"the repository has no file '{file}'.")
        models = (
            [file]
            if file
            else [name for name in sizes if "/" not in name and name.endswith(_SUFFIXES)]
        )
        require(models, "the repository contains no model file.")
        file_names = [*models, *(name for name in sizes if _is_companion_file(name))]
        require(
            sum(sizes[name] for name in file_names) <= MAX_BYTES,
            f"its models exceed {SIZE_LIMIT_TEXT}.",
        )
        paths = [Path(hub.hf_hub_download(repo, name, revision=info.sha)) for name in file_names]
    except InputError:
        raise
    except Exception as error:  # The client's errors differ between its HTTP libraries.
        raise InputError(f"the Hugging Face request failed ({type(error).__name__}).") from error
    return paths[0] if len(models) == 1 else find_model_file(paths[0].parent)
