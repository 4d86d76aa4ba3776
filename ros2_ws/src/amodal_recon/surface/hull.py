"""A first guess at which side of unoriented points is outside: what can be seen from afar.

Balls around the points hide the inside. Unlike a flood fill, sight does not leak through one gap.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree

from amodal_recon.geometry.vectors import along, floor, row
from amodal_recon.jit import Array, kernel, spread

BALL = 1.35  # spacings
SIGHTS, LEAST_OPEN = 64, 4  # directions tried from each place, and how many must get out
MARGIN = 0.1  # around the points, in the unit cube


@dataclass
class Hull:
    corner: Array
    cell: float
    values: Array  # signed distances, negative inside

    def distances(self, points: Array) -> Array:
        places = (points - self.corner).T / self.cell
        return ndimage.map_coordinates(self.values, places, order=1, mode="nearest")


def visual_hull(points: Array, spacing: float, threads: int) -> Hull:
    """For points in the unit cube."""
    radius, cell = BALL * spacing, min(max(0.42 * spacing, 0.012), 0.025)
    corner, furthest = points.min(axis=0) - radius - MARGIN, 3 * radius
    shape = ((np.ptp(points, axis=0) + 2 * (radius + MARGIN)) / cell).astype(int) + 2
    places = np.indices(shape).reshape(3, -1).T * cell + corner
    nearest = cKDTree(points).query(places, distance_upper_bound=furthest, workers=threads)[0]
    nearest = nearest.clip(0, furthest).reshape(shape)
    clearance, outside = (nearest - radius) / cell, np.zeros(shape, bool)
    turns = np.arange(SIGHTS) * 37 % SIGHTS  # a spiral, shuffled so that open sights come early
    z, angle = 1 - (2 * turns + 1) / SIGHTS, turns * math.pi * (3 - math.sqrt(5))
    sights = np.c_[np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z]
    spread(lambda i, j: _look_out(clearance, sights, i, j, outside), shape[0], threads, 4)
    # Each place outside is the middle of an empty ball, and so is outside up to the points.
    depth, source = ndimage.distance_transform_edt(~outside, cell, return_indices=True)
    beyond = ndimage.distance_transform_edt(outside, cell) + radius - cell / 2
    return Hull(corner, cell, np.where(outside, beyond, nearest[tuple(source)] - depth))


@kernel
def _look_out(clearance: Array, sights: Array, first: int, stop: int, outside: Array) -> None:
    nx, ny, nz = clearance.shape
    for index in range(first * ny * nz, stop * ny * nz):
        i, j, k = index // (ny * nz), index // nz % ny, index % nz
        escaped = 0
        for sight in range(len(sights) if clearance[i, j, k] > 0 else 0):
            at, step = (i + 0.5, j + 0.5, k + 0.5), clearance[i, j, k]
            while step > 0:
                at = along(at, row(sights, sight, 0), max(step, 1.0))
                x, y, z = floor(at)
                if not (0 <= x < nx and 0 <= y < ny and 0 <= z < nz):
                    escaped += 1
                    break
                step = clearance[x, y, z]
            if escaped == LEAST_OPEN:
                outside[i, j, k] = True
                break
