"""The protocol of an imported Atari agent."""

import logging
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from rl_simulator import Protocol, require
from rl_simulator.envs.preprocessing import LEGACY_ROW_OFFSETS
from rl_simulator.games import ATARI_PY_MISMATCHES

LIFE_RESET_PROTOCOL = {"fire_on_reset": True, "restart_on_life": True}
"""The Atari wrappers of Stable-Baselines3 and CleanRL reset at each life, also in evaluation."""
RAM_ASSUMPTION = "Atari RAM without wrappers: no reward clipping, no-op starts or terminal lives"
_RAM_SIZE = 128
_MAX_FRAMES = 108_000


@dataclass(frozen=True)
class AtariConventions:
    """How a library preprocesses Atari screens."""

    fields: dict[str, Any] = field(default_factory=dict)
    """The protocol fields that differ from qdiag's defaults."""
    crop_tops: dict[str, int] | None = None
    """`Protocol.crop_top` by game, for a library that crops the screen."""
    warnings: dict[str, str] = field(default_factory=dict)
    """By protocol field, the warning for a user who has not set it."""
    required_fields: dict[str, str] = field(default_factory=dict)
    """By protocol field, the error message for a user who has not set it."""
    uses_atari_py: bool = False
    """Whether the file dates from atari-py, some of whose ROMs differ from ale-py's."""

    def apply_to_screen(
        self, protocol: Protocol, stack: int, agent_name: str, user_fields: Collection[str]
    ) -> Protocol:
        """Return `protocol` for a CNN on `stack` frames; the user will replace `user_fields`."""
        protocol = protocol.replace(**self.fields, stack=stack)
        for key, message in self.required_fields.items():
            require(key in user_fields, message)
        if self.uses_atari_py and "legacy_screen" not in user_fields:
            protocol = _adapt_to_atari_py(protocol)
        if self.crop_tops is not None:
            require(
                protocol.game in self.crop_tops or "crop_top" in user_fields,
                "it uses a per-game crop that the file does not store: set `protocol.crop_top=N`, "
                "with N = (screen height - 168) / 2 + crop shift.",
            )
            protocol = protocol.replace(crop_top=self.crop_tops.get(protocol.game))
        for key in self.warnings.keys() - user_fields:
            logging.getLogger("qdiag").warning("%s: %s", agent_name, self.warnings[key])
        return protocol

    def apply_to_ram(self, protocol: Protocol, input_size: int, frame_skip: int) -> Protocol:
        """Return `protocol` for an MLP with `input_size` inputs on an unwrapped RAM environment."""
        stack, remainder = divmod(input_size, _RAM_SIZE)
        require(
            not remainder,
            f"input size {input_size} matches neither the frames nor the RAM ({_RAM_SIZE} bytes) "
            f"of {protocol.game}.",
        )
        return protocol.replace(
            obs_type="ram",
            stack=stack,
            stack_fill=self.fields.get("stack_fill", "repeat") if stack > 1 else "repeat",
            frame_skip=frame_skip,
            max_steps=_MAX_FRAMES // frame_skip,
            noop_max=0,
            clip_rewards=False,
            life_terminal=False,
        )


def read_env_dynamics(env_id: str, env_kwargs: dict[str, Any]) -> tuple[int | None, float | None]:
    """Return the frame skip and sticky-action probability of `gymnasium.make(env_id, **kwargs)`.

    The frame skip is None if it is random, and both are None for a bare title.
    """
    match = re.search(r"(noframeskip|deterministic)?-v([045])$", env_id.lower())
    variant, version = match.groups() if match else (None, None)
    deterministic_skip = 3 if "spaceinvaders" in env_id.lower() else 4
    skips = {"noframeskip": 1, "deterministic": deterministic_skip, "5": 4}
    frame_skip = env_kwargs.get("frameskip", skips.get(variant or version or ""))
    sticky = {"0": 0.25, "4": 0.0, "5": 0.25}.get(version or "")
    sticky = env_kwargs.get("repeat_action_probability", sticky)
    return frame_skip if isinstance(frame_skip, int) and frame_skip > 0 else None, sticky


def _adapt_to_atari_py(protocol: Protocol) -> Protocol:
    """Return `protocol` with atari-py's screen; raise `InputError` if it cannot be reproduced."""
    if protocol.game in LEGACY_ROW_OFFSETS:
        return protocol.replace(legacy_screen=True)
    require(
        protocol.game not in ATARI_PY_MISMATCHES,
        f"it dates from atari-py (Gym before 0.20), whose {protocol.game} has a different screen "
        "from ale-py's. To run it on the current screen, set `protocol.legacy_screen=false`.",
    )
    return protocol
