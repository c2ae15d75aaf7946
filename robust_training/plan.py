"""Validation of a run's inputs, before any file is written."""

import copy
from typing import NamedTuple

import torch

from q_agents import Agent, QNetwork
from rl_simulator import EnvFactory, Simulator, make_simulator_factory, require
from robust_training.config import TrainConfig
from robust_training.dependencies import Dependencies, fingerprint_dependencies
from robust_training.memory import require_memory
from robust_training.recipe import resolve_method
from robust_training.registry import Loss, Method, as_method, import_method


class RunPlan(NamedTuple):
    """The validated inputs of a run, from `plan_run`."""

    config: TrainConfig
    method: Method
    init: Agent | None
    env: EnvFactory | None
    dependencies: Dependencies
    replay_gigabytes: float

    def create_initial_agent(self) -> Agent:
        """Return an agent with a copy of `init`'s network, or with seeded random weights."""
        config = self.config
        if self.init:
            network = copy.deepcopy(self.init.require_q_network("fine-tuning"))
        else:
            simulator = make_simulator_factory(config.protocol, self.env)()
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(config.seed)
                network = QNetwork.for_simulator(config.network, simulator)
        return Agent(network, config.protocol, config.method, env=self.env)


def plan_run(
    config: TrainConfig, init: Agent | None, loss: Loss | None, env: EnvFactory | None
) -> RunPlan:
    """Validate and fingerprint the arguments of `train`.

    Raises:
        InputError: If they are inconsistent, or the run would exceed the memory limit.
    """
    if loss is None:
        config = config.replace(method=resolve_method(config.method))
        method = import_method(config.method)
    else:
        method = as_method(loss)
        config = config.replace(method=method.import_path)
    config = method.apply_defaults(config)
    method.validate_settings(config)
    method.validate_arguments(config.loss_kwargs)

    env = env or (init.env if init else None)
    game = config.protocol.game
    require(not (env and config.protocol.is_atari), f"env cannot replace the Atari game {game}.")
    simulator_factory = make_simulator_factory(config.protocol, env)
    dependencies = fingerprint_dependencies(config, method, init, env)
    simulator = simulator_factory()
    require(simulator.n_actions > 1, f"training needs at least 2 actions, and {game} has 1.")
    _validate_init(config, init, simulator)
    return RunPlan(config, method, init, env, dependencies, require_memory(config, simulator))


def _validate_init(config: TrainConfig, init: Agent | None, simulator: Simulator) -> None:
    """Raise unless `config` was made for a run that starts from `init`."""
    if init is None:
        require(
            config.stage != "finetune",
            "config was made by configure(init=...) for fine-tuning: pass init to train as well.",
        )
        return
    network = init.require_q_network("fine-tuning")
    require(
        config.stage != "scratch",
        "config was made for training from scratch: pass init to configure as well.",
    )
    require(
        (network.architecture, init.protocol.game) == (config.network, config.protocol.game),
        f"config has another network or game than init ({init.name}): pass the same init to "
        "configure and train.",
    )
    require(
        (network.obs_shape, network.n_actions) == (simulator.obs_shape, simulator.n_actions),
        f"[protocol] cannot change the observation shape or the actions of {init.name}.",
    )
