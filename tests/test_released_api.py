"""Programs that follow the manual of release 7e018e0 keep working."""

import json
import pkgutil
import shlex
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from command_lines import parse_command_line
from matplotlib.figure import Figure

from diagnostics import evaluate, substitution_curves
from osf import explain
from q_agents import load_agent, wrap_agent
from rl_simulator import InputError, Protocol, Runner, make_simulator
from robust_training import Batch, TrainConfig, configure, train

FUNCTIONS = """
    cli.report.write_report diagnostics.check_values diagnostics.evaluate diagnostics.list_agents
    diagnostics.solve_linear_mdps diagnostics.substitution_curves osf.audit osf.compare osf.explain
    osf.redraw osf.reproduce osf.simplify robust_training.configure robust_training.train
    robust_training.train_many
"""
TRAINING_SETTINGS = """
    method steps envs batch_size samples_per_step learning_starts target_period n_step
    replay_size priority_exponent importance_start learning_rate adam_eps max_grad_norm
    warmup_updates decay_start decay_to l1_decay centring explore_start explore_end explore_share
    max_hold idle_limit eps ramp_start ramp_end solver bound_value kappa hinge temperature pgd_steps
    robust_batch precision candidates candidate_spacing candidate_episodes final_episodes half
    network protocol
"""
NETWORK_SETTINGS = "conv hidden dueling background contrast"
PROTOCOL_FIELDS = """
    actions frame_skip pixels crop_top transpose rows columns stack stack_fill noop_max sticky
    fire_on_reset restart_on_life max_steps stall_steps gamma clip_rewards life_terminal
"""
SHARED_OPTIONS = (
    "--agent radial --game BankHeist --seed 1 --protocol sticky=0.25 --gamma 0.99 --workers 1 "
    "--ray local --device cpu --out results --json"
)
COMMAND_LINES = [
    "agents --json",
    f"audit {SHARED_OPTIONS} --agent vanilla --thorough",
    f"evaluate {SHARED_OPTIONS} --attack pgd,pgd-strong --eps 0.005,0.01 --episodes 4",
    "evaluate --agent hf://sb3/dqn-MountainCar-v0 --attack noise --certify --bounds crown-ibp",
    f"substitution {SHARED_OPTIONS} --ranks all --omega 0.1,0.2,0.5 --episodes 200",
    "substitution --agent dqn_cartpole.zip --tau 0.02 --min-score 0 --distinct",
    f"values {SHARED_OPTIONS} --states 40 --episodes 10 --repeats 3 --noise 0.01 --eps 1/255",
    f"osf explain {SHARED_OPTIONS} --step 200 --counterfactuals --pool 1000 --repeats 2",
    "osf explain --agent vanilla --state=-0.15,0 --delta 0.1,0.5 --horizon 50",
    "osf explain --agent vanilla --auto 3",
    f"osf simplify {SHARED_OPTIONS} --delta 0.02,0.05",
    f"osf compare {SHARED_OPTIONS} --agent vanilla --queries 60 --delta 0.05 --eps 1/255",
    "linear-mdp --eps 0.1 --kappa 0.1",
    "reproduce osf-invariance --game MountainCar-v0 --redraw",
    "reproduce seeds --training-seed 1 --agent radial --runs runs --out results --ray local",
    "train --game BankHeist --method radial --init vanilla --eps 2/255 --steps 50000 --seed 1",
    "train --recipe --game BankHeist --method my_module:loss --workers 1 --device cpu",
    "train --config RUN/run.json --out RUN",
]
AGENT_KEYS = {
    "evaluate --certify --episodes 2": "scores mean_score certified_rate clean_score tests",
    "substitution --omega 1 --episodes 2": "verdict sentence",
    "values --states 4 --episodes 2": (
        "bias action_gap true_action_gap kendall_tau tied_states regrets worst_beats_second "
        "twin_rate noise_share best_changes second_changes worst_changes"
    ),
    "osf explain --step 5": "hold_steps true_loss true_loss_next",
    "osf compare --agent vanilla --queries 4 --horizon 5": (
        "mean_hold_steps zero_share true_loss sweep hold_steps_at_equal_loss gap_loss_correlation "
        "perturbed_hold_shift perturbed_action_changed"
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_function_exists(name):
    assert callable(pkgutil.resolve_name(name))


def test_settings_exist():
    assert set(TRAINING_SETTINGS.split()) <= set(TrainConfig.model_fields)
    assert set(NETWORK_SETTINGS.split()) <= set(configure("Pong").network.model_dump())
    assert set(PROTOCOL_FIELDS.split()) <= set(Protocol.model_fields)


@pytest.mark.parametrize("command_line", COMMAND_LINES)
def test_command_line_parses(command_line):
    assert parse_command_line(shlex.split(command_line)).params


@pytest.mark.parametrize(("command", "keys"), AGENT_KEYS.items(), ids=list(AGENT_KEYS))
def test_json_keys_exist(diag, command, keys):
    options = ("--agent", "radial", "--game", "MountainCar-v0", "--workers", 1, "--json")
    summary = diag(*command.split(), *options).json
    assert summary["format"] == 1 and set(keys.split()) <= set(summary["agents"][0])


def test_curves_example(tmp_path, local_runner):
    agent = load_agent("radial", "MountainCar-v0")
    result = substitution_curves(agent, omega=[0.1, 0.3, 1], episodes=2, runner=local_runner)
    assert len(result.curves) == 2 * 4 and isinstance(result.plot(), Figure)
    assert isinstance(result.table, pd.DataFrame) and isinstance(result.rows, pd.DataFrame)
    result.save(folder=tmp_path)
    assert json.loads((tmp_path / "substitution.json").read_text("utf-8")) == result.summary
    assert (tmp_path / "substitution.csv").exists() and (tmp_path / "substitution.png").exists()


def test_wrapped_function_example(tmp_path):
    def compute_q_values(observations):
        tilt = observations[:, 2] + observations[:, 3]
        return np.stack([-tilt, tilt], axis=1)

    agent = wrap_agent(
        compute_q_values, lambda: gymnasium.make("CartPole-v1"), name="heuristic", gamma=0.99
    )
    runner = Runner(workers=1, device="cpu", ray=None, progress=None, out=tmp_path)
    assert evaluate(agent, episodes=4, runner=runner).summary["agents"][0]["mean_score"] > 100


def test_explanation_example(local_runner):
    agent = load_agent("vanilla", "MountainCar-v0")
    result = explain(agent, state=(-0.15, 0), delta=[0.1, 0.5], runner=local_runner)
    table = result.table[["delta", "action_name", "hold_steps", "true_loss"]]
    assert table.delta.tolist() == [0.1, 0.5] and table.hold_steps.is_monotonic_increasing


def test_user_loss_example(tmp_path):
    def bound_width_loss(batch: Batch):
        lower, upper = batch.relaxation().outputs(batch.function.advantage)
        return batch.td_loss() + 0.01 * (upper - lower).mean()

    base = load_agent("vanilla", "MountainCar-v0")
    config = configure(init=base, steps=200, eps=0.01)
    run = train(config, str(tmp_path / "run"), init=base, loss=bound_width_loss)
    assert Path(run.path).name == "agent.safetensors" and run.agent.provenance["score"] >= -200


def test_simulator_example():
    simulator = make_simulator(
        Protocol.for_game("Pong", sticky=0.25, stack=4, pixels="grey-resize")
    )
    simulator.reset(seed=0)
    snapshot = simulator.snapshot()
    simulator.step(2)
    expected = simulator.obs
    simulator.restore(snapshot)
    simulator.step(2)
    assert (simulator.obs == expected).all()


def test_bad_input_is_a_value_error():
    with pytest.raises(InputError) as raised:
        load_agent("radial", "NoSuchGame")
    assert isinstance(raised.value, ValueError)
