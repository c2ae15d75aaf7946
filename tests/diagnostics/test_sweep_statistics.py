"""Means across seeds, paired differences and interquartile means, against hand-computed values."""

import math

import numpy as np
import pytest
import scipy.stats

from cli.tables.common import format_blocks
from diagnostics import Estimate, Sweep
from diagnostics.sweep.aggregation import estimate_iqm
from diagnostics.sweep.summary import GameSettings, Measures, RunSummary, SweepSummary
from rl_simulator import InputError, Protocol


def make_run(variant, seed, value, game="A", **fields):
    measures = dict.fromkeys(Measures.model_fields, Estimate(value, (value - 0.125, value + 0.125)))
    control = None if variant == "vanilla" else "vanilla"
    fields = measures | {"control": control} | fields
    return RunSummary(game=game, variant=variant, training_seed=seed, **fields)


def make_sweep(runs, min_score=0, episodes=1):
    protocol = Protocol.for_game("CartPole-v1")
    names = list(dict.fromkeys(run.game for run in runs))
    games = [GameSettings(game=n, eps=0.1, min_score=min_score, protocol=protocol) for n in names]
    settings = SweepSummary(
        game=names[0] if len(names) == 1 else None,
        episodes=episodes, seed=0, games=games, variants=[], agents=[], runs=[],
    )  # fmt: skip
    return Sweep.from_runs(settings, runs)


def test_a_difference_is_paired_by_training_seed():
    controls = [make_run("vanilla", seed, 0.25 * seed, collapsed=seed == 3) for seed in range(4)]
    shifted = [make_run("shifted", seed, 0.25 * seed + 0.125) for seed in (3, 2, 1, 0)]
    agent, control = make_sweep(shifted + controls).estimates.agents
    assert (agent.pairs, agent.bias_change) == (3, (0.125, (0.125, 0.125)))
    assert agent.bias.value == 0.5 and agent.bias.ci[0] < 0.25
    assert control.bias_change.value is None


def test_invalid_runs_are_reported_and_not_averaged():
    runs = [
        make_run("a", 0, 0.25, verdict="ordered"),
        make_run("a", 1, 0.75, verdict="inverted"),
        make_run("a", 2, 1, verdict="inverted", collapsed=True, reason="it scores 0"),
        RunSummary(game="A", variant="a", training_seed=3, control="vanilla", diverged=True),
    ]
    sweep = make_sweep(runs)
    (agent,) = sweep.estimates.agents
    assert (agent.runs, agent.collapses, agent.divergences, agent.inverted) == (4, 1, 1, 1)
    assert agent.bias.value == 0.5 and agent.bias_change.value is None
    assert "| a | 2/4 |" in sweep.to_markdown() and len(sweep.rows) == 4
    collapsed, diverged = format_blocks(sweep)[-2:]
    assert "seed 2, collapsed" in collapsed and "it scores 0" in collapsed
    assert "seed 3, diverged" in diverged


def test_a_run_keeps_its_own_interval_only_in_a_sweep_of_one_seed():
    runs = [make_run(name, 0, 1.0) for name in "ab"]
    assert make_sweep(runs).estimates.agents[0].bias.ci == (0.875, 1.125)
    assert make_sweep([*runs, make_run("b", 1, 1.0)]).estimates.agents[0].bias.ci is None


def test_merging_replaces_equal_runs_and_refuses_other_settings():
    runs = [make_run(name, seed, seed / 4) for seed in range(2) for name in ("vanilla", "a")]
    stored = make_sweep([make_run("a", 1, 0.9), runs[1]])
    merged = stored.merge_runs(make_sweep([runs[3], runs[2], runs[0]]), ["vanilla", "a"])
    assert merged.summary == make_sweep(runs).summary
    with pytest.raises(InputError, match="episodes was 1, now 2"):
        stored.merge_runs(make_sweep(runs, episodes=2), [])


def test_scores_are_normalized_by_each_seeds_control_before_pooling_games(tmp_path):
    # Relative to the minimum score of -10, the variant keeps these fractions of the control's.
    fractions = {"A": (0, 0.5, 0.5, 0.75), "B": (0.25, 0.75, 1, 9)}
    runs = [
        make_run(name, seed, 0.5, game, clean_score=Estimate(scale * (1 + seed) * factor - 10))
        for game, scale in (("A", 4), ("B", 1000))
        for seed, fraction in enumerate(fractions[game])
        for name, factor in (("vanilla", 1), ("a", fraction))
    ]
    sweep = make_sweep(runs, min_score=-10)
    control, variant = sweep.estimates.variants
    assert (control.clean_score.value, variant.clean_score.value) == (1, 0.625)
    assert (variant.statistic, variant.bias.value) == ("iqm", None)
    assert "| IQM | a | 8/8 | 0.62 [" in sweep.to_markdown()
    assert Sweep.load(sweep.save(tmp_path)[0]).summary == sweep.summary


def test_the_iqm_interval_is_stratified():
    assert estimate_iqm([[1, 1, 1], [5, 5, 5]]) == (3, (3, 3))
    assert estimate_iqm([[1, 2], [3]]) == (2, None)
    assert estimate_iqm([[1, 2], [math.nan]]).value is None


@pytest.mark.parametrize(("game_count", "seed_count"), [(2, 5), (3, 3)])
def test_the_iqm_interval_covers_the_true_value(game_count, seed_count):
    rng = np.random.default_rng(0)
    means, deviations = np.linspace(0, 2, game_count), np.linspace(1, 0.3, game_count)
    population = rng.normal(means, deviations, (100_000, game_count))
    expected = scipy.stats.trim_mean(population.ravel(), 0.25)
    samples = population[: 300 * seed_count].reshape(300, seed_count, game_count)
    intervals = [estimate_iqm(sample.T).ci for sample in samples]
    assert np.mean([low <= expected <= high for low, high in intervals]) >= 0.93
