"""Reading a file of settings: TOML, or the `run.json` of a run."""

import tomllib
from pathlib import Path
from typing import Any

from rl_simulator import InputError, Protocol, require
from rl_simulator.utils.parsing import FloatLiteral
from robust_training.run_directory import IDENTITY_KEYS, parse_stored_settings

_MAX_CONFIG_BYTES = 2**20


def read_settings(path: str | Path) -> dict[str, Any]:
    """Read a TOML file of settings or a `run.json`, with or without a byte order mark."""
    try:
        with Path(path).expanduser().open("rb") as file:
            raw = file.read(_MAX_CONFIG_BYTES + 1)
        require(len(raw) <= _MAX_CONFIG_BYTES, f"{path} is larger than the limit of 1 MiB.")
        text = raw.decode("utf-8-sig")
        if Path(path).suffix == ".json":
            return _parse_run_settings(path, text)
        return tomllib.loads(text, parse_float=FloatLiteral)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8, as TOML must be: save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Write decimals with a point, and quote values "
            'such as "1/255" or "2M".'
        ) from None


def _parse_run_settings(path: str | Path, text: str) -> dict[str, Any]:
    """Convert the `text` of a run.json to the keys of a settings file."""
    try:
        settings = parse_stored_settings(text)
        settings["stage"] = "scratch" if settings["init"] is None else "finetune"
        settings = {key: value for key, value in settings.items() if key not in IDENTITY_KEYS}
        protocol = dict(Protocol(**settings["protocol"]))  # With the fields that files leave out.
        return settings | {"game": protocol.pop("game"), "protocol": protocol}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"{path} is truncated, or is not a run's run.json. Other settings are TOML."
        ) from None
