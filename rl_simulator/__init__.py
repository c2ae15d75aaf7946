"""Protocols, simulators with exact snapshots, and the rollout engine."""

from rl_simulator.env_kwargs import parse_env_kwargs
from rl_simulator.envs.base import Simulator, Snapshot
from rl_simulator.envs.factory import make_simulator, make_simulator_factory
from rl_simulator.envs.fingerprints import fingerprint_environment
from rl_simulator.envs.gym import EnvFactory
from rl_simulator.envs.vector import StepResult, VectorSimulator
from rl_simulator.games import FEATURE_NAMES, get_reference_score, resolve_game
from rl_simulator.parallel.local_worker import limit_worker_count, start_workers
from rl_simulator.protocol import Protocol, require_same_protocol
from rl_simulator.rollout.policies import (
    Episode,
    EpsilonGreedyPolicy,
    GreedyPolicy,
    Policy,
    make_policy_rng,
    select_epsilon_greedy_action,
    select_greedy_action,
    summarize_episode,
)
from rl_simulator.rollout.runner import Runner, get_core_count, make_episode_seeds
from rl_simulator.rollout.tasks import (
    BatchOperation,
    InferenceRequest,
    RolloutGenerator,
    Task,
    TaskResult,
)
from rl_simulator.utils.comparison import find_differences, format_changes
from rl_simulator.utils.errors import (
    InputError,
    RunError,
    parse_choice,
    require,
    suggest_closest_match,
)
from rl_simulator.utils.files import atomic_path, create_output_directory, write_text
from rl_simulator.utils.fingerprints import fingerprint_code
from rl_simulator.utils.frozen_model import FrozenModel
from rl_simulator.utils.imports import freeze_imports, import_object
from rl_simulator.utils.parsing import format_eps, parse_number, parse_numbers

__all__ = [
    "FEATURE_NAMES",
    "BatchOperation",
    "EnvFactory",
    "Episode",
    "EpsilonGreedyPolicy",
    "FrozenModel",
    "GreedyPolicy",
    "InferenceRequest",
    "InputError",
    "Policy",
    "Protocol",
    "RolloutGenerator",
    "RunError",
    "Runner",
    "Simulator",
    "Snapshot",
    "StepResult",
    "Task",
    "TaskResult",
    "VectorSimulator",
    "atomic_path",
    "create_output_directory",
    "find_differences",
    "fingerprint_code",
    "fingerprint_environment",
    "format_changes",
    "format_eps",
    "freeze_imports",
    "get_core_count",
    "get_reference_score",
    "import_object",
    "limit_worker_count",
    "make_episode_seeds",
    "make_policy_rng",
    "make_simulator",
    "make_simulator_factory",
    "parse_choice",
    "parse_env_kwargs",
    "parse_number",
    "parse_numbers",
    "require",
    "require_same_protocol",
    "resolve_game",
    "select_epsilon_greedy_action",
    "select_greedy_action",
    "start_workers",
    "suggest_closest_match",
    "summarize_episode",
    "write_text",
]
