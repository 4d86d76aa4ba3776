"""Dense depth with confidences, from posed views alone.

Each round sweeps depth hypotheses through a view and matches them semi-globally. Later rounds are
finer, sweep along the surface that the one before found, so that slanted ground matches too, and
know from the other views' depths what is hidden in them.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import cv2
import numpy as np

from amodal_recon.jit import Array, for_each
from amodal_recon.priors import matching
from amodal_recon.priors.filling import completed_nearness
from amodal_recon.priors.views import View, compare, neighbours, pixel_mapping
from amodal_recon.priors.warping import warp
from amodal_recon.progress import Advance

ROUNDS = ((3, 0), (2, 24), (1, 24))  # how much the images are reduced; the surface's blur, pixels
SOURCES, WINDOW = 3, 5
MOST_LEVELS, LEVEL_PX = 256, 1.0
STEP, JUMP = 30, 500  # the costs of changing by one level, and by more
NEAREST = 5.0  # times the typical inverse depth
SLIP_PX, WORST_COST, LEAST_PATCH = 1.5, 0.6, 0.0004
BORROWED, LIKE_LEVELS = 0.1, 30.0  # the confidence of such depth; how far its colour may differ


def with_stereo_depth(
    views: Sequence[View], depth: float, threads: int, advance: Advance
) -> list[View]:
    """`depth` is roughly the typical one."""
    sources = [[views.index(each) for each in _sources(view, views, depth)] for view in views]
    found = list(views)
    for done, (factor, blur_px) in enumerate(ROUNDS):
        advance(done, len(ROUNDS))
        sized = [
            replace(before, rgb=view.rgb).resized(*view.reduced(factor).camera.shape[::-1])
            for before, view in zip(found, views, strict=True)
        ]
        swept = [
            _sweep(view, [sized[i] for i in others], depth, blur_px, threads) if others else view
            for view, others in zip(sized, sources, strict=True)
        ]
        found = [
            _cross_checked(view, [swept[i] for i in others])
            for view, others in zip(swept, sources, strict=True)
        ]
        found = [
            _with_borrowed_depth(view, [found[i] for i in others])
            for view, others in zip(found, sources, strict=True)
        ]
    advance(len(ROUNDS), len(ROUNDS))
    return found


def _sources(view: View, views: Sequence[View], depth: float) -> list[View]:
    """The nearest that stand well apart from it."""
    apart = np.array([np.linalg.norm(other.position - view.position) for other in views])
    useful = (apart > min(0.02 * depth, 0.3 * apart.max())) & (apart > 1e-3 * depth)
    return neighbours(view.pose, depth, list(compress(views, useful)), SOURCES)


def _hypotheses(
    view: View, mappings: Sequence[Array], depth: float, blur_px: float
) -> tuple[Array, Array]:
    """A smooth surface of inverse depth, and the offsets from it that are tried."""
    sure = view.confidence > 0
    surface: Array = np.zeros(view.camera.shape, np.float32)
    low, high = 0.0, NEAREST / depth
    if blur_px and sure.mean() > 0.02:
        surface = cv2.GaussianBlur(completed_nearness(view), (0, 0), blur_px)
        low, high = np.quantile(1 / view.depth[sure] - surface[sure], (0.001, 0.999))
    centre = view.camera.cx, view.camera.cy, 1, 1 / depth
    shifts = []  # pixels for each unit of inverse depth
    for mapping in mappings:
        at, step = mapping @ centre, mapping[:, 3]
        shift = np.linalg.norm(step[:2] - at[:2] / at[2] * step[2]) / abs(at[2])
        shifts.append(shift + abs(step[2]) * view.camera.width / 4)
    level = LEVEL_PX / np.mean(shifts[:2])
    low, high = low - 8 * level, high + 8 * level
    count = min(16 * int((high - low) / level / 16 + 1), MOST_LEVELS)
    return surface, np.linspace(low, high, count)


def _floats(view: View) -> Array:
    rgb = view.rgb.astype(np.float32)
    return np.dstack([rgb, cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)]) - np.float32(128)


def _mean(image: Array, out: Array | None = None) -> Array:
    return cv2.blur(image, (WINDOW, WINDOW), out)


def _sweep(view: View, others: Sequence[View], depth: float, blur_px: float, threads: int) -> View:
    mappings = [pixel_mapping(view, each.camera, each.pose).astype(np.float32) for each in others]
    surface, offsets = _hypotheses(view, mappings, depth, blur_px)
    ours, shape = _floats(view), view.camera.shape
    theirs = [
        (mapping, ours, _floats(each), np.where(each.confidence > 0, each.depth, np.float32("nan")))
        for mapping, each in zip(mappings, others, strict=True)
    ]
    grey = ours[..., 3].copy()
    mean = _mean(grey).ravel()
    variance = _mean(grey * grey).ravel() - mean * mean
    costs = np.empty((len(offsets), grey.size), np.uint8)

    def measure(levels: Array) -> None:
        moments, means = np.empty((2, *shape, 4), np.float32)
        states, tally = np.empty(shape, np.uint8), np.zeros((3, grey.size), np.float32)
        for level in levels:
            for source in theirs:
                matching.look_up(surface, offsets[level], *source, moments, states)
                _mean(moments, means)
                matching.add_cost(mean, variance, means.ravel(), states.ravel(), tally)
            matching.settle(tally, costs[level])

    for_each(measure, np.array_split(np.arange(len(offsets)), threads), threads)
    levels, cost = _match_semi_globally(cv2.transpose(costs), grey)
    nearness = surface + cv2.medianBlur(levels, 3) * (offsets[1] - offsets[0]) + offsets[0]
    confidence = np.maximum(1 - _mean(cost) / (WORST_COST * matching.WORST), 0) * (nearness > 0)
    depths = 1 / np.maximum(nearness, 0.01 / depth)
    return replace(view, depth=depths.astype(np.float32), confidence=confidence)


def _match_semi_globally(costs: Array, grey: Array) -> tuple[Array, Array]:
    """From (pixels, levels) costs, each pixel's level and its cost."""
    count, sums = costs.shape[1], np.zeros(costs.shape, np.uint16)
    for way in (1, -1):
        paths = np.zeros((2, grey.shape[1] + 2, 4, count + 3), np.uint16)
        paths[..., [0, count + 1]] = 30_000
        volumes = (each.reshape(*grey.shape, count) for each in (costs, sums))
        matching.aggregate(next(volumes), grey, way, STEP, JUMP, paths, next(volumes))
    levels, cost = np.empty((2, *grey.shape), np.float32)
    matching.choose(costs, sums, levels.ravel(), cost.ravel())
    return levels, cost


def _cross_checked(view: View, others: Sequence[View]) -> View:
    """Sure only where another view found the same point, and not in specks."""
    agreed = np.zeros(view.camera.shape, bool)
    for other in others:
        found = compare(view, other)
        agreed |= (found.slip_px < SLIP_PX) & found.agrees(0.03) & (found.confidence > 0)
    agreed &= view.confidence > 0
    steps = np.where(agreed, 500 * np.log(view.depth) % 30_000 + 1, 0).astype(np.int16)
    cv2.filterSpeckles(steps, 0, round(LEAST_PATCH * steps.size), 8)
    return replace(view, confidence=view.confidence * (steps > 0))


def _with_borrowed_depth(view: View, others: Sequence[View]) -> View:
    """A view far from the rest matches badly, but sees surface that they have found together."""
    depth, confidence = view.depth.copy(), view.confidence.copy()
    for other in others:
        sure = np.where(other.confidence > BORROWED, other.depth, np.float32("nan"))
        warped = warp(replace(other, depth=sure), view.camera, view.pose)
        has = np.isfinite(warped.depth)
        gain = (view.rgb[has].sum() + 1) / (warped.rgb[has].sum() + 1)
        apart = np.abs(np.float32(gain) * warped.rgb - view.rgb).mean(axis=2) * has
        is_like = _mean(apart) < LIKE_LEVELS * _mean(has.astype(np.float32))
        taken = has & is_like & (confidence == 0)
        depth[taken], confidence[taken] = warped.depth[taken], BORROWED
    return replace(view, depth=depth, confidence=confidence)
