"""The settings that RL Baselines3 Zoo stores beside a model."""

import itertools
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from rl_simulator import EnvFactory, InputError, require

_MAX_BYTES = 2**18
_DISABLED_VALUES = ("False", "None")
_RUN_FILE_NAMES = ("args.yml", "config.yml", "vecnormalize.pkl")
_ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"


class _InertLoader(yaml.SafeLoader):
    """Reads a node with a Python tag as plain data, without importing or calling anything."""

    def construct_python_node(self, suffix: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.SequenceNode):
            items = self.construct_sequence(node, deep=True)
            if suffix == "tuple":
                return tuple(items)
            if suffix.endswith("collections.OrderedDict"):
                return dict(*items)
        return _PythonObject()


class _PythonObject:
    """Any other Python object. It is rejected where its value is needed."""

    def __repr__(self) -> str:
        return "a Python object"


_InertLoader.add_multi_constructor("tag:yaml.org,2002:python/", _InertLoader.construct_python_node)


class ZooRun(NamedTuple):
    """The settings of a training run, from the files beside its model."""

    game: str | None
    env_kwargs: dict[str, Any]
    normalizes: bool
    """Whether the run's settings enable VecNormalize."""
    directories: list[Path]
    """The model's directory, then the run's settings subdirectory if there is one."""


def read_zoo_run(model_path: Path, requested_game: str | EnvFactory | None) -> ZooRun:
    """Read `args.yml` and `config.yml` of the run that holds `model_path`; either may be missing.

    If `requested_game` is a factory, the run's environment wrappers are left to it.

    Raises:
        InputError: A file is malformed, or the run changes the environment in an unsupported way.
    """
    parent = model_path.parent
    # The Zoo's layout is ENV_1/ENV.zip, with the settings in ENV_1/ENV/.
    run_name = re.sub(r"_\d+(_[0-9a-f-]{36})?$", "", parent.resolve().name)
    names = (model_path.stem, run_name, requested_game)
    subdirectories = sorted(parent.glob("*/"))
    matches = [directory for directory in subdirectories if directory.name in names]
    directories = [parent, *(matches or filter(_is_settings_directory, subdirectories))]
    game, env_kwargs, normalizes = "", None, False
    for directory in directories:
        args, yml_config, yaml_config = (
            _read_yaml_mapping(directory / name)
            for name in ("args.yml", "config.yml", "config.yaml")
        )
        config = yml_config or yaml_config
        game = str(args.get("env") or "")
        if not callable(requested_game):
            _reject_wrappers(args | config)
        # In the Zoo, command-line arguments replace the configured ones as a whole.
        env_kwargs = args.get("env_kwargs") or config.get("env_kwargs") or env_kwargs
        normalizes |= _is_enabled(config.get("normalize") or args.get("normalize"))
        if game:
            break
    require(isinstance(env_kwargs, dict | None), "the env_kwargs of its Zoo run are not a mapping.")
    return ZooRun(game.rpartition(":")[2] or None, env_kwargs or {}, normalizes, directories)


def _is_enabled(value: Any) -> bool:
    return bool(value) and value not in _DISABLED_VALUES


def _is_settings_directory(directory: Path) -> bool:
    """Return whether `directory` contains a Zoo run's settings and no model of its own."""
    if (directory / "args.yml").is_file() and not re.search(r"-v\d+$", directory.name):
        return (
            str(_read_yaml_mapping(directory / "args.yml").get("env")).replace("/", "-")
            == directory.name
        )
    return (
        bool(re.search(r"-v\d+$", directory.name))
        and any((directory / name).is_file() for name in _RUN_FILE_NAMES)
        and not any(directory.glob("*.zip"))
    )


def _read_yaml_mapping(path: Path) -> dict[str, Any]:
    """Return the mapping at `path`, or {} if the file is missing."""
    if not path.is_file():
        return {}
    require(path.stat().st_size <= _MAX_BYTES, f"{path} is larger than 256 KiB.")
    try:
        content = dict(yaml.load(path.read_bytes(), _InertLoader) or {})
        # Aliases can expand a small file exponentially.
        chunks = json.JSONEncoder(skipkeys=True, default=repr).iterencode(content)
        if next(itertools.islice(chunks, _MAX_BYTES, None), None):
            raise ValueError
    except (yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f" (line {mark.line + 1})" if mark else ""
        raise InputError(f"{path} is not a valid YAML mapping{location}.") from None
    return content


def _reject_wrappers(settings: dict[str, Any]) -> None:
    is_atari = settings.get("env_wrapper") in (_ATARI_WRAPPER, [_ATARI_WRAPPER])
    for key in ["vec_env_wrapper", *([] if is_atari else ["env_wrapper", "frame_stack"])]:
        require(
            not _is_enabled(settings.get(key)),
            f"its Zoo run sets '{key}', which changes the environment. Pass a function that "
            "creates that environment to load_agent in Python.",
        )
