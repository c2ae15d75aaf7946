"""The entry points that train one agent: `train` and `train_recipe`."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from q_agents import Agent, check_device, read_checkpoint, save_agent
from q_agents.checkpoint import hash_file
from rl_simulator import EnvFactory, InputError, Runner, require
from robust_training.config import TrainConfig
from robust_training.cores import allocate_cores, get_default_core_count
from robust_training.evaluation import evaluate_final_policy, evaluate_held_out
from robust_training.loop import ProgressCallback, run_training_loop
from robust_training.memory import require_device_memory
from robust_training.metrics import MetricsCallback, MetricsOptions, import_summary_writer
from robust_training.plan import RunPlan, plan_run
from robust_training.provenance import build_provenance
from robust_training.recipe import build_finetune_config, configure, resolve_method
from robust_training.registry import Loss, as_method, import_method
from robust_training.run_directory import RunDirectory
from robust_training.trainer import open_trainer

_log = logging.getLogger("qdiag.train")


@dataclass(frozen=True)
class Run:
    """A finished run."""

    agent: Agent
    path: Path
    """The agent's file, `agent.safetensors`."""
    curve: Path
    """The learning curve's file, `curve.csv`."""


def train(
    config: TrainConfig,
    out: str | Path,
    *,
    init: Agent | None = None,
    loss: Loss | None = None,
    env: EnvFactory | None = None,
    device: str = "cpu",
    workers: int | None = 1,
    progress: ProgressCallback | None = None,
    tensorboard: bool = False,
    metrics: MetricsCallback | None = None,
) -> Run:
    """Train an agent. The same call resumes an interrupted run, and returns a finished one.

    Args:
        config: The settings, from `configure`.
        out: The run directory.
        init: The agent to fine-tune, as passed to `configure`.
        loss: Replaces the loss of `config.method`.
        env: Creates a Gymnasium environment that has no registered id.
        device: "cpu", "cuda" or "cuda:N".
        workers: The number of CPU cores, which does not change the weights. None selects the
            default of `diag train`.
        progress: Called with the completed steps, the total steps and the recent mean score.
        tensorboard: Whether to log the learning curve and the certified fraction of a batch to
            `out/tensorboard`.
        metrics: Called with a CPU copy of the agent at each row of the learning curve. The named
            values that it returns are added to the row.

    Raises:
        InputError: If the arguments are invalid, or `out` holds a run with other settings.
        DivergedError: If the loss or its gradient is not finite.
    """
    if tensorboard:
        import_summary_writer()
    plan, options = plan_run(config, init, loss, env), MetricsOptions(tensorboard, metrics)
    return execute_run(plan, out, device, workers, progress, options)


def train_recipe(
    game: str,
    method: str,
    out: str | Path,
    *,
    seed: int = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Run:
    """Train a vanilla base agent and fine-tune it, as the bundled agents were trained.

    Args:
        game: The Atari title or Gymnasium id.
        method: The method of the fine-tuning stage. `rank-distill` is a third stage, which starts
            from the fine-tuned `vanilla`.
        out: The parent of the run directories `base`, which all methods share, and `<method>`.
        seed: The base agent's seed. Fine-tuning uses `seed + 1`.
        env_kwargs: Arguments of the environment's constructor.
        options: Keyword arguments of `train`, except `init`. `loss` applies to fine-tuning only.
    """
    require("init" not in options, "train_recipe trains its own base agent, and takes no init.")
    method, loss = resolve_method(method), options.pop("loss", None)
    definition = import_method(method) if loss is None else as_method(loss)
    definition.validate_arguments({})
    protocol = {"env_kwargs": env_kwargs or {}}
    base_config = configure(game, "vanilla", seed=seed, env=options.get("env"), protocol=protocol)
    base = train(base_config, Path(out) / "base", **options).agent
    if definition.distills:
        config = build_finetune_config(base, "vanilla")
        base = train(config, Path(out) / "vanilla", init=base, **options).agent
    directory = Path(out) / method.replace(":", "-")
    return train(build_finetune_config(base, method), directory, init=base, loss=loss, **options)


def execute_run(
    plan: RunPlan,
    output_directory: str | Path,
    device: str,
    workers: int | None,
    progress: ProgressCallback | None = None,
    metrics: MetricsOptions = MetricsOptions(),  # noqa: B008  It is immutable.
) -> Run:
    """Train, resume or reuse the run of `plan` in `output_directory`. See `train`."""
    config, device = plan.config, check_device(device)
    if workers is None:
        workers = get_default_core_count(config, device)
    runner = Runner(workers, device)
    directory = RunDirectory(output_directory)
    with directory.lock_for_run(config, plan.dependencies):
        if directory.is_finished:
            _log.info("%s is already finished, and is left unchanged.", directory.path)
        else:
            agent = _train_and_evaluate(plan, directory, runner, workers, progress, metrics)
            save_agent(agent, directory.agent_path, config.half)
        directory.delete_state()
    return load_finished_run(directory, plan)


def load_finished_run(directory: RunDirectory, plan: RunPlan) -> Run:
    """Load the agent in `directory`, and log a warning if it has collapsed."""
    path = directory.agent_path
    try:
        agent = read_checkpoint(path, plan.config.method)
    except InputError as error:
        raise InputError(f"cannot load {path}: {error}") from None
    agent = replace(agent, env=plan.env, path=str(path), file_sha256=hash_file(path))
    agent.warn_if_collapsed()
    return Run(agent, path, directory.curve_path)


def _train_and_evaluate(
    plan: RunPlan,
    directory: RunDirectory,
    runner: Runner,
    core_count: int,
    progress: ProgressCallback | None,
    metrics: MetricsOptions,
) -> Agent:
    """Return the trained agent, with its final scores in its provenance."""
    config, gigabytes = plan.config, plan.replay_gigabytes
    require_device_memory(gigabytes, runner.device)
    _log.info(
        "Memory: up to %.1f GB, of which replay is %.2f GB (also on disk).",
        gigabytes + 0.6,
        gigabytes,
    )
    with open_trainer(plan, runner.device, core_count) as trainer:
        agent, curve = run_training_loop(trainer, directory, runner, gigabytes, progress, metrics)
    del trainer  # Frees the replay before the evaluation.
    thread_count = allocate_cores(core_count, config, runner.device).learner_threads
    provenance = build_provenance(plan, curve[-1]["seconds"], runner.device, thread_count)
    provenance |= agent.provenance
    provenance |= evaluate_final_policy(agent, config.final_episodes, plan.init, curve, runner)
    provenance |= evaluate_held_out(agent, config.final_episodes, runner)
    return replace(agent, provenance=provenance)
