"""Reading ALE's screen as palette indices, which is 20 times faster than as colours."""

import numpy as np
from ale_py import ALEInterface

from rl_simulator.utils.compilation import compile_kernel

_WORD_BYTES = 8
_NTSC_HEIGHT = 210
# The colours of the even palette indices, as read from ALE's screens. Each row is one hue.
_NTSC_COLOURS = """
    000000 4a4a4a 6f6f6f 8e8e8e aaaaaa c0c0c0 d6d6d6 ececec
    484800 69690f 86861d a2a22a bbbb35 d2d240 e8e84a fcfc54
    7c2c00 904811 a26221 b47a30 c3903d d2a44a dfb755 ecc860
    901c00 a33915 b55328 c66c3a d5824a e39759 f0aa67 fcbc74
    940000 a71a1a b83232 c84848 d65c5c e46f6f f08080 fc9090
    840064 97197a a8308f b846a2 c659b3 d46cc3 e07cd2 ec8ce0
    500084 68199a 7d30ad 9246c0 a459d0 b56ce0 c57cee d48cfc
    140090 331aa3 4e32b5 6848c6 7f5cd5 956fe3 a980f0 bc90fc
    000094 181aa7 2d32b8 4248c8 545cd6 656fe4 7580f0 8490fc
    001c88 183b9d 2d57b0 4272c2 548ad2 65a0e1 75b5ef 84c8fc
    003064 185080 2d6d98 4288b0 54a0c5 65b7d9 75cceb 84e0fc
    004030 18624e 2d8169 429e82 54b899 65d1ae 75e7c2 84fcd4
    004400 1a661a 328432 48a048 5cba5c 6fd26f 80e880 90fc90
    143c00 355f18 527e2d 6e9c42 87b754 9ed065 b4e775 c8fc84
    303800 505916 6d762b 88923e a0ab4f b7c25f ccd86e e0ec7c
    482c00 694d14 866a26 a28638 bb9f47 d2b656 e8cc63 fce070
"""
_NTSC_RGB = np.frombuffer(bytes.fromhex(_NTSC_COLOURS), np.uint8).reshape(-1, 3).repeat(2, axis=0)
_NTSC_GREY = (_NTSC_RGB @ [0.2989, 0.5870, 0.1140]).round().astype(np.uint8)  # ALE's weights.


class ScreenReader:
    """Reads raw screens, and converts them to ALE's colours.

    A raw screen holds palette indices. Games of another height can have another palette, so their
    raw screens hold ALE's colours already. In both formats, zero is black.

    Args:
        ale: An emulator with a loaded ROM.
        is_grey: Whether colours are greyscale (rows, columns) or RGB (rows, columns, 3).
    """

    def __init__(self, ale: ALEInterface, is_grey: bool) -> None:
        self.shape: tuple[int, ...] = tuple(ale.getScreenDims())
        """The shape of a raw screen, which is uint8."""
        self._colour_shape = self.shape if is_grey else (*self.shape, 3)
        self.palette = _NTSC_GREY[:, None] if is_grey else _NTSC_RGB
        """The colour bytes of each raw byte: (256, 1) or (256, 3)."""
        self.read_into = ale.getScreen
        """Writes the current raw screen into an array."""
        if self.shape[0] != _NTSC_HEIGHT:
            self.read_into = ale.getScreenGrayscale if is_grey else ale.getScreenRGB
            self.shape, self.palette = self._colour_shape, np.arange(256, dtype=np.uint8)[:, None]

    def read_screen(self) -> np.ndarray:
        """Return the current raw screen."""
        screen = np.empty(self.shape, np.uint8)
        self.read_into(screen)
        return screen

    def convert_to_colours(self, screen: np.ndarray) -> np.ndarray:
        """Return the colours of a raw screen."""
        return self.palette.take(screen, 0).reshape(self._colour_shape)


@compile_kernel
def update_pooled_colours(
    screens: np.ndarray, processed: np.ndarray, palette: np.ndarray, colours: np.ndarray
) -> np.ndarray:
    """Write the maximum of two raw screens' colours, wherever they differ from `processed`.

    Args:
        screens: Two raw screens, (2, rows, bytes). A row is a whole number of 8-byte words.
        processed: The screens for which `colours` is valid. It is updated too.
        palette: See `ScreenReader.palette`.
        colours: (rows, bytes, palette.shape[1]).

    Returns:
        Whether each row changed.
    """
    new, old = screens.view(np.uint64), processed.view(np.uint64)
    has_changed = np.zeros(len(colours), np.bool_)
    for y in range(len(colours)):
        for word in range(new.shape[2]):
            if new[0, y, word] == old[0, y, word] and new[1, y, word] == old[1, y, word]:
                continue
            has_changed[y] = True
            old[0, y, word], old[1, y, word] = new[0, y, word], new[1, y, word]
            for channel in range(palette.shape[1]):
                for x in range(word * _WORD_BYTES, (word + 1) * _WORD_BYTES):
                    first, second = screens[0, y, x], screens[1, y, x]
                    colours[y, x, channel] = max(palette[first, channel], palette[second, channel])
    return has_changed
