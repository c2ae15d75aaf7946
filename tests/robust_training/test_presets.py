"""The paper preset, control settings and default networks."""

import gymnasium
import numpy as np
import pytest
from training_helpers import SHORT_RUN, make_config

from rl_simulator import InputError, Protocol, find_differences
from robust_training import build_control_config, build_finetune_config, configure, train


@pytest.mark.parametrize(
    ("game", "method", "solver", "expected"),
    [  # Steps, learning rate, Adam's epsilon, update period, target period, the ramp, κ.
        ("Pong", "sa-dqn", None, (6e6, 6.25e-5, 1.5e-4, 1, 2000, 1.5e6, 5.5e6, 0.005)),
        ("BankHeist", "sa-dqn", None, (6e6, 1e-5, 1.5e-4, 1, 2000, 1.5e6, 5.5e6, 0.02)),
        ("RoadRunner", "sa-dqn", "pgd", (6e6, 6.25e-5, 1.5e-4, 1, 32_000, 1.5e6, 5.5e6, 0.01)),
        ("BankHeist", "radial", None, (4.5e6, 1.25e-4, 1e-8, 4, 4000, 5e4, 4e6, 0.8)),
        ("RoadRunner", "radial", None, (4.5e6, 1.25e-4, 1.5e-4, 4, 4000, 5e4, 4e6, 0.8)),
        ("Freeway", "orp", None, (4.5e6, 1.25e-4, 1.5e-4, 1, 1000, 5e4, 4e6, 0)),
        ("BankHeist", "orp", "pgd", (6e6, 1e-5, 1.5e-4, 1, 2000, 8e4, 4.08e6, 0)),
    ],
)
def test_the_paper_preset_has_the_published_settings(game, method, solver, expected):
    config = configure(game, method, preset="paper", solver=solver)
    actual = (
        *(config.steps, config.learning_rate, config.adam_eps),
        *(config.batch_size / config.samples_per_step, config.target_period),
        *(config.ramp_start * config.steps, config.ramp_end * config.steps, config.kappa),
    )
    assert actual == pytest.approx(expected)
    derives_from_sa_dqn = method == "sa-dqn" or solver == "pgd"
    assert config.protocol.life_terminal == bool(config.priority_exponent) == derives_from_sa_dqn
    assert config.double_q == (method != "sa-dqn")
    assert (config.n_step, config.max_grad_norm, config.robust_batch) == (1, None, None)
    assert not (config.centring or config.l1_decay or config.idle_limit or config.protocol.rows)


def test_the_paper_preset_trains_separate_streams_and_fine_tunes(tmp_path):
    (tmp_path / "run.toml").write_text('preset = "paper"\n[protocol]\nmax_steps = 10')
    small = SHORT_RUN | {"steps": 40, "envs": 1, "candidates": 1, "final_episodes": 1}
    assert configure("Pong", file=tmp_path / "run.toml").network.hidden == (1024,)
    settings = small | {"network": {"hidden": [16]}, "centring": True}
    base = train(configure("Pong", file=tmp_path / "run.toml", **settings), tmp_path / "base").agent
    head = base.network.layers[-1].weight
    assert head[:-1, :8].all() and head[-1, 8:].all()
    assert not head[:-1, 8:].any() and not head[-1, :8].any()
    config = build_finetune_config(base, "radial", preset="paper")
    assert (config.network, config.candidates, config.seed) == (base.network.architecture, 6, 1)
    assert config.protocol == base.protocol.replace(life_terminal=False)


@pytest.mark.parametrize(
    ("game", "preset", "message"),
    [("Pong", "papre", "Did you mean paper"), ("CartPole-v1", "paper", "Atari screens")],
)
def test_an_inapplicable_preset_is_refused(game, preset, message):
    with pytest.raises(InputError, match=message):
        configure(game, preset=preset)


def test_a_control_differs_only_in_its_loss():
    config = configure("Pong", "radial", preset="paper", eps=0.1, loss_kwargs={"scale": 2})
    differences = find_differences(config, build_control_config(config))
    assert set(differences) == {"method", "kappa", "loss_kwargs.scale"}


def test_the_text_none_disables_a_setting(tmp_path):
    (tmp_path / "run.toml").write_text('idle_limit = "none"')
    assert configure("BankHeist", file=tmp_path / "run.toml").idle_limit is None


class ImageEnv(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, shape):
        self.observation_space = gymnasium.spaces.Box(0, 1, shape)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(self.observation_space.shape, np.float32), {}

    def step(self, action):
        return self.np_random.random(self.observation_space.shape, np.float32), 1, False, False, {}


@pytest.mark.parametrize(
    ("shape", "network", "conv_count", "channels_last"),
    [
        ((10, 10, 4), {}, 1, True),
        ((10, 10, 10), {}, 1, True),
        ((4, 10, 10), {}, 1, False),
        ((8, 8), {}, 1, False),
        ((36, 40, 3), {}, 3, True),
        ((4, 6), {}, 0, False),
        ((10, 10, 4), {"conv": []}, 0, False),
        ((4, 4, 16), {"conv": [[8, 2, 1]]}, 1, True),
    ],
)
def test_an_image_gets_convolutions(tmp_path, shape, network, conv_count, channels_last):
    options = {"env": lambda: ImageEnv(shape)}
    protocol = Protocol(game="Image", max_steps=5)
    config = make_config(protocol, steps=24, network=network, **options)
    architecture = train(config, tmp_path, **options).agent.network.architecture
    assert (len(architecture.conv), architecture.channels_last) == (conv_count, channels_last)
    assert configure(protocol, file=tmp_path / "run.json") == config


@pytest.mark.parametrize("stack", [1, 2])
def test_ram_gets_an_mlp_and_no_screen_settings(tmp_path, stack):
    protocol = {"obs_type": "ram", "stack": stack, "max_steps": 10}
    config = configure("Freeway", protocol=protocol, **SHORT_RUN | {"steps": 24, "envs": 1})
    assert not train(config, tmp_path).agent.network.architecture.conv
    assert config.protocol == Protocol.for_game("Freeway", **protocol)


def test_env_kwargs_of_a_file_and_of_keywords_are_merged(tmp_path):
    (tmp_path / "run.toml").write_text('[protocol.env_kwargs]\nmap_name = "8x8"')
    changes = {"env_kwargs": {"is_slippery": False}}
    config = configure("FrozenLake-v1", file=tmp_path / "run.toml", protocol=changes)
    assert dict(config.protocol.env_kwargs) == {"map_name": "8x8", "is_slippery": False}
