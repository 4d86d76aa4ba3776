"""Completes a whole map, one overlapping window at a time."""

import cv2
import numpy as np

from amodal_recon.completion.ridges import ridges
from amodal_recon.completion.window import CELL_M, LEVELS, SIDE, Completer, read_window
from amodal_recon.jit import Array
from amodal_recon.mapping import columns as c
from amodal_recon.mapping.ground import find_ground
from amodal_recon.mapping.guesses import Guess
from amodal_recon.mapping.volume import State, Volume
from amodal_recon.settings import Settings

CORE = 44  # cells of a window that are kept; the rest is context
REACH_M = 1.5  # nothing is predicted further than this from a column with an observation
LEAST_OCCUPIED = 30  # cells; with fewer, a prediction would be the network's prior alone


def window_centres(volume: Volume, settings: Settings) -> Array:
    """(N, 3) points of the ground, whose windows' cores tile the surfaces seen."""
    columns = c.columns_of(volume)
    seen = np.flatnonzero(columns.surfels[:, c.SOURCE] == State.OBSERVED)
    if not len(seen):
        return np.empty((0, 3))
    ground = find_ground(volume, columns, settings)
    tiles = np.unique(c.tiles_of(columns, seen))
    places_m = (8.0 * columns.tiles[tiles, :2] + 4) * volume.voxel_m
    heights_m = np.median(ground.height.reshape(-1, 64)[tiles], axis=1) * volume.voxel_m
    core_m, low, high = CORE * CELL_M, places_m.min(axis=0), places_m.max(axis=0)
    corner_m = (low + high) / 2 - np.ceil((high - low + REACH_M) / core_m) * core_m / 2
    # Each tile calls for the cores within half the reach, and votes on their ground.
    shifts_m = np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)]) * (REACH_M / 2 - 1e-6)
    cores = np.floor((places_m[:, None] + shifts_m - corner_m) / core_m).reshape(-1, 2)
    cores, which, votes = np.unique(cores, axis=0, return_inverse=True, return_counts=True)
    heights_m = heights_m.repeat(4)
    by_core = heights_m[np.lexsort((heights_m, which.ravel()))]
    return np.c_[corner_m + (cores + 0.5) * core_m, by_core[np.cumsum(votes) - (votes + 1) // 2]]


def predict(volume: Volume, centre_m: Array, completer: Completer) -> Guess:
    """The predicted surface in the core of one window."""
    window = read_window(volume, *centre_m)
    points_m, normals, probabilities = np.empty((0, 3)), np.empty((0, 3)), np.empty(0)
    if np.count_nonzero(window.occupied) >= LEAST_OCCUPIED:
        unseen = np.array(~(window.occupied | window.free).any(axis=2), np.uint8)
        wanted = cv2.distanceTransform(unseen, cv2.DIST_L2, 3) * CELL_M <= REACH_M
        rim = (SIDE - CORE) // 2 - 1
        wanted[:rim] = wanted[-rim:] = wanted[:, :rim] = wanted[:, -rim:] = False
        points_m, normals, probabilities = ridges(completer.complete(window), wanted)
    margin = (SIDE - CORE) / 2
    region = np.array([(margin, margin, 1), (SIDE - margin, SIDE - margin, LEVELS - 1)])
    region_m, points_m = window.corner_m + region * CELL_M, window.corner_m + points_m
    return Guess(State.PREDICTED, region_m, points_m, normals, probabilities, 1.25 * CELL_M)
