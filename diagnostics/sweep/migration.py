"""Reading a sweep result of format 1, which stored its runs in the CSV file alone."""

from typing import Any

import pandas as pd

from diagnostics.statistics import Estimate
from diagnostics.sweep.aggregation import summarize_variants
from diagnostics.sweep.config import CONTROL
from diagnostics.sweep.summary import (
    GameSettings,
    GameVariantSummary,
    Measures,
    RunSummary,
    SweepSummary,
)
from rl_simulator import Protocol


def migrate_format_1(stored: dict[str, Any], rows: pd.DataFrame) -> SweepSummary:
    """Return the summary that has every stored value unchanged. Newer measures are undefined."""
    protocol = Protocol(**stored["protocol"])
    game = GameSettings(
        game=stored["game"], eps=stored["eps"], min_score=protocol.min_score, protocol=protocol
    )
    records = rows.astype(object).where(rows.notna(), None).to_dict("records")
    runs = [_migrate_run(record, game.game) for record in records]
    control_seeds = {run.training_seed for run in runs if run.variant == CONTROL and run.is_valid}
    agents = []
    for entry in stored["agents"]:
        control = _get_control(entry["agent"])
        seeds = {r.training_seed for r in runs if r.variant == entry["agent"] and r.is_valid}
        pair_count = len(seeds & control_seeds) if control else 0
        agents.append(
            GameVariantSummary(game=game.game, control=control, pairs=pair_count, **entry)
        )
    return SweepSummary(
        game=game.game,
        episodes=stored["episodes"],
        seed=stored["seed"],
        games=[game],
        variants=summarize_variants(runs, agents, [game]),
        agents=agents,
        runs=runs,
    )


def _get_control(variant: str) -> str | None:
    return None if variant == CONTROL else CONTROL


def _migrate_run(record: dict[Any, Any], game: str) -> RunSummary:
    keys = ("training_seed", "collapsed", "verdict", "path", "sha256")
    fields: dict[str, Any] = {key: record.get(key) for key in keys}
    for measure in Measures.model_fields:
        low, high = record.get(f"{measure}_low"), record.get(f"{measure}_high")
        interval = None if low is None or high is None else (low, high)
        fields[measure] = Estimate(record.get(measure), interval)
    name = record["agent"]
    return RunSummary(game=game, variant=name, control=_get_control(name), **fields)
