import numpy as np
import pytest

from diagnostics import evaluate, list_agents
from q_agents import load_agent, load_bundled_agents
from q_agents.catalog import get_bundled_path, load_held_out_scores
from rl_simulator import find_differences
from robust_training import TrainConfig, configure

AGENTS = load_bundled_agents()


def get_id(path):
    return f"{path.parent.name}-{path.stem}"


for_each_agent = pytest.mark.parametrize("path", AGENTS, ids=get_id)
BASELINE_SCORES = {  # A uniformly random policy's, from atari_data.py in DeepMind's dqn_zoo.
    "Assault": 222.4,
    "BankHeist": 14.2,
    "Breakout": 1.7,
    "MsPacman": 307.3,
    "Pong": -20.7,
    "RoadRunner": 11.5,
    "Seaquest": 68.4,
    "SpaceInvaders": 148.0,
    "Freeway": 22.0,  # A stronger baseline: always pressing UP scores about 21.
    "MountainCar-v0": -200.0,  # A random policy does not reach the goal within the time limit.
}


@for_each_agent
def test_an_agent_reproduces_its_recorded_score(path, local_runner):
    agent = AGENTS[path]
    assert len(agent.provenance["scores"]) == 30 and not agent.provenance["collapsed"]
    # Another CPU's float kernels can flip a near-tie, and with it an episode.
    actual = evaluate(agent, episodes=3, runner=local_runner).summary["agents"][0]["mean_score"]
    assert actual == pytest.approx(sum(agent.provenance["scores"][:3]) / 3, rel=0.15)


def test_every_held_out_interval_lies_above_the_baseline():
    for entry in list_agents():
        assert entry["held_out_score_ci"][0] > BASELINE_SCORES[entry["game"]], entry["path"]
        assert entry["held_out_sticky"] == (0 if entry["game"] == "MountainCar-v0" else 0.25)


@pytest.mark.parametrize("game", ["MountainCar-v0", "Breakout"])
def test_held_out_scores_are_reproducible(game, local_runner):
    agent = load_agent("vanilla", game)
    record = load_held_out_scores(get_bundled_path("vanilla", game))
    agent = agent.with_protocol(sticky=record.sticky)
    result = evaluate(agent, episodes=3, seed=record.first_seed, runner=local_runner)
    # The median tolerates one episode that another CPU's float kernels change.
    assert np.median(np.abs(result.rows["score"] - record.scores[:3])) == 0


def test_other_weights_have_no_held_out_scores(tmp_path):
    (tmp_path / "vanilla.safetensors").write_bytes(b"retrained")
    assert load_held_out_scores(tmp_path / "vanilla.safetensors") is None


@for_each_agent
def test_the_stored_settings_match_the_current_recipe(path):
    agent = AGENTS[path]
    base_config = configure(agent.protocol.game)
    finetune_config = configure(method=agent.name, init=agent)
    assert (base_config.protocol, base_config.network) == (
        agent.protocol,
        agent.network.architecture,
    )
    for config, provenance in (
        (base_config, AGENTS[path.with_stem("vanilla")].provenance["init"]),
        (finetune_config, agent.provenance),
    ):
        settings = {
            key: value for key, value in provenance["settings"].items() if key in dict(config)
        }
        stored_config = TrainConfig(protocol=config.protocol, network=config.network, **settings)
        ignored_keys = {"seed", "half", "final_episodes", "candidates"}
        unused_keys = {"bound_value"} if config.method == "vanilla" else set()
        assert set(find_differences(stored_config, config)) <= ignored_keys | unused_keys


@pytest.mark.parametrize(
    "path", [path for path in AGENTS if path.stem == "rank-distill"], ids=get_id
)
def test_rank_distill_is_distilled_from_the_bundled_vanilla(path):
    assert AGENTS[path].provenance["init_sha256"] == AGENTS[path.with_stem("vanilla")].sha256


@pytest.mark.parametrize(
    "path", [path for path in AGENTS if path.stem != "rank-distill"], ids=get_id
)
def test_the_vanilla_control_differs_only_in_the_robust_loss(path):
    agent, control = AGENTS[path].provenance, AGENTS[path.with_stem("vanilla")].provenance
    differing_keys = {
        key for key, value in agent["settings"].items() if control["settings"][key] != value
    }
    robust_loss_keys = set("method solver kappa hinge temperature pgd_steps robust_batch".split())
    assert agent["init"] == control["init"]
    assert differing_keys <= robust_loss_keys | {"ramp_start", "ramp_end"}


@pytest.mark.parametrize("method", [path.stem for path in AGENTS if path.parent.name == "Freeway"])
def test_no_freeway_agent_only_presses_up(method):
    agent = load_agent(method, "Freeway")
    sim = agent.reference_simulator
    sim.reset(0)
    with agent.inference_mode("cpu") as q_function:
        for _ in range(300):
            sim.step(int(q_function(sim.obs[None]).argmax()))
    assert sim.history.count(sim.action_names.index("UP")) < 0.95 * 300


def test_the_listing_and_the_size_budget(diag):
    entries = diag("agents", "--json").json["agents"]
    assert [entry["path"] for entry in entries] == list(map(str, AGENTS))
    assert {entry["game"] for entry in list_agents("bank_heist")} == {"BankHeist"}
    (line,) = [line for line in diag("agents").out.splitlines() if line.startswith("Assault")]
    assert line.split()[-1] == "0"  # The seed that `train --recipe` takes by default.
    assert max(path.stat().st_size for path in AGENTS) < 30e6 / 25


def test_repeated_scores_do_not_narrow_the_listed_interval():
    """MsPacman repeats four trajectories, whose Student's t interval is 1,830 wide."""
    (entry,) = list_agents("MsPacman")
    assert entry["score_ci"][1] - entry["score_ci"][0] > 1200
