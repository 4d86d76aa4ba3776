"""Completes a whole map, one overlapping window at a time."""

import cv2
import numpy as np

from amodal_recon.completion.ridges import ridges
from amodal_recon.completion.window import CELL_M, GROUND_LEVEL, LEVELS, SIDE, Completer, Window
from amodal_recon.jit import Array
from amodal_recon.mapping.guesses import Guess
from amodal_recon.mapping.terrain import Terrain
from amodal_recon.mapping.volume import State, Volume
from amodal_recon.settings import Settings

CORE = 44  # cells of a window that are kept; the rest is context
CORE_M = CORE * CELL_M
REACH_M = 1.5  # nothing is predicted further than this from a column with an observation
LEAST_OCCUPIED = 30  # cells; with fewer, a prediction would be the network's prior alone
LEAST_LEVELS = 4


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


def predict(window: Window, completer: Completer) -> Guess:
    """The predicted surface in the core of a window."""
    points_m, normals, probabilities = np.empty((0, 3)), np.empty((0, 3)), np.empty(0)
    levels = window.occupied.sum(axis=(0, 1))
    # A 2D laser's slice says too little of a room: from it, the network blocks open corridors.
    is_slice = np.count_nonzero(levels) < LEAST_LEVELS and not levels[int(GROUND_LEVEL)]
    if levels.sum() >= LEAST_OCCUPIED and not is_slice:
        unseen = np.array(~(window.occupied | window.free).any(axis=2), np.uint8)
        wanted = cv2.distanceTransform(unseen, cv2.DIST_L2, 3) * CELL_M <= REACH_M
        rim = (SIDE - CORE) // 2 - 1
        wanted[:rim] = wanted[-rim:] = wanted[:, :rim] = wanted[:, -rim:] = False
        points_m, normals, probabilities = ridges(completer.complete(window), wanted)
    margin = (SIDE - CORE) / 2
    kept = (points_m[:, 2] >= CELL_M) & (points_m[:, 2] < (LEVELS - 1) * CELL_M)
    points_m, normals, probabilities = points_m[kept], normals[kept], probabilities[kept]
    # Taller than the window, to replace an answer that was given for another ground height.
    region = np.array([(margin, margin, -LEVELS / 2), (SIDE - margin, SIDE - margin, 1.5 * LEVELS)])
    region_m, points_m = window.corner_m + region * CELL_M, window.corner_m + points_m
    return Guess(State.PREDICTED, region_m, points_m, normals, probabilities, 1.25 * CELL_M)
