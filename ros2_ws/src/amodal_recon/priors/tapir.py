"""BootsTAPIR point tracks."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch

from amodal_recon.accelerator import best_device
from amodal_recon.jit import Array
from amodal_recon.priors.checkpoints import Shelf, read_checkpoint, require
from amodal_recon.priors.flow import Tracker, Tracks
from amodal_recon.priors.networks import as_batch, loading

FILE = "bootstapir_checkpoint_v2.pt"


class Tapir:
    REPOSITORY, SIDE = "google/tapnet", 512

    def __init__(self, shelf: Shelf) -> None:
        remedy = "pip install 'tapnet[torch] @ git+https://github.com/google-deepmind/tapnet.git'"
        require("BootsTAPIR", remedy, "tapnet")
        path = shelf.find(self.REPOSITORY, FILE) / FILE
        from tapnet.torch.tapir_model import TAPIR

        self._model: Any = TAPIR(pyramid_level=1).to(best_device()).eval()
        with loading(path):
            self._model.load_state_dict(read_checkpoint(path))

    def __call__(self, rgbs: Sequence[Array]) -> Tracker:
        return partial(self._track, rgbs)

    @torch.no_grad()
    def _track(self, rgbs: Sequence[Array], frames: range, queries: Array, _: bool) -> Tracks:
        own = np.arange(frames.start, frames.stop)[:, None] == queries[:, 0]
        if not len(queries):
            return Tracks(np.empty((*own.shape, 2), np.float32), own)
        size, zoom = (self.SIDE, self.SIDE), self.SIDE / np.array(rgbs[0].shape[1::-1])
        images = [cv2.resize(rgbs[i], size, interpolation=cv2.INTER_AREA) for i in frames]
        video = torch.cat([as_batch(image, 0.5, 0.5) for image in images]).permute(0, 2, 3, 1)
        # It takes frame, row and column, with a pixel's centre at a half; but gives column and row.
        asked = np.c_[queries[:, 0] - frames.start, ((queries[:, 1:] + 0.5) * zoom)[:, ::-1]]
        found = self._model(video[None], video.new_tensor(asked)[None])
        seen = (1 - found["occlusion"].sigmoid()) * (1 - found["expected_dist"].sigmoid()) > 0.5
        pixels = found["tracks"][0].swapaxes(0, 1).cpu().numpy() / zoom - 0.5
        pixels = np.where(own[..., None], queries[:, 1:], pixels).astype(np.float32)
        return Tracks(pixels, seen[0].T.cpu().numpy() | own)
