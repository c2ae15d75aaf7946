"""Resolving a sweep's variants to training configurations, each with its vanilla control."""

import hashlib
import json
import re
from dataclasses import dataclass, replace
from typing import Any

from diagnostics.sweep.config import CONTROL, SweepConfig, add_error_context
from diagnostics.sweep.grid import GridPoint, Settings, expand_grid, merge_settings
from q_agents import Agent, is_bundled, load_agent
from rl_simulator import find_differences, require, suggest_closest_match
from robust_training import (
    Loss,
    TrainConfig,
    build_control_config,
    build_finetune_config,
    build_scratch_config,
)
from robust_training.config import LOSS_SETTINGS
from robust_training.recipe import find_method
from robust_training.registry import as_method

BASE_DIRECTORY = "base"
_MAX_DIRECTORY_LENGTH = 80


@dataclass(frozen=True)
class Variant:
    """One point of a variant's grid, or a control, in one game."""

    name: str
    config: TrainConfig
    """The settings for training seed 0."""
    directory_name: str
    control: str | None = None
    """The name of the variant that this one is paired with. None for a control."""
    loss: Loss | None = None
    """The loss, if it was passed as a callable."""
    is_bundled: bool = False
    """Whether a bundled agent replaces the run of training seed 0."""
    teacher: str | None = None
    """The control that a distilling method starts from, in place of the base agent."""

    @property
    def is_scratch(self) -> bool:
        """Whether the variant is trained without a base agent."""
        return self.config.stage == "scratch"

    def get_config(self, training_seed: int) -> TrainConfig:
        """Return the settings for `training_seed`."""
        return self.config.replace(seed=self.config.seed + training_seed)


def resolve_variants(
    sweep: SweepConfig, game: str, base: Agent, base_steps: int | None
) -> list[Variant]:
    """Return the controls that are in use, followed by every point of every variant.

    Args:
        sweep: The sweep file's contents.
        game: The game's id, as written in the file.
        base: An agent with the protocol and the architecture of the base agents.
        base_steps: The steps for which a base is trained, or None if it is the user's agent.
    """
    builder = _VariantBuilder(sweep, game, base, base_steps)
    variants = []
    for name, table in sweep.variants.items():
        with add_error_context(f"[variants.{name}]"):
            if name == CONTROL:
                require(
                    table in ({}, {"method": CONTROL}),
                    f"{CONTROL} is the control, whose settings are [finetune]. Use another name.",
                )
                continue
            for point in expand_grid(merge_settings(sweep.finetune, table)):
                variants.append(builder.build_variant(name, point))

    used_names = {name for variant in variants for name in (variant.control, variant.teacher)}
    if CONTROL in sweep.variants:
        used_names |= set(builder.shared_control_labels)
    variants = [control for control in builder.controls if control.name in used_names] + variants
    sweep.validate_run_count(len(variants))
    _validate_names(variants)
    return variants


class _VariantBuilder:
    """Builds variants, and collects the controls that they need."""

    def __init__(self, sweep: SweepConfig, game: str, base: Agent, base_steps: int | None) -> None:
        self._sweep, self._game, self._base, self._base_steps = sweep, game, base, base_steps
        self.controls: list[Variant] = []
        self.shared_control_labels: dict[str, set[str]] = {}
        """The grid labels of each control that `[finetune]` defines."""
        with add_error_context("[finetune]"):
            settings = {k: v for k, v in sweep.finetune.items() if not _is_loss_setting(k)}
            for point in expand_grid(settings):
                name = point.get_name(CONTROL)
                self.controls.append(self._build_finetune_variant(name, CONTROL, point.settings))
                self.shared_control_labels[name] = set(point.labels)

    def build_variant(self, table_name: str, point: GridPoint) -> Variant:
        """Return the variant for one grid point of the table `[variants.<table_name>]`."""
        name, settings = point.get_name(table_name), dict(point.settings)
        method, control_name = settings.pop("method", table_name), settings.pop("control", None)
        require(callable(method) or isinstance(method, str), "method must be text.")
        loss = method if callable(method) else None
        method_name = as_method(loss).import_path if loss else method
        shared_control = self._get_shared_control(point)
        if settings.pop("scratch", False):
            own_keys = self._sweep.variants[table_name]
            settings = {k: v for k, v in settings.items() if k in own_keys or _is_loss_setting(k)}
            config = self._build_scratch_config(method_name, settings, shared_control)
            variant = Variant(name, config, _to_directory_name(name))
        elif (as_method(loss) if loss else find_method(method_name)).distills:
            variant = self._build_finetune_variant(name, method_name, settings, shared_control)
            control_name = control_name or CONTROL
        else:
            variant = self._build_finetune_variant(name, method_name, settings)
        if loss:
            variant = replace(variant, config=as_method(loss).apply_defaults(variant.config))
        if control_name is None:
            is_vanilla = variant.config.method == CONTROL
            control_name = (shared_control if is_vanilla else self._get_control(variant)).name
        elif control_name == CONTROL:
            control_name = shared_control.name
        return replace(variant, control=control_name, loss=loss)

    def _build_finetune_variant(
        self, name: str, method: str, settings: Settings, teacher: Variant | None = None
    ) -> Variant:
        settings = self._sweep.get_stage_settings(settings)
        init = replace(self._base, provenance={"seed": teacher.config.seed if teacher else 0})
        config = build_finetune_config(init, method, **settings)
        is_plain_recipe = self._sweep.use_bundled and not (settings or self._sweep.base)
        has_agent = is_plain_recipe and is_bundled(config.method, config.protocol.game)
        if has_agent:  # An id such as Pong-ram-v4 changes the protocol.
            has_agent = load_agent(config.method, config.protocol.game).protocol == config.protocol
        variant = Variant(name, config, _to_directory_name(name), is_bundled=has_agent)
        return replace(variant, teacher=teacher.name) if teacher else variant

    def _build_scratch_config(
        self, method: str, settings: Settings, shared_control: Variant
    ) -> TrainConfig:
        """Return settings with the steps of both stages or, with a preset, of the base alone."""
        require(self._base_steps, "scratch = true needs the settings of [base], not an init.")
        has_own_steps, inherited = "steps" in settings, dict(self._sweep.base)
        inherited["protocol"] = merge_settings(
            inherited.get("protocol", {}), self._sweep.finetune.get("protocol", {})
        )
        settings = self._sweep.get_stage_settings(inherited, settings)
        if not (has_own_steps or "preset" in settings):
            settings["steps"] = (self._base_steps or 0) + shared_control.config.steps
        return build_scratch_config(self._game, method, 0, **settings)

    def _get_shared_control(self, point: GridPoint) -> Variant:
        """Return the control at the same point of the `[finetune]` grid, or else the first."""
        for control in self.controls[: len(self.shared_control_labels)]:
            if self.shared_control_labels[control.name] <= set(point.labels):
                return control
        return self.controls[0]

    def _get_control(self, variant: Variant) -> Variant:
        """Return the control that differs from `variant` in its loss alone. Add it if it is new."""
        shared_config = self.controls[0].config
        loss_settings = {key: getattr(shared_config, key) for key in LOSS_SETTINGS}
        config = build_control_config(variant.config).replace(**loss_settings)
        for control in self.controls:
            if _get_identity(control.config) == _get_identity(config):
                return control
        # Neither `config` nor the directory depends on which variant needs this control first.
        changes = find_differences(_get_identity(shared_config), _get_identity(config))
        directory_name = f"{CONTROL}-{_hash_text(json.dumps(changes, sort_keys=True))}"
        self.controls.append(Variant(f"{CONTROL}-for-{variant.name}", config, directory_name))
        return self.controls[-1]


def _is_loss_setting(key: str) -> bool:
    return key in LOSS_SETTINGS or key == "loss_kwargs"


def _get_identity(config: TrainConfig) -> dict[str, Any]:
    """Return the settings that affect a vanilla run."""
    settings = config.model_dump(mode="json") | {"stage": config.stage}
    return {key: value for key, value in settings.items() if not _is_loss_setting(key)}


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _to_directory_name(name: str) -> str:
    """Return `name` if it is a portable file name, and otherwise a unique one that resembles it."""
    portable = re.sub(r"[^\w.=+-]|^\.|\.$", "_", name, flags=re.ASCII)[:_MAX_DIRECTORY_LENGTH]
    return name if portable == name else f"{portable}-{_hash_text(name)}"


def _validate_names(variants: list[Variant]) -> None:
    """Raise `InputError` for a name that is empty or taken, or an unusable `control`."""
    protocols = {variant.name: variant.config.protocol for variant in variants}
    taken = {BASE_DIRECTORY}
    for variant in variants:
        require(variant.name.strip(), "a variant's name is empty.")
        require(
            variant.name.casefold() not in taken,
            f"the variant name '{variant.name}' is reserved or occurs twice.",
        )
        taken.add(variant.name.casefold())
        others = [name for name in protocols if name != variant.name]
        require(
            variant.control in (None, *others),
            f"the control '{variant.control}' of {variant.name} is not another variant."
            + suggest_closest_match(variant.control or "", [*others, CONTROL]),
        )
        require(
            variant.config.protocol == protocols[variant.control or variant.name],
            f"{variant.name} and its control {variant.control} have different protocols.",
        )
