"""Agents from the user's own modules and functions."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from q_agents.agent import Agent
from q_agents.assembly import Layer, assemble_network
from q_agents.networks import Architecture, QFunction, QNetwork
from q_agents.output_suppression import suppress_output
from q_agents.precision import use_ieee_float32
from q_agents.spaces import StoredSpaces
from q_agents.wrapping.affine_graph import UnsupportedModuleError
from q_agents.wrapping.black_box import (
    are_close,
    build_black_box,
    collect_probe_observations,
    select_probe_observations,
)
from q_agents.wrapping.protocols import infer_protocol
from q_agents.wrapping.tracing import trace_module
from q_agents.wrapping.user_modules import copy_module, drop_empty_state, use_eval_mode
from rl_simulator import EnvFactory, InputError, Protocol, Simulator, make_simulator, require

_TRACE_TOLERANCE = 1e-4
"""The largest error of a traced network, as a fraction of max |Q|. Folding changes the rounding."""


def wrap_agent(
    q: nn.Module | Callable[[Any], Any],
    game: str | Protocol | EnvFactory,
    *,
    name: str = "agent",
    **protocol: Any,
) -> Agent:
    """Create an agent from anything that maps a batch of observations to (batch, actions) Q-values.

    `game` is a Gymnasium id, an environment factory, or a `Protocol`, which Atari
    requires. Observations are raw, in float32: pixels range from 0 to 255, and a Discrete
    observation is one-hot. A module is copied and gets tensors; a function gets NumPy arrays if
    it accepts them, and tensors if not. Keyword arguments set protocol fields, such as `gamma`.

    Every module runs in eval mode, also one that a function calls, and keeps its hooks. If the
    Q-values of one row depend on the other rows, `q` receives one observation per call. A
    nondeterministic `q` raises `InputError`. A module of affine operations and ReLU is converted
    to a `QNetwork`, which supports certificates, fine-tuning and saving.
    """
    env = None
    if isinstance(game, Protocol):
        agent_protocol = game
    elif isinstance(game, str):
        agent_protocol = Protocol.for_game(game, gamma=None)
        require(
            not agent_protocol.has_screen,
            "an Atari agent's preprocessing cannot be inferred: pass, for example, "
            f"Protocol.for_game('{agent_protocol.game}', stack=4, pixels='grey-resize').",
        )
    else:
        env, agent_protocol = game, infer_protocol(game, protocol.get("env_kwargs"))
    agent_protocol = agent_protocol.replace(**protocol)
    network = build_q_function(q, make_simulator(agent_protocol, env))
    return Agent(network, agent_protocol, name, {"method": "wrapped"}, env)


def wrap_q_function(q: Callable[[Any], Any], observations: np.ndarray) -> Agent:
    """Return an agent without an environment, which takes batches like `observations`.

    `q` is called as in `wrap_agent`, and its output determines the number of actions.
    """
    protocol, bound = Protocol(game="offline", gamma=None), np.array(np.inf)
    spaces = StoredSpaces(protocol, observations.shape[1:], 0, -bound, bound)
    q = copy_module(q) if isinstance(q, nn.Module) else q
    return Agent(build_black_box(q, spaces, select_probe_observations(observations)), protocol)


@use_ieee_float32()
@torch.inference_mode(False)
def build_q_function(q: Callable[[Any], Any], sim: Simulator) -> QFunction:
    """Convert `q` to a `QNetwork` for `sim` if it can be traced, and else to a black box."""
    batch = collect_probe_observations(sim)
    if not isinstance(q, nn.Module):
        black_box = build_black_box(q, sim, batch)
        black_box.black_box_reason = "it is a function, not a torch.nn.Module"
        return black_box
    module = copy_module(q)
    # A plain MLP avoids `torch.export`, whose import takes seconds.
    if network := _convert_plain_mlp(module, sim, batch):
        return network
    if not isinstance(module, torch.jit.ScriptModule):  # TorchScript has no hooks.
        module.register_forward_hook(drop_empty_state)
    black_box = build_black_box(module, sim, batch)
    try:
        # On unsupported code, `torch.export` warns and prints its partial graph.
        with torch.no_grad(), use_eval_mode([]), suppress_output():
            network = trace_module(copy_module(module), sim, batch[:1])
            if are_close(network(batch), black_box(batch), _TRACE_TOLERANCE):
                return network
        reason = "its trace gives different Q-values on real observations"
    except (UnsupportedModuleError, InputError) as error:
        reason = str(error).rstrip(".")
    except Exception as error:  # `torch.export` runs the user's code, which can raise anything.
        first_line = str(error).strip().partition("\n")[0]
        reason = f"torch.export raised {type(error).__name__}: {first_line:.100}"
        if "data-dependent" in first_line:
            reason = "its control flow depends on its input"
    black_box.black_box_reason = reason
    logging.getLogger("qdiag").info(
        "The module was not traced, so it cannot be fine-tuned or saved: %s.", reason
    )
    return black_box


@torch.no_grad()
def _convert_plain_mlp(module: nn.Module, sim: Simulator, batch: Tensor) -> QNetwork | None:
    """Convert a Linear-ReLU-…-Linear `nn.Sequential` that fits `sim`; return None for others."""
    if type(module) is not nn.Sequential or any(
        part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part)
        for part in module.modules()
    ):
        return None
    if list(map(type, module)) != [nn.Linear, nn.ReLU] * (len(module) // 2) + [nn.Linear]:
        return None
    layers = [Layer(part.weight, part.bias) for part in module if isinstance(part, nn.Linear)]
    sizes = [batch[0].numel(), *(len(layer.weight) for layer in layers)]
    if sizes[-1] != sim.n_actions or any(
        layer.bias is None or layer.weight.shape[1] != size
        for layer, size in zip(layers, sizes, strict=False)
    ):
        return None
    network = assemble_network(Architecture(hidden=tuple(sizes[1:-1]), dueling=False), layers, sim)
    is_equal = are_close(network(batch), module(batch.flatten(1)), _TRACE_TOLERANCE)
    return network if is_equal else None
