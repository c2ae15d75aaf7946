"""The trainer: schedules, and the interleaving of environment steps with updates."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from q_agents import Agent
from rl_simulator import VectorSimulator, make_simulator_factory
from robust_training import schedules
from robust_training.collector import Collector
from robust_training.config import TrainConfig
from robust_training.cores import allocate_cores, use_training_settings
from robust_training.learner import Learner, UpdateInputs
from robust_training.plan import RunPlan
from robust_training.registry import Method
from robust_training.replay import copy_to_device
from robust_training.sharding import TaskPool

_RECENT_EPISODE_COUNT = 50
_MIN_AVERAGING_RATE = 0.01


class Trainer:
    """The collector, the replay and the learner of a run. It reads and writes no files.

    `open_trainer` creates one. It trains the network of `agent` in place, on that network's device.
    """

    def __init__(
        self,
        config: TrainConfig,
        agent: Agent,
        method: Method,
        simulators: VectorSimulator,
        pool: TaskPool,
    ) -> None:
        self.config, self.agent, self._pool = config, agent, pool
        network = agent.require_q_network("training")
        self._device = network.low.device
        self._rng = np.random.default_rng(config.seed)
        self.collector = Collector(simulators, config, self._rng, self._device)
        self.replay = self.collector.replay
        self.learner = Learner(config, network, method, self.replay, pool)
        self.steps = self.episodes = 0
        self.scores: deque[float] = deque(maxlen=_RECENT_EPISODE_COUNT)
        """The raw scores of the latest episodes, with exploration."""

    @property
    def updates(self) -> int:
        """The number of updates so far."""
        return self.learner.update_count

    @property
    def progress(self) -> float:
        """The completed fraction of the run."""
        return self.steps / self.config.steps

    @property
    def eps(self) -> float:
        """The current perturbation radius."""
        config = self.config
        if config.method == "vanilla":
            return 0.0
        return config.eps * schedules.smooth_ramp(self.progress, config.ramp_start, config.ramp_end)

    @property
    def exploration(self) -> float:
        """The current probability of starting a random action."""
        config = self.config
        decay_end = config.explore_delay + config.explore_share
        if config.explore_final is not None and self.progress > decay_end:
            return schedules.interpolate_linearly(
                self.progress, decay_end, 1, config.explore_end, config.explore_final
            )
        return schedules.interpolate_linearly(
            self.progress, config.explore_delay, decay_end, config.explore_start, config.explore_end
        )

    def run_iteration(self) -> None:
        """Step every environment once, and meanwhile run the updates that are due.

        The iteration waits for the device only at its start, to read the greedy actions. So it
        raises for a non-finite loss in the previous iteration, not in its own.
        """
        config, previous_steps = self.config, self.steps
        env_count = min(config.envs, config.steps - previous_steps)
        random_actions = self.collector.draw_random_actions(env_count, self.exploration)
        self.raise_if_diverged()
        wait_for_inference = self._pool.submit(self._start_step, random_actions)
        self.steps += env_count
        learning_steps = self.steps - min(config.learning_starts, config.steps // 4)
        due_samples = learning_steps * config.samples_per_step if previous_steps else 0
        while (self.updates + 1) * config.batch_size <= due_samples:
            self.learner.update(self.draw_update_inputs(), wait_for_inference)
        wait_for_inference()
        scores = self.collector.finish_step()
        self.scores.extend(scores)
        self.episodes += len(scores)
        if self.steps // config.target_period > previous_steps // config.target_period:
            self.learner.update_target_network()

    def _start_step(self, random_actions: np.ndarray) -> None:
        obs = self.replay.get_current_observations(len(random_actions))
        self.collector.start_step(random_actions, self.learner.select_greedy_actions(obs))

    def draw_update_inputs(self) -> UpdateInputs:
        """Draw the next update's random numbers and evaluate its schedules, in one device copy."""
        config, size, update_number = self.config, self.config.batch_size, self.updates + 1
        warmup = schedules.linear_ramp(update_number, 0, config.warmup_updates)
        decay = schedules.interpolate_linearly(
            self.progress, config.decay_start, 1, 1, config.decay_to
        )
        scalars = (
            schedules.interpolate_linearly(self.progress, 0, 1, config.importance_start, 1),
            config.learning_rate * warmup * decay,
            max(_MIN_AVERAGING_RATE, 1 / update_number),
        )
        quantiles = (np.arange(size) + self._rng.random(size)) / size  # A stratified sample.
        values = copy_to_device(np.concatenate((quantiles, scalars)), self._device)
        importance_exponent, learning_rate, averaging_rate = values[size:].unbind()
        return UpdateInputs(
            values[:size], importance_exponent, learning_rate.float(), averaging_rate, self.eps
        )

    def raise_if_diverged(self) -> None:
        """Raise if any loss or gradient so far was not finite. This waits for the device."""
        self.learner.raise_if_diverged(self.steps)

    def get_state(self) -> dict[str, Any]:
        """Return nested dictionaries of arrays and JSON values, for a bit-exact resume.

        Raises:
            DivergedError: If the run has diverged, since such a state must not be saved.
        """
        self.raise_if_diverged()
        return {
            "steps": self.steps,
            "episodes": self.episodes,
            "scores": list(self.scores),
            "rng": self._rng.bit_generator.state,
            **self.learner.get_state(),
            "replay": self.replay.get_state(),
            "actors": self.collector.get_state(),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        """Restore the result of `get_state`, from any device."""
        self.steps, self.episodes = state["steps"], state["episodes"]
        self.scores.extend(state["scores"])
        self._rng.bit_generator.state = state["rng"]
        self.learner.load_state(state)
        self.replay.load_state(state["replay"])
        self.collector.load_state(state["actors"])


@contextmanager
def open_trainer(plan: RunPlan, device: str = "cpu", core_count: int = 1) -> Iterator[Trainer]:
    """Yield a trainer at step 0 of `plan`, with its emulator processes and threads running."""
    config, protocol = plan.config, plan.config.protocol
    cores = allocate_cores(core_count, config, device)
    if config.idle_limit:  # Applies to data collection only, not to evaluation.
        protocol = protocol.replace(stall_steps=config.idle_limit)
    simulator_factory = make_simulator_factory(protocol, plan.env)
    with (
        use_training_settings(),
        VectorSimulator(simulator_factory, config.envs, cores.emulator_processes) as simulators,
        TaskPool(cores.learner_threads) as pool,
    ):
        agent = plan.create_initial_agent()
        agent.network.to(device)
        yield Trainer(config, agent, plan.method, simulators, pool)
