"""Carries the ground on into unseen columns, along planes fitted to the seen ones."""

import math

import numpy as np

from amodal_recon.geometry.cells import MISSING, find
from amodal_recon.jit import Array, kernel
from amodal_recon.mapping import columns as c
from amodal_recon.mapping.columns import Columns

FIT_RADIUS_M = 2.0
REACH_M = 10.0
SLOPE_NOISE = 0.01


def carry_on(
    columns: Columns, seen: Array, to_anchor: Array, max_slope: float, metre: float, height: Array
) -> None:
    """Add to each unseen column's height the rise from its anchor.

    The first two columns of `to_anchor` are the cells to there. `metre` is in voxels.
    """
    sums = np.zeros((len(columns.tiles), 4, 4))
    _sum_tiles(seen, height, sums)
    used = np.flatnonzero(sums[:, 3, 3])
    around = np.zeros((len(used), 4, 4))
    _sum_around(columns, sums, used, max(round(FIT_RADIUS_M * metre / 8), 1), around)
    mean = around[:, :3, 3:] / around[:, 3:, 3:]
    spread = around[:, :3, :3] / around[:, 3:, 3:] - mean * mean.swapaxes(1, 2)
    # A small patch, or a lone ring, says nothing of the slope across it.
    across = spread[:, :2, :2] + (0.2 * metre) ** 2 * np.eye(2)
    slope = np.linalg.solve(across, spread[:, :2, 2:])[..., 0]
    roughness = np.sqrt(np.abs(spread[:, 2, 2] - np.sum(slope * spread[:, :2, 2], axis=1)))
    doubt = SLOPE_NOISE + roughness / np.sqrt(np.trace(across, axis1=1, axis2=2))
    size = np.linalg.norm(slope, axis=1) + 1e-9
    slopes = np.zeros((len(sums), 2))
    slopes[used] = slope * (np.clip(size - doubt, 0, max_slope) / size)[:, None]
    _rise(columns, slopes, to_anchor, REACH_M * metre, height)


@kernel
def _sum_tiles(seen: Array, height: Array, sums: Array) -> None:
    """Sums of products of (x, y, z, 1), with x and y from the tile's corner."""
    for column in range(len(seen)):
        if seen[column]:
            point = (column & 7) + 0.0, (column >> 3 & 7) + 0.0, height[column] + 0.0, 1.0
            for i in range(4):
                for j in range(4):
                    sums[column >> 6, i, j] += point[i] * point[j]


@kernel
def _sum_around(columns: Columns, sums: Array, used: Array, reach: int, out: Array) -> None:
    for k in range(len(used)):
        x, y = columns.tiles[used[k], 0], columns.tiles[used[k], 1]
        for dy in range(-reach, reach + 1):
            for dx in range(-reach, reach + 1):
                tile, shift = find(columns.table, (x + dx, y + dy, 0)), (8 * dx, 8 * dy, 0, 0)
                if tile == MISSING or not sums[tile, 3, 3]:
                    continue
                for i in range(4):
                    for j in range(4):
                        moved = shift[i] * sums[tile, 3, j] + shift[j] * sums[tile, i, 3]
                        out[k, i, j] += (
                            sums[tile, i, j] + moved + shift[i] * shift[j] * sums[tile, 3, 3]
                        )


@kernel
def _rise(columns: Columns, slopes: Array, to_anchor: Array, reach: float, height: Array) -> None:
    for column in range(len(height)):
        dx, dy = int(to_anchor[column, 0]), int(to_anchor[column, 1])
        anchor = c.beside(columns, column, dx, dy)
        if anchor != column and anchor != MISSING:
            fall = slopes[anchor >> 6, 0] * dx + slopes[anchor >> 6, 1] * dy
            height[column] -= fall * min(reach / math.hypot(dx, dy), 1.0)
