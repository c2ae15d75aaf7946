"""Building a run's settings from the recipes, a user's TOML file and keyword arguments."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from q_agents import Agent, get_canonical_name
from rl_simulator import (
    EnvFactory,
    InputError,
    Protocol,
    require,
    resolve_game,
    suggest_closest_match,
)
from robust_training.config import LOSS_SETTINGS, RADIUS_SETTINGS, TrainConfig
from robust_training.default_network import infer_image_network
from robust_training.methods import METHODS
from robust_training.presets import read_preset_layers
from robust_training.registry import Method, import_method
from robust_training.settings_file import read_settings

_log = logging.getLogger("qdiag.train")
_RECIPES = Path(__file__).parent / "recipes"
_STAGES = ("scratch", "finetune")
_NESTED_KEYS = ("protocol", "network", "loss_kwargs")
_METHOD_SETTINGS = {"loss_kwargs", *LOSS_SETTINGS} - set(RADIUS_SETTINGS)
"""The settings whose values do not carry over from one method to another."""
_RECIPE_FINETUNE_SETTINGS: dict[str, Any] = {"half": True, "final_episodes": 30, "candidates": 12}
_NULLABLE_SETTINGS = {
    name for name, field in TrainConfig.model_fields.items()
    if type(None) in get_args(field.annotation)
}  # fmt: skip


def resolve_method(name: str) -> str:
    """Return the registered name for any usual spelling of it, or a `module:function` as it is."""
    if ":" in name or name in METHODS:
        return name
    if method := get_canonical_name(name):
        return method
    hint = suggest_closest_match(name, METHODS) or f" Choose from {', '.join(METHODS)}."
    raise InputError(f"unknown method '{name}'.{hint}")


def _select_tables(layer: dict[str, Any], stage: str, methods: list[str]) -> list[dict[str, Any]]:
    """Return a layer's top-level keys, its table for `stage` and its tables for `methods`."""
    tables = (*_STAGES, *METHODS)
    for name in tables:
        require(isinstance(layer.get(name, {}), dict), f"'{name}' must be a table: [{name}].")
        for key in layer.get(name, {}):  # Also in tables that this run does not use.
            known = TrainConfig.model_fields
            require(
                key in known, f"unknown key '{key}' in [{name}].{suggest_closest_match(key, known)}"
            )
            require(key != "method", f"'method' belongs at the top of the file, not in [{name}].")
    plain = {key: value for key, value in layer.items() if key not in tables}
    return [plain, layer.get(stage, {}), *(layer.get(method, {}) for method in methods)]


def _read_recipe_layers(protocol: Protocol, method: Method) -> list[dict[str, Any]]:
    """Return the general defaults, the method's and the game's, in rising precedence."""
    defaults = read_settings(_RECIPES / "defaults.toml")
    if protocol.is_atari and not protocol.has_screen:  # A game's recipe is tuned for its screen.
        return [defaults["atari"], defaults["ram"], dict(method.defaults)]
    game_paths = [path for path in _RECIPES.glob("*.toml") if path.stem == protocol.game]
    general = defaults["atari" if protocol.is_atari else "gym"]
    return [general, dict(method.defaults), *map(read_settings, game_paths)]


def _warn_of_unused_settings(method: Method, settings: dict[str, Any]) -> None:
    """Log the loss settings in the user's `settings` that `method` does not read."""
    unused = [key for key in LOSS_SETTINGS if key in settings and key not in method.used_settings]
    if unused:
        _log.warning("The method %s does not use %s.", method.name, ", ".join(unused))


def _merge_layers(layers: list[dict[str, Any]], stage: str, methods: list[str]) -> dict[str, Any]:
    """Merge the tables that apply, key by key also in `_NESTED_KEYS`. Later layers win."""
    merged: dict[str, Any] = {key: {} for key in _NESTED_KEYS}
    for layer in layers:
        for table in _select_tables(layer, stage, methods):
            for key, value in table.items():
                if key in _NESTED_KEYS:
                    require(isinstance(value, dict), f"'{key}' must be a table: [{key}].")
                    env_kwargs = (merged[key].get("env_kwargs"), value.get("env_kwargs"))
                    merged[key].update(value)
                    if all(isinstance(kwargs, Mapping) for kwargs in env_kwargs):
                        merged[key]["env_kwargs"] = {**env_kwargs[0], **env_kwargs[1]}
                elif (
                    key in _NULLABLE_SETTINGS and str(value).lower() == "none"
                ):  # TOML has no null.
                    merged[key] = None
                else:
                    merged[key] = value
    return merged


def configure(
    game: str | Protocol | None = None,
    method: str | None = None,
    *,
    init: Agent | None = None,
    file: str | Path | None = None,
    preset: str | None = None,
    env: EnvFactory | None = None,
    **settings: Any,
) -> TrainConfig:
    """Build the settings of a run from the game's recipe or `preset`, then `file`, then `settings`.

    Args:
        game: An Atari title, a Gymnasium id or a complete protocol. Default: from `file` or `init`.
        method: A registered method or `module:function`. Default: from `file`, or "vanilla".
        init: The agent to fine-tune, which fixes the protocol and the network.
        file: A TOML file of settings, or the `run.json` of a run.
        preset: "paper" replaces the recipe by the settings of the method's authors.
        env: The `env` that `train` will get. The default layers depend on its observations.
        settings: Fields of `TrainConfig`. `protocol` and `network` are dictionaries of changes.

    Raises:
        InputError: If a key is unknown or a value is invalid.
    """
    file_settings = read_settings(file) if file else {}
    file_game, file_method, file_preset, stored_stage = (
        file_settings.pop(key, None) for key in ("game", "method", "preset", "stage")
    )
    require(
        init or stored_stage != "finetune",
        f"{file} holds the settings of a fine-tuning run: pass its base agent as `init`.",
    )
    stage, preset, game = _STAGES[init is not None], preset or file_preset, game or file_game
    definition = find_method(method or str(file_method or "vanilla"))
    if stored_stage and definition.name != file_method:
        file_settings = {k: v for k, v in file_settings.items() if k not in _METHOD_SETTINGS}
    table_names = [*definition.base_names, definition.name]
    # None disables a setting that accepts it, and leaves any other at its default.
    keywords = {k: v for k, v in settings.items() if v is not None or k in _NULLABLE_SETTINGS}
    user_layers = [file_settings, keywords]
    user_fields = _merge_layers(user_layers, stage, table_names)
    require(
        "game" not in user_fields["protocol"],
        "'game' belongs at the top of the file, not in [protocol].",
    )
    base_protocol = _get_base_protocol(game, init)
    user_protocol = base_protocol.replace(**user_fields["protocol"])

    if preset:
        preset_layers = read_preset_layers(preset, user_protocol, user_fields.get("solver"))
        layers = [definition.defaults, *preset_layers]
    else:
        layers = _read_recipe_layers(user_protocol, definition)
    if not (init or stored_stage or user_protocol.is_atari):
        layers.append({"network": infer_image_network(user_protocol, env, user_fields["network"])})
    fields = _merge_layers([*layers, dict(definition.overrides), *user_layers], stage, table_names)

    protocol_changes = fields["protocol"]
    if init or isinstance(game, Protocol):  # Its preprocessing stays. A preset sets the return.
        keys = {*user_fields["protocol"], *(["life_terminal"] if preset else [])}
        protocol_changes = {key: protocol_changes[key] for key in keys & protocol_changes.keys()}
    if init:
        architecture = init.require_q_network("fine-tuning").architecture
        require(
            architecture.replace(**user_fields["network"]) == architecture,
            f"[network] cannot change the layers of `init` ({init.name}).",
        )
        if preset and architecture.replace(**fields["network"]) != architecture:
            _log.warning("The run keeps the layers of %s, which are not the preset's.", init.name)
        fields["network"] = architecture.model_dump()
    fields |= {"method": definition.name, "stage": stage}
    fields["protocol"] = base_protocol.replace(**protocol_changes)
    config = TrainConfig(**fields)
    definition.validate_settings(config)
    # A run.json lists every setting. Without `method` or `file`, `train` may still get a `loss`.
    if (method or file) and not stored_stage:
        _warn_of_unused_settings(definition, user_fields)
    return config


def find_method(name: str) -> Method:
    """Return the method `name`, under that name, for its defaults and its validation."""
    name = resolve_method(name)
    try:
        return replace(import_method(name), name=name)
    except InputError:  # `train` gets this loss as an argument, or reports that it is missing.
        return Method(name, METHODS["vanilla"])


def _get_base_protocol(game: str | Protocol | None, init: Agent | None) -> Protocol:
    """Return `game` if it is a protocol, else that of `init`, else the game's default."""
    if not game:
        if init is None:
            raise InputError("training needs a game: set `game`.")
        return init.protocol
    if init is None:
        return game if isinstance(game, Protocol) else Protocol.for_game(str(game))
    game_name = game.game if isinstance(game, Protocol) else resolve_game(str(game))
    require(
        game_name == init.protocol.game,
        f"{init.name} is an agent for {init.protocol.game}, not {game_name}.",
    )
    return game if isinstance(game, Protocol) else init.protocol


def build_control_config(config: TrainConfig) -> TrainConfig:
    """Return the settings of the vanilla control of `config`, which differs only in its loss.

    The control keeps `eps`, so that both agents are evaluated at the same default radius.
    """
    fields = {name: value for name, value in config if name not in _METHOD_SETTINGS}
    fields["method"] = "vanilla"
    return TrainConfig(**fields)


def build_finetune_config(base: Agent, method: str, **changes: Any) -> TrainConfig:
    """Return the settings with which the recipe, or a `preset` in `changes`, fine-tunes `base`."""
    seed = base.provenance.get("seed", 0) + 1  # The same seed would repeat the base's episodes.
    settings = {"seed": seed} | ({} if changes.get("preset") else _RECIPE_FINETUNE_SETTINGS)
    return configure(method=method, init=base, **(settings | changes))


def build_scratch_config(game: str, method: str, seed: int, **changes: Any) -> TrainConfig:
    """Return the settings of a run from scratch that is comparable with the recipe's two stages.

    It has their total steps, and the second stage's L1 decay, checkpoint selection and precision
    of stored weights. Its candidates are as many steps apart, unless the ramp of ε ends too late.
    A `preset` in `changes` replaces all of these.
    """
    if changes.get("preset"):
        return configure(game, method, seed=seed, **changes)
    base, scratch = configure(game), configure(game, method, **changes)
    finetune: dict[str, Any] = {}
    for layer in _read_recipe_layers(base.protocol, import_method(scratch.method)):
        for table in _select_tables(layer, "finetune", [scratch.method]):
            finetune |= table
    steps = base.steps + finetune["steps"]
    spacing = min(
        scratch.candidate_spacing * finetune["steps"] / steps,
        (1 - scratch.ramp_end) / _RECIPE_FINETUNE_SETTINGS["candidates"],
    )
    settings = {key: finetune[key] for key in finetune.keys() & {"l1_decay", "candidate_episodes"}}
    settings |= _RECIPE_FINETUNE_SETTINGS | {"steps": steps, "candidate_spacing": spacing}
    return configure(game, method, seed=seed, **(settings | changes))
