"""Digests of what a run depends on besides its settings: initial weights, loss and environment."""

import uuid
from collections.abc import Mapping
from typing import NamedTuple

from q_agents import Agent
from rl_simulator import EnvFactory, fingerprint_code, fingerprint_environment
from robust_training.config import TrainConfig
from robust_training.registry import Method

_UNKNOWN_PREFIX = "unknown-"


class Dependencies(NamedTuple):
    """A stored run is reused or resumed only if these and its settings are unchanged."""

    init: str | None
    """The digest of the initial weights, or None for a run from scratch."""
    code: dict[str, str | None]
    """The digests of the `loss` (None for a built-in one) and of the `environment`."""

    def describe_code_change(self, stored_code: Mapping[str, str | None]) -> str | None:
        """Return why a run with the digests `stored_code` is not reusable, or None if it is."""
        for name, digest in self.code.items():
            stored_digest = stored_code.get(name)
            if digest == stored_digest:
                continue
            if any(str(text).startswith(_UNKNOWN_PREFIX) for text in (digest, stored_digest)):
                return (
                    f"its {name} cannot be checked for changes, because it is not repeatable or "
                    "references an object that cannot be serialised, such as an open file"
                )
            return f"its {name}, or code or data that the {name} references, has changed"
        return None


def fingerprint_dependencies(
    config: TrainConfig, method: Method, init: Agent | None, env: EnvFactory | None
) -> Dependencies:
    """Compute a run's digests. Call it before training, which can mutate the loss's state.

    Code that cannot be fingerprinted gets a random digest, which no later call matches.
    """
    unknown = f"{_UNKNOWN_PREFIX}{uuid.uuid4().hex}"
    code = {
        "loss": None if method.is_built_in else fingerprint_code(method.loss) or unknown,
        "environment": fingerprint_environment(config.protocol, env) or unknown,
    }
    weights = Agent(init.network, init.protocol).fingerprint()[:16] if init else None
    return Dependencies(weights, code)
