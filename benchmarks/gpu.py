"""Time training, PGD evaluation and substitution on one device, beside Stable-Baselines3.

All jobs use the Nature network on four stacked frames. docs/speed.md describes them. To check the
script without a GPU: python benchmarks/gpu.py --device cpu --tiny
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import peers
import torch
from run import describe_hardware
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

import qdiag
from robust_training.plan import plan_run
from robust_training.trainer import open_trainer

GAME = "BankHeist"
NATURE_NETWORK = {"conv": [[32, 8, 4], [64, 4, 2], [64, 3, 1]], "hidden": [512], "dueling": False}
Record = dict[str, Any]


class Size(NamedTuple):
    """The scale of the jobs."""

    seconds: float
    """The duration of each timing of training and of the peer."""
    env_count: int
    peer_env_count: int
    """Stable-Baselines3 steps its environments in turn, so more would only lengthen start-up."""
    batch_sizes: tuple[int, ...]
    episodes_per_core: int
    episode_steps: int


FULL_SIZE = Size(4, 256, 16, (128, 1024), 16, 100)
TINY_SIZE = Size(0.05, 2, 1, (16,), 1, 2)


def build_config(method: str, batch_size: int, env_count: int) -> qdiag.TrainConfig:
    """Return the settings of a run at 8 samples per step, with ε at its final value throughout."""
    robust = {"ramp_start": 0, "ramp_end": 0, "robust_batch": None} if method != "vanilla" else {}
    return qdiag.configure(
        qdiag.Protocol.for_game(GAME, stack=4),
        method,
        network=NATURE_NETWORK,
        envs=env_count,
        batch_size=batch_size,
        samples_per_step=8,
        learning_starts=0,
        replay_size=200_000,
        **robust,
    )


def measure_training(config: qdiag.TrainConfig, seconds: float, device: str) -> float:
    """Return the trainer's steps/s on all cores, after its first updates."""
    plan = plan_run(config, None, None, None)
    with open_trainer(plan, device, qdiag.get_core_count()) as trainer:
        while trainer.updates < 3:
            trainer.run_iteration()
        trainer.raise_if_diverged()  # Waits for the device.
        start_time, start_step = time.perf_counter(), trainer.steps
        while time.perf_counter() - start_time < seconds:
            trainer.run_iteration()
        trainer.raise_if_diverged()
        return (trainer.steps - start_step) / (time.perf_counter() - start_time)


def measure_diagnostic(run_diagnostic: Callable[[int], qdiag.Result], step_limit: int) -> float:
    """Return the steps/s of `run_diagnostic(step_limit)`, after a run that starts the workers."""
    run_diagnostic(1)
    start_time = time.perf_counter()
    step_count = run_diagnostic(step_limit).summary["steps"]
    return step_count / (time.perf_counter() - start_time)


def measure_sb3_rollouts(size: Size, device: str) -> float:
    """Return the steps/s of Stable-Baselines3's greedy `predict` loop."""
    envs = VecFrameStack(make_atari_env(f"{GAME}NoFrameskip-v4", size.peer_env_count, seed=0), 4)
    model = DQN("CnnPolicy", envs, buffer_size=1, device=device)
    observations: Any = envs.reset()

    def run_steps() -> int:
        nonlocal observations
        observations = envs.step(model.predict(observations, deterministic=True)[0])[0]
        return size.peer_env_count

    return peers.measure_step_rate(run_steps, size.seconds)


def run_jobs(size: Size, device: str) -> Iterator[Record]:
    """Yield each job's steps/s, and the peer's where it has a counterpart."""
    for batch_size in size.batch_sizes:
        peer_config = build_config("vanilla", batch_size, size.peer_env_count)
        peer_rate = peers.measure_sb3_training(peer_config, size.seconds, device)
        for method in ("vanilla", "radial"):
            config = build_config(method, batch_size, size.env_count)
            yield {
                "job": f"{method} training, batch {batch_size}",
                "steps_per_second": measure_training(config, size.seconds, device),
                "peer_steps_per_second": peer_rate if method == "vanilla" else None,
            }

    agent = plan_run(build_config("vanilla", 1, 1), None, None, None).create_initial_agent()
    options: dict[str, Any] = {
        "episodes": size.episodes_per_core * qdiag.get_core_count(),
        "runner": qdiag.Runner(device=device),
    }

    def limit_steps(step_limit: int) -> qdiag.Agent:
        """With sticky actions, no episode repeats another, so each is computed."""
        return agent.with_protocol(max_steps=step_limit, sticky=0.25)

    def evaluate(step_limit: int) -> qdiag.Result:
        return qdiag.evaluate(limit_steps(step_limit), attacks="pgd", **options)

    def substitute(step_limit: int) -> qdiag.Result:
        return qdiag.substitution_curves(limit_steps(step_limit), omega=[0.5], **options)

    yield {
        "job": "clean and PGD evaluation",
        "steps_per_second": measure_diagnostic(evaluate, size.episode_steps),
        "peer_steps_per_second": None,
    }
    yield {
        "job": "substitution",
        "steps_per_second": measure_diagnostic(substitute, size.episode_steps),
        "peer_steps_per_second": measure_sb3_rollouts(size, device),
    }


def main() -> None:
    """Print one JSON line per job, as it finishes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N or cpu")
    parser.add_argument("--tiny", action="store_true", help="too small to time; checks the script")
    parser.add_argument("--out", type=Path, help="also store the results in this JSON file")
    options = parser.parse_args()
    try:
        device = qdiag.check_device(options.device)
    except qdiag.InputError as error:
        parser.error(str(error))
    hardware = describe_hardware()
    if device != "cpu":
        hardware = f"{torch.cuda.get_device_name(device)}; {hardware}"
    document: Record = {"method": "python benchmarks/gpu.py; see docs/speed.md."}
    document |= {"hardware": hardware, "torch": torch.__version__, "rows": []}
    print(f"{hardware}; torch {torch.__version__}", flush=True)
    for record in run_jobs(TINY_SIZE if options.tiny else FULL_SIZE, device):
        print(json.dumps(record), flush=True)
        document["rows"].append(record)
        if options.out:
            qdiag.write_text(options.out, json.dumps(document, indent=2) + "\n")


if __name__ == "__main__":
    main()
