"""Hits from a depth image, out of as few pixels as cover every voxel."""

import math

from amodal_recon.geometry.vectors import (
    move,
    put,
    rotate,
)
from amodal_recon.jit import (
    Array,
    Vector,
    i64,
    inline,
    kernel,
    u64,
)
from amodal_recon.mapping import hits as h
from amodal_recon.mapping.depth_view import TILE, View, depth_at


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
def sample_pixels(view: View, tiles: Array, points: Array, pixels: Array) -> int:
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
            # At a leap in depth, the few pixels of a rim are all that there is of it.
            apart = 0.4 + view.noise * low * low
            apart = apart if high < 1.25 * low else min(apart, max(view.rim, 0.4))
            step = TILE
            while step > finest and step * step * spacing2 > 1:
                step >>= 1
            for top in range(ty * TILE, ty * TILE + TILE, step):
                for left in range(tx * TILE, tx * TILE + TILE, step):
                    u, v = left + (step >> 1), top + (step >> 1)
                    z = depth_at(view, u, v)
                    if relief > 1.5 or math.isnan(z):  # a thin thing may stand between samples
                        u, v = _nearest_pixel(view, left, top, step)
                        z = depth_at(view, u, v)
                    count = _keep(view, u, v, z, points, pixels, count)
                    for k in range(4 if step == 2 and relief > 1.5 else 0):
                        u, v = left + (k & 1), top + (k >> 1)
                        behind = depth_at(view, u, v)
                        if behind > z + apart:  # a sliver, edge-on
                            count = _keep(view, u, v, behind, points, pixels, count)
    return count


@inline
def _return_at(view: View, u: int, v: int) -> Vector:
    return _lift(view, u, v, depth_at(view, u, v))


@kernel
def orient(view: View, hits: Array, pixels: Array) -> None:
    for hit in range(len(hits)):
        u, v = pixels[hit] & 65535, pixels[hit] >> 16
        z = depth_at(view, u, v)
        noise = view.noise * z * z
        step = int((0.6 + noise) * view.fx / z) + 1
        point = _lift(view, u, v, z)
        beside = _return_at(view, u - step, v), _return_at(view, u + step, v)
        around = _return_at(view, u, v - step), _return_at(view, u, v + step)
        normal, thin = h.surface_at(point, point, beside, around)
        put(hits, hit, h.NORMAL, rotate(view.pose, normal))
        # At the image's border, the rest of the thing may be out of view.
        inside = step <= min(u, v, view.depth.shape[1] - 1 - u, len(view.depth) - 1 - v)
        hits[hit, h.THIN] = thin and inside
        hits[hit, h.WEIGHT] = min(hits[hit, h.WEIGHT], 3.0) / (3.0 + 9.0 * noise)
