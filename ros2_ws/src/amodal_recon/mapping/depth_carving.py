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

_BITS = 1 << np.arange(64)
ON_RIM = 65536  # more than any reading
FREE_MARGIN = 0.9  # voxels past a centre that its pixel must see, so the whole voxel is clear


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
def _extent(view: View, axis: int) -> float:
    """From a block's centre to its furthest corner, along one of the camera's axes."""
    x, y, z = row(view.inverse, axis, 0)
    return 4 * (abs(x) + abs(y) + abs(z))


@inline
def _pixel_span(
    low: float, high: float, nearest: float, furthest: float, focal: float, centre: float
) -> tuple[float, float]:
    """The pixels, along one image axis, that a box in the camera's frame can cover."""
    nearest = max(nearest, 1e-3)
    first = focal * low / (nearest if low < 0 else furthest)
    return first + centre, focal * high / (nearest if high > 0 else furthest) + centre + 1


@inline
def _tiles(span: tuple[float, float], count: int) -> tuple[int, int]:
    return int(max(span[0] / TILE, 0.0)), int(min(span[1] / TILE + 1, count + 0.0))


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
    ex, ey, ez, count = _extent(view, 0), _extent(view, 1), _extent(view, 2), 0
    for k in range(low[2], high[2]):
        for j in range(low[1], high[1]):
            for i in range(low[0], high[0]):
                x, y, z = move(view.inverse, (8.0 * i + 4, 8.0 * j + 4, 8.0 * k + 4))
                near, far = z - ez, z + ez
                beside = (abs(x) > far * half_x + ex) | (abs(y) > far * half_y + ey)
                if beside | (far <= 0) | (near > view.far):
                    continue
                across = _pixel_span(x - ex, x + ex, near, far, view.fx, view.cx)
                down = _pixel_span(y - ey, y + ey, near, far, view.fy, view.cy)
                columns, rows = _tiles(across, furthest.shape[1]), _tiles(down, furthest.shape[0])
                if _reaches(furthest, columns, rows, max(near + FREE_MARGIN, 0.0) / view.unit):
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
def _misses(view: View, point: Vector, surfel: Array) -> float:
    """The evidence against a surfel, in the camera's frame: all pixels near it see past it."""
    z = point[2]
    if not max(view.near, 0.1) < z < view.far:
        return 0.0
    u, v, _ = floor(
        (view.fx * point[0] / z + view.cx + 0.5, view.fy * point[1] / z + view.cy + 0.5, z)
    )
    margin, reading = 0.75 + view.noise * z * z, depth_at(view, u, v)
    if not reading > z + margin:
        return 0.0
    if surfel[b.THIN] < 0 and surfel[b.NORMAL + 2] < 0.9:
        return 1.0
    # The ray must end behind the surfel's plane, or skimming a floor would wear it away.
    normal = rotate(view.inverse, (surfel[b.NORMAL], surfel[b.NORMAL + 1], surfel[b.NORMAL + 2]))
    if reading < z + margin / max(abs(dot(unit(normal), point)) / z, 0.3):
        return 0.0
    # The wider ring spares the rim of a thing, whose mean point may lie just outside it.
    for step in (1, int(0.4 * view.fx / z) + 1):
        for dv in range(-1, 2):
            for du in range(-1, 2):
                if depth_at(view, u + du * step, v + dv * step) <= z + margin:
                    return 0.0
    return h.NEAR_MISS if surfel[b.THIN] > 0.5 and z > 0.1 * view.fx else 1.0


@inline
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


@inline
def _project_inside(view: View, first: Vector, offsets: Array, pixels: Array, least: Array) -> int:
    """`_project` for a layer that is all in view, as most are."""
    f, width, per_voxel = np.float32, i32(view.depth.shape[1]), np.float32(1 / view.unit)
    x, y, z = f(first[0]), f(first[1]), f(first[2])
    fx, fy, cx, cy = f(view.fx), f(view.fy), f(view.cx + 0.5), f(view.cy + 0.5)
    for i in range(64):
        depth = z + offsets[2, i]
        inverse = f(1) / depth
        u, v = fx * (x + offsets[0, i]) * inverse + cx, fy * (y + offsets[1, i]) * inverse + cy
        pixels[i] = i32(v) * width + i32(u)
        least[i] = i32(min((depth + f(FREE_MARGIN)) * per_voxel, f(65535)))
    return 1


@inline
def _is_inside(view: View, centre: Vector) -> bool:
    (x, y, z), ex, ey, ez = centre, _extent(view, 0), _extent(view, 1), _extent(view, 2)
    left, right = _pixel_span(x - ex, x + ex, z - ez, z + ez, view.fx, view.cx)
    top, bottom = _pixel_span(y - ey, y + ey, z - ez, z + ez, view.fy, view.cy)
    within = min(left, top) > 0 and right < view.depth.shape[1] and bottom < len(view.depth)
    return within and 1 < z - ez < view.far - 2 * ez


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
        middle = add(sub(b.voxel_of(blocks, block, 0), anchor), (4.0, 4.0, 4.0))
        inside = _is_inside(view, move(view.inverse, middle))
        for z in range(8):
            if blocks.masks[block, b.FREE, z] == -1:
                continue
            corner = sub(b.voxel_of(blocks, block, 64 * z), anchor)
            first = move(view.inverse, add(corner, (0.5, 0.5, 0.5)))
            if inside:
                in_view = _project_inside(view, first, offsets, pixels, least)
            else:
                in_view = _project(view, first, offsets, pixels, least)
            if not in_view:
                continue
            through = 0
            for bit in range(64):  # the wrap-around turns 65535 into 0
                pixels[bit] = u16(depth[u32(pixels[bit])] + u16(1))
            for bit in range(64):
                through |= _BITS[bit] if pixels[bit] > i32(least[bit] + i32(1)) else 0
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
                misses = _misses(view, point, blocks.surfels[slot])
                if misses:
                    b.weaken(blocks, block, index, misses)
