"""Confidence-aware depth alignment: whole, sharp depth in the scale of the coarse one."""

from dataclasses import replace

import cv2
import numpy as np

from amodal_recon.jit import Array
from amodal_recon.priors.filling import along_surfaces
from amodal_recon.priors.views import View

FRINGE, EDGE = 0.015, 0.04  # shares of the image, and of the depth


def with_aligned_depth(view: View, relative: Array, is_measured: bool = False) -> View:
    """`relative` is inverse depth at any scale and shift. They are fitted on the more confident
    half of the pixels. What is left over is smooth along surfaces, and is added back.
    Measured depth is only completed."""
    sure = view.confidence > 0
    best, coarse = view.confidence >= np.median(view.confidence[sure]), 1 / view.depth
    terms = np.c_[relative[best], np.ones(best.sum())]
    scale, shift = np.linalg.lstsq(terms, coarse[best], rcond=None)[0]
    nearness = scale * relative + shift
    nearness += along_surfaces(coarse - nearness, view.confidence, view.rgb)
    low, high = np.quantile(coarse[sure], (0.001, 0.999))
    depth = (1 / nearness.clip(0.25 * low, 2 * high)).astype(np.float32)
    return replace(view, depth=np.where(sure & is_measured, view.depth, depth))


def without_fringes(view: View) -> View:
    """A sensor's depth and colour disagree at edges, which would leave their outlines in the air
    and on what is behind. Other views have that surface."""
    side = 2 * round(FRINGE * max(view.camera.shape)) + 1
    sure = view.confidence > 0
    nearest = cv2.erode(
        np.where(sure, view.depth, np.float32(1e9)), np.ones((side, side), np.uint8)
    )
    is_fringe = view.depth > np.where(sure, 1 + 3 * EDGE, 1 + EDGE) * nearest
    depth, confidence = np.where(is_fringe, np.nan, view.depth), view.confidence * ~is_fringe
    return replace(view, depth=depth, confidence=confidence)
