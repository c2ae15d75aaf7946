"""Default layers for a Gymnasium environment whose observations are images."""

from typing import Any

import numpy as np

from rl_simulator import EnvFactory, InputError, Protocol, make_simulator

_MIN_IMAGE_SIDE = 5
_MIN_LARGE_IMAGE_SIDE = 36  # The receptive field of the three convolutions below.
_SMALL_IMAGE_LAYERS = {"conv": [[16, 3, 1]], "hidden": [128]}  # MinAtar's (Young and Tian, 2019).
_LARGE_IMAGE_LAYERS = {"conv": [[16, 8, 4], [32, 4, 2], [32, 3, 1]], "hidden": [256]}


def infer_image_network(
    protocol: Protocol, env: EnvFactory | None, user_network: dict[str, Any]
) -> dict[str, Any]:
    """Return the `Architecture` fields that suit the environment's images, or {} if it has none.

    An image is a 2-D or 3-D observation whose elements all have the same finite range. Its
    channels come first if that axis is the shortest, and last otherwise.

    Args:
        protocol: A Gymnasium environment's protocol.
        env: Creates the environment, if it has no registered id.
        user_network: The user's own `[network]` table, which may enable or disable convolutions.
    """
    try:
        simulator = make_simulator(protocol, env)
    except InputError:  # `train` gets the environment as an argument, or reports this error.
        return {}
    shape, low, high = simulator.obs_shape, simulator.obs_low, simulator.obs_high
    has_one_range = low.min() == low.max() and high.min() == high.max()
    if len(shape) not in (2, 3) or not has_one_range or user_network.get("conv") in ([], ()):
        return {}
    channels_last = len(shape) == 3 and shape[0] >= min(shape[1:])
    channels_last = user_network.get("channels_last", channels_last)
    side = min(shape[:2] if channels_last else shape[-2:])
    if side < _MIN_IMAGE_SIDE or not np.isfinite([low.min(), high.max()]).all():
        return {"channels_last": channels_last} if "conv" in user_network else {}
    layers = _SMALL_IMAGE_LAYERS if side < _MIN_LARGE_IMAGE_SIDE else _LARGE_IMAGE_LAYERS
    return {**layers, "channels_last": channels_last}
