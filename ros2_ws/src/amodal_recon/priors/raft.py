"""RAFT optical flow, as torchvision has it."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from amodal_recon.accelerator import best_device
from amodal_recon.jit import Array
from amodal_recon.priors.checkpoints import Shelf, Unavailable, read_checkpoint
from amodal_recon.priors.networks import as_batch, loading

FILE = "raft_large_C_T_SKHT_V2-ff5fadd5.pth"
CELL, LEAST_SIDE = 8, 128  # pixels


class Raft:
    REPOSITORY = "torchvision/raft_large"

    def __init__(self, shelf: Shelf) -> None:
        cached = Path(torch.hub.get_dir(), "checkpoints", FILE)
        own = shelf.folder / "raft_large" / FILE if shelf.folder else cached
        path = own if own.is_file() else cached
        if not (path.is_file() or shelf.may_download):
            raise Unavailable(f"{FILE} is not on this computer.")
        try:
            from torchvision.models.optical_flow import Raft_Large_Weights, raft_large
        except (ImportError, RuntimeError):  # the latter if it was built for another torch
            raise Unavailable("RAFT needs the torchvision that goes with this torch.") from None
        if not path.is_file():
            url = Raft_Large_Weights.C_T_SKHT_V2.url
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                torch.hub.download_url_to_file(url, str(path), path.stem.rpartition("-")[2])
            except (OSError, RuntimeError):
                raise Unavailable(
                    f"Cannot get {url}: put it in raft_large/ of --weights."
                ) from None
        self._model: Any = raft_large().to(best_device()).eval()
        with loading(path):
            self._model.load_state_dict(read_checkpoint(path))

    @torch.no_grad()
    def __call__(self, first: Array, second: Array) -> Array:
        size = first.shape[1::-1]
        wanted = [max(round(side / CELL) * CELL, LEAST_SIDE) for side in size]
        found = self._model(
            *(as_batch(cv2.resize(each, wanted), 0.5, 0.5) for each in (first, second))
        )
        flow = cv2.resize(found[-1][0].permute(1, 2, 0).cpu().numpy(), size)
        return flow * np.divide(size, wanted, dtype=np.float32)
