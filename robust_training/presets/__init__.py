"""Presets: published settings that replace the recipes. Each is a TOML file in this directory."""

from pathlib import Path
from typing import Any

from rl_simulator import Protocol, require, suggest_closest_match
from robust_training.settings_file import read_settings

PRESET_NAMES = tuple(sorted(path.stem for path in Path(__file__).parent.glob("*.toml")))


def read_preset_layers(name: str, protocol: Protocol, solver: str | None) -> list[dict[str, Any]]:
    """Return the layers of settings of the preset `name`, in rising precedence.

    Args:
        name: One of `PRESET_NAMES`, in any letter case.
        protocol: Selects the game's layer.
        solver: The user's `solver` setting, which selects further layers.
    """
    name = str(name).strip().lower()
    hint = suggest_closest_match(name, PRESET_NAMES) or f" Choose from {', '.join(PRESET_NAMES)}."
    require(name in PRESET_NAMES, f"unknown preset '{name}'.{hint}")
    require(
        protocol.has_screen,
        f"`preset={name}` is for Atari screens, which this protocol of {protocol.game} lacks.",
    )
    preset = read_settings(Path(__file__).with_name(f"{name}.toml"))
    solver_layer = preset.pop("solvers", {}).get(str(solver), {})
    layers = []
    for layer in (preset, solver_layer):
        layers += [layer, layer.pop("games", {}).get(protocol.game, {})]
    return layers
