"""From a completer's answer to the guesses that the map may take."""

from typing import Protocol

import cv2
import numpy as np

from amodal_recon.completion.cores import CORE_M, REACH_M
from amodal_recon.completion.fields import Completion, Patches
from amodal_recon.completion.views import View
from amodal_recon.completion.window import CELL_M, GROUND_LEVEL, LEVELS, SIDE, Window
from amodal_recon.jit import Array
from amodal_recon.mapping.band import CONFIDENT_PROBABILITY
from amodal_recon.mapping.guesses import Guess, Maker
from amodal_recon.mapping.volume import State

LEAST_OCCUPIED = 30  # cells; with fewer, a prediction would be the network's prior alone
LEAST_LEVELS = 4  # seen in a column, which is more than a 2D laser sees
DOOR_LEVELS = slice(6, 27)  # 0.2 to 1.9 m: a surface seen here is not a doorway's
HEAD_LEVELS = 22, 28  # 1.5 to 2 m: a surface predicted here is a wall, in which a door may be
DOORWAY_PROBABILITY = CONFIDENT_PROBABILITY - 0.01
_AROUND = np.ones((3, 3), np.uint8)


class Completer(Protocol):
    def complete(self, window: Window, view: View | None = None) -> Completion: ...


def abstention(window: Window) -> Guess:
    """No surface, in place of what was predicted in the core of a window."""
    # Taller than the window, to replace an answer that was given for another ground height.
    half_m, height_m = CORE_M / 2, LEVELS * CELL_M
    region_m = np.array([(-half_m, -half_m, -0.6 * height_m), (half_m, half_m, 1.4 * height_m)])
    return Guess(State.PREDICTED, window.centre_m + region_m, *Patches.none())


def predict(window: Window, completer: Completer, view: View | None = None) -> list[Guess]:
    """What replaces the guesses in the core of a window: any fitted surface, then the predicted."""
    nothing, in_reach = abstention(window), None if view else _in_reach(window)
    if in_reach is not None and not in_reach.any():
        return [nothing]
    completion, region_m = completer.complete(window, view), nothing.region_m
    patches = completion.sheets.within(region_m)
    y, x, z = np.floor(window.lattice.to_cells(patches.points_m)).astype(int).T
    y, x = y.clip(0, SIDE - 1), x.clip(0, SIDE - 1)
    doubtful = _possible_doorways(window, y, x, z, patches.probabilities)[y, x]
    patches.probabilities[doubtful] = patches.probabilities[doubtful].clip(0, DOORWAY_PROBABILITY)
    if in_reach is not None:
        patches = patches.chosen(in_reach[y, x] & (z >= 1) & (z < LEVELS - 1))
    fitted = (
        [Guess(State.FITTED, region_m, *completion.fitted.within(region_m), Maker.MONOCULAR)]
        if completion.fitted
        else []
    )
    return [*fitted, Guess(State.PREDICTED, region_m, *patches)]


def _in_reach(window: Window) -> Array:
    """The columns near one that was seen in 3D. From a slice, a network invents furniture."""
    levels = np.count_nonzero(window.occupied | window.free, axis=2)
    seen = (levels >= LEAST_LEVELS) | (window.occupied[..., int(GROUND_LEVEL)] > 0)
    if np.count_nonzero(window.occupied) < LEAST_OCCUPIED or not seen.any():
        return np.zeros_like(seen)
    return cv2.distanceTransform((~seen).view(np.uint8), cv2.DIST_L2, 3) * CELL_M <= REACH_M


def _possible_doorways(window: Window, y: Array, x: Array, z: Array, probabilities: Array) -> Array:
    """The columns of predicted wall of which no part was seen. However likely such a wall is,
    the only way on may lead through it, so it must not become lethal."""
    wall = np.zeros((SIDE, SIDE), np.uint8)
    high = (z >= HEAD_LEVELS[0]) & (z < HEAD_LEVELS[1]) & (probabilities > 0.3)
    wall[y[high], x[high]] = 1
    seen = window.occupied[..., DOOR_LEVELS].max(axis=2)
    return cv2.dilate(wall, _AROUND) > cv2.dilate(seen, _AROUND)
