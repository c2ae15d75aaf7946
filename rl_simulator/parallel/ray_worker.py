"""Workers on a Ray cluster."""

import importlib
import ipaddress
import logging
import os
from collections.abc import Callable
from typing import Any

from rl_simulator.parallel.worker import WorkerLostError
from rl_simulator.utils.errors import InputError, require


def connect_ray(address: str) -> int:
    """Connect to a Ray cluster, or with `local` start one on loopback. Return its core count."""
    if address == "local":  # Read on import. Despite its name, it keeps Ray on loopback anywhere.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise InputError("`ray` needs the Ray package: pip install '.[ray]'.") from None
    if not ray.is_initialized():
        local_options: dict[str, Any] = {}
        if address == "local":
            local_options["include_dashboard"] = False
            _select_loopback()
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **local_options)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"cannot reach Ray at '{address}': {error}") from None
    elif address == "local":
        hosts = [node["NodeManagerAddress"] for node in ray.nodes()]
        require(
            all(map(_is_loopback, hosts)),
            f"`ray=local` needs a loopback cluster, but this process is connected to Ray at "
            f"{', '.join(hosts)}: pass that cluster's address, or call ray.shutdown() first.",
        )
    return int(ray.cluster_resources()["CPU"])


def _select_loopback() -> None:
    """Make an imported Ray bind loopback, or raise `InputError` before it opens a port."""
    import ray

    constants: Any = importlib.import_module("ray._private.ray_constants")
    constants.ENABLE_RAY_CLUSTER = False  # An earlier import has read the variable already.
    host = ray.util.get_node_ip_address()
    require(
        _is_loopback(host),
        f"`ray=local` needs loopback, but Ray {ray.__version__} would bind {host}: "
        "start the cluster with `ray start`, and pass its address.",
    )


def _is_loopback(host: str) -> bool:
    return host == "localhost" or ipaddress.ip_address(host).is_loopback


class _Actor:
    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)


class RayWorker:
    """A Ray actor. Agents and results are sent in its calls, so nodes need no shared disk."""

    def __init__(self, gpu_fraction: float) -> None:
        import ray

        self._ray: Any = ray
        self._actor = self._ray.remote(_Actor).options(num_cpus=1, num_gpus=gpu_fraction).remote()

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        errors = self._ray.exceptions
        try:
            return self._ray.get(self._actor.call.remote(function, *args))
        except errors.RayTaskError as error:
            raise error.cause from error
        except errors.RayError as error:
            raise WorkerLostError(str(error).splitlines()[0]) from None

    def release(self, reusable: bool) -> None:
        self._ray.kill(self._actor)
