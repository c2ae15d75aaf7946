"""Environment arguments: parsing, storage in the protocol, and their effect on simulators."""

import pickle

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rollout_helpers import make_episode_work, make_game_simulator
from toys import Ring, make_table_agent

from rl_simulator import (
    InputError,
    Protocol,
    Runner,
    make_simulator,
    parse_env_kwargs,
    require_same_protocol,
)

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(),
    lambda items: st.lists(items) | st.tuples(items, items) | st.dictionaries(st.text(), items),
    max_leaves=6,
)
LEFT, DOWN, RIGHT, UP = range(4)
FROZEN_LAKE_PATH = {0: DOWN, 4: DOWN, 8: RIGHT, 9: DOWN, 13: RIGHT, 14: RIGHT}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[(f"x={word}", False) for word in ("False", "false", "FALSE")],
        *[(f"x={word}", None) for word in ("None", "null")],
        *[(f"x={word}", "8x8") for word in ("8x8", "'8x8'", '"8x8"')],
        *[(f"x={items}", ["SF", "FG"]) for items in ('["SF","FG"]', "[SF, FG]")],
        (" x = 3 ", 3),
        ("x:-1e-3", -0.001),
        ("x=1/4", 0.25),
        ("x=(1,0,-1)", (1, 0, -1)),
        ("x={a: true}", {"a": True}),
        ("x='false'", "false"),
        ("x=data/map.txt", "data/map.txt"),
        ("x=a#b", "a#b"),
        ("x=exit(1)", "exit(1)"),
    ],
)
def test_values_parse_as_users_type_them(text, expected):
    assert repr(parse_env_kwargs([text])) == repr({"x": expected})


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (["is_slippery"], "KEY=VALUE"),
        (["x="], "KEY=VALUE"),
        (["x=0,5"], "ambiguous"),
        (["x=1,y=2"], "ambiguous"),
        (["x=1 y=2"], "ambiguous"),
        (["x=[1,"], "cannot parse"),
        (["x=1", "x=2"], "two values"),
    ],
)
def test_malformed_arguments_are_input_errors(items, message):
    with pytest.raises(InputError, match=message):
        parse_env_kwargs(items)


@given(VALUES)
def test_arguments_round_trip_through_json_and_pickle(value):
    protocol = Protocol(game="custom", env_kwargs={"value": value})
    copies = Protocol.model_validate_json(protocol.model_dump_json()), protocol.replace()
    for other in (*copies, pickle.loads(pickle.dumps(protocol))):
        assert other == protocol and hash(other) == hash(protocol)
        assert repr(other.env_kwargs["value"]) == repr(value)


def test_unset_fields_are_not_serialized():
    assert not {"env_kwargs", "obs_type"} & set(Protocol.for_game("Pong").model_dump())


def test_replace_merges_arguments_and_none_removes_them():
    default = Protocol.for_game("FrozenLake-v1")
    changed = default.replace(env_kwargs={"map_name": "8x8"})
    changed = changed.replace(env_kwargs={"is_slippery": False, "max_episode_steps": 7})
    assert (changed.env_kwargs, changed.max_steps) == ({"is_slippery": False, "map_name": "8x8"}, 7)
    assert changed.describe().startswith("FrozenLake-v1(is_slippery=False, map_name='8x8'): ")
    assert changed.replace(env_kwargs=None, max_steps=100) == default
    with pytest.raises(InputError, match="is_slippery"):
        require_same_protocol([default, changed])


@pytest.mark.parametrize(
    ("game", "kwargs", "message"),
    [
        ("FrozenLake-v1", {"is_slipery": False}, "no argument 'is_slipery'.*Did you mean is_slip"),
        ("FrozenLake-v1", {"is_slippery": "no"}, "is_slippery .* must be true or false"),
        ("FrozenLake-v1", {"map_name": "9x9"}, "map_name='9x9'.*KeyError"),
        ("FrozenLake-v1", {"desc": np.zeros(2)}, "cannot store"),
        ("CartPole-v1", {"sticky": 1}, "no argument 'sticky'"),
        ("Pong", {"is_slippery": False}, "no argument 'is_slippery'"),
        ("Pong", {"frameskip": 1}, "frame_skip=4"),
        ("Pong", {"full_action_space": "no"}, "true or false"),
        ("Pong", {"mode": 99}, r"one of \[0, 1\]"),
    ],
)
def test_invalid_arguments_are_named(game, kwargs, message):
    with pytest.raises(InputError, match=message):
        make_game_simulator(game, env_kwargs=kwargs)


def test_the_full_action_space_cannot_renumber_an_action_subset():
    with pytest.raises(InputError, match="first 4 actions"):
        Protocol.for_game("Pong", actions=4).replace(env_kwargs={"full_action_space": True})


def test_known_scores_apply_only_where_the_arguments_preserve_them():
    lake = Protocol.for_game("FrozenLake-v1")
    assert (lake.min_score, lake.reference_score[1]) == (0, 0.7)
    deterministic = lake.replace(env_kwargs={"is_slippery": False})
    assert (deterministic.min_score, deterministic.reference_score) == (0, None)
    assert lake.replace(env_kwargs={"reward_schedule": (1, -1, 0)}).min_score is None


def test_a_factory_receives_the_arguments():
    protocol = Protocol(game="custom", env_kwargs={"rewards": [[5, 6]] * 4})
    sim = make_simulator(protocol, Ring)
    sim.reset(0)
    assert (sim.n_actions, sim.step(1)) == (2, 6)


def test_a_shortest_path_policy_scores_one_on_a_deterministic_lake(tmp_path):
    q_values = np.eye(4)[[FROZEN_LAKE_PATH.get(state, UP) for state in range(16)]]
    slippery = make_table_agent(q_values, "FrozenLake-v1")
    deterministic = slippery.with_protocol(env_kwargs={"is_slippery": False})
    slippery_results, results = (
        Runner(workers=1, out=tmp_path).run(make_episode_work(agent, 20))
        for agent in (slippery, deterministic)
    )
    assert {(result["score"], result["steps"]) for result in results} == {(1, 6)}
    assert sum(result["score"] for result in slippery_results) < 5
    work = make_episode_work(deterministic, 20)
    in_workers = Runner(workers=2).map_unordered(Runner(workers=1).run, [(work,)] * 2)
    assert [worker_results for _, worker_results in in_workers] == [results] * 2


@pytest.mark.parametrize(
    "kwargs", [{}, {"mode": 3, "difficulty": 1, "full_action_space": True}], ids=["plain", "mode"]
)
def test_ram_observations_equal_gymnasiums(kwargs):
    kwargs = {"obs_type": "ram", "repeat_action_probability": 0.0, **kwargs}
    sim = make_game_simulator("Freeway", noop_max=0, env_kwargs=kwargs)
    env = gymnasium.make("ALE/Freeway-v5", **kwargs)
    assert (sim.obs_shape, sim.n_actions) == ((128,), env.action_space.n)
    assert np.array_equal(sim.reset(0), env.reset(seed=0)[0])
    for action in np.random.default_rng(0).integers(sim.n_actions, size=40).tolist():
        obs, reward, *_ = env.step(action)
        assert sim.step(action) == reward and np.array_equal(sim.obs, obs)


def test_ram_ids_and_stacks():
    for env_id in ("Pong-ram-v4", "ALE/Pong-ram-v5", "Pong-ramNoFrameskip-v4"):
        assert Protocol.for_game(env_id) == Protocol.for_game("Pong", obs_type="ram")
    with pytest.raises(InputError, match="'crop_top' is for screens"):
        Protocol.for_game("Pong-ram-v4", crop_top=3)
    sim = make_game_simulator("Pong-ram-v4", stack=2)
    first = sim.reset(0)[-1]
    sim.step(0)
    assert sim.obs.shape == sim.obs_shape == (2, 128)
    assert np.array_equal(sim.obs, [first, sim.ale.getRAM()])
