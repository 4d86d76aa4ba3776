"""Depth Anything V2: inverse depth from one image, up to a scale and a shift."""

from typing import Any

import cv2
import torch

from amodal_recon.accelerator import best_device
from amodal_recon.jit import Array
from amodal_recon.priors.checkpoints import Shelf, require
from amodal_recon.priors.networks import IMAGENET, as_batch, loading
from amodal_recon.priors.views import View

SHORT_SIDE, PATCH = 518, 14  # pixels


class DepthAnything:
    REPOSITORY = "depth-anything/Depth-Anything-V2-Small-hf"  # the larger ones are non-commercial

    def __init__(self, shelf: Shelf) -> None:
        require("Depth Anything", "pip install transformers.", "transformers")
        folder = shelf.find(self.REPOSITORY, "config.json", "model.safetensors")
        from transformers import DepthAnythingForDepthEstimation

        with loading(folder):
            model: Any = DepthAnythingForDepthEstimation.from_pretrained(
                folder, use_safetensors=True
            )
        self._model = model.to(best_device()).eval()

    @torch.no_grad()
    def __call__(self, view: View) -> Array:
        size = view.rgb.shape[1::-1]
        wanted = [round(side * SHORT_SIDE / min(size) / PATCH) * PATCH for side in size]
        image = cv2.resize(view.rgb, wanted, interpolation=cv2.INTER_CUBIC)
        found = self._model(as_batch(image, *IMAGENET)).predicted_depth
        return cv2.resize(found[0].float().cpu().numpy(), size)
