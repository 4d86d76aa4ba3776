"""A depth image as the kernels read it."""

import math
from typing import NamedTuple

from amodal_recon.jit import (
    Array,
    inline,
    kernel,
    u16,
    u64,
)

TILE = 8  # pixels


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
    rim: float  # at an edge, neighbouring pixels this far apart in depth are both kept


@kernel
def tile_ranges(depth: Array, line: Array, tiles: Array) -> None:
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
def depth_at(view: View, u: int, v: int) -> float:
    """NaN outside the image and where there is no reading."""
    if u64(u) >= u64(view.depth.shape[1]) or u64(v) >= u64(len(view.depth)):
        return math.nan
    raw = view.depth[u64(v), u64(u)]
    return raw * view.unit if 0 < raw < 65535 else math.nan
