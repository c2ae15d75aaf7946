"""Digests of environments, for the episode cache and for training runs."""

import hashlib
import os
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rl_simulator.envs.base import Simulator
from rl_simulator.envs.factory import make_simulator_factory
from rl_simulator.envs.gym import EnvFactory, GymSimulator, GymSimulatorFactory, list_env_layers
from rl_simulator.protocol import Protocol
from rl_simulator.utils.fingerprints import Fingerprinter, get_class_attributes

_STOCK_PACKAGES = {"gymnasium", "numpy", "builtins", "collections", "copyreg", "functools"}
_PROBE_EPISODES = 3
_PROBE_STEPS = 100


def fingerprint_stock_environment(sim: Simulator) -> str | None:
    """Return a digest of a newly built, unmodified ALE or Gymnasium environment; else None.

    Any other code can read files or import modules at any step, so no digest proves it unchanged.
    """
    if not isinstance(sim, GymSimulator):
        return "ale"
    if not sim.is_stock:
        return None
    layers = list_env_layers(sim.env)
    classes = [cls for layer in layers for cls in type(layer).__mro__ if _is_gymnasium_class(cls)]
    fingerprinter = Fingerprinter()
    digest = fingerprinter.compute_digest(
        ([get_class_attributes(cls) for cls in classes], [vars(layer) for layer in layers])
    )
    return digest if fingerprinter.packages <= _STOCK_PACKAGES else None


def fingerprint_environment(protocol: Protocol, env: EnvFactory | None = None) -> str | None:
    """Return a digest of the environment of `protocol`, or None if it cannot be inspected.

    The digest covers the code of the factory, the environment and its wrappers, their initial
    attributes, the files that these name, and the trajectories of a seeded random policy. It does
    not cover the fields of `protocol`.
    """
    factory = make_simulator_factory(protocol, env)
    if not isinstance(factory, GymSimulatorFactory):
        return "ale"
    first, second = _describe_environment(factory), _describe_environment(factory)
    # Timestamps, log files and the like differ between two instances, and identify neither.
    stable = {key: digest for key, digest in first.items() if second.get(key) == digest}
    return Fingerprinter().compute_digest(stable) if stable.get("code") else None


def _is_gymnasium_class(cls: type) -> bool:
    return cls.__module__.startswith("gymnasium.")


def _describe_environment(factory: GymSimulatorFactory) -> dict[str, str | None]:
    """Build one instance, and return the digest of each of its components."""
    sim, fingerprinter = factory(), Fingerprinter()
    layers = list_env_layers(sim.env)
    digests = {
        f"attribute {index} {name}": fingerprinter.compute_digest(value)
        for index, layer in enumerate(layers)
        for name, value in vars(layer).items()
        if not isinstance(value, gymnasium.Env | EnvSpec)
    }
    digests["trajectories"] = _hash_trajectories(sim)
    code: list[Any] = [factory.make_env, *map(type, layers)]
    if spec := sim.env.unwrapped.spec:
        creator = spec.entry_point
        code.append(load_env_creator(creator) if isinstance(creator, str) else creator)
    digests["code"] = fingerprinter.compute_digest(code)
    for name in sorted(filter(os.path.isfile, fingerprinter.strings)):
        if not name.endswith(".py") and os.access(name, os.R_OK):
            with Path(name).open("rb") as file:
                digests[f"file {name}"] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def _hash_trajectories(sim: Simulator) -> str:
    digest, rng = hashlib.sha256(), np.random.default_rng(0)
    for seed in range(_PROBE_EPISODES):
        digest.update(sim.reset(seed).tobytes())
        while not sim.done_reason and sim.steps < _PROBE_STEPS:
            reward = sim.step(int(rng.integers(sim.n_actions)))
            digest.update(repr((reward, sim.terminal)).encode() + sim.obs.tobytes())
    return digest.hexdigest()
