"""The cube around a view's points, and the distance field of those points in it.

Fields are indexed (z, y, x) along optical axes, and run from -1 on a surface to 1 in the open.
"""

import numpy as np

from amodal_recon.completion.fields import Lattice, UnusableView
from amodal_recon.completion.volfill.config import TRUNCATION, Config
from amodal_recon.geometry import poses
from amodal_recon.jit import Array, kernel

LEAST_POINTS = 64
VALUES = (2 * np.sqrt(np.arange(TRUNCATION**2 + 1)) / TRUNCATION - 1).astype(np.float32)


def levelled(pose: Array) -> Array:
    """An optical pose with the same position and heading, and neither pitch nor roll."""
    forward, down = pose[:3, 2], pose[:3, 1]
    x, y, _ = forward + down * forward[2] ** 3  # straight down, the image's top is ahead
    return poses.from_angles(pose[:3, 3], np.arctan2(y, x)) @ poses.BODY_FROM_OPTICAL


def bounds(points_m: Array) -> tuple[Array, Array]:
    """The cube's lowest corner and its extent, for (N, 3) finite float32 points."""
    if len(points_m) < LEAST_POINTS:
        raise UnusableView("The view is empty: next to none of its pixels have a depth in range.")
    low, high = np.percentile(np.ascontiguousarray(points_m.T), (1, 99), axis=1).astype(np.float32)
    middle, half = (low + high) / 2, np.float32(1.1) * max((high - low).max() / 2, np.float32(1e-4))
    return middle - half, (middle + half) - (middle - half)


def squared_distances(points_m: Array, low_m: Array, extent_m: Array, grid: int) -> Array:
    """uint8: in voxels, from each voxel to the nearest that holds a point, and at most 9."""
    inside = points_m[np.all((points_m >= low_m) & (points_m <= low_m + extent_m), axis=1)]
    voxels = np.minimum(((inside - low_m) / (extent_m / grid)).astype(np.int64), grid - 1)
    squared, spare = np.full((2, grid + 4, grid + 4, grid + 4), TRUNCATION**2, np.uint8)
    x, y, z = voxels.T + 2  # a rim keeps one row from reaching into the next
    squared[z, y, x] = 0
    for stride in squared.strides:
        _spread(squared.reshape(-1), stride, spare.reshape(-1))
        squared, spare = spare, squared
    return squared[2:-2, 2:-2, 2:-2]


@kernel
def _spread(squared: Array, stride: int, out: Array) -> None:
    """The least of squared[i + k] + k * k, over two steps each way."""
    a, b, c, d = squared, squared[stride:], squared[2 * stride :], squared[3 * stride :]
    e, target = squared[4 * stride :], out[2 * stride :]
    for i in range(len(e)):
        target[i] = min(c[i], np.uint8(min(b[i], d[i]) + 1), np.uint8(min(a[i], e[i]) + 4))


def visible_field(points_m: Array, grid: int) -> tuple[Lattice, Array]:
    """The cube, in the points' own frame, and the network's input."""
    low_m, extent_m = bounds(points_m)
    lattice = Lattice(low_m.astype(float), np.eye(3)[::-1], float(extent_m[0]) / grid, (grid,) * 3)
    return lattice, VALUES[squared_distances(points_m, low_m, extent_m, grid)]


def cube_of(points_m: Array, pose: Array, config: Config) -> tuple[Lattice, Array]:
    """`visible_field` for a camera's points and pose, with the cube placed in the world."""
    cube_pose = levelled(pose) if config.levelled else pose
    points_m = poses.transform(poses.invert(cube_pose) @ pose, points_m)
    lattice, field = visible_field(points_m.astype(np.float32), config.grid)
    return lattice.moved(cube_pose), field
