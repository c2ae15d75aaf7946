"""What each study measures. The studies that train agents are the files in `sweeps/`."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from diagnostics import (
    Evaluation,
    Result,
    Values,
    check_values,
    evaluate,
    solve_linear_mdps,
    substitution_curves,
)
from diagnostics.sweep.config import HELD_OUT_SEED
from diagnostics.sweep.planning import use_held_out_starts
from osf.comparison import compare
from osf.explanation import explain
from osf.simplification import simplify
from q_agents import Agent, load_agent
from rl_simulator import Runner

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EPISODES = 30
SWEEP_DIRECTORY = Path(__file__).parent / "sweeps"
_METHODS = ("vanilla", "sa-dqn", "radial", "orp", "rank-distill")
_MOUNTAIN_CAR = "MountainCar-v0"
_PAPER_GAMES = ("BankHeist", "RoadRunner", "Freeway")
"""The games of the counterfactuality paper."""
_ROBUST_GAMES = (*_PAPER_GAMES, "Pong", _MOUNTAIN_CAR)
_ATARI_VALUE_SETTINGS: dict[str, Any] = {"episodes": 8, "repeats": 1}
_OSF_TABLE_GAMES = ("Pong", "MsPacman", "SpaceInvaders", "Assault", "Seaquest", "Breakout")
_HALF_RANGE_OMEGA = (0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
_MOUNTAIN_CAR_QUERIES = (  # The OSF paper's Figure 4: position, velocity and δ.
    (-0.15, 0.0, 0.1),
    (0.0, 0.001, 0.43),
    (-0.13, -0.027, 0.5),
    (-0.35, 0.008, 0.5),
    (-0.5, 0.013, 0.5),
    (-0.52, 0.013, 0.5),
)
StudyResults = Iterator[tuple[str, Result]]
"""Results, each with its subdirectory of the game's output directory."""


class Study(NamedTuple):
    """A study's games, and the function that measures one of them."""

    games: tuple[str, ...]
    measure: Callable[[str, Runner], StudyResults] | None = None
    """None for a study that runs the sweep file `SWEEP_DIRECTORY/<study>/<game>.toml`."""
    plot: Callable[[Sequence[Result]], "Figure | None"] | None = None
    """Draws the study's `overview` figure from the main results of its stored games."""


def load_study_agents(game: str, methods: Sequence[str] = _METHODS) -> list[Agent]:
    """Return the bundled agents, with initial states that took no part in their selection."""
    return [use_held_out_starts(load_agent(method, game)) for method in methods]


def _get_common_settings(runner: Runner) -> dict[str, Any]:
    return {"episodes": EPISODES, "seed": HELD_OUT_SEED, "runner": runner}


def _measure_counterfactuality(game: str, runner: Runner) -> StudyResults:
    agents, common = load_study_agents(game), _get_common_settings(runner)
    yield "", evaluate(agents, attacks="pgd", certify=True, **common)
    value_settings = {} if game == _MOUNTAIN_CAR else _ATARI_VALUE_SETTINGS
    yield "", check_values(agents, **(common | value_settings))
    if game not in _PAPER_GAMES:
        yield "", substitution_curves([agents[0], agents[-1]], seed=HELD_OUT_SEED, runner=runner)
        return
    yield "", substitution_curves(agents, **common)
    yield "half-range", substitution_curves(agents, omega=_HALF_RANGE_OMEGA, **common)
    yield "twins-merged", substitution_curves(agents[:-1], distinct=True, **common)


def _plot_counterfactuality(results: Sequence[Result]) -> "Figure | None":
    from osf.plots.concordance import plot_concordance

    evaluations = [result.estimates for result in results if isinstance(result, Evaluation)]
    values = {r.estimates.game: r.estimates for r in results if isinstance(r, Values)}
    # A result of version 0.1.0 has no rank concordance, and so no pairs.
    games = [(e, values[e.game]) for e in evaluations if e.game in values and values[e.game].pairs]
    return plot_concordance(games) if games else None


def _measure_osf(game: str, runner: Runner) -> StudyResults:
    (agent,) = load_study_agents(game, ["vanilla"])
    if game == _MOUNTAIN_CAR:
        for number, (*state, delta) in enumerate(_MOUNTAIN_CAR_QUERIES, 1):
            yield f"query-{number}", explain(agent, state=state, delta=delta, runner=runner)
        return
    if game in ("Pong", "Breakout"):
        yield "", explain(agent, auto=2, counterfactuals=100_000, seed=HELD_OUT_SEED, runner=runner)
    yield "", simplify(agent, **_get_common_settings(runner))


def _measure_osf_invariance(game: str, runner: Runner) -> StudyResults:
    yield "", compare(load_study_agents(game), queries=120, **_get_common_settings(runner))


def _measure_linear_mdps(game: str, runner: Runner) -> StudyResults:
    yield "", solve_linear_mdps()


STUDIES = {
    "counterfactuality": Study(_ROBUST_GAMES, _measure_counterfactuality, _plot_counterfactuality),
    "seeds": Study(("BankHeist",)),
    "rank-distill": Study((_MOUNTAIN_CAR,)),
    "exploration": Study((_MOUNTAIN_CAR,)),
    "trade-off": Study((_MOUNTAIN_CAR, "BankHeist")),
    "osf": Study((_MOUNTAIN_CAR, *_OSF_TABLE_GAMES), _measure_osf),
    "osf-invariance": Study(_ROBUST_GAMES, _measure_osf_invariance),
    "linear-mdp": Study((), _measure_linear_mdps),
}
