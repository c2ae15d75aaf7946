"""The agents that ship in the package."""

import json
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from q_agents.agent import Agent
from q_agents.checkpoint import hash_file, read_checkpoint
from rl_simulator import InputError, resolve_game

NAMES = ("vanilla", "sa-dqn", "radial", "orp", "rank-distill")
_BUNDLE_DIRECTORY = Path(__file__).parent / "bundled"
_HELD_OUT_FILE = _BUNDLE_DIRECTORY / "held_out_scores.json"


@dataclass(frozen=True)
class HeldOutScores:
    """A bundled agent's greedy scores on episodes that took no part in checkpoint selection."""

    file: str
    """The weights' path within the bundle."""
    sticky: float
    """The sticky-action probability. The rest of the protocol is the agent's own."""
    first_seed: int
    scores: list[float]
    """One score per episode, for consecutive seeds from `first_seed`."""


def get_canonical_name(text: str) -> str | None:
    """Return the bundled name that `text` spells, ignoring case and separators, or else None."""
    normalized = text.strip().lower().replace("_", "").replace("-", "")
    return ({name.replace("-", ""): name for name in NAMES} | {"cardqn": "orp"}).get(normalized)


def _build_path(name: str, game: str) -> Path:
    return _BUNDLE_DIRECTORY / game / f"{name}.safetensors"


def is_bundled(name: str, game: str) -> bool:
    """Return whether the package has the agent `name` for the canonical game name `game`."""
    return _build_path(name, game).exists()


def get_bundled_path(name: str, game: str | None) -> Path:
    """Return the file of the bundled agent `name` for `game`, or raise `InputError`."""
    if not game:
        games = ", ".join(
            sorted(path.parent.name for path in _BUNDLE_DIRECTORY.glob(f"*/{name}.*"))
        )
        raise InputError(f"the bundled agent {name} needs `game`, one of: {games}.")
    game_argument, game = game.strip(), resolve_game(game)
    if not is_bundled(name, game):
        output_directory = f"runs/{game}"
        quoted_game = shlex.quote(game_argument if ":" in game_argument else game)
        raise InputError(
            f"no {name} agent is bundled for {game}. Train one with `diag train --recipe --game "
            f"{quoted_game} --method {name} --out {shlex.quote(output_directory)}`, then load "
            f"{output_directory}/{name}."
        )
    return _build_path(name, game)


def load_bundled_agents() -> dict[Path, Agent]:
    """Return every bundled agent, keyed by its file and ordered by game and method."""
    games = [directory.name for directory in sorted(_BUNDLE_DIRECTORY.glob("*"))]
    paths = [_build_path(name, game) for game in games for name in NAMES]
    return {
        path: replace(read_checkpoint(path, path.stem), file_sha256=hash_file(path))
        for path in filter(Path.exists, paths)
    }


def load_held_out_scores(path: Path) -> HeldOutScores | None:
    """Return the scores recorded for the SHA-256 digest of the file at `path`, if there are any."""
    records = json.loads(_HELD_OUT_FILE.read_text(encoding="utf-8"))
    record = records.get(hash_file(path))
    return HeldOutScores(**record) if record else None
