"""Motion trails of Atari frames."""

import numpy as np

from osf.plots.animation import overlay_motion_trail

FRAMES = [np.eye(50, dtype=np.uint8)[step, None, :, None].repeat(3, 2) * 200 for step in range(4)]


def test_older_positions_are_fainter():
    trail = overlay_motion_trail(FRAMES)[0, :, 0].tolist()
    assert 0 < trail[0] < trail[1] < trail[2] < trail[3] == 200 and trail[4] == 0


def test_a_scene_cut_leaves_no_trail():
    assert (overlay_motion_trail([FRAMES[0] + 9] * 3 + FRAMES[-1:]) == FRAMES[-1]).all()
