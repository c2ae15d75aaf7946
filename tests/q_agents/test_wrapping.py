import gymnasium
import numpy as np
import pytest
import torch
from toys import Ring

from diagnostics import evaluate
from q_agents import to_agent_list, wrap_agent
from rl_simulator import InputError, Protocol


def test_modules_and_functions_are_the_same_agent(local_runner):
    torch.manual_seed(0)
    mlp = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    with_dropout = torch.nn.Sequential(mlp, torch.nn.Dropout(0.9))
    forms = [
        mlp,
        with_dropout,
        lambda x: mlp(x),
        lambda x: mlp(torch.from_numpy(x)).detach().numpy(),
    ]
    agents = [wrap_agent(form, "CartPole-v1") for form in forms]
    rows = evaluate(agents, episodes=3, runner=local_runner).rows
    assert rows.groupby("seed")["trace"].nunique().tolist() == [1, 1, 1]
    assert [agent.differentiable for agent in agents] == [True, True, True, False]
    assert with_dropout.training and agents[0].require_q_network("bounds")


def test_a_factory_keeps_the_minimum_score_only_for_an_unmodified_environment():
    def get_protocol(make_env):
        return wrap_agent(lambda x: x[:, :1] * np.ones(3), make_env).protocol

    assert (
        get_protocol(lambda: gymnasium.make("MountainCar-v0", max_episode_steps=50)).min_score
        == -50
    )
    assert (
        get_protocol(
            lambda: gymnasium.wrappers.TransformReward(gymnasium.make("MountainCar-v0"), abs)
        ).min_score
        is None
    )
    assert get_protocol(Ring).game == "custom-Ring"


def test_an_atari_module_gets_raw_pixels():
    agent = wrap_agent(
        lambda x: x.max((1, 2, 3))[:, None] * np.ones(6), Protocol.for_game("Pong", stack=4)
    )
    assert agent.q_values(agent.reference_simulator.reset(9)[None]).max() > 200


@pytest.mark.parametrize(
    ("q", "game", "cause"),
    [
        (lambda x: x, "CartPole-v1", r"shape \(3, 4\) for 3 observations, not \(3, 2\)"),
        (torch.nn.Linear(9, 2), "CartPole-v1", "failed on a batch of shape"),
        (lambda x: x, "Pong", "cannot be inferred"),
        (lambda x: x, Ring(), "not an instance"),
    ],
)
def test_invalid_arguments_raise_an_input_error(q, game, cause):
    with pytest.raises(InputError, match=cause):
        wrap_agent(q, game)


def test_repeated_names_are_numbered():
    agents = [
        wrap_agent(lambda x: x[:, :2], "CartPole-v1", name=name) for name in ("a", "a#2", "a", "a")
    ]
    assert [agent.name for agent in to_agent_list(agents)] == ["a", "a#2", "a#3", "a#4"]
