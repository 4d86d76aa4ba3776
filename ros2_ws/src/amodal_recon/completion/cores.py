"""The squares that a map is completed in: the middles of overlapping windows."""

import numpy as np

from amodal_recon.completion.window import CELL_M
from amodal_recon.jit import Array
from amodal_recon.mapping.ground import UNREACHED
from amodal_recon.mapping.terrain import Terrain
from amodal_recon.mapping.volume import State, Volume
from amodal_recon.settings import Settings

CORE_M = 44 * CELL_M  # of a window that is kept, however it is turned; the rest is context
REACH_M = 1.5  # nothing is predicted further than this from a column with an observation
Core = tuple[int, int]


def window_centres(volume: Volume, settings: Settings) -> Array:
    """(N, 3) points of the ground, whose windows' cores tile the surfaces seen."""
    terrain, count = Terrain(volume, settings), volume.block_count
    seen = np.flatnonzero(volume.blocks.masks[:count, State.OBSERVED].any(axis=1))
    if not len(seen):
        return np.empty((0, 3))
    tiles = np.unique(terrain.tiles.of_blocks(seen))
    places_m = (8.0 * terrain.tiles.cells[tiles, :2] + 4) * volume.voxel_m
    heights_m = np.median(terrain.of("height", tiles).reshape(-1, 64), axis=1) * volume.voxel_m
    low, high = places_m.min(axis=0), places_m.max(axis=0)
    corner_m = (low + high) / 2 - np.ceil((high - low + REACH_M) / CORE_M) * CORE_M / 2
    cores = cores_near(places_m - corner_m)  # each tile votes on their ground
    cores, which, votes = np.unique(cores, axis=0, return_inverse=True, return_counts=True)
    heights_m = heights_m.repeat(4)
    by_core = heights_m[np.lexsort((heights_m, which.ravel()))]
    return np.c_[corner_m + (cores + 0.5) * CORE_M, by_core[np.cumsum(votes) - (votes + 1) // 2]]


def cores_near(places_m: Array) -> Array:
    """(4 N, 2) cores that (N, 2) places call for: those within half the reach."""
    shifts_m = np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)]) * (REACH_M / 2 - 1e-6)
    return np.floor((places_m[:, None] + shifts_m) / CORE_M).reshape(-1, 2)


def ground_z_m(terrain: Terrain, core: Core) -> float | None:
    """None where no ground is known."""
    voxel_m = terrain.volume.voxel_m
    low, high = (np.add(core, [[0], [1]]) * CORE_M // (8 * voxel_m)).astype(int)
    cells = np.mgrid[low[0] : high[0] + 1, low[1] : high[1] + 1, :1].reshape(3, -1).T
    tiles = terrain.tiles.find(np.ascontiguousarray(cells, np.int32))
    height, gap = (terrain.of(name, tiles[tiles >= 0]) for name in ("height", "gap"))
    if not np.any(gap < UNREACHED):
        return None
    return float(np.median(height[gap < UNREACHED])) * voxel_m


def centre_of(core: Core, ground_z_m: float) -> Array:
    return np.r_[(np.array(core) + 0.5) * CORE_M, ground_z_m]
