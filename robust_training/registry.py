"""The registry of training methods, and the lookup of a user's loss."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from rl_simulator import InputError, import_object, require, suggest_closest_match
from robust_training.batch import Batch
from robust_training.config import LOSS_SETTINGS, TrainConfig

Loss = Callable[..., Tensor | Mapping[str, Tensor]]
"""Maps a `Batch` and the run's `loss_kwargs` to a scalar, or to named scalars that are summed."""


@dataclass(frozen=True, eq=False)
class Method:
    """A loss with its default settings and their validation. `define_method` creates one."""

    name: str
    loss: Loss
    own_defaults: Mapping[str, Any] = field(default_factory=dict)
    validate: Callable[[TrainConfig], None] | None = None
    used_settings: Collection[str] = LOSS_SETTINGS
    base: "Method | None" = None
    needs_targets: bool = True
    distills: bool = False

    def __call__(self, batch: Batch, **loss_kwargs: Any) -> Any:
        """Return the sum of the loss's terms. Another method's settings are validated first."""
        config = batch.config
        if config.method != self.name:
            require(
                config.kappa or not self.defaults.get("kappa"),
                f"the loss {config.method} calls {self.name} with kappa = 0, which drops one of "
                f"its terms. Set kappa, or take {self.name}'s settings by decorating the loss "
                f"with @robust_training.define_method(extends='{self.name}').",
            )
            self.validate_settings(config)
        output = self.loss(batch, **loss_kwargs)
        return sum(output.values()) if isinstance(output, Mapping) else output

    @property
    def defaults(self) -> dict[str, Any]:
        """The default settings, including those of the base method."""
        return {**(self.base.defaults if self.base else {}), **self.own_defaults}

    @property
    def overrides(self) -> Mapping[str, Any]:
        """The defaults that take precedence over a game's recipe: those of a user's method."""
        return {} if self.is_built_in else self.own_defaults

    @property
    def base_names(self) -> list[str]:
        """The names of the methods that this one extends, the most basic first."""
        return [*self.base.base_names, self.base.name] if self.base else []

    @property
    def import_path(self) -> str:
        """The loss as `module:function`."""
        return _get_import_path(self.loss)

    @property
    def is_built_in(self) -> bool:
        """Whether the loss is a function of this package."""
        return inspect.isfunction(self.loss) and self.import_path.startswith(f"{__package__}.")

    def apply_defaults(self, config: TrainConfig) -> TrainConfig:
        """Return `config` with this method's defaults for the fields that it leaves unset."""
        defaults = self.defaults
        unset = {key: defaults[key] for key in defaults if key not in config.model_fields_set}
        if "loss_kwargs" in defaults:
            unset["loss_kwargs"] = defaults["loss_kwargs"] | config.loss_kwargs
        return config.replace(**unset)

    def validate_settings(self, config: TrainConfig) -> None:
        """Raise `InputError` if this method or its base rejects `config`."""
        if self.base:
            self.base.validate_settings(config)
        if self.validate:
            self.validate(config)

    def validate_arguments(self, loss_kwargs: Mapping[str, Any]) -> None:
        """Raise `InputError` unless the loss accepts a batch followed by `loss_kwargs`."""
        signature = inspect.signature(getattr(self.loss, "forward", self.loss))
        try:
            signature.bind_partial(None, **loss_kwargs)  # Reports unknown keys before missing ones.
            signature.bind(None, **loss_kwargs)
        except TypeError as error:
            unknown = [key for key in loss_kwargs if key not in signature.parameters]
            hint = suggest_closest_match(unknown[0], signature.parameters) if unknown else ""
            raise InputError(
                f"loss_kwargs do not match the loss {self.name}: {error}.{hint}"
            ) from None


METHODS: dict[str, Method] = {}
"""The registered methods by name. `METHODS[name](batch)` computes a method's loss."""


def define_method(
    name: str | None = None,
    *,
    defaults: Mapping[str, Any] | None = None,
    validate: Callable[[TrainConfig], None] | None = None,
    used_settings: Collection[str] = LOSS_SETTINGS,
    extends: str | None = None,
    needs_targets: bool = True,
    distills: bool = False,
) -> Callable[[Loss], Method]:
    """Return a decorator that makes a loss a training method.

    Args:
        name: Registers the method in `METHODS`. Without it, refer to it as `module:function`.
        defaults: Values of `TrainConfig` fields, which the user's settings override.
        validate: Called with the config before training. Raises `InputError` to reject it.
        used_settings: The `LOSS_SETTINGS` that the loss reads. Setting another logs a warning.
        extends: A registered method whose defaults, recipe tables and validation also apply.
        needs_targets: False if the loss reads neither `batch.targets` nor `batch.td_loss()`. The
            trainer then skips both next-state passes, and replay is sampled uniformly.
        distills: True if the loss imitates `batch.initial_q`, and so cannot improve on it. A recipe
            or a sweep then starts it from the vanilla control, and not from the base agent.
    """
    require(not callable(name), "call the decorator, as in @define_method().")
    require(extends is None or extends in METHODS, f"unknown method '{extends}' in extends.")
    require(
        name not in METHODS or not METHODS[name].is_built_in,
        f"the method name '{name}' is taken by a built-in method.",
    )

    def decorate_loss(loss: Loss) -> Method:
        base = METHODS[extends] if extends else None
        label = name or _get_import_path(loss)
        flags = needs_targets, distills or bool(base and base.distills)
        method = Method(label, loss, defaults or {}, validate, used_settings, base, *flags)
        if name:
            METHODS[name] = method
        return method

    return decorate_loss


def _get_import_path(loss: Loss) -> str:
    if isinstance(loss, Method):
        return loss.import_path
    return f"{loss.__module__}:{getattr(loss, '__name__', 'loss')}"


def as_method(loss: Loss) -> Method:
    """Return `loss` if it is a method, and otherwise a method without defaults that wraps it."""
    require(callable(loss), f"a loss must be callable, got {type(loss).__name__}.")
    return loss if isinstance(loss, Method) else Method(_get_import_path(loss), loss)


def import_method(name: str) -> Method:
    """Return the method that is registered as `name`, or import it from `module:function`."""
    return as_method(METHODS[name] if name in METHODS else import_object(name, "loss"))
