"""The first splats: a flat one for each pixel of surface that no earlier view has covered."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch
from scipy.spatial.transform import Rotation

from amodal_recon.geometry import poses
from amodal_recon.jit import Array
from amodal_recon.priors.views import View, compare, neighbours
from amodal_recon.scenes.splats.aligning import rendered_view
from amodal_recon.scenes.splats.harmonics import FLAT
from amodal_recon.scenes.splats.model import Splats, joined, splat_device

HARMONICS = 4  # degree 1: a few views tell no more
WIDTH, THICKNESS, LONGEST = 0.6, 0.2, 4.0  # in pixels
LOGIT = 1.5
SAME_SURFACE = 0.02  # of the depth
RIVALS = 6  # earlier views that a view is compared with
COVERS = 1.5  # about how many of its frames a video sees in all
CLEAR = 0.85  # an alpha


def seed_views(views: Sequence[View], most: int) -> tuple[Splats, float]:
    """About `most` splats or fewer, and how many pixels apart they are."""
    count = 16 * sum(mask.sum() for mask in _novel([view.reduced(4) for view in views]))
    spacing = max(float(count / most) ** 0.5, 1.0)
    views = [view.reduced(spacing) for view in views]
    return joined([seed(*each) for each in zip(views, _novel(views), strict=True)]), spacing


def seed_novel(views: Sequence[View], masks: Sequence[Array], most: int, is_sensed: bool) -> Splats:
    """For a video: each frame adds, within its mask, what the splats so far leave clear or, by a
    sensor's depth, lack. They look alike from all sides, which is safest outside its views."""
    spacing, splats = _spacing(masks, most / COVERS), seed(views[0], np.zeros_like(masks[0]), 1)
    # From the middle, in ever finer steps: few large pieces have few seams.
    offsets = np.arange(len(views)) - len(views) // 2
    for i in np.argsort(-np.where(offsets, offsets & -offsets, len(views)), kind="stable"):
        view = _reduced(views[i], masks[i], spacing)
        shown = rendered_view(splats, view.camera, view.pose)
        novel = shown.confidence < CLEAR
        if is_sensed:
            lacking = (shown.depth > (1 + 3 * SAME_SURFACE) * view.depth).view(np.uint8)
            novel |= cv2.morphologyEx(lacking, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)) > 0
        splats = joined([splats, seed(view, novel & (view.confidence > 0), 1)])
    return splats


def seed_each(views: Sequence[View], masks: Sequence[Array], most: int) -> list[Splats]:
    spacing = _spacing(masks, most)
    small = [_reduced(view, mask, spacing) for view, mask in zip(views, masks, strict=True)]
    return [seed(view, view.confidence > 0, 1) for view in small]


def _spacing(masks: Sequence[Array], most: float) -> float:
    return max(float(np.mean([mask.sum() for mask in masks]) / most) ** 0.5, 1.0)


def _reduced(view: View, mask: Array, spacing: float) -> View:
    return replace(view, confidence=mask.astype(np.float32)).reduced(spacing)


def _novel(views: Sequence[View]) -> list[Array]:
    """Views with the most sure depth go first."""
    order = sorted(views, key=lambda view: -view.confidence.sum())
    masks = []
    for view in views:
        novel, earlier = np.isfinite(view.depth), order[: order.index(view)]
        for other in neighbours(view.pose, view.typical_depth, earlier, RIVALS):
            found = compare(view, other)
            is_as_fine = found.at[2] / other.camera.fx < 2 * view.depth / view.camera.fx
            novel &= ~(found.agrees(SAME_SURFACE) & is_as_fine & (found.slip_px < 2))
        masks.append(novel)
    return masks


def _tangents(points: Array, axis: int, chosen: Array, pixel: Array) -> Array:
    """To the nearer of the two neighbours, which is on the same side of any edge."""
    steps = np.diff(points, axis=axis, prepend=np.float32(1e9), append=np.float32(1e9))
    count = points.shape[axis]
    before, after = (steps.take(np.arange(count) + shift, axis)[chosen] for shift in (0, 1))
    lengths = np.nan_to_num(np.linalg.norm([before, after], axis=2, keepdims=True), nan=np.inf)
    is_joined = lengths.min(axis=0) < 3 * LONGEST * pixel
    return np.where(
        is_joined, np.where(lengths[0] < lengths[1], before, after), np.eye(3)[1 - axis] * pixel
    )


def seed(view: View, chosen: Array, like: Splats | int = HARMONICS, width: float = WIDTH) -> Splats:
    """Along the surface of the view's depth, for the pixels of a mask; with so many harmonics."""
    points = view.points()
    pixel = view.depth[chosen][:, None] / view.camera.fx
    down, across = (_tangents(points, axis, chosen, pixel) for axis in (0, 1))
    normals = np.cross(across, down)
    axes = np.stack([across, np.cross(normals, across), normals], axis=2)
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    widths = np.hypot(*(np.einsum("ni,nij->nj", each, axes[..., :2]) for each in (across, down)))
    scales = np.c_[width * np.minimum(widths, LONGEST * pixel), THICKNESS * pixel]
    turns = (
        Rotation.from_matrix(view.pose[:3, :3] @ axes).as_quat() if len(axes) else np.empty((0, 4))
    )
    harmonics = np.zeros((len(axes), like if isinstance(like, int) else like.harmonics.shape[1], 3))
    harmonics[:, 0] = (view.rgb[chosen] / 255 - 0.5) / FLAT
    means, logits = poses.transform(view.pose, points[chosen]), np.full(len(axes), LOGIT)
    values = means, np.roll(turns, 1, axis=1), np.log(scales), logits, harmonics
    return Splats(
        *(torch.tensor(each, dtype=torch.float32, device=splat_device()) for each in values)
    )
