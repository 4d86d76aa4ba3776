"""A frame's dense depth from the flow to other frames, and what in it does not stand still."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from scipy.ndimage import binary_fill_holes

from amodal_recon.jit import Array
from amodal_recon.priors.filling import along_surfaces
from amodal_recon.priors.flow import Flow
from amodal_recon.priors.views import View, compare, pixel_mapping, sampled

GAPS = 1, 3, 8  # frames
PRIOR_PX = 2.0  # of parallax, that count as much as the surface through the tracks
SURE_PX = 25.0  # of parallax, from which a depth is a measurement
UNLIKE_LEVELS, ASTRAY_PX = 14.0, 1.5
SEEN_THROUGH, WITNESSES = 0.04, 12  # a share of the depth; frames
LEAST_REGION = 0.0008  # of the image


def _around(views: Sequence[View], frame: int, gap: int) -> list[View]:
    found = {min(max(frame + step, 0), len(views) - 1) for step in (-gap, gap)} - {frame}
    return [views[i] for i in sorted(found)]


def _pulled(view: View, other: View) -> tuple[Array, Array, Array]:
    """Where each pixel falls in the other view, whether inside it, and the colours there."""
    at, (height, width) = view.seen_from(other.camera, other.pose), other.camera.shape
    inside = (at[0] >= 0) & (at[0] <= width - 1) & (at[1] >= 0) & (at[1] <= height - 1)
    rgb = view.rgb.copy()
    cv2.copyTo(sampled(other.rgb, at, cv2.INTER_LINEAR), inside.view(np.uint8), rgb)
    return at, inside, rgb


def unlikeness(rgb: Array, other: Array) -> Array:
    """In levels, forgiving a shift of a pixel."""
    near = np.ones((3, 3), np.uint8)
    beyond = cv2.max(
        cv2.subtract(rgb, cv2.dilate(other, near)), cv2.subtract(cv2.erode(other, near), rgb)
    )
    return cv2.blur(np.maximum.reduce(cv2.split(beyond)).astype(np.float32), (3, 3))


def with_parallax_depth(views: Sequence[View], frame: int, flow: Flow) -> View:
    """From sparse depth. Each wider gap is first warped by what the narrower ones found."""
    view = views[frame]
    sparse = 1 / view.depth[view.confidence > 0]
    typical, (low, high) = np.median(sparse), np.quantile(sparse, (0.01, 0.99)) * (0.5, 1.5)
    low, high = float(low), float(high)
    nearness = prior = along_surfaces(1 / view.depth, view.confidence, view.rgb).clip(low, high)
    total, weight = np.zeros((2, *view.camera.shape), np.float32)
    doubt = np.float32(PRIOR_PX / typical) ** 2
    for gap in GAPS:
        for other in _around(views, frame, gap):
            found, trust = _triangulated(replace(view, depth=1 / nearness), other, flow)
            trust *= (found > low - typical) & (found < high)
            total, weight = total + trust * found.clip(low, high), weight + trust
        sums = (cv2.blur(each, (5, 5)) for each in (total + doubt * prior, weight + doubt))
        nearness = np.divide(*sums).clip(low, high)
    parallax_px = np.sqrt(weight) * nearness
    confidence = np.where(parallax_px > SURE_PX, 1 - SURE_PX / 2 / (parallax_px + 1), 0)
    return replace(view, depth=1 / nearness, confidence=confidence.astype(np.float32))


def _triangulated(view: View, other: View, flow: Flow) -> tuple[Array, Array]:
    """Inverse depths, and their weights in pixels squared for each unit squared."""
    at, inside, warped = _pulled(view, other)
    step = np.moveaxis(flow(view.rgb, warped), 2, 0)
    moved = np.indices(view.camera.shape, np.float32)[::-1] + step
    miss = np.array([sampled(axis, moved, cv2.INTER_LINEAR) - axis for axis in at[:2]])
    pole = pixel_mapping(view, other.camera, other.pose)[:, 3, None, None].astype(np.float32)
    slope = (pole[:2] - at[:2] * pole[2]) * (view.depth / at[2])
    squared = (slope**2).sum(axis=0) + 1e-12
    change = (slope * miss).sum(axis=0) / squared
    aside = ((miss - change * slope) ** 2).sum(axis=0)
    unlike = cv2.blur(unlikeness(view.rgb, sampled(warped, moved, cv2.INTER_LINEAR)), (7, 7))
    trust = squared * inside / ((1 + aside / 0.5) * (1 + unlike / 3)) ** 2
    return np.nan_to_num(1 / view.depth + change), np.nan_to_num(trust)


def moving_regions(views: Sequence[View], frame: int, flow: Flow, is_sensed: bool) -> Array:
    """Pixels that, held still, look wrong from most other frames, or that flow astray to both
    neighbours. With a depth sensor, also those that another frame saw through."""
    view = views[frame]
    votes, voters = np.zeros((2, *view.camera.shape), np.int8)
    astray = np.full(view.camera.shape, np.inf, np.float32)
    for gap in GAPS:
        for other in _around(views, frame, gap):
            _, inside, warped = _pulled(view, other)
            if is_sensed:
                inside &= ~(compare(view, other).beyond > SEEN_THROUGH)
            votes += inside & (unlikeness(view.rgb, warped) > UNLIKE_LEVELS)
            voters += inside
            if gap == 1:
                astray = np.minimum(astray, _astray_px(view.rgb, warped, flow))
    moving = (votes > 1) & (2 * votes > voters) | (astray > ASTRAY_PX)
    return tidied(moving | _seen_through(view, views) if is_sensed else moving)


def _astray_px(rgb: Array, warped: Array, flow: Flow) -> Array:
    """Flow spills over edges and wanders on blank walls, so it counts only where it helps."""
    step = flow(rgb, warped)
    moved = np.indices(rgb.shape[:2], np.float32)[::-1] + np.moveaxis(step, 2, 0)
    before, after = (
        cv2.blur(unlikeness(rgb, each), (7, 7))
        for each in (warped, sampled(warped, moved, cv2.INTER_LINEAR))
    )
    return cv2.magnitude(*cv2.split(step)) * (before > after + 1.5)


def _seen_through(view: View, views: Sequence[View]) -> Array:
    found = np.zeros(view.camera.shape, bool)
    for other in views[:: len(views) // WITNESSES + 1]:
        sure = np.where(other.confidence > 0, other.depth, np.float32(0))
        nearest = cv2.erode(sure, np.ones((5, 5), np.uint8))
        at = view.seen_from(other.camera, other.pose)
        found |= at[2] < (1 - SEEN_THROUGH) * sampled(nearest, at)
    return found & (view.confidence > 0)


def _disc(mask: Array, share: float) -> Array:
    side = 2 * max(round(share * mask.size**0.5), 1) + 1
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))


def tidied(mask: Array) -> Array:
    """Without specks and holes, and with a margin."""
    closed = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    closed = cv2.morphologyEx(closed, cv2.MORPH_CLOSE, _disc(mask, 0.015))
    _, labels, sizes, _ = cv2.connectedComponentsWithStats(closed)
    large = (sizes[:, cv2.CC_STAT_AREA] > LEAST_REGION * mask.size)[labels.astype(int)] & (
        labels > 0
    )
    return cv2.dilate(binary_fill_holes(large).astype(np.uint8), _disc(mask, 0.007)) > 0
