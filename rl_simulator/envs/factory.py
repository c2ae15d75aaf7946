"""Building a simulator from a protocol."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from rl_simulator.env_kwargs import check_env_kwargs
from rl_simulator.envs.atari import AtariSimulator
from rl_simulator.envs.base import Simulator
from rl_simulator.envs.gym import EnvFactory, GymSimulatorFactory
from rl_simulator.games import register_namespace
from rl_simulator.protocol import Protocol
from rl_simulator.utils.errors import require


def make_simulator_factory(
    protocol: Protocol, env: EnvFactory | None = None
) -> Callable[[], Simulator]:
    """Return a picklable simulator factory that needs no registration in a worker process."""
    if protocol.is_atari:
        return functools.partial(AtariSimulator, protocol)
    if env is None:
        register_namespace(protocol.game)
        require(
            protocol.game in gymnasium.registry,
            f"the environment {protocol.game} is not registered: "
            f"name its module, as in `game=my_module:{protocol.game}`.",
        )
        spec = gymnasium.spec(protocol.game)
        # The protocol has the time limit, so -1 disables Gymnasium's.
        env = functools.partial(gymnasium.make, spec, -1, disable_env_checker=True)
        constructor: Any = spec.entry_point
    else:
        constructor = env
    if protocol.env_kwargs:
        constructor = load_env_creator(constructor) if isinstance(constructor, str) else constructor
        check_env_kwargs(constructor, protocol.env_kwargs, protocol.game)
    return GymSimulatorFactory(protocol, env)


def make_simulator(protocol: Protocol, env: EnvFactory | None = None) -> Simulator:
    """Return a simulator of `protocol`.

    Args:
        protocol: The environment and its settings.
        env: Creates a Gymnasium environment that has no id, from `protocol.env_kwargs`.
    """
    return make_simulator_factory(protocol, env)()
