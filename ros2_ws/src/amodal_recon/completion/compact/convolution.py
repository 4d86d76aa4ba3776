"""A convolution on the CPU, with channels last."""

from typing import Any, NamedTuple

import numpy as np

from amodal_recon.jit import Array, inline, kernel, plain, u64
from amodal_recon.lanes import LANES, Lanes, greater, load, store

PIXELS = 8  # at a time, which is as many sums as a core has under way


class Convolution(NamedTuple):
    """An odd size keeps the image's; an even one is also the stride."""

    weights: Array  # (outputs / LANES, size, size, inputs, LANES) float32
    biases: Array  # (outputs,) float32
    least: float  # 0 for a ReLU

    @classmethod
    def of(cls, weights: Array, biases: Array, is_rectified: bool) -> "Convolution":
        """From (outputs, inputs, size, size) weights."""
        packed = weights.reshape(-1, LANES, *weights.shape[1:]).transpose(0, 3, 4, 2, 1)
        biases = np.broadcast_to(biases, len(weights))
        least = 0.0 if is_rectified else -np.inf
        return cls(plain(packed, np.float32), plain(biases, np.float32), least)

    def __call__(self, image: Array) -> Array:
        """Of (side, side, inputs)."""
        size, side = self.weights.shape[1], len(image)
        stride, rim = (1, size // 2) if size % 2 else (size, 0)
        if self.weights.shape[1:4] != (size, size, image.shape[2]) or side % (PIXELS * stride):
            raise ValueError("the image does not fit the weights")
        if rim:
            image, inner = np.zeros((side + 2 * rim,) * 2 + image.shape[2:], np.float32), image
            image[rim:-rim, rim:-rim] = inner
        out = np.empty((side // stride, side // stride, len(self.biases)), np.float32)
        _convolve(plain(image, np.float32).reshape(-1), image.shape[1], stride, *self, out)
        return out


@inline
def _four(sums: Any, weight: Lanes, image: Array, at: int, step: int) -> Any:
    return (
        sums[0] + weight * image[u64(at)],
        sums[1] + weight * image[u64(at + step)],
        sums[2] + weight * image[u64(at + 2 * step)],
        sums[3] + weight * image[u64(at + 3 * step)],
    )


@kernel
def _convolve(
    image: Array, width: int, stride: int, weights: Array, biases: Array, least: float, out: Array
) -> None:
    groups, size, _, inputs, _ = weights.shape
    side, step, run = len(out), stride * inputs, size * inputs
    for y in range(side):
        for group in range(groups):
            for x in range(0, side, PIXELS):
                bias = load(biases, LANES * group)
                left = right = bias, bias, bias, bias
                for line in range(size):
                    first = ((stride * y + line) * width + stride * x) * inputs
                    for i in range(run):
                        weight = load(weights, ((group * size + line) * run + i) * LANES)
                        left = _four(left, weight, image, first + i, step)
                        right = _four(right, weight, image, first + i + 4 * step, step)
                for pixel, total in enumerate(left + right):
                    at = ((y * side + x + pixel) * groups + group) * LANES
                    store(out, at, greater(least, total))
