"""Settings that are derived from a file's origin, and those that the caller must provide."""

import json
import zipfile

import numpy as np
import pytest
import torch
from model_files import rewrite_zip
from stable_baselines3 import DQN
from torch import nn

from q_agents import load_agent
from rl_simulator import InputError, Protocol, make_simulator

ROAD_RUNNER_RUN = "sb3-zoo/RoadRunnerNoFrameskip-v4_1"


def test_the_zoo_road_runner_agent_scores_near_its_published_40396(data):
    agent = load_agent(data / ROAD_RUNNER_RUN)
    simulator = agent.reference_simulator
    simulator.reset(0)
    with agent.inference_mode("cpu") as q_function:
        while not simulator.done_reason:
            simulator.step(int(q_function(simulator.obs[None]).argmax()))
    assert simulator.score > 30_000


def test_legacy_screen_follows_the_training_date_and_the_gym_version(data, tmp_path):
    original = (data / ROAD_RUNNER_RUN / "RoadRunnerNoFrameskip-v4.zip").read_bytes()

    def set_start_time(name, content):
        return (
            json.dumps(json.loads(content) | {"start_time": 1.65e9}) if name == "data" else content
        )

    recent, path = rewrite_zip(original, set_start_time), tmp_path / "model.zip"
    for content, gym_version, expected in [
        (original, "0.21.0", True),  # Trained in 2021, and saved again under a newer Gym.
        (recent, "0.19.0", True),
        (recent, "0.21.0", False),
    ]:
        path.write_bytes(content)
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("system_info.txt", f"Gym: {gym_version}\n")
        assert load_agent(path, "RoadRunner").protocol.legacy_screen == expected
    path.write_bytes(original)
    assert not load_agent(path, "RoadRunner", legacy_screen=False).protocol.legacy_screen
    with pytest.raises(InputError, match="whose BankHeist has a different screen"):
        load_agent(path, "BankHeist")


def test_legacy_screen_moves_the_image_down_by_14_rows():
    current = make_simulator(Protocol.for_game("RoadRunner", crop_top=10))
    legacy = make_simulator(Protocol.for_game("RoadRunner", crop_top=24, legacy_screen=True))
    assert np.array_equal(current.reset(3), legacy.reset(3))
    with pytest.raises(InputError, match="available for RoadRunner"):
        make_simulator(Protocol.for_game("Pong", legacy_screen=True))


def test_unset_import_fields_are_not_serialized():
    assert not {"legacy_screen", "reward_limit"} & Protocol.for_game("Pong").model_dump().keys()


def test_the_console_seed_is_pinned():
    assert make_simulator(Protocol.for_game("Assault")).ale.getInt("system_random_seed") == 4753849


def test_a_four_frame_state_dict_requires_its_preprocessing(tmp_path):
    layers = []
    for shape in ((4, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)):
        layers += [nn.Conv2d(*shape), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(3136, 8), nn.ReLU(), nn.Linear(8, 6))
    torch.save(network.state_dict(), tmp_path / "cnn.pth")
    with pytest.raises(InputError, match=r"`protocol\.pixels="):
        load_agent(tmp_path, "Pong")
    agent = load_agent(tmp_path, "Pong", pixels="ale")
    assert agent.protocol == Protocol.for_game("Pong", stack=4, gamma=None, life_terminal=None)
    obs = agent.reference_simulator.reset(0)[None]
    expected = network(torch.from_numpy(obs) / 255).detach()
    np.testing.assert_allclose(agent.q_values(obs), expected, atol=1e-5)


def test_a_retired_id_is_replaced_by_the_requested_game(tmp_path):
    DQN("MlpPolicy", "FrozenLake-v1", buffer_size=1).save(tmp_path / "FrozenLake-v0.zip")
    (tmp_path / "FrozenLake-v0").mkdir()
    (tmp_path / "FrozenLake-v0/args.yml").write_text("env: FrozenLake-v0\n")
    assert load_agent(tmp_path, "FrozenLake-v1").protocol.game == "FrozenLake-v1"
    with pytest.raises(InputError, match=r"'FrozenLake-v0', which is retired.*`game`"):
        load_agent(tmp_path)


@pytest.mark.parametrize("name", ["args.yml", "config.yml"])
@pytest.mark.parametrize("content", [b"env: [unclosed\n", b"plain text", b"\xff\x00\x01"])
def test_a_malformed_yaml_file_is_named(tmp_path, name, content):
    DQN("MlpPolicy", "CartPole-v1", buffer_size=1).save(tmp_path / "model.zip")
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} is not a valid YAML mapping"):
        load_agent(tmp_path, "CartPole-v1")
