"""`network.py`'s forward pass without torch, which takes longer to load than a flat to complete."""

from itertools import count, takewhile
from pathlib import Path

import numpy as np

from amodal_recon.completion.compact.convolution import Convolution
from amodal_recon.files import read_arrays
from amodal_recon.jit import Array

FORMAT, VERSION = "compact weights", 2  # 1 has no lines and no calibration
DEPTH = 3  # times that the side is halved
EPSILON = 1e-5  # of torch's BatchNorm2d


def read_state(path: Path) -> dict[str, Array]:
    return read_arrays(path, FORMAT, VERSION)[0]


def fading(side: int) -> Array:
    """(2 side, side): for each cell of a line, the weights of those before it, and after it."""
    ahead = (np.arange(side)[:, None] - np.arange(side)) / side
    before = np.exp(-4 * np.abs(ahead)) * (ahead > 0) * 8 / side
    return np.stack([before, before.T], axis=1).reshape(2 * side, side).astype(np.float32)


class Inference:
    """Raises KeyError or ValueError, here or when called, if the state is not the network's."""

    def __init__(self, state: dict[str, Array]) -> None:
        self._layers: dict[str, Convolution] = {}
        state = {name: array.astype(float) for name, array in state.items()}
        for name in [key.removesuffix(".weight") for key, each in state.items() if each.ndim > 1]:
            weights = state[f"{name}.weight"]
            weights = weights[..., None, None] if weights.ndim == 2 else weights
            if f"{name}.bias" in state:
                layer = Convolution.of(weights, state[f"{name}.bias"], name.endswith("pick"))
            else:  # it is normalised, and then rectified
                name, keys = name.removesuffix(".0"), ("weight", "bias", "running_mean")
                gains, biases, means = (state[f"{name}.1.{key}"] for key in keys)
                gains = gains / np.sqrt(state[f"{name}.1.running_var"] + EPSILON)
                scaled = weights * gains.reshape(len(weights), 1, 1, 1)
                layer = Convolution.of(scaled, biases - gains * means, is_rectified=True)
            self._layers[name] = layer

    def __call__(self, occupied: Array, free: Array) -> tuple[Array, Array]:
        """One window (y, x, z) to logits of surface, and of distance over truncation."""
        cells = np.concatenate([occupied, free * np.float32(0.5)], axis=2)
        features, skips = self._residual("stem.1", self._layers["stem.0"](cells)), []
        for level in range(DEPTH):
            skips.append(self._lines(f"lines.{level}", features))
            features = self._residual(f"down.{level}.1", self._layers[f"down.{level}.0"](skips[-1]))
        for level in reversed(range(DEPTH)):
            features = features if level else self._lines("last_lines", features)
            coarse = self._layers[f"narrow.{level}"](features).repeat(2, 0).repeat(2, 1)
            features = self._residual(f"up.{level}", skips[level] + coarse)
        surface, distance = np.split(self._layers["head"](features), 2, axis=2)
        return surface - 2, distance + 2

    def _residual(self, name: str, features: Array) -> Array:
        for key in takewhile(self._layers.__contains__, (f"{name}.layers.{i}" for i in count())):
            features += self._layers[key](features)
        return features

    def _lines(self, name: str, features: Array) -> Array:
        if f"{name}.pick" not in self._layers:
            return features
        rows, columns = np.split(self._layers[f"{name}.pick"](features), 2, axis=2)
        weights, shape = fading(len(rows)), (*rows.shape[:2], -1)
        along_x = (weights @ rows).reshape(shape)
        along_y = (weights @ columns.swapaxes(0, 1)).reshape(shape).swapaxes(0, 1)
        return features + self._layers[f"{name}.merge"](np.dstack([along_x, along_y]))
