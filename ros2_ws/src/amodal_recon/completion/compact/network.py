"""A U-Net over the floor plan, with height as channels: 3D context at the price of 2D.

This is for training. `inference.py` runs it, and a test holds the two together.
"""

import itertools
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from amodal_recon.completion.compact.inference import FORMAT, VERSION, fading, read_state
from amodal_recon.completion.weights import adopt, halved, uncalibrated
from amodal_recon.completion.window import LEVELS, SIDE
from amodal_recon.files import write_arrays

WIDTHS = (56, 96, 144, 192)
CARRIED = 16  # features along each axis


def _layer(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Residual(nn.Module):
    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_layer(width, width) for _ in range(count))

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.layers:
            features = features + layer(features)
        return features


class _Lines(nn.Module):
    """Carries features along rows and columns, fading with distance, as walls and edges run."""

    fading: Tensor

    def __init__(self, width: int, side: int) -> None:
        super().__init__()
        self.pick, self.merge = nn.Linear(width, 2 * CARRIED), nn.Linear(4 * CARRIED, width)
        for parameter in self.merge.parameters():
            nn.init.zeros_(parameter)
        self.register_buffer("fading", torch.from_numpy(fading(side)), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        cells = features.permute(0, 2, 3, 1)
        rows, columns = self.pick(cells).relu().chunk(2, dim=3)
        shape = (*rows.shape[:3], -1)
        along_x = (self.fading @ rows).reshape(shape)
        along_y = (self.fading @ columns.transpose(1, 2)).reshape(shape).transpose(1, 2)
        return (cells + self.merge(torch.cat([along_x, along_y], dim=3))).permute(0, 3, 1, 2)


class CompactNetwork(nn.Module):
    calibration: Tensor  # slope and offset that turn the surface logit into honest log-odds

    def __init__(self) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(WIDTHS))
        self.stem = nn.Sequential(_layer(2 * LEVELS, WIDTHS[0], 1), _Residual(WIDTHS[0], 1))
        self.down = nn.ModuleList(
            nn.Sequential(_layer(fine, coarse, 2, 2), _Residual(coarse, count))
            for (fine, coarse), count in zip(pairs, (1, 2, 3), strict=True)
        )
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairs)
        self.up = nn.ModuleList(_Residual(fine, 1) for fine, _ in pairs)
        self.lines = nn.ModuleList(_Lines(WIDTHS[level], SIDE >> level) for level in (0, 1, 2))
        self.last_lines = _Lines(WIDTHS[1], SIDE >> 1)
        self.register_buffer("calibration", uncalibrated())
        self.head = nn.Conv2d(WIDTHS[0], 2 * LEVELS, 1)
        self.to(memory_format=torch.channels_last)

    def forward(self, occupied: Tensor, free: Tensor) -> tuple[Tensor, Tensor]:
        """Windows (batch, y, x, z) to logits of surface, and of distance over truncation."""
        cells = torch.cat([occupied.float(), free.float() * 0.5], dim=3)
        features, skips = self.stem(cells.permute(0, 3, 1, 2)), []
        for lines, down in zip(self.lines, self.down, strict=True):
            skips.append(lines(features))
            features = down(skips[-1])
        for level in reversed(range(len(skips))):
            features = features if level else self.last_lines(features)
            coarse = functional.interpolate(self.narrow[level](features), scale_factor=2.0)
            features = self.up[level](skips[level] + coarse)
        surface, distance = self.head(features).permute(0, 2, 3, 1).chunk(2, dim=3)
        return surface - 2, distance + 2  # most cells are far from any surface


def save_weights(network: CompactNetwork, path: Path, facts: dict[str, Any]) -> None:
    write_arrays(path, FORMAT, VERSION, halved(network), facts)


def load_weights(path: Path) -> CompactNetwork:
    network = CompactNetwork()
    state = {name: torch.tensor(array) for name, array in read_state(path).items()}
    if "calibration" not in state:  # version 1 lacks these, which change nothing until trained
        new = network.state_dict().items()
        state |= {name: value for name, value in new if "lines" in name or name == "calibration"}
    adopt(network, state, path)
    return network.to(memory_format=torch.channels_last)
