"""Simulating the staged allocation of substitution episodes on known score distributions.

Run this file to rewrite results/measurements/allocation.json.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from diagnostics.substitution.allocation import MAX_POINT_EPISODES, allocate_episodes
from diagnostics.substitution.welch import CurveLayout, PointSample

RATES = [0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1]
SECOND, WORST = ("agent", 2), ("agent", "worst")
LAYOUT = CurveLayout(RATES, {SECOND: range(9), WORST: [0, *range(9, 17)]}, min_score=0)
SEVERITIES = np.array([*RATES, *(2.5 * np.array(RATES[1:]))])[:, None]
"""The strength of each point's substitutions in the synthetic populations."""
RESULTS_DIRECTORY = Path(__file__).parents[1] / "results"


def load_population(game, agent):
    """Return the recorded scores and episode lengths of each point."""
    rows = pd.read_csv(
        RESULTS_DIRECTORY / "counterfactuality" / game / "substitution.csv", dtype={"rank": str}
    )
    points = rows[rows["agent"] == agent].groupby(["rank", "omega"])
    keys = [("clean", 0), *((rank, rate) for rank in ("2", "worst") for rate in RATES[1:])]
    return [[points.get_group(key)[name].to_numpy() for key in keys] for name in ("score", "steps")]


def make_population(name):
    """Return the scores and lengths of a recorded `game/agent`, or of a synthetic distribution."""
    if "/" in name:
        return load_population(*name.split("/"))
    rng, shape = np.random.default_rng(0), (len(SEVERITIES), 4000)
    scores = {
        "lognormal": np.exp(-4 * SEVERITIES) * rng.lognormal(0, 0.75, shape),
        "binary": 1.0 * (rng.random(shape) < 0.95 * np.exp(-5 * SEVERITIES)),
        "saturated": np.minimum(500, 10 + 10 * rng.exponential(1, shape) / (1e-4 + SEVERITIES**4)),
        "rare failures": np.exp(-3 * SEVERITIES)
        * rng.normal(100, 3, shape)
        * (rng.random(shape) > 0.07),
    }[name]
    return scores, np.full(shape, 100)


def simulate_allocation(population, precision, rng, budget=10**7):
    """Run the allocation on independent draws from each point's population."""
    scores, steps = population
    draws = [rng.integers(len(values), size=MAX_POINT_EPISODES) for values in scores]

    def collect_samples(counts):
        return [
            PointSample(scores[p][draws[p][:n]], steps[p][draws[p][:n]], np.arange(n))
            for p, n in enumerate(counts)
        ]

    return allocate_episodes(LAYOUT, collect_samples, precision, budget)


def measure_allocation(name, precision, trial_count):
    """Return the intervals' coverage and the mean cost, over seeded trials on population `name`."""
    scores, steps = population = make_population(name)
    means = np.array([values.mean() for values in scores])
    drops = {curve: 1 - means[list(i)] / means[0] for curve, i in LAYOUT.point_indices.items()}
    second, worst = (np.trapezoid(drops[curve], RATES) for curve in (SECOND, WORST))
    even_step_count = sum(lengths.mean() for lengths in steps)
    rng, trials = np.random.default_rng(0), []
    for trial in range(trial_count):
        estimator, stop_reason, half_width = simulate_allocation(population, precision, rng)
        assert stop_reason == "precision" and half_width <= precision
        curve, index = (SECOND, WORST)[trial % 2], 1 + trial // 2 % 8
        step_count = sum(sample.steps.sum() for sample in estimator.samples)
        trials.append(
            {
                "auc_2": estimator.estimate_auc(SECOND).sign(second) == 0,
                "auc_worst": estimator.estimate_auc(WORST).sign(worst) == 0,
                "auc_gap": estimator.estimate_difference(WORST, SECOND).sign(worst - second) == 0,
                "drop": estimator.estimate_drop(curve, index).sign(drops[curve][index]) == 0,
                "cost": step_count / even_step_count,
            }
        )
    return pd.DataFrame(trials).mean().to_dict()


if __name__ == "__main__":
    recorded = ["BankHeist/radial", "BankHeist/orp", "Freeway/radial", "RoadRunner/vanilla"]
    precisions = dict.fromkeys([*recorded, "saturated", "rare failures"], 0.02)
    precisions |= dict.fromkeys(["lognormal", "binary"], 0.05)
    rows = [
        {"scores": name, "precision": precision, **measure_allocation(name, precision, 500)}
        for name, precision in precisions.items()
    ]
    document = {"method": "python tests/allocation_simulation.py: 500 trials per row", "rows": rows}
    path = RESULTS_DIRECTORY / "measurements" / "allocation.json"
    path.write_text(json.dumps(document, indent=2) + "\n")
