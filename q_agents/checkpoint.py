"""The agent file: safetensors, with the protocol, layers and provenance as JSON in its header."""

import hashlib
import json
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch

from q_agents.agent import Agent
from q_agents.networks import Architecture, QNetwork
from q_agents.wrapping.protocols import FACTORY_KEY, matches_registered_environment
from rl_simulator import InputError, Protocol, atomic_path, require

FORMAT_VERSION = 1
HEADER_KEY = "qdiag"


def save_agent(agent: Agent, path: str | Path, half: bool = False) -> Path:
    """Write `agent` to `path` atomically, and return the path.

    Args:
        agent: An agent with a `QNetwork`.
        path: The output file, conventionally with the suffix `.safetensors`.
        half: Whether to round the weights to float16, which halves the file size.

    Raises:
        InputError: The agent's Q-function is a black box.
    """
    network = agent.require_q_network("saving")
    tensors = {
        key: (value.half() if half and key.startswith("layers.") else value).cpu().contiguous()
        for key, value in network.state_dict().items()
    }
    provenance = dict(agent.provenance)
    if agent.env:
        provenance[FACTORY_KEY] = not matches_registered_environment(agent.protocol, agent.env)
    header = {
        "format": FORMAT_VERSION,
        "protocol": agent.protocol.model_dump(),
        "architecture": network.architecture.model_dump(),
        "obs_shape": network.obs_shape,
        "n_actions": network.n_actions,
        "provenance": provenance,
    }
    with atomic_path(path) as temporary_path:
        temporary_path.write_bytes(
            safetensors.torch.save(tensors, {HEADER_KEY: json.dumps(header)})
        )
    return Path(path)


def read_checkpoint(path: Path, name: str) -> Agent:
    """Read the agent that `save_agent` wrote to `path`; raise `InputError` if it is invalid."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            header_json = (file.metadata() or {}).get(HEADER_KEY, "")
            require(header_json, "it is a safetensors file, but qdiag did not write it.")
            tensors = {key: file.get_tensor(key).float() for key in file.keys()}  # noqa: SIM118
        header = json.loads(header_json)
        require(
            header["format"] == FORMAT_VERSION,
            f"it has format {header['format']}, and this qdiag reads {FORMAT_VERSION}: upgrade.",
        )
        architecture = Architecture(**header["architecture"])
        shape = tuple(header["obs_shape"])
        require(
            np.prod(shape, dtype=float) <= 2**24, f"its observation shape {shape} is too large."
        )
        with torch.device("meta"):  # Allocate nothing from the header's unvalidated sizes.
            network = QNetwork(architecture, shape, header["n_actions"], np.zeros(()), np.ones(()))
        network.load_state_dict(tensors, assign=True)
        require(
            all(value.isfinite().all() for value in network.parameters()),
            "it has weights that are not finite.",
        )
        return Agent(network, Protocol(**header["protocol"]), name, dict(header["provenance"]))
    except InputError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"the file is truncated or corrupt ({cause:.160}).") from None


def hash_file(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
