"""LaMa inpainting, in OpenCV's ONNX export."""

import cv2
import numpy as np

from amodal_recon.jit import Array
from amodal_recon.priors.checkpoints import Shelf, Unavailable
from amodal_recon.priors.networks import loading

FILE, SIDE = "inpainting_lama_2025jan.onnx", 512


class Lama:
    REPOSITORY = "opencv/inpainting_lama"

    def __init__(self, shelf: Shelf) -> None:
        if int(cv2.getVersionMajor()) < 5:
            raise Unavailable("LaMa needs OpenCV 5: pip install -U opencv-python-headless.")
        path = shelf.find(self.REPOSITORY, FILE) / FILE
        with loading(path):
            self._network = cv2.dnn.readNetFromONNX(str(path))

    def __call__(self, rgb: Array, depth: Array) -> Array:
        """Filled where `depth` is NaN."""
        holes = np.isnan(depth)
        mask = cv2.resize(holes.astype(np.float32), (SIDE, SIDE), interpolation=cv2.INTER_AREA) > 0
        self._network.setInput(
            cv2.dnn.blobFromImage(rgb, 1 / 255, (SIDE, SIDE), swapRB=True), "image"
        )
        self._network.setInput(mask[None, None].astype(np.float32), "mask")
        bgr = cv2.resize(self._network.forward()[0].transpose(1, 2, 0), holes.shape[::-1])
        return np.where(holes[..., None], bgr[..., ::-1].round().clip(0, 255).astype(np.uint8), rgb)
