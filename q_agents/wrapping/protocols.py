"""The protocol of an environment that the user's own factory creates."""

from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rl_simulator import EnvFactory, InputError, Protocol, fingerprint_code, make_simulator, require

CUSTOM_PREFIX = "custom-"
"""Marks the name of a modified or unregistered environment, to which no known facts apply."""
FACTORY_KEY = "requires_factory"
"""The provenance entry of a saved agent whose environment differs from that of its game's id."""


def infer_protocol(make_env: EnvFactory, env_kwargs: Mapping[str, Any] | None = None) -> Protocol:
    """Return the protocol of `make_env(**env_kwargs)`, with an unknown discount."""
    require(callable(make_env), "`game` must be an environment factory, not an instance.")
    protocol = Protocol(game=CUSTOM_PREFIX, gamma=None, env_kwargs=dict(env_kwargs or {}))
    try:
        env = make_env(**protocol.env_kwargs)
    except Exception as error:  # The user's code can raise anything.
        raise InputError(f"the environment factory raised {error!r}.") from error
    require(
        isinstance(env, gymnasium.Env),
        f"the environment factory must return a gymnasium.Env, got {type(env).__name__}.",
    )
    spec = env.spec
    if spec is None:
        return protocol.replace(game=CUSTOM_PREFIX + type(env.unwrapped).__name__)
    is_modified = spec.id not in gymnasium.registry or spec.additional_wrappers
    game = CUSTOM_PREFIX + spec.id if is_modified or get_changed_kwargs(spec) else spec.id
    has_time_limit = "max_episode_steps" in (env_kwargs or {})
    max_steps = None if has_time_limit else spec.max_episode_steps
    return protocol.replace(game=game, max_steps=max_steps or protocol.max_steps)


def get_changed_kwargs(spec: EnvSpec) -> dict[str, Any]:
    """Return the constructor arguments of `spec` that differ from the registered ones."""
    registered = gymnasium.registry[spec.id].kwargs
    return {
        key: value
        for key, value in spec.kwargs.items()
        if key != "render_mode" and (key not in registered or repr(registered[key]) != repr(value))
    }


def matches_registered_environment(protocol: Protocol, make_env: EnvFactory) -> bool:
    """Return whether `make_env` is known to create the environment that `protocol` alone gives.

    An id does not show that a factory changed attributes, such as CartPole's pole length.
    """
    try:
        simulators: list[Any] = [make_simulator(protocol, make_env), make_simulator(protocol)]
    except InputError:
        return False
    spec = simulators[0].env.spec
    if spec is None or spec.additional_wrappers:
        return False
    if (spec.max_episode_steps or protocol.max_steps) < protocol.max_steps:
        return False
    actual, expected = (
        fingerprint_code((type(env), vars(env) | {"spec": None, "render_mode": None}))
        for env in (simulator.env.unwrapped for simulator in simulators)
    )
    return actual is not None and actual == expected
