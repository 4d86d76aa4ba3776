"""The RVL depth codec: runs of zeros and of differences, in numbers of 3 bits a nibble."""

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.jit import Array, i64, inline, kernel


@inline
def _number(words: Array, nibble: int) -> tuple[int, int]:
    """The number at this nibble, or -1 if it is cut off or too long; and the next nibble."""
    value = 0
    for shift in range(0, 33, 3):
        if nibble >> 3 >= len(words):
            break
        bits = i64(words[nibble >> 3]) >> (28 - 4 * (nibble & 7))
        value, nibble = value | (bits & 7) << shift, nibble + 1
        if not bits & 8:
            return value, nibble
    return -1, nibble


@kernel
def _decode(words: Array, pixels: Array) -> bool:
    done, nibble, value = 0, 0, 0
    while done < len(pixels):
        zeros, nibble = _number(words, nibble)
        filled, nibble = _number(words, nibble)
        if min(zeros, filled) < 0 or done + zeros + filled > len(pixels):
            return False
        for at in range(done + zeros, done + zeros + filled):
            zigzag, nibble = _number(words, nibble)
            if zigzag < 0:
                return False
            value += zigzag >> 1 ^ -(zigzag & 1)
            pixels[at] = value
        done += zeros + filled
    return True


def decode_rvl(data: Array, width: int, height: int) -> Array:
    pixels = np.zeros(width * height, np.uint16)
    if not _decode(np.frombuffer(data, "<u4", len(data) // 4).copy(), pixels):
        raise InputError("the RVL depth image is damaged.")
    return pixels.reshape(height, width)
