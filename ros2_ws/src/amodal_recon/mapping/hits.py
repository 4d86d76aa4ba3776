"""A frame's returns, one for each voxel that they fall in, and their way into the map.

Positions are in voxels, with the world's axes, from a block corner near the sensor (the anchor),
so float32 is exact enough however far the robot is from the origin.
"""

import math

import numpy as np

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
from amodal_recon.jit import Array, Vector, i64, inline, kernel, spread, u64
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
    """A frame spans under 2**13 voxels, so an entry of `table` packs a voxel and its hit."""
    count, hit, last, mask = 0, u64(0), -1, len(table) - 1
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        if math.isnan(x):
            continue
        voxel = floor((x, y, z))
        key = voxel[0] & 8191 | (voxel[1] & 8191) << 13 | (voxel[2] & 8191) << 26
        if key != last:
            last, at = key, i64(u64(key) * u64(0x9E3779B97F4A7C15) >> u64(36)) & mask
            while table[u64(at)] and table[u64(at)] & (1 << 39) - 1 != key:
                at = at + 1 & mask
            if not table[u64(at)]:
                if 4 * count >= 3 * mask:
                    return -1
                hit, table[u64(at)] = u64(count), key | count + 1 << 39
                put(hits, hit, POINT, (x, y, z))
                put(hits, hit, NORMAL, (0.0, 0.0, 0.0))  # for now, the others' summed offsets
                hits[hit, WEIGHT], samples[hit] = 1, i
                count += 1
                continue
            hit = (u64(table[u64(at)]) >> u64(39)) - u64(1)
        hits[hit, NORMAL] += x - hits[hit, POINT]
        hits[hit, NORMAL + 1] += y - hits[hit, POINT + 1]
        hits[hit, NORMAL + 2] += z - hits[hit, POINT + 2]
        hits[hit, WEIGHT] += np.float32(1)
    for i in range(count):
        put(hits, i, POINT, along(row(hits, i, POINT), row(hits, i, NORMAL), 1 / hits[i, WEIGHT]))
    return count


def bin_points(points: Array) -> tuple[Array, Array]:
    """Hits with their mean point and, as weight, their count; and one of each hit's points."""
    hits = np.empty((len(points), COLUMNS), np.float32)
    samples = np.empty(len(points), np.int32)
    for slots in (len(points) * 2 // 3, 2 * len(points)):  # a small table stays in cache
        count = _bin(points, np.zeros(1 << (slots + 8).bit_length(), np.int64), hits, samples)
        if count >= 0:
            break
    return hits[:count], samples[:count]


@inline
def _tangent(point: Vector, ray: Vector, before: Vector, after: Vector) -> Vector:
    """The surface's direction along a line of three returns; NOWHERE if it stands alone."""
    back, ahead = sub(point, before), sub(after, point)
    back2, ahead2, agreement = dot(back, back), dot(ahead, ahead), dot(back, ahead)
    # Three in a row make a surface however flat the view of it, unless one step is a leap.
    straight = (agreement > 0) & (agreement * agreement > 0.6 * back2 * ahead2)
    if straight & (back2 < 16 * ahead2) & (ahead2 < 16 * back2):
        return add(back, ahead)
    step = back if (back2 < ahead2) | math.isnan(ahead2) else ahead
    return step if dot(step, ray) ** 2 < 0.97 * dot(step, step) * dot(ray, ray) else NOWHERE


@inline
def surface_at(
    point: Vector, ray: Vector, beside: tuple[Vector, Vector], around: tuple[Vector, Vector]
) -> tuple[Vector, bool]:
    """A return's normal, from those to either side and above and below; and whether it is thin.

    Where they do not tell, the surface is taken to face the ray that found it.
    """
    first = _tangent(point, ray, beside[0], beside[1])
    second = _tangent(point, ray, around[0], around[1])
    normal, narrow = cross(first, second), math.isnan(first[0])
    in_a_fan = math.isnan(around[0][0]) & math.isnan(around[1][0])  # a 2D laser cannot tell
    if not dot(normal, normal) > 0.02 * dot(first, first) * dot(second, second):
        line = second if narrow else first
        normal = ray if math.isnan(line[0]) else along(ray, line, -dot(ray, line) / dot(line, line))
    thin = narrow | (math.isnan(second[0]) & (not in_a_fan))
    return scale(unit(normal), math.copysign(1.0, -dot(normal, ray))), thin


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
    thin = hits[hit, THIN] if surfels[slot, b.THIN] < 0 else surfels[slot, b.THIN]
    surfels[slot, b.THIN] = max(thin + (hits[hit, THIN] - thin) * share, 0)
    surfels[slot, b.WEIGHT] = min(weight, MAX_WEIGHT)
    surfels[slot, b.STRENGTH] = min(surfels[slot, b.STRENGTH] + HIT_STRENGTH, MAX_STRENGTH)
    surfels[slot, b.TRAVEL] = blocks.odometer[0]


@kernel
def _find_slots(blocks: b.Blocks, anchor: Vector, hits: Array, slots: Array) -> None:
    block, last = 0, (1 << 40, 0, 0)
    for hit in range(len(hits)):
        slots[hit] = 0
        if hits[hit, WEIGHT] <= 0:
            continue
        voxel = add(floor(row(hits, hit, POINT)), anchor)
        cell = b.block_cell(voxel)
        if (cell[0] ^ last[0]) | (cell[1] ^ last[1]) | (cell[2] ^ last[2]):
            block, last = b.add_block(blocks, cell), cell
            b.touch(blocks, block)
        index = b.index_in_block(voxel)
        if blocks.masks[block, b.OBSERVED, index >> 6] >> (index & 63) & 1:
            slots[hit] = b.slot_of(blocks, block, index)
        else:
            slots[hit] = b.claim(blocks, block, index, b.OBSERVED)


@kernel
def _blend_all(blocks: b.Blocks, hits: Array, colours: Array, slots: Array) -> None:
    for hit in range(len(hits)):
        slot, point = u64(slots[hit]), row(hits, hit, POINT)
        if not slot:
            continue
        _blend(blocks, slot, hits, hit, sub(point, floor(point)))
        if colours[hit, 3]:
            seen = min(blocks.colours[slot, 3] + 1, MAX_COLOUR_WEIGHT)
            blocks.colours[slot, 3], share = seen, 1.0 / seen
            for channel in range(3):
                old = blocks.colours[slot, channel] + 0.0
                blocks.colours[slot, channel] = int(
                    old + (colours[hit, channel] - old) * share + 0.5
                )


def add_hits(blocks: b.Blocks, anchor: Vector, hits: Array, colours: Array, threads: int) -> None:
    """One return makes a voxel occupied, whatever it was. `colours` is (N, 4), last 1 if set."""
    slots = np.empty(len(hits), np.int32)
    _find_slots(blocks, anchor, hits, slots)  # apart, so that the cache misses of each overlap
    spread(
        lambda i, j: _blend_all(blocks, hits[i:j], colours[i:j], slots[i:j]),
        len(hits),
        threads,
        5000,
    )
