"""Seeding, saving and isolating the random generators that an environment draws from."""

import copy
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from rl_simulator.envs.generator_search import GeneratorSearch, search_code, search_instance
from rl_simulator.envs.generators import get_states, list_global_generators, set_seeds, set_states

_SHARED_STATE_LOCK = threading.RLock()


@contextmanager
def replace_entropy(seed: int) -> Iterator[None]:
    """Derive unseeded NumPy generators, such as `default_rng()`, from `seed` within the block."""
    module: Any = np.random.bit_generator
    with _SHARED_STATE_LOCK:
        original, module.randbits = module.randbits, random.Random(f"entropy {seed}").getrandbits
        try:
            yield
        finally:
            module.randbits = original


class StreamStates(NamedTuple):
    """One environment's states of the generators that `copy.deepcopy` does not copy."""

    global_states: list[Any]
    shared_states: list[Any]


class RandomStreams:
    """One environment's generators, with its own state for each one that others can use too.

    A generator is private if the environment holds it in an attribute, at any depth. It is shared
    if it is reachable through a function or a class: a closure, a module global, a class attribute.
    """

    def __init__(self) -> None:
        self._private: list[object] = []
        self._shared: list[object] = []
        self._class_searches: dict[type, GeneratorSearch] = {}
        self.uses_globals = False
        """Whether the environment's code can reach `random`, `np.random` or torch's generator."""
        self.states = StreamStates([], [])
        """The states that `activate_streams` installs. They are replaced, never mutated."""

    def discover_generators(self, env: object, rescan_classes: bool = False) -> None:
        """Find the generators of `env`, which can replace them at any reset or step."""
        if rescan_classes:
            self._class_searches.clear()
        instance = search_instance(env)
        searches = [search_code(instance.functions)]
        for cls in instance.classes:
            if cls not in self._class_searches:
                self._class_searches[cls] = search_code([cls])
            searches.append(self._class_searches[cls])
        shared = {key: value for search in searches for key, value in search.generators.items()}
        self._shared = list(shared.values())
        self._private = [value for key, value in instance.generators.items() if key not in shared]
        self.uses_globals = any(search.uses_globals for search in (instance, *searches))

    @contextmanager
    def activate_streams(self, include_globals: bool) -> Iterator[None]:
        """Install this environment's states, and restore the caller's on exit.

        Swapping the global generators costs over 100 µs, hence `include_globals`.
        """
        with _SHARED_STATE_LOCK:
            global_generators = list_global_generators() if include_globals else []
            generators = [*global_generators, *self._shared]
            caller_states = get_states(generators)
            set_states(global_generators, self.states.global_states)
            set_states(self._shared, self.states.shared_states)
            try:
                yield
            finally:
                self.states = StreamStates(
                    get_states(global_generators) or self.states.global_states,
                    get_states(self._shared),
                )
                set_states(generators, caller_states)

    def seed_all(self, seed: int, include_globals: bool) -> None:
        """Give each generator an independent stream. Call it inside `activate_streams`."""
        groups = list_global_generators() if include_globals else [], self._shared, self._private
        for index, group in enumerate(groups):
            if group:
                sequence = np.random.SeedSequence([seed, 2, index])
                set_seeds(group, sequence.generate_state(len(group), np.uint64).tolist())

    def serialize_states(self) -> str:
        """Return the states of all generators as comparable text."""
        states = [*self.states.global_states, *self.states.shared_states]
        states += get_states(self._private)
        return repr([state.tolist() if hasattr(state, "tolist") else state for state in states])

    def copy_env(self, env: Any) -> Any:
        """Return a deep copy of `env` that still references the shared and global generators."""
        preserved = (random, np.random, *list_global_generators(), *self._shared)
        return copy.deepcopy(env, {id(obj): obj for obj in preserved})
