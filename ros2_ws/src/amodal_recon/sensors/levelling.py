"""Finds the floor in a first view, for recordings whose poses know nothing of gravity."""

import numpy as np
from scipy.spatial.transform import Rotation

from amodal_recon.geometry import poses
from amodal_recon.geometry.cells import number_cells
from amodal_recon.jit import Array
from amodal_recon.sensors.frames import DepthFrame, Frame, ScanFrame
from amodal_recon.sensors.tally import Tally

SAMPLES, TRIALS = 2500, 1500
FLATNESS_M = 0.04


def _points_m(frame: DepthFrame | ScanFrame) -> Array:
    points = frame.points_m(5, every=3) if isinstance(frame, DepthFrame) else frame.points
    ranges = np.linalg.norm(points, axis=1)
    return points[(ranges > 0.3) & (ranges < (5 if isinstance(frame, DepthFrame) else 15))]


def level(frame: Frame, optical: bool, tally: Tally) -> Array:
    """World from sensor: over the origin, facing along x, with the floor at z = 0."""
    upright = poses.BODY_FROM_OPTICAL if optical else np.eye(4)
    if isinstance(frame, ScanFrame) and frame.planar:
        return upright
    if not isinstance(frame, DepthFrame | ScanFrame):
        tally.note("The first view has no depth, so the camera is taken to be level, at z = 0.")
        return upright
    points, rng = poses.transform(upright, _points_m(frame)), np.random.default_rng(0)
    points = points[number_cells(points // 0.08)[2]]  # or near clutter would outvote the floor
    floor = _lowest_plane(rng.choice(points, SAMPLES), rng, optical) if len(points) > 50 else None
    if floor is None:
        tally.note("No floor is in the first view, so the sensor is taken to be level, at z = 0.")
        return upright
    normal, height_m = floor
    tally.note(f"The map is levelled on the floor of the first view, {height_m:.2f} m down.")
    tilt = Rotation.align_vectors([[0, 0, 1]], [normal])[0].as_matrix()
    return poses.compose(tilt, (0, 0, height_m)) @ upright


def _lowest_plane(
    points: Array, rng: np.random.Generator, optical: bool
) -> tuple[Array, float] | None:
    """The best-supported plane under the sensor that has next to nothing beneath it."""
    lower = points[points[:, 2] <= np.median(points[:, 2])]
    a, b, c = rng.choice(lower, (3, TRIALS))
    normals = np.cross(b - a, c - a)
    normals /= np.copysign(np.linalg.norm(normals, axis=1) + 1e-12, normals[:, 2])[:, None]
    heights = -np.sum(normals * a, axis=1)
    above = points @ normals.T + heights
    # A ring of a lidar lies in a plane by itself, seen edge-on: such points do not count.
    steep = np.linalg.norm(points, axis=1)[:, None] < 12 * heights
    support = np.sum((np.abs(above) < FLATNESS_M) & steep, axis=0)
    # A camera may well look down; a lidar is mounted near level.
    possible = (normals[:, 2] > (0.55 if optical else 0.85)) & (heights > 0.12)
    support[~possible | (np.sum(above < -0.2, axis=0) > 0.3 * support)] = 0
    if support.max() < 0.06 * len(points):
        return None
    inliers = points[np.abs(above[:, support.argmax()]) < FLATNESS_M]
    normal = np.linalg.svd(inliers - inliers.mean(axis=0), full_matrices=False)[2][2]
    normal *= np.sign(normal[2])
    return normal, float(-inliers.mean(axis=0) @ normal)
