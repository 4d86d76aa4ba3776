"""What each column holds in the band that the robot occupies above the ground."""

import math
from typing import NamedTuple

import numpy as np

from amodal_recon.geometry.cells import MISSING
from amodal_recon.jit import Array, inline, kernel, u64
from amodal_recon.mapping import blocks as b
from amodal_recon.mapping import columns as c
from amodal_recon.mapping import ground as g
from amodal_recon.mapping.columns import Columns, columns_of
from amodal_recon.mapping.terrain import Terrain

UNKNOWN, FREE, OCCUPIED = -1, 0, 100  # as in nav_msgs/OccupancyGrid
CONFIDENT_PROBABILITY = 0.7
PREDICTED_ERROR_M = 0.08  # a completer's cell
GUESSED_FLOOR_M = 0.35  # lower than any seat


class Band(NamedTuple):
    """int8, by column."""

    map: Array
    completed_map: Array
    seen: Array  # percent of the band's heights; UNKNOWN for an obstacle
    chance: Array  # percent that a guessed obstacle is there


def read_band(terrain: Terrain, tiles: Array, top: float, radius: float) -> Band:
    """For a robot `top` voxels high, with a `radius` in voxels."""
    volume, limits, count = terrain.volume, terrain.limits, 64 * len(tiles)
    columns = columns_of(volume, terrain.tiles, tiles)
    height, gap, barrier = (terrain.of(name, tiles) for name in ("height", "gap", "barrier"))
    free, chance = np.zeros(count, np.int16), np.zeros(count, np.float32)
    _count_free(volume.blocks, *terrain.tiles.stacks(tiles), height, limits.step, top, free)
    band = Band(*np.empty((4, count), np.int8))
    _judge(columns, limits, top, height, gap, barrier, free, band, chance)
    _refute(columns, terrain.track_over(tiles), limits.metre, radius, chance)
    band.completed_map[:] = np.where(chance >= CONFIDENT_PROBABILITY, OCCUPIED, band.map)
    band.chance[:] = np.rint(100 * chance)
    return band


@kernel
def _count_free(
    blocks: b.Blocks,
    stacks: Array,
    stacked: Array,
    height: Array,
    step: float,
    top: float,
    counts: Array,
) -> None:
    for tile in range(len(stacks) - 1):
        first, low, high, full = 64 * tile, math.inf, -math.inf, 0
        for column in range(first, first + 64):
            low, high = min(low, height[column]), max(high, height[column])
        for block in stacked[stacks[tile] : stacks[tile + 1]]:
            for layer in range(8):
                word, z = blocks.masks[block, b.FREE, layer], 8 * blocks.cells[block, 2] + layer
                if not word or z + 1 - low <= step or z - high >= top:
                    continue
                if word == -1 and step < z + 1 - high and z - low < top:
                    full += 1
                    continue
                for bit in range(64):
                    above = z - height[u64(first + bit)]
                    counts[u64(first + bit)] += word >> bit & (step < above + 1) & (above < top)
        for column in range(first, first + 64):
            counts[column] += full


@inline
def _guessed_floor(columns: Columns, column: int, z: float, limits: g.Limits) -> float:
    """Where the ground was not seen, a guess may put it higher than the ground's plane."""
    lowest = math.inf
    for i in range(columns.starts[column], columns.starts[column + 1]):
        surfel = columns.surfels[i]
        if surfel[c.SOURCE] != b.OBSERVED and g.lies_flat(surfel, limits):
            lowest = min(lowest, surfel[c.HEIGHT])
    return lowest if z < lowest < z + GUESSED_FLOOR_M * limits.metre else z


@kernel
def _judge(
    columns: Columns,
    limits: g.Limits,
    top: float,
    height: Array,
    gap: Array,
    barrier: Array,
    free: Array,
    band: Band,
    chance: Array,
) -> None:
    # The voxel next to the ground is seldom seen through, so it alone does not count as unseen.
    heights = max(math.floor(top - limits.step) - 1, 1)
    for column in range(len(height)):
        seen, z, obstacle, floored = gap[column] == 0, height[column], barrier[column], False
        guessed_floor = z if seen else _guessed_floor(columns, column, z, limits)
        for i in range(columns.starts[column], columns.starts[column + 1]):
            surfel = columns.surfels[i]
            above = surfel[c.HEIGHT] - z
            floored |= surfel[c.SOURCE] == b.OBSERVED and abs(above) <= limits.step
            if not limits.step < above <= top:
                continue
            if surfel[c.SOURCE] == b.OBSERVED:
                # Just over seen ground, a flat surface is that ground again: a box hides its floor.
                layer = seen and above < 2 * limits.step and g.lies_flat(surfel, limits)
                obstacle |= not layer and above > limits.step + g.slack(surfel, limits)
            elif surfel[c.SOURCE] == b.FITTED:
                if surfel[c.HEIGHT] > guessed_floor + limits.step:
                    chance[column] = 1
            elif surfel[c.HEIGHT] > guessed_floor + limits.step + PREDICTED_ERROR_M * limits.metre:
                chance[column] = max(chance[column], surfel[c.STRENGTH])
        # Open air where the ground should be: the robot's band there is not known.
        hollow = columns.lowest_free[column] < z - limits.step - 0.02 * gap[column]
        clear = floored or (free[column] > 0 and not hollow)
        band.map[column] = OCCUPIED if obstacle else FREE if clear else UNKNOWN
        band.seen[column] = UNKNOWN if obstacle else min(100 * free[column] // heights, 100)


@kernel
def _refute(columns: Columns, track_m: Array, metre: float, radius: float, chance: Array) -> None:
    """Nothing hidden stands where the robot's base has been."""
    reach = int(radius)
    for i in range(1, len(track_m)):
        x_m, y_m = track_m[i - 1, 0], track_m[i - 1, 1]
        run_x, run_y = track_m[i, 0] - x_m, track_m[i, 1] - y_m
        length_m, driven_m = math.hypot(run_x, run_y), track_m[i, 5] - track_m[i - 1, 5]
        if max(length_m, driven_m) >= 1 or math.isnan(track_m[i - 1, 3] + track_m[i, 3]):
            continue
        steps = int(length_m * metre) + 1
        for step in range(steps + 1):
            x = math.floor((x_m + run_x * step / steps) * metre)
            y = math.floor((y_m + run_y * step / steps) * metre)
            for dy in range(-reach, reach + 1):
                for dx in range(-reach, reach + 1):
                    column = c.column_at(columns, x + dx, y + dy)
                    if column != MISSING and dx * dx + dy * dy <= radius * radius:
                        chance[column] = 0
