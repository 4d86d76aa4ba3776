"""The three 2D grids, from the band that the robot occupies above the local ground."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from amodal_recon.errors import InputError
from amodal_recon.geometry.cells import MISSING
from amodal_recon.jit import Array, inline, kernel, u64
from amodal_recon.mapping import blocks as b
from amodal_recon.mapping import columns as c
from amodal_recon.mapping import ground as g
from amodal_recon.mapping.columns import Columns, columns_of
from amodal_recon.mapping.ground import Ground, find_ground
from amodal_recon.mapping.volume import Volume
from amodal_recon.settings import Settings

UNKNOWN, FREE, OCCUPIED = -1, 0, 100  # as in nav_msgs/OccupancyGrid
CONFIDENT_PROBABILITY = 0.7
PREDICTED_ERROR_M = 0.08  # a completer's cell
GUESSED_FLOOR_M = 0.35  # lower than any seat
MAX_DROP_SHADOW_M = 5.0
MAX_CELLS = 1 << 30


@dataclass
class Grids:
    """int8 arrays, indexed (y, x), with row 0 at the lowest y."""

    origin_m: tuple[float, float]  # the corner of cell (0, 0)
    resolution_m: float
    map: Array
    completed_map: Array
    risk: Array

    def at(self, name: str, points_m: ArrayLike) -> Array:
        """The named grid's values at (N, 2 or more) world points; UNKNOWN outside it."""
        grid, points = getattr(self, name), np.array(points_m, float, ndmin=2)[:, :2]
        cells = np.floor((points - self.origin_m) / self.resolution_m)
        inside = np.all((cells >= 0) & (cells < grid.shape[::-1]), axis=1)
        values = np.full(len(points), UNKNOWN, np.int8)
        x, y = cells[inside].astype(int).T
        values[inside] = grid[y, x]
        return values

    def centres_m(self, chosen: Array) -> Array:
        """(N, 2) world positions of the cells in a mask."""
        return (np.argwhere(chosen)[:, ::-1] + 0.5) * self.resolution_m + self.origin_m


def make_grids(volume: Volume, settings: Settings) -> Grids:
    columns = columns_of(volume)
    ground, count = find_ground(volume, columns, settings), 64 * len(columns.tiles)
    top = _robot_height_m(volume, settings) / volume.voxel_m
    (obstacle, floored, shadow), free_voxels = np.zeros((3, count), bool), np.zeros(count, np.int16)
    lowest_free = np.full(count, np.inf, np.float32)
    chance, widened = np.zeros((2, count), np.float32)
    _count_free(volume.blocks, columns, ground, top, free_voxels, lowest_free)
    _find_obstacles(columns, ground, top, obstacle, floored, chance)
    _find_drops(columns, ground, lowest_free, obstacle, shadow)
    _refute(columns, _driven(volume), settings.robot_radius / volume.voxel_m, chance)
    _widen(columns, chance, settings.robot_radius / volume.voxel_m, widened)

    seen = np.full(count, UNKNOWN, np.int8)
    # Open air where the ground should be: the robot's band there is not known.
    hollow = lowest_free < ground.height - ground.limits.step - 0.02 * ground.gap
    seen[((free_voxels > 0) & ~hollow) | floored] = FREE
    seen[obstacle] = OCCUPIED
    completed = np.where(chance >= CONFIDENT_PROBABILITY, np.int8(OCCUPIED), seen)
    # The voxel next to the ground is seldom seen through, so it alone does not count as unseen.
    band = max(math.floor(top - ground.limits.step) - 1, 1)
    unseen = np.clip(1 - free_voxels / np.float32(band), 0, 1)
    base = settings.unknown_risk * unseen
    risk = np.rint(base + (99 - base) * np.where(unseen > 0, widened, chance)).astype(np.int8)
    risk[obstacle | (risk == 0)] = UNKNOWN

    tiles = columns.tiles[:, :2].astype(np.int64)
    if not count:
        raise InputError("The map is empty, so it has no grids.")
    low = tiles.min(axis=0)
    width, height = tiles.max(axis=0) + 1 - low
    if 64 * int(width) * int(height) > MAX_CELLS:
        raise InputError(
            f"The map spans {8 * width} x {8 * height} cells, over the limit of {MAX_CELLS:,}: "
            "raise --voxel-size, or map a part with --start and --duration."
        )

    def dense(values: Array, outside: int) -> Array:
        grid = np.full((height, 8, width, 8), outside, np.int8)
        grid[tiles[:, 1] - low[1], :, tiles[:, 0] - low[0]] = values.reshape(-1, 8, 8)
        return grid.reshape(8 * height, 8 * width)

    x, y = (8 * low * volume.voxel_m).tolist()
    layers = dense(seen, UNKNOWN), dense(completed, UNKNOWN), dense(risk, settings.unknown_risk)
    return Grids((x, y), volume.voxel_m, *layers)


def _driven(volume: Volume) -> Array:
    """(N, 2) cells that the robot's base has passed over."""
    cells = [np.empty((0, 2))]
    for a, z in pairwise(volume.track):
        length_m = math.dist(a[:2], z[:2])
        if length_m < 1 and not math.isnan(a.base_z + z.base_z):
            cells.append(np.linspace(a[:2], z[:2], int(length_m / volume.voxel_m) + 2))
    return (np.concatenate(cells) // volume.voxel_m).astype(np.int64)


def _robot_height_m(volume: Volume, settings: Settings) -> float:
    mounts = [p.sensor_z - p.base_z for p in volume.track if not math.isnan(p.base_z)]
    if "robot_height" in settings.model_fields_set or not mounts:
        return settings.robot_height
    return max(settings.robot_height, max(mounts) + 2 * volume.voxel_m)


@kernel
def _count_free(
    blocks: b.Blocks, columns: Columns, ground: Ground, top: float, counts: Array, lowest: Array
) -> None:
    for block in range(len(columns.tile_of_block)):
        first = 64 * columns.tile_of_block[block]
        for layer in range(8):
            word, z = blocks.masks[block, b.FREE, layer], 8 * blocks.cells[block, 2] + layer
            for bit in range(64 if word else 0):
                column = u64(first + bit)
                if word >> bit & 1:
                    above = z - ground.height[column]
                    counts[column] += ground.limits.step < above + 1 and above < top
                    lowest[column] = min(lowest[column], z + 1)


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


@inline
def _guessed_floor(columns: Columns, column: int, z: float, limits: g.Limits) -> float:
    """Where the ground was not seen, the completer may put it higher than the ground's plane."""
    lowest = math.inf
    for i in range(columns.starts[column], columns.starts[column + 1]):
        surfel = columns.surfels[i]
        if surfel[c.SOURCE] == b.PREDICTED and g.lies_flat(surfel, limits):
            lowest = min(lowest, surfel[c.HEIGHT])
    return lowest if z < lowest < z + GUESSED_FLOOR_M * limits.metre else z


@kernel
def _find_obstacles(
    columns: Columns, ground: Ground, top: float, obstacle: Array, floored: Array, chance: Array
) -> None:
    limits = ground.limits
    for column in range(len(obstacle)):
        seen, z = ground.gap[column] == 0, ground.height[column]
        obstacle[column] = seen and _is_step(columns, ground, column)
        guessed_floor = z if seen else _guessed_floor(columns, column, z, limits)
        for i in range(columns.starts[column], columns.starts[column + 1]):
            surfel = columns.surfels[i]
            above = surfel[c.HEIGHT] - z
            floored[column] |= surfel[c.SOURCE] == b.OBSERVED and abs(above) <= limits.step
            if not limits.step < above <= top:
                continue
            if surfel[c.SOURCE] == b.OBSERVED:
                # Just over seen ground, a flat surface is that ground again: a box hides its floor.
                layer = seen and above < 2 * limits.step and g.lies_flat(surfel, limits)
                obstacle[column] |= not layer and above > limits.step + g.slack(surfel, limits)
            elif surfel[c.SOURCE] == b.FITTED:
                chance[column] = 1
            elif surfel[c.HEIGHT] > guessed_floor + limits.step + PREDICTED_ERROR_M * limits.metre:
                chance[column] = max(chance[column], surfel[c.STRENGTH])


@kernel
def _find_drops(
    columns: Columns, ground: Ground, lowest_free: Array, obstacle: Array, shadow: Array
) -> None:
    """Mark where a surface or open air was seen below the ground, and the way back to the edge."""
    limits = ground.limits
    for column in range(len(obstacle)):
        if ground.gap[column] == 0:
            continue
        anchor = ground.anchors[column]
        gap = math.hypot(anchor[g.X], anchor[g.Y])
        # Unseen, a descent half as steep as the robot can take is already treated as a drop.
        steep = min(anchor[g.Z], ground.height[column]) - limits.step - limits.slope / 2 * gap
        below, drop = ground.height[column] - limits.step - 0.02 * gap, lowest_free[column] < steep
        for i in range(columns.starts[column], columns.starts[column + 1]):
            surfel = columns.surfels[i]
            z = surfel[c.HEIGHT] + 0.0
            low = surfel[c.SOURCE] == b.OBSERVED and z + g.slack(surfel, limits) < below
            if low and not drop and g.patch_around(columns, column, z, limits)[0] >= 3:
                obstacle[column], drop = True, z < steep  # one or two may be reflections
        if not drop:
            continue
        obstacle[column] = True
        steps = int(1.5 * gap) if gap < MAX_DROP_SHADOW_M * limits.metre else 0
        for step in range(1, steps):
            dx, dy = round(anchor[g.X] * step / steps), round(anchor[g.Y] * step / steps)
            other = c.beside(columns, column, dx, dy)
            if other != MISSING:
                shadow[other] = True
    for column in range(len(obstacle)):  # widened, since the lines leave gaps at the edge
        for k in range(25 if shadow[column] else 0):
            other = c.beside(columns, column, k % 5 - 2, k // 5 - 2)
            if other != MISSING and ground.gap[other] > 0:
                obstacle[other] = True


@kernel
def _refute(columns: Columns, driven: Array, radius: float, chance: Array) -> None:
    """Nothing hidden stands where the robot has been."""
    reach = int(radius)
    for i in range(len(driven)):
        for dy in range(-reach, reach + 1):
            for dx in range(-reach, reach + 1):
                column = c.column_at(columns, driven[i, 0] + dx, driven[i, 1] + dy)
                if column != MISSING and dx * dx + dy * dy <= radius * radius:
                    chance[column] = 0


@kernel
def _widen(columns: Columns, chance: Array, radius: float, widened: Array) -> None:
    """Nav2 does not inflate a keepout mask."""
    reach = int(radius + 0.5)
    for column in range(len(chance)):
        for dy in range(-reach, reach + 1 if chance[column] else -reach):
            for dx in range(-reach, reach + 1):
                other = c.beside(columns, column, dx, dy)
                if other != MISSING and dx * dx + dy * dy <= (radius + 0.5) ** 2:
                    widened[other] = max(widened[other], chance[column])
