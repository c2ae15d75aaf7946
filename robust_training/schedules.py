"""Schedules, as functions of `progress`, the completed fraction of a run."""


def linear_ramp(progress: float, start: float, end: float) -> float:
    """Return 0 until `start`, 1 from `end`, and the linear interpolation between them."""
    if progress >= end:
        return 1.0
    return 0.0 if progress <= start else (progress - start) / (end - start)


def interpolate_linearly(
    progress: float, start: float, end: float, initial_value: float, final_value: float
) -> float:
    """Return `initial_value` until `start`, `final_value` from `end`, and a line between them."""
    return initial_value + (final_value - initial_value) * linear_ramp(progress, start, end)


def smooth_ramp(progress: float, start: float, end: float) -> float:
    """Return SA-DQN's ε schedule from 0 to 1: quartic for a quarter of the ramp, then linear."""
    u = linear_ramp(progress, start, end)
    return 256 / 13 * u**4 if u < 0.25 else (16 * u - 3) / 13
