"""A video's frames, from what came with them to posed views with depth and masks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cv2
import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array, for_each
from amodal_recon.priors import parallax
from amodal_recon.priors.choice import VideoPriors
from amodal_recon.priors.filling import along_surfaces, completed_nearness
from amodal_recon.priors.flow import Tracker
from amodal_recon.priors.views import View
from amodal_recon.priors.visual_odometry import USUAL_NEARNESS, locate
from amodal_recon.progress import Progress
from amodal_recon.scenes.d2t.depth_alignment import with_aligned_depth
from amodal_recon.scenes.framing import levelled

LEAST_FRAMES = 4
GUESSED = np.float32(0.05)  # the confidence of depth that nothing measured
LEAST_MOVING = 0.002  # of all pixels; less is noise


@dataclass
class Footage:
    views: list[View]
    stamps_s: Array
    masks: list[Array]  # of what moves; empty until they are known
    size: tuple[int, int]  # of the input's frames
    has_camera: bool
    world: str | None  # the frame of the poses, if they are given
    is_sensed: bool  # whether depth is from a sensor
    notices: Sequence[str] = ()

    def __post_init__(self) -> None:
        if odd := [v.name for v in self.views if v.camera.shape != self.views[0].camera.shape]:
            raise InputError(
                f"{odd[0]} is of another size than {self.views[0].name}: leave it out."
            )

    @property
    def has_no_parallax(self) -> bool:
        return bool(np.mean([(view.confidence > GUESSED).mean() for view in self.views]) < 0.02)

    def origins(self) -> dict[str, str]:
        given = {"poses": self.world, "camera": self.has_camera, "masks": self.masks}
        return {name: "given" if value else "estimated" for name, value in given.items()}

    def part(self, frames: range) -> "Footage":
        cut = slice(frames.start, frames.stop)
        return replace(
            self, views=self.views[cut], stamps_s=self.stamps_s[cut], masks=self.masks[cut]
        )


def check_length(names: Sequence[str]) -> None:
    if len(names) < LEAST_FRAMES:
        raise InputError(
            f"A moving scene needs {LEAST_FRAMES} colour frames or more, and there are {len(names)}"
            f"{f' ({names[0]} to {names[-1]})' if names else ''}: give a longer video."
        )


def guessed_camera(rgb: Array) -> Camera:
    height, width = rgb.shape[:2]
    focal = 1.1 * max(width, height)
    return Camera(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)


def prepared(
    footage: Footage, priors: VideoPriors, tracker: Tracker, threads: int, progress: Progress
) -> Footage:
    """With all that was not given estimated. Depth is sure only where it was measured and still."""

    def each(stage: str, work: Callable[[int], Any]) -> list[Any]:
        found: list[Any] = []
        for start in range(0, len(footage.views), 2 * threads):
            found += for_each(work, range(len(footage.views))[start : start + 2 * threads], threads)
            progress(stage, len(found), len(footage.views))
        return found

    advance, is_sensed = partial(progress, "Following the camera"), footage.is_sensed
    sparse = locate(footage.views, tracker, bool(footage.world), footage.has_camera, advance)
    views = each("Finding depth", lambda i: _dense(sparse, i, is_sensed, priors))
    masks = footage.masks
    if not masks:
        masks = each(
            "Finding what moves",
            lambda i: parallax.moving_regions(views, i, priors.flow, is_sensed),
        )
        if np.mean([mask.mean() for mask in masks]) < LEAST_MOVING:
            masks = [np.zeros_like(mask) for mask in masks]
    views = each("Completing depth", lambda i: _without(views[i], masks[i], is_sensed, priors))
    if not (footage.world or is_sensed):  # such a scene enters no map, so its mesh may guess
        for view, mask in zip(views, masks, strict=True):
            view.confidence = np.maximum(view.confidence, GUESSED * ~mask)
    return replace(
        footage, views=views if footage.world else levelled(views, is_sensed), masks=masks
    )


def _dense(views: Sequence[View], frame: int, is_sensed: bool, priors: VideoPriors) -> View:
    view = views[frame]
    if not view.confidence.any():
        return replace(view, depth=np.full_like(view.depth, 1 / USUAL_NEARNESS))
    if is_sensed:
        return replace(view, depth=1 / completed_nearness(view))
    return parallax.with_parallax_depth(views, frame, priors.flow)


def _without(view: View, mask: Array, is_sensed: bool, priors: VideoPriors) -> View:
    """Flow on and beside moving things says nothing of depth."""
    margin = (
        cv2.dilate(mask.view(np.uint8), np.ones((3, 3) if is_sensed else (11, 11), np.uint8)) > 0
    )
    confidence = view.confidence * ~margin
    if is_sensed or margin.all():
        return replace(view, confidence=confidence)
    weights = ((view.confidence + GUESSED) * ~margin).astype(np.float32)
    if priors.relative_depth:
        weighted = replace(view, confidence=weights)
        depth = with_aligned_depth(weighted, priors.relative_depth(view)).depth
        return replace(view, depth=depth, confidence=confidence)
    nearness = 1 / view.depth
    behind = along_surfaces(nearness, weights, view.rgb).clip(nearness.min(), nearness.max())
    return replace(view, depth=1 / np.where(margin, behind, nearness), confidence=confidence)
