"""Converting the emulator's screens to one greyscale frame of at most 84×84 pixels."""

import cv2
import numpy as np
from ale_py import ALEInterface

from rl_simulator.envs.screen import ScreenReader, update_pooled_colours
from rl_simulator.protocol import FRAME_SIZE, Protocol
from rl_simulator.utils.errors import require

_CROP_SIZE = 2 * FRAME_SIZE
_BAND_HEIGHT = 2
_BAND_COUNT = FRAME_SIZE // _BAND_HEIGHT
_LUMA_WEIGHTS = (0.2125, 0.7154, 0.0721)

LEGACY_ROW_OFFSETS = {"RoadRunner": 14}
"""By game, how many rows lower the picture was with atari-py's ROM than with ale-py's."""
_BLANK_MARGIN = 8


def convert_to_legacy_screen(screen: np.ndarray, row_offset: int) -> np.ndarray:
    """Return `screen` moved down by `row_offset` rows, as atari-py displayed it.

    The rows that ale-py does not display are black within the top and left margins, and have the
    background colour of the first displayed row elsewhere.
    """
    legacy = np.zeros_like(screen)
    legacy[row_offset:] = screen[:-row_offset]
    legacy[_BLANK_MARGIN:row_offset, _BLANK_MARGIN:] = screen[0, 12]
    return legacy


class RamReader:
    """Reads the console's memory, with the interface of `FramePreprocessor`."""

    def __init__(self, ale: ALEInterface, protocol: Protocol) -> None:
        self._ale = ale
        self._frame_shape = (1, -1) if protocol.stack > 1 else (-1,)
        self.obs_shape = ((protocol.stack,) if protocol.stack > 1 else ()) + (ale.getRAMSize(),)

    def capture_previous_screen(self) -> None:
        """Do nothing, since memory is not pooled."""

    def capture_frame(self, pooled: bool) -> np.ndarray:
        """Return a copy of the memory: (128,) uint8, or (1, 128) if observations are stacked."""
        return self._ale.getRAM().reshape(self._frame_shape)


class FramePreprocessor:
    """Max-pools two screens, and converts the result to a frame as the protocol specifies.

    Area resizing maps a band of screen rows to whole frame rows: 5 rows of 210 to 2 rows of 84.
    So only the bands that differ from the previous call need to be recomputed.
    """

    def __init__(self, ale: ALEInterface, protocol: Protocol) -> None:
        require(
            not protocol.legacy_screen or protocol.game in LEGACY_ROW_OFFSETS,
            f"legacy_screen is available for {', '.join(LEGACY_ROW_OFFSETS)}, not {protocol.game}.",
        )
        self._pixels = protocol.pixels
        self._row_offset = LEGACY_ROW_OFFSETS[protocol.game] if protocol.legacy_screen else 0
        self._reader = ScreenReader(ale, is_grey=protocol.pixels == "ale")
        screens = np.zeros((2, *self._reader.shape), np.uint8)
        self._previous_screen, self._current_screen = screens
        self._screens = screens.reshape(*screens.shape[:2], -1)
        self._processed_screens = np.zeros_like(self._screens)
        self._colours = np.zeros(
            (*self._screens.shape[1:], self._reader.palette.shape[1]), np.uint8
        )
        frame = np.zeros((FRAME_SIZE, FRAME_SIZE), np.uint8)
        spans = [span or (0, FRAME_SIZE) for span in (protocol.rows, protocol.columns)]
        self._region = (frame.T if protocol.transpose else frame)[None, *(slice(*s) for s in spans)]
        self.obs_shape = (protocol.stack, *self._region.shape[1:])

        height, width = ale.getScreenDims()
        image = self._colours.reshape(height, width, -1)
        if (top := protocol.crop_top) is not None:
            require(top + _CROP_SIZE <= height, f"crop_top={top} exceeds the {height} screen rows.")
            image, height = image[top : top + _CROP_SIZE], _CROP_SIZE
            margin = (_CROP_SIZE - width) // 4
            frame = frame[:, margin:-margin]
        self._image, self._frame = image, frame
        self._rows = slice(top or 0, (top or 0) + height)
        # Halving a grey crop costs less than finding the bands that changed.
        is_cheap = protocol.pixels == "ale" and top is not None
        self._is_incremental = height % _BAND_COUNT == 0 and not is_cheap
        if self._is_incremental:
            self._frame_bands = frame.reshape(_BAND_COUNT, -1, frame.shape[1])
            self._image_bands = image.reshape(_BAND_COUNT, -1, *image.shape[1:])

    def capture_previous_screen(self) -> None:
        """Store the current screen, to be max-pooled with the next one."""
        self._read_screen(self._previous_screen)

    def capture_frame(self, pooled: bool) -> np.ndarray:
        """Return a new (1, height, width) uint8 frame, pooled with the stored screen if asked."""
        self._read_screen(self._current_screen)
        if not pooled:
            self._previous_screen[...] = self._current_screen
        has_changed = update_pooled_colours(
            self._screens, self._processed_screens, self._reader.palette, self._colours
        )
        if self._is_incremental:
            self._update_changed_bands(has_changed[self._rows])
        else:
            self._frame[...] = self._process_rows(self._image, FRAME_SIZE)
        return self._region.copy()

    def _read_screen(self, screen: np.ndarray) -> None:
        self._reader.read_into(screen)
        if self._row_offset:
            screen[...] = convert_to_legacy_screen(screen, self._row_offset)

    def _update_changed_bands(self, has_row_changed: np.ndarray) -> None:
        changed = np.flatnonzero(has_row_changed.reshape(_BAND_COUNT, -1).any(1))
        if len(changed):
            rows = self._image_bands.take(changed, 0).reshape(-1, *self._image.shape[1:])
            image = self._process_rows(rows, _BAND_HEIGHT * len(changed))
            self._frame_bands[changed] = image.reshape(len(changed), _BAND_HEIGHT, -1)

    def _process_rows(self, image: np.ndarray, height: int) -> np.ndarray:
        """Convert rows of the pooled screen, (rows, columns, channels), to `height` frame rows."""
        if self._pixels == "grey-resize":
            image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        image = cv2.resize(image, (self._frame.shape[1], height), interpolation=cv2.INTER_AREA)
        if self._pixels == "resize-grey":
            return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        if self._pixels == "resize-luma":
            red, green, blue = (image[..., i] * weight for i, weight in enumerate(_LUMA_WEIGHTS))
            return (red + green + blue).astype(np.uint8)
        return image
