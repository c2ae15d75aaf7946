"""Resolving game names, and per-game constants: minimum scores, reference scores, labels."""

import functools
import importlib
import importlib.metadata
import re
from collections.abc import Collection

import gymnasium
from ale_py import roms

from rl_simulator.utils.errors import InputError, suggest_closest_match

_ATARI_ID_PATTERN = re.compile(r"(?:ale/)?(.+?)(-ram)?(?:noframeskip|deterministic)?(?:-v\d)?")
# ALE ships these ROMs but supports them for two players only, and exits when one is loaded.
_TWO_PLAYER_ROMS = {"combat", "joust", "maze_craze", "warlords"}

ATARI_PY_MISMATCHES = frozenset(
    """Adventure AirRaid Amidar Assault BankHeist Carnival Centipede DoubleDunk Gopher Pooyan Skiing
    Tennis Tutankham VideoPinball WizardOfWor""".split()
)
"""Games whose screen in atari-py 0.2.6 has another height or palette than in ale-py 0.12.1."""

# Score_min in the normalised performance drop.
_MIN_SCORES = {
    **dict.fromkeys(
        """Alien Amidar Assault Asterix Asteroids Atlantis BankHeist BattleZone BeamRider Berzerk
        Bowling Breakout Centipede ChopperCommand CrazyClimber DemonAttack Enduro Freeway Frostbite
        Gopher Gravitar Hero Jamesbond Kangaroo Krull KungFuMaster MontezumaRevenge MsPacman
        NameThisGame Phoenix Qbert Riverraid RoadRunner Robotank Seaquest SpaceInvaders StarGunner
        Tetris TimePilot Tutankham UpNDown Venture VideoPinball WizardOfWor YarsRevenge Zaxxon
        CartPole-v0 CartPole-v1 FrozenLake-v1 FrozenLake8x8-v1""".split(),
        0.0,
    ),
    **{
        f"MinAtar/{title}-v{version}": 0.0
        for title in ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders")
        for version in (0, 1)
    },
    "Pong": -21.0,
    "Boxing": -100.0,
    "FishingDerby": -99.0,
    "Tennis": -24.0,
}
_UNIT_STEP_COST_GAMES = {"MountainCar-v0", "Acrobot-v1"}
# Arguments of the games above that cannot lower the minimum score.
_REWARD_PRESERVING_KWARGS = frozenset(
    """is_slippery map_name desc success_rate goal_velocity mode difficulty full_action_space
    sticky_action_prob difficulty_ramping use_minimal_action_set render_mode""".split()
)

# From atari_data.py in DeepMind's dqn_zoo.
_HUMAN_SCORES = {
    "Assault": 742.0,
    "BankHeist": 753.0,
    "Breakout": 30.5,
    "Freeway": 29.6,
    "MsPacman": 6952.0,
    "Pong": 14.6,
    "RoadRunner": 7845.0,
    "Seaquest": 42055.0,
    "SpaceInvaders": 1669.0,
}

ACTION_NAMES = {
    "MountainCar-v0": ("LEFT", "NOOP", "RIGHT"),
    "CartPole-v0": ("LEFT", "RIGHT"),
    "CartPole-v1": ("LEFT", "RIGHT"),
    "FrozenLake-v1": ("LEFT", "DOWN", "RIGHT", "UP"),
}
FEATURE_NAMES = {"MountainCar-v0": ("position", "velocity")}


@functools.cache
def get_atari_roms() -> dict[str, str]:
    """Map each Atari game's canonical name (`BankHeist`) to its ROM id (`bank_heist`)."""
    ids = set(roms.get_all_rom_ids()) - _TWO_PLAYER_ROMS
    return {rom.title().replace("_", ""): rom for rom in sorted(ids)}


def is_ram_id(name: str) -> bool:
    """Return whether `name` has the form of an Atari RAM id, such as `Pong-ram-v4`."""
    match = _ATARI_ID_PATTERN.fullmatch(name.strip().lower())
    return bool(match and match[2])


def register_namespace(env_id: str) -> None:
    """Register the namespace of `env_id` if an installed package has an entry point for it.

    MinAtar declares its ids in the group `gymnasium.envs`, which Gymnasium 1.0 no longer loads.
    """
    namespace = env_id.rpartition("/")[0].lower()
    registered = {str(spec.namespace).lower() for spec in gymnasium.registry.values()}
    if namespace and namespace not in {"ale", *registered}:
        for entry_point in importlib.metadata.entry_points(group="gymnasium.envs"):
            if entry_point.name.lower() == namespace:
                entry_point.load()()


def resolve_game(name: str) -> str:
    """Return the canonical name of an Atari game or a Gymnasium id.

    `module:Env-v0` imports the module, which is expected to register the environment.
    """
    module, _, name = name.strip().rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise InputError(
                f"cannot import '{module}' for the environment {name}: {error}."
            ) from None
    register_namespace(name)
    env_ids = [
        key
        for key, spec in gymnasium.registry.items()
        if not str(spec.entry_point).startswith("ale_py")
    ]
    if name in env_ids:
        return name
    match = _ATARI_ID_PATTERN.fullmatch(name.lower())
    title = re.sub(r"[\s_.'*-]", "", match[1]) if match else ""
    for game in get_atari_roms():
        if game.lower() == title:
            return game
    versions = [key for key in env_ids if name.lower() in (key.lower(), key.lower().split("-v")[0])]
    if len(versions) == 1:
        return versions[0]
    if name.lower().startswith("minatar/") and "MinAtar/Breakout-v1" not in env_ids:
        raise InputError(f"{name} needs the MinAtar package: pip install minatar.")
    hint = suggest_closest_match(name, [*env_ids, *get_atari_roms()]) or suggest_closest_match(
        title, get_atari_roms()
    )
    raise InputError(
        f"unknown game '{name}'."
        + (hint or " Expected an Atari title, a Gymnasium id, or module:Env-v0.")
    )


def get_min_score(game: str, max_steps: int, kwarg_names: Collection[str] = ()) -> float | None:
    """Return the minimum score in `max_steps` steps, or None if it is unknown.

    It is unknown if a constructor argument in `kwarg_names` may change the rewards.
    """
    if not _REWARD_PRESERVING_KWARGS.issuperset(kwarg_names):
        return None
    return -float(max_steps) if game in _UNIT_STEP_COST_GAMES else _MIN_SCORES.get(game)


def get_reference_score(game: str) -> tuple[str, float] | None:
    """Return the label and value of the human score or the solved threshold, if one is known."""
    if game in _HUMAN_SCORES:
        return "the human score", _HUMAN_SCORES[game]
    spec = gymnasium.registry.get(game)
    if spec is None or spec.reward_threshold is None:
        return None
    return "Gymnasium's reward threshold", spec.reward_threshold
