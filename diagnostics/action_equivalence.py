"""Equivalent actions: those that have the same effect in a state."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rl_simulator import Simulator, Snapshot

_ATARI_LOOKAHEAD = 4  # A joystick move can take more than one step to show on the screen.
_NOISE_SEED_COUNT = 8  # With one seed, different actions can have the same effect by chance.


class _BranchStep(NamedTuple):
    effect: tuple[float, bytes, bool]
    state_hash: int
    snapshot: Snapshot | None
    """The state after the step, or None if the branch ends there."""


def make_action_equivalence_test(sim: Simulator, best: int) -> Callable[[int, int], bool]:
    """Return a predicate: do two actions have the same effect in the current state of `sim`?

    An effect is the rewards and observations of the action, and in Atari of three more steps of
    the action `best`. Two branches run only until they differ or merge. `sim` is not modified.
    """
    max_depth = _ATARI_LOOKAHEAD if sim.protocol.is_atari else 1
    can_merge = sim.restores_exactly and not sim.is_stochastic
    start = sim.snapshot()

    @functools.cache
    def get_step(action: int, seed: int | None, depth: int) -> _BranchStep:
        branch = sim.fork(get_step(action, seed, depth - 1).snapshot if depth else start)
        if seed is not None and not depth:
            branch.reseed(seed)
        effect = branch.step(best if depth else action), branch.obs.tobytes(), branch.terminal
        continues = depth + 1 < max_depth and branch.done_reason != "game_over"
        return _BranchStep(effect, branch.hash_state(), branch.snapshot() if continues else None)

    def compare_branches(one: int, other: int, seed: int | None, depth: int = 0) -> bool:
        a, b = get_step(one, seed, depth), get_step(other, seed, depth)
        if a.effect != b.effect or bool(a.snapshot) != bool(b.snapshot):
            return False
        have_merged = can_merge and a.state_hash == b.state_hash
        return have_merged or not a.snapshot or compare_branches(one, other, seed, depth + 1)

    seeds = range(_NOISE_SEED_COUNT) if sim.is_stochastic else (None,)
    return lambda one, other: all(compare_branches(one, other, seed) for seed in seeds)


def select_distinct_action(sim: Simulator, order: Sequence[int], rank: int) -> int:
    """Return the action with `rank` (1 is the best) after merging equivalent actions.

    `order` lists all actions from best to worst. The last rank gives the worst action that is not
    equivalent to the best. A rank above the number of equivalence classes gives the last class,
    so the best action is returned only if all actions are equivalent.
    """
    best = order[0]
    are_equivalent = make_action_equivalence_test(sim, best)
    if rank == len(order):
        return next((a for a in reversed(order[1:]) if not are_equivalent(a, best)), best)
    representatives: list[int] = []
    for action in order:
        if len(representatives) < rank and not any(
            are_equivalent(action, other) for other in representatives
        ):
            representatives.append(action)
    return representatives[-1]
