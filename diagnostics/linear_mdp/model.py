"""Two-state MDPs with linear Q-functions, and gradient descent on their regularised TD loss."""

from dataclasses import dataclass

import numpy as np

GAMMA = 0.9
SECOND_BEST_VALUE, WORST_VALUE = 0.11, 0.10
"""The true values of the non-greedy actions in the three-action example."""
_DESCENT_STEPS = 4000


@dataclass(frozen=True)
class LinearMdp:
    """Two states that alternate regardless of the action, with Q(s, a) = θ[a] · features[s].

    The methods' `theta` has shape (actions, features).
    """

    features: np.ndarray
    """Shape (states, features)."""
    true_q: np.ndarray
    """Shape (states, actions)."""
    directions: np.ndarray
    """Orthogonal rows: the change of the features per coordinate of the perturbation."""
    eps: float
    """The radius of the L2 ball of perturbations."""

    def compute_q_values(self, theta: np.ndarray) -> np.ndarray:
        """Return the Q-values, of shape (states, actions)."""
        return self.features @ theta.T

    def compute_regulariser(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the regulariser and its gradient with respect to `theta`.

        The regulariser sums, over the states, the largest margin within the ball of any other
        action over the optimal one.
        """
        total, gradient = 0.0, np.zeros_like(theta)
        for state, best in zip(self.features, self.true_q.argmax(1), strict=True):
            differences = theta - theta[best]
            slopes = differences @ self.directions.T
            norms = np.linalg.norm(slopes, axis=1)
            margins = differences @ state + self.eps * norms
            margins[best] = -np.inf
            other = margins.argmax()
            worst_point = state + self.eps * slopes[other] @ self.directions / (norms[other] or 1)
            total += margins[other]
            gradient[other] += worst_point
            gradient[best] -= worst_point
        return float(total), gradient

    def compute_td_errors(self, theta: np.ndarray, bootstrap: bool) -> np.ndarray:
        """Return Q minus the true values or, with `bootstrap`, minus the TD targets of `theta`."""
        q_values, targets = self.compute_q_values(theta), self.true_q
        if bootstrap:
            targets = targets + GAMMA * (q_values.max(1) - self.true_q.max(1))[::-1, None]
        return q_values - targets

    def minimize_loss(self, theta: np.ndarray, kappa: float, bootstrap: bool = False) -> np.ndarray:
        """Return the weights after semi-gradient descent on TD loss + `kappa` · regulariser."""
        for learning_rate in 0.3 * np.linspace(1, 0, _DESCENT_STEPS) ** 2:
            gradient = self.compute_td_errors(theta, bootstrap).T @ self.features
            theta = theta - learning_rate * (gradient + kappa * self.compute_regulariser(theta)[1])
        return theta


def make_two_state_mdp(eps: float) -> LinearMdp:
    """Return the two-action example. Its states lie at x = 0 and 1, with features (1 - x, x)."""
    return LinearMdp(np.eye(2), np.array([[eps / 10, 0], [0.8, 1]]), np.array([[-1.0, 1]]), eps)


def make_three_action_mdp(eps: float) -> LinearMdp:
    """Return the three-action example, whose features are its true Q-values."""
    values = np.array([[1, WORST_VALUE, SECOND_BEST_VALUE], [WORST_VALUE, 1, SECOND_BEST_VALUE]])
    return LinearMdp(values, values, np.eye(3), eps)
