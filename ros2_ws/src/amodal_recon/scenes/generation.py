"""Wide views that no camera had: a scene's points warped along a path, and the holes filled."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from skimage.metrics import structural_similarity

from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array
from amodal_recon.priors.filling import filled_depth, inpaint
from amodal_recon.priors.flow import grey
from amodal_recon.priors.views import View, sampled
from amodal_recon.priors.warping import warp_points
from amodal_recon.scenes.splats.aligning import look
from amodal_recon.scenes.splats.model import Splats, joined
from amodal_recon.scenes.splats.seeding import seed

WIDER, PIXELS = 1.7, 30_000  # than the camera's view; in all
UNRELIABLE_SSIM = 0.3
USUAL_ALPHA = 0.97
CLEAR = 0.9  # an alpha below this needs more splats behind it
BEHIND, WIDTH = 1.03, 1.1  # the latter in pixels: a blur needs no detail, but must not crack
PUSHES = 1.03, 1.05, 1.08, 1.12, 1.2, 1.4, 2.0


class Generated(NamedTuple):
    view: View  # its confidence is 0 where the warp was empty
    frame: int  # whose moving things it shows


def wide_camera(camera: Camera) -> Camera:
    zoom = min((PIXELS / (camera.width * camera.height)) ** 0.5 / WIDER, 0.5)
    width, height = (round(side * WIDER * zoom) for side in camera.shape[::-1])
    return Camera(
        width, height, zoom * camera.fx, zoom * camera.fy, (width - 1) / 2, (height - 1) / 2
    )


def generate(
    sources: Sequence[Splats],
    frames: Sequence[int],
    places: Array,
    camera: Camera,
    fill: Callable[[Sequence[View]], list[Array]],
) -> list[Generated]:
    """`sources` has the splats to warp for each pose."""
    warps = [_warped(each, camera, pose) for each, pose in zip(sources, places, strict=True)]
    seen = [
        (warp, frame)
        for warp, frame in zip(warps, frames, strict=True)
        if warp.confidence.mean() > 0.05
    ]
    found = []
    for (warp, frame), rgb in zip(seen, fill([warp for warp, _ in seen]), strict=True):
        found.append(Generated(replace(warp, rgb=rgb, depth=filled_depth(warp.depth)), frame))
    return found


def _warped(splats: Splats, camera: Camera, pose: Array) -> View:
    """Splats were fitted over black, so they are brighter than they look; at a rim, much so."""
    warp = warp_points(splats.means.cpu().numpy(), splats.colours(), camera, pose)
    valid = ~_widened(warp.confidence == 0)
    rgb = cv2.convertScaleAbs(warp.rgb * valid[..., None], alpha=USUAL_ALPHA)
    depth = np.where(valid, warp.depth, np.nan)
    return replace(warp, rgb=rgb, depth=depth, confidence=warp.confidence * valid)


def with_holes_filled(static: Splats, view: View, witnesses: Sequence[View]) -> Splats:
    """A guess that would hide what a frame saw is pushed back until it does not."""
    # Where a moving thing is in the view, the guess is of what lies behind it.
    behind = warp_points(static.means.cpu().numpy(), static.colours(), view.camera, view.pose)
    is_moving = (view.confidence > 0) & ~(behind.depth <= view.depth * np.float32(1.001))
    if 0 < is_moving.mean() < 0.8:
        depth = np.where(_widened(is_moving), np.nan, view.depth)
        view = replace(view, rgb=inpaint(view.rgb, depth), depth=filled_depth(depth))
    is_clear = look(static, view.camera, view.pose).alpha.cpu().numpy() < CLEAR
    wanted = _widened(is_clear)
    depth = _pushed_back(replace(view, depth=view.depth * np.float32(BEHIND)), witnesses)
    return joined(
        [static, seed(replace(view, depth=depth), wanted & np.isfinite(depth), static, WIDTH)]
    )


def _widened(mask: Array) -> Array:
    return cv2.dilate(mask.view(np.uint8), np.ones((3, 3), np.uint8)) > 0


def _pushed_back(view: View, witnesses: Sequence[View]) -> Array:
    """Its depth, increased until it hides nothing that they are sure of; NaN where it must."""
    view = replace(view, depth=view.depth.copy())
    limits = [np.where(other.confidence > 0, other.depth, np.float32(0)) for other in witnesses]
    for push in (*PUSHES, np.nan):
        hides = np.zeros(view.camera.shape, bool)
        for other, limit in zip(witnesses, limits, strict=True):
            at = view.seen_from(other.camera, other.pose)
            hides |= at[2] < sampled(limit, at)
        view.depth[hides] *= push
    return view.depth


def to_supervise(splats: Splats, view: View) -> Array:
    """Where the warp is empty, or so unlike the scene that one of them is unreliable."""
    rendered, is_empty = look(splats, view.camera, view.pose).rgb(), view.confidence == 0
    rendered[is_empty] = view.rgb[is_empty]  # so that only valid pixels differ
    likeness = structural_similarity(grey(rendered), grey(view.rgb), full=True)[1]
    return is_empty | (likeness < UNRELIABLE_SSIM)
