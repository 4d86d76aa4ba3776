"""MoGe-2: metric depth and image features from one colour image."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from amodal_recon.errors import InputError
from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array
from amodal_recon.priors.checkpoints import download, read_checkpoint, require

FOR_FEATURES, FOR_DEPTH = "moge-2-vitl", "moge-2-vitl-normal"
PATCH, LONGEST = 14, 518  # pixels
INSTALL = (
    "pip install git+https://github.com/microsoft/MoGe.git, or use another completer, "
    "with a depth image."
)


def feature_shape(height: int, width: int, longest: int = LONGEST) -> tuple[int, int]:
    """The pixels from which features are taken: whole patches."""
    ratio = longest / max(height, width)
    return max(int(height * ratio) // PATCH, 1) * PATCH, max(int(width * ratio) // PATCH, 1) * PATCH


def encode(encoder: Any, rgb: Array, longest: int = LONGEST) -> Tensor:
    """(patches, channels), row by row."""
    height, width = feature_shape(rgb.shape[0], rgb.shape[1], longest)
    resized = np.array(Image.fromarray(rgb).resize((width, height), Image.Resampling.BICUBIC))
    image = torch.from_numpy(resized).to(encoder.image_mean).permute(2, 0, 1)[None] / 255
    return encoder(image, height // PATCH, width // PATCH)[0].flatten(1).T


class Moge:
    """Each of its two models is read from `folder`/NAME/model.pt, or else from the hub."""

    def __init__(self, folder: Path | None, device: torch.device) -> None:
        require("MoGe-2, which volfill runs on,", INSTALL, "moge")
        self._folder, self._device = folder, device
        self._last: tuple[Array, tuple[Array, Camera]] | None = None

    def _load(self, name: str) -> Any:
        from moge.model.v2 import MoGeModel

        path = self._folder / name / "model.pt" if self._folder else None
        if not (path and path.exists()):
            path = download(f"Ruicheng/{name}", "model.pt")
        checkpoint = read_checkpoint(path)
        try:
            model = MoGeModel(**checkpoint["model_config"])
            fits = not model.load_state_dict(checkpoint["model"], strict=False).missing_keys
        except (KeyError, TypeError, AttributeError, RuntimeError):
            fits = False
        if not fits:
            raise InputError(f"{path} does not hold MoGe-2: fetch it again from Ruicheng/{name}.")
        model.enable_pytorch_native_sdpa()
        return model.eval()

    @cached_property
    def encoder(self) -> Any:
        return self._load(FOR_FEATURES).encoder.to(self._device)

    @cached_property
    def _estimator(self) -> Any:
        return self._load(FOR_DEPTH).to(self._device)

    @torch.no_grad()
    def features(self, rgb: Array) -> Tensor:
        return encode(self.encoder, rgb)

    def depth(self, rgb: Array, camera: Camera | None) -> tuple[Array, Camera]:
        """float32 metres, NaN where there is no surface; and the camera, estimated if not given."""
        if not (self._last and self._last[0] is rgb):
            self._last = rgb, self._estimate(rgb, camera)
        return self._last[1]

    def _estimate(self, rgb: Array, camera: Camera | None) -> tuple[Array, Camera]:
        height, width = rgb.shape[:2]
        view_deg = math.degrees(2 * math.atan(width / 2 / camera.fx)) if camera else None
        image = torch.tensor(rgb).permute(2, 0, 1) / 255
        found = self._estimator.infer(image, fov_x=view_deg, use_fp16=self._device.type == "cuda")
        depth_m = found["depth"].nan_to_num(math.nan, math.nan).cpu().numpy()
        fx, fy = found["intrinsics"].diagonal()[:2].tolist()  # in widths and heights
        centre = (width - 1) / 2, (height - 1) / 2
        return depth_m, camera or Camera(width, height, fx * width, fy * height, *centre)
