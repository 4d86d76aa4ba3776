"""Depth images: hits from as few pixels as cover every voxel, free space by projection."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from amodal_recon.geometry.cells import cell_at
from amodal_recon.geometry.poses import invert
from amodal_recon.geometry.vectors import (
    add,
    dot,
    floor,
    move,
    put,
    rotate,
    row,
    sub,
    unit,
)
from amodal_recon.jit import (
    Array,
    Vector,
    i32,
    i64,
    inline,
    kernel,
    plain,
    spread,
    together,
    u16,
    u32,
    u64,
)
from amodal_recon.mapping import blocks as b
from amodal_recon.mapping import hits as h
from amodal_recon.mapping.volume import Volume
from amodal_recon.sensors.frames import DepthFrame

TILE = 8  # pixels
ON_RIM = 65536  # more than any reading
FREE_MARGIN = 0.9  # voxels past a centre that its pixel must see, so the whole voxel is clear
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
    paint: Callable[[Array], Array],
    threads: int,
) -> tuple[Array, Array]:
    """Clear the space that the image saw through. Returns its hits, and their colours."""
    depth = plain(frame.depth, np.uint16)
    unit_voxels, noise = frame.metres_per_unit / volume.voxel_m, NOISE_PER_M * volume.voxel_m
    view = View(
        depth, unit_voxels, *frame.camera.intrinsics, pose, invert(pose), *range_voxels, noise
    )
    height, width = depth.shape
    tiles = np.empty((2, -(-height // TILE), -(-width // TILE)), np.uint16)
    _tile_ranges(depth, np.empty((2, tiles.shape[2] * TILE), np.uint16), tiles)

    def sample() -> tuple[Array, Array]:
        points, pixels = np.empty((depth.size, 3), np.float32), np.empty(depth.size, np.int32)
        hits, samples = h.bin_points(points[: _sample(view, tiles, points, pixels)])
        _orient(view, hits, pixels[samples])
        return hits, paint(hits)

    def carve() -> None:
        cells = _blocks_in_view(view, tiles[1], anchor)
        blocks, found = volume.edit(len(cells)), np.empty(len(cells), np.int32)
        count = _open_blocks(blocks, cells, found)

        def part(i: int, j: int) -> None:
            _carve(blocks, anchor, view, depth.ravel(), found[i:j], np.empty((5, 64), np.float32))

        spread(part, count, max(threads - 1, 1), 500)

    return together([sample, carve], threads)[0]


def _blocks_in_view(view: View, furthest: Array, anchor: Vector) -> Array:
    reach = min(float(furthest.max()) * view.unit, view.far)
    height, width = view.depth.shape
    across = [(u - view.cx) / view.fx for u in (-1, width)]
    down = [(v - view.cy) / view.fy for v in (-1, height)]
    x, y, z = (
        [t, *(t + reach * (a * u + b * v + c) for u in across for v in down)]
        for a, b, c, t in view.pose[:3].tolist()
    )
    low = int(min(x) // 8), int(min(y) // 8), int(min(z) // 8)
    high = int(max(x) // 8) + 1, int(max(y) // 8) + 1, int(max(z) // 8) + 1
    found = np.empty((math.prod(j - i for i, j in zip(low, high, strict=True)), 3), np.int32)
    return found[: _cull(view, furthest, anchor, low, high, found)]


@kernel
def _tile_ranges(depth: Array, line: Array, tiles: Array) -> None:
    """The nearest and furthest reading of each tile; the furthest is 0 where there is none."""
    height, width = depth.shape
    one = u16(1)
    # With wrap-around, the two invalid values lose both contests, and the loop has no branch.
    lows, highs = line[0], line[1]
    for ty in range(tiles.shape[1]):
        for u in range(len(lows)):
            lows[u], highs[u] = 65535, 0
        for v in range(ty * TILE, min(ty * TILE + TILE, height)):
            pixels = depth[v]
            for u in range(width):
                lows[u] = min(lows[u], u16(pixels[u] - one))
                highs[u] = max(highs[u], u16(pixels[u] + one))
        for tx in range(tiles.shape[2]):
            low, high = u16(65535), one
            for k in range(TILE):
                at = u64(tx * TILE + k)
                low, high = min(low, lows[at]), max(high, highs[at])
            tiles[0, ty, tx], tiles[1, ty, tx] = low + one, high - one


@inline
def _depth_at(view: View, u: int, v: int) -> float:
    """NaN outside the image and where there is no reading."""
    if u64(u) >= u64(view.depth.shape[1]) or u64(v) >= u64(len(view.depth)):
        return math.nan
    raw = view.depth[u64(v), u64(u)]
    return raw * view.unit if 0 < raw < 65535 else math.nan


@inline
def _lift(view: View, u: int, v: int, z: float) -> Vector:
    """A pixel's point in the camera's frame."""
    return (u - view.cx) * z * (1 / view.fx), (v - view.cy) * z * (1 / view.fy), z


@inline
def _nearest_pixel(view: View, left: int, top: int, size: int) -> tuple[int, int]:
    height, width = view.depth.shape
    best = 1 << 40
    for v in range(top, min(top + size, height)):
        for u in range(left, min(left + size, width)):
            raw = i64(view.depth[u64(v), u64(u)])
            best = min(best, ((raw - 1) & 65535) << 8 | (v - top) << 4 | (u - left))
    return left + (best & 15), top + (best >> 4 & 15)


@inline
def _keep(view: View, u: int, v: int, z: float, points: Array, pixels: Array, count: int) -> int:
    if not view.near <= z <= view.far:
        return count
    put(points, count, 0, move(view.pose, _lift(view, u, v, z)))
    pixels[count] = v << 16 | u
    return count + 1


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
            relief = max(high - low - 0.7 * view.noise * low * low, 0.0)
            spacing2 = pixel * pixel + (relief / (TILE - 1)) ** 2  # along the surface
            finest = 2 if pixel < 0.4 else 1
            step = TILE
            while step > finest and step * step * spacing2 > 1:
                step >>= 1
            for top in range(ty * TILE, ty * TILE + TILE, step):
                for left in range(tx * TILE, tx * TILE + TILE, step):
                    u, v = left + (step >> 1), top + (step >> 1)
                    z = _depth_at(view, u, v)
                    if relief > 1.5 or math.isnan(z):  # a thin thing may stand between samples
                        u, v = _nearest_pixel(view, left, top, step)
                        z = _depth_at(view, u, v)
                    count = _keep(view, u, v, z, points, pixels, count)
                    for k in range(4 if step == 2 and relief > 1.5 else 0):
                        u, v = left + (k & 1), top + (k >> 1)
                        behind = _depth_at(view, u, v)
                        if behind > z + 0.3 + view.noise * z * z:  # a sliver, edge-on
                            count = _keep(view, u, v, behind, points, pixels, count)
    return count


@inline
def _return_at(view: View, u: int, v: int) -> Vector:
    return _lift(view, u, v, _depth_at(view, u, v))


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
        normal, thin = h.surface_at(point, point, beside, around)
        put(hits, hit, h.NORMAL, rotate(view.pose, normal))
        hits[hit, h.THIN] = thin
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
        most = u16(0)
        for tx in range(columns[0], columns[1]):
            most = max(most, furthest[u64(ty), u64(tx)])
        if most > raw:
            return True
    return False


@kernel
def _cull(
    view: View, furthest: Array, anchor: Vector, low: Vector, high: Vector, out: Array
) -> int:
    """List the block cells of a box that some pixel may have seen into."""
    half_x = (max(view.cx, view.depth.shape[1] - view.cx) + 1) / view.fx
    half_y = (max(view.cy, len(view.depth) - view.cy) + 1) / view.fy
    count = 0
    for k in range(low[2], high[2]):
        for j in range(low[1], high[1]):
            for i in range(low[0], high[0]):
                x, y, z = move(view.inverse, (8.0 * i + 4, 8.0 * j + 4, 8.0 * k + 4))
                wide, tall = (z + BLOCK_RADIUS) * half_x, (z + BLOCK_RADIUS) * half_y
                beside = (abs(x) > wide + BLOCK_RADIUS) | (abs(y) > tall + BLOCK_RADIUS)
                if not beside and -BLOCK_RADIUS < z < view.far + BLOCK_RADIUS:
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
def _misses(view: View, point: Vector, normal: Vector, thin: float) -> float:
    """The evidence against a surfel, in the camera's frame: all pixels near it see past it."""
    z = point[2]
    if not max(view.near, 0.1) < z < view.far:
        return 0.0
    u, v, _ = floor(
        (view.fx * point[0] / z + view.cx + 0.5, view.fy * point[1] / z + view.cy + 0.5, z)
    )
    # The ray must end behind the surfel's plane, or skimming a floor would wear it away.
    facing = max(abs(dot(unit(normal), point)) / z, 0.3)
    margin = 0.75 + view.noise * z * z
    if not _depth_at(view, u, v) > z + margin / facing:
        return 0.0
    # The wider ring spares the rim of a thing, whose mean point may lie just outside it.
    for step in (1, int(0.4 * view.fx / z) + 1):
        for dv in range(-1, 2):
            for du in range(-1, 2):
                if _depth_at(view, u + du * step, v + dv * step) <= z + margin:
                    return 0.0
    return h.NEAR_MISS if thin > 0.5 and z > 0.1 * view.fx else 1.0


@kernel
def _project(view: View, first: Vector, offsets: Array, pixels: Array, least: Array) -> int:
    """For a layer's 64 voxels: their pixels, and the depth reading that sees through each.

    Returns 1 if any is in view, plus 2 if any is on its rim. Branch-free and in float32, so that
    it compiles to vector instructions.
    """
    f, height, width = np.float32, i32(view.depth.shape[0]), i32(view.depth.shape[1])
    x, y, z = f(first[0]), f(first[1]), f(first[2])
    fx, fy, cx, cy = f(view.fx), f(view.fy), f(view.cx + 0.5), f(view.cy + 0.5)
    far, per_voxel, found = f(view.far), f(1 / view.unit), i32(0)
    for i in range(64):
        depth = z + offsets[2, i]
        inverse = f(1) / depth
        u, v = fx * (x + offsets[0, i]) * inverse + cx, fy * (y + offsets[1, i]) * inverse + cy
        outside = max(max(-u, u - f(width)), max(-v, v - f(height)))  # pixels
        ahead = (depth > f(0.1)) & (depth < far)
        inside = ahead & (outside < f(0))
        rim = ahead & ~inside & (outside < fx * inverse)
        column, line = i32(u if inside else f(0)), i32(v if inside else f(0))
        pixels[i] = line * width + column
        reading = min((depth + f(FREE_MARGIN)) * per_voxel, f(65535))
        least[i] = i32(reading if inside else f(ON_RIM) if rim else f(65535))
        found |= i32(inside) | i32(rim) << i32(1)
    return found


@kernel
def _carve(
    blocks: b.Blocks, anchor: Vector, view: View, depth: Array, found: Array, scratch: Array
) -> None:
    """`depth` is the view's, flattened; `scratch` is (5, 64) float32."""
    offsets, pixels, least = scratch[:3], scratch[3].view(np.int32), scratch[4].view(np.int32)
    for bit in range(64):
        step = rotate(view.inverse, (bit & 7, bit >> 3, 0))
        offsets[0, bit], offsets[1, bit], offsets[2, bit] = step
    for block in found:
        for z in range(8):
            if blocks.masks[block, b.FREE, z] == -1:
                continue
            corner = sub(b.voxel_of(blocks, block, 64 * z), anchor)
            first = move(view.inverse, add(corner, (0.5, 0.5, 0.5)))
            in_view = _project(view, first, offsets, pixels, least)
            if not in_view:
                continue
            through = 0
            for bit in range(64):  # the wrap-around turns 65535 into 0
                reading = u16(depth[u32(pixels[bit])] + u16(1))
                through |= i64(i32(reading) > least[bit] + 1) << bit
            b.see_through(blocks, block, z, through)
            observed = blocks.masks[block, b.OBSERVED, z]
            if observed and in_view & 2:  # a surfel can be in view when its voxel's centre is not
                for bit in range(64):
                    through |= i64(least[bit] == ON_RIM) << bit
            doubted = through & observed
            while doubted:
                index = 64 * z + b.lowest_bit(doubted)
                doubted ^= 1 << (index & 63)
                slot = b.slot_of(blocks, block, index)
                point = move(view.inverse, sub(b.point_of(blocks, block, index), anchor))
                normal = rotate(view.inverse, row(blocks.surfels, slot, b.NORMAL))
                misses = _misses(view, point, normal, blocks.surfels[slot, b.THIN])
                if misses:
                    b.weaken(blocks, block, index, misses)
