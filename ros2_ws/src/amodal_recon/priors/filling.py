"""Fills holes in depth and in colour from what is around them. It invents no detail."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from amodal_recon.jit import Array, kernel
from amodal_recon.priors.views import View
from amodal_recon.priors.warping import warp

REACH = 0.05  # of the image's long side, where the colour is even
EDGE_LEVELS = 25.0  # a change of colour that counts as much as that reach
FADING = 0.35  # of that preference at each coarser level: a wide gap is no disocclusion
REACH_OUT = 8  # a pixel covered by one part in so many counts as known, which keeps a fill local
FILL_SIDE = 400  # pixels; planes are fitted at this size or less
BACKGROUND, BEHIND = 8, 4  # the power of its depth by which a pixel counts: in holes, in planes


@kernel
def _smear(values: Array, holds: Array) -> None:
    """Along the rows of (H, W, C) values and back; `holds` is the share that passes each gap."""
    for y in range(values.shape[0]):
        line = values[y]
        for x in range(1, len(line)):
            for c in range(line.shape[1]):
                line[x, c] += holds[y, x - 1] * (line[x - 1, c] - line[x, c])
        for x in range(len(line) - 2, -1, -1):
            for c in range(line.shape[1]):
                line[x, c] += holds[y, x] * (line[x + 1, c] - line[x, c])


def along_surfaces(values: Array, weights: Array, rgb: Array) -> Array:
    """At each pixel, the plane that fits the weighted values which no edge of `rgb` cuts it off
    from. The weights fall off as in Gastal and Oliveira's domain transform."""
    height, width = values.shape
    ratio = min(FILL_SIDE / max(height, width), 1)
    size = max(round(width * ratio), 2), max(round(height * ratio), 2)
    y, x = np.arange(height)[:, None] / max(height, width), np.arange(width) / max(height, width)
    w = weights.astype(float)
    d = np.where(weights > 0, values, 0)
    terms = (1, x, y, x * x, x * y, y * y, d, d * x, d * y)
    sums = np.dstack([cv2.resize(w * each, size, interpolation=cv2.INTER_AREA) for each in terms])
    guide = cv2.resize(cv2.medianBlur(rgb, 5), size, interpolation=cv2.INTER_AREA).astype(float)
    for share in (0.87, 0.44, 0.22):
        for _ in "xy":
            gaps = np.abs(np.diff(guide, axis=1)).mean(axis=2) / EDGE_LEVELS
            _smear(sums, np.exp(-np.sqrt(2) / share * (gaps + 1 / (REACH * max(size)))))
            sums, guide = sums.swapaxes(0, 1).copy(), guide.swapaxes(0, 1)
    mx, my, xx, xy, yy, md, dx, dy = np.moveaxis(sums[..., 1:] / (sums[..., :1] + 1e-300), 2, 0)
    level = (0.1 * REACH) ** 2  # keeps the plane level where the samples cannot tilt it
    xx, xy, yy = xx - mx * mx + level, xy - mx * my, yy - my * my + level
    dx, dy, determinant = dx - md * mx, dy - md * my, xx * yy - xy * xy
    a, b = (yy * dx - xy * dy) / determinant, (xx * dy - xy * dx) / determinant
    a, b, c = (cv2.resize(each, (width, height)) for each in (a, b, md - a * mx - b * my))
    return (a * x + b * y + c).astype(np.float32)


def completed_nearness(view: View) -> Array:
    """Inverse depth: the view's own where it is sure, and elsewhere that surface continued."""
    nearness, sure = 1 / view.depth, view.confidence > 0
    low, high = np.quantile(nearness[sure], (0.002, 0.998))
    # What only one view sees is mostly behind something, so further surface counts for more.
    lean = np.nan_to_num(view.depth / view.typical_depth).clip(0.3, 3) ** BEHIND
    weights = view.confidence * lean
    filled = along_surfaces(nearness, weights, view.rgb).clip(0.8 * low, 1.5 * high)
    return np.where(sure, nearness, filled).astype(np.float32)


def from_background(image: Array, depth: Array) -> Array:
    """A (H, W, C) float32 image, filled where `depth` is NaN. A hole opens behind things, so what
    is further counts for more."""
    known = np.isfinite(depth)
    lean = np.where(known, np.clip(depth / np.median(depth[known]), 0.2, 5) ** BACKGROUND, 0)
    return _pull_push(np.where(known[..., None], image, 0), known.astype("f4"), lean.astype("f4"))


def filled_depth(depth: Array) -> Array:
    return 1 / from_background(1 / depth[..., None], depth)[..., 0]


def _pull_push(image: Array, cover: Array, lean: Array) -> Array:
    if cover.min() >= 1 or max(cover.shape) <= 1:
        return image
    weight, coarse_cover = cv2.pyrDown(lean * cover), cv2.pyrDown(cover)
    coarse = np.atleast_3d(cv2.pyrDown(image * (lean * cover)[..., None]))
    coarse = _pull_push(
        coarse / (weight[..., None] + 1e-30),
        np.minimum(REACH_OUT * coarse_cover, 1),
        (weight / (coarse_cover + 1e-30)) ** FADING,
    )
    wide = np.atleast_3d(cv2.pyrUp(coarse, dstsize=cover.shape[::-1]))
    return wide + cover[..., None] * (image - wide)


def inpaint(rgb: Array, depth: Array) -> Array:
    return from_background(rgb.astype(np.float32), depth).round().clip(0, 255).astype(np.uint8)


def inpaint_video(views: Sequence[View]) -> list[Array]:
    """Each frame's holes take what was made up for the one before, where that reaches."""
    filled: list[View] = []
    for view in views:
        rgb, depth = view.rgb, view.depth
        if filled:
            before, holes = warp(filled[-1], view.camera, view.pose), np.isnan(depth)
            rgb = np.where(holes[..., None], before.rgb, rgb)
            depth = np.where(holes, before.depth, depth)
        filled.append(replace(view, rgb=inpaint(rgb, depth), depth=filled_depth(depth)))
    return [view.rgb for view in filled]
