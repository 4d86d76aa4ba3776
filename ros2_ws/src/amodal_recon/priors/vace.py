"""Wan VACE, a video model that fills masked regions."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image

from amodal_recon.accelerator import best_device
from amodal_recon.jit import Array
from amodal_recon.priors.checkpoints import Shelf, Unavailable, require
from amodal_recon.priors.networks import loading
from amodal_recon.priors.views import View

PROMPT = "A real place, filmed by a slowly moving camera."
NEEDED = "diffusers", "transformers", "accelerate", "ftfy"
CELL = 16  # pixels


class Vace:
    REPOSITORY, PIXELS, STEPS = "Wan-AI/Wan2.1-VACE-1.3B-diffusers", 480 * 832, 30

    def __init__(self, shelf: Shelf) -> None:
        device = best_device()
        if device.type != "cuda" and not shelf.may_download:
            raise Unavailable("Without a GPU, Wan VACE is only for those who ask for it.")
        require("Wan VACE", f"pip install {' '.join(NEEDED)}.", *NEEDED)
        folder = shelf.find_whole(self.REPOSITORY, "model_index.json")
        from diffusers import WanVACEPipeline

        kinds = {
            "default": torch.bfloat16 if device.type == "cuda" else torch.float32,
            "vae": torch.float32,
        }
        with loading(folder):
            self._pipeline: Any = WanVACEPipeline.from_pretrained(
                folder, torch_dtype=kinds, use_safetensors=True
            )
        self._pipeline.to(device).set_progress_bar_config(disable=True)

    def __call__(self, views: Sequence[View]) -> list[Array]:
        if not views:
            return []
        own = views[0].rgb.shape[1::-1]
        zoom = (self.PIXELS / (own[0] * own[1])) ** 0.5
        width, height = (max(round(side * zoom / CELL), 1) * CELL for side in own)
        padded = [*views, *[views[-1]] * (-(len(views) - 1) % 4)]  # it takes 4k + 1 frames
        holes = [np.isnan(view.depth)[..., None] for view in padded]
        greyed = [
            np.where(hole, np.uint8(128), v.rgb) for hole, v in zip(holes, padded, strict=True)
        ]
        masks = [hole.repeat(3, axis=2) * np.uint8(255) for hole in holes]
        found = self._pipeline(
            prompt=PROMPT,
            video=[Image.fromarray(each).resize((width, height)) for each in greyed],
            mask=[Image.fromarray(each).resize((width, height)) for each in masks],
            width=width,
            height=height,
            num_frames=len(padded),
            num_inference_steps=self.STEPS,
            generator=torch.Generator().manual_seed(0),
        ).frames[0]
        made = [cv2.resize(255 * each, own, interpolation=cv2.INTER_AREA).round() for each in found]
        return [np.where(holes[i], made[i], v.rgb).astype(np.uint8) for i, v in enumerate(views)]
