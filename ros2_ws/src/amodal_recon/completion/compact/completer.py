"""Runs the compact network on a window."""

import sys
from pathlib import Path
from typing import cast

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from amodal_recon.completion.compact.network import load_weights
from amodal_recon.completion.window import TRUNCATION_M, Completion, Window
from amodal_recon.errors import InputError
from amodal_recon.sensors.frames import ColourView

WEIGHTS = "compact.safetensors"


def shipped_weights() -> Path:
    """In the checkout, or under `share/` of the prefix that pip or colcon installed into."""
    package = Path(__file__).resolve().parents[2]
    prefixes = [*package.parents, Path(sys.prefix)]
    folders = [prefix / "share" / package.name / "models" for prefix in prefixes]
    if package.parent.parent.name == "ros2_ws":
        folders.insert(0, package.parents[2] / "models")
    for folder in folders:
        if (folder / WEIGHTS).is_file():
            return folder / WEIGHTS
    raise InputError(f"This install lacks models/{WEIGHTS}: reinstall, or use --completer none.")


class CompactCompleter:
    def __init__(self, weights: Path | None = None, threads: int | None = None) -> None:
        if threads:
            torch.set_num_threads(threads)
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._network = load_weights(weights or shipped_weights())
        for layer in list(self._network.modules()):
            if isinstance(layer, nn.Sequential) and isinstance(layer[1], nn.BatchNorm2d):
                layer[0] = fuse_conv_bn_eval(cast(nn.Conv2d, layer[0]), layer[1])
                layer[1] = nn.Identity()
        self._network.to(self._device)

    @torch.inference_mode()
    def complete(self, window: Window, view: ColourView | None = None) -> Completion:
        """Geometry alone is used, so cameras and lidars are served alike."""
        cells = (torch.from_numpy(a)[None].to(self._device) for a in (window.occupied, window.free))
        probability, distance = (logit[0].sigmoid().cpu() for logit in self._network(*cells))
        return Completion(distance.numpy() * TRUNCATION_M, probability.contiguous().numpy())
