"""`simplify`, against a direct implementation on a plain Gymnasium environment."""

import gymnasium
import numpy as np

from osf import simplify


def replay_episode(actions):
    env = gymnasium.make("MountainCar-v0")
    obs, is_done = env.reset(seed=0)[0], False
    for action in actions:
        obs, _, terminated, truncated, _ = env.step(action)
        is_done = terminated or truncated
    return obs, is_done


def test_the_simplified_policy_equals_the_definition(sb3_mountain_car_agent, local_runner):
    def compute_q(obs):
        return sb3_mountain_car_agent.q_values(np.float32([obs]).repeat(64, 0))[0]

    def select_action(actions):
        return int(compute_q(replay_episode(actions)[0]).argmax())

    actions = []
    while not replay_episode(actions)[1]:
        policy_actions, action = list(actions), select_action(actions)
        while True:
            policy_actions.append(select_action(policy_actions))
            actions.append(action)
            policy_obs, policy_done = replay_episode(policy_actions)
            hold_obs, hold_done = replay_episode(actions)
            gap = compute_q(policy_obs).max() - compute_q(hold_obs)[action]
            if policy_done or hold_done or gap > 0.5:
                break
    result = simplify(sb3_mountain_car_agent, delta=0.5, episodes=1, runner=local_runner)
    greedy, _, simplified = result.summary["rows"]
    assert simplified["mean_score"] == -len(actions)
    assert simplified["steps_per_switch"] == len(actions) / np.count_nonzero(np.diff(actions))
    assert (greedy["policy"], greedy["delta"]) == ("greedy", None)
    assert result.plot().axes
