"""The height of the ground in every column, grown outwards from where the robot has been.

A seen surface is ground if the robot could drive onto it from the nearest ground, so ramps are
ground and table tops are not. Other columns carry on the plane of the nearest ground.
"""

import math
from typing import NamedTuple

import numpy as np

from amodal_recon.geometry.cells import MISSING
from amodal_recon.jit import Array, inline, kernel
from amodal_recon.mapping import blocks as b
from amodal_recon.mapping import columns as c
from amodal_recon.mapping.columns import Columns
from amodal_recon.mapping.ground_planes import carry_on
from amodal_recon.mapping.volume import Waypoint
from amodal_recon.settings import Settings

FAR = 255  # gaps, in cells, are not told apart beyond this
UNREACHED = FAR + 1
GLIMPSE_ERROR_M = 0.06
# Columns of an anchor: the nearest ground. X and Y are in cells from the column itself.
X, Y, Z, SLOPE_X, SLOPE_Y = range(5)


class Limits(NamedTuple):
    step: float  # voxels
    slope: float
    metre: float  # voxels


class Ground(NamedTuple):
    """By column, in voxels."""

    height: Array  # float32
    gap: Array  # int16 cells to the anchor; 0 where the ground itself was seen
    slack: Array  # float32: how far off the height of seen ground may be
    anchors: Array  # (columns, 5) float32
    limits: Limits


class Start(NamedTuple):
    """The ground where the track begins, in voxels."""

    level: float
    lift: float  # of that level over the base frame
    evidence: float  # the number of surfels that it was judged from


def limits_of(settings: Settings, voxel_m: float) -> Limits:
    return Limits(settings.max_step / voxel_m, float(settings.max_slope), 1 / voxel_m)


def grow_ground(columns: Columns, ground: Ground, track_m: Array, start: Start) -> None:
    """Fill in the UNREACHED columns, from the others and from the rows of a track."""
    limits, count = ground.limits, len(ground.gap)
    x, y, _, base_z = (track_m[:, :4] * limits.metre).T
    # Without a base frame only the start is trusted.
    trusted = np.isfinite(base_z) | (track_m[:, 5] == 0)
    z = np.where(np.isfinite(base_z), base_z + start.lift, start.level)
    queue = np.full(count + 2 * UNREACHED, -2, np.int32)
    _grow(columns, ground, np.c_[x, y, z, np.where(trusted, 1, FAR)], queue)
    carry_on(columns, ground.gap == 0, ground.anchors, limits.slope, limits.metre, ground.height)


def find_start(first: Waypoint, columns: Columns, limits: Limits) -> Start:
    """The base frame's height, or z = 0, unless the floor is plainly somewhere else."""
    surfels, expected = columns.surfels, float(np.nan_to_num(first.base_z)) * limits.metre
    if first.base_on_ground:
        return Start(expected, 0, math.inf)
    level = np.hypot(surfels[:, c.SLOPE_X], surfels[:, c.SLOPE_Y]) < limits.slope + 0.1
    level &= surfels[:, c.SOURCE] == b.OBSERVED
    found = np.flatnonzero(level & (surfels[:, c.HEIGHT] < first.sensor_z * limits.metre))
    tiles = columns.tiles[c.tiles_of(columns, found), :2]
    away = np.hypot(*(8.0 * tiles + 4 - np.array(first[:2]) * limits.metre).T)
    enough = max(round(8 * limits.metre**2), 200)
    heights = np.sort(surfels[found[np.argsort(away, kind="stable")[:enough]], c.HEIGHT])
    evidence = len(heights) if len(heights) < enough else math.inf
    if len(heights) < 30 or np.mean(np.abs(heights - expected) < limits.step) > 0.1:
        return Start(expected, 0, evidence)
    support = np.searchsorted(heights, heights + limits.step) - np.arange(len(heights))
    lowest = int(np.argmax(support >= 0.4 * support.max()))
    floor = float(np.median(heights[lowest : lowest + support[lowest]]))
    # A level above the expected one is a table, unless z = 0 cannot be the floor at all.
    adrift = math.isnan(first.base_z) and not 0 < first.sensor_z < 2.5
    floor = floor if floor < expected or adrift else expected
    return Start(floor, floor - expected, evidence)


@inline
def patch_around(
    columns: Columns, column: int, z: float, limits: Limits
) -> tuple[int, int, float, float]:
    """Of observed surfels near a point: their number, how many lie flat, and those ones' slope."""
    count, flat, slope_x, slope_y = 0, 0, 0.0, 0.0
    for k in range(25):
        other = c.beside(columns, column, k % 5 - 2, k // 5 - 2)
        if other == MISSING:
            continue
        for i in range(columns.starts[other], columns.starts[other + 1]):
            surfel = columns.surfels[i]
            if surfel[c.SOURCE] == b.OBSERVED and abs(surfel[c.HEIGHT] - z) < limits.step:
                count += 1
                if lies_flat(surfel, limits):
                    flat += 1
                    slope_x, slope_y = slope_x + surfel[c.SLOPE_X], slope_y + surfel[c.SLOPE_Y]
    return count, flat, slope_x / max(flat, 1), slope_y / max(flat, 1)


@inline
def lies_flat(surfel: Array, limits: Limits) -> bool:
    return surfel[c.SLOPE_X] ** 2 + surfel[c.SLOPE_Y] ** 2 < (limits.slope + 0.25) ** 2


@inline
def slack(surfel: Array, limits: Limits) -> float:
    """How far off a surfel's height may be, if it was only glimpsed from afar."""
    return max(1 - surfel[c.WEIGHT] / 0.3, 0.0) * GLIMPSE_ERROR_M * limits.metre


@inline
def _mean_height(columns: Columns, column: int, z: float, limits: Limits) -> float:
    """Pose errors spread one floor over several layers; this is its middle."""
    total, weight = 0.0, 0.0
    for i in range(columns.starts[column], columns.starts[column + 1]):
        surfel = columns.surfels[i]
        near = abs(surfel[c.HEIGHT] - z) < 1.5 * limits.step
        if near and surfel[c.SOURCE] == b.OBSERVED and lies_flat(surfel, limits):
            total, weight = total + surfel[c.WEIGHT] * surfel[c.HEIGHT], weight + surfel[c.WEIGHT]
    return total / weight


@kernel
def _settle(columns: Columns, ground: Ground, column: int) -> None:
    """Given a column's anchor, look for ground in it, which becomes its own anchor."""
    anchor, limits = ground.anchors[column], ground.limits
    dx, dy, z = -anchor[X] + 0.0, -anchor[Y] + 0.0, anchor[Z] + 0.0
    gap = math.sqrt(dx * dx + dy * dy) + 1e-6
    ground.height[column], rise = z, anchor[SLOPE_X] * dx + anchor[SLOPE_Y] * dy
    # A whole step only right beside the anchor, which may itself be the foot of an obstacle.
    best, least = -1, limits.step * (1 if gap < 1.5 else 0.5) + 0.02 * min(gap, 12 * limits.metre)
    slope_x, slope_y = 0.0, 0.0
    for i in range(columns.starts[column], columns.starts[column + 1]):
        surfel = columns.surfels[i]
        climb = surfel[c.HEIGHT] - z
        if surfel[c.SOURCE] != b.OBSERVED or abs(climb) > limits.step + limits.slope * gap:
            continue
        if not lies_flat(surfel, limits):
            continue
        own_x, own_y, flat = surfel[c.SLOPE_X] + 0.0, surfel[c.SLOPE_Y] + 0.0, 1
        if gap > 3 or math.hypot(own_x, own_y) > limits.slope:
            count, flat, own_x, own_y = patch_around(columns, column, z + climb, limits)
            if 2 * flat < count or (flat >= 5 and math.hypot(own_x, own_y) > limits.slope + 0.08):
                continue
        own = own_x * dx + own_y * dy  # both sides must slope towards each other
        expected = (own if abs(own) < abs(rise) else rise) if own * rise > 0 else 0.0
        if gap > 3 and flat >= 12:  # a lone ring's slope is only that of the line to the last ring
            expected += ((own + rise) / 2 - expected) * min(2 * limits.metre / gap, 1.0)
        if abs(climb - expected) < least:
            best, least, slope_x, slope_y = i, abs(climb - expected), own_x, own_y
    if best >= 0:
        ground.gap[column], ground.slack[column] = 0, slack(columns.surfels[best], limits)
        ground.height[column] = _mean_height(
            columns, column, columns.surfels[best, c.HEIGHT], limits
        )
        # The anchor climbs no faster than the robot, so a kerb cannot be taken in two half steps.
        most = limits.slope * gap + (limits.step if gap > 3 else 0.0)
        anchor[X], anchor[Y] = 0, 0
        anchor[Z] = z + min(max(ground.height[column] - z, -most), most)
        share = min(1.5 * gap / limits.metre, 0.7)
        anchor[SLOPE_X] += share * (slope_x - anchor[SLOPE_X])
        anchor[SLOPE_Y] += share * (slope_y - anchor[SLOPE_Y])


@inline
def _push(queue: Array, count: int, column: int, gap: int) -> None:
    """`queue` holds each column's successor (-2 if not queued), then first and last by gap."""
    if queue[column] == -2:
        first, last = count + 2 * gap, count + 2 * gap + 1
        queue[first if queue[first] < 0 else queue[last]] = column
        queue[last], queue[column] = column, -1


@kernel
def _grow(columns: Columns, ground: Ground, seeds: Array, queue: Array) -> None:
    """Always extend the column with the shortest gap, so that seen ground is walked first."""
    count, anchors = len(ground.gap), ground.anchors
    for column in range(count):
        if ground.gap[column] != UNREACHED:
            _push(queue, count, column, ground.gap[column] + 0)
    for seed in range(len(seeds)):
        column = c.column_at(columns, math.floor(seeds[seed, 0]), math.floor(seeds[seed, 1]))
        if column != MISSING and ground.gap[column] == UNREACHED:
            ground.height[column] = anchors[column, Z] = seeds[seed, 2]
            ground.gap[column] = int(seeds[seed, 3])
            if seeds[seed, 3] < FAR:
                _settle(columns, ground, column)
            _push(queue, count, column, ground.gap[column] + 0)
    level = 0
    while level <= FAR:
        column = queue[count + 2 * level] + 0
        if column < 0:
            level += 1
            continue
        queue[count + 2 * level], queue[column] = queue[column], -2
        for dx, dy in ((1, 0), (0, 1), (-1, 0), (0, -1)):
            other = c.beside(columns, column, dx, dy)
            x, y = anchors[column, X] - dx, anchors[column, Y] - dy
            gap = max(min(int(math.sqrt(x * x + y * y) + 0.5), FAR), ground.gap[column] + 0, 1)
            if other != MISSING and gap < ground.gap[other]:
                for k in range(5):
                    anchors[other, k] = anchors[column, k]
                anchors[other, X], anchors[other, Y], ground.gap[other] = x, y, gap
                _settle(columns, ground, other)
                _push(queue, count, other, ground.gap[other] + 0)
                level = min(level, ground.gap[other] + 0)
