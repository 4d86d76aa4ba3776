"""A frame's returns, one for each voxel that they fall in, and their way into the map.

Positions are in voxels, with the world's axes, from a block corner near the sensor (the anchor),
so float32 is exact enough however far the robot is from the origin.
"""

import math

import numpy as np

from amodal_recon.geometry.cells import find_or_add, new_table
from amodal_recon.geometry.vectors import (
    add,
    along,
    cross,
    dot,
    floor,
    move,
    put,
    row,
    scale,
    sub,
    unit,
)
from amodal_recon.jit import Array, Vector, inline, kernel
from amodal_recon.mapping import blocks as b

# Columns of a hit. One with no weight is left out of the map.
POINT, NORMAL, WEIGHT, THIN, COLUMNS = 0, 3, 6, 7, 8

# Evidence is counted in frames that saw through the surface.
HIT_STRENGTH = 2.0
MAX_STRENGTH = 6.0
NEAR_MISS = 0.1  # a ray that could have passed beside a thin thing
MAX_WEIGHT = 32.0  # of the running means, so that they follow slow change
MAX_COLOUR_WEIGHT = 8

NOWHERE = (math.nan, math.nan, math.nan)


@kernel
def _bin(points: Array, table: Array, hits: Array, samples: Array) -> int:
    count, hit, last = 0, 0, (1 << 40, 0, 0)
    for i in range(len(points)):
        point = row(points, i, 0)
        if math.isnan(point[0]):
            continue
        voxel = floor(point)
        if voxel != last:
            if 2 * count >= len(table):
                return -1
            last, hit = voxel, find_or_add(table, voxel, count)
            if hit == count:
                put(hits, hit, POINT, (0.0, 0.0, 0.0))
                hits[hit, WEIGHT] = 0
                count += 1
        hits[hit, WEIGHT] += 1
        mean = row(hits, hit, POINT)
        put(hits, hit, POINT, along(mean, sub(point, mean), 1.0 / hits[hit, WEIGHT]))
        if hits[hit, WEIGHT] <= 2:  # the second is less likely than the first to be at the rim
            samples[hit] = i
    return count


def bin_points(points: Array) -> tuple[Array, Array]:
    """Hits with their mean point and, as weight, their count; and one of each hit's points."""
    hits = np.empty((len(points), COLUMNS), np.float32)
    samples = np.empty(len(points), np.int32)
    count = _bin(points, new_table(len(points) // 4), hits, samples)  # small tables stay in cache
    if count < 0:
        count = _bin(points, new_table(len(points)), hits, samples)
    return hits[:count], samples[:count]


@inline
def _tangent(point: Vector, view: Vector, before: Vector, after: Vector) -> Vector:
    """The surface's direction along a line of three returns; NOWHERE if it stands alone."""
    back, ahead = sub(point, before), sub(after, point)
    back2, ahead2, agreement = dot(back, back), dot(ahead, ahead), dot(back, ahead)
    # Three in a row make a surface however flat the view of it, unless one step is a leap.
    straight = agreement > 0 and agreement * agreement > 0.6 * back2 * ahead2
    if straight and back2 < 16 * ahead2 and ahead2 < 16 * back2:
        return add(back, ahead)
    step = back if back2 < ahead2 or math.isnan(ahead2) else ahead
    return step if dot(step, view) ** 2 < 0.97 * dot(step, step) else NOWHERE


@inline
def orient(
    hits: Array,
    hit: int,
    view: Vector,
    point: Vector,
    beside: tuple[Vector, Vector],
    around: tuple[Vector, Vector],
) -> None:
    """Set a hit's normal from the returns to either side of `point`, and above and below it.

    Where they do not tell, the surface is taken to face the unit ray `view`.
    """
    first = _tangent(point, view, beside[0], beside[1])
    second = _tangent(point, view, around[0], around[1])
    hits[hit, THIN] = math.isnan(first[0])
    if math.isnan(first[0]):
        first, second = second, first
    normal = cross(first, second)
    if not dot(normal, normal) > 0.02 * dot(first, first) * dot(second, second):
        known = not math.isnan(first[0])
        normal = along(view, first, -dot(view, first) / dot(first, first)) if known else view
    put(hits, hit, NORMAL, scale(unit(normal), -1.0 if dot(normal, view) > 0 else 1.0))


@kernel
def paint(
    hits: Array,
    image: Array,
    intrinsics: tuple[float, float, float, float],
    camera_from_hits: Array,
    colours: Array,
) -> None:
    """Colour the hits that fall within a camera's image."""
    fx, fy, cx, cy = intrinsics
    height, width, _ = image.shape
    for hit in range(len(hits)):
        x, y, z = move(camera_from_hits, row(hits, hit, POINT))
        u, v = fx * x / z + cx + 0.5, fy * y / z + cy + 0.5
        if z > 0 and 0 <= u < width and 0 <= v < height:
            for channel in range(3):
                colours[hit, channel] = image[int(v), int(u), channel]
            colours[hit, 3] = 1


@inline
def _blend(blocks: b.Blocks, slot: int, hits: Array, hit: int, offset: Vector) -> None:
    surfels = blocks.surfels
    weight = surfels[slot, b.WEIGHT] + hits[hit, WEIGHT]
    share = hits[hit, WEIGHT] / weight
    old_offset, old_normal = row(surfels, slot, b.OFFSET), row(surfels, slot, b.NORMAL)
    normal = row(hits, hit, NORMAL)
    if dot(normal, old_normal) < -0.3:  # the far side of a thin board: do not cancel out
        normal = scale(normal, -1.0)
    b.set_offset(blocks, slot, along(old_offset, sub(offset, old_offset), share))
    put(surfels, slot, b.NORMAL, along(old_normal, sub(normal, old_normal), share))
    surfels[slot, b.THIN] += (hits[hit, THIN] - surfels[slot, b.THIN]) * share
    surfels[slot, b.WEIGHT] = min(weight, MAX_WEIGHT)
    surfels[slot, b.STRENGTH] = min(surfels[slot, b.STRENGTH] + HIT_STRENGTH, MAX_STRENGTH)
    surfels[slot, b.TRAVEL] = blocks.odometer[0]


@kernel
def add_hits(blocks: b.Blocks, anchor: Vector, hits: Array, colours: Array) -> None:
    """One return makes a voxel occupied, whatever it was. `colours` is (N, 4), last 1 if set."""
    block, last = 0, (1 << 40, 0, 0)
    for hit in range(len(hits)):
        if hits[hit, WEIGHT] <= 0:
            continue
        point = row(hits, hit, POINT)
        voxel = add(floor(point), anchor)
        if b.block_cell(voxel) != last:
            last = b.block_cell(voxel)
            block = b.add_block(blocks, last)
            b.touch(blocks, block)
        index = b.index_in_block(voxel)
        if blocks.masks[block, b.OBSERVED, index >> 6] >> (index & 63) & 1:
            slot = b.slot_of(blocks, block, index)
        else:
            slot = b.claim(blocks, block, index, b.OBSERVED)
        _blend(blocks, slot, hits, hit, sub(point, floor(point)))
        if colours[hit, 3]:
            seen = min(blocks.colours[slot, 3] + 1, MAX_COLOUR_WEIGHT)
            blocks.colours[slot, 3] = seen
            for channel in range(3):
                old = blocks.colours[slot, channel] + 0.0
                blocks.colours[slot, channel] = old + (colours[hit, channel] - old) / seen + 0.5
