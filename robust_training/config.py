"""The settings of one training run. A duration is in agent steps, or a fraction of the run."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, model_validator

from q_agents import Architecture
from rl_simulator import FrozenModel, Protocol

UnitInterval = Annotated[float, Field(ge=0, le=1)]
MAX_EVALUATION_EPISODES = 100_000
RADIUS_SETTINGS = ("eps", "ramp_start", "ramp_end")
LOSS_SETTINGS = (
    *RADIUS_SETTINGS,
    *"solver bound_value kappa hinge temperature pgd_steps robust_batch".split(),
)
"""The fields that affect a run only through its loss."""


class TrainConfig(FrozenModel):
    """The settings of a run. `configure` builds one from a game's recipe."""

    protocol: Protocol
    """The environment, its preprocessing and the definition of the return."""
    network: Architecture
    """The layers of the Q-network."""
    method: str = "vanilla"
    """The name of a registered method, or a loss as `module:function`."""
    stage: Literal["scratch", "finetune"] | None = Field(default=None, exclude=True)
    """The recipe table that `configure` applied, which `train` checks against its `init`."""
    steps: int = Field(gt=0)
    """The number of agent steps, summed over all environments."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """The seed of the initial weights, the episodes, exploration and replay sampling."""

    envs: int = Field(default=32, ge=1, le=4096)
    """The number of environments that are stepped in parallel."""
    batch_size: int = Field(default=128, ge=1, le=65_536)
    """The number of transitions per update."""
    samples_per_step: float = Field(default=4.0, gt=0)
    """The replay ratio: the number of transitions sampled per agent step."""
    learning_starts: int = Field(default=20_000, ge=0)
    """The number of steps before the first update, limited to a quarter of the run."""
    target_period: int = Field(default=8000, ge=1)
    """The number of steps between updates of the target network."""
    n_step: int = Field(default=3, ge=1, le=100)
    """The number of rewards in a TD target."""
    double_q: bool = True
    """Whether the online network selects the next action of a TD target (Double DQN)."""
    replay_size: int = Field(default=384_000, ge=1)
    """The capacity of the replay buffer, in transitions."""
    priority_exponent: UnitInterval = 0.5
    """The exponent α of prioritised replay, where 0 samples uniformly."""
    importance_start: UnitInterval = 0.4
    """The initial exponent β of the importance weights, which rises linearly to 1."""

    learning_rate: float = Field(default=4e-4, gt=0)
    """Adam's peak learning rate."""
    warmup_updates: int = Field(default=0, ge=0)
    """The number of updates over which the learning rate rises linearly to its peak."""
    decay_start: UnitInterval = 0.7
    """The fraction of the run after which the learning rate decays linearly."""
    decay_to: UnitInterval = 0.1
    """The final learning rate, as a fraction of `learning_rate`."""
    adam_eps: float = Field(default=1e-5, gt=0)
    """The constant in the denominator of Adam's update."""
    max_grad_norm: float | None = Field(default=10.0, gt=0)
    """The L2 norm to which the gradient is clipped, or None for no clipping."""
    l1_decay: float = Field(default=0.0, ge=0)
    """The decoupled L1 weight decay of the hidden layers, which tightens their interval bounds."""
    centring: bool = False
    """Whether the optimiser steps as if each layer's input had zero mean."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The hidden layers' dtype, where `auto` is bfloat16 for a CNN on hardware that supports it."""

    explore_start: UnitInterval = 1.0
    """The initial probability of starting a random action."""
    explore_end: UnitInterval = 0.01
    """The probability of starting a random action after its linear decay."""
    explore_share: UnitInterval = 0.1
    """The fraction of the run over which the exploration rate decays to `explore_end`."""
    explore_delay: UnitInterval = 0.0
    """The fraction of the run before that decay starts."""
    explore_final: UnitInterval | None = None
    """The rate at the last step, reached linearly from `explore_end`, or None for no change."""
    greedy_share: UnitInterval = 0.0
    """The fraction of the environments that never take a random action."""
    max_hold: int = Field(default=32, ge=1)
    """The maximum number of steps for which a random action is repeated."""
    idle_limit: int | None = Field(default=None, ge=1)
    """The no-reward timeout of training episodes, in place of the protocol's `stall_steps`."""

    eps: UnitInterval = 1 / 255
    """The final perturbation radius ε, as a fraction of each input feature's range."""
    ramp_start: UnitInterval = 0.25
    """The fraction of the run at which ε starts to rise from 0."""
    ramp_end: UnitInterval = 0.85
    """The fraction of the run at which ε reaches `eps`."""
    solver: Literal["ibp", "crown-ibp", "pgd"] = "ibp"
    """The bound or attack with which the loss estimates the worst case within ε."""
    bound_value: bool = False
    """Whether the IBP bounds of `sa-dqn` and `radial` include the dueling value stream."""
    kappa: float = Field(default=0.0, ge=0)
    """The weight κ of the margin term, or in `radial` and `orp` of the clean loss."""
    hinge: float = Field(default=1.0, ge=0)
    """The largest rewarded margin: in Q-values for `sa-dqn`, in action gaps for `rank-distill`."""
    temperature: float = Field(default=1.0, gt=0)
    """The temperature λ of the softmax over the batch in `orp`."""
    pgd_steps: int = Field(default=5, ge=1)
    """The number of gradient steps of the `pgd` solver."""
    robust_batch: int | None = Field(default=None, ge=1)
    """The number of transitions on which the regulariser is computed, or None for all."""
    loss_kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """The keyword arguments that the loss receives after the batch."""

    candidates: int = Field(default=1, ge=1)
    """The number of final checkpoints among which the agent is selected by greedy score."""
    candidate_spacing: UnitInterval = 0.02
    """The fraction of the run between two of these checkpoints."""
    candidate_episodes: int | None = Field(default=None, ge=1, le=MAX_EVALUATION_EPISODES)
    """The number of episodes per checkpoint, or None for `final_episodes`."""
    candidate_attack: bool = False
    """Whether a checkpoint's score is the mean of its clean score and its score under PGD at ε."""
    final_episodes: int = Field(default=10, ge=1, le=MAX_EVALUATION_EPISODES)
    """The number of greedy episodes that score the selected agent."""
    half: bool = False
    """Whether the agent's file stores its weights in float16."""

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with `changes`. Unset fields still take a method's defaults."""
        fields = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**(fields | changes))

    def __hash__(self) -> int:
        return hash((self.protocol, self.network, self.method, self.steps, self.seed))

    @property
    def replay_capacity(self) -> int:
        """The number of replay slots to allocate. A step uses one, and a reset another."""
        return min(self.replay_size, 2 * self.steps)

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        self.protocol.validate_return_settings()
        if self.ramp_start > self.ramp_end:
            raise ValueError(
                f"'ramp_start' ({self.ramp_start}) must not exceed 'ramp_end' ({self.ramp_end})."
            )
        first_fraction = 1 - (self.candidates - 1) * self.candidate_spacing
        min_fraction = 0 if self.method == "vanilla" else self.ramp_end
        if self.candidates > 1 and first_fraction < min_fraction - 1e-9:
            raise ValueError(
                "the first of the 'candidates' lies before 'ramp_end': lower 'candidates' or "
                "'candidate_spacing'."
            )
        return self
