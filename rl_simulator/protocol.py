"""The protocol: every setting that changes what a score or a Q-value means."""

import operator
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self, cast

import gymnasium
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rl_simulator.env_kwargs import EnvKwargs, format_env_kwargs
from rl_simulator.games import (
    get_atari_roms,
    get_min_score,
    get_reference_score,
    is_ram_id,
    resolve_game,
)
from rl_simulator.utils.comparison import find_differences
from rl_simulator.utils.errors import InputError, require
from rl_simulator.utils.frozen_model import FrozenModel

FRAME_SIZE = 84
_ATARI_DEFAULTS = {
    "frame_skip": 4,
    "pixels": "ale",
    "noop_max": 30,
    "stall_steps": 3000,  # BankHeist's car can idle for 2,610 steps, lose a life, and continue.
    "max_steps": 27_000,
    "clip_rewards": True,
    "life_terminal": True,
}
_SCREEN_FIELDS = "legacy_screen crop_top transpose rows columns".split()
_ATARI_FIELDS = [
    *"obs_type actions frame_skip stack noop_max sticky fire_on_reset restart_on_life".split(),
    *_SCREEN_FIELDS,
]
# Arguments of `gymnasium.make` that are protocol fields.
_FIELD_KWARGS = {"max_episode_steps": "max_steps"}
_ATARI_FIELD_KWARGS = {"obs_type": "obs_type", "repeat_action_probability": "sticky"}
_ATARI_KWARG_TYPES = {"mode": int, "difficulty": int, "full_action_space": bool}


def _validate_span(span: tuple[int, ...]) -> tuple[int, ...]:
    if len(span) != 2 or not 0 <= span[0] < span[1] <= FRAME_SIZE:
        raise ValueError(
            f"expected START:STOP with 0 <= START < STOP <= {FRAME_SIZE}, as in 32:76."
        )
    return span


_Span = Annotated[
    tuple[int, ...],
    BeforeValidator(lambda span: span.split(":") if isinstance(span, str) else span),
    AfterValidator(_validate_span),
]
# Optional fields are omitted from JSON while unset, so that stored protocols stay unchanged.
_OPTIONAL_SPAN = Field(default=None, exclude_if=lambda span: span is None)


def _validate_atari_kwarg(key: str, value: Any) -> None:
    require(
        key != "frameskip",
        "the argument frameskip is ambiguous, since wrappers skip frames too: set the total "
        "frames per step, as in `protocol.frame_skip=4`.",
    )
    names = ", ".join([*_ATARI_KWARG_TYPES, *_ATARI_FIELD_KWARGS, *_FIELD_KWARGS])
    require(
        key in _ATARI_KWARG_TYPES,
        f"Atari games have no argument '{key}' (`env_kwargs`). They take {names}.",
    )
    expected = "true or false" if _ATARI_KWARG_TYPES[key] is bool else "an integer"
    require(
        value is None or type(value) is _ATARI_KWARG_TYPES[key],
        f"the argument {key} must be {expected}, got {value!r}.",
    )


class Protocol(FrozenModel):
    """An environment with its preprocessing, episode limits and reward transform.

    `Protocol.for_game` supplies the defaults for a game.
    """

    game: str = Field(pattern=r"^[^:]+$")
    """A canonical Atari name or a Gymnasium id. It never names a module to import."""
    env_kwargs: EnvKwargs = Field(default={}, validate_default=True, exclude_if=operator.not_)
    """Keyword arguments of the environment's constructor, such as `{"is_slippery": False}`."""
    obs_type: Literal["screen", "ram"] = Field(default="screen", exclude_if="screen".__eq__)
    """Atari only. `ram` observes the console's 128 bytes of memory instead of the screen."""
    actions: int | None = Field(default=None, ge=2, le=18)
    """Use only the first `actions` actions of the game's minimal action set."""
    frame_skip: int = Field(default=1, ge=1, le=60)
    """Emulator frames per step."""
    pixels: Literal["ale", "grey-resize", "resize-grey", "resize-luma"] | None = None
    """Atari only. `ale` pools ALE's grey screens. The others pool RGB, and give the order of the
    next two steps: `grey` is OpenCV's conversion, and `luma` is that of Gymnasium 1.x."""
    legacy_screen: bool = Field(default=False, exclude_if=lambda enabled: not enabled)
    """Position the picture as atari-py's ROM did (Gym before 0.20), before any crop or resize."""
    crop_top: int | None = Field(default=None, ge=0, le=82)
    """Keep 168 rows from this one, padded to 168 columns, instead of the whole screen."""
    transpose: bool = False
    """Swap the rows and columns of each frame."""
    rows: _Span | None = _OPTIONAL_SPAN
    columns: _Span | None = _OPTIONAL_SPAN
    """The region of the 84×84 frame that the agent observes, each as (start, stop)."""
    stack: int = Field(default=1, ge=1, le=16)
    """Frames per observation."""
    stack_fill: Literal["repeat", "zeros"] = "repeat"
    """The older frames of a new stack: copies of the first frame, or zeros."""
    noop_max: int = Field(default=0, ge=0, le=1000)
    """An episode starts with `1 + seed % noop_max` no-op frames."""
    sticky: float = Field(default=0.0, ge=0, lt=1)
    """Sticky actions: the probability that a frame repeats the previous frame's action."""
    fire_on_reset: bool = False
    """Start an episode with actions 1 (FIRE) and 2, in games that have FIRE."""
    restart_on_life: bool = False
    """After a lost life: one no-op step, the `fire_on_reset` actions, and a new frame stack."""
    max_steps: int = Field(default=10_000, ge=1)
    """The time limit of an episode, in steps."""
    stall_steps: int | None = Field(default=None, ge=1)
    """The no-reward timeout: steps without a reward or a change of lives that end an episode."""
    clip_rewards: bool = False
    """Whether the agent was trained on the signs of rewards. Scores are always raw."""
    reward_limit: float | None = Field(default=None, gt=0, exclude_if=lambda limit: limit is None)
    """The magnitude at which the agent's training rewards were clamped, as by VecNormalize."""
    gamma: float | None = Field(default=0.99, ge=0, le=1)
    """The discount factor, or None if an imported checkpoint does not store it."""
    life_terminal: bool | None = False
    """Whether a lost life was terminal in training (None: unknown). It never ends an episode."""

    @model_validator(mode="before")
    @classmethod
    def _convert_make_arguments(cls, fields: Any) -> Any:
        """Move the `gymnasium.make` arguments that are protocol fields out of `env_kwargs`."""
        if not isinstance(fields, Mapping) or not isinstance(fields.get("env_kwargs"), Mapping):
            return fields
        kwargs = dict(fields["env_kwargs"])
        names = _FIELD_KWARGS | (_ATARI_FIELD_KWARGS if fields.get("pixels") else {})
        converted = {name: kwargs.pop(key) for key, name in names.items() if key in kwargs}
        if converted.get("obs_type") in ("rgb", "grayscale"):
            converted["obs_type"] = "screen"
        kwargs.pop("disable_env_checker", None)
        # An environment can build observations from `rgb_array`. The other modes only display.
        if fields.get("pixels") or kwargs.get("render_mode") != "rgb_array":
            kwargs.pop("render_mode", None)
        return {**fields, **converted, "env_kwargs": kwargs}

    @model_validator(mode="after")
    def _validate_atari_fields(self) -> Self:
        if self.is_atari:
            if self.game not in get_atari_roms():
                raise ValueError(f"'pixels' is for Atari games, and {self.game} is not one.")
            for name in self._list_changed_fields(_SCREEN_FIELDS):
                require(self.has_screen, f"'{name}' is for screens, and obs_type is ram.")
            for key, value in self.env_kwargs.items():
                _validate_atari_kwarg(key, value)
            require(
                not (self.actions and self.env_kwargs.get("full_action_space")),
                f"full_action_space would change the meaning of the first {self.actions} actions "
                "of the minimal action set. To train on all actions, set `protocol.actions=none`.",
            )
            return self
        if self.game in get_atari_roms():
            raise ValueError(f"{self.game} is an Atari game: use Protocol.for_game.")
        for name in self._list_changed_fields(_ATARI_FIELDS):
            raise ValueError(f"'{name}' is for Atari games, and {self.game} is not one.")
        return self

    def _list_changed_fields(self, names: Sequence[str]) -> list[str]:
        fields = type(self).model_fields
        return [name for name in names if getattr(self, name) != fields[name].default]

    @classmethod
    def for_game(cls, game: str, /, **changes: Any) -> Self:
        """Return the default protocol of `game` (see `resolve_game`), with `changes` applied."""
        is_ram, game = is_ram_id(game), resolve_game(game)
        defaults: dict[str, Any]
        if game in get_atari_roms():
            defaults = _ATARI_DEFAULTS | ({"obs_type": "ram"} if is_ram else {})
        else:
            time_limit = gymnasium.spec(game).max_episode_steps
            defaults = {"max_steps": time_limit} if time_limit else {}
        return cls(**{**defaults, **changes, "game": game})

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with some fields changed.

        `env_kwargs` is merged into the current arguments, and `env_kwargs=None` removes them all.
        """
        kwargs = changes.get("env_kwargs", {})
        if kwargs is None or isinstance(kwargs, Mapping):
            changes["env_kwargs"] = {} if kwargs is None else {**self.env_kwargs, **kwargs}
        return super().replace(**changes)

    @property
    def is_atari(self) -> bool:
        """Whether the environment is an ALE game."""
        return self.pixels is not None

    @property
    def has_screen(self) -> bool:
        """Whether observations are stacks of Atari frames, (stack, height, width) uint8."""
        return self.is_atari and self.obs_type == "screen"

    @property
    def min_score(self) -> float | None:
        """The minimum score of an episode, or None if it is unknown."""
        return get_min_score(self.game, self.max_steps, self.env_kwargs)

    @property
    def reference_score(self) -> tuple[str, float] | None:
        """The label and value of the human score or the reward threshold, if one applies."""
        is_standard = self.env_kwargs.keys() <= {"full_action_space", "render_mode"}
        return get_reference_score(self.game) if is_standard else None

    @property
    def has_return_settings(self) -> bool:
        """Whether `gamma` and `life_terminal`, which define the predicted return, are known."""
        return self.gamma is not None and self.life_terminal is not None

    def validate_return_settings(self) -> None:
        """Raise `InputError`, naming the missing setting, unless `has_return_settings`."""
        if self.gamma is None:
            raise InputError("the checkpoint does not store γ: set `gamma`, for example to 0.99.")
        if self.life_terminal is None:
            raise InputError(
                "the checkpoint does not store whether a lost life was terminal in training: set "
                "`protocol.life_terminal=true` (SA_DQN, CAR-DQN PGD) or "
                "`protocol.life_terminal=false` (RADIAL)."
            )

    @property
    def discount(self) -> float:
        """γ. Raises `InputError` unless `has_return_settings`."""
        self.validate_return_settings()
        return cast(float, self.gamma)

    def get_canonical_seed(self, seed: int) -> int:
        """Return the smallest seed that gives the same episode as `seed` for the same actions."""
        return seed % max(self.noop_max, 1) if self.is_atari and not self.sticky else seed

    def transform_reward(self, reward: float) -> float:
        """Apply the agent's training-time clipping to a raw reward."""
        if self.clip_rewards:
            reward = float((reward > 0) - (reward < 0))
        limit = self.reward_limit
        return reward if limit is None else min(max(reward, -limit), limit)

    def describe(self) -> str:
        """Return the protocol as one line, without disabled fields."""
        fields = self.model_dump(exclude={"game"} if self.is_atari else {"game", *_ATARI_FIELDS})
        fields.pop("env_kwargs", None)
        if not self.has_screen:
            del fields["pixels"]
        if self.stack == 1:
            del fields["stack_fill"]
        fields |= {k: "{}:{}".format(*fields[k]) for k in ("rows", "columns") if k in fields}
        items = [k if v is True else f"{k}={v}" for k, v in fields.items() if v or k == "sticky"]
        arguments = f"({format_env_kwargs(self.env_kwargs)})" if self.env_kwargs else ""
        return f"{self.game}{arguments}: {', '.join(items)}"


def require_same_protocol(protocols: Sequence[Protocol]) -> None:
    """Raise `InputError`, naming the fields that differ, unless all `protocols` are equal."""
    for other in protocols[1:]:
        if differences := find_differences(protocols[0], other):
            fields = ", ".join(f"{key} ({a} and {b})" for key, (a, b) in differences.items())
            raise InputError(
                f"these agents' protocols differ in {fields}, so their results cannot be "
                "paired. Run them one at a time."
            )
