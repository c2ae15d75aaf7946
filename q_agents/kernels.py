"""The compiled layers of `UnbatchedQFunction`. All arrays are C-contiguous float32.

Offsets are unsigned, because the check for a negative index prevents vectorization.
"""

import numpy as np

from rl_simulator.utils.compilation import compile_kernel

CHANNEL_BLOCK = 8
"""The number of output channels that `update_convolution` sums in one pass over a window."""
INPUT_BLOCK = 32
"""The number of inputs whose partial sum `update_dense` keeps."""


@compile_kernel
def update_convolution(
    image: np.ndarray,
    previous: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    kernel: int,
    stride: int,
    output: np.ndarray,
) -> None:
    """Recompute relu(convolution) at the positions whose window differs from that in `previous`.

    Args:
        image: The padded input, (planes, height, width, depth).
        previous: The input for which `output` is valid.
        weight: (channels, planes * kernel * kernel * depth), in the order of `image`. `channels`
            is a multiple of `CHANNEL_BLOCK`.
        bias: (channels,).
        kernel: The window's height and width.
        stride: In pixels.
        output: (output height, output width, channels).
    """
    plane_count, height, width, depth = image.shape
    new, old, row_size, span = image.ravel(), previous.ravel(), width * depth, kernel * depth
    row_starts = np.empty(plane_count * kernel, np.uint64)
    differs, window = np.empty(row_size, np.int32), np.empty(weight.shape[1], np.float32)
    for y in range(output.shape[0]):
        differs[:] = 0
        for row in range(len(row_starts)):
            start = row_starts[row] = np.uint64(
                (row // kernel * height + y * stride + row % kernel) * row_size
            )
            for i in range(np.uint64(row_size)):
                differs[i] |= np.int32(new[start + i] != old[start + i])
        for x in range(output.shape[1]):
            offset, is_stale = np.uint64(x * stride * depth), np.int32(0)
            for i in range(np.uint64(span)):
                is_stale = np.int32(is_stale | differs[offset + i])
            if not is_stale:
                continue
            for row in range(len(row_starts)):
                source, target = row_starts[row] + offset, np.uint64(row * span)
                for i in range(np.uint64(span)):
                    window[target + i] = new[source + i]
            for c in range(0, len(bias), CHANNEL_BLOCK):
                s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = np.float32(0)  # One register each.
                for j in range(len(window)):
                    s0 += window[j] * weight[c, j]
                    s1 += window[j] * weight[c + 1, j]
                    s2 += window[j] * weight[c + 2, j]
                    s3 += window[j] * weight[c + 3, j]
                    s4 += window[j] * weight[c + 4, j]
                    s5 += window[j] * weight[c + 5, j]
                    s6 += window[j] * weight[c + 6, j]
                    s7 += window[j] * weight[c + 7, j]
                for j, total in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
                    value = total + bias[c + j]
                    output[y, x, c + j] = np.float32(0) if value < 0 else value


@compile_kernel
def update_dense(
    x: np.ndarray, previous: np.ndarray, weight: np.ndarray, bias: np.ndarray, sums: np.ndarray
) -> np.ndarray:
    """Return relu(x @ weight + bias), and read `weight` only for changed blocks of `x`.

    Args:
        x: The input, (blocks, `INPUT_BLOCK`).
        previous: The input for which `sums` is valid.
        weight: (blocks * `INPUT_BLOCK`, outputs).
        bias: (outputs,).
        sums: Each block's contribution to the output, (blocks, outputs).
    """
    output, active = bias.copy(), np.empty(INPUT_BLOCK + 1, np.uint64)
    for block in range(len(x)):
        is_stale, count = False, 0
        for i in range(INPUT_BLOCK):
            is_stale |= x[block, i] != previous[block, i]
            active[count] = i
            count += x[block, i] != 0  # Most outputs of a ReLU are zero.
        if is_stale:
            sums[block] = 0
            for i in active[:count]:
                factor, row = x[block, i], np.uint64(block * INPUT_BLOCK) + i
                for j in range(len(output)):
                    sums[block, j] += factor * weight[row, j]
        for j in range(len(output)):
            output[j] += sums[block, j]
    for j in range(len(output)):
        output[j] = np.float32(0) if output[j] < 0 else output[j]
    return output


@compile_kernel
def apply_head(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Return weight @ x + bias. Unlike with BLAS, equal rows give exact ties."""
    output = np.empty(len(bias), np.float32)
    for action in range(len(bias)):
        total = np.float32(0)
        for i in range(len(x)):
            total += x[i] * weight[action, i]
        output[action] = total + bias[action]
    return output
