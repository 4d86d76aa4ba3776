"""Depth images: hits from as few pixels as cover every voxel, free space by projection."""

import math
from typing import NamedTuple

import numpy as np

from amodal_recon.geometry.cells import cell_at
from amodal_recon.geometry.poses import invert
from amodal_recon.geometry.vectors import (
    add,
    along,
    dot,
    move,
    position,
    put,
    rotate,
    row,
    scale,
    sub,
    unit,
)
from amodal_recon.jit import Array, Vector, inline, kernel, spread, together
from amodal_recon.mapping import blocks as b
from amodal_recon.mapping import hits as h
from amodal_recon.mapping.volume import Volume
from amodal_recon.sensors.frames import DepthFrame

TILE = 8  # pixels
BLOCK_RADIUS = 6.1  # voxels from a block's centre to its furthest voxel's
NOISE_PER_M = 0.004  # times depth squared: about 2.5 sigma of a structured-light or stereo camera


class View(NamedTuple):
    """A depth image for the kernels, in voxels from the anchor."""

    depth: Array
    unit: float  # voxels for each unit of depth
    fx: float
    fy: float
    cx: float
    cy: float
    pose: Array
    inverse: Array
    near: float
    far: float
    noise: float  # times depth squared


def fuse_depth(
    volume: Volume,
    frame: DepthFrame,
    anchor: Vector,
    pose: Array,
    range_voxels: tuple[float, float],
    threads: int,
) -> Array:
    """Clear the space that the image saw through, and return its hits."""
    depth = np.require(frame.depth, np.uint16, "CWA")
    unit_voxels, noise = frame.metres_per_unit / volume.voxel_m, NOISE_PER_M * volume.voxel_m
    view = View(
        depth, unit_voxels, *frame.camera.intrinsics, pose, invert(pose), *range_voxels, noise
    )
    height, width = depth.shape
    tiles = np.empty((2, -(-height // TILE), -(-width // TILE)), np.uint16)
    _tile_ranges(depth, np.empty((2, tiles.shape[2] * TILE), np.uint16), tiles)

    def sample() -> Array:
        points, pixels = np.empty((depth.size, 3), np.float32), np.empty(depth.size, np.int32)
        hits, samples = h.bin_points(points[: _sample(view, tiles, points, pixels)])
        _orient(view, hits, pixels[samples])
        return hits

    def carve() -> None:
        cells = _blocks_in_view(view, tiles[1], anchor)
        blocks, found = volume.edit(len(cells)), np.empty(len(cells), np.int32)
        count = _open_blocks(blocks, cells, found)
        helpers = max(threads - 1, 1)
        spread(lambda i, j: _carve(blocks, anchor, view, found[i:j]), count, helpers, 200)

    if threads > 1:
        return together([sample, carve])[0]
    carve()
    return sample()


def _blocks_in_view(view: View, furthest: Array, anchor: Vector) -> Array:
    reach = min(float(furthest.max()) * view.unit, view.far)
    height, width = view.depth.shape
    corners = [
        ((u - view.cx) / view.fx * reach, (v - view.cy) / view.fy * reach, reach, 1)
        for u in (-1, width)
        for v in (-1, height)
    ]
    cells = (view.pose[:3] @ np.array([*corners, (0, 0, 0, 1)]).T // 8).astype(np.int64)
    low, high = cells.min(axis=1), cells.max(axis=1) + 1
    found = np.empty((math.prod(high - low), 3), np.int32)
    return found[: _cull(view, furthest, anchor, low, high, found)]


@kernel
def _tile_ranges(depth: Array, line: Array, tiles: Array) -> None:
    """The nearest and furthest reading of each tile; the furthest is 0 where there is none."""
    height, width = depth.shape
    one = np.uint16(1)
    # With wrap-around, the two invalid values lose both contests, and the loop has no branch.
    lows, highs = line[0], line[1]
    for ty in range(tiles.shape[1]):
        for u in range(len(lows)):
            lows[u], highs[u] = 65535, 0
        for v in range(ty * TILE, min(ty * TILE + TILE, height)):
            pixels = depth[v]
            for u in range(width):
                lows[u] = min(lows[u], np.uint16(pixels[u] - one))
                highs[u] = max(highs[u], np.uint16(pixels[u] + one))
        for tx in range(tiles.shape[2]):
            low, high = np.uint16(65535), one
            for k in range(TILE):
                at = np.uint64(tx * TILE + k)
                low, high = min(low, lows[at]), max(high, highs[at])
            tiles[0, ty, tx], tiles[1, ty, tx] = low + one, high - one


@inline
def _depth_at(view: View, u: int, v: int) -> float:
    """NaN outside the image and where there is no reading."""
    if np.uint64(u) >= np.uint64(view.depth.shape[1]) or np.uint64(v) >= np.uint64(len(view.depth)):
        return math.nan
    raw = view.depth[np.uint64(v), np.uint64(u)]
    return raw * view.unit if 0 < raw < 65535 else math.nan


@inline
def _lift(view: View, u: int, v: int, z: float) -> Vector:
    return move(view.pose, ((u - view.cx) * z / view.fx, (v - view.cy) * z / view.fy, z))


@inline
def _nearest_pixel(view: View, left: int, top: int, size: int) -> tuple[int, int]:
    height, width = view.depth.shape
    best = 1 << 40
    for v in range(top, min(top + size, height)):
        for u in range(left, min(left + size, width)):
            raw = np.int64(view.depth[np.uint64(v), np.uint64(u)])
            best = min(best, ((raw - 1) & 65535) << 8 | (v - top) << 4 | (u - left))
    return left + (best & 15), top + (best >> 4 & 15)


@kernel
def _sample(view: View, tiles: Array, points: Array, pixels: Array) -> int:
    """Back-project pixels less than a voxel apart: one from a near flat tile, many at an edge."""
    count = 0
    for ty in range(tiles.shape[1]):
        for tx in range(tiles.shape[2]):
            low, high = tiles[0, ty, tx] * view.unit, tiles[1, ty, tx] * view.unit
            if high == 0 or low > view.far:
                continue
            pixel = min(high, view.far) / min(view.fx, view.fy)
            relief = high - low - view.noise * low * low
            finest = 2 if pixel < 0.4 else 1
            step = TILE
            while step > finest and step * max(pixel, relief / TILE) > 0.8:
                step >>= 1
            for top in range(ty * TILE, ty * TILE + TILE, step):
                for left in range(tx * TILE, tx * TILE + TILE, step):
                    u, v = left + (step >> 1), top + (step >> 1)
                    z = _depth_at(view, u, v)
                    if relief > 1.5 or math.isnan(z):  # a thin thing may stand between samples
                        u, v = _nearest_pixel(view, left, top, step)
                        z = _depth_at(view, u, v)
                    if view.near <= z <= view.far:
                        put(points, count, 0, _lift(view, u, v, z))
                        pixels[count] = v << 16 | u
                        count += 1
    return count


@inline
def _return_at(view: View, u: int, v: int) -> Vector:
    return _lift(view, u, v, _depth_at(view, u, v))


@inline
def _is_mixed(before: float, z: float, after: float) -> bool:
    """Whether a pixel floats between the two sides of an edge."""
    return min(before, after) < 0.93 * z and max(before, after) > 1.07 * z


@kernel
def _orient(view: View, hits: Array, pixels: Array) -> None:
    for hit in range(len(hits)):
        u, v = pixels[hit] & 65535, pixels[hit] >> 16
        z = _depth_at(view, u, v)
        noise = view.noise * z * z
        step = int((0.6 + noise) * view.fx / z) + 1
        point = _lift(view, u, v, z)
        beside = _return_at(view, u - step, v), _return_at(view, u + step, v)
        around = _return_at(view, u, v - step), _return_at(view, u, v + step)
        h.orient(hits, hit, unit(sub(point, position(view.pose))), point, beside, around)
        if hits[hit, h.WEIGHT] <= 2 and (
            _is_mixed(_depth_at(view, u - 1, v), z, _depth_at(view, u + 1, v))
            or _is_mixed(_depth_at(view, u, v - 1), z, _depth_at(view, u, v + 1))
        ):
            hits[hit, h.WEIGHT] = 0
        hits[hit, h.WEIGHT] = min(hits[hit, h.WEIGHT], 3.0) / (3.0 + 9.0 * noise)


@inline
def _tile_span(offset: float, z: float, focal: float, centre: float, count: int) -> tuple[int, int]:
    """The tiles, along one image axis, that a block at this offset and depth can cover."""
    low, high = offset - BLOCK_RADIUS, offset + BLOCK_RADIUS
    nearest, furthest = max(z - BLOCK_RADIUS, 1e-3), z + BLOCK_RADIUS
    first = (focal * low / (nearest if low < 0 else furthest) + centre) / TILE
    last = (focal * high / (nearest if high > 0 else furthest) + centre + 1) / TILE
    return int(max(first, 0.0)), int(min(last + 1, count + 0.0))


@inline
def _reaches(furthest: Array, columns: tuple[int, int], rows: tuple[int, int], raw: float) -> bool:
    for ty in range(rows[0], rows[1]):
        for tx in range(columns[0], columns[1]):
            if furthest[ty, tx] > raw:
                return True
    return False


@kernel
def _cull(view: View, furthest: Array, anchor: Vector, low: Array, high: Array, out: Array) -> int:
    """List the block cells of a box that some pixel may have seen into."""
    count = 0
    for k in range(low[2], high[2]):
        for j in range(low[1], high[1]):
            for i in range(low[0], high[0]):
                x, y, z = move(view.inverse, (8.0 * i + 4, 8.0 * j + 4, 8.0 * k + 4))
                if -BLOCK_RADIUS < z < view.far + BLOCK_RADIUS:
                    columns = _tile_span(x, z, view.fx, view.cx, furthest.shape[1])
                    rows = _tile_span(y, z, view.fy, view.cy, furthest.shape[0])
                    if _reaches(furthest, columns, rows, max(z - BLOCK_RADIUS, 0.0) / view.unit):
                        put(out, count, 0, add((i, j, k), b.block_cell(anchor)))
                        count += 1
    return count


@kernel
def _open_blocks(blocks: b.Blocks, cells: Array, found: Array) -> int:
    """Make the blocks at these cells, and list those that are not all free yet."""
    count = 0
    for i in range(len(cells)):
        block = b.add_block(blocks, cell_at(cells, i))
        free = -1
        for z in range(8):
            free &= blocks.masks[block, b.FREE, z]
        if free != -1:
            found[count] = block
            count += 1
    return count


@inline
def _pixel_of(view: View, point: Vector) -> tuple[int, int]:
    """The pixel of a point in the camera's frame, which must be in front of it."""
    x, y, z = point
    return math.floor(view.fx * x / z + view.cx + 0.5), math.floor(view.fy * y / z + view.cy + 0.5)


@inline
def _misses(view: View, point: Vector, normal: Vector, thin: float) -> float:
    """The evidence against a surfel, in the camera's frame: all pixels near it see past it."""
    z = point[2]
    if not max(view.near, 0.1) < z < view.far:
        return 0.0
    u, v = _pixel_of(view, point)
    # The ray must end behind the surfel's plane, or skimming a floor would wear it away.
    facing = max(abs(dot(unit(normal), point)) / z, 0.1)
    beyond = z + (0.75 + view.noise * z * z) / facing
    if not _depth_at(view, u, v) > beyond:
        return 0.0
    for dv in range(-1, 2):
        for du in range(-1, 2):
            if _depth_at(view, u + du, v + dv) <= beyond:
                return 0.0
    return h.NEAR_MISS if thin > 0.5 and z > 0.1 * view.fx else 1.0


@kernel
def _carve(blocks: b.Blocks, anchor: Vector, view: View, found: Array) -> None:
    axis_x, axis_y = rotate(view.inverse, (1.0, 0.0, 0.0)), rotate(view.inverse, (0.0, 1.0, 0.0))
    for block in found:
        for z in range(8):
            corner = scale(sub(b.voxel_of(blocks, block, 64 * z), anchor), 1.0)
            first = move(view.inverse, add(corner, (0.5, 0.5, 0.5)))
            observed = blocks.masks[block, b.OBSERVED, z]
            word, free = ~(observed | blocks.masks[block, b.FREE, z]), 0
            while word:
                bit = b.lowest_bit(word)
                word ^= 1 << bit
                centre = along(along(first, axis_x, bit & 7), axis_y, bit >> 3)
                if 0.1 < centre[2] < view.far:
                    u, v = _pixel_of(view, centre)
                    free |= np.int64(_depth_at(view, u, v) > centre[2] + 0.9) << bit
            b.see_through(blocks, block, z, free)
            while observed:
                bit = b.lowest_bit(observed)
                observed ^= 1 << bit
                index = 64 * z + bit
                slot = b.slot_of(blocks, block, index)
                point = move(view.inverse, sub(b.point_of(blocks, block, index), anchor))
                normal = rotate(view.inverse, row(blocks.surfels, slot, b.NORMAL))
                misses = _misses(view, point, normal, blocks.surfels[slot, b.THIN])
                if misses:
                    b.weaken(blocks, block, index, misses)
