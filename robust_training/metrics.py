"""The rows of the learning curve, and their copy as TensorBoard events."""

import copy
import re
import statistics
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch

from q_agents import Agent, Box, Relaxation, use_ieee_float32
from rl_simulator import InputError, require
from robust_training.trainer import Trainer

MetricsCallback = Callable[[Agent], Mapping[str, float | None]]
"""Maps a CPU copy of the current agent to named values. None marks an undefined value."""
CurveRow = dict[str, Any]


class MetricsOptions(NamedTuple):
    """What a run records besides the standard columns of its learning curve."""

    tensorboard: bool = False
    callback: MetricsCallback | None = None


def get_recent_score(trainer: Trainer) -> float | None:
    """Return the mean score of the latest training episodes, or None before the first ends."""
    return statistics.fmean(trainer.scores) if trainer.scores else None


def build_curve_row(trainer: Trainer, seconds: float, options: MetricsOptions) -> CurveRow:
    """Return the current row of curve.csv, after `seconds` of training. It changes no state."""
    score, means = get_recent_score(trainer), trainer.learner.running_means.read_means()
    row = {
        "step": trainer.steps,
        "episodes": trainer.episodes,
        "score": None if score is None else round(score, 2),
        "mean_q": round(means.pop("mean_q"), 4),
        "loss": round(means.pop("loss"), 6),
        "eps": round(trainer.eps, 7),
        "exploration": round(trainer.exploration, 4),
        "seconds": round(seconds, 4),
        **{name: round(mean, 6) for name, mean in means.items()},
    }
    if options.tensorboard:
        row["certified_fraction"] = round(compute_certified_fraction(trainer), 4)
    if options.callback:
        network = copy.deepcopy(trainer.agent.network).cpu().requires_grad_(False)
        for name, value in options.callback(replace(trainer.agent, network=network)).items():
            require(name not in row, f"metrics returned '{name}', which is a built-in column.")
            row[name] = None if value is None else float(value)
    return row


@torch.no_grad()
def compute_certified_fraction(trainer: Trainer) -> float:
    """Return the fraction of a replay batch whose greedy action IBP certifies at the final ε."""
    network, size = trainer.learner.network, trainer.config.batch_size
    quantiles = (torch.arange(size, dtype=torch.float64, device=network.low.device) + 0.5) / size
    slots = trainer.replay.sample(quantiles, 0.0).indices
    with use_ieee_float32():
        x, function = network.prepare(trainer.replay.get_observations(slots)), network.function()
        box = Box.between(*network.get_perturbation_bounds(x, trainer.config.eps))
        margins = Relaxation.of(function, box).margins(function(x).argmax(1), "ibp")
    return (margins.amin(1) > 0).float().mean().item()


def import_summary_writer() -> Any:
    """Return TensorBoard's writer class. Raise `InputError` if the package is missing."""
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise InputError(
            "`tensorboard` needs the tensorboard package: pip install 'qdiag[tensorboard]'."
        ) from None
    return SummaryWriter


class TensorBoardLog:
    """Writes curve rows as scalars to an event file in `directory`.

    The file replaces the run's earlier ones and starts with `earlier_rows`. So after a resume each
    step occurs once, also if the previous process logged steps that it did not save.
    """

    def __init__(self, directory: Path, earlier_rows: list[CurveRow]) -> None:
        for path in directory.glob("events.out.tfevents.*.qdiag"):
            path.unlink()
        self._writer = import_summary_writer()(str(directory), filename_suffix=".qdiag")
        for row in earlier_rows:
            self.write_row(row)

    def write_row(self, row: CurveRow) -> None:
        """Log each defined value of `row` at its step. A loss term's tag is `loss/<name>`."""
        for name, value in row.items():
            if name != "step" and value is not None:
                tag = "loss/total" if name == "loss" else re.sub("^loss_", "loss/", name)
                self._writer.add_scalar(tag, value, row["step"])
        self._writer.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()
