"""The frame in which a scene is built."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from amodal_recon.geometry import poses
from amodal_recon.jit import Array
from amodal_recon.priors.views import View

NOMINAL_DEPTH = 3.0  # of a scene whose scale is unknown
ORIGIN_STEP_M = 100.0


def levelled(views: Sequence[View], is_metric: bool = False) -> list[View]:
    """With z up, as far as cameras that were held upright tell, and x ahead of the first."""
    turns = np.array([view.pose[:3, :3] for view in views])
    rights, up = turns[:, :, 0], -turns[:, :, 1].mean(axis=0)
    up = np.linalg.solve(rights.T @ rights / len(views) + 0.05 * np.eye(3), up)
    up /= np.linalg.norm(up)
    left = np.cross(up, np.cross(up, rights[0]))
    left /= np.linalg.norm(left)
    turn = np.array([np.cross(left, up), left, up])
    typical = np.median([view.typical_depth for view in views])
    scale = np.float32(1 if is_metric else NOMINAL_DEPTH / typical)
    return [
        replace(
            view,
            pose=poses.compose(turn @ own, scale * turn @ (view.position - views[0].position)),
            depth=scale * view.depth,
        )
        for view, own in zip(views, turns, strict=True)
    ]


def recentred(views: Sequence[View]) -> tuple[list[View], Array]:
    """The views as measured from an origin near them, and that origin."""
    origin = ORIGIN_STEP_M * np.trunc(views[0].position / ORIGIN_STEP_M) + 0.0
    shift = poses.compose(np.eye(3), -origin)
    return [replace(view, pose=shift @ view.pose) for view in views], origin
