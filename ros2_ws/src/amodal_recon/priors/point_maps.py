"""Cameras and depth from a network that predicts a point for each pixel of several photos."""

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from amodal_recon.accelerator import best_device
from amodal_recon.jit import Array
from amodal_recon.priors.checkpoints import Shelf, require
from amodal_recon.priors.global_alignment import PointMap, cameras_and_depths
from amodal_recon.priors.networks import IMAGENET, as_batch, loading
from amodal_recon.priors.views import View
from amodal_recon.progress import Advance
from amodal_recon.recordings.photos import Photo

FILES = "config.json", "model.safetensors"
LEAST_CONFIDENCE = 1.05  # theirs start at 1, which the sky has


class _Network:
    REPOSITORY: str
    LONG_SIDE: int
    PATCH: int

    def __call__(self, photos: Sequence[Photo], threads: int, advance: Advance) -> list[View]:
        """All photos are fitted into the shape of the first, since the networks take one."""
        height, width = photos[0].rgb.shape[:2]
        unit = self.LONG_SIDE / max(height, width) / self.PATCH
        size = [max(round(side * unit), 1) * self.PATCH for side in (width, height)]
        boxes = [_box(photo, photos[0], *size) for photo in photos]
        images = [np.zeros((*size[::-1], 3), np.uint8) for _ in photos]
        for image, photo, box in zip(images, photos, boxes, strict=True):
            image[box] = cv2.resize(photo.rgb, image[box].shape[1::-1], None, 0, 0, cv2.INTER_AREA)
        with torch.no_grad():
            predictions = [
                {i: _cut(*arrays, boxes[i]) for i, arrays in found.items()}
                for found in self._predict(images, advance)
            ]
        return cameras_and_depths(photos, predictions)

    def _predict(
        self, images: Sequence[Array], advance: Advance
    ) -> Iterator[dict[int, tuple[Tensor, Tensor]]]:
        """Batches of one with points and confidences, each set in the frame of its first image."""
        raise NotImplementedError


def _box(photo: Photo, first: Photo, width: int, height: int) -> tuple[slice, slice]:
    shares = np.divide(photo.rgb.shape[:2], first.rgb.shape[:2])
    rows, columns = np.rint((1 - shares / shares.max()) * (height, width) / 2).astype(int)
    return slice(rows, height - rows), slice(columns, width - columns)


def _cut(points: Tensor, confidence: Tensor, box: tuple[slice, slice]) -> PointMap:
    sure = confidence[0].float().cpu().numpy()[box]
    weights = np.where(sure > LEAST_CONFIDENCE, np.log(np.maximum(sure, 1)), 0)
    return PointMap(points[0].float().cpu().numpy()[box], weights)


class MapAnything(_Network):
    REPOSITORY, LONG_SIDE, PATCH = "facebook/map-anything-apache", 518, 14

    def __init__(self, shelf: Shelf) -> None:
        remedy = "pip install git+https://github.com/facebookresearch/map-anything.git"
        require("MapAnything", remedy, "mapanything")
        folder = shelf.find(self.REPOSITORY, *FILES)
        from mapanything.models import MapAnything

        with loading(folder):
            self._model: Any = MapAnything.from_pretrained(str(folder)).to(best_device()).eval()

    def _predict(
        self, images: Sequence[Array], advance: Advance
    ) -> Iterator[dict[int, tuple[Tensor, Tensor]]]:
        advance(0, 1)
        given = [
            {"img": as_batch(each, *IMAGENET), "data_norm_type": ["dinov2"]} for each in images
        ]
        found = self._model.infer(given, use_amp=best_device().type == "cuda", apply_mask=False)
        weights = [each["conf"] * each["non_ambiguous_mask"] for each in found]
        yield {i: (each["pts3d"], weights[i]) for i, each in enumerate(found)}
        for i, each in enumerate(found):
            yield {i: (each["pts3d_cam"], weights[i])}
        advance(1, 1)


class Dust3r(_Network):
    REPOSITORY, LONG_SIDE, PATCH = "naver/DUSt3R_ViTLarge_BaseDecoder_512_dpt", 512, 16
    WINDOW = 4  # photos further apart in the order are not paired, or the work would be squared

    def __init__(self, shelf: Shelf) -> None:
        require("DUSt3R", "put a clone of github.com/naver/dust3r on PYTHONPATH.", "dust3r")
        folder = shelf.find(self.REPOSITORY, *FILES)
        from dust3r.model import AsymmetricCroCo3DStereo

        with loading(folder):  # given a file, it would unpickle that
            model = AsymmetricCroCo3DStereo.from_pretrained(str(folder))
        self._model: Any = model.to(best_device()).eval()

    def _predict(
        self, images: Sequence[Array], advance: Advance
    ) -> Iterator[dict[int, tuple[Tensor, Tensor]]]:
        given = [
            {"img": as_batch(each, 0.5, 0.5), "instance": [i]} for i, each in enumerate(images)
        ]
        pairs = [
            (i, j) for i, j in permutations(range(len(images)), 2) if abs(i - j) <= self.WINDOW
        ]
        for done, (i, j) in enumerate(pairs, 1):
            own, other = self._model(given[i], given[j])
            yield {i: (own["pts3d"], own["conf"]), j: (other["pts3d_in_other_view"], other["conf"])}
            advance(done, len(pairs))
