"""The per-state rows of `check_values`, and the estimates computed from one agent's rows."""

from typing import Any

import numpy as np
import pandas as pd
import scipy

from diagnostics import statistics
from diagnostics.ranking import rank_actions
from diagnostics.statistics import Estimate
from diagnostics.values.summary import AgentValues, RankRegret
from q_agents import Agent
from rl_simulator import TaskResult

_CHANGE_COLUMNS = ("best_changes", "second_changes", "worst_changes")


def build_state_row(inspection: TaskResult, rollouts: TaskResult) -> dict[str, Any]:
    """Return one state's CSV columns, with the actions ordered by their Q-values.

    Args:
        inspection: The result of the state's `InspectStateTask`.
        rollouts: The result of its `StateReturnsTask`.
    """
    order = rank_actions(np.array(inspection["q"]))
    q_values, returns = np.array(inspection["q"])[order], np.array(rollouts["returns"])[order]
    mean_returns = returns.mean(1)
    # Smaller differences come from rounding or from the finite horizon, and count as ties.
    rounded = np.round(mean_returns, 4)
    tau = scipy.stats.kendalltau(q_values, rounded).statistic if np.ptp(q_values) > 0 else 0.0
    row = {
        "greedy_return": np.mean(rollouts["greedy_returns"]),
        "kendall_tau": round(tau, 12) if np.ptp(rounded) > 0 else None,
        "worst_beats_second": bool(rounded[-1] > rounded[1]),
        "twin": inspection["twin"],
        "spread": mean_returns.var(ddof=1),
        "noise": None,
    }
    if returns.shape[1] > 1:
        # The actions share their seeds, so only the action × seed interaction is sampling noise.
        residuals = returns - mean_returns[:, None] - returns.mean(0) + returns.mean()
        row["noise"] = np.square(residuals).sum() / np.prod(np.subtract(returns.shape, 1))
        row["noise"] /= returns.shape[1]
    changes = inspection.get("changes", [None] * len(_CHANGE_COLUMNS))
    row |= dict(zip(_CHANGE_COLUMNS, changes, strict=True))
    for index, action in enumerate(order):
        row |= {
            f"action_{index + 1}": action,
            f"q_{index + 1}": q_values[index],
            f"true_{index + 1}": mean_returns[index],
        }
    return row


def summarize_agent_values(agent: Agent, rows: pd.DataFrame, **fields: Any) -> AgentValues:
    """Return the estimates from `agent`'s `rows`, with the further `fields` of its summary.

    Rows of one `cluster` are resampled together.
    """
    clusters, action_count = rows["cluster"].to_numpy(), agent.reference_simulator.n_actions

    def estimate_mean(values: pd.Series, low: float = -np.inf, high: float = np.inf) -> Estimate:
        return statistics.estimate_mean(values.astype(float), clusters, (low, high))

    def estimate_proportion(column: str) -> Estimate:
        return statistics.estimate_proportion(rows[column].astype(float), clusters)

    noise_share = Estimate(None)
    if rows["noise"].notna().all():
        ratio = statistics.estimate_ratio(rows["noise"], rows["spread"], clusters, (0, 1))
        noise_share = ratio._replace(value=ratio.value and min(ratio.value, 1.0))
    return AgentValues.from_agent(
        agent,
        **fields,
        bias=estimate_mean(rows["q_1"] - rows["greedy_return"]),
        mean_q=estimate_mean(rows["q_1"]),
        mean_return=estimate_mean(rows["greedy_return"]),
        action_gap=estimate_mean(rows["q_1"] - rows["q_2"], low=0),
        true_action_gap=estimate_mean(rows["true_1"] - rows["true_2"]),
        kendall_tau=estimate_mean(rows["kendall_tau"], -1, 1),
        tied_states=int(rows["kendall_tau"].isna().sum()),
        second_over_worst=estimate_mean(rows["true_2"] - rows[f"true_{action_count}"]),
        worst_beats_second=estimate_proportion("worst_beats_second"),
        twin_rate=estimate_proportion("twin"),
        noise_share=noise_share,
        **{column: estimate_proportion(column) for column in _CHANGE_COLUMNS},
        regrets=[
            RankRegret(
                rank=rank,
                predicted=estimate_mean(rows["q_1"] - rows[f"q_{rank}"], low=0),
                true=estimate_mean(rows["true_1"] - rows[f"true_{rank}"]),
            )
            for rank in range(1, action_count + 1)
        ],
    )
