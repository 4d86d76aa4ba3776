"""Shows views from another place: a forward warp with a z-buffer."""

from collections.abc import Sequence

import cv2
import numpy as np

from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array, i64, inline, kernel, plain
from amodal_recon.priors.views import View, sampled, separation

CLEAN_WINDOW = 5
SAME_SURFACE = 0.04  # of the depth
GUESS_WEIGHT, FEATHER = 0.1, 0.03  # the latter is a share of the image's long side


@inline
def _footprint(at: Array, i: int, depth: Array) -> tuple[int, int, int, int]:
    """The two rows and columns around a point, so that there are no cracks up to twice the size."""
    (height, width), x, y = depth.shape, at[0, i], at[1, i]
    if not (at[2, i] > 0 and -1 < x < width and -1 < y < height):
        return 0, 0, 0, 0
    left, top = i64(np.floor(x)), i64(np.floor(y))
    return max(top, 0), min(top + 2, height), max(left, 0), min(left + 2, width)


@kernel
def _splat(at: Array, depth: Array) -> None:
    for i in range(at.shape[1]):
        top, bottom, left, right = _footprint(at, i, depth)
        for v in range(top, bottom):
            for u in range(left, right):
                if not depth[v, u] < at[2, i]:
                    depth[v, u] = at[2, i]


@kernel
def _gather(at: Array, colours: Array, depth: Array, sums: Array) -> None:
    """Adds each point's colour, and a 1, to those of its pixels in which it is in front."""
    for i in range(at.shape[1]):
        top, bottom, left, right = _footprint(at, i, depth)
        for v in range(top, bottom):
            for u in range(left, right):
                for c in range(4 if at[2, i] < (1 + SAME_SURFACE) * depth[v, u] else 0):
                    sums[v, u, c] += colours[i, c] if c < 3 else 1


def warped_depth(view: View, camera: Camera, pose: Array) -> Array:
    depth = np.full(camera.shape, np.nan, np.float32)
    _splat(view.seen_from(camera, pose).reshape(3, -1), depth)
    return depth


def warp_points(points: Array, colours: Array, camera: Camera, pose: Array) -> View:
    """(N, 3) world points in one z-buffer. A pixel has the mean colour of its nearest surface."""
    seen = poses.transform(poses.invert(pose).astype("f4"), points)
    x, y, z = camera.matrix.astype("f4") @ seen.T
    ahead = np.where(z > 0, z, np.nan)
    at, sums = np.array([x / ahead, y / ahead, ahead]), np.zeros((*camera.shape, 4), np.float32)
    depth = np.full(camera.shape, np.nan, np.float32)
    _splat(at, depth)
    _gather(at, plain(colours, np.uint8), depth, sums)
    valid = _cleaned(np.isfinite(depth))
    rgb = (sums[..., :3] / sums[..., 3:].clip(1) * valid[..., None]).round().astype(np.uint8)
    return View("", rgb, camera, pose, np.where(valid, depth, np.nan), valid.astype(np.float32))


def _cleaned(valid: Array) -> Array:
    return valid & (cv2.blur(valid.astype(np.float32), (CLEAN_WINDOW, CLEAN_WINDOW)) >= 0.5)


def warp(view: View, camera: Camera, pose: Array, clean: bool = True) -> View:
    """A pixel that nothing landed on has no depth. Nor, if `clean`, has one among such holes."""
    warped = View.without_depth(view.name, view.rgb, camera, pose)
    warped.depth = warped_depth(view, camera, pose)
    at = warped.seen_from(view.camera, view.pose)
    height, width = view.camera.shape
    inward = np.minimum(np.minimum(at[0], width - 1 - at[0]), np.minimum(at[1], height - 1 - at[1]))
    valid = inward >= -0.01
    if clean:
        valid = _cleaned(valid)
    warped.depth[~valid] = np.nan
    warped.rgb = sampled(view.rgb, at, cv2.INTER_LINEAR) * valid[..., None]
    trust = np.where(sampled(view.confidence, at) > 0, np.float32(1), np.float32(GUESS_WEIGHT))
    feather = np.clip(inward / (FEATHER * max(height, width)), 0.02, 1)
    warped.confidence = np.where(valid, trust * feather, 0)
    return warped


def blend(views: Sequence[View], camera: Camera, pose: Array, clean: bool = True) -> View:
    """Views warped together. Nearer cameras count for more, and a sure surface hides others."""
    typical = views[0].typical_depth
    warps = [warp(view, camera, pose, clean) for view in views]
    depths, weights = np.array([w.depth for w in warps]), np.array([w.confidence for w in warps])
    front = np.where(weights > GUESS_WEIGHT, depths, np.inf).min(axis=0)
    weights *= ~(depths > (1 + SAME_SURFACE) * front)
    confidence = weights.max(axis=0)
    for weight, view in zip(weights, views, strict=True):
        weight /= separation(pose, view.pose, typical) ** 2 + 1e-8
    depth = np.take_along_axis(depths, weights.argmax(axis=0)[None], 0)[0]
    weights /= weights.sum(axis=0) + 1e-20
    rgb = sum(weight[..., None] * w.rgb for weight, w in zip(weights, warps, strict=True))
    return View("", np.round(rgb).astype(np.uint8), camera, pose, depth, confidence)
