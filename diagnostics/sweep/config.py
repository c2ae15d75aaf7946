"""The schema of a sweep file, and the checks that need no environment or agent."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from diagnostics.sweep.grid import Settings, count_points, find_axes, merge_settings
from q_agents import Architecture
from rl_simulator import FrozenModel, InputError, require, suggest_closest_match
from robust_training import TrainConfig
from robust_training.settings_file import read_settings

CONTROL = "vanilla"
MAX_RUNS = 1000
HELD_OUT_SEED = 1050
"""The default seed of the first measured episode. Training and selection use other seeds."""

_TRAINING_KEYS = {*TrainConfig.model_fields, "preset"} - {"method", "seed", "stage"}
_INIT_KEYS = {"init", "model", "input_scale", "protocol"}
_VARIANT_KEYS = (_TRAINING_KEYS - {"protocol"}) | {"method", "scratch", "control"}
_MISPLACED_KEY_HINTS = {
    "seed": " Use the top-level key 'seeds'.",
    "seeds": " It belongs at the top of the file, before any table.",
    "game": " It belongs at the top of the file, before any table.",
    "env_kwargs": " It belongs in [base.protocol].",
    "init": " It belongs in [base].",
    "method": " It belongs in a [variants.NAME] table.",
    "protocol": " Set it in [base], as paired runs must share their protocol.",
}


class MeasureConfig(FrozenModel):
    """The `[measure]` table: the settings with which every trained agent is measured."""

    eps: float | None = Field(default=None, gt=0, le=1)
    episodes: int = Field(default=30, ge=1, le=10_000)
    states: int | None = Field(default=None, ge=1, le=10_000)
    omega: tuple[float, ...] | None = Field(default=None, min_length=1)
    min_score: float | None = None
    seed: int = Field(default=HELD_OUT_SEED, ge=0, lt=2**62)
    protocol: dict[str, Any] = Field(default_factory=dict)


class SweepConfig(FrozenModel):
    """The contents of a sweep file. docs/sweep.md describes each key."""

    game: tuple[str, ...] = Field(min_length=1)
    seeds: tuple[Annotated[int, Field(ge=0, lt=2**62)], ...] = Field(min_length=1)
    preset: str | None = None
    use_bundled: bool = False
    base: dict[str, Any] = Field(default_factory=dict)
    finetune: dict[str, Any] = Field(default_factory=dict)
    variants: dict[str, dict[str, Any]] = Field(min_length=1)
    measure: MeasureConfig = MeasureConfig()

    def get_stage_settings(self, *tables: Mapping[str, Any]) -> Settings:
        """Return the top-level preset, if any, merged with `tables`."""
        return merge_settings({"preset": self.preset} if self.preset else {}, *tables)

    @field_validator("game", mode="before")
    @classmethod
    def _wrap_single_game(cls, game: Any) -> Any:
        return [game] if isinstance(game, str) else game

    @field_validator("seeds", mode="before")
    @classmethod
    def _reject_seed_count(cls, seeds: Any) -> Any:
        require(not isinstance(seeds, int), f"expected a list such as [0, 1, 2], got {seeds}.")
        return seeds

    @model_validator(mode="after")
    def _validate(self) -> Self:
        require(len(set(self.seeds)) == len(self.seeds), "'seeds' lists a seed twice.")
        with add_error_context("[base]"):
            _validate_keys(self.base, _TRAINING_KEYS | _INIT_KEYS)
            if "init" in self.base:
                unused = ", ".join(key for key in self.base if key not in _INIT_KEYS)
                require(not unused, f"with init no base is trained, so remove {unused}.")
            for key in ("model", "input_scale"):
                require("init" in self.base or key not in self.base, f"{key} requires init.")
            for path in find_axes(self.base):
                raise InputError(f"{'.'.join(path)} cannot be a grid: each seed has one base.")
        with add_error_context("[finetune]"):
            _validate_keys(self.finetune, _TRAINING_KEYS)
        point_count = 0
        for name, variant in self.variants.items():
            with add_error_context(f"[variants.{name}]"):
                _validate_keys(variant, _VARIANT_KEYS)
                for key, expected_type in (("scratch", bool), ("control", str)):
                    is_valid = isinstance(variant.get(key, expected_type()), expected_type)
                    require(is_valid, f"{key} must be one {expected_type.__name__}.")
                point_count += count_points(merge_settings(self.finetune, variant))
        self.validate_run_count(point_count + 1)
        return self

    def validate_run_count(self, variant_count: int) -> None:
        """Raise `InputError` if `variant_count` variants and controls exceed `MAX_RUNS`."""
        run_count = variant_count * len(self.seeds) * len(self.game)
        require(
            run_count <= MAX_RUNS,
            f"the sweep has {run_count:,} runs (variants and controls × seeds × games), "
            f"and the limit is {MAX_RUNS:,}.",
        )


def load_sweep_config(source: str | Path | Mapping[str, Any]) -> SweepConfig:
    """Validate a TOML file, or a dictionary with the same keys."""
    fields = dict(source) if isinstance(source, Mapping) else read_settings(source)
    if "games" in fields:
        require("game" not in fields, "set either 'game' or 'games'.")
        fields["game"] = fields.pop("games")
    for key in fields:
        hint = suggest_closest_match(key, SweepConfig.model_fields)
        if key in _TRAINING_KEYS:
            hint = " A training setting belongs in [base], [finetune] or a variant."
        require(key in SweepConfig.model_fields, f"unknown top-level key '{key}'.{hint}")
    return SweepConfig(**fields)


@contextmanager
def add_error_context(location: str) -> Iterator[None]:
    """Prefix the message of an `InputError` with the part of the sweep file that caused it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {error}") from None


def _validate_keys(table: Mapping[str, Any], known_keys: Collection[str]) -> None:
    for key in table:
        hint = _MISPLACED_KEY_HINTS.get(key) or suggest_closest_match(key, known_keys)
        require(key in known_keys, f"unknown key '{key}'.{hint}")
        if key in ("network", "protocol", "loss_kwargs"):
            require(isinstance(table[key], Mapping), f"{key} must be a table.")
    if "network" in table:  # A misspelled `hidden` would otherwise be read as a grid.
        with add_error_context("network"):
            _validate_keys(table["network"], Architecture.model_fields)
