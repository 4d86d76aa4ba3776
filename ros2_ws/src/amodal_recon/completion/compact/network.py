"""A U-Net over the floor plan, with height as channels: 3D context at the price of 2D."""

import itertools
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from amodal_recon.completion.window import LEVELS
from amodal_recon.errors import InputError
from amodal_recon.files import read_arrays, write_arrays

FORMAT, VERSION = "compact weights", 1
WIDTHS = (56, 96, 144, 192)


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


class CompactNetwork(nn.Module):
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
        self.head = nn.Conv2d(WIDTHS[0], 2 * LEVELS, 1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, occupied: Tensor, free: Tensor) -> tuple[Tensor, Tensor]:
        """Windows (batch, y, x, z) to logits of surface, and of distance over truncation."""
        cells = torch.cat([occupied.float(), free.float() * 0.5], dim=3)
        features, skips = self.stem(cells.permute(0, 3, 1, 2)), []
        for down in self.down:
            skips.append(features)
            features = down(features)
        for level in reversed(range(len(skips))):
            coarse = functional.interpolate(self.narrow[level](features), scale_factor=2.0)
            features = self.up[level](skips[level] + coarse)
        surface, distance = self.head(features).permute(0, 2, 3, 1).chunk(2, dim=3)
        return surface - 2, distance + 2  # most cells are far from any surface


def save_weights(network: CompactNetwork, path: Path, facts: dict[str, Any]) -> None:
    arrays = {
        name: (value.half() if value.ndim == 4 else value).cpu().contiguous().numpy()
        for name, value in network.state_dict().items()
    }
    write_arrays(path, FORMAT, VERSION, arrays, facts)


def load_weights(path: Path) -> CompactNetwork:
    network, (arrays, _) = CompactNetwork(), read_arrays(path, FORMAT, VERSION)
    try:
        network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    except RuntimeError:
        raise InputError(f"The weights in {path} do not fit the compact network.") from None
    if not all(value.isfinite().all() for value in network.state_dict().values()):
        raise InputError(f"The weights in {path} are not finite: train them again.")
    return network.eval()
