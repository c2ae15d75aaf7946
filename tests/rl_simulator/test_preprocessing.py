"""Frames, against the direct computation from ALE's colour screens."""

import cv2
import numpy as np
import pytest
from rollout_helpers import make_game_simulator

from rl_simulator import Protocol
from rl_simulator.envs.atari import AtariSimulator
from rl_simulator.envs.preprocessing import FramePreprocessor
from rl_simulator.envs.screen import ScreenReader


def compute_expected_frame(screens, pixels, crop_top):
    image = np.maximum(*(grey if pixels == "ale" else rgb for grey, rgb in screens))
    if crop_top is not None:
        image = cv2.copyMakeBorder(image[crop_top:][:168], 0, 0, 4, 4, cv2.BORDER_CONSTANT)
    if pixels == "grey-resize":
        image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    image = cv2.resize(image, (84, 84), interpolation=cv2.INTER_AREA)
    if pixels == "resize-luma":
        return (image * [0.2125, 0.7154, 0.0721]).sum(-1).astype(np.uint8)
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if pixels == "resize-grey" else image


# Asteroids draws on alternate frames, AirRaid is a PAL game, and Carnival has 214 rows.
@pytest.mark.parametrize("game", ["Asteroids", "RoadRunner", "AirRaid", "Carnival"])
def test_frames_are_pixel_exact(game):
    ale = AtariSimulator(Protocol.for_game(game), exact=False).ale
    rng = np.random.default_rng(0)
    preprocessors = {
        (pixels, top): FramePreprocessor(ale, Protocol.for_game(game, pixels=pixels, crop_top=top))
        for pixels in ("ale", "grey-resize", "resize-grey", "resize-luma")
        for top in (None, 19)
    }
    for step in range(40):
        action, is_pooled = int(rng.choice(ale.getMinimalActionSet()).value), step % 7 > 0
        for _ in range(3):
            ale.act(action)
        previous = ale.getScreenGrayscale(), ale.getScreenRGB()
        for preprocessor in preprocessors.values():
            preprocessor.capture_previous_screen()
        ale.act(action)
        current = ale.getScreenGrayscale(), ale.getScreenRGB()
        screens = previous if is_pooled else current, current
        for settings, preprocessor in preprocessors.items():
            expected = compute_expected_frame(screens, *settings)
            assert np.array_equal(preprocessor.capture_frame(is_pooled), expected[None]), settings


def test_the_palette_equals_ales_for_every_colour():
    ale = make_game_simulator("Freeway", noop_max=0).ale
    grey_reader, rgb_reader = ScreenReader(ale, is_grey=True), ScreenReader(ale, is_grey=False)
    state = ale.cloneState()
    for index in range(0, 256, 2):
        ale.restoreState(state)
        for address in range(77, 87):  # The colours of the cars.
            ale.setRAM(address, index)
        ale.act(0)
        screen = grey_reader.read_screen()
        assert index in screen
        assert np.array_equal(grey_reader.convert_to_colours(screen), ale.getScreenGrayscale())
        assert np.array_equal(rgb_reader.convert_to_colours(screen), ale.getScreenRGB())
