"""The plan of a sweep: every run with its validated settings, before any training."""

import importlib
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import cloudpickle

from diagnostics.returns import get_return_horizon
from diagnostics.substitution.api import resolve_omega
from diagnostics.sweep.config import (
    MeasureConfig,
    SweepConfig,
    add_error_context,
    load_sweep_config,
)
from diagnostics.sweep.grid import find_axes
from diagnostics.sweep.summary import GameSettings
from diagnostics.sweep.variants import BASE_DIRECTORY, Variant, resolve_variants
from q_agents import Agent, get_canonical_name, load_agent
from rl_simulator import (
    find_differences,
    parse_number,
    require,
    require_same_protocol,
    resolve_game,
)
from robust_training import configure
from robust_training.plan import plan_run
from robust_training.run_directory import RunDirectory

HELD_OUT_NOOP_MAX = 90
"""With `HELD_OUT_SEED`, 30 Atari episodes start after 61 to 90 no-ops. Training uses 1 to 30."""


class PlannedRun(NamedTuple):
    """One variant with one training seed, or the base of that seed."""

    variant: Variant
    training_seed: int
    directory: Path

    @property
    def is_bundled(self) -> bool:
        """Whether a bundled agent replaces this run."""
        return self.variant.is_bundled and self.training_seed == 0

    @property
    def is_finished(self) -> bool:
        """Whether the run needs no more training."""
        return self.is_bundled or RunDirectory(self.directory).is_finished


@dataclass(frozen=True)
class GamePlan:
    """The runs of one game."""

    settings: GameSettings
    variants: list[Variant]
    seeds: list[int]
    base: Variant | None
    """The base that each seed trains, or None if the user's agents are the bases."""
    initial_agents: dict[int, Agent]
    """For each seed, the user's agent, or else an untrained one that stands in for its base."""
    runs_directory: Path

    @property
    def runs(self) -> list[PlannedRun]:
        """The runs of the variants and controls, by seed."""
        return [self._plan_run(variant, seed) for seed in self.seeds for variant in self.variants]

    @property
    def base_runs(self) -> list[PlannedRun]:
        """The bases that at least one run is fine-tuned from."""
        runs = [run for run in self.runs if not (run.variant.is_scratch or run.variant.teacher)]
        seeds = {run.training_seed for run in runs if not run.is_bundled}
        return [self._plan_run(self.base, seed) for seed in sorted(seeds)] if self.base else []

    def select_runs(self, names: Collection[str], seeds: Collection[int]) -> Self:
        """Return the plan of the variants `names`, with their controls, for `seeds`."""
        selected = [variant for variant in self.variants if variant.name in names]
        names = {name for v in selected for name in (v.name, v.control, v.teacher) if name}
        return replace(
            self,
            variants=[variant for variant in self.variants if variant.name in names],
            seeds=[seed for seed in self.seeds if seed in seeds],
        )

    def _plan_run(self, variant: Variant, seed: int) -> PlannedRun:
        """Seed 0 has the directories of `diag train --recipe`."""
        game = self.settings.game
        directory = self.runs_directory / (f"{game}-seed{seed}" if seed else game)
        return PlannedRun(variant, seed, directory / variant.directory_name)


@dataclass(frozen=True)
class SweepPlan:
    """A validated sweep."""

    config: SweepConfig
    games: list[GamePlan]
    runs_directory: Path


def plan_sweep(source: str | Path | Mapping[str, Any], runs: str | Path) -> SweepPlan:
    """Validate a sweep and resolve its runs. Nothing is trained or written.

    Args:
        source: A sweep file, or a dictionary with the same keys. Modules and relative paths are
            looked up in the file's directory, or for a dictionary in the working directory.
        runs: The directory of the training runs and the episode cache.

    Raises:
        InputError: A key, value, module or agent is invalid, or there are too many runs.
    """
    config, runs = load_sweep_config(source), Path(runs).expanduser()
    directory = Path.cwd() if isinstance(source, Mapping) else Path(source).expanduser().parent
    directory = directory.resolve()
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
    importlib.invalidate_caches()
    games = [_plan_game(config, game, directory, runs) for game in config.game]
    require(len({game.settings.game for game in games}) == len(games), "a game is listed twice.")
    for game in games:
        for variant in game.variants:
            _pickle_local_module_by_value(variant.config.method, directory)
    return SweepPlan(config, games, runs)


def use_held_out_starts(agent: Agent) -> Agent:
    """Return `agent` with no-op starts beyond those of training, if it is deterministic Atari."""
    protocol = agent.protocol
    if protocol.is_atari and not protocol.sticky and 0 < protocol.noop_max < HELD_OUT_NOOP_MAX:
        return agent.with_protocol(noop_max=HELD_OUT_NOOP_MAX)
    return agent


def prepare_for_measurement(agent: Agent, measure: MeasureConfig) -> Agent:
    """Return `agent` with the protocol under which a sweep measures it."""
    return use_held_out_starts(agent).with_protocol(**measure.protocol)


def _plan_game(config: SweepConfig, game: str, directory: Path, runs: Path) -> GamePlan:
    """`game` is the id as written, since an id such as Pong-ram-v4 also sets protocol fields."""
    with add_error_context("[base]"):
        if "init" in config.base:
            base = None
            agents = {seed: _load_init(config.base, game, seed, directory) for seed in config.seeds}
            require_same_protocol([agent.protocol for agent in agents.values()])
        else:
            base_config = configure(game, seed=0, **config.get_stage_settings(config.base))
            untrained_agent = plan_run(base_config, None, None, None).create_initial_agent()
            base = Variant(BASE_DIRECTORY, base_config, BASE_DIRECTORY)
            agents = dict.fromkeys(config.seeds, untrained_agent)
    agent = agents[config.seeds[0]]
    variants = resolve_variants(config, game, agent, base.config.steps if base else None)
    for variant in variants:
        with add_error_context(f"variant {variant.name}"):
            plan_run(variant.config, None if variant.is_scratch else agent, variant.loss, None)

    with add_error_context("[measure]"):
        protocols = {
            variant.name: prepare_for_measurement(
                replace(agent, protocol=variant.config.protocol), config.measure
            ).protocol
            for variant in variants
        }
        protocol = protocols[variants[0].name]
        get_return_horizon(protocol)
        resolve_omega(config.measure.omega or [1])
        min_score = config.measure.min_score
        min_score = protocol.min_score if min_score is None else min_score
        require(min_score is not None, f"set min_score, the minimum score of {protocol.game}.")
    settings = GameSettings(
        game=protocol.game,
        eps=config.measure.eps or _get_training_eps(config, agent),
        min_score=min_score,
        init=config.base.get("init"),
        protocol=protocol,
        protocol_changes={
            name: {key: value for key, (_, value) in find_differences(protocol, other).items()}
            for name, other in protocols.items()
            if other != protocol
        }
        or None,
    )
    return GamePlan(settings, variants, list(config.seeds), base, agents, runs)


def _get_training_eps(config: SweepConfig, base: Agent) -> float:
    """Return the ε of `[finetune]` if it has one value, and otherwise the recipe's."""
    finetune_config = configure(init=base)
    if "eps" in config.finetune and ("eps",) not in find_axes(config.finetune):
        return finetune_config.replace(eps=config.finetune["eps"]).eps
    return finetune_config.eps


def _load_init(base: Mapping[str, Any], game: str, seed: int, directory: Path) -> Agent:
    is_named = isinstance(base["init"], str | Path) and str(base["init"]).strip()
    require(is_named, f"init must be a path or an agent's name, got {base['init']!r}.")
    source = str(base["init"]).replace("{game}", resolve_game(game)).replace("{seed}", str(seed))
    if not get_canonical_name(source) and "://" not in source:
        source = str(directory / Path(source).expanduser())
    options: dict[str, Any] = {"model": base.get("model")}
    if "input_scale" in base:
        options["input_scale"] = parse_number(str(base["input_scale"]))
    return load_agent(source, game, **options, **base.get("protocol", {}))


def _pickle_local_module_by_value(method: str, directory: Path) -> None:
    """Send a loss's module to workers with the loss, as a Ray node does not have the file."""
    module = sys.modules.get(method.partition(":")[0]) if ":" in method else None
    path = Path(getattr(module, "__file__", None) or "").resolve()
    if module and path.is_file() and path.parent in (directory, Path.cwd().resolve()):
        cloudpickle.register_pickle_by_value(module)
