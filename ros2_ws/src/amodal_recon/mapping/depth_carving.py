"""The space and the surfaces that a depth image saw through, by projecting voxels into it."""

import math

import numpy as np

from amodal_recon.geometry.cells import cell_at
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
    u16,
    u32,
    u64,
)
from amodal_recon.mapping import blocks as b
from amodal_recon.mapping import hits as h
from amodal_recon.mapping.depth_view import TILE, View, depth_at

ON_RIM = 65536  # more than any reading
FREE_MARGIN = 0.9  # voxels past a centre that its pixel must see, so the whole voxel is clear
BLOCK_RADIUS = 6.1  # voxels from a block's centre to its furthest voxel's


def blocks_in_view(view: View, furthest: Array, anchor: Vector) -> Array:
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
def open_blocks(blocks: b.Blocks, cells: Array, found: Array) -> int:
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
    if not depth_at(view, u, v) > z + margin / facing:
        return 0.0
    # The wider ring spares the rim of a thing, whose mean point may lie just outside it.
    for step in (1, int(0.4 * view.fx / z) + 1):
        for dv in range(-1, 2):
            for du in range(-1, 2):
                if depth_at(view, u + du * step, v + dv * step) <= z + margin:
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
def carve_blocks(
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
