"""Warped-image-guided inpainting: made-up views between the real ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array
from amodal_recon.priors.filling import filled_depth
from amodal_recon.priors.views import View, neighbours
from amodal_recon.priors.warping import blend
from amodal_recon.scenes.paths import spline_poses, tour

IN_A_GAP, MOST = 6, 36
WARPED_VIEWS = 3
LEAST_COVER = 0.6  # a view with more holes would teach more guess than fact


def pseudo_poses(views: Sequence[View]) -> Array:
    path = np.array([view.pose for view in views])
    path, count = path[tour(path, views[0].typical_depth)], min(IN_A_GAP, MOST // (len(views) - 1))
    within = np.arange(1, max(count, 1) + 1) / (max(count, 1) + 1)
    return spline_poses(path, np.add.outer(np.arange(len(views) - 1), within).ravel())


def pseudo_view(
    views: Sequence[View],
    camera: Camera,
    pose: Array,
    inpaint: Callable[[Array, Array], Array],
    clean: bool,
) -> View | None:
    """Its confidence is 0 where it was inpainted."""
    near = neighbours(pose, views[0].typical_depth, views, WARPED_VIEWS)
    warped = blend(near, camera, pose, clean)
    if np.isfinite(warped.depth).mean() < LEAST_COVER:
        return None
    return replace(warped, rgb=inpaint(warped.rgb, warped.depth), depth=filled_depth(warped.depth))
