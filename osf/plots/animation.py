"""Rendering the two branches of an Atari explanation, as frames with motion trails and as a GIF."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from diagnostics import StateReference
from osf.cases import ExplanationCase
from q_agents import Agent
from rl_simulator import atomic_path

_TRAIL_STEPS = 9
_SCENE_CUT_FRACTION = 0.2  # A frame that differs in a larger fraction of pixels is a scene cut.
_FRAME_MILLISECONDS = 160
_PAUSE_MILLISECONDS = 900


def render_frames(agent: Agent, state: StateReference, actions: Sequence[int]) -> list[np.ndarray]:
    """Return the RGB frames at `state` and after each of `actions`, with 9-step motion trails."""
    sim, trail_steps = agent.reference_simulator, min(_TRAIL_STEPS, len(state.actions))
    first_step = len(state.actions) - trail_steps
    replace(state, actions=state.actions[:first_step]).restore_state(sim)
    frames = [np.asarray(sim.render())]
    for action in (*state.actions[first_step:], *actions):
        sim.step(action)
        frames.append(np.asarray(sim.render()))
    return [
        overlay_motion_trail(frames[max(0, end - _TRAIL_STEPS) : end + 1])
        for end in range(trail_steps, len(frames))
    ]


def overlay_motion_trail(frames: Sequence[np.ndarray]) -> np.ndarray:
    """Return the last of `frames`, blended with the moving pixels of the earlier ones."""
    scene_cuts = [
        index
        for index, frame in enumerate(frames)
        if (frame != frames[-1]).any(-1).mean() > _SCENE_CUT_FRACTION
    ]
    frames = frames[max(scene_cuts, default=-1) + 1 :]
    background = np.sort(frames, axis=0)[len(frames) // 2]
    is_background = (frames[-1] == background).all(-1)
    image = frames[-1].astype(float)
    for age, frame in zip(range(len(frames) - 1, 0, -1), frames, strict=False):
        mask = is_background & (frame != background).any(-1)
        opacity = 0.6 * (1 - age / (_TRAIL_STEPS + 3))
        image[mask] = opacity * frame[mask] + (1 - opacity) * background[mask]
    return image.astype(np.uint8)


def render_branches(case: ExplanationCase) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the frames of the policy and hold branches, for `case.plotted_steps`."""
    policy_actions = case.search.policy_actions[: case.plotted_steps]
    return (
        render_frames(case.agent, case.query, policy_actions),
        render_frames(case.agent, case.query, [case.search.action] * len(policy_actions)),
    )


def write_gif(case: ExplanationCase, path: Path) -> Path:
    """Write both branches side by side to `path`, with pauses at the query and OSF states."""
    images = []
    for step, pair in enumerate(zip(*render_branches(case), strict=True)):
        pixels = np.pad(np.hstack(pair).repeat(2, 0).repeat(2, 1), ((24, 0), (0, 0), (0, 0)))
        images.append(Image.fromarray(pixels))
        canvas = ImageDraw.Draw(images[-1])
        canvas.text((6, 3), f"policy, +{step}", "white", font_size=15)
        label = f"hold {case.action_name}, +{step}" + " (OSF state)" * (step == case.hold_steps)
        canvas.text((pixels.shape[1] // 2 + 6, 3), label, "white", font_size=15)
    durations = [
        _PAUSE_MILLISECONDS if step in (0, case.hold_steps) else _FRAME_MILLISECONDS
        for step in range(len(images))
    ]
    with atomic_path(path) as temporary_path:
        images[0].save(
            temporary_path, save_all=True, append_images=images[1:], duration=durations, loop=0
        )
    return path
