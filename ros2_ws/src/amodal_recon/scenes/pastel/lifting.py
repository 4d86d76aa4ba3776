"""Gives moving regions a depth, and lifts their tracks into scaffolds."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from scipy import ndimage

from amodal_recon.geometry import poses
from amodal_recon.jit import Array
from amodal_recon.priors.flow import Tracker, at_pixels
from amodal_recon.priors.views import View
from amodal_recon.scenes.pastel.scaffold import Scaffold, build_scaffold

SPAN = 6  # gaps between frames, in one scaffold
NODES_ACROSS = 70  # to the root of an image's area
IN_FRONT = 1.04
LEAP = 0.15  # of a sensed depth; a track that changes by more in one frame slid off an edge


def layered(view: View, mask: Array, background: Array) -> View:
    """Each moving region is upright, as near as the nearest of the background that it touches."""
    behind = cv2.GaussianBlur(cv2.dilate(1 / background, np.ones((9, 9), np.uint8)), (0, 0), 2)
    labels, count = ndimage.label(mask)
    contacts = [
        np.quantile(1 / background[box][labels[box] == i], 0.9)
        for i, box in enumerate(ndimage.find_objects(labels), 1)
    ]
    layers = np.array([0, *contacts], np.float32)[labels] if count else behind
    return replace(view, depth=1 / (IN_FRONT * np.maximum(layers, behind)))


def scaffolds(
    views: Sequence[View], masks: Sequence[Array], first: int, tracker: Tracker, is_sensed: bool
) -> list[Scaffold]:
    """One for each SPAN of these views, of which the first is the tracker's frame `first`."""
    spans = [slice(start, start + SPAN + 1) for start in range(0, len(views) - 1, SPAN)]
    return [_scaffold(views[s], masks[s], first + s.start, tracker, is_sensed) for s in spans]


def _scaffold(
    views: Sequence[View], masks: Sequence[Array], first: int, tracker: Tracker, is_sensed: bool
) -> Scaffold:
    apart_px = max(round(masks[0].size ** 0.5 / NODES_ACROSS), 2)
    lattice = np.array(masks)[:, apart_px // 2 :: apart_px, apart_px // 2 :: apart_px]
    lattice[0, 0, 0] |= not lattice.any()  # so that there is a node
    frame, row, column = np.nonzero(lattice)
    queries = np.c_[first + frame, np.c_[column, row] * apart_px + apart_px // 2]
    pixels, visible = tracker(range(first, first + len(views)), queries, False)
    depths = np.array([at_pixels(v.depth, at, 0) for v, at in zip(views, pixels, strict=True)])
    if is_sensed:
        leaps = np.r_[
            [0 * frame], np.cumsum(np.abs(np.diff(np.log(depths), axis=0)) > LEAP, axis=0)
        ]
        visible &= leaps == leaps[frame, np.arange(len(frame))]
    fx, fy, cx, cy = views[0].camera.intrinsics
    points = np.dstack([(pixels - (cx, cy)) / (fx, fy), np.ones_like(depths)]) * depths[..., None]
    curves = np.array([poses.transform(v.pose, at) for v, at in zip(views, points, strict=True)])
    return build_scaffold(curves, visible, apart_px / fx * depths[frame, np.arange(len(frame))])
