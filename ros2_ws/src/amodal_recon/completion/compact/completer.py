"""Runs the compact network on a window."""

import copy
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from amodal_recon.accelerator import best_device
from amodal_recon.completion.compact.network import CompactNetwork, load_weights
from amodal_recon.completion.fields import Completion
from amodal_recon.completion.views import View
from amodal_recon.completion.weights import calibrated, shipped_weights
from amodal_recon.completion.window import TRUNCATION_M, Window


def _mirrored(cells: Tensor) -> Tensor:
    return cells.transpose(0, 1).flip(0, 1)


class CompactCompleter:
    def __init__(self, network: CompactNetwork) -> None:
        self._device, self._network = best_device(), copy.deepcopy(network).eval()
        for layer in list(self._network.modules()):
            if isinstance(layer, nn.Sequential) and isinstance(layer[1], nn.BatchNorm2d):
                layer[0] = fuse_conv_bn_eval(cast(nn.Conv2d, layer[0]), layer[1])
                layer[1] = nn.Identity()
        self._network.to(self._device)

    @torch.inference_mode()
    def complete(self, window: Window, view: View | None = None) -> Completion:
        """Geometry alone is used, so cameras and lidars are served alike."""
        cells = (torch.from_numpy(a).to(self._device) for a in (window.occupied, window.free))
        # Its errors on a window and on the mirror image differ, and partly cancel.
        answers = self._network(*(torch.stack([each, _mirrored(each)]) for each in cells))
        surface, distance = ((plain + _mirrored(other)) / 2 for plain, other in answers)
        probability = calibrated(surface, self._network.calibration).contiguous()
        distance_m = TRUNCATION_M * distance.sigmoid()
        return Completion(
            window.lattice, TRUNCATION_M, distance_m.cpu().numpy(), probability.cpu().numpy()
        )


def load_compact(weights: Path | None) -> CompactCompleter:
    return CompactCompleter(load_weights(weights or shipped_weights("compact")))
