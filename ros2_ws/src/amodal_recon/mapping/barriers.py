"""Where the ground itself stops a robot: kerbs, banks, drop-offs and their shadows."""

import math

import numpy as np

from amodal_recon.geometry.cells import MISSING
from amodal_recon.jit import Array, inline, kernel
from amodal_recon.mapping import blocks as b
from amodal_recon.mapping import columns as c
from amodal_recon.mapping import ground as g
from amodal_recon.mapping.columns import Columns
from amodal_recon.mapping.ground import Ground

MAX_SHADOW_M = 5.0


def find_barriers(columns: Columns, ground: Ground) -> tuple[Array, Array]:
    """Masks of the columns that are barriers, and of those among them that cast a shadow."""
    barrier, drop, shadow = np.zeros((3, len(ground.gap)), bool)
    _find(columns, ground, barrier, drop)
    _shade(columns, ground, drop, shadow, barrier)
    return barrier, drop


@inline
def _is_step(columns: Columns, ground: Ground, column: int) -> bool:
    """Whether seen ground nearby is higher or lower than the robot can go."""
    for dx, dy in ((1, 0), (0, 1), (-1, 0), (0, -1), (2, 0), (0, 2), (-2, 0), (0, -2)):
        other = c.beside(columns, column, dx, dy)
        if other != MISSING and ground.gap[other] <= 1:
            run = ground.limits.slope * abs(dx + dy)
            most = max(ground.limits.step + run / 2, 1.25 * run)
            most += max(ground.slack[column], ground.slack[other])
            if abs(ground.height[other] - ground.height[column]) > most:
                return True
    return False


@kernel
def _find(columns: Columns, ground: Ground, barrier: Array, drops: Array) -> None:
    """Mark steps, and where a surface or open air was seen below the ground."""
    limits = ground.limits
    for column in range(len(barrier)):
        if ground.gap[column] == 0:
            barrier[column] = _is_step(columns, ground, column)
            continue
        anchor = ground.anchors[column]
        gap = math.sqrt(anchor[g.X] ** 2 + anchor[g.Y] ** 2)
        # Unseen, a descent half as steep as the robot can take is already treated as a drop.
        steep = min(anchor[g.Z], ground.height[column]) - limits.step - limits.slope / 2 * gap
        below = ground.height[column] - limits.step - 0.02 * gap
        drop = columns.lowest_free[column] < steep
        for i in range(columns.starts[column], columns.starts[column + 1]):
            surfel = columns.surfels[i]
            z = surfel[c.HEIGHT] + 0.0
            low = surfel[c.SOURCE] == b.OBSERVED and z + g.slack(surfel, limits) < below
            if low and not drop and g.patch_around(columns, column, z, limits)[0] >= 3:
                barrier[column], drop = True, z < steep  # one or two may be reflections
        barrier[column] |= drop
        drops[column] = drop and gap < MAX_SHADOW_M * limits.metre


@kernel
def _shade(columns: Columns, ground: Ground, drops: Array, shadow: Array, barrier: Array) -> None:
    """Mark the way back from each drop to the edge."""
    for column in range(len(drops)):
        x, y = ground.anchors[column, g.X], ground.anchors[column, g.Y]
        steps = int(1.5 * math.hypot(x, y)) if drops[column] else 0
        for step in range(1, steps):
            other = c.beside(columns, column, round(x * step / steps), round(y * step / steps))
            if other != MISSING:
                shadow[other] = True
    for column in range(len(drops)):  # widened, since the lines leave gaps at the edge
        for k in range(25 if shadow[column] else 0):
            other = c.beside(columns, column, k % 5 - 2, k // 5 - 2)
            if other != MISSING and ground.gap[other] > 0:
                barrier[other] = True
