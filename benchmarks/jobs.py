"""The benchmark jobs. Each measures qdiag and one alternative, and returns a JSON record."""

import re
import statistics
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import peers
from commands import time_command
from even_allocation import estimate_even_allocation_steps

import qdiag

Record = dict[str, Any]
Intervals = list[list[float] | None]

_AREA_DIFFERENCE = re.compile(r"AUC_worst - AUC_2 = \S+ \[(\S+), (\S+?)\]")
_TRAINING_SETTINGS: dict[str, Any] = {
    "envs": 32,
    "batch_size": 128,
    "samples_per_step": 4,
    "learning_starts": 0,
    "final_episodes": 1,
    "network": {"conv": [[16, 8, 4], [32, 4, 2], [32, 3, 1]], "hidden": [256]},
    "protocol": {"stack": 2, "rows": [0, 84], "columns": [0, 84], "max_steps": 500},
}


def compute_half_width(intervals: Intervals) -> float | None:
    """Return the mean half-width of the defined `intervals`, or None if there is none."""
    half_widths = [(upper - lower) / 2 for lower, upper in filter(None, intervals)]
    return statistics.fmean(half_widths) if half_widths else None


def benchmark_substitution(game: str, options: Namespace, directory: Path) -> Record:
    """Compare `diag substitution --precision` with an even allocation on ALE's vector env."""
    arguments = ["substitution", "--agent", "vanilla", "--game", game]
    arguments += ["--precision", str(options.precision), *options.diag_arguments]
    seconds, summary = time_command(arguments, directory / "out")
    (curves,) = summary["agents"]
    half_width = compute_half_width([curves["auc_gap_ci"]])
    assert half_width is not None
    rows = pd.read_csv(directory / "out" / "substitution.csv")
    # The peer need not match an interval that is narrower than the requested one.
    peer_steps = estimate_even_allocation_steps(rows, curves["auc_gap"])
    peer_steps *= min(1, half_width / options.precision) ** 2
    peer_rate = peers.measure_ale_vector_rollouts(
        qdiag.load_agent("vanilla", game), options.peer_seconds
    )
    return {
        "command": " ".join(arguments),
        "precision": options.precision,
        "half_width": half_width,
        "seconds": seconds,
        "steps": summary["steps"],
        "steps_per_second": summary["steps"] / seconds,
        "peer_seconds": peer_steps / peer_rate,
        "peer_steps": peer_steps,
        "peer_steps_per_second": peer_rate,
        "speedup": peer_steps / peer_rate / seconds,
        "speedup_per_step": summary["steps"] / seconds / peer_rate,
    }


def benchmark_training(
    dtype: str, double_q: bool, game: str, options: Namespace, directory: Path
) -> Record:
    """Compare vanilla training in `dtype` with Stable-Baselines3's DQN, which has no `double_q`."""
    config = qdiag.configure(
        game, steps=options.steps, precision=dtype, double_q=double_q, **_TRAINING_SETTINGS
    )
    run = qdiag.train(config, directory / "out", workers=qdiag.get_core_count())
    rate = run.agent.provenance["steps_per_second"]
    peer_rate = peers.measure_sb3_training(config, options.peer_seconds)
    return {
        "dtype": dtype,
        "target": "Double DQN" if double_q else "Max",
        "steps": config.steps,
        "steps_per_second": rate,
        "peer_steps_per_second": peer_rate,
        "speedup": rate / peer_rate,
    }


def benchmark_against_baseline(
    command: str,
    estimate_name: str,
    read_intervals: Callable[[Record], Intervals],
    game: str,
    options: Namespace,
    directory: Path,
) -> Record:
    """Time `command` here and in `options.baseline`, and compare one estimate's intervals."""
    arguments = [*command.split(), "--game", game, *options.diag_arguments]
    current = time_command(arguments, directory / "current")
    baseline = time_command(arguments, directory / "baseline", options.baseline)
    half_width = compute_half_width(read_intervals(current.summary))
    baseline_half_width = compute_half_width(read_intervals(baseline.summary))
    speedup = baseline.seconds / current.seconds
    return {
        "command": " ".join(arguments),
        "baseline": options.baseline_name,
        "estimate": estimate_name,
        "seconds": current.seconds,
        "half_width": half_width,
        "baseline_seconds": baseline.seconds,
        "baseline_half_width": baseline_half_width,
        "speedup": speedup,
        "speedup_at_equal_width": speedup * (baseline_half_width / half_width) ** 2
        if half_width and baseline_half_width
        else None,
    }


def read_agent_intervals(key: str, summary: Record) -> Intervals:
    """Return each agent's interval of the estimate `key`."""
    return [agent[f"{key}_ci"] for agent in summary["agents"]]


def read_audit_intervals(summary: Record) -> Intervals:
    """Return the area differences' intervals from the report, which every revision writes."""
    page = Path(summary["report"]).read_text(encoding="utf-8")
    return [[float(lower), float(upper)] for lower, upper in set(_AREA_DIFFERENCE.findall(page))]


BASELINE_JOBS = {
    "readme": partial(
        benchmark_against_baseline,
        "substitution --agent radial",
        "area difference",
        partial(read_agent_intervals, "auc_gap"),
    ),
    "audit": partial(
        benchmark_against_baseline,
        "audit --agent vanilla --agent radial",
        "area difference",
        read_audit_intervals,
    ),
    "values": partial(
        benchmark_against_baseline,
        "values --agent vanilla --agent radial",
        "Kendall's τ",
        partial(read_agent_intervals, "kendall_tau"),
    ),
    "compare": partial(
        benchmark_against_baseline,
        "osf compare --agent vanilla --agent radial",
        "mean hold length",
        partial(read_agent_intervals, "mean_hold_steps"),
    ),
}
JOBS: dict[str, Callable[[str, Namespace, Path], Record]] = {
    "substitution": benchmark_substitution,
    "training": partial(benchmark_training, "float32", True),
    "training-max-target": partial(benchmark_training, "float32", False),
    "training-bfloat16": partial(benchmark_training, "bfloat16", True),
    **BASELINE_JOBS,
}
